"""`tkc compile`, `tkc.compile`, and how the command ends."""

import subprocess
import sys

import pytest
import yaml

import tkc
from tkc.support.errors import InternalError

SOURCE = """
kernel copy[T: (f16, f32)](x: T[n], out: T[n], BLOCK: const = 512):
    grid(cdiv(n, BLOCK))
    i = program_id(0) * BLOCK
    store(out[i : i + BLOCK], load(x[i : i + BLOCK]))

kernel clear(p: *i32):
    store(p, 0)
"""
WARNS = "kernel k(p: *i32):\n    store(p, -7 // 2)\n"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_success_is_quiet_and_writes_three_files(cli, write, tmp_path):
    write(SOURCE)
    assert cli("compile kernel.tk") == ""
    assert names(tmp_path) == ["kernel.sm_80.cubin", "kernel.sm_80.ptx", "kernel.tk", "kernel.yaml"]


def test_options_reach_the_manifest(cli, write, tmp_path):
    write(SOURCE)
    options = "--kernel copy -D T=f32 -D copy.BLOCK=1024 --num-warps 2 --fast-only --portable"
    cli(f"compile kernel.tk --sm 9.0,sm_86 --sm 90a --emit ptx -o a/b {options}")
    assert names(tmp_path / "a/b") == ["kernel.sm_86.ptx", "kernel.sm_90.ptx", "kernel.yaml"]
    kernels = yaml.safe_load((tmp_path / "a/b/kernel.yaml").read_text())["kernels"]
    assert list(kernels) == ["copy"]
    assert [
        (
            entry["target"],
            entry["generics"],
            entry["constants"],
            entry["block"],
        )
        for entry in kernels["copy"]["entries"]
    ] == [(f"sm_{sm}", {"T": "f32"}, {"BLOCK": 1024}, [64, 1, 1]) for sm in (86, 90)]


def test_python_and_the_command_give_the_same_bytes(cli, write, tmp_path):
    source = write(SOURCE)
    cli("compile kernel.tk -D BLOCK=128 --kernel copy -o one")
    manifest = tkc.compile(source, out_dir=tmp_path / "two", kernels="copy", defines={"BLOCK": 128})
    assert manifest.read_bytes() == (tmp_path / "one/kernel.yaml").read_bytes()


def test_several_files_and_an_import_path(cli, write, tmp_path):
    write("ZERO = 0\n", "lib/numbers.tk")
    for name in "a.tk", "b.tk":
        write("from numbers import ZERO\nkernel k(p: *i32):\n    store(p, ZERO)\n", name)
    cli("compile a.tk b.tk -I lib -o out --emit cubin")
    assert names(tmp_path / "out") == ["a.sm_80.cubin", "a.yaml", "b.sm_80.cubin", "b.yaml"]


def test_a_mistake_starts_with_its_place_and_writes_nothing(cli, write, tmp_path):
    write("kernel k(p: *i32):\n    store(p, missing)\n")
    assert cli("compile kernel.tk", status=1).startswith("kernel.tk:2:14: error: ")
    assert names(tmp_path) == ["kernel.tk"]


def test_warnings_are_reported_both_ways(cli, write, tmp_path):
    source = write(WARNS)
    said = cli("compile kernel.tk")
    assert said.startswith("kernel.tk:2:") and ": warning: " in said
    with pytest.warns(tkc.CompileWarning, match="kernel.tk:2:") as caught:
        tkc.compile(source, out_dir=tmp_path)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("compile absent.tk", 1, "absent.tk"),
        ("compile kernel.tk -D WIDTH=3", 1, "WIDTH"),
        ("compile kernel.tk --kernel other", 1, "other"),
        ("compile kernel.tk --kernel clear -o kernel.tk", 1, "it is not a folder"),
        ("compile", 2, "FILE"),
        ("compile kernel.tk --sm 75", 2, "75"),
        ("compile kernel.tk --num-warps 3", 2, "power of two"),
        ("compile kernel.tk --emit exe", 2, "`exe` is not one of"),
        ("compile kernel.tk -D BLOCK", 2, "NAME=VALUE"),
        ("compile kernel.tk other/kernel.tk", 2, "would both write `kernel.yaml`"),
        ("assemble", 2, "No such command"),
    ],
)
def test_exit_statuses(cli, write, line, status, words):
    write(SOURCE)
    assert words in cli(line, status)


@pytest.mark.parametrize("options", [{"sm": 75}, {"sm": []}, {"num_stages": 0}, {"emit": "exe"}])
def test_wrong_options_from_python(write, options):
    with pytest.raises(tkc.CompileError):
        tkc.compile(write(SOURCE), **options)


@pytest.mark.parametrize("error", [InternalError("a broken rule"), KeyError("a broken rule")])
def test_a_bug_asks_for_a_report(cli, monkeypatch, error):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr("tkc.driver.compile_files", fail)
    said = cli("compile kernel.tk", status=70)
    assert "a broken rule" in said and "please report" in said and "Traceback" not in said


def test_version_and_help(cli):
    done = subprocess.run([sys.executable, "-m", "tkc", "--version"], capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (0, f"tkc {tkc.__version__}\n")
    assert "--num-warps" in cli("compile -h")
