"""The ops that passes add to move blocks between threads and through shared memory."""

from __future__ import annotations

from typing import Literal

from tkc.ir.builder import Builder
from tkc.ir.core import Effect, Kernel, Op, Read, Sync, Value, Write, define
from tkc.ir.ops import Access, Ordering, Statement
from tkc.ir.types import I32, NOTHING, Block, Element, Shared, Type
from tkc.layout.distributed import Layout, Threads
from tkc.layout.exchange import stays_within_warps
from tkc.layout.parts import Part
from tkc.layout.shared import Corner, SharedLayout
from tkc.support.records import record


@define
class Convert(Op):
    """`x`, in this op's layout. It goes by shuffles unless it is given `scratch`."""

    x: Value
    scratch: Value | None = None

    def infer(self) -> Type:
        return self.x.block

    def effects(self) -> tuple[Effect, ...]:
        if self.scratch is None:
            return ()
        assert self.x.layout and self.layout
        if stays_within_warps(self.x.layout, self.layout):
            return Write(self.scratch), Read(self.scratch)
        return Write(self.scratch), Sync(), Read(self.scratch)


@define
class Rematerialize(Op):
    """`x`, as a new value that exists only once the scalar `after` does.

    What is computed from it is therefore neither merged with what came from `x`, nor done early.
    """

    x: Value
    after: Value

    def infer(self) -> Type:
        self.check(not self.after.shape, "it waits for a scalar")
        return self.x.block


@define
class Alloc(Op):
    """Shared memory for `slots` blocks, whose contents are at first unspecified."""

    held: Element
    shared_layout: SharedLayout
    slots: int = 1
    channel: bool = False  # its own protocol orders the accesses to it, so they need no barriers
    set_aside: bool = False  # other programs or roles may write it at any time: it shares no bytes
    trimmed: int | None = None  # the bytes in a slot, if it can do without its padding
    offset: int | None = None  # in bytes; set by `allocate_shared_memory`
    team_stride: int = 0  # how much further on the second team's copy lies, if it has its own

    def infer(self) -> Type:
        self.check(self.shared_layout.size == self.held.size, "the shared layout fits the elements")
        return Shared(self.shared_layout.shape, self.held)

    @property
    def slot_bytes(self) -> int:
        return self.trimmed or self.shared_layout.bytes

    @property
    def bytes(self) -> int:
        return self.slot_bytes * self.slots

    def overlaps(self, other: Alloc) -> bool:
        assert self.offset is not None and other.offset is not None
        return self.offset < other.offset + other.bytes and other.offset < self.offset + self.bytes


@define
class View(Op):
    """One slot of an `Alloc`, or a `part` of one, with its axes in `order` (as in `Permute`)."""

    buffer: Value
    slot: Value
    order: tuple[int, ...]
    part: Part | None = None

    def infer(self) -> Type:
        self.check(isinstance(self.buffer, Alloc), "it views an allocation")
        self.expect(self.slot, Block((), I32))
        assert isinstance(self.buffer, Alloc)
        self.check(not self.part or self.buffer.shared_layout.can_view(self.part), "it is regular")
        shape = self.part.shape if self.part else self.buffer.shape
        return Shared(tuple(shape[axis] for axis in self.order), self.buffer.element)


def view_of(b: Builder, buffer: Value, slot: Value | None = None) -> Value:
    order = tuple(range(len(buffer.shape)))
    return b.emit(View(buffer, slot or b.const(0, I32), order))


def allocations(kernel: Kernel) -> list[Alloc]:
    return [op for op in kernel.body.walk() if isinstance(op, Alloc)]


def shared_bytes(kernel: Kernel) -> int:
    ends = ((x.offset or 0) + x.team_stride + x.bytes for x in allocations(kernel))
    return max(ends, default=0)


def allocation(view: Value) -> Alloc:
    assert isinstance(view, View) and isinstance(view.buffer, Alloc)
    return view.buffer


def shared_layout(view: Value) -> SharedLayout:
    assert isinstance(view, View)
    whole = allocation(view).shared_layout
    return (whole.of_part(view.part) if view.part else whole).permuted(view.order)


def corner(view: Value) -> Corner:
    """Where `view` starts in its slot."""
    assert isinstance(view, View)
    return allocation(view).shared_layout.corner(view.part) if view.part else Corner()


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
    """One that `is_deferred` is made in parts, by the op that in the end uses what comes of it."""

    view: Value
    is_deferred: bool = False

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
class AddShared(Op):
    """Add each of `terms` to the row `view` at its `index`, atomically, if that is inside."""

    view: Value
    index: Value
    terms: Value

    def infer(self) -> Type:
        row = _contents(self, self.view)
        self.check(len(row.shape) == 1 and self.index.element == I32, "it indexes a row by `i32`s")
        self.expect(self.terms, Block(self.index.shape, row.element))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.view),)


@define
class CopyAsync(Access):
    """Start to fill `view` from global memory, with zero bits where `mask` is false.

    The copy joins the group that the next `CommitCopies` closes, and has happened only once a
    `WaitCopies` has retired that group. Each `vector_width` elements along the view's major axis
    are contiguous, aligned and masked alike; or if it `is_ragged`, kept up to some point.
    """

    view: Value
    pointer: Value
    mask: Value
    vector_width: int
    is_ragged: bool = False

    def infer(self) -> Type:
        self.check(self.accessed == _contents(self, self.view), "the view fits the pointers")
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.pointer), Write(self.view))


@define
class CommitCopies(Statement):
    """Close a group, of the copies that have started since the last, and give a token for it.

    A token is an `i32`, so loops and branches can hand it on. Its value means nothing.
    """

    def infer(self) -> Type:
        return Block((), I32)


@define
class WaitCopies(Op):
    """Wait until at most `pending` groups of copies are unfinished.

    This is when the copies count as written, so it names the `views` that they fill. With a
    `token`, only that group and those before it need have landed, so `pending` may be raised.
    """

    pending: int
    views: tuple[Value, ...]
    token: Value | None = None

    def infer(self) -> Type:
        self.expect(self.token, Block((), I32))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return tuple(Write(view) for view in self.views)


@record(eq=False)
class StoreAsync(Access):
    """A back end's `Store` that only starts here. It writes `scratch`, and reads it till a wait.

    One that `is_apart` overlaps no unfinished store of its own `series`. One that `adds` stands for
    a relaxed atomic add whose result is unused.
    """

    pointer: Value
    mask: Value
    value: Value
    scratch: Value | None = None
    series: int = 0
    is_apart: bool = False
    adds: bool = False

    def infer(self) -> Type:
        self.expect(self.value, self.accessed)
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (
            (Write(self.scratch), Write(self.pointer)) if self.scratch else (Write(self.pointer),)
        )

    def value_layout(self, threads: Threads) -> Layout:
        """The one layout in which it takes `value`."""
        raise NotImplementedError

    def scratch_slots(self, budget: int) -> tuple[int, int]:
        """The bytes in one slot of `scratch`, and how many slots it wants of `budget` bytes."""
        raise NotImplementedError


@define
class WaitStores(Ordering):
    """Wait until all but the last `pending` `StoreAsync`s have read their scratch.

    If `written`, wait until they have finished.
    """

    written: bool
    pending: int = 0


@define
class ProxyFence(Ordering):
    """Order threads' accesses to `space` before later ones by a copy engine or a matrix unit."""

    space: Literal["shared", "global"] = "shared"
