"""Bitcasts between widths. Those that keep whole bytes in one thread only rename registers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tkc.ir import ops
from tkc.layout.distributed import Layout
from tkc.lower import words
from tkc.lower.llvm import Scalar, type_of
from tkc.lower.thread import Thread


def unpack(
    t: Thread, op: ops.Unpack, layout: Layout, registers: Sequence[int], wholes: Sequence[Scalar]
) -> list[Scalar]:
    """Each register is a part of its own one of `wholes`. Which part may depend on the thread."""
    b, type, bits = t.b, type_of(op.to), op.to.bits
    word = f"i{max(op.x.element.bits, 32)}"
    first_bit = t.linear([base % op.parts * bits for base in layout.thread])

    @cache
    def elements(whole: Scalar) -> list[Scalar]:
        return words.elements(b, b.bitcast(whole, f"<{op.parts} x {type}>"), type, op.parts)

    def part(whole: Scalar, index: int) -> Scalar:
        if first_bit.known == 0 and not op.to.is_nibble and words.has_vectors(b, type):
            return elements(whole)[index]
        raw = b.resize(b.bitcast(whole, f"i{op.x.element.bits}"), word)
        moved = b.binary("lshr", b.binary("lshr", raw, b.resize(first_bit, word)), index * bits)
        return b.binary("and", b.resize(moved, type), (1 << bits) - 1)

    return [part(whole, r % op.parts) for whole, r in zip(wholes, registers, strict=True)]


def pack(t: Thread, op: ops.Pack, parts: Sequence[Scalar]) -> list[Scalar]:
    b, count = t.b, op.parts
    if op.x.element.is_nibble:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [b.binary("or", low, b.binary("shl", high, 4)) for low, high in pairs]
        count //= 2
    if count == 1:
        return list(parts)
    groups = (parts[first : first + count] for first in range(0, len(parts), count))
    return [words.joined(b, group, type_of(op.to)) for group in groups]
