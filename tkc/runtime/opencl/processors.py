"""Find the OpenCL device to use, and give its queues and its memory.

Drivers are found through the system's loader. The CPU runtime that pip installs is not registered
there, so it is opened by its path, and only if the system has no device that will do.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator

from tkc.runtime.opencl.api import Cl, Library
from tkc.support.errors import DeviceError

_LOADER = "libOpenCL.so.1"
_CPU_PACKAGE, _CPU_RUNTIME = "intel-opencl-rt", "libintelocl.so"
_TYPES = {"gpu": Cl.DEVICE_TYPE_GPU, "cpu": Cl.DEVICE_TYPE_CPU}  # the best first
_SUB_GROUP_SIZE = 32
_BLOCKING = 1
_ALIGNMENT = 256  # as of CUDA's allocations. A driver need not offer more than 128.
_SIGNALS, _SIGACTION_BYTES = range(1, 32), 256  # room for any `struct sigaction`
_LLVM_OPTIONS, _COPY_NOTHING = (
    "CL_CONFIG_LLVM_OPTIONS",
    "-sycl-barrier-copy-instruction-threshold=0",
)
_opening = threading.Lock()


def open_processor(kind: str = "") -> Processor:
    """The best device, or the best that is a "gpu" or a "cpu". Else it raises `DeviceError`."""
    with _opening:  # Intel's CPU runtime shows no device to a thread while another is starting it
        return _best(kind)


@functools.cache
def _best(kind: str) -> Processor:
    reasons = []
    for name in _library_names():
        try:
            library = Library(name)
        except DeviceError as error:
            reasons.append(str(error))
            continue
        for processor in _processors(library, kind):
            if not (lack := processor.lack()):
                return processor
            reasons.append(f"the {processor.name} {lack}")
    why = f" ({'; '.join(dict.fromkeys(reasons))})" if reasons else ""
    cures = {"gpu": "an Intel GPU needs its OpenCL driver", "cpu": "a CPU needs the extra `intel`"}
    cure = cures.get(kind) or ", and ".join(cures.values())
    raise DeviceError(f"there is no usable OpenCL {kind.upper() or 'device'}{why}; {cure}")


def _library_names() -> Iterator[str]:
    yield _LOADER

    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files(_CPU_PACKAGE) or ():
            if file.name == _CPU_RUNTIME:
                yield os.path.realpath(str(file.locate()))


def _processors(library: Library, kind: str) -> Iterator[Processor]:
    platforms = library.handles("clGetPlatformIDs")
    for each in [kind] if kind else _TYPES:
        for platform in platforms:
            for handle in library.handles("clGetDeviceIDs", platform, _TYPES[each]):
                yield Processor(library, handle, is_gpu=each == "gpu")


@contextlib.contextmanager
def _keeping_signals() -> Iterator[None]:
    """Intel's CPU runtime puts in LLVM's handlers, which swallow `SIGUSR1` among others.

    Python's own `signal` knows only its own handlers, and works only on the main thread.
    """
    sigaction = ctypes.CDLL(None).sigaction
    actions = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in _SIGNALS}
    for number, action in actions.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in actions.items():
            sigaction(number, action, None)


@contextlib.contextmanager
def _sparing_a_pass(driver_version: str) -> Iterator[None]:
    """One of the CPU runtime's passes uses freed memory if a kernel has dozens of barriers.

    The runtime reads LLVM's options as it makes a context, and exits at one that it does not know.
    """
    if _LLVM_OPTIONS in os.environ or not driver_version.startswith("2026."):
        yield
        return
    os.environ[_LLVM_OPTIONS] = _COPY_NOTHING
    try:
        yield
    finally:
        del os.environ[_LLVM_OPTIONS]


class Processor:
    """One device. Its context and its queues last until the process ends."""

    def __init__(self, library: Library, handle: int, is_gpu: bool) -> None:
        self.library, self.handle, self.is_gpu = library, handle, is_gpu
        self.name = library.text("clGetDeviceInfo", handle, Cl.DEVICE_NAME)
        self.driver_version = library.text("clGetDeviceInfo", handle, Cl.DRIVER_VERSION)
        self.most_threads = self._number(Cl.DEVICE_MAX_WORK_GROUP_SIZE)
        self.shared_bytes = self._number(Cl.DEVICE_LOCAL_MEM_SIZE)
        self._memory_sharing = self._number(Cl.DEVICE_SVM_CAPABILITIES)
        # It can then be given any address of this process.
        self.shares_memory = bool(self._memory_sharing & Cl.DEVICE_SVM_FINE_GRAIN_SYSTEM)
        self._idle_queues: list[int] = []
        self._context = 0

    def _number(self, what: Cl) -> int:
        return self.library.number("clGetDeviceInfo", self.handle, what)

    def lack(self) -> str:
        """Why it cannot run tkc's code, or nothing."""
        ask = "clGetDeviceInfo", self.handle
        if "SPIR-V" not in self.library.text(*ask, Cl.DEVICE_IL_VERSION):
            return "takes no SPIR-V"
        sizes = memoryview(self.library.info(*ask, Cl.DEVICE_SUB_GROUP_SIZES_INTEL)).cast("Q")
        if _SUB_GROUP_SIZE not in sizes.tolist():
            return f"has no sub-groups of {_SUB_GROUP_SIZE}"
        return "" if self._memory_sharing else "has no shared virtual memory"

    @functools.cached_property
    def num_sms(self) -> int:
        """An Intel GPU calls each vector engine a compute unit, but a program takes an Xe-core."""
        engines = self._number(Cl.DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL) if self.is_gpu else 1
        return max(self._number(Cl.DEVICE_MAX_COMPUTE_UNITS) // max(engines, 1), 1)

    @property
    def context(self) -> int:
        with _opening:
            if not self._context:
                device = ctypes.byref(ctypes.c_void_p(self.handle))
                with _keeping_signals(), _sparing_a_pass(self.driver_version):
                    self._context = self.library.create(
                        "clCreateContext", None, 1, device, None, None
                    )
        return self._context

    def take_queue(self) -> int:
        """One for the caller alone, so that threads do not wait for each other's launches."""
        try:
            return self._idle_queues.pop()
        except IndexError:
            place = self.context, self.handle
            return self.library.create("clCreateCommandQueueWithProperties", *place, None)

    def finish_queue(self, queue: int) -> None:
        """Wait for it, and take it back."""
        try:
            self.synchronize(queue)
        finally:
            self._idle_queues.append(queue)

    # For `host_copies`, whose streams are queues here.

    @contextlib.contextmanager
    def allocation(self, size: int) -> Iterator[int]:
        allocate, free = (self.library.functions[name] for name in ("clSVMAlloc", "clSVMFree"))
        memory = allocate(self.context, Cl.MEM_READ_WRITE, size + _ALIGNMENT, 0)
        if not memory:
            raise DeviceError(f"the {self.name} cannot allocate {size:,} bytes")
        try:
            yield memory + -memory % _ALIGNMENT
        finally:
            free(self.context, memory)

    def upload(self, target: int, source: int, size: int, stream: int) -> None:
        copy = target, source, size
        self.library.call("clEnqueueSVMMemcpy", stream, _BLOCKING, *copy, 0, None, None)

    download = upload

    def synchronize(self, stream: int) -> None:
        self.library.call("clFinish", stream)
