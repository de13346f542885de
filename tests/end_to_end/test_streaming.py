"""Kernels that are bound by memory: loads that run ahead, and rows that fill the registers."""

import re

import numpy as np
import pytest

import tkc
from tkc.artifact.reader import read_artifact

ROW_MAXIMA = """
kernel top(x: f32[rows, cols], out: f32[rows], BLOCK: const = 512):
    grid(rows)
    best = full((BLOCK,), -inf, f32)
    for j in range(0, cols, BLOCK):
        best = maximum(best, load(x[program_id(0), j : j + BLOCK], other=-inf))
    store(out[program_id(0)], max(best))
"""

RUNNING_SUM = """
kernel running(x: f32[rows, 512]):
    grid(1)
    for row in range(1, rows):
        store(x[row, :], load(x[row - 1, :]) + load(x[row, :]))
"""

SOFTMAX = """
kernel softmax(x: f16[rows, cols], out: f16[rows, cols]):
    grid(rows)
    options(num_warps=16)
    v = load(x[program_id(0), :32768], other=-inf).to(f32)
    e = exp(v - max(v))
    store(out[program_id(0), :32768], e * (1.0 / sum(e)))
"""


@pytest.fixture
def fast_entry(write, tmp_path):
    def fast_entry(source):
        manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
        return read_artifact(manifest).manifest.kernels[0].entries[0]

    return fast_entry


def test_a_load_that_feeds_no_product_runs_ahead(fast_entry):
    assert fast_entry(ROW_MAXIMA).num_stages == 3


def test_what_ran_ahead_is_read_in_whole_vectors(write, tmp_path):
    manifest = tkc.compile(write(ROW_MAXIMA), out_dir=tmp_path, fast_only=True)
    loop = manifest.with_suffix(".sm_80.ptx").read_text().split("cp.async.wait_group")[1]
    assert set(re.findall(r"ld\.shared\S*", loop)) == {"ld.shared.v4.b32"}


def test_a_row_that_is_read_twice_is_left_to_the_cache(fast_entry):
    loop = ROW_MAXIMA[ROW_MAXIMA.index("    for j") : ROW_MAXIMA.index("    store")]
    assert fast_entry(ROW_MAXIMA.replace(loop, 2 * loop)).num_stages == 1


def test_a_streamed_load_still_gives_its_other(build, rng):
    top = build(ROW_MAXIMA).top
    for cols in (4, 512, 1100, 2051):
        x, out = -1 - rng.random((2, cols), np.float32), np.zeros(2, np.float32)
        top(x, out)
        assert np.array_equal(out, x.max(1))


def test_no_load_runs_ahead_of_a_store_to_its_own_parameter(build, rng):
    x = rng.integers(0, 9, (6, 512)).astype(np.float32)
    want = x.cumsum(0)
    build(RUNNING_SUM).running(x)
    assert np.array_equal(x, want)


def test_two_programs_with_long_rows_fit_on_a_multiprocessor(fast_entry):
    entry = fast_entry(SOFTMAX)
    assert 2 * entry.block[0] * entry.registers <= 65536 and entry.spill_bytes == 0


def test_a_recomputed_row_is_right(build, rng, close):
    x = 3 * rng.standard_normal((1, 30000)).astype(np.float16)
    out, e = np.zeros_like(x), np.exp(x.astype(np.float64))
    build(SOFTMAX, fast_only=True).softmax(x, out)
    close(out, e / e.sum(), 1e-3)


def test_a_row_that_only_feeds_two_sums_is_not_recomputed(write, tmp_path):
    sums = "store(out[program_id(0), 0], sum(e) + sum(e * e))\n"
    source = write(SOFTMAX[: SOFTMAX.index("store")] + sums)
    manifest = tkc.compile(source, out_dir=tmp_path, fast_only=True)
    assert manifest.with_suffix(".sm_80.ptx").read_text().count("ex2.") == 32768 // (16 * 32)


ACCUMULATING = """
kernel k(x: f32[n, 4, 256], out: f32[5], columns: f32[256], rows: f32[4]):
    grid(1)
    total, least, seen, watched, count = -0.0, inf, 0.0, 0.0, 7
    tops, sums = full((256,), -inf, f32), zeros((4,), f32)
    for i in range(n):
        v = load(x[i, :, :])
        total = sum(v) + total + sum(v * v)
        least = min(least, min(v))
        count += sum(v > 0)
        tops, sums = maximum(tops, max(v, axis=0)), sums + sum(v, axis=1)
        watched += sum(abs(v))  # the next line needs it in each iteration
        seen += watched
    for place in static_range(5):
        store(out[place], (total, least, seen, watched, count)[place])
    store(columns[:], tops)
    store(rows[:], sums)
"""


def test_reductions_that_a_loop_accumulates(build, rng):
    kernel = build(ACCUMULATING, num_warps=4).k
    for n in (0, 1, 5):
        x = rng.integers(-9, 9, (n, 4, 256)).astype(np.float32)
        out, columns, rows = (np.zeros(size, np.float32) for size in (5, 256, 4))
        kernel(x, out, columns, rows)
        watched = abs(x).sum((1, 2)).cumsum()
        want = (x + x * x).sum(), x.min(initial=np.inf), watched.sum(), abs(x).sum()
        assert out.tolist() == [*want, 7 + (x > 0).sum()]
        assert np.signbit(out[0]) == (n == 0)
        assert np.array_equal(columns, x.max((0, 1), initial=-np.inf))
        assert np.array_equal(rows, x.sum((0, 2)))


def test_compaction_does_not_spill(fast_entry):
    entry = fast_entry("""
    kernel k(x: f32[n], out: i32[room], floor: f32):
        grid(1)
        options(num_warps=16)
        count = 0
        for j in range(0, n, 8192):
            keep = load(x[j : j + 8192], other=-inf) >= floor
            store(out[count + cumsum(keep) - 1], j + arange(0, 8192), mask=keep)
            count += sum(keep)
    """)
    assert entry.spill_bytes == 0
