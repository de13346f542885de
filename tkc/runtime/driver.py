"""The CUDA driver: the only module that calls it.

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
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tkc.errors import DeviceError

_DEFAULT_SHARED_BYTES = 48 * 1024  # a function must ask for more than this
_MAP_BYTES = _MAP_ALIGNMENT = 128
_MAP_CODE = f"{_MAP_BYTES}s"
_REMEMBERED_MAPS = 1024  # for each kind of map
# `CUlaunchConfig`: the grid, the block, the shared bytes, the stream, and no attributes.
_LAUNCH_CONFIGURATION = "<3I3II4xQ16x"
_MAP_TYPES = {
    "bool": "UINT8", "i8": "UINT8", "u8": "UINT8", "f8e4m3": "UINT8", "f8e5m2": "UINT8",
    "i16": "UINT16", "u16": "UINT16", "i32": "INT32", "u32": "UINT32",
    "i64": "INT64", "u64": "UINT64",
    "f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "f64": "FLOAT64",
}  # fmt: skip
# With no argument types, `ctypes` passes each argument as the type that it has, which is quickest.
_Function = ctypes.CFUNCTYPE(ctypes.c_int)
_Pointer = ctypes.c_void_p
_LAUNCH, _ENCODE = "cuLaunchKernelEx", "cuTensorMapEncodeTiled"


@functools.cache
def open_driver() -> Driver:
    """Start the driver, or raise `DeviceError`."""
    try:
        from cuda.bindings import driver

        return Driver(driver)
    # The bindings raise `RuntimeError` when they cannot find the driver's library.
    except (ImportError, RuntimeError, DeviceError) as error:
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
        self._gpus = [Gpu(self, ordinal) for ordinal in range(self.call("cuDeviceGetCount"))]
        if not self._gpus:
            raise DeviceError("the driver sees none")

    def call(self, function: str, *args: object) -> Any:
        """Call a driver function, and return its result if it has one."""
        status, *results = getattr(self.api, function)(*args)
        if status:
            raise self.failure(function, status)
        return results[0] if results else None

    def address(self, function: str) -> int:
        found = int(self.call("cuGetProcAddress", function.encode(), 12000, 0) or 0)
        if not found:
            raise DeviceError(f"this driver has no `{function}`; tkc needs CUDA 12 or later")
        return found

    def failure(self, function: str, status: Any) -> DeviceError:
        _, name = self.api.cuGetErrorName(status)
        _, text = self.api.cuGetErrorString(status)
        cause = f"{name.decode()}: {text.decode()}" if name and text else f"error {int(status)}"
        return DeviceError(f"`{function}` failed with {cause}")

    def __iter__(self) -> Iterator[Gpu]:
        return iter(self._gpus)

    def gpu(self, ordinal: int) -> Gpu:
        return self._gpus[ordinal]

    def current_gpu(self) -> int:
        """The GPU of this thread's context, or the first if it has none."""
        status, device = self.api.cuCtxGetDevice()
        return 0 if status else int(device)

    def gpu_of(self, address: int) -> int:
        attribute = self.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with self.gpu(self.current_gpu()).current():
            return int(self.call("cuPointerGetAttribute", attribute, address))


