"""Blackwell's dots on the simulator: each type, shape and program, and which warps run what."""

import itertools

import numpy as np
import pytest
from backends.nvidia.blackwell_cases import (
    CHAIN,
    PROGRAMS,
    SIZES,
    SUM,
    arguments,
    compiled,
    result,
    scheduled,
    skewed,
    source,
    with_producer,
    without_producer,
)
from ir_parser import parse_ir
from simulator.watch import calibrated_forms

import tkc
from tkc.backends.nvidia.blackwell import Tcgen05
from tkc.backends.nvidia.target import target_for
from tkc.ir import channels, ops, tensor_memory
from tkc.ir.text import print_ir
from tkc.ir.types import Number
from tkc.layout.distributed import Threads

pytestmark = pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")
full = pytest.mark.full


def some(cases, step):
    """One in so many is in the seeded part."""
    return [pytest.param(*x, marks=[full] if n % step else []) for n, x in enumerate(cases)]


TYPES = {
    "f16": "f16",
    "bf16": "f16",
    "f32": "tf32",
    "f8e4m3": "f8f6f4",
    "f8e5m2": "f8f6f4",
    "i8": "i8",
}


@pytest.mark.parametrize(
    ("T", "left", "right"), some(itertools.product(TYPES, ["A", "AT"], ["B", "BT"]), 5)
)
def test_each_type_in_each_order(T, left, right, write):
    sizes = {"T": T, "n": 64, "k": 16 if T == "f32" else 64}
    body = f"{{LOOP}}\n    acc = dot({{{left}}}, {{{right}}}, acc, input_precision='tf32')"
    kernel, ptx = compiled(write(source(body, **sizes)))
    a, b, *_ = arguments(**sizes)
    assert f"kind::{TYPES[T]} " in ptx and "mma.sync" not in ptx
    assert np.array_equal(result(kernel, **sizes), a.astype(float) @ b.astype(float))


SHAPES = [
    (64, 8, 16, 4), (128, 16, 16, 4), (64, 24, 48, 4), (192, 48, 32, 8), (64, 64, 128, 16),
    (128, 112, 32, 8), (256, 32, 32, 8), (384, 16, 16, 8), (128, 320, 16, 8), (128, 512, 16, 16),
    (256, 256, 16, 32), (64, 256, 64, 4),
]  # fmt: skip


@pytest.mark.parametrize(("m", "n", "k", "warps"), some(SHAPES, 3))
def test_each_shape_and_number_of_warps(m, n, k, warps, write):
    sizes = {"m": m, "n": n, "k": k, "warps": warps}
    kernel, ptx = compiled(write(source(SUM, **sizes)))
    a, b, *_ = arguments(**sizes)
    assert "tcgen05.mma" in ptx
    assert np.array_equal(result(kernel, **sizes), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    ("name", "choose"), some(itertools.product(PROGRAMS, [with_producer, without_producer]), 5)
)
def test_each_program(name, choose, write):
    body, sizes = PROGRAMS[name], SIZES.get(name, {})
    path = write(source(body, **sizes))
    (kernel, ptx), reference = compiled(path, choose), tkc.interpret(path).k
    assert "tcgen05.mma" in ptx
    for steps in (0, 1, 5):
        assert np.array_equal(
            result(kernel, **sizes, steps=steps), result(reference, **sizes, steps=steps)
        )


def test_every_shape_that_the_atom_takes_has_been_calibrated():
    """The simulator refuses any other form that runs. This covers those that no test runs."""
    needed = set()
    for T, m, n in itertools.product(TYPES, (64, 128), range(1, 257)):
        if Tcgen05().misfit((m, n), Number(T), Threads(32, 4)) is None:
            width = "8" if n == 8 else "an odd multiple of 8" if n % 16 else "a multiple of 16"
            needed |= {f"mma: N {n}", f"mma.{TYPES[T]}: M {m}, N {width}"}
    for access, shape, power in itertools.product(("ld", "st"), ("32x32b", "16x32bx2"), range(6)):
        needed.add(f"{access}.{shape}.x{2**power}")
    assert len(needed) > 60 and needed <= calibrated_forms()


def every(entry, kind):
    return [op for op in entry.kernel.body.walk() if isinstance(op, kind)]


