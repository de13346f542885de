"""`tkc import` reports mistakes, and destroys no file."""

import resource

import pytest

import tkc
from tkc.cli import main
from tkc.tools.fmt import format_source

PRELUDE = "import triton\nimport triton.language as tl\n"
KERNEL = "@triton.jit\ndef k(p):\n    tl.store(p, 1.0)\n"


@pytest.fixture
def run(tmp_path, capsys):
    """The exit status, and what was said."""

    def run(source, *flags, out="ops.tk"):
        (tmp_path / "ops.py").write_text(PRELUDE + source)
        with pytest.raises(SystemExit) as stop:
            main(["import", str(tmp_path / "ops.py"), "-o", str(tmp_path / out), *flags])
        return stop.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("source", "flags", "message", "is_written"),
    [
        (KERNEL + "@triton.jit\ndef bad(p): tl.nonsense(p)", [], "ops.py:7:13: error:", True),
        (KERNEL, ["-n", "kk"], "no `@triton.jit` function `kk`", False),
        (KERNEL + KERNEL.replace("k(", "j(", 1), ["-s", "i32"], "with `--kernel-name`", False),
        ("def (", [], "ops.py:3:5: error: this is not Python", False),
        ("", [], "has no Triton kernel", False),
    ],
)
def test_mistakes_are_reported(run, tmp_path, source, flags, message, is_written):
    status, said = run(source, *flags)
    assert status == 1 and message in said
    assert (tmp_path / "ops.tk").exists() == is_written


def test_the_output_is_formatted(run, tmp_path):
    names = ", ".join(f"pointer_number_{n}" for n in range(12))
    source = f"@triton.jit\ndef k({names}):\n  tl.store( pointer_number_0,\n 1+2 )#why\n"
    assert not run(source)[0]
    text = (tmp_path / "ops.tk").read_text()
    assert "    store(pointer_number_0, 1 + 2)  # why\n" in text
    assert format_source(text, "ops.tk") == text


def test_its_own_output_is_replaced(run, tmp_path):
    assert not run(KERNEL)[0] and not run(KERNEL.replace("k(", "j(", 1))[0]
    assert tkc.interpret(tmp_path / "ops.tk").j


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("1.0", "2.0"),
        lambda text: text + "# mine\n",
        lambda text: "kernel mine(): pass\n",
    ],
)
def test_an_edited_file_is_kept(run, tmp_path, edit):
    run(KERNEL)
    (path := tmp_path / "ops.tk").write_text(edited := edit(path.read_text()))
    status, said = run(KERNEL)
    assert status == 1 and "ops.tk" in said and path.read_text() == edited


@pytest.mark.parametrize("out", ["ops.py", "link.tk", "empty.py"])
def test_an_input_is_kept(run, tmp_path, out):
    (tmp_path / "link.tk").symlink_to("ops.py")
    (tmp_path / "empty.py").touch()
    source = "from empty import *\n" + KERNEL.replace("1.0", "float(1)")
    status, said = run(source, out=out)
    assert status == 1 and out in said and "input" in said
    assert (tmp_path / "ops.py").read_text() == PRELUDE + source
    assert not (tmp_path / "empty.py").read_text()


def test_a_full_disk_leaves_the_old_file(run, tmp_path):
    run(KERNEL)
    before, limits = (tmp_path / "ops.tk").read_text(), resource.getrlimit(resource.RLIMIT_FSIZE)
    source = "".join(KERNEL.replace("k(", f"k{n}(", 1) for n in range(12))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        status, said = run(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "ops.tk" in said and (tmp_path / "ops.tk").read_text() == before
    assert sorted(each.name for each in tmp_path.iterdir()) == ["ops.py", "ops.tk"]
