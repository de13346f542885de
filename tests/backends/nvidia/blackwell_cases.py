"""Kernels that between them take each way through Blackwell's back end, and a way to try them.

Their inputs are small whole numbers, so every order of a sum gives the same result.
"""

from textwrap import dedent, indent
from unittest import mock

import numpy as np
from reference import DTYPES
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.driver.entries import schedule
from tkc.frontend import translate
from tkc.passes.schedule import search
from tkc.passes.schedule.search import cheapest

TILES, STEPS = 3, 5
SOURCE = """
kernel k(
    a: {T}[M, K], b: {T}[K, {n}], at: {T}[K, M], bt: {T}[{n}, K], out: {OUT}[M, {n}], steps: i32
):
    grid(1)
    options(num_warps={warps}, num_stages=3)
    for m in range(0, M, {m}):
        acc = zeros(({m}, {n}), {OUT})
{body}
        store(out[m : m + {m}, :], acc)
"""
OPERANDS = {
    "A": "load(a[m : m + {m}, k : k + {k}])",
    "AT": "load(at[k : k + {k}, m : m + {m}]).T",
    "B": "load(b[k : k + {k}, :])",
    "BT": "load(bt[:, k : k + {k}]).T",
    "LOOP": "for k in range(0, steps * {k}, {k}):",
}


def source(body, T="f16", m=128, n=32, k=32, warps=4):
    """`body` may use the names of `OPERANDS` in braces, and adds to `acc`."""
    sizes = {"m": m, "n": n, "k": k}
    words = {name: text.format(**sizes) for name, text in OPERANDS.items()}
    lines = indent(dedent(body).format(**sizes, **words), " " * 8)
    return SOURCE.format(T=T, OUT="i32" if T == "i8" else "f32", warps=warps, body=lines, **sizes)


def arguments(T="f16", m=128, n=32, k=32, warps=4, steps=STEPS):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(-2, 3, x).astype(DTYPES[T]) for x in [(TILES * m, STEPS * k), (STEPS * k, n)]
    )
    out = np.full((TILES * m, n), 7, np.int32 if T == "i8" else np.float32)
    return [*(aligned(np.ascontiguousarray(x)) for x in (a, b, a.T, b.T, out)), steps]


def with_producer(schedules):
    return cheapest([each for each in schedules if each.producer] or schedules)


def without_producer(schedules):
    return cheapest([each for each in schedules if not each.producer])


def skewed(schedules):
    return cheapest([each for each in schedules if each.skews])


def scheduled(path, choose=with_producer, target="sm_100a"):
    """The final IR of its fastest entry."""
    (kernel,) = translate(path, target=target).kernels
    with mock.patch.object(search, "cheapest", choose):
        entries = schedule(
            kernel.variants[0], Nvidia(), target_for(target), kernel.span, fast_only=True
        )
    return entries[0]


def compiled(path, choose=with_producer, target="sm_100a", **options):
    """The kernel on the simulator, and its PTX."""
    options = {"fast_only": True, "out_dir": path.parent / target, **options}
    with mock.patch.object(search, "cheapest", choose):
        manifest = tkc.compile(path, target=target, **options)
    return tkc.load(manifest, device="sim").k, manifest.with_suffix(f".{target}.ptx").read_text()


def result(kernel, **sizes):
    *_, out, _ = given = arguments(**sizes)
    kernel(*given)
    return out


SUM = """
    {LOOP}
        acc = dot({A}, {B}, acc)
    """
CHAIN = """
    q = load(a[m : m + {m}, :{k}])
    {LOOP}
        s = dot(q, load(bt[:, k : k + {k}]).T)
        keep = where(max(s, axis=1) > 22, -1.0, 1.0)
        acc = dot(clamp(s, -2, 2).to(a.dtype), load(b[k : k + {n}, :]), acc * keep[:, None])
    """
PROGRAMS = {
    "a sum": SUM,
    "no loop": """
        k = 0
        acc = dot({A}, {B})
        """,
    "a chain": CHAIN,
    "a chain of low tiles": CHAIN,
    "a chain over eight warps": CHAIN,
    "two sums": """
        more = acc
        {LOOP}
            acc = dot({A}, {B}, acc)
            more = dot({AT}, {BT}, more)
        acc -= 2 * more
        """,
    "two dots on one sum": """
        {LOOP}
            acc = dot({AT}, {B}, dot({A}, {BT}, acc))
        """,
    "two loops": """
        {LOOP}
            acc = dot({A}, {B}, acc)
        acc = -acc
        {LOOP}
            acc = dot({A}, {B}, acc)
        """,
    "a while loop": """
        k = 0
        while k * k < steps * steps * {k} * {k}:
            acc = dot({A}, {B}, acc)
            k += {k}
        """,
    "under a branch": """
        {LOOP}
            if k != {k}:
                acc = dot({A}, {B}, acc)
        """,
    "either arm": """
        {LOOP}
            if k % 3 == 0:
                acc = dot({A}, {B}, acc)
            else:
                acc = acc * 2 - dot({AT}, {B})
        """,
    "scaled products": """
        {LOOP}
            acc += dot({A}, {B}) * k
        """,
    "read in the loop": """
        top = acc
        {LOOP}
            acc = dot({A}, {B}, acc)
            top = maximum(top, acc)
        acc += top
        """,
    "the sum before": """
        old = acc
        {LOOP}
            old, acc = acc, dot({A}, {B}, acc)
        acc += 2 * old
        """,
    "the product before": """
        old = acc
        {LOOP}
            new = dot({A}, {B})
            acc += new * old
            old = new
        """,
    "sums that change places": """
        more = acc + 1
        {LOOP}
            acc, more = dot({A}, {B}, more), dot({AT}, {B}, -acc)
        acc += 3 * more
        """,
    "one start for two": """
        {LOOP}
            acc = dot({A}, {B}, acc) - 2 * dot({AT}, {BT}, acc)
        """,
    "two kinds on one sum": """
        {LOOP}
            acc = dot({A}.to(f8e4m3), {B}.to(f8e4m3), dot({A}, {BT}, acc))
        """,
    "a product in the epilogue": """
        {LOOP}
            acc = dot({A}, {B}, acc)
        acc = dot(clamp(acc, -2, 2).to(f16), load(b[:{n}, :]), acc)
        """,
    "beside mma.sync": """
        {LOOP}
            acc = dot({A}, {B}, acc + sum(dot({A}[:16, :], {B}), axis=0)[None, :])
        """,
    "more sums than fit": """
        x = y = acc
        {LOOP}
            acc = dot({A}, {B}, acc)
            x = dot({A}, -{B}, x)
            y = dot({A} * 2, {B}, y)
        acc += 3 * x + y
        """,
}
# Where a program does not take the usual ones.
SIZES = {
    "a chain of low tiles": {"m": 64},
    "two dots on one sum": {"n": 80},  # which each cuts in its own way
    "a chain over eight warps": {"warps": 8},
    "more sums than fit": {"n": 192, "k": 16, "warps": 16},
}
