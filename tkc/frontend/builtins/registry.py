"""How a Python function becomes a builtin.

Its parameters after the context are the builtin's own, defaults included, and its annotations
say what each argument must be. The arguments are checked before the function runs, so that a
wrong one is reported at its own span:

    @builtin()
    def zeros(b: Context, shape: Shape, dtype: Element) -> Op: ...

An annotation is a name that `check_argument` knows, or that of a `Literal` of strings. Either may
be followed by `| None`.
"""

from __future__ import annotations

from collections.abc import Callable
from types import UnionType
from typing import TypeVar, get_args

from tkc.frontend.context import Context, as_shape
from tkc.frontend.errors import SourceError, listing
from tkc.frontend.values import Builtin, Helper, Object, as_integer, as_operand, mismatch, show
from tkc.ir.types import Element, Number

FUNCTIONS: dict[str, Builtin] = {}
METHODS: dict[str, Builtin] = {}  # those that differ from the function of the same name, if any

_Function = TypeVar("_Function", bound=Callable[..., Object])


def builtin(
    name: str = "", table: dict[str, Builtin] = FUNCTIONS
) -> Callable[[_Function], _Function]:
    """Register a function, by default under its own name less any trailing underscore."""

    def register(function: _Function) -> _Function:
        public = name or function.__name__.rstrip("_")
        table[public] = Builtin(public, function)
        return function

    return register


# The annotations that ask only for a class, and how a message names it.
_CLASSES: dict[str, tuple[type | UnionType, str]] = {
    "Object": (object, "anything"),
    "str": (str, "a string"),
    "Number": (Number, "an element type"),
    "Element": (Element, "an element type"),
    "Helper": (Helper, "a helper"),
}


def check_argument(
    b: Context, callee: Builtin, name: str, annotation: str, value: Object
) -> object:
    required = annotation.removesuffix(" | None")
    if value is None and required != annotation:
        return None
    match required:
        case "Operand":
            return as_operand(value)
        case "Op":
            return b.materialize(as_operand(value))
        case "int":
            return as_integer(value)
        case "Shape":
            return as_shape(value)
        case "bool" if isinstance(value, int):
            return bool(value)
        case "bool":
            raise mismatch("`True` or `False`", value, help=None)
        case _ if required in _CLASSES:
            kind, wanted = _CLASSES[required]
            if not isinstance(value, kind):
                raise mismatch(wanted, value)
            return value
    choices = get_args(callee.function.__globals__[required])
    if value not in choices:
        raise SourceError(
            f"`{callee.name}` cannot take `{show(value)}` as its `{name}`",
            help=f"it takes {listing(show(choice) for choice in choices if choice)}",
        )
    return value
