"""The hyperbolic tangent of an `f32`, without a branch or a call into libdevice."""

from __future__ import annotations

from math import e, log2

from tkc.backends.nvidia.instructions import ptx
from tkc.ir import numbers
from tkc.ir.types import F32
from tkc.lower.llvm import Function, Scalar, constant

# From here up `tanh` is over a half, so that subtracting from 1 cancels no bits.
_LARGE = 0.55
# A minimax fit of `tanh(x) / x` below that, in powers of `x * x`, the highest first.
_SERIES = (0.016437436, -0.052671738, 0.13320725, -0.33332947, 1.0)


def tanh(b: Function, x: Scalar) -> Scalar:
    size, square = b.intrinsic("fabs", x), b.binary("fmul", x, x)
    small = _single(_SERIES[0])
    for coefficient in _SERIES[1:]:
        small = b.intrinsic("fma", small, square, _single(coefficient))
    share = _reciprocal(b, b.binary("fadd", _exp(b, 2, size), _single(1)))
    large = b.intrinsic("copysign", b.intrinsic("fma", share, _single(-2), _single(1)), x)
    is_large = b.compare_floats("oge", size, _single(_LARGE))
    return b.select(is_large, large, b.binary("fmul", small, x))


def one_plus_tanh(b: Function, x: Scalar) -> Scalar:
    """`2 / (1 + exp(-2 * x))`, in which nothing cancels."""
    return _reciprocal(b, b.intrinsic("fma", _exp(b, -2, x), _single(0.5), _single(0.5)))


def _exp(b: Function, factor: float, x: Scalar) -> Scalar:
    scaled = b.binary("fmul", x, _single(factor * log2(e)))
    return ptx.compute(b, "ex2.approx.ftz.f32", x.type, scaled)


def _reciprocal(b: Function, x: Scalar) -> Scalar:
    return ptx.compute(b, "rcp.approx.ftz.f32", x.type, x)


def _single(value: float) -> Scalar:
    return constant(numbers.convert(float(value), F32), F32)
