"""Element types on the host: their names in other frameworks, their ranges and their bytes."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any

from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES, FOREIGN_NAMES
from tkc.support.arithmetic import FLOAT_FORMATS

if TYPE_CHECKING:
    import numpy as np

_ELEMENTS = {foreign: element for element, foreign in FOREIGN_NAMES.items()}


def element_name(dtype: object) -> str:
    """tkc's name for any framework's type. One that tkc lacks keeps its own name."""
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    return _ELEMENTS.get(name, name)


def numpy_dtype(element: str) -> np.dtype[Any]:
    import ml_dtypes
    import numpy as np

    name = FOREIGN_NAMES[element]
    return np.dtype(getattr(ml_dtypes, name, name))


def round_float(value: float, element: str) -> float:
    """The nearest `element`, with ties to even. Raises `OverflowError` if there is none."""
    if math.isinf(value) and element == "f8e4m3":
        raise OverflowError
    if element == "f64" or not math.isfinite(value):
        return value
    form = FLOAT_FORMATS[element]
    rounded = form.round(value)
    if abs(rounded) > form.largest:
        raise OverflowError
    return rounded


def pack(value: int | float, element: str) -> bytes:
    """The bytes of a kernel argument. A float is already rounded; an integer wraps."""
    if element not in FLOAT_TYPES:
        size = 8 if element == "ptr" else ELEMENT_BYTES[element]
        number = bool(value) if element == "bool" else int(value)
        return (number % (1 << 8 * size)).to_bytes(size, "little")
    match element:
        case "bf16":  # the high half of an f32
            return struct.pack("<f", value)[2:]
        case "f8e5m2":  # the high half of an f16
            return struct.pack("<e", value)[1:]
        case "f8e4m3":  # its exponent's bias is 8 less than f16's
            bits = int.from_bytes(struct.pack("<e", value / 256), "little")
            return bytes([0x7F if math.isnan(value) else bits >> 8 & 0x80 | bits >> 7 & 0x7F])
        case _:
            return struct.pack({"f16": "<e", "f32": "<f", "f64": "<d"}[element], value)
