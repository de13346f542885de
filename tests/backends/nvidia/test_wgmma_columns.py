"""Warpgroups that outnumber the blocks of 64 rows share each block by its columns."""

import re

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.runtime.elements import numpy_dtype

pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")


@pytest.fixture
def sm():
    return 90


@pytest.fixture
def widths(write, tmp_path):
    """The columns of each kind of `wgmma` in a file's first entry, which has no `mma.sync`."""

    def widths(source):
        manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
        ptx = manifest.with_suffix(".sm_90.ptx").read_text()
        assert "mma.sync" not in ptx
        return {int(n) for n in re.findall(r"wgmma\.mma_async\S*m64n(\d+)k", ptx)}

    return widths


def integers(rng, element, *shape):
    return aligned(rng.integers(-2, 3, shape).astype(numpy_dtype(element)))


@pytest.mark.parametrize("order", ["kn", "nk"])
@pytest.mark.parametrize(
    ("element", "warps", "rows", "columns", "width"),
    [
        ("f16", 8, 64, 64, 32),
        ("f16", 8, 64, 16, 8),
        ("f16", 16, 64, 64, 16),
        ("bf16", 16, 128, 32, 16),
        ("f16", 8, 64, 192, 32),
        ("f16", 8, 64, 48, 8),
        ("i8", 8, 64, 32, 16),
        ("f8e4m3", 16, 64, 128, 32),
    ],
)
def test_narrow_shares(element, warps, rows, columns, width, order, build, widths, rng):
    total = "i32" if element == "i8" else "f32"
    shape, tile = f"K, {columns}", "load(b[k : k + 32, :])"
    if order == "nk":
        shape, tile = f"{columns}, K", "load(b[:, k : k + 32]).T"
    source = f"""
    kernel k(a: {element}[{rows}, K], b: {element}[{shape}], c: {total}[{rows}, {columns}]):
        grid(1)
        options(num_warps={warps})
        acc = zeros(c.shape, {total})
        for k in range(0, K, 32):
            acc = dot(load(a[:, k : k + 32]), {tile}, acc)
        store(c[:, :], acc)
    """
    assert widths(source) == {width}
    a, b = integers(rng, element, rows, 96), integers(rng, element, 96, columns)
    c = aligned(np.zeros((rows, columns), numpy_dtype(total)))
    build(source, fast_only=True).k(a, aligned(b.T.copy()) if order == "nk" else b, c)
    assert np.array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("warps", [8, 16])
def test_a_chain_whose_rows_are_reduced(warps, build, widths, rng):
    source = f"""
    kernel k(q: f16[64, 64], kv: f16[N, 64], out: f32[64, 64]):
        grid(1)
        options(num_warps={warps})
        x, acc = load(q[:, :]), zeros((64, 64), f32)
        for n in range(0, N, 64):
            t = load(kv[n : n + 64, :])
            s = dot(x * 2, t.T)
            acc = dot((s - max(s, axis=1)[:, None]).to(f16), t, acc)
        store(out[:, :], acc)
    """
    assert widths(source) == {256 // warps}
    q, kv = integers(rng, "f16", 64, 64), integers(rng, "f16", 192, 64)
    build(source, fast_only=True).k(q, kv, out := aligned(np.zeros((64, 64), np.float32)))
    blocks = np.split(kv.astype(np.float64), 3)
    scores = [2 * q @ t.T for t in blocks]
    pairs = zip(scores, blocks, strict=True)
    assert np.array_equal(out, sum((s - s.max(axis=1, keepdims=True)) @ t for s, t in pairs))
