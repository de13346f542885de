"""`device="hip"`, on the stand-in."""

import os
import shutil
import sys
import time
import types

import numpy as np
import pytest
from artifact.c_harness import run
from runtime.hip.machine import build_stand_in
from runtime.stand_ins import TORCH, Tensor

import tkc
from tkc.cli import main
from tkc.runtime import arrays
from tkc.runtime.kernels import gpu_seconds

X = np.arange(300, dtype=np.float32)
STREAMS = 700, 710  # PyTorch's current one on each GPU
SONAME = "libamdhip64.so.6"


@pytest.fixture
def rocm(monkeypatch):
    """Make the stand-in for PyTorch a build for ROCm, whose tensors are on a machine's GPUs."""

    def rocm(machine):
        def tensor(values, gpu=0):
            array = machine.on_gpu(values, gpu)
            made = Tensor(*array.shape, address=array.ctypes.data, dtype=array.dtype.name, gpu=gpu)
            made.values = array
            return made

        def empty(*shape, dtype, device):
            return tensor(np.full(shape, 77, dtype.removeprefix("torch.")), device.index)

        monkeypatch.setitem(sys.modules, "torch", TORCH)
        monkeypatch.setattr(TORCH.version, "hip", "6.3.42134")
        monkeypatch.setattr(TORCH._C, "_cuda_getCurrentRawStream", STREAMS.__getitem__)
        monkeypatch.setattr(TORCH, "empty", empty, raising=False)
        for name in "float32", "uint8":
            monkeypatch.setattr(TORCH, name, sys.intern(f"torch.{name}"), raising=False)
        return tensor

    # How to find a tensor's stream is remembered by its class, which other tests share.
    arrays._stream_finder.cache_clear()
    yield rocm
    arrays._stream_finder.cache_clear()


class Exporter:
    """An array that DLPack says is on a GPU."""

    def __init__(self, array, device_type=10):
        self.array, self.device_type, self.told = array, device_type, []

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, *, stream, **rest):
        self.told.append(stream)
        return self.array.__dlpack__(**rest)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_kernels_and_ops_run_on_copies_of_host_arrays(install_hip, manifest, arch):
    machine, kernels = install_hip(arch), tkc.load(manifest, device="hip")
    kernels.scale(X[1:].astype(np.float16), out := np.zeros(299, np.float16), 0.5, shift=-3)
    assert np.array_equal(out, X[1:] / 2 - 3)
    assert kernels.total(X).tolist() == [2 * X.sum()]
    assert kernels.partial_sums.plan(X).workspaces == {"sums": (3,)}
    assert [each.target for each in machine.launches] == [arch] * 4 and machine.state.modules == 1


def test_tensors_stay_on_their_gpu_and_its_current_stream(install_hip, manifest, rocm):
    machine = install_hip("gfx942", "gfx1100")
    kernels, tensor = tkc.load(manifest, device="hip"), rocm(machine)
    for factor, gpu in enumerate([0, 1, 1, 0, 1]):  # the later calls go through stubs
        kernels.scale(tensor(X, gpu), out := tensor(0 * X, gpu), float(factor))
        assert np.array_equal(out.values, factor * X) and out._version == 1
        assert (machine.launches[-1].gpu, machine.take_log()) == (gpu, [f"launch {STREAMS[gpu]}"])
    assert len(kernels.scale._stubs) == 2


@pytest.mark.parametrize("archs", [["gfx942"], ["gfx942", "gfx1100"]])
@pytest.mark.parametrize("stream", [0, 1])
def test_the_default_stream_is_that_of_the_tensors_gpu(install_hip, manifest, rocm, archs, stream):
    machine, gpu = install_hip(*archs), len(archs) - 1
    kernels, tensor = tkc.load(manifest, device="hip"), rocm(machine)
    for _ in range(2):
        kernels.scale(tensor(X, gpu), tensor(X, gpu), stream=stream)
    assert [(each.gpu, each.stream) for each in machine.launches] == [(gpu, 0)] * 2


