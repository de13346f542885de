"""The objects that a caller holds: `kernels.matmul(a, b, c)`.

A call is described, bound, dispatched and prepared. The last three depend only on the
descriptions, and a model repeats the same few calls (its allocator hands the same addresses out
again), so each kernel remembers its prepared launches. A repeated call costs one description of
each argument, one look-up and the driver's own time.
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

_REMEMBERED_LAUNCHES = 2048


class Kernel:
    """One kernel on one device. Any number of threads may call it at once."""

    def __init__(self, spec: KernelSpec, device: Device) -> None:
        self.spec = spec
        self.__doc__ = spec.doc
        self._dispatcher = Dispatcher(spec, device)
        self._prepared: dict[tuple[object, ...], Callable[[int], None]] = {}

    def __repr__(self) -> str:
        return f"<kernel {self.spec.name}({', '.join(p.name for p in self.spec.params)})>"

    def __call__(self, /, *args: Any, stream: Any = None, grid: Any = None, **named: Any) -> None:
        """Check the arguments and launch. On GPU arrays it returns without waiting."""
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
            run = self._prepared.get(key) or self._prepare(key, described, keywords, extents)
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

    def _prepare(
        self,
        key: tuple[object, ...],
        args: Sequence[Description],
        named: Mapping[str, Description],
        grid: Grid | None,
    ) -> Callable[[int], None]:
        binding = self._dispatcher.signature.bind(args, named)
        gpu = self._dispatcher.place(binding)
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


def gpu_seconds(kernel: Kernel, named: Mapping[str, Any], grid: Any) -> float:
    """The mean time that the GPU takes over a call. NumPy arguments do not change."""
    dispatcher = kernel._dispatcher
    assert isinstance(dispatcher.device, CudaDevice)
    binding = kernel._bind((), named, stream=None, planning=False)
    gpu = dispatcher.place(binding)
    launch = dispatcher.launch(binding, parse_grid(grid), gpu)
    return 0.0 if launch is None else dispatcher.device.seconds(launch, gpu)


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
