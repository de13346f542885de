"""A seeded slice of what `run.py` does at length."""

import pytest
from fuzz.compare import compare
from fuzz.generator import generate
from fuzz.shrink import shrink


def seeds():
    """The short kernels among the first run by default, since long ones compile slowly."""
    for seed in range(200):
        quick = seed < 40 and len(generate(seed).lines) <= 30
        yield pytest.param(seed, marks=[pytest.mark.full] * (not quick))


@pytest.mark.parametrize("seed", list(seeds()))
def test_a_random_kernel_agrees_with_the_interpreter(seed, device, sm):
    if device == "interpret":
        pytest.skip("the interpreter is the reference")
    # The simulator has every target, and a GPU only its own.
    case, target = generate(seed), (90, 90, 80)[seed % 3] if device == "sim" else sm
    outcome = compare(case, target, [device])
    assert not outcome.failed, f"{outcome.kind}: {outcome.detail}\n{case.source}"


def test_shrinking_keeps_only_what_a_failure_needs():
    def fails(case):
        return "store(" in case.source

    case = generate(0)
    smallest = shrink(case, fails)
    assert fails(smallest) and smallest.source.count("store(") == 1
    assert len(smallest.lines) < len(case.lines) // 2
