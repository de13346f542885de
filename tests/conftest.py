"""Options and fixtures that every test may use.

One suite runs on every device. A test that asks for `build` or `device` runs once on each:

    pytest                                the interpreter, the simulator, and any GPU
    pytest --device cuda --sm 90 --full   the whole matrix, on a GPU alone
    pytest --device hip                   an AMD GPU
    pytest --device opencl                SPIR-V, on an Intel GPU or else on the CPU
    pytest --device emulator --gfx 950    AMD's machine code; see `backends/amd/emulator.py`
"""

import ctypes
import functools
import importlib.util
import itertools
import os
import textwrap

import devices
import numpy as np
import pytest
from simulator.watch import watch

import tkc
from tkc.devices import find_processor
from tkc.runtime.driver import open_driver
from tkc.support.targets import capability, parse_target

# A machine that is lent only for its GPU may lack hypothesis, and can still run the rest.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        derandomize=True,
        max_examples=50,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("quick")


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=["interpret", "sim", "cuda", "hip", "opencl", *devices.EMULATORS],
        help="where kernels run; repeatable (default: interpret, sim, and cuda if there is a GPU)",
    )
    parser.addoption("--sm", type=parse_target, default="80", help="the target to compile for")
    parser.addoption("--shuffle", type=int, help="a seed for the order of the simulator's warps")
    parser.addoption("--gfx", default="942", help="and the one of AMD's, for an emulator")
    parser.addoption("--full", action="store_true", help="run whole matrices, not a seeded part")
    parser.addoption("--bless", action="store_true", help="rewrite the snapshot files")


def pytest_configure(config):
    # The user's cache would hide the compiler, and a test that patches the compiler would spoil it.
    os.environ["TKC_CACHE_MB"] = "0"
    os.environ["MAKEFLAGS"] = "-j1"  # the tests themselves fill the cores
    watch(config.getoption("shuffle"))
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")
    config.addinivalue_line("markers", "full: outside the seeded part; runs only with --full")


def pytest_generate_tests(metafunc):
    # A test that names its own devices keeps them.
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and not any("device" in mark.args[0] for mark in marks):
        chosen = metafunc.config.getoption("device")
        metafunc.parametrize("device", chosen or ["interpret", "sim", *["cuda"] * has_gpu()])


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("full")])
        items[:] = [x for x in items if not x.get_closest_marker("full")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("there is no GPU")


@pytest.fixture
def sm(request):
    """A number, unless it has a letter as `100a` does."""
    name = request.config.getoption("sm").removeprefix("sm_")
    return int(name) if name.isdigit() else name


@pytest.fixture
def device_target(request, device, sm):
    """What to compile for, so that it runs on `device`."""
    if device == "hip":
        return find_processor(device).arch
    if device in devices.EMULATORS:
        return f"gfx{request.config.getoption('gfx')}"
    return "spirv" if device == "opencl" else f"sm_{sm}"


@pytest.fixture
def bless(request):
    return request.config.getoption("bless")


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture
def write(tmp_path):
    """Save indented text as a file, and give its path."""

    def write(text, name="kernel.tk"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def build(device, device_target, sm, write, tmp_path):
    """Source text, or a path, to launchable kernels. The interpreter ignores scheduling options."""
    builds = itertools.count()

    def build(source, defines=None, **options):
        path = write(source) if isinstance(source, str) else source
        if device == "interpret":
            return tkc.interpret(path, defines=defines or {}, sm=sm)
        out_dir = tmp_path / f"out{next(builds)}"
        options |= {"target": device_target, "out_dir": out_dir, "defines": defines or {}}
        manifest = tkc.compile(path, **options)
        if device == "cuda" and sm != 80 and open_driver().gpu(0).sm != capability(device_target):
            pytest.skip(f"this GPU cannot run sm_{sm}")
        return devices.load(manifest, device)

    return build


@pytest.fixture
def close():
    def close(got, want, tolerance):
        """Every element within `tolerance` of the largest expected magnitude. NaN never passes."""
        got, want = np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64)
        assert got.shape == want.shape
        assert np.abs(got - want).max(initial=0) <= tolerance * np.abs(want).max(initial=0)

    return close
