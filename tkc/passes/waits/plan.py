"""Find where each wait goes, and its count.

A dot is awaited before any of these:

1. A use of its result. Another dot may accumulate onto it, and a loop or a branch may hand it on,
   unless that takes a copy.
2. A write to a slot that it reads, or that slot's release.
3. The end of its buffer's life, and any `Alloc` that could have had that buffer's bytes.
4. The end of the region in which it has started again, so that no more than two ever pile up.
5. A loop that has dots of its own; and the exit from its own loop.
6. What its atom forbids.

A store is awaited before an access that may alias it, before a release to other programs, and
before its scratch is written again or the program ends. Copies are awaited where the schedule says.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from tkc.analysis.demands import is_block
from tkc.analysis.liveness import live_after
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Fence, Kernel, Op, Region, Value
from tkc.ir.counting import may_not_run
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Users, free_values, inputs, users
from tkc.layout.shared import WORD
from tkc.passes.memory.allocate import UNSHARED_BYTES
from tkc.passes.waits.in_flight import (
    Ages,
    Work,
    crossing,
    least,
    may_be_one_slot,
    renamed,
    started,
)
from tkc.support.records import record

_HANDS_ON = (ops.If, ops.For, ops.Loop)
_COPIED = "its result is needed in two places, and cannot be copied while it runs"
_CARRIED_BESIDE = "the loop still needs the value that its result replaces"
_BUFFER_ENDS = "the shared memory that it reads is needed for something else"
_OVERWRITTEN = "the shared memory that it reads is written again"
_BEFORE_LOOP = "a loop with dots of its own follows"
_NO_REGISTERS = "there are too few registers to keep its left operand beside the next dot's"


@record
class DotWait:
    pending: int
    results: tuple[Value, ...]  # that it gives back
    buffers: tuple[transfers.Alloc, ...]  # that the dots have been reading until here
    remarks: tuple[Remark, ...]
    is_unseen: bool


@record
class StoreWait:
    pending: int
    written: bool


Wait = DotWait | StoreWait


class _Need(NamedTuple):
    """Work that must have finished. A `rule` says why, if its result could have waited."""

    work: Work
    rule: str | None = None


class Plan:
    def __init__(self, kernel: Kernel) -> None:
        self.before: dict[Op, list[Wait]] = {}
        self.at_end: dict[Region, list[Wait]] = {}
        self.at_exit: dict[Op, list[Wait]] = {}  # of a loop, for its carried values
        self.pending_copies: dict[Op, int] = {}  # for each `WaitCopies` that has a token
        self.results: dict[Op, list[ops.Result]] = {}
        for op in kernel.body.walk():
            if isinstance(op, ops.Result):
                self.results.setdefault(op.source, []).append(op)
        self._kernel = kernel
        self._untouchable: frozenset[Value] = frozenset()  # results that pass a region by
        self._role(kernel.body, {})

    # Control flow

    def _role(self, region: Region, ages: Ages) -> None:
        ages = self._ops(region, ages)
        needs = (_Need(work) for work in ages if work.buffer or isinstance(work.op, ops.Dot))
        self.at_end[region] = self._retire(ages, needs)

    def _ops(self, region: Region, ages: Ages) -> Ages:
        ages = dict(ages)
        for op in region.ops:
            if isinstance(op, ops.Result):  # it counts as made by its source
                continue
            if ages:
                self.before[op] = self._retire(ages, self._needs(op, ages, region), op)
            match op:
                case ops.For() | ops.Loop():
                    ages = self._loop(op, ages)
                case ops.If():
                    ages = self._branch(op, ages)
                case channels.Roles(producer, consumer):
                    self._role(producer, {})
                    self._role(consumer, ages)
                    ages = {}
                case _:
                    ages = self._step(op, ages)
        return ages

    def _branch(self, branch: ops.If, ages: Ages) -> Ages:
        ends = []
        for arm in branch.regions:
            end = self._inside(branch, arm, ages)
            pairs = self._pairs(arm.results, branch)
            ends += renamed(end, pairs, {*arm.ops})
        return least(ends)

    def _loop(self, loop: ops.For | ops.Loop, ages: Ages) -> Ages:
        own = {*loop.body.params, *loop.body.ops}
        top = least(renamed(ages, list(zip(loop.init, loop.carried, strict=True))))
        while True:
            end = self._inside(loop, loop.body, top)
            end = least(renamed(end, list(zip(loop.following, loop.carried, strict=True)), own))
            if (wider := least((*top.items(), *end.items()))) == top:
                break
            top = wider
        dots = (_Need(work) for work in end if isinstance(work.op, ops.Dot))
        self.at_exit[loop] = self._retire(end, dots) if self._has_dots(loop) else []
        ends = renamed(end, self._pairs(loop.carried, loop), own)
        if may_not_run(loop):
            ends += renamed(ages, self._pairs(loop.init, loop))
        return least(ends)

    def _inside(self, owner: Op, region: Region, ages: Ages) -> Ages:
        """Walk a region of a loop or a branch, up to where it hands on its results."""
        outer = self._untouchable
        if results := {work.result for work in ages if work.result}:
            self._untouchable |= results & self._live[owner]
            ages = crossing(ages, but=self._untouchable)
        ages = self._ops(region, ages)
        self.at_end[region] = self._retire(ages, self._needs_at_end(owner, region, ages))
        self._untouchable = outer
        return ages

    def _pairs(self, values: tuple[Value, ...], owner: Op) -> list[tuple[Value, Value]]:
        return [(values[result.index], result) for result in self.results.get(owner, ())]

    # Starting and finishing

    def _step(self, op: Op, ages: Ages) -> Ages:
        match op:
            case ops.Dot(a, b, acc) if op.atom.is_asynchronous:
                views = (x for x in (a, b) if isinstance(x, transfers.View))
                slots = (Work(op, view.slot, transfers.allocation(view)) for view in views)
                others = {work: age for work, age in ages.items() if work.result is not acc}
                return started(others, ops.Dot, (Work(op), Work(op, op), *slots))
            case transfers.CommitCopies():
                return started(ages, transfers.CommitCopies, (Work(op, op),))
            case transfers.WaitCopies(token=token) if token:
                groups = (x for x in ages if isinstance(x.op, transfers.CommitCopies))
                known = [ages[work] for work in groups if work.name is token]
                self.pending_copies[op] = min(known, default=0)
            case transfers.StoreAsync(scratch=scratch) if scratch:
                reads = Work(op, None, transfers.allocation(scratch))
                return started(ages, transfers.StoreAsync, (Work(op), reads))
        return ages

    def _retire(self, ages: Ages, needs: Iterable[_Need], blocker: Op | None = None) -> list[Wait]:
        """The waits that meet `needs`. What they retire is taken out of `ages`."""
        needs = list(needs)
        waits: list[Wait] = []
        if dots := [need for need in needs if isinstance(need.work.op, ops.Dot)]:
            waits.append(self._retire_dots(ages, dots, blocker))
        if stores := [need.work for need in needs if not isinstance(need.work.op, ops.Dot)]:
            waits.append(_retire_stores(ages, stores))
        return waits

    def _retire_dots(self, ages: Ages, needs: list[_Need], blocker: Op | None) -> DotWait:
        pending = min(ages[need.work] for need in needs)
        youngest = [need for need in needs if ages[need.work] == pending]
        span = blocker.span if blocker else None
        is_early = all(need.rule for need in youngest)
        remarks = [
            Remark(work.op.span, rule, span, "flight")
            for work, rule in youngest
            if rule and is_early
        ]

        is_unseen = pending > 0 and any(map(self._is_uncounted, ages))
        if is_unseen and not all(need.work.buffer for need in needs):
            pending, is_unseen = 0, False

        done = [work for work in ages if isinstance(work.op, ops.Dot) and ages[work] >= pending]
        if is_unseen:
            done = [work for work in done if work.buffer]
        # A value stays in flight while any of the dots that it may come from does.
        running = self._untouchable.union(x.result for x in ages if x.result and x not in done)
        done = [work for work in done if work.result not in running]
        for work in done:
            del ages[work]
        results = dict.fromkeys(work.result for work in done if work.result)
        buffers = dict.fromkeys(work.buffer for work in done if work.buffer)
        return DotWait(pending, tuple(results), tuple(buffers), tuple(remarks[:1]), is_unseen)

    def _is_uncounted(self, work: Work) -> bool:
        """Whether it is a result that will be read, and that a count would not be seen to cover."""
        if not (work.has_crossed and work.result and isinstance(work.op, ops.Dot)):
            return False
        return not work.op.atom.counts_across_branches and self._is_read(work.result)

    def _is_read(self, result: Value) -> bool:
        """As against being added to by another dot, or handed on."""
        others = (op for op in self._users[result] if not isinstance(op, _HANDS_ON))
        return any(not channels.is_async_dot(op) or op.operands[2] is not result for op in others)

    # The rules

    def _needs(self, op: Op, ages: Ages, region: Region) -> Iterator[_Need]:
        for work in ages:
            if isinstance(work.op, transfers.StoreAsync):
                if self._needs_store(op, work):
                    yield _Need(work)
            elif not isinstance(work.op, ops.Dot):
                continue
            elif work.buffer:
                yield from self._needs_slot(op, work, region)
            elif work.name:
                yield from self._needs_result(op, work)
            else:
                yield from self._needs_dot(op, work, ages)

    def _needs_result(self, op: Op, work: Work) -> Iterator[_Need]:
        result, dot = work.name, work.op
        assert isinstance(dot, ops.Dot)
        if result not in inputs(op):
            return
        if isinstance(op, ops.If):
            passes = any(self._passes_unread(result, arm, op) for arm in op.regions)
            is_dropped = any(result not in free_values(arm) for arm in op.regions)
            if result in self._live[op] or is_dropped or not passes:
                yield _Need(work)
        elif not isinstance(op, ops.Dot) or not op.atom.is_asynchronous or result in (op.a, op.b):
            yield _Need(work)
        elif result in self._live[op]:
            yield _Need(work, _COPIED)
        elif rule := dot.atom.bars_accumulating(dot, op):
            yield _Need(work, rule)

    def _needs_slot(self, op: Op, work: Work, region: Region) -> Iterator[_Need]:
        buffer = work.buffer
        assert buffer
        match op:
            case channels.Release(_, slot):
                if buffer.channel and may_be_one_slot(work.name, slot):
                    yield _Need(work)
            case channels.WaitDots(views=views):  # the schedule's, which names what it refills
                if any(_is_read_by(work, view) for view in views):
                    yield _Need(work)
            case transfers.Alloc() if op.bytes > UNSHARED_BYTES:
                if buffer not in self._live_buffers(op) and buffer.bytes > UNSHARED_BYTES:
                    yield _Need(work, _BUFFER_ENDS)
            case transfers.WriteShared(view) | transfers.CopyAsync(view) if _is_read_by(work, view):
                if buffer.channel:  # a wait here would speak for one warp alone
                    raise op.error("refills a slot with no `WaitDots` before its barrier")
                yield _Need(work, _OVERWRITTEN)

    def _needs_dot(self, op: Op, work: Work, ages: Ages) -> Iterator[_Need]:
        dot = work.op
        assert isinstance(dot, ops.Dot)
        if isinstance(op, ops.For | ops.Loop) and self._has_dots(op):
            yield _Need(work, _BEFORE_LOOP)
        elif rule := dot.atom.bars_running_through(dot, op):
            yield _Need(work, rule)
        elif is_block(dot.a) and channels.is_async_dot(op) and not self._has_room(op, ages):
            yield _Need(work, _NO_REGISTERS)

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
        if isinstance(op, transfers.StoreAsync) and op.is_apart and op.series == store.series:
            return False
        if isinstance(op, ops.Access) and not isinstance(op, ops.Prefetch):
            return may_alias(self._points_to[op.pointer], self._points_to[store.pointer])
        return False

    def _needs_at_end(self, owner: Op, region: Region, ages: Ages) -> Iterator[_Need]:
        repeats = isinstance(owner, ops.For | ops.Loop) and self._has_dots(owner)
        for work in ages:
            if not isinstance(dot := work.op, ops.Dot):
                continue
            if work.buffer:
                if work.buffer in region.ops:
                    yield _Need(work, _BUFFER_ENDS)
            elif work.name:
                if work.name not in self._untouchable:
                    yield from self._needs_to_hand_on(owner, region, work)
            elif work.is_overtaken and dot in region.ops:
                yield _Need(work)
            elif repeats and (rule := dot.atom.bars_next_iteration(dot, region)):
                yield _Need(work, rule)

    def _needs_to_hand_on(self, owner: Op, region: Region, work: Work) -> Iterator[_Need]:
        if (count := region.results.count(work.name)) != 1:
            yield _Need(work, _COPIED if count else None)
        elif isinstance(owner, ops.If):
            if not self._passes_unread(work.name, region, owner):
                yield _Need(work)
        elif isinstance(owner, ops.For | ops.Loop):
            assert work.name
            replaced = owner.carried[owner.following.index(work.name)]
            first = work.op  # of those that have added to these registers in a row
            while isinstance(first, ops.Dot) and channels.is_async_dot(first.acc):
                first = first.acc
            changes_place = work.name in owner.carried and work.name is not replaced
            if changes_place or replaced in self._live[first]:
                yield _Need(work, _CARRIED_BESIDE)

    def _passes_unread(self, result: Value | None, arm: Region, branch: ops.If) -> bool:
        """Whether `arm` hands `result` on, only to be added to or handed on again."""
        given = [new for old, new in self._pairs(arm.results, branch) if old is result]
        return bool(given) and not any(map(self._is_read, given))

    def _has_room(self, dot: Op, ages: Ages) -> bool:
        """Whether the left operands in flight fit beside `dot` and all that outlives it."""
        assert isinstance(dot, ops.Dot)
        operands = (work.op.a for work in ages if isinstance(work.op, ops.Dot))
        held = {*self._live[dot], dot.a, *operands}
        sizes = (len(x.layout.registers) * x.element.size for x in held if is_block(x) and x.layout)
        return dot.atom.has_registers(sum(sizes) // WORD)

    # Facts about the kernel, each found only if it is asked for

    @cached_property
    def _live(self) -> dict[Op, frozenset[Value]]:
        asked = (ops.Dot, *_HANDS_ON)
        return live_after(self._kernel.body, lambda op: isinstance(op, asked))

    def _live_buffers(self, alloc: Op) -> set[Value]:
        live = self._live_at_allocs[alloc]
        return {x.buffer if isinstance(x, transfers.View) else x for x in live}

    @cached_property
    def _live_at_allocs(self) -> dict[Op, frozenset[Value]]:
        return live_after(self._kernel.body, lambda op: isinstance(op, transfers.Alloc))

    @cached_property
    def _users(self) -> Users:
        return users(self._kernel.body)

    @cached_property
    def _points_to(self) -> PointsTo:
        return PointsTo(self._kernel)

    def _has_dots(self, loop: ops.For | ops.Loop) -> bool:
        return any(map(channels.is_async_dot, loop.body.walk()))


def _is_read_by(work: Work, view: Value) -> bool:
    assert isinstance(view, transfers.View) and work.buffer
    is_ring = work.buffer.channel
    return view.buffer is work.buffer and (not is_ring or may_be_one_slot(work.name, view.slot))


def _retire_stores(ages: Ages, needs: list[Work]) -> StoreWait:
    pending = min(ages[work] for work in needs)
    written = any(work.buffer is None for work in needs)
    for work, age in list(ages.items()):
        is_done = written or work.buffer is not None
        if isinstance(work.op, transfers.StoreAsync) and age >= pending and is_done:
            del ages[work]
    return StoreWait(pending, written)
