"""The C launcher on the stand-in for HIP, and beside CUDA's in one library."""

import ctypes
import shutil

import numpy as np
import pytest
from artifact.c_harness import (
    ARTIFACT_ERROR,
    DEVICE_ERROR,
    LAUNCH_ERROR,
    STRICT,
    Launcher,
    OpPlan,
    StandIn,
    Tensor,
    build_with_stand_in,
    run,
)

from tkc.artifact.c import c_files
from tkc.artifact.reader import read_artifact

X = np.arange(300, dtype=np.float32)
CUDA, HIP = 1, 2
Grid = ctypes.c_uint32 * 3


@pytest.fixture(scope="module")
def built(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    for name, data in c_files([read_artifact(manifest)], "k").items():
        (folder / name).write_bytes(data)
    return build_with_stand_in(folder / "k.c", '-DTKC_HIP_LIBRARY=getenv("STAND_IN_HIP")')


@pytest.fixture
def start(built, tmp_path, monkeypatch):
    """A new copy of the library, on a machine whose NVIDIA GPU is this one, if it has any."""

    def start(sm=None):
        library = shutil.copy(built, tmp_path)
        monkeypatch.setenv("STAND_IN", library if sm else "nowhere.so")
        launcher = Launcher(library, built.parents[1] / "k.h")
        cuda = StandIn(launcher.library, lambda symbol: [])
        cuda.state.sm = sm or 0
        return launcher, cuda

    return start


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_kernels_and_ops_run(install_hip, start, arch):
    machine, (k, _) = install_hip(arch), start()
    x, out = machine.on_gpu(X), machine.on_gpu(0 * X)
    assert k("scale", 705, x, out, 0.5, -3) == (0, "") and np.array_equal(out, X / 2 - 3)
    plan = OpPlan()
    assert k("total_plan", plan, x, Tensor()) == (0, "")
    workspace = machine.on_gpu(np.zeros(plan.workspace_bytes, np.uint8))
    assert k("total", 1, x, out[:1], workspace.ctypes.data) == (0, "") and out[0] == 2 * X.sum()
    assert machine.take_log() == ["launch 705", *["launch 0"] * 3]
    assert (machine.state.modules, k("unload"), machine.state.modules) == (1, (0, ""), 0)


def test_a_launch_goes_to_the_gpu_of_its_stream_or_else_of_its_thread(install_hip, start):
    machine, (k, _) = install_hip("gfx942", "gfx1100"), start()
    x = machine.on_gpu(X)
    for current, stream in (0, 0), (0, 712), (1, 0), (1, 702), (0, 1):
        machine.library.hipSetDevice(current)
        assert k("scale", stream, x, x, 1, 1) == (0, "") and machine.current_gpu == current
    assert [each.gpu for each in machine.launches] == [0, 1, 1, 0, 0]
    assert np.array_equal(x, X + 5) and machine.state.modules == 2
    assert k("scale", 0x99, x, x, 1, 1) == (DEVICE_ERROR, "0x99 is not a stream of HIP")


@pytest.mark.parametrize(("sm", "chosen"), [(90, CUDA), (75, HIP), (None, HIP)])
def test_it_takes_the_first_driver_with_a_gpu_for_an_image(install_hip, start, sm, chosen):
    machine, (k, cuda) = install_hip("gfx942"), start(sm)
    x = machine.on_gpu(X)
    assert k("scale", 0, x, x, 1, 1) == (0, "")
    assert (len(cuda.launches), len(machine.launches)) == (chosen == CUDA, chosen == HIP)
    told = ctypes.c_int32()
    assert k("driver", told) == (0, "") and told.value == chosen
    assert k("use", HIP, None) == k("scale", 0, x, x, 1, 1) == (0, "")
    assert len(machine.launches) == 1 + (chosen == HIP)


def test_failures_are_named(install_hip, start):
    machine, (k, _) = install_hip("gfx942", "gfx90a"), start()
    status, said = k("count", 710, Grid(1, 1, 1), 4096)
    assert status == ARTIFACT_ERROR and "on the Fake Instinct, which is gfx90a; there is" in said
    status, said = k("count", 0, Grid(2**31 - 1, 1, 1), 4096)
    assert status == LAUNCH_ERROR and "on gfx942, but is 2147483647" in said
    machine.state.launch_result = 719
    status, said = k("count", 0, Grid(1, 1, 1), 4096)
    assert status == DEVICE_ERROR and "`hipModuleLaunchKernel` failed with hipErrorStaged" in said


def test_with_no_gpu_each_driver_gives_its_reason(install_hip, start):
    install_hip()
    status, said = start()[0]("load")
    assert status == DEVICE_ERROR and "NVIDIA driver is missing" in said
    assert "no usable AMD GPU (`hipInit` failed" in said


def test_it_is_also_cpp(built):
    run("g++", "-std=c++17", *STRICT, "-fsyntax-only", "-x", "c++", built.parents[1] / "k.c")
