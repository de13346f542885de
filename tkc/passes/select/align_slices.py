"""Leave only the slices and concatenations that rename registers.

A layout maps bits to bits, so it can follow a slice whose start lies above the bits that count
within it, and a `Cat` whose top bit tells the two blocks apart. Others are made up of those:

    x[16:48]                ->  cat(x[16:32], x[32:48])
    cat(a[:16], b[:48])     ->  cat(cat(a, b[:16]), cat(b[16:32], b[32:48]))

The bits that a slice drops must be register bits. So if the pieces are many, or too small to give
every thread some, the elements go through shared memory instead, by a `Take`.
"""

from __future__ import annotations

from tkc.analysis.dependence import sources
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Rewriter, rewrite
from tkc.ir.types import I32, Shape
from tkc.layout import bits
from tkc.layout.distributed import Threads
from tkc.layout.parts import Part

MOST_PIECES = 16
_FEW_REGISTERS = 8  # that a small block may take in each thread, for the sake of its slices
_VECTOR = 4  # elements


def align_slices(kernel: Kernel, threads: Threads) -> Kernel:
    def rule(b: Rewriter, op: Op) -> Value | None:
        if not isinstance(op, ops.Slice | ops.Cat):
            return None
        return _Aligner(b, threads).aligned(op.clone(b.__getitem__))

    return rewrite(kernel, rule)


class _Aligner:
    def __init__(self, b: Builder, threads: Threads) -> None:
        self.b, self.threads = b, threads

    def aligned(self, op: ops.Slice | ops.Cat) -> Value:
        """What stands for `op`, which is not emitted itself."""
        if isinstance(op, ops.Slice):
            if self._renames(op, _piece(op.part), op.x.shape):
                return self._slice(op.x, op.part)
            return self._taken(op.x, op.part)
        piece = Part.whole(op.shape).along(op.axis, 0, bits.lowest_bit(op.a.shape[op.axis])).shape
        if op.is_aligned or self._renames(op, piece, op.shape):
            return self._cat(op.a, op.b, op.axis)
        first = Part.whole(op.shape)
        second = first.along(op.axis, -op.a.shape[op.axis], op.shape[op.axis])
        position = self.b.coordinate(op.axis, op.shape)
        is_first = self.b.compare("lt", position, op.a.shape[op.axis])
        return self.b.select(is_first, self._take(op.a, first), self._take(op.b, second))

    def _renames(self, op: Value, piece: Shape, source: Shape) -> bool:
        each = bits.volume(piece)
        if bits.volume(op.shape) > MOST_PIECES * each:
            return False
        is_spread = each >= self.threads.count or bits.volume(source) <= _FEW_REGISTERS * each
        return is_spread or not sources([op])

    def _slice(self, x: Value, part: Part) -> Value:
        axes = [axis for axis in range(len(x.shape)) if not part.is_aligned_along(axis)]
        if not axes:
            return self.b.slice(x, part)
        axis = axes[0]
        start, extent = part.starts[axis], part.shape[axis]
        half = bits.padded(extent) // 2
        low = self._slice(x, part.along(axis, start, half))
        high = self._slice(x, part.along(axis, start + half, extent - half))
        return self.b.emit(ops.Cat(low, high, axis))

    def _cat(self, a: Value, b: Value, axis: int) -> Value:
        def piece(x: Value, start: int, end: int) -> Value:
            return self._slice(x, Part.whole(x.shape).along(axis, start, end - start))

        first, second = a.shape[axis], b.shape[axis]
        half = bits.padded(first + second) // 2
        if first > half:
            a, b = piece(a, 0, half), self._cat(piece(a, half, first), b, axis)
        elif first < half:
            a, b = self._cat(a, piece(b, 0, half - first), axis), piece(b, half - first, second)
        return self.b.emit(ops.Cat(a, b, axis))

    def _taken(self, x: Value, part: Part) -> Value:
        """Only an aligned part around `part` need go through shared memory."""
        around = Part.whole(x.shape)
        for axis, (start, extent) in enumerate(zip(part.starts, part.shape, strict=True)):
            length = bits.padded(around.shape[axis])
            while bits.volume(around.shape) > _VECTOR * self.threads.count and length > 1:
                length //= 2
                if (corner := start - start % length) + length < start + extent:
                    break
                around = around.along(axis, corner, min(length, x.shape[axis] - corner))
        pairs = zip(part.starts, around.starts, strict=True)
        starts = tuple(start - corner for start, corner in pairs)
        return self._take(self.b.slice(x, around), Part(starts, part.shape))

    def _take(self, x: Value, part: Part) -> Value:
        """Where `part` lies outside `x`, any element may come."""
        b, index = self.b, self.b.const(0, I32, part.shape)
        for axis, (start, extent) in enumerate(zip(part.starts, x.shape, strict=True)):
            position = b.binary("add", b.coordinate(axis, part.shape), start)
            index = b.binary("add", b.binary("mul", index, extent), position)
        return b.emit(ops.Take(x, index))


def _piece(part: Part) -> Shape:
    """The shape of the aligned slices that make up `part`."""
    return tuple(
        extent if part.is_aligned_along(axis) else bits.lowest_bit(part.starts[axis])
        for axis, extent in enumerate(part.shape)
    )
