"""`dot_scaled`: a product of blocks in the microscaling (MX) formats.

Each operand is widened and scaled, and the rest is `dot`. Where the tensor cores can apply the
scales themselves, `passes/select/take_scales.py` takes that apart again.
"""

from __future__ import annotations

from typing import Literal

from tkc.frontend.builtins.matrices import dot
from tkc.frontend.builtins.registry import builtin
from tkc.frontend.builtins.shapes import trans
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, blaming, listing
from tkc.frontend.values import Operand, describe
from tkc.ir import numbers, ops
from tkc.ir.core import Op
from tkc.ir.types import BF16, F4E2M1, F8E4M3, F8E5M2, F16, F32, U8, U16, Number, integer
from tkc.support.targets import WITH_TENSOR_MEMORY

Format = Literal["e2m1", "e4m3", "e5m2", "bf16", "fp16"]
_ELEMENTS = {"e2m1": F4E2M1, "e4m3": F8E4M3, "e5m2": F8E5M2, "bf16": BF16, "fp16": F16}
_GROUPS = {U8: 32, F8E4M3: 16}  # how many elements along K share a scale of each type


@builtin()
def dot_scaled(
    b: Context,
    lhs: Op,
    lhs_scale: Op | None,
    lhs_format: Format,
    rhs: Op,
    rhs_scale: Op | None,
    rhs_format: Format,
    acc: Operand | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: Number = F32,
) -> Op:
    # Both are held as the scales are, with K last.
    with blaming("lhs"):
        left = _elements(b, _matrix(lhs), lhs_format, k_pack=lhs_k_pack)
    with blaming("rhs"):
        right = _elements(b, trans(b, _matrix(rhs)), rhs_format, k_pack=rhs_k_pack)
    if (left.shape[:-2], left.shape[-1]) != (right.shape[:-2], right.shape[-1]):
        raise SourceError(
            f"cannot multiply `{left.type}` by `{trans(b, right).type}`",
            label="K or the batch differs from that of `lhs`",
            blames="rhs",
        )
    is_scaled = lhs_scale is not None or rhs_scale is not None
    if b.translation.target in WITH_TENSOR_MEMORY and max(left.number.bits, right.number.bits) <= 8:
        fast_math = False  # the hardware's scales cost nothing, and have both ends of their range
    if common := _common_type({left.number, right.number}, is_scaled, fast_math):
        with blaming("lhs_scale"):
            left = _scaled(b, left, lhs_scale, common, fast_math)
        with blaming("rhs_scale"):
            right = _scaled(b, right, rhs_scale, common, fast_math)
    return dot(b, left, trans(b, right), acc, "tf32", out_dtype)


def _matrix(x: Op) -> Op:
    if len(x.shape) not in (2, 3):
        raise SourceError(f"a matrix product needs rank 2 or 3, but this is {describe(x)}")
    return x


def _elements(b: Context, x: Op, format: Format, *, k_pack: bool) -> Op:
    """`x`, which may be given as its bits, in the type that `format` names."""
    element = _ELEMENTS[format]
    accepted = (element, U16 if element.bits == 16 else U8)
    if x.element not in accepted:
        raise SourceError(
            f'a block of `{x.element}` is not in the format "{format}"',
            help=f"it takes {listing(accepted)}; `.to(..., bitcast=True)` keeps the bits",
        )
    if k_pack:
        return b.reinterpret(x, element)
    if x.element.bits == element.bits:
        raise SourceError('only bytes of "e2m1" can be packed along another axis than K')
    return trans(b, b.reinterpret(trans(b, x), element))


def _common_type(elements: set[Number], is_scaled: bool, fast_math: bool) -> Number | None:
    """One that holds both operands once they are scaled, unless `dot` can take them as they are."""
    if not is_scaled and elements != {F16, BF16}:
        return None
    if F16 not in elements:
        return BF16
    # Only `tf32` has both the mantissa of an `f16` and the range of a scale.
    return F16 if fast_math else F32


def _scaled(b: Context, x: Op, scale: Op | None, to: Number, fast_math: bool) -> Op:
    if scale is None:
        return b.cast(x, to)
    if scale.element != U8 and (scale.element, x.element) != (F8E4M3, F4E2M1):
        raise SourceError(
            f"cannot scale `{x.element}` by `{scale.element}`",
            help='a scale is a `u8` that holds a power of two; "e2m1" takes `f8e4m3` too',
        )
    *rows, depth = x.shape
    group = _GROUPS[scale.number]
    if depth % group:
        raise SourceError(f"a scale serves {group} elements along K, but there are {depth}")
    if scale.shape != (*rows, depth // group):
        fits_transposed = len(scale.shape) > 1 and trans(b, scale).shape == (*rows, depth // group)
        raise SourceError(
            f"expected scales of shape {[*rows, depth // group]}, found `{scale.type}`",
            help="K is the last axis of the scales on both sides" if fits_transposed else None,
        )
    if scale.element == U8:
        scale = _power_of_two(b, scale, BF16 if to == BF16 else F32, fast_math)
    factors = b.reshape(b.cast(scale, to), (*scale.shape, 1))
    return b.binary(
        "mul", b.cast(x, to), b.reshape(b.broadcast(factors, (*scale.shape, group)), x.shape)
    )


def _power_of_two(b: Context, exponent: Op, to: Number, fast_math: bool) -> Op:
    """The value of an E8M0, in a type with the same exponent field."""
    field = b.cast(exponent, integer(to.bits, signed=False))
    power = b.reinterpret(b.binary("shl", field, numbers.FORMATS[to].mantissa_bits), to)
    if fast_math:
        return power
    # The two ends differ: 0 is a power of two too, and 255 is NaN rather than infinity.
    power = b.binary("max", power, b.like(power, 2.0 ** -numbers.FORMATS[to].bias))
    return b.emit(ops.Fma(power, b.like(power, 0), power))
