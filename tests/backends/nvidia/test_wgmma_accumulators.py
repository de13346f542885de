"""What was known of an accumulator before its `wgmma` is not taken to hold after it."""

import re
import textwrap

import numpy as np
import pytest
from backends.nvidia.sass import products
from ml_dtypes import bfloat16
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia import backend

pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")

KERNEL = """
def bits(x):
    return x.to(i32, bitcast=True)

kernel k(x: f16[64, 96], y: f16[96, 32], z: bf16[64, 32], out: f32[64, 32], n: i32):
    grid(1)
    options(num_warps=4)
    a, b, bias = load(x[:, 64:]), load(y[64:, :]), load(z[:, :]).to(f32)
    zero, some = zeros((64, 32), f32), arange(0, 32)[None, :] < n * 9
{}
    store(out[:, :], result.to(f32), cache_modifier=".cs")  # by TMA, ptxas would see less
"""
# Each is both `.tk` and Python.
BODIES = {
    "masked after a loop and a tail": """
        acc = zero
        for i in range(n):
            acc = dot(a, b, acc)
        result = where(some, dot(-a * 3, b, acc), 0)
    """,
    "masked with what it began as": "result = where(some, dot(a, b, zero + 1), 1)",
    "the bits that a bias lacks": "result = bits(dot(a, b, bias)) & 0xFFF0",
    "the bits of a constant": "result = bits(dot(a, b, zero + 2)) & 0x7FFF00",
}


@pytest.fixture
def sm():
    return 90


@pytest.fixture
def compiled(write, tmp_path):
    """The PTX, and how many of its products the machine code lacks."""

    def compiled(text):
        manifest = tkc.compile(write(text), sm=90, out_dir=tmp_path, fast_only=True)
        ptx = manifest.with_suffix(".sm_90.ptx").read_text()
        return ptx, ptx.count("wgmma.mma_async") - products(manifest.with_suffix(".sm_90.cubin"))

    return compiled


def source(name):
    return KERNEL.format(textwrap.indent(textwrap.dedent(BODIES[name]).strip(), " " * 4))


def expected(name, x, y, z, n):
    scope = {"n": n, "a": x[:, 64:], "b": y[64:], "bias": z}
    scope |= {"zero": np.zeros((64, 32)), "some": np.arange(32) < n * 9}
    scope |= {"where": np.where, "dot": lambda a, b, acc=0: acc + a @ b}
    scope["bits"] = lambda x: x.astype(np.float32).view(np.int32)
    exec(textwrap.dedent(BODIES[name]), scope)
    return scope["result"]


@pytest.mark.parametrize("name", BODIES)
def test_the_result(name, build, rng):
    x, y, z = (rng.integers(-40, 41, shape) for shape in ((64, 96), (96, 32), (64, 32)))
    out = aligned(np.zeros((64, 32), np.float32))
    inputs = x.astype(np.float16), y.astype(np.float16), z.astype(bfloat16)
    build(source(name), fast_only=True).k(*map(aligned, inputs), out, 2)
    assert np.array_equal(out, expected(name, x, y, z, 2))
    assert len(np.unique(out)) > 4


@pytest.mark.parametrize("name", BODIES)
def test_the_machine_code_has_every_product(name, compiled):
    assert compiled(source(name))[1] == 0


@pytest.mark.parametrize("name", BODIES)
def test_ptxas_drops_a_product_whose_accumulator_it_knows(name, compiled, monkeypatch):
    """Once this fails for every `ptxas` that tkc may use, the hiding can go."""
    monkeypatch.setattr(backend, "hide_accumulators", lambda ptx: ptx)
    assert compiled(source(name))[1] > 0


def test_a_sum_that_is_only_scaled_is_hidden_once(compiled):
    body = """
    result = zero
    for i in range(n):
        result = dot(a, load(y[i * 32 : i * 32 + 32, :]), result * bias)
    """
    ptx, _ = compiled(KERNEL.format(body))
    hidden = re.findall(r"(\S+);\n\txor.b32 %r\d+, %r\d+, %hidden_zero", ptx)
    assert hidden
    assert set(hidden) <= {"0", "0f00000000"}


def test_a_constant_that_only_shares_a_result_s_registers_is_hidden(compiled):
    body = """
    result = zero
    for i in range(n):
        result = dot(a, load(y[i * 32 : i * 32 + 32, :]))
    """
    assert "%hidden_zero" in compiled(KERNEL.format(body))[0]
