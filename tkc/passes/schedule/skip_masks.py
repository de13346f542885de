"""Skip a `where` in the iterations in which its mask is all true.

Attention masks each block of scores, though only the last one or two have anything to hide. When
the mask compares sums of indices and scalars, a scalar test on their bounds tells which:

    where(n + arange(0, 64) < S, x, y)      ->      x if n < S - 63 else where(...)

This splits the loop's iterations as splitting the loop would, without a second copy of its body.
The warps make the test while the matrix unit waits for them. So it is solved for the loop's
counter, and all but a comparison or two can leave the loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tkc.analysis.carried_operands import replaced_operands
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.types import BOOL, I32, I64
from tkc.passes.schedule.graph import terms

_LEAST_REGISTERS = 16  # with fewer, the test costs as much as it saves
_MOST_DEPTH = 8
_LARGEST_FACTOR = 1 << 16  # so that a sum of terms fits 64 bits

_Sum = Counter[Value | None]  # of scalars, each with its factor; `None` stands for 1
_Condition = _Sum | Value  # that a sum is not negative, or that a scalar is true


def skip_masks(kernel: Kernel) -> Kernel:
    counters: dict[Op, Value] = {}  # by `Select`
    for region in kernel.body.nested():
        for loop in region.ops:
            if isinstance(loop, ops.For) and _multiplies(loop.body):
                # A skewed loop's first iteration stands before it.
                around = region.ops if replaced_operands(loop) else ()
                selects = filter(_is_large_select, (*loop.body.ops, *around))
                counters.update(dict.fromkeys(selects, loop.body.params[0]))
    return _Skipper(counters).run(kernel) if counters else kernel


def _multiplies(region: Region) -> bool:
    return any(isinstance(op, ops.Dot) for op in region.ops)


def _is_large_select(op: Op) -> bool:
    is_large = op.layout is not None and len(op.layout.registers) >= _LEAST_REGISTERS
    return is_large and isinstance(op, ops.Select)


class _Skipper(Rewriter):
    def __init__(self, counters: dict[Op, Value]) -> None:
        super().__init__()
        self.counters = counters

    def visit(self, op: Op) -> Replacement:
        if not (isinstance(op, ops.Select) and op in self.counters):
            return self.copy(op)
        masks, value = _sides(self[op.condition]), self[op.a]
        found = [conditions for mask in masks if (conditions := _conditions(mask, _MOST_DEPTH))]
        if len(found) < len(masks):
            return self.copy(op)
        tests = [self._test(conditions, self.counters[op]) for conditions in found]
        if len(masks) == 1:
            return self._unless(op, tests[0], masks[0], value)
        always = self.binary("and", *tests)
        with self.region() as masked:
            first = self._unless(op, tests[0], masks[0], value)
            masked.results = (self._unless(op, tests[1], masks[1], first),)
        return self._merged(op, always, value, masked.finish())

    def _unless(self, select: ops.Select, always: Value, mask: Value, value: Value) -> Value:
        with self.region() as masked:
            masked.results = (self.emit(select.clone(self.__getitem__, condition=mask, a=value)),)
        return self._merged(select, always, value, masked.finish())

    def _merged(self, select: ops.Select, always: Value, value: Value, masked: Region) -> Value:
        branch = self.emit(ops.If(always, Region((), (), (value,)), masked))
        return self.emit(ops.Result(branch, 0, layout=select.layout))

    def _test(self, conditions: Sequence[_Condition], counter: Value) -> Value:
        flags = [x for x in conditions if isinstance(x, Op)]
        above, below = [], []  # the counter must lie above each of the first, and below the others
        for total in (x for x in conditions if not isinstance(x, Op)):
            factor = total[counter]
            rest = self._value({term: n for term, n in total.items() if term is not counter})
            if factor > 0:
                least = self.binary("cdiv", self.emit(ops.Unary("neg", rest)), factor)
                above.append(self.binary("sub", least, 1))
            elif factor < 0:
                below.append(self.binary("cdiv", self.binary("add", rest, 1), -factor))
            else:
                flags.append(self.compare("ge", rest, 0))
        tests = [reduce(partial(self.binary, "and"), flags, self.const(True, BOOL))]
        if above:
            tests.append(self.compare("gt", counter, self._limit("max", above)))
        if below:
            tests.append(self.compare("lt", counter, self._limit("min", below)))
        return reduce(partial(self.binary, "and"), tests)

    def _value(self, total: dict[Value | None, int]) -> Value:
        value = self.const(total.get(None, 0), I64)
        for term, factor in total.items():
            if term and factor:
                value = self.binary("add", value, self.binary("mul", self.cast(term, I64), factor))
        return value

    def _limit(self, strictest: ops.BinaryFunction, limits: Iterable[Value]) -> Value:
        """In 32 bits. The comparison is strict, so at either end it errs toward masking."""
        limit = reduce(partial(self.binary, strictest), limits)
        return self.cast(
            self.binary("min", self.binary("max", limit, I32.lowest), I32.highest), I32
        )


def _sides(mask: Value) -> list[Value]:
    """The two sides of a band, which hide something in different iterations; or `mask` alone."""
    match mask:
        case ops.Binary("and", ops.Compare() as a, ops.Compare() as b):
            return [a, b]
    return [mask]


def _conditions(mask: Value, depth: int) -> list[_Condition] | None:
    """Some under which every element of `mask` is true."""
    match _elements(mask):
        case _ if not depth:
            return None
        case ops.Splat(scalar):
            return [scalar]
        case ops.Binary("and", a, b):
            first, second = _conditions(a, depth - 1), _conditions(b, depth - 1)
            return first and second and first + second
        case ops.Compare("lt" | "le" as predicate, a, b):
            return _ordered(a, b, int(predicate == "lt"), depth)
        case ops.Compare("gt" | "ge" as predicate, a, b):
            return _ordered(b, a, int(predicate == "gt"), depth)
    return None


def _ordered(a: Value, b: Value, gap: int, depth: int) -> list[_Condition] | None:
    """Some under which each element of `b` exceeds each of `a` by `gap` or more."""
    match _elements(a), _elements(b):
        case ops.Binary("max", x, y), _ if depth:
            first, second = _ordered(x, b, gap, depth - 1), _ordered(y, b, gap, depth - 1)
            return first and second and first + second
        case _, ops.Binary("min", x, y) if depth:
            first, second = _ordered(a, x, gap, depth - 1), _ordered(a, y, gap, depth - 1)
            return first and second and first + second
    lesser, greater = _bounds(a, _MOST_DEPTH), _bounds(b, _MOST_DEPTH)
    if lesser is None or greater is None:
        return None
    return [
        _less(_less(greater.low, lesser.high), _constant(gap)),
        _less(lesser.low, _constant(I32.lowest)),  # so that neither side has wrapped
        _less(_constant(I32.highest), greater.high),
    ]


class _Bounds(NamedTuple):
    """The least and the greatest element of a block, as they would be if `i32` did not wrap."""

    low: _Sum
    high: _Sum


def _bounds(value: Value, depth: int) -> _Bounds | None:
    match _elements(value):
        case _ if not depth or value.element != I32:
            return None
        case ops.Splat(scalar):
            total = terms(scalar)
            if any(abs(factor) > _LARGEST_FACTOR for factor in total.values()):
                total = Counter({scalar: 1})
            return _Bounds(total, total)
        case ops.Arange(extent):
            return _Bounds(_constant(0), _constant(extent - 1))
        case ops.Binary("add" | "sub" as function, a, b):
            left, right = _bounds(a, depth - 1), _bounds(b, depth - 1)
            if left and right and function == "sub":
                return _Bounds(_less(left.low, right.high), _less(left.high, right.low))
            if left and right:
                return _Bounds(_plus(left.low, right.low), _plus(left.high, right.high))
    return None


def _constant(number: int) -> _Sum:
    return Counter({None: number})


def _plus(a: _Sum, b: _Sum) -> _Sum:
    (total := a.copy()).update(b)
    return total


def _less(a: _Sum, b: _Sum) -> _Sum:
    (total := a.copy()).subtract(b)
    return total


def _elements(value: Value) -> Value:
    """The block whose elements `value` only rearranges."""
    while isinstance(value, ops.Broadcast | ops.Reshape | ops.Permute):
        value = value.x
    return value
