"""Find a cheap layout for every node of the graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.dependence import sources
from tkc.analysis.vectorization import width
from tkc.ir import ops, transfers
from tkc.ir.core import Op
from tkc.ir.target import Target
from tkc.layout import bits, distributed, shared
from tkc.layout.distributed import Layout, Threads
from tkc.passes.layouts import costs
from tkc.passes.layouts.graph import Edge, Graph, Node
from tkc.passes.layouts.min_cut import Choices

Assignment = dict[Node, Layout]


class Search:
    def __init__(self, graph: Graph, known: AxisAnalysis, target: Target) -> None:
        self.graph, self.target = graph, target
        self.widths = {
            node: width(node.op, known, target)
            for node in graph.nodes
            if isinstance(node.op, ops.Access)
        }
        self.chained = self._chained_dots()
        self.fixed = {node: found for node in graph.nodes if (found := self._demanded(node))}
        self.chosen = {node: self.fixed.get(node) or self._preferred(node) for node in graph.nodes}

    def run(self) -> Assignment:
        nodes = self.graph.nodes
        reads = [node for node in nodes if isinstance(node.op, transfers.ReadShared)]
        anchors = dict.fromkeys(
            [*self.fixed, *sorted([*self.widths, *reads], key=lambda n: -n.weight)]
        )
        proposals: list[Assignment] = []
        reached: set[Node] = set()
        for node, layout in [(node, self.chosen[node]) for node in (*anchors, *nodes)]:
            if (node in anchors or node not in reached) and all(
                p.get(node) != layout for p in proposals
            ):
                proposals.append(self._spread(node, layout))
                reached.update(proposals[-1])
        for node in nodes:
            if isinstance(node.op, ops.Scan):
                offered = [proposal[node] for proposal in proposals if node in proposal]
                # Neighbouring lanes must stay neighbours, for the sake of the accesses.
                along = bits.field(node.shape, node.op.axis)
                across = (x for x in offered if not x.lane[0] & along)
                in_order = dict.fromkeys(distributed.in_runs(x, node.op.axis) for x in across)
                proposals += (self._spread(node, x) for x in in_order if x not in offered)
        if self.target.reads_by_lane:
            proposals += self._transposing()
        # A proposal that lost may win once others have settled its neighbours.
        while sum(map(self._consider, proposals)):
            pass
        for edge in self.graph.edges:
            if isinstance(edge.target.op, ops.Store):
                self._ease_conversion(edge)
        return self.chosen

    def _transposing(self) -> Iterator[Assignment]:
        """A thread that loads vectors of neighbouring rows can write vectors of their columns."""
        for load, wide in self.widths.items():
            usual = self.chosen[load]
            for node in self._spread(load, usual):
                if not isinstance(node.op, transfers.WriteShared) or node.shape != load.shape:
                    continue
                buffer, vector = transfers.shared_layout(node.op.view), wide.vector(usual)
                if buffer.major_axis != wide.axis:
                    count = min(len(usual.registers) // vector, shared.CHUNK // buffer.size)
                    rows = bits.bits_of(bits.field(load.shape, buffer.major_axis))
                    kept = sum(rows[: bits.log2(count)])
                    layout = distributed.blocked(load.shape, load.threads, wide.axis, vector, kept)
                    yield self._spread(load, layout)

    def _ease_conversion(self, edge: Edge) -> None:
        """Offer a store other layouts that coalesce, and that are cheaper to convert to."""
        store, given = edge.target, edge.given(self.chosen[edge.source])
        if given == self.chosen[store]:
            return
        wide = self.widths[store]
        vectors = bits.position_of(
            store.shape, (given.vector_width(i) - 1 for i in range(len(store.shape)))
        )
        for layout in (
            distributed.blocked_within_warps(given, wide.axis, wide.contiguous),
            distributed.blocked(store.shape, store.threads, wide.axis, wide.contiguous, vectors),
        ):
            self._consider(self._spread(store, layout))

    def _chained_dots(self) -> set[Op]:
        """Dots whose rows are reduced or multiplied again, and those that multiply them."""
        chained: set[Op] = set()
        multiplies = any(isinstance(node.op, ops.Dot) for node in self.graph.nodes)
        for node in self.graph.nodes if multiplies else ():
            match node.op:
                case ops.Dot(left) | ops.Reduce((left, *_)):
                    if earlier := [op for op in sources([left]) if isinstance(op, ops.Dot)]:
                        chained.update(earlier, [node.op])
        return chained

    def _demanded(self, node: Node) -> Layout | None:
        shape, op = node.shape, node.op
        match op:
            case ops.Dot(atom=atom):
                return atom.result_layout(shape, node.threads, chained=op in self.chained)
            case transfers.StoreAsync():
                return op.value_layout(node.threads)
            case transfers.CopyAsync(view, _, _, vector):
                axis = transfers.shared_layout(view).major_axis
                line = shared.LINE // view.element.size
                return distributed.blocked_by_lines(shape, node.threads, axis, vector, line)
            case transfers.WriteShared(view) if transfers.allocation(view).channel:
                return _for_widening(op, node.threads)
        return None if shape else distributed.replicated(shape, node.threads)

    def _preferred(self, node: Node) -> Layout:
        axis, vector = None, 1
        if isinstance(node.op, transfers.ReadShared):
            axis = transfers.shared_layout(node.op.view).major_axis
            vector = min(shared.CHUNK // node.op.element.size, bits.lowest_bit(node.shape[axis]))
        elif wide := self.widths.get(node):
            axis, vector = wide.axis, wide.contiguous
        share = max(bits.volume(node.shape) // node.threads.count, 1)
        kept = _counting_lines(node, axis) if axis is not None else 0
        return distributed.blocked(node.shape, node.threads, axis, min(vector, share), kept)

    def _spread(self, start: Node, layout: Layout) -> Assignment:
        """The layouts that would let nodes near `start` agree with it."""
        proposal, queue = {start: layout}, deque([start])
        while queue:
            node = queue.popleft()
            for edge in node.edges:
                other, implied = edge.across(node, proposal[node])
                if implied and other not in proposal and self.fixed.get(other, implied) == implied:
                    proposal[other] = implied
                    queue.append(other)
        return proposal

    def _consider(self, proposal: Assignment) -> bool:
        """Take the best part of `proposal`, and say whether there was any."""
        old = self.chosen
        open_nodes = [node for node, layout in proposal.items() if layout != old[node]]
        number = {node: index for index, node in enumerate(open_nodes)}
        choices = Choices()
        for node, index in number.items():
            choices.add_single(index, *(self._node_cost(node, x[node]) for x in (old, proposal)))
        for edge in dict.fromkeys(edge for node in open_nodes for edge in node.edges):
            a, b, c, d = (
                self._edge_cost(edge, source, target)
                for source in (old[edge.source], proposal.get(edge.source, old[edge.source]))
                for target in (old[edge.target], proposal.get(edge.target, old[edge.target]))
            )
            if edge.source in number and edge.target in number and edge.source is not edge.target:
                choices.add_pair(number[edge.source], number[edge.target], (a, b, c, d))
            else:
                choices.add_single(number.get(edge.source, number.get(edge.target, 0)), a, d)
        taken = [open_nodes[index] for index in sorted(choices.solve())]
        new = old | {node: proposal[node] for node in taken}
        if self._cost_around(taken, new) >= self._cost_around(taken, old):
            return False
        self.chosen = new
        return True

    def _cost_around(self, nodes: list[Node], chosen: Assignment) -> float:
        edges = dict.fromkeys(edge for node in nodes for edge in node.edges)
        own = sum(self._node_cost(node, chosen[node]) for node in nodes)
        return own + sum(self._edge_cost(e, chosen[e.source], chosen[e.target]) for e in edges)

    def _node_cost(self, node: Node, layout: Layout) -> float:
        if isinstance(node.op, ops.Access) and node.shape:
            size = node.op.accessed.element.size
            return node.weight * costs.access_cost(self.widths[node], size, layout)
        return node.weight * costs.work_cost(node.op, layout, self.target)

    def _edge_cost(self, edge: Edge, source: Layout, target: Layout) -> float:
        value, given, needed = edge.value, edge.given(source), edge.needed(target)
        if costs.is_read_again(value, given, needed, self.target):
            return edge.weight * costs.work_cost(value, needed, self.target)
        return edge.weight * costs.conversion_cost(given, needed, value.element.size)


def _counting_lines(node: Node, axis: int) -> int:
    """The bits that lead into the padding of rows of whole cache lines, such as 9 of 64 elements.

    As register bits they cost nothing, and let a buffer do without that padding.
    """
    op, shape = node.op, node.shape
    size = op.accessed.element.size if isinstance(op, ops.Access) else op.element.size
    if bits.lowest_bit(shape[axis]) * size < shared.LINE:
        return 0
    return bits.field(shape, axis) & ~bits.unpadded_mask(shape)


def _for_widening(op: transfers.WriteShared, threads: Threads) -> Layout:
    """A producer reads whole vectors of the narrow type, and writes several of the wide one."""
    shape, axis = op.view.shape, transfers.shared_layout(op.view).major_axis
    narrow = max(sources([op.value]), key=lambda x: x.block.numel)
    vector = min(shared.CHUNK // narrow.element.size, bits.lowest_bit(shape[axis]))
    if isinstance(narrow, transfers.ReadShared):
        return distributed.blocked_down_rows(shape, threads, axis, vector)
    line = shared.LINE // op.view.element.size
    return distributed.blocked_by_lines(shape, threads, axis, vector, line)
