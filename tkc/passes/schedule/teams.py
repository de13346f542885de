"""Overlap an epilogue with the next iteration's products, by dealing a loop to two teams.

`ir.teams` has the form. The teams each run all that lies outside the loop's body, and work out what
the loop carries, so none of that may leave a trace. A task that has an edge to or from another
iteration goes in the section of stores, which keeps the order of the source.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tkc.analysis.alias import may_be_one_array
from tkc.analysis.points_to import may_alias
from tkc.ir import channels, ops, teams
from tkc.ir.core import Op, Region, Write
from tkc.ir.remarks import Remark
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.order import Fill, Step, Take
from tkc.passes.schedule.plan import Channel, Dealing, Schedule

_CARRIES = "an iteration needs more of the last one than both teams of warps could work out"
_ORDERED = "its products would have to follow the last iteration's epilogue"
_OUTSIDE = "two teams of warps cannot both do what lies outside it"
_EXCHANGES = "only one team of warps can exchange values with the cluster"
_NO_ROOM = "a second team of warps would not fit beside the first"
_NO_GAIN = "the cost model expects no gain from a second team of warps"


def dealing(graph: Graph) -> Dealing | Remark | None:
    """The least region round the last inner loop of products that can be dealt, or why none can."""
    if graph.tensor_sums:  # an issuer overlaps the epilogue, with no more warps than one
        return None
    dots = filter(channels.is_async_dot, reversed(graph.ops))
    dot = next((dot for dot in dots if graph.nesting(dot) > 1), None)
    products: Op | None = dot and graph.tasks[dot].loop
    objection = None
    while products and (loop := graph.tasks[products].loop):
        task = graph.tasks[products]
        dealt = Dealing(loop, task.region, products)
        if (objection := _objection(graph, dealt)) is None:
            return dealt
        products = task.parent
    return objection


def why_one_team(schedules: Sequence[Schedule], chosen: Schedule) -> Iterator[Remark]:
    dealt = dealing(chosen.loads.graph)
    if isinstance(dealt, Dealing):
        is_possible = any(each.producer and each.producer.dealing for each in schedules)
        yield Remark(dealt.loop.span, _NO_GAIN if is_possible else _NO_ROOM, None, "overlap")
    elif dealt:
        yield dealt


def _objection(graph: Graph, dealt: Dealing) -> Remark | None:
    span, last = dealt.loop.span, graph.tasks[dealt.products].last
    for op in _recurrence(graph, dealt.region):
        if op.region_fields or op.effects():
            return Remark(span, _CARRIES, op.span, "overlap")
    for op in graph.ops:
        if isinstance(op, ops.Exchange):
            return Remark(span, _EXCHANGES, op.span, "overlap")
        if not graph.within(op, dealt.region):
            if _is_ordered(graph, op) or _may_be_overwritten(graph, op):
                return Remark(span, _OUTSIDE, op.span, "overlap")
        elif graph.tasks[op].first <= last and _is_ordered(graph, op):
            return Remark(span, _ORDERED, op.span, "overlap")
    return None


def _recurrence(graph: Graph, region: Region) -> list[Op]:
    """The ops of `region` that its results come from, in order."""
    needed = graph.slice(region.results, lambda op: bool(graph.within(op, region)))
    return [op for op in region.ops if op in needed]


def _is_ordered(graph: Graph, op: Op) -> bool:
    """Whether it can be seen when `op` runs, or how often."""
    if op in graph.orderings or isinstance(op, ops.Print | ops.Assert):
        return True
    return isinstance(op, ops.Load) and bool(graph.memory_edges(op))


def _may_be_overwritten(graph: Graph, op: Op) -> bool:
    """One team may come to a load so late that the other has already stored."""
    effects = (effect for each in graph.orderings.values() for effect in each)
    written = (effect.target for effect in effects if isinstance(effect, Write))
    return isinstance(op, ops.Load) and any(
        may_be_one_array(op.pointer, x)
        or may_alias(graph.points_to[op.pointer], graph.points_to[x])
        for x in written
    )


def for_teams(schedule: Schedule, dealt: Dealing) -> Schedule | None:
    """`schedule`, with nothing carried from one team to the other; `None` if that cannot be."""
    graph, kept = schedule.loads.graph, list[Channel]()
    for channel in schedule.channels:
        if adapted := _adapted(schedule, channel, dealt):
            kept.append(adapted)
        elif channel.group.is_operand:
            return None
    own_bytes = schedule.shared_bytes - _produced_bytes(schedule.channels)
    return replace(
        schedule,
        channels=tuple(kept),
        starts={op: at for op, at in schedule.starts.items() if not _is_ordered(graph, op)},
        prefetched=frozenset(
            x for x in schedule.prefetched if graph.tasks[x].loop is not dealt.loop
        ),
        shared_bytes=_produced_bytes(kept) + 2 * own_bytes,
    )


def _adapted(schedule: Schedule, channel: Channel, dealt: Dealing) -> Channel | None:
    graph, group = schedule.loads.graph, channel.group
    products, loads = graph.tasks[dealt.products], [copy.load for copy in group.copies]
    if channel.filler != "producer":
        if channel.has_barriers or (channel.filler == "ahead" and group.loop is dealt.loop):
            return None
        is_ordered = any(_is_ordered(graph, load) for load in loads)
        return replace(channel, start=group.written) if is_ordered else channel
    if not graph.within(loads[0], dealt.region):
        return None
    if group.written <= products.last:
        return channel
    # What the epilogue reads is filled before the products and awaited after them, in their
    # section. That takes a slot for each team, in a queue of its own.
    is_alone = sum(other.storage == channel.storage for other in schedule.channels) == 1
    is_ready = group.region is dealt.region and group.ready <= products.first
    if is_alone and is_ready and channel.depth > 1:
        return replace(channel, start=products.first)
    return channel if group.is_operand else None


def _produced_bytes(some: Sequence[Channel]) -> int:
    sizes = {x.storage: x.depth * x.group.bytes for x in some if x.filler == "producer"}
    return sum(sizes.values())


def deal(
    schedule: Schedule, dealt: Dealing, steps: Mapping[Region, Sequence[Step]]
) -> dict[Region, Sequence[Step]]:
    """The steps of the teams, given those that one would take."""
    graph, region = schedule.loads.graph, dealt.region
    produced = [x for x in schedule.channels if x.filler == "producer"]
    takes = [Take((x,)) for x in produced if x.start < x.group.written]
    recurrence = _recurrence(graph, region)
    own = [x for x in steps.get(region, region.ops) if x not in recurrence and x not in takes]
    after = own.index(dealt.products) + 1
    own[after:after] = takes

    loads = {x.group.copies[0].load for x in produced}

    def multiplies_or_awaits(step: Step) -> bool:
        if isinstance(step, Op):
            return step is dealt.products or not loads.isdisjoint(_tasks(graph, step)[1:])
        return isinstance(step, Take) and step.channels[0] in produced

    places = [n for n, step in enumerate(own) if multiplies_or_awaits(step)]
    own.insert(places[-1] + 1, teams.LeaveSection("products"))
    own.insert(places[0], teams.EnterSection("products"))
    ordered = (n for n, x in enumerate(own) for op in _tasks(graph, x) if _is_ordered(graph, op))
    own.insert(next(ordered, len(own)), teams.EnterSection("stores"))
    own.append(teams.LeaveSection("stores"))
    arm, is_own = Region((), ()), teams.Deal()
    return {**steps, arm: own, region: [*recurrence, is_own, ops.If(is_own, arm, Region((), ()))]}


def _tasks(graph: Graph, step: Step) -> Sequence[Op]:
    """The ops of the source that `step` starts."""
    if isinstance(step, Fill):
        return [copy.load for channel in step.channels for copy in channel.group.copies]
    return [step, *graph.inside(step)] if isinstance(step, Op) and step in graph.tasks else []