def test_an_op_allocates_through_pytorch_and_never_waits(install_hip, manifest, rocm):
    machine = install_hip("gfx942", "gfx1100")
    kernels, tensor = tkc.load(manifest, device="hip"), rocm(machine)
    for count in range(200, 211):  # on CUDA, this would become a graph
        assert kernels.total(tensor(X[:count], 1)).values.tolist() == [2 * X[:count].sum()]
    assert machine.take_log() == ["launch 710"] * 33


def test_dlpack_is_told_the_stream_and_outlives_the_kernel(install_hip, manifest):
    machine, kernels = install_hip("gfx942"), tkc.load(manifest, device="hip")
    x, out = Exporter(machine.on_gpu(X)), Exporter(machine.on_gpu(X))
    kernels.scale(x, out)
    assert machine.take_log() == ["launch 0", "await 0"] and np.array_equal(out.array, 2 * X)
    kernels.scale(x, out, stream=1)
    kernels.scale(x, out, stream=705)
    assert x.told == [0, 0, 705]  # for ROCm, DLPack forbids 1
    assert machine.take_log() == ["launch 0", "record 0", "launch 705", "record 705"]
    deadline = time.monotonic() + 10
    while machine.state.events and time.monotonic() < deadline:  # a thread waits for them
        time.sleep(0.01)


def test_an_arrays_own_stream_comes_before_and_after_the_kernel(install_hip, manifest):
    machine, kernels = install_hip("gfx942", "gfx942"), tkc.load(manifest, device="hip")
    interface = machine.on_gpu(X, gpu=1).__array_interface__ | {"stream": 1}
    x = types.SimpleNamespace(__cuda_array_interface__=interface)
    kernels.scale(x, x, stream=711)
    assert machine.take_log() == ["record 0", "follow 711", "launch 711", "record 711", "follow 0"]
    machine.state.capturing = True
    kernels.scale(x, x, stream=711)
    assert machine.take_log() == ["launch 711"]


def test_an_array_of_the_other_vendor_is_refused(install, install_hip, manifest, rocm):
    driver, machine = install(90), install_hip("gfx942")
    cuda, hip = tkc.load(manifest, device="cuda"), tkc.load(manifest, device="hip")
    on_nvidia = Exporter(X, device_type=2)
    for array in Tensor(300), on_nvidia:
        with pytest.raises(tkc.LaunchError, match='`x` is on a GPU of `device="cuda"`, but'):
            hip.scale(array, array, stream=705)
    assert on_nvidia.told == [None, None]  # which is no stream of HIP's
    for array in rocm(machine)(X), Exporter(X):
        with pytest.raises(tkc.LaunchError, match='`x` is on a GPU of `device="hip"`, but'):
            cuda.scale(array, array)
    assert not driver.launches and not machine.launches


def test_the_grid_must_count_its_threads_in_32_bits(install_hip, manifest):
    machine, kernels = install_hip("gfx942"), tkc.load(manifest, device="hip")
    most = (2**32 - 1) // kernels.count.spec.entries[-1].block[0]
    machine.execute = lambda *_: None
    kernels.count(4096, grid=most)
    kernels.count(4096, grid=(most + 1, 0))
    with pytest.raises(tkc.LaunchError, match=f"at most {most} on gfx942, but is {most + 1}"):
        kernels.count(4096, grid=most + 1)
    assert len(machine.launches) == 1


def test_a_failure_is_named_and_frees_the_copies(install_hip, manifest):
    install_hip("gfx942").state.launch_result = 719
    with pytest.raises(tkc.DeviceError, match="`hipModuleLaunchKernel` failed with hipErrorStaged"):
        tkc.load(manifest, device="hip").total(X)


