"""Several targets in one manifest, the same bytes from any folder, and outputs that stay usable."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tkc
from tkc.artifact.images import best_image, images
from tkc.artifact.reader import read_artifact
from tkc.cli import main

SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
PRODUCT = """
kernel product(a: f16[64, K], b: f16[K, 64], c: f32[64, 64], BK: const = 64):
    \"""c = a @ b.\"""
    grid(1)
    acc = zeros((64, 64), f32)
    for k in range(0, K, BK):
        acc = dot(load(a[:64, k : k + BK]), load(b[k : k + BK, :64]), acc)
    store(c[:64, :64], acc)
"""
FILL = "kernel fill(x: *f32, VALUE: const = 1):\n    grid(1)\n    store(x, VALUE)\n"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    source = tmp_path_factory.mktemp("targets") / "product.tk"
    source.write_text(PRODUCT)
    return tkc.compile(source, sm=SHARED_KIB, out_dir=source.parent, fast_only=True)


def chosen(manifest, sm):
    return best_image(images(read_artifact(manifest)), f"sm_{sm}", 227 * 1024, driver=12090)


@pytest.mark.parametrize("target", SHARED_KIB)
def test_each_target_is_chosen_for_its_gpu_and_is_right(manifest, target, rng):
    assert chosen(manifest, target).file == f"product.sm_{target}.cubin"
    a, b = rng.integers(-2, 3, (2, 64, 64)).astype(np.float16)
    tkc.load(manifest, device="sim", sm=target).product(a, b, c := np.zeros((64, 64), np.float32))
    assert np.array_equal(c, a @ b)


def test_other_gpus_get_a_compatible_cubin_or_portable_ptx(manifest):
    assert [chosen(manifest, sm).file for sm in (87, 91, 103, 110, 130)] == [
        f"product.sm_{file}" for file in ("86.ptx", "89.ptx", "100.cubin", "100.ptx", "120.ptx")
    ]
    assert chosen(manifest, 75) is None


def test_portable_code_for_hopper_runs_on_later_gpus(manifest, tmp_path):
    source = manifest.with_suffix(".tk")
    portable = tkc.compile(source, sm=90, out_dir=tmp_path, fast_only=True, portable=True)
    assert chosen(portable, 120).file == "product.sm_90.ptx"
    assert "wgmma" not in (tmp_path / "product.sm_90.ptx").read_text()
    assert "wgmma" in manifest.with_name("product.sm_90.ptx").read_text()


@pytest.mark.parametrize("target", SHARED_KIB)
def test_each_target_has_its_own_limit_on_shared_memory(manifest, target, tmp_path):
    options = {"sm": target, "out_dir": tmp_path, "num_stages": 9, "defines": {"BK": 128}}
    with pytest.raises(tkc.CompileError, match=f"sm_{target} is {SHARED_KIB[target] * 1024}"):
        tkc.compile(manifest.with_suffix(".tk"), **options)


