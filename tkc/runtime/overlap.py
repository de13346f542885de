"""Whether two arrays share memory, and whether one repeats an element.

Ranges of addresses cannot tell: `x[0::2]` and `x[1::2]` cover the same range and share nothing.
But an element lies at the sum of each index times its axis's step. So both questions ask whether
such a sum, with each index in bounds, can reach some distance:

    x[0::2] and x[1::2], for 6 bytes      2i = 1 + 2j, with i and j from 0 to 2: no
    shape [3, 4] with strides [2, 1]      2i + j = 0, with |i| < 3 and |j| < 4: yes, at (1, -2)

That is a knapsack problem. A search from the longest step down settles slices, transposes and
windows in a few tries. Where it gives up, the arrays are admitted, as PyTorch admits what it cannot
decide. `artifact/c/runtime/overlap.c` is the same search, and gives up at the same point.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tkc.artifact.manifest import ELEMENT_BYTES
from tkc.runtime.device import Array

_MOST_TRIES = 1000


class _Axis(NamedTuple):
    step: int  # positive
    last: int  # the greatest index


def repeats(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two indices of an array give one element."""
    if 0 in shape:
        return False
    if any(extent > 1 and stride == 0 for extent, stride in zip(shape, strides, strict=True)):
        return True
    axes = sorted(_axes(shape, strides, 1), reverse=True)
    # The indices first differ on `outer`, by 1 or more, and on each inner axis by -last to last.
    for position, outer in enumerate(axes):
        inner = axes[position + 1 :]
        distance = _reach(inner) - outer.step
        differences = [_Axis(axis.step, 2 * axis.last) for axis in inner]
        if _can_sum([_Axis(outer.step, outer.last - 1), *differences], distance, distance):
            return True
    return False


def overlap_in_part(a: Array, b: Array, *, pointer: bool = False) -> bool:
    """Whether they share a byte, without being one array.

    A `pointer` need not reach all of its array, so `buffer` and `buffer[n:]` may be two parts of
    one. Only views of one shape are then taken at their word.
    """
    if pointer and a.shape != b.shape:
        return False
    first, second = a.span, b.span
    if max(first.start, second.start) >= min(first.stop, second.stop) or _are_one_array(a, b):
        return False
    # Count up from the lowest byte of `a` and down from the highest of `b`, until they meet.
    size_a, size_b = ELEMENT_BYTES[a.element], ELEMENT_BYTES[b.element]
    axes = _axes(a.shape, a.strides, size_a) + _axes(b.shape, b.strides, size_b)
    distance, within_elements = second.stop - 1 - first.start, size_a + size_b - 2
    return _can_sum(axes, distance - within_elements, distance)


def _are_one_array(a: Array, b: Array) -> bool:
    """The compiler orders accesses for this case alone, not for a view of another type or rank."""
    if (a.address, a.element, a.shape) != (b.address, b.element, b.shape):
        return False
    return all(x == y or n == 1 for n, x, y in zip(a.shape, a.strides, b.strides, strict=True))


def _axes(shape: Sequence[int], strides: Sequence[int], unit: int) -> list[_Axis]:
    pairs = zip(shape, strides, strict=True)
    return [_Axis(abs(stride) * unit, n - 1) for n, stride in pairs if n > 1 and stride != 0]


def _reach(axes: Iterable[_Axis]) -> int:
    return sum(axis.step * axis.last for axis in axes)


def _can_sum(axes: Iterable[_Axis], low: int, high: int) -> bool:
    """Whether some indices were found whose steps add up to between `low` and `high`."""
    if high < 0:
        return False
    merged = Counter[int]()  # axes with one step act as one longer axis
    for axis in axes:
        merged[axis.step] += axis.last
    tries = 0

    def search(axes: Sequence[_Axis], low: int, high: int) -> bool:
        nonlocal tries
        if low <= 0:
            return True
        if not axes or high - high % math.gcd(*(axis.step for axis in axes)) < low:
            return False
        (step, last), inner = axes[0], axes[1:]
        least = max(-((_reach(inner) - low) // step), 0)
        for index in range(least, min(high // step, last) + 1):
            tries += 1
            if tries > _MOST_TRIES:
                return False
            if search(inner, low - index * step, high - index * step):
                return True
        return False

    return search(sorted(map(_Axis._make, merged.items()), reverse=True), low, high)
