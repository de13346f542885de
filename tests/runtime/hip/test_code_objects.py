"""Real code objects through both launchers, beside other vendors' binaries in one artifact."""

import os

import numpy as np
import pytest
import yaml
from artifact.c_harness import Launcher, StandIn, build_with_stand_in

import tkc
from tkc.artifact.reader import read_artifact
from tkc.artifact.schema import manifest_schema
from tkc.devices import first_present
from tkc.runtime.opencl.processors import open_processor

CUDA, HIP, OPENCL = 1, 2, 3
ARCHS = "gfx942", "gfx1100"
X = np.arange(300, dtype=np.float32)
SOURCE = """
kernel scale(x: f32[n], out: f32[n], shift: i8, factor: f16):
    grid(cdiv(n, 256))
    i = program_id(0) * 256
    store(out[i : i + 256], load(x[i : i + 256]) * factor + shift)
"""


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    (source := tmp_path_factory.mktemp("real") / "k.tk").write_text(SOURCE)
    return tkc.compile(source, target=["spirv", *ARCHS], sm=90, out_dir=source.parent)


@pytest.fixture(scope="module")
def linked(manifest):
    return tkc.link(manifest, name="k", out_dir=manifest.parent)


@pytest.fixture
def c(linked, monkeypatch):
    paths = (f'-DTKC_{name}_LIBRARY=getenv("STAND_IN_{name}")' for name in ("HIP", "OPENCL"))
    monkeypatch.setenv("STAND_IN", str(library := build_with_stand_in(linked, *paths)))
    return Launcher(library, linked.with_suffix(".h"))


def test_the_schema_admits_every_vendor(manifest):
    jsonschema = pytest.importorskip("jsonschema")
    jsonschema.validate(yaml.safe_load(manifest.read_text()), manifest_schema())


def test_one_library_gives_each_driver_its_own_binary(install_hip, manifest, c, monkeypatch):
    if not first_present(["opencl:cpu"]):
        pytest.skip("needs the extra `intel`")
    monkeypatch.setenv("STAND_IN_OPENCL", open_processor("cpu").library.name)
    machine, cuda = install_hip("gfx1100"), StandIn(c.library, lambda symbol: [])
    codes, out = [], 0 * X
    machine.execute = lambda code, *_: codes.append(code)
    for driver in CUDA, HIP, OPENCL:
        assert not out.any()
        assert c("use", driver, None) == c("scale", None, X, out, -3, 0.5) == (0, "")
    assert codes == [read_artifact(manifest).files["k.gfx1100.hsaco"]] and len(cuda.launches) == 1
    assert np.array_equal(out, X / 2 - 3)


@pytest.mark.skipif("TINYGRAD" not in os.environ, reason="needs the emulator")
@pytest.mark.parametrize("arch", ARCHS)
def test_the_emulator_runs_what_the_launchers_pass(install_hip, manifest, c, arch):
    from backends.amd.emulator import Emulator

    def execute(code, entry, grid, values):
        Emulator(arch, code, mended=False).dispatch(entry.symbol, grid, values)

    machine = install_hip(arch)
    machine.execute, out = execute, machine.on_gpu(0 * X)
    tkc.load(manifest, device="hip").scale(X, from_python := 0 * X, -3, 0.5)
    assert c("use", HIP, None) == c("scale", None, machine.on_gpu(X), out, -3, 0.5) == (0, "")
    assert np.array_equal(from_python, X / 2 - 3) and np.array_equal(out, from_python)
