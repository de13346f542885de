"""Warps widen 4-bit floats by one product, and start again if a scale was too large for that."""

import numpy as np
import pytest
from reference import rounded
from simulator.harness import aligned

import tkc

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
KERNEL = """
kernel k(codes: u8[N, 128], scales: u8[N, 8], x: {half}[8, 256], out: f32[N, 8]):
    grid(cdiv(N, 64))
    options(num_warps=4)
    n, acc = program_id(0) * 64, zeros((64, 8), f32)
    for k in range(0, 256, 128):
        w = load(codes[n : n + 64, k // 2 : k // 2 + 64])
        s, y = load(scales[n : n + 64, k // 32 : k // 32 + 4]), load(x[:, k : k + 128])
        acc = dot_scaled(w, s, "e2m1", y.T, None, "{format}", acc, fast_math={fast})
    store(out[n : n + 64, :], acc)
"""
IN_BF16 = KERNEL.format(half="bf16", format="bf16", fast=False)
IN_F16 = KERNEL.format(half="f16", format="fp16", fast=True)


def weights(rng, exponents):
    """Each row has one weight that need not be zero, and only its group has that row's scale."""
    rows, places = np.arange(len(exponents)), rng.integers(0, 256, len(exponents))
    codes, scales = np.zeros((len(rows), 256), np.uint8), np.full((len(rows), 8), 120, np.uint8)
    codes[rows, places], scales[rows, places // 32] = rng.integers(0, 16, len(rows)), exponents
    values = E2M1[codes[rows, places]] * 2.0 ** (exponents - 127.0)
    return codes[:, ::2] | codes[:, 1::2] << 4, scales, np.where(exponents == 255, np.nan, values)


@pytest.mark.parametrize(
    ("source", "half", "exponents"),
    [(IN_BF16, "bf16", np.arange(256)), (IN_F16, "f16", np.arange(103, 143))],
    ids=["bf16", "f16"],
)
def test_every_scale(build, rng, source, half, exponents):
    """In order, whole warps have only small ones. Then a lone one stands among small ones."""
    lone = np.full((12, 16), 120)
    lone[np.arange(12), rng.integers(0, 16, 12)] = np.arange(126, 138)
    codes, scales, values = weights(rng, np.concatenate([lone.ravel(), exponents]))
    x, out = rounded(np.ones((8, 256)), half), aligned(np.zeros((len(values), 8), np.float32))
    build(source, fast_only=True).k(aligned(codes), aligned(scales), aligned(x), out)
    expected = rounded(values, half).astype(np.float32)
    assert np.array_equal(out, expected[:, None].repeat(8, 1), equal_nan=True)


def test_the_usual_way_has_half_the_products(write, tmp_path):
    manifest = tkc.compile(write(IN_BF16), sm=90, out_dir=tmp_path, fast_only=True, emit="ptx")
    usual, rare = manifest.with_suffix(".sm_90.ptx").read_text().split("vote.sync")
    pairs, most_scales = 32, 8  # of a lane, in a step
    assert pairs < usual.count("mul.rn.bf16x2") <= pairs + most_scales // 2
    assert rare.count("mma.sync") == usual.count("mma.sync")
