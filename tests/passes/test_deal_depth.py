"""With `mma.sync`, lanes take whole words of a narrow operand, and the sums are still right."""

import re

import numpy as np
import pytest
from simulator.harness import aligned

import tkc

KERNEL = """
def nibbles(x):
    return x.to(i4, bitcast=True).to(f16)

kernel k(a: f16[16, K], q: i8[32, K], t: i32[K, 32], out: f32[16, 32], BK: const = 64):
    grid(1)
    require(K % 16 == 0)
    options(num_warps=2)
    acc = full((16, 32), 1, f32)
    for n in range(0, K, BK):
        x = load(a[:, n : n + BK])
        acc = {}
    store(out[:, :], acc)
"""
BYTES = "load(q[:, n : n + BK]).to(f16)"
PRODUCTS = {
    "bytes": f"dot(x, {BYTES}.T, acc)",
    "nibbles": "dot(x, nibbles(load(q[:, n // 2 : n // 2 + BK // 2])).T, acc)",
    "words across": "dot(x, nibbles(load(t[n // 8 : n // 8 + BK // 8, :]).T).T, acc)",
    "both computed": f"dot(x * 2, {BYTES}.T, acc)",
    "in a chain": f"dot(minimum(dot(x, {BYTES}.T), 3).to(f16), load(q[:, :32]).to(f16), acc)",
}


def signed_nibbles(x):
    raw = np.ascontiguousarray(x).view(np.uint8).astype(np.int64)
    return (np.stack([raw & 15, raw >> 4], -1).reshape(len(x), -1) ^ 8) - 8


def expected(name, a, q, t, step):
    depth, wide = a.shape[1], q.astype(np.float64)
    if name == "in a chain":
        parts = (a[:, n : n + step] @ wide[:, n : n + step].T for n in range(0, depth, step))
        return sum(np.minimum(part, 3) @ wide[:, :32] for part in parts)
    weights = {"nibbles": signed_nibbles(q), "words across": signed_nibbles(t.T)}.get(name, wide)
    return a @ weights[:, :depth].T * (2 if name == "both computed" else 1)


@pytest.mark.parametrize(
    ("name", "step", "warps"),
    [
        *((name, 64, 2) for name in PRODUCTS),
        ("bytes", 48, 2),
        ("nibbles", 96, 2),
        ("words across", 64, 8),
        ("bytes", 128, 4),
    ],
)
def test_the_result(name, step, warps, build, rng):
    a, q = rng.integers(-1, 2, (16, 192)), rng.integers(-20, 20, (32, 192), np.int8)
    t, out = rng.integers(-(2**31), 2**31, (192, 32), np.int32), np.zeros((16, 32), np.float32)
    kernels = build(KERNEL.format(PRODUCTS[name]), {"BK": step}, fast_only=True, num_warps=warps)
    kernels.k(*map(aligned, (a.astype(np.float16), q, t)), out := aligned(out))
    assert np.array_equal(out, 1 + expected(name, a, q, t, step))


@pytest.mark.parametrize("name", ["bytes", "nibbles", "words across"])
@pytest.mark.parametrize("sm", [80, 90])
def test_each_word_is_read_whole_and_once(name, sm, write, tmp_path):
    path, options = write(KERNEL.format(PRODUCTS[name])), {"fast_only": True, "emit": "ptx"}
    manifest = tkc.compile(path, sm=sm, out_dir=tmp_path, defines={"BK": 128}, **options)
    ptx = manifest.with_suffix(f".sm_{sm}.ptx").read_text()
    loop = ptx[: ptx.index("bra", ptx.index("mma.sync"))]
    reads = re.findall(r"(?:ld\.shared|ldmatrix)\S*\s+(\{[^}]*\}|%\w+)", loop)
    assert not re.search(r"ld\.shared\S*\.[bu](8|16)\b", loop)
    # Each of the two warps needs all of `x`, and half of the weights.
    needed = 16 * 128 * 2 + 16 * 128 // (1 if name == "bytes" else 2)
    assert sum(each.count("%") for each in reads) * 4 * 32 == needed


def test_spare_warps_share_the_depth_and_meet_only_after_the_loop(write, tmp_path):
    path, counts = write(KERNEL.format(PRODUCTS["nibbles"])), {}
    options = {"sm": 90, "fast_only": True, "emit": "ptx", "defines": {"BK": 128}}
    for warps in (2, 8):
        manifest = tkc.compile(path, out_dir=tmp_path, num_warps=warps, **options)
        ptx = manifest.with_suffix(".sm_90.ptx").read_text()
        rest = ptx[ptx.index("mma.sync") :]
        assert "st.shared" not in rest[: rest.index("bra")]
        counts[warps] = ptx.count("mma.sync")
    assert counts[2] == 4 * counts[8] > 0
