"""The cache saves the work that an edit leaves alone, and never changes the bytes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tkc
from tkc import driver
from tkc.backends.nvidia import toolkit
from tkc.backends.nvidia.backend import Nvidia
from tkc.cli import main
from tkc.driver import cache, variant
from tkc.support.store import Store

SOURCE = """
kernel first(x: f32[32], N: const = 1):
    grid(1)
    store(x[0:32], 0.0)

kernel second(x: f32[32], n: i32):
    grid(1)
    assert n > 0, "empty"
    store(x[0:32], load(x[0:32]) + 2)
"""
KEY, OTHER = "a" * 64, "a" * 63 + "b"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Turns on an empty cache, and lists its files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TKC_CACHE_MB")
    return lambda: sorted(tmp_path.glob("cache/tkc/builds/*/*"))


@pytest.fixture
def work(kept, write, tmp_path, monkeypatch):
    """Builds a source, and tells which kernels were compiled and whether `ptxas` ran."""
    done, schedule, link = [], variant.schedule, Nvidia.link

    def noting_schedule(chosen, *arguments, **options):
        done.append(chosen.kernel.name)
        return schedule(chosen, *arguments, **options)

    def noting_link(*arguments, **options):
        done.append("ptxas")
        return link(*arguments, **options)

    monkeypatch.setattr(variant, "schedule", noting_schedule)
    monkeypatch.setattr(Nvidia, "link", noting_link)

    def work(source, **options):
        options = {"emit": ["ir", "llvm", "ptx", "cubin"], "fast_only": True, **options}
        cold = tkc.compile(write(source), out_dir=tmp_path / "cold", cache=False, **options)
        done.clear()
        warm = tkc.compile(write(source), out_dir=tmp_path / "warm", **options)
        assert contents(warm.parent) == contents(cold.parent)
        return " ".join(done)

    return work


@pytest.mark.parametrize(
    ("options", "after_a_shift"),
    [({}, ""), ({"lineinfo": True}, "second ptxas"), ({"debug": True}, "second ptxas")],
)
def test_only_what_an_edit_changes_is_compiled(work, options, after_a_shift):
    assert work(SOURCE, **options) == "first second ptxas"
    assert work(SOURCE, **options) == ""
    assert work(SOURCE.replace("0.0", "-0.0"), **options) == "first ptxas"
    assert work(SOURCE.replace("kernel second", "\nkernel second"), **options) == after_a_shift


def test_a_reused_variant_gets_its_new_symbols(work):
    source = SOURCE.replace("N: const", "n: i32, N: const").replace("0.0", "N")
    work(source)
    assert work(source + "variant first(N=2) if n > 4\n") == "first ptxas"


def test_a_helper_in_another_file_counts(work, write):
    source = "from helpers import value\n" + SOURCE.replace("0.0", "value()")
    write("def value():\n    return 1\n", "helpers.tk")
    work(source)
    write("def value():\n    return 2\n", "helpers.tk")
    assert work(source) == "first ptxas"


def test_options_count(work):
    work(SOURCE, sm=90)
    for options in {"sm": 86}, {"num_warps": 1}, {"fast_only": False}, {"portable": True}:
        assert work(SOURCE, **{"sm": 90, **options}).startswith("first second")


def test_the_tools_count(work, tmp_path, monkeypatch):
    ptxas = tmp_path / "ptxas"
    for flags in "", "-O0":  # the same path and the same version
        ptxas.write_text(f'#!/bin/sh\nexec {toolkit.find_ptxas(None).path} {flags} "$@"\n')
        ptxas.chmod(0o755)
        assert work(SOURCE, ptxas=ptxas).endswith("ptxas")
    monkeypatch.setattr("llvmlite.__version__", "0.0")
    assert work(SOURCE, ptxas=ptxas) == "first second ptxas"


def test_the_compilers_own_code_counts(work, kept, tmp_path, monkeypatch):
    (package := tmp_path / "package").mkdir()
    monkeypatch.setattr(cache, "_PACKAGE", package)
    monkeypatch.setattr(cache, "__file__", str(package / "module.py"))
    for text in "a = 1", "a = 2":
        (module := package / "module.py").write_text(text)
        monkeypatch.setattr("tkc.version.LOADED_AT", module.stat().st_ctime + 1)
        assert work(SOURCE) == "first second ptxas"
    assert work(SOURCE) == ""
    # As if it had changed under the running program.
    monkeypatch.setattr("tkc.version.LOADED_AT", module.stat().st_ctime - 1)
    before = kept()
    assert work(SOURCE.replace("0.0", "1.0")) == "first second ptxas" and kept() == before


def test_a_damaged_or_unusable_cache_only_costs_time(work, kept, tmp_path):
    work(SOURCE)
    for path in kept():
        path.write_bytes(path.read_bytes()[:-1])
    assert work(SOURCE) == "first second ptxas"
    assert work(SOURCE) == ""
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("not a folder")
    assert work(SOURCE) == "first second ptxas"


def test_what_is_not_kept(work, kept, monkeypatch):
    work(SOURCE, kernels="first")
    with ThreadPoolExecutor(1) as elsewhere:
        work(SOURCE, executor=elsewhere)
    monkeypatch.setenv("TKC_CACHE_MB", "0")
    work(SOURCE)
    assert not kept()
    monkeypatch.setenv("TKC_CACHE_MB", "1G")
    with pytest.raises(tkc.CompileError, match="`TKC_CACHE_MB` must be a whole number"):
        work(SOURCE)


def test_processes_share_results(kept, write, tmp_path):
    """Whatever their folders, their seeds for hashing and their numbers of workers."""

    def build(name, *flags):
        folder = write(SOURCE, f"{name}/k.tk").parent
        command = [sys.executable, "-m", "tkc", "compile", folder / "k.tk", "-o", folder, *flags]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": name})
        return contents(folder), {path: path.stat().st_ino for path in kept()}

    plain, files = build("1", "--no-cache")
    assert not files
    made, files = build("2", "-j2")
    assert made == plain and len(files) == 3
    assert build("3") == (plain, files)


def test_of_several_files_only_those_whose_inputs_changed_are_translated(
    kept, write, tmp_path, monkeypatch, capsys
):
    kernel = "kernel k(x: f32[32], N: const = 1):\n    grid(1)\n    store(x[0:32], N + VALUE)\n"
    files = write(f"VALUE = 1\n{kernel}", "a.tk"), write(f"from h import VALUE\n{kernel}", "b.tk")
    helper, lines = write("VALUE = 2", "far/h.tk"), write("variant k(N=2)", "lines.tk")
    translated, translate = [], driver.translate_file
    monkeypatch.setattr(
        driver, "translate_file", lambda x, *rest: translated.append(x.stem) or translate(x, *rest)
    )

    def build(*flags):
        results = []
        for mode in "--no-cache", "--cache":
            translated.clear()
            words = [*files, "-I", helper.parent, "--variants", lines, "--fast-only", mode, *flags]
            with pytest.raises(SystemExit, match="0"):
                main(["compile", *map(str, words), "-o", str(tmp_path / mode)])
            results.append((contents(tmp_path / mode), capsys.readouterr()))
        assert results[0] == results[1]
        return "".join(translated)

    assert (build(), build(), build("--sm", "90")) == ("ab", "", "ab")
    helper.write_text("VALUE = 3")
    assert build() == "b"
    write("VALUE = 4", "h.tk")  # which hides the other
    assert build() == "b"
    lines.write_text("variant k(N=3)\nvariant absent()")  # with a warning, which is said again
    assert (build(), build()) == ("ab", "")
    write(f"VALUE = 1\n{kernel}    static_print(N)\n", "a.tk")
    assert (build(), build()) == ("a", "a")


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:40] + bytes([data[40] ^ 1]) + data[41:])


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
        lambda path: shutil.copy(path.with_name(OTHER[1:]), path),
        lambda path: (path.unlink(), path.mkdir()),
        lambda path: (path.unlink(), os.mkfifo(path, 0o600)),
    ],
)
def test_a_file_that_is_not_as_written_is_a_miss(kept, tmp_path, damage):
    store = Store(tmp_path / "cache/tkc/builds", 10**6)
    store.put(KEY, "one")
    store.put(OTHER, "other")
    assert store.get(KEY) == "one"
    damage(kept()[0])
    assert store.get(KEY) is None
    store.put(KEY, "one")
    assert store.get(OTHER) == "other"


def test_a_full_disk_leaves_nothing_behind(kept, tmp_path):
    script = f"""if True:
        import os, pathlib, resource, sys, tkc.support.store
        store = tkc.support.store.Store(pathlib.Path(sys.argv[1]), 10**6)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        store.put("{KEY}", os.urandom(1000))
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "cache/tkc/builds"], check=True)
    assert not kept()


def test_the_least_recently_used_go_first(kept, tmp_path):
    store = Store(tmp_path / "cache/tkc/builds", 16 * 3 * 4096)  # three files to a subfolder
    for age, key in enumerate(["a1", "a2", "a3"]):
        store.put(key, key)
        os.utime(kept()[-1], (age, age))
    assert store.get("a1") == "a1"
    store.put("a4", "a4")
    store.put("a5", os.urandom(3 * 4096))  # it would never fit, so it displaces nothing
    assert [path.name for path in kept()] == ["1", "3", "4"]


def test_writers_and_readers_at_once_stay_right_and_within_the_bound(kept, tmp_path):
    limit = 16 * 2 * 4096

    def use(seed):
        store = Store(Path(tmp_path, "cache/tkc/builds"), limit)
        for n in range(100):
            key = f"a{(n + seed) % 5}"
            store.put(key, key * 100)
            assert store.get(key) in (None, key * 100)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(use, range(4)))
    assert len(kept()) <= 2
