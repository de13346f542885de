"""A relay takes scalars that only the consumers can know to their producer, one at a time.

    consumers                            producer
    tile = Atomic(...)
    Post(relay, tile)                    tile = Collect(relay)

Both roles meet a kernel's relayed scalars in the same order, so one word holds them all in turn.
"""

from __future__ import annotations

from tkc.ir.core import Effect, Observable, Op, Value, Write, define
from tkc.ir.ops import Statement
from tkc.ir.types import NOTHING, U64, Block, Number, Shared, Type

WORDS = 3  # a barrier for "full", one for "empty", and the scalar


@define
class Relay(Op):
    """Set up a relay in `words`, for a producer of so many `threads`."""

    words: Value
    threads: int

    def infer(self) -> Type:
        self.expect(self.words, Shared((WORDS,), U64))
        return self.words.type

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.words),)


@define
class Post(Statement):
    """Wait until the last scalar has been collected, and hand on `value`."""

    relay: Value
    value: Value

    def infer(self) -> Type:
        self.check(isinstance(self.relay, Relay), "it works on a relay")
        self.expect(self.value, Block((), self.value.number))
        return NOTHING


@define
class Collect(Op):
    """Wait for the next scalar. If it `acquires`, later loads see what the consumers' would."""

    relay: Value
    held: Number
    acquires: bool = False

    def infer(self) -> Type:
        self.check(isinstance(self.relay, Relay), "it works on a relay")
        return Block((), self.held)

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


RelayOp = Relay | Post | Collect
