"""Choose where each dot takes its operands from, and make the moves to shared memory explicit.

An operand is written to shared memory once, where it is defined, if its atom cannot take it in
registers or if it would pass through there anyway. A transposition of it is then another view.
What stays in registers is the left operand that an earlier dot or some arithmetic left there, and
tiny matrices that no two threads share.

    x = load(p)                         x = load(p)
    ...                     ->          write_shared(view(buffer), x)
    dot(a, x.T)                         dot(a, view(buffer, order=(1, 0)))

The scheduler then sees every such move, and may let an asynchronous copy do the load and the write.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.dependence import sources
from tkc.analysis.vectorization import width
from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Param, Region, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.target import Target
from tkc.ir.transfers import view_of
from tkc.ir.types import I32
from tkc.layout import shared
from tkc.layout.matrices import Side, needed_by
from tkc.layout.shared import SharedLayout
from tkc.passes.canonical.dead_code import remove_dead_code


def select_spaces(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    if not any(isinstance(op, ops.Dot) for op in kernel.body.walk()):
        return kernel
    selector = _Selector(kernel, target, num_warps)
    selected = remove_dead_code(selector.run(kernel))
    return replace(selected, remarks=(*kernel.remarks, *selector.remarks))


def _unpermuted(value: Value) -> tuple[Value, tuple[int, ...]]:
    if isinstance(value, ops.Permute):
        return value.x, value.order
    return value, tuple(range(len(value.shape)))


class _Selector(Rewriter):
    def __init__(self, kernel: Kernel, target: Target, num_warps: int) -> None:
        super().__init__()
        self.known, self.target = AxisAnalysis(kernel), target
        self.threads = target.threads(num_warps)
        self.wanted: dict[Value, list[SharedLayout]] = {}
        self.choice: dict[tuple[Op, Side], SharedLayout] = {}
        self.buffers: dict[tuple[Value, SharedLayout], Value] = {}
        self.remarks: list[Remark] = []
        for region in kernel.body.nested():
            for op in region.ops:
                if isinstance(op, ops.Dot):
                    for side in Side:
                        self._choose(op, side, region)

    def _choose(self, dot: ops.Dot, side: Side, region: Region) -> None:
        source, order = _unpermuted(dot.operands[side])
        atom, rank = dot.atom, len(order)
        if atom.spaces[side] == "registers":
            return
        # Loaded outside the loop, what must reach registers is better converted once and kept.
        gains = isinstance(source, ops.Load) and (atom.reads_in_place or source in region.ops)
        if atom.spaces[side] == "either" and not (gains or self._must_cross_warps(dot, side)):
            return
        axis = rank - 1
        if isinstance(source, ops.Load):
            axis = width(source, self.known, self.target).axis
        else:
            operand = f"its {side.name.lower()} operand, which is computed,"
            self._remark(dot, f"the instruction reads {operand} only from shared memory")
        shared_layout = shared.slabs(source.shape, source.element.size, axis)
        if not atom.can_read(shared_layout.permuted(order), side):
            self._remark(dot, f"its {side.name.lower()} operand must be transposed on the way")
            axis = order[side.depth_axis(rank)]
            shared_layout = shared.slabs(source.shape, source.element.size, axis)
        self.choice[dot, side] = shared_layout
        self.wanted.setdefault(source, []).append(shared_layout)

    def _remark(self, dot: ops.Dot, rule: str) -> None:
        self.remarks.append(Remark(dot.span, rule, None, "space"))

    def _must_cross_warps(self, dot: ops.Dot, side: Side) -> bool:
        """Whether several warps need each element, which one of them has computed."""
        operand = dot.operands[side]
        if not dot.atom.reads_in_place or all(isinstance(x, ops.Load) for x in sources([operand])):
            return False
        result = dot.atom.result_layout(dot.shape, self.threads)
        return not all(needed_by(result, operand.shape, side).warp)

    def visit_params(self, params: tuple[Param, ...]) -> None:
        for param in params:
            self._share(param, self[param])

    def visit(self, op: Op) -> Replacement:
        if isinstance(op, ops.Dot):
            a, b = (self._operand(op, side) for side in Side)
            new: Value = self.emit(op.clone(self.__getitem__, a=a, b=b))
        else:
            new = self.copy(op)
        self._share(op, new)
        return new

    def _share(self, old: Value, new: Value) -> None:
        for shared_layout in dict.fromkeys(self.wanted.get(old, ())):
            buffer = self.emit(transfers.Alloc(new.element, shared_layout))
            self.emit(transfers.WriteShared(view_of(self, buffer), new))
            self.buffers[old, shared_layout] = buffer

    def _operand(self, dot: ops.Dot, side: Side) -> Value:
        operand = dot.operands[side]
        if (dot, side) not in self.choice:
            return self[operand]
        source, order = _unpermuted(operand)
        buffer = self.buffers[source, self.choice[dot, side]]
        return self.emit(transfers.View(buffer, self.const(0, I32), order))
