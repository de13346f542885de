"""Multiply-adds for processors whose lanes are the elements of a vector."""

from __future__ import annotations

from tkc.ir.atoms import SharedFma
from tkc.ir.types import Shape
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout, Threads, from_thread_bases
from tkc.layout.matrices import Side
from tkc.layout.shared import SharedLayout


class RowFma(SharedFma):
    """A warp's lanes lie along a row of the result.

    All of them then need the same element of the left operand, which is read as a scalar, and
    together they need part of a row of the right one, which is read as one vector.
    """

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        """A lane takes two neighbours where a row has enough, and the warps take bands of rows."""
        columns = bits.bits_of(bits.field(shape, len(shape) - 1))
        rows = bits.minor_to_major(shape)[len(columns) :]
        lanes = bits.log2(threads.warp_size)
        is_paired = len(columns) > lanes and bits.volume(shape) > threads.count
        spread = columns[1:] if is_paired else columns
        return from_thread_bases(shape, (*spread[:lanes], *rows, *spread[lanes:]), threads)

    def shared_layout(
        self, shape: Shape, size: int, axis: int, depth_axis: int, side: Side
    ) -> SharedLayout:
        """Only lanes that read across its rows need a swizzle, which costs the others a gather."""
        if side is Side.RIGHT and axis == depth_axis:
            return shared.slabs(shape, size, axis)
        # In slabs all the same, so that a buffer need not hold those that are only padding.
        width = max(bits.lowest_bit(shape[axis]), shared.slab_width(shape[axis], size) // size)
        return shared.unswizzled_slabs(shape, size, axis, width)
