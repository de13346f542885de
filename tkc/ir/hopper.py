"""The ops of Hopper's asynchronous units: TMA, `wgmma`, and the rings that connect them.

A ring is a queue of shared slots between a producer and its consumers:

    producer                          consumers
    slot = Acquire(ring)              slot = Await(ring)
    LoadTile(ring, view(slot), ...)   Dot(view(slot), ...); WaitDots
                                      Release(ring, slot)

Both sides take the slots in turn, and each keeps its own place for the whole program. So a ring
carries on across loops: the next tile's operands arrive during this tile's epilogue.
"""

from __future__ import annotations

from tkc.ir.core import Effect, Kernel, Observable, Op, Read, Region, Sync, Value, Write, define
from tkc.ir.ops import Access, Dot, Statement, Tile
from tkc.ir.staging import View
from tkc.ir.types import I32, NOTHING, U64, Block, Results, Shared, Type


@define
class Ring(Op):
    """Set up a ring. `barriers` has two for each slot, and `fills` arrivals make a slot full.

    A slot is free once the consumers of `cluster` programs have released it: one lane for each
    warp, or `each_thread` for itself.
    """

    barriers: Value
    fills: int
    each_thread: bool = False
    cluster: int = 1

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
    thread of the producer and of the consumers keeps. `cluster` programs start together.
    """

    producer: Region
    consumer: Region
    producer_warps: int
    single: bool
    registers: tuple[int, int] | None = None
    cluster: int = 1

    def infer(self) -> Type:
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Sync(),)


class _TakeSlot(Op):
    ring: Value

    def infer(self) -> Type:
        self.check(isinstance(self.ring, Ring), "it works on a ring")
        return Block((), I32)

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


@define
class Acquire(_TakeSlot):
    """Wait until the producer's next slot is free, and give its number."""

    ring: Value


@define
class Await(_TakeSlot):
    """Wait until the consumers' next slot is full, and give its number."""

    ring: Value


class _GiveSlot(Statement):
    ring: Value
    slot: Value

    def infer(self) -> Type:
        self.check(isinstance(self.ring, Ring), "it works on a ring")
        self.expect(self.slot, Block((), I32))
        return NOTHING


@define
class PublishCopies(_GiveSlot):
    """Each thread counts as one of the slot's fills, once its `CopyAsync`s so far have landed."""

    ring: Value
    slot: Value


@define
class Release(_GiveSlot):
    """The consumers have finished with `slot`. A negative one is ignored."""

    ring: Value
    slot: Value


@define
class LoadTile(Access):
    """Fill `view` by TMA, as one of its slot's fills. `mask` is the tile's own bounds.

    `cluster` programs load this same tile here, and each fetches a part for all of them.
    """

    ring: Value
    view: Value
    pointer: Value
    mask: Value
    cluster: int = 1

    def infer(self) -> Type:
        self.check(
            isinstance(self.pointer, Tile) and isinstance(self.view, View), "a tile fills a view"
        )
        self.expect(self.view, Shared(self.accessed.shape, self.accessed.element))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return Read(self.pointer), Write(self.view)


@define
class StoreTile(Access):
    """Start to store a tile by TMA. Each warp sends its own rows, through its part of `scratch`."""

    pointer: Value
    mask: Value
    value: Value
    scratch: Value | None = None

    def infer(self) -> Type:
        self.check(isinstance(self.pointer, Tile), "it stores a tile")
        self.expect(self.value, self.accessed)
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.pointer),)


@define
class WaitStores(Statement):
    """Wait until earlier `StoreTile`s have read their scratch, and if `written`, have finished."""

    written: bool

    def infer(self) -> Type:
        return NOTHING


@define
class WaitDots(Statement):
    """Wait until at most `pending` products on `wgmma` are unfinished, and give `values` back.

    The result of such a product may go only here, or to another as its accumulator. One that was
    left running reads its operands until here, so the wait names those `views`.
    """

    values: tuple[Value, ...]
    pending: int = 0
    views: tuple[Value, ...] = ()

    def infer(self) -> Type:
        return Results(tuple(value.block for value in self.values))

    def effects(self) -> tuple[Effect, ...]:
        return Observable(), *map(Read, self.views)


@define
class TakeTurn(Statement):
    """Wait until the other of two warpgroups has passed the turn. The first has it at the start."""

    def infer(self) -> Type:
        return NOTHING


@define
class PassTurn(Statement):
    def infer(self) -> Type:
        return NOTHING


def is_wgmma(op: Op) -> bool:
    return isinstance(op, Dot) and op.unit == "wgmma"


def producer_warps(kernel: Kernel) -> int:
    return sum(op.producer_warps for op in kernel.body.ops if isinstance(op, Roles))


def cluster_size(kernel: Kernel) -> int:
    return next((op.cluster for op in kernel.body.ops if isinstance(op, Roles)), 1)


def buffers(op: Op) -> list[Value]:
    """The allocations that the operands of `op` refer to."""
    views = (x.barriers if isinstance(x, Ring) else x for x in op.operands)
    return [view.buffer for view in views if isinstance(view, View)]
