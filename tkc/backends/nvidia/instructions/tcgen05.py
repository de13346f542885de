"""Dots by `tcgen05.mma`, which one thread issues for the whole program.

A `tcgen05.commit` signals an mbarrier once all that thread's dots so far have finished. The issuer
signals its channels so. The computing warps' first one commits each dot to the next of a ring of
barriers, at which only it waits: any other warp could be lapped.
"""

from __future__ import annotations

from functools import partial
from itertools import product

from tkc.backends.nvidia import blackwell
from tkc.backends.nvidia.hardware import DOT_BARRIERS
from tkc.backends.nvidia.instructions import ptx, roles
from tkc.backends.nvidia.instructions.descriptors import Descriptors
from tkc.backends.nvidia.instructions.tensor_memory import (
    await_dot,
    buffer_address,
    dot_barrier,
    fence,
    lower_tensor_op,
)
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import channels
from tkc.ir.core import Op, Value
from tkc.ir.tensor_memory import PublishDots, TensorBuffer, TensorDot, TensorOp
from tkc.ir.types import BF16, F4E2M1, F8E4M3, F8E5M2, F16, F32, I8, I32, U8, Block
from tkc.layout.matrices import at
from tkc.layout.shared import WORD
from tkc.lower.llvm import TRUE, integer
from tkc.lower.thread import Registers

# The first bit of each field of an instruction's descriptor (PTX ISA, "Instruction descriptor").
_SUM_TYPE_BIT, _COLUMNS_BIT, _POWERS_OF_TWO_BIT, _ROWS_BIT = 4, 17, 23, 24
_TYPE_BITS, _TRANSPOSED_BITS, _SCALE_BYTE_BITS = (7, 10), (15, 16), (29, 4)  # of A and of B
_COLUMNS_UNIT, _ROWS_UNIT = 8, 16
_SUM_TYPES = {F32: 1, I32: 2}
_TYPES = {F16: 0, BF16: 1, F32: 2, F8E4M3: 0, F8E5M2: 1, I8: 1, F4E2M1: 1}  # each within its kind
_KINDS = {F16: "f16", BF16: "f16", F32: "tf32", F8E4M3: "f8f6f4", F8E5M2: "f8f6f4", I8: "i8"}
_SCALED_KINDS = {1: "mxf8f6f4", 2: "mxf4", 4: "mxf4nvf4"}  # by the scales in a row's 32 bytes


def describe(op: TensorDot) -> str:
    """Its widest instruction, for users."""
    rows, columns = blackwell.tile_rows(op.shape[0]), len(blackwell.instruction_columns(op)[0])
    element = op.formats[0] if op.scales else op.a.number
    depth = _depth(op) * op.a.element.bits // element.bits
    name = ptx.matrix_type(element).removeprefix("f4")
    return f"tcgen05.mma m{rows}n{columns}k{depth} on {'scaled ' if op.scales else ''}{name}"


def _kind(op: TensorDot) -> str:
    return _SCALED_KINDS[_scales_in_a_step(op)] if op.scales else _KINDS[op.a.number]


def _depth(op: TensorDot) -> int:
    return blackwell.Tcgen05.depth_bytes // op.a.element.size


def _scales_in_a_step(op: TensorDot) -> int:
    return op.scales[0].shape[1] * _depth(op) // op.a.shape[1]


def lower_tcgen05(t: PtxThread, op: Op) -> Registers | None:
    match op:
        case TensorDot():
            _dot(t, op)
        case channels.WaitDots():
            _wait(t, op)
        case channels.Release(channel, slot) | PublishDots(channel, slot):
            assert isinstance(channel, channels.Channel)
            barrier = roles.barrier(t, channel, t.scalar(slot), full=isinstance(op, PublishDots))
            t.b.branch(t.elect(), partial(_commit, t, barrier, channel.cluster))
        case _:
            assert isinstance(op, TensorOp)
            return lower_tensor_op(t, op)
    return None


