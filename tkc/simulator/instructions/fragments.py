"""How the matrices of `mma` and `wgmma` lie in a warp's registers.

Lane `4g + t` works on row `g` (or column `g`, for B) and the `t`-th quarter of a stretch of K or N.
With `e` elements in a register, every shape and type follows one pattern:

    A  register r   row g + 8 (r % 2)     k = 4e (r / 2) + e t + 0..e
    B  register r   column g              k = 4e r + e t + 0..e
    C  element i    row g + 8 (i / 2 % 2) column 8 (i / 4) + 2t + i % 2

`m8n8k4` has only the first eight rows. Each function takes or gives one row of bytes per thread,
and works on many warps at once.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.datatypes import WARP, Array, Bytes, Type
from tkc.simulator.formulas.convert import TF32_BITS
from tkc.simulator.formulas.rounding import fused_multiply_add, narrow


def register_size(element: Type) -> int:
    return max(4, element.size)


def numbers(data: Array, element: Type) -> Array:
    """The elements in `data` as `f64`, which holds the products of narrower types exactly."""
    if element.name == "tf32":  # the hardware ignores the low bits
        data = data.view(np.uint32) & TF32_BITS
    return data.view(element.element).astype(np.float64)


def matrix_a(data: Bytes, element: Type, rows: int) -> Array:
    """[warp, M, K]"""
    warps, packed = len(data) // WARP, register_size(element) // element.size
    parts = numbers(data, element).reshape(warps, 8, 4, -1, rows // 8, packed)
    return parts.transpose(0, 4, 1, 3, 2, 5).reshape(warps, rows, -1)


def matrix_b(data: Bytes, element: Type) -> Array:
    """[warp, K, 8], which lies as the transpose of an A of eight rows would."""
    return matrix_a(data, element, 8).transpose(0, 2, 1)


def _as_c(matrix: Array) -> Array:
    """From [warp, M, N] to a row of elements for each thread."""
    warps, rows, columns = matrix.shape
    parts = matrix.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
    return parts.transpose(0, 2, 4, 3, 1, 5).reshape(warps * WARP, -1)


def round_sum(total: Array, result: Type, saturate: bool) -> Array:
    """From `f64` to the type of an accumulator."""
    if result.is_float:
        return narrow(total, result.element, "rn")
    limits = np.iinfo(result.element)
    total = total.clip(limits.min, limits.max) if saturate else total
    return total.astype(np.int64).astype(result.element)


def accumulate(product: Array, addend: Array, result: Type, saturate: bool) -> Bytes:
    """Add each thread's row of `addend` to its part of `product`, and round once."""
    rounded = round_sum(_as_c(product) + addend, result, saturate)
    return np.ascontiguousarray(rounded).view(np.uint8)


def accumulate_fused(left: Array, right: Array, addend: Array, mode: str) -> Bytes:
    """In `f64` the ISA promises the precision of `fma`. Here the terms go in the order of K."""
    total = addend.ravel()
    for k in range(left.shape[2]):
        a, b = map(_as_c, np.broadcast_arrays(left[:, :, k, None], right[:, None, k]))
        total = fused_multiply_add(a.ravel(), b.ravel(), total, mode)
    return total.reshape(addend.shape).view(np.uint8)
