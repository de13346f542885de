"""The ops in which one result depends on many elements: reductions, sorts, dots and the like.

A reduction or a scan is given its region as a function of whole arrays, and calls it once for
each level of a tree. Neighbours are combined, the earlier on the left, so the region need only be
associative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tkc.interpreter.numerics import Array, bits_of, number_of, round_to, unpack
from tkc.ir.numbers import FORMATS
from tkc.ir.ops import Precision
from tkc.ir.types import F32, U8, Number

Arrays = tuple[Array, ...]
Combine = Callable[[Sequence[Array]], Arrays]  # from `(*left, *right)`, all of one shape


def reduce(inputs: Arrays, axis: int, combine: Combine) -> Arrays:
    level = [np.moveaxis(x, axis, 0) for x in inputs]
    while (extent := len(level[0])) > 1:
        paired = extent - extent % 2
        merged = combine([x[0:paired:2] for x in level] + [x[1:paired:2] for x in level])
        level = [np.concatenate([new, x[paired:]]) for new, x in zip(merged, level, strict=True)]
    return tuple(x[0, ...] for x in level)


def scan(inputs: Arrays, axis: int, combine: Combine, reverse: bool) -> Arrays:
    order = slice(None, None, -1 if reverse else 1)
    level = [np.moveaxis(x, axis, 0)[order] for x in inputs]
    reach = 1  # each element so far combines this many inputs, or all that there are
    while reach < len(level[0]):
        merged = combine([x[:-reach] for x in level] + [x[reach:] for x in level])
        level = [np.concatenate([x[:reach], new]) for new, x in zip(merged, level, strict=True)]
        reach *= 2
    return tuple(np.moveaxis(x[order], 0, axis) for x in level)


def sort(keys: Arrays, axis: int, count: int) -> Arrays:
    least = np.lexsort(keys[::-1], axis).take(range(count), axis)
    return tuple(np.take_along_axis(x, least, axis) for x in keys)


def histogram(index: Array, weights: Array, bins: int) -> Array:
    sums, inside = np.zeros(bins, weights.dtype), (index >= 0) & (index < bins)
    np.add.at(sums, index[inside], weights[inside])
    return sums


def dot(a: Array, b: Array, acc: Array, precision: Precision) -> Array:
    """`tf32x3` stands in for `ieee`, so it is given that exact result."""
    if precision == "tf32" and number_of(a) == F32:
        a, b = _to_tf32(a), _to_tf32(b)
    # An `f64` also holds any sum of `i8` products exactly.
    product = a.astype(np.float64) @ b.astype(np.float64)
    if number_of(acc).is_float:
        return round_to(product + acc, number_of(acc))
    return np.asarray(product.astype(np.int64) + acc).astype(acc.dtype)


def scaled_dot(
    a: Array, b: Array, scales: Sequence[Array], formats: Sequence[Number], acc: Array
) -> Array:
    left, right = map(_scaled, (a, b.T), scales, formats)
    return round_to(left @ right.T + acc, F32)


def _scaled(rows: Array, scales: Array, format: Number) -> Array:
    elements = unpack(rows, format).astype(np.float64)
    factors = scales.astype(np.float64)
    if number_of(scales) == U8:
        factors = np.where(scales == U8.highest, np.nan, np.exp2(factors - FORMATS[F32].bias))
    return elements * np.repeat(factors, elements.shape[1] // scales.shape[1], axis=1)


def _to_tf32(x: Array) -> Array:
    rounded = (bits_of(x) + 0x1000) & 0xFFFF_E000
    return np.where(np.isnan(x), x, rounded.view(np.float32))


def take(x: Array, index: Array) -> Array:
    inside = (index >= 0) & (index < x.size)
    return np.where(inside, x.reshape(-1).take(index, mode="clip"), np.zeros((), x.dtype))
