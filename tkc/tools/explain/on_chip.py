"""Remarks on what happens within a program: dots, exchanges between threads, and barriers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from tkc.analysis.demands import demand, is_block
from tkc.backends.nvidia import atoms
from tkc.backends.nvidia.instructions.mma import fragment_bits
from tkc.backends.nvidia.instructions.ptx import matrix_type
from tkc.backends.nvidia.instructions.wgmma import instruction_tiles
from tkc.backends.nvidia.target import NvidiaTarget
from tkc.frontend.errors import count
from tkc.ir import ops, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Op, Region
from tkc.layout import bits, exchange, shared
from tkc.layout.distributed import Layout
from tkc.layout.shared import SharedLayout
from tkc.tools.explain import wording
from tkc.tools.explain.report import Miss, Remark


def remark(op: Op, target: NvidiaTarget) -> Remark | None:
    """What there is to say of any op but a global access, a dot or a barrier."""
    match op:
        case transfers.Convert(x) if x.layout and op.layout:
            text = f"{op.type}: {_conversion(op, x.layout, op.layout, target)}"
            return Remark(op.span, "convert", text, (x.layout, op.layout))
        case ops.Reduce() | ops.Scan() if op.layout:
            text = f"{op.inputs[0].type} along axis {op.axis}: {_reduction(op, op.layout)}"
            return Remark(
                op.span, "scan" if isinstance(op, ops.Scan) else "reduce", text, (op.layout,)
            )
        case transfers.ReadShared(view) if op.layout:
            text = f"{op.type} is read by {_read(op.layout, transfers.shared_layout(view))}"
            return Remark(op.span, "shared", text, (op.layout,) if op.shape else ())
        case transfers.WriteShared(view, value) if op.layout:
            how = _write(op.layout, transfers.shared_layout(view), target)
            text = f"{value.type} is written by {how}"
            return Remark(op.span, "shared", text, (op.layout,) if value.shape else ())
        case transfers.TakeShared() if op.layout:
            text = f"{op.type} is gathered an element at a time; conflicts depend on the indices"
            return Remark(op.span, "shared", text, (op.layout,) if op.shape else ())
    return None


def dot(op: ops.Dot, misses: tuple[Miss, ...]) -> Remark:
    assert op.layout
    left, right = (_operand(op, index, op.layout) for index in (0, 1))
    operands = f"both operands {left}" if left == right else f"left {left}, right {right}"
    shape = wording.extents((*op.shape, op.a.shape[-1]))
    text = f"{shape}: {_instruction(op, op.layout)}; {operands}"
    return Remark(op.span, "dot", text, (op.layout,), misses)


def _instruction(op: ops.Dot, layout: Layout) -> str:
    if not isinstance(atom := op.atom, MatrixAtom):
        return f"{op.element} multiply-adds, without tensor cores"
    name, columns, depth = "mma.sync", atom.columns, atom.depth_bytes // op.a.element.size
    if isinstance(atom, atoms.Wgmma):
        widest = max(map(len, instruction_tiles(op, list(layout.registers)).values()))
        name, columns = "wgmma", 2 * widest  # two rows to a thread
    return f"{name} m{atom.rows}n{columns}k{depth} on {matrix_type(op.a.number)}"


def _operand(op: ops.Dot, index: int, layout: Layout) -> str:
    operand = op.operands[index]
    if is_block(operand):
        return "in registers"
    shared_layout = transfers.shared_layout(operand)
    if op.atom.reads_in_place:
        return "in shared memory"
    prefer = fragment_bits(op, index) if isinstance(op.atom, MatrixAtom) else ()
    return f"by {_read(demand(op, index, layout), shared_layout, prefer)}"


def _conversion(op: transfers.Convert, source: Layout, goal: Layout, target: NvidiaTarget) -> str:
    size = op.element.size
    if op.scratch is None:
        shuffles = exchange.shuffle_count(source, goal, size)
        return f"within warps, by {count(shuffles, 'shuffle')}" if shuffles else "within threads"
    looped = exchange.rounds(source, goal, size, transfers.allocation(op.scratch).bytes)
    shared_layout = exchange.transit_layout(source, goal, size, looped, target.matrix_moves)
    rounds = f" in {1 << len(looped)} rounds" if looped else ""
    if exchange.stays_within_warps(source, goal):
        waits = "no barrier"
    else:
        waits = "barriers" if looped else "a barrier"
    return (
        f"through shared memory{rounds}, with {waits};"
        f" {_write(source, shared_layout, target)}, then {_read(goal, shared_layout)}"
    )


def _reduction(op: ops.Reduce | ops.Scan, layout: Layout) -> str:
    along = bits.field(layout.shape, op.axis)
    lanes, warps = (sum(bool(bit & along) for bit in part) for part in (layout.lane, layout.warp))
    steps = []
    if along & layout.register_mask or not along:
        steps.append("within each thread")
    if lanes:
        steps.append(f"across {1 << lanes} lanes by shuffles")
    if op.scratch:
        steps.append(f"across {1 << warps} warps through shared memory, with a barrier")
    return ", ".join(steps)


def _read(layout: Layout, shared_layout: SharedLayout, prefer: Sequence[int] = ()) -> str:
    plan = shared.plan_access(layout, shared_layout, matrices=True, prefer=prefer)
    return _shared_access("ld", plan, shared_layout)


def _write(layout: Layout, shared_layout: SharedLayout, target: NvidiaTarget) -> str:
    matrices = target.matrix_moves.can_write(layout)
    return _shared_access(
        "st", shared.plan_access(layout, shared_layout, matrices=matrices), shared_layout
    )


def _shared_access(verb: str, plan: shared.SharedAccess, shared_layout: SharedLayout) -> str:
    match plan.instruction:
        case "vector":
            name = f"{shared_layout.size << len(plan.moved)}-byte {verb}.shared"
        case "matrix" | "matrix.trans":
            name = verb + plan.instruction
        case _:
            assert_never(plan.instruction)
    ways = shared.conflicts(plan, shared_layout)
    return f"{name} ({f'{ways}-way' if ways > 1 else 'no'} bank conflicts)"


def barriers(region: Region, when: str = "once") -> dict[Op, Remark]:
    found: dict[Op, Remark] = {}
    plain = [op for op in region.ops if not isinstance(op, transfers.ProxyFence)]
    for before, op, after in zip((None, *plain), plain, (*plain[1:], None), strict=False):
        loops = isinstance(op, ops.For | ops.Loop)
        for inner in op.regions:
            found |= barriers(inner, "in each iteration" if loops else when)
        if isinstance(op, ops.Barrier):
            found[op] = Remark(op.span, "barrier", f"{when}, {_barrier_reason(before, op, after)}")
    return found


def _barrier_reason(before: Op | None, barrier: Op, after: Op | None) -> str:
    """A barrier that the compiler adds has the span of the op that needs it."""
    if isinstance(before, transfers.WaitCopies):
        return "so that every thread's copies have landed"
    if after is None or after.span != barrier.span:
        return "as the source asks"
    is_global = isinstance(after, ops.Access) and not isinstance(after, transfers.CopyAsync)
    return f"to wait for other threads' accesses to {'global' if is_global else 'shared'} memory"
