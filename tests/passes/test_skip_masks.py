"""A mask that is skipped would have hidden nothing, even where its arithmetic wraps."""

import itertools

import numpy as np
import pytest
from simulator.harness import aligned

import tkc

SOURCE = """
kernel k(x: f16[16, 16], y: f16[16, 32], out: f32[6, 16, 32], start: i32, low: i32, high: i32):
    grid(1)
    options(num_warps=1)
    rows, columns = arange(0, 16)[:, None], arange(0, 32)[None, :]
    for j in range(start, start + 6):
        store(out[j - start, :, :], where({}, dot(load(x[:, :]), load(y[:, :])), 0.0))
"""
MASKS = {
    "a band": "j * 32 + columns >= rows + low and j * 32 + columns < rows + high",
    "from the other side": "columns > low - 24 * j + rows and columns <= high - j - rows",
    "the nearest limit": "maximum(rows + low, -7) <= columns + 5 * j",
    "two limits": "columns + 32 * j < minimum(rows + high, 150 - low)",
}
LARGEST = 2**31 - 1


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_only_a_full_mask_is_skipped(mask, build, write, device, tmp_path):
    if device == "interpret":
        pytest.skip("the interpreter is the reference")
    source = SOURCE.format(mask)
    kernels = (
        build(source, fast_only=True, emit=["ir", "ptx", "cubin"]).k,
        tkc.interpret(write(source)).k,
    )
    assert " = if(" in next(tmp_path.glob("out0/*.tkir")).read_text()
    x, y = (aligned(np.ones(shape, np.float16)) for shape in ((16, 16), (16, 32)))
    limits = [
        (17, 96),
        (18, 95),
        (9, 49),
        (10, 48),
        (-LARGEST, LARGEST),
        (LARGEST - 3, LARGEST - 9),
    ]
    for start, (low, high) in itertools.product((0, 2**26 - 3), limits):
        results = [aligned(np.zeros((6, 16, 32), np.float32)) for _ in kernels]
        for kernel, out in zip(kernels, results, strict=True):
            kernel(x, y, out, start, low, high)
        np.testing.assert_array_equal(*results)
