"""The CUDA driver: the only module that imports it.

All work is done in a GPU's primary context, the one that PyTorch, CuPy and JAX use, and each call
leaves the thread's current context as it found it.

A module is loaded once per GPU, by its contents, and stays until the process ends. Unloading is
never known to be safe: a captured graph may launch a function long after its `Kernels` has gone.

The calls that every launch makes go through `ctypes`, on memory that is laid out beforehand. The
bindings would convert each argument anew, and would not align a tensor map as the driver asks.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tkc.artifact.manifest import TensorMap
from tkc.support.errors import DeviceError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_DEFAULT_SHARED_BYTES = 48 * 1024  # a function must ask for more than this
_MAP_BYTES = _MAP_ALIGNMENT = 128
_MAP_CODE = f"{_MAP_BYTES}s"
_REMEMBERED_MAPS = 1024  # for each kind of map
# `CUlaunchConfig`: the grid, the block, the shared bytes, the stream, and no attributes.
_LAUNCH_CONFIGURATION = "<3I3II4xQ16x"
# Its last fields: the stream, the address of the attributes, and how many there are.
_STREAM_AND_ATTRIBUTES, _STREAM_OFFSET = struct.Struct("<QQI"), 32
# A `CUlaunchAttribute` that sets `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
_OVERLAP = ctypes.create_string_buffer(struct.pack("<I4xi60x", 6, 1))
OVERLAP_IN_GRAPHS = 12030  # an earlier driver cannot put such a launch in a graph
# With no argument types, `ctypes` passes each argument as the type that it has, which is quickest.
_Function = ctypes.CFUNCTYPE(ctypes.c_int)
_Pointer = ctypes.c_void_p
_LAUNCH, _ENCODE, _ELAPSED = "cuLaunchKernelEx", "cuTensorMapEncodeTiled", "cuEventElapsedTime"
# CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE and CUDA_ERROR_CONTEXT_IS_DESTROYED.
_WRONG_CONTEXT = frozenset({201, 400, 709})
_CUDA_12 = 12000
# The stream 0 of a launch is `CU_STREAM_LEGACY`. To the bindings it must be given by that name,
# since an environment variable can make their 0 the thread's own stream.
LEGACY_STREAM = 1
_Frame = tuple["ctypes.Array[ctypes.c_char]", Callable[[], int], int]
Packed = tuple["Launcher", bytes]  # a launch that lacks only its stream


@functools.cache
def open_driver() -> Driver:
    """Start the driver, or raise `DeviceError`."""
    try:
        from cuda.bindings import driver

        return Driver(driver)
    except (ImportError, DeviceError) as error:
        raise DeviceError(
            f"there is no usable GPU ({str(error).strip().rstrip('.')}); "
            'to run on the simulator, pass device="sim" or `--device sim`'
        ) from None


def has_gpu() -> bool:
    try:
        open_driver()
    except DeviceError:
        return False
    return True


class Driver:
    def __init__(self, api: Any) -> None:
        self.api = api
        self.call("cuInit", 0)
        self.version: int = self.call("cuDriverGetVersion")
        if self.version < _CUDA_12:
            raise DeviceError("the driver must be of CUDA 12 or later")
        self.gpus = [Gpu(self, ordinal) for ordinal in range(self.call("cuDeviceGetCount"))]
        if not self.gpus:
            raise DeviceError("the driver sees none")
        self.direct = functools.cache(lambda name: _Function(self.address(name, OVERLAP_IN_GRAPHS)))
        self._ordinals = {int(gpu.handle): gpu.ordinal for gpu in self.gpus}

    def call(self, function: str, *args: object) -> Any:
        """Call a driver function, and return its result if it has one."""
        try:
            status, *results = getattr(self.api, function)(*args)
        except RuntimeError as error:  # the bindings cannot find the driver, or this function in it
            raise DeviceError(str(error)) from None
        if status:
            raise self.failure(function, status)
        return results[0] if results else None

    def call_directly(self, function: str, *args: object) -> None:
        """Call it through `ctypes`, as CUDA 12.3 declares it. The bindings of 12 and 13 differ."""
        if status := self.direct(function)(*args):
            raise self.failure(function, self.api.CUresult(status))

    def address(self, function: str, version: int = _CUDA_12) -> int:
        found = int(self.call("cuGetProcAddress", function.encode(), version, 0) or 0)
        if not found:
            raise DeviceError(f"this driver has no `{function}`")
        return found

    def failure(self, function: str, status: Any) -> DeviceError:
        _, name = self.api.cuGetErrorName(status)
        _, text = self.api.cuGetErrorString(status)
        cause = f"{name.decode()}: {text.decode()}" if name and text else f"error {int(status)}"
        return DeviceError(f"`{function}` failed with {cause}")

    def gpu(self, ordinal: int) -> Gpu:
        return self.gpus[ordinal]

    def current_gpu(self) -> int:
        """The ordinal of the GPU of this thread's context, or 0 if it has none."""
        # Asked in two steps, since `compute-sanitizer` reports any call that fails.
        if not int(self.call("cuCtxGetCurrent")):
            return 0
        return self._ordinals[int(self.call("cuCtxGetDevice"))]

    def gpu_of(self, address: int) -> int:
        attribute = self.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with self.gpu(self.current_gpu()).current():
            return int(self.call("cuPointerGetAttribute", attribute, address))


