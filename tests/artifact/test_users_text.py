"""Whatever compiles must load, and its C must build, whatever its names and its text are."""

import os

import pytest
from artifact.c_harness import STRICT, run

import tkc
from tkc.artifact.reader import read_artifact

HEADERS = "complex errno math pthread stdatomic stdio stdlib string sys/stat time"
INCLUDES = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
TEXTS = ["a\0b", "\xa0a", "a\x85b\u2028c", "a\rb", "\ufeff\uffff", "9" * 500, "2020-13-45", "null"]


def kernel(name="k", parameters="", doc="Text."):
    return f"kernel {name}(x: *f32, {parameters}):\n    {doc!r}\n    grid(1)\n    store(x, 1.0)\n"


def build_c(manifest, program, write):
    files = write(program, "main.c"), manifest.with_suffix(".c")
    flags = *STRICT, "-pedantic", "-D_GNU_SOURCE", "-fsyntax-only", "-I", manifest.parent
    run("gcc", *flags, *files)
    run("g++", *flags, "-x", "c++", *files)


def test_text_comes_back_as_it_was_written(write, tmp_path):
    kernels = (kernel(f"k{n}", f"S: const = {x!r}", f".{x}") for n, x in enumerate(TEXTS))
    manifest = tkc.compile(write("".join(kernels)), out_dir=tmp_path, emit="c")
    found = read_artifact(manifest).manifest.kernels
    assert [(k.doc[1:], k.entries[0].constants["S"]) for k in found] == [(x, x) for x in TEXTS]
    build_c(manifest, '#include "kernel.h"\n', write)


@pytest.mark.parametrize("stem", ["\xa0a", "\x85", "a\u202eb", "a\nb"])
def test_a_file_may_have_any_name(write, tmp_path, stem):
    manifest = tkc.compile(write(kernel(), f"{stem}.tk"), out_dir=tmp_path, emit=["c", "ptx"])
    assert read_artifact(manifest).manifest.source.file == f"{stem}.tk"
    run("gcc", *STRICT, "-fsyntax-only", manifest.with_suffix(".c"))


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("k.tk", kernel(doc="\ud800"), r"k\.tk:2:5: .* U\+D800"),
        ("k.tk", kernel(parameters="\xb5: i32, \u03bc: i32"), "k.tk:1:19: .* cannot name"),
        ("k.tk", kernel(parameters=f"S: const = {'(' * 9}1{',)' * 9}"), "would not load"),
        ("k.tk", kernel(name="k[S: (nan, 1.0)]"), "would not load"),
        (os.fsdecode(b"caf\xe9.tk"), kernel(), "is not UTF-8"),
    ],
    ids=["surrogate", "micro", "nesting", "nan", "latin-1"],
)
def test_what_could_not_load_does_not_compile(write, tmp_path, name, source, words):
    with pytest.raises(tkc.CompileError, match=words):
        tkc.compile(write(source, name), out_dir=tmp_path / "out", emit="c")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("stem", ["math", "stdint", "string", "features"])
def test_a_header_does_not_hide_the_systems(write, tmp_path, stem):
    manifest = tkc.compile(write(kernel(), f"{stem}.tk"), out_dir=tmp_path / "out", emit="c")
    use = f"double f(float *x, char *s) {{ return sqrt(strlen(s)) + {stem}_k(NULL, x); }}\n"
    build_c(manifest, f'{INCLUDES}#include "{stem}.h"\n{use}', write)


def test_a_parameter_may_have_the_name_of_a_macro(write, tmp_path):
    names = "M_PI M_PIf N EINVAL BUFSIZ I st_mtime errno L_tmpnam __FILE__ __linux_ _GNU_SOURCE"
    source = write(kernel(parameters=", ".join(f"{name}: i32" for name in names.split())))
    manifest = tkc.compile(source, out_dir=tmp_path, emit="c")
    build_c(manifest, f'{INCLUDES}#define N 8\n#include "kernel.h"\n', write)


@pytest.mark.parametrize(
    ("stem", "functions"),
    [
        ("M", {"PI": "M_PI_", "x": "M_x"}),
        ("GEMM", {"NT": "GEMM_NT"}),
        ("pthread", {"create": "pthread_create_"}),
        ("atomic", {"exchange": "atomic_exchange_", "histogram": "atomic_histogram"}),
        ("aligned", {"alloc": "aligned_alloc_"}),
        ("tkc", {"file": "tkc_file_", "table0": "tkc_table0_"}),
    ],
)
def test_a_function_gains_a_mark_only_if_its_name_is_in_use(write, tmp_path, stem, functions):
    source = write("".join(map(kernel, functions)), f"{stem}.tk")
    manifest = tkc.compile(source, out_dir=tmp_path / "out", emit="c")
    calls = " + ".join(f"{function}(NULL, x)" for function in functions.values())
    use = f"int f(float *x) {{ return {calls}; }}\n"
    build_c(manifest, f'{INCLUDES}#include "{stem}.h"\n{use}', write)
