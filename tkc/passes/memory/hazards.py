"""The accesses that each op makes, and which pairs of them must be ordered, and by what.

Each is tagged with its *proxy*: threads reach memory by one path, and copy engines and matrix units
that read in place by another. Two accesses that may overlap, of which one writes, need

- a barrier, unless the same threads make both; and
- a proxy fence, if threads make the first and an engine the second.

An asynchronous access is checked where it starts, and counts as made at its wait. In tensor memory
the barrier is enough.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from tkc.analysis.alias import may_be_one_array, same_threads, stays_on_a_grid
from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.ir import channels, mailbox, ops, relay, tensor_memory, transfers
from tkc.ir.core import Fence, Kernel, Op, Read, Sync, Value, Write
from tkc.ir.types import Shared
from tkc.layout import bits
from tkc.layout.matrices import Side, needed_by
from tkc.layout.shared import Corner

Space = Literal["shared", "global"]
ALL_WARPS = 1 << 10  # more than any program has


class SharedAccess(NamedTuple):
    buffer: transfers.Alloc
    writes: bool
    by_engine: bool = False
    # For each bit of the warp's number, the bit of the offset that it decides, or 0.
    owners: tuple[int, ...] = ()


class GlobalAccess(NamedTuple):
    op: ops.Access
    writes: bool
    by_engine: bool = False
    # The outermost loop that has ended an iteration since, and so may have changed its values.
    since: Op | None = None


class TensorAccess(NamedTuple):
    buffer: tensor_memory.TensorBuffer
    writes: bool
    by_engine: bool = False


Event = SharedAccess | GlobalAccess | TensorAccess | Fence


class Step(NamedTuple):
    """An event of an op, and what the walk is to do with it."""

    event: Event
    is_checked: bool = True  # against those before it
    is_kept: bool = True  # for those after it
    by_channel: bool = False  # whose protocol stands in for a barrier


_ACQUIRED = Step(Fence(releases=False), is_checked=False, by_channel=True)
_STORES = (ops.Store, transfers.StoreAsync)
_STARTS = (channels.FillSlot, transfers.CopyAsync, transfers.StoreAsync)


class Hazards:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._steps: dict[Op, list[Step | Sync]] = {}
        self._starts = [
            op for op in kernel.body.walk() if isinstance(op, _STARTS) or channels.is_async_dot(op)
        ]
        events = (step.event for op in self._starts for step in _own_steps(op))
        self.engine_spaces = {space(x) for x in events if not is_by_threads(x)}
        groups = (op.atom.warps for op in self._starts if isinstance(op, ops.Dot))
        self._group = max(groups, default=1)

    def steps(self, op: Op) -> list[Step | Sync]:
        if (found := self._steps.get(op)) is None:
            found = self._steps[op] = list(self._find_steps(op))
        return found

    def _find_steps(self, op: Op) -> Iterator[Step | Sync]:
        match op:
            case tensor_memory.TensorDot(slot=Op()):  # the issuer's: its channels order all of it
                pass
            case channels.WaitDots() | transfers.WaitCopies():
                kind = ops.Dot if isinstance(op, channels.WaitDots) else transfers.CopyAsync
                yield from self._finished(kind, channels.buffers(op))
                for buffer in op.views:  # threads never read one that a dot only reads
                    if isinstance(buffer, tensor_memory.TensorBuffer):
                        yield Step(TensorAccess(buffer, True, True), is_checked=False)
            case transfers.WaitStores(written=True):
                stores = (x for x in self._starts if isinstance(x, transfers.StoreAsync))
                yield from (Step(GlobalAccess(x, True, True), is_checked=False) for x in stores)
            case channels.Acquire(channel) | channels.Await(channel):
                yield Step(SharedAccess(_barriers(channel), writes=False), is_kept=False)
                if isinstance(op, channels.Await):
                    copies = self._finished(transfers.CopyAsync, self._copied[channel])
                    yield from (step._replace(by_channel=True) for step in copies)
            case channels.Release(channel):  # it lets the engine fill the slot again
                for fill in self._starts:
                    if isinstance(fill, channels.FillSlot) and fill.channel is channel:
                        refill = SharedAccess(transfers.allocation(fill.view), True, True)
                        yield Step(refill, is_kept=False, by_channel=True)
            case mailbox.Send(view=view, stores_own=False):  # the wait for it stands for a barrier
                yield Step(SharedAccess(transfers.allocation(view), writes=True), by_channel=True)
            case _ if isinstance(op, _STARTS) or channels.is_async_dot(op):
                yield from _own_steps(op)
            case _:
                for effect in op.effects():
                    if isinstance(effect, Read | Write):
                        yield Step(_access(op, effect))
                    elif isinstance(effect, Fence | Sync):
                        yield effect if isinstance(effect, Sync) else Step(effect)
                if _may_acquire(op):
                    yield _ACQUIRED

    def _finished(self, kind: type[Op], buffers: Container[Value]) -> Iterator[Step]:
        """The accesses that ops of `kind` make to `buffers`, and to global memory for them."""
        for op in self._starts:
            if isinstance(op, kind) and any(x in buffers for x in channels.buffers(op)):
                for event, *_ in _own_steps(op):
                    if isinstance(event, GlobalAccess | Fence) or event.buffer in buffers:
                        yield Step(event, is_checked=False)

    @cached_property
    def _copied(self) -> dict[Value, set[Value]]:
        """For each channel, the buffers that threads copy into."""
        table = defaultdict[Value, set[Value]](set)
        for op in self._starts:
            match op:
                case transfers.CopyAsync(transfers.View(buffer, channels.Acquire(channel))):
                    table[channel].add(buffer)
        return table

    def warps_to_meet(self, old: Event, new: Event, changed: Container[Value]) -> int:
        """In groups of how many the warps must meet between the two; 0 if they need not.

        The values `changed` may have been computed again in between.
        """
        match old, new:
            case SharedAccess(), SharedAccess():
                in_one_channel = old.buffer is new.buffer and old.buffer.channel
                if not in_one_channel and _shared_conflict(old, new):
                    return self._sharing_warps(old, new)
            case TensorAccess(), TensorAccess():
                # One thread issues every dot, and each thread has its own part of a buffer.
                is_alike = old.by_engine == new.by_engine
                by_same_threads = is_alike and (old.by_engine or old.buffer is new.buffer)
                conflicts = (old.writes or new.writes) and old.buffer.overlaps(new.buffer)
                return ALL_WARPS if conflicts and not by_same_threads else 0
            case GlobalAccess(), GlobalAccess():
                is_one_store = old.op is new.op and isinstance(new.op, _STORES)
                if is_one_store and stays_on_a_grid(new.op, self._known):
                    return 0
                if self._global_conflict(old, new):
                    is_alike = is_by_threads(old) and is_by_threads(new)
                    is_alike = is_alike and same_threads(old.op, new.op, self._known, changed)
                    return 0 if is_alike else ALL_WARPS
            case (Fence(acquires=True), GlobalAccess()) | (GlobalAccess(), Fence(releases=True)):
                return ALL_WARPS
        return 0

    def _sharing_warps(self, old: SharedAccess, new: SharedAccess) -> int:
        """Warps whose numbers differ in a bit that decides the same in both never meet."""
        if old.buffer is not new.buffer or not (old.owners and new.owners):
            return ALL_WARPS
        pairs = enumerate(zip(old.owners, new.owners, strict=True))
        warps = max((2 << bit for bit, (a, b) in pairs if not a or a != b), default=1)
        if warps == 1:
            return 1
        return self._group if warps <= self._group < 1 << len(new.owners) else ALL_WARPS

    def needs_fence(self, old: Event, new: Step) -> bool:
        """`old` was made by threads."""
        event = new.event
        match old, event:
            case SharedAccess(), SharedAccess(by_engine=True):
                is_refill = event.writes and old.buffer is event.buffer and old.buffer.channel
                # A slot's reads are fenced at its release, and other bytes' at the fill.
                is_in_place = is_refill == new.by_channel
                return is_in_place and _shared_conflict(old, event)
            case GlobalAccess(), GlobalAccess(by_engine=True):
                return self._global_conflict(old, event)
            case Fence(acquires=True), GlobalAccess(by_engine=True):
                return True
        return False

    def _global_conflict(self, old: GlobalAccess, new: GlobalAccess) -> bool:
        if not (old.writes or new.writes):
            return False
        a, b = old.op.pointer, new.op.pointer
        if may_alias(self._points_to[a], self._points_to[b]):
            return True
        # The caller may pass one array as an input and as an output.
        return not old.writes and may_be_one_array(a, b)

    @cached_property
    def _known(self) -> AxisAnalysis:
        return AxisAnalysis(self._kernel)

    @cached_property
    def _points_to(self) -> PointsTo:
        return PointsTo(self._kernel)


def space(event: Event) -> Space:
    return "global" if isinstance(event, GlobalAccess | Fence) else "shared"


def is_by_threads(event: Event) -> bool:
    return isinstance(event, Fence) or not event.by_engine


def _own_steps(start: Op) -> Iterator[Step]:
    """What an asynchronous op will do."""
    scratch = start.scratch if isinstance(start, transfers.StoreAsync) else None
    for effect in start.effects():
        if isinstance(effect, Read | Write):
            by_threads = isinstance(start, transfers.CopyAsync) or effect.target is scratch
            yield Step(_access(start, effect)._replace(by_engine=not by_threads), is_kept=False)
    if isinstance(start, channels.FillSlot):
        yield Step(SharedAccess(_barriers(start.channel), True, True), is_kept=False)


def _access(op: Op, effect: Read | Write) -> SharedAccess | GlobalAccess | TensorAccess:
    target, writes = effect.target, isinstance(effect, Write)
    if isinstance(target, tensor_memory.TensorBuffer):
        return TensorAccess(target, writes)
    if isinstance(target.type, Shared):
        return SharedAccess(transfers.allocation(target), writes, owners=_owners(op, target))
    assert isinstance(op, ops.Access)
    return GlobalAccess(op, writes)


def _owners(op: Op, view: Value) -> tuple[int, ...]:
    match op:
        case _ if op.layout is None or transfers.corner(view) != Corner():
            return ()
        case transfers.ReadShared() | transfers.WriteShared() | transfers.CopyAsync():
            warp = op.layout.warp
        case ops.Dot(a, b, atom=atom) if a is not b and not atom.uses_tensor_memory:
            warp = needed_by(op.layout, view.shape, Side.LEFT if view is a else Side.RIGHT).warp
            together = bits.log2(atom.warps)
            warp = (0,) * together + warp[together:]
        case transfers.Convert(x) if x.layout:  # only it uses its scratch, so positions will do
            pairs = zip(x.layout.warp, op.layout.warp, strict=True)
            return tuple(a if a == b else 0 for a, b in pairs)
        case _:
            return ()
    return tuple(map(transfers.shared_layout(view).offset, warp))


def _may_acquire(op: Op) -> bool:
    """Whether the author may count on seeing, after `op`, what was written in some other way."""
    match op:
        case ops.Barrier(placed=placed):
            return not placed
        case ops.InlineAsm(pure=pure):
            return not pure
        case relay.Collect(acquires=acquires):
            return acquires
    return isinstance(op, ops.Load) and op.races


def _barriers(channel: Value) -> transfers.Alloc:
    assert isinstance(channel, channels.Channel)
    return transfers.allocation(channel.barriers)


def _shared_conflict(old: SharedAccess, new: SharedAccess) -> bool:
    return (old.writes or new.writes) and old.buffer.overlaps(new.buffer)
