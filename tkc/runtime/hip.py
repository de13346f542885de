"""HIP, the driver of AMD's GPUs, through `ctypes`. It takes ROCm 6 or later.

Its declarations are those of `hip_runtime_api.h`, and a test compiles them against that header.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Callable, Iterator
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tkc.runtime.gpus import LEGACY_STREAM, STREAM_OFFSET, Calls, Driver, Gpu, Untyped
from tkc.support.errors import DeviceError

_LIBRARY_NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")
_CARRIERS = ("torch", "_rocm_sdk_core")  # packages with a copy of the library, which PyTorch uses
POINTER_DEVICE_ORDINAL, RELAXED_CAPTURE = 9, 2
# Of `hipDeviceProp_tR0600`, whose layout later versions keep.
PROPERTIES_BYTES = 1472
PROPERTIES = {
    "name": (0, "256s"),
    "sharedMemPerBlock": (296, "Q"),
    "multiProcessorCount": (388, "i"),
    "gcnArchName": (1160, "256s"),
}
_LAST_CACHE_BYTES = 256 << 20  # the largest Infinity Cache, whose size HIP does not tell

# For each function: the type of the result that it writes through its first parameter, if it does,
# and the types of its other parameters. All return a status.
FUNCTIONS: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "hipInit": (None, (c_uint,)),
    "hipGetLastError": (None, ()),
    "hipRuntimeGetVersion": (c_int, ()),
    "hipGetDeviceCount": (c_int, ()),
    "hipGetDevice": (c_int, ()),
    "hipSetDevice": (None, (c_int,)),
    "hipGetDevicePropertiesR0600": (None, (c_void_p, c_int)),
    "hipPointerGetAttribute": (c_int, (c_int, c_void_p)),
    "hipModuleLoadData": (c_void_p, (c_char_p,)),
    "hipModuleGetFunction": (c_void_p, (c_void_p, c_char_p)),
    "hipModuleLaunchKernel": (None, (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)),
    "hipMalloc": (c_void_p, (c_size_t,)),
    "hipFree": (None, (c_void_p,)),
    "hipMemcpyHtoDAsync": (None, (c_void_p, c_void_p, c_size_t, c_void_p)),
    "hipMemcpyDtoHAsync": (None, (c_void_p, c_void_p, c_size_t, c_void_p)),
    "hipMemsetD8Async": (None, (c_void_p, c_ubyte, c_size_t, c_void_p)),
    "hipStreamSynchronize": (None, (c_void_p,)),
    "hipStreamIsCapturing": (None, (c_void_p, c_void_p)),
    "hipStreamWaitEvent": (None, (c_void_p, c_void_p, c_uint)),
    "hipThreadExchangeStreamCaptureMode": (None, (c_void_p,)),
    "hipEventCreateWithFlags": (c_void_p, (c_uint,)),
    "hipEventRecord": (None, (c_void_p, c_void_p)),
    "hipEventSynchronize": (None, (c_void_p,)),
    "hipEventElapsedTime": (c_float, (c_void_p, c_void_p)),
    "hipEventDestroy": (None, (c_void_p,)),
}


@functools.cache
def open_hip() -> HipDriver:
    """Start HIP, or raise `DeviceError`."""
    try:
        return HipDriver(_find_library())
    except DeviceError as error:
        raise DeviceError(f"there is no usable AMD GPU ({error})") from None


def _find_library() -> ctypes.CDLL:
    """A second copy would not know the first's memory or streams, so PyTorch's goes first."""
    for name in _LIBRARY_NAMES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    damage = []
    for path in _library_paths():
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            if not str(error).startswith(f"{path}: cannot open"):
                damage.append(str(error))
    raise DeviceError(damage[0] if damage else f"ROCm's `{_LIBRARY_NAMES[0]}` is not installed")


def _library_paths() -> Iterator[str]:
    for package in _CARRIERS:
        with contextlib.suppress(ValueError):  # something else has been put in its place
            for folder in getattr(find_spec(package), "submodule_search_locations", None) or ():
                yield from _libraries_under(folder)
    yield from _LIBRARY_NAMES
    yield from _libraries_under(os.environ.get("ROCM_PATH") or "/opt/rocm")


def _libraries_under(folder: str) -> list[str]:
    return [str(Path(folder, "lib", name)) for name in _LIBRARY_NAMES]


class HipDriver(Driver):
    vendor = "amd"
    calls = Calls(
        find_function="hipModuleGetFunction",
        allocate="hipMalloc",
        free="hipFree",
        upload="hipMemcpyHtoDAsync",
        download="hipMemcpyDtoHAsync",
        fill="hipMemsetD8Async",
        await_stream="hipStreamSynchronize",
        new_event="hipEventCreateWithFlags",
        record_event="hipEventRecord",
        follow_event="hipStreamWaitEvent",
        await_event="hipEventSynchronize",
        destroy_event="hipEventDestroy",
        launch="hipModuleLaunchKernel",
    )

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        try:
            self._functions = {name: _declared(library, name) for name in FUNCTIONS}
        except AttributeError as error:
            raise DeviceError(f"tkc needs ROCm 6 or later: {error}") from None
        self.call("hipInit", 0)
        self.version = self.call("hipRuntimeGetVersion")
        self.gpus = [HipGpu(self, ordinal) for ordinal in range(self.call("hipGetDeviceCount"))]
        if not self.gpus:
            raise DeviceError("HIP sees none")

    def call(self, function: str, *args: object) -> Any:
        kind, _ = FUNCTIONS[function]
        results = [kind()] if kind else []
        if status := self._functions[function](*map(ctypes.byref, results), *args):
            raise self.failure(function, status)
        return results[0].value if results else None

    def failure(self, function: str, status: int) -> DeviceError:
        self._functions["hipGetLastError"]()  # or PyTorch would take it for its own next call's
        spell = ctypes.CFUNCTYPE(c_char_p, c_int)
        name, text = (spell((f"hipGetError{x}", self.library))(status) for x in ("Name", "String"))
        return DeviceError(f"`{function}` failed with {name.decode()}: {text.decode()}")

    def stream(self, handle: int) -> int:
        """Some of HIP's functions take `hipStreamLegacy` for an address, and crash."""
        return 0 if handle == LEGACY_STREAM else handle

    def current_gpu(self) -> int:
        return int(self.call("hipGetDevice"))

    def gpu_of(self, address: int) -> int:
        return int(self.call("hipPointerGetAttribute", POINTER_DEVICE_ORDINAL, address))

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        self.call("hipStreamIsCapturing", self.stream(stream), ctypes.byref(status))
        return bool(status)

    def exchange_capture_mode(self, mode: Any = None) -> Any:
        exchanged = c_int(RELAXED_CAPTURE if mode is None else mode)
        self.call("hipThreadExchangeStreamCaptureMode", ctypes.byref(exchanged))
        return exchanged.value