class Gpu:
    """One GPU. Its context is made on first use, since that takes memory and time."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self._driver, self._api, self._call = driver, driver.api, driver.call
        self.ordinal, self._device = ordinal, driver.call("cuDeviceGet", ordinal)
        self._lock = threading.Lock()
        self._modules: dict[bytes, Any] = {}
        self.launcher = functools.cache(self._launcher)
        self.encoder = functools.cache(self._encoder)
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        self.sm = 10 * major + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self._cache_bytes = self._attribute("L2_CACHE_SIZE")
        self.num_sms = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", attribute, self._device))

    @property
    def name(self) -> str:
        padded: bytes = self._call("cuDeviceGetName", 256, self._device)
        return padded.partition(b"\0")[0].decode().strip()

    @functools.cached_property
    def _context(self) -> Any:
        return self._call("cuDevicePrimaryCtxRetain", self._device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def _caller(self, name: str) -> Callable[..., int]:
        """A function that calls `name` in this GPU's context, and gives its status."""
        function = _Function(self._driver.address(name))
        get_current = _Function(self._driver.address("cuCtxGetCurrent"))
        context, new_slot = int(self._context), _Pointer * 1

        def call(*arguments: object) -> int:
            get_current(slot := new_slot())
            if slot[0] == context:
                status: int = function(*arguments)
            else:
                with self.current():
                    status = function(*arguments)
            return status

        return call

    def _function(self, image: bytes, symbol: str, shared_bytes: int) -> _Pointer:
        with self._lock, self.current():
            if image not in self._modules:
                # PTX is read as a C string.
                self._modules[image] = self._call("cuModuleLoadData", image + b"\0")
            function = self._call("cuModuleGetFunction", self._modules[image], symbol.encode())
            if shared_bytes > _DEFAULT_SHARED_BYTES:
                names = self._api.CUfunction_attribute
                limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._call("cuFuncSetAttribute", function, limit, shared_bytes)
        return _Pointer(int(function))

    def _launcher(
        self,
        image: bytes,
        symbol: str,
        block: tuple[int, int, int],
        shared_bytes: int,
        codes: tuple[str, ...],
    ) -> Callable[..., None]:
        """`run(x, y, z, stream, *parameters)`, for the entry `symbol` of a cubin or of PTX.

        `codes` say how `struct` packs each parameter. Threads may share the function.
        """
        function, launch = self._function(image, symbol, shared_bytes), self._caller(_LAUNCH)
        layout, offsets = _frame_layout(codes)
        fill, (width, height, depth) = layout.pack_into, block
        idle: list[tuple[Any, Any]] = []  # the driver reads a frame while other threads run

        def run(x: int, y: int, z: int, stream: int, *parameters: object) -> None:
            try:
                memory, table = frame = idle.pop()
            except IndexError:
                memory, table = frame = _new_frame(layout.size, offsets)
            fill(memory, 0, x, y, z, width, height, depth, shared_bytes, stream, *parameters)
            status = launch(memory, function, table, None)
            idle.append(frame)
            if status:
                raise self._driver.failure(_LAUNCH, self._api.CUresult(status))

        return run

    def _encoder(self, element: str, box: tuple[int, ...], swizzle: int) -> Callable[..., bytes]:
        """`encode(base, *dims, *strides)`, which gives the bytes of a `CUtensorMap`."""
        api, rank, encode_tiled = self._api, len(box), self._caller(_ENCODE)
        type = int(
            getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_TYPES[element]}")
        )
        pattern = f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"
        modes = (
            (ctypes.c_uint32 * rank)(*box),
            (ctypes.c_uint32 * rank)(*[1] * rank),
            int(api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(getattr(api.CUtensorMapSwizzle, pattern)),
            int(api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            int(api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        )
        new_numbers, encoded, lock = ctypes.c_uint64 * rank, _aligned(_MAP_BYTES), threading.Lock()

        @functools.lru_cache(maxsize=_REMEMBERED_MAPS)
        def encode(base: int, *numbers: int) -> bytes:
            dims, strides = numbers[:rank], numbers[rank:]
            layout = _Pointer(base), new_numbers(*dims), new_numbers(*strides)
            with lock:
                if not (status := encode_tiled(encoded, type, rank, *layout, *modes)):
                    return bytes(encoded)
            raise DeviceError(
                f"{self._driver.failure(_ENCODE, api.CUresult(status))} (base {base:#x}, "
                f"dims {dims}, strides {strides}, box {box}, swizzle {swizzle})"
            )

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
            self._call("cuMemcpyHtoDAsync", target, source, size, stream)

    def download(self, target: int, source: int, size: int, stream: int) -> None:
        with self.current():
            self._call("cuMemcpyDtoHAsync", target, source, size, stream)
            self._call("cuStreamSynchronize", stream)

    def synchronize(self, stream: int) -> None:
        with self.current():
            self._call("cuStreamSynchronize", stream)

    def seconds(self, run: Callable[[int], None], repeats: int) -> float:
        """The GPU's mean time for `run`, launched back to back on the default stream."""
        with self._events(2) as (start, end):
            self._call("cuEventRecord", start, 0)
            for _ in range(repeats):
                run(0)
            self._call("cuEventRecord", end, 0)
            return self._elapsed(start, end) / repeats

    def cold_seconds(self, run: Callable[[int], None], repeats: int) -> float:
        """The GPU's median time for `run`, with nothing of its data in the L2 cache.

        Emptying the cache also keeps the GPU busy while the host launches, so that is not timed.
        """
        size = 4 * self._cache_bytes
        with self.allocation(size) as scrub, self._events(2 * repeats) as events:
            pairs = list(zip(events[::2], events[1::2], strict=True))
            for start, end in pairs:
                self._call("cuMemsetD8Async", scrub, 0, size, 0)
                self._call("cuEventRecord", start, 0)
                run(0)
                self._call("cuEventRecord", end, 0)
            return sorted(self._elapsed(*pair) for pair in pairs)[repeats // 2]

    @contextlib.contextmanager
    def _events(self, count: int) -> Iterator[list[Any]]:
        with self.current(), contextlib.ExitStack() as cleanup:
            events = []
            for _ in range(count):
                events.append(self._call("cuEventCreate", 0))
                cleanup.callback(self._api.cuEventDestroy, events[-1])
            yield events

    def _elapsed(self, start: Any, end: Any) -> float:
        self._call("cuEventSynchronize", end)
        return float(self._call("cuEventElapsedTime", start, end)) / 1000


def _frame_layout(codes: Sequence[str]) -> tuple[struct.Struct, list[int]]:
    """A *frame* holds a launch's configuration and then its parameters. Say where each starts."""
    layout, offsets = _LAUNCH_CONFIGURATION, []
    for code in codes:
        end = struct.calcsize(layout)
        padding = -end % (_MAP_ALIGNMENT if code == _MAP_CODE else 8)
        layout += f"{padding}x{code}"
        offsets.append(end + padding)
    return struct.Struct(layout), offsets


def _new_frame(size: int, offsets: Sequence[int]) -> tuple[Any, Any]:
    """Memory for a frame, and the table of pointers to its parameters that the driver takes."""
    memory = _aligned(size)
    start = ctypes.addressof(memory)
    return memory, (_Pointer * len(offsets))(*(start + offset for offset in offsets))


def _aligned(size: int) -> ctypes.Array[ctypes.c_char]:
    room = ctypes.create_string_buffer(size + _MAP_ALIGNMENT)
    return (ctypes.c_char * size).from_buffer(room, -ctypes.addressof(room) % _MAP_ALIGNMENT)
