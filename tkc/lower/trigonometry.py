"""Sine and cosine, for `elementary`. An angle is first cut into quarter turns and what is left.

For a huge angle that takes the digits of 2 / pi that lie around its own last place (Payne and
Hanek's method): those above give whole turns, and those below give too little to count.
"""

from __future__ import annotations

from fractions import Fraction
from functools import cache
from itertools import pairwise
from math import factorial, inf, nan

from tkc.ir.types import F32, F64
from tkc.layout import bits
from tkc.lower.llvm import Function, Scalar, integer
from tkc.lower.reals import Pair, Real, exact_product, exact_sum

_TERMS = {F32: 4, F64: 8}  # of each series, after the first
_HUGE = {F32: 15, F64: 30}  # the exponent up to which three floats hold enough of pi
# The digits of the product. Of an `f32` up to 30 may cancel, and of an `f64` 62.
_WINDOW = {F32: 96, F64: 192}
_PI_DIGITS, _WORD, _HALF = 1400, 32, 16


@cache
def _quarter_turn() -> Fraction:
    """By Machin's formula."""

    def arctangent(inverse: int) -> int:
        odd = range(1, _PI_DIGITS // 2, 2)
        return sum((-1) ** (n // 2) * ((1 << _PI_DIGITS) // (n * inverse**n)) for n in odd)

    return Fraction(8 * arctangent(5) - 2 * arctangent(239), 1 << _PI_DIGITS)


def sin(x: Real) -> Real:
    result = _sine(abs(x), quarters=0)
    return result.unless(x.b.compare("slt", x.bits, 0), -result)


def cos(x: Real) -> Real:
    return _sine(abs(x), quarters=1)


def _sine(size: Real, quarters: int) -> Real:
    """Of an angle that is not negative, and so many `quarters` of a turn more."""
    b, is_huge = size.b, size.test("uge", 2.0 ** _HUGE[size.element])
    near = _reduced(size.unless(is_huge, 0))
    turned, *left = b.branch(is_huge, lambda: _reduced_from_afar(size), near.copy, rare=True)
    (r, rest), turned = map(size.like, left), b.binary("add", turned, quarters)

    square, terms = r * r, range(1, _TERMS[size.element] + 1)
    odd = square.polynomial([(-1) ** n / factorial(2 * n + 1) for n in terms])
    sine = r + (square * r).fma(odd, (square * -0.5).fma(rest, rest))
    even = square.polynomial([(-1) ** (n + 1) / factorial(2 * n + 2) for n in terms])
    cosine = (r * -0.5).fma(r, (square * square).fma(even, -r * rest)) + 1

    is_odd, is_behind = (b.compare("ne", b.binary("and", turned, bit), 0) for bit in (1, 2))
    result = sine.unless(is_odd, cosine)
    return result.unless(is_behind, -result).unless(size.test("uge", inf), nan)


def _reduced(size: Real) -> list[Scalar]:
    """The count of quarter turns, and the two parts of the angle that is left."""
    first, second, third = size.parts(_quarter_turn(), 3)
    k = (size * (1 / _quarter_turn())).apply("roundeven")
    taken = exact_product(-k, second)
    high, low = exact_sum((-k).fma(first, size), taken.high)
    high, low = exact_sum(high, (-k).fma(third, low + taken.low))
    return [k.whole(), high.value, low.value]


def _reduced_from_afar(size: Real) -> list[Scalar]:
    """Likewise. The product is in fixed point, and wraps after a whole turn."""
    b, leading = size.b, 1 << size.digits - 1
    mantissa = b.binary("or", b.binary("and", size.bits, leading - 1), leading)
    factor = [b.resize(b.binary("lshr", mantissa, n), "i32") for n in range(0, size.digits, _WORD)]
    *lower, top = _product(b, factor, _digits_of_inverse(size))
    turned = b.binary("lshr", b.binary("add", top, 1 << _WORD - 3), _WORD - 2)  # the nearest
    top = b.binary("sub", top, b.binary("shl", turned, _WORD - 2))

    # By halves of words, which any float holds exactly. Only the first may be negative.
    halves = [b.binary("ashr", top, _HALF), b.binary("and", top, (1 << _HALF) - 1)]
    for word in reversed(lower):
        halves += b.binary("lshr", word, _HALF), b.binary("and", word, (1 << _HALF) - 1)
    left = Pair(size.like(0), size.like(0))
    for count, half in enumerate(halves, 1):
        term = size.like(b.convert("sitofp", half, size.value.type)) * 2.0 ** (2 - count * _HALF)
        left = left.plus(Pair(term, size.like(0)))
    return [turned, *(part.value for part in left.times(_quarter_turn()))]


def _product(b: Function, short: list[Scalar], long: list[Scalar]) -> list[Scalar]:
    """Of two numbers in words, the lowest first. It has as many words as the `long` one."""
    total = [integer(0)] * len(long)
    for shift, x in enumerate(short):
        carry = integer(0, "i64")
        for place, y in enumerate(long[: len(long) - shift], shift):
            term = b.binary("mul", b.resize(x, "i64"), b.resize(y, "i64"))
            term = b.binary("add", b.binary("add", term, carry), b.resize(total[place], "i64"))
            total[place], carry = b.resize(term, "i32"), b.binary("lshr", term, _WORD)
    return total


def _digits_of_inverse(size: Real) -> list[Scalar]:
    """Of 2 / pi. Each bit of the distance moves the words of one long constant, by selects."""
    b, window, form = size.b, _WINDOW[size.element], size.format
    last_place = form.bias - form.mantissa_bits  # the exponent of the greatest number's
    every = int(2 ** (last_place + window - 2) / _quarter_turn())
    distance = b.binary("sub", integer(form.bias), size.exponent())

    count, steps = window // _WORD, bits.bits_of(form.bias // _WORD)
    held = [integer(every >> _WORD * index) for index in range(count + 2 * steps[-1])]
    for step in reversed(steps):
        moves = b.compare("ne", b.binary("and", distance, step * _WORD), 0)
        held = [b.select(moves, held[index + step], held[index]) for index in range(count + step)]
    within = b.resize(b.binary("and", distance, _WORD - 1), "i64")
    wide = [b.resize(word, "i64") for word in held]
    both = (b.binary("or", low, b.binary("shl", high, _WORD)) for low, high in pairwise(wide))
    return [b.resize(b.binary("lshr", each, within), "i32") for each in both]
