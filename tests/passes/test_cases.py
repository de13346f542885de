"""Passes on small kernels in files. `pytest --bless` rewrites what each is expected to give.

    # passes: legalize simplify     by their names in the pipeline
    # with: sm=90 num_warps=4       optional; see `pipeline_passes`
    # has: take_shared              a regular expression that the result must match
    # lacks: reshape                and one that it must not

Blessing cannot hide a fault: the result must also verify, match those expressions, and compute
what the input does.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ir_parser import parse_ir
from reference import DTYPES, any_bits, assert_same, small

from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.interpreter import run_kernel
from tkc.ir.channels import is_async_dot
from tkc.ir.text import print_ir
from tkc.ir.transfers import WaitCopies
from tkc.ir.types import Pointer
from tkc.ir.verifier import verify
from tkc.layout.distributed import Threads
from tkc.passes import pipeline
from tkc.passes.canonical.dead_code import remove_dead_code
from tkc.passes.schedule.plan import Request
from tkc.passes.waits import insert
from tkc.support.errors import InternalError

FOLDER = Path(__file__).parent / "cases"
CASES = sorted(FOLDER.glob("*.tkir"))
ELEMENTS = 1 << 15  # in each array
THREADS = Threads(32, 4)


def pipeline_passes(sm=80, num_warps=1, num_stages=3, cluster=1, scratch=32768):
    target = target_for(f"sm_{sm}")
    own = Nvidia().passes(target, num_warps, cluster)
    request = Request(num_warps, num_stages, target.shared_limit, cluster)
    steps = [
        remove_dead_code,
        *pipeline.tidying(),
        *pipeline.selecting(target, num_warps),
        *pipeline.scheduling(target, request, own),
        *pipeline.placing(scratch, own),
    ]
    return {getattr(step, "func", step).__name__: step for step in steps}


def directives(case, name):
    return re.findall(rf"^# {name}: (.*)", case.read_text(), re.MULTILINE)


def words(case, name):
    return " ".join(directives(case, name)).split()


def transformed(case):
    options = (word.split("=") for word in words(case, "with"))
    passes = pipeline_passes(**{name: int(value) for name, value in options})
    before = parse_ir(case.read_text(), case.name)
    return before, pipeline.run(before, [passes[name] for name in words(case, "passes")])


def results(kernel, count):
    """The arrays that `kernel` leaves, when each of its integers is `count`."""
    rng = np.random.default_rng(count)

    def array(element):
        if element.is_integer:
            return any_bits(rng, str(element), (ELEMENTS,))
        return (-small(rng, "f64", (ELEMENTS,)) * 1.0001).astype(DTYPES[str(element)])  # with -0.0

    held = [argument.held for argument in kernel.arguments]
    arguments = [array(each.pointee) if isinstance(each, Pointer) else count for each in held]
    run_kernel(kernel, arguments)
    return [each for each in arguments if isinstance(each, np.ndarray)]


def assert_same_results(before, after):
    for count in (0, 1, 2, 3, 7):  # loops that are shorter than a pipeline, and longer
        for got, wanted in zip(results(after, count), results(before, count), strict=True):
            assert_same(got, wanted)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_pass(case, bless):
    before, after = transformed(case)
    text = print_ir(after)

    if "insert_waits" in words(case, "passes") or not any(map(is_async_dot, after.body.walk())):
        verify(after, THREADS)
    assert print_ir(parse_ir(text)) == text
    assert_same_results(before, after)
    assert [each for each in directives(case, "has") if not re.search(each, text)] == []
    assert [each for each in directives(case, "lacks") if re.search(each, text)] == []

    expected = case.with_suffix(".out")
    if bless:
        expected.write_text(text)
    assert text == expected.read_text()


def test_which_passes_have_no_case():
    tested = {name for case in CASES for name in words(case, "passes")}
    assert pipeline_passes().keys() - tested == {"select_stores", "stream_stores", "take_turns"}


# Faults that are planted in a pass. The verifier and the interpreter must each see them alone.


def assert_caught(name, message):
    before, after = transformed(FOLDER / f"{name}.tkir")
    with pytest.raises(InternalError, match=message):
        verify(after, THREADS)
    with pytest.raises(AssertionError):
        assert_same_results(before, after)


DOT_CASES = {
    "dot_left_running": "releases a slot that a dot may still be reading",
    "dot_left_running_in_a_pipeline": "writes a slot that a dot may still be reading",
    "two_dots_copy_their_operands": "before a `WaitDots`",
}


@pytest.mark.parametrize("name", DOT_CASES)
def test_dots_that_lack_their_first_wait(name, monkeypatch):
    wait = insert._Inserter._wait

    def skip_once(self, waits):
        if waits:
            monkeypatch.setattr(insert._Inserter, "_wait", wait)

    monkeypatch.setattr(insert._Inserter, "_wait", skip_once)
    assert_caught(name, DOT_CASES[name])


@pytest.mark.parametrize("name", DOT_CASES)
def test_dots_with_a_wrong_count(name, monkeypatch):
    wait = insert._Inserter._wait

    def lax_once(self, waits):
        if waits:
            monkeypatch.setattr(insert._Inserter, "_wait", wait)
        wait(self, [replace(each, pending=each.pending + 1) for each in waits])

    monkeypatch.setattr(insert._Inserter, "_wait", lax_once)
    assert_caught(name, DOT_CASES[name])


@pytest.mark.parametrize("extra", [1, 6])
def test_a_pipeline_with_a_wrong_count(extra, monkeypatch):
    class Lax(insert.Plan):
        def __init__(self, kernel):
            super().__init__(kernel)
            self.pending_copies = {op: n + extra for op, n in self.pending_copies.items()}

    monkeypatch.setattr(insert, "Plan", Lax)
    assert_caught("pipeline_of_three", "before a `WaitCopies`")


def test_a_pipeline_with_no_waits(monkeypatch):
    visit = insert._Inserter.visit

    def drop(self, op):
        return () if isinstance(op, WaitCopies) else visit(self, op)

    monkeypatch.setattr(insert._Inserter, "visit", drop)
    assert_caught("pipeline_of_three", "before a `WaitCopies`")
