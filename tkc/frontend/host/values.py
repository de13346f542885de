"""What an expression can stand for in an op: a kernel's constants, and these."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeGuard, cast

from tkc.artifact.expressions import Constant, Expression
from tkc.frontend import formulas, values
from tkc.frontend.errors import SourceError
from tkc.frontend.modules import DeclaredKernel
from tkc.frontend.values import Object, Unusable
from tkc.ir.types import Number
from tkc.support.records import record

Extents = tuple[Expression, ...]


@record
class Formula:
    """An integer that only the launcher knows."""

    expression: Expression
    is_bool: bool = False

    def __str__(self) -> str:
        return str(self.expression)


@record
class Given:
    """A pointer or a float of the op's caller, which the op can only pass on."""

    name: str
    element: Number
    is_pointer: bool

    def __str__(self) -> str:
        return f"{self.name}: {'*' if self.is_pointer else ''}{self.element}"


@record
class View:
    base: str
    element: Number
    offset: Expression
    shape: Extents
    strides: Extents
    # On every path it is the whole of one of these allocations, and of each that has been made.
    whole_of: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.element}[{', '.join(map(str, self.shape))}]"


@record(eq=False)
class Callee:
    """A kernel or an op."""

    declared: DeclaredKernel

    def __str__(self) -> str:
        return self.declared.definition.name.text


@record
class Function:
    """A builtin of ops. As a method, it has its first argument."""

    name: str
    run: Callable[..., Value]
    receiver: tuple[Value, ...] = ()

    def __str__(self) -> str:
        return self.name


@record
class Range:
    start: Expression
    stop: Expression
    step: Expression

    def __str__(self) -> str:
        return "range(...)"


Value: TypeAlias = "Object | Formula | Given | View | Callee | Function | Range | tuple[Value, ...]"
Variables = dict[str, "Value | Unusable"]
_NOUNS = {
    Formula: "the run-time integer",
    Given: "the parameter",
    View: "a tensor",
    Callee: "the kernel or op",
    Function: "the function",
    Range: "the loop",
}


def is_constant(value: Value) -> TypeGuard[Object]:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return type(value) not in _NOUNS


def describe(value: Value) -> str:
    if noun := _NOUNS.get(type(value)):
        return f"{noun} `{value}`"
    return values.describe(cast("Object", value))


def integer(expression: Expression, is_bool: bool = False) -> int | Formula:
    is_bool = is_bool or formulas.is_truth(expression)
    if isinstance(expression, Constant):
        return bool(expression.value) if is_bool else int(expression.value)
    return Formula(expression, is_bool)


def is_bool(value: Value) -> bool:
    return value.is_bool if isinstance(value, Formula) else isinstance(value, bool)


def as_formula(value: Value) -> Expression:
    if isinstance(value, Formula):
        return value.expression
    if isinstance(value, int):
        return formulas.constant(value)
    advice = None
    if isinstance(value, View):
        advice = "an op never reads the device's memory; use the tensor's values in a kernel"
    elif isinstance(value, Given | float):
        advice = "at run time an op computes only integers; do this in a kernel"
    raise SourceError(f"expected an integer, found {describe(value)}", help=advice)


def as_view(value: Value) -> View:
    if not isinstance(value, View):
        raise SourceError(f"expected a tensor, found {describe(value)}")
    return value
