"""Targets by name, from the options to the launchers."""

import ctypes
import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from artifact.c_harness import Launcher, StandIn, build_with_stand_in, run
from runtime.stand_ins import FakeDriver

import tkc
from tkc.artifact.reader import read_artifact
from tkc.runtime.driver import CudaDriver

SOURCE = """
kernel tell(out: i32[3]):
    grid(1)
    store(out[0], SM)
    store(out[1], TARGET in ("sm_100a", "gfx942"))
    store(out[2], TARGET == "spirv")
"""


@pytest.fixture(autouse=True)
def source(write):
    return write(SOURCE, "k.tk")


def targets_of(manifest):
    return [binary.target for binary in read_artifact(Path(manifest)).manifest.binaries]


def told(kernels):
    kernels.tell(out := np.full(3, -1, np.int32))
    return out.tolist()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "sm_80"),
        ({"target": "sm_86"}, "sm_86"),
        ({"target": ["SM_90", "9.0", "90a"], "sm": 86}, "sm_86 sm_90"),
        ({"sm": ["103a", "10.0a", 100, "120a"]}, "sm_100 sm_100a sm_103a sm_120"),
    ],
)
def test_each_spelling_names_its_target_and_the_default_joins_none(cli, source, options, wanted):
    assert targets_of(tkc.compile(source, emit=(), **options)) == wanted.split()
    lists = {name: ",".join(map(str, np.atleast_1d(value))) for name, value in options.items()}
    cli(f"compile k.tk --emit ir -o cli {' '.join(f'--{x} {y}' for x, y in lists.items())}")
    assert targets_of("cli/k.yaml") == wanted.split()


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("compile k.tk --target gfx90a", 2, "unknown target `gfx90a`; tkc has sm_80, "),
        ("compile k.tk --sm 103", 2, "sm_103a"),
        ("compile k.tk --sm 100a --portable", 1, "`sm_100a` runs on one GPU alone"),
        ("run k.tk --target sm_80 --sm 90", 2, "takes one target"),
        ("run k.tk --target spirv --device sim", 1, "name one of NVIDIA's targets"),
    ],
)
def test_a_wrong_target_is_named(cli, line, status, said):
    assert said in cli(line, status)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setattr(importlib.import_module("tkc.backends.amd"), "NEEDS", ("no_such_tool",))
    assert "`gfx942` needs tkc's extra `amd`" in cli("compile k.tk --target 80,gfx942", 1)
    assert list(Path().iterdir()) == [Path("k.tk")]


@pytest.mark.parametrize(
    ("target", "wanted"),
    [(100, [100, 0, 0]), ("100a", [100, 1, 0]), ("gfx942", [0, 1, 0]), ("spirv", [0, 0, 1])],
)
def test_the_source_knows_its_target(source, target, wanted):
    assert told(tkc.interpret(source, target=target)) == wanted


def test_a_source_may_have_its_own_name_target(write):
    text = "kernel k(x: i32[TARGET]):\n    grid(1)\n    store(x[0], TARGET)\n"
    tkc.interpret(write(text)).k(x := np.zeros(5, np.int32))
    assert x[0] == 5


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ('inline_asm_elementwise("mov.u32 $0, $1;", "=r,r", 1, i32, True, 1)', "is PTX, which"),
        ("cluster_sum(1)", "which has no clusters"),
    ],
)
def test_what_only_nvidia_has_is_a_located_error_unless_sm_keeps_it_out(write, statement, said):
    text = "kernel k(p: *i32):\n    grid(2)\n    options(cluster=2)\n    store(p, {})\n"
    with pytest.raises(tkc.CompileError, match=rf"kernel.tk:4:\d+: error: .*{said}"):
        tkc.check(write(text.format(statement)), target="gfx942")
    tkc.check(write(text.format(f"{statement} if SM >= 90 else 0")), target="gfx942")


def test_both_launchers_take_an_image_with_a_on_just_its_gpu(source, tmp_path, monkeypatch):
    options = {"sm": [100, "100a", "103a"], "emit": ["ptx", "cubin", "c"], "out_dir": tmp_path}
    artifact = read_artifact(manifest := tkc.compile(source, **options))
    built = build_with_stand_in(manifest.with_suffix(".c"))
    for sm, file in {
        100: "100a.cubin",
        103: "103a.cubin",
        107: "100.cubin",
        120: "100.ptx",
    }.items():
        wanted, loaded = artifact.files[f"k.sm_{file}"], []
        fake = FakeDriver([sm], version=13000)
        fake.cuModuleLoadData = lambda image, loaded=loaded: (loaded.append(image), (0,))
        monkeypatch.setattr("tkc.runtime.driver.open_driver", lambda fake=fake: CudaDriver(fake))
        fake.sizes = [8]
        told(tkc.load(manifest))
        assert loaded == [wanted + b"\0"]

        monkeypatch.setenv("STAND_IN", str(library := shutil.copy(built, tmp_path / f"{sm}.so")))
        launcher = Launcher(library, manifest.with_suffix(".h"))
        state = StandIn(launcher.library, lambda symbol: []).state
        state.sm, state.version = sm, 13000
        assert launcher("tell", None, np.zeros(3, np.int32)) == (0, "")
        address = ctypes.c_void_p.from_buffer(state, type(state).image.offset).value
        assert ctypes.string_at(address, len(wanted)) == wanted
    assert told(tkc.load(manifest, device="sim", target="100a")) == [100, 1, 0]


def test_one_manifest_holds_every_vendors_images_and_may_be_made_again(cli):
    line = "compile k.tk --target spirv,gfx942,80 --emit ir,llvm,ptx,cubin,spv,hsaco"
    cli(line)
    together = {path.name: path.read_bytes() for path in Path().glob("k.*.*")}
    cli(line)
    assert targets_of("k.yaml") == ["sm_80", "spirv", "gfx942"]
    assert all(f"k.{x}" in cli("inspect k.yaml") for x in ("spirv.spv", "gfx942.hsaco"))
    assert told(tkc.load("k.yaml", device="sim")) == [80, 0, 0]
    for target in "sm_80", "spirv", "gfx942":
        cli(f"compile k.tk --target {target} -o alone")
    alone = {path.name: path.read_bytes() for path in Path("alone").glob("k.*.*")}
    assert len(alone) == 4 and alone.items() <= together.items()


def test_linking_needs_each_targets_binary(cli):
    cli("compile k.tk --target 80,gfx942 --emit cubin")
    assert "compile it with `--emit hsaco`" in cli("link k.yaml --name both", 1)


ONLY_NVIDIA = """
import json, sys, numpy, tkc
kernels = tkc.load(tkc.compile("k.tk", sm=[80, 90], emit=["ptx", "c"]), device="sim")
kernels.tell(numpy.zeros(3, numpy.int32))
try:
    tkc.load("k.yaml")
except tkc.DeviceError:
    pass
print(json.dumps(list(sys.modules)))
"""


def test_a_user_of_nvidia_alone_imports_nothing_of_another_vendors(cli):
    modules = json.loads(run(sys.executable, "-c", ONLY_NVIDIA))
    words = "amd", "intel", "hip", "opencl", "spirv", "ziglang", "amdgcn"
    assert "tkc.backends.nvidia" in modules
    assert [x for x in modules if set(words) & set(x.replace("_", ".").split("."))] == []
