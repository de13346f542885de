"""What is known about the values of an integer, `bool` or pointer block.

Along each axis, cut the block into aligned groups of a power of two elements:

    [8, 9, 10, 11, 24, 25, 26, 27]      contiguous 4; divisibility 8, of the first in each group
    [5, 5, 5, 5, 7, 7, 7, 7]            constant 4
    [1, 1, 0, 0, 1, 0, 0, 0]            falling 4: in each group, no `True` follows a `False`

Counting up is modulo the type's width, so it may wrap. Pointers count in elements, but their
divisors are in bytes. Nothing is claimed of an element that came from a division by zero.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tkc.ir.types import Block, Element, Number, Pointer
from tkc.layout import bits

MAX_DIVISOR = 1 << 32  # stands for "any", as for zero


class Axis(NamedTuple):
    contiguous: int = 1
    divisibility: int = 1
    constant: int = 1
    falling: int = 1
    # Only a guess, for coalescing: neighbours would be contiguous but for wrapping.
    likely: bool = False


class AxisInfo(NamedTuple):
    axes: tuple[Axis, ...]
    divisor: int  # of every element
    low: int
    high: int
    step: int  # what one step of a contiguous group adds

    def divisibility(self, axis: int, group: int) -> int:
        """What divides the first element of each aligned `group` along `axis`."""
        along = self.axes[axis]
        return (
            along.divisibility
            if group >= along.contiguous
            else min(along.divisibility, group * self.step)
        )

    @property
    def value(self) -> int | None:
        return self.low if self.low == self.high else None


def limits(element: Element) -> tuple[int, int]:
    if isinstance(element, Number) and not element.is_float:
        return element.lowest, element.highest
    return 0, (1 << 64) - 1


def divisor_of(value: int) -> int:
    return min(bits.lowest_bit(value) or MAX_DIVISOR, MAX_DIVISOR)


def axis_info(
    block: Block,
    axes: tuple[Axis, ...] | None = None,
    divisor: int = 1,
    bounds: tuple[int, int] | None = None,
) -> AxisInfo:
    """Put claims in their normal form, drawing the conclusions that follow from them."""
    lowest, highest = limits(block.element)
    if bounds is None or not lowest <= bounds[0] <= bounds[1] <= highest:
        bounds = lowest, highest  # it may have wrapped
    step = block.element.pointee.size if isinstance(block.element, Pointer) else 1
    if axes is None:
        axes = (Axis(),) * len(block.shape)
    is_constant = bounds[0] == bounds[1]
    if is_constant:
        divisor = max(divisor, divisor_of(bounds[0]))
    wholes = [bits.padded(extent) for extent in block.shape]
    for axis, whole in zip(axes, wholes, strict=True):
        if min(axis.contiguous, whole) == 1:
            divisor = max(divisor, axis.divisibility)
    divisor = min(divisor, MAX_DIVISOR)
    aligned = bounds[0] + -bounds[0] % divisor, bounds[1] - bounds[1] % divisor
    if aligned[0] < aligned[1]:  # so a multiple of 128, plus `arange(0, 128)`, cannot wrap
        bounds = aligned
    normal = []
    for axis, whole in zip(axes, wholes, strict=True):
        constant = whole if is_constant else min(axis.constant, whole)
        contiguous = min(axis.contiguous, whole)
        divisibility = min(max(axis.divisibility, divisor), MAX_DIVISOR)
        falling = min(max(axis.falling, constant), whole)
        likely = whole > 1 and (axis.likely or contiguous > 1)
        normal.append(Axis(contiguous, divisibility, constant, falling, likely))
    return AxisInfo(tuple(normal), divisor, *bounds, step)


@cache
def unknown(block: Block) -> AxisInfo:
    return axis_info(block)


def nonnegative(block: Block, known: AxisInfo) -> AxisInfo:
    return axis_info(block, known.axes, known.divisor, (max(known.low, 0), known.high))


def join(block: Block, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    """What holds of a block that is wholly `a` or wholly `b`."""
    axes = []
    for i, (x, y) in enumerate(zip(a.axes, b.axes, strict=True)):
        group = min(x.contiguous, y.contiguous)
        divisibility = min(a.divisibility(i, group), b.divisibility(i, group))
        constant, falling = min(x.constant, y.constant), min(x.falling, y.falling)
        axes.append(Axis(group, divisibility, constant, falling, x.likely and y.likely))
    bounds = min(a.low, b.low), max(a.high, b.high)
    return axis_info(block, tuple(axes), min(a.divisor, b.divisor), bounds)
