"""Exact formulas of a kernel's dimensions, with the range of each.

A formula is a polynomial, so that a long chain of sums stays short and two are easy to compare. Its
*unknowns* are the dimensions, and the results of any operator but `+`, `-` and `*`.
"""

from __future__ import annotations

from functools import partial, reduce

from tkc.artifact.expressions import Binary, Constant, Expression, Select, Unary
from tkc.frontend import polynomials
from tkc.frontend.polynomials import Polynomial
from tkc.support.records import record

Bounds = tuple[int, int]

_MAX_NODES = 150  # the manifest's reader refuses much deeper trees
_MAX_COEFFICIENT = 2**100  # the launcher's integers have 128 bits


@record
class _Unknown:
    expression: Expression | None  # None if it is too long for the launcher
    bounds: Bounds


class Formulas:
    def __init__(self) -> None:
        self._unknowns: list[_Unknown] = []
        self._numbers: dict[Expression, int] = {}

    def unknown(self, expression: Expression | None, bounds: Bounds) -> Polynomial:
        if expression is not None and _nodes(expression) > _MAX_NODES:
            expression = None
        fresh = len(self._unknowns)
        number = fresh if expression is None else self._numbers.setdefault(expression, fresh)
        if number == fresh:
            self._unknowns.append(_Unknown(expression, bounds))
        return polynomials.variable(number)

    def bounds(self, formula: Polynomial) -> Bounds:
        terms = [self._term_bounds(term, coefficient) for term, coefficient in formula]
        return sum(low for low, _ in terms), sum(high for _, high in terms)

    def _term_bounds(self, term: tuple[int, ...], coefficient: int) -> Bounds:
        low = high = coefficient
        for number in term:
            corners = [x * y for x in (low, high) for y in self._unknowns[number].bounds]
            low, high = min(corners), max(corners)
        return low, high

    def never_exceeds(self, a: Polynomial, b: Polynomial) -> bool:
        return self.bounds(polynomials.combine("sub", a, b))[1] <= 0

    def expression(self, formula: Polynomial) -> Expression | None:
        """The launch expression, unless it would be too long."""
        total: Expression | None = None
        # Positive terms first and the constant last, as people write them.
        for term, coefficient in sorted(formula, key=lambda x: (not x[0], x[1] < 0, x[0])):
            unknowns = [self._unknowns[number].expression for number in term]
            factors = [unknown for unknown in unknowns if unknown is not None]
            if len(factors) < len(unknowns) or abs(coefficient) > _MAX_COEFFICIENT:
                return None
            multiple = coefficient if total is None else abs(coefficient)
            if multiple != 1 or not factors:
                factors.append(Constant(multiple))
            product = reduce(partial(Binary, "*"), factors)
            symbol = "+" if coefficient > 0 else "-"
            total = product if total is None else Binary(symbol, total, product)
        if total is None:
            return Constant(0)
        return total if _nodes(total) <= _MAX_NODES else None


def _nodes(expression: Expression) -> int:
    match expression:
        case Unary(_, operand):
            return 1 + _nodes(operand)
        case Binary(_, left, right):
            return 1 + _nodes(left) + _nodes(right)
        case Select(condition, then, otherwise):
            return 1 + _nodes(condition) + _nodes(then) + _nodes(otherwise)
    return 1
