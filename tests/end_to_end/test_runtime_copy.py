"""A copy of the runtime loads and runs artifacts where neither tkc nor its compiler's tools are."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tkc

FIXTURES = Path(__file__).parents[1] / "runtime"
PROGRAM = """
import sys

sys.modules.update(dict.fromkeys(["tkc", "click", "lark", "llvmlite", "nvidia"]))
import numpy as np
from app import light

x = np.ones((1, 3), np.float32)
light.load(f"{sys.argv[1]}/format_1/shift.yaml", device="sim").shift(x[0], None, x[0])
print(light.load(f"{sys.argv[1]}/format_2/repeat.yaml", device="sim").repeat(x, 0, 2, 1.0))
for function in light.compile, light.interpret, light.check, light.copy_runtime:
    try:
        function("kernel.tk")
    except light.CompileError as error:
        print(str(error).splitlines()[0])
"""


@pytest.fixture
def copy(tmp_path):
    tkc.copy_runtime(folder := tmp_path / "app" / "light")
    return folder


def test_it_runs_kernels_and_ops_and_says_that_it_cannot_compile(copy, tmp_path):
    command = [sys.executable, "-c", PROGRAM, FIXTURES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    result, *errors = done.stdout.splitlines() or [done.stderr]
    assert result == "[3.5 3.5 3.5]" and len(errors) == 4, done.stderr
    assert all("has no compiler" in error for error in errors)


def test_nothing_that_launches_needs_what_it_lacks(copy):
    texts = {path.relative_to(copy): path.read_text() for path in copy.rglob("*.py")}
    lacking = [path for path, text in texts.items() if "has no compiler" in text]
    assert Path("driver.py") in lacking
    names = "|".join(".".join(path.with_suffix("").parts) for path in lacking)
    for path, text in texts.items():
        assert not re.search(r"^ *(from|import) tkc\b", text, re.MULTILINE), path
        if path.parts[0] not in ("api.py", "artifact"):
            assert not re.search(rf"from \.+({names})\b", text), path


def test_it_replaces_an_earlier_copy_and_nothing_else(copy):
    dropped, mine = copy / "runtime" / "dropped.py", copy / "runtime" / "mine.py"
    dropped.write_bytes((copy / "version.py").read_bytes())
    mine.write_text("mine = 1\n")
    tkc.copy_runtime(copy)
    assert mine.exists() and not dropped.exists()
    (copy / "__init__.py").write_text("mine = 1\n")
    with pytest.raises(tkc.ArtifactError, match="not as tkc wrote it"):
        tkc.copy_runtime(copy)
