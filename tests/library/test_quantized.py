"""The library's products by 4-bit weights, plain and repacked, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned

BF16 = ml_dtypes.bfloat16
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
REPACKED = "from tkc.repacked import matmul_repacked, repack_mxfp4"

# Groups on different warps and programs; wgmma; and each target's variant for any arguments.
TILES = pytest.mark.parametrize(
    ("sm", "tile"),
    [
        (90, {"BM": 8, "BN": 64, "BK": 256, "SPLIT": 2}),
        (90, {"BM": 128, "BN": 128, "BK": 128, "SPLIT": 1}),
        (80, {"BM": 64, "BN": 64, "BK": 128, "SPLIT": 1}),
    ],
)


def only(kernel, settings):
    return {f"{kernel}.{name}": value for name, value in {**settings, "fast_only": False}.items()}


def sizes(tile):
    """Rows that end within a tile, with columns that do; and one row of unaligned arrays."""
    return [(tile["BM"] + 3, 80, 384), (1, 37, 128)]


def activations(rng, m, k, n):
    a = rng.standard_normal((m, k)).astype(BF16)
    return aligned(a), aligned(np.full((m, n), np.nan, BF16))


def mxfp4(rng, n, k, exponents=(120, 130)):
    codes, scales = rng.integers(0, 16, (n, k), np.uint8), rng.integers(*exponents, (n, k // 32))
    weights = E2M1[codes] * 2.0 ** (scales.repeat(32, 1) - 127)
    return aligned(codes[:, ::2] | codes[:, 1::2] << 4), aligned(scales.astype(np.uint8)), weights


def repack(kernels, packed, scales):
    n, groups = len(packed), -(-scales.shape[1] // 4)
    shapes = {(groups, n, 16): np.uint32, (groups, n): np.uint32, (n,): np.float32}
    results = [aligned(np.zeros(*each)) for each in shapes.items()]
    kernels.repack_mxfp4(packed, scales, *results)
    return results


@TILES
def test_int4(build, rng, close, tile):
    defines = only("matmul_int4", {"T": "bf16", **tile})
    kernel = build("from tkc.quantized import matmul_int4", defines).matmul_int4
    for m, n, k in sizes(tile):
        nibbles, (a, c) = rng.integers(0, 16, (k, n), np.uint32), activations(rng, m, k, n)
        packed = sum(nibbles[i::8] << 4 * i for i in range(8)).view(np.int32)
        scales = rng.standard_normal((k // 128, n)).astype(BF16)
        kernel(a, aligned(packed), aligned(scales), c)
        weights = (nibbles - 8.0) * scales.astype(np.float64).repeat(128, 0)
        close(c, a.astype(np.float64) @ weights, 1e-2)


@TILES
def test_mxfp4(build, rng, close, tile):
    kernel = build("from tkc.quantized import matmul_mxfp4", only("matmul_mxfp4", tile))
    for m, n, k in [*sizes(tile), (2, 16, 96)]:
        (packed, scales, weights), (a, c) = mxfp4(rng, n, k), activations(rng, m, k, n)
        kernel.matmul_mxfp4(a, packed, scales, c)
        close(c, a.astype(np.float64) @ weights.T, 5e-3)


@pytest.mark.parametrize("sm", [90])
def test_mxfp4_with_a_few_large_scales(build, rng, close):
    """Here the scales have a channel of their own, which is left before the dot is made again."""
    tile = {"BM": 16, "BN": 256, "BK": 256, "SPLIT": 1, "num_warps": 16, "num_stages": 2}
    defines = {f"matmul_mxfp4.{name}": value for name, value in tile.items()}
    kernel = build("from tkc.quantized import matmul_mxfp4", defines, fast_only=True).matmul_mxfp4
    (packed, scales, weights), (a, c) = (
        mxfp4(rng, 48, 1024, (123, 128)),
        activations(rng, 9, 1024, 48),
    )
    scales[20, 9] += 6
    weights[20, 9 * 32 : 10 * 32] *= 2**6
    kernel(a, packed, scales, c)
    close(c, a.astype(np.float64) @ weights.T, 5e-3)


@TILES
def test_repacked_mxfp4(build, rng, close, tile):
    kernels = build(REPACKED, only("matmul_repacked", tile))
    for m, n, k in [*sizes(tile), (2, 16, 96)]:
        (packed, scales, weights), (a, c) = mxfp4(rng, n, k), activations(rng, m, k, n)
        kernels.matmul_repacked(a, *repack(kernels, packed, scales), c)
        close(c, a.astype(np.float64) @ weights.T, 5e-3)


def test_repacking_keeps_each_weight_over_the_whole_range_of_scales(build, rng):
    kernels = build(REPACKED, only("matmul_repacked", {"BM": 64, "BN": 64, "BK": 128, "SPLIT": 1}))
    parts = [mxfp4(rng, 8, 64, ends) for ends in [(2, 60), (70, 190), (200, 252)]]
    packed, scales, weights = (aligned(np.concatenate(each)) for each in zip(*parts, strict=True))
    scales[5, 1], weights[5] = 255, np.nan
    identity, c = aligned(np.eye(64).astype(BF16)), aligned(np.zeros((64, 24), BF16))
    kernels.matmul_repacked(identity, *repack(kernels, packed, scales), c)
    assert np.array_equal(c.astype(np.float64), weights.T, equal_nan=True)
