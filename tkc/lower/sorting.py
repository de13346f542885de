"""Sorts, by the network that `layout.sorting` plans."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.ir import ops
from tkc.ir.core import Value
from tkc.layout import bits, sorting
from tkc.layout.distributed import Layout
from tkc.lower import exchange
from tkc.lower.llvm import FALSE, TRUE, Function, Scalar, integer, type_of
from tkc.lower.thread import Registers, Thread

_Key = Sequence[Scalar]  # one element of each input


def sort(t: Thread, op: ops.Sort) -> list[Registers]:
    network = sorting.network(t.layout(op), op.axis, op.count)
    blocks = [_entering(t, op, x, network) for x in op.keys]
    for step in network.steps:
        if step.crosses_warps:
            assert op.scratch
            if step is not network.trips[0]:
                t.barrier()  # the last trip's reads
            blocks = exchange.between_warps(t, blocks, step.before, step.layout, op.scratch)
        elif step.before != step.layout:
            blocks = [exchange.within_warps(t, x, step.before, step.layout) for x in blocks]
        keys = _compared(t, step, {r: [x[r] for x in blocks] for r in step.layout.registers})
        blocks = [{r: key[part] for r, key in keys.items()} for part in range(len(blocks))]
    return [{r: block[r] for r in network.result.registers} for block in blocks]


def _entering(t: Thread, op: ops.Sort, x: Value, network: sorting.Network) -> Registers:
    """Padding becomes the greatest key. An element that ties with it has the same bits."""
    held, greatest = t.registers(x, t.layout(op)), integer(-1, type_of(x.element))
    result = {}
    for register in network.padded.registers:
        is_element = t.is_below(network.padded, op.axis, register, x.shape[op.axis])
        key = t.b.select(is_element, held.get(register, greatest), greatest)
        result[bits.apply(network.renaming, register)] = key
    return result


def _compared(t: Thread, step: sorting.Step, keys: dict[int, _Key]) -> dict[int, _Key]:
    b, layout, (bit, falls, halves) = t.b, step.layout, step.comparison
    result = {}
    for register, own in keys.items():
        if register & bit:
            continue
        reverses = _has_bit(t, layout, register, falls)
        if bit in layout.lane:
            other: _Key = [t.shuffle("xor", part, 1 << layout.lane.index(bit)) for part in own]
            if not halves:  # the upper lane keeps what would come second
                reverses = b.binary("xor", reverses, _has_bit(t, layout, register, bit))
        else:
            other = keys[register | bit]
        first, second = _ordered(b, own, other, reverses)
        result[bits.remove(register, bit) if halves else register] = first
        if not halves and bit not in layout.lane:
            result[register | bit] = second
    return result


def _has_bit(t: Thread, layout: Layout, register: int, bit: int) -> Scalar:
    """Whether the position that this thread holds in `register` has `bit`."""
    if bit and bit in layout.thread:
        return t.has_bit(layout.thread.index(bit))
    return TRUE if register & bit else FALSE


def _ordered(b: Function, x: _Key, y: _Key, reverses: Scalar) -> tuple[_Key, _Key]:
    """The lesser key and then the greater, unless the order `reverses`."""
    if len(x) == 1 and x[0].type == "i32" and reverses.known is not None:
        lesser, greater = ([b.intrinsic(name, x[0], y[0])] for name in ("umin", "umax"))
        return (greater, lesser) if reverses.known else (lesser, greater)
    is_less = b.compare("ult", x[-1], y[-1])
    for p, q in zip(x[-2::-1], y[-2::-1], strict=True):
        is_less = b.any(b.compare("ult", p, q), b.all(b.compare("eq", p, q), is_less))
    stays, pairs = b.binary("xor", is_less, reverses), list(zip(x, y, strict=True))
    return [b.select(stays, p, q) for p, q in pairs], [b.select(stays, q, p) for p, q in pairs]
