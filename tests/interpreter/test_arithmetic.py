"""The interpreter's arithmetic, against Python's exact integers and fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tkc.interpreter import collectives, elementwise, numerics
from tkc.ir.numbers import convert
from tkc.ir.types import BF16, F16, F32, F64, Number

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXACT = {
    "add": lambda a, b, bits: a + b,
    "sub": lambda a, b, bits: a - b,
    "mul": lambda a, b, bits: a * b,
    "div": lambda a, b, bits: math.trunc(Fraction(a, b)),
    "rem": lambda a, b, bits: a - b * math.trunc(Fraction(a, b)),
    "cdiv": lambda a, b, bits: math.ceil(Fraction(a, b)),
    "mulhi": lambda a, b, bits: (a % 2**bits) * (b % 2**bits) >> bits,
}


@pytest.mark.parametrize("number", [n for n in Number if n.is_integer and not n.is_nibble], ids=str)
@pytest.mark.parametrize("function", EXACT)
def test_integers_wrap_and_truncate(function, number):
    edges = [number.lowest, number.highest, number.highest // 3, -7, -2, -1, 1, 2, 7]
    pairs = list(itertools.product([convert(x, number) or 5 for x in edges], repeat=2))
    want = [convert(EXACT[function](a, b, number.bits), number) for a, b in pairs]
    a, b = np.array(pairs, numerics.dtype_of(number)).T
    got = elementwise.binary(function, a, b)
    assert got.dtype == a.dtype and got.tolist() == want
    scalars = (elementwise.binary(function, a[i, ...], b[i, ...]) for i in range(len(a)))
    assert [int(x) for x in scalars] == want


@pytest.mark.parametrize(
    ("number", "a", "b", "c", "expected"),
    [
        # The product is a tie, which `c` breaks from far below the last bit of an `f64`.
        (F32, 1 + 2**-12, 1 + 2**-12, 2.0**-100, 1 + 2**-11 + 2**-23),
        (F32, 1 + 2**-12, 1 + 2**-12, -(2.0**-100), 1 + 2**-11),
        (BF16, 1 + 2**-4, 1 + 2**-4, 2.0**-100, 1 + 2**-3 + 2**-7),
        (F16, 1 + 2**-10, 1 - 2**-10, -1.0, -(2.0**-20)),
        (F64, 1 + 2**-30, 1 - 2**-30, -1.0, -(2.0**-60)),
        (F64, 1e308, 2.0, -1e308, 1e308),
        (F64, 1e308, 1e308, -math.inf, -math.inf),
        (F64, 1e308, -1e308, 1.0, -math.inf),
        (F64, -0.0, 1.0, -0.0, -0.0),
        (F32, math.inf, 0.0, 1.0, math.nan),
    ],
)
def test_fma_rounds_once(number, a, b, c, expected):
    operands = (np.array(x, numerics.dtype_of(number)) for x in (a, b, c))
    assert repr(float(numerics.fma(*operands))) == repr(expected)


def test_min_and_max_skip_nan_and_order_zeros():
    a = np.array([np.nan, 1, np.nan, 0.0, -0.0], np.float32)
    b = np.array([2, np.nan, np.nan, -0.0, 0.0], np.float32)
    assert repr(elementwise.binary("min", a, b).tolist()) == "[2.0, 1.0, nan, -0.0, -0.0]"
    assert repr(elementwise.binary("max", a, b).tolist()) == "[2.0, 1.0, nan, 0.0, 0.0]"


def test_round_takes_ties_away_from_zero():
    x = np.array([0.5, -2.5, math.nextafter(0.5, 0), -0.25, 2.0**52 + 1, -math.inf])
    assert repr(elementwise.unary("round", x).tolist()) == repr(
        [1.0, -3.0, 0.0, -0.0, 2.0**52 + 1, -math.inf]
    )


def test_tf32_rounds_ties_away_from_zero():
    a = np.array([[1 + 2**-11], [-1 - 2**-11], [1 + 2**-12]], np.float32)
    product = collectives.dot(a, np.ones((1, 1), np.float32), np.zeros_like(a), "tf32")
    assert product.ravel().tolist() == [1 + 2**-10, -1 - 2**-10, 1]


@pytest.mark.parametrize("extent", [1, 2, 5, 8, 13])
def test_trees_keep_their_operands_in_order(extent):
    letters = np.array([list("abcdefghijklm"[:extent])], object)
    word = "".join(letters[0])

    def concatenate(operands):
        return (operands[0] + operands[1],)

    assert collectives.reduce((letters,), 1, concatenate)[0].tolist() == [word]
    (forward,) = collectives.scan((letters,), 1, concatenate, reverse=False)
    assert forward[0].tolist() == [word[: i + 1] for i in range(extent)]
    (backward,) = collectives.scan((letters,), 1, concatenate, reverse=True)
    assert backward[0].tolist() == [word[i:][::-1] for i in range(extent)]
