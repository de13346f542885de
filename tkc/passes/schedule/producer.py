"""The producer's role: a copy of the kernel, cut down to its fills and what leads to them.

Both roles follow the same path through the loops and branches, and meet the channels in the same
order. So any nest of them works, and the producer runs as far ahead as there are slots.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tkc.ir import channels, transfers
from tkc.ir.core import Op, Region, Value
from tkc.ir.rewrite import Duplicator, Rewriter
from tkc.passes.canonical.dead_code import keep_only
from tkc.passes.schedule.order import Fill, Step
from tkc.passes.schedule.plan import Channel
from tkc.passes.schedule.slots import Slots
from tkc.passes.schedule.stages import Early

_FILLING = (
    channels.Acquire,
    channels.FillSlot,
    channels.PublishCopies,
    transfers.CopyAsync,
    transfers.CommitCopies,
    transfers.WaitCopies,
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
    return keep_only(whole.finish(), lambda op: isinstance(op, _FILLING))


class _Producer(Duplicator):
    def __init__(
        self, into: Rewriter, steps: Mapping[Region, Sequence[Step]], slots: Slots
    ) -> None:
        super().__init__(into)
        self.steps, self.slots, self.copies = steps, slots, False

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        self.mapping.update(zip(region.params, arguments, strict=True))
        for step in self.steps.get(region, region.ops):
            if isinstance(step, Op):
                self.visit_all((step,))
            elif isinstance(step, Fill) and step.channels[0].filler == "producer":
                self._fill(step.channels[0])
        return self.all(region.results)

    def _fill(self, channel: Channel) -> None:
        loads, queue = [copy.load for copy in channel.group.copies], self.slots.queues[channel]
        with self.at(loads[0].span):
            slot = self.emit(channels.Acquire(queue))
            early = {load: Early(load.clone(self.__getitem__), None) for load in loads}
            self.slots.copy(self, channel, slot, early)
            if not channel.group.by_engine:
                self.emit(channels.PublishCopies(queue, slot))
                self.copies = True
