"""`tkc tune`, on the simulator, whose times follow the work that a kernel does, and on a GPU."""

import numpy as np
import pytest

import tkc
from tkc.cli import main
from tkc.tools.tune import variant_file
from tkc.tools.tune.search import Finding, Report

# The file's own choice wastes time. Of the others, only "quick" is both possible and right.
SOURCE = """
kernel double[T: (f32, f16)](
    x: T[n], out: T[n], bias: T[n] | None, scratch: i32[B], MODE: const = "slow", B: const = 32,
):
    grid(cdiv(n, B))
    require(MODE != "unfit")
    i = program_id(0) * B
    value = load(x[i : i + B]).to(f32)
    if MODE == "slow" or MODE == "hangs":
        for _ in range(n * (1 if MODE == "slow" else 5_000_000)):
            # A long wait in which nothing changed would be reported as a deadlock.
            value += atomic_add(scratch.ptr, 0 if MODE == "slow" else 1)
    if MODE == "faults":
        store(out.ptr + (n.to(i64) << 34), 0.0)
    store(out[i : i + B], value * (2.1 if MODE == "wrong" else 2.0))
"""


@pytest.fixture
def tune(write, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(SOURCE)

    def tune(space, *options, device="sim"):
        words = ["kernel.tk", "--space", space, "--case", "n=40", "--device", device, "-j", "1"]
        with pytest.raises(SystemExit) as exit:
            main(["tune", *words, "-D", "T=f32", "-D", "bias=None", *options])
        return exit.value.code, "".join(capsys.readouterr())

    return tune


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_quickest_right_candidate_is_written(tune, tmp_path, device):
    space = "MODE=unfit,wrong,faults,hangs,quick B=64"
    status, said = tune(space, "--timeout", "3", "-j", "2", device=device)
    assert status == 0, said
    outcomes = dict(line.strip().split(" B=64: ") for line in said.splitlines()[1:-1])
    assert "no variant" in outcomes["MODE=unfit"] and "elements differ" in outcomes["MODE=wrong"]
    assert "skipped" in outcomes["MODE=faults"] and "did not finish" in outcomes["MODE=hangs"]
    assert [path.name for path in tmp_path.glob("*.variants.*")] == ["kernel.variants.tk"]

    target, narrowed = "native" if device == "cuda" else 80, {"T": "f32", "bias": None}
    manifest = tkc.compile("kernel.tk", sm=target, variants="kernel.variants.tk", defines=narrowed)
    double = tkc.load(manifest, device=device).double
    chosen = {n: double.plan(*np.zeros((2, n), np.float32)).constants for n in (19, 20, 80, 81)}
    assert chosen[20] == chosen[80] == {"MODE": "quick", "B": 64}
    assert chosen[19] == chosen[81] == {"MODE": "slow", "B": 32}


def test_an_interrupted_search_resumes_unless_the_source_has_changed(tune, write, monkeypatch):
    def interrupted(space):
        def say(line, **_):
            lines.append(line)
            if "wrong" in line:
                raise KeyboardInterrupt

        lines = []
        with monkeypatch.context() as patch:
            patch.setattr("click.echo", say)
            assert tune(space)[0] == 130
        return lines

    interrupted("MODE=wrong,quick")
    write(SOURCE + "# edited\n")
    assert interrupted("MODE=quick,wrong,unfit")[0] == "n=40: 3 candidates"
    with open("kernel.variants.tk.journal", "a") as journal:
        journal.write('\n["cut sho')
    status, said = tune("MODE=quick,wrong,unfit,faults")
    assert status == 0 and "3 tried before" in said and said.count("MODE=") == 1
    with open("kernel.variants.tk") as lines:
        assert 'MODE="quick"' in lines.read()


@pytest.mark.parametrize(
    ("space", "status", "message"),
    [
        ("BLOCK=1,2", 1, "no tunable or option `BLOCK`"),
        ("MODE=unfit", 1, "every candidate failed on `n=40`"),
        ("B=32,", 2, "no space after a comma"),
    ],
)
def test_mistakes_are_named(tune, space, status, message):
    found, said = tune(space)
    assert found == status and message in said


def test_near_cases_divide_the_sizes_and_a_loser_writes_no_line():
    def finding(n, seconds, facts=()):
        rest = {"settings": {"B": str(n)}, "seconds": seconds, "baseline_seconds": 1.0}
        return Finding(case=f"n={n}", facts=facts, sizes={"n": n}, **rest)

    findings = finding(100, 0.5), finding(144, 0.5), finding(225, 1.5), finding(101, 0.5, ("F",))
    text = variant_file(Report("k", "a GPU", 90, findings))
    assert [line for line in text.splitlines() if line.startswith("variant")] == [
        "variant k(B=100) if SM == 90 and n >= 50 and n <= 120",
        "variant k(B=144) if SM == 90 and n >= 121 and n <= 180",
        "variant k(B=101) if SM == 90 and F and n >= 51 and n <= 202",
    ]
