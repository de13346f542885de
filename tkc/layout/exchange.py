"""What it takes to change one layout into another.

Cheapest first, a thread may keep what it needs from its own registers; trade with other lanes by
shuffles; or go through shared memory. The first two are a list of steps that each settle one bit
of the thread number.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from tkc.layout import bits, shared
from tkc.layout.distributed import Layout
from tkc.layout.shared import MatrixMoves, SharedLayout
from tkc.support.records import record


@record
class Keep:
    """Threads that differ in bit `thread` held copies. Each keeps its half of register `bit`."""

    thread: int
    bit: int


@record
class Swap:
    """Lanes that differ in bit `thread` trade half their registers, so that it sets `bit`."""

    thread: int
    bit: int


@record
class Fetch:
    """Each lane fetches each register of the goal from whichever lane holds it."""


Step = Keep | Swap | Fetch


def steps_within_warps(source: Layout, goal: Layout) -> list[Step] | None:
    """The steps from `source` to `goal`, or `None` if some element must change warps."""
    steps: list[Step] = []
    now = source
    while wanted := [(i, bit) for i, bit in enumerate(goal.thread) if bit & now.register_mask]:
        thread, bit = min(wanted, key=lambda pair: now.thread[pair[0]] != 0)
        if now.thread[thread] and thread >= len(now.lane):
            return None
        steps.append((Swap if now.thread[thread] else Keep)(thread, bit))
        now = now.with_thread_base(thread, bit)
    if any(held not in (0, bit) for held, bit in zip(now.warp, goal.warp, strict=True)):
        return None
    return steps if now == goal else [*steps, Fetch()]


def packed_bits(source: Layout, goal: Layout, size: int) -> tuple[int, ...]:
    """Register bits that stay register bits, enough to fill the word that a shuffle moves."""
    common = bits.bits_of(source.register_mask & goal.register_mask)
    return common[: bits.log2(max(shared.WORD // size, 1))]


@cache
def shuffle_count(source: Layout, goal: Layout, size: int) -> int | None:
    """How many shuffles the change takes, or `None` if shared memory is needed or cheaper."""
    steps = steps_within_warps(source, goal)
    if steps is None:
        return None
    words = max(size // shared.WORD, 1) << goal.register_mask.bit_count()
    words >>= len(packed_bits(source, goal, size))
    count = sum(words // 2 for step in steps if isinstance(step, Swap))
    if Fetch() in steps:
        count += words
    return count if count <= max(words, 8) else None


def stays_within_warps(source: Layout, goal: Layout) -> bool:
    """Whether no warp reads what another wrote, so that they need not wait for each other."""
    return source.warp == goal.warp and all(source.warp)


def rounds(source: Layout, goal: Layout, size: int, budget: int) -> tuple[int, ...]:
    """The register bits to loop over, so that each trip through shared memory fits in `budget`."""
    common = bits.bits_of(source.register_mask & goal.register_mask)
    excess = bits.log2(max(bits.volume(source.shape) * size // budget, 1))
    return common[max(len(common) - excess, 0) :]


@cache
def transit_layout(
    source: Layout, goal: Layout, size: int, looped: tuple[int, ...], moves: MatrixMoves
) -> SharedLayout:
    """The shared layout between the two that costs the fewest instructions and bank conflicts."""
    shape = source.shape
    common = bits.bits_of(source.register_mask & goal.register_mask)
    sides = ((source, moves.can_write(source)), (goal, moves.reads))

    def scored(minor: list[int]) -> tuple[float, SharedLayout]:
        order = dict.fromkeys((*minor, *source.lane, *bits.minor_to_major(shape)))
        plain = shared.in_order(shape, size, [b for b in order if b and b not in looped])
        # Each side is planned alone, as though the swizzle had already removed its conflicts.
        writes, reads = (shared.widest_access(side, plain, matrices=m) for side, m in sides)
        result = shared.swizzled(plain, writes, reads)
        plans = [(shared.plan_access(side, result, matrices=m), side) for side, m in sides]
        return sum(shared.access_cost(plan, side, result) for plan, side in plans), result

    candidates = [list(common[: bits.log2(shared.CHUNK // size)])]
    candidates += [bits.minor_to_major(shape, axis) for axis in reversed(range(len(shape)))]
    return min(map(scored, candidates), key=lambda pair: pair[0])[1]


def parts(layout: Layout, sizes: Sequence[int]) -> list[int]:
    """Where several blocks of one layout start in one buffer, and then where it ends."""
    lengths = (max(bits.volume(layout.shape) * size, shared.CHUNK) for size in sizes)
    return list(accumulate(lengths, initial=0))


def next_reduced_bit(layout: Layout, axis: int) -> int | None:
    """The cheapest bit of `axis` to fold without leaving the warp: registers, then lanes."""
    field = bits.field(layout.shape, axis)
    return bits.lowest_bit(field & layout.register_mask or field & sum(layout.lane)) or None


def next_scanned_bit(layout: Layout, axis: int) -> int | None:
    """The lowest bit of `axis`, unless warps differ in it: a scan must go in order."""
    bit = bits.lowest_bit(bits.field(layout.shape, axis))
    return bit if bit and bit not in layout.warp else None


class Meeting(NamedTuple):
    source: Layout  # of each warp's own partial results
    goal: Layout


def meeting(layout: Layout, axis: int, *, ordered: bool) -> Meeting | None:
    """The exchange of partial results between warps that a reduction or a scan needs.

    Afterwards every warp holds them all, a few in each of its idle lanes.
    """
    while bit := (next_scanned_bit if ordered else next_reduced_bit)(layout, axis):
        layout = layout.halved(axis, bit)
    if layout.shape[axis] == 1:
        return None
    goal = layout
    spread = [bit for bit in layout.warp if bit & bits.field(layout.shape, axis)]
    for bit in spread:
        goal = goal.with_thread_base(goal.thread.index(bit), 0)
    # Four partial results come in one load, which beats the two shuffles that they would take.
    held = bits.bits_of(goal.register_mask & bits.field(layout.shape, axis))
    idle = [lane for lane, base in enumerate(goal.lane) if not base]
    for lane, bit in zip(idle, held[2:], strict=False):
        goal = goal.with_thread_base(lane, bit)
    return Meeting(layout, goal)
