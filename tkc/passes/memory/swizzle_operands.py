"""Fit the buffer of a dot's operand to the very accesses that write and read it.

An operand starts out in slabs, which suit whole rows, and engines that know no other layout. But a
thread that transposes on the way writes columns, and a lane that reads for itself may want runs
that lie apart. Once the layouts are known, `shared.swizzled` can serve both sides:

    order       the bits along K that a reader holds, and then the rest
    swizzle     whatever keeps the writers' lanes, and the readers', in different banks
"""

from __future__ import annotations

from collections.abc import Iterator

from tkc.analysis.demands import demand, inverse
from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import users, with_attribute
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout
from tkc.layout.matrices import Side
from tkc.layout.shared import SharedLayout


def swizzle_operands(kernel: Kernel) -> Kernel:
    used_by = users(kernel.body)
    better: dict[Op, SharedLayout] = {}
    for buffer in transfers.allocations(kernel):
        uses = [(view, op) for view in used_by[buffer] for op in used_by[view]]
        is_whole = all(n == bits.padded(n) for n in buffer.shape)  # or slabs can be trimmed
        if is_whole and all(_is_plain(*use) for use in uses):
            writes = [x for use in uses for x in _written(*use)]
            reads = [x for use in uses for x in _read(*use)]
            if writes and reads:
                better[buffer] = _best(buffer.shared_layout, writes, reads)
    return with_attribute(kernel, "shared_layout", better)


def _is_plain(view: Value, op: Op) -> bool:
    reads_by_lane = isinstance(op, ops.Dot) and op.atom.reads_by_lane
    is_whole = isinstance(view, transfers.View) and view.part is None
    return is_whole and (reads_by_lane or isinstance(op, transfers.WriteShared))


def _written(view: Value, op: Op) -> Iterator[Layout]:
    if isinstance(op, transfers.WriteShared):
        assert isinstance(view, transfers.View) and op.layout
        yield op.layout.permuted(inverse(view.order))


def _read(view: Value, op: Op) -> Iterator[tuple[Layout, int]]:
    """Each layout, and the axis that is summed over; both as the buffer has its axes."""
    for side in Side if isinstance(op, ops.Dot) else ():
        if op.operands[side] is view:
            assert isinstance(view, transfers.View) and op.layout
            layout = demand(op, side, op.layout).permuted(inverse(view.order))
            yield layout, view.order[side.depth_axis(len(view.order))]


def _best(
    usual: SharedLayout, writes: list[Layout], reads: list[tuple[Layout, int]]
) -> SharedLayout:
    def cost(candidate: SharedLayout) -> float:
        return sum(
            shared.access_cost(shared.plan_access(x, candidate, matrices=False), x, candidate)
            for x in (*writes, *(layout for layout, _ in reads))
        )

    (reader, depth), shape = reads[0], usual.shape
    held = bits.bits_of(reader.register_mask & bits.field(shape, depth))
    candidates = [usual]
    for count in range(bits.log2(shared.CHUNK // usual.size) + 1):
        order = dict.fromkeys((*held[:count], *bits.minor_to_major(shape, usual.major_axis)))
        plain = shared.in_order(shape, usual.size, list(order))
        sides = (shared.widest_access(x, plain, matrices=False) for x in (writes[0], reader))
        candidates.append(shared.swizzled(plain, *sides))
    return min(candidates, key=cost)
