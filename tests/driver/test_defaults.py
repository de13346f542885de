"""The warps of a kernel that does not say."""

import pytest

import tkc
from tkc.artifact.reader import read_artifact

COPY = "store(x + program_id(0) * {0} + arange(0, {0}), 1.0)"
ROWS = "store(x, sum(load(x + program_id(0) * {0} + arange(0, {0}))))"
ALONE = "store(x + arange(0, {0}), 1.0)"
GATHER = "store(x + load(x + arange(0, {0})).to(i32), 1.0)"
STATE = """at = x + program_id(0) * {0} + arange(0, {0})
    state = load(at)
    for i in range(n):
        state *= sum(load(x + i * 64 + arange(0, 64)))
    store(at, state)"""


@pytest.mark.parametrize(
    ("body", "size", "warps"),
    [
        *((COPY, size, warps) for size, warps in [(128, 1), (512, 2), (2048, 4), (8192, 16)]),
        *((ROWS, size, warps) for size, warps in [(256, 1), (512, 4), (65536, 32)]),
        (ALONE, 128, 4),
        (GATHER, 2048, 16),
        (STATE, 2048, 1),
        (STATE, 8192, 4),
    ],
)
def test_default_warps(write, tmp_path, body, size, warps):
    source = write(f"kernel k(x: *f32, n: i32):\n    {body.format(size)}\n")
    manifest = tkc.compile(source, out_dir=tmp_path, emit=["ptx"], fast_only=True)
    assert read_artifact(manifest).manifest.kernels[0].entries[0].num_warps == warps


@pytest.mark.parametrize(
    ("rows", "result", "warps"),
    [
        (16, "dot(a, b)", 2),
        (16, "dot(dot(a, b).to(f16), b)", 1),
        (64, "dot(dot(a, b).to(f16), b)", 4),
    ],
)
def test_a_chain_of_low_dots_stays_in_one_warp(write, tmp_path, rows, result, warps):
    source = write(f"""
    kernel k(x: f16[{rows}, 16], y: f16[16, 16], out: f32[{rows}, 16]):
        a, b = load(x[:, :]), load(y[:, :])
        store(out[:, :], {result})
    """)
    manifest = tkc.compile(source, sm=90, out_dir=tmp_path, emit=["ptx"], fast_only=True)
    assert read_artifact(manifest).manifest.kernels[0].entries[0].num_warps == warps
