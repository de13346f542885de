"""Which elements of its operands each element of a dot needs. A block may be a batch."""

from __future__ import annotations

from enum import IntEnum

from tkc.layout import bits
from tkc.layout.bits import Shape
from tkc.layout.distributed import Layout


class Side(IntEnum):
    """An operand of a dot, by its index."""

    LEFT = 0
    RIGHT = 1

    def depth_axis(self, rank: int) -> int:
        """The axis that is summed over: K."""
        return rank - 1 if self is Side.LEFT else rank - 2


def at(shape: Shape, row: int, column: int) -> int:
    """The position of an element of the first matrix in a batch."""
    return bits.position_of(shape, (0,) * (len(shape) - 2) + (row, column))


def warp_bases(shape: Shape, rows: int, columns: int, *, chained: bool) -> list[int]:
    """How warps share out a result that they make in tiles of `rows` x `columns`.

    Each takes a squarish share, which reads the fewest operands. In a chain they split M first, so
    that the result can be the next dot's left operand as it lies, and rows reduce within a warp.
    """
    *batch, m, n = shape
    warps = list(bits.bits_of(bits.field(shape, 0))) if batch else []
    row, column = rows, columns
    while row < m or column < n:
        taller = m * rows * column >= n * columns * row
        if column >= n or (row < m and (chained or taller)):
            warps.append(at(shape, row, 0))
            row *= 2
        else:
            warps.append(at(shape, 0, column))
            column *= 2
    return warps


def needed_by(accumulator: Layout, shape: Shape, side: Side) -> Layout:
    """The operand of `shape` as each thread needs it: its rows or columns, along the whole of K."""
    rank = len(shape)

    def image(bit: int) -> int:
        where = [bits.coordinate(accumulator.shape, axis, bit) for axis in range(rank)]
        where[side.depth_axis(rank)] = 0
        return bits.position_of(shape, where)

    every = bits.bits_of(bits.volume(accumulator.shape) - 1)
    return accumulator.mapped(shape, [image(bit) for bit in every])
