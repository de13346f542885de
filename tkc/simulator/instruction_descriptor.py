"""The 32 bits that give a `tcgen05.mma` its shape and types (PTX ISA, "Instruction descriptor")."""

from __future__ import annotations

from functools import cache

from tkc.simulator.descriptors import bits
from tkc.simulator.fault import Fault
from tkc.support.records import record

_NARROW_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}


@record(eq=False)
class Kind:
    name: str
    k: int
    operands: dict[int, str]  # by their codes
    results: dict[int, str]
    reserved: int  # the bits that must be 0, which here include those of sparsity and of `.ws`
    blocks: tuple[int, ...] = ()  # how many elements may share a scale


KINDS = {
    f"kind::{kind.name}": kind
    for kind in (
        Kind("f16", 16, {0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}, 0xE080004C),
        Kind("tf32", 8, {2: "tf32"}, {1: "f32"}, 0xE080004C),
        Kind("f8f6f4", 32, _NARROW_FLOATS, {0: "f16", 1: "f32"}, 0xE080004C),
        Kind("i8", 32, {0: "u8", 1: "s8"}, {2: "s32"}, 0xE0806044),
        Kind("mxf8f6f4", 32, _NARROW_FLOATS, {}, 0x8700004F, (32,)),
        Kind("mxf4", 64, {1: "e2m1"}, {}, 0x8701804F, (32,)),
        Kind("mxf4nvf4", 64, {1: "e2m1"}, {}, 0x8701804F, (32, 16)),
    )
}


@record
class Factor:
    """A or B."""

    name: str
    element: str
    extent: int  # M or N
    is_negated: bool
    is_transposed: bool
    scale_byte: int  # where its scales start in a word of tensor memory


@record
class Scale:
    element: str
    block: int  # how many elements of K share one


@record
class Product:
    a: Factor
    b: Factor
    result: str
    saturates: bool
    scale: Scale | None


@cache
def decode_product(descriptor: int, kind: Kind, block: int | None) -> Product:
    def require(rule: str, holds: bool) -> None:
        if not holds:
            whose = f"the instruction descriptor {descriptor:#x} of `.kind::{kind.name}`"
            raise Fault(f"{whose} needs {rule}")

    def factor(name: str, place: int, extent: int, scale_field: int) -> Factor:
        element = kind.operands.get(bits(descriptor, 7 + 3 * place, 3), "")
        require(f"a type for {name} that the kind has", bool(element))
        negated, transposed = (bool(bits(descriptor, field + place, 1)) for field in (13, 15))
        scale_byte = bits(descriptor, scale_field, 2) if block else 0
        require("aligned scales", not block or scale_byte % (kind.k // block) == 0)
        return Factor(name, element, extent, negated, transposed, scale_byte)

    require(f"0 in the bits {descriptor & kind.reserved:#x}", not descriptor & kind.reserved)
    m, n = 16 * bits(descriptor, 24, 5), 8 * bits(descriptor, 17, 6)
    a, b = factor("A", 0, m, 29), factor("B", 1, n, 4)
    require(f"another M than {m}", m == 128 or (m == 64 and not block))
    in_steps_of_16 = (kind.name == "i8" and n > 32) or (kind.k == 32 and b.is_transposed)
    require(f"another N than {n}", 8 <= n <= 256 and not (in_steps_of_16 and n % 16))
    if block:
        scale = "ue8m0" if bits(descriptor, 23, 1) else "ue4m3"
        require("`ue8m0` scales", scale == "ue8m0" or block == 16)
        return Product(a, b, "f32", False, Scale(scale, block))
    result = kind.results.get(bits(descriptor, 4, 2), "")
    require("a type for D that the kind has", bool(result))
    require("an `f32` result of `bf16`", result == "f32" or "bf16" not in (a.element, b.element))
    return Product(a, b, result, bool(bits(descriptor, 3, 1)), None)
