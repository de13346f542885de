"""Arithmetic, math and comparisons.

Floats are computed in `f64` and then rounded. For `+ - * /` and square roots that is the correctly
rounded result, since an `f64` has more than twice the bits of any narrower float. Operands may
differ in shape where they broadcast, which lets a scalar region run on whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tkc.interpreter.numerics import Array, bits_of, number_of, round_to
from tkc.ir.ops import BinaryFunction, Predicate, UnaryFunction
from tkc.ir.ops.elementwise import SYMBOLS
from tkc.support.arithmetic import OPERATORS, truncated_quotient


def unary(function: UnaryFunction, x: Array) -> Array:
    number = number_of(x)
    if not number.is_float:
        return _INTEGER_UNARY[function](x)
    if function in ("neg", "abs"):  # only the sign bit changes, even of a NaN
        sign = 1 << number.bits - 1
        bits: Array = bits_of(x) ^ sign if function == "neg" else bits_of(x) & sign - 1
        return bits.view(x.dtype)
    compute = _MATH.get(function) or getattr(np, function)
    return round_to(compute(x.astype(np.float64)), number)


def binary(function: BinaryFunction, a: Array, b: Array) -> Array:
    number = number_of(a)
    compute = (_FLOAT_BINARY if number.is_float else _INTEGER_BINARY).get(function)
    compute = compute or OPERATORS[SYMBOLS[function]]
    if not number.is_float:
        return compute(a, b)
    return round_to(compute(a.astype(np.float64), b.astype(np.float64)), number)


def compare(predicate: Predicate, a: Array, b: Array) -> Array:
    return np.asarray(OPERATORS[SYMBOLS[predicate]](a, b))


def _round_half_away(x: Array) -> Array:
    # Adding a half and truncating would round the `f64` just below 0.5 up to 1.
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _minimum(a: Array, b: Array) -> Array:
    """Skips NaN, and takes -0.0 to be below 0.0, as the hardware does."""
    return np.where((a < b) | np.isnan(b) | (a == b) & np.signbit(a), a, b)


def _ceiling_quotient(a: Array, b: Array) -> Array:
    floor, remainder = np.divmod(a, b)
    ceiling: Array = floor + (remainder != 0)
    return ceiling


def _multiply_high(a: Array, b: Array) -> Array:
    wide = np.uint64 if a.itemsize < 8 else object  # Python's integers do not wrap
    high = bits_of(a).astype(wide) * bits_of(b).astype(wide) >> 8 * a.itemsize
    return np.asarray(high, np.uint64).astype(a.dtype)


_INTEGER_UNARY: dict[UnaryFunction, Callable[[Array], Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
}
# These tables leave out the functions that NumPy has by the same name or operator.
_MATH: dict[UnaryFunction, Callable[[Array], Array]] = {
    "round": _round_half_away,
    "sqrt_rn": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "fast_tanh": np.tanh,
    "one_plus_tanh": lambda x: 2 / (1 + np.exp(-2 * x)),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
}
_INTEGER_BINARY: dict[BinaryFunction, Callable[[Array, Array], Array]] = {
    "div": truncated_quotient,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "cdiv": _ceiling_quotient,
    "mulhi": _multiply_high,
}
_FLOAT_BINARY: dict[BinaryFunction, Callable[[Array, Array], Array]] = {
    "div": np.divide,
    "div_rn": np.divide,
    "rem": np.fmod,
    "min": _minimum,
    "max": lambda a, b: -_minimum(-a, -b),
    # `np.power` takes a square root for a scalar exponent of 0.5, which differs at -0.0 and -inf.
    "pow": np.float_power,
}
