"""An aligned `Cat`. Its top bit picks the operand: by register, or else by thread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tkc.analysis.demands import demand
from tkc.ir import ops
from tkc.ir.core import Value
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.lower.llvm import Scalar
from tkc.lower.thread import Thread


def needs(
    op: ops.Cat, layout: Layout, registers: Sequence[int]
) -> Iterator[tuple[Value, Layout, tuple[int, ...]]]:
    """What is fetched of each operand."""
    for index, operand in enumerate(op.operands):
        if sources := _sources(op, index, layout, registers):
            yield operand, demand(op, index, layout), tuple(sources.values())


def cat(t: Thread, op: ops.Cat, layout: Layout, registers: Sequence[int]) -> list[Scalar]:
    found: dict[int, Scalar] = {}
    for index, operand in enumerate(op.operands):
        if not (sources := _sources(op, index, layout, registers)):
            continue
        values = t.fetch(operand, demand(op, index, layout), tuple(sources.values()))
        for register, value in zip(sources, values, strict=True):
            if register in found:
                is_second = t.has_bit(layout.thread.index(_top_bit(op)))
                value = t.b.select(is_second, value, found[register])
            found[register] = value
    return [found[register] for register in registers]


def _top_bit(op: ops.Cat) -> int:
    return op.a.shape[op.axis] * bits.strides(op.shape)[op.axis]


def _sources(op: ops.Cat, index: int, layout: Layout, registers: Sequence[int]) -> dict[int, int]:
    """For each of `registers` that some thread takes from operand `index`, the one it takes."""
    top, shape = _top_bit(op), op.operands[index].shape
    bases = bits.projection(op.shape, shape)
    return {
        register: bits.apply(bases, register & ~top)
        for register in registers
        if top in layout.thread or bool(register & top) == bool(index)
        if bits.coordinate(op.shape, op.axis, register & ~top) < shape[op.axis]
    }
