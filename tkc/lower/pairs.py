"""Make 16-bit floats two at a time, in the words in which they will be used.

Arithmetic takes a pair in one instruction, and so does moving a field of bits, once the two fields
lie 16 bits apart in one word. For the nibbles at bits 8 and 12 of `w`, as `128 + nibble` in `bf16`:

    both = pick_bytes(w, w >> 4, 0x5511)        the shift serves the word's other bytes too
    pair = both & 0x000F000F ^ 0x43004300       one instruction

Which two elements make a pair is up to whatever reads the words in the end, such as a dot.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tkc.layout import bits
from tkc.lower import words
from tkc.lower.bit_fields import WORD_BITS, Fields, Move, Source, shifted, trace, union
from tkc.lower.llvm import Scalar, integer, width
from tkc.lower.thread import Thread

HALF_BITS = WORD_BITS // 2
_HALF = (1 << HALF_BITS) - 1
_NIBBLE_BITS = 4
_LOW_NIBBLES = 0x000F000F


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
    ways = list(_gathers(low, high))
    if (spread := _spread(low)) and (other := _spread(high)) and spread.factor == other.factor:
        copies = t.b.binary("mul", _nibbles(t, spread, other), spread.factor)
        word = t.isa.xor_masked(integer(direct.ones), copies, sum(x.mask for x in direct.moves))
    elif ways and _gather_cost(best := min(ways, key=_gather_cost)) < _cost(direct):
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


class _Spread(NamedTuple):
    """A half whose moves all take parts of one nibble. One product makes a copy for each."""

    word: Scalar
    start: int  # of the nibble
    factor: int


def _spread(half: Fields) -> _Spread | None:
    if len(half.moves) < 2 or len({move.source for move in half.moves}) > 1:
        return None
    (word, amount), needed = half.moves[0].source, _Gather(half, 0).needed
    start = bits.log2(bits.lowest_bit(needed)) // _NIBBLE_BITS * _NIBBLE_BITS
    places = sorted(start + move.shift for move in half.moves)
    gaps = (second - first for first, second in pairwise((*places, HALF_BITS)))
    if amount or needed >> start + _NIBBLE_BITS or places[0] < 0 or min(gaps) < _NIBBLE_BITS:
        return None
    return _Spread(word, start, sum(1 << place for place in places))


def _nibbles(t: Thread, low: _Spread, high: _Spread) -> Scalar:
    """A word with each of the two at the bottom of its half, and zeros elsewhere."""
    b, first, second = t.b, _source_word(t, Source(low.word)), _source_word(t, Source(high.word))
    if low.word == high.word:
        if high.start == low.start + HALF_BITS:
            return b.binary("and", _shift(t, first, -low.start), _LOW_NIBBLES)
        is_lone_byte = width(low.word.type) < WORD_BITS
        if is_lone_byte and (low.start, high.start) == (0, _NIBBLE_BITS):
            copies = b.binary("mul", b.binary("and", first, 0xFF), 0x1001)
            return b.binary("and", copies, _LOW_NIBBLES)
    # Masked first, which serves four pairs, the bytes have a top bit that gives the zeros.
    even, odd = (
        b.binary("and", _shift(t, word, -(each.start % 8)), 0x0F0F0F0F)
        for word, each in ((first, low), (second, high))
    )
    return t.isa.pick_bytes(even, odd, integer(0x8480 + low.start // 8 + (high.start // 8 << 8)))


class _Gather(NamedTuple):
    """How the bits that one half needs get into 16 bits of their own: a shift, then whole bytes."""

    half: Fields
    shift: int  # in all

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
        return first + (landed & 0xFF == 0), first + (landed > 0xFF)

    @property
    def is_possible(self) -> bool:
        landed = shifted(self.needed, self.shift)
        late = self.source.amount.possible if self.source.amount and self.picks_late else 0
        stays_in_word = self.needed.bit_length() + self.nudge + late <= WORD_BITS
        return stays_in_word and landed <= _HALF and shifted(landed, -self.shift) == self.needed

    def rest(self, word: Scalar, start: int) -> Fields:
        """The half at bit `start`, as moves from the `word` that it was gathered into."""
        moves = (Move(Source(word), x.shift - self.shift, x.mask << start) for x in self.half.moves)
        return Fields(tuple(moves), self.half.ones << start)


def _gathers(low: Fields, high: Fields) -> Iterator[tuple[_Gather, _Gather]]:
    """Each puts one move of each half in its place already."""
    if all(len({move.source for move in half.moves}) == 1 for half in (low, high)):
        for first, second in zip(low.moves, high.moves, strict=False):
            both = _Gather(low, first.shift), _Gather(high, second.shift)
            if all(gather.is_possible for gather in both):
                yield both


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
