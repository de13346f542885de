"""Integer arithmetic (PTX ISA, "Integer Arithmetic Instructions"). It wraps, but for `.sat`."""

from __future__ import annotations

from functools import partial

import numpy as np

from tkc.simulator.datatypes import S32, TYPES, U32, Array
from tkc.simulator.formulas.formula import Builder, Compute, Formula, chain, uniform
from tkc.simulator.modifiers import Modifiers

REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def multiply_high(a: Array, b: Array) -> Array:
    """The upper half of the full product."""
    wide = f"{a.dtype.kind}8" if a.itemsize < 8 else object  # Python's integers do not wrap
    return np.asarray(a.astype(wide) * b.astype(wide) >> 8 * a.itemsize, a.dtype)


def _sum(combine: Compute, a: Array, b: Array, *, saturating: bool) -> Array:
    if not saturating:
        return combine(a, b)
    limits = np.iinfo(b.dtype)
    return np.asarray(combine(a, b, dtype=np.int64).clip(limits.min, limits.max), b.dtype)


def _add(modifiers: Modifiers) -> Formula:
    combine = np.add if modifiers.name == "add" else np.subtract
    return uniform(partial(_sum, combine, saturating=modifiers.flag("sat")), 2)(modifiers)


def _multiply(modifiers: Modifiers) -> Formula:
    part, operand = modifiers.require("lo", "hi", "wide"), modifiers.type()
    if part != "wide":
        return Formula(operand, (operand, operand), np.multiply if part == "lo" else multiply_high)
    wide = TYPES[f"{operand.name[0]}{2 * operand.bits}"]
    return Formula(wide, (operand, operand), lambda a, b: np.multiply(a, b, dtype=wide.storage))


def _multiply_add(modifiers: Modifiers) -> Formula:
    product, saturating = _multiply(modifiers), modifiers.flag("sat")

    def compute(a: Array, b: Array, c: Array) -> Array:
        return _sum(np.add, product.compute(a, b), c, saturating=saturating)

    return Formula(product.result, (*product.sources, product.result), compute)


def _divide(a: Array, b: Array) -> Array:
    """The ISA leaves the direction and x / 0 to the machine. Here: toward zero, and all ones."""
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~b, np.fmod(a, b))


def _extremum(modifiers: Modifiers) -> Formula:
    choose = np.minimum if modifiers.name == "min" else np.maximum
    rectified = chain(choose, partial(np.maximum, 0))
    return uniform(rectified if modifiers.flag("relu") else choose, 2)(modifiers)


def _dot_product(modifiers: Modifiers) -> Formula:
    left, right = modifiers.type(), modifiers.type()
    total = S32 if left.is_signed or right.is_signed else U32

    def compute(a: Array, b: Array, c: Array) -> Array:
        x, y = (word.view(f"{word.dtype.kind}1").astype(c.dtype) for word in (a, b))
        return np.asarray((x * y).reshape(-1, 4).sum(axis=1, dtype=c.dtype) + c)

    return Formula(total, (left, right, total), compute)


BUILDERS: dict[str, Builder] = {
    "add": _add,
    "sub": _add,
    "mul": _multiply,
    "mad": _multiply_add,
    "div": uniform(_divide, 2),
    "rem": uniform(_remainder, 2),
    "abs": uniform(np.abs, 1),
    "neg": uniform(np.negative, 1),
    "min": _extremum,
    "max": _extremum,
    "sad": uniform(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, 3),
    "dp4a": _dot_product,
}
