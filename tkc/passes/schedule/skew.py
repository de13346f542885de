"""Which loops can issue the next iteration's first dots early, and what then has to lag.

In a chain, one dot's result goes through some arithmetic to become another's operand, and the
matrix unit idles during that arithmetic. But the first dot needs nothing of the iteration before.
So the chained dots, with all that follows from them, *lag* by an iteration:

    for i:                                  for i:
        s = dot(q, k[i])                        s = dot(q, k[i + 1])
        p = softmax(s)              ->          acc = dot(p, v[i], acc)     runs on ...
        acc = dot(p, v[i], acc)                 p = softmax(s)              ... during this

A lagging op keeps its order among the others, and all that write memory lag. So only loads pass
anything, and only those that could be made an iteration ahead in any case.

Arithmetic that feeds no dot does not lag. It would need the last result beside the next, and a
result cannot change registers for less than the arithmetic costs. Turns hide that kind.
"""

from __future__ import annotations

from collections.abc import Iterable

from tkc.analysis.carried_operands import is_narrowing
from tkc.analysis.demands import POINTWISE, is_block
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op, Read, Value, all_effects
from tkc.ir.rewrite import inputs
from tkc.passes.schedule.loads import Loads
from tkc.passes.schedule.plan import Schedule, Skew

_SLOTS_ACROSS = 3  # of a channel that both parts read: one for each, and one to fill
_FETCHING = (ops.Load, transfers.Alloc, transfers.View, transfers.WriteShared)


def possible_skews(loads: Loads) -> list[Skew]:
    tasks = loads.graph.tasks
    loops = dict.fromkeys(tasks[op].loop for op in loads.graph.ops if channels.is_async_dot(op))
    return [skew for loop in loops if loop and (skew := _Body(loads, loop).skew())]


def suits(schedule: Schedule, skew: Skew) -> bool:
    """Whether its channels can be taken apart like that. Copies that complete in order cannot."""
    across = set(skew.across)
    for channel in schedule.channels:
        if channel.group.loop is not skew.loop:
            continue
        if not channel.has_barriers or channel.depth == 1:
            return False
        if len(skew.parts_reading(channel.group, schedule.loads)) > 1:
            if channel.filler != "producer" or channel.depth < _SLOTS_ACROSS:
                return False
            if any(not skew.late.isdisjoint(copy.load.operands) for copy in channel.group.copies):
                return False
            across -= {copy.buffer for copy in channel.group.copies}
    return not across


class _Body:
    def __init__(self, loads: Loads, loop: ops.AnyLoop) -> None:
        self.loads, self.graph, self.loop, self.ops = loads, loads.graph, loop, loop.body.ops
        self.inputs = {op: inputs(op) for op in self.ops}
        self.dots = [op for op in self.ops if isinstance(op, ops.Dot) and channels.is_async_dot(op)]
        self.writes = [op for op in self.ops if isinstance(op, transfers.WriteShared)]

    def skew(self) -> Skew | None:
        if len(self.dots) < 2 or not self._is_straight():
            return None
        results = self._following(self.dots, across_iterations=False)
        chained = [dot for dot in self.dots if not results.isdisjoint((dot.a, dot.b))]
        narrowing = {dot.a for dot in chained if is_block(dot.a)}
        # Any other operand in registers would have to be awaited at once (see `waits.rules`).
        if not (chained and all(map(is_narrowing, narrowing))):
            return None
        readers = (op for op in self.ops if not narrowing.isdisjoint(self.inputs[op]))
        late = self._following([*chained, *readers, *filter(_acts, self.ops)])
        self._add_what_serves_only(late)
        if self.dots[0] in late or not (late.isdisjoint(narrowing) and self._may_lag(late)):
            return None
        read_late = {buffer for op in late for buffer in channels.buffers(op)}
        across = read_late.intersection(self.ops) - late
        return Skew(self.loop, frozenset(late), frozenset(narrowing), frozenset(across))

    def _is_straight(self) -> bool:
        """Whether every dot runs once in each iteration."""
        inner = [x for op in self.ops if op.region_fields for x in self.graph.inside(op)]
        has_loops = any(isinstance(op, ops.AnyLoop) for op in (*self.ops, *inner))
        return not (has_loops or any(isinstance(op, ops.Dot) for op in inner))

    def _following(self, roots: Iterable[Op], *, across_iterations: bool = True) -> set[Value]:
        """`roots`, and what depends on them: by value, or through a buffer that is written."""
        found, count = set(roots), 0
        while count != len(found):
            count = len(found)
            for op in self.ops:
                if not found.isdisjoint(self.inputs[op]):
                    found.add(op)
            found.update(transfers.allocation(op.view) for op in self.writes if op in found)
            if across_iterations:
                pairs = zip(self.loop.carried, self.loop.following, strict=True)
                found.update(carried for carried, following in pairs if following in found)
        return found

    def _add_what_serves_only(self, late: set[Value]) -> None:
        """So that the operands of a lagging dot are fetched beside it, and need not be held."""
        results = self._following(self.dots, across_iterations=False)
        for op in reversed(self.ops):
            users = [self.graph.within(x, self.loop.body) for x in self._served_by(op)]
            fetches = isinstance(op, _FETCHING) or (isinstance(op, POINTWISE) and op not in results)
            # An address stays, in case its load shares a channel with an early one.
            is_address = any(isinstance(x, ops.Load) for x in users)
            if fetches and users and late.issuperset(users) and not is_address:
                late.add(op)

    def _served_by(self, op: Op) -> list[Op]:
        users = self.graph.users
        if not isinstance(op, transfers.WriteShared):
            return users[op]
        views = users[transfers.allocation(op.view)]
        return [user for view in views for user in users[view] if user is not op]

    def _may_lag(self, late: set[Value]) -> bool:
        if isinstance(self.loop, ops.Loop) and self.loop.body.results[0] in late:
            return False
        loads = (op for op in self.graph.inside(self.loop) if isinstance(op, ops.Load))
        early = (op for op in loads if self.graph.within(op, self.loop.body) not in late)
        is_guarded = any(isinstance(op, ops.Assert) for op in self.graph.inside(self.loop))
        return not is_guarded and self.loads.leading.issuperset(early)


def _acts(op: Op) -> bool:
    """Whether it does more than read, outside the program."""
    if isinstance(op, transfers.WriteShared | ops.Assume):
        return False
    return any(not isinstance(effect, Read) for effect in all_effects(op))