def _dot(t: PtxThread, op: TensorDot) -> None:
    b = t.b
    if op.slot:
        fence(t, "after")
        b.branch(t.elect(), partial(_issue, t, op))
        return
    number = b.effect("i32", f"load i32, {t.dots_issued}")

    def issue_and_commit() -> None:
        _issue(t, op)
        _commit(t, dot_barrier(t, t.tensor_memory, number))

    def in_first_warp() -> None:
        await_dot(t, t.tensor_memory, back=DOT_BARRIERS)  # the last to have that barrier
        fence(t, "after")
        b.branch(t.elect(), issue_and_commit)

    b.branch(b.compare("eq", t.warp(), 0), in_first_warp)
    b.statement(f"store {b.binary('add', number, 1)}, {t.dots_issued}")
    t.has_issued = True


def _wait(t: PtxThread, op: channels.WaitDots) -> None:
    def in_first_warp() -> None:
        await_dot(t, t.tensor_memory, back=min(op.pending + 1, DOT_BARRIERS))
        fence(t, "before")

    t.b.branch(t.b.compare("eq", t.warp(), 0), in_first_warp)


def _commit(t: PtxThread, barrier: ptx.Address, programs: int = 1) -> None:
    """By the thread that issues. It signals the same barrier in so many `programs`."""
    opcode = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster"
    if programs == 1:
        ptx.emit(t.b, f"{opcode}.b64", barrier)
    else:
        receivers = integer((1 << programs) - 1, "i16")
        ptx.emit(t.b, f"{opcode}.multicast::cluster.b64", barrier, receivers)


def _issue(t: PtxThread, op: TensorDot) -> None:
    rows, cuts = blackwell.tile_rows(op.shape[0]), blackwell.instruction_columns(op)
    left = None if isinstance(op.a, TensorBuffer) else Descriptors(t, op, 0)
    right = Descriptors(t, op, 1)
    opcode = f"tcgen05.mma.cta_group::1.kind::{_kind(op)}"
    if op.scales:
        opcode += f".block_scale.scale_vec::{_scales_in_a_step(op)}X"
    common = _descriptor(op, transposed=(bool(left and left.transposed), right.transposed))
    for k in range(0, op.a.shape[1], _depth(op)):
        keeps = t.scalar(op.keeps) if op.keeps and k == 0 else TRUE
        for row, columns in product(range(0, op.shape[0], rows), cuts):
            corner = at(op.shape, row, columns.start)
            shape = rows // _ROWS_UNIT << _ROWS_BIT | len(columns) // _COLUMNS_UNIT << _COLUMNS_BIT
            picking, scales = _scales(t, op, (row, columns.start), k)
            sums = _address(t, op.acc, row, columns.start, op.slot)
            a = left.at(corner, k) if left else _address(t, op.a, row, k)
            descriptor = integer(common | shape | picking)
            ptx.emit(t.b, opcode, sums, a, right.at(corner, k), descriptor, *scales, keeps)


def _descriptor(op: TensorDot, transposed: tuple[bool, bool]) -> int:
    """What all the instructions of a dot have in common."""
    if op.scales:
        fields = (op.scales[0].element == U8) << _POWERS_OF_TWO_BIT
    else:
        fields = _SUM_TYPES[op.number] << _SUM_TYPE_BIT
    for side, element in enumerate(op.formats or (op.a.number, op.b.number)):
        fields |= _TYPES[element] << _TYPE_BITS[side]
        fields |= transposed[side] << _TRANSPOSED_BITS[side]
    return fields


def _scales(
    t: PtxThread, op: TensorDot, corner: tuple[int, int], k: int
) -> tuple[int, list[ptx.Address]]:
    """The descriptor's fields that pick the first scale out of a word, and where the words are."""
    if not op.scales:
        return 0, []
    first = k // _depth(op) * _scales_in_a_step(op)
    fields = sum(first % WORD << bit for bit in _SCALE_BYTE_BITS)
    return fields, [_address(t, x, row, first) for x, row in zip(op.scales, corner, strict=True)]


def _address(
    t: PtxThread, buffer: Value, row: int, column: int, slot: Value | None = None
) -> ptx.Address:
    assert isinstance(buffer, TensorBuffer)
    block = Block(buffer.shape, buffer.element)
    offset = blackwell.column_of(block, row, column, holds_scales=buffer.holds_scales)
    return ptx.Address(buffer_address(t, buffer, slot), offset=offset)
