"""A left operand in registers keeps its value until its `wgmma` is done, in any loop."""

import textwrap

import numpy as np
import pytest
from backends.nvidia.sass import operand_faults, products
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia.atoms import Wgmma
from tkc.backends.nvidia.workarounds import renew_operands

pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")

KERNEL = """
def narrow(x):
    return clamp(x, -2, 2).to(f16)

kernel k(x: f16[S, 32], u: f16[S, 32], v: f16[S, 32], out: f32[2, 64, 32]):
    grid(1)
    options(num_warps=4, num_stages=3)
    a = -load(x[:64, :])
    first, second = zeros((64, 32), f32), zeros((64, 32), f32)
    for n in range(0, 256, 32):
        rows, b, c = load(x[n : n + 64, :]), load(u[n : n + 32, :]), load(v[n : n + 32, :])
{}
    store(out[0, :, :], first)
    store(out[1, :, :], second)
"""
# Each is both `.tk` and Python.
BODIES = {
    "from before the loop": """
        scores = where(n + arange(0, 32)[None, :] < S, dot(a, b), 0.0)
        first = dot(narrow(scores), c, first)
    """,
    "from before a branch": """
        first = dot(a, b, first)
        if n < S:
            second = dot(-rows, c, second)
    """,
    "half from before": """
        left = where(arange(0, 32)[None, :] < 16, a, -rows)
        first = dot(left, b, first)
        if n < S:
            second = dot(-rows, c, second)
    """,
    "half from before, times one": """
        left = a * where(arange(0, 32)[None, :] < 16, rows, 1)
        first = dot(left, b, first)
        if n < S:
            second = dot(-rows, c, second)
    """,
    "from before an inner loop": """
        weights = narrow(dot(a, b))
        for _ in range(n // 64):
            first = dot(weights, c, first)
    """,
    "shared": "a = -rows\nfirst = dot(a, b, first)\nsecond = dot(a, c, second)",
    "carried": "first = dot(a, b, first)\nsecond = dot(a, c, second)\na = -rows",
    "made before the wait": "a = rows * 3\nfirst = dot(rows, b, first)\nsecond = dot(a, c, second)",
    "half made before the wait": """
        early = rows * 3
        late = where(arange(0, 32)[None, :] < 16, narrow(dot(rows, b)), 1)
        first = dot(early * late, c, first)
    """,
    "made from a product": "first = dot(narrow(dot(rows, b)), c, first)",
}


@pytest.fixture
def sm():
    return 90


@pytest.fixture
def compiled(write, tmp_path):
    """The PTX and the cubin's path."""

    def compiled(name):
        manifest = tkc.compile(write(source(name)), sm=90, out_dir=tmp_path, fast_only=True)
        return manifest.with_suffix(".sm_90.ptx").read_text(), manifest.with_suffix(".sm_90.cubin")

    return compiled


def source(name):
    return KERNEL.format(textwrap.indent(textwrap.dedent(BODIES[name]).strip(), " " * 8))


def expected(name, x, u, v):
    scope = {"a": -x[:64], "first": np.zeros((64, 32)), "second": np.zeros((64, 32))}
    scope |= {"where": np.where, "arange": np.arange, "narrow": lambda x: x.clip(-2, 2)}
    scope["dot"] = lambda a, b, acc=0: acc + a @ b
    for n in range(0, 256, 32):
        scope |= {
            "n": n,
            "S": len(x),
            "rows": x[n : n + 64],
            "b": u[n : n + 32],
            "c": v[n : n + 32],
        }
        exec(textwrap.dedent(BODIES[name]), scope)
    return np.stack([scope["first"], scope["second"]])


@pytest.mark.parametrize("name", BODIES)
def test_the_result(name, build, rng):
    inputs = rng.integers(-2, 3, (3, 320, 32)).astype(np.float64)
    out = aligned(np.zeros((2, 64, 32), np.float32))
    build(source(name), fast_only=True).k(*(aligned(x.astype(np.float16)) for x in inputs), out)
    assert np.array_equal(out, expected(name, *inputs))


@pytest.mark.parametrize("name", BODIES)
def test_the_machine_code(name, compiled):
    assert operand_faults(compiled(name)[1]) == []


def test_an_operand_made_from_a_product_is_not_copied_and_its_product_runs_on(compiled):
    ptx, _ = compiled("made from a product")
    assert "%clock" not in ptx
    assert ptx.index("bra", ptx.rindex("wgmma.commit_group")) < ptx.rindex("wgmma.wait_group")


def test_inline_assembly_is_not_trusted_to_write_an_operand(write, tmp_path):
    moved = 'inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [a], f16, is_pure=False, pack=2)'
    text = source("from before a branch").replace("dot(a, b", f"dot({moved}, b")
    manifest = tkc.compile(write(text), sm=90, out_dir=tmp_path, fast_only=True)
    assert operand_faults(manifest.with_suffix(".sm_90.cubin")) == []


def test_without_its_copy_ptxas_loses_an_operand(compiled, monkeypatch):
    """Once this fails for every `ptxas` that tkc may use, the copies can go."""
    monkeypatch.setattr(renew_operands, "_copying", lambda _: {})
    assert "may be given" in operand_faults(compiled("from before the loop")[1])[0]


def test_a_product_that_wrongly_runs_on_is_seen(compiled, monkeypatch):
    monkeypatch.setattr(Wgmma, "bars_next_iteration", lambda *_: None)
    assert "before its wait" in operand_faults(compiled("made before the wait")[1])[0]


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("left", ["full((256, 16), 1, f16)", "broadcast_to(row, (256, 16))"])
def test_rows_that_are_alike_each_get_their_product(left, start, build, write, tmp_path, rng):
    text = f"""
    kernel k(a: f16[1, 16], b: f16[16, 16], c: f32[256, 16]):
        grid(1)
        options(num_warps=4)
        row = load(a[:, :])
        store(c[:, :], dot({left}, load(b[:, :]), full((256, 16), {start}, f32)))
    """
    manifest = tkc.compile(write(text), sm=90, out_dir=tmp_path)
    written = manifest.with_suffix(".sm_90.ptx").read_text().count("wgmma.mma_async")
    assert products(manifest.with_suffix(".sm_90.cubin")) == written >= 4
    b, c = rng.integers(-2, 3, (16, 16)).astype(np.float16), np.zeros((256, 16), np.float32)
    build(text).k(np.ones((1, 16), np.float16), b, c)
    assert (c == start + b.sum(axis=0)).all()
