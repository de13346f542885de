"""Launch expressions: the integer formulas that a launcher works out before each launch.

Grids, dispatch conditions, extents and kernel arguments are all written in this one language:

    cdiv(M, 128) * cdiv(N, 128)
    a.ptr % 16 == 0 and (bias is None or a.strides[0] % 8 == 0)

The syntax is Python's. Arithmetic is exact: a result that does not fit 128 bits refuses the launch,
and nothing wraps. As in C, `//` and `%` truncate toward zero, and comparisons, `and`, `or` and
`not` give 0 or 1.

A manifest is data, so its text is never run. `parse` keeps only the node types below, and
`evaluator` turns them into nested closures. Those read each leaf from a *scope*, a mapping keyed
by the leaf's own text, such as `{"M": 512, "a.ptr": 4096, "bias is None": 1}`.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import assert_never

from tkc.support.arithmetic import OPERATORS, truncated_quotient, truncated_remainder
from tkc.support.errors import LaunchError
from tkc.support.records import record


class _Node:
    def __str__(self) -> str:
        assert isinstance(self, Expression)
        return _render(self)[0]


@record
class Constant(_Node):
    value: int  # or a bool


@record
class Name(_Node):
    """A scalar, a dimension, a generic, a tunable, a pointer's address, `NUM_SMS` or `grid[0]`."""

    name: str


@record
class Address(_Node):
    """`x.ptr`, in bytes."""

    tensor: str


@record
class Stride(_Node):
    """`x.strides[axis]`, in elements. The axis is never negative."""

    tensor: str
    axis: int


@record
class Extent(_Node):
    """`x.shape[axis]`. The axis is never negative."""

    tensor: str
    axis: int


@record
class IsNone(_Node):
    parameter: str


@record
class Unary(_Node):
    operator: str  # - ~ not next_power_of_2
    operand: Expression


@record
class Binary(_Node):
    operator: str  # + - * // % & | ^ << >> == != < <= > >= and or cdiv min max
    left: Expression
    right: Expression


@record
class Select(_Node):
    """`then if condition else otherwise`. Only the chosen side is evaluated."""

    condition: Expression
    then: Expression
    otherwise: Expression


Leaf = Name | Address | Stride | Extent | IsNone
Expression = Constant | Leaf | Unary | Binary | Select
Scope = Mapping[str, int]
Evaluator = Callable[[Scope], int]

NUM_SMS = Name("NUM_SMS")
GRID = ("grid[0]", "grid[1]", "grid[2]")  # the caller's, or else all 0 until a plan names them


def leaves(expression: Expression) -> Iterator[Leaf]:
    """Everything that `expression` reads, from left to right."""
    match expression:
        case Constant():
            pass
        case Unary(_, operand):
            yield from leaves(operand)
        case Binary(_, left, right):
            yield from leaves(left)
            yield from leaves(right)
        case Select(condition, then, otherwise):
            for part in (then, condition, otherwise):
                yield from leaves(part)
        case _:
            yield expression


def deducible(extent: Expression) -> tuple[str, int] | None:
    """The name and the offset, if `extent` is a name plus a constant."""
    match extent:
        case Name(name):
            return name, 0
        case Binary("+", Name(name), Constant(offset)) | Binary("+", Constant(offset), Name(name)):
            return name, offset
        case Binary("-", Name(name), Constant(offset)):
            return name, -offset
    return None


# Evaluation


def evaluate(expression: Expression, scope: Scope) -> int:
    return evaluator(expression)(scope)


def evaluator(expression: Expression) -> Evaluator:
    """A function that evaluates `expression`. It raises `KeyError` for a leaf not in the scope."""
    match expression:
        case Constant(value):
            number = int(value)
            return lambda scope: number
        case Name() | Address() | Stride() | Extent() | IsNone():
            return operator.itemgetter(str(expression))
        case Unary(symbol, operand):
            function, inner = _UNARY[symbol], evaluator(operand)
            return lambda scope: _fitted(expression, function(inner(scope)), _VALUES)
        case Binary():
            return _binary_evaluator(expression)
        case Select():
            condition = evaluator(expression.condition)
            then, otherwise = evaluator(expression.then), evaluator(expression.otherwise)
            return lambda scope: then(scope) if condition(scope) else otherwise(scope)
        case _:
            assert_never(expression)


