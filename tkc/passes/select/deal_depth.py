"""Deal a dot's depth out to the lanes so that each reads whole words of a narrow operand.

An instruction gives four lanes two neighbours each of a row of 16-bit elements. If those were
loaded as nibbles, each lane wants one byte of the same word. But a sum may be taken in any order,
and where both operands pass through registers it costs nothing to give each lane a longer run:

    k       0 1 2 3 4 5 6 7 8 9 ...
    lane    0 0 1 1 2 2 3 3 0 0         as the instruction has it
    lane    0 0 0 0 0 0 0 0 1 1         with runs of eight, which serve two instructions

The dot gets the form of its atom in which its loads are cheapest to read from shared memory.
"""

from __future__ import annotations

from math import inf

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.demands import POINTWISE, demand, is_block
from tkc.analysis.dependence import has_runs_to_choose
from tkc.analysis.vectorization import width
from tkc.ir import ops
from tkc.ir.atoms import MmaAtom
from tkc.ir.core import Kernel, Value
from tkc.ir.rewrite import with_attribute
from tkc.ir.target import Target
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout
from tkc.layout.matrices import Side
from tkc.layout.shared import SharedLayout

Read = tuple[Value, Layout]


def deal_depth(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    known, threads = AxisAnalysis(kernel), target.threads(num_warps)

    def as_loaded(value: Value) -> SharedLayout:
        assert isinstance(value, ops.Load)
        return shared.slabs(value.shape, value.element.size, width(value, known, target).axis)

    def lies_well(dot: ops.Dot, side: Side) -> bool:
        """One that does not is rearranged on its way, to suit whichever form is chosen."""
        operand = dot.operands[side]
        if not (dot.atom.reads_by_lane and isinstance(operand, ops.Load)):
            return True
        return dot.atom.can_read(as_loaded(operand), side)

    def cost(value: Value, layout: Layout) -> float:
        slabs = as_loaded(value)
        plan = shared.plan_access(layout, slabs, matrices=target.matrix_moves.reads)
        return shared.access_cost(plan, layout, slabs)

    def best(dot: ops.Dot) -> MmaAtom:
        result = dot.atom.result_layout(dot.shape, threads)
        usual = _reads(dot, result)
        transposed = {dot.operands[side] for side in Side if not lies_well(dot, side)}

        def total(atom: MmaAtom) -> float:
            reads = _reads(dot.clone(atom=atom), result)
            # Such as another dot's result, which lies as it should already.
            if any(not isinstance(value, ops.Load) for value, _ in reads - usual):
                return inf
            loads = (x for x in reads if isinstance(x[0], ops.Load) and x[0] not in transposed)
            return sum(cost(*read) for read in loads)

        return min(dot.atom.dealings(dot.a.shape[-1], dot.a.element.size), key=total)

    dots = (op for op in kernel.body.walk() if isinstance(op, ops.Dot) and has_runs_to_choose(op))
    return with_attribute(kernel, "atom", {dot: best(dot) for dot in dots})


def _reads(dot: ops.Dot, result: Layout) -> set[Read]:
    """What the operands are computed from, in the layouts that would need no exchange."""
    pending = [(x, demand(dot, index, result)) for index, x in enumerate((dot.a, dot.b))]
    seen = set(pending)
    for op, layout in pending:
        if _follows_layouts(op):
            operands = enumerate(op.operands)
            new = {(x, demand(op, index, layout)) for index, x in operands if is_block(x)} - seen
            seen |= new
            pending += new
    return {(value, layout) for value, layout in seen if not _follows_layouts(value)}


def _follows_layouts(op: Value) -> bool:
    if isinstance(op, ops.Reshape):
        return bits.reshape_keeps_positions(op.x.shape, op.shape)
    return isinstance(op, POINTWISE)
