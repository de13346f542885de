"""Which loops take turns, and that they end with the right result."""

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.driver import entries
from tkc.ir import channels, ops, turns
from tkc.passes.schedule import search

SCORES = [
    "s = dot(a, load(keys[n : n + 64, :]).T)",
    "p = clamp(maximum(s, -s) * (s + 2.0) - s * s, -2.0, 2.0).to(f16)",
]
SUM = "acc = dot(p, load(values[n : n + 64, :]), acc)"
FOR = "for n in range(0, N, 64):"


def indented(*lines):
    return [f"    {line}" for line in lines]


LOOPS = {
    "for": [FOR, *indented(*SCORES, SUM)],
    "while": ["n = 0", "while n < N:", *indented(*SCORES, SUM, "n += 64")],
    "under if": [FOR, *indented("if n != 9:", *indented(*SCORES, SUM))],
    "nested": [FOR, *indented("for _ in range(N // 256):", *indented(*SCORES, SUM))],
    "in a row": [
        "for n in range(0, N // 128 * 64, 64):", *indented(*SCORES, SUM),
        "for n in range(N // 128 * 64, N, 64):", *indented(*SCORES, SUM),
    ],
}  # fmt: skip


@pytest.fixture
def run(write, tmp_path, rng, monkeypatch):
    """Compile and simulate a loop, and give its finished IR."""
    finished, verify = [], entries.verify

    def keep(kernel, threads):
        verify(kernel, threads)
        finished.append(kernel)

    def run(loop, warps=8, stages=3, weighs="values"):
        rows = 16 * warps
        arrays = f"q: f16[{rows}, 32], keys: f16[N, 32], values: f16[N, 32], out: f32[{rows}, 32]"
        body = ["grid(1)", f"a, acc = load(q[:, :]), zeros(({rows}, 32), f32)", *loop]
        source = "\n".join([f"kernel k({arrays}):", *indented(*body, "store(out[:, :], acc)")])
        options = {"num_warps": warps, "num_stages": stages, "fast_only": True}
        manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, **options)

        q, keys, values = (rng.integers(-2, 3, (n, 32)) for n in (rows, 320, 320))
        out = aligned(np.zeros((rows, 32), np.float32))
        inputs = (aligned(x.astype(np.float16)) for x in (q, keys, values))
        tkc.load(manifest, device="sim").k(*inputs, out)
        s = q @ keys.T
        p = np.clip(abs(s) * (s + 2) - s * s, -2, 2)
        assert (out == p @ {"keys": keys, "values": values}[weighs]).all()
        return finished[-1]

    monkeypatch.setattr(entries, "verify", keep)
    return run


def takes_turns(kernel):
    return any(isinstance(op, turns.TakeTurn) for op in kernel.body.walk())


def reasons(kernel):
    return " ".join(remark.rule for remark in kernel.remarks)


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_any_loop_takes_turns(run, loop):
    assert takes_turns(run(loop))


@pytest.mark.parametrize(("warps", "expected"), [(4, False), (16, True)])
def test_two_or_more_warpgroups_take_turns(run, warps, expected):
    assert takes_turns(run(LOOPS["for"], warps)) == expected


def test_turns_need_no_producer(run):
    """Each block of keys is loaded outside the loop that multiplies by it."""
    tiles = "x, y = load(keys[n : n + 64, :], volatile=True), load(values[n : n + 64, :])"
    inner = ["s = dot((a * (i + 1)).to(f16), x.T)", SCORES[1], "acc = dot(p, y, acc)"]
    kernel = run(
        [FOR, *indented(tiles, "barrier()", "for i in range(N // 256):", *indented(*inner))]
    )
    assert takes_turns(kernel) and not channels.producer_warps(kernel)


def test_warps_that_fill_their_own_channels_do_not_wait_for_a_slot_in_the_gap(run, monkeypatch):
    def alone(schedules):
        by_engine = (x for x in schedules if all(each.has_barriers for each in x.channels))
        return next(each for each in by_engine if not each.producer)

    monkeypatch.setattr(search, "cheapest", alone)
    (loop,) = (op for op in run(LOOPS["for"]).body.walk() if isinstance(op, ops.For))
    kinds = [type(op) for op in loop.body.ops]
    gap = kinds[kinds.index(turns.PassTurn) : kinds.index(turns.TakeTurn)]
    assert channels.Acquire in kinds and channels.Acquire not in gap


def test_one_slot_that_is_held_through_the_gap_is_too_few(run):
    """The first warpgroup would hold the turn, and await the slot that the second has to free."""
    keys = "x = load(keys[n : n + 64, :])"
    loop = [FOR, *indented(keys, "s = dot(a, x.T)", SCORES[1], "acc = dot(p, x, acc)")]
    kernel = run(loop, stages=1, weighs="keys")
    assert not takes_turns(kernel) and "take turns" in reasons(kernel)
    assert takes_turns(run(loop, stages=3, weighs="keys"))


def test_the_gap_round_the_end_of_a_loop_is_outside_the_turn(run):
    """The second product is scaled before it is added, as the first is before it is used."""
    scaled = "acc += clamp(dot(p, load(values[n : n + 64, :])) * (N // 320).to(f32), -1e6, 1e6)"
    kernel = run([FOR, *indented(*SCORES, scaled)])
    *_, loop = (op for op in kernel.body.walk() if isinstance(op, ops.For))
    kinds = [type(op) for op in loop.body.ops if isinstance(op, ops.Dot | turns.TurnOp)]
    assert kinds == [turns.TakeTurn, ops.Dot, turns.PassTurn] * 2


def test_a_barrier_leaves_a_remark(run):
    kernel = run([FOR, *indented(*SCORES, SUM, "barrier()")])
    assert not takes_turns(kernel) and "a barrier in the loop" in reasons(kernel)