def _declared(library: ctypes.CDLL, name: str) -> Any:
    result, parameters = FUNCTIONS[name]
    leading = [ctypes.POINTER(result)] if result else []
    return ctypes.CFUNCTYPE(c_int, *leading, *parameters)((name, library))


class HipGpu(Gpu):
    driver: HipDriver
    can_overlap = False
    _cache_bytes = _LAST_CACHE_BYTES

    def __init__(self, driver: HipDriver, ordinal: int) -> None:
        super().__init__(driver, ordinal)
        self._properties = ctypes.create_string_buffer(PROPERTIES_BYTES)
        driver.call("hipGetDevicePropertiesR0600", self._properties, ordinal)
        # Features follow, as in "gfx942:sramecc+:xnack-". Our code runs with any.
        self.arch = self._text("gcnArchName").partition(":")[0]
        self.num_sms = self._property("multiProcessorCount")
        self.shared_bytes = self._property("sharedMemPerBlock")

    def _property(self, name: str) -> Any:
        offset, code = PROPERTIES[name]
        return struct.unpack_from(code, self._properties, offset)[0]

    def _text(self, name: str) -> str:
        padded: bytes = self._property(name)
        return padded.partition(b"\0")[0].decode(errors="replace").strip()

    @property
    def name(self) -> str:
        return self._text("name") or "AMD GPU"

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        if (outer := self.driver.current_gpu()) == self.ordinal:
            yield
            return
        self._call("hipSetDevice", self.ordinal)
        try:
            yield
        finally:
            self.driver.attempt("hipSetDevice", outer)

    def bind_launch(self, frame: Any, function: int, parameters: Any) -> Callable[[], int]:
        # These are views, so each call passes what the frame holds by then.
        grid_and_block = [c_uint.from_buffer(frame, 4 * index) for index in range(6)]
        stream = c_void_p.from_buffer(frame, STREAM_OFFSET)
        dynamic_shared_bytes = 0  # a code object declares its own
        arguments = c_void_p(function), *grid_and_block, dynamic_shared_bytes, stream, parameters
        launch_kernel = Untyped((self._calls.launch, self.driver.library))

        def launch() -> int:
            if stream.value == LEGACY_STREAM:
                stream.value = 0
            return int(launch_kernel(*arguments, None))

        def launch_here() -> int:
            """HIP would take the default stream of whichever GPU is current."""
            with self.current():
                return launch()

        return launch if len(self.driver.gpus) == 1 else launch_here

    def retry(self, function: str, status: int, call: Callable[[], int]) -> None:
        raise self.driver.failure(function, status)  # ours was current

    def _load(self, image: bytes) -> Any:
        return self._call("hipModuleLoadData", image)  # which it may go on reading

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(self._call("hipEventElapsedTime", start, end))
