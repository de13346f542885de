"""Skip a `where` in the iterations in which its mask is all true.

Attention masks each block of scores, though only the last one or two have anything to hide. When
the mask compares sums of indices and scalars, a scalar test on their bounds tells which:

    where(n + arange(0, 64) < S, x, y)      ->      x if n + 63 < S else where(...)

This splits the loop's iterations as splitting the loop would, without a second copy of its body.
"""

from __future__ import annotations

from typing import NamedTuple

from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.types import I32, I64

_LEAST_REGISTERS = 16  # with fewer, the test costs as much as it saves
_MOST_DEPTH = 8


def skip_masks(kernel: Kernel) -> Kernel:
    selects: set[ops.Select] = set()
    for region in kernel.body.nested():
        for loop in region.ops:
            if isinstance(loop, ops.For) and _multiplies(loop.body):
                # Dots beside the loop are those of an iteration that was peeled off it.
                around = region.ops if _multiplies(region) else ()
                selects.update(x for x in (*loop.body.ops, *around) if isinstance(x, ops.Select))
    return _Skipper(selects).run(kernel) if selects else kernel


def _multiplies(region: Region) -> bool:
    return any(isinstance(op, ops.Dot) for op in region.ops)


class _Bounds(NamedTuple):
    """The least and the greatest element of a block, as they would be if `i32` did not wrap."""

    low: Value
    high: Value


class _Skipper(Rewriter):
    def __init__(self, selects: set[ops.Select]) -> None:
        super().__init__()
        self.selects = selects

    def visit(self, op: Op) -> Replacement:
        large = op.layout and len(op.layout.registers) >= _LEAST_REGISTERS
        if not (large and isinstance(op, ops.Select) and op in self.selects):
            return self.copy(op)
        if (always := self._always(self[op.condition], _MOST_DEPTH)) is None:
            return self.copy(op)
        with self.region() as masked:
            masked.results = (self.copy(op),)
        branch = self.emit(ops.If(always, Region((), (), (self[op.a],)), masked.finish()))
        return self.emit(ops.Result(branch, 0, layout=op.layout))

    def _always(self, mask: Value, depth: int) -> Value | None:
        """A scalar that is true only if every element of `mask` is."""
        match mask:
            case _ if not depth:
                return None
            case ops.Splat(scalar):
                return scalar
            case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x):
                return self._always(x, depth - 1)
            case ops.Binary("and", a, b):
                first, second = self._always(a, depth - 1), self._always(b, depth - 1)
                return first and second and self.binary("and", first, second)
            case ops.Compare("lt" | "le" as predicate, a, b):
                return self._ordered(predicate, a, b, depth)
            case ops.Compare("gt" | "ge" as predicate, a, b):
                return self._ordered("lt" if predicate == "gt" else "le", b, a, depth)
        return None

    def _ordered(self, predicate: ops.Predicate, a: Value, b: Value, depth: int) -> Value | None:
        match _elements(a), _elements(b):
            case ops.Binary("max", x, y), _ if depth:
                pairs = (x, b), (y, b)
            case _, ops.Binary("min", x, y) if depth:
                pairs = (a, x), (a, y)
            case _:
                return self._apart(predicate, a, b)
        first, second = (self._ordered(predicate, *pair, depth - 1) for pair in pairs)
        return first and second and self.binary("and", first, second)

    def _apart(self, predicate: ops.Predicate, a: Value, b: Value) -> Value | None:
        lesser, greater = self._bounds(a, _MOST_DEPTH), self._bounds(b, _MOST_DEPTH)
        if lesser is None or greater is None:
            return None
        unwrapped = self.binary(
            "and",
            self.compare("ge", lesser.low, I32.lowest),
            self.compare("le", greater.high, I32.highest),
        )
        return self.binary("and", unwrapped, self.compare(predicate, lesser.high, greater.low))

    def _bounds(self, value: Value, depth: int) -> _Bounds | None:
        match value:
            case _ if not depth or value.element != I32:
                return None
            case ops.Splat(scalar):
                wide = self.cast(scalar, I64)
                return _Bounds(wide, wide)
            case ops.Arange(extent):
                return _Bounds(self.const(0, I64), self.const(extent - 1, I64))
            case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x):
                return self._bounds(x, depth - 1)
            case ops.Binary("add" | "sub" as function, a, b):
                left, right = self._bounds(a, depth - 1), self._bounds(b, depth - 1)
                if left and right:
                    low, high = right if function == "add" else reversed(right)
                    return _Bounds(
                        self.binary(function, left.low, low), self.binary(function, left.high, high)
                    )
        return None


def _elements(value: Value) -> Value:
    """The block whose elements `value` only rearranges."""
    while isinstance(value, ops.Broadcast | ops.Reshape | ops.Permute):
        value = value.x
    return value
