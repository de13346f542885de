"""OpenCL's calls, through `ctypes`. The names and numbers are those of Khronos's CL/cl.h."""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from tkc.support.errors import DeviceError


class Cl(IntEnum):
    """Each is the header's name without `CL_`."""

    DEVICE_TYPE_CPU = 1 << 1
    DEVICE_TYPE_GPU = 1 << 2
    DEVICE_MAX_COMPUTE_UNITS = 0x1002
    DEVICE_MAX_WORK_GROUP_SIZE = 0x1004
    DEVICE_LOCAL_MEM_SIZE = 0x1023
    DEVICE_NAME = 0x102B
    DRIVER_VERSION = 0x102D
    DEVICE_SVM_CAPABILITIES = 0x1053
    DEVICE_SVM_FINE_GRAIN_SYSTEM = 1 << 2
    DEVICE_IL_VERSION = 0x105B
    DEVICE_SUB_GROUP_SIZES_INTEL = 0x4108
    DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL = 0x4254
    MEM_READ_WRITE = 1 << 0
    PROGRAM_BINARY_SIZES = 0x1165
    PROGRAM_BINARIES = 0x1166
    PROGRAM_BUILD_LOG = 0x1183
    KERNEL_NUM_ARGS = 0x1191
    KERNEL_WORK_GROUP_SIZE = 0x11B0


class Status(IntEnum):
    """The failures that sound calls can meet. Any other is shown by its number."""

    DEVICE_NOT_AVAILABLE = -2
    MEM_OBJECT_ALLOCATION_FAILURE = -4
    OUT_OF_RESOURCES = -5
    OUT_OF_HOST_MEMORY = -6
    BUILD_PROGRAM_FAILURE = -11
    INVALID_VALUE = -30
    INVALID_KERNEL_NAME = -46
    INVALID_ARG_VALUE = -50
    INVALID_WORK_GROUP_SIZE = -54
    INVALID_GLOBAL_WORK_SIZE = -63


_P = c_void_p
_QUERY = (c_uint32, c_size_t, _P, _P)  # what is asked, the room, the answer and its size
_EVENTS = (c_uint32, _P, _P)  # those to wait for, and the one to make
# The result and the parameters of each function. One that makes an object gives its status last.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "clGetPlatformIDs": (c_int32, c_uint32, _P, _P),
    "clGetDeviceIDs": (c_int32, _P, c_uint64, c_uint32, _P, _P),
    "clGetDeviceInfo": (c_int32, _P, *_QUERY),
    "clCreateContext": (_P, _P, c_uint32, _P, _P, _P, _P),
    "clCreateCommandQueueWithProperties": (_P, _P, _P, _P, _P),
    "clCreateProgramWithIL": (_P, _P, _P, c_size_t, _P),
    "clCreateProgramWithBinary": (_P, _P, c_uint32, _P, _P, _P, _P, _P),
    "clBuildProgram": (c_int32, _P, c_uint32, _P, c_char_p, _P, _P),
    "clGetProgramInfo": (c_int32, _P, *_QUERY),
    "clGetProgramBuildInfo": (c_int32, _P, _P, *_QUERY),
    "clReleaseProgram": (c_int32, _P),
    "clCreateKernel": (_P, _P, c_char_p, _P),
    "clGetKernelInfo": (c_int32, _P, *_QUERY),
    "clGetKernelWorkGroupInfo": (c_int32, _P, _P, *_QUERY),
    "clReleaseKernel": (c_int32, _P),
    "clSetKernelArg": (c_int32, _P, c_uint32, c_size_t, _P),
    "clSetKernelArgSVMPointer": (c_int32, _P, c_uint32, _P),
    "clEnqueueNDRangeKernel": (c_int32, _P, _P, c_uint32, _P, _P, _P, *_EVENTS),
    "clFinish": (c_int32, _P),
    "clSVMAlloc": (_P, _P, c_uint64, c_size_t, c_uint32),
    "clSVMFree": (None, _P, _P),
    "clEnqueueSVMMemcpy": (c_int32, _P, c_uint32, _P, _P, c_size_t, *_EVENTS),
}
# With no argument types, `ctypes` passes each argument as the type that it has, which is quickest.
_Direct = ctypes.CFUNCTYPE(c_int32)


class Library:
    """A loader of the system's drivers, or one driver. Both have the whole API."""

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            library = ctypes.CDLL(name)
            self.functions = {
                function: ctypes.CFUNCTYPE(*types)((function, library))
                for function, types in FUNCTIONS.items()
            }
        except (OSError, AttributeError) as error:
            raise DeviceError(str(error)) from None

    def call(self, function: str, *args: object) -> None:
        if status := self.functions[function](*args):
            raise failure(function, status)

    def create(self, function: str, *args: object) -> int:
        status = c_int32()
        made: int = self.functions[function](*args, ctypes.byref(status))
        if status:
            raise failure(function, status.value)
        return made

    def direct(self, function: str) -> Any:
        """For a call that every launch makes. Its arguments must be `ctypes` objects."""
        return ctypes.cast(self.functions[function], _Direct)

    def handles(self, function: str, *args: object) -> list[int]:
        """The platforms or the devices. To have none is an error to OpenCL."""
        count = c_uint32()
        if self.functions[function](*args, 0, None, ctypes.byref(count)) or not count:
            return []
        found = (c_uint64 * count.value)()
        self.call(function, *args, count, found, None)
        return list(found)

    def info(self, function: str, *args: object) -> bytes:
        """The answer to a query. It is empty from a driver that does not know the query."""
        size = c_size_t()
        if self.functions[function](*args, 0, None, ctypes.byref(size)):
            return b""
        answer = ctypes.create_string_buffer(size.value)
        self.call(function, *args, size, answer, None)
        return answer.raw

    def number(self, function: str, *args: object) -> int:
        return int.from_bytes(self.info(function, *args), sys.byteorder)

    def text(self, function: str, *args: object) -> str:
        return self.info(function, *args).partition(b"\0")[0].decode(errors="replace").strip()


def failure(function: str, status: int) -> DeviceError:
    cause = f"CL_{Status(status).name}" if status in list(Status) else f"error {status}"
    return DeviceError(f"`{function}` failed with {cause}")
