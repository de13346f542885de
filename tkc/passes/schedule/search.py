"""Choose a schedule: try each way to divide the warps into roles, at each occupancy.

Occupancy is what the other choices compete with. So for a given number of resident programs the
budgets are known, `sizing` spends them, and the cost model says what that is worth.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from tkc.analysis.demands import is_block
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.remarks import Remark
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.plan import Producer, Request, Schedule, Skew
from tkc.passes.schedule.pressure import share
from tkc.passes.schedule.roles import Division, divisions
from tkc.passes.schedule.sizing import Sizing
from tkc.passes.schedule.skew import suits
from tkc.passes.schedule.teams import for_teams, why_one_team
from tkc.passes.schedule.widening import fuse

_USUAL_STAGES = 4  # enough to cover the latency of global memory
_STREAMING_STAGES = 3  # with no dot, other programs cover the rest, and need the room
_LARGE_TILE = 4096  # bytes
_TAIL = 0.1
_UNLIMITED = 1 << 40
_OCCUPANCY_STEP = 1.3  # closer numbers of programs than this are not told apart
_BOOKKEEPING = 256  # bytes, for barriers and the results of reductions
_HEADROOM = 0.85  # the part of the registers that may go to starting early, as estimates can be low


def candidates(model: Model, request: Request) -> list[Schedule]:
    """Legal schedules. If none fits in shared memory, one that shows what it would take."""
    stages = request.num_stages or (_USUAL_STAGES if model.loads.has_dots else _STREAMING_STAGES)
    if request.num_stages and _is_hopeless(model, stages):
        return [Sizing(model, None, stages, _UNLIMITED, 0).schedule()]
    found = [
        schedule
        for division in divisions(model)
        for schedule in _at_each_occupancy(model, division, stages, request)
    ]
    if by_threads := _without_engine(model):
        found += _at_each_occupancy(by_threads, Division(), stages, request)
    found = _deepest(found, request)
    found = _with_room_for_epilogue(found, model, request)
    found += _deepest(list(_widened_by_producer(model, stages, request)), request)
    if request.starts_early:  # the set-up is then hidden, and only an engine fetches early
        found = [each for each in found if each.producer and each.producer.single] or found
    if request.cluster > 1:  # only a producer shares its tiles with the other programs
        found = [each for each in found if each.producer] or found
    return found or [Sizing(model, None, 1, 0, 0).schedule()]


def _deepest(schedules: list[Schedule], request: Request) -> list[Schedule]:
    """An author who sets `num_stages` may have measured, which the model has not."""
    deepest = max((each.stages for each in schedules), default=0)
    return [each for each in schedules if each.stages == deepest or not request.num_stages]


def _widened_by_producer(model: Model, stages: int, request: Request) -> Iterator[Schedule]:
    if not (widenings := model.loads.widenings):
        return
    graph = Graph(fuse(model.graph.kernel, widenings))
    fused = Model(graph, model.target, model.threads.num_warps)
    for division in divisions(fused):
        if division.moves_registers and not division.single:
            for schedule in _at_each_occupancy(fused, division, stages, request):
                produced = (x for x in schedule.channels if x.filler == "producer")
                if sum(x.group.widens for x in produced) == len(widenings):
                    yield schedule


def _with_room_for_epilogue(
    found: list[Schedule], model: Model, request: Request
) -> list[Schedule]:
    """Give up a stage, if the best producer can then make a large load that it had no room for.

    Where a program is alone, the computing warps' own load idles the matrix units for thousands of
    cycles, most of them in a conversion that the model does not see. A fourth stage gains little.
    """
    deep = min((each for each in found if each.producer), key=lambda x: x.cycles, default=None)
    if deep is None or deep.programs > 1 or deep.stages < _USUAL_STAGES:
        return found
    if not (missed := _left_out(deep)):
        return found
    role = deep.producer
    assert role
    division = Division(role.warps, role.single, role.registers is not None, role.dealing)
    shallow = next(_at_each_occupancy(model, division, deep.stages - 1, request), None)
    if shallow is None or _left_out(shallow) >= missed:
        return found
    return [*(each for each in found if _left_out(each) < missed), shallow]


def _left_out(schedule: Schedule) -> int:
    """How many large loads have no channel, though the copy engine could make them."""
    kept, loads = {channel.group for channel in schedule.channels}, schedule.loads
    missed = (x for x in loads.groups if x.by_engine and x.can_produce and x not in kept)
    return sum(loads.is_large(group.copies[0].load) for group in missed)


def _without_engine(model: Model) -> Model | None:
    """A copy engine is slow to start, which only long loops over large tiles are sure to repay."""
    copies = [copy for group in model.loads.groups if group.by_engine for copy in group.copies]
    if not copies or (model.runs_long and min(copy.bytes for copy in copies) >= _LARGE_TILE):
        return None
    if model.runs_long and any(copy.load in model.loads.packed for copy in copies):
        return None  # warps that widen have no issue slots to spare for copies
    if any(copy.load.eviction for copy in copies):  # the threads' copies would lose the hint
        return None
    other = Model(model.graph, replace(model.target, copy_engine=None), model.threads.num_warps)
    other.loads.remarks += (
        Remark(copy.load.span, "the threads' own copies are sooner under way", None, "copier")
        for copy in copies
    )
    other.loads.remarks += (each for each in model.loads.remarks if each.decision == "engine")
    return other


def _is_hopeless(model: Model, stages: int) -> bool:
    """Whether one loop's operands alone would miss `stages` by more than a slot."""
    needed = Counter[Op]()
    for group in model.loads.groups:
        if group.loop and group.is_operand and group.can_lead:
            depth = min(stages, model.graph.trips.get(group.loop, stages))
            if not any(isinstance(op, ops.AnyLoop) for op in model.graph.inside(group.loop)):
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
        other, ratio = "without" if chosen.producer else "with", min(rivals) / chosen.cycles
        rule = f"{other} them, the cost model expects it to take {ratio:.2f} times as long"
        yield Remark(None, rule, None, "role")
    elif chosen.loads.target.producers and chosen.loads.has_dots and not chosen.producer:
        has_work = any(group.can_produce and group.loop for group in chosen.loads.groups)
        rule = "there is no room for them" if has_work else "they could make no load of a loop"
        yield Remark(None, rule, None, "role")
    if chosen.producer and not chosen.producer.dealing:
        yield from why_one_team(schedules, chosen)


