"""How far from its case a winner is still right.

A line claims a *box*: a range for each dimension and each integer scalar. A box is claimed only if
the winner passes at its *probes*. Those are its corners, where a block is too small or a grid too
short; a step inside the lowest and the highest, where no block divides a size; and powers of two,
where most do. If the widest box fails, a narrower one is grown from the case, an axis at a time.

A measurement says little about sizes far from it, so a size ranges from half of the case's to
twice. Where two cases are nearer than that, they divide the sizes between them at the geometric
mean. A scalar that is no size, such as a seed, may range over its whole type.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Protocol

from tkc.artifact.manifest import FLOAT_TYPES, Signature, integer_range
from tkc.runtime.binding import Binding
from tkc.support.records import record
from tkc.tools.tune.samples import Sizes
from tkc.tools.tune.usage import Usage

Interval = tuple[int, int]  # both ends are in it
Box = Mapping[str, Interval]

_ALL_CORNERS = 3  # axes, up to which every corner is probed
_LONGEST_STEP = 1024  # between neighbouring sizes that a `require` admits


@record
class Axis:
    value: int  # in the case
    whole: Interval  # of its type
    is_size: bool
    may_grow: bool

    def near(self, peers: Sequence[int]) -> Interval:
        size, sign = abs(self.value), -1 if self.value < 0 else 1
        others = [sign * each for each in peers if sign * each >= 0]
        low = max([-(-size // 2), *(math.isqrt(x * size) + 1 for x in others if x < size)])
        high = min([2 * size, *(math.isqrt(x * size) for x in others if x > size)])
        first, last = sorted((sign * low, sign * (high if self.may_grow else size)))
        return max(first, self.whole[0]), min(last, self.whole[1])


def find_axes(spec: Signature, usage: Usage, binding: Binding) -> dict[str, Axis]:
    """All the integers of a launch that the caller chooses."""
    types = {each.name: each.type for each in spec.dimensions if each.name in binding.origins}
    dimensions = set(types)
    scalars = {
        p.name: binding.generics.get(p.type, p.type) for p in spec.params if p.kind == "scalar"
    }
    # Nothing says how much memory a pointer needs, so its array cannot grow with the sizes.
    has_pointers = any(p.kind == "pointer" and p.name in binding.arrays for p in spec.params)
    axes = {}
    for name, element in (*types.items(), *scalars.items()):
        if element not in FLOAT_TYPES:
            values = integer_range(str(element))
            is_size = name in dimensions or (name in usage.positions and element != "bool")
            may_grow = not (is_size and has_pointers)
            axes[name] = Axis(binding.scope[name], (values[0], values[-1]), is_size, may_grow)
    return axes


class Judge(Protocol):
    """Runs the winner."""

    def first_admitted(self, choices: Sequence[Sizes]) -> Sizes | None: ...

    def passes(self, sizes: Sizes) -> bool: ...


def widest_box(axes: Mapping[str, Axis], peers: Sequence[Sizes], judge: Judge) -> Box:
    """The case itself must have passed. `peers` are the cases that the box could reach."""
    return _Widening(axes, judge).widest(peers)


class _Widening:
    def __init__(self, axes: Mapping[str, Axis], judge: Judge) -> None:
        self._axes, self._judge = axes, judge
        self._case = {name: axis.value for name, axis in axes.items()}
        self._passed = {tuple(self._case.values()): True}

    def widest(self, peers: Sequence[Sizes]) -> Box:
        intervals = {
            name: self._intervals(name, [peer[name] for peer in peers if name in peer])
            for name in self._axes
        }
        if self._holds(box := {name: each[0] for name, each in intervals.items()}):
            return box
        box = {name: (value, value) for name, value in self._case.items()}
        for name, each in intervals.items():
            box = next(
                (wider for interval in each if self._holds(wider := box | {name: interval})), box
            )
        return box

    def _intervals(self, name: str, peers: Sequence[int]) -> list[Interval]:
        """The ranges to try, from the widest."""
        axis = self._axes[name]
        low, high = (self._farthest(name, end) for end in axis.near(peers))
        intervals = [(low, high), (low, axis.value), (axis.value, high)]
        if not axis.is_size and all(peer == axis.value for peer in peers):
            intervals.insert(0, axis.whole)
        return intervals

    def _farthest(self, name: str, end: int) -> int:
        """How near to `end` a launch is admitted. Steps of powers of two keep to a multiple."""
        if self._admits({name: end}):
            return end
        value = self._case[name]
        for bit in reversed(range(abs(end - value).bit_length())):
            step = 1 << bit if end > value else -1 << bit
            if abs(step) <= abs(end - value) and self._admits({name: value + step}):
                value += step
        return value

    def _admits(self, changes: Sizes) -> bool:
        return self._judge.first_admitted([{**self._case, **changes}]) is not None

    def _holds(self, box: Box) -> bool:
        return all(self._passes({**self._case, **probe}) for probe in self._probes(box))

    def _passes(self, sizes: Sizes) -> bool:
        if (key := tuple(sizes.values())) not in self._passed:
            self._passed[key] = self._admits(sizes) and self._judge.passes(sizes)
        return self._passed[key]

    def _probes(self, box: Box) -> Iterator[Sizes]:
        ranging = {name: interval for name, interval in box.items() if interval[0] != interval[1]}
        whole = {
            name: interval for name, interval in ranging.items() if self._is_open(name, interval)
        }
        bounded = {name: interval for name, interval in ranging.items() if name not in whole}
        for sides in _corners(len(bounded)):
            yield {name: bounded[name][side] for name, side in zip(bounded, sides, strict=True)}
        yield {name: self._inside(name, low, high) for name, (low, high) in bounded.items()}
        yield {name: self._inside(name, high, low) for name, (low, high) in bounded.items()}
        yield {name: self._roundest(name, interval) for name, interval in bounded.items()}
        # An extreme value may blot out the results, so it is never the only one at a corner.
        highest = {name: high for name, (_, high) in bounded.items()}
        for name, (low, high) in whole.items():
            yield from (highest | {name: value} for value in (low, high, 0, 1))

    def _is_open(self, name: str, interval: Interval) -> bool:
        """A `bool` has no extreme values, so it takes part in the corners."""
        return interval == self._axes[name].whole and interval != (0, 1)

    def _inside(self, name: str, end: int, other: int) -> int:
        """The nearest value to `end` that is admitted."""
        step = 1 if other > end else -1
        values = range(end + step, other + step, step)[:_LONGEST_STEP]
        found = self._judge.first_admitted([{**self._case, name: value} for value in values])
        return end if found is None else found[name]

    def _roundest(self, name: str, interval: Interval) -> int:
        """The admitted value that the greatest power of two divides."""
        low, high = interval
        values = (high >> bits << bits for bits in reversed(range(high.bit_length())))
        found = self._judge.first_admitted([{**self._case, name: x} for x in values if x >= low])
        return high if found is None else found[name]


def _corners(count: int) -> list[tuple[int, ...]]:
    """Which end of each axis. With many axes, enough that any two meet at all four corners."""
    if count <= _ALL_CORNERS:
        return list(product((1, 0), repeat=count))
    apart = [*range(count), None]  # the one axis that takes the other end
    return [
        tuple(1 - side if i == odd else side for i in range(count))
        for side in (1, 0)
        for odd in apart
    ]
