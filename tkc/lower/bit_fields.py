"""Trace each bit of a scalar back to the register that it was cut from.

Unpacking is written in many ways, but shifts, masks and ors only ever move fields of bits:

    ((w >> 4) & 15) | 0x4300        ones 0x4300; `w`, moved by -4, in the mask 0x000F

Knowing that, `pairs` can make the same moves for two elements at once. A shift by a run-time amount
is followed too if that amount is known to be small, as it is where lanes take the fields of a word
in turn. A bit that cannot be traced is a field of the scalar itself, so every answer is true.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tkc.layout import bits
from tkc.lower.llvm import Function, Scalar, width

WORD_BITS = 32
_FURTHEST = 16  # instructions to look back; a hash goes on for thousands


class Source(NamedTuple):
    """`word`, shifted right by `amount` if there is one. No move takes a bit from past its end."""

    word: Scalar
    amount: Fields | None = None


class Move(NamedTuple):
    """`source << shift & mask`. A negative shift goes right."""

    source: Source
    shift: int
    mask: int


class Fields(NamedTuple):
    """The XOR of `ones` and the moves, whose masks do not overlap."""

    moves: tuple[Move, ...] = ()
    ones: int = 0

    @property
    def possible(self) -> int:
        """The bits that may be set, and so also a bound on the value."""
        return self.ones | sum(move.mask for move in self.moves)

    def masked(self, mask: int) -> Fields:
        moves = (move._replace(mask=move.mask & mask) for move in self.moves if move.mask & mask)
        return Fields(tuple(moves), self.ones & mask)

    def shifted(self, shift: int) -> Fields:
        kept = self.masked(-1 << -shift) if shift < 0 else self
        moves = (Move(x.source, x.shift + shift, shifted(x.mask, shift)) for x in kept.moves)
        return Fields(tuple(moves), shifted(kept.ones, shift))

    def flipped(self, mask: int) -> Fields:
        return Fields(self.moves, self.ones ^ mask)


def shifted(number: int, shift: int) -> int:
    return number << shift if shift >= 0 else number >> -shift


def low_bits(count: int) -> int:
    return (1 << max(count, 0)) - 1


def union(parts: Iterable[Fields]) -> Fields:
    """Of parts that have no possible bit in common. Fields that move alike become one."""
    masks: dict[tuple[Source, int], int] = {}
    ones = 0
    for part in parts:
        ones |= part.ones
        for source, shift, mask in part.moves:
            masks[source, shift] = masks.get((source, shift), 0) | mask
    moves = (Move(source, shift, mask) for (source, shift), mask in masks.items())
    return Fields(tuple(sorted(moves, key=lambda move: bits.lowest_bit(move.mask))), ones)


def trace(b: Function, x: Scalar, reach: int = _FURTHEST) -> Fields:
    """`x` may have any type that fits a word."""
    if x.known is not None:
        return Fields((), x.known)
    if (found := b.recall(("fields", x))) is None:
        opcode, operands = b.definition(x)
        is_traceable = reach > 0 and opcode in _TRACEABLE
        if not is_traceable or width(operands[0].type) > WORD_BITS:
            return _own(x)
        traced = [trace(b, operand, reach - 1) for operand in operands]
        found = b.remember(("fields", x), _made(b, x, traced).masked(low_bits(width(x.type))))
    assert isinstance(found, Fields)
    return found


_SHIFTS = ("shl", "lshr", "ashr")
_TRACEABLE = {
    "bitcast", "zext", "sext", "trunc", "extractelement", "freeze",
    "and", "or", "xor", "add", "mul", *_SHIFTS,
}  # fmt: skip


def _own(x: Scalar, mask: int = -1) -> Fields:
    return Fields((Move(Source(x), 0, low_bits(width(x.type))),)).masked(mask)


def _made(b: Function, x: Scalar, traced: list[Fields]) -> Fields:
    opcode, operands = b.definition(x)
    size, first = width(operands[0].type), traced[0]
    is_never_negative = first.possible >> size - 1 == 0
    match opcode, traced[1:]:
        case "bitcast" | "zext" | "trunc", _:
            return first
        case "sext", _:
            return first if is_never_negative else union([first, _own(x, -1 << size)])
        case "extractelement", [Fields((), index)]:
            return first.shifted(-index * width(x.type))
        case "freeze", _:  # of a shift, which it keeps from being poison if that goes too far
            shift, shift_operands = b.definition(operands[0])
            if shift in _SHIFTS and trace(b, shift_operands[1]).possible < size:
                return first
        case "and", [Fields((), mask)]:
            return first.masked(mask)
        case "or", [Fields((), mask)]:
            return first.masked(~mask).flipped(mask)
        case "xor", [Fields((), mask)]:
            return first.flipped(mask)
        case "or" | "xor" | "add", [second] if not first.possible & second.possible:
            return union([first, second])
        case "add", [second]:
            return _own(x, low_bits((first.possible + second.possible).bit_length()))
        case "mul", [Fields((), factor)] if factor.bit_count() == 1:
            return first.shifted(bits.log2(factor))
        case "shl", [Fields((), amount)] if amount < size:
            return first.shifted(amount)
        case "lshr" | "ashr", [amount] if amount.possible < size:
            is_logical = opcode == "lshr" or is_never_negative
            return _shifted_right(x, operands[0], first, amount, is_logical=is_logical)
    return _own(x)


def _shifted_right(
    result: Scalar, x: Scalar, fields: Fields, amount: Fields, *, is_logical: bool
) -> Fields:
    size = width(x.type)
    if not amount.moves:
        moved = fields.shifted(-amount.ones)
        return moved if is_logical else union([moved, _own(result, -1 << size - amount.ones)])
    varying = amount.masked(sum(move.mask for move in amount.moves))
    match fields:
        case Fields([Move(Source(word, None), shift, mask)], 0) if mask & mask + 1 == 0:
            size = mask.bit_length()
        case _:
            word, shift = x, 0
    inside = low_bits(size - amount.possible)
    shift -= amount.ones - varying.ones
    moved = Fields((Move(Source(word, varying), shift, -1),)).masked(inside)
    return union([moved, _own(result, ~inside)])
