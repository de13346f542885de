"""The command for a user who has a GPU must outlive whatever the GPU does."""

import sys

import pytest
import report
from isolated import run_tests

UNRULY = """
    import os, time
    import pytest

    spoiled = []

    def test_passes(): pass
    def test_faults(): spoiled.append(True); assert 1 + 1 == 3
    def test_needs_a_fresh_context(): assert not spoiled
    def test_crashes(): os._exit(1)
    def test_skips(): pytest.skip()
    def test_hangs(): time.sleep(1000)
    def test_is_last(): pass
"""


@pytest.mark.full
def test_a_bad_test_costs_only_itself(write, tmp_path):
    write(UNRULY, "test_unruly.py")
    write("import no_such_module", "test_broken.py")
    write("[pytest]", "pytest.ini")
    results = run_tests(tmp_path, [], jobs=2, seconds=300, timeout=15)
    assert {result.test.rpartition("test_")[2]: result.outcome for result in results} == {
        "broken.py": "failed",
        "passes": "passed",
        "faults": "failed",
        "needs_a_fresh_context": "passed",
        "crashes": "crashed",
        "skips": "skipped",
        "hangs": "hung",
        "is_last": "passed",
    }
    assert "(1 + 1) == 3" in results[2].detail


def test_a_script_that_hangs_keeps_what_it_printed():
    passed, text = report.script(["-c", "import time; print(6 * 7); time.sleep(1000)"], 2)
    assert not passed
    assert text.endswith("\n42\nstopped after 2 s\n```")


def test_blackwell_gets_its_own_tensor_cores():
    archs = ["sm_90", "sm_100", "sm_103", "sm_120", "gfx942"]
    assert list(map(report.own_target, archs)) == [
        "sm_90",
        "sm_100a",
        "sm_103a",
        "sm_120",
        "gfx942",
    ]


def test_with_no_gpu_it_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(sys, "argv", ["report.py", "--device", "cuda"])
    with pytest.raises(SystemExit, match="found no GPU"):
        report.main()
