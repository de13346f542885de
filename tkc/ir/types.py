"""The types of the block IR. A scalar is a block of rank 0."""

from __future__ import annotations

from enum import Enum
from math import prod

from tkc.support.records import record

Shape = tuple[int, ...]


class Number(Enum):
    """An element that is not a pointer. Its value is its name in the language."""

    BOOL = "bool"
    I4 = "i4"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U4 = "u4"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    F4E2M1 = "f4e2m1"
    F8E4M3 = "f8e4m3"
    F8E5M2 = "f8e5m2"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    def __init__(self, name: str) -> None:
        self.is_bool = name == "bool"
        self.is_signed = name[0] == "i"
        self.is_integer = name[0] in "iu"
        self.is_float = not self.is_bool and not self.is_integer
        self.bits = 1 if self.is_bool else int(name.lstrip("iubf").partition("e")[0])
        self.size = max(self.bits // 8, 1)  # bytes in memory
        self.is_nibble = self.bits == 4  # in blocks only, where each takes a byte of its own

    def __str__(self) -> str:
        return self.value

    @property
    def lowest(self) -> int:
        """The least value of an integer type."""
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> int:
        """The greatest value of an integer type."""
        return self.lowest + (1 << self.bits) - 1


BOOL = Number.BOOL
I4, U4, F4E2M1 = Number.I4, Number.U4, Number.F4E2M1
I8, I16, I32, I64 = Number.I8, Number.I16, Number.I32, Number.I64
U8, U16, U32, U64 = Number.U8, Number.U16, Number.U32, Number.U64
F8E4M3, F8E5M2 = Number.F8E4M3, Number.F8E5M2
F16, BF16, F32, F64 = Number.F16, Number.BF16, Number.F32, Number.F64


def integer(bits: int, *, signed: bool) -> Number:
    return Number(f"{'i' if signed else 'u'}{bits}")


@record
class Pointer:
    """An address in global memory."""

    pointee: Number

    bits = 64
    size = 8
    is_bool = is_signed = is_integer = is_float = is_nibble = False

    def __str__(self) -> str:
        return f"*{self.pointee}"


Element = Number | Pointer


@record
class Block:
    """Elements held in registers. Any positive extents are allowed."""

    shape: Shape
    element: Element

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        return f"{self.element}{list(self.shape) if self.shape else ''}"


@record
class Shared:
    """Elements held in shared memory."""

    shape: Shape
    element: Element

    def __str__(self) -> str:
        return f"shared {self.element}{list(self.shape)}"


@record
class Results:
    """The type of an op with no result or with several, which `Result` takes apart."""

    parts: tuple[Block, ...] = ()

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parts))})"


Type = Block | Shared | Results
NOTHING = Results()
