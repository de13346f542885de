"""Findings on what happens within a program: dots, exchanges between threads, and barriers."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.analysis.demands import demand, is_block
from tkc.backends.nvidia import atoms
from tkc.backends.nvidia.instructions import tcgen05
from tkc.backends.nvidia.instructions.mma import fragment_bits
from tkc.backends.nvidia.instructions.ptx import matrix_type
from tkc.backends.nvidia.instructions.wgmma import instruction_tiles
from tkc.frontend.errors import count
from tkc.ir import mailbox, ops, tensor_memory, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Op
from tkc.ir.target import Target
from tkc.ir.types import Block
from tkc.layout import bits, exchange, shared, sorting
from tkc.layout.distributed import Layout
from tkc.layout.shared import SharedLayout
from tkc.support.targets import vendor
from tkc.tools.explain import wording
from tkc.tools.explain.report import Finding


def finding(op: Op, target: Target) -> Finding | None:
    """What there is to say of any op but a global access, a wait or a barrier."""
    match op:
        case ops.Dot() if op.layout:
            return Finding(op.span, "dot", _dot(op, op.layout, target), (op.layout,))
        case tensor_memory.ReadTensor(is_deferred=is_deferred) if op.layout:
            text = f"{op.type} is read from tensor memory{', in parts' if is_deferred else ''}"
            return Finding(op.span, "tensor", text, (op.layout,))
        case tensor_memory.WriteTensor(_, value) if op.layout:
            text = f"{value.type} is written to tensor memory"
            return Finding(op.span, "tensor", text, (op.layout,))
        case transfers.Convert(x) if x.layout and op.layout:
            text = f"{op.type}: {_conversion(op, x.layout, op.layout, target)}"
            return Finding(op.span, "convert", text, (x.layout, op.layout))
        case ops.Reduce() | ops.Scan() if op.layout:
            text = f"{op.inputs[0].type} along axis {op.axis}: {_reduction(op, op.layout)}"
            is_scan = isinstance(op, ops.Scan)
            return Finding(op.span, "scan" if is_scan else "reduce", text, (op.layout,))
        case ops.Sort(keys, axis) if op.layout:
            text = f"{list(keys[0].shape)} along axis {axis}: {_sort(op, op.layout)}"
            return Finding(op.span, "sort", text, (op.layout,))
        case transfers.AddShared(_, _, terms) if op.layout:
            text = f"{terms.type} is added by atomics; conflicts depend on the indices"
            return Finding(op.span, "shared", text, (op.layout,) if terms.shape else ())
        case mailbox.Send() if not op.is_signal:
            layouts = (op.layout,) if op.layout else ()
            return Finding(op.span, "send", _sent(op), layouts)
        case transfers.ReadShared(view) if op.layout:
            text = f"{op.type} is read by {_read(op.layout, transfers.shared_layout(view), target)}"
            return Finding(op.span, "shared", text, (op.layout,) if op.shape else ())
        case transfers.WriteShared(view, value) if op.layout:
            how = _write(op.layout, transfers.shared_layout(view), target)
            text = f"{value.type} is written by {how}"
            return Finding(op.span, "shared", text, (op.layout,) if value.shape else ())
        case transfers.TakeShared() if op.layout:
            text = f"{op.type} is gathered an element at a time; conflicts depend on the indices"
            return Finding(op.span, "shared", text, (op.layout,) if op.shape else ())
    return None


def _dot(op: ops.Dot, layout: Layout, target: Target) -> str:
    left, right = (_operand(op, index, layout, target) for index in (0, 1))
    operands = f"both operands {left}" if left == right else f"left {left}, right {right}"
    return f"{wording.extents((*op.shape, op.a.shape[-1]))}: {_instruction(op, layout)}; {operands}"


def _instruction(op: ops.Dot, layout: Layout) -> str:
    if not isinstance(atom := op.atom, MatrixAtom):
        return f"{op.element} multiply-adds, without tensor cores"
    if isinstance(op, tensor_memory.TensorDot):
        return tcgen05.describe(op)
    if not isinstance(atom, atoms.TensorCoreAtom):
        return atom.describe(op)
    name, columns, depth = "mma.sync", atom.columns, atom.depth_bytes // op.a.element.size
    if isinstance(atom, atoms.Wgmma):
        widest = max(map(len, instruction_tiles(op, list(layout.registers)).values()))
        name, columns = "wgmma", 2 * widest  # two rows to a thread
    return f"{name} m{atom.rows}n{columns}k{depth} on {matrix_type(op.a.number)}"


def _operand(op: ops.Dot, index: int, layout: Layout, target: Target) -> str:
    operand = op.operands[index]
    if is_block(operand):
        return "in registers"
    if isinstance(operand, tensor_memory.TensorBuffer):
        return "in tensor memory"
    shared_layout = transfers.shared_layout(operand)
    if op.atom.reads_in_place:
        return "in shared memory"
    prefer = fragment_bits(op, index) if isinstance(op.atom, atoms.TensorCoreAtom) else ()
    return f"by {_read(demand(op, index, layout), shared_layout, target, prefer)}"


def _conversion(op: transfers.Convert, source: Layout, goal: Layout, target: Target) -> str:
    size = op.element.size
    if op.scratch is None:
        shuffles = exchange.shuffle_count(source, goal, size)
        return f"within warps, by {count(shuffles, 'shuffle')}" if shuffles else "within threads"
    looped, shared_layout = _transit(op, target)
    rounds = f" in {1 << looped} rounds" if looped else ""
    if exchange.stays_within_warps(source, goal):
        waits = "no barrier"
    else:
        waits = "barriers" if looped else "a barrier"
    return (
        f"through shared memory{rounds}, with {waits};"
        f" {_write(source, shared_layout, target)}, then {_read(goal, shared_layout, target)}"
    )


def _transit(op: transfers.Convert, target: Target) -> tuple[int, SharedLayout]:
    """The bits that count its rounds, and how it lies in shared memory."""
    assert op.x.layout and op.layout and op.scratch
    ends = op.x.layout, op.layout, op.element.size
    looped = exchange.rounds(*ends, transfers.allocation(op.scratch).bytes)
    return len(looped), exchange.transit_layout(*ends, looped, target.matrix_moves)


def writes_part_words(op: Op, target: Target) -> bool:
    """Whether threads that hold many elements write them to shared memory in less than words."""
    match op:
        case transfers.Convert(x, scratch) if scratch:
            layout, shared_layout = x.layout, _transit(op, target)[1]
        case transfers.WriteShared(view):
            layout, shared_layout = op.layout, transfers.shared_layout(view)
        case _:
            return False
    if layout is None or len(layout.registers) * shared_layout.size < target.vector_bytes:
        return False
    plan = shared.plan_access(layout, shared_layout, matrices=target.matrix_moves.can_write(layout))
    return plan.instruction == "vector" and shared_layout.size << len(plan.moved) < shared.WORD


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


def _sort(op: ops.Sort, layout: Layout) -> str:
    network = sorting.network(layout, op.axis, op.count)
    shuffled = sum(step.comparison.bit in step.layout.lane for step in network.steps)
    return (
        f"{count(len(network.steps), 'step')} on keys of {sum(x.element.bits for x in op.keys)} "
        f"bits, {shuffled} by shuffles, and {count(len(network.trips), 'trip')} between warps"
    )


def _sent(op: mailbox.Send) -> str:
    shared_layout, size = transfers.shared_layout(op.view), op.view.element.size
    if op.layout:
        plan = shared.plan_access(op.part_layout(op.layout), shared_layout, matrices=False)
        size <<= len(plan.moved)
    part = Block(op.view.shape, op.view.element)
    place = "a buffer that is set aside"
    if not transfers.allocation(op.view).set_aside:
        place = "bytes that each first says are free"
    return f"{part} goes to each of {op.programs} programs by {size}-byte st.async, into {place}"


def _read(
    layout: Layout, shared_layout: SharedLayout, target: Target, prefer: Sequence[int] = ()
) -> str:
    plan = shared.plan_access(
        layout, shared_layout, matrices=target.matrix_moves.reads, prefer=prefer
    )
    return _shared_access("ld", plan, shared_layout, target)


def _write(layout: Layout, shared_layout: SharedLayout, target: Target) -> str:
    plan = shared.plan_access(layout, shared_layout, matrices=target.matrix_moves.can_write(layout))
    return _shared_access("st", plan, shared_layout, target)


def _shared_access(
    verb: str, plan: shared.SharedAccess, shared_layout: SharedLayout, target: Target
) -> str:
    size = shared_layout.size << len(plan.moved)
    if vendor(target.name) != "nvidia":  # whose banks alone are known
        return f"{size}-byte {'loads' if verb == 'ld' else 'stores'}"
    name = f"{size}-byte {verb}.shared" if plan.instruction == "vector" else verb + plan.instruction
    ways = shared.conflicts(plan, shared_layout)
    return f"{name} ({f'{ways}-way' if ways > 1 else 'no'} bank conflicts)"


def describe_barrier(barrier: ops.Barrier, before: Op | None, after: Op | None) -> str:
    if not barrier.placed:
        return "as the source asks"
    if isinstance(before, transfers.WaitCopies):
        return "so that every thread's copies have landed"
    if isinstance(after, tensor_memory.ReadTensor):
        return "so that every warp knows that the dot has finished"
    if isinstance(after, tensor_memory.TensorDot | tensor_memory.WriteTensor):
        return "to order the warps' accesses with a dot that one of them issues"
    is_global = isinstance(after, ops.Load | ops.Store | ops.Atomic | transfers.StoreAsync)
    return f"to wait for other threads' accesses to {'global' if is_global else 'shared'} memory"
