"""`tkc import --run`, on real programs. They run on the GPU if there is one."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tkc
from tkc.cli import main
from tkc.devices import first_present
from tkc.tools.recording import variants

needs_triton = pytest.mark.skipif(
    not (find_spec("triton") and find_spec("torch")), reason="needs Triton and PyTorch"
)
PRELUDE = """\
# A licence.
import sys, torch, triton
import triton.language as tl
device = "cuda" if torch.cuda.is_available() else "cpu"

@triton.jit
def scale(x, out, n, FACTOR: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, tl.load(x + i, mask=i < n) * FACTOR, mask=i < n)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """The exit status, the table as a list of rows, and all that was said."""
    monkeypatch.chdir(tmp_path)

    def run(program, line="--run program.py"):
        Path("program.py").write_text(program)
        with pytest.raises(SystemExit) as stop:
            main(["import", *line.split()])
        out, err = capfd.readouterr()
        table = re.search(r"^kernel .*\n((?:.+\n)*)", out, re.MULTILINE)
        rows = (
            re.findall(r"^(\w+) .*? (\d+)  +([a-z][a-z ]*[a-z])", table[1], re.M) if table else []
        )
        return stop.value.code, [row for row in rows if row[0] != "all"], out + err

    return run


def program(text):
    return PRELUDE + textwrap.dedent(text)


@needs_triton
def test_every_launch_is_recorded_imported_and_checked(run):
    Path("helpers.py").write_text(
        "import triton, triton.language as tl\n"
        "from triton.language.extra import libdevice\n"
        "GAIN = tl.constexpr(len(open(__file__).name) * 0 + 1.5)  # only running tells\n"
        "@triton.jit\n"
        "def squash(x):\n"
        "    return libdevice.tanh(x) * GAIN\n"
    )
    status, rows, said = run(
        program("""
        import helpers

        @triton.autotune([triton.Config({"B": 16}, 2), triton.Config({"B": 32}, 2)], key=["K"])
        @triton.heuristics({"EVEN": lambda args: args["K"] % 16 == 0})
        @triton.jit
        def gram(a, out, K, B: tl.constexpr, EVEN: tl.constexpr, THEN: tl.constexpr):
            i, total = tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
            for start in range(0, K, B):
                k = start + tl.arange(0, B)
                tile = tl.load(a + i[:, None] * K + k, mask=k < K, other=0)
                total = tl.dot(tile, tile.T, total)
            tl.store(out + i[:, None] * 16 + i, THEN(total / K) + helpers.GAIN * EVEN)

        @triton.jit
        def tally(bins, counts, strides):
            row = tl.load(bins + tl.program_id(0) + tl.arange(0, 1)[:, None] * strides[1])
            tl.atomic_add(counts + row * strides[0] + tl.arange(0, 4)[None, :], 1, row >= 0)

        @triton.jit
        def count(out):
            tl.store(out + tl.arange(0, 8), tl.arange(0, 8))

        @triton.jit
        def clip(x, norm):
            tl.store(x, tl.load(x) * tl.minimum(1 / tl.load(norm), 1))

        x = torch.randn(101, device=device)
        for _ in range(3):
            scale[(2,)](x, x, 100, 2.0)
        scale[lambda meta: (2,)](x[1:].half(), out := x.half(), 100, FACTOR=0.5)
        assert torch.equal(out[:100], x[1:].half() / 2)
        a, out = torch.randn(16, 40, device=device).bfloat16(), torch.empty(16, 16, device=device)
        gram[(1,)](a, out, 40, THEN=helpers.squash)
        assert torch.allclose(out, (a.float() @ a.float().T / 40).tanh() * 1.5, atol=1e-3)
        counts = torch.zeros(2, 4, dtype=torch.int32, device=device)
        tally[(3,)](torch.tensor([1, 0, 1], device=device), counts, counts.stride())
        assert counts.tolist() == [[1] * 4, [2] * 4]
        count[(1,)](torch.arange(8, device=device))  # which holds its answer already
        clip[(1,)](x, torch.full((1,), 0.5, device=device))  # which changes nothing
        print("arguments:", sys.argv[1:], __name__)
        """),
        "-o model.tk --run program.py -o 1 --help",
    )
    assert "arguments: ['-o', '1', '--help'] __main__" in said
    assert (status, rows) == (0, [
        ("scale", "3", "same"), ("scale", "1", "same"), ("gram", "1", "same"),
        ("tally", "1", "same"), ("count", "1", "same"), ("clip", "1", "same"),
    ]), said  # fmt: skip
    assert ("tkc µs" in said) == bool(first_present(["cuda"]))
    assert Path("model.tk").read_text().startswith("# A licence.")
    x = np.arange(64, dtype=np.float16)
    tkc.interpret("model.tk").scale(x, x, 64, FACTOR=0.5, grid=1)
    assert x.tolist() == [n / 2 for n in range(64)]


