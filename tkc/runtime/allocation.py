"""Make an op's results and its workspace, in the framework and on the device of its arguments."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tkc.artifact.manifest import FOREIGN_NAMES
from tkc.runtime.device import Array
from tkc.runtime.elements import numpy_dtype
from tkc.support.errors import LaunchError

Allocator = Callable[[tuple[int, ...], str], Any]  # from a shape and an element type


def allocator(arrays: Iterable[tuple[Any, Array]], stream: int | None) -> Allocator:
    """That of the first array on a GPU, or else of the first. `stream` is the caller's, if any.

    A framework reuses freed memory in the order of the stream that it was allocated on. So that
    must be the stream of the launches, which may still be running when the workspace is dropped.
    """
    like: Any
    like, array = min(arrays, key=lambda pair: pair[1].gpu is None, default=(None, None))
    match array.framework if array else "NumPy":
        case "NumPy":
            return _numpy
        case "PyTorch":
            return lambda shape, element: _torch(like.device, stream, shape, element)
        case "CuPy":
            return lambda shape, element: _cupy(like.device, stream, shape, element)

    def refuse(shape: tuple[int, ...], element: str) -> Any:
        raise LaunchError(
            f"it must allocate, and cannot make a `{type(like).__name__}`; "
            "pass arrays of NumPy, PyTorch or CuPy"
        )

    return refuse


def _numpy(shape: tuple[int, ...], element: str) -> Any:
    from tkc.runtime.host_copies import aligned_empty

    return aligned_empty(shape, numpy_dtype(element))


def _torch(device: Any, stream: int | None, shape: tuple[int, ...], element: str) -> Any:
    torch = sys.modules["torch"]
    with contextlib.ExitStack() as contexts:
        if stream is not None and device.type == "cuda":
            own = torch.cuda.ExternalStream(stream, device) if stream else None
            contexts.enter_context(torch.cuda.stream(own or torch.cuda.default_stream(device)))
        return torch.empty(shape, dtype=getattr(torch, FOREIGN_NAMES[element]), device=device)


def _cupy(device: Any, stream: int | None, shape: tuple[int, ...], element: str) -> Any:
    cupy = sys.modules["cupy"]
    with device, contextlib.ExitStack() as contexts:
        if stream is not None:
            contexts.enter_context(cupy.cuda.ExternalStream(stream, device.id))
        return cupy.empty(shape, numpy_dtype(element))
