"""The functions in plain LLVM IR, compiled for this machine and held against its long doubles."""

import ctypes
import itertools
import math
from functools import cache

import llvmlite.binding as llvm
import numpy as np
import pytest

from tkc.lower import elementary
from tkc.lower.llvm import Function, Scalar, integer

TYPES = {np.float32: "float", np.float64: "double"}
# The reference, a range to sample besides all magnitudes, and the most ulps.
FUNCTIONS = {
    "exp": (np.exp, 800, 0.8),
    "exp2": (np.exp2, 1100, 0.8),
    "expm1": (np.expm1, 100, 1),
    "tanh": (np.tanh, 20, 2.6),
    "erf": (np.vectorize(math.erf, otypes=[float]), 7, 1.01),
    "log": (np.log, 3, 0.8),
    "log2": (np.log2, 3, 0.8),
    "log1p": (np.log1p, 1, 0.89),
    "sin": (np.sin, 100, 1.1),
    "cos": (np.cos, 100, 1.1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 10, 1.5),
    "round": (lambda x: np.trunc(x + np.copysign(0.5, x)), 10, 0),
    "pow": (np.power, 12, 0.89),
    "rem": (np.fmod, 100, 0),
}
SPECIAL = [0, 0.5, 0.49999997, 1, 2, 2.5, 3, 1e-40, 5e-324, 1e30, 3.4e38, 1.7e308, np.inf, np.nan]


@cache
def compiled(function, type):
    """A loop that puts the function of `x[i]`, and of `y[i]` if it takes two, in `x[i]`."""
    b = Function()

    def each(carried):
        places = [
            b.pure("ptr", f"getelementptr {type}, ", Scalar("ptr", x), *carried)
            for x in ("%x", "%y")
        ]
        operands = [b.effect(type, f"load {type}, {place}") for place in places]
        result = elementary.call(b, function, *operands[: 1 + (function in ("pow", "rem"))])
        b.statement(f"store {result}, {places[0]}")
        following = b.binary("add", *carried, 1)
        return b.compare("slt", following, Scalar("i32", "%n")), [following]

    b.loop([integer(0)], each)
    lines = ["define void @f(ptr %x, ptr %y, i32 %n) {", "entry:", *b.lines, "ret void", "}"]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    module = llvm.parse_assembly("\n".join([*lines, *b.declarations]))
    (engine := llvm.create_mcjit_compiler(module, machine)).finalize_object()
    return engine


def ulps(function, x, y):
    engine, got = compiled(function, TYPES[x.dtype.type]), x.copy()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
    signature(engine.get_function_address("f"))(got.ctypes.data, y.ctypes.data, len(x))
    operands = [x, y][: 1 + (function in ("pow", "rem"))]
    exact = FUNCTIONS[function][0](*(each.astype(np.longdouble) for each in operands))
    nearest = exact.astype(x.dtype)
    is_special = ~np.isfinite(nearest) | (exact == 0)
    assert np.array_equal(got[is_special], nearest[is_special], equal_nan=True)
    assert np.array_equal(np.signbit(got[exact == 0]), np.signbit(nearest[exact == 0]))
    spacing = np.ldexp(np.longdouble(np.finfo(x.dtype).epsneg), np.frexp(exact)[1])
    # A subnormal result is rounded twice.
    spacing[np.abs(nearest) <= np.finfo(x.dtype).tiny] = 2 * np.finfo(x.dtype).smallest_subnormal
    return np.where(is_special, 0, np.abs(got - exact) / spacing)


def samples(rng, dtype, reach, count):
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    anything = anything[~np.isnan(anything)]  # C may treat a signalling NaN apart
    spread = rng.uniform(-reach, reach, 3 * count) * np.repeat([1, 0.1, 1], count)
    spread[:count] *= 2 ** rng.uniform(-60, 0, count)
    return np.concatenate([anything, spread.astype(dtype)])[-7 * count // 2 :]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_is_within_its_error(function, dtype, rng, request):
    _, reach, bound = FUNCTIONS[function]
    count = 1 << (17 if request.config.getoption("full") else 12)
    if (function, dtype) == ("erf", np.float64):  # its reference is only a double
        bound += 1
    with np.errstate(all="ignore"):
        signed = [sign * value for value in SPECIAL for sign in (1, -1)]
        special = np.array(list(itertools.product(signed, signed))).astype(dtype).T
        x, y = (np.concatenate([each, samples(rng, dtype, reach, count)]) for each in special)
        errors = ulps(function, x, y)
    worst = np.argmax(errors)
    assert errors[worst] <= bound, (x[worst], y[worst])


@pytest.mark.parametrize("dtype", TYPES)
def test_a_power_of_nearly_one_keeps_its_digits(dtype, rng):
    x = rng.uniform(0.5, 2, 4096).astype(dtype)
    y = (rng.uniform(-1, 1, 4096) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    assert ulps("pow", x, y).max() <= 1


@pytest.mark.parametrize("function", ["sin", "cos"])
def test_the_angles_nearest_to_a_quarter_turn_keep_their_digits(function):
    singles = [np.ldexp(16367173, 72), *(np.pi / 2 * np.arange(1, 30000))]
    doubles = [np.ldexp(6381956970095103, 797), *(np.pi / 2 * np.arange(1, 2**31, 70001))]
    for x in np.array(singles, np.float32), np.array(doubles):
        assert ulps(function, x, x).max() <= 1
