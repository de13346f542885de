"""Unary, binary and comparison operators, on constants and run-time values alike."""

from __future__ import annotations

from typing import Any

from tkc.frontend import constants
from tkc.frontend.builtins.matrices import dot
from tkc.frontend.context import Context, check_fits
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.promotion import arithmetic_type, common_type, math_type, number_type, widened
from tkc.frontend.values import (
    Object,
    Operand,
    Tensor,
    Tile,
    as_operand,
    describe,
    identical,
    is_constant,
    mismatch,
    show,
)
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.numbers import Immediate
from tkc.ir.ops.elementwise import SYMBOLS
from tkc.ir.types import BOOL, I32, I64, Block, Element, Pointer, integer

_FUNCTIONS: dict[str, Any] = {symbol: function for function, symbol in SYMBOLS.items()}

# Each multiplication rounds, so higher powers of floats are left to `pow`.
_MAX_MULTIPLIED_POWER = 4


def condition(b: Context, value: Object) -> Op | bool:
    """Whether `value` is true: known now for a constant, and elementwise otherwise."""
    return bool(value) if is_constant(value) or isinstance(value, tuple) else b.truth(value)


def unary(b: Context, symbol: str, value: Object) -> Object:
    if symbol == "not":
        holds = condition(b, value)
        return b.emit(ops.Unary("not", holds)) if isinstance(holds, Op) else not holds
    x = as_operand(value)
    if symbol == "+":
        return x
    if symbol == "-":
        if isinstance(x, Op):
            return b.emit(ops.Unary("neg", b.convert(x, arithmetic_type(x))))
        return -x
    if isinstance(x, int):
        return not x if isinstance(x, bool) else ~x
    if isinstance(x, float) or number_type(x).is_float:
        raise mismatch("an integer or a `bool` after `~`", x)
    return b.emit(ops.Unary("not", b.cast(x, widened(x.number))))


def binary(b: Context, symbol: str, left: Object, right: Object) -> Object:
    if not any(isinstance(side, Op | Tensor | Tile) for side in (left, right)):
        return constants.fold(b, symbol, left, right)
    x, y = as_operand(left, "left"), as_operand(right, "right")
    if symbol in ("+", "-") and (_is_pointer(x) or _is_pointer(y)):
        return _pointer_arithmetic(b, symbol, x, y)
    _check_numbers(symbol, x, y)
    if symbol in ("+", "-", "*"):
        return b.binary(_FUNCTIONS[symbol], *b.agree(arithmetic_type(x, y), x, y))
    if symbol in ("&", "|", "^", "<<", ">>"):
        return _bitwise(b, symbol, x, y)
    if symbol == "@":
        return dot(b, b.materialize(x), b.materialize(y))
    if symbol == "**":
        return _power(b, x, y)
    return _divide(b, symbol, x, y)


def compare(b: Context, symbol: str, left: Object, right: Object) -> Object:
    if symbol in ("is", "is not"):
        return identical(left, right) == (symbol == "is")
    if symbol in ("in", "not in"):
        found = _contains(b, right, left)
        return found if symbol == "in" else unary(b, "not", found)
    if symbol in ("==", "!=") and (left is None or right is None):
        return (left is right) == (symbol == "==")
    if is_constant(left) and is_constant(right):
        return constants.fold(b, symbol, left, right)
    x, y = as_operand(left, "left"), as_operand(right, "right")
    element: Element
    if isinstance(x, Op) and _is_pointer(x) and _is_pointer(y):
        element = x.element
    else:
        _check_numbers(symbol, x, y)
        only_tells_apart = symbol in ("==", "!=") and common_type(x, y) == BOOL
        element = BOOL if only_tells_apart else arithmetic_type(x, y)
    return b.compare(_FUNCTIONS[symbol], *b.agree(element, x, y))


def _check_numbers(symbol: str, x: Operand, y: Operand) -> None:
    """Conversion would find these errors too, but could not say which operand is at fault."""
    for side, operand in (("left", x), ("right", y)):
        if isinstance(operand, Op):
            number_type(operand, side)
    if symbol in ("/", "**"):
        return
    for side, operand in (("left", x), ("right", y)):
        if type(operand) is int and (element := widened(common_type(x, y))).is_integer:
            with blaming(side):
                check_fits(operand, element)


def _is_pointer(operand: Operand) -> bool:
    return isinstance(operand, Op) and isinstance(operand.element, Pointer)


def _contains(b: Context, collection: Object, item: Object) -> Object:
    if isinstance(collection, str) and isinstance(item, str):
        return item in collection
    if not isinstance(collection, tuple):
        raise mismatch("a tuple after `in`", collection, blames="right")
    found: Object = False
    for candidate in collection:
        found = binary(b, "|", found, compare(b, "==", item, candidate))
    return found


