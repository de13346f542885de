"""The faults that calibration's code is tested with, planted in tkc's code for sm_100a."""

from pathlib import Path

import numpy as np
import pytest
from simulator.calibration.trial import sample
from simulator.harness import zeros
from simulator.planted import missed_faults

import tkc
from tkc.simulator import Module

pytestmark = pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")
EXAMPLES = Path(__file__).parents[2] / "examples"

SCALED = """
kernel scaled(a: u8[128, K], b: u8[32, K], s: u8[128, G], t: u8[32, G], out: f32[128, 32]):
    grid(1)
    options(num_warps=4)
    acc = zeros((128, 32), f32)
    for i in range(G // 4):
        x, y = load(a[:, i * 128 : i * 128 + 128]), load(b[:, i * 128 : i * 128 + 128])
        by_x, by_y = load(s[:, i * 4 : i * 4 + 4]), load(t[:, i * 4 : i * 4 + 4])
        acc = dot_scaled(x, by_x, "e4m3", y.T, by_y, "e4m3", acc)
    store(out[:, :], acc)
"""


def matmul(rng, write):
    arrays = [sample(rng, "f16", shape) for shape in [(640, 256), (256, 64), (640, 64)]]
    return EXAMPLES / "matmul.tk", {"T": "f16", "BM": 128, "BN": 64, "BK": 64}, arrays


def attention(rng, write):
    arrays = [sample(rng, "f16", (1, 256, 64)) for _ in range(4)]
    return EXAMPLES / "attention.tk", {"T": "f16", "D": 64, "CAUSAL": False}, arrays


def scaled(rng, write):
    values = [sample(rng, "e4m3", (rows, 512)) for rows in (128, 32)]
    scales = [sample(rng, "ue8m0", (rows, 16)) for rows in (128, 32)]
    arrays = [each.view(np.uint8) for each in values + scales]
    return write(SCALED), {}, [*arrays, zeros((128, 32), np.float32)]


@pytest.mark.full
@pytest.mark.parametrize("case", [matmul, attention, scaled])
def test_planted_faults_are_caught(case, rng, write, close, tmp_path, monkeypatch):
    name, (path, defines, arrays) = case.__name__, case(rng, write)
    flags = {flag: value for flag, value in defines.items() if isinstance(value, bool)}
    getattr(tkc.interpret(path, defines=defines), name)(*arrays, **flags)
    # One program then takes tile after tile, and so uses its columns again.
    monkeypatch.setattr("tkc.runtime.device.HostDevice.NUM_SMS", 1)
    out, expected = arrays[-1], arrays[-1].copy()
    options = {"kernels": name, "defines": defines, "fast_only": True, "out_dir": tmp_path}
    manifest = tkc.compile(path, target="sm_100a", **options)

    def check(ptx, seed):
        monkeypatch.setattr("tkc.simulator.device.Module", lambda _: Module(ptx, seed))
        out.fill(np.nan)
        getattr(tkc.load(manifest, device="sim"), name)(*arrays, **flags)
        close(out, expected, 2e-3)

    assert not missed_faults(manifest.with_suffix(".sm_100a.ptx").read_text(), check)
