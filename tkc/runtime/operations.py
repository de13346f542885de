"""Call an op: choose its body, allocate, check every launch, and only then make them.

As for a kernel, that long way names any mistake, and stubs make it rare: one for each form of call
on PyTorch tensors, and one for each body, which serves any arrays that need no copy.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tkc.artifact.manifest import KernelSpec, OpSpec, Signature
from tkc.runtime.allocation import allocator
from tkc.runtime.arrays import are_for_jax, current_streams, describe, describe_call, stream_handle
from tkc.runtime.autograd import note_writes
from tkc.runtime.binding import Binding, match_arguments, parse_grid, refusal
from tkc.runtime.device import Array, Device
from tkc.runtime.gpu_device import GpuDevice, driver_of
from tkc.runtime.loans import Loans
from tkc.runtime.sequencer import WORKSPACE, OpPlan, Sequencer
from tkc.runtime.stub.code import Stub
from tkc.runtime.stub.ops import op_stub
from tkc.runtime.stub.tensors import form_of
from tkc.support.errors import LaunchError


class Op:
    """One op on one device. Any number of threads may call it at once."""

    def __init__(
        self, spec: OpSpec, callees: Mapping[str, KernelSpec], device: Device, overlap: bool
    ) -> None:
        self.spec = spec
        self.__doc__ = spec.doc
        self.sequencer = Sequencer(spec, callees, device, overlap)
        self._driver = driver_of(device)
        self._forms: set[tuple[object, ...]] = set()
        self._stubs: list[Stub] = []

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
                return self._call_in_jax(given, stream, grid)
            return self._call(args, named, stream, grid)
        except LaunchError as error:
            raise refusal(self.spec, error) from None

    def plan(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> OpPlan:
        """What the same call would do. Nothing is allocated."""
        try:
            handle = 0 if stream is None else stream_handle(stream)
            described = describe_call(args, named, handle, Loans(self._driver))
            binding = self.sequencer.dispatcher.bind(*described, parse_grid(grid))
            return self.sequencer.plan(*self.sequencer.choose(binding))
        except LaunchError as error:
            raise refusal(self.spec, error) from None

    def _call(self, args: Sequence[Any], named: Mapping[str, Any], stream: Any, grid: Any) -> Any:
        if stream is not None:
            handle, loans = stream_handle(stream), Loans(self._driver)
        else:
            own = current_streams((*args, *named.values()))
            handle, loans = own[0] if own else 0, Loans(self._driver, own)
        sequencer, described = self.sequencer, describe_call(args, named, handle, loans)
        form = sequencer.dispatcher.bind(*described, parse_grid(grid))
        body, binding = sequencer.choose(form)
        passed = match_arguments(self.spec, args, named)
        allocate = allocator([(passed[name], x) for name, x in binding.arrays.items()], handle)
        results = {name: allocate(*each) for name, each in sequencer.results(binding).items()}
        made = {name: _described(result) for name, result in results.items()}
        workspaces = []  # which live until the launches are queued

        def workspace(size: int) -> Array:
            workspaces.append(allocate((size,), "u8"))
            return _described(workspaces[-1])

        run = sequencer.prepare(body, binding, made, workspace)
        if any(array.framework == "PyTorch" for array in binding.arrays.values()):
            note_writes(self.spec, args, named, results)
        if binding.gpu is None:
            run(handle)
        else:
            self._learn(args, named, form)
            loans.run(run, binding.gpu, handle, may_wait=stream is None)
        return returned(list(results.values()))

    def _call_in_jax(self, given: Mapping[str, Any], stream: Any, grid: Any) -> Any:
        from tkc.runtime.xla.calls import trace

        if stream is not None or grid is not None:
            raise LaunchError("on JAX's arrays it takes neither `stream=` nor `grid=`")
        return returned(trace(self.sequencer, given))

    def _learn(self, args: Sequence[Any], named: Mapping[str, Any], binding: Binding) -> None:
        form = form_of(args, named, binding)
        if form is not None and form not in self._forms:
            self._forms.add(form)
            self._stubs.append(op_stub(self.sequencer, args, named, binding))


def returned(results: Sequence[Any]) -> Any:
    """As a call gives them: the only one, a tuple of them, or None."""
    return results[0] if len(results) == 1 else tuple(results) or None


def _described(made: Any) -> Array:
    """An array that was just allocated, which a mode of its framework may have made fake."""
    array = describe(made, 0)
    if not isinstance(array, Array):
        raise LaunchError("it must allocate, but its framework gave an array with no memory")
    return array


def bind(op: Op, named: Mapping[str, Any]) -> Binding:
    """For NumPy arguments."""
    return op.sequencer.dispatcher.bind(*describe_call((), named, 0, Loans()))


def gpu_seconds(op: Op, named: Mapping[str, Any], *, cold: bool = False) -> float:
    """The time that the GPU takes over a call on NumPy arrays, which do not change."""
    sequencer, allocate = op.sequencer, allocator((), 0)
    assert isinstance(sequencer.device, GpuDevice)
    body, binding = sequencer.choose(bind(op, named))
    made = {name: allocate(*each) for name, each in sequencer.results(binding).items()}
    made[WORKSPACE] = allocate((sequencer.plan(body, binding).workspace_bytes,), "u8")
    arrays = binding.arrays | {name: _described(each) for name, each in made.items()}
    launches = functools.partial(sequencer.launches, body, binding)
    return sequencer.device.sequence_seconds(arrays, launches, binding.gpu, cold)


def named_results(spec: Signature, found: Any) -> dict[str, Any]:
    """What a call has returned, by the names in the manifest."""
    if not isinstance(spec, OpSpec) or found is None:
        return {}
    values = found if isinstance(found, tuple) else (found,)
    return {result.name: value for result, value in zip(spec.results, values, strict=True)}
