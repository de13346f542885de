"""Dots by `mma.sync`, and the fragments of their operands, which `wgmma` takes too.

K is the outer loop, and an operand in shared memory is read only as each fragment is needed, so
that few are alive at once.
"""

from __future__ import annotations

from collections.abc import Callable

from tkc.analysis.demands import demand, is_block
from tkc.backends.nvidia import atoms
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import ops, transfers
from tkc.ir.core import Value
from tkc.ir.types import BF16, F16, F32
from tkc.layout import bits
from tkc.layout.matrices import at
from tkc.lower import words
from tkc.lower.dots import operand_position
from tkc.lower.llvm import Scalar, type_of, zero
from tkc.lower.shared_memory import Reader
from tkc.lower.thread import Registers

Fragment = Callable[[int, int], list[Scalar]]  # from an accumulator register and a start along K


def fragment_bits(op: ops.Dot, index: int) -> tuple[int, ...]:
    """In operand `index`, one step along K, then the bits that tell a fragment's words apart."""
    shape, per_word = op.operands[index].shape, 4 // op.operands[index].element.size
    further = _depth_at(op, 4 * per_word)
    if index == 0:
        return at(shape, 0, 1), at(shape, 8, 0), at(shape, 0, further)
    return at(shape, 1, 0), at(shape, further, 0)


def _depth_at(op: ops.Dot, k: int) -> int:
    assert isinstance(op.atom, atoms.TensorCoreAtom)
    return op.atom.depth_at(k, op.a.element.size)


def fragment_source(t: PtxThread, op: ops.Dot, index: int) -> Fragment:
    """The words of operand `index` that one instruction takes."""
    operand, layout = op.operands[index], demand(op, index, t.layout(op))
    shape, per_word = operand.shape, 4 // operand.element.size
    step, *parts = fragment_bits(op, index)
    held: Registers | Reader
    if is_block(operand):
        held = {} if operand in t.deferred else t.registers(operand, layout)
    else:  # the hardware wants a fragment in consecutive registers, so one read should bring it
        held = Reader.of(t, operand, layout, prefer=(step, *parts))

    def element(position: int) -> Scalar:
        value = (
            held[position] if bits.is_inside(shape, position) else zero(type_of(operand.element))
        )
        if operand.element == F32 and not _is_tf32(operand):
            return ptx.compute(t.b, f"cvt.{t.isa.target.tf32_rounding}.tf32.f32", "i32", value)
        return value

    def fragment(register: int, k: int) -> list[Scalar]:
        first = operand_position(op, index, register, _depth_at(op, k))
        if (found := made.get(first)) is None:
            positions = [
                first | part | i * step for part in bits.span(parts) for i in range(per_word)
            ]
            if isinstance(held, dict) and operand in t.deferred:
                inside = [each for each in positions if bits.is_inside(shape, each)]
                held.update(zip(inside, t.fetch(operand, layout, inside), strict=True))
            found = made[first] = words.pack(t.b, [element(position) for position in positions])
        return found

    made: dict[int, list[Scalar]] = {}
    return fragment


def _is_tf32(operand: Value) -> bool:
    """Whether it was widened from a float with no more bits of mantissa."""
    while isinstance(operand, transfers.Convert | ops.Permute):
        operand = operand.x
    return isinstance(operand, ops.Cast) and operand.x.element in (F16, BF16)


def mma(t: PtxThread, op: ops.Dot) -> Registers:
    acc = t.registers(op.acc, t.layout(op))
    left, right = fragment_source(t, op, 0), fragment_source(t, op, 1)
    depth = atoms.FRAGMENT_DEPTH_BYTES // op.a.element.size
    total, operand = "f32" if op.element == F32 else "s32", ptx.matrix_type(op.a.number)
    opcode = f"mma.sync.aligned.m16n8k{depth}.row.col.{total}.{operand}.{operand}.{total}"
    corners = (at(op.shape, 0, 1), at(op.shape, 8, 0))
    type = acc[0].type
    for k in range(0, op.a.shape[-1], depth):
        for first in [register for register in acc if not register & sum(corners)]:
            registers = [first | corner for corner in bits.span(corners)]
            before = [acc.get(register, zero(type)) for register in registers]
            operands = [ptx.Out(type)] * 4, left(first, k), right(first, k), before
            after = ptx.emit(t.b, opcode, *operands)
            acc.update((r, value) for r, value in zip(registers, after, strict=True) if r in acc)
    return acc
