"""Find conditions, which a launcher can check, under which an index is not negative.

Division truncates, so `i % 256` counts up in whole vectors only where `i` is not negative. That is
seldom known of an index, since sums and products may wrap. But one that is made of program numbers,
arguments and counters has a ceiling that the launcher can work out:

    i = program_id(0) * 1024 + arange(0, 1024)      grid[0] <= 2097152
    j = program_id(0) * n + arange(0, 64)           n >= 0, (grid[0] - 1) * n + 63 <= 2147483647

The launcher's arithmetic is exact, so these fail only where the index may really wrap.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.artifact.expressions import (
    GRID,
    Binary,
    Constant,
    Expression,
    Name,
    evaluator,
    leaves,
    parse,
)
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op, Value
from tkc.ir.types import I32, Block
from tkc.support.records import record

_MOST_TERMS = 32  # of one condition, since every launch evaluates it
_MOST_BITS = 120  # a launcher refuses a call whose arithmetic does not fit 128
_EXTENTS = tuple(map(Name, GRID))
_SYMBOLS = {"add": "+", "mul": "*"}


@record
class Proof:
    conditions: tuple[Expression, ...]

    @property
    def is_sure(self) -> bool:
        """Whether only a grid so large that the index wraps can fail it."""
        return all(isinstance(x, Binary) and x.left in _EXTENTS for x in self.conditions)


def sign_proofs(
    kernel: Kernel, among: Collection[Op], known: AxisAnalysis, others: Iterable[Value] = ()
) -> dict[Value, Proof]:
    """For the blocks that are divided `among` these ops, and `others`, if they may be negative."""
    order = [op for op in kernel.body.walk() if op in among]
    divisions = (x for x in order if isinstance(x, ops.Binary) and x.function in ("div", "rem"))
    blocks = (*(x.a for x in divisions if x.shape), *others)
    wanted = [x for x in blocks if x.element.is_signed and known.of(x).low < 0]
    if not wanted:
        return {}
    ceilings = _Ceilings(known)
    for op in (*kernel.arguments, *order):
        ceilings.visit(op)
    return {x: Proof(found.given) for x in wanted if (found := ceilings.fitted(x))}


def launch_conditions(
    proofs: Iterable[Proof], grid: tuple[Expression, ...] | None
) -> list[Expression]:
    """The conditions of `proofs`, with only the least bound on each extent of the `grid`."""
    most: dict[Expression, int] = {}
    others: dict[str, None] = {}
    for condition in (each for proof in proofs for each in proof.conditions):
        match condition:
            case Binary("<=", extent, Constant(bound)) if extent in _EXTENTS:
                most[extent] = min(bound, most.get(extent, bound))
            case _:
                others[str(condition)] = None
    texts = [*(f"{extent} <= {bound}" for extent, bound in most.items()), *others]
    for name, formula in zip(GRID, grid or (), strict=False):
        texts = [text.replace(name, f"({formula})") for text in texts]
    return [x for x in map(parse, texts) if any(leaves(x)) or not evaluator(x)({})]


@record
class _Ceiling:
    """If all that is `given` holds, each element is from 0 to `most`, or is that but wrapped."""

    most: Expression
    bits: int  # that `most` may take
    terms: int = 1
    is_exact: bool = False  # whether it is `most` itself, which then reads no extent of the grid
    given: tuple[Expression, ...] = ()


class _Ceilings:
    def __init__(self, known: AxisAnalysis) -> None:
        self._known = known
        self._table: dict[Value, _Ceiling | None] = {}
        self._fitted: dict[Value, _Ceiling | None] = {}

    def visit(self, op: Op) -> None:
        if isinstance(op, ops.For):
            start, stop, step = map(self.fitted, (op.start, op.stop, op.step))
            self._table[op.body.params[0]] = _up_to(_given(stop, start, step))
        elif isinstance(op.type, Block) and op.element.is_integer:
            self._table[op] = self._ceiling(op)

    def fitted(self, value: Value) -> _Ceiling | None:
        """The ceiling, given also that `value` has not wrapped."""
        if value not in self._fitted:
            found = self._table.get(value)
            self._fitted[value] = _given(found, found and self._fitting(value, found))
        return self._fitted[value]

    def _fitting(self, value: Value, ceiling: _Ceiling) -> _Ceiling | None:
        keeps_sign = self._known.of(value).low >= 0 and not ceiling.is_exact
        if keeps_sign or not _may_exceed(value):
            return ceiling
        conditions = _at_most(ceiling.most, value.number.highest)
        return None if conditions is None else replace(ceiling, given=conditions)

    def _ceiling(self, op: Op) -> _Ceiling | None:
        match op:
            case ops.Const(int(value)) if value >= 0:
                return _constant(value)
            case Argument(name):
                sign = (parse(f"{name} >= 0"),) if self._known.of(op).low < 0 else ()
                return _Ceiling(parse(name), op.element.bits, is_exact=True, given=sign)
            case ops.Arange(extent):
                return _up_to(_constant(extent - 1))
            case ops.ProgramId(axis):
                return _applied("-", _Ceiling(_EXTENTS[axis], I32.bits), _constant(1))
            case ops.NumPrograms(axis):
                return _Ceiling(_EXTENTS[axis], I32.bits)
            case ops.Splat(x) | ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x) | ops.Promise(x):
                return self._table.get(x)
            case ops.Cast(x):
                return self.fitted(x)
            case ops.Select(_, a, b):
                return _up_to(_applied("max", self._table.get(a), self._table.get(b)))
            case ops.Binary("add" | "mul" as function, a, b):
                return _applied(_SYMBOLS[function], self._table.get(a), self._table.get(b))
            case ops.Binary("sub", a, b):
                return _difference(self._table.get(a), self._table.get(b))
            case ops.Binary("min" | "max" as function, a, b):
                return _applied(function, self.fitted(a), self.fitted(b))
            case ops.Binary("div" | "cdiv" | "rem"):
                return self._divided(op)
        return None

    def _divided(self, op: ops.Binary) -> _Ceiling | None:
        a, b = self.fitted(op.a), self.fitted(op.b)
        if a is None:
            return None
        if op.function == "rem":
            below = _applied("-", b, _constant(1))
            is_fixed = below and isinstance(below.most, Constant)
            return _up_to(_given(below, a) if is_fixed else _applied("min", a, below) or a)
        if b and b.is_exact:
            symbol = "cdiv" if op.function == "cdiv" else "//"
            return _applied(symbol, a, _applied("max", b, _constant(1)))
        # No quotient is larger than its dividend. An `assume` may have told its sign.
        return _up_to(a if self._known.of(op).low >= 0 else _given(a, b))


def _may_exceed(value: Value) -> bool:
    """Whether its ceiling may be more than its type holds."""
    while isinstance(value, ops.Splat):
        value = value.scalar
    divides = isinstance(value, ops.Binary) and value.function in ("div", "cdiv", "rem")
    return not divides and not isinstance(value, Argument)


def _constant(value: int) -> _Ceiling:
    return _Ceiling(Constant(value), value.bit_length(), is_exact=True)


def _up_to(ceiling: _Ceiling | None) -> _Ceiling | None:
    return ceiling and replace(ceiling, is_exact=False)


def _difference(a: _Ceiling | None, b: _Ceiling | None) -> _Ceiling | None:
    """As in `rows - first_row`, where the launcher can tell that the first is the greater."""
    if a is None or b is None or not a.is_exact:
        return None
    if (least := _applied("-", a, b)) is None or (enough := _at_least_zero(least.most)) is None:
        return None
    return _given(least if b.is_exact else _up_to(a), b, replace(least, given=enough))


def _at_least_zero(formula: Expression) -> tuple[Expression, ...] | None:
    if isinstance(formula, Constant):
        return () if formula.value >= 0 else None
    return (Binary(">=", formula, Constant(0)),)


def _applied(symbol: str, a: _Ceiling | None, b: _Ceiling | None) -> _Ceiling | None:
    if a is None or b is None:
        return None
    bits = a.bits + b.bits if symbol == "*" else max(a.bits, b.bits) + 1
    result = _Ceiling(Binary(symbol, a.most, b.most), bits, a.terms + b.terms)
    if result.bits > _MOST_BITS or result.terms > _MOST_TERMS:
        return None
    if isinstance(a.most, Constant) and isinstance(b.most, Constant):
        result = _constant(evaluator(result.most)({}))
    return _given(replace(result, is_exact=a.is_exact and b.is_exact), a, b)


def _given(ceiling: _Ceiling | None, *others: _Ceiling | None) -> _Ceiling | None:
    """`ceiling`, given also all that the `others` are."""
    if ceiling is None or None in others:
        return None
    given = (each for part in (ceiling, *others) if part for each in part.given)
    return replace(ceiling, given=tuple(dict.fromkeys(given)))


def _at_most(formula: Expression, limit: int) -> tuple[Expression, ...] | None:
    """None if it never is. A formula of one extent rises with it, so that is bounded instead."""
    value = evaluator(formula)
    match list(dict.fromkeys(leaves(formula))):
        case []:
            return () if value({}) <= limit else None
        case [extent] if extent in _EXTENTS:
            extents = range(1, I32.highest + 1)
            fit = bisect_left(extents, True, key=lambda n: value({str(extent): n}) > limit)
            if fit == len(extents):
                return ()
            return (Binary("<=", extent, Constant(fit)),) if fit else None
    return (Binary("<=", formula, Constant(limit)),)
