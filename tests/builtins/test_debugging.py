"""Promises, printing and assertions."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from devices import EMULATORS
from reference import WARPS, any_bits, assert_same, matrix

import tkc


@matrix(3, 9, element=["u8", "f16", "f32"], warps=WARPS)
def test_kept_promises_change_no_value(build, rng, element, warps):
    source = f"""
    kernel k(x: *{element}, starts: *i32, n: i32, out: {element}[3, 512]):
        grid(1)
        assume(n > 0)
        assume(n % 16 == 0)
        i = arange(0, 512)
        store(out[0, :], load(x + multiple_of(load(starts), 16) + i))
        store(out[1, :], load(x + max_contiguous(multiple_of(i % n, 16), 16)))
        runs = max_contiguous(multiple_of(load(starts + i // 4) + i % 4, 4), 4)
        store(out[2, :], load(x + runs))
    """
    x, out = any_bits(rng, element, (1024,)), any_bits(rng, element, (3, 512))
    starts, i = 4 * rng.integers(0, 256, 128, np.int32), np.arange(512)
    starts[0] = 48
    build(source, num_warps=warps).k(x, starts, 80, out)
    assert_same(out, x[np.stack([48 + i, i % 80, starts[i // 4] + i % 4])])


def printed(capfd):
    ctypes.CDLL(None).fflush(None)  # the driver prints through C's buffer
    return sorted(capfd.readouterr().out.splitlines())


@matrix(2, 3, warps=WARPS)
def test_print_gives_a_line_for_each_element(build, capfd, warps):
    source = """
    kernel k(x: f16[2, 3], big: u64):
        grid(2)
        v = load(x[:, :])
        print("100% of", v)
        print("scalars", -program_id(0).to(i8), big, big > 0, 1e-7 * big.to(f64))
    """
    x = np.array([[0.5, -2, 1000], [np.inf, 0, 0.25]], np.float16)
    build(source, num_warps=warps).k(x, 2**64 - 1)
    want = []
    for pid in range(2):
        want.append(f"pid ({pid}, 0, 0) scalars {-pid} {2**64 - 1} 1 1.84467e+12")
        for (i, j), value in np.ndenumerate(x):
            want.append(f"pid ({pid}, 0, 0) idx ({i}, {j}) 100% of {value:g}")
    assert printed(capfd) == sorted(want)


def test_a_print_of_more_values_than_a_gpu_takes_goes_on_in_further_lines(build, capfd):
    values = ", ".join(f"v + {i}" for i in range(60))
    source = f"kernel k(x: i32[2]):\n    grid(1)\n    v = load(x[:])\n    print({values}, 'end')"
    build(source).k(np.array([0, 100], np.int32))
    want = []
    for i in range(2):
        words = [*map(str, range(100 * i, 100 * i + 60)), "end"]
        want += (f"pid (0, 0, 0) idx ({i}) {' '.join(words[n : n + 28])}" for n in (0, 28, 56))
    assert printed(capfd) == sorted(want)


def test_static_print_and_static_assert(build, capfd):
    source = """
    kernel k(x: *f32, BLOCK: const = 64):
        static_print("the block is", BLOCK)
        static_assert(BLOCK % 32 == 0, "BLOCK must fill its warps")
    """
    build(source)
    assert "the block is 64" in "".join(capfd.readouterr())
    with pytest.raises(tkc.CompileError, match="BLOCK must fill its warps"):
        build(source, defines={"BLOCK": 48})


ASSERTING = """
kernel k(x: i32[100]):
    grid(1)
    v = load(x[:])
    assert v > 0, "x must be positive"
    store(x[:], v + 1)
"""
FAILING_LAUNCH = """
import sys, numpy, tkc
tkc.load(sys.argv[1]).k(numpy.arange(100, dtype=numpy.int32)[::-1].copy())
"""


@matrix(1, 3, warps=WARPS)
def test_an_assertion_that_holds_ignores_padding(build, warps):
    x = np.ones(100, np.int32)
    build(ASSERTING, num_warps=warps, debug=True).k(x)
    assert (x == 2).all()


def test_an_assertion_that_fails_stops_the_kernel(build, device, sm, write, tmp_path, capfd):
    if device == "cuda":  # the fault spoils the context, so it gets a process of its own
        manifest = tkc.compile(write(ASSERTING), sm=sm, out_dir=tmp_path, debug=True)
        command = [sys.executable, "-c", FAILING_LAUNCH, manifest]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1 and "x must be positive" in done.stdout + done.stderr
    elif device == "opencl":
        with pytest.raises(tkc.KernelFault, match="assert"):
            build(ASSERTING, debug=True).k(x := np.arange(100, dtype=np.int32)[::-1].copy())
        assert printed(capfd) == [
            "pid (0, 0, 0) kernel.tk:4: k: assertion failed: x must be positive"
        ]
        assert x[0] == 99  # no thread went on
    elif device == "hip":
        pytest.skip("HIP ends a process whose kernel traps")
    else:
        said = "trapped" if device in EMULATORS else "x must be positive"
        with pytest.raises(tkc.KernelFault, match=said):
            build(ASSERTING, debug=True).k(np.arange(100, dtype=np.int32)[::-1].copy())


def test_assertions_are_off_unless_debugging(build, device):
    if device == "interpret":
        pytest.skip("the interpreter always checks")
    x = np.zeros(100, np.int32)
    build(ASSERTING).k(x)
    assert (x == 1).all()
