"""Floating-point arithmetic (PTX ISA, "Floating-Point Instructions" and its half-precision twin).

An `.approx` instruction gives the correctly rounded result here, which is within the error that
the ISA allows but need not be the hardware's bits.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from tkc.simulator.datatypes import PRED, Array
from tkc.simulator.formulas import rounding
from tkc.simulator.formulas.formula import Builder, Compute, Formula, chain, uniform
from tkc.simulator.modifiers import Modifiers


def minimum(a: Array, b: Array) -> Array:
    """The lesser, or the one that is not NaN. -0 is less than +0."""
    return np.where((a < b) | np.isnan(b) | ((a == b) & np.signbit(a)), a, b)


def maximum(a: Array, b: Array) -> Array:
    return np.where((a > b) | np.isnan(b) | ((a == b) & np.signbit(b)), a, b)


def relu(x: Array) -> Array:
    return rounding.canonicalize(np.where(x <= 0, x.dtype.type(0), x))


def _formula(modifiers: Modifiers, compute: Compute, arity: int) -> Formula:
    """Wrap `compute` in the modifiers that all these instructions share."""
    operand = modifiers.type()
    if modifiers.flag("ftz"):
        compute = chain(_flushing(compute), rounding.flush)
    if modifiers.flag("sat"):
        compute = chain(compute, rounding.saturate)
    if modifiers.flag("relu"):
        compute = chain(compute, relu)
    return Formula(operand, (operand,) * arity, compute)


def _flushing(compute: Compute) -> Compute:
    return lambda *operands: compute(*map(rounding.flush, operands))


def _wide(x: Array) -> Array:
    return x.astype(np.float64)


def _mode(modifiers: Modifiers) -> str:
    return modifiers.take(*rounding.MODES) or "rn"


def _add(modifiers: Modifiers) -> Formula:
    mode, subtract = _mode(modifiers), modifiers.name == "sub"

    def directed(a: Array, b: Array) -> Array:
        return rounding.add(_wide(a), _wide(-b if subtract else b), a.dtype, mode)

    nearest = np.subtract if subtract else np.add
    return _formula(modifiers, nearest if mode == "rn" else directed, 2)


def _rounded(function: Compute, exact: Callable[..., Fraction], mode: str) -> Compute:
    """A product, quotient or root. In `f64` these are too precise to round twice wrongly."""

    def directed(*operands: Array) -> Array:
        wide = function(*map(_wide, operands))
        if operands[0].itemsize < 8:
            return rounding.narrow(wide, operands[0].dtype, mode)
        ordinary = np.all([np.isfinite(x) & (x != 0) for x in operands], axis=0) & ~np.isnan(wide)
        return rounding.exactly(exact, operands, wide, ordinary, mode)

    return function if mode == "rn" else directed


def _multiply(modifiers: Modifiers) -> Formula:
    return _formula(modifiers, _rounded(np.multiply, operator.mul, _mode(modifiers)), 2)


def _fused(modifiers: Modifiers) -> Formula:
    mode = modifiers.require(*rounding.MODES)
    return _formula(modifiers, partial(rounding.fused_multiply_add, mode=mode), 3)


def _divide(modifiers: Modifiers) -> Formula:
    def approximate(a: Array, b: Array) -> Array:
        # The reciprocal of a divisor above 2^126 is flushed to zero.
        return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)

    if modifiers.flag("approx"):
        return _formula(modifiers, approximate, 2)
    mode = "rn" if modifiers.flag("full") else modifiers.require(*rounding.MODES)
    return _formula(modifiers, _rounded(np.divide, operator.truediv, mode), 2)


def _reciprocal(modifiers: Modifiers) -> Formula:
    if modifiers.has("approx"):
        return _approximate(np.reciprocal, modifiers)
    return _formula(modifiers, _rounded(np.reciprocal, lambda x: 1 / x, _mode(modifiers)), 1)


def _square_root(modifiers: Modifiers) -> Formula:
    def to_odd(x: Fraction) -> Fraction:
        scaled = int(x * 4**700)
        root = math.isqrt(scaled)
        return Fraction(root if root * root == scaled else root | 1, 2**700)

    mode = "rn" if modifiers.flag("approx") else _mode(modifiers)
    return _formula(modifiers, _rounded(np.sqrt, to_odd, mode), 1)


def _approximate(function: Compute, modifiers: Modifiers) -> Formula:
    modifiers.require("approx")

    def coarse(x: Array) -> Array:
        return _upper_word(rounding.canonicalize(function(_upper_word(x))))

    if modifiers.has("ftz") and modifiers.has("f64"):  # seeds for Newton's method, 32 bits wide
        return _formula(modifiers, coarse, 1)
    return _formula(modifiers, lambda x: function(_wide(x)).astype(x.dtype), 1)


def _upper_word(x: Array) -> Array:
    return (x.view(np.uint64) >> 32 << 32).view(np.float64)


def _extremum(modifiers: Modifiers) -> Formula:
    pick = minimum if modifiers.name == "min" else maximum

    def propagating(a: Array, b: Array) -> Array:
        return np.where(np.isnan(a) | np.isnan(b), rounding.canonical_nan(a.dtype), pick(a, b))

    return _formula(modifiers, propagating if modifiers.flag("NaN") else pick, 2)


def _absolute(modifiers: Modifiers) -> Formula:
    def keeping_nan(x: Array) -> Array:
        return np.where(np.isnan(x), x, np.abs(x))

    # In `f64` a NaN keeps even its sign. In the other types it becomes an unspecified one.
    return _formula(modifiers, keeping_nan if modifiers.has("f64") else np.abs, 1)


def _test(modifiers: Modifiers) -> Formula:
    def subnormal(x: Array) -> Array:
        return np.asarray((rounding.flush(x) == 0) & (x != 0))

    tests: dict[str, Compute] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda x: ~np.isnan(x),
        "notanumber": np.isnan,
        "normal": lambda x: np.isfinite(x) & ~subnormal(x),  # the ISA counts zeros as normal
        "subnormal": subnormal,
    }
    operand = modifiers.type()
    return Formula(PRED, (operand,), tests[modifiers.require(*tests)])


BUILDERS: dict[str, Builder] = {
    "add": _add,
    "sub": _add,
    "mul": _multiply,
    "fma": _fused,
    "mad": _fused,
    "div": _divide,
    "rcp": _reciprocal,
    "sqrt": _square_root,
    "rsqrt": partial(_approximate, lambda x: 1 / np.sqrt(x)),
    "ex2": partial(_approximate, np.exp2),
    "lg2": partial(_approximate, np.log2),
    "sin": partial(_approximate, np.sin),
    "cos": partial(_approximate, np.cos),
    "tanh": partial(_approximate, np.tanh),
    "min": _extremum,
    "max": _extremum,
    "abs": _absolute,
    "neg": lambda modifiers: _formula(modifiers, np.negative, 1),
    "copysign": uniform(lambda sign, magnitude: np.copysign(magnitude, sign), 2),
    "testp": _test,
}
