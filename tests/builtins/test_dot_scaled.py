"""`dot_scaled`, against products of the formats' values in `f64`."""

import numpy as np
import pytest
from reference import DTYPES, Near, check, matrix, rounded

import tkc
from tkc.support.errors import CompileError

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
ELEMENTS = {"e4m3": "f8e4m3", "e5m2": "f8e5m2", "bf16": "bf16", "fp16": "f16"}
FORMATS = ["e2m1", *ELEMENTS]


def operand(rng, format, shape, packed_axis=-1):
    """As it is stored, with K last, and its values."""
    if format != "e2m1":
        x = rounded(rng.standard_normal(shape), ELEMENTS[format])
        return x, x.astype(np.float64)
    codes = rng.integers(0, 16, shape, np.uint8)
    pairs = np.moveaxis(codes, packed_axis, 0)
    return np.moveaxis(pairs[::2] | pairs[1::2] << 4, 0, packed_axis), E2M1[codes]


def scales(rng, shape, low=120, high=130):
    exponents = rng.integers(low, high, (*shape[:-1], shape[-1] // 32), np.uint8)
    return exponents, 2.0 ** (exponents.repeat(32, -1) - 127.0)


def product(left, right, start=0):
    exact = left @ right.swapaxes(-1, -2) + start
    return Near(exact, "f32", absolute=1e-5 * np.nanmax(np.abs(exact)))


@matrix(6, 100, lhs=FORMATS, rhs=FORMATS, scaled=["", "lhs", "rhs", "lhs rhs"], fast=[False, True])
def test_formats(build, rng, lhs, rhs, scaled, fast):
    (a, left), (b, right) = operand(rng, lhs, (64, 64)), operand(rng, rhs, (16, 64))
    (sa, by_left), (sb, by_right) = scales(rng, left.shape), scales(rng, right.shape)
    left, first = (left * by_left, "sa") if "lhs" in scaled else (left, None)
    right, second = (right * by_right, "sb") if "rhs" in scaled else (right, None)
    if fast and "fp16" in (lhs, rhs):
        left, right = (x.astype(np.float16).astype(np.float64) for x in (left, right))
    want = product(left, right, 0.5)
    if not scaled and {lhs, rhs} <= {"e4m3", "e5m2"}:  # the tensor cores sum these less exactly
        want = Near(want.value, "f32", absolute=100 * want.absolute)
    call = f'dot_scaled(a, {first}, "{lhs}", b.T, {second}, "{rhs}", 0.5, fast_math={fast})'
    check(build, 4, {"a": a, "b": b, "sa": sa, "sb": sb}, {call: want})


def test_packed_across_k_in_a_ragged_batch(build, rng):
    (a, left), (b, right) = (operand(rng, "e2m1", (2, rows, 96), -2) for rows in (20, 6))
    (sa, by_left), (sb, by_right) = scales(rng, left.shape), scales(rng, right.shape)
    call = 'dot_scaled(a, sa, "e2m1", b.T, sb, "e2m1", lhs_k_pack=False, rhs_k_pack=False)'
    want = product(left * by_left, right * by_right)
    check(build, 4, {"a": a, "b": b, "sa": sa, "sb": sb}, {call: want})


@pytest.mark.parametrize("format", ["bf16", "fp16"])
def test_every_scale(build, format):
    """Row `i` of the result is the scale `i` itself. 255 is NaN, even where it scales zeros."""
    exponents = np.arange(256, dtype=np.uint8)[:, None]
    q = np.zeros((256, 16), np.uint8)
    q[:255, 0] = 2  # 1.0
    ones = np.ones((32, 8), DTYPES[ELEMENTS[format]])
    want = np.where(exponents == 255, np.nan, 2.0 ** (exponents - 127.0)).repeat(8, 1)
    call = f'dot_scaled(q, s, "e2m1", y, None, "{format}")'
    check(build, 4, {"q": q, "s": exponents, "y": ones}, {call: want.astype(np.float32)})


def test_bits_for_operands_and_f8_for_scales(build, rng):
    (a, left), (b, right) = operand(rng, "e4m3", (16, 32)), operand(rng, "e2m1", (8, 32))
    s = rounded(rng.uniform(0, 9, (8, 2)), "f8e4m3")
    want = product(left, right * s.astype(np.float64).repeat(16, 1))
    expected = {
        'dot_scaled(a, None, "e4m3", b.T, s, "e2m1")': want,
        'dot_scaled(a, None, "e4m3", b.to(f4e2m1, bitcast=True).T, s, "e2m1", out_dtype=f64)': Near(
            want.value, "f64", absolute=want.absolute
        ),
    }
    check(build, 4, {"a": a.view(np.uint8), "b": b, "s": s}, expected)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ('x, None, "bf16", q.T, s, "fp4"', 'cannot take `"fp4"`'),
        ('x, None, "fp16", q.T, s, "e2m1"', '`bf16` is not in the format "fp16"'),
        (
            'x, None, "bf16", q.T, s, "e4m3"',
            r"cannot multiply `bf16\[8, 64\]` by `f8e4m3\[32, 8\]`",
        ),
        ('x, None, "bf16", q.T, s.T, "e2m1"', "K is the last axis of the scales"),
        ('x, None, "bf16", q.T, s.to(f32), "e2m1"', "cannot scale `f4e2m1` by `f32`"),
        ('x, None, "bf16", q.T, s, "e2m1", lhs_k_pack=False', "packed along another axis"),
        ('s, s, "e4m3", s.T, None, "e4m3"', "serves 32 elements along K, but there are 2"),
        ('x.sum(0), None, "bf16", q.T, s, "e2m1"', "needs rank 2 or 3"),
    ],
)
def test_errors(write, arguments, message):
    source = f"""
    kernel k():
        x, q, s = zeros((8, 64), bf16), zeros((8, 32), u8), zeros((8, 2), u8)
        dot_scaled({arguments})
    """
    with pytest.raises(CompileError, match=message):
        tkc.interpret(write(source))
