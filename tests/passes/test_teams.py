"""Dealing a loop to two teams: where it is allowed, and that it keeps the order of the source."""

from unittest import mock

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.driver.entries import schedule
from tkc.frontend import translate
from tkc.ir import channels, teams, transfers
from tkc.ir.rewrite import rewrite
from tkc.ir.verifier import verify
from tkc.passes.schedule import search
from tkc.support.errors import InternalError

pytestmark = pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")

SOURCE = """
kernel k(a: f16[M, K], b: f16[K, 64], more: f16[M, 64], out: f32[M, 64], count: i32[1], n: i32):
    grid(1)
    options(num_warps={warps}, num_stages=3)
    {before}
    {header}
        m = t * 64
        acc = zeros((64, 64), f32)
        {first}
        for k in range(0, {depth}, 32):
            acc = dot(load(a[m : m + 64, k : k + 32]), {right}, acc)
        {epilogue}
"""
PLAIN = {
    "warps": 4,
    "before": "pass",
    "header": "for t in range(n):",
    "first": "pass",
    "depth": "K",
    "right": "load(b[k : k + 32, :])",
    "epilogue": "store(out[m : m + 64, :], acc)",
}
RESIDUAL = {"epilogue": "store(out[m : m + 64, :], acc + load(more[m : m + 64, :]))"}
DEALT = {
    "plain": {},
    "eight warps": {"warps": 8},
    "residual": RESIDUAL,
    "computed operand": {"right": "load(b[k : k + 32, :]) + t.to(f16)"},
    "second product": {
        "epilogue": "store(out[m : m + 64, :], dot(acc.to(f16), load(more[m : m + 64, :])))"
    },
    "uneven depths": {"depth": "t * 32"},
    "while": {
        "before": "t = 0",
        "header": "while t < n:",
        "epilogue": "store(out[m : m + 64, :], acc)\n        t += 1",
    },
    "carried scalar": {
        "before": "row = 256",
        "epilogue": "store(out[row : row + 64, :], acc)\n        row -= 64",
    },
    "stores overlap": {"epilogue": "store(out[8 * t : 8 * t + 64, :], acc)"},
    "loads what was stored": {
        "epilogue": "store(out[8 * t : 8 * t + 64, :], acc + load(out[0:64, :]))"
    },
    "reduces": {"epilogue": "store(out[m : m + 64, :], acc - max(acc, axis=0)[None, :])"},
    "takes a lock": {
        "epilogue": """while atomic_cas(count[0], 0, 1, sem="relaxed") != 0: pass
        store(out[m : m + 64, :], acc)
        atomic_xchg(count[0], 0, sem="relaxed")"""
    },
    "counts": {
        "epilogue": 'store(out[m : m + 64, :], acc + atomic_add(count[0], t, sem="relaxed"))'
    },
}
REFUSED = {
    "carries a block": (
        {
            "before": "total = zeros((64, 64), f32)",
            "epilogue": "total += abs(acc)\n        store(out[m : m + 64, :], total)",
        },
        "needs more of the last one",
    ),
    "starts from what was stored": ({"first": "acc = load(out[0:64, :])"}, "would have to follow"),
    "stores outside": ({"before": "store(count[0], 1)"}, "what lies outside"),
    "loads outside what may be stored": (
        {"before": "x = load(out[0:64, :])", "epilogue": "store(out[m : m + 64, :], acc + x)"},
        "what lies outside",
    ),
}


def source_of(changes):
    return SOURCE.format(**PLAIN | changes)


def with_teams():
    def choose(schedules):
        found = [each for each in schedules if each.producer and each.producer.dealing]
        return (found or [each for each in schedules if each.producer])[0]

    return mock.patch.object(search, "cheapest", choose)


@pytest.fixture
def scheduled(write):
    def scheduled(source):
        kernel = translate(write(source), target="sm_90").kernels[0]
        variant, span = kernel.variants[0], kernel.span
        return schedule(variant, Nvidia(), target_for("sm_90"), span, fast_only=True)[0]

    return scheduled


