"""Rewrite a kernel as its schedule says. Nothing is decided here.

A loop whose own warps fill a channel of three slots becomes this:

    copy iteration 0 -> slot 0
    copy iteration 1 -> slot 1
    for i in range(n):
        wait for slot i % 3
        compute on it
        copy iteration i + 2 -> slot (i - 1) % 3, once every warp has left that
    wait for the rest

Iterations past the end are masked off but still take their turn. So the counts are always right,
and a loop of any length, or none, needs no special case.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tkc.analysis.dependence import fills_zeros
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op, Region, Value
from tkc.ir.counting import constant_trips
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.transfers import view_of
from tkc.ir.types import I32
from tkc.passes.schedule.order import Fill, Give, Step, Take, home
from tkc.passes.schedule.plan import Channel, Schedule
from tkc.passes.schedule.slots import Slots
from tkc.passes.schedule.stages import Early, Stage, Variable, stages


class Expander(Rewriter):
    """Emits what the computing warps do."""

    def __init__(
        self, schedule: Schedule, steps: Mapping[Region, Sequence[Step]], slots: Slots
    ) -> None:
        super().__init__()
        self.graph, self.schedule = schedule.loads.graph, schedule
        self.steps, self.slots = steps, slots
        copies = [(channel, copy) for channel in schedule.channels for copy in channel.group.copies]
        self.channel_of: dict[Op, Channel] = {copy.load: channel for channel, copy in copies}
        self.load_of: dict[Op, Op] = {x.buffer: x.load for _, x in copies if x.buffer}
        self.slot: dict[Channel, Value] = {}  # the one that is being read
        self.previous: dict[Channel, Variable] = {}  # the one that the last iteration read
        self.token: dict[Channel, Value] = {}  # of the copies into `slot`
        self.early: dict[ops.Load, Early] = {}
        self.fetched: dict[ops.Load, Value] = {}

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        if region not in self.steps:
            return super().inline(region, arguments)
        self.mapping.update(zip(region.params, arguments, strict=True))
        for step in self.steps[region]:
            if isinstance(step, Op):
                self.visit_all((step,))
                continue
            with self.at(step.channels[0].group.copies[0].load.span):
                match step:
                    case Fill(some):
                        self._fill(some)
                    case Take(some):
                        self._take(some)
                    case Give(some, is_previous):
                        self._give(some, is_previous=is_previous)
        return self.all(region.results)

    def visit(self, op: Op) -> Replacement:
        new = self._expand(op)
        if op in self.slots.relayed:
            assert isinstance(new, Op)
            self.slots.post(self, new)
        return new

    def _expand(self, op: Op) -> Replacement:
        match op:
            case ops.Load() if op in self.channel_of:
                read = self.emit(transfers.ReadShared(self._view(op)))
                return read if fills_zeros(op) else self.select(self[op.mask], read, self[op.other])
            case ops.Load() if op in self.fetched:
                return self.fetched[op]
            case transfers.View(buffer, _, order, part) if buffer in self.load_of:
                return self.emit(self._view(self.load_of[buffer]).clone(order=order, part=part))
            case ops.For() | ops.Loop():
                return self._loop(op)
        return self.copy(op)

    def _view(self, load: Op) -> Value:
        return view_of(self, self.slots.buffers[load], self.slot[self.channel_of[load]])

    def _fill(self, some: Sequence[Channel]) -> None:
        channel = some[0]
        if channel.filler == "producer" or self._is_filled_once(channel):
            if not channel.has_barriers:  # an empty group keeps the counts right
                self.token[channel] = self.emit(transfers.CommitCopies())
        elif channel.filler == "here":
            self.slots.allocate(self, channel)
            loads = (copy.load for copy in channel.group.copies)
            self.early.update((x, Early(x.clone(self.__getitem__), None)) for x in loads)
            self.slot[channel] = self.const(0, I32)
            self._start(some, self.slot[channel])
        else:
            self._start(some, None if channel.has_barriers else self.previous[channel].value)

    def _start(self, some: Sequence[Channel], slot: Value | None) -> None:
        """Start the copies in `early`. A channel with barriers finds its own slot."""
        for channel in some:
            if channel.has_barriers:
                slot = self.emit(channels.Acquire(self.slots.queues[channel]))
            assert slot is not None
            self.slots.copy(self, channel, slot, self.early)
        if not some[0].has_barriers:
            self.token[some[0]] = self.emit(transfers.CommitCopies())

    def _take(self, some: Sequence[Channel]) -> None:
        channel = some[0]
        if channel.has_barriers:
            self.slot[channel] = self.emit(channels.Await(self.slots.queues[channel]))
            return
        is_ring = channel.filler == "ahead"
        is_given_later = Give(tuple(some), is_previous=True) in self.steps[home(channel)]
        if is_ring and not (is_given_later or self._is_filled_once(channel)):
            self._finish_reads(some, self.previous[channel].value)
        views = self.slots.views(self, some, self.slot[channel])
        self.emit(transfers.WaitCopies(0, views, self.token[channel]))
        if is_ring:
            self.emit(ops.Barrier(placed=True))

    def _give(self, some: Sequence[Channel], *, is_previous: bool) -> None:
        channel = some[0]
        slot = self.previous[channel].value if is_previous else self.slot[channel]
        if channel.has_barriers:
            self.emit(channels.Release(self.slots.queues[channel], slot))
        elif not self._is_filled_once(channel):
            self._finish_reads(some, slot)
            self.emit(ops.Barrier(placed=True))

    def _finish_reads(self, some: Sequence[Channel], slot: Value) -> None:
        if any(map(self.slots.is_read_asynchronously, some)):
            self.emit(channels.WaitDots((), 0, self.slots.views(self, some, slot)))

    def _is_filled_once(self, channel: Channel) -> bool:
        """Whether its slots hold every iteration of its loop."""
        loop = channel.group.loop
        trips = constant_trips(loop) if isinstance(loop, ops.For) else None
        return channel.filler == "ahead" and trips == channel.depth

    def _lead(self, channel: Channel) -> int:
        return channel.depth if self._is_filled_once(channel) else channel.depth - 1

    def _loop(self, loop: ops.AnyLoop) -> Replacement:
        ahead = [x for x in self.schedule.channels if x.filler == "ahead" and x.group.loop is loop]
        fetched = [
            load
            for load in self.schedule.loads.all
            if load in self.schedule.prefetched and self.graph.tasks[load].loop is loop
        ]
        steps = self.steps.get(loop.body, ())
        gives = (step for step in steps if isinstance(step, Give) and step.is_previous)
        held = [step.channels[0] for step in gives if step.channels[0].has_barriers]
        if not (ahead or fetched or held):
            return self.copy(loop)

        copied: dict[int, list[ops.Load]] = {}
        for channel in ahead:
            self.slots.allocate(self, channel)
            copied.setdefault(self._lead(channel), []).extend(x.load for x in channel.group.copies)
        by_lead = stages(self.graph, loop, copied, fetched)
        fills = [x.channels for x in steps if isinstance(x, Fill) and x.channels[0] in ahead]
        ring = next((some for some in fills if not some[0].has_barriers), ())
        supplies, tokens = self._prologue(by_lead, fills)

        variables = [x for stage in by_lead.values() for x in stage.variables] + tokens
        variables += (x for supply in supplies.values() for x in supply.values())
        for channel in held:
            self.previous[channel] = Variable(self.const(-1, I32))
            variables.append(self.previous[channel])
        if ring:
            slot = Variable(self.const(0, I32))
            self.previous[ring[0]] = Variable(self.const(ring[0].depth - 1, I32))
            variables += slot, self.previous[ring[0]]

        own = len(loop.body.params)
        init = (*self.all(loop.init), *(variable.value for variable in variables))
        with self.region(*(x.block for x in (*loop.body.params, *init[len(loop.init) :]))) as body:
            _assign(variables, body.params[own:])
            self._advance(by_lead, supplies)
            if ring:
                self.slot.update(dict.fromkeys(ring, slot.value))
                self.token[ring[0]] = tokens[0].value
            results = self.inline(loop.body, body.params[:own])
            for channel in (*held, *ring[:1]):
                self.previous[channel].value = self.slot[channel]
            if ring:
                _assign(tokens, [*(token.value for token in tokens[1:]), self.token[ring[0]]])
                slot.value = self._after(slot.value, ring[0].depth)
            body.results = (*results, *(variable.value for variable in variables))
        ends = self.results(loop.clone(self.__getitem__, init=init, body=body.finish()))
        _assign(variables, ends[len(loop.init) :])
        self._epilogue(loop, held, fills)
        return ends[: len(loop.init)]

    def _prologue(
        self, by_lead: Mapping[int, Stage], fills: Sequence[Sequence[Channel]]
    ) -> tuple[dict[int, dict[ops.Load, Variable]], list[Variable]]:
        """Run each stage for its first iterations. Gives what each has fetched, and the tokens."""
        history: dict[int, list[dict[ops.Load, Value]]] = {}
        tokens: list[Variable] = []
        for lead, stage in by_lead.items():
            stage.start(self)
            history[lead] = []
            for iteration in range(lead):
                supply = history[lead + 1][iteration] if lead + 1 in history else {}
                self.early, values = stage.step(self, supply)
                history[lead].append(values)
                for some in fills:
                    if self._lead(some[0]) == lead:
                        self._start(some, self.const(iteration, I32))
                        if not some[0].has_barriers:
                            tokens.append(Variable(self.token[some[0]]))
        last = {lead: values[-1] for lead, values in history.items()}
        return {n: {load: Variable(x) for load, x in last[n].items()} for n in last}, tokens

    def _advance(
        self, by_lead: Mapping[int, Stage], supplies: Mapping[int, Mapping[ops.Load, Variable]]
    ) -> None:
        """Every stage takes a step, on what the one before it fetched in the last iteration."""
        before = {n: {load: x.value for load, x in supplies[n].items()} for n in supplies}
        self.fetched.update(before.get(1, {}))
        for lead, stage in by_lead.items():
            early, values = stage.step(self, before.get(lead + 1, {}))
            self.early.update(early)
            _assign(list(supplies[lead].values()), list(values.values()))

    def _epilogue(
        self, loop: ops.AnyLoop, held: Sequence[Channel], fills: Sequence[Sequence[Channel]]
    ) -> None:
        for channel in held:
            self._give((channel,), is_previous=True)
        for some in fills:
            channel = some[0]
            if channel.has_barriers:
                for _ in range(0 if self._is_filled_once(channel) else self._lead(channel)):
                    slot = self.emit(channels.Await(self.slots.queues[channel]))
                    self.emit(channels.Release(self.slots.queues[channel], slot))
                continue
            self._finish_reads(some, self.previous[channel].value)
            self.emit(transfers.WaitCopies(0, self.slots.views(self, some, self.const(0, I32))))
            if self.graph.tasks[loop].loop:  # it will be filled again
                self.emit(ops.Barrier(placed=True))

    def _after(self, slot: Value, depth: int) -> Value:
        wraps = self.compare("eq", slot, depth - 1)
        return self.select(wraps, self.like(slot, 0), self.binary("add", slot, 1))


def _assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value
