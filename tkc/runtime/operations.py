"""Call an op: choose its body, allocate, check every launch, and only then make them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import size_evaluator
from tkc.artifact.manifest import Body, KernelSpec, OpSpec, Setting, Signature
from tkc.runtime.allocation import allocator
from tkc.runtime.arrays import Description, Plain, current_streams, describe, stream_handle
from tkc.runtime.autograd import note_writes
from tkc.runtime.binding import Binding, parse_grid
from tkc.runtime.cuda import CudaDevice
from tkc.runtime.device import Array, Device, Launch, dense_strides
from tkc.runtime.dispatch import Dispatcher, Plan
from tkc.runtime.expansion import Expanded, Expansion, expander
from tkc.runtime.kernels import describe_call, refusal
from tkc.runtime.loans import Loans
from tkc.support.errors import LaunchError
from tkc.support.records import record

_WORKSPACE = "(workspace)"  # no parameter can have this name
_PLANNED_ADDRESS = 1 << 48  # where a plan takes the workspace to be, and each result a step further


class PlannedLaunch(NamedTuple):
    kernel: str
    place: str  # such as "ops.tk:12"
    plan: Plan


@record
class OpPlan:
    """What a call of an op would do."""

    constants: Mapping[str, Setting]
    results: tuple[tuple[int, ...], ...]  # the shape of each
    workspace_bytes: int
    launches: tuple[PlannedLaunch, ...]


class Op:
    """One op on one device. Any number of threads may call it at once."""

    def __init__(
        self, spec: OpSpec, callees: Mapping[str, KernelSpec], device: Device, overlap: bool
    ) -> None:
        self.spec = spec
        self.__doc__ = spec.doc
        self._device, self._overlap = device, overlap
        self._callee = functools.cache(lambda name: Dispatcher(callees[name], device))
        self._expander = functools.cache(lambda index: expander(spec.entries[index].steps))

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self.spec, self._device)

    def __repr__(self) -> str:
        return f"<op {self.spec.name}({', '.join(p.name for p in self.spec.params)})>"

    def __call__(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> Any:
        """Give its result, a tuple of them, or None. On GPU arrays it returns without waiting."""
        try:
            if stream is not None:
                handle, loans = stream_handle(stream), Loans()
            else:
                own = current_streams((*args, *named.values()))
                handle, loans = own[0] if own else 0, Loans(own)
            described = describe_call(args, named, handle, loans)
            body, binding = self._choose(self._dispatcher.bind(*described, parse_grid(grid)))
            passed = dict(zip((p.name for p in self.spec.params), args, strict=False)) | named
            arrays = [(passed[name], array) for name, array in binding.arrays.items()]
            allocate = allocator(arrays, None if stream is None else handle)
            results = {
                name: allocate(shape, element)
                for name, (shape, element) in self._results(binding).items()
            }
            made = {name: describe(result, handle, loans) for name, result in results.items()}
            size = self._expand(body, binding, made).workspace_bytes
            if size:
                workspace = allocate((size,), "u8")  # which lives until the launches are queued
                made[_WORKSPACE] = describe(workspace, handle, loans)
            run = self._device.prepare_sequence(
                binding.arrays | {name: x for name, x in made.items() if isinstance(x, Array)},
                [p for p in (*self.spec.params, *self.spec.results) if p.written],
                functools.partial(self._launches, body, binding),
                binding.gpu,
            )
            if any(array.framework == "PyTorch" for array in binding.arrays.values()):
                note_writes(self.spec, args, named, results)
            if binding.gpu is None:
                run(handle)
            else:
                loans.run(run, binding.gpu, handle, may_wait=stream is None)
        except LaunchError as error:
            raise refusal(self.spec, error) from None
        values = tuple(results.values())
        return values[0] if len(values) == 1 else values or None

    def plan(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> OpPlan:
        """What the same call would do. Nothing is allocated."""
        try:
            described = describe_call(
                args, named, 0 if stream is None else stream_handle(stream), Loans()
            )
            body, binding = self._choose(self._dispatcher.bind(*described, parse_grid(grid)))
            shapes = self._results(binding)
            made: dict[str, Description] = {
                name: Array(
                    element, shape, dense_strides(shape), n * _PLANNED_ADDRESS, binding.gpu, True
                )
                for n, (name, (shape, element)) in enumerate(shapes.items(), 2)
            }
            expansion = self._expand(body, binding, made)
            launches = tuple(
                PlannedLaunch(
                    x.step.kernel, x.step.place, self._dispatch(x, _PLANNED_ADDRESS, binding, True)
                )
                for x in expansion.calls
            )
        except LaunchError as error:
            raise refusal(self.spec, error) from None
        results = tuple(shape for shape, _ in shapes.values())
        return OpPlan(dict(body.constants), results, expansion.workspace_bytes, launches)

    def _choose(self, binding: Binding) -> tuple[Body, Binding]:
        chosen: tuple[Body, Binding] = self._dispatcher.choose(binding)
        return chosen

    def _results(self, binding: Binding) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and the element type of each."""
        found = {}
        for result in self.spec.results:
            shape = tuple(size_evaluator(extent)(binding.scope) for extent in result.extents)
            if min(shape) < 0:
                raise LaunchError(f"`{result.name}` cannot have the shape {list(shape)}")
            found[result.name] = shape, str(binding.generics.get(result.type, result.type))
        return found

    def _expand(self, body: Body, binding: Binding, arrays: Mapping[str, Description]) -> Expansion:
        expansion = Expansion(binding.scope, {**binding.arrays, **arrays}, binding.gpu)
        self._expander([each is body for each in self.spec.entries].index(True))(expansion)
        return expansion

    def _launches(self, body: Body, binding: Binding, arrays: Mapping[str, Array]) -> list[Launch]:
        """Those of the call, if its arrays are these. Raises `LaunchError` if one is refused."""
        workspace = arrays[_WORKSPACE].address if _WORKSPACE in arrays else host.ALIGNMENT
        calls = self._expand(body, binding, arrays).calls
        launches: list[Launch] = []
        for call in calls:
            if launch := self._dispatch(call, workspace, binding, False):
                # The first comes after the caller's own work in the ordinary way.
                overlaps = self._overlap and launch.entry.overlaps and bool(launches)
                origin = f"`{self.spec.name}` at {call.step.place}: `{call.step.kernel}`"
                launches.append(replace(launch, overlaps=overlaps, origin=origin))
        return launches

    def _dispatch(self, call: Expanded, workspace: int, binding: Binding, is_plan: bool) -> Any:
        dispatcher = self._callee(call.step.callee)
        fixed = (each for each in dispatcher.kernel.generics if len(each.values) == 1)
        generics = {each.name: Plain(each.values[0], type(each.values[0])) for each in fixed}
        try:
            named = call.placed(workspace) | generics
            return dispatcher.choose(dispatcher.bind((), named, is_plan=is_plan, gpu=binding.gpu))
        except LaunchError as error:
            raise LaunchError(f"at {call.step.place}: `{call.step.kernel}`: {error}") from None


def bind(op: Op, named: Mapping[str, Any]) -> Binding:
    """For NumPy arguments."""
    return op._dispatcher.bind(*describe_call((), named, 0, Loans()))


def gpu_seconds(op: Op, named: Mapping[str, Any], *, cold: bool = False) -> float:
    """The time that the GPU takes over a call on NumPy arrays, which do not change."""
    assert isinstance(op._device, CudaDevice)
    body, binding = op._choose(bind(op, named))
    shapes = op._results(binding) | {_WORKSPACE: ((op.plan(**named).workspace_bytes,), "u8")}
    made = {name: allocator((), None)(*each) for name, each in shapes.items()}
    described = describe_call((), made, 0, Loans())[1]
    arrays = binding.arrays | {name: x for name, x in described.items() if isinstance(x, Array)}
    launches = functools.partial(op._launches, body, binding)
    return op._device.sequence_seconds(arrays, launches, binding.gpu, cold)


def named_results(spec: Signature, returned: Any) -> dict[str, Any]:
    """What a call has returned, by the names in the manifest."""
    if not isinstance(spec, OpSpec) or returned is None:
        return {}
    values = returned if isinstance(returned, tuple) else (returned,)
    return {result.name: value for result, value in zip(spec.results, values, strict=True)}
