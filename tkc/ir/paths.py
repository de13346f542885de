"""Run a kernel along every path, on a small abstract state. The verifier's proofs build on this.

A proof names the ops that matter to it, its steps, and the values that it follows. The rest of the
kernel is passed over. Both arms of a branch are taken, and a loop is run until its states repeat,
which they must, since each proof has finitely many. Only a constant number of trips is known.

States that differ only in dead values, or in what a proof can join, are merged. So loops and
branches in a row do not multiply them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Self, TypeVar

from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op, Region, Value
from tkc.ir.counting import constant_trips
from tkc.ir.types import Results

Control = ops.If | ops.For | ops.Loop | channels.Roles

_MOST_COUNTED_TRIPS = 16  # enough to fill the deepest channel


@dataclass
class State:
    """What holds at one point of one path. Each field is hashable, or a table of what is."""

    values: dict[Value, Hashable] = field(default_factory=dict)

    def fork(self) -> Self:
        new = copy(self)
        vars(new).update((name, dict(x)) for name, x in vars(self).items() if type(x) is dict)
        return new

    def key(self) -> Hashable:
        """What tells states apart."""
        return tuple(frozenset(x.items()) if type(x) is dict else x for x in vars(self).values())

    def join(self, other: Self) -> Self:
        """A state that stands for both this and `other`, which has the same key."""
        return self

    def of(self, value: Value) -> Hashable:
        """What is known of `value`, or `None`."""
        if isinstance(value, ops.Const) and isinstance(value.value, int):
            return value.value
        return self.values.get(value)

    def forget(self, values: set[Value]) -> None:
        self.values = {x: known for x, known in self.values.items() if x not in values}


AnyState = TypeVar("AnyState", bound=State)


class _Outline(NamedTuple):
    """What matters of a region."""

    ops: list[Op]
    own: set[Value]  # the followed values that it defines
    used: set[Value]  # the followed values that it uses, at any depth


class Paths(Generic[AnyState]):
    def __init__(self, body: Region, steps: set[Op], followed: set[Value]) -> None:
        self._steps, self._followed = steps, followed
        self._results = {(x.source, x.index): x for x in followed if isinstance(x, ops.Result)}
        self._giving = {source for source, _ in self._results}
        self._dead_before: dict[Op, set[Value]] = {}
        self._dead_after: dict[Op, set[Value]] = {}
        self.outlines: dict[Region, _Outline] = {}
        self._outline(body)

    def step(self, op: Op, state: AnyState) -> None:
        """Change `state` as `op` does."""
        raise NotImplementedError

    def run(self, region: Region, start: AnyState) -> list[AnyState]:
        """The states in which `region` may end. `start` is used up."""
        states = [start]
        for op in self.outlines[region].ops:
            if isinstance(op, Control):
                entering = _merged(states, self._dead_before[op])
                ends = [end for state in entering for end in self.enter(op, state)]
                states = _merged(ends, self._dead_after[op])
            else:
                for state in states:
                    self.step(op, state)
        return states

    def enter(self, op: Control, state: AnyState) -> list[AnyState]:
        """The states that may follow `op`. Here, roles know nothing of each other."""
        if isinstance(op, channels.Roles):
            self.run(op.producer, state.fork())
            return self.run(op.consumer, state)
        results = self.results_of(op)
        if isinstance(op, ops.If):
            return [
                self._carry(end, arm.results, results, arm)
                for arm in op.regions
                for end in self.run(arm, state.fork())
            ]
        tops = self._repeat(op, self._carry(state, op.init, op.carried, op.body))
        return [self._carry(top, op.carried, results, op.body) for top in tops]

    def results_of(self, op: Op) -> list[Value | None]:
        assert isinstance(op.type, Results)
        return [self._results.get((op, index)) for index in range(len(op.type.parts))]

    def _repeat(self, loop: ops.For | ops.Loop, first: AnyState) -> Iterable[AnyState]:
        """The states at the top of the iteration that does not run."""
        level = _distinct([first])
        trips = constant_trips(loop) if isinstance(loop, ops.For) else None
        if trips is not None and trips <= _MOST_COUNTED_TRIPS:
            for _ in range(trips):
                earlier, level = level, self._iterate(loop, level.values())
                if level == earlier:
                    break
            return level.values()
        may_not_run = isinstance(loop, ops.For) and trips is None
        seen, last = dict(level), dict(level) if may_not_run else {}
        while level:
            ends, level = self._iterate(loop, level.values()), {}
            for key, end in ends.items():
                last[key] = last.get(key, end).join(end)
                if (wider := seen.get(key, end).join(end)) != seen.get(key):
                    seen[key] = level[key] = wider
        return last.values()

    def _iterate(
        self, loop: ops.For | ops.Loop, tops: Iterable[AnyState]
    ) -> dict[Hashable, AnyState]:
        ends = (end for top in tops for end in self.run(loop.body, top.fork()))
        return _distinct(self._carry(end, loop.following, loop.carried, loop.body) for end in ends)

    def _carry(
        self, state: AnyState, old: Sequence[Value], new: Sequence[Value | None], region: Region
    ) -> AnyState:
        """Let `new` receive `old`, while the values of `region` go."""
        pairs = zip(old, new, strict=True)
        received = {to: state.of(x) for x, to in pairs if to and to in self._followed}
        state.forget(self.outlines[region].own)
        state.values.update((to, known) for to, known in received.items() if known is not None)
        return state

    def _outline(self, region: Region) -> _Outline:
        own = self._followed.intersection((*region.params, *region.ops))
        kept, used = [], self._followed.intersection(region.results)
        for op in reversed(region.ops):
            if isinstance(op, Control):
                inner = [self._outline(each) for each in op.regions]
                if not (op in self._giving or any(each.ops for each in inner)):
                    continue
                self._dead_after[op] = own - used
                used.update(*(each.used for each in inner))
            elif op not in self._steps:
                continue
            kept.append(op)
            named = (x.slot if isinstance(x, transfers.View) else x for x in op.operands)
            used |= self._followed.intersection(named)
            if op in self._dead_after:
                self._dead_before[op] = own - used
        outline = self.outlines[region] = _Outline(kept[::-1], own, used)
        return outline


def origins(everything: list[Op], values: Iterable[Value]) -> set[Value]:
    """`values`, and all that they come from through loops, branches and arithmetic."""
    sources: dict[Value, Iterable[Value]] = {
        param: both
        for op in everything
        if isinstance(op, ops.AnyLoop)
        for param, *both in zip(op.carried, op.init, op.following, strict=True)
    }
    pending, found = list(values), set()
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        match value:
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                pending.append(loop.carried[index])
            case ops.Result(ops.If() as branch, index):
                pending += (arm.results[index] for arm in branch.regions)
            case ops.Binary() | ops.Compare() | ops.Select():
                pending += value.operands
            case _:
                pending += sources.get(value, ())
    return found


def _merged(states: list[AnyState], dead: set[Value]) -> list[AnyState]:
    for state in states:
        state.forget(dead)
    return list(_distinct(states).values()) if len(states) > 1 else states


def _distinct(states: Iterable[AnyState]) -> dict[Hashable, AnyState]:
    found: dict[Hashable, AnyState] = {}
    for state in states:
        key = state.key()
        found[key] = found[key].join(state) if key in found else state
    return found
