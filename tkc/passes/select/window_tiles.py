"""Write a window as a `Tile`: the whole of a tensor that is made for it.

    load(x + rows * stride + columns, mask=rows < M)
        ->  load(tensor(corner, (clamp(M - m, 0, 64), 32), (stride, 1))[:64, :32])

The corner is the access's own arithmetic, done for its first element, so it wraps as that does.
"""

from __future__ import annotations

from tkc.analysis.steps import Multiple
from tkc.analysis.windows import Alike, Bound, Window
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Value
from tkc.ir.types import BOOL, I32, I64, integer


def window_tile(b: Builder, window: Window) -> ops.Tile:
    """Every start is 0, and each extent is from 0 to the tile's own size."""
    scalars, shape = _Scalars(b), window.access.pointer.shape
    extents = [b.const(size, I32) for size in shape]
    present = b.const(True, BOOL)
    for clause in window.clauses:
        if isinstance(clause, Alike):
            present = b.binary("and", present, scalars.first(clause.condition))
        elif clause.axis is None:
            present = b.binary("and", present, scalars.keeps_any(clause))
        else:
            count = scalars.count(clause, shape[clause.axis])
            extents[clause.axis] = b.binary("min", extents[clause.axis], count)
    outermost = min(window.steps)
    extents[outermost] = b.select(present, extents[outermost], b.const(0, I32))
    strides = (scalars.stride(window.steps.get(axis, Multiple(0))) for axis in range(len(shape)))
    corner, starts = scalars.first(window.access.pointer), (b.const(0, I32),) * len(shape)
    return b.emit(ops.Tile(corner, tuple(extents), tuple(strides), starts, shape))


class _Scalars:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self._firsts: dict[Value, Value] = {}

    def first(self, value: Value) -> Value:
        if value not in self._firsts:
            self._firsts[value] = self._first(value) if value.shape else value
        return self._firsts[value]

    def _first(self, block: Value) -> Value:
        b = self.b
        match block:
            case ops.Arange():
                return b.const(0, I32)
            case ops.Splat(x) | ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x) | ops.Promise(x):
                return self.first(x)
            case ops.Tile(corner, _, strides, starts):
                for start, stride in zip(starts, strides, strict=True):
                    corner = b.offset(corner, b.binary("mul", b.cast(start, I64), stride))
                return corner
        return b.emit(block.clone(self.first))

    def stride(self, step: Multiple) -> Value:
        if step.argument is None:
            return self.b.const(step.times, I64)
        return self.b.binary("mul", self.b.cast(step.argument, I64), step.times)

    def keeps_any(self, bound: Bound) -> Value:
        b, (first, stop) = self.b, self._ends(bound)
        below = b.compare("le" if bound.inclusive else "lt", first, stop)
        return b.binary("and", below, b.compare("ge", first, 0)) if bound.from_zero else below

    def count(self, bound: Bound, size: int) -> Value:
        """How many of `size` elements `bound` keeps."""
        b, (first, stop), last = self.b, self._ends(bound), int(bound.inclusive)
        # The distance may be too much for a signed type.
        distance = b.cast(b.binary("sub", stop, first), integer(first.element.bits, signed=False))
        count = b.binary("add", b.cast(b.binary("min", distance, size - last), I32), last)
        return b.select(self.keeps_any(bound), count, b.const(0, I32))

    def _ends(self, bound: Bound) -> tuple[Value, Value]:
        first, stop = self.first(bound.first), self.first(bound.stop)
        if first.element == stop.element:
            return first, stop
        return self.b.cast(first, I64), self.b.cast(stop, I64)