def size_evaluator(expression: Expression) -> Evaluator:
    """As `evaluator`, for an extent of a grid or of a tensor, which must fit 64 bits."""
    exact = evaluator(expression)
    return lambda scope: _fitted(expression, exact(scope), _SIZES)


def ranker(costs: Sequence[Expression]) -> Callable[[Scope], list[int]]:
    """A function that gives the positions of `costs`, from the least. Equals keep their order."""
    sizes = list(map(size_evaluator, costs))
    return lambda scope: sorted(range(len(sizes)), key=lambda position: sizes[position](scope))


def _binary_evaluator(expression: Binary) -> Evaluator:
    left, right = evaluator(expression.left), evaluator(expression.right)
    if expression.operator == "and":
        return lambda scope: 1 if left(scope) and right(scope) else 0
    if expression.operator == "or":
        return lambda scope: 1 if left(scope) or right(scope) else 0
    function, shifts = _BINARY[expression.operator], expression.operator in ("<<", ">>")
    if _PRECEDENCE.get(expression.operator) == _COMPARISON:  # most of a plan, and it cannot fail
        return lambda scope: 1 if function(left(scope), right(scope)) else 0

    def apply(scope: Scope) -> int:
        a, b = left(scope), right(scope)
        if shifts and not 0 <= b <= 63:
            raise LaunchError(f"`{expression}` shifts by less than 0 or more than 63")
        try:
            return _fitted(expression, function(a, b), _VALUES)
        except ZeroDivisionError:
            raise LaunchError(f"`{expression}` divides by zero") from None

    return apply


# The magnitudes at which the C launcher's integers end.
_VALUES, _SIZES = 1 << 127, 1 << 63


def _fitted(expression: Expression, value: int, limit: int) -> int:
    if not -limit <= value < limit:
        raise LaunchError(f"`{expression}` overflows")
    return int(value)


_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "~": operator.invert,
    "not": operator.not_,
    "next_power_of_2": lambda a: 1 << max(a - 1, 0).bit_length(),
}
_BINARY: dict[str, Callable[[int, int], int]] = {
    **OPERATORS,
    "//": truncated_quotient,
    "%": truncated_remainder,
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
}


# Text

