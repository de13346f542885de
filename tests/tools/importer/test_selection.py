"""A file from guesses compiles few variants, and a refusal names the `-D`s for any other."""

import re

import numpy as np
import pytest

import tkc
from tkc.frontend import translate

FLAGS = """
@triton.jit
def k(x, bias, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr, D: tl.constexpr, E: tl.constexpr):
    v = tl.load(x) * 0 + (1 if A else 0) + (2 if B else 0) + (4 if C else 0)
    v += (8 if D else 0) + (16 if E else 0)
    if bias is not None:
        v += tl.load(bias)
    tl.store(x, v.to(x.dtype.element_ty))
"""

TUNED = """
SHAPES = [(4, 1), (8, 2), (8, 4)] + [(16 << n, 16) for n in range(4)]

@triton.autotune(
    [triton.Config({"BLOCK": b, "STEP": s}, num_warps=w) for b, s in SHAPES for w in (1, 2)], []
)
@triton.heuristics({"WIDE": lambda args: triton.next_power_of_2(args["n"])})
@triton.jit
def k(x, n, BLOCK: tl.constexpr, STEP: tl.constexpr, WIDE: tl.constexpr):
    tl.store(x, BLOCK * 100 + STEP + tl.sum(tl.arange(0, WIDE) * 0) + WIDE * 0.0)
"""


def advised(call):
    """The defines that the refusal of a call asks for."""
    with pytest.raises(tkc.LaunchError) as refusal:
        call()
    return dict(re.findall(r"-D ([\w.]+)=([^ `]+)", str(refusal.value)))


def test_one_case_is_compiled_and_a_refusal_leads_to_any_other(imported, kernels, write):
    (kernel,) = translate(write(imported(FLAGS).text), target="sm_80").kernels
    assert len(kernel.variants) == 1
    x, flags = np.zeros(1, np.float16), {"A": True, "B": False, "C": True, "D": False, "E": True}
    defines = advised(lambda: kernels(FLAGS).k(x, None, grid=1, **flags))
    assert x[0] == 0
    kernels(FLAGS, defines=defines).k(x, None, grid=1, **flags)
    assert x[0] == 21


def test_the_launches_of_the_file_are_compiled(imported, kernels, write):
    source = FLAGS + "def host(x, a, bias=None):\n    k[(1,)](x, bias, a, True, False, False, True)"
    (kernel,) = translate(write(imported(source).text), target="sm_80").kernels
    assert len(kernel.variants) == 4
    k, x = kernels(source).k, np.zeros(1, np.float32)
    for a, bias, want in ((False, None, 18), (True, np.full(1, 100, np.float32), 119)):
        k(x, bias, A=a, B=True, C=False, D=False, E=True, grid=1)
        assert x[0] == want


def test_a_signature_narrows_nothing(imported):
    assert "compile_for" not in imported(FLAGS, signature="*fp32, *fp32").text


def test_a_refusal_leads_to_another_configuration_but_not_to_a_mixture(kernels):
    x = np.zeros(1, np.float32)
    defines = advised(lambda: kernels(TUNED).k(x, 1000, BLOCK=8, STEP=4, grid=1))
    assert defines == {"k.TUNED_BLOCK": "<BLOCK>", "k.TUNED_STEP": "<STEP>"}
    kernels(TUNED, defines=dict(zip(defines, (8, 4), strict=True))).k(
        x, 1000, BLOCK=8, STEP=4, grid=1
    )
    assert x[0] == 804
    with pytest.raises(tkc.CompileError, match="no variant"):
        kernels(TUNED, defines=dict(zip(defines, (4, 4), strict=True)))


def test_a_size_that_follows_from_a_generic_is_left_to_follow(kernels):
    source = f"""
    @triton.heuristics({{"WIDE": lambda args: triton.next_power_of_2(args["N"])}})
    @triton.jit
    def k(x, N: tl.constexpr, WIDE: tl.constexpr):
        for i in tl.static_range(N):
            tl.store(x + tl.arange(0, WIDE), 1.0)
        {"x += 0;" * 100}
    """
    kernels(source).k(x := np.zeros(8, np.float32), N=4, grid=1)
    assert x.sum() == 4


def test_guessed_blocks_shrink_to_fit_shared_memory(imported, write, tmp_path):
    source = """
    @triton.autotune([triton.Config({"K": 512}, num_stages=8)], key=[])
    @triton.jit
    def k(a, c, n, K: tl.constexpr, M: tl.constexpr):
        i, j = tl.arange(0, M), tl.arange(0, K)
        acc = tl.zeros((M, M), tl.float32)
        for step in range(n):
            x = tl.load(a + (step * M + i[:, None]) * K + j[None, :])
            acc += tl.dot(x, tl.load(a + (step * K + j[:, None]) * M + i[None, :]))
        tl.store(c + i[:, None] * M + i[None, :], acc)
    """
    path = write(imported(source).text)
    assert tkc.compile(path, sm=86, out_dir=tmp_path, emit="ptx", fast_only=True).exists()


@pytest.mark.parametrize("signature", [None, "*fp32, (*fp32:16, *fp32:16, *fp32:16), (i32, i32)"])
def test_a_tuple_is_passed_item_by_item(kernels, signature):
    source = """
    @triton.jit
    def k(out, parts, strides):
        row, column = strides
        total = tl.load(parts[0] + row)
        for i in tl.static_range(1, len(parts)):
            total += tl.load(parts[i] + column)
        tl.store(out, total)
    def host(out, a, b, c):
        k[(1,)](out, (a, b, c), (1, 2))
    """
    parts, out = np.arange(12, dtype=np.float32).reshape(3, 4), np.zeros(1, np.float32)
    k = kernels(source, signature=signature).k
    k(out, *parts, 1, 2, grid=1)
    assert out[0] == 1 + 6 + 10
    with pytest.raises(tkc.LaunchError):
        k(out, *parts[:2], 1, 2, grid=1)


def test_a_tuple_of_several_types_is_refused(imported):
    result = imported("@triton.jit\ndef k(x): tl.store(x[0], x[1])", signature="(*fp32, i32)")
    assert "one type" in result.diagnostics[0].help


def test_blocks_of_rank_6(imported, write, tmp_path):
    source = """
    @triton.jit
    def k(x, out):
        v = tl.reshape(tl.load(x + tl.arange(0, 256)), (2, 4, 2, 2, 4, 2))
        v = tl.permute(v, (5, 1, 3, 0, 4, 2))
        v = v - tl.sum(v, 2, keep_dims=True)
        tl.store(out + tl.arange(0, 256), tl.reshape(v, (256,)))
    """
    path = write(imported(source, signature="*fp32, *fp32", grid="1").text)
    x, out = np.arange(256, dtype=np.float32), np.zeros(256, np.float32)
    tkc.load(tkc.compile(path, sm=80, out_dir=tmp_path), device="sim").k(x, out)
    v = x.reshape(2, 4, 2, 2, 4, 2).transpose(5, 1, 3, 0, 4, 2)
    assert (out == (v - v.sum(2, keepdims=True)).ravel()).all()


def test_a_lone_configuration_has_the_usual_warps(imported):
    source = """
        @triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2, 4, 8, 16)], key=[])
        @triton.jit
        def k(p, W: tl.constexpr, X: tl.constexpr, Y: tl.constexpr, Z: tl.constexpr):
            if W and X and Y and Z:
                tl.store(p, 1.0)
    """
    assert re.search(r"compile_for\(.*num_warps=4\b", imported(source).text)
