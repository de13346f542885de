"""What the loader asks of the driver, which is a stand-in here. `test_gpu.py` uses the real one."""

import functools
import struct
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.stand_ins import (
    Tensor,
    entry,
    expressions,
    kernel,
    memory_at,
    save,
    tensor,
)

import tkc
from tkc.artifact.manifest import Parameter, TensorMap
from tkc.runtime.kernels import gpu_seconds


def scale(*entries, sms=(80,)):
    args = ["ptr x.ptr", "ptr out.ptr", "i32 n", "f32 factor"]
    make = functools.partial(entry, grid=("cdiv(n, 64)", 1, 1), block=(64, 1, 1), args=args)
    return kernel(
        tensor("x", "f32", "n", strided=True),
        tensor("out", "f32", "n", strided=True, written=True),
        Parameter("factor", "scalar", "f32", default=2.0),
        dimensions="n",
        entries=[make(**e) for e in entries] or [make(f"k_{sm}", sm) for sm in sms],
    )


@pytest.fixture
def k(driver, tmp_path):
    return tkc.load(save(tmp_path, scale())).k


def unpack(launch):
    return struct.unpack("<QQif", b"".join(launch.params))


def test_no_gpu_points_to_the_simulator(install, tmp_path):
    install()
    with pytest.raises(tkc.DeviceError, match=r'CUDA_ERROR_NO_DEVICE.*device="sim"'):
        tkc.load(save(tmp_path, scale()))


def test_a_driver_that_is_too_old_is_named(install, tmp_path):
    install(90, version=11080)
    with pytest.raises(tkc.DeviceError, match="must be of CUDA 12 or later"):
        tkc.load(save(tmp_path, scale()))


def test_a_function_that_the_driver_lacks_is_a_device_error(driver, k):
    def missing(flags):
        raise RuntimeError('Function "cuEventCreate" not found')

    driver.cuEventCreate = missing
    with pytest.raises(tkc.DeviceError, match="cuEventCreate"):
        gpu_seconds(k, {"x": Tensor(4), "out": Tensor(4)}, grid=None)


def test_a_launch_goes_to_the_arrays_gpu_and_current_stream(driver, k):
    assert not driver.retained and not driver.loaded
    k(Tensor(100, address=0x1000, gpu=1), Tensor(100, address=0x2000, gpu=1), 0.5)
    (launch,) = driver.launches
    assert (launch.gpu, launch.stream, launch.grid, launch.block) == (1, 701, (2, 1, 1), (64, 1, 1))
    assert unpack(launch) == (0x1000, 0x2000, 100, 0.5)
    assert driver.retained == [1] and not driver.waits


def test_the_callers_context_is_left_current(driver, k):
    for gpu in 0, 1:
        driver.cuCtxPushCurrent(driver.CUcontext(1000 + gpu))
        k(Tensor(4), Tensor(4))
        assert int(driver.cuCtxPopCurrent()[1]) == 1000 + gpu
    assert [launch.gpu for launch in driver.launches] == [0, 0]


def test_any_kind_of_stream_may_be_passed(driver, k):
    named = types.SimpleNamespace
    kinds = [0, named(cuda_stream=1), named(ptr=2), named(__cuda_stream__=lambda: (0, 3))]
    for stream in [*kinds, driver.CUstream(4)]:
        k(Tensor(4), Tensor(4), stream=stream)
    assert [launch.stream for launch in driver.launches] == [0, 1, 2, 3, 4]
    with pytest.raises(tkc.LaunchError, match="`stream` must be"):
        k(Tensor(4), Tensor(4), stream="default")


def test_a_remembered_launch_is_reused_only_for_the_same_call(driver, k):
    x = Tensor(4)
    for factor in 0.0, -0.0, 0.0:
        k(x, x, factor)
    x.address, x.shape = 0x9000, (3,)
    k(x, x, 0.0)
    wanted = [(0x7000, 4, 0.0), (0x7000, 4, -0.0), (0x7000, 4, 0.0), (0x9000, 3, 0.0)]
    assert [b"".join(launch.params[1:]) for launch in driver.launches] == [
        struct.pack("<Qif", *values) for values in wanted
    ]
    x.dtype = "torch.int32"
    with pytest.raises(tkc.LaunchError):
        k(x, x, 0.0)


def test_arrays_must_share_a_gpu(k):
    with pytest.raises(tkc.LaunchError, match="`out` must be on GPU 0, as `x` is, but is on GPU 1"):
        k(Tensor(4), Tensor(4, gpu=1))
    with pytest.raises(tkc.LaunchError, match="`out` must be on a GPU, but is in host memory"):
        k(Tensor(4), Tensor(4, gpu=-1))


def test_a_raw_address_goes_to_the_current_gpu(driver, tmp_path):
    spec = kernel(Parameter("p", "pointer", "u8"), entries=[entry(args=["ptr p"])])
    k, driver.sizes = tkc.load(save(tmp_path, spec)).k, [8]
    k(77)
    driver.cuCtxPushCurrent(driver.CUcontext(1001))
    k(77)
    driver.cuCtxPopCurrent()
    address = struct.pack("<Q", 77)
    assert [(each.gpu, *each.params) for each in driver.launches] == [(0, address), (1, address)]


