"""Move asynchronous dots, so that the matrix unit has work while the warps use a result.

A dot that needs nothing of the one before it is issued beside that. A dot whose result is awaited
also overtakes a *sum*: one whose result its loop only adds to again. Both take registers.

    s = dot(k, q)                       s = dot(k, q)
    p = exp(s)                          dp = dot(v, g)          runs during `exp`
    dv = dot(p, g, dv)                  p = exp(s)
    dp = dot(v, g)              ->      ds = p * dp
    ds = p * dp                         dv = dot(p, g, dv)
    dk = dot(ds, q, dk)                 dq = dot(ds.T, k)
    dq = dot(ds.T, k)                   dk = dot(ds, q, dk)     runs during the store
    store(dq)                           store(dq)
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op
from tkc.passes.schedule.costs import Model
from tkc.passes.schedule.loads import Group
from tkc.passes.schedule.plan import Channel
from tkc.passes.schedule.pressure import Pressure, share


class DotOrder:
    """What its moves take is added to `registers`, within the `budget`."""

    def __init__(
        self, model: Model, chosen: Mapping[Group, Channel], registers: Pressure, budget: int
    ) -> None:
        self.model, self.graph, self.channels = model, model.graph, chosen
        self.registers, self.budget = registers, budget
        self.moved: dict[Op, int] = {}

    def starts(self) -> dict[Op, int]:
        """The new position of each dot that moves. Those that share one go in this order."""
        for run in self._runs():
            for index, dot in enumerate(run[1:], 1):
                last = run[index - 1]
                may_pass = self.model.only_sums(last) and self._runs_alone(dot)
                if may_pass and (self._joins_awaited(run, index) or self._overtakes(dot, last)):
                    continue
                self._move(dot, self._beside(last))
        return self.moved

    def _runs(self) -> Iterator[list[ops.Dot]]:
        """The dots of each region that no loop or branch parts."""
        graph, runs = self.graph, dict[object, list[ops.Dot]]()
        for op in graph.ops:
            if isinstance(op, ops.Dot) and channels.is_async_dot(op):
                runs.setdefault(graph.tasks[op].region, []).append(op)
            elif op.region_fields and not isinstance(op, ops.Reduce | ops.Scan):
                yield runs.pop(graph.tasks[op].region, [])
        yield from runs.values()

    def _joins_awaited(self, run: list[ops.Dot], index: int) -> bool:
        """Issue a dot beside the one before the sum. That sum then goes with the next dot.

        On its own it would part the arithmetic in two, as its warps stall until it has started.
        """
        if not 2 <= index < len(run) - 1:
            return False
        awaited, between, dot, following = run[index - 2 : index + 2]
        if between in self.moved or not self._move(dot, self._beside(awaited)):
            return False
        self.moved[between] = self.graph.tasks[following].first
        return True

    def _overtakes(self, dot: ops.Dot, last: ops.Dot) -> bool:
        place = self.moved.get(last, self.graph.tasks[last].first)
        if has_moved := self._move(dot, place):
            self.moved.pop(last, None)
            self.moved[last] = place
        return has_moved

    def _beside(self, dot: ops.Dot) -> int:
        return self.moved.get(dot, self.graph.tasks[dot].first + 1)

    def _move(self, dot: ops.Dot, start: int) -> bool:
        """Issue `dot` at `start`, if its operands are ready there and its result has room."""
        written = self.graph.tasks[dot].first
        takes_registers = isinstance(dot.acc, ops.Splat) and not dot.atom.uses_tensor_memory
        size = share(dot, self.model.threads) if takes_registers else 0
        has_room = self.registers.room_from(start, written, size, self.budget) == start
        if can_move := has_room and self._operands_ready(dot) <= start:
            self.registers.add(start, written - 1, size)
            self.moved[dot] = start
        return can_move

    def _runs_alone(self, dot: ops.Dot) -> bool:
        """Whether its result is used in its own iteration, before any later dot is issued."""
        graph, own = self.graph, self.graph.tasks[dot]
        places = (graph.tasks[user].first for user in graph.users[dot])
        used = min((place for place in places if place > own.first), default=None)
        return bool(used) and not any(map(channels.is_async_dot, graph.ops[own.first + 1 : used]))

    def _operands_ready(self, dot: ops.Dot) -> int:
        graph, region = self.graph, self.graph.tasks[dot].region
        found = [self.model.loads.earliest[x] for x in (dot.acc,) if isinstance(x, ops.Splat)]
        placed: list[Op] = [
            x for x in dot.operands if not isinstance(x, ops.Splat | transfers.View)
        ]
        filling = {copy.buffer: group for group in self.channels for copy in group.copies}
        for buffer in channels.buffers(dot):
            group = filling.get(buffer) if isinstance(buffer, transfers.Alloc) else None
            if group is None:
                writes = (op for view in graph.users[buffer] for op in graph.users[view])
                placed += (op for op in writes if isinstance(op, transfers.WriteShared))
            elif group.region is region:  # unless it is filled ahead, it would only wait sooner
                is_here = self.channels[group].filler == "here"
                found.append(group.written + 1 if is_here else group.ready)
        found += (graph.tasks[x].last + 1 for x in placed if graph.tasks[x].region is region)
        return max(found, default=0)
