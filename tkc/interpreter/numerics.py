"""How elements are held in NumPy, and how they convert.

A conversion rounds once. The libraries do not promise that: `ml_dtypes` goes from `f64` to `bf16`
through `f32`, and an `i64` is rounded on its way into an `f64`. The first rounding can make a tie
that was not there, which the second then breaks the wrong way:

    1 + 2**-8 + 2**-40   ->   f32: 1 + 2**-8   ->   bf16: 1, where 1 + 2**-7 is nearer

So the last rounding is done here, in `f64` arithmetic, and any step before it rounds *to odd*:
it sets the last bit of an inexact result, which therefore never looks like a tie.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tkc.ir.numbers import FORMATS
from tkc.ir.types import F4E2M1, F16, F32, F64, I4, U4, Element, Number, Pointer
from tkc.runtime.elements import numpy_dtype

Array = NDArray[Any]

# Each of these lies in the low half of a byte.
_NIBBLES = {I4: ml_dtypes.int4, U4: ml_dtypes.uint4, F4E2M1: ml_dtypes.float4_e2m1fn}
_DTYPES = {
    number: np.dtype(_NIBBLES[number]) if number.is_nibble else numpy_dtype(number.value)
    for number in Number
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def dtype_of(element: Element) -> np.dtype[Any]:
    return np.dtype(np.uint64) if isinstance(element, Pointer) else _DTYPES[element]


def number_of(x: Array) -> Number:
    return _NUMBERS[x.dtype]


def bits_of(x: Array) -> Array:
    """The same bytes as unsigned integers."""
    return x.view(f"u{x.itemsize}")


def from_bits(bits: Array, element: Element) -> Array:
    """The elements that these bytes of memory hold. Any byte but 0 is a true `bool`."""
    return bits.astype(np.bool_) if element.is_bool else bits.view(dtype_of(element))


def unpack(x: Array, to: Number) -> Array:
    """What `Unpack` gives for `x`."""
    wholes = bits_of(x)[..., None]
    shifts = np.arange(0, number_of(x).bits, to.bits, dtype=wholes.dtype)
    parts = (wholes >> shifts & (1 << to.bits) - 1).astype(f"u{to.size}")
    return from_bits(parts.reshape(*x.shape[:-1], -1), to)


def pack(x: Array, to: Number) -> Array:
    """What `Pack` gives for `x`."""
    width = number_of(x).bits
    shifts = np.arange(0, to.bits, width, dtype=dtype_of(to))
    parts = bits_of(x).astype(shifts.dtype).reshape(*x.shape[:-1], -1, len(shifts))
    wholes: Array = np.bitwise_or.reduce((parts & (1 << width) - 1) << shifts, axis=-1)
    return wholes


def convert(x: Array, to: Number) -> Array:
    """What `Cast` gives for `x`."""
    source = number_of(x)
    if source == to:
        return x
    if source.is_float:
        x = x.astype(np.float64)
    elif source.is_nibble:
        x = x.astype(np.int8)
    if to.is_float:
        narrows_twice = source.is_integer and source.bits == 64 and to != F64
        return round_to(_widen_to_odd(x) if narrows_twice else x.astype(np.float64), to)
    if source.is_float and to.is_integer:
        return _truncate(x, to)
    if to.is_nibble:
        return from_bits(x.astype(np.uint8) & 0xF, to)
    return x.astype(dtype_of(to))


def round_to(wide: Array, to: Number) -> Array:
    """Round `f64`s to the nearest `to`, ties to even. Floats of up to 8 bits saturate."""
    if to not in (F16, F32, F64):  # NumPy rounds to its own types directly
        form = FORMATS[to]
        if to == F4E2M1:  # it has no NaN
            wide = np.where(np.isnan(wide), form.largest, wide)
        if to.bits <= 8:
            wide = np.clip(wide, -form.largest, form.largest)
        wide = form.round(wide, np)
    return wide.astype(dtype_of(to))


def _widen_to_odd(x: Array) -> Array:
    """64-bit integers as `f64`s. The bits that may not fit become one sticky bit."""
    magnitude = bits_of(np.abs(x))
    dropped = magnitude & 0x7FF
    sticky = np.where(dropped != 0, (magnitude ^ dropped) | 0x800, magnitude)
    wide = np.where(magnitude >> 53 != 0, sticky, magnitude).astype(np.float64)
    return np.where(x < 0, -wide, wide)


def _truncate(wide: Array, to: Number) -> Array:
    # The greatest 64-bit integers are not `f64`s, but the power of two after each is.
    too_high = wide >= float(to.highest + 1)
    inside = np.where(too_high | np.isnan(wide), 0.0, np.maximum(wide, float(to.lowest)))
    return np.where(too_high, np.array(to.highest, dtype_of(to)), inside.astype(dtype_of(to)))


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c`, rounded once."""
    to = number_of(a)
    if to == F64:
        return np.asarray(np.frompyfunc(_exact_fma, 3, 1)(a, b, c), np.float64)
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend  # the product is exact, so only this rounds
    # Knuth's two-sum recovers what the addition lost.
    absorbed = total - product
    lost = (product - (total - absorbed)) + (addend - absorbed)
    needs_nudge = np.isfinite(total) & (lost != 0) & (bits_of(total) & 1 == 0)
    return round_to(np.where(needs_nudge, np.nextafter(total, lost * np.inf), total), to)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c  # a fraction's zero has no sign
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
