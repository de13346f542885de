"""Rewrite the loops that `skew` has divided, in either role. Nothing is decided here.

`order` marks each run of a body's steps with its `Part`. The early parts of the first iteration go
before the loop, and the late parts of the last go after it:

    if the loop runs:
        issue(0); compute(0); narrow(0)
        for i in the other iterations:
            issue(i); lag(i - 1); compute(i); narrow(i)
        lag(last)

What the late parts use of the early ones is carried, or worked out again if that is cheap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, get_args

from tkc.analysis.demands import is_block
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.counting import has_first, has_next
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter, inputs, rewrite
from tkc.passes.schedule.loads import is_cheap
from tkc.passes.schedule.order import Part, PartName


def rotate(kernel: Kernel) -> Kernel:
    def rule(b: Rewriter, op: Op) -> Replacement | None:
        if isinstance(op, ops.AnyLoop) and any(isinstance(x, Part) for x in op.body.ops):
            return _Rotation(b, op).emit()
        return None

    return rewrite(kernel, rule)


class _Iteration(NamedTuple):
    """The early parts of one: what it gives, and what its late parts will use."""

    again: tuple[Value, ...]  # the condition of a `Loop`
    state: tuple[Value, ...]  # the loop's own values, and then those that cross


class _Rotation:
    def __init__(self, b: Rewriter, loop: ops.AnyLoop) -> None:
        self.b, self.loop = b, loop
        self.parts: dict[PartName, list[Op]] = {name: [] for name in get_args(PartName)}
        current = self.parts["issue"]
        for op in loop.body.ops:
            if isinstance(op, Part):
                current = self.parts[op.name]
            else:
                current.append(op)
        self.late = set(self.parts["lag"])
        pairs = list(zip(loop.carried, loop.following, strict=True))
        while found := {x for x, following in pairs if following in self.late} - self.late:
            self.late |= found
        self.crossing, self.repeated = self._used_late()

    def _used_late(self) -> tuple[list[Value], list[Op]]:
        """The early values that must be carried, and the ops that make the rest from those."""
        body = self.loop.body
        used = {x for op in body.ops if op in self.late for x in inputs(op)} - self.late
        repeated: list[Op] = []
        for op in reversed(body.ops):
            if op in used and _is_free(op):
                used.remove(op)
                used.update(op.operands)
                repeated.append(op)
        return [x for x in (*body.params, *body.ops) if x in used], repeated[::-1]

    def emit(self) -> tuple[Value, ...]:
        b, loop = self.b, self.loop
        if isinstance(loop, ops.Loop):
            return self._last(self._repeat_while(self._iteration((), b.all(loop.init), False)))
        start, stop, step = b.all((loop.start, loop.stop, loop.step))
        runs = has_first(b, start, stop, step)
        with b.region() as then:
            state = self._iteration((start,), b.all(loop.init), lags=False).state
            second = b.binary("add", start, step)  # which may wrap, if there is none
            stop = b.select(has_next(b, start, stop, step), stop, second)
            with b.region(start.block, *(x.block for x in state)) as body:
                body.results = self._iteration(body.params[:1], body.params[1:], lags=True).state
            then.results = self._last(b.results(ops.For(second, stop, step, state, body.finish())))
        return b.results(ops.If(runs, then.finish(), Region((), (), b.all(loop.init))))

    def _repeat_while(self, first: _Iteration) -> tuple[Value, ...]:
        b, ((again,), state) = self.b, first
        with b.region() as then:
            with b.region(*(x.block for x in state)) as body:
                later = self._iteration((), body.params, lags=True)
                body.results = later.again + later.state
            then.results = b.results(ops.Loop(state, body.finish()))
        return b.results(ops.If(again, then.finish(), Region((), (), state)))

    def _iteration(
        self, counter: Sequence[Value], state: Sequence[Value], lags: bool
    ) -> _Iteration:
        """The early parts of one iteration. If it `lags`, the last one's late parts go between."""
        loop, early = self.loop, Duplicator(self.b)
        own = state[: len(loop.carried)]
        early.mapping.update(zip(loop.body.params, (*counter, *own), strict=True))
        early.visit_all(self.parts["issue"])
        late = self._lag(state) if lags else None
        early.visit_all((*self.parts["compute"], *self.parts["narrow"]))
        handed_on = (
            (late[following] if late else before) if carried in self.late else early[following]
            for carried, following, before in zip(loop.carried, loop.following, own, strict=True)
        )
        again = early.all(loop.body.results[:1]) if isinstance(loop, ops.Loop) else ()
        return _Iteration(again, (*handed_on, *early.all(self.crossing)))

    def _lag(self, state: Sequence[Value]) -> Duplicator:
        late = Duplicator(self.b)
        late.mapping.update(zip((*self.loop.carried, *self.crossing), state, strict=True))
        late.visit_all((*self.repeated, *self.parts["lag"]))
        return late

    def _last(self, state: Sequence[Value]) -> tuple[Value, ...]:
        loop, late = self.loop, self._lag(state)
        return tuple(
            late[following] if carried in self.late else last
            for carried, following, last in zip(loop.carried, loop.following, state, strict=False)
        )


def _is_free(op: Op) -> bool:
    """Whether doing `op` again holds less than carrying its result."""
    if isinstance(op, ops.Broadcast | ops.Reshape):
        return True
    return is_cheap(op) and not any(is_block(x) and x.element.is_float for x in op.operands)
