"""The CUDA driver: the only module that calls it.

All work is done in a GPU's primary context, the one that PyTorch, CuPy and JAX use, and each call
leaves the thread's current context as it found it.

A module is loaded once per GPU, by its contents, and stays until the process ends. Unloading is
never known to be safe: a captured graph may launch a function long after its `Kernels` has gone.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tkc.errors import DeviceError
from tkc.runtime.device import EncodedMap

_DEFAULT_SHARED_BYTES = 48 * 1024  # a function must ask for more than this
_MAP_BYTES = _MAP_ALIGNMENT = 128
_MAP_TYPES = {
    "bool": "UINT8", "i8": "UINT8", "u8": "UINT8", "f8e4m3": "UINT8", "f8e5m2": "UINT8",
    "i16": "UINT16", "u16": "UINT16", "i32": "INT32", "u32": "UINT32",
    "i64": "INT64", "u64": "UINT64",
    "f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "f64": "FLOAT64",
}  # fmt: skip
_EncodeTiled = ctypes.CFUNCTYPE(
    ctypes.c_int,
    *(ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p),  # map, type, rank, base
    *[ctypes.c_void_p] * 4,  # dims, strides, box, element strides
    *[ctypes.c_int] * 4,  # interleave, swizzle, L2 promotion, fill
)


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
        self._device = driver.call("cuDeviceGet", ordinal)
        self._lock = threading.Lock()
        self._modules: dict[bytes, Any] = {}
        self._functions: dict[tuple[bytes, str], Any] = {}
        self.encode = functools.lru_cache(maxsize=4096)(self._encode)
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        self.sm = 10 * major + self._attribute("COMPUTE_CAPABILITY_MINOR")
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

    def function(self, image: bytes, symbol: str, shared_bytes: int) -> Any:
        """The entry `symbol` of a cubin or of PTX."""
        if (found := self._functions.get((image, symbol))) is not None:
            return found
        with self._lock, self.current():
            if image not in self._modules:
                # PTX is read as a C string.
                self._modules[image] = self._call("cuModuleLoadData", image + b"\0")
            function = self._call("cuModuleGetFunction", self._modules[image], symbol.encode())
            if shared_bytes > _DEFAULT_SHARED_BYTES:
                names = self._api.CUfunction_attribute
                limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._call("cuFuncSetAttribute", function, limit, shared_bytes)
            self._functions[image, symbol] = function
        return function

    def launcher(
        self,
        function: Any,
        grid: tuple[int, int, int],
        block: tuple[int, int, int],
        shared_bytes: int,
        params: Sequence[bytes],
    ) -> Callable[[int], None]:
        """A function that launches on a stream. It changes nothing, so threads may share it."""
        table = _parameter_table(params)
        launch, current_context = self._api.cuLaunchKernel, self._api.cuCtxGetCurrent
        context, configuration = int(self._context), (function, *grid, *block, shared_bytes)

        def run(stream: int) -> None:
            if int(current_context()[1] or 0) == context:
                (status,) = launch(*configuration, stream, ctypes.addressof(table), 0)
            else:
                with self.current():
                    (status,) = launch(*configuration, stream, ctypes.addressof(table), 0)
            if status:
                raise self._driver.failure("cuLaunchKernel", status)

        return run

    @functools.cached_property
    def _encode_tiled(self) -> Callable[..., int]:
        # The driver asks for an aligned `CUtensorMap`. The one that the bindings would give it
        # lies inside a Python object, aligned to only 16 bytes, so we make this call ourselves.
        address = int(self._call("cuGetProcAddress", b"cuTensorMapEncodeTiled", 12000, 0) or 0)
        if not address:
            raise DeviceError("this driver cannot encode tensor maps; they need CUDA 12 or later")
        return _EncodeTiled(address)

    def _encode(self, values: EncodedMap) -> bytes:
        api, spec, rank = self._api, values.spec, len(values.dims)
        element = f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_TYPES[spec.element]}"
        swizzle = f"CU_TENSOR_MAP_SWIZZLE_{f'{spec.swizzle}B' if spec.swizzle else 'NONE'}"
        room = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
        encoded = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_ALIGNMENT
        with self.current():
            status = self._encode_tiled(
                encoded,
                getattr(api.CUtensorMapDataType, element),
                rank,
                values.base,
                (ctypes.c_uint64 * rank)(*values.dims),
                (ctypes.c_uint64 * rank)(*values.strides),
                (ctypes.c_uint32 * rank)(*spec.box),
                (ctypes.c_uint32 * rank)(*[1] * rank),
                api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                getattr(api.CUtensorMapSwizzle, swizzle),
                api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        if status:
            failure = self._driver.failure("cuTensorMapEncodeTiled", api.CUresult(status))
            raise DeviceError(
                f"{failure} (base {values.base:#x}, dims {values.dims}, "
                f"strides {values.strides}, box {spec.box}, swizzle {spec.swizzle})"
            )
        return ctypes.string_at(encoded, _MAP_BYTES)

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
        with self.current(), contextlib.ExitStack() as events:
            start, end = (self._call("cuEventCreate", 0) for _ in range(2))
            for event in start, end:
                events.callback(self._api.cuEventDestroy, event)
            self._call("cuEventRecord", start, 0)
            for _ in range(repeats):
                run(0)
            self._call("cuEventRecord", end, 0)
            self._call("cuEventSynchronize", end)
            return float(self._call("cuEventElapsedTime", start, end)) / 1000 / repeats


def _parameter_table(params: Sequence[bytes]) -> ctypes.Array[ctypes.c_uint64]:
    """What `cuLaunchKernel` takes: a pointer to each value. The values follow in the same block."""
    slots = [-(-len(param) // 8) for param in params]
    slack = sum(_MAP_ALIGNMENT // 8 for param in params if len(param) == _MAP_BYTES)
    table = (ctypes.c_uint64 * (len(params) + sum(slots) + slack + 1))()
    start, contents = ctypes.addressof(table), memoryview(table).cast("B")
    offset = 8 * len(params)
    for index, param in enumerate(params):
        offset += -(start + offset) % (_MAP_ALIGNMENT if len(param) == _MAP_BYTES else 8)
        table[index] = start + offset
        contents[offset : offset + len(param)] = param
        offset += len(param)
    return table
