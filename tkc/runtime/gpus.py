"""What CUDA's driver and HIP's have in common, which is all but their names and a few calls.

Each call leaves the thread's current GPU as it found it.

A module is loaded once per GPU, by its contents, and stays until the process ends. Unloading is
never known to be safe: a captured graph may launch a function long after its `Kernels` has gone.

The calls that every launch makes go through `ctypes`, on memory that is laid out beforehand.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from tkc.artifact.manifest import TensorMap
from tkc.support.errors import DeviceError
from tkc.support.targets import Vendor

if TYPE_CHECKING:
    from concurrent.futures import Executor

LEGACY_STREAM = 1  # to both drivers, another name for the stream 0
MAP_BYTES = MAP_ALIGNMENT = 128
BLOCKING_EVENT, UNTIMED_EVENT = 1, 2  # flags, the same in both
# `CUlaunchConfig`: the grid, the block, the shared bytes, the stream, and no attributes.
_LAUNCH_CONFIGURATION = "<3I3II4xQ16x"
# Its last fields: the stream, the address of the attributes, and how many there are.
_STREAM_AND_ATTRIBUTES, STREAM_OFFSET = struct.Struct("<QQI"), 32
# A `CUlaunchAttribute` that sets `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
_OVERLAP = ctypes.create_string_buffer(struct.pack("<I4xi60x", 6, 1))
# With no argument types, `ctypes` passes each argument as the type that it has, which is quickest.
Untyped = ctypes.CFUNCTYPE(ctypes.c_int)
_Frame = tuple["ctypes.Array[ctypes.c_char]", Callable[[], int], int]
Packed = tuple["Launcher", bytes]  # a launch that lacks only its stream


class Calls(NamedTuple):
    """A driver's names for the functions that take the same arguments in both."""

    find_function: str
    allocate: str
    free: str
    upload: str
    download: str
    fill: str
    await_stream: str
    new_event: str
    record_event: str
    follow_event: str
    await_event: str
    destroy_event: str
    launch: str  # whose arguments do differ


class Driver(ABC):
    vendor: ClassVar[Vendor]
    calls: ClassVar[Calls]
    gpus: Sequence[Gpu]
    version: int

    @abstractmethod
    def call(self, function: str, *args: object) -> Any:
        """Call a function of the driver, and return its result if it has one."""

    @abstractmethod
    def stream(self, handle: int) -> int:
        """How the driver must be told of a stream, since the default one has two names."""

    @abstractmethod
    def current_gpu(self) -> int:
        """The ordinal of this thread's GPU."""

    @abstractmethod
    def gpu_of(self, address: int) -> int: ...

    @abstractmethod
    def is_capturing(self, stream: int) -> bool: ...

    @abstractmethod
    def exchange_capture_mode(self, mode: Any = None) -> Any:
        """Set this thread's, by default to the relaxed one, and give the one before."""

    def gpu(self, ordinal: int) -> Gpu:
        return self.gpus[ordinal]

    def attempt(self, function: str, *args: object) -> None:
        """For tidying up. After a fault that fails too, and would hide the fault."""
        with contextlib.suppress(DeviceError):
            self.call(function, *args)


