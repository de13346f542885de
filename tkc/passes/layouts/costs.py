"""What a layout costs an op, and what changing it costs, in rough issue slots per warp."""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.vectorization import Width
from tkc.ir import ops, transfers
from tkc.ir.core import Op
from tkc.ir.target import Target
from tkc.layout import bits, exchange, shared, sorting
from tkc.layout.distributed import Layout

SECTOR = 32  # bytes that global memory moves at a time
_BARRIER = 20
_SHUFFLE = 4


def conversion_cost(source: Layout, goal: Layout, size: int) -> float:
    if source == goal:
        return 0
    shuffles = exchange.shuffle_count(source, goal, size)
    if shuffles is not None:
        return len(goal.registers) + _SHUFFLE * shuffles
    # Unless some neighbours share a thread in both layouts, one side's accesses are narrow.
    common = source.register_mask & goal.register_mask
    neighbours = any(bit & common for bit in bits.strides(source.shape))
    words = (len(source.registers) + len(goal.registers)) * size / shared.WORD
    return (
        10
        + (2 if neighbours else 3) * words
        + (0 if exchange.stays_within_warps(source, goal) else _BARRIER)
    )


def is_read_again(value: Op, source: Layout, goal: Layout, target: Target) -> bool:
    """Whether `value` lies in shared memory, and reading it as `goal` beats converting it."""
    if not isinstance(value, transfers.ReadShared) or source == goal:
        return False
    return work_cost(value, goal, target) < conversion_cost(source, goal, value.element.size)


def access_cost(wide: Width, size: int, layout: Layout) -> float:
    """Instructions, and the cache lines and sectors that each touches."""
    vector = wide.vector(layout)
    spread = 2 * pieces(wide, size, layout, shared.LINE) + pieces(wide, size, layout, SECTOR) / 2
    # With no known contiguous axis, neighbours along the last one are only a guess.
    return len(layout.registers) / vector * (4 + spread * (1 if wide.coalesces else 0.25))


def pieces(wide: Width, size: int, layout: Layout, length: int) -> int:
    """How many aligned pieces of `length` bytes one instruction of a warp touches."""
    steps = (bits.coordinate(layout.shape, wide.axis, base) for base in layout.lane if base)
    return 1 << sum(not 0 < step * size < length for step in steps)


def work_cost(op: Op, layout: Layout, target: Target) -> float:
    registers = len(layout.registers)
    match op:
        case ops.Scan(_, axis):
            return _scan_cost(layout, axis)
        case ops.Sort(keys, axis, count):
            size = sum(key.element.size for key in keys)
            return sum(_step_cost(x, size) for x in sorting.network(layout, axis, count).steps)
        case ops.Reduce(_, axis):
            along = bits.field(layout.shape, axis)
            lanes, warps = (
                sum(bool(b & along) for b in part) for part in (layout.lane, layout.warp)
            )
            rows = len(layout.without(axis).registers)
            return registers + rows * _SHUFFLE * (lanes + 2 * warps) + (_BARRIER if warps else 0)
        case transfers.ReadShared(view) | transfers.WriteShared(view):
            shared_layout = transfers.shared_layout(view)
            matrices = isinstance(op, transfers.ReadShared) and target.matrix_moves.reads
            plan = shared.plan_access(layout, shared_layout, matrices=matrices)
            if target.reads_by_lane and isinstance(op, transfers.WriteShared):
                plan = replace(plan, phase=())  # its conflicts will be swizzled away
            return shared.access_cost(plan, layout, shared_layout)
        case ops.Broadcast() | ops.Reshape() | ops.Permute() | ops.Split() | ops.Join():
            return 0
        case ops.Slice() | ops.Cat() | ops.Unpack() | ops.Pack():
            return 0
    return registers


def _step_cost(step: sorting.Step, size: int) -> float:
    words = len(step.layout.registers) * size / shared.WORD
    each = 1 + _SHUFFLE if step.comparison.bit in step.layout.lane else 1
    return conversion_cost(step.before, step.layout, size) + words * each


def _scan_cost(layout: Layout, axis: int) -> float:
    """It goes in order, so every register that is left when it gets to other threads must cross."""
    cost = 0
    while layout.shape[axis] > 1:
        if bit := exchange.next_scanned_bit(layout, axis):
            cost += len(layout.registers) * (2 * _SHUFFLE if bit in layout.lane else 1)
            layout = layout.halved(axis, bit)
        else:
            meeting = exchange.meeting(layout, axis, ordered=True)
            assert meeting
            layout = meeting.goal
            cost += _BARRIER + 2 * len(layout.registers)
    return cost
