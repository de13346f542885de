"""The CUDA driver: the only module that imports it.

All work is done in a GPU's primary context, the one that PyTorch, CuPy and JAX use.

Launches do without the bindings, which would convert each argument anew, and would not align a
tensor map as the driver asks.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tkc.artifact.manifest import TensorMap
from tkc.runtime.gpus import LEGACY_STREAM, MAP_BYTES, Calls, Driver, Gpu, Untyped, aligned
from tkc.support.errors import DeviceError

_DEFAULT_SHARED_BYTES = 48 * 1024  # a function must ask for more than this
_REMEMBERED_MAPS = 1024  # for each kind of map
OVERLAP_IN_GRAPHS = 12030  # an earlier driver cannot put such a launch in a graph
_Pointer = ctypes.c_void_p
_ENCODE, _ELAPSED = "cuTensorMapEncodeTiled", "cuEventElapsedTime"
# CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE and CUDA_ERROR_CONTEXT_IS_DESTROYED.
_WRONG_CONTEXT = frozenset({201, 400, 709})
_CUDA_12 = 12000
# There, a driver may set a bit of a tensor map's second word that faults if the tensor's allocation
# is smaller than its extents suggest. NVIDIA's cure is to clear it (driver 595.71, release notes).
_BLACKWELL, _FAULTY_BIT = range(100, 130), 1 << 21


@functools.cache
def open_driver() -> CudaDriver:
    """Start the driver, or raise `DeviceError`."""
    try:
        from cuda.bindings import driver

        return CudaDriver(driver)
    except (ImportError, DeviceError) as error:
        raise DeviceError(
            f"there is no usable GPU ({str(error).strip().rstrip('.')}); "
            'to run on the simulator, pass device="sim" or `--device sim`'
        ) from None


class CudaDriver(Driver):
    vendor = "nvidia"
    calls = Calls(
        find_function="cuModuleGetFunction",
        allocate="cuMemAlloc",
        free="cuMemFree",
        upload="cuMemcpyHtoDAsync",
        download="cuMemcpyDtoHAsync",
        fill="cuMemsetD8Async",
        await_stream="cuStreamSynchronize",
        new_event="cuEventCreate",
        record_event="cuEventRecord",
        follow_event="cuStreamWaitEvent",
        await_event="cuEventSynchronize",
        destroy_event="cuEventDestroy",
        launch="cuLaunchKernelEx",
    )
    gpus: list[CudaGpu]

    def __init__(self, api: Any) -> None:
        self.api = api
        self.call("cuInit", 0)
        self.version = self.call("cuDriverGetVersion")
        if self.version < _CUDA_12:
            raise DeviceError("the driver must be of CUDA 12 or later")
        self.gpus = [CudaGpu(self, ordinal) for ordinal in range(self.call("cuDeviceGetCount"))]
        if not self.gpus:
            raise DeviceError("the driver sees none")
        self.direct = functools.cache(lambda name: Untyped(self.address(name, OVERLAP_IN_GRAPHS)))
        self._ordinals = {int(gpu.handle): gpu.ordinal for gpu in self.gpus}

    def call(self, function: str, *args: object) -> Any:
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

    def stream(self, handle: int) -> int:
        """An environment variable can make 0 the thread's own stream to the bindings."""
        return handle or LEGACY_STREAM

    def is_capturing(self, stream: int) -> bool:
        return bool(self.call("cuStreamIsCapturing", self.stream(stream)))

    def exchange_capture_mode(self, mode: Any = None) -> Any:
        relaxed = self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        return self.call("cuThreadExchangeStreamCaptureMode", relaxed if mode is None else mode)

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


class CudaGpu(Gpu):
    """Its context is made on first use, since that takes memory and time."""

    driver: CudaDriver

    def __init__(self, driver: CudaDriver, ordinal: int) -> None:
        super().__init__(driver, ordinal)
        self._api, self.handle = driver.api, driver.call("cuDeviceGet", ordinal)
        self.can_overlap = driver.version >= OVERLAP_IN_GRAPHS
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
        """Asking beforehand would slow every launch, and our context nearly always is current."""
        if status in _WRONG_CONTEXT:
            with self.current():
                status = call()
        if status:
            raise self.driver.failure(function, self._api.CUresult(status))

    def bind_launch(self, frame: Any, function: int, parameters: Any) -> Callable[[], int]:
        launch = Untyped(self.driver.address(self._calls.launch))
        arguments = ctypes.byref(frame), _Pointer.from_param(function), ctypes.byref(parameters)
        return functools.partial(launch, *arguments, None)

    def _load(self, image: bytes) -> Any:
        return self._call("cuModuleLoadData", image + b"\0")  # PTX is read as a C string

    def function(self, image: bytes, symbol: str, shared_bytes: int) -> int:
        function = super().function(image, symbol, shared_bytes)
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            limit = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            with self.current():
                self._call("cuFuncSetAttribute", function, limit, shared_bytes)
        return function

    def _encoder(self, spec: TensorMap) -> Callable[..., bytes]:
        rank, encode_tiled = len(spec.box), Untyped(self.driver.address(_ENCODE))
        box, steps = (ctypes.c_uint32 * rank)(*spec.box), (ctypes.c_uint32 * rank)(*[1] * rank)
        type, *modes = spec.modes
        new_numbers, encoded, lock = ctypes.c_uint64 * rank, aligned(MAP_BYTES), threading.Lock()

        @functools.lru_cache(maxsize=_REMEMBERED_MAPS)
        def encode(base: int, *numbers: int) -> bytes:
            dims, strides = numbers[:rank], numbers[rank:]
            layout = _Pointer(base), new_numbers(*dims), new_numbers(*strides), box, steps
            call = functools.partial(encode_tiled, encoded, type, rank, *layout, *modes)
            try:
                with lock:
                    if status := call():
                        self.retry(_ENCODE, status, call)
                    if self.sm in _BLACKWELL:
                        (ctypes.c_uint64 * 2).from_buffer(encoded)[1] &= ~_FAULTY_BIT
                    return bytes(encoded)
            except DeviceError as error:
                raise DeviceError(
                    f"{error} (base {base:#x}, dims {dims}, strides {strides}, box {spec.box}, "
                    f"swizzle {spec.swizzle})"
                ) from None

        return encode

    def _milliseconds(self, start: Any, end: Any) -> float:
        # The bindings of CUDA 13 would call `cuEventElapsedTime_v2`, which came with CUDA 12.8.
        elapsed, milliseconds = Untyped(self.driver.address(_ELAPSED)), ctypes.c_float()
        if status := elapsed(ctypes.byref(milliseconds), _Pointer(int(start)), _Pointer(int(end))):
            raise self.driver.failure(_ELAPSED, self._api.CUresult(status))
        return milliseconds.value
