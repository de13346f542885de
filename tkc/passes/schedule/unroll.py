"""Unroll a loop that waits for its loads, and make the loads of several iterations first.

    for i in range(n):                      for i in range(0, n, 2):
        store(y + i, f(load(x + i)))            a, b = load(x + i), load(x + i + 1, i + 1 < n)
                                                store(y + i, f(a))
                                                if i + 1 < n:
                                                    store(y + i + 1, f(b))

A warp then waits once for them all. They take registers, and so room from other programs, but
registers that wait for memory are what keeps it busy: the loads get a fixed part of the loop's.

If the number of trips is known, the iterations that are left over follow the loop, and nothing is
tested. A last iteration that is cut short is among them, so the loop itself seldom needs its masks.

Left to the scheduler: loops with dots, those whose loads are too large for registers, and those
with enough work in one iteration to hide the loads of the next.
"""

from __future__ import annotations

from collections.abc import Sequence

from tkc.analysis.vectorization import width
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter
from tkc.ir.target import Target
from tkc.ir.types import integer
from tkc.layout.shared import WORD
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.plan import Request
from tkc.passes.schedule.sizing import is_prefetchable
from tkc.support.records import record

_LOADS_PART = 0.9  # of the registers that the loop takes as it stands
_MOST_COPIES = 4
_DEEP_ENOUGH = 3  # so many iterations in registers do as well as a channel, with no barrier
_MOST_INSTRUCTIONS = 1200  # of one thread, in all the copies
_SHORT_BODY = 128  # fewer instructions than this hide little of a load's latency


@record
class _Plan:
    copies: int
    step: int
    early: frozenset[Op]  # the loads that go first, with the ops and parameters that place them


def unroll_loops(kernel: Kernel, target: Target, request: Request) -> Kernel:
    loops = [op for op in kernel.body.walk() if isinstance(op, ops.For) and _is_plain(op)]
    if not loops:
        return kernel
    model = Model(Graph(kernel), target, request.num_warps)
    plans = {loop: plan for loop in loops if (plan := _plan(model, loop, request))}
    return _Unroller(plans).run(kernel) if plans else kernel


def _is_plain(loop: ops.For) -> bool:
    has_loads = any(isinstance(op, ops.Load) for op in loop.body.ops)
    if not (has_loads and isinstance(loop.step, ops.Const)):
        return False
    if _counts(loop) is None and any(isinstance(op, ops.Assume) for op in loop.body.ops):
        return False  # it would stay behind its test, and say nothing of the loads
    return not any(isinstance(op, ops.Dot | ops.AnyLoop | ops.Assert) for op in loop.body.walk())


def _counts(loop: ops.For) -> range | None:
    match loop:
        case ops.For(ops.Const(int(start)), ops.Const(int(stop)), ops.Const(int(step))) if step:
            return range(start, stop, step)
    return None


def _plan(model: Model, loop: ops.For, request: Request) -> _Plan | None:
    step, early = model.graph.known.of(loop.step).value, _early_part(model, loop)
    loads = [op for op in early if isinstance(op, ops.Load)]
    if not (step and loads and all(_is_whole(model, load) for load in loads)):
        return None
    # A step that gives each thread a vector may well have been chosen to cover the whole range.
    bytes_stepped = abs(step) * max(load.element.size for load in loads)
    if _counts(loop) is None and bytes_stepped >= model.loads.vector_each:
        return None

    room = _room(model, loop, loads)
    time = sum(model.alone.get(op, 0) for op in model.graph.inside(loop))
    instructions = max(int(time / model.costs.lone_warp), 1)
    if request.num_stages != 1 and _is_for_scheduler(model, loop, loads, room, instructions):
        return None
    copies = min(
        room,
        _MOST_COPIES if _counts(loop) or instructions < _SHORT_BODY else 2,
        _MOST_INSTRUCTIONS // instructions,
        model.graph.trips.get(loop, _MOST_COPIES),
        loop.step.number.highest // abs(step),
    )
    return _Plan(copies, step, early) if copies > 1 else None


def _early_part(model: Model, loop: ops.For) -> frozenset[Op]:
    early: set[Op] = set()
    for load in loop.body.ops:
        if isinstance(load, ops.Load) and load in model.loads.leading:
            needed = {load, *model.graph.addressing(load, loop)}
            if not any(op.region_fields for op in needed):
                early |= needed
    return frozenset(early)


def _room(model: Model, loop: ops.For, loads: Sequence[ops.Load]) -> int:
    """For how many iterations' loads there are registers. The estimate may be low."""
    task, each = model.graph.tasks[loop], sum(_registers(model, load) for load in loads)
    used = model.registers.peak(task.first, task.last)
    spare = model.target.thread_registers(model.threads.num_warps) - used
    return int(min(_LOADS_PART * used, each + spare / 2) / each)


