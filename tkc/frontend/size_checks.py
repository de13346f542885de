"""The conditions under which a kernel's arithmetic on its dimensions alone does not wrap.

The launcher knows the dimensions, so it can refuse a launch in which that would happen:

    store(out[0], 1.0 / (rows * cols))          requires      rows * cols <= 2147483647

Wrapping keeps the low bits of a sum or a product right. So one has to fit only where something else
uses it, and not even there if that takes only its low bits, as a hash does.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial, reduce

from tkc.analysis.axis_info.lattice import AxisInfo, axis_info
from tkc.analysis.axis_info.transfer import transfer
from tkc.artifact.expressions import Binary, Constant, Expression, Select, Unary, parse
from tkc.frontend.errors import SourceError
from tkc.frontend.polynomials import Polynomial, combine, constant, is_small
from tkc.frontend.size_formulas import Bounds, Formulas
from tkc.ir import numbers, ops
from tkc.ir.core import Argument, Kernel, Op, Region, Value
from tkc.ir.ops.elementwise import SYMBOLS
from tkc.ir.types import I32, Block
from tkc.passes.canonical.dead_code import needed_ops
from tkc.support.records import record

_Path = tuple[Expression, ...]  # one of these holds wherever an op is not reached

_MAX_CHECKS = 256
_SYMBOLS = SYMBOLS | {name: name for name in ("cdiv", "min", "max")}


def size_conditions(
    kernel: Kernel, sizes: Collection[Argument], rounded_up: Mapping[Op, Op]
) -> tuple[Expression, ...]:
    """`rounded_up` has the operand of each `next_power_of_2`, which is a dozen ops in the IR."""
    if not sizes:
        return ()
    walk = _Walk(kernel, sizes, rounded_up)
    walk.region(kernel.body, ())
    return tuple(map(walk.condition, walk.checks))


@record
class _Check:
    """That `sign * formula` is at most `limit`."""

    value: Value
    formula: Polynomial
    sign: int
    limit: int
    path: _Path

    @property
    def excess(self) -> Polynomial:
        signed = combine("mul", self.formula, constant(self.sign))
        return combine("sub", signed, constant(self.limit))


class _Walk:
    def __init__(
        self, kernel: Kernel, sizes: Collection[Argument], rounded_up: Mapping[Op, Op]
    ) -> None:
        self.checks: list[_Check] = []
        self._formulas, self._rounded_up = Formulas(), rounded_up
        self._needed = needed_ops(kernel)
        self._exact: dict[Value, Polynomial] = {}  # what each value would be if nothing wrapped
        for size in kernel.arguments:
            if size in sizes and size.element.is_signed:
                self._exact[size] = self._formulas.unknown(
                    parse(size.name), self._result_bounds(size)
                )

    def region(self, region: Region, path: _Path) -> None:
        for op in region.ops:
            if op not in self._needed:
                continue
            if (formula := self._formula(op, path)) is not None:
                self._exact[op] = _wrapped_if_constant(formula, op)
            elif not _keeps_low_bits(op):
                self._fit(op.operands, path)
            if isinstance(op, ops.If):
                self.region(op.then, self._only_if(op.condition, True, path))
                self.region(op.otherwise, self._only_if(op.condition, False, path))
            else:
                for inner in op.regions:
                    self.region(inner, path)
        self._fit([result for result in region.results if result in self._needed], path)

    def _formula(self, op: Op, path: _Path) -> Polynomial | None:
        """The exact value of `op`, if it comes from sizes and constants alone."""
        if not isinstance(op.type, Block) or not (op.element.is_signed or op.element.is_bool):
            return None
        if isinstance(op, ops.Result) and isinstance(branch := op.source, ops.If):
            sides = branch.then.results[op.index], branch.otherwise.results[op.index]
            return self._choice(op, branch.condition, *sides, path)
        if not all(operand in self._exact for operand in op.operands):
            return None
        if op in self._rounded_up:
            return self._power_of_2(self._rounded_up[op])
        exact = [self._exact[operand] for operand in op.operands]
        match op:
            case ops.Const(int(value)):
                return constant(int(value))
            case ops.Splat() | ops.Broadcast() | ops.Reshape() | ops.Promise():
                return exact[0]
            case ops.Cast(x, to) if not to.is_bool and to.bits >= min(x.element.bits, I32.bits):
                if to.bits > x.element.bits:
                    self._fit([x], path)
                return exact[0]
            case ops.Unary("neg"):
                return combine("sub", constant(0), exact[0])
            case ops.Unary("not"):
                return combine("sub", constant(1 if op.element.is_bool else -1), exact[0])
            case ops.Binary("add" | "sub" | "mul" as function):
                return self._small(combine(function, *exact))
            case ops.Binary("shl"):
                return self._small(combine("mul", exact[0], self._shifted_one(op.b, path)))
            case ops.Select(condition, a, b):
                return self._choice(op, condition, a, b, path)
        return self._other_operator(op, path)

    def _other_operator(self, op: Op, path: _Path) -> Polynomial | None:
        form: Callable[..., Expression]
        match op:
            case ops.Unary("abs", x):
                low, high = self._bounds(x)
                self._fit([x], path)
                return self._unknown(
                    lambda x: Binary("max", x, Unary("-", x)), [x], (0, max(-low, high))
                )
            case ops.Cast(_, to) if to.is_bool:
                form = partial(Binary, "!=", right=Constant(0))
            case ops.Binary("div" | "rem" | "cdiv" as function, _, b):
                form = partial(_divided, _SYMBOLS[function], self._bounds(b))
            case ops.Binary("shr", _, b):
                form = partial(_shifted, ">>", self._bounds(b))
            case ops.Binary(function) | ops.Compare(function) if function in _SYMBOLS:
                form = partial(Binary, _SYMBOLS[function])
            case _:
                return None
        if not _keeps_low_bits(op):
            self._fit(op.operands, path)
        return self._unknown(form, op.operands, self._result_bounds(op))

    def _choice(
        self, op: Op, condition: Value, a: Value, b: Value, path: _Path
    ) -> Polynomial | None:
        if not all(value in self._exact for value in (condition, a, b)):
            return None
        self._fit([a], self._only_if(condition, True, path))
        self._fit([b], self._only_if(condition, False, path))
        (a_low, a_high), (b_low, b_high) = self._bounds(a), self._bounds(b)
        return self._unknown(Select, [condition, a, b], (min(a_low, b_low), max(a_high, b_high)))

    def _power_of_2(self, x: Value) -> Polynomial:
        highest = 1 << max(self._bounds(x)[1] - 1, 0).bit_length()
        return self._unknown(partial(Unary, "next_power_of_2"), [x], (1, highest))

    def _shifted_one(self, count: Value, path: _Path) -> Polynomial:
        self._fit([count], path)
        bounds = self._bounds(count)
        low, high = (1 << min(max(bound, 0), 63) for bound in bounds)
        if low == high:
            return constant(low)
        return self._unknown(partial(_shifted, "<<", bounds, Constant(1)), [count], (low, high))

    def _small(self, formula: Polynomial) -> Polynomial:
        """Squaring would soon make a polynomial huge."""
        if is_small(formula):
            return formula
        formulas = self._formulas
        return formulas.unknown(formulas.expression(formula), formulas.bounds(formula))

    def _unknown(
        self, form: Callable[..., Expression], operands: Collection[Value], bounds: Bounds
    ) -> Polynomial:
        if bounds[0] == bounds[1]:
            return constant(bounds[0])
        parts = [self._formulas.expression(self._exact[operand]) for operand in operands]
        return self._formulas.unknown(None if None in parts else form(*parts), bounds)

    def _bounds(self, value: Value) -> Bounds:
        """The range of `value`, given that it fits its type."""
        low, high = self._formulas.bounds(self._exact[value])
        return max(low, value.number.lowest), min(high, value.number.highest)

    def _result_bounds(self, op: Op) -> Bounds:
        def known(operand: Value) -> AxisInfo:
            return axis_info(operand.block, bounds=self._bounds(operand))

        result = transfer(op, known)
        return result.low, result.high

    def _only_if(self, condition: Value, wanted: bool, path: _Path) -> _Path:
        formula = self._exact.get(condition)
        if formula is None or (test := self._formulas.expression(formula)) is None:
            return path
        return *path, Unary("not", test) if wanted else test

    def _fit(self, values: Collection[Value], path: _Path) -> None:
        for value in values:
            if (formula := self._exact.get(value)) is None:
                continue
            low, high = self._formulas.bounds(formula)
            if high > value.number.highest:
                self._add(_Check(value, formula, 1, value.number.highest, path))
            if low < value.number.lowest:
                self._add(_Check(value, formula, -1, -value.number.lowest, path))

    def _add(self, new: _Check) -> None:
        """Keep only the strictest, so that an unrolled `i * cols` costs a launch one check."""
        if not any(self._implies(old, new) for old in self.checks):
            self.checks = [*(old for old in self.checks if not self._implies(new, old)), new]
        if len(self.checks) > _MAX_CHECKS:
            raise _too_much_to_check(new)

    def _implies(self, known: _Check, wanted: _Check) -> bool:
        applies = set(known.path) <= set(wanted.path)
        return applies and self._formulas.never_exceeds(wanted.excess, known.excess)

    def condition(self, check: _Check) -> Expression:
        if (value := self._formulas.expression(check.formula)) is None:
            raise _too_much_to_check(check)
        fits = Binary("<=" if check.sign > 0 else ">=", value, Constant(check.sign * check.limit))
        return reduce(partial(Binary, "or"), (*check.path, fits))


def _too_much_to_check(check: _Check) -> SourceError:
    return SourceError(
        "this arithmetic on dimensions may wrap, and is over the limit of what a launch checks",
        check.value.span,
        help="if it is meant to wrap, convert the dimensions to an unsigned type first",
    )


def _wrapped_if_constant(formula: Polynomial, op: Op) -> Polynomial:
    """Typed constants alone wrap, as any other integers do."""
    terms = dict(formula)
    if terms.keys() != {()}:
        return formula
    return constant(int(numbers.convert(terms[()], op.number)))


def _keeps_low_bits(op: Op) -> bool:
    match op:
        case ops.Cast(x, to) | ops.Bitcast(x, to):
            return to.is_integer and to.bits <= x.element.bits
        case ops.Binary("and", ops.Const(mask), _) | ops.Binary("and", _, ops.Const(mask)):
            return mask >= 0
    return False


# In a kernel these have an unspecified value, but they would make the launcher refuse.


def _divided(symbol: str, bounds: Bounds, dividend: Expression, divisor: Expression) -> Expression:
    if bounds[0] == 0:
        divisor = Binary("max", divisor, Constant(1))
    elif bounds[0] < 0 <= bounds[1]:
        divisor = Select(divisor, divisor, Constant(1))
    return Binary(symbol, dividend, divisor)


def _shifted(symbol: str, bounds: Bounds, value: Expression, count: Expression) -> Expression:
    if bounds[0] < 0:
        count = Binary("max", count, Constant(0))
    if bounds[1] > 63:
        count = Binary("min", count, Constant(63))
    return Binary(symbol, value, count)
