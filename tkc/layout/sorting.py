"""Lay a bitonic sorting network over threads.

A step orders the pairs of elements that differ in one bit of their position. That is cheapest
between two registers, takes a shuffle between lanes, and is never done between warps: the block
first goes through shared memory, to a layout in which each warp can make many steps on its own.

The order of the input means nothing, so its bits are renamed at no cost: registers get those that
most steps use. To select the least few, runs of that length are sorted in opposite directions.
The lesser of each pair from two such runs make a bitonic run, and the others are dropped:

    all of 8       1 | 2 1 | 4 2 1                    the bit of each step
    least 2 of 8   1 | halve 4, 1 | halve 2, 1
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tkc.layout import bits
from tkc.layout.distributed import Layout, Threads, from_thread_bases

_MOST_GATHERED = 3  # the register bits that a thread may grow to, so that warps meet less often


class Comparison(NamedTuple):
    bit: int
    falls: int = 0  # the bit under which the greater comes first, if any
    halves: bool = False  # whether only the lesser is kept


class Step(NamedTuple):
    comparison: Comparison
    before: Layout  # in which the last step left the block
    layout: Layout  # in which this one is made

    @property
    def crosses_warps(self) -> bool:
        return self.before.warp != self.layout.warp


class Network(NamedTuple):
    padded: Layout  # the input's, with a whole power of two along the axis
    renaming: tuple[int, ...]  # the bases that take its positions to those of the first step
    steps: tuple[Step, ...]
    result: Layout

    @property
    def trips(self) -> list[Step]:
        """The steps that begin with a trip through shared memory."""
        return [step for step in self.steps if step.crosses_warps]


@cache
def network(layout: Layout, axis: int, count: int) -> Network:
    """How to find the least `count` elements along `axis`, in order."""
    padded = _resized(layout, axis, bits.padded(layout.shape[axis]))
    along = bits.bits_of(bits.field(layout.shape, axis))
    run, dropped = along[: bits.log2(count)], along[bits.log2(count) :][::-1]

    in_registers = bits.bits_of(layout.register_mask)
    nearest_first = (bit for bit in (*in_registers, *layout.thread) if bit in along)
    names = dict(zip(nearest_first, run + dropped, strict=True))
    renaming = tuple(names.get(bit, bit) for bit in bits.bits_of(bits.volume(layout.shape) - 1))

    now, steps = padded.mapped(padded.shape, renaming), []
    comparisons = list(_comparisons(run, dropped))
    for index, comparison in enumerate(comparisons):
        before = now
        if comparison.bit in now.warp:
            now = _gathered(now, comparisons[index:], len(run))
        if comparison.halves and comparison.bit in now.lane and now.register_mask:
            # Each lane takes half of the pairs, or both would go on to do the same work.
            highest = bits.bits_of(now.register_mask)[-1]
            now = now.with_thread_base(now.lane.index(comparison.bit), highest)
        steps.append(Step(comparison, before, now))
        if comparison.halves:
            now = now.halved(axis, comparison.bit)
    return Network(padded, renaming, tuple(steps), _resized(now, axis, count))


def _resized(layout: Layout, axis: int, extent: int) -> Layout:
    return layout.reshaped((*layout.shape[:axis], extent, *layout.shape[axis + 1 :]))


def _comparisons(run: Sequence[int], dropped: Sequence[int]) -> Iterator[Comparison]:
    """Each merge runs in opposite directions on the two sides of the bit that the next joins."""
    joined = [*run, *dropped, 0]
    for stage, (bit, following) in enumerate(pairwise(joined)):
        if bit in dropped:
            yield Comparison(bit, halves=True)
        yield from (Comparison(each, following) for each in reversed(run[: stage + 1]))


def _gathered(layout: Layout, coming: Sequence[Comparison], run_bits: int) -> Layout:
    """The layout in which warps differ only in the bits that are needed last."""
    every = bits.bits_of(bits.volume(layout.shape) - 1)
    soonest_first = list(dict.fromkeys([*(each.bit for each in coming), *every]))
    lanes, registers = len(layout.lane), max(len(every) - len(layout.thread), 0)
    if coming[0].halves:  # room for four runs makes two halvings
        registers = max(registers, min(run_bits + 2 - lanes, _MOST_GATHERED))
    near, far = (
        sorted(part)
        for part in (soonest_first[: registers + lanes], soonest_first[registers + lanes :])
    )
    threads = Threads(1 << lanes, 1 << len(layout.warp))
    in_lanes = near[-lanes:]
    return from_thread_bases(layout.shape, in_lanes + far, threads)
