"""In which layout an op needs its operands, given the layout in which it works."""

from __future__ import annotations

from tkc.ir import ops
from tkc.ir.core import Op, Value
from tkc.ir.types import Block
from tkc.layout.distributed import Layout
from tkc.layout.matrices import Side

# Pure functions of their operands' elements. If those need no layout, neither do these.
POINTWISE = (
    ops.Elementwise,
    ops.Arange,
    ops.Splat,
    ops.Broadcast,
    ops.Reshape,
    ops.Permute,
    ops.Join,
    ops.Split,
    ops.Slice,
    ops.Cat,
    ops.Unpack,
    ops.Pack,
    ops.Tile,
    ops.InBounds,
)


def is_block(value: Value) -> bool:
    """Whether `value` is spread over threads: neither a scalar nor in shared memory."""
    return isinstance(value.type, Block) and bool(value.shape)


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def demand(op: Op, index: int, layout: Layout) -> Layout:
    """The layout of operand `index`, a block."""
    match op:
        case ops.Broadcast(x):
            return layout.projected(x.shape)
        case ops.Reshape(x):
            return layout.reshaped(x.shape)
        case ops.Permute(_, order):
            return layout.permuted(inverse(order))
        case ops.Join():
            return layout.without(len(layout.shape) - 1)
        case ops.Split():
            return layout.paired()
        case ops.Slice() | ops.Cat():  # both are aligned by now
            return layout.projected(op.operands[index].shape)
        case ops.Unpack():
            return layout.packed(op.parts)
        case ops.Pack():
            return layout.unpacked(op.parts)
        case ops.Dot(atom=atom) if index <= Side.RIGHT:
            operand = op.operands[index]
            return atom.operand_layout(layout, operand.shape, operand.element.size, Side(index))
        case ops.Dot(atom=atom) if index >= len(op.operands) - len(op.scales):
            return atom.scale_layout(layout, op.operands[index].shape)
    return layout


def follow(op: Op, operand: Layout) -> Layout | None:
    """The one layout in which `op` would take an operand as it lies, if there is just one."""
    match op:
        case ops.Broadcast() | ops.Dot():
            return None
        case ops.Reshape(_, shape):
            return operand.reshaped(shape)
        case ops.Permute(_, order):
            return operand.permuted(order)
        case ops.Join():
            return operand.paired()
        case ops.Split():
            return operand.without(len(operand.shape) - 1) if operand.register_mask & 1 else None
        case ops.Slice():
            kept = operand.projected(op.shape)
            return kept if kept.copies_mask == operand.copies_mask else None
        case ops.Cat():
            return operand.projected(op.shape)
        case ops.Unpack():
            return operand.unpacked(op.parts)
        case ops.Pack():
            is_whole = operand.vector_width(len(operand.shape) - 1) >= op.parts
            return operand.packed(op.parts) if is_whole else None
    return operand
