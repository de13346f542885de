"""Logic, shifts and bit fields.

A shift by the width or more gives zeros or copies of the sign, in NumPy as in PTX.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.datatypes import U32, Array, unsigned
from tkc.simulator.formulas.formula import Builder, Compute, Formula, uniform
from tkc.simulator.modifiers import Modifiers

_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# A mode of `prmt` is four ordinary selectors, of which the third operand picks one.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _ones(count: Array, like: Array) -> Array:
    """The lowest `count` bits, in the type of `like`."""
    return np.asarray(~(~like.dtype.type(0) << count.astype(like.dtype)))


def _shift(direction: Compute) -> Builder:
    return uniform(lambda a, n: direction(a, np.minimum(n, 64).astype(a.dtype)), 1, U32)


def _funnel_shift(modifiers: Modifiers) -> Formula:
    left = modifiers.require("l", "r") == "l"
    clamp = modifiers.require("clamp", "wrap") == "clamp"

    def compute(low: Array, high: Array, amount: Array) -> Array:
        n = _width(amount, clamp)
        return np.asarray(high << n | low >> (32 - n) if left else high << (32 - n) | low >> n)

    return uniform(compute, 3)(modifiers)


def _look_up(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros_like(a)
    for row in range(8):
        if int(table[0]) >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _pick_bytes(a: Array, b: Array, selector: Array) -> Array:
    """Each nibble of `selector` picks one of the eight bytes; its top bit spreads the sign."""
    pool = b.astype(np.uint64) << 32 | a
    nibbles = selector[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
    picked = (pool[:, None] >> 8 * (nibbles & 7)).astype(np.int8)
    return np.ravel(np.where(nibbles & 8, picked >> 7, picked))


def _permute(modifiers: Modifiers) -> Formula:
    mode = modifiers.take(*_PERMUTATIONS)
    if mode is None:
        return uniform(_pick_bytes, 3)(modifiers)
    selectors = np.array(_PERMUTATIONS[mode], np.uint32)
    return uniform(lambda a, b, c: _pick_bytes(a, b, selectors[c & 3]), 3)(modifiers)


def _width(amount: Array, clamp: bool) -> Array:
    return np.asarray(np.minimum(amount, 32) if clamp else amount & 31)


def _bit_mask(modifiers: Modifiers) -> Formula:
    clamp = modifiers.require("clamp", "wrap") == "clamp"
    return uniform(lambda a, b: _ones(_width(b, clamp), a) << _width(a, clamp), 2)(modifiers)


def _extend(modifiers: Modifiers) -> Formula:
    clamp = modifiers.require("clamp", "wrap") == "clamp"

    def compute(a: Array, width: Array) -> Array:
        excess = (32 - _width(width, clamp)).astype(a.dtype)
        return np.asarray(a << excess >> excess)

    return uniform(compute, 1, U32)(modifiers)


def _extract(a: Array, position: Array, length: Array) -> Array:
    keep = _ones(length & 0xFF, a)
    shifted = a >> (position & 0xFF).astype(a.dtype)
    field: Array = shifted & keep
    if a.dtype.kind != "i":
        return field
    negative = shifted >> ((length & 0xFF).astype(a.dtype) - 1) & 1
    return np.where((negative != 0) & (keep != 0), field | ~keep, field)


def _insert(field: Array, base: Array, position: Array, length: Array) -> Array:
    start = (position & 0xFF).astype(base.dtype)
    window = _ones(length & 0xFF, base) << start
    return np.asarray(base & ~window | field << start & window)


def _population(x: Array) -> Array:
    return np.asarray(np.bitwise_count(x.view(unsigned(x.itemsize))), np.uint32)


def _bit_length(x: Array) -> Array:
    for distance in 1, 2, 4, 8, 16, 32:
        x = x | x >> distance
    return _population(x)


def _find(modifiers: Modifiers) -> Formula:
    as_shift, operand = modifiers.flag("shiftamt"), modifiers.type()

    def compute(x: Array) -> Array:
        length = _bit_length(np.where(x < 0, ~x, x))
        place = operand.bits - length if as_shift else length - 1
        return np.where(length != 0, place, length - 1)

    return Formula(U32, (operand,), compute)


def _reverse(x: Array) -> Array:
    return _REVERSED_BYTES[x.byteswap().view(np.uint8)].view(x.dtype)


BUILDERS: dict[str, Builder] = {
    "and": uniform(np.bitwise_and, 2),
    "or": uniform(np.bitwise_or, 2),
    "xor": uniform(np.bitwise_xor, 2),
    "not": uniform(np.invert, 1),
    "cnot": uniform(lambda x: (x == 0).astype(x.dtype), 1),
    "lop3": uniform(_look_up, 4),
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "shf": _funnel_shift,
    "prmt": _permute,
    "bmsk": _bit_mask,
    "szext": _extend,
    "bfe": uniform(_extract, 1, U32, U32),
    "bfi": uniform(_insert, 2, U32, U32),
    "popc": uniform(_population, 1, result=U32),
    "clz": uniform(lambda x: 8 * x.itemsize - _bit_length(x), 1, result=U32),
    "bfind": _find,
    "brev": uniform(_reverse, 1),
}