def test_a_gpu_with_no_code_object_is_named(install_hip, manifest, rocm):
    tensor = rocm(install_hip("gfx942", "gfx90a"))
    said = "runs on the Fake Instinct, which is gfx90a; there is gfx942 code object, gfx1100 code"
    with pytest.raises(tkc.ArtifactError, match=said):
        tkc.load(manifest, device="hip").scale(tensor(X, 1), tensor(X, 1))


@pytest.mark.parametrize(
    ("sm", "archs", "target", "chosen"),
    [
        (90, ["gfx942"], None, "cuda"),
        (90, ["gfx942"], "gfx942", "hip"),
        (75, ["gfx1100"], None, "hip"),
        (None, ["gfx942"], None, "hip"),
    ],
)
def test_the_default_device_has_a_gpu_for_an_image(
    install, install_hip, manifest, sm, archs, target, chosen
):
    driver, machine = install(*filter(None, [sm])), install_hip(*archs)
    driver.sizes = [8]
    tkc.load(manifest, target=target).count(np.zeros(2, np.int32), grid=2)
    assert {"cuda": driver, "hip": machine}[chosen].launches
    assert len(driver.launches) + len(machine.launches) == 1


def test_with_no_device_each_gives_its_reason(install, install_hip, manifest):
    install(75), install_hip()
    with pytest.raises(tkc.DeviceError, match=r"(?s)runs `k.tk`.*is sm_75.*no usable AMD GPU"):
        tkc.load(manifest)


def test_tkc_run_finds_it_and_times_it(install, install_hip, manifest, capsys):
    install(), install_hip("gfx1100")
    with pytest.raises(SystemExit) as exit:
        main(["run", str(manifest), "total", "x=ones:300", "--time"])
    said = "".join(capsys.readouterr())
    assert not exit.value.code and "running on the Fake Instinct" in said
    assert "[600.]" in said and "total: 150000.0 us" in said


def test_a_cold_timing_empties_the_cache_first(install_hip, manifest):
    machine, kernels = install_hip("gfx942"), tkc.load(manifest, device="hip")
    assert gpu_seconds(kernels.scale, {"x": X, "out": X.copy()}, None, cold=True) == 0.05
    assert machine.take_log()[-5:] == ["fill 0", "record 0", "launch 0", "record 0", "await 0"]


PLACES = ["loaded", "torch", "system", "rocm"]
FIND = """
import ctypes, sys
sys.modules.update(dict.fromkeys(["tkc", "cuda", "llvmlite", "lark"]))
for path in sys.argv[2:]:
    ctypes.CDLL(path)
import light
light.load(sys.argv[1]).count(4096, grid=1)
print(*{line.split("/")[-3] for line in open("/proc/self/maps") if "libamdhip64" in line})
"""


@pytest.mark.parametrize("first", PLACES)
def test_a_copy_of_the_runtime_opens_the_library_that_pytorch_uses(manifest, tmp_path, first):
    library = build_stand_in(tmp_path / SONAME, f"-Wl,-soname,{SONAME}")
    for place in PLACES[PLACES.index(first) :]:
        (tmp_path / place / "lib").mkdir(parents=True)
        shutil.copy(library, tmp_path / place / "lib")
    (tmp_path / "torch").mkdir(exist_ok=True)
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('it was imported')")
    tkc.copy_runtime(tmp_path / "light")
    paths = {"LD_LIBRARY_PATH": f"{tmp_path}/system/lib", "ROCM_PATH": f"{tmp_path}/rocm"}
    command = [sys.executable, "-c", FIND, manifest, *tmp_path.glob("loaded/lib/*")]
    assert run(*command, cwd=tmp_path, env=os.environ | paths).split() == [first]


def test_an_operator_of_pytorch_launches_through_it(install_hip, manifest):
    torch = pytest.importorskip("torch")
    from tkc.torch import register

    machine = install_hip("gfx942")
    total = register("through_hip::total", tkc.load(manifest, device="hip").total)
    assert total(torch.from_numpy(X)).tolist() == [2 * X.sum()] and len(machine.launches) == 3
