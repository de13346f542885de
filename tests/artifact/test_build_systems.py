"""The example projects build, and rebuild exactly when something that they read has changed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from artifact.c_harness import run

import tkc
from tkc.artifact.depfile import dependency_rules
from tkc.backends.nvidia.toolkit import find_ptxas

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Copy an example into a folder with an awkward name, and work there."""

    def project(name):
        folder = shutil.copytree(EXAMPLES / name, tmp_path / "my café")
        monkeypatch.chdir(folder)
        return folder

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in "MAKEFLAGS", "MAKELEVEL":  # the tests may themselves be run by Make
        monkeypatch.delenv(name, raising=False)
    return project


@pytest.fixture
def change_tkc(tmp_path, monkeypatch):
    """Install a copy of tkc, and give a function that edits it but keeps its version and times."""
    copy = shutil.copytree(Path(tkc.__file__).parent, tmp_path / "site/tkc")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent), prepend=os.pathsep)

    def change_tkc():
        with (path := copy / "artifact/c/runtime/types.h").open("a") as file:
            file.write("/* mended */\n")
        os.utime(path, (0, 0))

    return change_tkc


@pytest.fixture
def other_ptxas(write):
    script = f'[ "$1" = --version ] && echo V13.0.88 || exec "{find_ptxas(None).path}" "$@"'
    (path := write(f"#!/bin/sh\n{script}\n", "ptxas")).chmod(0o755)
    return path


def up_to_date(*words):
    status = subprocess.run(["make", "-q", *words]).returncode
    assert status in (0, 1)
    return status == 0


def assert_runs_or_says_why(program, expected):
    done = subprocess.run([program], capture_output=True, text=True)
    if done.returncode:
        assert done.returncode == 1 and "the NVIDIA driver is missing" in done.stderr
    else:
        assert expected in done.stdout


def test_make(project):
    project("make")
    assert run("make", "-j4").count("tkc compile") == 1
    assert_runs_or_says_why("build/scale", "2.5 5 7.5 10")
    assert up_to_date()
    assert not up_to_date("-W", "sizes.tk")
    assert not up_to_date("TKC_FLAGS_scale=--lineinfo")
    Path("build/scale.yaml").unlink()  # as a compile that was killed would leave it
    assert not up_to_date()


def test_make_follows_tkc_ptxas_and_a_source_that_moves(project, change_tkc, other_ptxas):
    project("make")
    run("make", "build/scale.c")
    change_tkc()
    run("make", "build/scale.c")
    assert "mended" in Path("build/scale.h").read_text()

    os.renames("scale.tk", "src/scale.tk")
    words = "build/scale.c", "TKC_SOURCES=src/scale.tk", f"TKC_PTXAS={other_ptxas}"
    assert subprocess.run(["make", *words], capture_output=True).returncode  # without its import
    os.rename("sizes.tk", "src/sizes.tk")
    run("make", *words)
    assert "ptxas: 13.0.88" in Path("build/scale.yaml").read_text() and up_to_date(*words)
    other_ptxas.write_text(other_ptxas.read_text().replace("13.0.88", "13.1.80"))
    os.utime(other_ptxas, (1, 1))
    assert not up_to_date(*words)


@pytest.mark.parametrize("character", ">&,='%")
def test_make_refuses_a_name_that_it_would_misread(project, character):
    project("make")
    os.rename("scale.tk", name := f"a{character}sizes.tk")
    done = subprocess.run(["make", f"TKC_SOURCES={name}"], capture_output=True, text=True)
    assert f"cannot have these characters: {character}." in done.stderr
    assert Path("sizes.tk").read_text() == "BLOCK = 1024\n"


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_cmake_follows_tkc_and_takes_a_ptxas(project, change_tkc, other_ptxas, generator):
    if generator == "Ninja" and not shutil.which("ninja"):
        pytest.skip("needs Ninja")
    project("make")
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfind_package(tkc REQUIRED)\n"
        "tkc_add_library(k SOURCES scale.tk PTXAS ../ptxas)\n"
    )
    run("cmake", "-B", "b", "-G", generator, f"-Dtkc_DIR={run('tkc', 'where', 'cmake').strip()}")
    run("cmake", "--build", "b")
    assert "ptxas: 13.0.88" in Path("b/k.tkc/scale.yaml").read_text()
    assert "Compiling" not in run("cmake", "--build", "b")
    change_tkc()
    assert "Building C" in run("cmake", "--build", "b")
    assert "mended" in Path("b/k.tkc/scale.h").read_text()


@pytest.fixture
def two_sources(project):
    project("make")
    Path("fill.tk").write_text(
        "kernel fill(x: f32[n], V: const = 1):\n    grid(n)\n    store(x[0], V)\n"
    )
    Path("main.c").write_text(
        '#include "both.h"\nint main(void) { return !both_fill(0, 0) || !*both_error(); }\n'
    )


