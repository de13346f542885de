"""Choose a schedule: try each way to divide the warps into roles, at each occupancy.

Occupancy is what the other choices compete with. So for a given number of resident programs the
budgets are known, `sizing` spends them, and the cost model says what that is worth.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from tkc.ir.core import Op
from tkc.ir.remarks import Remark
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.graph import AnyLoop
from tkc.passes.schedule.plan import Producer, Request, Schedule
from tkc.passes.schedule.sizing import Sizing

_USUAL_STAGES = 4  # enough to cover the latency of global memory
_STREAMING_STAGES = 3  # with no dot, other programs cover the rest, and need the room
_UNLIMITED = 1 << 40
_OCCUPANCY_STEP = 1.3  # closer numbers of programs than this are not told apart
_BOOKKEEPING = 256  # bytes, for barriers and the results of reductions
_HEADROOM = 0.85  # the part of the registers that may go to starting early, as estimates can be low
_COPY_REGISTERS = 2  # for each vector that a thread copies in an iteration
_MOST_COPY_REGISTERS = 64


def candidates(model: Model, request: Request) -> list[Schedule]:
    """Legal schedules. If none fits in shared memory, one that shows what it would take."""
    stages = request.num_stages or (_USUAL_STAGES if model.loads.has_dots else _STREAMING_STAGES)
    if request.num_stages and _is_hopeless(model, stages):
        return [Sizing(model, None, stages, _UNLIMITED, 0).schedule()]
    found = [
        schedule
        for role in _producers(model)
        for schedule in _at_each_occupancy(model, *role, stages, request.shared_limit)
    ]
    if request.cluster > 1:  # only a producer shares its tiles with the other programs
        found = [each for each in found if each.producer] or found
    return found or [Sizing(model, None, 1, 0, 0).schedule()]


def _is_hopeless(model: Model, stages: int) -> bool:
    """Whether one loop's operands alone would miss `stages` by more than a slot."""
    needed = Counter[Op]()
    for group in model.loads.groups:
        if group.loop and group.is_operand and group.can_lead:
            depth = min(stages, model.graph.trips.get(group.loop, stages))
            if not any(isinstance(op, AnyLoop) for op in model.graph.inside(group.loop)):
                needed[group.loop] += (depth - 1) * group.bytes
    return max(needed.values(), default=0) > model.target.shared_limit


def cheapest(schedules: list[Schedule]) -> Schedule:
    return min(schedules, key=lambda schedule: schedule.cycles)


def reasons(request: Request, schedules: list[Schedule], chosen: Schedule) -> Iterator[Remark]:
    """For what holds of the whole of `chosen`, one of `schedules`."""
    if request.num_stages == 1:
        yield Remark(None, "`num_stages` is 1", None, "depth")
    elif not chosen.cycles:
        yield Remark(None, "shared memory seems too small even for one stage", None, "depth")
    rivals = [x.cycles for x in schedules if bool(x.producer) != bool(chosen.producer)]
    if rivals and chosen.cycles:
        other = "without" if chosen.producer else "with"
        rule = (
            f"the cost model expects {min(rivals) / chosen.cycles:.2f} times the time {other} them"
        )
        yield Remark(None, rule, None, "role")


def _producers(model: Model) -> Iterator[tuple[int, bool, bool]]:
    """The warps of each, whether one thread does its work, and whether it gives up registers."""
    yield 0, False, False
    target, num_warps = model.target, model.threads.num_warps
    groups = [group for group in model.loads.groups if group.can_produce and group.loop]
    if target.producers is None or not (groups and model.loads.has_dots):
        return
    most = min(target.producers.group, target.multiprocessor.program_warps - num_warps)
    can_move = num_warps % target.producers.group == 0 and most == target.producers.group
    for single in sorted({not group.needs_threads for group in groups}):
        for warps in (1,) if single else (1, 2, 4):
            if warps <= min(most, num_warps):
                yield warps, single, False
        if can_move:
            yield most, single, True


def _at_each_occupancy(
    model: Model, warps: int, single: bool, moves: bool, stages: int, shared_limit: int
) -> Iterator[Schedule]:
    target, all_warps = model.target, model.threads.num_warps + warps
    overhead = _copy_registers(model, warps, single)
    programs = 1
    while programs <= target.occupancy(all_warps, 1, 0)["warp slots"]:
        even = available = target.thread_registers(programs * all_warps)
        producer = Producer(warps, single) if warps else None
        if producer and moves:
            kept = _producer_registers(model, warps, single)
            if even <= kept:
                return
            available = _given(model, even, kept, warps)
            producer = replace(producer, registers=(kept, available))
        needed = model.registers.peak() + overhead
        if programs > 1 and needed > available:
            return
        budget = min(target.shared_share(programs), shared_limit) - _BOOKKEEPING
        registers = int(_HEADROOM * available) - overhead
        schedule = Sizing(model, producer, stages, budget, registers).schedule()
        if schedule.shared_bytes > budget:
            return
        used = schedule.registers + overhead
        launched = even if moves else min(used, available)
        room = target.occupancy(all_warps, launched, schedule.shared_bytes + _BOOKKEEPING)
        schedule = replace(schedule, programs=min(room.values()), registers=used)
        if not producer or any(each.filler == "producer" for each in schedule.channels):
            yield replace(schedule, cycles=model.cycles(schedule, max(used - available, 0)))
        programs = max(schedule.programs + 1, ceil(_OCCUPANCY_STEP * programs))


def _copy_registers(model: Model, producer_warps: int, single: bool) -> int:
    """What the computing warps need for the addresses of their own copies."""
    by_loop: dict[object, float] = {}
    for group in model.loads.groups:
        is_produced = producer_warps and group.can_produce and not single
        if group.loop and not is_produced:
            vectors = sum(map(model.vectors, group.copies)) / model.threads.num_warps
            by_loop[group.loop] = by_loop.get(group.loop, 0) + vectors
    return min(ceil(_COPY_REGISTERS * max(by_loop.values(), default=0)), _MOST_COPY_REGISTERS)


def _producer_registers(model: Model, warps: int, single: bool) -> int:
    assert model.target.producers
    least, step = model.target.producers.least_registers, model.target.multiprocessor.register_step
    if single:
        return least
    groups = (group for group in model.loads.groups if group.can_produce)
    vectors = sum(model.vectors(copy) for group in groups for copy in group.copies) / warps
    more = min(2 * step + ceil(_COPY_REGISTERS * vectors), _MOST_COPY_REGISTERS)
    return least + more + -more % step


def _given(model: Model, even: int, kept: int, producer_warps: int) -> int:
    """The registers of a computing thread, once the producer's have given up all but `kept`."""
    m = model.target.multiprocessor
    even -= even % m.register_step
    each = min(even + (even - kept) * producer_warps // model.threads.num_warps, m.thread_registers)
    return each - each % m.register_step
