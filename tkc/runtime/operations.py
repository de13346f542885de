"""Call an op: choose its body, allocate, check every launch, and only then make them.

As for a kernel, that long way names any mistake, and stubs make it rare: one for each form of call
on PyTorch tensors, and one for each body, which serves any arrays on a GPU.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import size_evaluator
from tkc.artifact.manifest import Body, KernelSpec, OpSpec, Setting, Signature
from tkc.runtime.allocation import allocator
from tkc.runtime.arrays import Description, are_for_jax, current_streams, describe, stream_handle
from tkc.runtime.autograd import note_writes
from tkc.runtime.binding import Binding, match_arguments, parse_grid
from tkc.runtime.cuda import CudaDevice
from tkc.runtime.device import Array, Device, Launch, dense_strides
from tkc.runtime.dispatch import Dispatcher, Plan
from tkc.runtime.driver import open_driver
from tkc.runtime.expansion import Expanded, Expansion, expander
from tkc.runtime.graphs import Graphs
from tkc.runtime.kernels import describe_call, refusal
from tkc.runtime.loans import Loans
from tkc.runtime.stub.bodies import BodyStub
from tkc.runtime.stub.code import Stub
from tkc.runtime.stub.ops import op_stub
from tkc.runtime.stub.tensors import form_of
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
        self._graphs = functools.cache(lambda gpu: Graphs(open_driver().gpu(gpu), overlap))
        self._body_stubs: dict[tuple[object, ...], BodyStub] = {}
        self._forms: set[tuple[object, ...]] = set()
        self._stubs: list[Stub] = []

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self.spec, self._device)

    def __repr__(self) -> str:
        return f"<op {self.spec.name}({', '.join(p.name for p in self.spec.params)})>"

    def __call__(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> Any:
        """Give its result, a tuple of them, or None. On GPU arrays it returns without waiting."""
        for stub in self._stubs:
            if found := stub(args, named, stream, grid):
                return found[0]
        try:
            given = match_arguments(self.spec, args, named)
            writes = any(p.written and given.get(p.name) is not None for p in self.spec.params)
            if not writes and are_for_jax(given.values()):
                from tkc.runtime.xla.calls import call_directly

                return call_directly(self, given, stream, grid)
            return self._call(args, named, stream, grid)
        except LaunchError as error:
            raise refusal(self.spec, error) from None

    def plan(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> OpPlan:
        """What the same call would do. Nothing is allocated."""
        try:
            handle = 0 if stream is None else stream_handle(stream)
            described = describe_call(args, named, handle, Loans())
            return self._plan(*self._choose(self._dispatcher.bind(*described, parse_grid(grid))))
        except LaunchError as error:
            raise refusal(self.spec, error) from None

    def _call(self, args: Sequence[Any], named: Mapping[str, Any], stream: Any, grid: Any) -> Any:
        if stream is not None:
            handle, loans = stream_handle(stream), Loans()
        else:
            own = current_streams((*args, *named.values()))
            handle, loans = own[0] if own else 0, Loans(own)
        form = self._dispatcher.bind(*describe_call(args, named, handle, loans), parse_grid(grid))
        body, binding = self._choose(form)
        passed = match_arguments(self.spec, args, named)
        allocate = allocator([(passed[name], x) for name, x in binding.arrays.items()], handle)
        results = {name: allocate(*each) for name, each in self._results(binding).items()}
        made = {name: _described(result) for name, result in results.items()}
        workspaces = []  # which live until the launches are queued

        def workspace(size: int) -> Array:
            workspaces.append(allocate((size,), "u8"))
            return _described(workspaces[-1])

        run = self._prepare(body, binding, made, workspace)
        if any(array.framework == "PyTorch" for array in binding.arrays.values()):
            note_writes(self.spec, args, named, results)
        if binding.gpu is None:
            run(handle)
        else:
            self._learn(args, named, form)
            loans.run(run, binding.gpu, handle, may_wait=stream is None)
        return returned(list(results.values()))

    def _prepare(
        self,
        body: Body,
        binding: Binding,
        results: Mapping[str, Array],
        workspace: Callable[[int], Array],
    ) -> Callable[[int], None]:
        """Check every launch, and give a function that makes them on a stream."""
        arrays = {**binding.arrays, **results}
        if binding.gpu is not None and all(array.gpu is not None for array in arrays.values()):
            stub = self._body_stub(body, binding)
            if calls := stub.calls(binding, results):
                address = workspace(calls.workspace_bytes).address if calls.workspace_bytes else 0
                addresses = address, *(arrays[name].address for name in stub.allocations)
                if (launches := calls.launches(addresses)) is not None:
                    return functools.partial(self._graphs(binding.gpu).launch, launches)
        if size := self._expand(body, binding, results).workspace_bytes:
            arrays[_WORKSPACE] = workspace(size)
        return self._device.prepare_sequence(
            arrays,
            [p for p in (*self.spec.params, *self.spec.results) if p.written],
            functools.partial(self._launches, body, binding),
            binding.gpu,
        )

    def _plan(self, body: Body, binding: Binding) -> OpPlan:
        shapes = self._results(binding)
        made = {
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
        results = tuple(shape for shape, _ in shapes.values())
        return OpPlan(dict(body.constants), results, expansion.workspace_bytes, launches)

    def _learn(self, args: Sequence[Any], named: Mapping[str, Any], binding: Binding) -> None:
        form = form_of(args, named, binding)
        if form is not None and form not in self._forms:
            self._forms.add(form)
            graphs = self._graphs(binding.gpu)
            stub = op_stub(self._dispatcher, args, named, binding, self._body_stub, graphs)
            self._stubs.append(stub)

    def _body_stub(self, body: Body, binding: Binding) -> BodyStub:
        key = id(body), binding.gpu, *binding.arrays
        if key not in self._body_stubs:
            self._body_stubs[key] = BodyStub(self.spec, body, binding, self._callee)
        return self._body_stubs[key]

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
        try:
            bound = dispatcher.bind_callee(call.placed(workspace), binding.gpu, is_plan=is_plan)
            return dispatcher.choose(bound)
        except LaunchError as error:
            raise LaunchError(f"at {call.step.place}: `{call.step.kernel}`: {error}") from None


def returned(results: Sequence[Any]) -> Any:
    """As a call gives them: the only one, a tuple of them, or None."""
    return results[0] if len(results) == 1 else tuple(results) or None


def planned_array(op: Op, position: int, element: str, shape: tuple[int, ...]) -> Array:
    """A dense and aligned argument that has no memory yet, and so is only for a plan."""
    address = (2 + len(op.spec.results) + position) * _PLANNED_ADDRESS
    return Array(element, shape, dense_strides(shape), address, op._device.current_gpu(), True)


def plan_described(op: Op, named: Mapping[str, Description]) -> tuple[Binding, OpPlan]:
    body, binding = op._choose(op._dispatcher.bind((), named))
    return binding, op._plan(body, binding)


def launch_described(
    op: Op, named: Mapping[str, Description], results: Sequence[Array], room: Array, stream: int
) -> None:
    """Launch into memory that the caller has allocated from a plan. `room` is the workspace."""
    body, binding = op._choose(op._dispatcher.bind((), named))
    shapes = op._results(binding)
    if list(shapes.values()) != [(array.shape, array.element) for array in results]:
        raise LaunchError("its results are not those that were planned")

    def workspace(size: int) -> Array:
        if size > room.shape[0]:
            raise LaunchError(f"it needs a workspace of {size} bytes, more than was planned")
        return room

    op._prepare(body, binding, dict(zip(shapes, results, strict=True)), workspace)(stream)


def _described(made: Any) -> Array:
    """An array that was just allocated, which a mode of its framework may have made fake."""
    array = describe(made, 0)
    if not isinstance(array, Array):
        raise LaunchError("it must allocate, but its framework gave an array with no memory")
    return array


def bind(op: Op, named: Mapping[str, Any]) -> Binding:
    """For NumPy arguments."""
    return op._dispatcher.bind(*describe_call((), named, 0, Loans()))


def gpu_seconds(op: Op, named: Mapping[str, Any], *, cold: bool = False) -> float:
    """The time that the GPU takes over a call on NumPy arrays, which do not change."""
    assert isinstance(op._device, CudaDevice)
    body, binding = op._choose(bind(op, named))
    shapes = op._results(binding) | {_WORKSPACE: ((op.plan(**named).workspace_bytes,), "u8")}
    made = {name: allocator((), 0)(*each) for name, each in shapes.items()}
    described = describe_call((), made, 0, Loans())[1]
    arrays = binding.arrays | {name: x for name, x in described.items() if isinstance(x, Array)}
    launches = functools.partial(op._launches, body, binding)
    return op._device.sequence_seconds(arrays, launches, binding.gpu, cold)


def named_results(spec: Signature, found: Any) -> dict[str, Any]:
    """What a call has returned, by the names in the manifest."""
    if not isinstance(spec, OpSpec) or found is None:
        return {}
    values = found if isinstance(found, tuple) else (found,)
    return {result.name: value for result, value in zip(spec.results, values, strict=True)}
