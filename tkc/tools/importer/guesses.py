"""Declare the parameters that no signature describes.

Each gets a list of declarations, the likeliest first, from its annotation, its use in the body,
what the host passes, and last its name. A wrong guess must end in a launch that is refused. The
launcher catches a wrong type, except an integer for a float, which `spelling` looks out for. It
could not catch a wrong *value*, so a `tl.constexpr` is passed unless the file shows its one value:

    tested by `if`, or compared with a few names    a generic, which the caller passes by keyword
    used as any run-time number could be            a scalar, which the caller passes
    the extent of a block, or the like              a generic, over the values seen or a likely one
"""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tkc.tools.importer.declarations import FLOAT, Declaration, Form, descriptor
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.launches import study_launches
from tkc.tools.importer.outside import Unknown
from tkc.tools.importer.sources import defaults_of
from tkc.tools.importer.tuning import OPTIONS, Tuning, coverings
from tkc.tools.importer.usage import Usage, Use
from tkc.tools.importer.vocabulary import TYPES, literal

_ANNOTATIONS = TYPES | {"int": "i32", "float": "f32", "bool": "bool"}
_POINTER_NAME = re.compile(r"ptr|pointer", re.IGNORECASE)
_INTEGER_NAME = re.compile(r"stride|^n_|^num|size|index|idx|len|dim|seed", re.IGNORECASE)
_INDICES_NAME = re.compile(r"idx|indices|index|_ids|seqlens|label|offs", re.IGNORECASE)
_SIZES = ("64", "128", "1024", "16", "4", "1")
_LIKELY_LENGTH = 4  # of a tuple that a loop indexes
_POWERS_OF_TWO = tuple(str(1 << n) for n in range(13))


