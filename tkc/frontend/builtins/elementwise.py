"""Conversions, selection and math. On constants, what can be is worked out now, in doubles."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from tkc.frontend import operators
from tkc.frontend.builtins.registry import METHODS, builtin
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.promotion import (
    arithmetic_type,
    common_element,
    common_shape,
    common_type,
    math_type,
)
from tkc.frontend.values import Object, Operand, show
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.numbers import Immediate
from tkc.ir.types import BOOL, F8E5M2, F16, F32, F64, I64, U8, U16, U64, Element, Number, Pointer


@builtin()
@builtin("to", METHODS)
def cast(b: Context, x: Operand, dtype: Element, *, bitcast: bool = False) -> Op:
    if isinstance(x, Immediate) and isinstance(dtype, Number) and not bitcast:
        return b.const(x, dtype)
    x = b.const(x, U64) if type(x) is int and dtype.bits == 64 else b.materialize(x)
    if x.element == dtype:
        return x
    if isinstance(x.element, Pointer) or isinstance(dtype, Pointer):
        if not all(isinstance(each, Pointer) or each in (I64, U64) for each in (x.element, dtype)):
            advice = "a pointer converts only to and from pointers and 64-bit integers"
            raise SourceError(f"cannot convert `{x.element}` to `{dtype}`", help=advice)
    elif not bitcast:
        return b.cast(x, dtype)
    return _bitcast(b, x, dtype)


def _bitcast(b: Context, x: Op, dtype: Element) -> Op:
    if x.element.bits == dtype.bits:
        return b.reinterpret(x, dtype)
    message = f"cannot bitcast `{x.type}` to `{dtype}`"
    if BOOL in (x.element, dtype):
        advice = "a `bool` has no bits of its own: convert with `.to(u8)`, or compare with 0"
        raise SourceError(message, help=advice)
    row = b.reshape(x, x.shape or (1,))
    if row.shape[-1] * x.element.bits % dtype.bits:
        needed = dtype.bits // x.element.bits
        label = f"takes {needed} neighbours along the last axis, which has {row.shape[-1]}"
        raise SourceError(message, label=label, blames="dtype")
    return b.reinterpret(row, dtype)


@builtin()
def where(b: Context, condition: Operand, x: Operand, y: Operand) -> Op:
    element, shape = common_element(x, y), common_shape(condition, x, y)
    with blaming("x"):
        first = b.conform(x, element, shape)
    with blaming("y"):
        return b.select(b.truth(condition), first, b.conform(y, element, shape))


@builtin()
def abs_(b: Context, x: Operand) -> Operand:
    if not isinstance(x, Op):
        return abs(x)
    element = common_type(x)
    if not (element.is_float or element.is_signed):
        return x
    return narrow_back(b, b.emit(ops.Unary("abs", b.cast(x, arithmetic_type(x)))), element)


def narrow_back(b: Context, x: Op, element: Number) -> Op:
    """Convert values that `element` holds exactly. A cast to `f8e5m2` would saturate infinity."""
    if element != F8E5M2:
        return b.cast(x, element)
    # It is the high byte of an `f16`.
    bits = b.emit(ops.Bitcast(b.cast(x, F16), U16))
    return b.emit(ops.Bitcast(b.cast(b.binary("shr", bits, 8), U8), element))


@builtin()
def maximum(b: Context, x: Operand, y: Operand) -> Operand:
    return extremum(b, "max", x, y)


@builtin()
def minimum(b: Context, x: Operand, y: Operand) -> Operand:
    return extremum(b, "min", x, y)


def extremum(b: Context, function: Literal["min", "max"], x: Operand, y: Operand) -> Operand:
    if not isinstance(x, Op) and not isinstance(y, Op):
        choose = max if function == "max" else min
        chosen = y if x != x else choose(x, y, key=lambda each: (each, math.copysign(1, each)))
        return float(chosen) if isinstance(x, float) or isinstance(y, float) else chosen
    if common_type(x, y) == BOOL:
        return b.binary("or" if function == "max" else "and", *b.agree(BOOL, x, y))
    return b.binary(function, *b.agree(arithmetic_type(x, y), x, y))


@builtin()
def fma(b: Context, x: Operand, y: Operand, z: Operand) -> Op:
    x, y, z = b.agree(arithmetic_type(x, y, z), x, y, z)
    if x.element.is_integer:
        return b.binary("add", b.binary("mul", x, y), z)
    return b.emit(ops.Fma(x, y, z))


@builtin()
def umulhi(b: Context, x: Operand, y: Operand) -> Op:
    element = arithmetic_type(x, y)
    if not element.is_integer:
        raise SourceError(f"`umulhi` takes integers, not `{show(x)}` and `{show(y)}`")
    return b.binary("mulhi", *b.agree(element, x, y))


@builtin()
def div_rn(b: Context, x: Operand, y: Operand) -> Op:
    return b.binary("div_rn", *b.agree(math_type(common_type(x, y)), x, y))


@builtin()
def pow_(b: Context, x: Operand, y: Operand) -> Object:
    return operators.binary(b, "**", x, y)


def _round_half_away(x: float) -> float:
    whole = math.trunc(x)
    return whole + math.copysign(1, x) if abs(x - whole) >= 0.5 else whole


_ROUNDINGS: dict[ops.UnaryFunction, Callable[[float], float]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "rint": round,
    "round": _round_half_away,
}
_IN_PYTHON = ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "erf")
_MATH: dict[Any, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in _IN_PYTHON},
    "sqrt_rn": math.sqrt,
    "rsqrt": lambda x: 1 / math.sqrt(x),
}


def _math(
    b: Context, name: ops.UnaryFunction, fold: Callable[[float], float], x: Operand
) -> Operand:
    with blaming("x"):
        element = arithmetic_type(x) if isinstance(x, Op) else F32
    if name in _ROUNDINGS and (isinstance(x, int) or element.is_integer):
        return x
    if not isinstance(x, Op):
        # Python raises where IEEE has an infinity or a NaN. The device will give that.
        with suppress(ArithmeticError, ValueError):
            return math.copysign(fold(x), x) if name in _ROUNDINGS else fold(x)
    result = b.emit(ops.Unary(name, b.convert(x, math_type(element))))
    return b.cast(result, element) if element.is_float else result


def _define_math(name: ops.UnaryFunction, fold: Callable[[float], float]) -> None:
    @builtin(name)
    def apply(b: Context, x: Operand) -> Operand:
        return _math(b, name, fold, x)


for _name, _fold in (_ROUNDINGS | _MATH).items():
    _define_math(_name, _fold)


@builtin()
def tanh(b: Context, x: Operand, *, fast: bool = False) -> Operand:
    is_double = isinstance(x, Op) and x.element == F64
    return _math(b, "fast_tanh" if fast and not is_double else "tanh", math.tanh, x)
