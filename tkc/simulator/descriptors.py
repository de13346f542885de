"""Where the tensor cores find a matrix in shared memory, given its descriptor.

A descriptor names a slice 32 bytes deep in K. With `span` the swizzle's width, `leading` and
`stride` its two byte offsets, and `b` a byte of the contiguous axis, the unswizzled offsets are:

    K-major             row r:  (r / 8) stride + (r % 8) span + b
      with no swizzle           (r / 8) stride + (r % 8) 16 + (b / 16) leading + b % 16
    MN-major            row k:  (k / 8) stride + (k % 8) span + (b / span) leading + b % span
      with no swizzle           the same, with `leading` and `stride` exchanged

`tcgen05` has one more swizzle, which moves units of 32 bytes and repeats after 4 rows, not 8.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from tkc.simulator.datatypes import Indices
from tkc.simulator.fault import Fault
from tkc.simulator.spaces import swizzle
from tkc.support.records import record

CHUNK = 16
DEPTH = 32  # bytes of K

# The lowest bit of each field (PTX ISA, "Matrix Descriptor Format", "Shared memory descriptor").
_START, _LEADING, _STRIDE, _VERSION, _BASE_OFFSET, _LEADING_MODE = 0, 16, 32, 46, 49, 52
_WIDE_UNITS, _SWIZZLE = 61, 62
_SPANS = (CHUNK, 128, 64, 32)  # by the swizzle mode


def bits(word: int, lowest: int, count: int) -> int:
    return word >> lowest & (1 << count) - 1


@record
class SharedMatrix:
    start: int
    leading: int
    stride: int
    span: int
    unit: int  # the bytes that the swizzle keeps together

    @property
    def period(self) -> int:
        """After how many rows the swizzle repeats."""
        return 8 * CHUNK // self.unit

    @property
    def swizzle_name(self) -> str:
        if self.span == CHUNK:
            return "no swizzle"
        return f"swizzle {self.span}" + ("" if self.unit == CHUNK else f" in units of {self.unit}")


def _decode(descriptor: int, span: int, unit: int) -> SharedMatrix:
    if bits(descriptor, _BASE_OFFSET, 3) and span > CHUNK:  # it shifts only a swizzle
        raise Fault("unsupported descriptor with a base offset")
    start, leading, stride = (bits(descriptor, f, 14) * CHUNK for f in (_START, _LEADING, _STRIDE))
    return SharedMatrix(start, leading, stride, span, unit)


@lru_cache(maxsize=1024)
def wgmma_matrix(descriptor: int) -> SharedMatrix:
    return _decode(descriptor, _SPANS[descriptor >> _SWIZZLE], CHUNK)


@lru_cache(maxsize=1024)
def tcgen05_matrix(descriptor: int) -> SharedMatrix:
    has_wide_units, mode = bits(descriptor, _WIDE_UNITS, 1), descriptor >> _SWIZZLE
    rules = {
        "1 in bits 46 to 48": bits(descriptor, _VERSION, 3) == 1,
        "a relative leading offset": not bits(descriptor, _LEADING_MODE, 1),
        "0 in bits 53 to 60": not bits(descriptor, _LEADING_MODE + 1, 8),
        "a swizzle mode of 0, 1, 2, 4 or 6": not (has_wide_units and mode),
    }
    for rule, holds in rules.items():
        if not holds:
            raise Fault(f"the shared-memory descriptor {descriptor:#x} needs {rule}")
    if has_wide_units:
        return _decode(descriptor, 128, 2 * CHUNK)
    return _decode(descriptor, _SPANS[mode], CHUNK)


@lru_cache(maxsize=1024)
def chunk_addresses(matrix: SharedMatrix, rows: int, row_size: int, transposed: bool) -> Indices:
    """The 16-byte chunks of `rows` rows of `row_size` bytes, in the order of storage."""
    leading, stride, span, period = matrix.leading, matrix.stride, matrix.span, matrix.period
    if transposed and span == CHUNK:
        leading, stride = stride, leading
    row, byte = np.arange(rows)[:, None], np.arange(0, row_size, CHUNK)
    down = row // period * stride + row % period * span
    across = byte // span * leading + byte % span
    return swizzle((matrix.start + down + across).ravel(), span, matrix.unit)
