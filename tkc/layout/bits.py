"""Positions within a block, and linear algebra on them.

A *position* is an element's row-major index in the block with each extent rounded up to a power of
two. Each axis then owns a field of bits, and a position is a vector over GF(2) held in one `int`:

    shape (3, 8)      position 0b10_101 is row 2, column 5; row 3 is padding
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

Shape = tuple[int, ...]


def log2(n: int) -> int:
    """The number of bits that count to `n`: the base-2 logarithm, rounded up."""
    return (n - 1).bit_length()


def padded(n: int) -> int:
    return 1 << log2(n)


def lowest_bit(n: int) -> int:
    return n & -n


def bits_of(mask: int) -> tuple[int, ...]:
    """The powers of two in `mask`, ascending."""
    return tuple(1 << i for i in range(mask.bit_length()) if mask >> i & 1)


@cache
def strides(shape: Shape) -> tuple[int, ...]:
    """What one step along each axis adds to a position."""
    return tuple(1 << sum(map(log2, shape[axis + 1 :])) for axis in range(len(shape)))


def volume(shape: Shape) -> int:
    """The number of positions, padding included."""
    return 1 << sum(map(log2, shape))


@cache
def field(shape: Shape, axis: int) -> int:
    """The bits of a position that belong to `axis`."""
    return (padded(shape[axis]) - 1) * strides(shape)[axis]


def coordinate(shape: Shape, axis: int, position: int) -> int:
    return (position & field(shape, axis)) // strides(shape)[axis]


def is_inside(shape: Shape, position: int) -> bool:
    return all(coordinate(shape, axis, position) < n for axis, n in enumerate(shape))


def unpadded_mask(shape: Shape) -> int:
    """The bits that never lead from an element into padding."""
    return position_of(shape, (lowest_bit(extent) - 1 for extent in shape))


def position_of(shape: Shape, coordinates: Iterable[int]) -> int:
    """Bits of a coordinate that its axis lacks are dropped, so small blocks repeat."""
    return sum(
        c * stride & field(shape, axis)
        for axis, (c, stride) in enumerate(zip(coordinates, strides(shape), strict=True))
    )


def minor_to_major(shape: Shape, first: int | None = None) -> list[int]:
    """The bits of a position: those of axis `first`, then the others' in row-major order."""
    axes = sorted(range(len(shape)), key=lambda axis: (axis != first, -axis))
    return [bit for axis in axes for bit in bits_of(field(shape, axis))]


def remove(position: int, bit: int) -> int:
    """Delete `bit`, and close the gap."""
    return position & bit - 1 | position >> 1 & -bit


def apply(bases: Sequence[int], index: int) -> int:
    """The XOR of the `bases` that the bits of `index` pick."""
    image = 0
    for base in bases:
        if index & 1:
            image ^= base
        index >>= 1
    return image


def span(bases: Iterable[int]) -> list[int]:
    """`apply(bases, i)` for every `i`, in order."""
    vectors = [0]
    for base in bases:
        vectors += [vector ^ base for vector in vectors]
    return vectors


def rank(vectors: Iterable[int]) -> int:
    independent: list[int] = []
    for vector in vectors:
        for other in independent:
            vector = min(vector, vector ^ other)
        if vector:
            independent.append(vector)
    return len(independent)


@cache
def permutation(shape: Shape, order: tuple[int, ...]) -> tuple[int, ...]:
    """The bases that take positions in `shape` to those of its axes put in `order`."""
    permuted = tuple(shape[axis] for axis in order)
    return tuple(
        position_of(permuted, (coordinate(shape, axis, bit) for axis in order))
        for bit in bits_of(volume(shape) - 1)
    )


@cache
def projection(shape: Shape, thin: Shape) -> tuple[int, ...]:
    """The bases that take positions in `shape` to those in `thin`, less the bits it lacks."""
    return tuple(
        position_of(thin, (coordinate(shape, axis, bit) for axis in range(len(shape))))
        for bit in bits_of(volume(shape) - 1)
    )


def reshape_keeps_positions(old: Shape, new: Shape) -> bool:
    """Whether the padding of the two shapes falls in the same places."""

    def ragged_runs(shape: Shape) -> list[tuple[int, int]]:
        # An axis absorbs the whole powers of two that follow it.
        pairs = zip(shape, strides(shape), strict=True)
        return [(n * stride, padded(n) * stride) for n, stride in pairs if n != padded(n)]

    return volume(old) == volume(new) and ragged_runs(old) == ragged_runs(new)
