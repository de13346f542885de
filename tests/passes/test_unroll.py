"""Loops whose loads go first compute what they did, whatever their trips."""

import random
import re

import numpy as np
import pytest

import tkc
from tkc.analysis.alias import sweeps
from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.interpreter import debugging, run_kernel
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel
from tkc.ir.types import I8, I32, Pointer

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


def random_index(rng, b, counter, depth):
    if depth == 0:
        constant = b.const(rng.choice([0, 1, 4, -3, 2**31 - 9]), I32)
        return b.broadcast(rng.choice([counter, counter, constant]), (8,))
    x = random_index(rng, b, counter, depth - 1)
    match rng.choice(["add", "add", "mul", "mul", "sub", "rem", "narrow"]):
        case "narrow":
            return b.cast(b.cast(x, I8), I32)
        case "mul" | "rem" as function:
            return b.binary(function, x, rng.choice([2, 8, -4, 16, 64, 2**30]))
        case function:
            return b.binary(function, x, random_index(rng, b, counter, depth - 1))


def test_blocks_that_are_said_to_sweep_never_meet(monkeypatch):
    seen, said = [], 0
    monkeypatch.setattr(debugging, "printed_lines", lambda _, values, __: seen.extend(values) or ())
    for seed in range(500):
        rng, b, base = random.Random(seed), Builder(), Argument("p", Pointer(I32))
        step, lanes = rng.choice([1, 2, 7, 8, -8, 32]), b.emit(ops.Arange(8))
        bounds = [b.const(n, I32) for n in (0, 9 * step, step)]
        start = b.broadcast(base, (8,))
        with b.region(bounds[0].block) as body:
            index = b.binary("add", random_index(rng, b, body.params[0], rng.randrange(3)), lanes)
            b.emit(ops.Print(("", ""), (pointer := b.offset(start, index),)))
        loop = b.emit(ops.For(*bounds, (), body.finish()))
        kernel = Kernel("k", (base,), b.current.finish())
        if sweeps(pointer, loop, AxisAnalysis(kernel)):
            seen.clear()
            run_kernel(kernel, [1 << 40])
            said += 1
            assert len(np.unique(seen)) == 9 * 8, seed
    assert said > 100


def test_with_no_dot_a_small_load_starts_before_a_reduction_but_not_a_loop(write, tmp_path):
    source = """
    kernel k(x: *f32, scale: *f32, out: *f32, n: i32):
        total = sum(load(x + arange(0, 512)))
        {}
        store(out, total * load(scale))
    """
    assert accesses(first_entry(write, tmp_path, source.format("pass"))).startswith("llb")
    loop = "for i in range(n): total *= total"
    assert accesses(first_entry(write, tmp_path, source.format(loop))).startswith("lbl")
