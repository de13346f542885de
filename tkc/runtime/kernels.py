"""The objects that a caller holds: `kernels.matmul(a, b, c)`.

A call is described, bound, dispatched and prepared. That long way takes any array and names any
mistake. Two things make it rare: a call on PyTorch tensors leaves a `shortcut` for all calls of
its form, and any other prepared launch is remembered, in case the very same call comes again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tkc.artifact.manifest import KernelSpec
from tkc.errors import LaunchError
from tkc.runtime import dlpack
from tkc.runtime.arrays import Description, current_stream, describe, stream_handle
from tkc.runtime.binding import Binding
from tkc.runtime.cuda import CudaDevice
from tkc.runtime.device import Array, Device
from tkc.runtime.dispatch import Dispatcher, Grid, Plan, parse_grid
from tkc.runtime.driver import open_driver
from tkc.runtime.shortcut import Shortcut, form_of, make_shortcut

_REMEMBERED_LAUNCHES = 2048


class Kernel:
    """One kernel on one device. Any number of threads may call it at once."""

    def __init__(self, spec: KernelSpec, device: Device) -> None:
        self.spec = spec
        self.__doc__ = spec.doc
        self._dispatcher = Dispatcher(spec, device)
        self._prepared: dict[tuple[object, ...], Callable[[int], None]] = {}
        self._forms: set[tuple[object, ...]] = set()
        self._shortcuts: list[Shortcut] = []

    def __repr__(self) -> str:
        return f"<kernel {self.spec.name}({', '.join(p.name for p in self.spec.params)})>"

    def __call__(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> None:
        """Check the arguments and launch. On GPU arrays it returns without waiting."""
        for shortcut in self._shortcuts:
            if shortcut(args, named, stream, grid):
                return
        try:
            if stream is not None:
                chosen: int | None = stream_handle(stream)
            else:
                chosen = current_stream((*args, *named.values()) if named else args)
            handle = chosen or 0
            described = [describe(value, handle) for value in args]
            keywords = {name: describe(value, handle) for name, value in named.items()}
            extents = parse_grid(grid)
            key = (extents, *described, *keywords.items())
            if (run := self._prepared.get(key)) is None:
                binding = self._dispatcher.signature.bind(described, keywords)
                gpu = self._dispatcher.place(binding)
                run = self._prepare(key, binding, extents, gpu)
                if gpu is not None:
                    self._learn(args, named, binding, gpu)
        except LaunchError as error:
            raise self._named(error) from None
        run(handle)
        if chosen is None:
            _wait_for_foreign_arrays([*described, *keywords.values()])

    def plan(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> Plan:
        """What the same call would launch. Workspaces may be left out, or be None."""
        try:
            binding = self._bind(args, named, stream, planning=True)
            return self._dispatcher.plan(binding, parse_grid(grid), self._dispatcher.place(binding))
        except LaunchError as error:
            raise self._named(error) from None

    def _bind(
        self, args: Sequence[Any], named: Mapping[str, Any], stream: Any, planning: bool
    ) -> Binding:
        handle = 0 if stream is None else stream_handle(stream)
        return self._dispatcher.signature.bind(
            [describe(value, handle) for value in args],
            {name: describe(value, handle) for name, value in named.items()},
            planning,
        )

    def _learn(
        self, args: Sequence[Any], named: Mapping[str, Any], binding: Binding, gpu: int
    ) -> None:
        form = form_of(args, named, binding, gpu)
        if form is not None and form not in self._forms:
            self._forms.add(form)
            self._shortcuts.append(make_shortcut(self._dispatcher, args, named, binding, gpu))

    def _prepare(
        self, key: tuple[object, ...], binding: Binding, grid: Grid | None, gpu: int | None
    ) -> Callable[[int], None]:
        launch = self._dispatcher.launch(binding, grid, gpu)
        run = _nothing if launch is None else self._dispatcher.device.prepare(launch, gpu)
        # With no array on a GPU the launch goes to the current one, which the key does not hold.
        if any(array.gpu is not None for array in binding.arrays.values()):
            if len(self._prepared) >= _REMEMBERED_LAUNCHES:
                self._prepared.clear()
            self._prepared[key] = run
        return run

    def _named(self, error: LaunchError) -> LaunchError:
        return LaunchError(f"cannot launch `{self.spec.name}`: {error}")


def gpu_seconds(
    kernel: Kernel, named: Mapping[str, Any], grid: Any, *, cold: bool = False
) -> float:
    """The time that the GPU takes over a call, with warm or `cold` caches.

    NumPy arguments do not change.
    """
    dispatcher = kernel._dispatcher
    assert isinstance(dispatcher.device, CudaDevice)
    binding = kernel._bind((), named, stream=None, planning=False)
    gpu = dispatcher.place(binding)
    launch = dispatcher.launch(binding, parse_grid(grid), gpu)
    return 0.0 if launch is None else dispatcher.device.seconds(launch, gpu, cold)


def _nothing(stream: int) -> None:
    """The launch of an empty grid."""


def _wait_for_foreign_arrays(values: Iterable[Description]) -> None:
    """DLPack orders the launch after the array's framework, but not the framework after it."""
    for value in values:
        if (
            isinstance(value, Array)
            and value.framework == dlpack.FRAMEWORK
            and value.gpu is not None
        ):
            open_driver().gpu(value.gpu).synchronize(0)
            return


class Kernels:
    """The kernels of one file, as attributes and by name. Iterating gives the names.

    It has no other attribute, so that a kernel may have any name.
    """

    def __init__(self, specs: Iterable[KernelSpec], device: Device) -> None:
        vars(self).update({spec.name: Kernel(spec, device) for spec in specs})

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(_unknown(name, self))

    def __getitem__(self, name: str) -> Kernel:
        if name not in vars(self):
            raise KeyError(_unknown(name, self))
        kernel: Kernel = vars(self)[name]
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"<kernels {', '.join(self)}>"


def _unknown(name: str, kernels: Kernels) -> str:
    return f"there is no kernel `{name}`; the kernels are {', '.join(kernels) or 'none'}"