def test_inspect_lists_signatures_and_entries_and_verifies_hashes(manifest, tmp_path, capsys):
    def inspect(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["inspect", *map(str, words)])
        assert stop.value.code == status
        return " ".join("".join(capsys.readouterr()).split())

    said, entry = inspect(manifest), read_artifact(manifest).manifest.kernels[0].entries[0]
    assert "product(a: f16[64, K], b: f16[K, 64], c: f32[64, 64]) c = a @ b. writes: c" in said
    assert (
        f"product_0 sm_80 BK=64 128 {entry.num_stages} {entry.registers} 0 {entry.shared_bytes}"
        in said
    )
    assert "sm_90a product.sm_90.cubin" in said
    assert "a.ptr % 16 == 0" not in said and "a.ptr % 16 == 0" in inspect(manifest, "--guards")
    (tmp_path / manifest.name).write_bytes(manifest.read_bytes())
    (tmp_path / "product.sm_80.cubin").write_text("edited")
    assert "sm_80.cubin` does not match its hash" in inspect(tmp_path / manifest.name, status=1)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_bytes_do_not_depend_on_the_folder_or_the_process(write, tmp_path):
    outputs = []
    for seed, home in enumerate(["one", "d'autres choses/é"]):
        write("def twice(x):\n    return x + x\n", f"{home}/lib/helpers.tk")
        body = "    assert n > 0\n    store(x, twice(load(x)))\n"
        source = write(
            f"from helpers import twice\nkernel k(x: *f32, n: i32):\n{body}", f"{home}/k.tk"
        )
        os.utime(source, (seed, seed))
        paths = [source, "-I", source.parent / "lib"] if seed else ["k.tk", "-I", "lib"]
        options = "--sm 80,90 --emit ir,llvm,ptx,cubin,c --lineinfo --debug -o out"
        command = [sys.executable, "-m", "tkc", "compile", *paths, *options.split()]
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        subprocess.run(command, cwd=source.parent, env=environment, check=True)
        outputs.append(contents(source.parent / "out"))
    assert len(outputs[0]) == 11 and outputs[0] == outputs[1]


def test_an_output_that_cannot_be_written_leaves_the_previous_build(write, tmp_path):
    source, out = write(FILL), tmp_path / "out"
    tkc.compile(source, out_dir=out)
    before = contents(out)
    (out / "kernel.c").mkdir()
    with pytest.raises(tkc.ArtifactError, match=r"kernel\.c`: it is not a regular file"):
        tkc.compile(source, out_dir=out, emit=["cubin", "c"], defines={"VALUE": 2})
    with pytest.raises(tkc.ArtifactError, match=r"k\.d`: Not a directory"):
        tkc.compile(source, out_dir=out, depfile=source / "in" / "k.d", defines={"VALUE": 2})
    assert contents(out) == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_named(write, tmp_path):
    (out := tmp_path / "out").mkdir(mode=0o500)
    with pytest.raises(tkc.ArtifactError, match="Permission denied"):
        tkc.compile(write(FILL), out_dir=out)


KILLED = """
import os, pathlib, signal, sys, tkc
rename = pathlib.Path.replace
def die_at_the_manifest(draft, path):
    if path.suffix == ".yaml":
        os.kill(os.getpid(), signal.SIGKILL)
    rename(draft, path)
pathlib.Path.replace = die_at_the_manifest
tkc.compile(sys.argv[1], defines={"VALUE": 2})
"""


def test_a_compile_that_is_killed_never_loads_wrongly(write, tmp_path):
    manifest = tkc.compile(source := write(FILL), out_dir=tmp_path)
    done = subprocess.run([sys.executable, "-c", KILLED, source], cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL
    with pytest.raises(tkc.ArtifactError, match="from another build"):
        tkc.load(manifest, device="sim")


def test_an_artifact_runs_without_lark_and_llvmlite(write, tmp_path):
    program = (
        "import sys; sys.modules['lark'] = sys.modules['llvmlite'] = None; import numpy, tkc;"
        "tkc.load(sys.argv[1], device='sim').fill(x := numpy.zeros(1, 'f4')); assert x[0] == 1"
    )
    manifest = tkc.compile(write(FILL), out_dir=tmp_path)
    subprocess.run([sys.executable, "-c", program, manifest], check=True)


@pytest.mark.parametrize("what", ["make", "cmake", "schema"])
def test_where_prints_a_path_that_exists(what, capsys):
    with pytest.raises(SystemExit):
        main(["where", what])
    path = Path(capsys.readouterr().out.strip())
    assert path.is_absolute() and path.exists()


def test_the_schema_needs_no_cache(tmp_path, monkeypatch, capsys):
    (tmp_path / "cache").write_text("not a folder")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(SystemExit):
        main(["where", "schema"])
    assert '"title": "tkc manifest, format 2"' in Path(capsys.readouterr().out.strip()).read_text()