class Gpu:
    """One GPU. Its context is made on first use, since that takes memory and time."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self._api, self._call = driver, driver.api, driver.call
        self.ordinal, self.handle = ordinal, driver.call("cuDeviceGet", ordinal)
        self._lock = threading.Lock()
        self._modules: dict[bytes, Any] = {}
        self.launcher = functools.cache(functools.partial(Launcher, self))
        self.encoder = functools.cache(self._encoder)
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        self.sm = 10 * major + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.arch = f"sm_{self.sm}"
        self._cache_bytes = self._attribute("L2_CACHE_SIZE")
        self.num_sms = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", attribute, self.handle))

    @property
    def name(self) -> str:
        padded: bytes = self._call("cuDeviceGetName", 256, self.handle)
        return padded.partition(b"\0")[0].decode().strip()

    @functools.cached_property
    def _context(self) -> Any:
        return self._call("cuDevicePrimaryCtxRetain", self.handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    @contextlib.contextmanager
    def beside_captures(self) -> Iterator[None]:
        """As `current`, for calls that would by default break a graph that is being captured."""
        relaxed = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self.current():
            mode = self._call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                yield
            finally:
                self._api.cuThreadExchangeStreamCaptureMode(mode)

    def takes_graphs(self, stream: int) -> bool:
        """Whether our context is current, and `stream` is not being captured.

        The driver would put a graph on another context's default stream without complaint.
        """
        direct, answer = self.driver.direct, _Pointer()
        place = ctypes.byref(answer)
        if direct("cuCtxGetCurrent")(place) or answer.value != int(self._context):
            return False
        answer.value = None
        return not (direct("cuStreamIsCapturing")(_Pointer(stream), place) or answer)

    def retry(self, function: str, status: int, call: Callable[[], int]) -> None:
        """`call` has failed. If another context was current, repeat it in ours; or else raise.

        Asking beforehand would slow every launch, and ours nearly always is current.
        """
        if status in _WRONG_CONTEXT:
            with self.current():
                status = call()
        if status:
            raise self.driver.failure(function, self._api.CUresult(status))

    def function(self, image: bytes, symbol: str, shared_bytes: int) -> int:
        """The entry `symbol` of a cubin or of PTX."""
        with self._lock, self.current():
            if image not in self._modules:
                # PTX is read as a C string.
                self._modules[image] = self._call("cuModuleLoadData", image + b"\0")
            function = self._call("cuModuleGetFunction", self._modules[image], symbol.encode())
            if shared_bytes > _DEFAULT_SHARED_BYTES:
                names = self._api.CUfunction_attribute
                limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._call("cuFuncSetAttribute", function, limit, shared_bytes)
        return int(function)

    def _encoder(self, spec: TensorMap) -> Callable[..., bytes]:
        """A function from the values of the map's `formulas` to its bytes."""
        rank, encode_tiled = len(spec.box), _Function(self.driver.address(_ENCODE))
        box, steps = (ctypes.c_uint32 * rank)(*spec.box), (ctypes.c_uint32 * rank)(*[1] * rank)
        type, *modes = spec.modes
        new_numbers, encoded, lock = ctypes.c_uint64 * rank, _aligned(_MAP_BYTES), threading.Lock()

        @functools.lru_cache(maxsize=_REMEMBERED_MAPS)
        def encode(base: int, *numbers: int) -> bytes:
            dims, strides = numbers[:rank], numbers[rank:]
            layout = _Pointer(base), new_numbers(*dims), new_numbers(*strides), box, steps
            call = functools.partial(encode_tiled, encoded, type, rank, *layout, *modes)
            try:
                with lock:
                    if status := call():
                        self.retry(_ENCODE, status, call)
                    return bytes(encoded)
            except DeviceError as error:
                raise DeviceError(
                    f"{error} (base {base:#x}, dims {dims}, strides {strides}, box {spec.box}, "
                    f"swizzle {spec.swizzle})"
                ) from None

        return encode

    @contextlib.contextmanager
    def allocation(self, size: int) -> Iterator[int]:
        """`size` bytes on this GPU, aligned to 256."""
        with self.current():
            memory = self._call("cuMemAlloc", size)
            try:
                yield int(memory)
            finally:
                self._api.cuMemFree(memory)  # after a fault this fails too, and would hide it

    def upload(self, target: int, source: int, size: int, stream: int) -> None:
        with self.current():
            self._call("cuMemcpyHtoDAsync", target, source, size, stream or LEGACY_STREAM)

    def download(self, target: int, source: int, size: int, stream: int) -> None:
        with self.current():
            self._call("cuMemcpyDtoHAsync", target, source, size, stream or LEGACY_STREAM)
        self.synchronize(stream)

    def synchronize(self, stream: int) -> None:
        with self.current():
            self._call("cuStreamSynchronize", stream or LEGACY_STREAM)

    def is_capturing(self, stream: int) -> bool:
        with self.current():
            return bool(self._call("cuStreamIsCapturing", stream or LEGACY_STREAM))

    def order(self, first: int, *, then: int) -> None:
        """Make the stream `then` wait for what the stream `first` holds now. The host goes on."""
        with self._events(1, self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING) as (event,):
            self._call("cuEventRecord", event, first or LEGACY_STREAM)
            self._call("cuStreamWaitEvent", then or LEGACY_STREAM, event, 0)

    def keep(self, owner: object, *, until: int) -> None:
        """Keep `owner` alive until what the stream holds now is done. The host goes on."""
        flags = self._api.CUevent_flags
        with self.current():
            event = self._call(
                "cuEventCreate", flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC
            )
            self._call("cuEventRecord", event, until or LEGACY_STREAM)
        self._keeper.submit(self._outlast, event, owner)

    @functools.cached_property
    def _keeper(self) -> Executor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "tkc")

    def _outlast(self, event: Any, owner: object) -> None:
        with self.beside_captures():
            self._api.cuEventSynchronize(event)  # a fault is reported to the launching thread
            self._api.cuEventDestroy(event)

    def seconds(self, run: Callable[[int], None], repeats: int, *, cold: bool = False) -> float:
        """The GPU's mean time for `run` back to back, or its median time with `cold` caches.

        Emptying the L2 cache also keeps the GPU busy while the host launches, so that is not timed.
        """
        samples, launches = (repeats, 1) if cold else (1, repeats)
        size = 4 * self._cache_bytes
        scratch = self.allocation(size) if cold else contextlib.nullcontext()
        with scratch as scrub, self._events(2 * samples) as events:
            pairs = list(zip(events[::2], events[1::2], strict=True))
            for start, end in pairs:
                if cold:
                    self._call("cuMemsetD8Async", scrub, 0, size, LEGACY_STREAM)
                self._call("cuEventRecord", start, LEGACY_STREAM)
                for _ in range(launches):
                    run(0)
                self._call("cuEventRecord", end, LEGACY_STREAM)
            return sorted(self._elapsed(*pair) for pair in pairs)[samples // 2] / launches

    @contextlib.contextmanager
    def _events(self, count: int, flags: int = 0) -> Iterator[list[Any]]:
        with self.current(), contextlib.ExitStack() as cleanup:
            events = []
            for _ in range(count):
                events.append(self._call("cuEventCreate", flags))
                cleanup.callback(self._api.cuEventDestroy, events[-1])
            yield events

    def _elapsed(self, start: Any, end: Any) -> float:
        self._call("cuEventSynchronize", end)
        # The bindings of CUDA 13 would call `cuEventElapsedTime_v2`, which came with CUDA 12.8.
        elapsed, milliseconds = _Function(self.driver.address(_ELAPSED)), ctypes.c_float()
        if status := elapsed(ctypes.byref(milliseconds), _Pointer(int(start)), _Pointer(int(end))):
            raise self.driver.failure(_ELAPSED, self._api.CUresult(status))
        return milliseconds.value / 1000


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
        self._driver, self._offsets, layout = gpu.driver, list[int](), _LAUNCH_CONFIGURATION
        self._find = functools.partial(gpu.function, image, symbol, shared_bytes)
        for code in codes:
            end = struct.calcsize(layout)
            padding = -end % (_MAP_ALIGNMENT if code == _MAP_CODE else 8)
            layout += f"{padding}x{code}"
            self._offsets.append(end + padding)
        fields = struct.Struct(layout)
        # These take the grid, the block, the shared bytes, the stream and the parameters.
        self._size, self.fill, self.pack = fields.size, fields.pack_into, fields.pack
        self.can_overlap = can_overlap and gpu.driver.version >= OVERLAP_IN_GRAPHS
        self.idle: list[_Frame] = []
        self.retry = functools.partial(gpu.retry, _LAUNCH)

    def launch(self, packed: bytes, stream: int, overlaps: bool = False) -> None:
        """If it `overlaps`, and can, it may start before the launch before it has ended.

        A kernel's stub writes out these same steps, to save the call.
        """
        memory, launch, _ = frame = self.take_frame()
        memory.raw = packed
        attributes = (ctypes.addressof(_OVERLAP), 1) if overlaps and self.can_overlap else (0, 0)
        _STREAM_AND_ATTRIBUTES.pack_into(memory, _STREAM_OFFSET, stream, *attributes)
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
        memory, offsets = _aligned(self._size), self._offsets
        table = (_Pointer * len(offsets))(*(ctypes.addressof(memory) + each for each in offsets))
        function, launch = _Pointer.from_param(self.function), self._driver.address(_LAUNCH)
        arguments = ctypes.byref(memory), function, ctypes.byref(table), None
        return memory, functools.partial(_Function(launch), *arguments), ctypes.addressof(table)


def _aligned(size: int) -> ctypes.Array[ctypes.c_char]:
    room = ctypes.create_string_buffer(size + _MAP_ALIGNMENT)
    return (ctypes.c_char * size).from_buffer(room, -ctypes.addressof(room) % _MAP_ALIGNMENT)