# From the loosest to the tightest. A conditional is looser than all, and a prefix tighter.
_LEVELS = ("or", "and", "not", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* // %")
_PRECEDENCE = {symbol: n for n, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_NOT, _COMPARISON = _PRECEDENCE["not"], _PRECEDENCE["=="]
_SELECT, _PREFIX, _ATOM = 0, len(_LEVELS) + 1, len(_LEVELS) + 2


def _render(expression: Expression) -> tuple[str, int]:
    """The canonical text, and how tightly it binds."""
    match expression:
        case Constant(value):
            return str(value), _PREFIX if value < 0 else _ATOM
        case Name(name):
            return name, _ATOM
        case Address(tensor):
            return f"{tensor}.ptr", _ATOM
        case Stride(tensor, axis):
            return f"{tensor}.strides[{axis}]", _ATOM
        case Extent(tensor, axis):
            return f"{tensor}.shape[{axis}]", _ATOM
        case IsNone(parameter):
            return f"{parameter} is None", _COMPARISON
        case Unary("not", IsNone(parameter)):
            return f"{parameter} is not None", _COMPARISON
        case Unary("not", operand):
            return f"not {_operand(operand, _NOT)}", _NOT
        case Unary("-" | "~" as symbol, operand):
            return symbol + _operand(operand, _ATOM), _PREFIX
        case Unary(function, operand):
            return f"{function}({operand})", _ATOM
        case Binary(symbol, left, right):
            if (level := _PRECEDENCE.get(symbol)) is None:
                return f"{symbol}({left}, {right})", _ATOM
            # Comparisons chain, so `(a < b) == c` must keep its parentheses.
            first = _operand(left, level + 1 if level == _COMPARISON else level)
            return f"{first} {symbol} {_operand(right, level + 1)}", level
        case Select(condition, then, otherwise):
            return f"{_operand(then, 1)} if {_operand(condition, 1)} else {otherwise}", _SELECT
        case _:
            assert_never(expression)


def _operand(expression: Expression, least: int) -> str:
    text, level = _render(expression)
    return text if level >= least else f"({text})"


@lru_cache(maxsize=1024)  # a manifest's entries repeat the same few expressions
def parse(text: str) -> Expression:
    """The inverse of `str`. Raises `ValueError` for anything but a launch expression."""
    if len(text) <= _LONGEST:
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return _convert(ast.parse(text.strip(), mode="eval").body, depth=0)
    raise ValueError(f"`{text}` is not a launch expression")


_LONGEST = 65_536
_WIDEST = 127  # bits of a constant
_DEEPEST = 200  # so that walking a tree that parsed cannot overflow the stack
_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "-", ast.Invert: "~",
}  # fmt: skip


def _convert(node: ast.expr, depth: int) -> Expression:
    def child(part: ast.expr, chained: int = 1) -> Expression:
        return _convert(part, depth + chained)

    match node:
        case _ if depth > _DEEPEST:
            pass
        case _ if any(map(_is_too_wide, (node, *ast.iter_child_nodes(node)))):
            pass
        case ast.Constant(int(value)):
            return Constant(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return Constant(-value)
        case ast.Name(name):
            return Name(name)
        case ast.Subscript(ast.Name("grid"), ast.Constant(int(axis))):
            return Name(f"grid[{axis}]")
        case ast.Attribute(ast.Name(tensor), "ptr"):
            return Address(tensor)
        case ast.Subscript(ast.Attribute(ast.Name(tensor), "strides"), ast.Constant(int(axis))):
            return Stride(tensor, axis)
        case ast.Subscript(ast.Attribute(ast.Name(tensor), "shape"), ast.Constant(int(axis))):
            return Extent(tensor, axis)
        case ast.Compare(ast.Name(parameter), [ast.Is()], [ast.Constant(None)]):
            return IsNone(parameter)
        case ast.Compare(ast.Name(parameter), [ast.IsNot()], [ast.Constant(None)]):
            return Unary("not", IsNone(parameter))
        case ast.Compare(_, _, [*middle, _]) if any(map(_compares, middle)):
            pass  # a chain repeats its middle, so chains within chains would double at each level
        case ast.Compare(left, tests, rest) if all(type(test) in _SYMBOLS for test in tests):
            links = zip(tests, [left, *rest], rest, strict=False)
            side = partial(child, chained=len(tests))
            return _chain("and", [Binary(_SYMBOLS[type(t)], side(a), side(b)) for t, a, b in links])
        case ast.UnaryOp(symbol, operand) if type(symbol) in _SYMBOLS:
            return Unary(_SYMBOLS[type(symbol)], child(operand))
        case ast.BinOp(left, symbol, right) if type(symbol) in _SYMBOLS:
            return Binary(_SYMBOLS[type(symbol)], child(left), child(right))
        case ast.BoolOp(symbol, values):
            return _chain(_SYMBOLS[type(symbol)], [child(x, len(values) - 1) for x in values])
        case ast.IfExp(condition, then, otherwise):
            return Select(child(condition), child(then), child(otherwise))
        case ast.Call(ast.Name("next_power_of_2"), [operand], []):
            return Unary("next_power_of_2", child(operand))
        case ast.Call(ast.Name("cdiv"), [left, right], []):
            return Binary("cdiv", child(left), child(right))
        case ast.Call(ast.Name("min" | "max" as function), [_, _, *_] as values, []):
            return _chain(function, [child(x, len(values) - 1) for x in values])
    raise ValueError


def _is_too_wide(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Constant) else None
    return isinstance(value, int) and value.bit_length() > _WIDEST


def _compares(node: ast.expr) -> bool:
    return any(isinstance(inner, ast.Compare) for inner in ast.walk(node))


def _chain(symbol: str, operands: list[Expression]) -> Expression:
    result = operands[0]
    for operand in operands[1:]:
        result = Binary(symbol, result, operand)
    return result
