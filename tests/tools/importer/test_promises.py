"""An imported kernel has its author's promises, and no others."""

import re

import numpy as np
import pytest

import tkc


def test_a_wrapped_block_may_start_below_zero(imported, build):
    source = """
    @triton.jit
    def k(x, out, first, n):
        pid = tl.program_id(0) + first
        i = tl.arange(0, 512)
        tl.store(out + i, tl.load(x + n + (pid * 512 + tl.arange(0, 512)) % n))
    """
    k = build(imported(source, signature="*i32, *i32, i32, i32").text).k
    x, out = np.arange(128, dtype=np.int32), np.zeros(512, np.int32)
    k(x, out, -1, 64, grid=1)
    assert np.array_equal(out, 64 + np.fmod(np.arange(-512, 0), 64))


@pytest.mark.parametrize(
    "statement", ["tl.multiple_of(j, 16)", "tl.max_contiguous(tl.multiple_of(j, 16), 1)"]
)
def test_a_promise_that_is_a_statement_is_kept(imported, write, tmp_path, statement):
    source = f"""
    @triton.jit
    def k(x, starts):
        j = tl.load(starts)
        {statement}
        tl.store(x + j + tl.arange(0, 512), 1.0)
    """
    path = write(imported(source, signature="*fp32, *i32").text)
    assert (
        "st.global.v4"
        in tkc.compile(path, out_dir=tmp_path, emit="ptx").with_suffix(".sm_80.ptx").read_text()
    )


def test_a_promise_of_a_parameter_is_checked(kernels):
    source = """
    @triton.jit
    def k(x, start):
        tl.multiple_of(start, 16)
        tl.store(x + start, 1.0)
    """
    k, x = kernels(source).k, np.zeros(32, np.float32)
    k(x, 16, grid=1)
    assert x[16] == 1
    with pytest.raises(tkc.LaunchError, match="start % 16 == 0"):
        k(x, 3, grid=1)


def test_a_promise_that_nothing_holds_is_warned_of(imported):
    (warning,) = imported("@triton.jit\ndef k(x, n): tl.multiple_of(n * 2, 16)").diagnostics
    assert "no effect" in warning.message


LOADED_MATRIX = """
@triton.jit
def k(table, out):
    x, stride = tl.load(table).to(tl.pointer_type(tl.float16)), tl.load(table + 1)
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    p, total = x + rows * stride + columns, tl.zeros((32, 64), tl.float16)
    for i in range(2):
        {}
        total += {}
        p += 64
    tl.store(out + rows * 64 + columns, total)
"""


@pytest.mark.parametrize(
    "lines",
    [
        ("tl.multiple_of(p, [16, 16])", "tl.load(p)"),
        (
            "d = tl.make_tensor_descriptor(x, [32, 128], [stride, 1], [32, 64])",
            "d.load([0, i * 64])",
        ),
    ],
)
def test_a_loaded_pointer_keeps_its_alignment(imported, write, tmp_path, lines):
    path = write(imported(LOADED_MATRIX.format(*lines), signature="*i64, *fp16").text)
    ptx = tkc.compile(path, out_dir=tmp_path, emit="ptx").with_suffix(".sm_80.ptx").read_text()
    assert not re.search(r"ld\.global\.b16", ptx)


def test_rows_that_start_on_16_bytes_keep_a_promise_of_16_by_16(kernels):
    source = """
    @triton.jit
    def k(x, stride):
        p = x + tl.arange(0, 2)[:, None] * stride + tl.arange(0, 8)[None, :]
        tl.store(tl.multiple_of(p, [16, 16]), 1.0)
    """
    k, x = kernels(source, signature="*fp32, i32").k, np.zeros(24, np.float32)
    k(x, 12, grid=1)
    assert x.tolist() == [1] * 8 + [0] * 4 + [1] * 8 + [0] * 4
