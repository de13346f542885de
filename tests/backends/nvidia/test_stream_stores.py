"""An epilogue's slots, read a box at a time by the store that they feed."""

import numpy as np
import pytest
from simulator.harness import aligned

import tkc

LAYER = """
kernel k(a: f16[M, K], w: f16[256, K], bias: f16[256], r: f16[M, 256], c: f16[M, 256], top: f32[M],
         BM: const = 64, KEEPS: const = False):
    grid(1)
    options(num_warps=BM // 16, num_stages=4)
    for m in range(0, M, BM):
        acc = zeros((BM, 256), f32)
        for k in range(0, K, 64):
            acc = dot(load(a[m : m + BM, k : k + 64]), load(w[:, k : k + 64]).T, acc)
        residual = load(r[m : m + BM, :])
        store(c[m : m + BM, :], maximum(acc + load(bias[:])[None, :], 0) + residual)
        if KEEPS:
            store(top[m : m + BM], max(residual, axis=1))
"""


@pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")
def test_a_residual_gets_a_stages_room_and_takes_no_registers(write, tmp_path):
    options = {"sm": 90, "out_dir": tmp_path, "defines": {"BM": 128}, "fast_only": True}
    ptx = tkc.compile(write(LAYER), **options).with_suffix(".sm_90.ptx").read_text()
    assert "ld.global" not in ptx
    assert ptx.index("stmatrix") < ptx.rindex("ldmatrix") < ptx.rindex("stmatrix")


@pytest.mark.filterwarnings("ignore:.*spills")  # a residual that is needed twice is held whole
@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("sm", [90])
def test_each_tile_gets_its_own_residual(build, rng, keeps):
    kernel = build(LAYER, {"KEEPS": keeps}, fast_only=True).k
    shapes = (200, 72), (256, 72), (256,), (200, 256)
    a, w, bias, r = (aligned(rng.integers(-2, 3, shape).astype(np.float16)) for shape in shapes)
    r[:, 9] = rng.integers(3, 99, 200)
    want, highest = np.maximum(a.astype(np.float32) @ w.T + bias, 0) + r, r.max(1) * keeps
    kernel(a, w, bias, r, r, top := aligned(np.zeros(200, np.float32)))
    assert np.array_equal(r, want) and np.array_equal(top, highest)
