"""Products by CUTLASS's CuTe, for what Triton never emits.

That is integers, an N that is no power of two, no swizzle, MN-major `tf32`, and the narrowest `ld`.
"""

import functools
import itertools
import re
import tempfile
from pathlib import Path

from simulator.calibration.nvcc import nvcc
from simulator.calibration.trial import DTYPES, TOLERANCES, Trial, case, exact, sample
from simulator.harness import pointer, zeros

_TYPES = {
    "f16": "half_t",
    "bf16": "bfloat16_t",
    "tf32": "tfloat32_t",
    "e4m3": "float_e4m3_t",
    "s8": "int8_t",
    "u8": "uint8_t",
    "f32": "float",
    "s32": "int32_t",
}
_BATCH = 4  # kernels for one run of `nvcc`, which takes 3 s to start and 0.5 GB for each
_OPERATIONS = {"f16": "F16BF16", "bf16": "F16BF16", "tf32": "TF32", "s8": "S8", "u8": "S8"}


def _instruction(types, m, n, layouts):
    names = ", ".join(_TYPES[each] for each in types)
    majors = [f"UMMA::Major::{layout.partition('_')[0]}" for layout in layouts]
    if types[0] in _OPERATIONS:
        return f"SM100_MMA_{_OPERATIONS[types[0]]}_SS<{names}, {m}, {n}, {', '.join(majors)}>"
    choices = (*majors, "UMMA::ScaleIn::One", "UMMA::ScaleIn::One")
    constants = ", ".join(f"integral_constant<decltype({x}), {x}>" for x in choices)
    return f"MMA_Traits<SM100_MMA_F8F6F4_SS, {names}, C<{m}>, C<{n}>, {constants}>"


def _call(types, tile, layouts, load=None):
    (m, n, k), load = tile, load or {64: "16dp256b1x", 128: "32dp32b8x"}[tile[0]]
    atoms = [f"UMMA::Layout_{x}_Atom<{_TYPES[t]}>" for x, t in zip(layouts, types, strict=False)]
    function = f"multiply<{k}, {', '.join(atoms)}, SM100_TMEM_LOAD_{load}>"
    return f"{function}({_instruction(types, m, n, layouts)}{{}}, a, b, out)"


@functools.cache
def _compiled(calls):
    """The PTX of each call."""
    kernels = (
        f'extern "C" __global__ void k{i}(void *a, void *b, void *out) {{ {call}; }}'
        for i, call in enumerate(calls)
    )
    with tempfile.TemporaryDirectory() as folder:
        source, ptx = Path(folder, "products.cu"), Path(folder, "products.ptx")
        source.write_text("\n".join(['#include "cute_product.cu"', *kernels]))
        nvcc("-ptx", "-arch=sm_100a", source, "-o", ptx)
        head, *entries = re.split(r"(?=\.visible \.entry)", ptx.read_text())
    by_number = {int(re.search(r"\.entry k(\d+)", entry)[1]): entry for entry in entries}
    return {call: head + by_number[i] for i, call in enumerate(calls)}


def cute(random, types, tile, layouts, load=None):
    m, n, k = tile
    a, b = sample(random, types[0], (m, k)), sample(random, types[1], (n, k))
    arrays = {"a": a, "b": b, "out": zeros((m, n), DTYPES[types[2]])}
    call, calls = _call(types, tile, layouts, load), [_call(**each.settings) for each in cases()]
    first = calls.index(call) // _BATCH * _BATCH
    ptx = _compiled(tuple(calls[first : first + _BATCH]))[call]
    params = [*map(pointer, arrays.values())]
    return Trial(ptx, (1,), 128, 0, params, arrays, exact(a) @ exact(b).T, TOLERANCES[types[2]])


def cases():
    f16, tf32, s8 = ("f16", "f16", "f32"), ("tf32", "tf32", "f32"), ("s8", "s8", "s32")
    e4m3 = "e4m3", "e4m3", "f32"
    for major, swizzle in itertools.product(("K", "MN"), ("INTER", "SW32", "SW64", "SW128")):
        layouts = (f"{major}_{swizzle}",) * 2
        yield case(cute, types=s8, tile=(128, 128, 128 if major == "K" else 64), layouts=layouts)
    for types, major in itertools.product((f16, e4m3), ("K", "MN")):
        yield case(cute, types=types, tile=(128, 32, 64), layouts=(f"{major}_INTER",) * 2)
    for layout in "K_INTER", "MN_SW128_32B":
        yield case(cute, types=tf32, tile=(128, 64, 16), layouts=(layout, layout))
    for left, right in itertools.product(("s8", "u8"), repeat=2):
        tile = 64 if left == "s8" else 128, 8 if right == "s8" else 16, 64
        yield case(cute, types=(left, right, "s32"), tile=tile, layouts=("K_SW64", "K_SW32"))
    kinds_and_rows = itertools.cycle(itertools.product((f16, tf32, e4m3), (64, 128)))
    loads = {
        64: itertools.cycle(["16dp32b1x", "16dp32b2x", "16dp64b1x", "16dp64b2x", "16dp128b1x"]),
        128: itertools.cycle(["32dp32b1x", "32dp32b2x", "32dp32b4x"]),
    }
    for n in *range(24, 256, 16), *(n for n in range(48, 256, 16) if n.bit_count() > 1):
        types, m = next(kinds_and_rows)
        tile = m, n, 32 // DTYPES[types[0]](0).itemsize
        yield case(cute, types=types, tile=tile, layouts=("K_SW32",) * 2, load=next(loads[m]))
