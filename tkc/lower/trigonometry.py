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
from tkc.lower.llvm import Scalar, integer
from tkc.lower.reals import Pair, Real, exact_product, exact_sum

_TERMS = {F32: 4, F64: 8}  # of each series, after the first
_HUGE = {F32: 15, F64: 30}  # the exponent up to which three floats hold enough of pi
# The digits of the product. Of an `f32` up to 30 may cancel, and of an `f64` 62.
_WINDOW = {F32: 96, F64: 192}
_PI_DIGITS, _WORD = 1400, 32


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
    b, window, digits = size.b, _WINDOW[size.element], size.digits
    wide, leading = f"i{window}", 1 << digits - 1
    mantissa = b.binary("or", b.binary("and", size.bits, leading - 1), leading)
    product = b.binary("mul", b.resize(mantissa, wide), _digits_of_inverse(size))

    fraction = b.binary("shl", product, 2)  # signed, so that the count is the nearest
    is_short = b.compare("slt", fraction, 0)
    whole = b.resize(b.binary("lshr", product, window - 2), "i32")
    magnitude = b.select(is_short, b.binary("sub", integer(0, wide), fraction), fraction)
    left, step = Pair(size.like(0), size.like(0)), min(digits, _WORD)
    for start in reversed(range(0, window, step)):
        part = b.binary("and", b.resize(b.binary("lshr", magnitude, start), "i32"), (1 << step) - 1)
        term = size.like(b.convert("uitofp", part, size.value.type)) * 2.0 ** (start - window)
        left = left.plus(Pair(term, size.like(0)))
    signed = (x.unless(is_short, -x).value for x in left.times(_quarter_turn()))
    return [b.binary("add", whole, b.resize(is_short, "i32")), *signed]


def _digits_of_inverse(size: Real) -> Scalar:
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
    found = integer(0, f"i{window}")
    for index, (low, high) in enumerate(pairwise(held)):
        word = b.resize(b.intrinsic("fshr", high, low, distance), found.type)
        found = b.binary("or", found, b.binary("shl", word, _WORD * index))
    return found
