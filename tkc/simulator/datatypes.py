"""PTX's types as NumPy's.

A packed type such as `f16x2` has a `storage` of 32 bits and an `element` of 16. Viewing a register
as its elements doubles its length, so one elementwise formula serves both `f16` and `f16x2`.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Addresses = NDArray[np.uint64]
Bytes = NDArray[np.uint8]
DType = np.dtype[Any]

WARP = 32
WARPGROUP = 128
POISON = 0xFF  # what unwritten bytes hold: NaN in every float type


class Type:
    """Each is made once, in `TYPES`."""

    def __init__(self, name: str, element: DTypeLike, *, is_packed: bool = False) -> None:
        self.name, self.is_packed = name, is_packed
        self.element: DType = np.dtype(element)
        self.storage: DType = unsigned(2 * self.element.itemsize) if is_packed else self.element
        self.size, self.bits = self.storage.itemsize, 8 * self.storage.itemsize
        self.is_float, self.is_signed = self.element.kind not in "biu", self.element.kind == "i"


def unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def _types() -> dict[str, Type]:
    scalars: dict[str, DTypeLike] = {
        "pred": np.bool_,
        "f16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "tf32": np.float32,
        "f32": np.float32,
        "f64": np.float64,
        "e4m3": ml_dtypes.float8_e4m3fn,
        "e5m2": ml_dtypes.float8_e5m2,
    }
    for size in 1, 2, 4, 8:
        scalars |= {f"b{8 * size}": f"u{size}", f"u{8 * size}": f"u{size}"}
        scalars[f"s{8 * size}"] = f"i{size}"
    types = {name: Type(name, dtype) for name, dtype in scalars.items()}
    for name in "f16", "bf16", "e4m3", "e5m2", "s16", "u16":
        types[f"{name}x2"] = Type(f"{name}x2", scalars[name], is_packed=True)
    return types


TYPES = _types()
PRED, U16, U32, S32, U64, F32 = (TYPES[n] for n in ("pred", "u16", "u32", "s32", "u64", "f32"))