class Guesser:
    def __init__(self, kernel: DeviceFunction, usage: Usage, tuning: Tuning, grid: str | None):
        self.kernel, self.usage, self.tuning = kernel, usage, tuning
        self.launches = study_launches(kernel)
        self._read = self._names_read(grid)
        self.defaults: dict[str, Any] = {}
        for name, default in defaults_of(kernel.node).items():
            with suppress(Unknown):
                literal(value := kernel.host.value(kernel.source, default))
                self.defaults[name] = value

    def _names_read(self, grid: str | None) -> set[str]:
        """By the body, or by what the launcher works out for it."""
        texts = [*map(ast.unparse, self.kernel.node.body)]
        texts += [x.text + " " + x.requirement for x, *_ in self.tuning.heuristics.values()]
        passed_shapes = (x.block_shape for x in self.launches.values())
        for shape in (*self.tuning.block_shapes.values(), *passed_shapes):
            texts += shape or ()
        return set(re.findall(r"\w+", " ".join([*texts, grid or ""])))

    def guesses(self, name: str) -> list[Declaration]:
        ranked = self._guesses(name)
        if name in self.kernel.constant_parameters or name not in self.usage.lengths:
            return ranked
        least, seen = self.usage.lengths[name], self.launches[name].lengths
        is_looped_over = name in self.usage.indexed
        length = max(least, *seen or [_LIKELY_LENGTH if is_looped_over else 1])
        remark = f"guess: the items of the tuple `{name}`"
        items = [each for each in ranked if not each.block_shape and "| None" not in each.text]
        return [replace(each, length=length, remark=remark) for each in items] or ranked

    def _guesses(self, name: str) -> list[Declaration]:
        uses, passed = self.usage.uses[name], self.launches[name]
        if Use.DESCRIPTOR in uses:
            return self._descriptors(name)
        if Use.POINTER in uses:
            return self._pointers(name)
        if name in self.kernel.constant_parameters:
            return self._constants(name)
        looks_like_pointer = "tensor" in passed.types or bool(_POINTER_NAME.search(name))
        if not uses - {Use.OPTIONAL} and (looks_like_pointer or self._is_optional(name)):
            return self._pointers(name)
        return [*self._scalars(name), *self._pointers(name)[:1]]

    def _is_optional(self, name: str) -> bool:
        return Use.OPTIONAL in self.usage.uses[name] or name in self.tuning.optionals

    def _elements(self, name: str) -> list[str]:
        uses, passed = self.usage.uses[f"*{name}"], self.launches[name]
        is_integer = Use.INTEGER in uses or (Use.FLOAT not in uses and _INDICES_NAME.search(name))
        integers = ["i32", "i64"] if Use.BITS in uses else ["i64", "i32"]
        stored = self.usage.stored.get(name, "f32")
        ranked = [
            *sorted(passed.elements),
            *([] if stored == "f32" else [stored]),  # a wide value is often stored to narrow memory
            *(integers if is_integer else []),
            *(FLOAT, "f32", "i32", "i8", "f16"),
        ]
        return list(dict.fromkeys(ranked))

    def _pointers(self, name: str) -> list[Declaration]:
        match self.kernel.parameters[name].annotation:
            case ast.Call(_, [element]) if self.kernel.external(element) in TYPES:
                return [Declaration(Form.ARGUMENT, "*" + TYPES[self.kernel.external(element)])]
        suffix = " | None" if self._is_optional(name) else ""
        return [
            Declaration(Form.ARGUMENT, f"*{element}{suffix}", remark="guess")
            for element in self._elements(name)
        ]

    def _descriptors(self, name: str) -> list[Declaration]:
        shape = self.tuning.block_shapes.get(name) or self.launches[name].block_shape
        if not shape:
            raise self.kernel.source.error(
                self.kernel.parameters[name],
                f"cannot tell the block shape of the descriptor `{name}`",
                "give it in `--signature`, as in `tensordesc<fp16[128, 64]>`",
            )
        return [descriptor(name, each, tuple(shape), "guess") for each in self._elements(name)]

    def _scalars(self, name: str, remark: str = "guess") -> list[Declaration]:
        default = self.defaults.get(name)
        may_be_overridden = name in self.tuning.unknown
        written = "" if default is None or may_be_overridden else literal(default)
        scalar = Declaration(Form.ARGUMENT, default=written)
        annotation = self.kernel.parameters[name].annotation
        if annotation and (element := _ANNOTATIONS.get(self.kernel.external(annotation))):
            return [replace(scalar, text=element)]
        types = self._types(name)
        is_float = "float" in types and "int" not in types
        return [
            replace(scalar, text=x, remark=remark, may_be_integer=x == "f32" and not is_float)
            for x in dict.fromkeys([self._scalar_type(name), "i32", "i64", "f32"])
        ]

    def _types(self, name: str) -> set[str]:
        """Those of Python's that a scalar is seen with."""
        examples = [self.defaults.get(name), *self.usage.compared[name]]
        examples += self.tuning.compared(name)
        return self.launches[name].types | {type(each).__name__ for each in examples}

    def _scalar_type(self, name: str) -> str:
        uses, types = self.usage.uses[name], self._types(name)
        covered = {each.covers for each in self.launches.values()} | self.tuning.extents
        if Use.INTEGER in uses or name in covered:
            return "i32"
        if "float" in types:
            return "f32"
        if uses == {Use.FLAG}:
            return "bool"
        if _INTEGER_NAME.search(name) and ("int" in types or Use.FLOAT not in uses):
            return "i32"
        is_passed_integers = "int" in self.launches[name].types
        return "i32" if is_passed_integers or ("int" in types and Use.FLOAT not in uses) else "f32"

    def _constants(self, name: str) -> list[Declaration]:
        uses, passed = self.usage.uses[name], self.launches[name]
        compared = self.usage.compared[name]
        seen = [*([self.defaults[name]] if name in self.defaults else []), *passed.values]
        if Use.TYPE in uses:
            types = [literal(each) for each in seen if each is not None]
            if types and not self._varies(name, seen):
                return [Declaration(Form.TUNABLE, types[0])]
            every = types if types and not passed.varies else [*types, "f32", "f16", "bf16"]
            return [_generic(every)]
        is_number = self.usage.is_number(name)
        only_flags = bool(compared or seen) and all(isinstance(x, bool) for x in compared + seen)
        if not is_number and (only_flags or (Use.FLAG in uses and not compared)):
            first = literal(bool(seen and seen[0]))
            return [Declaration(Form.GENERIC, first, ("False", "True"))]
        if any(isinstance(x, str) for x in compared) or (not is_number and len(set(compared)) > 1):
            kinds = {type(x) for x in compared}
            choices = tuple(dict.fromkeys(literal(x) for x in seen + compared if type(x) in kinds))
            remark = "guess: the values that the source mentions"
            return [Declaration(Form.GENERIC, choices[0], choices, remark=remark)]
        tunables = self._tunables(name, seen)
        is_fixed = bool(passed.values) and not passed.varies and len(set(map(literal, seen))) == 1
        if uses & {Use.CONSTANT, Use.OPTIONAL} or is_fixed or name in OPTIONS:
            return tunables
        if not uses and not compared and (name.isupper() or seen):
            return tunables
        scalar = self._scalars(name, "guess: a constant in Triton")[0]
        # A constant float is a double.
        scalars = [replace(scalar, text="f64") if scalar.text == "f32" else scalar]
        if scalar.may_be_integer:
            scalars.append(replace(scalar, text="i32", may_be_integer=False))
        return [*(replace(each, is_constexpr=True) for each in scalars), *tunables]

    def _varies(self, name: str, seen: list[Any]) -> bool:
        """Whether the host may give a constant more than one value."""
        is_worked_out = self.launches[name].varies or name in self.tuning.unknown
        return is_worked_out or len(set(map(literal, seen))) > 1

    def _tunables(self, name: str, seen: list[Any]) -> list[Declaration]:
        uses, passed = self.usage.uses[name], self.launches[name]
        values = [literal(each) for each in seen]
        is_hint = name in OPTIONS and not self.usage.is_computed_with(name)
        matters = name in self._read and not is_hint
        varies, ranked = matters and self._varies(name, seen), []
        if passed.covers and uses and Use.CONSTANT not in self.usage.uses[passed.covers]:
            ranked = coverings(passed.covers, is_flat=self._extent() == "1024")
        elif varies and values:
            ranked = [_generic(values)]
        elif not passed.varies and len(set(values)) == 1:
            ranked = [Declaration(Form.TUNABLE, values[0])]
        likely = {"num_warps": "4", "num_stages": "3"}.get(name)
        if likely is None and Use.EXTENT in uses and Use.UNROLLED not in uses:
            likely = self._extent()
        elif likely is None:
            likely = "None" if Use.OPTIONAL in uses else "4" if uses else "1"
        values += [likely, *map(literal, self.usage.compared[name]), *_SIZES]
        if matters:
            return ranked + [_generic([value]) for value in dict.fromkeys(values)]
        guess = Declaration(Form.TUNABLE, remark="guess")
        return ranked + [replace(guess, text=value) for value in dict.fromkeys(values)]

    def _extent(self) -> str:
        """A size that keeps blocks small, however many such extents multiply."""
        extents = sum(Use.EXTENT in self.usage.uses[name] for name in self.kernel.parameters)
        has_axes = any(
            isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple)
            for node in ast.walk(self.kernel.node)
        )
        if extents == 1 and not has_axes:
            return "1024"
        return "64" if self.usage.multiplies_matrices else "32" if extents < 3 else "16"


def _generic(values: list[str]) -> Declaration:
    remark = "guess: the values that the host may pass"
    others = _POWERS_OF_TWO if all(each in _POWERS_OF_TWO for each in values) else ()
    choices = tuple(dict.fromkeys(values))
    return Declaration(Form.GENERIC, values[0], choices, others, remark=remark)
