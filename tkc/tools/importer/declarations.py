"""How a Triton parameter is declared in `.tk`, and the signatures of `triton.tools.compile`."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from tkc.support.records import record
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.vocabulary import SIGNATURE_TYPES, TYPES, literal

FLOAT = "\1"  # stands for the generic that all pointers to unknown floats share
FLOATS = ("f32", "f16", "bf16")  # what it may be


class Form(Enum):
    ARGUMENT = auto()  # the caller passes it
    TUNABLE = auto()
    GENERIC = auto()
    DERIVED = auto()  # the body works it out


@record
class Declaration:
    form: Form
    text: str = ""  # an argument's type, a tunable's default, or what a derived constant is
    choices: tuple[str, ...] = ()  # of a generic, or of a tunable that the launcher picks
    others: tuple[str, ...] = ()  # further values of a generic, which are less likely
    length: int = 0  # of an argument that is a tuple, whose items all have this declaration
    default: str = ""  # of an argument
    remark: str = ""  # says what was guessed
    requirement: str = ""  # with `{}` for the parameter's name
    block_shape: tuple[str, ...] = ()  # of a descriptor
    is_constexpr: bool = False  # an argument that is a constant to Triton
    may_be_integer: bool = False  # a float argument, though nothing shows that it is passed floats
    converted: str = ""  # the type that an argument is given, once the heuristics have read it
    selector: str = ""  # the type of the argument by which the caller chooses a tunable's value


_ITEM_SEPARATOR = re.compile(r",(?![^\[]*\]|[^(]*\))")
_DESCRIPTOR = re.compile(r"tensordesc<(\w+)\[([\d, ]+)\]>")


def descriptor(name: str, element: str, block_shape: tuple[str, ...], remark: str) -> Declaration:
    extents = ", ".join(f"{name}_{axis}" for axis in range(len(block_shape)))
    return Declaration(
        Form.ARGUMENT, f"{element}[{extents}]", remark=remark, block_shape=block_shape
    )


def read_signature(kernel: DeviceFunction, signature: str) -> dict[str, Declaration]:
    """Read `"*fp32:16, i32, 1024"`. Parameters after its last item must be constants."""
    items = [item.strip() for item in _ITEM_SEPARATOR.split(signature) if signature.strip()]
    names = list(kernel.parameters)
    if len(items) > len(names) or set(names[len(items) :]) - set(kernel.constant_parameters):
        message = f"`{kernel.name}` has {len(names)} parameters, but the signature has {len(items)}"
        raise kernel.source.error(kernel.node, message, f"they are {', '.join(names)}")
    return {name: read_item(kernel, name, item) for name, item in zip(names, items, strict=False)}


def read_item(kernel: DeviceFunction, name: str, item: str) -> Declaration:
    def refuse(advice: str) -> Exception:
        message = f"the signature's `{item}` does not fit `{name}`"
        return kernel.source.error(kernel.parameters[name], message, advice)

    if item.startswith("(") and item.endswith(")"):
        parts = [each.strip() for each in item[1:-1].split(",") if each.strip()]
        declared = {read_item(kernel, name, each) for each in parts}
        if len(declared) != 1 or (first := declared.pop()).form != Form.ARGUMENT or first.length:
            raise refuse("a tuple holds pointers or scalars of one type, as in `(*fp16, *fp16)`")
        return replace(first, length=len(parts))
    with suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(item), int | float | str | None):
            return Declaration(Form.TUNABLE, literal(value))
    with suppress(ValueError):
        return Declaration(Form.TUNABLE, literal(float(item)))
    written, _, hint = (part.strip() for part in item.partition(":"))
    if hint not in ("", "1", "16"):
        raise refuse("a hint is `:16` for a multiple of 16, or `:1` for the constant 1")
    if hint == "1":
        return Declaration(Form.TUNABLE, "1")
    if name in kernel.constant_parameters and item in TYPES:
        return Declaration(Form.TUNABLE, TYPES[item])
    if (found := _DESCRIPTOR.fullmatch(written)) and found[1] in SIGNATURE_TYPES:
        return descriptor(name, SIGNATURE_TYPES[found[1]], tuple(re.findall(r"\d+", found[2])), "")
    star = "*" if written.startswith("*") else ""
    element = SIGNATURE_TYPES.get(written.removeprefix("*k").removeprefix("*"))
    if element is None:
        raise refuse("write a type such as `*fp16`, `i32` or `fp32`, or a constant such as `128`")
    if hint and "f" in element and not star:
        raise refuse("only a pointer or an integer can be a multiple of 16")
    return Declaration(Form.ARGUMENT, star + element, requirement="{} % 16 == 0" if hint else "")
