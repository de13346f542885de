"""The stages of a pipelined loop: copies of its address arithmetic that run iterations ahead.

A stage has its own counter and carried values, and knows whether its iteration exists. The loads
that it needs for an address are made by the stage before it, so a gather never waits for its index:

    lead 3      index = load(table + i)
    lead 2      copy(rows + index) to a slot
    lead 0      dot(slot, ...)
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tkc.ir import ops
from tkc.ir.core import Op, Region, Value
from tkc.ir.counting import has_first, has_next
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter
from tkc.ir.types import BOOL
from tkc.passes.schedule.graph import Graph
from tkc.support.records import record


@dataclass(eq=False)
class Variable:
    """Something that the loop will carry. `value` is what it holds where ops are being emitted."""

    value: Value


@record
class Early:
    """A load for another iteration, which is to be made only `when` that iteration makes it."""

    load: ops.Load  # not emitted
    when: Value | None


class Stage:
    def __init__(
        self,
        graph: Graph,
        loop: ops.AnyLoop,
        copied: Iterable[ops.Load],
        fetched: Iterable[ops.Load],
    ) -> None:
        """It works out where the `copied` loads read, and itself makes those `fetched`."""
        self.loop, self.copied, self.fetched = loop, set(copied), list(fetched)
        addressing = set[Op]().union(
            *(graph.addressing(load, loop) for load in (*self.copied, *self.fetched))
        )
        self.needed = addressing.union(self.fetched)
        self.carried = [n for n, value in enumerate(loop.carried) if value in addressing]
        indices = (op for op in graph.ops if op in addressing and isinstance(op, ops.Load))
        self.supplied = [load for load in indices if load not in graph.addressing(load, loop)]
        self.variables: list[Variable] = []

    def start(self, b: Rewriter) -> None:
        loop = self.loop
        if isinstance(loop, ops.For):
            state = [has_first(b, *b.all((loop.start, loop.stop, loop.step))), b[loop.start]]
        else:
            state = [b.const(True, BOOL)]
        state += (b[loop.init[index]] for index in self.carried)
        self.variables = list(map(Variable, state))

    def step(
        self, b: Rewriter, supply: Mapping[ops.Load, Value]
    ) -> tuple[dict[ops.Load, Early], dict[ops.Load, Value]]:
        """Do one iteration. Gives the copies to make, and what it has fetched."""
        loop, (live, *state) = self.loop, (variable.value for variable in self.variables)
        ahead = _Speculator(b, self, live, supply)
        counter = loop.body.params[:1] if isinstance(loop, ops.For) else ()
        params = (*counter, *(loop.carried[index] for index in self.carried))
        ahead.mapping.update(zip(params, state, strict=True))
        ahead.visit_all(loop.body.ops)
        if isinstance(loop, ops.For):
            stop, step = b[loop.stop], b[loop.step]
            again = has_next(b, state[0], stop, step)
            following = [b.binary("and", live, again), b.binary("add", state[0], step)]
        else:
            following = [b.binary("and", live, ahead[loop.body.results[0]])]
        following += (ahead[loop.following[index]] for index in self.carried)
        for variable, value in zip(self.variables, following, strict=True):
            variable.value = value
        return ahead.early, {load: ahead[load] for load in self.fetched}


def stages(
    graph: Graph,
    loop: ops.AnyLoop,
    copied: Mapping[int, Sequence[ops.Load]],
    fetched: Sequence[ops.Load],
) -> dict[int, Stage]:
    """By their leads, the greatest first. The loop itself is supplied with those `fetched`."""
    found: dict[int, Stage] = {}
    lead = 1
    while fetched or lead <= max(copied, default=0):
        if fetched or lead in copied:
            found[lead] = Stage(graph, loop, copied.get(lead, ()), fetched)
            fetched = found[lead].supplied
        lead += 1
    return dict(reversed(found.items()))


def masked(b: Rewriter, mask: Value, when: Value) -> Value:
    return b.binary("and", mask, b.broadcast(when, mask.shape))


class _Speculator(Duplicator):
    """Copies a stage's ops. Its iteration may not exist, so branches become masks and selects."""

    def __init__(
        self, into: Rewriter, stage: Stage, live: Value, supply: Mapping[ops.Load, Value]
    ) -> None:
        super().__init__(into)
        self.stage, self.when, self.supply = stage, live, supply
        self.early: dict[ops.Load, Early] = {}

    def rebuild(self, region: Region) -> Region:
        """The region of a reduction is copied whole."""
        return Duplicator(self).rebuild(region)

    def visit_all(self, ops: Iterable[Op]) -> None:
        super().visit_all(op for op in ops if op in self.stage.needed or op in self.stage.copied)

    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.Load():
                return self._load(op)
            case ops.If(condition, then, otherwise):
                outer, taken = self.when, self[condition]
                for arm, holds in ((then, taken), (otherwise, self.emit(ops.Unary("not", taken)))):
                    self.when = self.binary("and", outer, holds)
                    self.visit_all(arm.ops)
                self.when = outer
                return op
            case ops.Result(ops.If(condition, then, otherwise), index):
                sides = self[then.results[index]], self[otherwise.results[index]]
                return self.select(self[condition], *sides)
        return self.copy(op)

    def _load(self, load: ops.Load) -> Replacement:
        if load in self.stage.copied:
            self.early[load] = Early(load.clone(self.__getitem__), self.when)
        if load in self.supply:
            return self.supply[load]
        if load not in self.stage.needed:
            return load
        mask = masked(self, self[load.mask], self.when)
        return self.emit(load.clone(self.__getitem__, mask=mask))
