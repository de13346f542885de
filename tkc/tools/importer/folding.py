"""Python's operators and functions, which Triton applies to constants, on ranges of constants."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from tkc.tools.importer.outside import FUNCTIONS, SYMBOLS, Unknown, apply
from tkc.tools.importer.sorts import ANY, Constant, Sorts, only
from tkc.tools.importer.vocabulary import LAUNCH_FUNCTIONS

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name.rpartition(".")[2]: function for name, function in FUNCTIONS.items()},
    "_log2": lambda n: max(n, 1).bit_length() - 1,
}
_FAILURES = (Unknown, ArithmeticError, TypeError, ValueError)


def binary(operator: ast.AST, a: Constant, b: Constant) -> Sorts:
    symbol, operands = SYMBOLS[type(operator)], (a, b)
    formula = f"({a.formula} {symbol} {b.formula})"
    are_natural = a.low >= 0 and b.low >= 0
    if a.is_exact and b.is_exact:
        result = _at_corners(partial(apply, operator), operands)
    elif isinstance(operator, ast.cmpop) or (symbol in "&|^" and a.kind is b.kind is bool):
        result = ANY[bool]
    elif symbol == "/" or float in (a.kind, b.kind):
        result = ANY[float]
    elif symbol in ("+", "-", "*") or (symbol in ("<<", ">>", "**") and are_natural):
        result = _at_corners(partial(apply, operator), operands) or ANY[int]
    elif symbol == "//" and b.low >= 0:
        result = _at_corners(partial(apply, operator), (a, replace(b, low=max(b.low, 1))))
    elif symbol == "%" and b.low >= 0:
        result = Constant(int, 0, b.high - 1)
    elif symbol in "&|^" and are_natural:
        result = Constant(int, 0, (1 << int(max(a.high, b.high)).bit_length()) - 1)
    elif symbol in "&|^":
        reach = 1 << int(max(-a.low - 1, -b.low - 1, a.high, b.high)).bit_length()
        result = Constant(int, -reach, reach - 1)
    else:
        result = ANY[int]
    return _derived(result, formula, operands)


def unary(operator: ast.unaryop, a: Constant) -> Sorts:
    result: Constant | None = ANY[bool]
    if a.is_exact or not isinstance(operator, ast.Not):
        result = _at_corners(partial(apply, operator), [a])
    formula = ast.unparse(ast.UnaryOp(operator, ast.Name(a.formula)))
    return _derived(result, f"({formula})", [a])


def call(name: str, operands: Sequence[Constant]) -> Sorts:
    """One of Python's functions, `math`'s or `triton`'s, by the last part of its name."""
    is_float = name not in ("int", "bool") and any(each.kind is float for each in operands)
    result: Constant | None
    if all(each.is_exact for each in operands):
        result = _at_corners(_FUNCTIONS[name], operands)
    elif name == "bool":
        result = ANY[bool]
    elif name in (*LAUNCH_FUNCTIONS, "_log2", "int") and not is_float:
        result = _at_corners(_FUNCTIONS[name], operands) or ANY[int]
    elif name == "abs" and not is_float:
        result = Constant(int, 0, max(-operands[0].low, operands[0].high))
    else:
        result = ANY[float]
    formula = f"{name}({', '.join(each.formula for each in operands)})"
    return _derived(result, formula if name in LAUNCH_FUNCTIONS else "", operands)


def _at_corners(function: Callable[..., Any], operands: Sequence[Constant]) -> Constant | None:
    """The range of a function that is monotonic in each operand."""
    corners = product(*({each.low, each.high} for each in operands))
    try:
        results = [function(*corner) for corner in corners]
    except _FAILURES:
        return None
    if not all(isinstance(each, int | float) for each in results):
        return None
    return (
        Constant.exactly(results[0])
        if len(results) == 1
        else Constant.hull(list(map(Constant.exactly, results)))
    )


def _derived(result: Constant | None, formula: str, operands: Sequence[Constant]) -> Sorts:
    if result is None:
        return Sorts()
    if not formula or not all(each.formula for each in operands):
        formula = repr(result.low) if result.is_exact else ""
    return only(replace(result, formula=formula, passed=Sorts(operands).passed))