@needs_triton
def test_no_failure_costs_the_other_kernels(run, monkeypatch):
    faults = {3.0: ("* FACTOR", "* 4"), 5.0: ("out + i", "out - (1 << 40) + i"), 7.0: ("n)", "m)")}

    def with_faults(*arguments, original=variants.import_launches):
        imported = original(*arguments)
        for n, each in enumerate(imported.variants):
            if fault := faults.get(getattr(each, "generics", {}).get("FACTOR")):
                imported.variants[n] = replace(each, text=each.text.replace(*fault))
        return imported

    monkeypatch.setattr(variants, "import_launches", with_faults)
    status, rows, said = run(
        program("""
        @triton.jit
        def truncate(x):
            tl.store(x, tl.load(x).to(tl.float16, fp_downcast_rounding="rtz"))

        x = torch.randn(64, device=device)
        truncate[(1,)](x)
        for factor in 3.0, 5.0, 7.0, 9.0:
            scale[(1,)](x, x, 64, factor, num_warps=2 ** int(factor // 2 - 1))
        scale[(1,)](big := torch.ones(10**6, device=device), big, 64, 11.0)
        scale[(1,)](x.to("meta"), x.to("meta"), 64, 13.0)
        raise SystemExit(3)
        """),
        "--run --max-saved 0.001 program.py",
    )
    results = ["not imported", "differs", "fails", "does not compile", "same", *["not checked"] * 2]
    assert (status, [result for *_, result in rows]) == (1, results), said
    for words in "program.py:13:", "`x` differs|`out` differs", "--max-saved", "meta", "status 3":
        assert re.search(words, said)
    assert list(tkc.interpret("program.tk")) == ["scale"]


@needs_triton
@pytest.mark.full
def test_a_checker_that_dies_is_replaced(run):
    status, rows, said = run(
        program("""
        @triton.jit
        def follow(table):
            tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + (1 << 25), 1.0)

        far = torch.zeros((1 << 25) + 1, device=device)
        follow[(1,)](torch.tensor([far.data_ptr()], device=device))
        scale[(1,)](x := torch.ones(64, device=device), x, 64, 2.0)
        """)
    )
    assert (status, [result for *_, result in rows]) == (0, ["not checked", "same"]), said


@needs_triton
@pytest.mark.full
def test_a_child_process_is_recorded_within_bounds(run):
    Path("child.py").write_text(
        program("""
        x = torch.empty(64, device="meta")
        for step in range(70):
            scale[(1,)](x, x, 64, step)
        """)
    )
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], check=True)"
    status, rows, said = run(parent)
    assert (status, rows) == (1, [("scale", "1", "not checked")] * 64)
    assert "more than 64 variants" in said
    assert "Nothing could be compared" in said


@needs_triton
@pytest.mark.full
@pytest.mark.skipif(not first_present(["cuda"]), reason="needs a GPU")
def test_a_compiled_training_step_comes_over_from_a_cold_and_a_warm_cache(run, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("inductor").absolute()))
    text = Path(__file__).with_name("training_step.py").read_text()
    for _ in range(2):
        status, rows, said = run(text)
        assert (status, {result for *_, result in rows}) == (0, {"same"}), said
        launches = int(re.search(r"Triton launches: (\d+)", said)[1])
        assert sum(int(calls) for _, calls, _ in rows) == launches


def test_an_edited_file_is_refused_before_the_program_runs(run):
    Path("program.tk").write_text("# mine\n")
    status, _, said = run("print('ran')")
    assert (status, Path("program.tk").read_text()) == (1, "# mine\n")
    assert "not as tkc wrote it" in said
    assert "ran\n" not in said


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--run program.py", 1, "launched no Triton kernel"),
        ("--run -n k program.py", 1, "launched no `k`"),
        ("--run absent.py", 1, "absent.py"),
        ("--run -w 4 program.py", 2, "--num-warps"),
        ("program.py --run", 2, "before the file"),
    ],
)
def test_mistakes(run, line, status, message):
    found, _, said = run("pass", line)
    assert found == status
    assert message in said
    assert not Path("program.tk").exists()


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("GREETING = 'hello'")
    (tmp_path / "program.py").write_text("import sys; print(sys.modules['sitecustomize'].GREETING)")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "tkc", "import", "--run", "program.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.stdout == "hello\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(tmp_path, number):
    """Ctrl-C reaches both processes, and ends only the program."""
    (temporary := tmp_path / "temporary").mkdir()
    (tmp_path / "program.py").write_text("import time; print(flush=True); time.sleep(60)")
    with subprocess.Popen(
        [sys.executable, "-m", "tkc", "import", "--run", "program.py"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as command:
        command.stdout.readline()
        assert list(temporary.iterdir())
        os.killpg(command.pid, number)
        said = command.communicate(timeout=30)[1]
    assert not list(temporary.iterdir())
    assert (b"launched no Triton kernel" in said) == (number == signal.SIGINT)
