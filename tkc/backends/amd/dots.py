"""Dots by MFMA or WMMA.

K is the outer loop, and an operand in shared memory is read only as each fragment is needed, so
that few are alive at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from tkc.analysis.demands import demand, is_block
from tkc.backends.amd.atoms import MatrixCoreAtom, Wmma
from tkc.ir import ops
from tkc.layout.matrices import Side, at
from tkc.lower import words
from tkc.lower.dots import operand_position
from tkc.lower.llvm import FALSE, TRUE, Function, Scalar, integer, zero
from tkc.lower.shared_memory import Reader
from tkc.lower.thread import Registers, Thread


def matrix_dot(t: Thread, op: ops.Dot) -> Registers:
    assert isinstance(op.atom, MatrixCoreAtom)
    b, acc = t.b, t.registers(op.acc, t.layout(op))
    sources, type = [_source(t, op, side) for side in Side], acc[0].type
    run = [at(op.shape, 0, column) for column in range(op.atom.held)]
    firsts = [register for register in acc if not register & run[-1]]
    sums = {x: words.vector(b, [acc.get(x | each, zero(type)) for each in run]) for x in firsts}

    def fragment(side: Side, register: int, depths: Sequence[int], type: str) -> Scalar:
        values = [sources[side][operand_position(op, side, register, k)] for k in depths]
        packed = words.pack(b, values)
        return b.bitcast(words.vector(b, packed) if len(packed) > 1 else packed[0], type)

    for instruction, depths in op.atom.steps(demand(op, Side.LEFT, t.layout(op)), op.a.number):
        for first in firsts:
            left, right = (fragment(side, first, depths, instruction.type) for side in Side)
            operands = _operands(op, right, left, sums[first])
            name = f"llvm.amdgcn.{instruction.intrinsic}"
            sums[first] = b.call(sums[first].type, name, *operands, pure=False)
    result = {
        first | each: value
        for first in firsts
        for each, value in zip(run, words.elements(b, sums[first], type, len(run)), strict=True)
    }
    if isinstance(op.atom, Wmma):
        for first in firsts:
            _pin(b, result[first])
    return {register: result[register] for register in acc}


def _pin(b: Function, value: Scalar) -> None:
    """Keep the WMMAs that make `value` here, where every lane runs them.

    LLVM would sink them into the branch of a masked store, whose idle lanes give no operands.
    """
    b.statement(f'call void asm sideeffect "", "v"({value})')


def _source(t: Thread, op: ops.Dot, side: Side) -> Registers | Reader:
    operand, layout = op.operands[side], demand(op, side, t.layout(op))
    return t.registers(operand, layout) if is_block(operand) else Reader.of(t, operand, layout)


def _operands(op: ops.Dot, first: Scalar, second: Scalar, total: Scalar) -> list[Scalar]:
    if not isinstance(op.atom, Wmma):
        return [first, second, total, *[integer(0)] * 3]  # no lanes are broadcast or swizzled
    if op.element.is_float:
        return [first, second, total]
    is_signed, saturates = TRUE, FALSE
    return [is_signed, first, is_signed, second, total, saturates]
