"""Where dots and stores are awaited. `ptxas` must agree, and the simulator must find no race."""

import textwrap

import numpy as np
import pytest
from backends.nvidia.sass import operand_faults
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.driver.entries import schedule
from tkc.frontend import translate
from tkc.ir import channels, ops, transfers

# A warning would say that `ptxas` has serialised the dots.
pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")

KERNEL = """
def narrow(x):
    return clamp(x, -2, 2).to(f16)

kernel k(a: f16[64, K], b: f16[K, 32], c: f16[K, 32], out: f32[2, 64, 32]):
    grid(1)
    options(num_warps=4, num_stages=3)
    p, q = load(a[:, :32]), load(b[:32, :])
    first, second = zeros((64, 32), f32), zeros((64, 32), f32)
{}
    store(out[0, :, :], first)
    store(out[1, :, :], second)
"""
LOADS = "x, y, z = load(a[:, n : n + 32]), load(b[n : n + 32, :]), load(c[n : n + 32, :])"
# Each is both `.tk` and Python.
BODIES = {
    "two accumulators": "first = dot(x, y, first)\nsecond = dot(x, z, second)",
    "two in a row": "first = dot(x, y, first)\nfirst = dot(x, z, first)",
    "beside arithmetic": "s, t = dot(x, y), dot(x, z)\nfirst += s * 2\nsecond += t * first",
    "under a branch": "if n != 32:\n    first = dot(x, y, first)",
    "read in a branch": (
        "first = dot(x, y, first)\nif n % 64 == 32:\n    second += first\n    first = first * 0"
    ),
    "dropped in a branch": "first = dot(x, y, first)\nif n == 32:\n    first = dot(x, z)",
    "read an iteration later": "second = second * 2 + first\nfirst = dot(x, y)",
    "replacing what is still needed": "s = dot(x, y)\nsecond += first\nfirst = s",
    "changing places": "first, second = second, dot(x, y, first)",
    "needed twice": "s = dot(x, y, first)\nfirst = dot(x, z, s)\nsecond += s",
    "rescaled": "s = dot(x, y)\nfirst = dot(narrow(s), z, first * (s > 0))",
    "round an inner loop": (
        "second = dot(x, z, second)\nfor _ in range(n // 32):\n    first = dot(x, y, first)"
    ),
}
WHOLE = {
    "with no loads": "for _ in range(K // 32):\n    first = dot(p, q, first)",
    "while": """
        n = 0
        while n < K:
            first = dot(p, q, first)
            n += 32
    """,
    "one loop after another": f"""
        for n in range(0, K // 2, 32):
            {LOADS}
            first = dot(narrow(dot(x, y)), z, first * 2)
        for n in range(K // 2, K, 32):
            {LOADS}
            first = dot(narrow(dot(x, z)), y, first * 2)
    """,
}


def code(name):
    if name in WHOLE:
        return textwrap.dedent(WHOLE[name]).strip()
    return "for n in range(0, K, 32):\n" + textwrap.indent(f"{LOADS}\n{BODIES[name]}", "    ")


def source(name):
    return KERNEL.format(textwrap.indent(code(name), "    "))


@pytest.fixture
def sm():
    return 90


@pytest.fixture
def scheduled(write):
    def scheduled(text):
        kernel = translate(write(text), target="sm_90").kernels[0]
        entries = schedule(
            kernel.variants[0], Nvidia(), target_for("sm_90"), kernel.span, fast_only=True
        )
        return entries[0].kernel

    return scheduled


def loop_with(kernel, kind):
    loops = (op for op in kernel.body.walk() if isinstance(op, ops.For | ops.Loop))
    return next(loop for loop in loops if any(isinstance(op, kind) for op in loop.body.walk()))


@pytest.mark.parametrize("name", [*BODIES, *WHOLE])
def test_the_result(name, build, rng):
    kernel = build(source(name), fast_only=True).k
    for depth in (64, 192):
        a, b, c = (rng.integers(-1, 2, shape) for shape in [(64, depth), (depth, 32), (depth, 32)])
        out = aligned(np.zeros((2, 64, 32), np.float32))
        kernel(*(aligned(x.astype(np.float16)) for x in (a, b, c)), out)
        scope = {"a": a, "b": b, "c": c, "K": depth, "p": a[:, :32], "q": b[:32]}
        scope |= {"first": np.zeros((64, 32)), "second": np.zeros((64, 32)), "load": np.asarray}
        scope |= {"dot": lambda x, y, acc=0: acc + x @ y, "narrow": lambda x: x.clip(-2, 2)}
        exec(code(name), scope)
        assert np.array_equal(out, [scope["first"], scope["second"]])


@pytest.mark.parametrize("name", ["rescaled", "one loop after another"])
def test_left_operands_survive(name, write, tmp_path):
    manifest = tkc.compile(write(source(name)), sm=90, out_dir=tmp_path, fast_only=True)
    assert operand_faults(manifest.with_suffix(".sm_90.cubin")) == []


