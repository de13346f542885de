"""Launch expressions as C expressions over the numbered slots of a `tkc_scope`.

    cdiv(n, 1024)    tkc_cdiv(scope->slots[1], 1024)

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
    wrap,
)

_UNARY = {"-": "negate", "~": "invert", "not": "not", "next_power_of_2": "next_power_of_2"}
_BINARY = {
    "+": "add", "-": "subtract", "*": "multiply", "//": "quotient", "%": "remainder",
    "&": "and", "|": "or", "^": "xor", "<<": "shift_left", ">>": "shift_right",
    "==": "equal", "!=": "unequal", "<": "less", "<=": "at_most", ">": "greater", ">=": "at_least",
    "cdiv": "cdiv", "min": "min", "max": "max",
}  # fmt: skip


def c_expression(expression: Expression, slots: Mapping[str, int]) -> str:
    """`slots` gives the slot of each leaf, by its text."""

    def part(operand: Expression) -> str:
        return c_expression(operand, slots)

    match expression:
        case Constant(value):
            return spelling.integer(value)
        case Name() | Address() | Stride() | Extent() | IsNone():
            return f"scope->slots[{slots[str(expression)]}]"
        case Unary(symbol, operand):
            return f"tkc_{_UNARY[symbol]}({part(operand)})"
        case Binary("and" | "or" as symbol, left, right):
            joint = "&&" if symbol == "and" else "||"
            return f"(tkc_true({part(left)}) {joint} tkc_true({part(right)}))"
        case Binary(symbol, left, right):
            second = part(right)
            never_zero = isinstance(right, Constant) and wrap(right.value) != 0
            if symbol in ("//", "%", "cdiv") and not never_zero:
                second = f"tkc_divisor(scope, {second}, {spelling.string(str(expression))})"
            return f"tkc_{_BINARY[symbol]}({part(left)}, {second})"
        case Select(condition, then, otherwise):
            return f"(tkc_true({part(condition)}) ? {part(then)} : {part(otherwise)})"
        case _:
            assert_never(expression)
