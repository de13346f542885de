"""What the interpreter reports about a kernel that goes wrong, and where."""

import numpy as np
import pytest

import tkc
from tkc.interpreter import grid

HEAD = """
kernel k(x: *i32):
    grid(2)
    i = 64 * program_id(0) + arange(0, 64)
    """


@pytest.fixture
def run(write):
    def run(*lines):
        x = np.zeros(100, np.int32)
        tkc.interpret(write(HEAD + "\n    ".join(lines) + "\n")).k(x)
        return x

    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("store(x + i, 1)", ["out-of-bounds store", "`x`", "program (1, 0, 0)", "element (36)"]),
        ("load(x + i - 9, mask=i > 4)", ["out-of-bounds load", "offset -16", "element (5)"]),
        ("atomic_add(x + 100, 1)", ["out-of-bounds", "program (0, 0, 0)"]),
        ("load((x.to(i64) + 2).to(pointer_type(i32)))", ["misaligned"]),
        ("assert i != 70, 'not seventy'", ["assertion failed: not seventy", "element (6)"]),
        ("assume(program_id(0) < 1)", ["`assume`", "program (1, 0, 0)"]),
        ("multiple_of(i + 8, 16)", ["multiple of 16", "found 8", "element (0)"]),
        ("multiple_of(program_id(0), 2)", ["multiple of 2", "found 1"]),
        ("multiple_of(i[None, :] + 24 * i[:, None], (16, 16))", ["multiple of 16", "found 24"]),
        ("max_contiguous(i % 24, 16)", ["runs of 16", "element (24)"]),
        ("while atomic_cas(x, 1, 2) == 0: pass", ["deadlock", "2 programs"]),
        ("while load(x) == 0: pass", ["deadlock", "no atomic or volatile"]),
        ("inline_asm_elementwise('frob $0, $1;', '=r,r', [i], i32, True, 1)", ["frob"]),
    ],
)
def test_a_fault_names_its_line_and_program(run, line, words):
    with pytest.raises(tkc.KernelFault) as raised:
        run(line)
    said = str(raised.value)
    assert "kernel.tk:4:" in said.splitlines()[0]
    assert all(word in said for word in words), said


def test_a_lock_that_is_never_released(run):
    with pytest.raises(tkc.KernelFault, match=r"(?s)deadlock.*program \(1, 0, 0\)"):
        run("while atomic_xchg(x, 1) == 1: pass")


def test_a_wait_that_counts_its_attempts_is_given_time_but_not_for_ever(run, monkeypatch):
    monkeypatch.setattr(grid, "_IDLE_TURN_LIMIT", 100)
    wait = "while load(x, volatile=True) == 0 and tries != {}: tries += 1"
    assert run("tries = 0", wait.format(40), "store(x + 1, tries)")[1] == 40
    with pytest.raises(tkc.KernelFault, match="deadlock"):
        run("tries = 0", wait.format(-1), "store(x + 1, tries)")
