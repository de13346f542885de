"""Pack elements into the registers that instructions move, and take them out again.

A word that was just unpacked packs to itself, so data that is only moved is never touched.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from tkc.lower.llvm import Function, Scalar, integer, stored_size, width


def word_bits(type: str, count: int) -> int:
    """The bits in each word of `count` packed elements."""
    return 8 * max(min(stored_size(type) * count, 4), stored_size(type))


def register_type(bits: int) -> str:
    """No GPU has 8-bit registers."""
    return f"i{max(bits, 16)}"


def word_types(type: str, count: int) -> list[str]:
    """The registers that `count` packed elements fill."""
    bits = word_bits(type, count)
    return [register_type(bits)] * (8 * stored_size(type) * count // bits)


def are_packed(b: Function, values: Sequence[Scalar]) -> bool:
    return b.recall(("vector", *values)) is not None


def vector(b: Function, values: Sequence[Scalar]) -> Scalar:
    key = ("vector", *values)
    if found := b.recall(key):
        assert isinstance(found, Scalar)
        return found
    whole = Scalar(f"<{len(values)} x {values[0].type}>", "poison")
    for index, value in enumerate(values):
        whole = b.pure(whole.type, "insertelement ", whole, value, integer(index))
    return whole


def elements(b: Function, whole: Scalar, type: str, count: int) -> list[Scalar]:
    values = [b.pure(type, "extractelement ", whole, integer(index)) for index in range(count)]
    b.remember(("vector", *values), whole)
    return values


def pack(b: Function, values: Sequence[Scalar]) -> list[Scalar]:
    if values[0].type == "i1":
        values = [b.resize(value, "i8") for value in values]
    bits = word_bits(values[0].type, len(values))
    each = bits // width(values[0].type)
    groups = (values[start : start + each] for start in range(0, len(values), each))
    words = (joined(b, group, f"i{bits}") for group in groups)
    return [b.resize(word, register_type(bits)) for word in words]


def has_vectors(b: Function, type: str) -> bool:
    return type != "i8" or b.has_byte_vectors


def joined(b: Function, group: Sequence[Scalar], to: str) -> Scalar:
    """The bits of `group`, the first lowest, as one value."""
    if has_vectors(b, group[0].type):
        return b.bitcast(vector(b, group) if len(group) > 1 else group[0], to)
    word = f"i{width(to)}"
    shifted = (b.binary("shl", b.resize(byte, word), 8 * i) for i, byte in enumerate(group))
    return b.bitcast(reduce(partial(b.binary, "or"), shifted), to)


def unpack(b: Function, words: Sequence[Scalar], type: str, count: int) -> list[Scalar]:
    if type == "i1":
        return [b.compare("ne", byte, 0) for byte in unpack(b, words, "i8", count)]
    bits = word_bits(type, count)
    each = bits // width(type)
    exact = [b.resize(word, f"i{bits}") for word in words]
    if each == 1:
        return [b.bitcast(word, type) for word in exact]
    if not has_vectors(b, type):
        return [
            b.resize(b.binary("lshr", word, 8 * i), type) for word in exact for i in range(each)
        ]
    wholes = (b.bitcast(word, f"<{each} x {type}>") for word in exact)
    return [value for whole in wholes for value in elements(b, whole, type, each)]