def rules(entry, decision):
    return " ".join(each.rule for each in entry.kernel.remarks if each.decision == decision)


def test_a_skewed_chain(write):
    path = write(source(CHAIN))
    kernel, reference = compiled(path, skewed)[0], tkc.interpret(path).k
    for steps in (0, 1, 2, 5):
        assert np.array_equal(result(kernel, steps=steps), result(reference, steps=steps))


def test_a_sum_is_the_issuers_and_has_a_slot_for_the_next_tile(write):
    entry = scheduled(write(source(SUM)))
    (dot,), (read,) = every(entry, ops.Dot), every(entry, tensor_memory.ReadTensor)
    assert tensor_memory.is_issuers(dot) and dot.acc.slots == 2 and read.is_deferred
    assert not every(entry, channels.WaitDots)
    assert print_ir(parse_ir(text := print_ir(entry.kernel))) == text


@pytest.mark.parametrize(
    ("body", "sizes", "decision", "rule"),
    [
        (CHAIN, {}, "issuer", "does more than sum"),
        (PROGRAMS["a while loop"], {}, "issuer", "not a `for` loop"),
        (PROGRAMS["two loops"], {}, "issuer", "do not start from zero"),
        (PROGRAMS["two dots on one sum"], {"n": 80}, "issuer", "unlike instructions"),
        (SUM, {"n": 320, "k": 16, "warps": 8}, "overlap", "no room for a second tile's sums"),
        (SUM, {"m": 32}, "atom", "whole tiles of 64x8, and the result is 32x32"),
        (SUM, {"n": 24}, "atom", "whole tiles of 128x16"),
        (SUM, {"warps": 2}, "atom", "takes 4 warps to reach tensor memory"),
        (SUM, {"m": 64, "n": 8, "warps": 32}, "atom", "32 warps cannot divide"),
    ],
)
def test_each_slower_way_has_its_reason(body, sizes, decision, rule, write):
    assert rule in rules(scheduled(write(source(body, **sizes))), decision)


def test_a_chain_keeps_its_sum_and_its_left_operand_in_tensor_memory(write):
    (loop,) = (x for x in every(scheduled(write(source(CHAIN))), ops.For) if x.carried and x.runs)
    _, second = (op for op in loop.body.ops if isinstance(op, ops.Dot))
    assert isinstance(second.a, tensor_memory.TensorBuffer)
    assert not any(len(carried.shape) == 2 for carried in loop.carried)


@pytest.mark.parametrize(("n", "programs"), [(16, 16), (48, 8), (256, 2), (320, 1)])
def test_no_more_programs_are_let_in_than_tensor_memory_holds(n, programs, write):
    entry = scheduled(write(source(PROGRAMS["no loop"], n=n, k=16, warps=8)))
    room = target_for("sm_100a").occupancy(1, 1, entry.shared_bytes)["shared memory"]
    assert tensor_memory.tensor_columns(entry.kernel) * programs == 512 and 1 <= room <= programs


@pytest.mark.parametrize(
    ("target", "T", "has", "lacks"),
    [
        ("sm_100", "f16", ["mma.sync"], ["tcgen05", "cp.async.bulk", ".rn.f32.f16 "]),
        ("sm_103a", "f16", ["tcgen05.mma", ".target sm_103a"], ["mma.sync"]),
        ("sm_103a", "i8", ["mma.sync"], ["tcgen05"]),
        ("sm_120", "f16", ["2d.shared::cta.global"], ["tcgen05", "setmaxnreg", "::cluster"]),
    ],
)
def test_what_each_target_gets(target, T, has, lacks, write):
    text = source(SUM + "acc += load(a[m : m + {m}, :{n}])", T=T)
    path = write(text.replace("grid(1)", "grid(2)").replace("stages=3", "stages=3, cluster=2"))
    kernel, ptx = compiled(path, target=target)
    assert all(each in ptx for each in has) and not any(each in ptx for each in lacks)
    (kernel, _), (a, b, *_) = compiled(write(text), target=target), arguments(T=T)
    assert np.array_equal(result(kernel, T=T), a.astype(float) @ b.astype(float) + a[:, :32])
