"""What an expression can stand for while a kernel is compiled.

Constants are plain Python objects, and so are types. A run-time scalar or block is the IR `Op`
that computes it. Tuples, tensors and tiles exist only here: they are bundles of constants and
ops, and the IR sees just the ops, which are their *leaves*.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeAlias

from tkc import syntax
from tkc.frontend.errors import SourceError
from tkc.ir.core import Op
from tkc.ir.numbers import Immediate
from tkc.ir.types import Element, Number, Pointer
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record

Operand = Op | Immediate


@record
class Tensor:
    pointer: Op
    shape: tuple[Op | int, ...]
    strides: tuple[Op | int, ...]

    @property
    def element(self) -> Number:
        return pointee(self.pointer)


@record
class Tile:
    """Some elements of a tensor: their addresses, and which of them lie inside it."""

    pointers: Op
    inside: Op

    @property
    def element(self) -> Number:
        return pointee(self.pointers)


@record(eq=False)
class Helper:
    definition: syntax.Helper
    module: object  # the `Module` that defines it; that class is built on this file

    @property
    def name(self) -> str:
        return self.definition.name.text


@record(eq=False)
class Builtin:
    name: str
    function: Callable[..., Object]


@record
class Method:
    function: Helper | Builtin
    receiver: Object


@record
class Range:
    start: Op
    stop: Op
    step: Op


Object: TypeAlias = (
    "Operand | str | Element | Helper | Builtin | Method | Range | Tensor | Tile"
    " | tuple[Object, ...] | None"
)


@record
class Unusable:
    """What a name is bound to when using it would be an error, though having it is not."""

    message: str  # `{}` stands for the name
    help: str | None = None
    notes: tuple[Note, ...] = ()

    def error(self, subject: str, span: SourceSpan | None = None) -> SourceError:
        message = self.message.replace("{}", subject)
        return SourceError(message, span, help=self.help, notes=list(self.notes))


Variables = dict[str, "Object | Unusable"]
Bundle = Tensor | Tile | Range | Method


def pointee(pointers: Op) -> Number:
    assert isinstance(pointers.element, Pointer)
    return pointers.element.pointee


def is_constant(value: Object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return not isinstance(value, Op | Bundle)


def identical(a: Object, b: Object) -> bool:
    """Stricter than `==`, for which 1 is 1.0, 0.0 is -0.0, and NaN is not itself."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(identical, a, b))
    return type(a) is type(b) and (repr(a) == repr(b) if isinstance(a, float) else a == b)


def show(value: Object) -> str:
    """A constant as it would be written, and anything else as its type."""
    match value:
        case str():
            return json.dumps(value, ensure_ascii=False)
        case tuple():
            return f"({', '.join(map(show, value))}{',' if len(value) == 1 else ''})"
        case Op():
            return str(value.type)
        case Tensor(_, shape):
            extents = (str(extent) if isinstance(extent, int) else "?" for extent in shape)
            return f"{value.element}[{', '.join(extents)}]"
        case Tile(pointers):
            return f"{value.element}{list(pointers.shape) or ''}"
        case Helper() | Builtin():
            return value.name
        case Method(function):
            return function.name
        case Range():
            return "range(...)"
    return str(value)


def describe(value: Object) -> str:
    """A noun phrase for messages, such as "a block `f32[64]`"."""
    match value:
        case None | Range():
            return f"`{show(value)}`"
        case Op():
            noun = "a block" if value.shape else "a run-time"
        case Tensor():
            noun = "a tensor"
        case Tile():
            noun = "a tile"
        case tuple():
            noun = "the tuple"
        case str():
            noun = "the string"
        case Number() | Pointer():
            noun = "the type"
        case Helper() | Builtin() | Method():
            noun = "the function"
        case _:
            noun = "the constant"
    return f"{noun} `{show(value)}`"


def mismatch(wanted: str, found: Object, **details: Any) -> SourceError:
    """The error of finding one sort of value where another belongs, with its other fields."""
    advice = None
    match found:
        case Tile():
            advice = "a tile is a place in memory: read it with `load(...)`"
        case Tensor():
            advice = "index the tensor to get a tile, as in `load(x[i : i + BLOCK])`"
        case None:
            advice = "if this is an optional parameter, use it only under `if ... is not None:`"
        case Builtin("int" | "float" as name) if "type" in wanted:
            advice = f"name its width, as in `{name[0]}32`"
        case Op() if "constant" in wanted:
            advice = "use a tunable such as `BLOCK: const = 1024`, and mask what lies past the end"
    return SourceError(f"expected {wanted}, found {describe(found)}", **{"help": advice, **details})


def as_operand(value: Object, blames: str | None = None) -> Operand:
    if not isinstance(value, Operand):
        raise mismatch("a number or a block", value, blames=blames)
    return value


def as_tuple(value: Object) -> tuple[Object, ...]:
    """For an argument that is one value or several."""
    return value if isinstance(value, tuple) else (value,)


def as_integer(value: Object) -> int:
    if not isinstance(value, int):
        raise mismatch("a constant integer", value)
    return int(value)
