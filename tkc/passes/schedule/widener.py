"""The producer's code for a channel whose operand it widens (see `widening`).

Its few warps have no registers in which to hide a load's latency. So the copy engine makes the load
an iteration ahead, if it can, into a *staging* channel that the producer both fills and reads:

    fill staging, for iteration 0
    for i:
        x = read(await staging)
        write(acquire, cast(x)); publish
        release staging; fill it, for iteration i + 1
"""

from __future__ import annotations

from tkc.ir import channels, transfers
from tkc.ir.core import Value
from tkc.ir.rewrite import Rewriter
from tkc.ir.transfers import view_of
from tkc.passes.schedule.plan import Channel
from tkc.passes.schedule.slots import Slots
from tkc.passes.schedule.stages import Stage
from tkc.passes.schedule.widening import WideningLoad


class Widener:
    def __init__(self, b: Rewriter, slots: Slots, channel: Channel) -> None:
        (copy,), loop = channel.group.copies, channel.group.loop
        assert isinstance(copy.load, WideningLoad) and loop
        self.b, self.slots, self.channel, self.load = b, slots, channel, copy.load
        self.staging = slots.staging.get(channel)
        self.stage = Stage(slots.graph, loop, [copy.load], ())

    def start(self) -> None:
        """Before the loop."""
        if self.staging:
            self.stage.start(self.b)
            self._refill()

    def step(self) -> transfers.WriteShared:
        """The release comes last, so that one fence serves the writes and the reads."""
        b, queue = self.b, self.slots.queues[self.channel]
        load = self.load.clone(b.__getitem__)
        if self.staging:
            staged = b.emit(channels.Await(self.staging.queue))
            narrow: Value = b.emit(
                transfers.ReadShared(view_of(b, self.staging.buffer, staged), is_deferred=True)
            )
        else:
            narrow = b.emit(load.narrow())
        slot = b.emit(channels.Acquire(queue))
        (view,) = self.slots.views(b, [self.channel], slot)
        write = b.emit(transfers.WriteShared(view, load.widen(b, narrow)))
        if self.staging or self.slots.is_read_asynchronously(self.channel):
            b.emit(transfers.ProxyFence())
        b.emit(channels.PublishWrites(queue, slot))
        if self.staging:
            b.emit(channels.Release(self.staging.queue, staged))
            self._refill()
        return write

    def finish(self) -> None:
        """After the loop. The last fill was for no iteration, and loaded nothing."""
        if self.staging:
            slot = self.b.emit(channels.Await(self.staging.queue))
            self.b.emit(channels.Release(self.staging.queue, slot))

    def _refill(self) -> None:
        b, engine = self.b, self.slots.target.copy_engine
        early = self.stage.step(b, {})[0][self.load]
        assert self.staging and engine and isinstance(early.load, WideningLoad)
        view = view_of(b, self.staging.buffer, b.emit(channels.Acquire(self.staging.queue)))
        engine.fill(b, early.load.narrow(), self.staging.queue, view, early.when)
