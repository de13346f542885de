"""Constants as their element type holds them, without NumPy."""

from __future__ import annotations

import math

from tkc.ir.types import F4E2M1, F64, Number
from tkc.support.arithmetic import FLOAT_FORMATS

Immediate = bool | int | float

FORMATS = {Number(name): form for name, form in FLOAT_FORMATS.items()}


def convert(value: Immediate, to: Number) -> Immediate:
    """What `Cast` gives for `value`."""
    if to.is_bool:
        return value != 0
    if to.is_float:
        return _round(value, to)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, to.lowest), to.highest))
    return (value - to.lowest) % (1 << to.bits) + to.lowest


def _round(value: Immediate, to: Number) -> float:
    form, magnitude = FORMATS[to], abs(value)
    if value != value and to == F4E2M1:  # it has no NaN
        return form.largest
    if value == 0 or value != value:
        return float(value)
    if magnitude <= FORMATS[F64].largest:
        if isinstance(magnitude, int) and to != F64:
            magnitude = _round_to_odd(magnitude)
        magnitude = form.round(float(magnitude))
    if magnitude > form.largest:
        magnitude = form.largest if to.bits <= 8 else math.inf
    return -magnitude if value < 0 else magnitude


def _round_to_odd(magnitude: int) -> int:
    """Keep the bits that fit a double, and set the last if any were lost, so no tie appears."""
    dropped = max(magnitude.bit_length() - 53, 0)
    kept, lost = divmod(magnitude, 1 << dropped)
    return (kept | 1 if lost else kept) << dropped


def bit_pattern(value: Immediate, element: Number) -> int:
    """The bits of a value that `element` holds exactly, as an unsigned integer."""
    if not element.is_float:
        return int(value) % (1 << element.bits)
    form, sign_bit = FORMATS[element], 1 << element.bits - 1
    if math.isnan(value):
        return sign_bit - 1
    return (sign_bit if math.copysign(1, value) < 0 else 0) | form.bits(value)
