"""Make an op's results and its workspace, in the framework and on the device of its arguments."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tkc.artifact.manifest import FOREIGN_NAMES
from tkc.runtime.arrays import torch_stream_finder
from tkc.runtime.device import Array
from tkc.runtime.elements import numpy_dtype
from tkc.runtime.gpus import LEGACY_STREAM
from tkc.support.errors import LaunchError

Allocator = Callable[[tuple[int, ...], str], Any]  # from a shape and an element type


def allocator(arrays: Iterable[tuple[Any, Array]], stream: int) -> Allocator:
    """That of the first array on a GPU, or else of the first, for a call on `stream`.

    A framework reuses freed memory in the order of the stream that it was allocated on. So that
    must be the stream of the launches, which may still be running when the workspace is dropped.
    """
    like: Any
    like, array = min(arrays, key=_preference, default=(None, None))
    match array.framework if array else "NumPy":
        case "NumPy":
            return _numpy
        case "PyTorch":
            return functools.partial(_torch, like.device, stream)
        case "CuPy":
            return functools.partial(_cupy, like.device, stream)

    def refuse(shape: tuple[int, ...], element: str) -> Any:
        raise LaunchError(
            f"it must allocate, and cannot make a `{type(like).__name__}`; "
            "pass arrays of NumPy, PyTorch, CuPy or JAX"
        )

    return refuse


def _preference(pair: tuple[Any, Array]) -> tuple[bool, bool]:
    _, array = pair
    return array.gpu is None, array.framework not in ("NumPy", "PyTorch", "CuPy")


def _numpy(shape: tuple[int, ...], element: str) -> Any:
    from tkc.runtime.host_copies import aligned_empty

    return aligned_empty(shape, numpy_dtype(element))


def _torch(device: Any, stream: int, shape: tuple[int, ...], element: str) -> Any:
    dtype = getattr(sys.modules["torch"], FOREIGN_NAMES[element])
    return torch_empty_on(stream, *shape, dtype=dtype, device=device)


def torch_empty_on(stream: int, *shape: int, dtype: Any, device: Any) -> Any:
    """As `torch.empty`, for use on `stream`."""
    torch = sys.modules["torch"]
    if str(device) == "cpu" or stream == torch_stream_finder()(device.index):
        return torch.empty(*shape, dtype=dtype, device=device)
    if stream in (0, LEGACY_STREAM):
        owner = torch.cuda.default_stream(device)
    else:
        owner = torch.cuda.ExternalStream(stream, device)
    with torch.cuda.stream(owner):
        return torch.empty(*shape, dtype=dtype, device=device)


def _cupy(device: Any, stream: int, shape: tuple[int, ...], element: str) -> Any:
    cupy = sys.modules["cupy"]
    with device:
        if stream == cupy.cuda.get_current_stream().ptr:
            return cupy.empty(shape, numpy_dtype(element))
        with cupy.cuda.ExternalStream(stream, device.id):
            return cupy.empty(shape, numpy_dtype(element))
