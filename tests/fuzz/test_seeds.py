"""A seeded slice of what `run.py` does at length."""

import re

import pytest
from fuzz.clusters import generate_cluster
from fuzz.compare import compare
from fuzz.dense import WRONG, compare_dense, generate_dense, sharing_block_ir
from fuzz.generator import generate
from fuzz.mutants import ACCEPTED, ENDS, HANGS, REFUSED, try_mutant
from fuzz.schedules import generate_schedule
from fuzz.shrink import shrink
from fuzz.sums import generate_sums

import tkc
from tkc.backends.nvidia.workarounds import respell
from tkc.support.targets import capability


def seeds():
    """The short kernels among the first run by default, since long ones compile slowly."""
    for seed in range(200):
        quick = seed < 40 and len(generate(seed).lines) <= 30
        yield pytest.param(seed, marks=[pytest.mark.full] * (not quick))


@pytest.mark.parametrize("seed", list(seeds()))
def test_a_random_kernel_agrees_with_the_interpreter(seed, device, device_target):
    if device == "interpret":
        pytest.skip("the interpreter is the reference")
    # The simulator has every target, and a GPU only its own.
    case, target = generate(seed), (90, 90, 80)[seed % 3] if device == "sim" else device_target
    outcome = compare(case, target, [device])
    assert not outcome.failed, f"{outcome.kind}: {outcome.detail}\n{case.source}"


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 40)) for seed in range(400)]
)
def test_a_random_schedule_agrees_with_the_interpreter(seed, device, device_target):
    if device == "interpret":
        pytest.skip("the interpreter is the reference")
    case, target = (
        generate_schedule(seed),
        (90, 90, 80)[seed % 3] if device == "sim" else device_target,
    )
    outcome = compare(case, target, [device])
    assert not outcome.failed, f"{outcome.kind}: {outcome.detail}\n{case.source}"


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 6)) for seed in range(100)]
)
def test_a_random_cluster_agrees_with_the_interpreter(seed, device, sm):
    has_clusters = capability(f"sm_{sm}") >= 90
    if device in ("interpret", "opencl") or (device == "cuda" and not has_clusters):
        pytest.skip("the interpreter is the reference, and clusters begin with sm_90")
    outcome = compare(case := generate_cluster(seed), sm if has_clusters else 90, [device])
    assert not outcome.failed, f"{outcome.kind}: {outcome.detail}\n{case.source}"


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 6)) for seed in range(200)]
)
def test_random_sums_in_tensor_memory_agree_with_the_interpreter(seed):
    target = ("sm_100a", "sm_100a", "sm_103a", "sm_100a", "sm_120")[seed % 5]
    outcome = compare(case := generate_sums(seed), target, ["sim"])
    assert not outcome.failed, f"{outcome.kind}: {outcome.detail}\n{case.source}"


def test_no_damaged_schedule_that_the_verifier_accepts_hangs():
    verdicts = {seed: try_mutant(seed) for seed in range(40)}
    assert [seed for seed, verdict in verdicts.items() if verdict == (ACCEPTED, HANGS)] == []
    assert {(ACCEPTED, ENDS), (REFUSED, HANGS)} <= set(verdicts.values())


@pytest.mark.parametrize("seed", [0, 1, 2, 7])
def test_random_trees_agree_with_the_interpreter(seed, device, device_target):
    if device == "interpret":
        pytest.skip("the interpreter is the reference")
    outcome = compare_dense(
        generate_dense(seed), [80, 90] if device == "sim" else [device_target], [device]
    )
    assert not outcome.failed, f"{outcome.kind}: {outcome.detail}"


def test_trees_find_a_lost_negation_and_cut_it_down(monkeypatch):
    monkeypatch.setitem(respell._SPELLINGS, "neg.s32", (".reg .b32 {x}", "mov.b32 {d}, {a}"))
    outcome = compare_dense(generate_dense(0, trees=100), [80], ["sim"])
    assert outcome.kind == WRONG
    assert re.search(r"alone: \(-v\d_[iu]32\)", outcome.detail)


def test_sharing_the_block_ir_of_trees_changes_no_ptx(write, tmp_path):
    path = write(generate_dense(3, trees=100).source)
    alone = tkc.compile(path, sm=90, out_dir=tmp_path / "alone", fast_only=True)
    with sharing_block_ir():
        tkc.interpret(path)
        tkc.compile(path, sm=80, out_dir=tmp_path / "shared", fast_only=True)
        shared = tkc.compile(path, sm=90, out_dir=tmp_path / "shared", fast_only=True)
    assert shared.read_text() == alone.read_text()  # a manifest has the hash of each file


def test_shrinking_keeps_only_what_a_failure_needs():
    def fails(case):
        return "store(" in case.source

    case = generate(0)
    smallest = shrink(case, fails)
    assert fails(smallest) and smallest.source.count("store(") == 1
    assert len(smallest.lines) < len(case.lines) // 2
