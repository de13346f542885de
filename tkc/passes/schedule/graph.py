"""The dependence graph of a kernel: a task for each op, and the edges that order them.

A *value* edge joins an op to one that uses it. A *memory* edge joins a load to whatever it may not
be made before: a write that it might read, a barrier, or an acquire. An edge's distance is 1 if its
source acts in an earlier iteration of a loop.

`For` and `Loop` are alike here, and an `If` is the predicate of the tasks in it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.dependence import may_prefetch, ordering_effects, reads_flags
from tkc.analysis.points_to import PointsTo
from tkc.ir import ops
from tkc.ir.core import Effect, Fence, Kernel, Op, Region, Value
from tkc.ir.rewrite import inputs, users

USUAL_TRIPS = 16  # how often a loop is taken to run, if nothing says


class Task(NamedTuple):
    """Where an op or a parameter stands. Positions count ops in the order of `Region.walk`."""

    region: Region
    parent: Op | None
    loop: ops.AnyLoop | None  # the innermost
    first: int
    last: int  # of the ops inside it
    weight: int  # how often it is taken to run


class Edge(NamedTuple):
    source: Op
    sink: Op
    distance: int
    kind: Literal["value", "memory"]


class Graph:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.known, self.users = kernel, AxisAnalysis(kernel), users(kernel.body)
        self.ops: list[Op] = []  # by position
        self.tasks: dict[Op, Task] = {}
        self.trips: dict[Op, int] = {}  # of the loops that seem to make no more
        self._memory_edges: dict[Op, list[Edge]] = {}
        self._add(kernel.body, None, None, 1)

    def _add(
        self, region: Region, parent: Op | None, loop: ops.AnyLoop | None, weight: int
    ) -> None:
        top = len(self.ops) - 1
        for param in region.params:
            self.tasks[param] = Task(region, parent, loop, top, top, weight)
        for op in region.ops:
            first = len(self.ops)
            self.ops.append(op)
            if isinstance(op, ops.AnyLoop):
                if isinstance(op, ops.For) and (trips := self._few_trips(op)):
                    self.trips[op] = trips
                self._add(op.body, op, op, weight * self.likely_trips(op))
            elif isinstance(op, ops.If):
                for arm in op.regions:
                    self._add(arm, op, loop, weight)
            self.tasks[op] = Task(region, parent, loop, first, len(self.ops) - 1, weight)

    def likely_trips(self, loop: Op) -> int:
        return self.trips.get(loop, USUAL_TRIPS)

    def _few_trips(self, loop: ops.For) -> int | None:
        """A guide only, since it supposes that nothing wraps."""
        start, stop, step = map(self.known.of, (loop.start, loop.stop, loop.step))
        if not step.value:
            return None
        length = terms(loop.stop)
        length.subtract(terms(loop.start))
        if any(factor for term, factor in length.items() if term is not None):
            longest = stop.high - start.low if step.value > 0 else stop.low - start.high
            trips = -(-longest // step.value)
            return max(trips, 1) if trips < USUAL_TRIPS else None
        return max(-(-length[None] // step.value), 1)

    def within(self, op: Op, region: Region) -> Op | None:
        """The op of `region` that is `op` or holds it."""
        inner: Op | None = op
        while inner in self.tasks and self.tasks[inner].region is not region:
            inner = self.tasks[inner].parent
        return inner if inner in self.tasks else None

    def outermost(self, op: Op) -> Op:
        """The outermost loop around `op`, or else `op` itself."""
        while loop := self.tasks[op].loop:
            op = loop
        return op

    def nesting(self, op: Op) -> int:
        """How many loops and branches are around `op`."""
        parent = self.tasks[op].parent
        return 1 + self.nesting(parent) if parent else 0

    def inside(self, op: Op) -> list[Op]:
        return self.ops[self.tasks[op].first + 1 : self.tasks[op].last + 1]

    def holds(self, outer: Op, inner: Op) -> bool:
        around = self.tasks[outer]
        return around.first < self.tasks[inner].first <= around.last

    @cached_property
    def points_to(self) -> PointsTo:
        return PointsTo(self.kernel)

    @cached_property
    def tensor_sums(self) -> set[Value]:
        dots = (op for op in self.ops if isinstance(op, ops.Dot))
        if not any(dot.atom.uses_tensor_memory for dot in dots):
            return set()
        from tkc.analysis.tensor_sums import tensor_sums  # few targets need it

        return tensor_sums(self.kernel.body)

    @cached_property
    def orderings(self) -> dict[Op, list[Effect]]:
        """The ops that a load may have to follow. With no flag read, nothing is acquired."""
        found = {op: effects for op in self.ops if (effects := ordering_effects([op]))}
        if reads_flags(found, self.users):
            return found
        return {op: [x for x in found[op] if not isinstance(x, Fence)] for op in found}

    def memory_edges(self, load: ops.Load) -> list[Edge]:
        if load not in self._memory_edges:
            own, outermost = self.tasks[load], self.outermost(load)
            self._memory_edges[load] = [
                Edge(op, load, int(self.tasks[op].first >= own.first), "memory")
                for op, effects in self.orderings.items()
                if self.tasks[op].first <= self.tasks[outermost].last
                if not may_prefetch(load, effects, self.points_to)
            ]
        return self._memory_edges[load]

    def edges_into(self, op: Op) -> Iterator[Edge]:
        """A loop or a branch stands for its condition, and each result is followed apart."""
        parent = self.tasks[op].parent
        sources: Iterable[Value]
        match op:
            case ops.Result(ops.If() as branch, index):
                sources = (branch, *(arm.results[index] for arm in branch.regions))
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                sources = (loop.carried[index],)
            case ops.If(condition):
                sources = (condition,)
            case ops.For(start, stop, step):
                sources = start, stop, step
            case ops.Loop(_, body):
                sources = body.results[:1]
            case _ if isinstance(parent, ops.AnyLoop) and op in parent.carried:
                index = parent.carried.index(op)
                yield Edge(parent.following[index], op, 1, "value")
                sources = (parent.init[index],)
            case _:
                sources = inputs(op) if op.region_fields else op.operands
        for source in sources:
            yield Edge(source, op, 0, "value")
        if parent:
            yield Edge(parent, op, 0, "value")
        if isinstance(op, ops.Load):
            yield from self.memory_edges(op)

    def slice(self, roots: Iterable[Op], inside: Callable[[Op], bool]) -> set[Op]:
        """`roots` and all that they are computed from, as far as it is `inside`."""
        found: set[Op] = set()
        pending = list(roots)
        while pending:
            if (op := pending.pop()) not in found and op in self.tasks and inside(op):
                found.add(op)
                pending += (edge.source for edge in self.edges_into(op) if edge.kind == "value")
        return found

    def addressing(self, load: ops.Load, loop: ops.AnyLoop | None = None) -> set[Op]:
        """What decides where `load` reads, and whether: in the whole kernel, or only in `loop`."""
        roots = list(load.operands)
        if parent := self.tasks[load].parent:
            roots.append(parent)
        if loop is None:
            return self.slice(roots, lambda _: True)
        own = {loop, *loop.body.params}
        return self.slice(roots, lambda op: op in own or self.holds(loop, op)) - {loop}


def terms(value: Value, depth: int = 6) -> Counter[Value | None]:
    """`value` as a sum of other values, each with its factor. `None` stands for 1."""
    match value:
        case ops.Const(int(number)):
            return Counter({None: number})
        case ops.Promise(x) if depth:
            return terms(x, depth - 1)
        case ops.Binary("add", a, b) if depth:
            (total := terms(a, depth - 1)).update(terms(b, depth - 1))
            return total
        case ops.Binary("sub", a, b) if depth:
            (total := terms(a, depth - 1)).subtract(terms(b, depth - 1))
            return total
        case ops.Binary("mul", a, ops.Const(int(times))) if depth:
            return Counter({term: times * n for term, n in terms(a, depth - 1).items()})
    return Counter({value: 1})
