"""Each atomic acts exactly once for each element, however many threads hold a copy of it."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from reference import (
    DTYPES,
    FLOATS,
    INTEGERS,
    SHAPES,
    WARPS,
    Near,
    any_bits,
    assert_same,
    converted,
    matrix,
    small,
)

import tkc

SEMS = ["relaxed", "acquire", "release", "acq_rel"]
SCOPES = ["cta", "gpu", "sys"]
ON_NUMBERS = {"add": np.add, "max": np.maximum, "min": np.minimum}
ON_BITS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
MODEST_SHAPES = [(), *(shape for shape in SHAPES if math.prod(shape) <= 512)]


def functions_of(element):
    return ON_NUMBERS | ON_BITS if element in INTEGERS else ON_NUMBERS


def operands(rng, element, shape):
    """Floats are small and whole, so that their sums are exact."""
    return any_bits(rng, element, shape) if element in INTEGERS else small(rng, element, shape)


@matrix(8, 100, element=INTEGERS + FLOATS, sem=SEMS, scope=SCOPES, shape=MODEST_SHAPES, warps=WARPS)
def test_each_returns_the_old_value(build, rng, element, sem, scope, shape, warps):
    functions = functions_of(element) | {"xchg": lambda old, value: value}
    count, order = math.prod(shape), f"sem={sem!r}, scope={scope!r}"
    updates = "".join(
        f"\n        store(old + {row} * n + i, atomic_{name}(x + {row} * n + i, v, keep, {order}))"
        for row, name in enumerate(functions, 1)
    )
    source = f"""
    kernel k(x: *{element}, old: *{element}, value: *{element}, guess: *{element}, mask: *bool):
        grid(1)
        n, i = {count}, reshape(arange(0, {count}), {shape})
        v, keep = load(value + i), load(mask + i)
        store(old + i, atomic_cas(x + i, load(guess + i), v, {order})){updates}
    """
    # A narrow atomic works on the word around it, so the array is whole words.
    room = operands(rng, element, (8 * count,))
    before = room[: (len(functions) + 1) * count].reshape(-1, count).copy()
    value, mask = operands(rng, element, (count,)), rng.random(count) < 0.7
    guess = np.where(rng.random(count) < 0.5, before[0], operands(rng, element, (count,)))
    old = np.ones_like(before)
    build(source, num_warps=warps).k(room, old, value, guess, mask)

    after = room[: before.size].reshape(before.shape)
    assert_same(after[0], np.where(guess == before[0], value, before[0]))
    assert_same(old[0], before[0])
    for row, function in enumerate(functions.values(), 1):
        assert_same(after[row], np.where(mask, function(before[row], value), before[row]))
        assert_same(old[row], np.where(mask, before[row], np.zeros_like(value)))


@matrix(8, 35, element=INTEGERS + FLOATS, block=[1, 8, 100, 256], warps=WARPS)
def test_contention(build, rng, element, block, warps):
    """Results are unused, which lets the compiler choose instructions that return nothing."""
    functions = functions_of(element)
    updates = "".join(
        f"\n        atomic_{name}(bins[{row}, index], v, sem='relaxed')"
        for row, name in enumerate(functions)
    )
    source = f"""
    kernel k(bins: {element}[rows, 16], indices: i32[3, {block}], values: {element}[3, {block}]):
        grid(3)
        index, v = load(indices[program_id(0), :]), load(values[program_id(0), :]){updates}
    """
    bins, values = operands(rng, element, (len(functions), 16)), operands(rng, element, (3, block))
    indices = rng.integers(-1, 17, (3, block), np.int32)
    inside, want = (indices >= 0) & (indices < 16), bins.copy()
    for row, function in zip(want, functions.values(), strict=True):
        function.at(row, indices[inside], values[inside])
    build(source, num_warps=warps).k(bins, indices, values)
    assert_same(bins, want)


@matrix(4, 30, element=["f16", "bf16", "f32", "i32"], shape=[(2, 8), (32, 32), (5, 6)], warps=WARPS)
def test_tiles_accumulate_across_programs(build, rng, element, shape, warps):
    source = f"""
    kernel k(parts: {element}[P, M, N], total: {element}[M, N]):
        grid(P)
        rows, columns = {shape}
        atomic_add(total[:rows, :columns], load(parts[program_id(0), :rows, :columns]))
    """
    kernel = build(source, num_warps=warps).k
    for extents in [shape, (shape[0], shape[1] - 1)]:
        parts, total = small(rng, element, (5, *extents)), np.zeros(shape, DTYPES[element])
        kernel(parts, total[:, : extents[1]])
        want = np.zeros(shape)
        want[:, : extents[1]] = parts.astype(float).sum(0)
        assert_same(total, Near(want, element))


@matrix(3, 18, shape=MODEST_SHAPES, warps=WARPS)
def test_tickets_are_all_different(build, shape, warps):
    count = math.prod(shape)
    source = f"""
    kernel k(counter: *i32, tickets: *i32):
        grid(3)
        i = reshape(arange(0, {count}), {shape})
        store(tickets + program_id(0) * {count} + i, atomic_add(counter + 0 * i, 1))
    """
    counter, tickets = np.zeros(1, np.int32), np.zeros(3 * count, np.int32)
    build(source, num_warps=warps).k(counter, tickets)
    assert counter[0] == 3 * count and sorted(tickets) == list(range(3 * count))


@matrix(2, 4, element=FLOATS)
def test_float_extremes_of_either_sign(build, element):
    source = f"""
    kernel k(top: {element}[64], bottom: {element}[64], value: {element}[64]):
        grid(1)
        atomic_max(top[:], load(value[:]))
        atomic_min(bottom[:], load(value[:]))
    """
    values = [-np.inf, -2, -1, -0.0, 0, 0.5, 3, np.inf]
    old, new = (converted(grid.ravel(), element) for grid in np.meshgrid(values, values))
    top, bottom = old.copy(), old.copy()
    build(source).k(top, bottom, new)
    assert_same(top, Near(np.maximum(old, new), element))
    assert_same(bottom, Near(np.minimum(old, new), element))


@matrix(2, 9, block=[1, 96, 1024], warps=WARPS)
def test_a_lock_orders_plain_accesses(build, block, warps):
    source = f"""
    kernel k(total: i32[{block}], lock: *i32):
        grid(12)
        while atomic_cas(lock, 0, 1, sem="acquire") == 1:
            pass
        store(total[:], flip(load(total[:])) + program_id(0))
        atomic_xchg(lock, 0, sem="release")
    """
    total, lock = np.zeros(block, np.int32), np.zeros(1, np.int32)
    build(source, num_warps=warps).k(total, lock)
    assert (total == sum(range(12))).all() and lock[0] == 0


@matrix(2, 6, poll=["load(turn, volatile=True)", "atomic_add(turn, 0)"], warps=WARPS)
def test_a_program_waits_for_a_later_one(build, device, poll, warps):
    if device == "opencl":
        pytest.skip("OpenCL need not run programs at once")
    source = f"""
    kernel k(turn: *i32, order: i32[4]):
        grid(4)
        while {poll} != 3 - program_id(0):
            pass
        store(order[atomic_add(turn, 1)], program_id(0))
    """
    order = np.zeros(4, np.int32)
    build(source, num_warps=warps).k(np.zeros(1, np.int32), order)
    assert order.tolist() == [3, 2, 1, 0]


SORT_AFTER_ATOMIC = """
kernel k(counts: u16[3, 12], x: i32[33]):
    grid(1)
    options(num_warps=1)
    atomic_add(counts[:, :], 1)
    store(x[:], sort(load(x[:])))
