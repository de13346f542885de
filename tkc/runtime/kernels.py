"""The objects that a caller holds: `kernels.matmul(a, b, c)`.

A call is described, bound, dispatched and prepared. That long way takes any array and names any
mistake. Two things make it rare: a call on PyTorch tensors leaves a launch stub for all calls of
its form, and any other prepared launch is remembered, in case the very same call comes again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tkc.artifact.manifest import KernelSpec, OpSpec
from tkc.runtime.arrays import current_streams, describe_call, stream_handle
from tkc.runtime.autograd import note_writes
from tkc.runtime.binding import Binding, parse_grid, refusal
from tkc.runtime.device import Device
from tkc.runtime.dispatch import Dispatcher, Plan
from tkc.runtime.gpu_device import GpuDevice, driver_of
from tkc.runtime.loans import Loans
from tkc.runtime.stub.code import Stub
from tkc.runtime.stub.kernels import kernel_stub
from tkc.runtime.stub.tensors import form_of
from tkc.support.errors import LaunchError

_REMEMBERED_LAUNCHES = 2048


class _Prepared(NamedTuple):
    run: Callable[[int], None]
    gpu: int | None
    writes_tensors: bool  # of PyTorch


class Kernel:
    """One kernel on one device. Any number of threads may call it at once."""

    def __init__(self, spec: KernelSpec, device: Device) -> None:
        self.spec = spec
        self.__doc__ = spec.doc
        self._device, self._driver = device, driver_of(device)
        self._prepared: dict[tuple[object, ...], _Prepared] = {}
        self._forms: set[tuple[object, ...]] = set()
        self._stubs: list[Stub] = []

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self.spec, self._device)

    def __repr__(self) -> str:
        return f"<kernel {self.spec.name}({', '.join(p.name for p in self.spec.params)})>"

    def __call__(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> None:
        """Check the arguments and launch. On GPU arrays it returns without waiting."""
        for stub in self._stubs:
            if stub(args, named, stream, grid):
                return
        try:
            if stream is not None:
                handle, loans = stream_handle(stream), Loans(self._driver)
            else:
                own = current_streams((*args, *named.values()) if named else args)
                handle, loans = own[0] if own else 0, Loans(self._driver, own)
            described, keywords = describe_call(args, named, handle, loans)
            extents = parse_grid(grid)
            key = (extents, *described, *keywords.items())
            if (prepared := self._prepared.get(key)) is None:
                binding = self._dispatcher.bind(described, keywords, extents)
                prepared = self._prepare(key, binding)
                self._learn(args, named, binding)
            if prepared.writes_tensors:
                note_writes(self.spec, args, named)
        except LaunchError as error:
            raise refusal(self.spec, error) from None
        if prepared.gpu is None:
            prepared.run(handle)
        else:
            loans.run(prepared.run, prepared.gpu, handle, may_wait=stream is None)

    def plan(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> Plan:
        """What the same call would launch. Workspaces may be left out, or be None."""
        try:
            handle = 0 if stream is None else stream_handle(stream)
            described = describe_call(args, named, handle, Loans(self._driver))
            binding = self._dispatcher.bind(*described, parse_grid(grid), is_plan=True)
            plan: Plan = self._dispatcher.choose(binding)
            return plan
        except LaunchError as error:
            raise refusal(self.spec, error) from None

    def _learn(self, args: Sequence[Any], named: Mapping[str, Any], binding: Binding) -> None:
        form = form_of(args, named, binding)
        if form is not None and form not in self._forms:
            self._forms.add(form)
            self._stubs.append(kernel_stub(self._dispatcher, args, named, binding))

    def _prepare(self, key: tuple[object, ...], binding: Binding) -> _Prepared:
        gpu, launch = binding.gpu, self._dispatcher.choose(binding)
        run = _nothing if launch is None else self._device.prepare(launch, gpu)
        written = (binding.arrays.get(p.name) for p in self.spec.params if p.written)
        prepared = _Prepared(run, gpu, any(x and x.framework == "PyTorch" for x in written))
        # With no array on a GPU the launch goes to the current one, which the key does not hold.
        if gpu is None or any(array.gpu is not None for array in binding.arrays.values()):
            if len(self._prepared) >= _REMEMBERED_LAUNCHES:
                self._prepared.clear()
            self._prepared[key] = prepared
        return prepared


def bind(kernel: Kernel, named: Mapping[str, Any], grid: Any, loans: Loans) -> Binding:
    return kernel._dispatcher.bind(*describe_call((), named, 0, loans), parse_grid(grid))


def gpu_seconds(
    kernel: Kernel, named: Mapping[str, Any], grid: Any, *, cold: bool = False
) -> float:
    """The time that the GPU takes over a call, with warm or `cold` caches.

    NumPy arguments do not change.
    """
    assert isinstance(kernel._device, GpuDevice)
    loans = Loans(kernel._driver)  # which last until the timing has waited for the GPU
    binding = bind(kernel, named, grid, loans)
    launch = kernel._dispatcher.choose(binding)
    return 0.0 if launch is None else kernel._device.seconds(launch, binding.gpu, cold)


def _nothing(stream: int) -> None:
    """The launch of an empty grid."""


class Kernels:
    """The kernels and ops of one file, as attributes and by name. Iterating gives the names.

    It has no other attribute, so that a kernel may have any name.
    """

    def __init__(
        self,
        specs: Iterable[KernelSpec],
        device: Device,
        ops: Sequence[OpSpec] = (),
        callees: Iterable[KernelSpec] = (),
        overlap: bool = True,
    ) -> None:
        vars(self).update({spec.name: Kernel(spec, device) for spec in specs})
        if ops:
            from tkc.runtime.operations import Op

            by_name = {spec.name: spec for spec in callees}
            vars(self).update({spec.name: Op(spec, by_name, device, overlap) for spec in ops})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_unknown(name, self))

    def __getitem__(self, name: str) -> Any:
        if name not in vars(self):
            raise KeyError(_unknown(name, self))
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"<kernels {', '.join(self)}>"


def _unknown(name: str, kernels: Kernels) -> str:
    return f"there is no kernel `{name}`; the kernels are {', '.join(kernels) or 'none'}"
