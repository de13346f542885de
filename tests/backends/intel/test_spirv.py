"""SPIR-V on OpenCL: a seeded part of the fuzzer, and what this back end does in its own way.

`pytest --device opencl` runs the whole suite there.
"""

import ctypes
import shutil

import ml_dtypes
import numpy as np
import pytest
from backends.intel import ocloc
from fuzz.compare import SAME, compare
from fuzz.generator import generate
from fuzz.schedules import generate_schedule
from reference import any_bits, assert_same, check, converted, rounded
from simulator.harness import aligned

import tkc
from tkc.runtime.opencl.processors import open_processor

# The driver takes many seconds to build most others.
QUICK_SEEDS = [(generate, n) for n in (0, 4, 5, 6)] + [(generate_schedule, n) for n in (0, 1, 6)]

needs_tools = pytest.mark.skipif(
    not (shutil.which("ocloc") and shutil.which("spirv-val")), reason="it needs ocloc and spirv-val"
)


@pytest.fixture
def opencl():
    try:
        open_processor("")
    except tkc.DeviceError as error:
        pytest.skip(str(error))


def on_opencl(test):
    return pytest.mark.parametrize("device", ["opencl"])(pytest.mark.usefixtures("opencl")(test))


@on_opencl
@pytest.mark.parametrize(("draw", "seed"), QUICK_SEEDS)
def test_a_random_kernel_agrees_with_the_interpreter(device, draw, seed):
    outcome = compare(case := draw(seed), "spirv", [device])
    assert outcome.kind == SAME, f"{outcome.detail}\n{case.source}"


@on_opencl
def test_a_bf16_fma_rounds_once(build):
    """Each product lies halfway between two numbers, and the addend is lost in an `f32` sum."""
    a, b = rounded([1.5] * 4, "bf16"), rounded([1 + 1 / 128, 1 + 3 / 128] * 2, "bf16")
    c = rounded([1e-20, 1e-20, -1e-20, -1e-20], "bf16")
    wanted = rounded(1.5 + np.array([2, 5, 1, 4]) / 128, "bf16")
    check(build, 1, {"a": a, "b": b, "c": c}, {"fma(a, b, c)": wanted})


@on_opencl
@pytest.mark.parametrize("columns", [32, 24, 8])
def test_a_warp_folds_only_its_elements_and_skips_nans(build, rng, columns):
    x = rounded(rng.integers(-9, -1, (4, columns)), "f32")
    y = x.copy()
    y[0], y[1, 1:], y[2, ::2] = np.nan, np.nan, -np.nan
    rows = {f"max(y[{row}, :])": np.fmax.reduce(y[row]) for row in range(4)}
    expected = rows | {"min(y[2, :])": np.fmin.reduce(y[2]), "sum(x[3, :])": x[3].sum()}
    check(build, 1, {"x": x, "y": y}, expected)


@on_opencl
def test_conversions_saturate_and_round_once(build, rng):
    x = rounded([np.nan, np.inf, -np.inf, 2**31, -(2**31), 32767.9, -32768.9, -0.9] * 4, "f32")
    n = any_bits(rng, "i64", (32,)) | 1
    n[:2] = 2**40 + 2**32 + 1, -(2**40 + 2**32 + 1)  # just past a tie
    expected = {f"x.to({to})": converted(x, to) for to in ("i16", "u8", "i32", "u64")}
    check(build, 1, {"x": x, "n": n}, expected | {"n.to(bf16)": converted(n, "bf16")})


@on_opencl
@pytest.mark.parametrize("length", [512, 500, 257, 3])
def test_a_run_under_a_mask_touches_nothing_past_it(build, length):
    source = """
    kernel k(x: f16[n], out: f16[n], total: *f32):
        grid(1)
        v = load(x[:512], other=1)
        store(out[:512], v + 1)
        store(total, sum(v.to(f32)))
    """
    x, out = aligned(np.full(512, 2, np.float16)), aligned(np.zeros(512, np.float16))
    build(source, num_warps=2).k(x[:length], out[:length], total := np.zeros(1, np.float32))
    assert_same(out, np.where(np.arange(512) < length, 3, 0).astype(np.float16))
    assert total[0] == 512 + length


@on_opencl
@pytest.mark.parametrize(("depth", "right"), [(24, "load(b[:, :])"), (7, "load(t[:, :]).T")])
def test_a_dot_loops_along_a_depth_that_is_no_power_of_two(build, rng, depth, right):
    source = f"""
    kernel k(a: bf16[8, {depth}], b: bf16[{depth}, 64], t: bf16[64, {depth}], c: f32[8, 64]):
        grid(1)
        store(c[:, :], dot(load(a[:, :]), {right}))
    """
    a, b = (rng.integers(-9, 9, shape) for shape in ((8, depth), (depth, 64)))
    operands = (aligned(x.astype(ml_dtypes.bfloat16, order="C")) for x in (a, b, b.T))
    build(source, num_warps=8).k(*operands, c := np.zeros((8, 64), np.float32))
    assert np.array_equal(c, a @ b)


@on_opencl
def test_a_text_that_looks_like_code_is_printed_as_it_is(build, capfd):
    source = 'kernel k(x: *bf16):\n    grid(1)\n    print("bfloat 0xR3F80 %ll", load(x))'
    build(source).k(rounded([1.5], "bf16"))
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "pid (0, 0, 0) bfloat 0xR3F80 %ll 1.5\n"


# Each statement has met a fault of LLVM's target.
TALKATIVE = """
kernel first(x: f32[n], small: *f8e5m2):
    store(x[0], load(small).to(f32))
    print(atomic_add(x[:4], 1.0), load(x[:4], volatile=True).to(bf16))

kernel second(x: i64[n]):
    v = load(x[:64]).to(u8).to(u32).to(i64)
    assert v > 0
    store(x[:64], v + reduce(v.to(i32), 0, either) + atomic_cas(x[:64], 1, 2))

def either(a, b):
    return a | b
"""


def image_of(path, folder):
    tkc.compile(path, target="spirv", out_dir=folder, debug=True, lineinfo=True)
    return (folder / "kernel.spirv.spv").read_bytes()


def test_an_image_does_not_depend_on_the_one_before(write, tmp_path):
    path = write(TALKATIVE)
    image = image_of(path, tmp_path / "first")
    assert image == image_of(path, tmp_path / "second")
    assert b"SPV_" not in image  # it needs no extension


@needs_tools
def test_intels_compiler_for_gpus_takes_atomics_and_debugging(write, tmp_path):
    assert list(ocloc.refusals(image_of(write(TALKATIVE), tmp_path))) == []
    assert len(list(ocloc.refusals(b"not SPIR-V"))) == 3


@needs_tools
@pytest.mark.parametrize("stem", ["rope", pytest.param("attention", marks=pytest.mark.full)])
def test_intels_compiler_for_gpus_takes_the_library(stem):
    for name, image in ocloc.images(ocloc.LIBRARY / f"{stem}.tk", every=False):
        assert list(ocloc.refusals(image)) == [], name