def test_a_left_operand_may_be_made_while_anothers_dot_runs(write, tmp_path):
    """`ptxas` serialises this loop if both sums stay in flight into the next iteration."""
    text = """
    kernel k(a: f16[2, 128, 64], b: f16[N, 64], c: f16[N, 64], r: f32[N], out: f32[2, 128, 64]):
        grid(1000)
        options(num_warps=8, num_stages=3)
        x, y = load(a[0, :, :]), load(a[1, :, :])
        first, second = zeros((128, 64), f32), zeros((128, 64), f32)
        for n in range(0, N, 64):
            u = load(b[n : n + 64, :])
            p = exp2(dot(x, u.T) - load(r[n : n + 64]))
            v = load(c[n : n + 64, :])
            t = dot(y, v.T)
            first = dot(p.to(f16), v, first)
            second = dot((p * (t - 1)).to(f16), u, second)
        store(out[0, :, :], first)
        store(out[1, :, :], second)
    """
    manifest = tkc.compile(write(text), sm=90, out_dir=tmp_path, fast_only=True)
    assert operand_faults(manifest.with_suffix(".sm_90.cubin")) == []


def test_a_second_loop_may_release_the_slots_of_two_sums(write, tmp_path):
    """`ptxas` serialises it if each release has a partial wait of its own."""
    text = """
    def sweep(x, y, b, c, r, first, second, start, stop):
        for n in range(start, stop, 64):
            u = load(b[n : n + 64, :])
            p = exp2(dot(x, u.T) - load(r[n : n + 64]))
            v = load(c[n : n + 64, :])
            first = dot(p.to(f16), v, first)
            second = dot((p * (dot(y, v.T) - 1)).to(f16), u, second)
        return first, second

    kernel k(a: f16[2, 128, 64], b: f16[N, 64], c: f16[N, 64], r: f32[N], out: f32[2, 128, 64]):
        grid(1000)
        options(num_warps=8, num_stages=3)
        x, y = load(a[0, :, :]), load(a[1, :, :])
        nothing = zeros((128, 64), f32)
        first, second = sweep(x, y, b, c, r, nothing, nothing, 0, N // 128 * 64)
        first, second = sweep(x, y, b, c, r, first, second, N // 128 * 64, N)
        store(out[0, :, :], first)
        store(out[1, :, :], second)
    """
    manifest = tkc.compile(write(text), sm=90, out_dir=tmp_path, fast_only=True)
    assert operand_faults(manifest.with_suffix(".sm_90.cubin")) == []


@pytest.mark.parametrize("name", ["two accumulators", "two in a row", "with no loads"])
def test_a_loop_that_only_accumulates_never_drains(name, scheduled):
    body = loop_with(scheduled(source(name)), ops.Dot).body
    counts = [op.pending for op in body.walk() if isinstance(op, channels.WaitDots)]
    assert counts and all(counts)


def test_a_dot_runs_beside_the_arithmetic_on_another(scheduled):
    body = loop_with(scheduled(source("beside arithmetic")), ops.Dot).body.ops
    first, last = (op for op in body if isinstance(op, channels.WaitDots))
    assert (first.pending, last.pending) == (1, 0)
    between = body[body.index(first) : body.index(last)]
    assert any(isinstance(op, ops.Elementwise) and op.shape for op in between)


def test_a_result_that_is_seldom_read_is_awaited_only_then(scheduled):
    body = loop_with(scheduled(source("read in a branch")), ops.Dot).body
    drains = [op for op in body.walk() if isinstance(op, channels.WaitDots) and not op.pending]
    assert drains and not set(drains) & set(body.ops)


@pytest.mark.parametrize(
    ("name", "words"),
    [("needed twice", "cannot be copied"), ("replacing what is still needed", "still needs")],
)
def test_an_early_wait_has_its_reason(name, words, scheduled):
    remarks = [x for x in scheduled(source(name)).remarks if x.decision == "flight"]
    assert any(words in remark.rule and "dot(" in remark.span.source_line for remark in remarks)


STORES = """
kernel k(a: f16[64, 64], b: f16[64, 64], c: f32[64, 64], other: f32[64, 64], flag: i32[1]):
    grid(1)
    options(num_warps=4)
    result = dot(load(a[:, :]), load(b[:, :]))
    store(c[:, :], result)
    {}
"""
AFTER_A_STORE = {
    "store(other[:, :], result + 1)": [False],
    "store(other[:, :], dot(load(b[:, :]), load(a[:, :])) * 0 + load(c[:, :]).T)": [True],
    'atomic_add(flag[0], 1, sem="release")': [True],
}


@pytest.mark.parametrize("after", AFTER_A_STORE)
def test_a_store_is_awaited_by_what_must_see_it(after, scheduled, build, rng):
    body = scheduled(STORES.format(after)).body
    assert any(isinstance(op, transfers.StoreAsync) for op in body.walk())
    waits = [op.written for op in body.walk() if isinstance(op, transfers.WaitStores)]
    assert waits[:1] == AFTER_A_STORE[after]

    a, b = (aligned(x) for x in rng.integers(-2, 3, (2, 64, 64)).astype(np.float16))
    c, other = (aligned(np.zeros((64, 64), np.float32)) for _ in range(2))
    build(STORES.format(after), fast_only=True).k(a, b, c, other, np.zeros(1, np.int32))
    assert np.array_equal(c, a.astype(np.float64) @ b)
    assert ".T" not in after or np.array_equal(other, c.T)
