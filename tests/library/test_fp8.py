"""The library's block-scaled matmul against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned

SOURCE = "from tkc.fp8 import matmul_fp8"


def check(kernel, rng, close, m, n, k):
    a, b = (aligned(rng.standard_normal((x, k)).astype(ml_dtypes.float8_e4m3fn)) for x in (m, n))
    steps = -(-k // 128)
    shapes = (steps, m), (-(-n // 128), steps)
    a_scales, b_scales = (aligned(rng.uniform(0.5, 2, x).astype(np.float32)) for x in shapes)
    kernel(a, a_scales, b, b_scales, c := aligned(np.full((m, n), np.nan, np.float16)))
    left = a.astype(np.float64) * a_scales.T.repeat(128, 1)[:, :k]
    right = b.astype(np.float64) * b_scales.repeat(128, 0).repeat(128, 1)[:n, :k]
    close(c, left @ right.T, 3e-3)


@pytest.mark.parametrize(
    ("sm", "tile", "warps", "stages"),
    [(80, (32, 64), 4, 4), (90, (8, 64), 4, 12), (90, (128, 256), 8, 3)],
)
def test_any_number_of_rows(build, rng, close, tile, warps, stages):
    defines = {"OUT": "f16", "BM": tile[0], "BN": tile[1], "num_warps": warps, "num_stages": stages}
    kernel = build(SOURCE, defines).matmul_fp8
    for sizes in [(1, 136, 256), (tile[0] + 4, 264, 400), (7, 130, 131)]:
        check(kernel, rng, close, *sizes)
