"""The elementary functions in plain LLVM IR, for a target that has no library of them.

Each reduces its argument to a small interval, sums a series there, and undoes the reduction. What
a rounding would spoil is carried as a `Pair`. The code reads no table and calls nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from math import factorial, inf, nan, sqrt

from tkc.ir.types import F32, F64
from tkc.lower import trigonometry
from tkc.lower.llvm import Function, Scalar, integer
from tkc.lower.reals import Pair, Real, exact_product, exact_sum

_LN_2 = sum((Fraction(2, n * 3**n) for n in range(1, 80, 2)), Fraction())  # 2 atanh(1 / 3)
# How many terms of each series it takes to get below the last place.
_EXP_TERMS, _LOG_TERMS = {F32: 8, F64: 14}, {F32: 6, F64: 12}
# Least-squares fits, at Chebyshev's nodes. Up to 7 / 8, of `erf(x) / x - 1` in `x * x`.
_ERF_NEAR = {
    F32: (
        0.12837917, -0.37612635, 0.11283736, -0.02686174, 0.0052071344, -0.00082155596,
        8.6946675e-05,
    ),
    F64: (
        0.1283791670955126, -0.3761263890318374, 0.1128379167095436, -0.026866170644944072,
        0.0052239776230748654, -0.0008548326846629225, 0.00012055324597344716,
        -1.4925388070524112e-05, 1.6456621204102028e-06, -1.6289374933405383e-07,
        1.4123504912995225e-08, -8.668002688745283e-10,
    ),
}  # fmt: skip
# From there to where `erf` is 1, of `erfc(x) * exp(x * x)` in `(x - 1) / (x + 3)`.
_ERF_FAR = {
    F32: (
        0.42758358, -1.0928481, 1.3770965, -1.2234749, 0.7240622, -0.22763513,
    ),
    F64: (
        0.427583576155807, -1.092848059135594, 1.3770969228149075, -1.223484107479695,
        0.7239166811545243, -0.22394682964387244, -0.022371557481852586, 0.042641468224232995,
        -0.0021815502318791448, -0.008363403493418253, 9.543141094814966e-05, 0.002616079887764931,
        -0.0007165719139709837,
    ),
}  # fmt: skip
_ERF_END = {F32: 4, F64: 6}


def call(b: Function, function: str, x: Scalar, *others: Scalar) -> Scalar:
    """Of `f32` or `f64`, with C's special cases."""
    return _FUNCTIONS[function](*(Real(b, each) for each in (x, *others))).value


def _alone(x: Real) -> Pair:
    return Pair(x, x.like(0))


# Exponentials


def _exponential(x: Pair, *, less_one: bool = False) -> Real:
    """With `x = k ln 2 + r`, it is `2**k * (1 + r + r**2 / 2 + ...)`."""
    b, one = x.high.b, x.high.like(1)
    most = (one.format.bias + one.digits + 2) * _LN_2  # past this it is 0 or infinite anyway
    least = -(one.digits + 2) * _LN_2 if less_one else -most
    high = x.high.apply("maxnum", least).apply("minnum", most)
    low = x.low.unless(high.test("une", x.high), 0)

    k, (ln_2, ln_2_rest) = (high * (1 / _LN_2)).apply("roundeven"), one.parts(_LN_2, 2)
    r, rest = exact_sum((-k).fma(ln_2, high), (-k).fma(ln_2_rest, low))
    series = r.polynomial([1 / factorial(n) for n in range(2, _EXP_TERMS[one.element] + 1)])
    tail = (r * r).fma(series, rest.fma(r, rest))
    first = _alone(one)
    if less_one:
        first = exact_sum(one, -one.scaled(b.binary("sub", integer(0), k.whole())))
    result = first.plus(Pair(r, tail)).rounded().scaled(k.whole())
    return result.unless(x.high.test("uno", 0), x.high)


def _exp(x: Real) -> Real:
    return _exponential(_alone(x))


def _exp2(x: Real) -> Real:
    return _exponential(_alone(x).times(_LN_2))


def _expm1(x: Real) -> Real:
    return _exponential(_alone(x), less_one=True).unless(abs(x).test("olt", 2.0**-x.digits), x)


def _tanh(x: Real) -> Real:
    grown = _expm1(abs(x).apply("minnum", x.digits) * 2)
    return (grown / (grown + 2)).apply("copysign", x).unless(x.test("uno", 0), x)


def _erf(x: Real) -> Real:
    near = x.fma((x * x).polynomial(_ERF_NEAR[x.element]), x)
    size = abs(x).apply("minnum", _ERF_END[x.element])
    fitted = ((size - 1) / (size + 3)).polynomial(_ERF_FAR[x.element])
    far = _exponential(exact_product(-size, size)).fma(-fitted, 1)
    return near.unless(abs(x).test("oge", 7 / 8), far.apply("copysign", x))


