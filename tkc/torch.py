"""Make a kernel or an op a PyTorch operator, which `torch.compile` can put in a graph.

    add = tkc.torch.register("mylib::add", kernels.add)
    add(x, y, out)                                      # or torch.ops.mylib.add(x, y, out)

The manifest says what each takes, which arrays it writes, and the shapes of an op's results. That
is all of an operator but its gradient, which another op may give.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES, Entry, Generic, Parameter, Signature
from tkc.runtime.autograd import note_writes, refuse_tangents
from tkc.runtime.binding import refusal
from tkc.runtime.fakes import fake_results
from tkc.runtime.gradients import Gradients
from tkc.runtime.kernels import Kernel
from tkc.runtime.operations import Op, returned
from tkc.support.errors import LaunchError

__all__ = ["register"]

_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


def register(name: str, kernel: Kernel | Op, *, backward: Op | None = None) -> Callable[..., Any]:
    """Register a kernel or an op as the operator `name`, which is like "mylib::add", and return it.

    `backward` gives an op's gradients. It becomes the operator `name` + "_gradients".
    """
    if backward is None:
        return _Operator(name, kernel).operator
    if not isinstance(kernel, Op) or not isinstance(backward, Op):
        raise LaunchError(f"cannot register `{kernel.spec.name}`: `backward=` is between two ops")
    gradients = Gradients(kernel.spec, backward.spec)
    return _Operator(name, kernel, (gradients, register(f"{name}_gradients", backward))).operator


class _Operator:
    def __init__(
        self,
        name: str,
        kernel: Kernel | Op,
        backward: tuple[Gradients, Callable[..., Any]] | None = None,
    ) -> None:
        spec = kernel.spec
        self.kernel, self.backward = kernel, backward
        self.names = [parameter.name for parameter in spec.params]
        self.results = kernel.spec.results if isinstance(kernel, Op) else ()
        # In the schema, None stands for whatever the launcher can work out by itself.
        self.inferred = {p.name for p in spec.params if p.default is not None}
        self.inferred |= {generic.name for generic in spec.generics if None not in generic.values}
        if self.results and all(p.kind == "scalar" or p.optional for p in spec.params):
            raise LaunchError(
                f"cannot register `{spec.name}`: it needs a tensor that gives its results' device"
            )
        written = [parameter for parameter in spec.params if parameter.written]
        self.writes = bool(written)
        operator: Any = torch.library.custom_op(
            name,
            self.launch,
            mutates_args=[parameter.name for parameter in written],
            schema=_schema(spec, len(self.results)),
        )
        operator.register_fake(self.fake)
        # `custom_op` hides from autograd that a tracked tensor is written, and drops tangents.
        # These keys come before its.
        for key in "AutogradCPU", "AutogradCUDA":
            operator._lib.impl(operator._name, self.track, key)
        if any(parameter.optional for parameter in written) and torch.__version__ >= "2.9":
            _leave_versions_to_the_kernel(operator)
        self.operator: Callable[..., Any] = operator

    def given(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        pairs = (*zip(self.names, args, strict=False), *named.items())
        return {key: x for key, x in pairs if x is not None or key not in self.inferred}

    def launch(self, /, *args: Any, **named: Any) -> Any:
        return self.kernel(**self.given(args, named))

    def fake(self, /, *args: Any, **named: Any) -> Any:
        if not isinstance(self.kernel, Op) or not self.results:
            return None
        try:
            return returned(fake_results(self.kernel.spec, self.given(args, named)))
        except LaunchError as error:
            raise refusal(self.kernel.spec, error) from None

    def track(self, /, *args: Any, **named: Any) -> Any:
        try:
            if self.writes:
                note_writes(self.kernel.spec, args, named)
            if self.results:
                refuse_tangents(self.given(args, named))
        except LaunchError as error:
            raise refusal(self.kernel.spec, error) from None
        if self.results and torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return _Recorded.apply(self, named, *args)
        with torch.no_grad():
            return self.below_autograd(args, named)

    def below_autograd(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator(*args, **named)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """A call of an op that has results, in autograd's graph."""

    @staticmethod
    def forward(context: Any, operator: _Operator, named: Mapping[str, Any], *args: Any) -> Any:
        found = operator.below_autograd(args, named)
        context.operator, context.names = operator, operator.names[: len(args)]
        if operator.backward:
            gradients, _ = operator.backward
            given, results = operator.given(args, named), _as_tuple(found)
            context.plain = {key: x for key, x in given.items() if not isinstance(x, torch.Tensor)}
            context.saved = [x for x in gradients.taken if x in given and x not in context.plain]
            context.kinds = [(x.shape, x.dtype, x.device) for x in results]
            kept = results if gradients.takes_results else ()
            context.save_for_backward(*(given[name] for name in context.saved), *kept)
            context.set_materialize_grads(False)  # which would hide whether a result was used
        return found

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        operator = context.operator
        if not operator.backward:
            name = operator.kernel.spec.name
            raise RuntimeError(f"the op `{name}` has no gradient; register it with `backward=`")
        gradients, backward = operator.backward
        needs = zip(context.names, context.needs_input_grad[2:], strict=True)
        wanted = [name for name, is_needed in needs if is_needed]
        gradients.check(context.plain, incoming, wanted)
        saved, count = context.saved_tensors, len(context.saved)
        given = context.plain | dict(zip(context.saved, saved[:count], strict=True))

        def zeros(position: int) -> Any:
            shape, dtype, device = context.kinds[position]
            return torch.zeros(shape, dtype=dtype, device=device)

        readable = [None if each is None else _readable(each) for each in incoming]
        found = backward(**gradients.arguments(given, saved[count:], readable, zeros))
        outgoing = dict(zip(gradients.outgoing, _as_tuple(found), strict=True))
        return None, None, *(outgoing[name] if name in wanted else None for name in context.names)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _readable(gradient: Any) -> Any:
    """Autograd passes any view, such as the gradient of a sum, whose strides are all 0."""
    strides = gradient.stride()
    return gradient if strides[-1] == 1 and 0 not in strides else gradient.contiguous()