class Gpu(ABC):
    arch: str  # such as "sm_90" or "gfx942"
    num_sms: int
    shared_bytes: int  # that one program may use
    can_overlap: bool  # whether a launch may start before the one before it has ended
    _cache_bytes: int

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.ordinal = driver, ordinal
        self._call, self._calls, self._stream = driver.call, driver.calls, driver.stream
        self._lock = threading.Lock()
        self._modules: dict[bytes, Any] = {}
        self.launcher = functools.cache(functools.partial(Launcher, self))
        self.encoder = functools.cache(self._encoder)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def current(self) -> contextlib.AbstractContextManager[None]:
        """Make it this thread's GPU for a while."""

    @abstractmethod
    def bind_launch(self, frame: Any, function: int, parameters: Any) -> Callable[[], int]:
        """A call that launches as `frame` then says, and gives the driver's status."""

    @abstractmethod
    def retry(self, function: str, status: int, call: Callable[[], int]) -> None:
        """`call` has failed. Repeat it if another GPU was current, or else raise."""

    @abstractmethod
    def _load(self, image: bytes) -> Any: ...

    @abstractmethod
    def _milliseconds(self, start: Any, end: Any) -> float:
        """Between two events that have happened."""

    def _encoder(self, spec: TensorMap) -> Callable[..., bytes]:
        """A function from the values of the map's `formulas` to its bytes."""
        raise DeviceError(f"the {self.name} takes no tensor maps")

    def function(self, image: bytes, symbol: str, shared_bytes: int) -> int:
        """The entry `symbol` of an image."""
        with self._lock, self.current():
            if image not in self._modules:
                self._modules[image] = self._load(image)
            return int(self._call(self._calls.find_function, self._modules[image], symbol.encode()))

    @contextlib.contextmanager
    def beside_captures(self) -> Iterator[None]:
        """As `current`, for calls that would by default break a graph that is being captured."""
        with self.current():
            mode = self.driver.exchange_capture_mode()
            try:
                yield
            finally:
                self.driver.exchange_capture_mode(mode)

    @contextlib.contextmanager
    def allocation(self, size: int) -> Iterator[int]:
        """`size` bytes on this GPU, aligned to 256."""
        with self.current():
            memory = self._call(self._calls.allocate, size)
            try:
                yield int(memory)
            finally:
                self.driver.attempt(self._calls.free, memory)

    def upload(self, target: int, source: int, size: int, stream: int) -> None:
        with self.current():
            self._call(self._calls.upload, target, source, size, self._stream(stream))

    def download(self, target: int, source: int, size: int, stream: int) -> None:
        with self.current():
            self._call(self._calls.download, target, source, size, self._stream(stream))
        self.synchronize(stream)

    def synchronize(self, stream: int) -> None:
        with self.current():
            self._call(self._calls.await_stream, self._stream(stream))

    def is_capturing(self, stream: int) -> bool:
        with self.current():
            return self.driver.is_capturing(stream)

    def order(self, first: int, *, then: int) -> None:
        """Make the stream `then` wait for what the stream `first` holds now. The host goes on."""
        with self._events(1, UNTIMED_EVENT) as (event,):
            self._record(event, first)
            self._call(self._calls.follow_event, self._stream(then), event, 0)

    def keep(self, owner: object, *, until: int) -> None:
        """Keep `owner` alive until what the stream holds now is done. The host goes on."""
        with self.current():
            event = self._call(self._calls.new_event, UNTIMED_EVENT | BLOCKING_EVENT)
            self._record(event, until)
        self._keeper.submit(self._outlast, event, owner)

    @functools.cached_property
    def _keeper(self) -> Executor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "tkc")

    def _outlast(self, event: Any, owner: object) -> None:
        with self.beside_captures():
            # A fault is reported to the launching thread.
            self.driver.attempt(self._calls.await_event, event)
            self.driver.attempt(self._calls.destroy_event, event)

    def seconds(self, run: Callable[[int], None], repeats: int, *, cold: bool = False) -> float:
        """The GPU's mean time for `run` back to back, or its median time with `cold` caches.

        Emptying the cache also keeps the GPU busy while the host launches, so that is not timed.
        """
        samples, launches = (repeats, 1) if cold else (1, repeats)
        size = 4 * self._cache_bytes
        scratch = self.allocation(size) if cold else contextlib.nullcontext()
        with scratch as scrub, self._events(2 * samples) as events:
            pairs = list(zip(events[::2], events[1::2], strict=True))
            for start, end in pairs:
                if cold:
                    self._call(self._calls.fill, scrub, 0, size, self._stream(0))
                self._record(start, 0)
                for _ in range(launches):
                    run(0)
                self._record(end, 0)
            return sorted(self._elapsed(*pair) for pair in pairs)[samples // 2] / launches

    @contextlib.contextmanager
    def _events(self, count: int, flags: int = 0) -> Iterator[list[Any]]:
        with self.current(), contextlib.ExitStack() as cleanup:
            events = []
            for _ in range(count):
                events.append(self._call(self._calls.new_event, flags))
                cleanup.callback(self.driver.attempt, self._calls.destroy_event, events[-1])
            yield events

    def _record(self, event: Any, stream: int) -> None:
        self._call(self._calls.record_event, event, self._stream(stream))

    def _elapsed(self, start: Any, end: Any) -> float:
        self._call(self._calls.await_event, end)
        return self._milliseconds(start, end) / 1000


class Launcher:
    """Launches one entry, whose parameters `struct` packs as `codes` say.

    A *frame* is memory for a launch's configuration and parameters, a function that launches from
    it, and the address of its table of parameters. A call takes an idle frame, since other threads
    run while the driver reads it.
    """

    def __init__(
        self,
        gpu: Gpu,
        image: bytes,
        symbol: str,
        shared_bytes: int,
        codes: tuple[str, ...],
        can_overlap: bool,
    ) -> None:
        self._gpu, self._offsets, layout = gpu, list[int](), _LAUNCH_CONFIGURATION
        self._find = functools.partial(gpu.function, image, symbol, shared_bytes)
        for code in codes:
            end = struct.calcsize(layout)
            padding = -end % (MAP_ALIGNMENT if code == f"{MAP_BYTES}s" else 8)
            layout += f"{padding}x{code}"
            self._offsets.append(end + padding)
        fields = struct.Struct(layout)
        # These take the grid, the block, the shared bytes, the stream and the parameters.
        self._size, self.fill, self.pack = fields.size, fields.pack_into, fields.pack
        self.can_overlap = can_overlap and gpu.can_overlap
        self.idle: list[_Frame] = []
        self.retry = functools.partial(gpu.retry, gpu.driver.calls.launch)

    def launch(self, packed: bytes, stream: int, overlaps: bool = False) -> None:
        """If it `overlaps`, and can, it may start before the launch before it has ended.

        A kernel's stub writes out these same steps, to save the call.
        """
        memory, launch, _ = frame = self.take_frame()
        memory.raw = packed
        attributes = (ctypes.addressof(_OVERLAP), 1) if overlaps and self.can_overlap else (0, 0)
        _STREAM_AND_ATTRIBUTES.pack_into(memory, STREAM_OFFSET, stream, *attributes)
        if status := launch():
            self.retry(status, launch)
        self.idle.append(frame)

    @functools.cached_property
    def function(self) -> int:
        """Asking for it loads the entry."""
        return self._find()

    def take_frame(self) -> _Frame:
        try:
            return self.idle.pop()
        except IndexError:
            return self.new_frame()

    def new_frame(self) -> _Frame:
        memory, offsets = aligned(self._size), self._offsets
        addresses = [ctypes.addressof(memory) + each for each in offsets]
        table = (ctypes.c_void_p * len(offsets))(*addresses)
        return memory, self._gpu.bind_launch(memory, self.function, table), ctypes.addressof(table)


def aligned(size: int) -> ctypes.Array[ctypes.c_char]:
    room = ctypes.create_string_buffer(size + MAP_ALIGNMENT)
    return (ctypes.c_char * size).from_buffer(room, -ctypes.addressof(room) % MAP_ALIGNMENT)
