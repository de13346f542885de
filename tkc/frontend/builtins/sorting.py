"""Sorts, selection and histograms.

Elements are mapped, one to one, to unsigned *keys* whose ascending order is the order wanted. A
`Sort` then knows nothing of signs, NaN or direction, and mapping back restores every bit. To learn
where an element came from, its index goes in the bits below its key, which also breaks ties.
"""

from __future__ import annotations

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.builtins.shapes import take_along
from tkc.frontend.context import Context, check_shape
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.promotion import number_type
from tkc.frontend.values import Object, Operand, as_operand, as_tuple, mismatch
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import (
    BF16,
    BOOL,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    I32,
    U32,
    U64,
    Number,
    integer,
)
from tkc.layout import bits

_NANS_OF_EACH_SIGN = {
    F8E4M3: 1,
    F8E5M2: (1 << 2) - 1,
    F16: (1 << 10) - 1,
    BF16: (1 << 7) - 1,
    F32: (1 << 23) - 1,
    F64: (1 << 52) - 1,
}


@builtin()
def sort(
    b: Context,
    x: Object,
    dim: int | None = -1,
    descending: bool = False,
    *,
    return_indices: bool = False,
) -> Object:
    return _select(b, x, None, dim, descending, return_indices)


@builtin()
def topk(
    b: Context,
    x: Object,
    k: int,
    dim: int | None = -1,
    descending: bool = True,
    *,
    return_indices: bool = False,
) -> Object:
    return _select(b, x, k, dim, descending, return_indices)


def _select(
    b: Context, x: Object, k: int | None, dim: int | None, descending: bool, return_indices: bool
) -> Object:
    with blaming("x"):
        if x == ():
            raise SourceError("there is nothing to sort in an empty tuple")
        first, *carried = b.together(*map(as_operand, as_tuple(x)))
    element, rank = number_type(first, "x"), len(first.shape)
    axis = -1 if dim is None else dim
    if not -rank <= axis < rank:
        raise SourceError(f"there is no axis {axis} in a block of rank {rank}", blames="dim")
    axis, extent = axis % rank, first.shape[axis]
    if k is not None and not 1 <= k <= extent:
        raise SourceError(f"cannot take {k} of {extent} elements", blames="k")

    keys = _to_keys(b, first, descending)
    if not (carried or return_indices):
        word = U64 if element.bits > 32 else U32
        (least,) = b.results(ops.Sort((b.cast(keys, word),), axis, k or extent))
        values = _from_keys(b, b.cast(least, keys.number), element, descending)
        return (values,) if isinstance(x, tuple) else values
    keys, indices = _sort_with_indices(b, keys, axis, k or extent)
    results = [_from_keys(b, keys, element, descending)]
    results += (take_along(b, each, indices, axis) for each in carried)
    return (*results, indices) if return_indices else tuple(results)


def _sort_with_indices(b: Context, keys: Op, axis: int, count: int) -> tuple[Op, Op]:
    indices, width = b.coordinate(axis, keys.shape), keys.element.bits
    if width == 64:
        keys, indices = b.results(ops.Sort((keys, b.cast(indices, U32)), axis, count))
        return keys, b.cast(indices, I32)
    word = U32 if width + bits.log2(keys.shape[axis]) <= 32 and width < 32 else U64
    shift = min(word.bits - width, 32)
    both = b.binary("or", b.binary("shl", b.cast(keys, word), shift), b.cast(indices, word))
    (least,) = b.results(ops.Sort((both,), axis, count))
    indices = b.binary("and", least, bits.padded(keys.shape[axis]) - 1)
    return b.cast(b.binary("shr", least, shift), keys.number), b.cast(indices, I32)


def _to_keys(b: Context, x: Op, descending: bool) -> Op:
    element = x.number
    if element.bits < 8:
        return _to_keys(b, b.cast(x, F16), descending)
    keys: Op = b.emit(ops.Bitcast(x, integer(element.bits, signed=False)))
    sign = 1 << element.bits - 1
    if element.is_float:
        keys = b.select(
            b.compare("ge", keys, sign), _inverted(b, keys), b.binary("xor", keys, sign)
        )
    elif element.is_signed:
        keys = b.binary("xor", keys, sign)
    if descending:
        keys = _inverted(b, keys)
    # The NaNs of one sign now come first. Subtracting their number wraps them round to the end.
    return b.binary("sub", keys, _NANS_OF_EACH_SIGN.get(element, 0))


def _from_keys(b: Context, keys: Op, element: Number, descending: bool) -> Op:
    if element.bits < 8:
        return b.cast(_from_keys(b, keys, F16, descending), element)
    keys, sign = b.binary("add", keys, _NANS_OF_EACH_SIGN.get(element, 0)), 1 << element.bits - 1
    if descending:
        keys = _inverted(b, keys)
    if element.is_float:
        keys = b.select(
            b.compare("ge", keys, sign), b.binary("xor", keys, sign), _inverted(b, keys)
        )
    elif element.is_signed:
        keys = b.binary("xor", keys, sign)
    return b.emit(ops.Bitcast(keys, element))


def _inverted(b: Context, x: Op) -> Op:
    return b.emit(ops.Unary("not", x))


@builtin()
def histogram(
    b: Context, x: Op, num_bins: int, mask: Operand | None = None, *, weights: Operand = 1
) -> Op:
    if not x.element.is_integer:
        raise mismatch("a block of integers", x, blames="x")
    with blaming("num_bins"):
        check_shape((num_bins,))
    with blaming("weights"):
        element = number_type(weights)
        if element.is_float or element.bits > 32:
            advice = "scale them to whole numbers, whose sum is the same in any order"
            raise mismatch("integers of up to 32 bits", weights, help=advice)
        terms = b.conform(weights, U32 if element == U32 else I32, x.shape)
    if x.element.bits > 32:  # a stray index must not wrap back into a bin
        x = b.binary("min", b.cast(x, U64), num_bins)
    index = b.cast(x, I32)
    if mask is not None:
        with blaming("mask"):
            index = b.select(b.conform(b.truth(mask), BOOL, x.shape), index, b.like(index, -1))
    return b.emit(ops.Histogram(index, terms, num_bins))