def _at_each_occupancy(
    model: Model, division: Division, stages: int, request: Request
) -> Iterator[Schedule]:
    target, warps = model.target, division.computing_warps(model) + division.warps
    addressing, programs = division.addressing_registers(model), 1
    room = target.occupancy(warps, 0, 0, model.tensor_columns)
    while programs <= min(room["warp slots"], room.get("tensor memory", programs)):
        launched = target.thread_registers(programs * warps)
        if division.own_registers(model) > launched:
            return
        if programs > 1 and model.instruction_registers > launched:
            return
        producer, available = division.share_out(model, launched)
        if division.moves_registers and available <= launched:  # they have all that they can use
            programs += 1
            continue
        is_crowded = programs > 1 or division.dealing  # by choice, so nothing may spill for it
        if is_crowded and model.registers.peak() + addressing > available:
            return
        budget = min(target.shared_share(programs), request.shared_limit) - _BOOKKEEPING
        registers = int(_HEADROOM * available) - addressing
        schedule = _sized(model, producer, stages, budget, registers)
        if schedule is None or schedule.shared_bytes > budget:
            return
        schedule = replace(schedule, registers=schedule.registers + addressing)
        skewed = () if request.is_fallback else _skewed(model, schedule, available)
        forms = [_resident(model, division, each, launched) for each in (schedule, *skewed)]
        is_idle = producer and not any(each.filler == "producer" for each in schedule.channels)
        for each in () if is_idle else forms:
            crowded, alone = model.cycles(each, available)
            # Even a large grid begins and ends with multiprocessors that are not full.
            cycles = alone if request.is_grid_small else crowded + _TAIL * (alone - crowded)
            yield replace(each, cycles=cycles, cycles_alone=alone)
        programs = max(forms[0].programs + 1, ceil(_OCCUPANCY_STEP * programs))


def _resident(model: Model, division: Division, schedule: Schedule, launched: int) -> Schedule:
    """With the number of programs that fit, if each thread starts with at most so many."""
    warps = division.computing_warps(model) + division.warps
    if not division.moves_registers:
        launched = min(max(schedule.registers, division.own_registers(model)), launched)
    shared_bytes = schedule.shared_bytes + _BOOKKEEPING
    room = model.target.occupancy(warps, launched, shared_bytes, model.tensor_columns)
    return replace(schedule, programs=min(room.values()))


def _skewed(model: Model, schedule: Schedule, registers: int) -> Iterator[Schedule]:
    """With every loop skewed whose lagging dots have room to keep their operands."""
    needs: dict[Skew, int] = {}
    for skew in model.skews:
        kept = (dot.a for dot in skew.dots if is_block(dot.a))
        needed = schedule.registers + sum(share(x, model.threads) for x in set(kept))
        if needed <= registers and suits(schedule, skew):
            needs[skew] = needed
    if needs:
        yield replace(schedule, skews=tuple(needs), registers=max(needs.values()))


def _sized(
    model: Model, producer: Producer | None, stages: int, budget: int, registers: int
) -> Schedule | None:
    if not (producer and producer.dealing):
        return Sizing(model, producer, stages, budget, registers).schedule()
    budget -= model.shared.peak()  # for the second team's buffers
    schedule = Sizing(model, producer, stages, budget, registers).schedule()
    return None if schedule.relayed else for_teams(schedule, producer.dealing)
