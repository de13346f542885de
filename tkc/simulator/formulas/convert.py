"""`cvt`, between any two numeric types."""

from __future__ import annotations

import numpy as np

from tkc.simulator.datatypes import F32, Array, DType, Type
from tkc.simulator.formulas import rounding
from tkc.simulator.formulas.floating import relu
from tkc.simulator.formulas.formula import Builder, Compute, Formula, chain
from tkc.simulator.modifiers import Modifiers

_TO_INTEGRAL: dict[str, Compute] = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
}
TF32_BITS = 0xFFFFE000  # the sign, the exponent and ten bits of an `f32`


def _convert(modifiers: Modifiers) -> Formula:
    target, source = modifiers.type(), modifiers.type()
    if not source.is_float:
        build = _integer_to_float if target.is_float else _integer_to_integer
    elif target.name == "tf32":
        build = _float_to_tf32
    else:
        build = _float_to_float if target.is_float else _float_to_integer
    compute = build(modifiers, target, source)
    if target.is_packed and not source.is_packed:  # the first operand becomes the upper half
        return Formula(
            target, (source, source), lambda high, low: compute(np.array([low, high]).T.ravel())
        )
    return Formula(target, (source,), compute)


def _integer_to_integer(modifiers: Modifiers, target: Type, source: Type) -> Compute:
    if not modifiers.flag("sat"):
        return lambda x: x.astype(target.element)
    into, out_of = np.iinfo(target.element), np.iinfo(source.element)
    low, high = max(into.min, out_of.min), min(into.max, out_of.max)
    return lambda x: x.clip(low, high).astype(target.element)


def _integer_to_float(modifiers: Modifiers, target: Type, source: Type) -> Compute:
    mode, saturating = modifiers.require(*rounding.MODES), modifiers.flag("sat")
    modifiers.flag("ftz")  # no integer is subnormal

    def compute(x: Array) -> Array:
        if source.size < 8:
            result = rounding.narrow(x.astype(np.float64), target.element, mode)
        else:  # each half is exact in `f64`
            high, low = (x >> 32) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64)
            result = rounding.add(high, low, target.element, mode)
        return rounding.saturate(result) if saturating else result

    return compute


def _float_to_integer(modifiers: Modifiers, target: Type, source: Type) -> Compute:
    to_integral = _TO_INTEGRAL[modifiers.require(*_TO_INTEGRAL)]
    flushing = modifiers.flag("ftz")
    modifiers.flag("sat")  # this conversion always saturates
    limits = np.iinfo(target.element)
    # NaN becomes zero, unless either side is 64 bits wide: then only the top bit is set.
    top_bit = np.array(1 << target.bits - 1, np.uint64).astype(target.element)
    from_nan = top_bit if 8 in (source.size, target.size) else np.zeros((), target.element)

    def compute(x: Array) -> Array:
        whole = to_integral((rounding.flush(x) if flushing else x).astype(np.float64))
        result = np.maximum(whole, limits.min).astype(target.element)
        result[whole >= float(limits.max)] = limits.max
        return np.where(np.isnan(whole), from_nan, result)

    return compute


def _float_to_float(modifiers: Modifiers, target: Type, source: Type) -> Compute:
    to_integral = _TO_INTEGRAL.get(modifiers.take(*_TO_INTEGRAL) or "")
    mode = modifiers.take(*rounding.MODES) or "rn"
    flushing = modifiers.flag("ftz")
    working = np.float64 if 8 in (source.size, target.size) else np.float32

    stages: list[Compute] = []
    if flushing and source == F32:
        stages.append(rounding.flush)
    stages.append(lambda x: x.astype(working))
    if to_integral:
        stages.append(to_integral)
    stages += _clamps(modifiers, target.element)
    stages.append(lambda x: rounding.narrow(x, target.element, mode))
    if flushing and target == F32:
        stages.append(rounding.flush)
    if target.element.itemsize < 4:
        stages.append(rounding.canonicalize)
    return chain(*stages)


def _float_to_tf32(modifiers: Modifiers, target: Type, source: Type) -> Compute:
    mode = modifiers.require("rna", "rn", "rz")
    largest = np.uint32(0x7F7FFFFF & TF32_BITS).view(np.float32)

    def round_off(x: Array) -> Array:
        bits = x.view(np.uint32)
        if mode == "rna":
            bits = bits + 0x1000
        elif mode == "rn":
            bits = bits + 0xFFF + (bits >> 13 & 1)
        return np.asarray(np.where(np.isnan(x), 0x7FFFFFFF, bits) & TF32_BITS)

    stages: list[Compute] = [relu] if modifiers.flag("relu") else []
    if modifiers.flag("satfinite"):
        stages.append(lambda x: x.clip(-largest, largest))
    return chain(*stages, round_off)


def _clamps(modifiers: Modifiers, target: DType) -> list[Compute]:
    largest = float(rounding.limits(target).max)
    clamps: dict[str, Compute] = {
        "sat": rounding.saturate,
        "relu": relu,
        "satfinite": lambda x: x.clip(-largest, largest),
    }
    return [clamp for word, clamp in clamps.items() if modifiers.flag(word)]


BUILDERS: dict[str, Builder] = {"cvt": _convert}