def _pointer_arithmetic(b: Context, symbol: str, x: Operand, y: Operand) -> Op:
    pointer, index = (x, y) if _is_pointer(x) else (y, x)
    assert isinstance(pointer, Op) and isinstance(pointer.element, Pointer)
    if symbol == "-" and isinstance(index, Op) and index.element == pointer.element:
        first, second = (b.emit(ops.Bitcast(each, I64)) for each in b.together(x, y))
        return b.binary("div", b.binary("sub", first, second), pointer.element.pointee.size)
    if _is_pointer(index) or number_type(index).is_float or (symbol == "-" and pointer is y):
        raise SourceError(
            f"cannot apply `{symbol}` to `{show(x)}` and `{show(y)}`",
            help="a pointer moves by an integer; to use what it points to, `load` it",
        )
    # Widening comes first, so that negating an unsigned or the lowest index cannot wrap.
    steps = b.convert(index, I64)
    if symbol == "-":
        steps = b.emit(ops.Unary("neg", steps))
    return b.offset(*b.together(pointer, steps))


def _bitwise(b: Context, symbol: str, x: Operand, y: Operand) -> Op:
    element = arithmetic_type(x, y) if symbol in ("<<", ">>") else widened(common_type(x, y))
    if element.is_float:
        advice = None
        if symbol in ("&", "|"):
            advice = f"`{symbol}` binds tighter than a comparison: write `(a < b) {symbol} (c < d)`"
        raise SourceError(
            f"cannot apply `{symbol}` to {describe(x)} and {describe(y)}", help=advice
        )
    if symbol == ">>" and isinstance(x, Op) and x.element.is_signed:
        # An unsigned count makes the result unsigned, but must not stop the sign from spreading.
        signed = integer(element.bits, signed=True)
        return b.cast(b.binary("shr", *b.agree(signed, x, y)), element)
    return b.binary(_FUNCTIONS[symbol], *b.agree(element, x, y))


def _divide(b: Context, symbol: str, x: Operand, y: Operand) -> Op:
    element = arithmetic_type(x, y)
    if element.is_integer and symbol != "/":
        return b.binary(_FUNCTIONS[symbol], *b.agree(element, x, y))
    dividend, divisor = b.agree(math_type(element), x, y)
    if symbol == "/":
        return b.binary("div", dividend, divisor)
    remainder = b.binary("rem", dividend, divisor)
    if symbol == "%":
        return b.cast(remainder, element)
    # Truncating the rounded quotient could be one too high. This one is all but an integer.
    quotient = b.binary("div_rn", b.binary("sub", dividend, remainder), divisor)
    return b.cast(b.emit(ops.Unary("rint", quotient)), element)


def _power(b: Context, base: Operand, exponent: Operand) -> Op:
    element = arithmetic_type(base, exponent)
    wide = element if element.is_integer else math_type(element)
    if isinstance(exponent, Immediate) and element.is_integer and exponent < 0:
        advice = "convert the base to a float first"
        raise SourceError("an integer has no negative powers", help=advice, blames="right")
    if isinstance(exponent, Immediate) and (
        element.is_integer or exponent in range(_MAX_MULTIPLIED_POWER + 1)
    ):
        return b.cast(_constant_power(b, b.convert(base, wide), int(exponent)), element)
    x, y = b.agree(wide, base, exponent)
    return _integer_power(b, x, y) if element.is_integer else b.cast(b.binary("pow", x, y), element)


def _constant_power(b: Context, x: Op, exponent: int) -> Op:
    if exponent <= 1:
        return x if exponent else b.like(x, 1)
    root = _constant_power(b, x, exponent // 2)
    square = b.binary("mul", root, root)
    return b.binary("mul", square, x) if exponent % 2 else square


def _integer_power(b: Context, base: Op, exponent: Op) -> Op:
    """Square and multiply, once for each bit of the exponent."""
    init = (b.like(base, 1), base, exponent)
    with b.nested(Block((), I32), *(value.block for value in init)) as body:
        _, product, square, bits = body.params
        wanted = b.truth(b.binary("and", bits, 1))
        body.results = (
            b.select(wanted, b.binary("mul", product, square), product),
            b.binary("mul", square, square),
            b.binary("shr", bits, 1),
        )
    start, stop, step = (b.const(bound, I32) for bound in (0, base.element.bits, 1))
    power = b.results(ops.For(start, stop, step, init, body.finish()))[0]
    if not base.element.is_signed:
        return power
    # A negative power truncates to zero, except of 1 and -1, which the loop has got right.
    large = b.binary("or", b.compare("gt", base, 1), b.compare("lt", base, -1))
    return b.select(b.binary("and", large, b.compare("lt", exponent, 0)), b.like(base, 0), power)