def test_make_links_sources_into_one_library(two_sources):
    Path("Makefile").write_text(
        "TKC_SOURCES = scale.tk fill.tk\nTKC_LIBRARY = both\ninclude $(shell tkc where make)\n"
        "app: main.c $(TKC_HEADERS) $(TKC_OBJECTS)\n"
        "\t$(CC) $(TKC_CPPFLAGS) main.c $(TKC_OBJECTS) $(TKC_LDLIBS) -o $@\n"
    )
    run("make", "-j4")
    run("./app")
    assert up_to_date() and "both_multiply(" in Path("build/both.h").read_text()
    said = run("make", "build/both.c", "TKC_FLAGS_fill=-DV=2")
    assert said.count("tkc compile") == said.count("tkc link") == 1
    run("make", "build/both.c", "TKC_FLAGS_fill=-DV=2", "TKC_SOURCES=fill.tk")
    assert "both_multiply(" not in Path("build/both.h").read_text()


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_cmake_links_sources_into_one_library(two_sources, generator):
    if generator == "Ninja" and not shutil.which("ninja"):
        pytest.skip("needs Ninja")
    (lists := Path("CMakeLists.txt")).write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfind_package(tkc REQUIRED)\n"
        "tkc_add_library(k SOURCES scale.tk fill.tk C_LIBRARY both)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app k)\n"
    )
    run("cmake", "-B", "b", "-G", generator, f"-Dtkc_DIR={run('tkc', 'where', 'cmake').strip()}")
    run("cmake", "--build", "b")
    run("b/app")
    assert "both_multiply(" in Path("b/k.tkc/both.h").read_text()
    assert "Linking" not in run("cmake", "--build", "b")
    lists.write_text(lists.read_text().replace("scale.tk ", ""))
    run("cmake", "--build", "b")
    assert "both_multiply(" not in Path("b/k.tkc/both.h").read_text()


@pytest.mark.parametrize("tool", ["make", "Ninja"])
def test_one_library_holds_every_vendors_binaries(two_sources, tool):
    if tool == "Ninja" and not shutil.which("ninja"):
        pytest.skip("needs Ninja")
    if tool == "make":
        settings = "TKC_SOURCES=fill.tk", "TKC_LIBRARY=all", "TKC_FLAGS=--target 100a,gfx942,spirv"
        run("make", "-f", run("tkc", "where", "make").strip(), *settings, "build/all.c")
    else:
        Path("CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfind_package(tkc REQUIRED)\n"
            "tkc_add_library(k SOURCES fill.tk TARGETS gfx942 spirv SM 100a PTX C_LIBRARY all)\n"
        )
        run("cmake", "-B", "build", "-G", tool, f"-Dtkc_DIR={run('tkc', 'where', 'cmake').strip()}")
        run("cmake", "--build", "build")
        assert "Compiling" not in run("cmake", "--build", "build")
    (source,) = Path("build").rglob("all.c")
    images = re.findall(r'"(\w+) (?:cubin|module|code object)"', source.read_text())
    assert sorted(images) == ["gfx942", "sm_100a", "spirv"]


def test_cmake_knows_the_version(project):
    project("make")
    own = tkc.__version__
    found = ["", "0.1.3", own, f"{own} EXACT", f"0.1...{own}", "0.1...<99"]
    missed = [f"{own}.1", "99", "0.1.3 EXACT", f"0.1...<{own}", "0.1...0.1.3"]
    package = Path(tkc.__file__).parent / "share/cmake"
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(p NONE)"]
    for request in found + missed:
        lines.append(f'find_package(tkc {request} QUIET PATHS "{package}" NO_DEFAULT_PATH)')
        lines.append(f'message(STATUS "[{request}] ${{tkc_FOUND}} ${{tkc_VERSION}}")')
    Path("CMakeLists.txt").write_text("\n".join(lines))
    said = run("cmake", "-B", "b")
    assert [request for request in found + missed if f"[{request}] 1 {own}" in said] == found


def test_cmake(project):
    project("cmake")
    source = Path("rows.tk")
    source.write_text("from extra import UNUSED\n" + source.read_text())
    Path("extra.tk").write_text("UNUSED = 1\n")
    run("cmake", "-B", "build", f"-Dtkc_DIR={run('tkc', 'where', 'cmake').strip()}")
    assert run("cmake", "--build", "build", "--parallel", 2).count("Compiling kernels") == 2
    assert_runs_or_says_why("build/layers", "right from 8 threads in 2 contexts")
    assert "Compiling" not in run("cmake", "--build", "build")

    Path("extra.tk").write_text("UNUSED = = 2\n")
    done = subprocess.run(["cmake", "--build", "build"], capture_output=True, text=True)
    assert done.returncode and "extra.tk:1:" in done.stderr and "linear.tk" not in done.stdout


@pytest.mark.parametrize("name", ["a b", "é'\"", "#$(x)", "50%", "c:d", r"back\ slash"])
def test_make_reads_awkward_names_in_a_depfile(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    main, imported, output = Path("main.tk"), Path(f"{name}.tk"), Path("out")
    for path in main, imported, output:
        path.touch()
    Path("Makefile").write_bytes(b"out:\n\ttrue\n" + dependency_rules([output], [main, imported]))
    assert up_to_date() and not up_to_date("-W", imported)
    imported.unlink()
    assert not up_to_date()


def test_a_depfile_names_every_output_and_every_file_that_was_read(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ONE = 1\n", "lib/one.tk")
    write("variant k(num_warps=1)\n", "tuned.tk")
    write("from one import ONE\nkernel k(x: *f32):\n    store(x, sigmoid(ONE * 1.0))\n", "k.tk")
    tkc.compile(
        "k.tk", out_dir="o", include="lib", variants="tuned.tk", emit="ptx", depfile="d/k.d"
    )
    assert Path("d/k.d").read_text() == (
        "o/k.yaml o/k.sm_80.ptx: k.tk lib/one.tk tuned.tk\nk.tk:\nlib/one.tk:\ntuned.tk:\n"
    )


def test_a_name_that_make_cannot_quote_is_refused():
    with pytest.raises(tkc.ArtifactError, match="cannot quote ';'"):
        dependency_rules([Path("out")], [Path("a;b.tk")])
