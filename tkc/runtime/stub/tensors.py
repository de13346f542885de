"""The part of a stub that knows PyTorch: the call's form, its tensors, and their overlap."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tkc.artifact import steps
from tkc.artifact.expressions import GRID, Address, Binary, Constant, Extent, Stride
from tkc.artifact.manifest import ELEMENT_BYTES, OpSpec, Parameter
from tkc.runtime.arrays import is_torch_tensor, stream_handle, torch_stream_finder
from tkc.runtime.binding import Binding, parse_grid
from tkc.runtime.dispatch import Dispatcher
from tkc.runtime.gpu_device import GpuDevice
from tkc.runtime.stub import layouts
from tkc.runtime.stub.code import Code

ARGUMENTS = "args, named, stream, grid"  # of a stub that reads tensors
_FARTHEST_OFFSET = 1 << 40  # of a view within its storage, in bytes


def form_of(
    args: Sequence[Any], named: Mapping[str, Any], binding: Binding
) -> tuple[object, ...] | None:
    """What calls that share a stub have in common, or None if this call can have none."""
    values = [*args, *(value for name, value in named.items() if name not in binding.generics)]
    kinds = list(map(type, values))
    on_gpu = any(array.gpu is not None for array in binding.arrays.values())
    if not on_gpu or not all(
        kind in (int, float, bool, type(None)) or is_torch_tensor(kind) for kind in kinds
    ):
        return None
    generics = [(name, type(named.get(name)), repr(v)) for name, v in binding.generics.items()]
    elements = [array.element for array in binding.arrays.values()]
    return (binding.gpu, binding.scope[steps.HAS_GRID.name], *kinds, *named, *generics, *elements)


class Tensors:
    def __init__(
        self,
        dispatcher: Dispatcher,
        args: Sequence[Any],
        named: Mapping[str, Any],
        binding: Binding,
    ) -> None:
        kernel, device = dispatcher.kernel, dispatcher.device
        assert isinstance(device, GpuDevice)
        self.code, self.binding = Code(binding.scope), binding
        self.has_one_gpu = len(device.driver.gpus) == 1
        self.tensors: dict[str, str] = {}  # the variable that holds each
        self.written: list[str] = []  # those of the variables that the kernel writes
        self.variables: dict[str, str] = {}  # the variable that holds each argument but None
        self.has_results = isinstance(kernel, OpSpec) and bool(kernel.results)
        self.read_call(kernel.params, args, named)
        self.read_grid()

    @property
    def concerns_autograd(self) -> bool:
        return bool(self.written) or self.has_results

    def read_call(
        self, params: Sequence[Parameter], args: Sequence[Any], named: Mapping[str, Any]
    ) -> None:
        keywords = f"named.keys() != {self.code.constant(frozenset(named))}" if named else "named"
        self.code.decline_if(f"len(args) != {len(args)}", keywords)
        given = {p.name: value for p, value in zip(params, args, strict=False)} | dict(named)
        texts = self.code.unpack("args", len(args))
        texts += [self.code.assign(f"named[{self.code.constant(name)}]") for name in named]
        variables = dict(zip(given, texts, strict=True))
        self.variables = {name: x for name, x in variables.items() if given[name] is not None}

        tensors = [p for p in params if p.name in self.binding.arrays]
        self.tensors = {p.name: variables[p.name] for p in tensors}
        self.written = [variables[p.name] for p in tensors if p.written]
        self.device = given[tensors[0].name].device

        # What tells forms apart comes first, so that the wrong stub declines at once.
        for name, value in given.items():
            if name not in self.tensors:
                self.code.decline_if(
                    f"type({variables[name]}) is not {self.code.constant(type(value))}"
                )
            if name in self.binding.generics:
                self.code.decline_if(f"{variables[name]} != {self.code.constant(value)}")
        with self.code.only_if(f"not ({self.same_kinds(tensors, given)})"):
            self.check_kinds(tensors, given)
        if self.concerns_autograd:
            forward_ad = self.code.constant(sys.modules["torch"].autograd.forward_ad)
            self.code.decline_if(f"{forward_ad}._current_level >= 0")

    def read_grid(self) -> None:
        if self.binding.scope[steps.HAS_GRID.name]:
            self.code.decline_if("grid is None")
            given = self.code.unpack(f"{self.code.constant(parse_grid)}(grid)", 3)
            self.code.scope |= zip(GRID, given, strict=True)
        else:
            self.code.decline_if("grid is not None")

    def stream(self) -> str:
        """The text of the handle of the call's stream."""
        current, handle = map(self.code.constant, (torch_stream_finder(), stream_handle))
        return f"{current}({self.binding.gpu}) if stream is None else {handle}(stream)"

    def check_kinds(self, tensors: Iterable[Parameter], given: Mapping[str, Any]) -> None:
        """What seldom changes from call to call."""
        for parameter in tensors:
            value, variable = given[parameter.name], self.tensors[parameter.name]
            elsewhere = f"{variable}.device != {self.code.constant(value.device)}"
            if self.has_one_gpu:
                elsewhere = f"not {variable}.is_cuda"  # which says as much, and sooner
            self.code.decline_if(
                f"type({variable}) is not {self.code.constant(type(value))}",
                f"{variable}.dtype is not {self.code.constant(value.dtype)}",
                elsewhere,
                f"{variable}.is_neg()",
            )
            if _is_vector(parameter):
                (stride,) = self.code.unpack(f"{variable}.stride()", 1)
                self.code.decline_if(f"{stride} != 1 and {variable}.numel() != 1")
        if self.concerns_autograd:
            tracked = " or ".join(f"{x}.requires_grad" for x in self.tensors.values())
            self.code.decline_if(f"{self.grad_enabled()} and ({tracked})")

    def same_kinds(self, tensors: Sequence[Parameter], given: Mapping[str, Any]) -> str:
        """A quick test that implies `check_kinds`: that the tensors are like this call's."""
        test = self.guard(tensors, given)
        # A guard fails if it is given one tensor twice, so a call in place needs its own.
        distinct, aliases = dict[tuple[int, bool], Parameter](), []
        for parameter in tensors:
            key = id(given[parameter.name]), _is_vector(parameter)
            if (first := distinct.setdefault(key, parameter)) is not parameter:
                aliases.append(f"{self.tensors[parameter.name]} is {self.tensors[first.name]}")
        if aliases:
            in_place = self.guard(list(distinct.values()), given)
            test = f"({in_place} if {' and '.join(aliases)} else {test})"
        if self.concerns_autograd and any(given[p.name].requires_grad for p in tensors):
            test += f" and not {self.grad_enabled()}"
        return test

    def guard(self, tensors: Sequence[Parameter], given: Mapping[str, Any]) -> str:
        """The guard of `torch.compile`. It is private, so we must be able to do without.

        It compares types, dispatch keys, devices, ranks and `requires_grad` in a quarter of the
        time that it takes to read them.
        """
        values = [given[parameter.name] for parameter in tensors]
        free = [[None] * len(value.shape) for value in values]
        strides = [[1] if _is_vector(p) else axes for p, axes in zip(tensors, free, strict=True)]
        try:
            make = sys.modules["torch"]._C._dynamo.guards.TensorGuards
            guard = make(*values, dynamic_dims_sizes=free, dynamic_dims_strides=strides)
        except (AttributeError, TypeError):
            return "False"
        variables = ", ".join(self.tensors[parameter.name] for parameter in tensors)
        return f"{self.code.constant(guard.check)}({variables})"

    def grad_enabled(self) -> str:
        return f"{self.code.constant(sys.modules['torch'].is_grad_enabled)}()"

    def raise_versions(self) -> None:
        if variables := ", ".join(self.written):
            # The public function takes three times as long.
            increment = self.code.constant(sys.modules["torch"]._C._increment_version)
            self.code.line(f"{increment}(({variables},))")

    def read(self, parameter: Parameter) -> None:
        name, scope = parameter.name, self.code.scope
        if (variable := self.variables.get(name)) is None:
            return
        if name not in self.tensors:
            scope[name] = scope[f"{name}.ptr"] = variable
            return
        scope[name] = scope[f"{name}.ptr"] = address = self.code.assign(f"{variable}.data_ptr()")
        # A tensor with no memory has its offset for an address.
        offset = f"{variable}.storage_offset() * {self.size(parameter)}"
        self.code.decline_if(f"{address} < {_FARTHEST_OFFSET} and {address} == {offset}")
        self.code.known.add(self.code.value(Binary("!=", Address(name), Constant(0))))
        self.code.fixed[f"{name}.is_empty"] = False
        if parameter.kind == "tensor":
            self.read_layout(parameter, variable)
        else:
            scope[f"{name}.rank"] = f"{variable}.dim()"
            scope[f"{name}.span"] = self.code.assign(f"{variable}.nbytes")
            self.code.decline_if(f"not {scope[f'{name}.span']}")

    def read_layout(self, parameter: Parameter, variable: str) -> None:
        name, rank, scope = parameter.name, len(parameter.extents), self.code.scope
        if rank == 1:
            shape = [self.code.assign(f"{variable}.numel()")]  # quicker than making a `torch.Size`
        else:
            shape = self.code.unpack(f"{variable}.shape", rank)
        scope |= {str(Extent(name, axis)): extent for axis, extent in enumerate(shape)}
        if _is_vector(parameter):
            self.code.decline_if(f"not {shape[0]}")
            return
        strides, dense = self.code.unpack(f"{variable}.stride()", rank), "1"
        scope |= {str(Stride(name, axis)): stride for axis, stride in enumerate(strides)}
        with self.code.only_if(" or ".join(f"{extent} < 2" for extent in shape)):
            self.code.decline_if(*(f"not {extent}" for extent in shape))
            for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
                self.code.line(f"if {extent} == 1: {stride} = {dense}")
                dense = f"{extent} * {stride} or 1"

    def axes(self, parameter: Parameter) -> tuple[list[str], list[str]]:
        """The texts of the shape and the strides."""
        name, axes = parameter.name, range(len(parameter.extents))
        shape = [self.code.value(Extent(name, axis)) for axis in axes]
        return shape, [self.code.value(Stride(name, axis)) for axis in axes]

    def size(self, parameter: Parameter) -> int:
        return ELEMENT_BYTES[self.binding.arrays[parameter.name].element]

    def layout(self, name: str) -> str:
        element = self.code.constant(self.binding.arrays[name].element)
        variable = self.tensors[name]
        return f"({element}, {variable}.shape, {variable}.stride())"

    def has_gaps(self, pointer: Parameter) -> str:
        """A variable that tells whether the tensor is not contiguous. Its span is then right."""
        key, span = f"{pointer.name}.has_gaps", self.code.scope[f"{pointer.name}.span"]
        if key not in self.code.scope:
            gaps = self.code.assign(f"not {self.tensors[pointer.name]}.is_contiguous()")
            measured = f"{self.code.constant(layouts.span)}({self.layout(pointer.name)})"
            self.code.line(f"if {gaps}: {span} = {measured}")
            self.code.scope[key] = gaps
        return self.code.scope[key]

    def span(self, parameter: Parameter) -> str:
        """The bytes that a tensor covers. PyTorch has no negative strides."""
        if parameter.kind == "pointer":
            self.has_gaps(parameter)
            return self.code.scope[f"{parameter.name}.span"]
        shape, strides = self.axes(parameter)
        reach = [_product(f"({n} - 1)", step) for n, step in zip(shape, strides, strict=True)]
        last = shape[-1] if strides[-1] == "1" else f"{reach[-1]} + 1"
        return f"({' + '.join([*reach[:-1], last])}) * {self.size(parameter)}"

    def check_distinct(self, parameter: Parameter) -> None:
        if parameter.kind == "pointer":
            doubts = [self.has_gaps(parameter)]
        else:
            # No element repeats if each axis steps over the whole of the next.
            shape, strides = self.axes(parameter)
            inner = [*map(_product, shape[1:], strides[1:]), "1"]
            doubts = [f"{x} < {y}" for x, y in zip(strides, inner, strict=True) if x != y]
        if doubts:
            variable = self.tensors[parameter.name]
            search = f"{self.code.constant(layouts.repeats)}({variable}.shape, {variable}.stride())"
            self.code.decline_if(f"({' or '.join(doubts)}) and {search}")

    def check_apart(self, a: Parameter, b: Parameter) -> None:
        distance = self.code.assign(f"{self.code.scope[b.name]} - {self.code.scope[a.name]}")
        within_a, within_b = f"{distance} < {self.span(a)}", f"-{distance} < {self.span(b)}"
        meet = f"({within_a} if {distance} >= 0 else {within_b})"
        differ = f"{self.tensors[a.name]} is not {self.tensors[b.name]}"
        pointer = "pointer" in (a.kind, b.kind)
        question = f"{self.layout(a.name)}, {self.layout(b.name)}, {distance}, {pointer}"
        clash = f"{self.code.constant(layouts.clash)}({question})"
        self.code.decline_if(f"{meet} and {differ} and {clash}")


def _is_vector(parameter: Parameter) -> bool:
    """Whether its only stride is 1, which is then part of the form, and need not be read."""
    return len(parameter.extents) == 1 and not parameter.strided


def _product(a: str, b: str) -> str:
    return a if b == "1" else f"{a} * {b}"
