"""Launch expressions as C expressions over a `tkc_call`.

    cdiv(n, 1024)    tkc_cdiv(call, "cdiv(n, 1024)", call->slots[1], 1024)

Each operator is a call of a small function in `runtime/arithmetic.c`. C's own would be undefined
on overflow, and would draw warnings for conditions such as `(a < b) == 2`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import assert_never

from tkc.artifact.c import spelling
from tkc.artifact.expressions import (
    Address,
    Binary,
    Constant,
    Expression,
    Extent,
    IsNone,
    Name,
    Select,
    Stride,
    Unary,
)

_UNARY = {"-": "negate", "~": "invert", "not": "not", "next_power_of_2": "next_power_of_2"}
_BINARY = {
    "+": "add", "-": "subtract", "*": "multiply", "//": "quotient", "%": "remainder",
    "&": "and", "|": "or", "^": "xor", "<<": "shift_left", ">>": "shift_right",
    "==": "equal", "!=": "unequal", "<": "less", "<=": "at_most", ">": "greater", ">=": "at_least",
    "cdiv": "cdiv", "min": "min", "max": "max",
}  # fmt: skip
_CHECKED = frozenset({"+", "-", "*", "//", "%", "<<", ">>", "cdiv", "next_power_of_2"})


def c_expression(expression: Expression, leaves: Mapping[str, str]) -> str:
    """`leaves` gives the C that reads each leaf, by its text."""

    def part(operand: Expression) -> str:
        return c_expression(operand, leaves)

    match expression:
        case Constant(value):
            return _constant(value)
        case Name() | Address() | Stride() | Extent() | IsNone():
            return leaves[str(expression)]
        case Unary(symbol, operand):
            return _call(_UNARY[symbol], expression, part(operand), checked=symbol in _CHECKED)
        case Binary("and" | "or" as symbol, left, right):
            joint = "&&" if symbol == "and" else "||"
            return f"(tkc_true({part(left)}) {joint} tkc_true({part(right)}))"
        case Binary(symbol, left, right):
            operands = part(left), part(right)
            return _call(_BINARY[symbol], expression, *operands, checked=symbol in _CHECKED)
        case Select(condition, then, otherwise):
            sides = f"(tkc_int){part(then)} : (tkc_int){part(otherwise)}"
            return f"(tkc_true({part(condition)}) ? {sides})"
        case _:
            assert_never(expression)


def c_size(expression: Expression, leaves: Mapping[str, str]) -> str:
    """An extent of a grid or of a tensor, as an `int64_t`."""
    return _call("size", expression, c_expression(expression, leaves), checked=True)


def c_argument(expression: Expression, leaves: Mapping[str, str]) -> str:
    """The low 64 bits of a kernel's argument."""
    return f"(uint64_t){c_expression(expression, leaves)}"


def _call(name: str, expression: Expression, *operands: str, checked: bool) -> str:
    if checked:
        operands = ("call", spelling.string(str(expression)), *operands)
    return f"tkc_{name}({', '.join(operands)})"


def _constant(value: int) -> str:
    """C has no literals of 128 bits."""
    if -(2**63) <= value < 2**63:
        return spelling.integer(value)
    high, low = divmod(value, 2**32)
    return f"((tkc_int){_constant(high)} * {2**32} + {low})"
