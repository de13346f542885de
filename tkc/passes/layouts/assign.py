"""Write the chosen layouts into the kernel, with a `Convert` wherever two disagree."""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Param, Region, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.target import Target
from tkc.layout.distributed import Layout
from tkc.passes.layouts.costs import is_read_again
from tkc.passes.layouts.graph import Edge, Graph, Node, result_layout
from tkc.passes.layouts.search import Assignment, Search


def assign_layouts(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    graph = Graph(kernel.body, target.threads(num_warps))
    chosen = Search(graph, AxisAnalysis(kernel), target).run()
    return _Assigner(graph, chosen, target).run(kernel)


class _Assigner(Rewriter):
    def __init__(self, graph: Graph, chosen: Assignment, target: Target) -> None:
        super().__init__()
        self.graph, self.chosen, self.target = graph, chosen, target
        self.edges: dict[tuple[Node, int, Value], Edge] = {
            (edge.target, edge.index, edge.value): edge for edge in self.graph.edges
        }
        self.converted: dict[tuple[Value, Layout], Value] = {}

    def param(self, old: Param) -> Param:
        node = self.graph.node_of.get(old)
        return old.clone(layout=self.chosen[node]) if node else old

    def visit_params(self, params: tuple[Param, ...]) -> None:
        for param in params:
            self._convert(param, self[param])

    def visit(self, op: Op) -> Replacement:
        node = self.graph.node_of.get(op)
        new: Op
        match op:
            case ops.For() | ops.Loop():
                body = self._handing_on(op, op.body)
                new = op.clone(self.__getitem__, init=self._handed(op, op.init), body=body)
            case ops.If(condition, then, otherwise):
                then, otherwise = self._handing_on(op, then), self._handing_on(op, otherwise)
                new = op.clone(condition=self[condition], then=then, otherwise=otherwise)
            case _ if node is None:
                return self.copy(op)
            case ops.Result():
                new = op.clone(self.__getitem__, layout=result_layout(node, self.chosen[node]))
            case _:
                operands = (self._operand(node, i, value) for i, value in enumerate(op.operands))
                regions = {name: self.rebuild(getattr(op, name)) for name in op.region_fields}
                new = op.clone(lambda _: next(operands), layout=self.chosen[node], **regions)
        self._convert(op, self.emit(new))
        return new

    def _convert(self, old: Value, new: Value) -> None:
        """Make `new` available in each layout that a user needs."""
        node = self.graph.node_of.get(old)
        for edge in node.edges if node else ():
            if edge.value is old:
                layout = edge.needed(self.chosen[edge.target])
                if layout != new.layout and (old, layout) not in self.converted:
                    self.converted[old, layout] = self.emit(self._moved(new, layout))

    def _moved(self, value: Value, layout: Layout) -> Op:
        assert value.layout
        if is_read_again(value, value.layout, layout, self.target):
            return value.clone(layout=layout)
        return transfers.Convert(value, layout=layout)

    def _operand(self, user: Node | None, index: int, value: Value) -> Value:
        if user and (edge := self.edges.get((user, index, value))):
            return self.converted.get((value, edge.needed(self.chosen[user])), self[value])
        return self[value]

    def _handed(self, op: Op, values: tuple[Value, ...]) -> tuple[Value, ...]:
        slots = self.graph.slots
        return tuple(self._operand(slots.get((op, i)), 0, value) for i, value in enumerate(values))

    def _handing_on(self, op: Op, region: Region) -> Region:
        first = 1 if isinstance(op, ops.Loop) else 0  # a `Loop` gives its condition first
        new = self.rebuild(region)
        return replace(new, results=new.results[:first] + self._handed(op, region.results[first:]))
