"""Evaluate pointwise ops, in any layout and for any of its registers.

A block that was given no layout is a function of its coordinates. It is computed where it is used,
for just the registers that are asked for, and remembered for as long as that point dominates. So is
what comes of a deferred read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.analysis.demands import demand, inverse
from tkc.ir import ops, transfers
from tkc.ir.core import Op, Value
from tkc.ir.types import BF16, F16
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.lower import arithmetic, concatenation, packing, shared_memory, tiles
from tkc.lower.llvm import FALSE, TRUE, Scalar
from tkc.lower.thread import Thread


class _Request(NamedTuple):
    value: Value
    layout: Layout
    registers: tuple[int, ...]


def fetch(t: Thread, value: Value, layout: Layout, registers: Sequence[int]) -> list[Scalar]:
    """These registers of `value`, which must have `layout` or none."""
    goal = _Request(value, layout, tuple(registers))
    pending = [goal]
    while pending:  # not recursive, since a chain may be thousands of ops long
        request = pending[-1]
        if _lookup(t, request) is not None:
            pending.pop()
        elif missing := [need for need in _needs(t, request) if _lookup(t, need) is None]:
            pending += missing
        else:
            t.b.remember(request, evaluate(t, *request))
    return _lookup(t, goal) or []


def _lookup(t: Thread, request: _Request) -> list[Scalar] | None:
    value, layout, registers = request
    if not value.shape:
        return [t.scalar(value)] * len(registers)
    if value.layout is None or value in t.deferred:
        found: list[Scalar] | None = t.b.recall(request)
        return found
    if value.layout != layout:
        raise value.error(f"has the layout {value.layout}, but is needed in {layout}")
    held = t.values[value]
    return [held[register] for register in registers]


def _source_registers(t: Thread, op: Op, registers: Sequence[int]) -> Sequence[int]:
    """For each register of the result, the one of the operands that it comes from."""
    match op:
        case ops.Broadcast(x):
            bases = bits.projection(op.shape, x.shape)
        case ops.Permute(_, order):
            bases = bits.permutation(op.shape, inverse(order))
        case ops.Join():
            return [register >> 1 for register in registers]
        case ops.Split(_, half):
            return [2 * register + half for register in registers]
        case ops.Slice(x, starts):
            bases, corner = bits.projection(op.shape, x.shape), bits.position_of(x.shape, starts)
            return [corner | bits.apply(bases, register) for register in registers]
        case ops.Unpack():
            return [register // op.parts for register in registers]
        case ops.Pack():  # each comes from several
            return [register * op.parts + i for register in registers for i in range(op.parts)]
        case ops.Compare() | ops.InBounds():  # where it is constant, one element answers for all
            alike = bits.position_of(op.shape, (axis.constant - 1 for axis in t.known.of(op).axes))
            return [register & ~alike for register in registers]
        case _:
            return registers
    return [bits.apply(bases, register) for register in registers]


def _needs(t: Thread, request: _Request) -> list[_Request]:
    op, layout, registers = request
    if isinstance(op, ops.Tile | ops.InBounds | transfers.ReadShared) or _settled(t, op):
        return []
    if op in t.readers:
        return []
    if isinstance(op, ops.Cat):
        return [_Request(*need) for need in concatenation.needs(op, layout, registers)]
    distinct = tuple(dict.fromkeys(_source_registers(t, op, registers)))
    return [_Request(x, demand(op, i, layout), distinct) for i, x in enumerate(op.operands)]


def _settled(t: Thread, op: Op) -> Scalar | None:
    """The result of a comparison that the ranges of its operands decide."""
    if not isinstance(op, ops.Compare) or (holds := t.known.of(op).value) is None:
        return None
    return TRUE if holds else FALSE


def evaluate(t: Thread, op: Op, layout: Layout, registers: tuple[int, ...]) -> list[Scalar]:
    makes_halves = op.element in (F16, BF16) and isinstance(op, ops.Elementwise | ops.Join)
    if not (makes_halves and t.isa.pairs_halves and t.pairing.bit(op) & layout.register_mask):
        return _evaluate(t, op, layout, registers)
    in_pairs = t.pairing.in_pairs(op, layout, registers)
    values = _evaluate(t, op, layout, in_pairs)
    if isinstance(op, ops.Bitcast | ops.Join):
        from tkc.lower.pairs import merge_moves  # few kernels need it

        values = merge_moves(t, values)
    made = dict(zip(in_pairs, values, strict=True))
    return [made[register] for register in registers]


def _evaluate(t: Thread, op: Op, layout: Layout, registers: tuple[int, ...]) -> list[Scalar]:
    if settled := _settled(t, op):
        return [settled] * len(registers)
    if op in t.readers:
        return t.readers[op](registers)
    match op:
        case ops.Arange():
            return [t.coordinate(layout, 0, register) for register in registers]
        case ops.Tile():
            return tiles.addresses(t, op, layout, registers)
        case ops.InBounds(ops.Tile() as tile):
            return tiles.in_bounds(t, tile, layout, _source_registers(t, op, registers))
        case transfers.ReadShared(view):
            return list(shared_memory.Reader.of(t, view, layout).some(registers).values())
        case ops.Cat():
            return concatenation.cat(t, op, layout, registers)
    sources = _source_registers(t, op, registers)
    operands = []
    for need in _needs(t, _Request(op, layout, registers)):
        found = dict(zip(need.registers, fetch(t, *need), strict=True))
        operands.append([found[source] for source in sources])
    match op:
        case ops.Elementwise():
            return arithmetic.elementwise(t, op, operands)
        case ops.Unpack():
            return packing.unpack(t, op, layout, registers, operands[0])
        case ops.Pack():
            return packing.pack(t, op, operands[0])
        case ops.Join():
            by_thread = t.has_bit(layout.thread.index(1)) if 1 in layout.thread else FALSE
            rows = zip(registers, *operands, strict=True)
            return [
                t.b.select(TRUE if register & 1 else by_thread, b, a) for register, a, b in rows
            ]
    return operands[0]
