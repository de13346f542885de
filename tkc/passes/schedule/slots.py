"""The buffers and barriers of a schedule's channels, and the copies that fill them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tkc.ir import channels, ops, relay, transfers
from tkc.ir.core import Op, Value
from tkc.ir.rewrite import Rewriter
from tkc.ir.target import Target
from tkc.ir.transfers import view_of
from tkc.ir.types import U64
from tkc.layout import shared
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.loads import Copy, writes_to
from tkc.passes.schedule.plan import Channel, Producer, Schedule
from tkc.passes.schedule.stages import Early, masked


class Staging(NamedTuple):
    """A channel that the producer fills for itself."""

    buffer: Value
    queue: channels.Channel


class Slots:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.buffers: dict[Op, Value] = {}  # by load
        self.queues: dict[Channel, Value] = {}  # the `Channel` op of each that has barriers
        self.staging: dict[Channel, Staging] = {}
        self.relayed: set[Op] = set()
        self._acquiring: set[Op] = set()  # those of them that a load must follow
        self._relay: Value

    def set_up(self, b: Rewriter, schedule: Schedule) -> None:
        """All barriers, and the producer's buffers, are there from the start of the program."""
        if schedule.producer and schedule.relayed:
            self._set_up_relay(b, schedule, schedule.producer)
        sharing: dict[Hashable, list[Channel]] = {}
        for channel in schedule.channels:
            if channel.has_barriers:
                sharing.setdefault(channel.storage or channel, []).append(channel)
        for first, *others in sharing.values():
            group = first.group
            arrivals = sum(copy.pieces for copy in group.copies)
            if first.filler == "producer":
                self.allocate(b, first)
            if not group.by_engine:
                assert schedule.producer
                arrivals = self.target.threads(schedule.producer.warps).count
            words = 2 * first.depth
            if schedule.producer and schedule.producer.dealing:
                words += 1
            barriers = transfers.Alloc(U64, shared.row_major((words,), U64.size))
            # `compute-sanitizer` cannot see that one lane speaks for a warp's reads of copies.
            each_thread = not group.by_engine and any(
                map(self._is_read_by_threads, (first, *others))
            )
            queue = channels.Channel(
                view_of(b, b.emit(barriers)), arrivals, group.by_engine, each_thread
            )
            self.queues.update(dict.fromkeys((first, *others), b.emit(queue)))
            if schedule.producer and group.copies[0].staging:
                staging = _staging(b, group.copies[0], schedule.producer)
                self.staging.update(dict.fromkeys((first, *others), staging))
            for other in others:
                for copy, like in zip(other.group.copies, group.copies, strict=True):
                    self.buffers[copy.load] = self.buffers[like.load]

    def _set_up_relay(self, b: Rewriter, schedule: Schedule, producer: Producer) -> None:
        self.relayed = schedule.relayed
        edges = (edge for load in schedule.loads.all for edge in self.graph.memory_edges(load))
        self._acquiring = self.relayed.intersection(edge.source for edge in edges)
        words = transfers.Alloc(U64, shared.row_major((relay.WORDS,), U64.size), set_aside=True)
        threads = 1 if producer.single else self.target.threads(producer.warps).count
        self._relay = b.emit(relay.Relay(view_of(b, b.emit(words)), threads))

    def post(self, b: Rewriter, value: Value) -> None:
        b.emit(relay.Post(self._relay, value))

    def collection(self, op: Op) -> Op:
        """What stands for a relayed `op` in the producer."""
        return relay.Collect(self._relay, op.number, op in self._acquiring)

    def allocate(self, b: Rewriter, channel: Channel) -> None:
        has_protocol = channel.has_barriers or channel.depth > 1
        for copy in channel.group.copies:
            load = copy.load
            self.buffers[load] = b.emit(
                transfers.Alloc(
                    load.element, copy.shared_layout, channel.depth, has_protocol, span=load.span
                )
            )

    def views(self, b: Rewriter, some: Sequence[Channel], slot: Value) -> tuple[Value, ...]:
        loads = (copy.load for channel in some for copy in channel.group.copies)
        return tuple(view_of(b, self.buffers[load], slot) for load in loads)

    def copy(
        self, b: Rewriter, channel: Channel, slot: Value, early: Mapping[ops.Load, Early]
    ) -> None:
        for copy, view in zip(channel.group.copies, self.views(b, [channel], slot), strict=True):
            load, when = early[copy.load].load, early[copy.load].when
            with b.at(load.span):
                if copy.vector_width is None:
                    assert self.target.copy_engine
                    self.target.copy_engine.fill(b, load, self.queues[channel], view, when)
                else:
                    mask = masked(b, load.mask, when) if when else load.mask
                    form = copy.vector_width, copy.is_ragged
                    b.emit(transfers.CopyAsync(view, load.pointer, mask, *form))

    def is_read_asynchronously(self, channel: Channel) -> bool:
        return any(map(channels.is_async_dot, self._readers(channel)))

    def _is_read_by_threads(self, channel: Channel) -> bool:
        return not all(map(channels.is_async_dot, self._readers(channel)))

    def _readers(self, channel: Channel) -> list[Op]:
        users, found = self.graph.users, []
        for copy in channel.group.copies:
            views = users[copy.buffer] if copy.buffer else ()
            using = (*users[copy.load], *(op for view in views for op in users[view]))
            found += [op for op in using if not writes_to(op, copy.buffer)]
        return found


def _staging(b: Rewriter, copy: Copy, producer: Producer) -> Staging:
    assert copy.staging
    narrow = copy.load.accessed.element
    buffer = b.emit(transfers.Alloc(narrow, copy.staging, channel=True, span=copy.load.span))
    barriers = view_of(b, b.emit(transfers.Alloc(U64, shared.row_major((2,), U64.size))))
    queue = channels.Channel(barriers, copy.pieces, by_engine=True, producer_warps=producer.warps)
    return Staging(buffer, b.emit(queue))
