"""`tkc.load` on PTX that the compiler did not write, and on an artifact from an earlier tkc."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runtime.stand_ins import TORCH, Tensor, entry, expressions, kernel, save, tensor

import tkc
from tkc.artifact.manifest import Parameter, TensorMap
from tkc.artifact.reader import read_artifact
from tkc.runtime.driver import open_driver

# Never rebuild these. Every later tkc must still load them.
FORMAT_1 = Path(__file__).parent / "format_1" / "shift.yaml"
FORMAT_2 = Path(__file__).parent / "format_2" / "repeat.yaml"

# One thread copies a box of 4 x 8 words to the end of 64 KiB of shared memory, and from there out.
BOX_PTX = """
.version 8.0
.target sm_90
.address_size 64
.extern .shared .align 128 .b8 memory[];

.visible .entry box(.param .u32 row, .param .align 64 .b8 map[128], .param .u64 out)
{
    .reg .pred %done;
    .reg .b32 %barrier, %box, %row, %zero, %word, %left;
    .reg .b64 %map, %out;
    mov.u32 %barrier, memory;
    add.u32 %box, %barrier, 65408;
    mov.u32 %zero, 0;
    mov.u32 %left, 32;
    ld.param.u32 %row, [row];
    ld.param.u64 %out, [out];
    mov.b64 %map, map;
    cvta.param.u64 %map, %map;
    mbarrier.init.shared::cta.b64 [%barrier], 1;
    fence.proxy.async;
    mbarrier.arrive.expect_tx.shared::cta.b64 _, [%barrier], 128;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [%box], [%map, {%zero, %row}], [%barrier];
WAIT:
    mbarrier.try_wait.parity.shared::cta.b64 %done, [%barrier], 0;
    @!%done bra WAIT;
COPY:
    ld.shared.b32 %word, [%box];
    st.global.b32 [%out], %word;
    add.u32 %box, %box, 4;
    add.u64 %out, %out, 4;
    sub.u32 %left, %left, 1;
    setp.eq.u32 %done, %left, 0;
    @!%done bra COPY;
    ret;
}
"""


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_tensor_map_and_much_shared_memory(tmp_path, device):
    if device == "cuda" and open_driver().gpu(0).sm < 90:
        pytest.skip("tensor maps need sm_90")
    base, *dims, stride = expressions("x.ptr", "n", "m", "x.strides[0] * 4")
    args = ["i32 row", TensorMap("i32", base, tuple(dims), (stride,), (8, 4), 0), "ptr out.ptr"]
    spec = kernel(
        tensor("x", "i32", "m", "n"),
        Parameter("row", "scalar", "i32"),
        tensor("out", "i32", 4, 8, written=True),
        dimensions="m n",
        entries=[entry("box", 90, args=args, block=(1, 1, 1), shared_bytes=65536)],
    )
    x, out = np.arange(120, dtype=np.int32).reshape(10, 12), np.ones((4, 8), np.int32)
    manifest = save(tmp_path, spec, targets=["90"], emit=["ptx"], ptx=BOX_PTX)
    tkc.load(manifest, device=device).k(x[:, :7], 7, out)
    assert np.array_equal(out, np.pad(x[7:, :7], [(0, 1), (0, 1)]))


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_format_1_still_runs(device):
    x, out = np.arange(301, dtype=np.float32), np.zeros(301, np.float32)
    shift = tkc.load(FORMAT_1, device=device).shift
    shift(x[1:], None, out[1:])
    assert np.array_equal(out[1:], x[1:] + 0.5)
    shift(x, x, out, amount=3)
    assert np.array_equal(out, 2 * x + 3)


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_format_2_still_runs(device):
    x, repeat = (
        np.arange(2 * 301, dtype=np.float32).reshape(2, 301),
        tkc.load(FORMAT_2, device=device).repeat,
    )
    assert np.array_equal(repeat(x, 1, 3, 0.25), x[1] + 0.75)
    assert np.array_equal(repeat(x, 0, 0, 1.0), x[0] + 0.5)
    with pytest.raises(tkc.LaunchError, match=r"repeat\.tk:9: the index `row` is out of range"):
        repeat(x, 2, 1, 1.0)


@pytest.mark.parametrize(
    ("version", "refusal"),
    [
        ("0.1.0", "compiled by tkc 0.1.0, .* compile it again"),
        ("0.1.2", "compiled by tkc 0.1.2, .* compile it again"),
        ("unknown", "`compiler.tkc` should be a version"),
        ("0.1.10", None),
        ("1.0.0rc1", None),
    ],
)
def test_only_what_a_released_tkc_compiled_loads(tmp_path, version, refusal):
    manifest = save(tmp_path, kernel())
    manifest.write_text(re.sub(r"tkc: [\d.]+", f"tkc: {version}", manifest.read_text()))
    if refusal:
        with pytest.raises(tkc.ArtifactError, match=refusal):
            read_artifact(manifest)
    else:
        assert read_artifact(manifest).manifest.compiler["tkc"] == version


def test_loading_imports_no_compiler():
    probe = (
        "import sys, tkc; assert 'numpy' not in sys.modules;"
        f"tkc.load({str(FORMAT_1)!r}, device='sim');"
        "assert not {'lark', 'llvmlite', 'cuda.bindings', 'tkc.ir'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", probe], check=True)


def test_the_simulator_needs_ptx_and_host_memory(tmp_path, monkeypatch):
    with pytest.raises(tkc.ArtifactError, match="add `ptx` to `--emit`"):
        tkc.load(save(tmp_path, kernel(), emit=["cubin"]), device="sim")
    monkeypatch.setitem(sys.modules, "torch", TORCH)
    with pytest.raises(tkc.LaunchError, match="`x` must be in host memory"):
        tkc.load(FORMAT_1, device="sim").shift(Tensor(4), None, Tensor(4))


def test_an_unknown_device():
    with pytest.raises(tkc.DeviceError, match="but is 'cpu'"):
        tkc.load(FORMAT_1, device="cpu")
