"""Tensor memory: where some matrix units keep their sums, instead of in registers.

It is a table of words, of which a program takes whole columns for as long as it runs. Threads move
blocks between it and their registers, and one thread issues each dot for them all:

    WriteTensor(sums, x)
    barrier
    TensorDot(a, b, sums)
    WaitDots                    only the warp that issues waits ...
    barrier                     ... and this tells the others
    y = ReadTensor(sums)

A loop that only multiplies what a producer loads is left to an *issuer*, a warp of its own. Its
sums are then the slots of a channel, so the next tile's products run during this tile's epilogue:

    issuer                                  computing warps
    slot = Acquire(sums)
    for ...:
        Await(operands)
        TensorDot(a, b, slot)
        Release(operands)
    PublishDots(sums, slot)
                                            slot = Await(sums)
                                            y = ReadTensor(slot)
                                            Release(sums, slot)

The issuer's signals take effect once its dots so far have finished. Both columns stand in the
consumers' code, in this order. One agent that ran it all would give the same results, and the
interpreter does just that.
"""

from __future__ import annotations

from tkc.ir import channels, ops
from tkc.ir.core import Effect, Kernel, Observable, Op, Read, Sync, Value, Write, define
from tkc.ir.types import BOOL, I32, NOTHING, U64, Block, Number, Shape, Shared, Type
from tkc.support.records import record


@record
class InTensorMemory(Shared):
    def __str__(self) -> str:
        return f"tensor {self.element}{list(self.shape)}"


@define
class TensorMemory(Op):
    """Take so many `columns`. `words` has the barriers that count dots, and then their address."""

    words: Value
    columns: int

    def infer(self) -> Type:
        self.check(self.words.element == U64, "barriers are 64-bit words")
        return self.words.type

    def effects(self) -> tuple[Effect, ...]:
        return Write(self.words), Sync()


@define
class FreeTensorMemory(Op):
    """Give the columns back. A program that ends without this keeps them from all later ones."""

    memory: Value

    def infer(self) -> Type:
        self.check(isinstance(self.memory, TensorMemory), "it frees tensor memory")
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Sync(),)


@define
class TensorBuffer(Op):
    """Room for a block from column `first` on: one, or else one for each slot of a `channel`.

    Buffers may overlap. One that `holds_scales` lies as a dot wants those.
    """

    memory: Value
    extents: Shape
    held: Number
    first: int
    columns: int  # of one block
    channel: Value | None = None
    holds_scales: bool = False

    def infer(self) -> Type:
        assert isinstance(self.memory, TensorMemory)
        self.check(0 <= self.first < self.end <= self.memory.columns, "it lies in its memory")
        return InTensorMemory(self.extents, self.held)

    @property
    def slots(self) -> int:
        return self.channel.slots if isinstance(self.channel, channels.Channel) else 1

    @property
    def end(self) -> int:
        return self.first + self.slots * self.columns

    def overlaps(self, other: TensorBuffer) -> bool:
        return self.first < other.end and other.first < self.end


def _contents(op: Op, buffer: Value, slot: Value | None) -> Block:
    op.check(isinstance(buffer, TensorBuffer), "it works on a buffer in tensor memory")
    assert isinstance(buffer, TensorBuffer)
    op.check((slot is None) == (buffer.channel is None), "only a channel has slots")
    op.expect(slot, Block((), I32))
    return Block(buffer.shape, buffer.element)


@define
class WriteTensor(Op):
    buffer: Value
    value: Value
    slot: Value | None = None

    def infer(self) -> Type:
        self.expect(self.value, _contents(self, self.buffer, self.slot))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.buffer),)


@define
class ReadTensor(Op):
    """One that `is_deferred` is made in parts, by its last user, which an `EndRead` follows."""

    buffer: Value
    slot: Value | None = None
    is_deferred: bool = False

    def infer(self) -> Type:
        return _contents(self, self.buffer, self.slot)

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.buffer),)


@define
class EndRead(Op):
    """A deferred read may have gone on until here."""

    buffer: Value
    slot: Value | None = None

    def infer(self) -> Type:
        _contents(self, self.buffer, self.slot)
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return Read(self.buffer), Observable()


@define
class TensorDot(ops.Dot):
    """Add the product to the buffer `acc`; or unless it `keeps` what is there, put it there.

    No operand is in registers. It is the issuer's if `acc` is the `slot` of a channel.
    """

    slot: Value | None = None
    keeps: Value | None = None

    def infer(self) -> Type:
        self.check(self.product == _contents(self, self.acc, self.slot), "the buffer fits")
        held = (x.type for x in (self.a, self.b, *self.scales))
        self.check(all(isinstance(x, Shared) for x in held), "no operand is in registers")
        self.expect(self.keeps, Block((), BOOL))
        return self.acc.type

    def effects(self) -> tuple[Effect, ...]:
        return *map(Read, (self.a, self.b, *self.scales)), Write(self.acc)


@define
class PublishDots(channels.PublishCopies):
    """The issuer's dots so far count as the slot's one fill, once they have finished."""


TensorOp = TensorMemory | FreeTensorMemory | TensorBuffer | WriteTensor | ReadTensor | EndRead


def touches(op: Op) -> list[tuple[TensorBuffer, bool]]:
    """The buffers that `op` itself uses, each with whether it writes there."""
    accesses = (effect for effect in op.effects() if isinstance(effect, Read | Write))
    return [
        (x.target, isinstance(x, Write)) for x in accesses if isinstance(x.target, TensorBuffer)
    ]


def collides(dot: TensorDot, op: Op) -> bool:
    """Whether `op` must not start while `dot` runs. Like dots on one buffer keep their order."""
    if isinstance(op, FreeTensorMemory):
        return True
    follows = isinstance(op, TensorDot) and not dot.atom.bars_accumulating(dot, op)
    return any(
        ours.overlaps(theirs) and (writes or overwrites)
        for ours, writes in touches(dot)
        for theirs, overwrites in touches(op)
        if not (follows and ours is theirs and writes and overwrites)
    )


def is_issuers(op: Op) -> bool:
    """Whether the issuer runs `op`, and not the computing warps."""
    match op:
        case TensorDot(slot=slot):
            return slot is not None
        case channels.Await(channels.Channel() as own) | channels.Release(
            channels.Channel() as own
        ):
            return own.issuer == "empties"
        case channels.Acquire(channels.Channel() as own) | PublishDots(channels.Channel() as own):
            return own.issuer == "fills"
    return False


def tensor_columns(kernel: Kernel) -> int:
    """Those that each program of a finished entry takes."""
    return next((op.columns for op in kernel.body.ops if isinstance(op, TensorMemory)), 0)
