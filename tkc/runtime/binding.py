"""Decode a call's arguments into the scope of its launch plan, and word the plan's messages.

Given `kernel scale[T: (f16, f32)](x: T[n], factor: f32 = 2.0)` and an `f16` array of 1000, the
result has the generics `{"T": "f16"}` and the scope that launch expressions read:

    {"n": 1000, "factor": 2.0, "x.ptr": 0x7f00..., "x.shape[0]": 1000, "x.strides[0]": 1, ...}
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, NoReturn, TypeVar, assert_never

from tkc.artifact import steps
from tkc.artifact.expressions import GRID
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    FLOAT_TYPES,
    Generic,
    Parameter,
    Setting,
    Signature,
    same,
)
from tkc.artifact.plan import choices
from tkc.artifact.steps import HAS_GRID, IS_PLAN, Message, Refusal
from tkc.runtime.arrays import Description, Plain, Unusable
from tkc.runtime.device import Array, Grid
from tkc.runtime.elements import element_name, round_float
from tkc.support.errors import LaunchError
from tkc.support.records import record

_Value = TypeVar("_Value")


@record
class Binding:
    given: dict[str, Description]  # with the defaults, and without what is absent
    scope: dict[str, Any]
    generics: dict[str, Setting] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    arrays: dict[str, Array] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the array that gave each deduced name

    @property
    def gpu(self) -> int | None:
        """Where the call goes, or None on a device that is not a GPU."""
        return self.scope.get("gpu.ordinal")

    def within(self, scope: dict[str, Any]) -> Binding:
        return Binding(self.given, scope, self.generics, self.absent, self.arrays, self.origins)


def start_binding(
    kernel: Signature,
    args: Sequence[Description],
    named: Mapping[str, Description],
    grid: Grid | None,
    is_plan: bool,
) -> Binding:
    """What is known of a call before the first step."""
    given = match_arguments(kernel, args, named)
    scope: dict[str, Any] = {HAS_GRID.name: grid is not None, IS_PLAN.name: is_plan}
    scope.update(zip(GRID, grid or (0, 0, 0), strict=True))
    for generic in kernel.generics:
        if generic.name in given:
            scope[generic.name] = _generic_value(generic, given[generic.name])
    for parameter in kernel.params:
        name, value = parameter.name, given.get(parameter.name)
        nothing = value is None or (isinstance(value, Plain) and value.value is None)
        if nothing and (parameter.optional or (is_plan and name in kernel.workspaces)):
            given.pop(name, None)
        elif value is None and parameter.default is None:
            raise LaunchError(Refusal.MISSING % name)
        elif value is None:
            given[name] = Plain(parameter.default, float)
    return Binding(given, scope)


def match_arguments(
    kernel: Signature, args: Sequence[_Value], named: Mapping[str, _Value]
) -> dict[str, _Value]:
    """All of a call's arguments, by name."""
    names = [parameter.name for parameter in kernel.params]
    if len(args) > len(names):
        raise LaunchError(
            f"it takes {len(names)} arguments by position ({', '.join(names)}), but got {len(args)}"
        )
    given = dict(zip(names, args, strict=False))
    names += [generic.name for generic in kernel.generics]
    for name, value in named.items():
        if name in given:
            raise LaunchError(f"`{name}` is passed twice")
        if name not in names:
            known = ", ".join(names) or "none"
            raise LaunchError(f"it has no parameter `{name}`; its parameters are {known}")
        given[name] = value
    return given


def parse_grid(grid: Any) -> Grid | None:
    """The caller's `grid=`, which is an integer or one to three of them."""
    if grid is None:
        return None
    try:
        extents = list(map(operator.index, grid if isinstance(grid, tuple | list) else [grid]))
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise LaunchError(f"`grid` must be one to three integers, but is `{grid!r}`")
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


