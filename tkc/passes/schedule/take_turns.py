"""Let the groups of warps that share the tensor cores take turns, in loops with other heavy work.

Left alone the groups stay in step: all multiply, and then all leave the tensor cores idle. So we
add an ordering edge from each group's dots to the next group's. A group holds the turn only while
it issues dots, and does its other work, the *gap*, during the others' turns:

    take
    for ...:
        s = dot(q, k); pass; wait       the other groups' dots run ...
        p = softmax(s)                  ... during this
        take; acc = dot(p, v, acc)
    pass

A loop's heaviest gap lies outside the turn. So does the one round its end, if that is heavy too.

Warps that fill their own channels do not do so in the gap. The first group would wait there until
the last had released the slot, and so fall back into step. It fills after the dot that follows.

An edge can close a cycle, through a barrier or a channel with few slots. So a loop keeps its turns
only if the kernel with them is proved free of deadlock.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from tkc.analysis.carried_operands import replaced_operands
from tkc.ir import channels, ops, turns
from tkc.ir.core import Kernel, Op, Region, Sync, Value
from tkc.ir.deadlock import Deadlock, prove_no_deadlock
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter, rewrite
from tkc.layout.distributed import Threads

_HEAVY = 4  # the least work in a gap, in ops for each register of the dot before it
_LEAST_WORK = 16  # in registers. Less is not worth a branch that keeps it out of the turn.

_BARRIER = "a barrier in the loop keeps the warpgroups in step, so they cannot take turns"
_NO_SLOT = "the warpgroups would need more stages to take turns on the tensor cores"
_MAY_WAIT = "a warpgroup could wait for another in its turn on the tensor cores, so they take none"


class _Gap(NamedTuple):
    """The work between two ops that are or hold dots."""

    passed_after: Op
    taken_before: Op
    work: int
    refills: list[Op]
    wraps: bool = False  # round the end of the loop's body


def take_turns(kernel: Kernel, threads: Threads, group_warps: int, most_groups: int) -> Kernel:
    """`group_warps` issue a dot together, and the target can order `most_groups` such groups."""
    if not 2 <= threads.num_warps // group_warps <= most_groups:
        return kernel
    if channels.team_count(kernel) > 1:  # their sections are turns already
        return kernel
    best, kept, remarks = kernel, dict[Op, list[_Gap]](), []
    for loop, gaps in _gaps_by_loop(kernel.body).items():
        if not gaps:
            continue
        if barrier := _barrier_in(loop):
            remarks.append(Remark(loop.span, _BARRIER, barrier.span, "turns"))
            continue
        trial = _with_turns(kernel, kept | {loop: gaps})
        try:
            prove_no_deadlock(trial, threads)
        except Deadlock as cycle:
            at_slot = isinstance(cycle.op, channels.Acquire | channels.Await)
            rule = _NO_SLOT if at_slot else _MAY_WAIT
            remarks.append(Remark(loop.span, rule, cycle.op.span, "turns"))
        else:
            best, kept[loop] = trial, gaps
    return replace(best, remarks=(*best.remarks, *remarks)) if remarks else best


def _gaps_by_loop(region: Region) -> dict[Op, list[_Gap]]:
    """For each loop that has heavy gaps, unless a loop inside it has. A skewed one has none."""
    found: dict[Op, list[_Gap]] = {}
    for op in region.ops:
        inner = {loop: x for each in op.regions for loop, x in _gaps_by_loop(each).items()}
        if inner or not isinstance(op, ops.AnyLoop):
            found |= inner
        elif replaced_operands(op):  # it is skewed, and turns would only hold its dots up
            found[op] = []
        elif gaps := list(_heavy_gaps(op.body)):
            # With only the gap at the end, the groups fall out of step by themselves.
            found[op] = [max(gaps, key=lambda gap: gap.work), *_gap_at_end(op.body)]
    return found


def _dots(region: Region) -> dict[int, Op]:
    return {index: dot for index, op in enumerate(region.ops) if (dot := _last_dot(op))}


def _heavy_gaps(region: Region) -> Iterator[_Gap]:
    dots = _dots(region)
    for first, second in pairwise(dots):
        if _is_heavy(between := region.ops[first + 1 : second], dots[first]):
            yield _Gap(
                region.ops[first], region.ops[second], _registers(between), _refills(between)
            )
    for index in dots:
        for inner in region.ops[index].regions:
            yield from _heavy_gaps(inner)


def _gap_at_end(body: Region) -> Iterator[_Gap]:
    dots = _dots(body)
    first, last = min(dots), max(dots)
    around = body.ops[last + 1 :] + body.ops[:first]
    is_awaited = any(isinstance(op, channels.WaitDots) and dots[last] in op.values for op in around)
    if is_awaited and _is_heavy(around, dots[last]):
        yield _Gap(body.ops[last], body.ops[first], _registers(around), [], wraps=True)


def _is_heavy(gap: Iterable[Op], dot: Op) -> bool:
    return _registers(gap) >= _HEAVY * _registers([dot])


def _refills(gap: Iterable[Op]) -> list[Op]:
    """Each `Acquire`, with the views of its slot and the fills of those."""
    found: list[Op] = []
    for op in gap:
        if isinstance(op, channels.Acquire) or any(x in found for x in op.operands):
            found.append(op)
    return found


def _last_dot(op: Op) -> Op | None:
    inside = [x for region in op.regions for x in region.walk()]
    return next(filter(channels.is_async_dot, reversed([op, *inside])), None)


def _registers(values: Iterable[Value]) -> int:
    return sum(len(value.layout.registers) for value in values if value.layout)


def _barrier_in(loop: Op) -> Op | None:
    """One in the gap is no deadlock, but it would bring the groups back into step."""
    body = loop.regions[0].walk()
    return next((op for op in body if any(isinstance(x, Sync) for x in op.effects())), None)


def _with_turns(kernel: Kernel, loops: Mapping[Op, list[_Gap]]) -> Kernel:
    gaps = [gap for each in loops.values() for gap in each]
    in_turn = {loop for loop, own in loops.items() if not any(gap.wraps for gap in own)}
    takes = in_turn.union(gap.taken_before for gap in gaps)
    passes = in_turn.union(gap.passed_after for gap in gaps)
    refills = {gap.taken_before: gap.refills for gap in gaps}
    delayed = {op for gap in gaps for op in gap.refills}

    def order(b: Rewriter, op: Op) -> Replacement:
        if op in delayed:
            return ()
        if isinstance(op, channels.Roles):
            consumer = _among_turns(b.rebuild(op.consumer))
            return b.emit(op.clone(consumer=consumer))
        if op in takes:
            b.emit(turns.TakeTurn(_ends_in_work(b.current.ops)))
        new = b.copy(op)
        if op in passes:
            b.emit(turns.PassTurn())
        for refill in refills.get(op, ()):
            b.mapping[refill] = b.copy(refill)
        return new

    body = rewrite(kernel, order).body
    has_roles = any(isinstance(op, channels.Roles) for op in body.ops)
    return replace(kernel, body=body if has_roles else _among_turns(body))


def _ends_in_work(emitted: Sequence[Op]) -> bool:
    """Whether a large block has been computed since the last branch, which an `Await` is too."""
    since = takewhile(lambda op: not isinstance(op, channels.Await | ops.If), reversed(emitted))
    return _registers(op for op in since if isinstance(op, ops.Elementwise)) >= _LEAST_WORK


def _among_turns(role: Region) -> Region:
    return replace(role, ops=(turns.StartTurns(), *role.ops, turns.EndTurns()))
