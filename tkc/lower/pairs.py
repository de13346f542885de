"""Make 16-bit floats two at a time, in the words in which they will be used.

Arithmetic takes a pair in one instruction, and so does moving a field of bits, once the two fields
lie 16 bits apart in one word. For the nibbles at bits 8 and 12 of `w`, as `128 + nibble` in `bf16`:

    both = pick_bytes(w, w >> 4, 0x5511)        the shift serves the word's other bytes too
    pair = both & 0x000F000F ^ 0x43004300       one instruction

A narrow float's sign moves further than its other bits. Picking can extend a byte's sign, and then
one move takes them all.

Which two elements make a pair is up to whatever reads the words in the end, such as a dot.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.layout import bits
from tkc.lower import words
from tkc.lower.bit_fields import WORD_BITS, Fields, Move, Source, shifted, trace, union
from tkc.lower.llvm import Scalar, integer, width
from tkc.lower.thread import Thread

HALF_BITS = WORD_BITS // 2
_HALF = (1 << HALF_BITS) - 1
_BYTE_SIGN = 7
_SIGN_OF = 8  # added to a byte's number, it picks copies of that byte's top bit


def merge_moves(t: Thread, halves: Sequence[Scalar]) -> list[Scalar]:
    """`halves` again. Neighbours that were put together from bits are now made as one word."""
    merged = list(halves)
    for first in range(0, len(halves) - 1, 2):
        low, high = (trace(t.b, half) for half in halves[first : first + 2])
        if not (_is_whole(low) and _is_whole(high)):
            vector = pair(t, low, high, halves[0].type)
            merged[first : first + 2] = words.elements(t.b, vector, halves[0].type, 2)
    return merged


def _is_whole(half: Fields) -> bool:
    match half:
        case Fields([Move(Source(_, None), shift, mask)], 0):
            return mask == _HALF and shift % HALF_BITS == 0
    return not half.moves


def pair(t: Thread, low: Fields, high: Fields, type: str) -> Scalar:
    """A vector of two halves of `type`."""
    direct = union([low, high.shifted(HALF_BITS)])
    ways = _gathers(low, high)
    if ways and _gather_cost(best := min(ways, key=_gather_cost)) < _cost(direct):
        word = _gathered(t, *best)
    else:
        word = _word(t, direct)
    return t.b.bitcast(word, f"<2 x {type}>")


def _cost(fields: Fields) -> float:
    """A shift by a run-time amount serves all of a word's fields."""
    shifts = sum(move.shift != 0 for move in fields.moves)
    return len(fields.moves) + shifts + len({x.source for x in fields.moves if x.source.amount}) / 2


def _word(t: Thread, fields: Fields) -> Scalar:
    word = integer(fields.ones)
    for source, shift, mask in fields.moves:
        word = t.isa.xor_masked(word, _shift(t, _source_word(t, source), shift), mask)
    return word


def _source_word(t: Thread, source: Source) -> Scalar:
    b = t.b
    word = b.resize(b.bitcast(source.word, f"i{width(source.word.type)}"), "i32")
    return b.binary("lshr", word, _word(t, source.amount)) if source.amount else word


def _shift(t: Thread, word: Scalar, shift: int) -> Scalar:
    return t.b.binary("shl" if shift > 0 else "lshr", word, abs(shift))


