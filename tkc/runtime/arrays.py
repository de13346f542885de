"""Turn whatever a caller passes into a description that belongs to no framework.

A description is hashable and holds all that a launch depends on, so two calls with equal
descriptions are the same launch. What cannot be used becomes `Unusable`, and the binder, which
knows the parameter's name, reports it.

PyTorch, CuPy and NumPy arrays are read through their own attributes, which is many times quicker
than through a protocol. No framework is imported here: a caller who has its array has imported it.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tkc.artifact.manifest import ELEMENT_BYTES, FLOAT_TYPES
from tkc.runtime import dlpack
from tkc.runtime.device import Array, dense_strides
from tkc.runtime.elements import element_name
from tkc.runtime.loans import Loans
from tkc.support.errors import LaunchError
from tkc.support.targets import Vendor


class Plain(NamedTuple):
    """Anything but an array. To Python `1 == 1.0` and `0.0 == -0.0`, but not to a kernel."""

    value: Any
    type: type
    sign: float = 1.0


class Unusable(NamedTuple):
    what: str  # completes "but is ..."


Description = Array | Plain | Unusable


def describe(value: Any, stream: int, loans: Loans | None = None) -> Description:
    """Describe `value` for work on `stream`. A caller who will launch on it must keep `loans`."""
    kind: Any = type(value)
    if describer := _describer(kind):
        return describer(value)
    return _other(value, stream, loans or Loans())


def describe_call(
    args: Sequence[Any], named: Mapping[str, Any], stream: int, loans: Loans
) -> tuple[list[Description], dict[str, Description]]:
    described = [describe(value, stream, loans) for value in args]
    return described, {name: describe(value, stream, loans) for name, value in named.items()}


def current_streams(values: Iterable[Any]) -> list[int]:
    """The stream that each GPU array's framework is working on, if it tells."""
    streams = []
    for value in values:
        kind: Any = type(value)
        if (stream := _stream_finder(kind)(value)) is not None:
            streams.append(stream)
    return streams


def stream_handle(stream: Any) -> int:
    """The driver's handle of a PyTorch, CuPy or cuda-python stream, or of a plain handle."""
    if hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif _is(type(stream), "torch", "Stream") and stream.device.type == "cuda":
        names = {key: getattr(stream, key) for key in ("stream_id", "device_index", "device_type")}
        handle = sys.modules["torch"].cuda.Stream(**names).cuda_stream
    elif hasattr(stream, "ptr"):
        handle = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = int(stream) if type(stream).__name__ == "CUstream" else stream
    if isinstance(handle, bool) or not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise LaunchError(f"`stream` must be a GPU's stream or its handle, but is `{stream!r}`")
    return handle


def is_torch_tensor(kind: type) -> bool:
    return _is(kind, "torch", "Tensor")


def are_for_jax(values: Iterable[Any]) -> bool:
    """Whether some are JAX's arrays or tracers, and any other arrays are NumPy's."""
    if "jax" not in sys.modules:
        return False
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    arrays = [x for x in values if isinstance(x, jax.Array) or hasattr(x, "__dlpack__")]
    foreign = [x for x in arrays if not isinstance(x, numpy.ndarray)]
    return bool(foreign) and all(isinstance(x, jax.Array) for x in foreign)


def torch_stream_finder() -> Callable[[int], int]:
    """A function from a GPU's ordinal to PyTorch's current stream on it."""
    torch = sys.modules["torch"]
    # The public function builds a `Stream` object, which takes as long as a launch.
    return getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
        lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
    )


def _is(kind: type, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name, ()))


@functools.lru_cache(maxsize=256)
def _describer(kind: type) -> Callable[[Any], Description] | None:
    if is_torch_tensor(kind):
        return _torch
    if _is(kind, "numpy", "ndarray"):
        return _numpy
    if _is(kind, "cupy", "ndarray"):
        return _cupy
    if kind in (int, bool, str, type(None)):
        return lambda value: Plain(value, kind)
    if kind is float:
        return lambda value: Plain(value, kind, math.copysign(1, value))
    return None


@functools.lru_cache(maxsize=256)
def _stream_finder(kind: type) -> Callable[[Any], int | None]:
    if is_torch_tensor(kind):
        find = torch_stream_finder()
        return lambda tensor: find(tensor.get_device()) if tensor.is_cuda else None
    if _is(kind, "cupy", "ndarray"):
        return lambda array: sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr
    if hasattr(kind, "__dlpack__") or issubclass(kind, int | float):
        return lambda value: None
    return lambda value: (_interface_of(value) or {}).get("stream")


