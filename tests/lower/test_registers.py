"""What the lowering spares, and that the results stay right."""

import re

import numpy as np
import pytest

import tkc
from tkc.runtime.elements import numpy_dtype


@pytest.fixture
def ptx(write, tmp_path):
    def ptx(source):
        tkc.compile(write(source), sm=90, out_dir=tmp_path, emit=["ptx"], fast_only=True)
        return (tmp_path / "kernel.sm_90.ptx").read_text()

    return ptx


COUNTS = """
kernel k(out: f32[4, 16, 64], n: i32):
    grid(1)
    options(num_warps=1)
    rows, columns = arange(0, 16)[:, None], arange(0, 64)[None, :]
    a = b = c = d = zeros((16, 64), f32)
    for i in range(n):
        a, b = where(rows < i, a + 1, a), where(columns < i, b + 1, b)
        d, c = c, c + 1  # each differs along an axis only because the one before it does
        if i > 1:
            c = c + a + b
    for index in static_range(4):
        store(out[index, :, :], (a, b, c, d)[index])
"""


def test_carried_blocks_that_repeat(build):
    rows, columns = np.indices((16, 64))
    a = b = c = d = np.zeros((16, 64))
    for i in range(5):
        a, b, d = a + (rows < i), b + (columns < i), c
        c = c + 1 + (a + b) * (i > 1)
    build(COUNTS).k(out := np.zeros((4, 16, 64), np.float32), 5)
    assert np.array_equal(out, [a, b, c, d])


def test_a_count_for_each_element_is_kept_once(ptx):
    source = """
    kernel k(out: *f32, n: i32):
        count = zeros((4096,), f32)
        for i in range(n):
            count += 1
        store(out + arange(0, 4096), count)
    """
    assert len(re.findall(r"add\S*\.f32", ptx(source))) == 1


def test_a_scan_down_columns_stays_mostly_in_each_thread(ptx):
    source = """
    kernel k(x: f32[64, 64]):
        options(num_warps=4)
        store(x[:, :], cumsum(load(x[:, :]), axis=0))
    """
    assert ptx(source).count("shfl") <= 4


def test_random_numbers_are_made_once_for_two_layouts(ptx):
    source = """
    kernel k(x: f32[1024], kept: bool[1024], seed: i32):
        options(num_warps=1)
        keep = rand(seed, arange(0, 1024)) > 0.5
        store(kept[:], keep)
        store(x[:], where(keep, load(x[:]), 0.0))
    """
    assert len(re.findall(r"cvt\.rn\.f32\.[su]32", ptx(source))) == 32


SUMS = """
kernel k(total: {0}[n], before: {0}[n]):
    grid(cdiv(n, 1024))
    options(num_warps=4)
    at = program_id(0) * 1024
    atomic_add(total[at : at + 1024], 1, sem="relaxed")
    store(before[at : at + 1024], atomic_add(total[at : at + 1024], arange(0, 1024) % 7))
"""


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
def test_neighbours_are_added_in_vectors(write, tmp_path, element):
    path = tkc.compile(write(SUMS.format(element)), sm=90, out_dir=tmp_path)
    text = (tmp_path / "kernel.sm_90.ptx").read_text()
    assert re.search(r"red\S*\.v4", text) and re.search(r"atom\S*\.v4", text)
    k = tkc.load(path, device="sim").k
    for n in 1040, 1042, 1029:
        start = np.arange(n) % 50
        total = start.astype(numpy_dtype(element))
        k(total, before := np.zeros_like(total))
        assert np.array_equal(before, start + 1)
        assert np.array_equal(total, start + 1 + np.arange(n) % 1024 % 7)
