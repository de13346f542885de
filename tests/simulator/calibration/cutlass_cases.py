"""CUTLASS's production GEMM, whose pipelines calibrate the rules of ordering."""

import ctypes
import re
import tempfile
from pathlib import Path

import numpy as np
from simulator.calibration.nvcc import nvcc
from simulator.calibration.trial import TOLERANCES, Trial, case, exact, sample, tiled
from simulator.harness import zeros

from tkc.simulator import encode_tensor_map

_ELEMENTS = {  # by the types of the values and of their scales
    ("f16", None): "half_t",
    ("e4m3", "ue8m0"): "cutlass::mx_float8_t<float_e4m3_t>",
}
_MAP_BITS = {0: 8, 1: 16, 6: 16, 7: 32}  # by `CUtensorMapDataType`
_SWIZZLES = (0, 32, 64, 128)
_U32, _U64 = ctypes.POINTER(ctypes.c_uint32), ctypes.POINTER(ctypes.c_uint64)
_INT, _ADDRESS = ctypes.c_int, ctypes.c_void_p


class _Launch(ctypes.Structure):
    _fields_ = [
        ("grid", _INT * 3),
        ("threads", _INT),
        ("shared_bytes", _INT),
        ("size", _INT),
        ("params", ctypes.c_uint8 * 4096),
    ]


@ctypes.CFUNCTYPE(_INT, _ADDRESS, _INT, _INT, _ADDRESS, _U64, _U64, _U32, _U32, *[_INT] * 4)
def _encode(target, element, rank, address, dims, strides, box, _steps, _interleave, swizzle, *_):
    """Stands in for the driver."""
    bits, dims, box = _MAP_BITS[element], dims[:rank], box[:rank]
    encoded = encode_tensor_map(
        f"u{bits}", address, dims, strides[: rank - 1], box, _SWIZZLES[swizzle]
    )
    ctypes.memmove(target, encoded, len(encoded))
    return 0


def _build(macros):
    """The kernel's PTX, and the function that prepares a launch of it."""
    with tempfile.TemporaryDirectory() as folder:
        header, library = Path(folder, "macros.h"), Path(folder, "gemm.so")
        header.write_text("".join(f"#define {name} {value}\n" for name, value in macros.items()))
        source = Path(__file__).with_name("cutlass_gemm.cu")
        nvcc(
            *(source, "-include", header, "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL"),
            *("-gencode=arch=compute_100a,code=compute_100a", "--keep", "--keep-dir", folder),
            *("-shared", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic", "-o", library),
        )
        return Path(folder, "cutlass_gemm.ptx").read_text(), ctypes.CDLL(str(library)).prepare


def gemm(random, element, tile, cluster, schedule, scale=None):
    # Five tiles for each CTA, so that its four accumulators go round.
    m, n, k = 5 * tile[0] * cluster[0], tile[1] * cluster[1], 4 * tile[2]
    names = "TILE_M", "TILE_N", "TILE_K", "CLUSTER_M", "CLUSTER_N"
    macros = dict(zip(names, (*tile, *cluster), strict=True))
    macros |= {"ELEMENT": _ELEMENTS[element, scale], "SCALED": int(scale is not None)}
    ptx, prepare = _build(
        macros | {"SCHEDULE": f"Kernel{schedule}Sm100", "EPILOGUE": "TmaWarpSpecialized1Sm"}
    )
    # The ISA lets a loaded register be read before the wait, and the simulator does not.
    ptx = re.sub(r"tcgen05\.ld[^;]*;", r"\g<0> tcgen05.wait::ld.sync.aligned;", ptx)
    ptx = ptx.replace("ret;", "cp.async.bulk.wait_group 0; ret;")  # it exits with stores in flight

    a, b = sample(random, element, (m, k)), sample(random, element, (n, k))
    arrays = {"a": a, "b": b, "out": zeros((m, n), np.float32)}
    left, right = exact(a), exact(b)
    if scale:
        for name, values in ("a_scales", left), ("b_scales", right):
            scales = sample(random, scale, (len(values), k // 32))
            arrays[name] = tiled(scales)
            values *= exact(scales).repeat(32, axis=1)
    launch, addresses = _Launch(), (_ADDRESS * 5)(*(each.ctypes.data for each in arrays.values()))
    prepare(ctypes.byref(launch), _encode, m, n, k, addresses)
    shape = tuple(launch.grid), launch.threads, launch.shared_bytes
    params, expected = [bytes(launch.params)[: launch.size]], left @ right.T
    return Trial(ptx, *shape, params, arrays, expected, TOLERANCES["f32"], (*cluster, 1))


def cases():
    yield case(
        gemm, element="f16", tile=(128, 64, 64), cluster=(2, 1), schedule="TmaWarpSpecialized1Sm"
    )
    yield case(
        gemm,
        element="e4m3",
        scale="ue8m0",
        tile=(128, 128, 128),
        cluster=(1, 1),
        schedule="TmaWarpSpecialized1SmMxf8f6f4",
    )
