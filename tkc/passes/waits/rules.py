"""What must have finished before each op, and at the end of each region.

A dot is awaited before any of these:

1. A use of its result. Another dot may accumulate onto it, and a loop, or a branch with no dots,
   may hand it on, unless that takes a copy.
2. A write to a slot that it reads, or that slot's release.
3. The end of its buffer's life, and any `Alloc` that could have had that buffer's bytes.
4. The end of the region in which it has started again, so that no more than two ever pile up.
5. A loop or a branch that has dots of its own; and the exit from its own.
6. The conversion that replaces its left operand, if a loop carries that.
7. What its atom forbids.
8. A use of the columns of tensor memory that it writes, or a write to those that it reads.

A store is awaited before an access that may alias it, before a release to other programs, and
before its scratch is written again or the program ends. Copies are awaited where the schedule says.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from tkc.analysis.carried_operands import replaced_operands
from tkc.analysis.demands import POINTWISE, is_block
from tkc.analysis.liveness import live_after
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.ir import channels, ops, teams, tensor_memory, transfers
from tkc.ir.core import Fence, Kernel, Op, Param, Region, Value
from tkc.ir.rewrite import Users, free_values, inputs, users
from tkc.layout.shared import CHUNK, WORD
from tkc.passes.memory.allocate import UNSHARED_BYTES
from tkc.passes.waits.in_flight import (
    Ages,
    Work,
    may_be_one_slot,
)

_HANDS_ON = (ops.If, ops.For, ops.Loop)
_COPIED = "its result is needed in two places, and cannot be copied while it runs"
_CARRIED_BESIDE = "the loop still needs the value that its result replaces"
_BUFFER_ENDS = "the shared memory that it reads is needed for something else"
_OVERWRITTEN = "the shared memory that it reads is written again"
_UNDER_BRANCH = "it is under a branch, where its result would meet another value"
_BEFORE_OTHERS = "a loop or a branch with dots of its own follows"
_NO_REGISTERS = "there are too few registers to keep its left operand beside the next dot's"


class Need(NamedTuple):
    """Work that must have finished. A `rule` says why, if its result could have waited."""

    work: Work
    rule: str | None = None


class Rules:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.results: dict[Op, list[ops.Result]] = {}
        self.replacing: dict[ops.Dot, ops.Cast] = {}  # what overwrites each one's left operand
        for op in kernel.body.walk():
            if isinstance(op, ops.Result):
                self.results.setdefault(op.source, []).append(op)
            elif isinstance(op, ops.AnyLoop):
                self.replacing |= replaced_operands(op)

    def before(self, op: Op, ages: Ages) -> Iterator[Need]:
        for work in ages:
            if isinstance(work.op, transfers.StoreAsync):
                if self._needs_store(op, work):
                    yield Need(work)
            elif not isinstance(work.op, ops.Dot):
                continue
            elif work.buffer:
                yield from self._needs_slot(op, work)
            elif work.name:
                yield from self._needs_result(op, work)
            else:
                yield from self._needs_dot(op, work, ages)

    def for_next_releases(self, following: Iterable[Op], ages: Ages) -> Iterator[Need]:
        """Releases in a row share a partial wait. With one each, `ptxas` may serialise the dots."""
        for release in takewhile(lambda op: isinstance(op, channels.Release), following):
            yield from (need for need in self.before(release, ages) if ages[need.work])

    def _needs_result(self, op: Op, work: Work) -> Iterator[Need]:
        result, dot = work.name, work.op
        assert isinstance(dot, ops.Dot)
        if result not in inputs(op):
            return
        if isinstance(op, ops.If):
            if not self._passes_through(work, op):
                yield Need(work)
        elif not isinstance(op, ops.Dot) or not op.atom.is_asynchronous or result in (op.a, op.b):
            yield Need(work)
        elif result in self.live[op]:
            yield Need(work, _COPIED)
        elif rule := dot.atom.bars_accumulating(dot, op):
            yield Need(work, rule)

    def _needs_slot(self, op: Op, work: Work) -> Iterator[Need]:
        buffer = work.buffer
        assert buffer
        match op:
            case channels.Release(_, slot):
                if buffer.channel and may_be_one_slot(work.name, slot):
                    yield Need(work)
            case channels.WaitDots(views=views):  # the schedule's, which names what it refills
                if any(_is_read_by(work, view) for view in views):
                    yield Need(work)
            case transfers.Alloc() if op.bytes > UNSHARED_BYTES:
                if buffer not in self._live_buffers(op) and buffer.bytes > UNSHARED_BYTES:
                    yield Need(work, _BUFFER_ENDS)
            case transfers.WriteShared(view) | transfers.CopyAsync(view) if _is_read_by(work, view):
                if buffer.channel:  # a wait here would speak for one warp alone
                    raise op.error("refills a slot with no `WaitDots` before its barrier")
                yield Need(work, _OVERWRITTEN)

    def _needs_dot(self, op: Op, work: Work, ages: Ages) -> Iterator[Need]:
        dot = work.op
        assert isinstance(dot, ops.Dot)
        if isinstance(op, _HANDS_ON) and has_dots(op):
            yield Need(work, _BEFORE_OTHERS)
        elif isinstance(dot, tensor_memory.TensorDot):
            if tensor_memory.collides(dot, op):
                yield Need(work)
        elif self.replacing.get(dot) is op:
            yield Need(work)
        elif dot not in self.replacing and (rule := dot.atom.bars_running_through(dot, op)):
            yield Need(work, rule)
        elif is_block(dot.a) and channels.is_async_dot(op) and not self._has_room(op, ages):
            yield Need(work, _NO_REGISTERS)

    def _needs_store(self, op: Op, work: Work) -> bool:
        store = work.op
        assert isinstance(store, transfers.StoreAsync)
        if work.buffer:
            return work.buffer in channels.buffers(op)
        if isinstance(op, ops.For | ops.Loop):  # once, and not in each iteration
            inner = list(op.body.walk())
            return store not in inner and any(self._needs_store(x, work) for x in inner)
        if any(isinstance(effect, Fence) and effect.releases for effect in op.effects()):
            return True
        if isinstance(op, ops.Barrier):
            return not op.placed
        if isinstance(op, ops.InlineAsm):  # it may be the author's own release
            return not op.pure
        if isinstance(op, teams.LeaveSection):
            return op.section == "stores"
        if isinstance(op, transfers.StoreAsync) and op.is_apart and op.series == store.series:
            return False
        if isinstance(op, ops.Access) and not isinstance(op, ops.Prefetch):
            return may_alias(self._points_to[op.pointer], self._points_to[store.pointer])
        return False

    def at_end(
        self, owner: Op, region: Region, ages: Ages, passing: Container[Value]
    ) -> Iterator[Need]:
        """The results in `passing` are used only after `owner`."""
        repeats = isinstance(owner, ops.For | ops.Loop) and has_dots(owner)
        for work in ages:
            if not isinstance(dot := work.op, ops.Dot):
                continue
            if work.buffer:
                if work.buffer in region.ops:
                    yield Need(work, _BUFFER_ENDS)
            elif work.name:
                if work.name not in passing:
                    yield from self._needs_to_hand_on(owner, region, work)
            elif work.is_overtaken and dot in region.ops:
                yield Need(work)
            elif repeats and (rule := dot.atom.bars_next_iteration(dot, region)):
                yield Need(work, rule)

    def _needs_to_hand_on(self, owner: Op, region: Region, work: Work) -> Iterator[Need]:
        if (count := region.results.count(work.name)) != 1:
            yield Need(work, _COPIED if count else None)
        elif isinstance(owner, ops.If):
            if has_dots(owner):
                yield Need(work, _UNDER_BRANCH)
        elif isinstance(owner, ops.For | ops.Loop):
            assert work.name
            replaced = owner.carried[owner.following.index(work.name)]
            changes_place = work.name in owner.carried and work.name is not replaced
            if changes_place or self._is_still_needed(replaced, work.op, region):
                yield Need(work, _CARRIED_BESIDE)

    def _is_still_needed(self, carried: Value, dot: Op, body: Region) -> bool:
        """Whether the registers of `carried` hold something else once `dot` has taken its own."""
        dots = [op for op in body.walk() if isinstance(op, ops.Dot) and op.atom.is_asynchronous]
        in_place: dict[Value, Value] = {op: op.acc for op in dots if not self.copies(op)}
        first = dot  # of those that have added to these registers in a row
        while in_place.get(first) in dots:
            first = in_place[first]
        holders = {carried}
        for op in takewhile(lambda op: op is not first, body.walk()):
            # Arithmetic may be put off until its result is used.
            may_wait = isinstance(op, POINTWISE) and not holders.isdisjoint(op.operands)
            if may_wait or in_place.get(op) in holders:
                holders.add(op)
        return not holders.isdisjoint(self.live[first])

    def _passes_through(self, work: Work, branch: ops.If) -> bool:
        """Whether one arm hands the result on unread, and the other uses it up."""
        result = work.name
        if result in self.live[branch]:
            return False
        if any(result not in free_values(arm) for arm in branch.regions):
            return False
        pairs = (pair for arm in branch.regions for pair in self.pairs(arm.results, branch))
        given = [new for old, new in pairs if old is result]
        return bool(given) and not any(map(self._is_read, given))

    def _has_room(self, dot: Op, ages: Ages) -> bool:
        """Whether the left operands in flight fit beside `dot` and all that outlives it."""
        assert isinstance(dot, ops.Dot)
        operands = (work.op.a for work in ages if isinstance(work.op, ops.Dot))
        held = {*self.live[dot], dot.a, *operands}
        sizes = (len(x.layout.registers) * x.element.size for x in held if is_block(x) and x.layout)
        return dot.atom.has_registers(sum(sizes) // WORD + self._addresses.get(dot, 0))

    def copies(self, dot: ops.Dot) -> bool:
        """Whether it adds to what may be another dot's result, and that is needed again."""
        may_be_result = channels.is_async_dot(dot.acc) or is_merged(dot.acc)
        return may_be_result and dot.acc in self.live[dot]

    def is_uncounted(self, work: Work) -> bool:
        """Whether it is a result that will be read, and that a count would not be seen to cover."""
        if not (work.has_crossed and work.result and isinstance(work.op, ops.Dot)):
            return False
        return not work.op.atom.counts_across_branches and self._is_read(work.result)

    def _is_read(self, result: Value) -> bool:
        """As against being added to by another dot, or handed on."""
        others = (op for op in self._users[result] if not isinstance(op, _HANDS_ON))
        return any(not channels.is_async_dot(op) or op.operands[2] is not result for op in others)

    def pairs(self, values: tuple[Value, ...], owner: Op) -> list[tuple[Value, Value]]:
        """Each of the `values` that `owner` gives, with its name outside, if it has one."""
        return [(values[result.index], result) for result in self.results.get(owner, ())]

    # Facts about the kernel, each found only if it is asked for

    @cached_property
    def live(self) -> dict[Op, frozenset[Value]]:
        asked = (ops.Dot, *_HANDS_ON)
        return live_after(self._kernel.body, lambda op: isinstance(op, asked))

    def _live_buffers(self, alloc: Op) -> set[Value]:
        live = self._live_at_allocs[alloc]
        return {x.buffer if isinstance(x, transfers.View) else x for x in live}

    @cached_property
    def _live_at_allocs(self) -> dict[Op, frozenset[Value]]:
        return live_after(self._kernel.body, lambda op: isinstance(op, transfers.Alloc))

    @cached_property
    def _addresses(self) -> dict[Op, int]:
        """For each op in a loop, the words that the loop keeps for addresses: one to a vector."""
        table: dict[Op, int] = {}
        for loop in self._kernel.body.walk():
            if isinstance(loop, ops.For | ops.Loop):
                inner = list(loop.body.walk())
                accesses = (x for x in inner if isinstance(x, ops.Load | ops.Store | ops.Atomic))
                sizes = (
                    len(x.layout.registers) * x.accessed.element.size for x in accesses if x.layout
                )
                table.update(dict.fromkeys(inner, sum(sizes) // CHUNK))
        return table

    @cached_property
    def _users(self) -> Users:
        return users(self._kernel.body)

    @cached_property
    def _points_to(self) -> PointsTo:
        return PointsTo(self._kernel)


def has_dots(op: Op) -> bool:
    return any(channels.is_async_dot(inner) for region in op.regions for inner in region.walk())


def is_merged(value: Value) -> bool:
    """Whether several paths give `value`."""
    match value:
        case Param() | ops.Result(ops.If() | ops.For() | ops.Loop()):
            return True
    return False


def _is_read_by(work: Work, view: Value) -> bool:
    assert isinstance(view, transfers.View) and work.buffer
    is_ring = work.buffer.channel
    return view.buffer is work.buffer and (not is_ring or may_be_one_slot(work.name, view.slot))
