"""Global memory: the addresses of tiles, and masked loads, stores and atomics.

Pointers are the real addresses of the caller's arrays, and `HostMemory` refuses any that lies
outside them. Elements are moved as raw bits, so that even a NaN arrives unchanged.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tkc.host_memory import AccessFault, HostMemory
from tkc.interpreter import elementwise
from tkc.interpreter.faults import Fault, nth_true
from tkc.interpreter.numerics import Array, bits_of, from_bits, number_of
from tkc.ir import ops


def offset(pointer: Array, index: Array, element_size: int) -> Array:
    moved: Array = pointer + index.astype(np.uint64) * element_size
    return moved


def tile_addresses(
    base: Array, strides: Sequence[int], starts: Sequence[int], sizes: Sequence[int], size: int
) -> Array:
    """Only an element outside the tensor can wrap, and `tile_bounds` masks it."""
    index = np.zeros((), np.int64)
    for stride, start, count in zip(strides, starts, sizes, strict=True):
        index = np.add.outer(index, (start + _steps(count)) * stride)
    return offset(base, index, size)


def tile_bounds(extents: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> Array:
    inside = np.ones((), np.bool_)
    for extent, start, count in zip(extents, starts, sizes, strict=True):
        # The bounds are Python integers, so a start near the end of `i64` does not wrap.
        steps = _steps(count)
        inside = np.logical_and.outer(inside, (steps >= -start) & (steps < extent - start))
    return inside


def _steps(count: int) -> Array:
    """The positions along one axis of a tile. A count of 0 is one position and no axis."""
    return np.arange(count, dtype=np.int64) if count else np.zeros((), np.int64)


class GlobalMemory:
    """What all the programs of a launch share. `version` grows whenever it may have changed."""

    def __init__(self, host: HostMemory) -> None:
        self.host = host
        self.version = 0

    def check(self, pointer: Array, mask: Array, size: int, *, write: bool) -> None:
        with _naming_the_element(mask):
            self.host.check(pointer[mask], size, write=write)

    def load(self, pointer: Array, mask: Array, other: Array) -> Array:
        bits = np.array(bits_of(other))
        with _naming_the_element(mask):
            bits[mask] = self.host.load(pointer[mask], bits.dtype)
        return from_bits(bits, number_of(other))

    def store(self, pointer: Array, mask: Array, value: Array) -> None:
        with _naming_the_element(mask):
            self.host.store(pointer[mask], bits_of(value)[mask])
        if mask.any():
            self.version += 1

    def atomic(
        self,
        function: ops.AtomicFunction,
        pointer: Array,
        mask: Array,
        value: Array,
        expected: Array,
    ) -> Array:
        self.check(pointer, mask, value.itemsize, write=True)
        addresses, operands, wanted = pointer[mask], value[mask], expected[mask]
        seen = np.empty_like(operands)
        for batch in _batches_without_repeats(addresses):
            old = seen[batch] = self.host.load(addresses[batch], value.dtype)
            new = _updated(function, old, operands[batch], wanted[batch])
            self.host.store(addresses[batch], new)
            # A failed attempt on a lock writes what was there, and is no progress.
            if old.tobytes() != new.tobytes():
                self.version += 1
        result = np.zeros(value.shape, value.dtype)
        result[mask] = seen
        return result


def _updated(function: ops.AtomicFunction, old: Array, value: Array, expected: Array) -> Array:
    if function == "xchg":
        return value
    if function == "cas":
        return np.where(bits_of(old) == bits_of(expected), value, old)
    if function == "add" and old.dtype == np.float32:
        return _flushed(elementwise.binary("add", _flushed(old), _flushed(value)))
    return elementwise.binary(function, old, value)


def _flushed(x: Array) -> Array:
    """Subnormals become zeros of their own sign, as in the GPU's one atomic `f32` addition."""
    return np.where(np.abs(x) < np.finfo(np.float32).smallest_normal, np.copysign(0, x), x)


def _batches_without_repeats(addresses: Array) -> Iterator[Array]:
    """Positions in `addresses`: the first use of each address, then the second, and so on."""
    order = np.argsort(addresses, kind="stable")
    _, firsts, uses = np.unique(addresses[order], return_index=True, return_counts=True)
    for use in range(uses.max(initial=0)):
        yield order[firsts[uses > use] + use]


@contextmanager
def _naming_the_element(mask: Array) -> Iterator[None]:
    try:
        yield
    except AccessFault as fault:
        raise Fault(str(fault), nth_true(mask, fault.position)) from None
