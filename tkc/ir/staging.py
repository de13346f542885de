"""The ops that passes add to move blocks between threads and through shared memory."""

from __future__ import annotations

from tkc.ir.core import Effect, Op, Read, Value, Write, define
from tkc.ir.ops import Access, Statement
from tkc.ir.types import I32, NOTHING, Block, Element, Shape, Shared, Type
from tkc.layout.shared import SharedLayout


@define
class Convert(Op):
    """`x`, in this op's layout."""

    x: Value

    def infer(self) -> Type:
        return self.x.block


@define
class Alloc(Op):
    """Room in shared memory for `slots` blocks, whose contents are at first unspecified.

    `arrangement` and `offset` (in bytes) are chosen once layouts are known.
    """

    extents: Shape
    held: Element
    slots: int = 1
    arrangement: SharedLayout | None = None
    offset: int | None = None

    def infer(self) -> Type:
        return Shared(self.extents, self.held)


@define
class View(Op):
    """One slot of an `Alloc`, with its axes in `order` (as in `Permute`)."""

    buffer: Value
    slot: Value
    order: tuple[int, ...]

    def infer(self) -> Type:
        self.check(isinstance(self.buffer, Alloc), "it views an allocation")
        self.expect(self.slot, Block((), I32))
        return Shared(tuple(self.buffer.shape[axis] for axis in self.order), self.buffer.element)


def _contents(op: Op, view: Value) -> Block:
    op.check(isinstance(view, View), "shared memory is reached through a view")
    return Block(view.shape, view.element)


@define
class WriteShared(Op):
    view: Value
    value: Value

    def infer(self) -> Type:
        self.expect(self.value, _contents(self, self.view))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.view),)


@define
class ReadShared(Op):
    view: Value

    def infer(self) -> Type:
        return _contents(self, self.view)

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.view),)


@define
class TakeShared(Op):
    """`Take`, from a block in shared memory."""

    view: Value
    index: Value

    def infer(self) -> Type:
        self.check(self.index.element == I32, "positions are `i32`")
        return Block(self.index.shape, _contents(self, self.view).element)

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.view),)


@define
class CopyAsync(Access):
    """Start to fill `view` from global memory, with zero bits where `mask` is false.

    The copy joins the group that the next `CommitCopies` closes, and has happened only once a
    `WaitCopies` has retired that group.
    """

    view: Value
    pointer: Value
    mask: Value

    def infer(self) -> Type:
        self.check(self.accessed == _contents(self, self.view), "the view fits the pointers")
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.pointer), Write(self.view))


@define
class CommitCopies(Statement):
    def infer(self) -> Type:
        return NOTHING


@define
class WaitCopies(Op):
    """Wait until at most `pending` groups of copies are unfinished.

    This is when the copies count as written, so it names the `views` that they fill.
    """

    pending: int
    views: tuple[Value, ...]

    def infer(self) -> Type:
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return tuple(Write(view) for view in self.views)
