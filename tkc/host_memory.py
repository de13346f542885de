"""Global memory for the executors that run on the CPU.

A kernel's pointers are the real addresses of the caller's NumPy arrays, so alignment, aliasing
and pointer arithmetic mean what they mean on a GPU. The price is that a wild pointer would be a
wild pointer in this process too. So every access is first matched to a *span*, the bytes of one
argument, and goes through a view of that span alone:

    memory = HostMemory([Span("x", x.ctypes.data, x.nbytes, writable=True)])
    addresses = np.uint64(x.ctypes.data) + 4 * np.arange(8, dtype=np.uint64)
    memory.store(addresses, 2 * memory.load(addresses, np.float32))

Spans may overlap or touch. An access is legal when one span holds all of it, it is aligned to its
own size, and, for a store, that span is writable. The caller keeps the arrays alive.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tkc.support.errors import KernelFault
from tkc.support.records import record

Addresses = NDArray[np.uint64]
_Selection = NDArray[np.bool_] | EllipsisType


@record
class Span:
    """The bytes of one argument."""

    name: str
    address: int
    size: int
    writable: bool

    @property
    def end(self) -> int:
        return self.address + self.size


def host_bytes(span: range) -> NDArray[Any]:
    """The host memory at `span`, as a `uint8` array. It is valid while its owner lives."""
    return np.frombuffer(memoryview((ctypes.c_char * len(span)).from_address(span.start)), np.uint8)


class AccessFault(KernelFault):
    """A refused access. `position` is its place in the flattened array of addresses."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class HostMemory:
    """Checked gathers and scatters. A refused call reads and writes nothing."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = tuple(spans)
        self._views: dict[tuple[Span, int], NDArray[np.void]] = {}

    def load(self, addresses: Addresses, dtype: DTypeLike) -> NDArray[Any]:
        """Return the element at each address, in the shape of `addresses`."""
        return self.load_vectors(addresses, dtype, 1)[..., 0]

    def store(self, addresses: Addresses, values: NDArray[Any]) -> None:
        """Write one element at each address. Of several writes to one address, the last stays."""
        self.store_vectors(addresses, np.broadcast_to(values, np.shape(addresses))[..., None])

    def load_vectors(self, addresses: Addresses, dtype: DTypeLike, count: int) -> NDArray[Any]:
        """Return `count` consecutive elements from each address, along a new last axis."""
        size = np.dtype(dtype).itemsize * count
        flat = np.asarray(addresses, np.uint64).reshape(-1)
        result = np.empty(flat.size, f"V{size}")
        for span, selection in self._resolve(flat, size, write=False):
            view, indices = self._index(span, flat[selection], size)
            result[selection] = view.take(indices)
        return result.view(dtype).reshape(*np.shape(addresses), count)

    def store_vectors(self, addresses: Addresses, values: NDArray[Any]) -> None:
        """Write the last axis of `values` to consecutive elements at each address."""
        size = values.itemsize * values.shape[-1]
        flat = np.asarray(addresses, np.uint64).reshape(-1)
        items = np.ascontiguousarray(values).reshape(-1).view(f"V{size}")
        for span, selection in self._resolve(flat, size, write=True):
            view, indices = self._index(span, flat[selection], size)
            view[indices] = items[selection]

    def check(self, addresses: Addresses, size: int, *, write: bool = False) -> None:
        """Fault unless an access of `size` bytes is legal at each address."""
        self._resolve(np.asarray(addresses, np.uint64).reshape(-1), size, write)

    def describe(self, address: int) -> str:
        """Say where `address` lies in relation to the nearest argument."""
        if not self.spans:
            return f"address {address:#x}, and no argument has any memory"
        span = min(self.spans, key=lambda s: max(s.address - address, address - s.end + 1, 0))
        return f"byte offset {address - span.address} of `{span.name}`, which has {span.size} bytes"

    def _resolve(self, flat: Addresses, size: int, write: bool) -> list[tuple[Span, _Selection]]:
        """Share the accesses out among the spans that admit them."""
        if flat.size == 0:
            return []
        spans = [span for span in self.spans if span.writable or not write]
        aligned = int(np.bitwise_or.reduce(flat)) % size == 0
        low, high = int(flat.min()), int(flat.max())
        for span in spans:
            if aligned and span.address <= low and high + size <= span.end:
                return [(span, ...)]

        parts: list[tuple[Span, _Selection]] = []
        admitted = np.zeros(flat.size, bool)
        for span in spans:
            inside = (flat >= span.address) & (flat <= span.end - size) & ~admitted
            if inside.any():
                parts.append((span, inside))
                admitted |= inside
        admitted &= flat % size == 0
        if not admitted.all():
            position = int(admitted.argmin())
            raise AccessFault(self._explain(int(flat[position]), size, write), position)
        return parts

    def _explain(self, address: int, size: int, write: bool) -> str:
        access = f"{'store' if write else 'load'} of {size} byte{'s' if size > 1 else ''}"
        holders = [span for span in self.spans if span.address <= address <= span.end - size]
        if not holders:
            return f"out-of-bounds {access} at {self.describe(address)}"
        if address % size:
            return f"misaligned {access} at {self.describe(address)}"
        offset = address - holders[0].address
        return f"{access} at byte offset {offset} of `{holders[0].name}`, which is read-only"

    def _index(
        self, span: Span, addresses: Addresses, size: int
    ) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        """Return the aligned items of `size` bytes in `span`, and the index of each address."""
        first = -(-span.address // size)
        view = self._views.get((span, size))
        if view is None:
            whole = range(first * size, span.end // size * size)
            view = self._views[span, size] = host_bytes(whole).view(f"V{size}")
        return view, (addresses.view(np.int64) >> (size.bit_length() - 1)) - first
