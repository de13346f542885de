"""The OpenCL device, on the CPU. It is also made to copy, as it does for a GPU."""

import ctypes
import gc
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tkc
from tkc.cli import main
from tkc.runtime.opencl import processors
from tkc.runtime.opencl.api import Cl


def load(manifest):
    return tkc.load(manifest, device="opencl:cpu")


@pytest.fixture(scope="module")
def loaded(manifest):
    return load(manifest)


@pytest.fixture(params=["in place", "on copies"])
def kernels(request, loaded, processor, monkeypatch):
    monkeypatch.setattr(processor, "shares_memory", request.param == "in place")
    for name in "axpy", "scalars", "places", "positive":
        loaded[name]._prepared.clear()
    return loaded


@pytest.fixture
def calls(processor, monkeypatch):
    """Counts the driver's calls, but for those of a launch."""
    counts = Counter()

    def counted(name, function):
        return lambda *args: counts.update([name]) or function(*args)

    for name, function in list(processor.library.functions.items()):
        if name.startswith(("clCreate", "clRelease", "clSVM")):
            monkeypatch.setitem(processor.library.functions, name, counted(name, function))
    return counts


def whole_numbers(rng, *shape):
    return rng.integers(-100, 100, shape).astype(np.float32)


VIEWS = {
    "dense": lambda x: x[:5, :64].copy(),
    "gaps": lambda x: x[1:11:2, 3:131:2],
    "reversed": lambda x: x[4::-1, 63::-1],
    "transposed": lambda x: x[:64, :5].T,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_strides_are_followed_and_gaps_are_left_alone(kernels, rng, view):
    x, y, room = whole_numbers(rng, 3, 70, 140)
    wanted = room.copy()
    view(wanted)[...] = 3 * view(x) + y[0, :64]
    out = view(room)
    kernels.axpy(view(x), np.broadcast_to(y[0, :64], (5, 64)), out, 3)
    assert (out == 3 * view(x) + y[0, :64]).all() and (room == wanted).all()


def test_arrays_may_be_one_or_interleave(kernels, rng):
    x = whole_numbers(rng, 3, 200)
    wanted = x.copy()
    for _ in range(2):  # the second call is remembered
        kernels.axpy(x[:, ::2], x[:, 1::2], x[:, ::2], 2)
        wanted[:, ::2] = 2 * wanted[:, ::2] + wanted[:, 1::2]
    assert (x == wanted).all()
    with pytest.raises(tkc.LaunchError, match="overlap"):
        kernels.axpy(x[:, 1:], x[:, 1:], x[:, :-1], 2)


def test_scalars_of_every_size_arrive(kernels):
    values = True, -100, 0.333251953125, 65535, -(2**52) - 1, -3.015625, 2.0**-140, 1 / 3
    kernels.scalars(out := np.zeros(8), None, *values)
    assert out.tolist() == list(values)


def test_the_grid_has_three_axes_and_may_be_empty(kernels):
    out = np.full((2, 3, 4), -1, np.int32)
    kernels.places(out, grid=(4, 0, 2))
    assert (out == -1).all()
    kernels.places(out, grid=(4, 3, 2))
    assert (out == np.fromfunction(lambda z, y, x: 100 * z + 10 * y + x, out.shape)).all()


def test_an_op_gives_results_in_its_arguments_framework(kernels, rng):
    for rows in 3, 3, 7, 0:
        x = whole_numbers(rng, rows, 100)
        assert np.array_equal(kernels.thrice(x), 3 * x)
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(whole_numbers(rng, 100, 7)).T
    assert torch.equal(kernels.thrice(tensor), 3 * tensor)


def test_a_failed_assert_ends_an_op_and_spoils_nothing(kernels, capfd):
    x, then = np.array([[1], [5]], np.int32)
    with pytest.raises(tkc.KernelFault, match="an `assert` of `positive` failed"):
        kernels.count_down(x, then)
    kernels.positive(then)
    ctypes.CDLL(None).fflush(None)
    first, failure, last = capfd.readouterr().out.splitlines()
    assert (first, last) == ("pid (0, 0, 0) saw 1", "pid (0, 0, 0) saw 5")
    assert "kernels.tk:" in failure and "x must be positive" in failure
    assert then == 4


def test_threads_launch_at_once(kernels):
    def work(number):
        x = np.full((4, 128), number, np.float32)
        for step in range(30):
            kernels.axpy(x, x, out := np.empty_like(x), step)
            assert (out == number * (step + 1)).all() and (kernels.thrice(x) == 3 * number).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(8)))


def test_calls_leave_nothing_allocated(kernels, processor, calls, rng):
    x = whole_numbers(rng, 3, 100)
    kernels.thrice(x)
    calls.clear()
    for _ in range(5):
        kernels.thrice(x)
    assert calls["clSVMAlloc"] == calls["clSVMFree"]
    assert set(calls) == (set() if processor.shares_memory else {"clSVMAlloc", "clSVMFree"})


