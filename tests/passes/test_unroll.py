"""Loops whose loads go first compute what they did, whatever their trips."""

import re

import numpy as np
import pytest

import tkc

RECURRENCE = """
kernel k(x: *i32, order: *i32, out: *i32, start: i32, stop: i32):
    grid(1)
    options(num_warps=2)
    columns, state = arange(0, 128), zeros((128,), i32)
    p = x + columns
    for i in range({bounds}):
        state = state * 3 + load(p) + load(x + load(order + (i & 15)) * 128 + columns) + i
        store(out + (i & 63) * 128 + columns, state)
        p += 128
    store(out + 64 * 128 + columns, state + load(p))
"""


def recurrence(k, rng, start, stop, step):
    counts = range(start, stop, step)
    # One row more than is read in the loop, so that a load of a later iteration would fault.
    x = rng.integers(-99, 99, (len(counts) + 1, 128), np.int32)
    order = rng.integers(0, len(x), 16, np.int32)
    k(x, order, out := np.zeros((65, 128), np.int32), start, stop)
    want, state = np.zeros_like(out), np.zeros(128, np.int32)
    for row, i in enumerate(counts):
        want[i & 63] = state = state * 3 + x[row] + x[order[i & 15]] + np.int32(i)
    want[64] = state + x[-1]
    assert np.array_equal(out, want)


def first_entry(write, tmp_path, source, sm=80):
    tkc.compile(write(source), sm=sm, out_dir=tmp_path, emit=["ptx"], fast_only=True)
    return (tmp_path / f"kernel.sm_{sm}.ptx").read_text()


def accesses(ptx):
    return "".join(found[0] for found in re.findall(r"\b(ld\.global|st\.global|bar\.sync)", ptx))


@pytest.mark.parametrize("step", [1, 3, -2])
def test_any_number_of_trips(build, rng, step):
    k = build(RECURRENCE.format(bounds=f"start, stop, {step}")).k
    edge = 2**31 - 1 if step > 0 else -(2**31)
    for length in -1, 0, 1, 2, 3, 4, 5, 8, 13:
        recurrence(k, rng, 7, 7 + length * np.sign(step).item(), step)
    recurrence(k, rng, edge - 5 * step, edge, step)  # where the counter's next values wrap


@pytest.mark.parametrize("bounds", [(0, 2, 1), (0, 8, 1), (1, 26, 3), (0, 12, 3), (20, 1, -2)])
def test_a_known_number_of_trips(build, rng, bounds):
    recurrence(build(RECURRENCE.format(bounds=str(bounds)[1:-1])).k, rng, *bounds)


def test_the_loads_of_four_iterations_come_first(write, tmp_path):
    ptx = first_entry(write, tmp_path, RECURRENCE.format(bounds="start, stop"))
    assert accesses(ptx).count("l" * 12) == 1


IN_PLACE = """
kernel k(x: *i32):
    grid(1)
    options(num_warps=2)
    for i in range(0, 8 * {step}, {step}):
        p = x + (i + arange(0, 128))
        store(p, load(p) * 2 + 1)
"""


@pytest.mark.parametrize("step", [64, 128, 256])
def test_a_sweep_in_place(build, step):
    x = np.arange(2048, dtype=np.int32)
    want = x.copy()
    for i in range(0, 8 * step, step):
        want[i : i + 128] = want[i : i + 128] * 2 + 1
    build(IN_PLACE.format(step=step)).k(x)
    assert np.array_equal(x, want)


def test_only_blocks_that_do_not_overlap_are_loaded_early(write, tmp_path):
    assert accesses(first_entry(write, tmp_path, IN_PLACE.format(step=128))) == "llllssss"
    assert "ll" not in accesses(first_entry(write, tmp_path, IN_PLACE.format(step=64)))
