"""An index that wraps by `%` is as fast as in Triton, and no negative one is mistaken for it."""

import re

import numpy as np
import pytest

import tkc

SOURCE = """
@triton.jit
def k(x_ptr, out_ptr, n, shift, stride, BLOCK: tl.constexpr):
    block = {block}
    {index}
    x = tl.load(x_ptr + n + j * stride)
    tl.store(out_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), x)
"""
SIGNATURE = "*i32, *i32, i32, i32, i32, 512"
INDICES = [
    "j = (block * BLOCK + tl.arange(0, BLOCK)) % n",
    "j = (block * BLOCK + tl.arange(0, BLOCK).to(tl.int64)) % n",
    "i = block * BLOCK + tl.arange(0, BLOCK)\n    j = i % n",
]


@pytest.mark.parametrize("divisor", ["shift", "min(n - 1, shift)"])
@pytest.mark.parametrize("index", INDICES)
def test_a_wrapped_block_is_loaded_in_vectors(index, divisor, imported, write, tmp_path):
    source = SOURCE.format(block=f"tl.program_id(0) // {divisor}", index=index)
    manifest = tkc.compile(write(imported(source, signature=SIGNATURE).text), out_dir=tmp_path)
    fast = manifest.with_suffix(".sm_80.ptx").read_text().split(".entry")[1]
    assert set(re.findall(r"ld\.global\S*", fast)) == {"ld.global.v4.b32"}
    x, out = np.arange(1200, dtype=np.int32), np.zeros(1024, np.int32)
    tkc.load(manifest, device="sim").k(x, out, 600, 1, 1, grid=(2,))
    assert np.array_equal(out, 600 + np.arange(1024) % 600)


@pytest.mark.parametrize(
    "block",
    [
        "tl.program_id(0) - shift",
        "tl.load(out_ptr)",
        "tl.program_id(0) - 1\n    half = block // 2\n    block = half",
        "0\n    first = tl.load(out_ptr)\n    block += first % 4",
    ],
)
def test_a_block_that_may_be_meant_to_be_negative_is_not_assumed(block, imported):
    text = imported(SOURCE.format(block=block, index=INDICES[0]), signature=SIGNATURE).text
    assert "% n" in text and "assume" not in text


@pytest.mark.parametrize("block", ["1", "tl.arange(0, BLOCK) // BLOCK + 1"])
def test_a_block_number_may_be_a_constant_or_a_block(block, kernels):
    x, out = np.arange(1200, dtype=np.int32), np.zeros(512, np.int32)
    k = kernels(SOURCE.format(block=block, index=INDICES[0]), signature=SIGNATURE).k
    k(x, out, 600, 1, 1, grid=(1,))
    assert np.array_equal(out, 600 + np.arange(512, 1024) % 600)
