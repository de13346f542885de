"""From the descriptions of an op's arguments to its launches, whoever allocates its memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import size_evaluator
from tkc.artifact.manifest import Body, KernelSpec, OpSpec, Setting
from tkc.runtime.binding import Binding
from tkc.runtime.device import Array, Device, Launch, PackingDevice, dense_strides
from tkc.runtime.dispatch import Dispatcher, Plan
from tkc.runtime.expansion import Expanded, Expansion, expander
from tkc.runtime.stub.bodies import BodyStub
from tkc.support.errors import LaunchError
from tkc.support.records import record

WORKSPACE = "(workspace)"  # no parameter can have this name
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


class Sequencer:
    """For one op on one device. Its methods raise `LaunchError` to refuse a call."""

    def __init__(
        self, spec: OpSpec, callees: Mapping[str, KernelSpec], device: Device, overlap: bool
    ) -> None:
        self.spec, self.device, self._overlap = spec, device, overlap
        self.queuer = functools.cache(lambda gpu: cast(PackingDevice, device).queuer(gpu, overlap))
        self._callee = functools.cache(lambda name: Dispatcher(callees[name], device))
        self._expander = functools.cache(lambda index: expander(spec.entries[index].steps))
        self._body_stubs: dict[tuple[object, ...], BodyStub] = {}

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(self.spec, self.device)

    def choose(self, binding: Binding) -> tuple[Body, Binding]:
        """The body, and the binding with its constants, which the other methods take."""
        chosen: tuple[Body, Binding] = self.dispatcher.choose(binding)
        return chosen

    def results(self, binding: Binding) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and the element type of each."""
        found = {}
        for result in self.spec.results:
            shape = tuple(size_evaluator(extent)(binding.scope) for extent in result.extents)
            if min(shape) < 0:
                raise LaunchError(f"`{result.name}` cannot have the shape {list(shape)}")
            found[result.name] = shape, str(binding.generics.get(result.type, result.type))
        return found

    def planned_argument(self, position: int, shape: tuple[int, ...], element: str) -> Array:
        """A dense and aligned argument that has no memory yet, and so is only for a plan."""
        number = 2 + len(self.spec.results) + position
        return _planned(number, shape, element, self.device.current_gpu())

    def plan(self, body: Body, binding: Binding) -> OpPlan:
        made = {
            name: _planned(number, *kind, binding.gpu)
            for number, (name, kind) in enumerate(self.results(binding).items(), 2)
        }
        expansion = self._expand(body, binding, made)
        launches = tuple(
            PlannedLaunch(
                x.step.kernel, x.step.place, self._dispatch(x, _PLANNED_ADDRESS, binding, True)
            )
            for x in expansion.calls
        )
        results = tuple(array.shape for array in made.values())
        return OpPlan(dict(body.constants), results, expansion.workspace_bytes, launches)

    def prepare(
        self,
        body: Body,
        binding: Binding,
        results: Mapping[str, Array],
        workspace: Callable[[int], Array],
    ) -> Callable[[int], None]:
        """Check every launch, and give a function that makes them on a stream.

        `workspace` gives one of at least so many bytes.
        """
        arrays = {**binding.arrays, **results}
        if self.device.packs_for(arrays.values()):
            stub = self.body_stub(body, binding)
            if calls := stub.calls(binding, results):
                address = 0
                if calls.workspace_bytes:
                    arrays[WORKSPACE] = workspace(calls.workspace_bytes)
                    address = arrays[WORKSPACE].address
                addresses = address, *(arrays[name].address for name in stub.allocations)
                is_in_place = self.device.packs_for(arrays.values())  # the workspace too
                if is_in_place and (launches := calls.launches(addresses)) is not None:
                    return functools.partial(self.queuer(binding.gpu), launches)
        if size := self._expand(body, binding, results).workspace_bytes:
            arrays[WORKSPACE] = arrays.get(WORKSPACE) or workspace(size)
        return self.device.prepare_sequence(
            arrays,
            [p for p in (*self.spec.params, *self.spec.results) if p.written],
            functools.partial(self.launches, body, binding),
            binding.gpu,
        )

    def body_stub(self, body: Body, binding: Binding) -> BodyStub:
        key = id(body), binding.gpu, *binding.arrays
        if key not in self._body_stubs:
            self._body_stubs[key] = BodyStub(self.spec, body, binding, self._callee)
        return self._body_stubs[key]

    def launches(self, body: Body, binding: Binding, arrays: Mapping[str, Array]) -> list[Launch]:
        """Those of the call, the long way, if its arrays are these."""
        workspace = arrays[WORKSPACE].address if WORKSPACE in arrays else host.ALIGNMENT
        launches: list[Launch] = []
        expansion = self._expand(body, binding, arrays)
        may_overlap = self._overlap and expansion.may_overlap
        for call in expansion.calls:
            if launch := self._dispatch(call, workspace, binding, False):
                # The first comes after the caller's own work in the ordinary way.
                overlaps = may_overlap and launch.entry.overlaps and bool(launches)
                origin = f"`{self.spec.name}` at {call.step.place}: `{call.step.kernel}`"
                launches.append(replace(launch, overlaps=overlaps, origin=origin))
        return launches

    def _expand(self, body: Body, binding: Binding, arrays: Mapping[str, Array]) -> Expansion:
        expansion = Expansion(binding.scope, {**binding.arrays, **arrays}, binding.gpu)
        self._expander([each is body for each in self.spec.entries].index(True))(expansion)
        return expansion

    def _dispatch(self, call: Expanded, workspace: int, binding: Binding, is_plan: bool) -> Any:
        dispatcher = self._callee(call.step.callee)
        try:
            bound = dispatcher.bind_callee(call.placed(workspace), binding.gpu, is_plan=is_plan)
            return dispatcher.choose(bound)
        except LaunchError as error:
            raise LaunchError(f"at {call.step.place}: `{call.step.kernel}`: {error}") from None


def _planned(number: int, shape: tuple[int, ...], element: str, gpu: int | None) -> Array:
    return Array(element, shape, dense_strides(shape), number * _PLANNED_ADDRESS, gpu, True)