@pytest.mark.parametrize("sm", [90])
@pytest.mark.parametrize("name", DEALT)
def test_teams_give_the_results_of_the_source(name, scheduled, build, write, sm, rng):
    source = source_of(DEALT[name])
    with with_teams():
        assert channels.team_count(scheduled(source).kernel) == 2
        compiled = build(source, fast_only=True).k
    shapes = ((320, 160), (160, 64), (320, 64))
    inputs = [aligned(rng.integers(-2, 3, shape).astype(np.float16)) for shape in shapes]
    for trips in (0, 1, 4, 5):
        results = []
        for kernel in (compiled, tkc.interpret(write(source), sm=90).k):
            results.append(out := aligned(np.ones((320, 64), np.float32)))
            kernel(*inputs, out, np.zeros(1, np.int32), trips)
        assert np.array_equal(*results)


@pytest.mark.parametrize("name", REFUSED)
def test_an_edge_between_iterations_keeps_one_team(name, scheduled):
    changes, reason = REFUSED[name]
    with with_teams():
        kernel = scheduled(source_of(changes)).kernel
    assert channels.team_count(kernel) == 1
    (remark,) = (each for each in kernel.remarks if each.decision == "overlap")
    assert reason in remark.rule


FAULTS = {
    "never leaves": (lambda op: isinstance(op, teams.LeaveSection), "enter and leave"),
    "never enters": (lambda op: isinstance(op, teams.EnterSection), "enter and leave"),
    "never releases": (lambda op: isinstance(op, channels.Release), "released later"),
    "leaves a store running": (lambda op: isinstance(op, transfers.WaitStores), "earlier store"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_verifier_refuses_teams_that_lack_a_step(name, scheduled):
    is_dropped, message = FAULTS[name]
    with with_teams():
        kernel = scheduled(source_of(RESIDUAL)).kernel
    faulty = rewrite(kernel, lambda b, op: () if is_dropped(op) else None)
    with pytest.raises(InternalError, match=message):
        verify(faulty, target_for("sm_90").threads(4))


def test_the_verifier_refuses_a_slot_awaited_outside_its_section(scheduled):
    def leave_at_once(b, op):
        if isinstance(op, teams.EnterSection) and op.section == "products":
            b.emit(op)
            return b.emit(teams.LeaveSection("products"))
        return () if isinstance(op, teams.LeaveSection) and op.section == "products" else None

    with with_teams():
        kernel = scheduled(source_of(RESIDUAL)).kernel
    with pytest.raises(InternalError, match="outside the section"):
        verify(rewrite(kernel, leave_at_once), target_for("sm_90").threads(4))


GELU = """
kernel k(x: bf16[M, K], w: bf16[N, K], out: bf16[M, N]):
    grid(NUM_SMS)
    options(num_warps={warps}, num_stages=4)
    for t in range(program_id(0), cdiv(M, 128) * cdiv(N, {width}), num_programs(0)):
        m, n = t % cdiv(M, 128) * 128, t // cdiv(M, 128) * {width}
        acc = zeros((128, {width}), f32)
        for k in range(0, K, 64):
            acc = dot(load(x[m : m + 128, k : k + 64]), load(w[n : n + {width}, k : k + 64]).T, acc)
        gate = 1 + tanh(0.79788 * (acc + 0.044715 * acc * acc * acc))
        store(out[m : m + 128, n : n + {width}], 0.5 * acc * gate)
"""


def test_a_heavy_epilogue_gets_teams_if_two_accumulators_fit(scheduled):
    assert scheduled(GELU.format(warps=4, width=128)).num_threads == 3 * 128
    kernel = scheduled(GELU.format(warps=8, width=256)).kernel
    assert channels.team_count(kernel) == 1
    assert any("would not fit" in remark.rule for remark in kernel.remarks)
