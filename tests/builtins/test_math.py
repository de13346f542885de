"""The math functions. The bounds are loose; `benchmarks/accuracy.py` measures the real errors."""

import math

import numpy as np
import pytest
from reference import FLOATS, SHAPES, WARPS, Near, check, matrix, rounded, wide

# Each function's reference, and a range in which no type overflows.
FUNCTIONS = {
    "exp": (np.exp, -8, 8),
    "exp2": (np.exp2, -12, 12),
    "expm1": (np.expm1, -4, 4),
    "log": (np.log, 0.01, 100),
    "log2": (np.log2, 0.01, 100),
    "log1p": (np.log1p, -0.9, 10),
    "sqrt": (np.sqrt, 0, 1000),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 0.01, 1000),
    "sin": (np.sin, -20, 20),
    "cos": (np.cos, -20, 20),
    "tanh": (np.tanh, -6, 6),
    "erf": (np.vectorize(math.erf, otypes=[float]), -4, 4),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), -8, 8),
}
GROUPS = [
    ("exp", "exp2", "expm1", "sigmoid"),
    ("log", "log2", "log1p", "sqrt", "rsqrt"),
    ("sin", "cos"),
    ("tanh", "erf"),
]
RELATIVE = {"f16": 2**-10, "bf16": 2**-7, "f32": 2e-6, "f64": 1e-14}
ABSOLUTE = {"f16": 1e-6, "bf16": 1e-6, "f32": 3e-7, "f64": 1e-15}
MODEST_SHAPES = [(), *(shape for shape in SHAPES if math.prod(shape) <= 512)]


def near(value, element):
    return Near(value, element, RELATIVE[element], ABSOLUTE[element])


@matrix(8, 70, names=GROUPS, element=FLOATS, shape=MODEST_SHAPES, warps=WARPS)
def test_ordinary_arguments(build, rng, names, element, shape, warps):
    inputs, expected = {}, {}
    for name in names:
        reference, low, high = FUNCTIONS[name]
        x = inputs[f"x_{name}"] = rounded(rng.uniform(low, high, shape), element)
        expected[f"{name}(x_{name})"] = near(reference(wide(x)), element)
    check(build, warps, inputs, expected)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_special_arguments(build, element):
    x = rounded([0.0, -0.0, 1, -1, -2, np.inf, -np.inf, np.nan, 1000, -1000, 1e30, -1e30], element)
    expected = {
        f"{name}(x)": near(wide(rounded(reference(wide(x)), element)), element)
        for name, (reference, _, _) in FUNCTIONS.items()
    }
    check(build, 1, {"x": x}, expected)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_small_arguments_keep_their_relative_accuracy(build, rng, element):
    x = rounded(rng.choice([-1, 1], 256) * 10 ** rng.uniform(-30, -1, 256), element)
    expected = {
        f"{name}(x)": Near(FUNCTIONS[name][0](wide(x)), element, RELATIVE[element])
        for name in ("expm1", "log1p", "sin", "tanh", "erf")
    }
    check(build, 4, {"x": x}, expected)


def test_tanh_is_within_three_ulps(build, rng):
    x = rounded(np.concatenate([rng.uniform(-1, 1, 3072), rng.uniform(-10, 10, 1024)]), "f32")
    check(build, 4, {"x": x}, {"tanh(x)": Near(np.tanh(wide(x)), "f32", 3 * 2**-24)})


def test_tanh_keeps_the_sign_of_zero(build):
    x = rounded([0.0, -0.0, 1e-40, -1e-40], "f32")
    check(build, 1, {"x": x}, {"tanh(x).to(i32, bitcast=True)": x.view(np.int32)})


@pytest.mark.parametrize("element", FLOATS)
def test_cheaper_forms_of_tanh(build, rng, element):
    special = [0.0, 1e-20, 50, -50, np.inf, -np.inf, np.nan]
    x = rounded([*special, *rng.uniform(-6, 6, 121)], element)
    exact, relative = np.tanh(wide(x)), RELATIVE[element]
    approximation = 0 if element == "f64" else 2**-11
    expected = {
        "tanh(x, fast=True)": Near(exact, element, relative + approximation),
        "1 + tanh(-x)": Near(1 - exact, element, relative, relative),
    }
    check(build, 4, {"x": x}, expected)


@pytest.mark.parametrize(("element", "decades"), [("f32", 38), ("f64", 300)])
def test_sin_and_cos_of_large_arguments(build, rng, element, decades):
    exponents = np.concatenate([rng.uniform(2, 10, 128), rng.uniform(10, decades, 128)])
    x = rounded(rng.choice([-1, 1], 256) * 10**exponents, element)
    expected = {"sin(x)": near(np.sin(wide(x)), element), "cos(x)": near(np.cos(wide(x)), element)}
    check(build, 4, {"x": x}, expected)


@matrix(4, 16, element=FLOATS, shape=MODEST_SHAPES, warps=WARPS)
def test_powers(build, rng, element, shape, warps):
    x, y = (rounded(rng.uniform(*ends, shape), element) for ends in [(0.1, 8), (-3, 3)])
    expected = {
        "pow(x, y)": near(wide(x) ** wide(y), element),
        "x ** 0.5": near(wide(x) ** 0.5, element),
        "y ** 2": near(wide(y) ** 2, element),
    }
    check(build, warps, {"x": x, "y": y}, expected)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_special_powers(build, element):
    values = [0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, np.inf, -np.inf, np.nan]
    x, y = (rounded(grid, element) for grid in np.meshgrid(values, values))
    check(build, 4, {"x": x, "y": y}, {"pow(x, y)": near(np.power(wide(x), wide(y)), element)})
