"""The library's dense matmuls and linear layers against NumPy."""

from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.runtime.device import HostDevice

LIBRARY = Path(tkc.__file__).with_name("library")
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f8e4m3": ml_dtypes.float8_e4m3fn}


@pytest.fixture
def normal(rng):
    return lambda element, *shape: aligned(rng.standard_normal(shape).astype(DTYPES[element]))


@pytest.fixture
def kernel(build):
    """With one tile, in place of the whole menu."""

    def kernel(stem, name, tile, **defines):
        source = f"from tkc.{stem} import {name}\nvariant {name}({tile})"
        return build(source, defines, fast_only=True)[name]

    return kernel


def blank(element, *shape):
    return aligned(np.full(shape, np.nan, DTYPES[element]))


def exact(x):
    return x.astype(np.float64)


# Each result has several tiles, of which the top ones overlap those below.
@pytest.mark.parametrize(
    ("sm", "tile", "m", "n"),
    [
        (80, "BM=16, BN=64", 21, 72),
        (80, "BM=64, BN=128", 70, 136),
        (90, "BM=8, BN=64", 11, 72),
        (90, "BM=96, BN=128", 100, 136),
        (90, "BM=32, BN=64, SPLIT=4", 37, 72),
        (90, "BM=64, BN=64, SPLIT=2", 70, 72),
        (90, "BM=128, BN=96", 130, 104),
        (90, "BM=128, BN=64, CLUSTER=2", 260, 72),
        ("100a", "BM=128, BN=64, CLUSTER=2", 260, 72),
        pytest.param("100a", "BM=16, BN=64", 21, 72, marks=pytest.mark.full),
        pytest.param("100a", "BM=64, BN=128", 70, 136, marks=pytest.mark.full),
        pytest.param("100a", "BM=128, BN=256, CLUSTER=2", 520, 264, marks=pytest.mark.full),
    ],
)
def test_each_kind_of_tile(kernel, normal, close, tile, m, n):
    plain = kernel("matmul", "matmul", tile, T="f16")
    transposed = kernel("matmul", "matmul_nt", tile, T="f8e4m3", OUT="bf16")
    for rows, k in (m, 272), (3, 16):
        a, b, c = normal("f16", rows, k), normal("f16", k, n), blank("f16", rows, n)
        plain(a, b, c)
        close(c, exact(a) @ exact(b), 2e-3)
        a, b, c = normal("f8e4m3", rows, k), normal("f8e4m3", n, k), blank("bf16", rows, n)
        transposed(a, b, c)
        close(c, exact(a) @ exact(b).T, 1e-2)


