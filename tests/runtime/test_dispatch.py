"""Which entry a call takes, its grid, and `plan`."""

import numpy as np
import pytest
from runtime.stand_ins import Recorder, entry, kernel, tensor

import tkc
from tkc.artifact.manifest import Parameter
from tkc.runtime.kernels import Kernel


def rows(*entries, extra=()):
    device = Recorder()
    spec = kernel(tensor("x", "f32", "n"), *extra, entries=entries, dimensions="n")
    return Kernel(spec, device), device.launches


def floats(count, misalignment=0):
    room = np.zeros(count + 8, np.float32)
    start = (-room.ctypes.data % 16 + misalignment) // 4
    return room[start : start + count]


def variant(block, general=True):
    common = {"when": [f"n <= {block}"], "constants": {"BLOCK": block}}
    fast = entry(f"fast{block}", guard=["x.ptr % 16 == 0"], **common)
    return [fast, entry(f"general{block}", **common)] if general else [fast]


def test_the_first_entry_that_holds_is_taken():
    k, launches = rows(entry("other target", sm=90), *variant(64), *variant(512))
    for x in floats(64), floats(64, 4), floats(65), floats(65, 8):
        k(x)
    symbols = [launch.entry.symbol for launch in launches]
    assert symbols == ["fast64", "general64", "fast512", "general512"]


def test_the_broken_condition_is_named_with_its_values():
    with pytest.raises(tkc.LaunchError, match=r"it requires `n <= 64` \(`n` is 65\)$"):
        rows(*variant(64))[0](floats(65, 4))
    with pytest.raises(tkc.LaunchError, match=r"no variant .*`n <= 64`.*, or `n <= 512`"):
        rows(*variant(64), *variant(512))[0](floats(513))
    fast_only, _ = rows(*variant(64, general=False), *variant(512, general=False))
    with pytest.raises(tkc.LaunchError, match=r"needs `x.ptr % 16 == 0` \(.* 0x.*--fast-only"):
        fast_only(floats(65, 4))


def test_grids_and_arguments_are_evaluated():
    grid, args = ("cdiv(n, 4)", "NUM_SMS", 1), ["ptr x.ptr", "i32 n * 2"]
    (k, launches), x = rows(entry(grid=grid, args=args)), floats(9)
    k(x)
    k(floats(0))
    assert [(launch.grid, launch.values) for launch in launches] == [
        ((3, 4, 1), (x.ctypes.data, 18))
    ]


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ((1, "n * 8192", 1), r"axis 1 of the grid \(`n \* 8192`\) .* to 65535, but is 65536"),
        (("n << 28", 1, 1), "axis 0 .* to 2147483647"),
        (("n - 9", 1, 1), "but is -1"),
        (("1 // (n - 8)", 1, 1), r"`1 // \(n - 8\)` divides by zero"),
    ],
)
def test_impossible_grids(grid, words):
    with pytest.raises(tkc.LaunchError, match=words):
        rows(entry(grid=grid))[0](floats(8))


def test_the_caller_passes_the_grid_only_if_the_kernel_has_none():
    (k, launches), x = rows(entry(grid=None)), floats(1)
    for grid in 5, (2, np.int64(3)), [1, 2, 3], (0, 10**6):
        k(x, grid=grid)
    assert [launch.grid for launch in launches] == [(5, 1, 1), (2, 3, 1), (1, 2, 3)]
    assert k.plan(x).grid is None
    for grid in None, (), (1, 1, 1, 1), 1.5, "4":
        with pytest.raises(tkc.LaunchError, match="grid"):
            k(x, grid=grid)
    with pytest.raises(tkc.LaunchError, match="declares its own `grid`"):
        rows(entry())[0](x, grid=1)


def test_plan_sizes_a_workspace_which_the_call_then_checks():
    entries = [
        entry(
            f"k{block}",
            when=[f"n <= {4 * block}"],
            guard=["partial.ptr % 4 == 0", "partial.strides[0] == 4"],
            constants={"BLOCK": block},
            grid=(f"cdiv(n, {block})", 1, 1),
        )
        for block in (8, 64)
    ]
    workspace = tensor("partial", "f32", "cdiv(n, BLOCK)", "NUM_SMS", written=True)
    (k, launches), x = rows(*entries, extra=[workspace]), floats(130)
    plan = k.plan(x)
    assert (plan.symbol, plan.constants, plan.grid) == ("k64", {"BLOCK": 64}, (3, 1, 1))
    assert plan.workspaces == {"partial": (3, 4)} and k.plan(x, None) == plan and not launches
    k(x, np.zeros((3, 4), np.float32))
    assert len(launches) == 1
    with pytest.raises(tkc.LaunchError, match=r"`partial` must have the shape \[3, 4\].*`BLOCK`"):
        k(x, np.zeros((17, 4), np.float32))
    with pytest.raises(tkc.LaunchError, match="`partial` is missing"):
        k(x)


def test_a_tunable_may_be_an_element_type():
    k, _ = rows(entry(constants={"OUT": "i8"}), extra=[Parameter("p", "pointer", "OUT")])
    k(floats(1), np.zeros(1, np.int8))
    with pytest.raises(tkc.LaunchError, match="`p` must hold `i8`, but holds `f32`"):
        k(floats(1), floats(1))


def test_a_condition_reads_the_callers_grid():
    small = entry("small", grid=None, when=["grid[0] * grid[2] <= 6"])
    (k, launches), x = rows(small, entry("any", grid=None)), floats(1)
    for grid in 6, 7, (2, 9, 3), (2, 1, 4):
        k(x, grid=grid)
    assert [launch.entry.symbol for launch in launches] == ["small", "any", "small", "any"]
    assert [k.plan(x, grid=7).symbol, k.plan(x).symbol] == ["any", "small"]
