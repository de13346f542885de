"""Sorts, selection and histograms."""

import numpy as np
import pytest
from reference import (
    DTYPES,
    ELEMENTS,
    FLOATS,
    FLOATS8,
    INTEGERS,
    NAMES,
    SHAPES,
    WARPS,
    any_bits,
    bits,
    check,
    matrix,
    small,
    varied,
    wide,
)

import tkc

DIRECTIONS = [False, True]


def ranking(x, axis, descending):
    """NumPy does not order the two zeros or the NaNs, so `x` is left with one of each."""
    if NAMES[x.dtype] in FLOATS + FLOATS8:
        x[x == 0], x[np.isnan(x)] = 0, np.nan
    return np.argsort(-wide(x) if descending else wide(x), axis, kind="stable")


@matrix(8, 60, element=ELEMENTS, shape=SHAPES, descending=DIRECTIONS, warps=WARPS)
def test_sort_puts_nan_last(build, rng, element, shape, descending, warps):
    x, axis = varied(rng, element, shape), int(rng.integers(len(shape)))
    want = np.take_along_axis(x, ranking(x, axis, descending), axis)
    check(build, warps, {"x": x}, {f"sort(x, {axis}, descending={descending})": want})


@matrix(2, 12, element=FLOATS + FLOATS8, extent=[64, 50])
def test_sort_keeps_every_bit(build, rng, element, extent):
    x = any_bits(rng, element, (extent,))
    sign = 1 << 8 * x.itemsize - 1
    bits(x)[:6] = [0, sign, sign - 1, 2 * sign - 1, sign - 2, 2 * sign - 2]  # zeros and NaNs
    expected = {f"sort(sort(x).to({NAMES[bits(x).dtype]}, bitcast=True))": np.sort(bits(x))}
    check(build, 4, {"x": x}, expected)


@matrix(10, 80, element=ELEMENTS, shape=SHAPES, descending=DIRECTIONS, warps=WARPS)
def test_topk_is_stable_and_carries_values(build, rng, element, shape, descending, warps):
    x, axis = varied(rng, element, shape), int(rng.integers(len(shape)))
    y, k = any_bits(rng, "i16", shape), int(rng.integers(shape[axis])) + 1
    order = ranking(x, axis, descending).take(range(k), axis)
    expected = {
        "best": np.take_along_axis(x, order, axis),
        "carried": np.take_along_axis(y, order, axis),
        "indices": order.astype(np.int32),
    }
    setup = f"best, carried, indices = topk((x, y), {k}, {axis}, {descending}, return_indices=True)"
    check(build, warps, {"x": x, "y": y}, expected, setup=setup)


@matrix(4, 60, shape=[(2048,), (1500,), (3, 512)], k=[1, 2, 8, 50, 256], warps=[2, 4, 8, 16])
def test_few_of_many(build, rng, shape, k, warps):
    x = rng.standard_normal(shape, np.float32)
    check(build, warps, {"x": x}, {f"topk(x, {k})": -np.sort(-x)[..., :k]})


@matrix(3, 12, element=["u8", "bf16", "f32", "i64"], extent=[1024, 300], warps=[4, 16])
def test_ties_keep_their_order(build, rng, element, extent, warps):
    x = small(rng, element, (extent,))
    expected = {"sort(x, return_indices=True)[1]": ranking(x, 0, False).astype(np.int32)}
    check(build, warps, {"x": x}, expected)


@matrix(8, 40, element=INTEGERS, shape=[(), *SHAPES], bins=[1, 7, 64, 100], warps=WARPS)
def test_histogram(build, rng, element, shape, bins, warps):
    stray = varied(rng, element, shape)
    x = np.where(rng.random(shape) < 0.8, rng.integers(0, bins, shape, DTYPES[element]), stray)
    kept, weights = any_bits(rng, "bool", shape), any_bits(rng, "u32", shape)
    hits = wide(x).reshape(-1, 1) == np.arange(bins)
    expected = {
        f"histogram(x, {bins})": hits.sum(0, np.int32),
        f"histogram(x, {bins}, kept)": hits.sum(0, np.int32, where=kept.reshape(-1, 1)),
        f"histogram(x, {bins}, weights=w)": (hits * weights.reshape(-1, 1)).sum(0, np.uint32),
    }
    check(build, warps, {"x": x, "kept": kept, "w": weights}, expected)


def test_four_bit_elements(build, rng):
    x = any_bits(rng, "u8", (32,))
    codes = np.stack([x & 15, x >> 4], axis=1).ravel().astype(np.int32)
    expected = {
        "topk(x.to(i4, bitcast=True), 40).to(i32)": -np.sort(8 - (codes ^ 8))[:40],
        "histogram(x.to(u4, bitcast=True), 16)": np.bincount(codes, minlength=16).astype(np.int32),
    }
    check(build, 1, {"x": x}, expected)


def test_in_a_loop(build, rng):
    source = """
    kernel k(x: i32[5, 512], counts: i32[40], least: i32[16]):
        grid(1)
        total, best = zeros((40,), i32), full((16,), 99, i32)
        for row in range(5):
            v = load(x[row, :])
            total += histogram(v, 40)
            best = topk(reshape(join(best, topk(v, 16, descending=False)), 32), 16, 0, False)
        store(counts[:], total)
        store(least[:], best)
    """
    x = rng.integers(0, 1000, (5, 512), np.int32)
    build(source, num_warps=4).k(
        x, counts := np.zeros(40, np.int32), least := np.zeros(16, np.int32)
    )
    assert np.array_equal(counts, np.bincount(x.ravel())[:40])
    assert np.array_equal(least, np.sort(x.ravel())[:16])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("topk(i, 9)", "cannot take 9 of 8"),
        ("topk(i, 0)", "cannot take 0 of 8"),
        ("sort(i, 1)", "no axis 1"),
        ("sort(())", "nothing to sort"),
        ("sort(p + i)", "expected a number"),
        ("reduce(i, 0, median)", "cannot work across a block of its own"),
        ("histogram(i * 0.5, 4)", "expected a block of integers"),
        ("histogram(i, 0)", "must be positive"),
        ("histogram(i, 4, weights=0.5)", "expected integers of up to 32 bits"),
        ("histogram(i, 4, arange(0, 4) > 1)", "cannot broadcast"),
    ],
)
def test_refusals(write, tmp_path, expression, message):
    path = write(f"""
    def median(a, b):
        return sort(a + b * arange(0, 3))[1]

    kernel k(p: *i32):
        i = arange(0, 8)
        y = {expression}
    """)
    with pytest.raises(tkc.CompileError, match=message):
        tkc.compile(path, out_dir=tmp_path)
