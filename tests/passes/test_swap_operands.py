"""Products with a widened right operand: which are computed transposed, and that all are right."""

import re
import textwrap

import numpy as np
import pytest
from backends.nvidia.sass import functions, operand_faults
from simulator.harness import aligned

import tkc

pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")

KERNEL = """
def wide(x):
    return x.to(f16)

kernel k(a: f16[M, K], q: i8[K, 64], b: f16[K, 64], out: f32[M, 64]):
    grid(1)
    options(num_warps=4, num_stages=3)
    acc = full((ROWS, 64), 1, f32)
{}
    store(out[:ROWS, :], acc)
"""
STEP = "x, w, y = load(a[:ROWS, n : n + 64]), load(q[n : n + 64, :]), load(b[n : n + 64, :])"
# Each is both `.tk` and Python, once `STEP` is put in.
SWAPPED = {
    "a sum": "for n in range(0, K, 64):\n STEP\n acc = dot(x, wide(w), acc)",
    "no loop": "n = 64\nSTEP\nacc += dot(x, wide(w))",
    "a while loop": "n = 0\nwhile n < K:\n STEP\n acc += dot(x, wide(w))\n n += 64",
    "nested loops": """
        for first in range(0, K, 128):
            for n in range(first, min(first + 128, K), 64):
                STEP
                acc = dot(x, wide(w), acc)
    """,
    "scaled afterwards": "for n in range(0, K, 64):\n STEP\n acc = acc * 2 + dot(x, wide(w)) * 3",
    "under a branch": """
        for n in range(0, K, 64):
            STEP
            if n != 64:
                acc = dot(x, wide(w), acc)
    """,
    "two sums": """
        other = acc * 2
        for n in range(0, K, 64):
            STEP
            acc, other = dot(x, wide(w), acc), dot(x, wide(w) * 2, other)
        acc = acc - other
    """,
    "beside a plain product": """
        for n in range(0, K, 64):
            STEP
            acc = dot(x, y, dot(x, wide(w), acc))
    """,
}
KEPT = {
    "not widened": "for n in range(0, K, 64):\n STEP\n acc = dot(x, y * 2, acc)",
    "a chain": "for n in range(0, K, 64):\n STEP\n acc = dot(wide(dot(x, wide(w)) > 0), y, acc)",
    "widened once": """
        n = 0
        STEP
        weights = wide(w)
        for n in range(0, K, 64):
            STEP
            acc = dot(x, weights, acc)
    """,
}


@pytest.fixture
def sm():
    return 90


def source(body, rows):
    body = textwrap.dedent(body).strip().replace("STEP", STEP)
    return KERNEL.format(textwrap.indent(body, "    ")).replace("ROWS", str(rows))


def expected(body, a, q, b):
    scope = {"a": a, "q": q, "b": b, "K": len(q), "ROWS": len(a), "acc": np.ones((len(a), 64))}
    scope |= {"load": lambda x: x, "wide": lambda x: x, "dot": lambda a, b, acc=0: acc + a @ b}
    exec(textwrap.dedent(body).replace("STEP", STEP), scope)
    return scope["acc"]


@pytest.fixture
def compiled(write, tmp_path):
    """The manifest, and the shapes of the matrix instructions."""

    def compiled(body, rows):
        manifest = tkc.compile(write(source(body, rows)), sm=90, out_dir=tmp_path, fast_only=True)
        ptx = manifest.with_suffix(".sm_90.ptx").read_text()
        return manifest, set(re.findall(r"mma\S*\.(m\d+n\d+)", ptx))

    return compiled


@pytest.mark.parametrize("name", SWAPPED)
def test_the_weights_become_the_left_operand(name, compiled):
    manifest, shapes = compiled(SWAPPED[name], rows=32)
    assert shapes == {"m64n32"}
    assert operand_faults(manifest.with_suffix(".sm_90.cubin")) == []


@pytest.mark.parametrize(("name", "rows"), [*((name, 32) for name in SWAPPED), ("a sum", 256)])
def test_the_result(name, rows, build, rng):
    a, (q, b) = rng.integers(-3, 4, (rows - 3, 192)), rng.integers(-9, 10, (2, 192, 64))
    out = aligned(np.zeros((rows - 3, 64), np.float32))
    inputs = a.astype(np.float16), q.astype(np.int8), b.astype(np.float16)
    build(source(SWAPPED[name], rows), fast_only=True).k(*map(aligned, inputs), out)
    assert np.array_equal(out, expected(SWAPPED[name], a, q, b))


@pytest.mark.parametrize("name", KEPT)
def test_other_products_keep_their_sides(name, compiled):
    assert compiled(KEPT[name], rows=32)[1] == {"m16n8"}


@pytest.mark.parametrize(("rows", "shape"), [(32, "m64n32"), (128, "m64n64")])
def test_the_larger_of_two_computed_operands_stays_in_registers(rows, shape, compiled):
    body = "for n in range(0, K, 64):\n STEP\n acc = dot(x * 2, wide(w), acc)"
    assert compiled(body, rows)[1] == {shape}


def test_eight_rows_take_half_the_instructions_of_sixteen(compiled):
    counts = []
    for rows in (8, 16):
        manifest, _ = compiled(SWAPPED["a sum"], rows)
        counts.append(manifest.with_suffix(".sm_90.ptx").read_text().count("mma.sync"))
    assert counts[1] == 2 * counts[0] > 0


def test_the_first_products_start_before_the_last_weights_are_widened(compiled):
    manifest, _ = compiled(SWAPPED["a sum"], rows=256)
    assert operand_faults(manifest.with_suffix(".sm_90.cubin")) == []
    (function,) = functions(manifest.with_suffix(".sm_90.cubin")).values()
    opcodes = [each.opcode.split(".")[0] for each in function.code]
    steps = "".join({"HADD2": "w", "HFMA2": "w", "HGMMA": "P"}.get(each, "") for each in opcodes)
    assert "wwwwwwwwPPwwwwwwwwPP" in steps
