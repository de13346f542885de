"""`tkc tune` on an op, and on a kernel that comes from another file."""

from pathlib import Path

import numpy as np
import pytest

import tkc
from tkc.cli import main

PARTS = """
kernel double(x: f32[n], out: f32[n], seed: i32, B: const = 32, DAWDLE: const = True):
    grid(cdiv(n, B))
    i = program_id(0) * B
    value = load(x[i : i + B])
    for _ in range(n * 10 * DAWDLE):
        value = sqrt(value * value) * where(value < 0, -1, 1)
    store(out[i : i + B], value * 2 + seed % 2)
"""
# "lazy" leaves the result as it was allocated, and "stale" reads a workspace that it never wrote.
OPS = """
from parts import double as twice

op quadruple(x: f32[n], seed: i32, MODE: const = "slow") -> f32[n]:
    half, out = empty_like(x), empty_like(x)
    if MODE != "stale":
        twice(x, half, seed, DAWDLE=MODE == "slow") if MODE != "plain" else twice(x, half, seed)
    if MODE != "lazy":
        twice(half, out, seed, DAWDLE=False)
    return out
"""


@pytest.fixture
def tune(write, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(PARTS, "parts.tk")
    write(OPS, "ops.tk")

    def tune(name, space, device="sim"):
        words = ["ops.tk", name, "--space", space, "--case", "n=20 seed=0", "--device", device]
        with pytest.raises(SystemExit) as exit:
            main(["tune", *words, "-j", "1"])
        return exit.value.code, "".join(capsys.readouterr())

    return tune


def planned(size, device="sim", **defines):
    target = "native" if device == "cuda" else 80
    manifest = tkc.compile("ops.tk", sm=target, variants="ops.variants.tk", defines=defines)
    return tkc.load(manifest, device=device).quadruple.plan(np.zeros(size, np.float32), 12345)


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_op_gets_the_line_of_its_quickest_right_candidate(tune, device):
    status, said = tune("quadruple", "MODE=quick,lazy,stale", device)
    assert status == 0, said
    outcomes = dict(line.strip().split(": ", 1) for line in said.splitlines()[1:4])
    assert "`result[0]` is unwritten" in outcomes["MODE=lazy"]
    assert "elements differ" in outcomes["MODE=stale"]
    assert 'variant quadruple(MODE="quick") if' in Path("ops.variants.tk").read_text()
    modes = [planned(size, device).constants["MODE"] for size in (9, 10, 40, 41)]
    assert modes == ["slow", "quick", "quick", "slow"]


def test_the_line_of_an_imported_kernel_serves_the_ops_calls(tune):
    status, said = tune("twice", "DAWDLE=False")
    assert status == 0, said
    firsts = [planned(size, MODE="plain").launches[0].plan for size in (20, 41)]
    assert [first.constants["DAWDLE"] for first in firsts] == [False, True]


def test_a_kernels_tunable_is_not_the_ops(tune):
    status, said = tune("quadruple", "B=16")
    assert status == 1 and "has no tunable `B`" in said and "pass it on as `B=...`" in said
