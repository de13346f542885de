"""The producer's role: a copy of the kernel, cut down to its fills and what leads to them.

Both roles follow the same path through the loops and branches, and meet the channels in the same
order. So any nest of them works, and the producer runs as far ahead as there are slots.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tkc.ir import channels, ops, relay, transfers
from tkc.ir.core import Op, Region, Value
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter
from tkc.passes.canonical.dead_code import keep_only
from tkc.passes.schedule.order import Fill, Part, Step
from tkc.passes.schedule.plan import Channel
from tkc.passes.schedule.slots import Slots
from tkc.passes.schedule.stages import Early
from tkc.passes.schedule.widener import Widener

_FILLING = (
    channels.Acquire,
    channels.Await,
    channels.Release,
    channels.FillSlot,
    channels.PublishCopies,
    transfers.CopyAsync,
    transfers.ProxyFence,
    transfers.CommitCopies,
    transfers.WaitCopies,
    relay.Collect,
    Part,
)


def producer_role(
    into: Rewriter, body: Region, steps: Mapping[Region, Sequence[Step]], slots: Slots
) -> Region:
    b = _Producer(into, steps, slots)
    with b.region() as whole:
        b.inline(body)
        if b.copies:  # a copy must not outlive its thread
            b.emit(transfers.CommitCopies())
            b.emit(transfers.WaitCopies(0, ()))
    return keep_only(whole.finish(), lambda op: isinstance(op, _FILLING) or op in b.writes)


class _Producer(Duplicator):
    def __init__(
        self, into: Rewriter, steps: Mapping[Region, Sequence[Step]], slots: Slots
    ) -> None:
        super().__init__(into)
        self.steps, self.slots, self.copies = steps, slots, False
        self.writes: set[Op] = set()  # into slots
        self.wideners: dict[Channel, Widener] = {}

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        self.mapping.update(zip(region.params, arguments, strict=True))
        for step in self.steps.get(region, region.ops):
            if isinstance(step, Op):
                self.visit_all((step,))
            elif isinstance(step, Fill) and step.channels[0].filler == "producer":
                self._fill(step.channels[0])
        return self.all(region.results)

    def visit(self, op: Op) -> Replacement:
        fills = self.steps.get(op.body, ()) if isinstance(op, ops.AnyLoop) else ()
        staged = [x.channels[0] for x in fills if isinstance(x, Fill)]
        if not (staged := [x for x in staged if x in self.slots.staging]):
            return self.copy(op)
        assert isinstance(op, ops.AnyLoop)
        wideners = [self._widener(channel) for channel in staged]
        for widener in wideners:
            widener.start()
        variables = [x for widener in wideners for x in widener.stage.variables]
        own, init = len(op.body.params), (*self.all(op.init), *(x.value for x in variables))
        with self.region(*(x.block for x in (*op.body.params, *init[len(op.init) :]))) as body:
            for variable, value in zip(variables, body.params[own:], strict=True):
                variable.value = value
            results = self.inline(op.body, body.params[:own])
            body.results = (*results, *(variable.value for variable in variables))
        ends = self.results(op.clone(self.__getitem__, init=init, body=body.finish()))
        for widener in wideners:
            widener.finish()
        return ends[: len(op.init)]

    def _widener(self, channel: Channel) -> Widener:
        if channel not in self.wideners:
            self.wideners[channel] = Widener(self, self.slots, channel)
        return self.wideners[channel]

    def remake(self, op: Op) -> Op:
        return self.slots.collection(op) if op in self.slots.relayed else super().remake(op)

    def _fill(self, channel: Channel) -> None:
        loads, queue = [copy.load for copy in channel.group.copies], self.slots.queues[channel]
        with self.at(loads[0].span):
            if channel.group.widens:
                self.writes.add(self._widener(channel).step())
                return
            slot = self.emit(channels.Acquire(queue))
            early = {load: Early(load.clone(self.__getitem__), None) for load in loads}
            self.slots.copy(self, channel, slot, early)
            if not channel.group.by_engine:
                self.emit(channels.PublishCopies(queue, slot))
                self.copies = True
