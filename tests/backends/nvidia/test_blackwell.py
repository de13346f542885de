"""Blackwell's dots on the simulator: each type, shape and program, and which warps run what."""

import itertools

import numpy as np
import pytest
from backends.nvidia.blackwell_cases import (
    PROGRAMS,
    SIZES,
    SUM,
    arguments,
    compiled,
    result,
    source,
    with_producer,
    without_producer,
)

import tkc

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
