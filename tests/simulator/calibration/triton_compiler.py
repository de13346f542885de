"""Compile a Triton or Gluon kernel for sm_100 with no GPU, and lay out its parameters."""

import tempfile
from dataclasses import dataclass

import numpy as np
import triton
from simulator.calibration.trial import Trial
from simulator.harness import pointer
from triton.backends.compiler import GPUTarget
from triton.experimental.gluon._runtime import GluonASTSource

from tkc.simulator import encode_tensor_map

_NAMES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e8m0fnu": "u8",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
}
_SWIZZLES = (0, 32, 64, 128)  # by the driver's code


@dataclass
class Descriptor:
    array: np.ndarray
    block: tuple

    def params(self, compiled):
        array = self.array
        tensor_map = encode_tensor_map(
            f"u{8 * array.itemsize}",
            array.ctypes.data,
            array.shape[::-1],
            array.strides[-2::-1],
            compiled["block_size"][::-1],
            _SWIZZLES[compiled["swizzle"]],
        )
        extents = [np.int32(extent).tobytes() for extent in array.shape]
        strides = [np.int64(stride // array.itemsize).tobytes() for stride in array.strides]
        return [tensor_map, *extents, *strides]


def _type(value):
    if isinstance(value, Descriptor):
        return f"tensordesc<{_NAMES[value.array.dtype.name]}{list(value.block)}>"
    return f"*{_NAMES[value.dtype.name]}" if isinstance(value, np.ndarray) else "i32"


def _skip_assembly(backend, stages, *_):
    stages["cubin"] = lambda *_: b""


def trial_of(kernel, grid, args, constants, expected, tolerance, **options):
    """`args` are arrays, descriptors and integers, with the result as `out`."""
    signature = {n: _type(args[n]) if n in args else "constexpr" for n in kernel.arg_names}
    is_aligned = {
        (kernel.arg_names.index(name),): [["tt.divisibility", 16]]
        for name, value in args.items()
        if isinstance(value, np.ndarray) or (isinstance(value, int) and value % 16 == 0)
    }
    source = GluonASTSource if kernel.is_gluon() else triton.compiler.ASTSource
    knobs = triton.knobs
    with knobs.runtime.scope(), knobs.cache.scope(), tempfile.TemporaryDirectory() as folder:
        knobs.cache.dir = folder  # the user's must not get kernels that have no cubin
        knobs.runtime.add_stages_inspection_hook = _skip_assembly
        compiled = triton.compile(
            source(kernel, signature, constants, is_aligned), GPUTarget("cuda", 100, 32), options
        )
    facts, params, arrays = compiled.metadata, [], {}
    descriptors = iter(facts.tensordesc_meta or ())
    for name in filter(args.__contains__, kernel.arg_names):
        match value := args[name]:
            case Descriptor():
                arrays[name] = value.array
                params += value.params(next(descriptors))
            case np.ndarray():
                arrays[name] = value
                params.append(pointer(value))
            case _:
                params.append(np.int32(value).tobytes())
    params += [bytes(8), bytes(8)]  # the scratch buffers, which these kernels do not use
    ptx, threads = compiled.asm["ptx"], 32 * facts.num_warps
    assert "tcgen05" in ptx
    return Trial(ptx, grid, threads, facts.shared, params, arrays, expected, tolerance)
