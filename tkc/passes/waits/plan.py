"""Find where each wait goes and its count, by walking the kernel with what is in flight."""

from __future__ import annotations

from collections.abc import Iterable

from tkc.ir import channels, ops, tensor_memory, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.counting import may_not_run
from tkc.ir.remarks import Remark
from tkc.passes.waits.in_flight import (
    Ages,
    Work,
    crossing,
    least,
    renamed,
    started,
)
from tkc.passes.waits.rules import Need, Rules, has_dots
from tkc.support.records import record


@record
class DotWait:
    pending: int
    results: tuple[Value, ...]  # that it gives back
    buffers: tuple[transfers.Alloc, ...]  # that the dots have been reading until here
    remarks: tuple[Remark, ...]
    is_unseen: bool
    tensors: tuple[Value, ...] = ()  # the buffers in tensor memory that they have been using


@record
class StoreWait:
    pending: int
    written: bool


Wait = DotWait | StoreWait


class Plan:
    def __init__(self, kernel: Kernel) -> None:
        self.before: dict[Op, list[Wait]] = {}
        self.at_end: dict[Region, list[Wait]] = {}
        self.at_exit: dict[Op, list[Wait]] = {}  # of a loop, for its carried values
        self.pending_copies: dict[Op, int] = {}  # for each `WaitCopies` that has a token
        self.rules = Rules(kernel)
        self._passing: frozenset[Value] = frozenset()  # results that pass a region by
        self._role(kernel.body, {})

    # Control flow

    def _role(self, region: Region, ages: Ages) -> None:
        ages = self._ops(region, ages)
        needs = (Need(work) for work in ages if work.buffer or isinstance(work.op, ops.Dot))
        self.at_end[region] = self._retire(ages, needs)

    def _ops(self, region: Region, ages: Ages) -> Ages:
        ages = dict(ages)
        for index, op in enumerate(region.ops):
            if isinstance(op, ops.Result):  # it counts as made by its source
                continue
            needs = list(self.rules.before(op, ages)) if ages else []
            if needs and isinstance(op, channels.Release):
                needs += self.rules.for_next_releases(region.ops[index + 1 :], ages)
            self.before[op] = self._retire(ages, needs, op)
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
            pairs = self.rules.pairs(arm.results, branch)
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
        dots = (Need(work) for work in end if isinstance(work.op, ops.Dot))
        self.at_exit[loop] = self._retire(end, dots) if has_dots(loop) else []
        ends = renamed(end, self.rules.pairs(loop.carried, loop), own)
        if may_not_run(loop):
            ends += renamed(ages, self.rules.pairs(loop.init, loop))
        return least(ends)

    def _inside(self, owner: Op, region: Region, ages: Ages) -> Ages:
        """Walk a region of a loop or a branch, up to where it hands on its results."""
        outer = self._passing
        if results := {work.result for work in ages if work.result}:
            self._passing |= results & self.rules.live[owner]
            ages = crossing(ages, but=self._passing)
        ages = self._ops(region, ages)
        self.at_end[region] = self._retire(
            ages, self.rules.at_end(owner, region, ages, self._passing)
        )
        self._passing = outer
        return ages

    # Starting and finishing

    def _step(self, op: Op, ages: Ages) -> Ages:
        match op:
            case ops.Dot(a, b, acc) if op.atom.is_asynchronous:
                views = (x for x in (a, b) if isinstance(x, transfers.View))
                slots = (Work(op, view.slot, transfers.allocation(view)) for view in views)
                if isinstance(op, tensor_memory.TensorDot):  # it has no result in registers
                    return started(ages, ops.Dot, (Work(op), *slots))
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

    def _retire(self, ages: Ages, needs: Iterable[Need], blocker: Op | None = None) -> list[Wait]:
        """The waits that meet `needs`. What they retire is taken out of `ages`."""
        needs = list(needs)
        waits: list[Wait] = []
        if dots := [need for need in needs if isinstance(need.work.op, ops.Dot)]:
            waits.append(self._retire_dots(ages, dots, blocker))
        if stores := [need.work for need in needs if not isinstance(need.work.op, ops.Dot)]:
            waits.append(_retire_stores(ages, stores))
        return waits

    def _retire_dots(self, ages: Ages, needs: list[Need], blocker: Op | None) -> DotWait:
        pending = min(ages[need.work] for need in needs)
        youngest = [need for need in needs if ages[need.work] == pending]
        span = blocker.span if blocker else None
        is_early = all(need.rule for need in youngest)
        remarks = [
            Remark(work.op.span, rule, span, "flight")
            for work, rule in youngest
            if rule and is_early
        ]

        is_unseen = pending > 0 and any(map(self.rules.is_uncounted, ages))
        if is_unseen and not all(need.work.buffer for need in needs):
            pending, is_unseen = 0, False

        done = [work for work in ages if isinstance(work.op, ops.Dot) and ages[work] >= pending]
        if is_unseen:
            done = [work for work in done if work.buffer]
        # A value stays in flight while any of the dots that it may come from does.
        running = self._passing.union(x.result for x in ages if x.result and x not in done)
        done = [work for work in done if work.result not in running]
        for work in done:
            del ages[work]
        results = dict.fromkeys(work.result for work in done if work.result)
        buffers = dict.fromkeys(work.buffer for work in done if work.buffer)
        tensors = dict.fromkeys(x for work in done for x, _ in tensor_memory.touches(work.op))
        return DotWait(
            pending, tuple(results), tuple(buffers), tuple(remarks[:1]), is_unseen, tuple(tensors)
        )


def _retire_stores(ages: Ages, needs: list[Work]) -> StoreWait:
    pending = min(ages[work] for work in needs)
    written = any(work.buffer is None for work in needs)
    for work, age in list(ages.items()):
        is_done = written or work.buffer is not None
        if isinstance(work.op, transfers.StoreAsync) and age >= pending and is_done:
            del ages[work]
    return StoreWait(pending, written)