def _leave_versions_to_the_kernel(operator: Any) -> None:
    """In PyTorch 2.9 to 2.11, the step that raises them fails on an absent one (pytorch#176078)."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        skip = torch.library.fallthrough_kernel
        operator._lib.impl(operator._name, skip, "ADInplaceOrView", allow_override=True)


def _schema(spec: Signature, results: int) -> str:
    words, trailing = list[str](), True
    for index, parameter in reversed(list(enumerate(spec.params))):
        optional = parameter.optional or parameter.default is not None
        trailing &= optional  # as in Python, only the last parameters can have defaults
        mark, default = "?" if optional else "", "=None" if trailing else ""
        words.insert(0, f"{_parameter_type(parameter, index)}{mark} {parameter.name}{default}")
    keywords = [f"{_generic_type(spec, each)}? {each.name}=None" for each in spec.generics]
    if any(isinstance(entry, Entry) and entry.grid is None for entry in spec.entries):
        keywords.append("SymInt[] grid")
    if keywords:
        words += ["*", *keywords]
    return f"({', '.join(words)}) -> ({', '.join(['Tensor'] * results)})"


def _parameter_type(parameter: Parameter, index: int) -> str:
    if parameter.kind != "scalar":
        return f"Tensor(a{index}!)" if parameter.written else "Tensor"
    if parameter.type not in ELEMENT_BYTES:
        return "Scalar"
    if parameter.type == "bool":
        return "bool"
    return "float" if parameter.type in FLOAT_TYPES else "SymInt"


def _generic_type(spec: Signature, generic: Generic) -> str:
    values = [value for value in generic.values if value is not None]
    if all(value in ELEMENT_BYTES for value in values):
        return "ScalarType"
    kind, *others = {type(value) for value in values}
    if others or kind not in _SCHEMA_TYPES:
        raise LaunchError(
            f"cannot register `{spec.name}`: PyTorch has no type for the values of `{generic.name}`"
        )
    return _SCHEMA_TYPES[kind]
