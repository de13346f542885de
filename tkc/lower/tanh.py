"""The hyperbolic tangent of an `f32`, from a GPU's approximate `exp2` and reciprocal."""

from __future__ import annotations

from collections.abc import Callable
from math import e, log2

from tkc.lower.llvm import Function, Scalar, single

Approximation = Callable[[Scalar], Scalar]

# From here up `tanh` is over a half, so that subtracting from 1 cancels no bits.
_LARGE = 0.55
# A minimax fit of `tanh(x) / x` below that, in powers of `x * x`, the highest first.
_SERIES = (0.016437436, -0.052671738, 0.13320725, -0.33332947, 1.0)


def tanh(b: Function, x: Scalar, exp2: Approximation, reciprocal: Approximation) -> Scalar:
    size, square = b.intrinsic("fabs", x), b.binary("fmul", x, x)
    small = single(_SERIES[0])
    for coefficient in _SERIES[1:]:
        small = b.intrinsic("fma", small, square, single(coefficient))
    share = reciprocal(b.binary("fadd", exp2(_in_base_2(b, 2, size)), single(1)))
    large = b.intrinsic("copysign", b.intrinsic("fma", share, single(-2), single(1)), x)
    is_large = b.compare_floats("oge", size, single(_LARGE))
    return b.select(is_large, large, b.binary("fmul", small, x))


def one_plus_tanh(b: Function, x: Scalar, exp2: Approximation, reciprocal: Approximation) -> Scalar:
    """`2 / (1 + exp(-2 * x))`, in which nothing cancels."""
    return reciprocal(b.intrinsic("fma", exp2(_in_base_2(b, -2, x)), single(0.5), single(0.5)))


def _in_base_2(b: Function, factor: float, x: Scalar) -> Scalar:
    """The power of 2 that is `exp(factor * x)`."""
    return b.binary("fmul", x, single(factor * log2(e)))