@pytest.mark.parametrize("multiprocessors", [114, 132])
def test_the_launcher_fills_the_gpu_with_tiles_that_fit_the_shape(monkeypatch, multiprocessors):
    monkeypatch.setattr(HostDevice, "NUM_SMS", multiprocessors)
    source, defines = LIBRARY / "matmul.tk", {"T": "f16", "OUT": "f16"}
    matmul = tkc.interpret(source, defines=defines, sm=90).matmul_nt
    for m, n in product([1, 17, 40, 100, 300, 700, 2500, 9000], [2560, 5120, 11008]):
        a, b, c = (np.empty(shape, np.float16) for shape in ((m, 2048), (n, 2048), (m, n)))
        plan = matmul.plan(a, b, c)
        rows = plan.constants["BM"]
        assert plan.grid[0] >= multiprocessors / 2, (m, n, plan)
        assert -(-m // rows) * rows <= max(2 * m, 16), (m, n, plan)


def test_the_programs_of_a_cluster_load_their_right_operand_once(write, tmp_path):
    source = write("from tkc.matmul import matmul\nvariant matmul(BN=64, CLUSTER=2)")
    manifest = tkc.compile(source, sm=90, out_dir=tmp_path, defines={"T": "f16"}, fast_only=True)
    assert ".multicast" in manifest.with_suffix(".sm_90.ptx").read_text()


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


TILES = [(80, "BM=64, BN=128"), (90, "BM=32, BN=64"), (90, "BM=128, BN=256, CLUSTER=2")]
TILES += [pytest.param("100a", "BM=128, BN=256, CLUSTER=2", marks=pytest.mark.full)]


@pytest.mark.parametrize(("sm", "tile"), TILES)
def test_bias_gelu_and_residual(kernel, normal, close, tile):
    linear = kernel("linear", "linear_gelu", tile, T="f16", bias="present", residual="present")
    x, w = normal("f16", 133, 72), aligned(normal("f16", 264, 72) / 8)
    bias, residual, out = normal("f16", 264), normal("f16", 133, 264), blank("f16", 133, 264)
    want = gelu(exact(x) @ exact(w).T + bias) + residual
    linear(x, w, bias, residual, out)
    close(out, want, 2e-3)
    linear(x, w, bias, residual, residual)
    close(residual, want, 2e-3)


@pytest.mark.parametrize("sm", [90])
def test_bias_and_residual_may_be_left_out(kernel, normal, close):
    linear = kernel("linear", "linear", "BM=64, BN=64", T="bf16")
    x, w, out = normal("bf16", 70, 24), normal("bf16", 72, 24), blank("bf16", 70, 72)
    for bias in None, normal("bf16", 72):
        for residual in None, normal("bf16", 70, 72):
            linear(x, w, bias, residual, out)
            terms = (exact(term) for term in (bias, residual) if term is not None)
            close(out, sum(terms, exact(x) @ exact(w).T), 1e-2)


def test_no_program_reads_a_residual_that_another_overwrites(write, normal):
    source = write("from tkc.linear import linear\nvariant linear(BM=64, BN=64)")
    linear = tkc.check(source, defines={"T": "f16"}, sm=90).linear
    x, w, residual = normal("f16", 70, 24), normal("f16", 72, 24), normal("f16", 70, 72)
    linear(x, w, None, residual, residual)


@pytest.mark.parametrize(("sm", "tile"), TILES)
def test_swiglu(kernel, normal, close, tile):
    swiglu = kernel("linear", "linear_swiglu", tile, T="f16")
    x, (gate, up) = normal("f16", 133, 72), aligned(normal("f16", 2, 136, 72) / 8)
    swiglu(x, gate, up, out := blank("f16", 133, 136))
    gated = exact(x) @ exact(gate).T
    close(out, gated / (1 + np.exp(-gated)) * (exact(x) @ exact(up).T), 2e-3)


@pytest.mark.parametrize("sm", [80, 90])
def test_the_ops_split_a_long_sum_through_a_workspace(build, normal, close, sm, device):
    one_tile = {"T": "f16", "BM": 64, "BN": 64, "SPLIT": 1, "CLUSTER": 1}
    ops = build("from tkc.mm import mm, mm_nt", one_tile, fast_only=True)
    has_few_multiprocessors = sm == 90 and device != "cuda"  # too few to split past a cluster
    long = [] if has_few_multiprocessors else [(8200 if sm == 90 else 1032, 2)]
    for k, launches in (72, 1), *long:
        a, b = normal("f16", 5, k), normal("f16", k, 24)
        assert len(ops.mm.plan(a, b).launches) == launches
        close(ops.mm(a, b), exact(a) @ exact(b), 2e-3)
        close(ops.mm_nt(a, aligned(b.T.copy())), exact(a) @ exact(b), 2e-3)


@pytest.mark.parametrize("sm", [90])
@pytest.mark.parametrize("depth", [8, 200])
def test_stream_k_cuts_the_last_wave(build, normal, close, depth):
    """The simulator has four multiprocessors, so one of these five tiles is left over."""
    source = """
    from tkc.stream_k import stream_k
    op both(a: f16[M, K], b: f16[K, N], w: f16[N, K], c: f16[M, N], d: f16[M, N]):
        stream_k(a, b, c, False)
        stream_k(a, w, d, True)
    """
    a, b = normal("f16", 530, depth), normal("f16", depth, 24)
    results = blank("f16", 530, 24), blank("f16", 530, 24)
    build(source, fast_only=True).both(a, b, aligned(b.T.copy()), *results)
    for result in results:
        close(result, exact(a) @ exact(b), 2e-3)


@pytest.mark.parametrize(("device", "sm"), [("interpret", 90)])
def test_the_ops_stream_only_a_long_and_nearly_empty_last_wave(build, normal, close):
    ops = build("from tkc.mm import mm", {"T": "f16"})
    for rows, depth, kernel in (
        (640, 2048, "stream_products"),
        (640, 64, "matmul"),
        (512, 2048, "matmul"),
    ):
        a, b = normal("f16", rows, depth), normal("f16", depth, 256)
        assert ops.mm.plan(a, b).launches[0].kernel == kernel
        if kernel == "stream_products":
            close(ops.mm(a, b), exact(a) @ exact(b), 2e-3)
