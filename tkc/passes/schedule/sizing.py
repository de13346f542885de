"""Spend a budget of shared memory and registers on loading early.

Channels grow a slot at a time, those that run most often first. One never gets more slots than its
loop has trips, and one around an inner loop needs a second only if it is read during that loop.
What is left of both budgets lets the remaining loads, and independent dots, start earlier.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.remarks import Remark
from tkc.ir.target import KIB
from tkc.passes.memory.trim_buffers import least_bytes
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.dot_order import DotOrder
from tkc.passes.schedule.following import soonest
from tkc.passes.schedule.loads import Group
from tkc.passes.schedule.plan import Channel, Producer, Schedule
from tkc.passes.schedule.pressure import Pressure, is_tiny, share

_MOST_PREFETCHED = 8  # registers, for one load


def is_prefetchable(model: Model, load: ops.Load) -> bool:
    loop = model.graph.tasks[load].loop
    is_small = share(load, model.threads) <= _MOST_PREFETCHED
    return is_small and loop is not None and _has_long_work(model, loop)


def _has_long_work(model: Model, loop: Op) -> bool:
    return any(isinstance(op, ops.Dot | ops.Meeting) for op in model.graph.inside(loop))


class Sizing:
    def __init__(
        self, model: Model, producer: Producer | None, stages: int, budget: int, registers: int
    ) -> None:
        self.model, self.graph, self.loads = model, model.graph, model.loads
        self.producer, self.stages = producer, stages
        self.budget, self.register_budget = budget, registers
        self.shared = Pressure(model.shared.levels)
        self.registers = Pressure(model.registers.levels)
        self.channels: dict[Group, Channel] = {}
        self.storage = self._storage()
        self.remarks: list[Remark] = []

    def schedule(self) -> Schedule:
        for group in self.loads.groups:
            if group.is_operand:
                self._change([Channel(group, "here", 1, group.written)])
        self._deepen()
        prefetched = self._prefetch()
        dots = DotOrder(self.model, self.channels, self.registers, self.register_budget)
        starts = dots.starts() | self._start_loads(prefetched) | self._start_relayed()
        return Schedule(
            self.loads,
            self.producer,
            tuple(self.channels[group] for group in self.loads.groups if group in self.channels),
            starts,
            prefetched,
            programs=1,
            registers=self.registers.peak(),
            shared_bytes=self.shared.peak(),
            remarks=tuple(self.remarks),
        )

    def _storage(self) -> dict[Group, Hashable]:
        """The groups for the producer. Like groups of loops that follow one another share slots."""
        graph, ranks = self.graph, Counter[Hashable]()
        storage: dict[Group, Hashable] = {}
        if self.producer is None:
            return storage
        for group in self.loads.groups:
            if group.can_produce and not (self.producer.single and group.needs_threads):
                form = tuple(
                    (x.load.element, x.shared_layout, x.vector_width, x.pieces, x.widens, x.staging)
                    for x in group.copies
                )
                ranks[group.region, form] += 1
                nesting = graph.nesting(group.copies[0].load)
                storage[group] = nesting, ranks[group.region, form], form, group.loop is None
        return storage

    def _useful_depth(self, group: Group) -> int:
        graph, loop = self.graph, group.loop
        is_produced = group in self.storage
        if loop is None or not (is_produced or group.can_lead):
            return int(is_produced)
        trips = graph.trips.get(loop, self.stages)
        if is_produced and graph.tasks[loop].loop:  # the channel carries on into the next round
            trips = self.stages
        if trips < self.stages:
            self._remark(group, f"its loop's trip count is at most {trips}")
        if not any(isinstance(op, ops.AnyLoop) for op in graph.inside(loop)):
            return min(self.stages, trips)
        is_long_lived = any(
            isinstance(op, ops.AnyLoop) for op in graph.ops[group.needed : group.done]
        )
        comes_first = not any(
            isinstance(op, ops.AnyLoop)
            for op in graph.ops[graph.tasks[loop].first + 1 : group.needed]
        )
        has_teams = self.producer is not None and self.producer.teams > 1
        wants_two = (is_long_lived or has_teams) if is_produced else comes_first
        if (useful := 2 if wants_two else 1) < self.stages:
            self._remark(group, "further stages would lie idle during the inner loop")
        return min(self.stages, trips, useful)

    def _remark(self, group: Group, rule: str) -> None:
        self.remarks += (Remark(copy.load.span, rule, None, "depth") for copy in group.copies)

    def _deepen(self) -> None:
        def worth(step: tuple[Group, int]) -> tuple[float, bool]:
            """What one more slot hides falls off with each."""
            group, depth = step
            return self.graph.tasks[group.copies[0].load].weight / depth, group.is_operand

        steps = [
            (group, depth)
            for group in self.loads.groups
            for depth in range(1 if group in self.storage else 2, self._useful_depth(group) + 1)
        ]
        stopped: set[Group] = set()
        for group, depth in sorted(steps, key=worth, reverse=True):
            if group not in stopped and not self._grow(group, depth):
                stopped.add(group)
                room = f"the {self.budget // KIB} KiB of shared memory that a program may take"
                self._remark(group, f"stage {depth} of it does not fit in {room}")

    def _grow(self, group: Group, depth: int) -> bool:
        if group in self.channels and self.channels[group].depth >= max(depth, 2):
            return True
        peers = self._peers(group)
        depth = max([depth, *(self.channels[x].depth for x in peers if x in self.channels)])
        if group in self.storage:
            new = [Channel(x, "producer", depth, x.written, self.storage[x]) for x in peers]
        else:
            new = [Channel(x, "ahead", depth, x.written) for x in peers]
        before, levels = dict(self.channels), list(self.shared.levels)
        self._change(new)
        if self.shared.peak() <= self.budget:
            return True
        self.channels, self.shared.levels = before, levels
        return False

    def _peers(self, group: Group) -> Sequence[Group]:
        """Those that must have one depth: for sharing storage, or for completing in order."""
        if group in self.storage:
            return [x for x, storage in self.storage.items() if storage == self.storage[group]]
        if group.by_engine:
            return [group]
        return [
            x
            for x in self.loads.groups
            if x.loop is group.loop and x.can_lead and not (x.by_engine or x in self.storage)
            if x is group or x.is_operand or x in self.channels
        ]

    def _change(self, new: Sequence[Channel]) -> None:
        old = [self.channels[x.group] for x in new if x.group in self.channels]
        for sign, each in ((-1, old), (1, new)):
            for first, last, amount in self._ranges(each):
                self.shared.add(first, last, sign * amount)
        self.channels.update((channel.group, channel) for channel in new)

    def _ranges(self, some: Sequence[Channel]) -> list[tuple[int, int, int]]:
        """When they take shared memory, and how much. Those of the producer share theirs."""
        tasks, ranges = self.graph.tasks, []
        ends = defaultdict[int, int](int)
        for channel in some:
            group, amount = channel.group, channel.depth * channel.group.bytes
            if channel.filler == "producer":
                amount += sum(least_bytes(x.staging) for x in group.copies if x.staging)
                outermost = tasks[self.graph.outermost(group.copies[0].load)]
                ends[amount] = max(ends[amount], group.done, outermost.last)
            elif channel.filler == "ahead" and group.loop:
                ranges.append((tasks[group.loop].first, tasks[group.loop].last, amount))
            else:
                ranges.append((channel.start, group.done, amount))
        return ranges + [(0, last, amount) for amount, last in ends.items()]

    def _prefetch(self) -> frozenset[ops.Load]:
        """Small loads, in loops with enough work to hide them."""
        graph, chosen = self.graph, []
        copied = {copy.load for group in self.channels for copy in group.copies}
        for load in self.loads.all if self.stages > 1 else ():
            if load not in self.loads.leading or load in copied:
                continue
            loop = graph.tasks[load].loop
            assert loop is not None
            first, last = graph.tasks[loop].first, graph.tasks[loop].last
            size = share(load, self.model.threads)
            has_room = self.registers.peak(first, last) + size <= self.register_budget
            if is_prefetchable(self.model, load) and (has_room or not load.shape):
                self.registers.add(first, last, size)
                chosen.append(load)
            elif self.loads.has_dots:
                rule = f"fetching it ahead would hold {size} more of each thread's registers"
                if not _has_long_work(self.model, loop):
                    rule = "its loop has no dot or reduction to hide it behind"
                self.remarks.append(Remark(load.span, rule, None, "lead"))
        return frozenset(chosen)

    def _start_loads(self, prefetched: frozenset[ops.Load]) -> dict[Op, int]:
        """Beside dots, few programs are resident to hide a load's latency. Elsewhere many are."""
        starts: dict[Op, int] = {}
        for group in self.loads.groups if self.loads.has_dots else ():
            channel = self.channels.get(group)
            if channel is None or channel.filler == "here":
                self._start_copies(group, is_optional=channel is None)
        copied = {copy.load for group in self.channels for copy in group.copies}
        for load in self.loads.all:
            is_worth_it = self.loads.has_dots or is_tiny(load, self.model.threads)
            if is_worth_it and load not in copied and load not in prefetched:
                size, written = share(load, self.model.threads), self.graph.tasks[load].first
                ready = self.loads.ready(load)
                if not self.loads.has_dots:  # one wait is nothing beside a whole loop
                    before = enumerate(self.graph.ops[ready:written], ready + 1)
                    ready = max(
                        (n for n, op in before if isinstance(op, ops.AnyLoop)), default=ready
                    )
                start = self.registers.room_from(ready, written, size, self.register_budget)
                start, unaided = self._in_region(start, load), self.model.unaided_start(load)
                if start < unaided:
                    starts[load] = start
                self.registers.add(min(start, unaided), written - 1, size)
        return starts

    def _start_relayed(self) -> dict[Op, int]:
        produced = (x.group for x in self.channels.values() if x.filler == "producer")
        relayed = {op for group in produced for op in group.relayed}
        in_order = sorted(relayed, key=lambda op: self.graph.tasks[op].first)
        starts = {op: soonest(self.graph, op, self.loads.earliest[op]) for op in in_order}
        return {op: start for op, start in starts.items() if start < self.graph.tasks[op].first}

    def _start_copies(self, group: Group, *, is_optional: bool) -> None:
        load = group.copies[0].load
        latest = group.done + 1 if is_optional else group.written
        start = self.shared.room_from(group.ready, latest, group.bytes, self.budget)
        if is_optional:
            is_worth_it = self.loads.is_large(load) and start < self.model.unaided_start(load)
            if not is_worth_it or self._in_region(start, load) >= self.model.unaided_start(load):
                if start > group.ready:
                    self._remark(group, "shared memory has no room to start a copy of it early")
                return
        self._change([Channel(group, "here", 1, self._in_region(start, load))])

    def _in_region(self, position: int, op: Op) -> int:
        """The first position from there on that belongs to the region of `op` itself."""
        graph = self.graph
        holder = graph.within(graph.ops[position], graph.tasks[op].region)
        assert holder is not None
        return position if graph.tasks[holder].first == position else graph.tasks[holder].last + 1
