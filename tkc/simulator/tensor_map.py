"""The 128-byte descriptor that TMA reads.

The hardware's encoding is not published, so this is one of the simulator's own. A kernel cannot
tell, since it may only pass the descriptor's address along.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from tkc.artifact.manifest import MAP_ELEMENT_BYTES
from tkc.simulator.fault import Fault
from tkc.support.errors import LaunchError
from tkc.support.records import record

TENSOR_MAP_SIZE = 128
_MAGIC = b"tkc map\0"
_LAYOUT = struct.Struct("<8s8s2H5HQ5Q4Q18x")
_MOST_AXES = 5


@record
class TensorMap:
    element: str
    address: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for every axis but the innermost
    box: tuple[int, ...]
    swizzle: int

    @property
    def element_size(self) -> int:
        return MAP_ELEMENT_BYTES[self.element]


def encode_tensor_map(
    element: str,
    address: int,
    dims: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
) -> bytes:
    """Do what `cuTensorMapEncodeTiled` does, raising `LaunchError` where it would refuse.

    Axes go innermost first. `strides` is in bytes and leaves out the innermost axis. `swizzle` is
    0, 32, 64 or 128 bytes. There is no interleave or element stride, and the fill is zeros.
    """
    rank, size = len(dims), MAP_ELEMENT_BYTES.get(element, 0)
    row = size * box[0] if box else 0
    rules = {
        f"an element type that TMA has, not `{element}`": size > 0,
        "1 to 5 axes": 1 <= rank <= _MOST_AXES,
        "a box extent for each axis": len(box) == rank,
        "a stride for each axis but the innermost": len(strides) == rank - 1,
        "an address that is a multiple of 16": address % 16 == 0,
        "extents from 1 to 2^32": all(1 <= dim <= 2**32 for dim in dims),
        "strides that are multiples of 16 bytes": all(stride % 16 == 0 for stride in strides),
        "strides from 0 to below 2^40": all(0 <= stride < 2**40 for stride in strides),
        "box extents from 1 to 256": all(1 <= extent <= 256 for extent in box),
        "box rows that are a multiple of 16 bytes": row % 16 == 0,
        "a swizzle of 0, 32, 64 or 128 bytes": swizzle in (0, 32, 64, 128),
        "box rows no wider than the swizzle": swizzle == 0 or row <= swizzle,
    }
    for rule, holds in rules.items():
        if not holds:
            raise LaunchError(f"a tensor map needs {rule}")
    padding = (0,) * (_MOST_AXES - rank)
    extents = (*box, *padding, address, *dims, *padding, *strides, *padding)
    return _LAYOUT.pack(_MAGIC, element.encode(), rank, swizzle, *extents)


def decode_tensor_map(encoded: bytes) -> TensorMap:
    magic, name, rank, swizzle, *rest = _LAYOUT.unpack(encoded)
    if magic != _MAGIC:
        raise Fault("the operand is not the address of a tensor map")
    box, address, dims, strides = rest[:5], rest[5], rest[6:11], rest[11:]
    element = name.rstrip(b"\0").decode()
    return TensorMap(
        element, address, tuple(dims[:rank]), tuple(strides[: rank - 1]), tuple(box[:rank]), swizzle
    )
