"""The choices of layout that a kernel has, and how they constrain each other."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tkc.analysis.demands import POINTWISE, demand, follow, is_block
from tkc.ir import channels, ops
from tkc.ir.core import Op, Region, Value
from tkc.ir.types import Shape
from tkc.layout import sorting
from tkc.layout.distributed import Layout, Threads

LOOP_WEIGHT = 16  # how many times a loop is taken to run
_MOST_REPEATED = 24  # steps in a chain that each user works out for itself


@dataclass(eq=False)
class Node:
    """One choice: the layout in which `op` works, or in which a loop or branch hands on a value."""

    op: Op
    shape: Shape
    weight: float
    threads: Threads
    edges: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Edge:
    """`value`, which `source` makes, is operand `index` of `target`."""

    value: Value
    source: Node
    target: Node
    index: int
    weight: float

    def given(self, source: Layout) -> Layout:
        return result_layout(self.source, source)

    def needed(self, target: Layout) -> Layout:
        return demand(self.target.op, self.index, target)

    def across(self, node: Node, layout: Layout) -> tuple[Node, Layout | None]:
        """The other end, and the layout that it must have to agree with `node`, if just one."""
        if node is self.source:
            return self.target, follow(self.target.op, self.given(layout))
        is_open = isinstance(self.source.op, ops.Reduce | ops.Sort)
        return self.source, None if is_open else self.needed(layout)


def result_layout(node: Node, layout: Layout) -> Layout:
    match node.op:
        case ops.Reduce(_, axis):
            return layout.without(axis)
        case ops.Sort(_, axis, count):
            return sorting.network(layout, axis, count).result
    return layout


class Graph:
    def __init__(self, body: Region, threads: Threads) -> None:
        self._threads = threads
        self.nodes: list[Node] = []
        self.edges: list[Edge] = []
        self.node_of: dict[Op, Node] = {}
        self.slots: dict[tuple[Op, int], Node] = {}  # for the results of loops and branches
        self._weight_of: dict[Value, float] = {}
        self._steps: dict[Value, int] = {}  # the longest chain behind each block with no layout
        self._region(body, 1)

    def _region(self, region: Region, weight: float) -> None:
        for op in region.ops:
            self._weight_of[op] = weight
            match op:
                case ops.For() | ops.Loop():
                    self._loop(op, weight * LOOP_WEIGHT)
                case ops.If():
                    self._branch(op, weight)
                case channels.Roles(producer, consumer, producer_warps):
                    self._region(consumer, weight)
                    self._threads = replace(self._threads, num_warps=producer_warps)
                    self._region(producer, weight)
                case ops.Result(source, index):
                    if is_block(op):
                        self.node_of[op] = self.slots.get((source, index)) or self.node_of[source]
                case _:
                    self._op(op, weight)

    def _op(self, op: Op, weight: float) -> None:
        placed = any(is_block(operand) and operand in self.node_of for operand in op.operands)
        blocks = [value for value in (op, *op.operands) if is_block(value)]
        if not blocks:
            return
        if isinstance(op, POINTWISE) and not placed:
            self._steps[op] = 1 + max((self._steps.get(x, 0) for x in op.operands), default=0)
            # Such as random numbers, which would cost more to make again than to convert.
            if not (op.element.is_float and self._steps[op] > _MOST_REPEATED):
                return
        node = self._node(op, op.shape if isinstance(op, POINTWISE) else blocks[0].shape, weight)
        self.node_of[op] = node
        for index, operand in enumerate(op.operands):
            self._edge(operand, node, index)

    def _loop(self, loop: ops.For | ops.Loop, weight: float) -> None:
        carried = [(index, value) for index, value in enumerate(loop.carried) if value.shape]
        for index, value in carried:
            self.node_of[value] = self.slots[loop, index] = self._node(value, value.shape, weight)
            self._weight_of[value] = weight
        self._region(loop.body, weight)
        for index, value in carried:
            self._edge(loop.init[index], self.node_of[value])
            self._edge(loop.following[index], self.node_of[value])

    def _branch(self, branch: ops.If, weight: float) -> None:
        for region in branch.regions:
            self._region(region, weight)
        for index, value in enumerate(branch.then.results):
            if value.shape:
                node = self._node(ops.Result(branch, index), value.shape, weight)
                self.slots[branch, index] = node
                for region in branch.regions:
                    self._edge(region.results[index], node)

    def _node(self, op: Op, shape: Shape, weight: float) -> Node:
        self.nodes.append(Node(op, shape, weight, self._threads))
        return self.nodes[-1]

    def _edge(self, value: Value, target: Node, index: int = 0) -> None:
        # A scalar that is taken from a block has a node, but every thread then holds it.
        if is_block(value) and (source := self.node_of.get(value)):
            # A conversion is placed where the value is made.
            self.edges.append(Edge(value, source, target, index, self._weight_of[value]))
            source.edges.append(self.edges[-1])
            target.edges.append(self.edges[-1])
