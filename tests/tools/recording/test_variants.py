"""Recorded launches become exactly those variants. Neither Triton nor PyTorch is needed."""

import numpy as np
import pytest

import tkc
from tkc.frontend import translate
from tkc.tools.recording.records import Launch, Recorded
from tkc.tools.recording.variants import import_launches

SOURCE = """import triton
import triton.language as tl

@triton.jit
def k(x, bias, out, n, BLOCK: tl.constexpr, SHIFT: tl.constexpr):
    i = tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n) + SHIFT // 2
    if bias is not None:
        v += tl.load(bias)
    tl.store(out + i, v, mask=i < n)
"""
USUAL = {"x": "*fp32:16", "bias": "None", "out": "*fp32:16", "n": "i32", "BLOCK": "8", "SHIFT": "2"}


@pytest.fixture
def imported(tmp_path):
    """Each launch is given by how it differs from the usual one."""

    def launch(num_warps=4, **items):
        signature = USUAL | items
        constants = frozenset(name for name, x in signature.items() if x[0] not in "*i")
        fields = signature, constants, frozenset(["BLOCK"]), num_warps, 3, True, (1,), {}, 0
        return Recorded(Launch("k", "module", *fields), tmp_path / "launches" / "any")

    def imported(*changes):
        (tmp_path / "sources").mkdir()
        (tmp_path / "sources" / "module.py").write_text(SOURCE)
        result = import_launches([launch(**each) for each in changes], tmp_path)
        (tmp_path / "k.tk").write_text(result.text)
        return result, tmp_path / "k.tk"

    return imported


def variants(path):
    return [
        (kernel.spec.name, dict(each.generics), each.absent, each.options.num_warps)
        for kernel in translate(path, target="sm_80").kernels
        for each in kernel.variants
    ]


def test_only_the_combinations_that_were_seen_are_compiled(imported):
    halves = {"x": "*fp16:16", "out": "*fp16:16"}
    _, path = imported({}, halves | {"bias": "*fp32", "SHIFT": "6", "num_warps": 8}, {"SHIFT": "6"})
    assert variants(path) == [
        ("k", {"T": "f32", "SHIFT": 2}, ("bias",), 4),
        ("k", {"T": "f32", "SHIFT": 6}, ("bias",), 4),
        ("k", {"T": "f16", "SHIFT": 6}, (), 8),
    ]
    x = np.ones(8, np.float16)
    with pytest.raises(tkc.LaunchError):
        tkc.interpret(path).k(x, None, x.copy(), 8, SHIFT=2, grid=1)


def test_the_body_is_right_for_every_variant(imported):
    _, path = imported({"SHIFT": "3"}, {"SHIFT": "-3"})
    for shift in 3, -3:
        out = np.zeros(8, np.float32)
        tkc.interpret(path).k(np.zeros_like(out), None, out, 8, SHIFT=shift, grid=1)
        assert out.tolist() == [shift // 2] * 8  # which rounds down, as Triton's constants do


def test_the_caller_passes_a_tuned_constant_only_if_it_varied(imported):
    result, _ = imported({}, {"BLOCK": "16"})
    assert [each.generics for each in result.variants] == [
        {"BLOCK": size, "SHIFT": 2} for size in (8, 16)
    ]


@pytest.mark.parametrize(("items", "accepted"), [(["i32:1"], False), (["i32:1", "i32:16"], True)])
def test_what_held_of_every_launch_is_required(imported, items, accepted):
    _, path = imported(*({"n": each} for each in items))
    k, x = tkc.interpret(path).k, np.ones(8, np.float32)
    k(x, None, x.copy(), 1, SHIFT=2, grid=1)
    if accepted:
        k(x, None, x.copy(), 5, SHIFT=2, grid=1)
    else:
        with pytest.raises(tkc.LaunchError, match="n == 1"):
            k(x, None, x.copy(), 5, SHIFT=2, grid=1)


@pytest.mark.parametrize("change", [{"num_warps": 8}, {"n": "i64"}])
def test_launches_that_one_signature_cannot_hold_get_a_kernel_each(imported, change):
    result, path = imported({}, change)
    assert [each.kernel for each in result.variants] == ["k", "k_2"]
    assert [name for name, *_ in variants(path)] == ["k", "k_2"]


@pytest.mark.parametrize("change", [{"SHIFT": "'two'"}, {"x": "*fp8e4b15"}])
def test_a_launch_that_does_not_import_costs_only_itself(imported, change):
    result, path = imported({}, change, {"SHIFT": "4"})
    assert result.variants[1].span.line in (5, 7)
    assert [generics["SHIFT"] for _, generics, *_ in variants(path)] == [2, 4]
