"""What the launcher asks of a device.

The GPU, the simulator and the interpreter stand behind one launcher, so they admit the same
arguments and choose the same entries. A device sees only a `Launch` that has passed every check.

A device that runs on the CPU subclasses `HostDevice`, and is then ready to be called:

    kernels = Kernels(specs, MyDevice("sm_80")) # from tkc.runtime.kernels
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tkc.artifact.expressions import Scope, evaluator
from tkc.artifact.manifest import ELEMENT_BYTES, Entry, KernelSpec, Parameter, TensorMap
from tkc.runtime.elements import pack
from tkc.support.errors import KernelFault, LocatedFault
from tkc.support.records import record
from tkc.support.targets import Vendor

if TYPE_CHECKING:
    from tkc.host_memory import Span

Grid = tuple[int, int, int]


class Array(NamedTuple):
    """An array of any framework, as the launcher sees it."""

    element: str  # such as "f16"
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    address: int  # of the element at index 0
    gpu: int | None  # the ordinal of the GPU that holds it; None for host memory
    writable: bool
    framework: str = "NumPy"  # or the protocol that it came through
    vendor: Vendor | None = None  # of that GPU, if the array is a caller's

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest. Strides may be negative."""
        if 0 in self.shape:
            return range(0)
        size = ELEMENT_BYTES[self.element]
        steps = [(n - 1) * step * size for n, step in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(step for step in steps if step < 0)
        return range(low, self.address + sum(step for step in steps if step > 0) + size)


def dense_strides(shape: tuple[int, ...], unit: int = 1) -> tuple[int, ...]:
    return tuple(unit * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class EncodedMap(NamedTuple):
    """A tensor map with its launch expressions worked out."""

    spec: TensorMap
    base: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]


def argument_evaluator(entry: Entry) -> Callable[[Scope], tuple[int | float | EncodedMap, ...]]:
    """A function from a scope to the value of each of `entry.args`."""
    parts = [
        _map_evaluator(x) if isinstance(x, TensorMap) else evaluator(x.value) for x in entry.args
    ]
    return lambda scope: tuple([part(scope) for part in parts])


def _map_evaluator(spec: TensorMap) -> Callable[[Scope], EncodedMap]:
    parts, rank = list(map(evaluator, spec.formulas)), len(spec.dims)

    def evaluate(scope: Scope) -> EncodedMap:
        base, *rest = [part(scope) for part in parts]
        return EncodedMap(spec, base, tuple(rest[:rank]), tuple(rest[rank:]))

    return evaluate


@record
class Limits:
    """What dispatch needs to know about one processor."""

    target: str  # the one whose entries run on it
    shared_bytes: int
    num_sms: int


@record
class Launch:
    """One call that passed every check. Its grid is not empty."""

    kernel: KernelSpec
    entry: Entry  # the very object in `kernel.entries`
    grid: Grid
    # One for each of `entry.args`. A float is already rounded, and a map is an `EncodedMap`.
    values: tuple[Any, ...]
    # By parameter name. Absent optionals and raw addresses are left out.
    arrays: Mapping[str, Array]
    # Each launch-expression leaf by its text, such as "M", "eps", "x.ptr" or "x.strides[0]".
    scope: Mapping[str, Any]
    overlaps: bool = False  # it may start before the launch before it has ended
    origin: str = ""  # in an op: its name, the line and the kernel

    def spans(self) -> list[Span]:
        """Its host memory. Only what the manifest calls written is copied back from a GPU."""
        from tkc.host_memory import Span

        written = {parameter.name for parameter in self.kernel.params if parameter.written}
        spans = {name: array.span for name, array in self.arrays.items()}
        return [Span(name, x.start, len(x), name in written) for name, x in spans.items() if x]

    def packed(self, encode: Callable[[EncodedMap], bytes]) -> list[bytes]:
        """The bytes of each parameter of the entry. Each device encodes tensor maps its own way."""
        pairs = zip(self.entry.args, self.values, strict=True)
        return [encode(x) if isinstance(x, EncodedMap) else pack(x, arg.type) for arg, x in pairs]


# An op's launches, given where its arrays are. It raises `LaunchError` if one is refused.
LaunchesOn = Callable[[Mapping[str, Array]], Sequence[Launch]]


class Device(Protocol):
    """`gpu` is the ordinal of the GPU that holds the arrays, or None for host memory."""

    def current_gpu(self) -> int | None:
        """Where a launch goes if none of its arrays is on a GPU. None: this is a CPU device."""

    def limits(self, gpu: int | None) -> Limits: ...

    def packs_for(self, arrays: Iterable[Array]) -> bool:
        """Whether it is a `PackingDevice` that works on these with no copy."""

    def prepare(self, launch: Launch, gpu: int | None) -> Callable[[int], None]:
        """A function that runs `launch` on the stream that it is given. It may be kept."""

    def prepare_sequence(
        self,
        arrays: Mapping[str, Array],
        written: Sequence[Parameter],
        launches: LaunchesOn,
        gpu: int | None,
    ) -> Callable[[int], None]:
        """Likewise for an op, whose launches reach only `arrays`."""


Packed = tuple[Any, bytes]  # a device's launcher, and a launch that lacks only its stream


class PackingDevice(Device, Protocol):
    """One whose launches stubs can pack."""

    def launcher(self, entry: Entry, codes: tuple[str, ...], gpu: Any) -> Any:
        """Its `pack` takes the grid, the block, the shared bytes, the stream, and the parameters,
        whose `struct` codes are `codes`."""

    def pack(self, launch: Launch, gpu: Any) -> Packed: ...

    def queuer(self, gpu: Any, overlap: bool) -> Callable[[Sequence[Packed], int], None]:
        """A function for one op, which makes its launches on a stream."""


class HostDevice(ABC):
    """A device that runs on the CPU, directly on the caller's arrays."""

    NUM_SMS = 4  # few, so that persistent kernels go round their loops on small inputs

    def __init__(self, target: str) -> None:
        self.target = target

    @abstractmethod
    def run(self, launch: Launch) -> None:
        """Run the whole grid. Every address in `launch` is a real one in this process."""

    def current_gpu(self) -> None:
        return None

    def limits(self, gpu: int | None) -> Limits:
        # The compiler has already refused entries that need more than their target has.
        return Limits(self.target, shared_bytes=1 << 30, num_sms=self.NUM_SMS)

    def packs_for(self, arrays: Iterable[Array]) -> bool:
        return False

    def prepare(self, launch: Launch, gpu: int | None) -> Callable[[int], None]:
        return lambda stream: self.run(launch)

    def prepare_sequence(
        self,
        arrays: Mapping[str, Array],
        written: Sequence[Parameter],
        launches: LaunchesOn,
        gpu: int | None,
    ) -> Callable[[int], None]:
        checked = launches(arrays)
        return lambda stream: self.run_sequence(checked)

    def run_sequence(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            with naming_origin(launch):
                self.run(launch)


@contextmanager
def naming_origin(launch: Launch) -> Iterator[None]:
    """Have a fault say which of an op's launches it is in."""
    try:
        yield
    except KernelFault as fault:
        lead = "note: " if isinstance(fault, LocatedFault) else "  "
        fault.args = (f"{fault}\n{lead}launched by {launch.origin}",)
        raise
