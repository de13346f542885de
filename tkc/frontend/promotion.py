"""Which element type and shape operands agree on."""

from __future__ import annotations

from functools import reduce
from itertools import zip_longest

from tkc.frontend.errors import SourceError
from tkc.frontend.values import Operand, mismatch
from tkc.ir.core import Op
from tkc.ir.numbers import Immediate
from tkc.ir.types import BOOL, F32, I32, I64, U64, Element, Number, Pointer, Shape


def kind(element: Number) -> int:
    """`bool` < integers < floats."""
    return 2 if element.is_float else 1 if element.is_integer else 0


def is_minifloat(element: Number) -> bool:
    """Whether it is a float of 8 bits or fewer, in which nothing computes."""
    return element.is_float and element.bits <= 8


def widened(element: Number) -> Number:
    """The type itself, unless it is too narrow to compute in."""
    return F32 if is_minifloat(element) else I32 if element.is_nibble else element


def check_addressable(element: Number, blames: str | None = None) -> Number:
    if element.is_nibble:
        raise SourceError(
            f"memory cannot hold `{element}`, which is narrower than a byte",
            help=f"keep two in each `u8`: `load(...).to({element}, bitcast=True)` unpacks them "
            "along the last axis, and `.to(u8, bitcast=True)` packs them",
            blames=blames,
        )
    return element


def promote(a: Number, b: Number) -> Number:
    if a == b:
        return a
    if kind(a) != kind(b):
        return max(a, b, key=kind)
    if a.is_float and (a.bits == b.bits or is_minifloat(a) or is_minifloat(b)):
        return max(F32, a, b, key=lambda element: element.bits)
    return max(a, b, key=lambda element: (element.bits, not element.is_signed))


def natural_type(constant: Immediate) -> Number:
    """The type of a constant that has no other operand to follow."""
    if isinstance(constant, bool):
        return BOOL
    if isinstance(constant, float):
        return F32
    for element in (I32, I64, U64):
        if element.lowest <= constant <= element.highest:
            return element
    raise SourceError(f"`{constant}` does not fit in 64 bits")


def number_type(operand: Operand, blames: str | None = None) -> Number:
    if not isinstance(operand, Op):
        return natural_type(operand)
    if not isinstance(operand.element, Number):
        advice = "this is an address: read what it points to with `load(...)`"
        raise mismatch("a number", operand, help=advice, blames=blames)
    return operand.element


def common_type(*operands: Operand) -> Number:
    """Promote the run-time operands. A constant counts only if it is of a higher kind."""
    typed = [number_type(operand) for operand in operands if isinstance(operand, Op)]
    highest = max(map(kind, typed), default=-1)
    for operand in operands:
        if not isinstance(operand, Op) and _constant_kind(operand) > highest:
            typed.append(natural_type(operand))
    return reduce(promote, typed)


def common_element(x: Operand, y: Operand) -> Element:
    """For operands that are only chosen or rearranged, and so may be pointers."""
    return x.element if isinstance(x, Op) and isinstance(x.element, Pointer) else common_type(x, y)


def _constant_kind(constant: Immediate) -> int:
    return 0 if isinstance(constant, bool) else 1 if isinstance(constant, int) else 2


def arithmetic_type(*operands: Operand) -> Number:
    """Like `common_type`, but nothing computes in `bool` or in the narrowest types."""
    element = common_type(*operands)
    return I32 if element.is_bool else widened(element)


def math_type(element: Number) -> Number:
    """What division and the math functions compute in."""
    return element if element.is_float and element.bits >= 32 else F32


def shape_of(operand: Operand) -> Shape:
    return operand.shape if isinstance(operand, Op) else ()


def common_shape(*operands: Operand) -> Shape:
    shape: Shape = ()
    for operand in operands:
        joint = broadcast_shapes(shape, shape_of(operand))
        if joint is None:
            advice = None
            if len(shape) == len(shape_of(operand)) == 1:
                advice = "to pair each element with each, write `a[:, None]` and `b[None, :]`"
            message = f"shapes {list(shape)} and {list(shape_of(operand))} do not broadcast"
            raise SourceError(message, help=advice)
        shape = joint
    return shape


def broadcast_shapes(a: Shape, b: Shape) -> Shape | None:
    if not a or not b or a == b:
        return a or b
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(max(pair) for pair in reversed(pairs))