def reader(parameter: Parameter, is_generic: bool) -> Callable[[Binding], None]:
    """The step `Read`. `is_generic` is whether the parameter's type is."""
    name, axes = parameter.name, range(len(parameter.extents))
    fields = ["ptr", "is_array", "dtype", "rank", "is_writable", "is_empty"]
    fields += [f"{field}[{axis}]" for field in ("shape", "strides") for axis in axes]
    keys = [f"{name} is None", name, *(f"{name}.{field}" for field in fields)]

    def read(binding: Binding) -> None:
        scope, value = binding.scope, binding.given.get(name)
        if isinstance(value, Array) and parameter.kind != "scalar":
            binding.arrays[name] = array = canonical(value)
            kind = 1, array.element, len(array.shape), array.writable, 0 in array.shape
            values = 0, array.address, array.address, *kind, *array.shape, *array.strides
            scope.update(zip(keys, values, strict=False))
        elif value is None:
            scope |= dict.fromkeys(keys, 0)
            if parameter.optional:
                scope[f"{name} is None"] = 1
                binding.absent.append(name)
        elif parameter.kind == "tensor" or not isinstance(value, Plain):
            raise _wrong_kind(parameter, value)
        elif parameter.kind == "scalar":
            scope[name] = value.value
            if is_generic:
                scope[f"{name}.dtype"] = element = element_name(value.type)
                scope[f"{name}.is_array"] = element in ELEMENT_BYTES
        elif parameter.type not in ELEMENT_BYTES and not is_generic:
            raise LaunchError(Refusal.TUNABLE_TYPE % name)
        elif value.type is bool or not hasattr(value.type, "__index__"):
            raise _wrong_kind(parameter, value)
        else:
            scope |= dict.fromkeys(keys, 0)
            scope[name] = scope[f"{name}.ptr"] = operator.index(value.value)

    return read


def render(message: Message, binding: Binding) -> str:
    return "".join(_spell(part, binding) for part in message)


def _spell(part: steps.Part, binding: Binding) -> str:
    if isinstance(part, str | steps.Phrase):
        return part if isinstance(part, str) else part.python
    name = part.name
    if isinstance(part, steps.Origin):
        return part.deduced % binding.origins[name] if name in binding.origins else part.otherwise
    match part.style:
        case "number" | "real" | "element" | "generic" | "target":
            return f"{binding.scope[name]}"
        case "integer":
            return f"{binding.scope[name]:d}"
        case "address":
            return f"{binding.scope[name]:#x}"
        case "side":
            return "None" if name in binding.absent else "present"
        case "presence":
            return "= None" if name in binding.absent else "present"
        case "shape" | "strides":
            return f"the {part.style} {list(getattr(binding.arrays[name], part.style))}"
        case "repetition":
            array = binding.arrays[name]
            if 0 in array.strides:
                return f"stride 0 on axis {array.strides.index(0)}"
            return f"the shape {list(array.shape)} and the strides {list(array.strides)}"
        case _:
            assert_never(part.style)


def refuse(message: Message, binding: Binding) -> NoReturn:
    raise LaunchError(render(message, binding)) from None


def refusal(kernel: Signature, error: LaunchError) -> LaunchError:
    return LaunchError(f"cannot launch `{kernel.name}`: {error}")


def canonical(array: Array) -> Array:
    """Replace the strides and addresses that mean nothing, so that no condition trips on them."""
    shape = array.shape
    if 0 not in shape and 1 not in shape:
        return array
    empty, dense, steps = 0 in shape, 1, list(array.strides)
    for axis in reversed(range(len(shape))):
        if empty or shape[axis] == 1:
            steps[axis] = dense
        dense = max(shape[axis] * steps[axis], 1)
    return array._replace(strides=tuple(steps), address=0 if empty else array.address)


def convert(step: steps.Convert, binding: Binding) -> None:
    name, value = step.parameter.name, binding.scope[step.parameter.name]
    if step.element in FLOAT_TYPES:
        if isinstance(value, str | complex) or not hasattr(type(value), "__float__"):
            raise _wrong_kind(step.parameter, binding.given[name])
        try:
            binding.scope[name] = round_float(float(value), step.element)
        except OverflowError:
            refuse(step.overflow, binding)
        return
    try:
        is_bool = element_name(type(value)) == "bool"  # NumPy's has no `__index__`
        binding.scope[name] = int(value if is_bool else operator.index(value))
    except TypeError:
        expected = "`True` or `False`" if step.element == "bool" else "an integer"
        raise LaunchError(f"`{name}` must be {expected}, but is `{value!r}`") from None


def _generic_value(generic: Generic, given: Description) -> Setting:
    if isinstance(given, Plain):
        value = given.value
        if not isinstance(value, type) and hasattr(value, "item"):  # a NumPy scalar
            value = value.item()
        for choice in generic.values:
            if same(value, choice) or (isinstance(choice, str) and element_name(value) == choice):
                return choice
    raise LaunchError(Refusal.NOT_A_CHOICE % (generic.name, choices(generic)) + _show(given))


def _wrong_kind(parameter: Parameter, value: Description) -> LaunchError:
    expected = {"scalar": "a number", "pointer": "an array or an address", "tensor": "an array"}
    return LaunchError(
        f"`{parameter.name}` must be {expected[parameter.kind]}, but is {_show(value)}"
    )


def _show(value: Description) -> str:
    if isinstance(value, Plain):
        return f"`{value.value!r}`"
    return value.what if isinstance(value, Unusable) else "an array"
