"""Reductions and scans, along every axis."""

import numpy as np
from reference import (
    DTYPES,
    ELEMENTS,
    FLOATS,
    INTEGERS,
    SHAPES,
    WARPS,
    Near,
    any_bits,
    check,
    converted,
    is_float,
    matrix,
    rounded,
    small,
    varied,
    wide,
    wrapped,
)

LONG_SHAPES = [*SHAPES, (4096,), (5120,), (2, 1024), (300, 4)]


def accumulator(element):
    """The type of a sum."""
    if is_float(DTYPES[element]) or DTYPES[element].itemsize >= 4:
        return element
    return "u32" if element[0] == "u" else "i32"


def as_total(exact, element):
    total = accumulator(element)
    return wrapped(exact, total) if total in INTEGERS else rounded(exact, total)


def summable(rng, element, shape):
    """Values whose sum does not depend on the order."""
    return (small if is_float(DTYPES[element]) else varied)(rng, element, shape)


def ways_to_reduce(shape):
    """The arguments of a reduction, as source text and as NumPy's keywords."""
    return {
        "": {"axis": None},
        ", keep_dims=True": {"axis": None, "keepdims": True},
        ", axis=-1, keep_dims=True": {"axis": -1, "keepdims": True},
        **{f", axis={axis}": {"axis": axis} for axis in range(len(shape)) if len(shape) > 1},
    }


@matrix(8, 90, element=ELEMENTS, shape=LONG_SHAPES, warps=WARPS)
def test_sum(build, rng, element, shape, warps):
    x = summable(rng, element, shape)
    expected = {
        f"sum(x{text})": as_total(wide(x).sum(**keywords), element)
        for text, keywords in ways_to_reduce(shape).items()
    }
    check(build, warps, {"x": x}, expected)


@matrix(8, 70, element=INTEGERS + FLOATS, shape=LONG_SHAPES, warps=WARPS)
def test_max_and_min_skip_nan_and_padding(build, rng, element, shape, warps):
    # All on one side of zero, so that padding would win if it took part.
    sign = 1 if element[0] == "u" else rng.choice([-1, 1])
    x = converted(sign * rng.uniform(1, 120, shape), element)
    if element in FLOATS:
        x[rng.random(shape) < 0.3] = np.nan
    expected = {}
    for text, keywords in ways_to_reduce(shape).items():
        for name, fold in {"max": np.fmax, "min": np.fmin}.items():
            extreme = fold.reduce(x.astype(np.float64), **keywords)
            expected[f"{name}(x{text})"] = np.asarray(extreme).astype(x.dtype)
    check(build, warps, {"x": x}, expected)


@matrix(8, 65, element=ELEMENTS, shape=SHAPES, warps=WARPS)
def test_argmax_and_argmin_take_the_first(build, rng, element, shape, warps):
    x = small(rng, element, shape, 7)
    if is_float(x.dtype):
        x = rounded(rng.choice([np.nan, np.nan, -np.inf, np.inf, -1, 0, 2], shape), element)
    # Infinities become finite, so that NaN can rank below them.
    ranks = np.clip(x.astype(np.float64), -1e9, 1e9)
    expected = {}
    for text, keywords in ways_to_reduce(shape).items():
        for name, sign in {"argmax": 1, "argmin": -1}.items():
            index = np.where(np.isnan(ranks), -np.inf, sign * ranks).argmax(**keywords)
            expected[f"{name}(x{text})"] = np.asarray(index, np.int32)
    check(build, warps, {"x": x}, expected)


def test_the_extremes_of_f8e5m2_may_be_infinite(build):
    rows = [[1, np.inf, 57344, -np.inf], [np.nan] * 4, [-2, 2.0**-16, np.nan, -57344]]
    x = np.array(rows).astype(DTYPES["f8e5m2"])
    highest, lowest = np.array([1, 0, 1], np.int32), np.array([3, 0, 3], np.int32)
    expected = {
        "argmax(x, axis=1)": highest,
        "argmin(x, axis=1)": lowest,
        "max(x, axis=1)": x[range(3), highest],
        "min(x, axis=1)": x[range(3), lowest],
    }
    check(build, 1, {"x": x}, expected)