_element = functools.lru_cache(maxsize=256)(element_name)


def _torch(tensor: Any) -> Description:
    vendor: Vendor | None
    if tensor.is_cuda:
        # PyTorch for ROCm calls its GPUs "cuda" too.
        gpu, vendor = tensor.get_device(), "amd" if sys.modules["torch"].version.hip else "nvidia"
    elif tensor.is_cpu:
        gpu, vendor = None, None
    else:
        return Unusable(f"a tensor on the device `{tensor.device}`")
    try:
        shape, strides, address = tensor.shape, tensor.stride(), tensor.data_ptr()
    except RuntimeError:
        return Unusable("a tensor with no strided storage")
    # A view adds its offset to the null address of such a storage.
    if address == tensor.storage_offset() * tensor.element_size() and tensor.numel():
        return Unusable("a tensor with no memory, such as a `DTensor`, a fake or a freed one")
    if tensor.is_neg():
        return Unusable("a lazily negated view; pass its `resolve_neg()`")
    return Array(_element(tensor.dtype), shape, strides, address, gpu, True, "PyTorch", vendor)


def _numpy(array: Any) -> Description:
    address, writable = array.ctypes.data, array.flags.writeable
    layout = array.shape, array.strides
    return _from_bytes(_element(array.dtype), *layout, address, None, writable, "NumPy")


def _cupy(array: Any) -> Description:
    layout = array.shape, array.strides
    vendor: Vendor = "amd" if sys.modules["cupy"].cuda.runtime.is_hip else "nvidia"
    return _from_bytes(
        _element(array.dtype), *layout, array.data.ptr, array.device.id, True, "CuPy", vendor
    )


def _other(value: Any, stream: int, loans: Loans) -> Description:
    if not isinstance(value, type):
        if hasattr(value, "__dlpack__"):
            try:
                array, capsule = dlpack.read(value, stream, loans.driver)
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                return Unusable(f"an array that DLPack cannot export ({error})")
            loans.exports.append(capsule)
            return array
        if (interface := _interface_of(value)) is not None:
            return _cuda_array(interface, loans)
    try:
        hash(value)
    except TypeError:
        return Unusable(f"a `{type(value).__name__}`")
    is_float = isinstance(value, float) or element_name(type(value)) in FLOAT_TYPES
    return Plain(value, type(value), math.copysign(1, value) if is_float else 1)


def _interface_of(value: Any) -> dict[str, Any] | None:
    interface = getattr(value, "__cuda_array_interface__", None)
    return interface if isinstance(interface, dict) else None


def _cuda_array(interface: dict[str, Any], loans: Loans) -> Description:
    import numpy as np

    if interface.get("mask") is not None:
        return Unusable("a masked array")
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(operator.index, interface["shape"]))
    address, read_only = interface["data"]
    strides = interface.get("strides") or dense_strides(shape, dtype.itemsize)
    if not (driver := loans.driver):
        return Unusable("an array on a GPU, which a kernel that runs on the CPU cannot reach")
    # An empty array may have no address to ask about.
    gpu = driver.current_gpu() if 0 in shape or not address else driver.gpu_of(address)
    if interface.get("stream") is not None:
        loans.streams.append(interface["stream"])
    writable = not read_only
    return _from_bytes(_element(dtype), shape, strides, address, gpu, writable, "CUDA array")


def _from_bytes(
    element: str,
    shape: tuple[int, ...],
    byte_strides: Sequence[int],
    address: int,
    gpu: int | None,
    writable: bool,
    framework: str,
    vendor: Vendor | None = None,
) -> Description:
    strides = _element_strides(element, shape, tuple(byte_strides))
    if strides is None:
        return Unusable(f"an array whose strides, {tuple(byte_strides)} bytes, split its elements")
    return Array(element, shape, strides, address, gpu, writable, framework, vendor)


@functools.lru_cache(maxsize=1024)
def _element_strides(
    element: str, shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> tuple[int, ...] | None:
    size = ELEMENT_BYTES.get(element, 1)
    used = [step for extent, step in zip(shape, byte_strides, strict=True) if extent > 1]
    if 0 not in shape and any(step % size for step in used):
        return None
    return tuple(step // size for step in byte_strides)
