"""The addresses and bounds of a tile.

An address is the tile's corner, plus a part for the thread, plus a part for the register. They are
added in that order, so that the last becomes an immediate offset wherever the stride is constant.
"""

from __future__ import annotations

from collections.abc import Sequence

from tkc.ir import ops
from tkc.ir.types import Element, Pointer
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.lower.llvm import GLOBAL_POINTER, Function, Scalar, integer
from tkc.lower.thread import Thread


def offset(b: Function, pointer: Scalar, index: Scalar, element: Element) -> Scalar:
    assert isinstance(element, Pointer)
    if index.known == 0:
        return pointer
    return b.pure(GLOBAL_POINTER, f"getelementptr i{8 * element.pointee.size}, ", pointer, index)


def addresses(t: Thread, tile: ops.Tile, layout: Layout, registers: Sequence[int]) -> list[Scalar]:
    b, strides = t.b, [t.scalar(stride) for stride in tile.strides]
    kept = [stride for stride, size in zip(strides, tile.sizes, strict=True) if size]

    def moved(pointer: Scalar, steps: Sequence[Scalar], by: Sequence[Scalar]) -> Scalar:
        total = integer(0, "i64")
        for step, stride in zip(steps, by, strict=True):
            total = b.binary(
                "add", total, b.binary("mul", b.resize(step, "i64", signed=True), stride)
            )
        return offset(b, pointer, total, tile.element)

    first = moved(t.scalar(tile.base), [t.scalar(start) for start in tile.starts], strides)
    first = moved(first, [t.first_coordinate(layout, axis) for axis in range(len(kept))], kept)
    result = []
    for register in registers:
        address = first
        for axis, stride in sorted(enumerate(kept), key=lambda pair: pair[1].known is not None):
            address = moved(
                address, [integer(bits.coordinate(tile.shape, axis, register))], [stride]
            )
        result.append(address)
    return result


def in_bounds(t: Thread, tile: ops.Tile, layout: Layout, registers: Sequence[int]) -> list[Scalar]:
    return [t.b.all(*conditions) for conditions in bounds(t, tile, layout, registers)]


def bounds(
    t: Thread, tile: ops.Tile, layout: Layout, registers: Sequence[int]
) -> list[list[Scalar]]:
    """For each axis, one unsigned comparison does for both ends and for an index that wrapped."""
    b = t.b
    checks: list[list[Scalar]] = [[] for _ in registers]
    axes = iter(range(len(tile.shape)))
    for extent, start, size in zip(tile.extents, tile.starts, tile.sizes, strict=True):
        axis = next(axes) if size else None
        first, bound = t.known.of(start), t.known.of(extent)
        if first.low >= 0 and first.high + max(size, 1) <= bound.low:
            continue
        type = f"i{max(extent.element.bits, start.element.bits)}"
        limit, corner = (b.resize(t.scalar(x), type, signed=True) for x in (extent, start))
        if bound.low < 0:
            limit = b.intrinsic("smax", limit, integer(0, type))
        if axis is not None:
            corner = b.binary("add", corner, b.resize(t.first_coordinate(layout, axis), type))
        for register, conditions in zip(registers, checks, strict=True):
            own = 0 if axis is None else bits.coordinate(tile.shape, axis, register)
            conditions.append(b.compare("ult", b.binary("add", corner, own), limit))
    return checks
