"""Where the conditions of a proof hold, its index is not negative; and they ask for little."""

import random
import re

import numpy as np
import pytest

import tkc
from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.artifact.expressions import evaluate
from tkc.artifact.reader import read_artifact
from tkc.driver.signs import launch_conditions, sign_proofs
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel
from tkc.ir.types import I32, I64

FUNCTIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "rem": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
}


def random_index(rng, b, arguments, depth):
    if depth == 0 or rng.random() < 0.15:
        leaves = [ops.ProgramId(0), ops.ProgramId(1), ops.NumPrograms(0), ops.Arange(8)]
        leaves += [ops.Const(rng.choice([1, 3, 64, 1000, 65536, -2]), I32)]
        leaf = rng.choice(arguments) if rng.random() < 0.25 else b.emit(rng.choice(leaves))
        return b.broadcast(leaf, (8,))
    x, y = (random_index(rng, b, arguments, depth - 1) for _ in range(2))
    if rng.random() < 0.1:
        return b.select(b.compare("lt", x, y), x, y)
    function = rng.choice([*FUNCTIONS, *["add", "mul"] * 4])
    if rng.random() < 0.15:
        return b.cast(b.binary(function, b.cast(x, I64), b.cast(y, I64)), I32)
    return b.binary(function, x, y)


def value_of(op, scope):
    """One element, in Python's integers."""
    match op:
        case ops.Const(value):
            return value
        case Argument(name):
            return scope[name]
        case ops.ProgramId(axis):
            return scope["pid"][axis]
        case ops.NumPrograms(axis):
            return scope[f"grid[{axis}]"]
        case ops.Arange():
            return scope["lane"]
        case ops.Select(_, a, b):
            return min(value_of(a, scope), value_of(b, scope))
    operands = [value_of(x, scope) for x in op.operands]
    exact = FUNCTIONS[op.function](*operands) if isinstance(op, ops.Binary) else operands[0]
    return (exact - op.element.lowest) % 2**op.element.bits + op.element.lowest


def test_a_proof_that_holds_is_right():
    held = refused = 0
    for seed in range(600):
        rng, b = random.Random(seed), Builder()
        arguments = [Argument("m", I32), Argument("n", I32, low=0)]
        b.binary("rem", random_index(rng, b, arguments, 3), 16)
        kernel = Kernel("k", tuple(arguments), b.current.finish())
        proofs = sign_proofs(kernel, set(kernel.body.ops), AxisAnalysis(kernel))
        for index, proof in proofs.items():
            conditions = launch_conditions([proof], None)
            # The largest grids that a bound admits, and the least that it does not.
            edges = [int(n) + up for n in re.findall(r"\d+", str(conditions)) for up in (0, 1)]
            for _ in range(20):
                x, y, m, n = (rng.choice([1, 2, 7, 1 << rng.randrange(31), *edges]) for _ in "xymn")
                x, y, m, n = (min(each, I32.highest) for each in (x or 1, y or 1, m, n))
                scope = {
                    "grid[0]": x,
                    "grid[1]": min(y, 65535),
                    "m": rng.choice([m, m, -m]),
                    "n": n,
                }
                if not all(evaluate(condition, scope) for condition in conditions):
                    refused += 1
                    continue
                scope["pid"] = [rng.choice([0, scope[f"grid[{i}]"] - 1]) for i in (0, 1)]
                scope["lane"] = rng.choice([0, 7])
                try:
                    assert value_of(index, scope) >= 0, (seed, scope, list(map(str, conditions)))
                    held += 1
                except ZeroDivisionError:
                    pass
    assert min(held, refused) > 1000


def guards(write, tmp_path, source):
    manifest = tkc.compile(write(source), sm=80, out_dir=tmp_path, emit=["ptx"])
    (kernel,) = read_artifact(manifest).manifest.kernels
    return [[str(each) for each in entry.guard if "%" not in str(each)] for entry in kernel.entries]


@pytest.mark.parametrize(
    ("header", "index", "wanted"),
    [
        ("pass", "program_id(0) * 1024", ["grid[0] <= 2097152"]),
        ("grid(cdiv(n, 1024))", "program_id(0) * 1024", ["cdiv(n, 1024) <= 2097152"]),
        ("grid(3)", "program_id(0) * 1024", []),
        ("pass", "program_id(1) * 1024", []),
        ("pass", "program_id(0) * n", ["n >= 0", "(grid[0] - 1) * n + 1023 <= 2147483647"]),
        ("pass", "program_id(0) * 1024 - n", []),
    ],
)
def test_what_a_guard_asks(write, tmp_path, header, index, wanted):
    source = f"""
    kernel k(x: *f16, out: *f16, n: i32):
        {header}
        i = {index} + arange(0, 1024)
        store(out + arange(0, 1024), load(x + i % 256))
    """
    first, *_, last = guards(write, tmp_path, source)
    assert (first, last) == (wanted, [])


def test_tiles_in_grouped_order_wrap_in_vectors(write, tmp_path):
    source = """
    kernel k(x: *f16, out: *f16, M: i32, N: i32):
        pid, in_group = program_id(0), 8 * cdiv(N, 1024)
        rows = minimum(cdiv(M, 64) - pid // in_group * 8, 8)
        columns = pid % in_group // rows * 1024 + arange(0, 1024)
        store(out + arange(0, 1024), load(x + columns % N))
    """
    k = tkc.load(tkc.compile(write(source), sm=80, out_dir=tmp_path), device="sim").k
    assert "ld.global.v4" in (tmp_path / "kernel.sm_80.ptx").read_text()
    x, fastest = np.zeros(16, np.float16), k.spec.entries[0].symbol
    for m, n in (1, 16), (512, 1024), (513, 3008), (5000, 4096):
        assert k.plan(x, x, m, n, grid=-(-m // 64) * -(-n // 1024)).symbol == fastest
    assert k.plan(x, x, 64, 1024, grid=9).symbol != fastest


@pytest.mark.parametrize("start", [0, 4096, -512, 2**31 - 512])
def test_an_index_that_is_negative_or_wraps_takes_another_entry(build, start):
    source = """
    kernel k(x: f16[512], out: f16[2048], start: i32):
        grid(2)
        at = program_id(0) * 1024 + arange(0, 1024)
        store(out.ptr + at, load(x.ptr + 256 + (start + at) % 256))
    """
    x, out = np.arange(512, dtype=np.float16), np.zeros(2048, np.float16)
    index = (start + np.arange(2048)).astype(np.int32)
    build(source).k(x, out, start)
    assert np.array_equal(out, x[256 + np.fmod(index, 256)])


def test_a_halved_counter_stays_aligned(write, tmp_path):
    source = """
    kernel k(q: u8[64, K], out: i32[64, 64]):
        grid(1)
        acc = zeros((64, 64), i32)
        for k in range(0, 2 * K, 128):
            acc += load(q[:, k // 2 : k // 2 + 64])
        store(out[:, :], acc)
    """
    tkc.compile(write(source), sm=80, out_dir=tmp_path, emit=["ptx"], fast_only=True)
    assert not re.search(r"ld\.global\S*\.b8", (tmp_path / "kernel.sm_80.ptx").read_text())
