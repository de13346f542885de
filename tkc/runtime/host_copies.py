"""Carry host arrays to the GPU and back.

The kernel must not be able to tell: arrays that overlap on the host overlap on the GPU, strides
stay as they are, and each address keeps its value modulo 256, so the same entry is right. To that
end the arrays' bytes are merged into disjoint *regions*, and each region moves as a whole.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tkc.artifact.manifest import ELEMENT_BYTES, Parameter
from tkc.host_memory import host_bytes
from tkc.runtime.device import Array, Launch, argument_evaluator

_ALIGNMENT = 256  # of a GPU's allocations


class Memory(Protocol):
    """That of one GPU. The stream orders each copy, and a download has ended when it returns."""

    def allocation(self, size: int) -> contextlib.AbstractContextManager[int]: ...

    def upload(self, target: int, source: int, size: int, stream: int) -> None: ...

    def download(self, target: int, source: int, size: int, stream: int) -> None: ...

    def synchronize(self, stream: int) -> None: ...


@contextlib.contextmanager
def copies(arrays: Mapping[str, Array], gpu: Memory, stream: int) -> Iterator[dict[str, Array]]:
    """`arrays`, with copies for those in host memory, which last as long as the `with` block."""
    hosted = {name: a for name, a in arrays.items() if a.gpu is None and a.span}
    moved = dict(arrays)
    with contextlib.ExitStack() as allocations:
        for region in _regions(array.span for array in hosted.values()):
            padding = region.start % _ALIGNMENT
            copy = allocations.enter_context(gpu.allocation(padding + len(region))) + padding
            gpu.upload(copy, region.start, len(region), stream)
            for name, array in hosted.items():
                if array.address in region:
                    moved[name] = array._replace(address=copy + array.address - region.start)
        yield moved
        gpu.synchronize(stream)


@contextlib.contextmanager
def on_copies(launch: Launch, gpu: Memory, stream: int) -> Iterator[Launch]:
    """The same launch on such copies."""
    with copies(launch.arrays, gpu, stream) as arrays:
        scope = dict(launch.scope)
        for name, array in arrays.items():
            scope[name] = scope[f"{name}.ptr"] = array.address
        values = argument_evaluator(launch.entry)(scope)
        yield replace(launch, values=values, arrays=arrays, scope=scope)


def copy_back(
    parameters: Iterable[Parameter],
    arrays: Mapping[str, Array],
    moved: Mapping[str, Array],
    gpu: Memory,
    stream: int,
) -> None:
    """Bring home what may have been written."""
    for parameter in parameters:
        array = arrays.get(parameter.name)
        if array is None or array.gpu is not None or not parameter.written or not array.span:
            continue
        source = moved[parameter.name].span.start
        if parameter.kind == "pointer":
            gpu.download(array.span.start, source, len(array.span), stream)
        else:
            _download_elements(array, source, gpu, stream)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Aligned as a GPU's allocations are. NumPy's 16 bytes would cost speed."""
    room = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _ALIGNMENT)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _download_elements(array: Array, source: int, gpu: Memory, stream: int) -> None:
    """Leave the gaps between the elements alone: another thread may be writing there."""
    span, size = array.span, ELEMENT_BYTES[array.element]
    fetched = np.empty(len(span), np.uint8)
    gpu.download(fetched.ctypes.data, source, len(span), stream)
    offset, strides = array.address - span.start, [step * size for step in array.strides]
    home, copy = (
        np.ndarray(array.shape, f"u{size}", memory, offset, strides)
        for memory in (host_bytes(span), fetched)
    )
    home[...] = copy


def _regions(spans: Iterable[range]) -> list[range]:
    regions: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if regions and span.start <= regions[-1].stop:
            regions[-1] = range(regions[-1].start, max(regions[-1].stop, span.stop))
        else:
            regions.append(span)
    return regions
