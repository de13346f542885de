"""Read an array through DLPack (https://dmlc.github.io/dlpack/latest/python_spec.html).

We only look inside the capsule and never take it over, so its own destructor releases the export.
The producer may reuse the memory from then on, so the capsule must outlive the kernel.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from tkc.runtime.device import Array, dense_strides
from tkc.runtime.gpus import Driver
from tkc.support.targets import Vendor

# By `DLDeviceType`, whose GPU holds the array. The CPU's memory and pinned memory are nobody's.
_VENDORS: dict[int, Vendor | None] = {
    1: None, 3: None, 11: None, 2: "nvidia", 13: "nvidia", 10: "amd",
}  # fmt: skip
_READ_ONLY, _COPIED = 1, 2
_FAMILIES = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "complex"}
_BYTE_TYPES = {6: "bool", 10: "f8e4m3", 12: "f8e5m2"}
# Immutable arrays, whose exports do not say so.
_IMMUTABLE = {"jax": "Array", "tensorflow": "Tensor"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, because other libraries set `argtypes` on the shared ones.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(value: Any, stream: int, driver: Driver | None) -> tuple[Array, object]:
    """A description of `value`, and its capsule. `stream` now waits for whatever produces it."""
    device_type, device_id = value.__dlpack_device__()
    if device_type not in _VENDORS:
        raise BufferError(f"its device, of type {int(device_type)}, is no GPU of CUDA or ROCm")
    gpu = consumer = None
    if vendor := _VENDORS[device_type]:
        gpu = int(device_id)
        # DLPack names the default stream as the driver does. Another driver's array is refused.
        consumer = driver.stream(stream) if driver and driver.vendor == vendor else None
    try:
        capsule = value.__dlpack__(stream=consumer, max_version=(1, 1))
    except TypeError:  # a producer from before version 1
        capsule = value.__dlpack__(stream=consumer)

    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
        if managed.major != 1:
            raise BufferError(f"it uses version {managed.major}")
        tensor, flags = managed.tensor, managed.flags
    else:
        tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    if flags & _COPIED:
        raise BufferError("it gives a copy")

    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else dense_strides(shape)
    address = tensor.data + tensor.byte_offset
    writable = not flags & _READ_ONLY and not _is_immutable(value)
    return Array(
        _element(tensor), shape, strides, address, gpu, writable, "DLPack", vendor
    ), capsule


def _is_immutable(value: object) -> bool:
    kinds = (getattr(sys.modules.get(module), name, ()) for module, name in _IMMUTABLE.items())
    return isinstance(value, tuple(kinds))


def _element(tensor: _Tensor) -> str:
    if tensor.lanes == 1 and tensor.code in _FAMILIES:
        return f"{_FAMILIES[tensor.code]}{tensor.bits}"
    if tensor.lanes == 1 and tensor.bits == 8 and tensor.code in _BYTE_TYPES:
        return _BYTE_TYPES[tensor.code]
    return f"DLPack type {tensor.code}, {tensor.lanes} x {tensor.bits} bits"
