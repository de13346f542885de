"""Floating-point instructions against exact fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import evaluate

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
NAN, INF = math.nan, math.inf


def rounded(exact, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    value, largest = MODES[mode](exact / unit) * unit, float(info.max)
    if abs(value) <= largest:
        return float(value)
    magnitude = INF if mode in ("rn", "rp" if exact > 0 else "rm") else largest
    return magnitude if exact > 0 else -magnitude


def samples(dtype, seed):
    """Finite and not zero: random bits for the whole range, then values of like size."""
    random = np.random.default_rng(seed)
    wild = np.frombuffer(random.bytes(100 * np.dtype(dtype).itemsize), dtype)
    with np.errstate(invalid="ignore"):
        wild = np.where(np.isfinite(wild) & (wild != 0), wild, dtype(3))
    return np.concatenate([wild, random.normal(size=60).astype(dtype)])


def check(opcode, dtype, mode, function, *operands):
    rows = zip(
        *(x.astype(object if x.dtype.kind in "iu" else float) for x in operands), strict=True
    )
    expected = [rounded(function(*map(Fraction, row)), dtype, mode) for row in rows]
    assert evaluate(opcode, dtype, *operands).astype(float).tolist() == expected


def same(actual, expected):
    return [repr(float(x)) for x in actual] == [repr(float(x)) for x in expected]


@pytest.mark.parametrize(
    ("name", "mode"),
    [("f16", "rn"), ("bf16", "rn"), *((n, m) for n in ("f32", "f64") for m in MODES)],
)
def test_arithmetic_rounds_once(name, mode):
    dtype = DTYPES[name]
    a, b, c = (samples(dtype, seed) for seed in range(3))
    c[-30:] = -(a[-30:] * b[-30:])  # leaves only the error of the product
    check(f"add.{mode}.{name}", dtype, mode, lambda x, y: x + y, a, b)
    check(f"sub.{mode}.{name}", dtype, mode, lambda x, y: x - y, a, b)
    check(f"mul.{mode}.{name}", dtype, mode, lambda x, y: x * y, a, b)
    check(f"fma.{mode}.{name}", dtype, mode, lambda x, y, z: x * y + z, a, b, c)
    if name in ("f32", "f64"):

        def root(x):
            return Fraction(math.isqrt(int(x * 4**900)), 2**900)

        check(f"div.{mode}.{name}", dtype, mode, lambda x, y: x / y, a, b)
        check(f"rcp.{mode}.{name}", dtype, mode, lambda x: 1 / x, a)
        check(f"sqrt.{mode}.{name}", dtype, mode, root, abs(a))


@pytest.mark.parametrize("name", DTYPES)
def test_fma_breaks_a_tie_by_a_far_smaller_addend(name):
    dtype = DTYPES[name]
    info = ml_dtypes.finfo(dtype)
    a, b = np.full(2, 1 + float(info.eps), dtype), np.full(2, 1.5, dtype)
    tiny = float(info.smallest_subnormal)
    check(
        f"fma.rn.{name}",
        dtype,
        "rn",
        lambda x, y, z: x * y + z,
        a,
        b,
        np.array([tiny, -tiny], dtype),
    )


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_special_values(name):
    dtype = DTYPES[name]
    big = float(np.finfo(dtype).max)
    rows = [(big, big, -INF), (INF, 0, 1), (-0.0, 1, -0.0), (1, 1, -1), (big, 2, -big), (1, 1, NAN)]
    operands = np.array(rows, dtype).T
    assert same(evaluate(f"fma.rn.{name}", dtype, *operands), [-INF, NAN, -0.0, 0, big, NAN])
    assert same(evaluate(f"fma.rm.{name}", dtype, *operands), [-INF, NAN, -0.0, -0.0, big, NAN])


@pytest.mark.parametrize("mode", MODES)
def test_conversions_round_once(mode):
    for target, source in ("f32", "f64"), ("f16", "f64"), ("bf16", "f64"), ("bf16", "f32"):
        near_ties = np.array([1 + 2.0**-n + 2.0**-40 for n in (8, 11, 24)], DTYPES[source])
        x = np.concatenate([samples(DTYPES[source], 0), near_ties])
        check(f"cvt.{mode}.{target}.{source}", DTYPES[target], mode, lambda v: v, x)
    integers = np.array([1, -3, 2**24 + 1, 2**60 + 2**36 + 1, -(2**63), 2**63 - 1, -(2**53) - 1])
    for target, dtype in DTYPES.items():
        for source, kind in ("s64", np.int64), ("u64", np.uint64), ("s32", np.int32):
            check(f"cvt.{mode}.{target}.{source}", dtype, mode, lambda v: v, integers.astype(kind))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "dtype"), [("s8", "i1"), ("u32", "u4"), ("s64", "i8"), ("u64", "u8")]
)
def test_conversion_to_an_integer_saturates(name, dtype, mode):
    x = np.array([0.5, 1.5, -2.5, 300, -300, 2.0**32, 2.0**63, -1e30, 1e30], np.float32)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    expected = [max(low, min(MODES[mode](v), high)) for v in x.tolist()]
    assert evaluate(f"cvt.{mode}i.{name}.f32", dtype, x).tolist() == expected


def test_nan_becomes_zero_unless_a_side_is_64_bits():
    assert evaluate("cvt.rzi.s32.f32", np.int32, np.float32([NAN])) == 0
    assert evaluate("cvt.rzi.s64.f32", np.int64, np.float32([NAN])) == -(2**63)
    assert evaluate("cvt.rzi.s32.f64", np.int32, np.float64([NAN])) == -(2**31)


def test_packed_and_eight_bit_conversions():
    high, low = np.float32([1, 1e9, NAN]), np.float32([17, -INF, 2.0**-9])
    halves = evaluate("cvt.rn.f16x2.f32", np.uint32, high, low).view(np.float16)
    assert same(halves, [17, 1, -INF, INF, 2.0**-9, NAN])
    for name, largest in ("e4m3", 448), ("e5m2", 57344):
        packed = evaluate(f"cvt.rn.satfinite.{name}x2.f32", np.uint16, high, low)
        widened = evaluate(f"cvt.rn.f16x2.{name}x2", np.uint32, packed)
        assert same(widened.view(np.float16), [16, 1, -largest, largest, 2.0**-9, NAN])
        again = evaluate(f"cvt.rn.satfinite.{name}x2.f16x2", np.uint16, widened)
        assert np.array_equal(again, packed)


def test_tf32():
    x = np.float32([1 + 2.0**-11, -1 - 3 * 2.0**-11, INF, NAN])
    step = 2.0**-10
    assert same(evaluate("cvt.rna.tf32.f32", np.float32, x), [1 + step, -1 - 2 * step, INF, NAN])
    assert same(evaluate("cvt.rn.tf32.f32", np.float32, x), [1, -1 - 2 * step, INF, NAN])
    assert same(evaluate("cvt.rz.tf32.f32", np.float32, x), [1, -1 - step, INF, NAN])


@pytest.mark.parametrize("name", DTYPES)
def test_nan_and_zero_in_comparisons(name):
    dtype = DTYPES[name]
    a, b = np.array([NAN, 1, 0.0, -0.0, 2], dtype), np.array([1, NAN, -0.0, 0.0, 3], dtype)
    assert same(evaluate(f"min.{name}", dtype, a, b), [1, 1, -0.0, -0.0, 2])
    assert same(evaluate(f"max.{name}", dtype, a, b), [1, 1, 0, 0, 3])
    if name != "f64":
        assert same(evaluate(f"max.NaN.{name}", dtype, a, b), [NAN, NAN, 0, 0, 3])
    truths = {"ne": "00001", "neu": "11001", "ge": "00110", "geu": "11110", "nan": "11000"}
    for relation, expected in truths.items():
        actual = evaluate(f"setp.{relation}.{name}", bool, a, b)
        assert actual.tolist() == [digit == "1" for digit in expected]


def test_flushing_clamping_and_classes():
    x = np.float32([1e-40, -1e-40, 3, NAN, -INF])
    assert same(evaluate("mul.ftz.f32", np.float32, x, "0f40000000"), [0, -0.0, 6, NAN, -INF])
    assert same(evaluate("add.sat.f32", np.float32, x, "0.25"), [0.25, 0.25, 1, 0, 0])
    assert same(evaluate("copysign.f32", np.float32, x[:3], "2.0"), [2, -2, 2])
    assert evaluate("testp.subnormal.f32", bool, x).tolist() == [True, True, False, False, False]
    assert evaluate("div.approx.f32", np.float32, np.float32([1e38]), np.float32([2e38])) == 0
    assert evaluate("div.full.f32", np.float32, np.float32([1e38]), np.float32([2e38])) == 0.5


def test_approximations_and_packed_halves():
    x = np.linspace(0.1, 3, 30, dtype=np.float32)
    functions = {"ex2": math.exp2, "lg2": math.log2, "sin": math.sin, "cos": math.cos}
    functions |= {"tanh": math.tanh, "rsqrt": lambda v: v**-0.5, "rcp": lambda v: 1 / v}
    for name, function in functions.items():
        actual = evaluate(f"{name}.approx.f32", np.float32, x)
        np.testing.assert_allclose(actual, [function(v) for v in x.tolist()], rtol=1e-7)
    pairs = np.array([2, -0.5], ml_dtypes.bfloat16).view(np.uint32)
    actual = evaluate("fma.rn.relu.bf16x2", np.uint32, pairs, pairs, pairs)
    assert same(actual.view(ml_dtypes.bfloat16), [6, 0])
    actual = evaluate("fma.rn.f16x2", np.uint32, *[np.float16([2, -3]).view(np.uint32)] * 3)
    assert same(actual.view(np.float16), [6, 6])


def test_the_nans_that_the_isa_specifies():
    nan = np.uint64([0xFFF8000000000123])
    assert evaluate("abs.f64", np.uint64, nan) == nan
    assert evaluate("abs.f64", np.float64, np.float64([-2])) == 2
    for opcode in "rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64", "rcp.ftz.approx.f64":
        assert evaluate(opcode, np.uint64, nan) == 0x7FFFFFFF00000000
    for name in "f16", "bf16":
        assert evaluate(f"fma.rn.relu.{name}", np.uint16, *[np.uint16([0xFFC1])] * 3) == 0x7FFF


def test_a_flushed_negative_subnormal_selects_the_first_operand():
    tiny = np.float32([-1e-40])
    operands = np.uint32([1]), np.uint32([2]), tiny
    assert evaluate("slct.u32.f32", np.uint32, *operands) == 2
    assert evaluate("slct.ftz.u32.f32", np.uint32, *operands) == 1
