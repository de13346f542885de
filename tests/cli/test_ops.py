"""The commands take an op as they take a kernel."""

from pathlib import Path

import numpy as np
import pytest

import tkc

SOURCE = """\
kernel partial_sums(x: f32[rows, cols], parts: f32[rows, n], STEP: const = 16):
    grid(rows, cdiv(cols, STEP))
    row, i = program_id(0), program_id(1)
    store(parts[row, i], sum(load(x[row, i * STEP : i * STEP + STEP])))

kernel short_sums(x: f32[rows, cols], out: f32[rows]):
    grid(rows)
    store(out[program_id(0)], sum(load(x[program_id(0), :16])))

kernel count(x: f32[n], total: f32[1]):
    grid(n)
    atomic_add(total[0], load(x[program_id(0)]))

kernel poke(p: *f32, index: i32):
    grid(1)
    store(p + index, 1.0)

op row_sums(x: f32[rows, cols], spare: i32 = 0) -> f32[rows]:
    "Sum each row."
    out, parts = empty((rows,), f32), empty((rows, cdiv(cols, 16) + spare), f32)
    partial_sums(x, parts)
    short_sums(parts, out)
    return out

op totals(x: f32[layers, n], first: f32[1], cleared: i32) -> (f32[1], f32[n]):
    count(x[0], first)
    total = zeros((1,), f32)
    for i in range(layers):
        own = zeros((1,), f32) if i < cleared else empty((1,), f32)
        count(x[i], own)
        count(own, total)
    return total, x[0]

op stray(x: f32[n], index: i32) -> f32[1]:
    total = empty((1,), f32)
    poke(x, index)
    count(x, total)
    return total
"""


@pytest.fixture(autouse=True)
def source(cli):
    Path("ops.tk").write_text(SOURCE)


@pytest.fixture(params=["interpret", "sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    return f"--device {request.param}"


def test_run_prints_the_result_and_the_time(cli, where):
    said = cli(f"run ops.tk row_sums x=ones:2x40 --time {where}")
    assert said.startswith("result: f32[2]\n[40. 40.]\nrow_sums: ")


def test_run_saves_what_is_written_and_what_is_returned(cli):
    cli("run ops.tk totals x=arange:2x3 cleared=2 -o out --device interpret")
    saved = {path.stem: np.load(path).tolist() for path in Path("out").glob("*.npy")}
    assert saved == {"first": [3], "result_0": [15], "result_1": [0, 1, 2]}


def test_the_ops_are_offered(cli):
    said = cli("run ops.tk --device interpret", status=1)
    assert "count, poke, and the ops are row_sums, totals, stray" in said


@pytest.mark.parametrize("command", ["check", "run --device interpret", "run --device sim"])
def test_a_fault_names_the_op_its_line_and_the_kernel(cli, command):
    said = cli(f"{command} ops.tk stray n=4 index=4", status=1)
    assert "out-of-bounds store" in said
    assert said.endswith("launched by `stray` at ops.tk:36: `poke`\n")


@pytest.mark.parametrize(
    ("right", "wrong", "line", "place"),
    [
        ("row_sums x=ones:2x40", "spare=1", 8, "offset 12 of `x`"),
        # The second iteration's block is the first's, which was written.
        ("totals layers=2 n=3 cleared=2", "cleared=1", 12, "offset 0 of `total`"),
        (None, "stray n=4 index=0", 12, "offset 0 of `total`"),
    ],
)
def test_check_finds_a_read_of_what_no_launch_wrote(cli, right, wrong, line, place):
    if right:
        assert cli(f"check ops.tk {right}") == ""
    said = cli(f"check ops.tk {right or ''} {wrong}", status=1)
    assert said.startswith(f"ops.tk:{line}:")
    assert f"`empty` memory that nothing has written, at byte {place}" in said


def test_check_finds_a_result_that_is_partly_unwritten(cli):
    Path("half.tk").write_text(
        "from ops import poke\n"
        "op pair(second: i32) -> f32[2]:\n"
        "    out = empty((2,), f32)\n"
        "    poke(out, 0)\n"
        "    poke(out, second)\n"
        "    return out\n"
    )
    assert cli("check half.tk pair second=1") == ""
    said = cli("check half.tk pair second=0", status=1)
    assert "returns `empty` memory that nothing has written, at byte offset 4 of `result`" in said


def test_checking_adds_nothing_to_a_plan():
    plan = tkc.check("ops.tk").row_sums.plan(np.ones((2, 40), np.float32))
    assert [launch.kernel for launch in plan.launches] == ["partial_sums", "short_sums"]


def test_inspect_lists_ops_and_callees(cli):
    cli("compile ops.tk --kernel row_sums")
    _, op, *callees = cli("inspect ops.yaml").split("\n\n")
    signature, doc, _, _, body = op.splitlines()
    assert signature == "op row_sums(x: f32[rows, cols], spare: i32 = 0) -> f32[rows]"
    assert doc == "  Sum each row."
    names = [callee.split()[1].partition("(")[0] for callee in callees]
    assert body.endswith(", ".join(names)) and names[0].startswith("partial_sums@sm_80")
    assert len(names) == 2 and "STEP=16" in callees[0]