class _Gather(NamedTuple):
    """How the bits that one half needs get into 16 bits of their own: a shift, then whole bytes."""

    half: Fields
    shift: int  # in all
    extends_sign: bool = False  # whether the bits land in the low byte, whose sign fills the other

    @property
    def source(self) -> Source:
        return self.half.moves[0].source

    @property
    def needed(self) -> int:
        """The bits of the source."""
        needed = 0
        for move in self.half.moves:
            needed |= shifted(move.mask, -move.shift)
        return needed

    @property
    def nudge(self) -> int:
        """The part of the shift that comes first. It keeps the lowest needed bit in its byte."""
        lowest = bits.log2(bits.lowest_bit(self.needed))
        return (lowest + self.shift) % 8 - lowest % 8

    @property
    def picks_late(self) -> bool:
        """Whether the source's run-time shift is by whole bytes, and can be left to the picking."""
        return self.source.amount is not None and self.source.amount.possible % 8 == 0

    @property
    def bytes(self) -> tuple[int, int]:
        """Those of the nudged word that make the half. One that is not needed repeats the other."""
        landed, first = shifted(self.needed, self.shift), (self.nudge - self.shift) // 8
        if self.extends_sign:
            return first, first + _SIGN_OF
        return first + (landed & 0xFF == 0), first + (landed > 0xFF)

    @property
    def is_possible(self) -> bool:
        landed = shifted(self.needed, self.shift)
        late = self.source.amount.possible if self.source.amount and self.picks_late else 0
        stays_in_word = self.needed.bit_length() + self.nudge + late <= WORD_BITS
        return stays_in_word and landed <= _HALF and shifted(landed, -self.shift) == self.needed

    def rest(self, word: Scalar, start: int) -> Fields:
        """The half at bit `start`, as moves from the `word` that it was gathered into."""
        moves = [Move(Source(word), x.shift - self.shift, x.mask << start) for x in self.half.moves]
        if self.extends_sign:
            body, sign = moves
            moves = [body._replace(mask=body.mask | sign.mask)]
        return Fields(tuple(moves), self.half.ones << start)


def _extending_sign(half: Fields) -> _Gather | None:
    """If `half` is a field, and one bit from just above it in the source that moves further."""
    if len(half.moves) != 2 or half.moves[1].mask.bit_count() > 1:
        return None
    body, sign = half.moves
    shift = _BYTE_SIGN - (bits.log2(sign.mask) - sign.shift)
    is_below_sign = shifted(body.mask, shift - body.shift) < 1 << _BYTE_SIGN
    reaches_sign = 0 < sign.shift - body.shift < HALF_BITS - _BYTE_SIGN
    return _Gather(half, shift, extends_sign=True) if is_below_sign and reaches_sign else None


def _gathers(low: Fields, high: Fields) -> list[tuple[_Gather, _Gather]]:
    """Each puts one move of each half in its place already, or extends their signs."""
    if any(len({move.source for move in half.moves}) != 1 for half in (low, high)):
        return []
    moves = zip(low.moves, high.moves, strict=False)
    ways = [(_Gather(low, first.shift), _Gather(high, second.shift)) for first, second in moves]
    if (first := _extending_sign(low)) and (second := _extending_sign(high)):
        ways.append((first, second))
    return [both for both in ways if all(gather.is_possible for gather in both)]


def _gather_cost(both: tuple[_Gather, _Gather]) -> float:
    """A nudge is likely to serve other bytes too."""
    (low, high), word = both, integer(0)
    nudges = {(each.source, each.nudge) for each in both if each.nudge}
    early = {each.source for each in both if each.source.amount and not each.picks_late}
    rest = union([low.rest(word, 0), high.rest(word, HALF_BITS)])
    return 1 + (len(nudges) + len(early)) / 2 + _cost(rest)


def _gathered(t: Thread, low: _Gather, high: _Gather) -> Scalar:
    b, selector, nudged = t.b, integer(0), []
    for index, gather in enumerate((low, high)):
        source, (first, second) = gather.source, gather.bytes
        picked = integer((first + 4 * index) | (second + 4 * index) << 4)
        if source.amount and gather.picks_late:
            further = b.binary("mul", _word(t, source.amount.shifted(-3)), 0x11)
            source, picked = Source(source.word), b.binary("add", further, picked)
        nudged.append(_shift(t, _source_word(t, source), gather.nudge))
        selector = b.binary("add", selector, b.binary("mul", picked, 1 << 8 * index))
    both = t.isa.pick_bytes(nudged[0], nudged[1], selector)
    return _word(t, union([low.rest(both, 0), high.rest(both, HALF_BITS)]))
