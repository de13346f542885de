"""`printf`, through the buffer that HIP's runtime empties when a kernel has ended.

This is the form that `clang -mprintf-kind=buffered` writes. The buffer starts with two words: the
bytes that are used, and those that there are. Then come the records:

    4 x its size | the format, with zeros up to a multiple of 8 bytes | 8 bytes for each argument
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from tkc.lower.llvm import GLOBAL_POINTER, Function, Scalar, integer

_HEADER_BYTES = 8
# The runtime gives a buffer only to a code object that lists some format. The records have their
# own, so this one is never used. Its node has a number that source lines will not reach.
_SOME_FORMAT = ("!llvm.printf.fmts = !{!999999999}", '!999999999 = !{!"0:0:ffffffff,unused"}')


def printf(b: Function, buffer: Scalar, text: str, arguments: Sequence[Scalar]) -> None:
    """A line for which there is no room is lost."""
    b.declarations |= dict.fromkeys(_SOME_FORMAT)
    encoded = text.encode()
    padded = encoded + bytes(8 - len(encoded) % 8)
    fields = [*(integer(x, "i64") for (x,) in struct.iter_unpack("<Q", padded)), *arguments]
    size = 4 + 8 * len(fields)
    start, fits = _reserve(b, buffer, size)

    def write() -> None:
        record = _advanced(b, buffer, b.binary("add", start, _HEADER_BYTES))
        b.statement(f"store {integer(4 * size)}, {record}, align 4")
        for index, field in enumerate(fields):
            b.statement(f"store {field}, {_advanced(b, record, integer(4 + 8 * index))}, align 4")

    b.branch(fits, write)


def _reserve(b: Function, buffer: Scalar, size: int) -> list[Scalar]:
    """Where `size` bytes start, and whether they fit. The runtime trusts the count of used ones."""
    capacity = b.effect("i32", f"load i32, {_advanced(b, buffer, integer(4))}")

    def attempt(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        guess, end = carried[0], b.binary("add", carried[0], size)
        fits = b.compare("ule", end, capacity)
        swap = f'cmpxchg {buffer}, {guess}, {b.select(fits, end, guess)} syncscope("agent")'
        seen = b.field("i32", b.effect("{i32, i1}", f"{swap} monotonic monotonic"), 0)
        return b.compare("ne", seen, guess), [seen, fits]

    return b.loop([integer(0), integer(0, "i1")], attempt)


def _advanced(b: Function, pointer: Scalar, offset: Scalar) -> Scalar:
    return b.pure(GLOBAL_POINTER, "getelementptr i8, ", pointer, offset)
