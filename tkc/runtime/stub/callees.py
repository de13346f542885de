"""Check and pack one launch of an op, from the plain values that the stub of its body gives.

    an array       its offset in bytes from its allocation, and its layout
    an integer     itself
    a float        its `hex()`, since to Python `0.0 == -0.0`

Most launches of a call repeat those of an earlier call, so the latest are remembered.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from tkc.artifact import steps
from tkc.artifact.expressions import Extent, Stride
from tkc.artifact.manifest import Parameter
from tkc.runtime.arrays import Description, Plain
from tkc.runtime.binding import Binding, canonical
from tkc.runtime.device import Array, Packed, PackingDevice
from tkc.runtime.dispatch import Dispatcher
from tkc.runtime.stub import layouts
from tkc.runtime.stub.code import Code, Stub
from tkc.runtime.stub.plans import Printer

_REMEMBERED_LAUNCHES = 1024


class Callee:
    """A kernel, for the calls that pass `names`, each always as the same kind and element type."""

    def __init__(self, dispatcher: Dispatcher, names: Sequence[str], gpu: int | None) -> None:
        self._dispatcher, self._names, self._gpu = dispatcher, names, gpu
        self._stubs: dict[str, Stub] = {}  # by the generics, which extents may decide
        self.pack = functools.lru_cache(_REMEMBERED_LAUNCHES)(self._pack)

    def _pack(self, addresses: tuple[int, ...], arguments: tuple[Any, ...]) -> Packed | None:
        """The launch, or None for an empty grid. `addresses` has each array's allocation."""
        for stub in tuple(self._stubs.values()):
            if (packed := stub(addresses, arguments)) is not False:
                return packed  # type: ignore[no-any-return]
        dispatcher, device = self._dispatcher, cast(PackingDevice, self._dispatcher.device)
        remaining = iter(addresses)
        described = (self._describe(each, remaining) for each in arguments)
        given = dict(zip(self._names, described, strict=True))
        binding = dispatcher.bind_callee(given, self._gpu)
        launch = dispatcher.choose(binding)
        if (form := repr(binding.generics)) not in self._stubs:
            call = _Views(given, binding)
            _Printer(dispatcher, call, dispatcher.settled_generics).print_plan()
            self._stubs[form] = call.code.finish("addresses, arguments")
        return launch and device.pack(launch, self._gpu)

    def _describe(self, argument: Any, addresses: Iterator[int]) -> Description:
        if isinstance(argument, str):
            return Plain(float.fromhex(argument), float)
        if isinstance(argument, int):
            return Plain(int(argument), int)
        offset, (element, shape, strides) = argument
        return Array(element, shape, strides, next(addresses) + offset, self._gpu, writable=True)


class _Views:
    """Prints what reads those values."""

    def __init__(self, given: Mapping[str, Description], binding: Binding) -> None:
        self.code, self.binding, self._given = Code(binding.scope), binding, given
        self.variables = dict(zip(given, self.code.unpack("arguments", len(given)), strict=True))
        arrays = [name for name, each in given.items() if isinstance(each, Array)]
        self._addresses = dict(zip(arrays, self.code.unpack("addresses", len(arrays)), strict=True))
        self._layouts: dict[str, str] = {}
        self._bounds: dict[str, tuple[str, str]] = {}

    def read(self, parameter: Parameter) -> None:
        name, code = parameter.name, self.code
        if (variable := self.variables.get(name)) is None:
            return
        given = self._given[name]
        if isinstance(given, Array):
            self._read_array(parameter, variable)
            return
        if isinstance(given, Plain) and given.type is float:
            code.line(f"{variable} = {code.constant(float.fromhex)}({variable})")
        code.scope[name] = code.scope[f"{name}.ptr"] = variable

    def _read_array(self, parameter: Parameter, variable: str) -> None:
        name, code, rank = parameter.name, self.code, len(parameter.extents)
        address, (offset, layout) = self._addresses[name], code.unpack(variable, 2)
        shape, strides, low, high = code.unpack(f"{code.constant(_facts)}({layout})", 4)
        code.line(f"{address} = {address} + {offset} if {high} else 0")
        self._layouts[name], self._bounds[name] = layout, (low, high)
        code.scope |= {name: address, f"{name}.ptr": address, f"{name}.is_empty": f"(not {high})"}
        if parameter.kind == "tensor":
            for leaf, values in (Extent, shape), (Stride, strides):
                names = (str(leaf(name, axis)) for axis in range(rank))
                code.scope |= zip(names, code.unpack(values, rank), strict=True)

    def check_distinct(self, parameter: Parameter) -> None:
        repeats = self.code.constant(layouts.repeats)
        self.code.decline_if(f"{repeats}(*{self._layouts[parameter.name]}[1:])")

    def check_apart(self, a: Parameter, b: Parameter) -> None:
        code = self.code
        distance = code.assign(f"{code.scope[b.name]} - {code.scope[a.name]}")
        (low_a, high_a), (low_b, high_b) = self._bounds[a.name], self._bounds[b.name]
        meet = f"{low_a} - {high_b} < {distance} < {high_a} - {low_b}"
        pointer = "pointer" in (a.kind, b.kind)
        question = f"{self._layouts[a.name]}, {self._layouts[b.name]}, {distance}, {pointer}"
        code.decline_if(f"{meet} and {code.constant(layouts.clash)}({question})")


@functools.lru_cache(layouts.REMEMBERED)
def _facts(layout: layouts.Layout) -> tuple[tuple[int, ...], tuple[int, ...], int, int]:
    """The shape, the strides that a plan reads, and its bytes' bounds, both 0 if it is empty."""
    array = canonical(layouts.array(layout, 0))
    span = array.span
    return array.shape, array.strides, span.start, span.stop


class _Printer(Printer[_Views]):
    def end(self, step: steps.Launch | steps.Run) -> None:
        assert isinstance(step, steps.Launch)
        code = self.code
        code.line(f"if not {code.condition(step.condition)}: return None")
        launcher, fields = self.fields(step.entry, "0")
        code.line(f"return {code.constant(launcher)}, {code.constant(launcher.pack)}({fields})")
