"""Constants fold without NumPy, and must agree with the interpreter, which uses it."""

import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tkc.interpreter import numerics
from tkc.ir.numbers import bit_pattern, convert
from tkc.ir.types import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, I64, U8, U64, Number

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

KNOWN = [
    (1 + 2**-8 + 2**-40, BF16, 1 + 2**-7),  # rounding to `f32` first would make a tie
    (1 + 2**-8, BF16, 1.0),
    (1 + 3 * 2**-8, BF16, 1 + 2**-6),
    (1 + 2**-4 + 2**-40, F8E4M3, 1.125),
    (2**62 + 2**54 + 1, BF16, 2.0**62 + 2.0**55),  # and here, rounding to `f64` first
    (-(2**62 + 2**38 + 1), F32, -(2.0**62 + 2.0**39)),
    (2**53 + 1, F64, 2.0**53),
    (65519.99, F16, 65504.0),
    (65520.0, F16, math.inf),
    (2.0**-25, F16, 0.0),
    (-(2.0**-25), F16, -0.0),
    (2.0**-25 * 1.001, F16, 2.0**-24),
    (math.inf, F8E4M3, 448.0),
    (-1e9, F8E5M2, -57344.0),
    (math.nan, F8E4M3, math.nan),
    (math.nan, I32, 0),
    (math.nan, BOOL, True),
    (-2.75, I8, -2),
    (-2.75, U8, 0),
    (2.0**63, I64, 2**63 - 1),
    (-math.inf, I64, -(2**63)),
    (2.0**64 - 2048, U64, 2**64 - 2048),
    (math.inf, U64, 2**64 - 1),
    (200, I8, -56),
    (-1, U64, 2**64 - 1),
    (256, BOOL, True),
]


def interpreted(value, to):
    result = np.asarray(numerics.convert(np.array(value), to))
    return float(result) if to.is_float else result.item()


@pytest.mark.parametrize("conversion", [convert, interpreted])
@pytest.mark.parametrize(("value", "to", "expected"), KNOWN)
def test_known_conversions(conversion, value, to, expected):
    assert repr(conversion(value, to)) == repr(expected)


@pytest.mark.parametrize("to", Number, ids=str)
@given(value=st.floats() | st.floats(-1000, 1000) | st.integers(-(2**63), 2**64 - 1))
@example(value=2**63 - 1)
@example(value=-(2**63))
def test_folding_agrees_with_the_interpreter(to, value):
    assert repr(convert(value, to)) == repr(interpreted(value, to))


@pytest.mark.parametrize("element", [F8E4M3, F8E5M2, F16, BF16, F32, F64], ids=str)
def test_bit_patterns_are_those_of_numpy(element, rng):
    bits = np.frombuffer(rng.bytes(4096 * element.size), f"u{element.size}")
    sign = 1 << element.bits - 1
    bits = np.concatenate([bits, np.array([0, 1, sign, sign + 1], bits.dtype)])
    dtype = numerics.dtype_of(element)
    for value, pattern in zip(bits.view(dtype).astype(float).tolist(), bits.tolist(), strict=True):
        assert math.isnan(value) or bit_pattern(value, element) == pattern
    assert np.isnan(np.array(bit_pattern(math.nan, element), bits.dtype).view(dtype))


def test_bit_patterns_of_integers_and_infinities():
    assert [bit_pattern(-1, I8), bit_pattern(True, BOOL)] == [0xFF, 1]
    assert [bit_pattern(math.inf, F16), bit_pattern(-math.inf, F32)] == [0x7C00, 0xFF80_0000]