def test_threads_share_one_module_and_keep_their_own_arguments(driver, k, tmp_path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: k(Tensor(n, address=16 * n), Tensor(n)), range(1, 200)))
    found = sorted(map(unpack, driver.launches))
    assert found == [(16 * n, 0x7000, n, 2.0) for n in range(1, 200)]
    tkc.load(tmp_path / "k.yaml").k(Tensor(4), Tensor(4))
    assert len(driver.loaded) == 1


@pytest.mark.parametrize(
    ("gpu", "targets", "emit", "wanted"),
    [
        (90, "80 90a", "cubin ptx", "90.cubin"),
        (89, "80 86 90", "cubin ptx", "86.cubin"),
        (90, "80 86", "cubin ptx", "86.ptx"),
        (90, "80 90a", "ptx", "90.ptx"),
        (100, "80 90a", "cubin ptx", "80.ptx"),
        (120, "90 100", "cubin ptx", "100.ptx"),
        (87, "80 86", "cubin ptx", "86.ptx"),  # Tegra runs no other GPU's cubin
        (101, "100", "cubin ptx", "100.ptx"),
        (87, "80 86", "cubin", None),
        (90, "80", "cubin", None),
        (100, "90a", "cubin ptx", None),
        (80, "86", "cubin ptx", None),
    ],
)
def test_the_best_binary_is_loaded(install, tmp_path, gpu, targets, emit, wanted):
    driver = install(gpu)
    spec = scale(sms=[int(target.rstrip("a")) for target in targets.split()])
    manifest = save(tmp_path, spec, targets=targets.split(), emit=emit.split())
    if wanted is None:
        with pytest.raises(tkc.ArtifactError, match=f"Fake GPU, which is sm_{gpu}; there is sm_"):
            tkc.load(manifest)
        return
    tkc.load(manifest).k(Tensor(4), Tensor(4))
    assert driver.loaded == [(0, f"k.sm_{wanted}")]
    assert driver.launches[0].symbol == f"k_{wanted.partition('.')[0]}"


@pytest.mark.parametrize(("kib", "wanted"), [(227, 100), (163, 89), (99, 89), (64, 86)])
def test_ptx_is_chosen_to_fit_shared_memory(install, tmp_path, kib, wanted):
    driver, needs = install(120, shared_bytes=kib * 1024), {80: 160, 86: 80, 89: 96, 100: 200}
    big = [{"sm": sm, "shared_bytes": need * 1024} for sm, need in needs.items()]
    spec = scale(*big, *({"sm": sm} for sm in needs))
    tkc.load(save(tmp_path, spec, targets=list(map(str, needs)))).k(Tensor(4), Tensor(4))
    assert driver.loaded == [(0, f"k.sm_{wanted}.ptx")]


@pytest.mark.parametrize(
    ("version", "ptxas", "isa", "wanted"),
    [
        (12000, "12.9.86", "8.1", "cubin"),
        (13000, "13.3.1", "8.1", "cubin"),
        (12010, "13.3.1", "8.1", ".version 8.1"),
        (12000, "13.3.1", "8.1", "12.0, is too old for the sm_90 PTX .* needs CUDA 12.1;"),
        (12060, "13.3.1", "8.6", "12.6, is too old for the sm_90 PTX .* needs CUDA 12.7;"),
        (12090, "13.3.1", "9.1", "12.9, is too old for the sm_90 cubin .* needs CUDA 13.0;"),
    ],
)
def test_a_driver_gets_only_what_it_can_load(install, tmp_path, version, ptxas, isa, wanted):
    driver = install(90, version=version)
    manifest = save(tmp_path, scale(sms=[90]), targets=["90"], ptx=f".version {isa}", ptxas=ptxas)
    if "too old" in wanted:
        with pytest.raises(tkc.DeviceError, match=wanted):
            tkc.load(manifest)
    else:
        tkc.load(manifest).k(Tensor(4), Tensor(4))
        assert driver.loaded[0][1].endswith(wanted)


def test_sm_picks_a_target(driver, tmp_path):
    manifest = save(tmp_path, scale(sms=(80, 90)), targets=("80", "90"))
    tkc.load(manifest, sm=80).k(Tensor(4), Tensor(4))
    assert driver.loaded == [(0, "k.sm_80.ptx")]
    with pytest.raises(tkc.ArtifactError, match="no target 86; it was compiled for sm_80, sm_90"):
        tkc.load(manifest, sm=86)


def test_entries_that_need_too_much_shared_memory_are_skipped(install, tmp_path):
    driver = install(86, shared_bytes=99 * 1024)
    big, small = {"shared_bytes": 160 * 1024}, {"symbol": "small", "shared_bytes": 96 * 1024}
    tkc.load(save(tmp_path, scale(big, small))).k(Tensor(4), Tensor(4))
    assert [(each.symbol, each.shared) for each in driver.launches] == [("small", 96 * 1024)]
    with pytest.raises(tkc.LaunchError, match=r"163840 bytes of shared memory, .* allows 101376"):
        tkc.load(save(tmp_path, scale(big))).k(Tensor(4), Tensor(4))


