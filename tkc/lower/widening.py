"""Widen small integers and 4-bit floats to 16-bit floats, in pairs, with no conversion instruction.

An integer is put into the mantissa of a power of two, which is then subtracted:

    0x4300 | 5 is the `bf16` 133, and 133 - 128 is 5

A narrow float's fields are put in the places of the wide one's, and a product mends the exponent.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from tkc.ir import numbers
from tkc.ir.types import F4E2M1, Number
from tkc.lower import pairs, words
from tkc.lower.bit_fields import WORD_BITS, Fields, low_bits, trace, union
from tkc.lower.llvm import Function, Scalar, constant, type_of, width
from tkc.lower.thread import Thread


class _Difference(NamedTuple):
    """An integer as `minuend - subtrahend + addend`. The first two are the bits of floats."""

    minuend: Fields
    subtrahend: Fields
    addend: int = 0


def from_f4(t: Thread, codes: Sequence[Scalar], to: Number) -> list[Scalar]:
    b, halves = t.b, []
    for small in placed_f4(t, codes, to):
        halves += words.elements(b, b.binary("fmul", small, rebias_f4(b, to)), type_of(to), 2)
    return halves[: len(codes)]


def placed_f4(t: Thread, codes: Sequence[Scalar], to: Number) -> list[Scalar]:
    """Pairs that are too small, by the factor `rebias_f4`."""
    narrow, wide = numbers.FORMATS[F4E2M1], numbers.FORMATS[to]

    def placed(code: Scalar) -> Fields:
        fields = trace(t.b, code)
        size = fields.masked(0b0111).shifted(wide.mantissa_bits - narrow.mantissa_bits)
        return union([size, fields.masked(0b1000).shifted(to.bits - F4E2M1.bits)])

    moved = [placed(code) for code in codes]
    neighbours = zip_longest(moved[::2], moved[1::2], fillvalue=Fields())
    return [pairs.pair(t, low, high, type_of(to)) for low, high in neighbours]


def rebias_f4(b: Function, to: Number) -> Scalar:
    factor = constant(2.0 ** (numbers.FORMATS[to].bias - numbers.FORMATS[F4E2M1].bias), to)
    return words.vector(b, [factor, factor])


def from_integers(
    t: Thread, values: Sequence[Scalar], source: Number, bounds: tuple[int, int], to: Number
) -> list[Scalar] | None:
    """`None`, with nothing done, unless each value is known to fit this way."""
    b, type, terms = t.b, type_of(to), []
    if source.is_bool or source.bits > WORD_BITS:
        return None
    for x in values:
        term = _less_a_zero_point(b, x, to) if source.is_signed else None
        if not (term := term or _less_a_constant(b, x, bounds, to)):
            return None
        terms.append(term)
    halves = []
    for low, high in zip_longest(
        terms[::2], terms[1::2], fillvalue=_Difference(Fields(), Fields())
    ):
        minuend = pairs.pair(t, low.minuend, high.minuend, type)
        exact = b.binary("fsub", minuend, pairs.pair(t, low.subtrahend, high.subtrahend, type))
        if low.addend or high.addend:
            addends = [constant(each.addend, to) for each in (low, high)]
            exact = b.binary("fadd", exact, words.vector(b, addends))
        halves += words.elements(b, exact, type, 2)
    return halves[: len(values)]


def _less_a_zero_point(b: Function, x: Scalar, to: Number) -> _Difference | None:
    """The difference of two small run-time numbers."""
    while (made := b.definition(x))[0] == "sext":
        (x,) = made[1]
    opcode, operands = made
    if opcode != "sub":
        return None
    first, second = (trace(b, operand) for operand in operands)
    count = (first.possible | second.possible).bit_length()
    if not second.moves or count > min(numbers.FORMATS[to].mantissa_bits, width(x.type) - 1):
        return None
    power, place = _carrier(first, count, to)
    ones = numbers.bit_pattern(power, to)
    return _Difference(first.shifted(place).flipped(ones), second.shifted(place).flipped(ones))


def _less_a_constant(
    b: Function, x: Scalar, bounds: tuple[int, int], to: Number
) -> _Difference | None:
    (low, high), room = bounds, numbers.FORMATS[to].mantissa_bits
    count = (high - low).bit_length()
    if not 0 < count <= room + 1 or not (excess := _low_bits_of_sum(b, x, -low, count)):
        return None
    power, place = _carrier(excess, count, to)
    ones = numbers.bit_pattern(power, to)
    if count <= room:
        left = power - low
        subtrahend = Fields((), numbers.bit_pattern(left, to))
        found = _Difference(excess.shifted(place).flipped(ones), subtrahend)
    else:
        # The top bit is too many. Inverted, it doubles the power that is subtracted.
        top, left = 1 << room, power + low
        doubled = numbers.bit_pattern(2 * power, to)
        if doubled != ones ^ top:
            return None
        subtrahend = excess.masked(top).flipped(doubled)
        found = _Difference(excess.masked(top - 1).flipped(ones), subtrahend, left)
    return found if numbers.convert(left, to) == left else None


def _carrier(number: Fields, count: int, to: Number) -> tuple[int, int]:
    """A power of two for `number`, of `count` bits, and the bit of its mantissa that is worth 1.

    If there is room, the number keeps its place within a byte, which saves a shift.
    """
    room = numbers.FORMATS[to].mantissa_bits
    place = -number.moves[0].shift % 8 if number.moves else 0
    if place + count > room:
        place = 0
    return 1 << room - place, place


def _low_bits_of_sum(b: Function, x: Scalar, addend: int, count: int) -> Fields | None:
    """The low `count` bits of `x + addend`, if nothing need be added to find them."""
    while True:
        match b.definition(x):
            case "add" | "sub" as opcode, [first, Scalar(known=int(number))]:
                x, addend = first, addend + number if opcode == "add" else addend - number
            case "zext" | "sext" | "trunc", [first] if count <= width(first.type) <= WORD_BITS:
                x = first
            case _:
                break
    addend &= low_bits(count)
    if addend not in (0, 1 << count - 1):  # the top bit has nothing to carry into
        return None
    return trace(b, x).masked(low_bits(count)).flipped(addend)
