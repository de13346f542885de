"""A box-shaped part of a block, as a slice picks it."""

from __future__ import annotations

from math import prod

from tkc.layout import bits
from tkc.layout.bits import Shape
from tkc.support.records import record


@record
class Part:
    starts: tuple[int, ...]
    shape: Shape

    @staticmethod
    def whole(shape: Shape) -> Part:
        return Part((0,) * len(shape), shape)

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def index(self) -> tuple[slice, ...]:
        """As NumPy takes it."""
        pairs = zip(self.starts, self.shape, strict=True)
        return tuple(slice(start, start + extent) for start, extent in pairs)

    def is_aligned_along(self, axis: int) -> bool:
        """Whether the bits of the start lie above those that count within the part."""
        return self.starts[axis] % bits.padded(self.shape[axis]) == 0

    @property
    def is_aligned(self) -> bool:
        return all(map(self.is_aligned_along, range(len(self.shape))))

    def pads_within(self, shape: Shape) -> bool:
        """Whether its padding lies inside that of a block of `shape`."""
        axes = zip(self.starts, self.shape, shape, strict=True)
        return all(start + bits.padded(n) <= bits.padded(extent) for start, n, extent in axes)

    def along(self, axis: int, start: int, extent: int) -> Part:
        """This part, but for its range along `axis`."""
        return Part(
            (*self.starts[:axis], start, *self.starts[axis + 1 :]),
            (*self.shape[:axis], extent, *self.shape[axis + 1 :]),
        )

    def within(self, axis: int, start: int, extent: int) -> Part | None:
        """What it has in common with a range of `axis`, counted from that range's start."""
        first = max(self.starts[axis] - start, 0)
        end = min(self.starts[axis] + self.shape[axis] - start, extent)
        return self.along(axis, first, end - first) if first < end else None

    def inner(self, part: Part) -> Part:
        """A `part` of this part, as a part of the block."""
        pairs = zip(self.starts, part.starts, strict=True)
        return Part(tuple(outer + inner for outer, inner in pairs), part.shape)