def _is_for_scheduler(
    model: Model, loop: ops.For, loads: Sequence[ops.Load], room: int, instructions: int
) -> bool:
    is_long = instructions >= _SHORT_BODY
    if any(group.loop is loop and group.can_lead for group in model.loads.groups):
        return room < _DEEP_ENOUGH or (is_long and model.loads.has_dots)
    return is_long and any(is_prefetchable(model, load) for load in loads)


def _is_whole(model: Model, load: ops.Load) -> bool:
    """Whether it needs no branch for a vector that its mask cuts."""
    wide = width(load, model.graph.known, model.target)
    return wide.masked_alike >= min(wide.contiguous, _elements(model, load))


def _elements(model: Model, load: ops.Load) -> int:
    return -(-load.block.numel // model.threads.count)


def _registers(model: Model, load: ops.Load) -> int:
    """Elements share a register only if one instruction loads them."""
    elements = _elements(model, load)
    vector = min(width(load, model.graph.known, model.target).contiguous, elements)
    return -(-elements // vector) * -(-vector * load.element.size // WORD)


class _Unroller(Rewriter):
    def __init__(self, plans: dict[ops.For, _Plan]) -> None:
        super().__init__()
        self.plans = plans

    def visit(self, op: Op) -> Replacement:
        if not isinstance(op, ops.For) or op not in self.plans:
            return self.copy(op)
        plan, counts, held = self.plans[op], _counts(op), op.start.element
        if counts is None:
            return self._loop(op, self[op.stop], is_tested=True)
        whole = (counts.stop - counts.start) // plan.step
        rest = counts[whole - whole % plan.copies :]
        carried = self._loop(op, self.const(rest.start if rest else counts.stop, held))
        return self._iterations(op, [self.const(count, held) for count in rest], carried)

    def _loop(self, loop: ops.For, stop: Value, *, is_tested: bool = False) -> tuple[Value, ...]:
        plan = self.plans[loop]
        with self.region(*(param.block for param in loop.body.params)) as body:
            counter, *carried = body.params
            offsets = [n * plan.step for n in range(1, plan.copies)]
            counters = [counter, *(self.binary("add", counter, offset) for offset in offsets)]
            tests = [self._reaches(counter, stop, offset) for offset in offsets if is_tested]
            body.results = self._iterations(loop, counters, carried, dict(enumerate(tests, 1)))
        step = self.like(stop, plan.copies * plan.step)
        start, init = self[loop.start], self.all(loop.init)
        return self.results(ops.For(start, stop, step, init, body.finish(), loads_first=True))

    def _reaches(self, counter: Value, stop: Value, offset: int) -> Value:
        """Whether the loop gets to `counter + offset`, which may wrap."""
        left = self.binary("sub", *((stop, counter) if offset > 0 else (counter, stop)))
        unsigned = integer(left.element.bits, signed=False)
        return self.compare("gt", self.cast(left, unsigned), abs(offset))

    def _iterations(
        self,
        loop: ops.For,
        counters: Sequence[Value],
        carried: Sequence[Value],
        tests: dict[int, Value] | None = None,
    ) -> tuple[Value, ...]:
        """The early part of each, and then the rest of each. Some happen only if a test holds."""
        early, tests = self.plans[loop].early, tests or {}
        first_part = [op for op in loop.body.ops if op in early]
        second_part = [op for op in loop.body.ops if op not in early]
        copies = [_Iteration(self, tests.get(n)) for n in range(len(counters))]
        ahead = carried
        for copy, counter in zip(copies, counters, strict=True):
            copy.mapping.update(zip(loop.body.params, (counter, *ahead), strict=True))
            copy.visit_all(first_part)
            ahead = copy.all(loop.following)  # right only for those that are early
        for copy in copies:
            late = zip(loop.carried, carried, strict=True)
            copy.mapping.update(pair for pair in late if pair[0] not in early)
            carried = copy.finish(second_part, loop.following, carried)
        return tuple(carried)


class _Iteration(Duplicator):
    def __init__(self, into: Rewriter, test: Value | None) -> None:
        super().__init__(into)
        self.test = test

    def visit(self, op: Op) -> Replacement:
        if self.test is None or not isinstance(op, ops.Load):
            return self.copy(op)
        mask = self.binary("and", self[op.mask], self.broadcast(self.test, op.shape))
        return self.emit(op.clone(self.__getitem__, mask=mask))

    def finish(
        self, rest: Sequence[Op], following: Sequence[Value], otherwise: Sequence[Value]
    ) -> tuple[Value, ...]:
        test, self.test = self.test, None
        if test is None:
            self.visit_all(rest)
            return self.all(following)
        with self.region() as happens:
            self.visit_all(rest)
            happens.results = self.all(following)
        with self.region() as skipped:
            skipped.results = otherwise
        return self.results(ops.If(test, happens.finish(), skipped.finish()))
