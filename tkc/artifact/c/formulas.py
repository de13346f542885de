"""Launch expressions as C expressions over a `tkc_call`.

    cdiv(n, 1024)    tkc_cdiv(call, "cdiv(n, 1024)", call->slots[1], 1024)

An operator that may fail is a function in `runtime/arithmetic.c`, since C's own would be undefined
on overflow. The others are C's, on operands of 128 bits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import assert_never

from tkc.artifact.c import spelling
from tkc.artifact.expressions import Binary, Constant, Expression, Leaf, Select, Unary

_CHECKED = {
    "+": "add", "-": "subtract", "*": "multiply", "//": "quotient", "%": "remainder",
    "<<": "shift_left", ">>": "shift_right", "cdiv": "cdiv", "next_power_of_2": "next_power_of_2",
}  # fmt: skip
_LOGICAL = {"and": "&&", "or": "||", "not": "!"}


def c_expression(expression: Expression, leaves: Mapping[str, str]) -> str:
    """`leaves` gives the C that reads each leaf, by its text."""

    def part(operand: Expression) -> str:
        return f"tkc_wide({c_expression(operand, leaves)})"

    if isinstance(expression, Leaf):
        return leaves[str(expression)]
    match expression:
        case Constant(value):
            return _constant(value)
        case Unary("-", operand):
            return _checked("subtract", expression, "0", part(operand))
        case Unary(symbol, operand) if symbol in _CHECKED:
            return _checked(_CHECKED[symbol], expression, part(operand))
        case Unary(symbol, operand):
            return f"({_LOGICAL.get(symbol, symbol)}{part(operand)})"
        case Binary(symbol, left, right) if symbol in _CHECKED:
            return _checked(_CHECKED[symbol], expression, part(left), part(right))
        case Binary("min" | "max" as function, left, right):
            return f"tkc_{function}({part(left)}, {part(right)})"
        case Binary(symbol, left, right):
            return f"({part(left)} {_LOGICAL.get(symbol, symbol)} {part(right)})"
        case Select(condition, then, otherwise):
            return f"({part(condition)} ? {part(then)} : {part(otherwise)})"
        case _:
            assert_never(expression)


def c_size(expression: Expression, leaves: Mapping[str, str]) -> str:
    """An extent of a grid or of a tensor, as an `int64_t`."""
    if isinstance(expression, Constant) and abs(expression.value) < 2**63:
        return f"INT64_C({expression.value:d})"
    return _checked("size", expression, c_expression(expression, leaves))


def _checked(name: str, expression: Expression, *operands: str) -> str:
    return f"tkc_{name}(call, {spelling.string(str(expression))}, {', '.join(operands)})"


def _constant(value: int) -> str:
    """C has no literals of 128 bits."""
    if -(2**63) <= value < 2**63:
        return spelling.integer(value)
    high, low = divmod(value, 2**32)
    return f"((tkc_int){_constant(high)} * {2**32} + {low})"