def test_tensor_maps_are_encoded_once_and_passed_by_value(driver, tmp_path):
    base, *dims, stride = expressions("x.ptr", "n", "m", "x.strides[0] * 2")
    args = ["i32 step", TensorMap("f16", base, tuple(dims), (stride,), (64, 8), 128)]
    params = tensor("x", "f16", "m", "n"), Parameter("step", "scalar", "i32")
    k = tkc.load(save(tmp_path, kernel(*params, dimensions="m n", entries=[entry(args=args)]))).k
    driver.sizes = [4, 128]
    for step in 1, 2:
        k(Tensor(10, 72, dtype="float16", strides=(80, 1)), step)
    # In `cuda.h`, 6 is FLOAT16, 3 is SWIZZLE_128B and 2 is L2_PROMOTION_L2_128B.
    assert driver.maps == [[6, 0x7000, [72, 10], [160], [64, 8], [1, 1], 0, 3, 2, 0]]
    assert driver.launches[1].params == [b"\2\0\0\0", b"\1" * 128]
    assert driver.launches[1].addresses[1] % 128 == 0
    with pytest.raises(tkc.DeviceError, match=r"INVALID_VALUE.*base 0x2, dims \(72, 10\)"):
        k(Tensor(10, 72, dtype="float16", address=2), 0)


@pytest.mark.parametrize(("sm", "is_cleared"), [(90, False), (100, True), (120, True)])
def test_on_blackwell_a_faulty_bit_of_a_tensor_map_is_cleared(install, tmp_path, sm, is_cleared):
    base, n = expressions("x.ptr", "n")
    entries = [entry(args=[TensorMap("f16", base, (n,), (), (64,), 0)])]
    driver = install(sm)
    k = tkc.load(save(tmp_path, kernel(tensor("x", "f16", "n"), dimensions="n", entries=entries))).k
    driver.sizes, driver.maps = [128], [None] * 254  # so that the next map is all ones
    k(Tensor(64, dtype="float16"))
    assert ~int.from_bytes(*driver.launches[0].params, "little", signed=True) == is_cleared << 85


def test_a_tensor_map_may_flush_subnormals(driver, tmp_path):
    base, *dims, stride = expressions("x.ptr", "n", "m", "x.strides[0] * 4")
    args = [TensorMap("f32ftz", base, tuple(dims), (stride,), (32, 8), 128)]
    spec = kernel(tensor("x", "f32", "m", "n"), dimensions="m n", entries=[entry(args=args)])
    driver.sizes = [128]
    tkc.load(save(tmp_path, spec)).k(Tensor(10, 72, dtype="float32", strides=(80, 1)))
    assert driver.maps == [
        [10, 0x7000, [72, 10], [320], [32, 8], [1, 1], 0, 3, 2, 0]
    ]  # FLOAT32_FTZ


def test_numpy_arrays_keep_their_overlap_strides_and_alignment(driver, k):
    room = np.arange(64, dtype=np.float32)
    x, out = room[40:8:-2], room[9:41:2]

    def body(launch):
        source, target, n, factor = unpack(launch)
        assert source - target == x.ctypes.data - out.ctypes.data
        assert source != x.ctypes.data and source % 256 == x.ctypes.data % 256
        values = memory_at(source - 8 * (n - 1), 2 * n - 1, np.float32)[::-2]
        memory_at(target, 2 * n - 1, np.float32)[::2] = values * factor
        values[:] = -1  # `x` is not written, so this must not come back
        room[12] = 99  # another thread, between the elements of `out`

    driver.body, wanted = body, room.copy()
    wanted[9:41:2], wanted[12] = 2 * x, 99
    k(x, out)
    assert np.array_equal(room, wanted)


def test_a_numpy_array_may_go_with_gpu_arrays(driver, k):
    driver.body = lambda launch: memory_at(unpack(launch)[1], 4, np.float32).fill(7)
    for _ in range(2):
        out = np.zeros(4, np.float32)
        k(Tensor(4, gpu=1), out)
        assert out.tolist() == [7] * 4 and driver.waits[-1] == (1, 701)


def test_a_driver_failure_is_named_and_leaks_nothing(driver, k):
    driver.status = driver.CUresult.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
    with pytest.raises(tkc.DeviceError, match="`cuLaunchKernelEx` failed with CUDA_ERROR_LAUNCH_O"):
        k(np.zeros(4, np.float32), np.zeros(4, np.float32))


def test_timing_gives_the_mean_and_leaves_the_arrays(driver, k):
    driver.body = lambda launch: memory_at(unpack(launch)[1], 4, np.float32).fill(7)
    x = np.zeros(4, np.float32)
    assert gpu_seconds(k, {"x": x, "out": x}, grid=None) == pytest.approx(0.002)
    assert gpu_seconds(k, {"x": x, "out": x}, grid=None, cold=True) == pytest.approx(0.002)
    assert len(driver.launches) > 10 and not x.any()