def test_an_entry_is_built_once_when_launched_and_then_comes_from_the_cache(
    manifest, calls, monkeypatch, tmp_path
):
    def programs_made():
        calls.clear()
        kernels, out = load(manifest), np.zeros((1, 1, 2), np.int32)
        kernels.places.plan(out, grid=2)
        assert not calls["clCreateProgramWithIL"] + calls["clCreateProgramWithBinary"]
        for _ in range(2):
            kernels.places(out := np.zeros_like(out), grid=2)
            assert out.tolist() == [[[0, 1]]]
        del kernels
        gc.collect()
        assert calls["clCreateKernel"] == calls["clReleaseKernel"] == calls["clReleaseProgram"] == 1
        return calls["clCreateProgramWithIL"], calls["clCreateProgramWithBinary"]

    gc.collect()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TKC_CACHE_MB", "16")
    assert programs_made() == (1, 0)
    assert programs_made() == (0, 1)
    monkeypatch.setattr("tkc.support.store.Store.get", lambda store, key: b"for another CPU")
    assert programs_made() == (1, 1)


def test_the_limits_of_a_device_are_named(manifest, processor, monkeypatch):
    x = np.ones((2, 64), np.float32)
    monkeypatch.setattr(processor, "most_threads", 32)
    with pytest.raises(tkc.DeviceError, match=r"`axpy` has 64 threads .* allows it 32; compile"):
        load(manifest).axpy(x, x, x, 1)
    assert (x == 1).all()


def test_a_device_with_too_little_local_memory_refuses(processor, write, tmp_path, monkeypatch):
    source = """
    kernel k(x: f32[32, 32]):
        grid(1)
        store(x[:, :], dot(load(x[:, :]), load(x[:, :])))
    """
    path = tkc.compile(write(source), target="spirv", out_dir=tmp_path)
    monkeypatch.setattr(processor, "shared_bytes", 1000)
    with pytest.raises(tkc.LaunchError, match=r"bytes of shared memory, but .* allows 1000"):
        load(path).k(np.ones((32, 32), np.float32))


@pytest.mark.parametrize(
    ("query", "answer", "lack"),
    [
        (Cl.DEVICE_IL_VERSION, b"\0", "takes no SPIR-V"),
        (Cl.DEVICE_SUB_GROUP_SIZES_INTEL, bytes([16, *[0] * 7]), "has no sub-groups of 32"),
        (Cl.DEVICE_SVM_CAPABILITIES, b"", "has no shared virtual memory"),
    ],
)
def test_a_device_that_will_not_do_says_why(processor, monkeypatch, query, answer, lack):
    ask = processors.Library.info
    monkeypatch.setattr(
        processors.Library, "info", lambda *args: answer if args[-1] == query else ask(*args)
    )
    with pytest.raises(tkc.DeviceError, match=rf"no usable OpenCL CPU .*{lack}.*the extra `intel`"):
        processors._best.__wrapped__("cpu")


def test_an_entry_that_the_driver_cannot_build_launches_nothing(manifest, processor, monkeypatch):
    monkeypatch.setitem(processor.library.functions, "clBuildProgram", lambda *_: -11)
    x = np.ones(1, np.int32)
    with pytest.raises(tkc.DeviceError, match=r"cannot build `positive`: .*BUILD_PROGRAM_FAILURE"):
        load(manifest).count_down(x, x)
    assert x == 1


def test_a_manifest_with_no_spirv_is_refused(manifest):
    with pytest.raises(tkc.ArtifactError, match="which is spirv; there is sm_90 cubin"):
        tkc.load(manifest, device="opencl:cpu", target=90)


def test_a_driver_that_the_system_has_registered_is_found(processor, tmp_path):
    """The CPU runtime stands for a GPU's driver, with an `.icd` file. It comes with a loader."""
    if not os.path.isabs(processor.library.name):
        pytest.skip("this CPU runtime is registered already")
    (tmp_path / "any.icd").write_text(processor.library.name)
    command = [sys.executable, "-m", "tkc", "where", "opencl"]
    system = {
        "OCL_ICD_VENDORS": tmp_path,
        "LD_LIBRARY_PATH": os.path.dirname(processor.library.name),
    }
    assert subprocess.check_output(command, env=os.environ | system) == b"libOpenCL.so.1\n"


def test_the_command_runs_and_times_a_kernel(manifest, capsys):
    arguments = ["x=ones:2x3", "--device", "opencl", "--time"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(manifest), "thrice", *arguments])
    *shown, time = capsys.readouterr().out.splitlines()
    assert "".join(shown).count("3.") == 6 and time.startswith("thrice: ") and time.endswith(" us")