# Logarithms


def _logarithm(x: Real, *, for_power: bool = False) -> Pair:
    """Of a positive, finite `x = 2**k * m`. With `s = (m - 1) / (m + 1)`, `ln m = 2 atanh(s)`."""
    b, k = x.b, x.exponent()
    m = x.scaled(b.binary("sub", integer(0), k))
    is_large = m.test("ogt", sqrt(2))
    k = b.binary("add", k, b.resize(is_large, "i32"))
    f = m.unless(is_large, m * 0.5) - 1
    reciprocal = x.like(1) / (f + 2)
    high = f * reciprocal
    s = Pair(high, (-high).fma(f, high.fma(-2, f)) * reciprocal)

    square, series = high * high, [1 / n for n in range(3, 2 * _LOG_TERMS[x.element] + 2, 2)]
    if for_power:  # which magnifies the error by up to its result's exponent
        rest = _alone(square * square.polynomial(series[1:]))
        factor = Pair(*x.parts(Fraction(1, 3), 2)).plus(rest)
        half = s.plus(s.times(s).times(s).times(factor))
    else:
        half = Pair(high, (square * high).fma(square.polynomial(series[:-1]), s.low))
    octaves = _alone(x.like(b.convert("sitofp", k, x.value.type))).times(_LN_2)
    return exact_sum(*octaves.plus(Pair(half.high * 2, half.low * 2)))


def _at_the_ends(x: Real, ordinary: Real) -> Real:
    """A logarithm of `x`, whatever that is."""
    result = ordinary.unless(x.test("oeq", inf), inf).unless(x.test("oeq", 0), -inf)
    return result.unless(x.test("ult", 0), nan)


def _log(x: Real) -> Real:
    return _at_the_ends(x, _logarithm(x).high)


def _log2(x: Real) -> Real:
    return _at_the_ends(x, _logarithm(x).times(1 / _LN_2).rounded())


def _log1p(x: Real) -> Real:
    total, lost = exact_sum(x.like(1), x)
    high, low = _logarithm(total)
    result = _at_the_ends(total, high + (low + lost / total))
    return result.unless(abs(x).test("olt", 2.0**-x.digits), x)


def _pow(x: Real, y: Real) -> Real:
    b, size = x.b, abs(x)
    high, low = _logarithm(size, for_power=True)
    result = _exponential(Pair(_at_the_ends(size, high), low).times(_alone(y)))
    result = result.unless(b.all(size.test("oeq", 1), abs(y).test("oeq", inf)), 1)

    is_whole, half = y.test("oeq", y.apply("floor")), y * 0.5
    is_odd = b.all(is_whole, half.test("une", half.apply("floor")))
    result = result.unless(is_odd, result.apply("copysign", x))
    is_complex = b.all(x.test("olt", 0), x.test("ogt", -inf), b.negate(is_whole))
    return result.unless(is_complex, nan).unless(b.any(x.test("oeq", 1), y.test("oeq", 0)), 1)


# Exact functions


def _round(x: Real) -> Real:
    """Adding a half itself would round up the number just below it."""
    return (x + x.like(0.5 - 2.0 ** -(x.digits + 1)).apply("copysign", x)).apply("trunc")


def _rem(x: Real, y: Real) -> Real:
    """Long division, with as many digits at a time as a quotient holds exactly."""
    b, is_defined = x.b, x.b.all(abs(x).test("olt", inf), y.test("one", 0))
    is_trivial = b.any(b.negate(is_defined), abs(x).test("olt", abs(y)))
    divisor = abs(y).unless(is_trivial, 1)

    def step(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        left = x.like(carried[0])
        gap = b.binary("sub", b.binary("sub", left.exponent(), divisor.exponent()), x.digits - 2)
        multiple = divisor.scaled(b.intrinsic("smax", gap, integer(0)))
        left = (-(left / multiple).apply("floor")).fma(multiple, left)
        left = left.unless(left.test("olt", 0), left + multiple)  # the quotient was rounded up
        return left.test("oge", divisor), [left.value]

    (left,) = b.loop([abs(x).unless(is_trivial, 0).value], step)
    result = x.like(left).apply("copysign", x).unless(is_trivial, x)
    return result.unless(b.negate(is_defined), nan)


_FUNCTIONS: dict[str, Callable[..., Real]] = {
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log2": _log2,
    "log1p": _log1p,
    "pow": _pow,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "rsqrt": lambda x: x.like(1) / x.apply("sqrt"),
    "round": _round,
    "rem": _rem,
}
