"""Build launch expressions, working out at compile time whatever is constant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial, reduce

from tkc.artifact import expressions
from tkc.artifact.expressions import Binary, Constant, Expression, IsNone, Select, Unary
from tkc.frontend.errors import SourceError
from tkc.ir.types import I64
from tkc.support.errors import LaunchError

ZERO: Expression = Constant(0)
ONE: Expression = Constant(1)


def constant(value: int) -> Constant:
    if not I64.lowest <= value <= I64.highest:
        raise SourceError(f"`{value}` does not fit in the 64 bits of a launch expression")
    return Constant(value)


def fold(expression: Unary | Binary) -> Expression:
    if next(expressions.leaves(expression), None) is not None:
        return expression
    try:
        return Constant(expressions.evaluate(expression, {}))
    except LaunchError as error:
        raise SourceError(str(error)) from None


def logical(symbol: str, left: Expression, right: Expression) -> Expression:
    for known, other in ((left, right), (right, left)):
        if isinstance(known, Constant):
            if bool(known.value) == (symbol == "or"):
                return Constant(symbol == "or")
            return other if is_truth(other) else fold(Binary("!=", other, ZERO))
    return Binary(symbol, left, right)


def all_of(conditions: Iterable[Expression]) -> Expression:
    always: Expression = Constant(True)
    return reduce(partial(logical, "and"), conditions, always)


def is_truth(expression: Expression) -> bool:
    """Whether the expression can only be 0 or 1."""
    match expression:
        case IsNone() | Unary("not") | Constant(bool()):
            return True
        case Binary("==" | "!=" | "<" | "<=" | ">" | ">=" | "and" | "or"):
            return True
    return False


def is_false(expression: Expression) -> bool:
    return isinstance(expression, Constant) and not expression.value


def is_true(expression: Expression) -> bool:
    return isinstance(expression, Constant) and bool(expression.value)


def terms(formula: Expression) -> int:
    match formula:
        case Unary(_, x):
            return 1 + terms(x)
        case Binary(_, x, y):
            return terms(x) + terms(y)
        case Select(condition, x, y):
            return terms(condition) + terms(x) + terms(y)
    return 1


def substitute(formula: Expression, known: Mapping[str, Expression]) -> Expression:
    """Replace each leaf whose text is in `known`. A side that is not needed is left unfolded."""
    match formula:
        case Unary(symbol, x):
            return fold(Unary(symbol, substitute(x, known)))
        case Binary("and" | "or" as symbol, x, y):
            left = substitute(x, known)
            is_settled = is_true(left) if symbol == "or" else is_false(left)
            return logical(symbol, left, left if is_settled else substitute(y, known))
        case Binary(symbol, x, y):
            return fold(Binary(symbol, substitute(x, known), substitute(y, known)))
        case Select(condition, x, y):
            if isinstance(holds := substitute(condition, known), Constant):
                return substitute(x if holds.value else y, known)
            return Select(holds, substitute(x, known), substitute(y, known))
    return formula if isinstance(formula, Constant) else known.get(str(formula), formula)


def add(x: Expression, y: Expression) -> Expression:
    return y if x == ZERO else x if y == ZERO else fold(Binary("+", x, y))


def multiply(x: Expression, y: Expression) -> Expression:
    if ZERO in (x, y):
        return ZERO
    return y if x == ONE else x if y == ONE else fold(Binary("*", x, y))


def product(factors: Iterable[Expression]) -> Expression:
    return reduce(multiply, factors, ONE)


def subtract(x: Expression, y: Expression) -> Expression:
    """It is a constant wherever the two differ by one, as `(i + 1) * 8` and `8 * i` do."""
    difference = _linear(x)
    difference.subtract(_linear(y))
    if not any(factor for term, factor in difference.items() if term is not None):
        return Constant(difference[None])
    return x if y == ZERO else Binary("-", x, y)


def compare(x: Expression, symbol: str, y: Expression) -> Expression:
    if isinstance(difference := subtract(x, y), Constant):
        return Constant(bool(expressions.evaluate(Binary(symbol, difference, ZERO), {})))
    return Binary(symbol, x, y)


def _linear(formula: Expression, factor: int = 1) -> Counter[Expression | None]:
    """The factor of each term of a sum. That of `None` is the constant."""
    match formula:
        case Constant(value):
            return Counter({None: factor * value})
        case Binary("+" | "-" as symbol, x, y):
            total = _linear(x, factor)
            total.update(_linear(y, factor if symbol == "+" else -factor))
            return total
        case Binary("*", Constant(value), x) | Binary("*", x, Constant(value)):
            return _linear(x, factor * value)
    return Counter({formula: factor})
