"""Warp specialisation: roles, the channels between them, and the waits for asynchronous dots.

A channel is a queue of shared slots between a producer and its consumers:

    producer                             consumers
    slot = Acquire(channel)              slot = Await(channel)
    FillSlot(channel, view(slot), ...)   Dot(view(slot), ...); WaitDots
                                         Release(channel, slot)

Both sides take the slots in turn, and each keeps its own place for the whole program. So a channel
carries on across loops: the next tile's operands arrive during this tile's epilogue.
"""

from __future__ import annotations

from typing import Literal

from tkc.ir.core import Effect, Kernel, Observable, Op, Read, Region, Sync, Value, Write, define
from tkc.ir.mailbox import Mailbox
from tkc.ir.ops import Access, Dot, Exchange, Statement
from tkc.ir.transfers import View
from tkc.ir.types import BOOL, I32, NOTHING, U64, Block, Results, Shared, Type
from tkc.support.records import record


@define
class Channel(Op):
    """Set up a channel. `barriers` has two for each slot, and `fills` arrivals make a slot full.

    Where there are teams it has one word more, in which they hand on their place.

    A slot is free once the consumers of `cluster` programs have released it: one lane for each
    warp, or `each_thread` for itself. If it is filled `by_engine`, only the one warp that starts
    the fills waits for a free slot: nothing would keep the others from being lapped.

    One that names the `producer_warps` is theirs alone: they are its consumers too. An
    `issuer` (see `tensor_memory`) may take the place of either side.
    """

    barriers: Value
    fills: int
    by_engine: bool = False
    each_thread: bool = False
    cluster: int = 1
    producer_warps: int = 0
    issuer: Literal["fills", "empties"] | None = None

    def infer(self) -> Type:
        self.check(self.barriers.element == U64, "barriers are 64-bit words")
        return Shared(self.barriers.shape, U64)

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.barriers),)

    @property
    def slots(self) -> int:
        return self.barriers.shape[0] // 2


@define
class Roles(Op):
    """Run `producer` in `producer_warps` extra warps, while the program's own run `consumer`.

    A producer that is `single` needs only one thread. `registers`, if given, is how many each
    thread of the producer and of the consumers keeps. `cluster` programs start together. With two
    `teams`, twice the program's own warps run `consumer` (see `teams`).
    """

    producer: Region
    consumer: Region
    producer_warps: int
    single: bool
    registers: tuple[int, int] | None = None
    cluster: int = 1
    teams: int = 1

    def infer(self) -> Type:
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Sync(),)


class _TakeSlot(Op):
    channel: Value

    def infer(self) -> Type:
        self.check(isinstance(self.channel, Channel), "it works on a channel")
        return Block((), I32)

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


@define
class Acquire(_TakeSlot):
    """Wait until the producer's next slot is free, and give its number.

    If `must_wait` is false, the slot is in its first lap, and so is known to have been free.
    """

    channel: Value
    must_wait: Value | None = None


@define
class Await(_TakeSlot):
    """Wait until the consumers' next slot is full, and give its number."""

    channel: Value


@record(eq=False)
class FillSlot(Access):
    """A back end's copy into `view`, with zero bits where `mask` is false: one of a slot's fills.

    It has happened once the consumers' `Await` gives that slot. If `when` is false it counts as a
    fill all the same, but touches no memory.
    """

    channel: Value
    view: Value
    pointer: Value
    mask: Value
    when: Value | None = None

    def infer(self) -> Type:
        self.check(isinstance(self.view, View), "it fills a view")
        self.expect(self.view, Shared(self.accessed.shape, self.accessed.element))
        self.expect(self.when, Block((), BOOL))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return Read(self.pointer), Write(self.view)


class _GiveSlot(Statement):
    channel: Value
    slot: Value

    def infer(self) -> Type:
        self.check(isinstance(self.channel, Channel), "it works on a channel")
        self.expect(self.slot, Block((), I32))
        return NOTHING


@define
class PublishCopies(_GiveSlot):
    """Each thread counts as one of the slot's fills, once its `CopyAsync`s so far have landed."""

    channel: Value
    slot: Value


@define
class PublishWrites(PublishCopies):
    """The same for threads that have written the slot themselves, so they count at once."""


@define
class Release(_GiveSlot):
    """The consumers have finished with `slot`. A negative one is ignored."""

    channel: Value
    slot: Value


@define
class WaitDots(Statement):
    """Wait until at most `pending` asynchronous dots are unfinished, and give `values` back.

    The result of such a dot may go only here, or to another as its accumulator. One that was
    left running reads its operands until here, so the wait names those `views`. A wait that
    `is_unseen` only frees those: it is hidden from the assembler, which would miscount it. One that
    `keeps_place` is not hoisted above the arithmetic that was meant to run beside the dots.
    """

    values: tuple[Value, ...]
    pending: int = 0
    views: tuple[Value, ...] = ()
    is_unseen: bool = False
    keeps_place: bool = False

    def infer(self) -> Type:
        self.check(not (self.is_unseen and self.values), "an unseen wait gives nothing back")
        return Results(tuple(value.block for value in self.values))

    def effects(self) -> tuple[Effect, ...]:
        return Observable(), *map(Read, self.views)


def is_async_dot(op: Op) -> bool:
    return isinstance(op, Dot) and op.atom.is_asynchronous


def is_producers_own(channel: Value) -> bool:
    return isinstance(channel, Channel) and channel.producer_warps > 0


def producer_warps(kernel: Kernel) -> int:
    return sum(op.producer_warps for op in kernel.body.ops if isinstance(op, Roles))


def team_count(kernel: Kernel) -> int:
    return next((op.teams for op in kernel.body.ops if isinstance(op, Roles)), 1)


def cluster_size(kernel: Kernel) -> int:
    """Of a finished entry."""
    sharing = (op.cluster for op in kernel.body.ops if isinstance(op, Roles))
    exchanging = (op.programs for op in kernel.body.ops if isinstance(op, Mailbox))
    return max((*sharing, *exchanging), default=1)


def exchanging_programs(kernel: Kernel) -> int:
    """How many programs must run together for the kernel's exchanges; 1 if it has none."""
    return next((op.programs for op in kernel.body.walk() if isinstance(op, Exchange | Mailbox)), 1)


def buffers(op: Op) -> list[Value]:
    """The allocations that the operands of `op` refer to."""
    views = (x.barriers if isinstance(x, Channel) else x for x in op.operands)
    return [view.buffer for view in views if isinstance(view, View)]
