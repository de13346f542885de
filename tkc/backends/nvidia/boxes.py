"""How a block is cut into the boxes that single TMA instructions move.

A box lies densely in shared memory, row after row. Its rows are along the axis that is contiguous
in global memory, and are swizzled if a dot could read them.
"""

from __future__ import annotations

from math import prod

from tkc.backends.nvidia.hardware import WARP_SIZE
from tkc.ir.types import Shape
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout
from tkc.layout.parts import Part
from tkc.layout.shared import CHUNK, LINE, SWIZZLE_PERIOD, SharedLayout
from tkc.support.records import record

_MAX_LENGTH = 256  # along any axis
_SWIZZLE_ROWS = 8
_STORE_BYTES = 2048  # a larger box would need more scratch, and save few instructions
_SECTOR = 32


@record
class Box:
    shape: Shape
    axis: int  # the contiguous one
    size: int  # of an element
    swizzled: bool = True

    @property
    def bytes(self) -> int:
        return prod(self.shape) * self.size

    @property
    def swizzle(self) -> int:
        """In bytes. Rows of one chunk have none."""
        row = self.shape[self.axis] * self.size
        return row if self.swizzled and row > CHUNK else 0

    def layout(self, block: Shape) -> SharedLayout:
        """Of a `block` that such boxes fill, side by side along `axis`."""
        if self.swizzled:
            return shared.slabs(block, self.size, self.axis)
        order = bits.minor_to_major(block, self.axis)
        inner, along = bits.log2(self.shape[self.axis]), bits.log2(block[self.axis])
        return shared.in_order(block, self.size, order[:inner] + order[along:] + order[inner:along])

    def fills(self, whole: SharedLayout, part: Part) -> bool:
        """Whether such boxes can fill `part` of a block that lies as `whole` says."""
        if not (self.swizzled and whole.can_view(part)):
            return False
        own, alone = whole.of_part(part), self.layout(self.shape)
        inside = bits.projection(self.shape, part.shape)
        is_dense = tuple(map(own.offset, inside)) == alone.offsets
        # A box writes its padding too, which here would be another's elements.
        padded = tuple(n + -n % length for n, length in zip(part.shape, self.shape, strict=True))
        skipped, flipped = whole.corner(part)
        starts_well = not flipped and skipped % max(_SWIZZLE_ROWS * self.swizzle, LINE) == 0
        return is_dense and starts_well and padded == part.shape and own.major_axis == self.axis


def outermost(block: Shape, axis: int) -> int | None:
    """The axis that varies slowest in a box whose rows are along `axis`."""
    return next((each for each, n in enumerate(block) if n > 1 and each != axis), None)


def load_box(block: Shape, axis: int, size: int) -> Box | None:
    """The rows of one slab, or an equal part of them, unless no box fits the block."""
    swizzled = bits.volume(block) // bits.padded(block[axis]) >= _SWIZZLE_ROWS
    outer = outermost(block, axis)
    lengths = [_box_rows(n) if x == outer else bits.padded(n) for x, n in enumerate(block)]
    lengths[axis] = min(lengths[axis], (LINE if swizzled else SWIZZLE_PERIOD) // size, _MAX_LENGTH)
    fills_a_line = bits.volume(block) * size >= LINE  # each slot must start on one
    if max(lengths) > _MAX_LENGTH or block[axis] * size < CHUNK or not fills_a_line:
        return None
    return Box(tuple(lengths), axis, size, swizzled)


def _box_rows(rows: int) -> int:
    """Too many for one box go in the fewest equal parts that each start where the swizzle does."""
    if rows <= _MAX_LENGTH:
        return rows
    parts = (n for n in range(_MAX_LENGTH, 0, -_SWIZZLE_ROWS) if rows % n == 0)
    return next(parts, rows)


def share_of(box: Box, programs: int) -> Box | None:
    """One program's part of the rows of `box`, if each part starts where the swizzle does."""
    if programs == 1:
        return box
    split = outermost(box.shape, box.axis)
    if split is None or box.shape[split] % (programs * _SWIZZLE_ROWS):
        return None
    lengths = (n // programs if axis == split else n for axis, n in enumerate(box.shape))
    return Box(tuple(lengths), box.axis, box.size, box.swizzled)


def store_box(layout: Layout, axis: int, size: int) -> Box | None:
    """A part of the block that one warp holds whole, unless none is large enough."""
    block = layout.shape
    across = max((x for x in range(len(block)) if x != axis), default=None)
    if across is None:
        return None

    def held(along: int) -> int:
        others = filter(None, (bits.coordinate(block, along, base) for base in layout.warp))
        return min([bits.lowest_bit(block[along]), *others])

    # A warp that has a row in each lane needs all those in one box, whose rows are then shorter.
    by_lanes = 2 * max(bits.coordinate(block, across, base) for base in layout.lane)
    widest = _STORE_BYTES // by_lanes if by_lanes == WARP_SIZE else LINE
    columns = min(held(axis), widest // size)
    rows = min(held(across), _STORE_BYTES // (columns * size))
    shape = tuple({axis: columns, across: rows}.get(x, 1) for x in range(len(block)))
    inside = bits.position_of(block, (n - 1 for n in shape))
    splits_sectors = columns * size < _SECTOR and columns < bits.lowest_bit(block[axis])
    if columns * size < CHUNK or splits_sectors or rows < _SWIZZLE_ROWS:
        return None
    return Box(shape, axis, size) if all(base & inside for base in layout.lane) else None
