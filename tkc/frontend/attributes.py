"""What follows a dot: the properties of blocks, tensors and types, and methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod

from tkc.frontend import suggestions
from tkc.frontend.builtins import METHODS
from tkc.frontend.builtins.shapes import trans
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, suggest
from tkc.frontend.modules import Module
from tkc.frontend.promotion import natural_type, shape_of
from tkc.frontend.values import Builtin, Helper, Method, Object, Operand, Tensor, Tile, describe
from tkc.ir.core import Op
from tkc.ir.types import I64, Element, Number, Pointer


def attribute(b: Context, module: Module, base: Object, name: str) -> Object:
    properties = _properties(b, base)
    if name in properties:
        return properties[name]()
    known = list(properties)
    if isinstance(base, Operand | Tile):
        if isinstance(function := METHODS.get(name) or module.builtin(name), Helper | Builtin):
            return Method(function, base)
        known += [*METHODS, *module.builtin_names()]
    advice = suggestions.advice_for(name) or suggest(name, known)
    if name == "element_ty":
        advice = "only a pointer's type has one; a tensor's `.dtype` is its element type already"
    raise SourceError(f"{describe(base)} has no attribute `{name}`", help=advice)


def _properties(b: Context, base: Object) -> dict[str, Callable[[], Object]]:
    match base:
        case Tensor():
            return {
                "ptr": lambda: base.pointer,
                "dtype": lambda: base.element,
                "shape": lambda: base.shape,
                "strides": lambda: tuple(b.convert(stride, I64) for stride in base.strides),
            }
        case Tile(pointers):
            return {"shape": lambda: pointers.shape, "dtype": lambda: base.element}
        case Op() | int() | float():
            return {
                "shape": lambda: shape_of(base),
                "numel": lambda: prod(shape_of(base)),
                "dtype": lambda: base.element if isinstance(base, Op) else natural_type(base),
                "T": lambda: trans(b, b.materialize(base)),
            }
        case Pointer():
            return {"element_ty": lambda: base.pointee, **_type_properties(base)}
        case Number():
            return _type_properties(base)
    return {}


def _type_properties(element: Element) -> dict[str, Callable[[], Object]]:
    questions = {
        "is_floating": lambda b: element.is_float,
        "is_int": lambda b: element.is_integer,
        "is_int_signed": lambda b: element.is_signed,
        "is_int_unsigned": lambda b: element.is_integer and not element.is_signed,
        "is_bool": lambda b: element.is_bool,
        "is_ptr": lambda b: isinstance(element, Pointer),
    }
    methods = {name: partial(Builtin, name, answer) for name, answer in questions.items()}
    return {"primitive_bitwidth": lambda: element.bits, **methods}