@matrix(4, 30, shape=SHAPES, warps=WARPS)
def test_reduce_with_helpers(build, rng, shape, warps):
    helpers = """
    def xor(a, b):
        return a ^ b

    def several(total1, top1, any1, total2, top2, any2):
        return total1 + total2, maximum(top1, top2), any1 | any2

    def branching(a, b):
        if a > b:
            return a
        return b
    """
    x, y, z = any_bits(rng, "i64", shape), small(rng, "f16", shape, 99), rng.random(shape) < 0.1
    axis = int(rng.integers(len(shape)))
    expected = {
        f"reduce(x, {axis}, xor)": np.bitwise_xor.reduce(x, axis),
        f"reduce(y, {axis}, branching)": y.max(axis),
        "total": x.sum(axis),
        "top": y.max(axis),
        "some": z.any(axis),
    }
    setup = f"total, top, some = reduce((x, y, z), {axis}, several)"
    check(build, warps, {"x": x, "y": y, "z": z}, expected, helpers=helpers, setup=setup)


@matrix(3, 15, element=FLOATS, shape=[(4096,), (8, 600)], warps=WARPS)
def test_narrow_floats_accumulate_in_f32(build, rng, element, shape, warps):
    x = rounded(rng.uniform(0.5, 1.5, shape), element)
    error = {"f16": 2**-11, "bf16": 2**-8, "f32": 0, "f64": 0}[element] + 1e-5
    expected = {
        "sum(x, -1)": Near(wide(x).sum(-1), element, error),
        "cumsum(x, -1)": Near(wide(x).cumsum(-1), element, error),
    }
    check(build, warps, {"x": x}, expected)


@matrix(8, 75, element=ELEMENTS, shape=[*SHAPES, (2048,), (300, 4)], warps=WARPS)
def test_cumsum_and_cumprod(build, rng, element, shape, warps):
    x = summable(rng, element, shape)
    signs = converted(rng.choice([-1, 1] if is_float(x.dtype) else [-1, 1, 3], shape), element)
    expected = {"cumprod(signs)": as_total(wide(signs).cumprod(0), element)}
    for axis in range(len(shape)):
        backward = np.flip(np.flip(wide(x), axis).cumsum(axis), axis)
        expected[f"cumsum(x, {axis})"] = as_total(wide(x).cumsum(axis), element)
        expected[f"cumsum(x, {axis}, reverse=True)"] = as_total(backward, element)
    check(build, warps, {"x": x, "signs": signs}, expected)


@matrix(6, 40, reverse=[False, True], shape=SHAPES, warps=WARPS)
def test_scans_combine_in_order(build, rng, reverse, shape, warps):
    helpers = """
    def compose(scale1, shift1, scale2, shift2):
        return scale1 * scale2, shift1 * scale2 + shift2

    def latest(a, b):
        if b % 4 == 0:
            return b
        return a
    """
    scale, shift = any_bits(rng, "i32", shape) | 1, any_bits(rng, "i32", shape)
    axis = int(rng.integers(len(shape)))
    composed, latest = shift.copy(), shift.copy()
    a, h, held = (
        np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (scale, composed, latest)
    )
    for i in range(1, shape[axis]):
        h[i] += h[i - 1] * a[i]
        held[i] = np.where(held[i] % 4 == 0, held[i], held[i - 1])
    expected = {
        f"associative_scan((scale, shift), {axis}, compose, reverse={reverse})[1]": composed,
        f"associative_scan(shift, {axis}, latest, reverse={reverse})": latest,
    }
    check(build, warps, {"scale": scale, "shift": shift}, expected, helpers=helpers)