"""


def test_a_warp_is_whole_again_after_a_swap_loop(build, rng):
    kernel = build(SORT_AFTER_ATOMIC).k
    counts = np.zeros((3, 12), np.uint16)
    for _ in range(20):
        want = np.sort(x := rng.integers(-999, 999, 33, np.int32))
        kernel(counts, x)
        assert np.array_equal(x, want)
    assert (counts == 20).all()


def test_lanes_leave_a_swap_loop_together(write, tmp_path):
    """Only a GPU would show what comes of their leaving apart."""
    manifest = tkc.compile(write(SORT_AFTER_ATOMIC), out_dir=tmp_path)
    ptx = manifest.with_suffix(".sm_80.ptx").read_text()
    votes = re.findall(r"vote\.sync\.any\.pred (%\w+)", ptx)
    assert votes and re.findall(r"@(%\w+) bra", ptx) == votes


@pytest.mark.parametrize("element", FLOATS)
def test_only_an_f32_sum_flushes_subnormals(build, element):
    source = f"""
    kernel k(x: {element}[2, 4], value: {element}[4], old: {element}[4]):
        grid(1)
        store(old[:], atomic_add(x[0, :], load(value[:])))
        atomic_add(x[1, :], load(value[:]), sem="relaxed")
    """
    least = float(ml_dtypes.finfo(DTYPES[element]).smallest_normal)

    def times_least(*factors):
        return (np.array(factors) * least).astype(DTYPES[element])

    # A subnormal in memory, as the operand, as both, and as the result.
    before, value = times_least(0.5, 1, -0.25, -1.5), times_least(1, 0.5, -0.25, 1)
    x, old = np.stack([before, before]), np.zeros_like(before)
    build(source).k(x, value, old)
    sums = (1, 1, -0.0, -0.0) if element == "f32" else (1.5, 1.5, -0.5, -0.5)
    assert_same(x, np.stack([times_least(*sums)] * 2))
    assert_same(old, before)
