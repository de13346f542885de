"""Which loops can be skewed, and that they give the right result for any number of trips."""

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.driver.entries import schedule
from tkc.frontend import translate
from tkc.ir import channels, ops, turns
from tkc.passes.schedule import search

SOURCE = """
kernel k(
    q: f16[64, 32], keys: f16[N, 32], values: f16[N, 32], out: f32[64, 32], tops: f32[8, 64],
    start: i32, stop: i32,
):
    grid(1)
    options(num_warps=4, num_stages=3)
    a, acc, top = load(q[:, :]), zeros((64, 32), f32), zeros((64,), f32)
{}
    store(out[:, :], acc + top[:, None])
"""
SCORES = "s = dot(a, load(keys[n : n + 32, :]).T)"
WEIGHTS = ["top = maximum(top, max(s, axis=1))", "p = clamp(s - top[:, None] + 9.0, -2.0, 2.0)"]
SUM = "acc = dot(p.to(f16), load(values[n : n + 32, :]), acc * where(top > 12, -1.0, 1.0)[:, None])"
FOR = "for n in range(start, stop, 32):"
LOOPS = {
    "for": [FOR, SCORES, *WEIGHTS, SUM],
    "backward": ["for n in range(stop - 32, start - 1, -32):", SCORES, *WEIGHTS, SUM],
    "while": ["n = start\nwhile True:", SCORES, *WEIGHTS, SUM, "n += 32", "if n >= stop: break"],
    "with a store": [FOR, SCORES, *WEIGHTS, SUM, "store(tops[n // 32, :], top)"],
    "one tile for both": [FOR, SCORES, *WEIGHTS, SUM.replace("values", "keys")],
    "narrow weights are read": [
        FOR,
        SCORES,
        *WEIGHTS,
        SUM,
        "acc += max(p.to(f16), axis=1)[:, None]",
    ],
}
REFUSED = {
    "the scores need the last sum": [FOR, SCORES[:-1] + ", acc)", *WEIGHTS, SUM],
    "the test needs the last sum": [
        "n = start\nwhile True:", SCORES, *WEIGHTS, SUM, "n += 32", "if max(acc) > 99: break",
    ],
    "a store may change the next keys": [FOR, SCORES, *WEIGHTS, SUM, "store(keys[n + 32, :], 1.0)"],
}  # fmt: skip


def source_of(loop):
    header, *body = loop
    lines = [*header.split("\n"), *(f"    {line}" for line in body)]
    return SOURCE.format("\n".join(f"    {line}" for line in lines))


@pytest.fixture
def scheduled(write, monkeypatch):
    """The first entry, under a skewed schedule if there is one. Later builds choose alike."""

    def scheduled(source, has_producer=True):
        def rank(each):
            return not each.skews, bool(each.producer) != has_producer, each.cycles

        monkeypatch.setattr(search, "cheapest", lambda schedules: min(schedules, key=rank))
        kernel = translate(write(source), target="sm_90").kernels[0]
        entries = schedule(
            kernel.variants[0], Nvidia(), target_for("sm_90"), kernel.span, fast_only=True
        )
        return entries[0].kernel

    return scheduled


def dots_of(kernel):
    return [op for op in kernel.body.walk() if isinstance(op, ops.Dot)]


@pytest.mark.parametrize("sm", [90])
@pytest.mark.parametrize(
    ("name", "has_producer"), [*((name, True) for name in LOOPS), ("for", False), ("while", False)]
)
def test_a_skewed_loop_is_right(name, has_producer, scheduled, build, write, device, rng):
    if device == "interpret":
        pytest.skip("the interpreter is the reference")
    source = source_of(LOOPS[name])
    assert len(dots_of(scheduled(source, has_producer))) == 4
    kernels = build(source, fast_only=True).k, tkc.interpret(write(source)).k
    inputs = [aligned(rng.integers(-2, 3, (n, 32)).astype(np.float16)) for n in (64, 256, 256)]
    for start, stop in [(0, 0), (32, 64), (0, 64), (0, 256), (2**31 - 32, 2**31 - 32 + 5)]:
        if name == "while" and start > 256:
            continue  # its own counter would wrap
        results = [[aligned(np.zeros(x, np.float32)) for x in ((64, 32), (8, 64))] for _ in kernels]
        for kernel, outputs in zip(kernels, results, strict=True):
            kernel(*inputs, *outputs, start, stop)
        np.testing.assert_equal(*results)


@pytest.mark.parametrize("loop", REFUSED.values(), ids=REFUSED)
def test_no_dot_passes_what_it_depends_on(loop, scheduled):
    assert len(dots_of(scheduled(source_of(loop)))) == 2


def test_the_lagging_dot_is_in_flight_during_the_arithmetic(scheduled):
    kernel = scheduled(source_of(LOOPS["for"]).replace("64", "128").replace("warps=4", "warps=8"))
    *_, loop = (op for op in kernel.body.walk() if isinstance(op, ops.For))
    shown = (ops.Dot, ops.Reduce, channels.WaitDots, turns.TakeTurn)
    steps = [getattr(op, "pending", type(op)) for op in loop.body.ops if isinstance(op, shown)]
    assert steps == [ops.Dot, ops.Dot, 1, ops.Reduce, 0]
