"""What every source of calibration gives: PTX, and a launch of it whose result NumPy knows."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from simulator.harness import aligned, memory_of

from tkc.simulator import Module

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
    "ue4m3": ml_dtypes.float8_e4m3fn,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}
TOLERANCES = {"f32": 2e-6, "f16": 4e-3, "s32": 0}  # of the largest element


@dataclass
class Trial:
    ptx: str
    grid: tuple
    threads: int
    shared_bytes: int
    params: list
    arrays: dict  # of which the kernel writes `out`
    expected: np.ndarray
    tolerance: float
    cluster: tuple = (1, 1, 1)

    def run(self, ptx=None, shuffle=None):
        """Check the result, of other PTX if it is given, and return the forms that ran."""
        module = Module(ptx or conforming(self.ptx), shuffle)
        symbol = re.search(r"\.entry (\w+)", self.ptx)[1]
        out, memory = self.arrays["out"], memory_of(**self.arrays)
        out.view(np.uint8)[...] = 0xFF
        grid, block = (*self.grid, 1, 1)[:3], (self.threads, 1, 1)
        module.launch(symbol, grid, block, self.shared_bytes, self.params, memory, self.cluster)
        with np.errstate(invalid="ignore"):  # what was not written is NaN
            error = np.abs(out.astype(np.float64) - self.expected).max()
        assert error <= self.tolerance * np.abs(self.expected).max(), f"off by {error}"
        return module.forms


@dataclass
class Case:
    make: Callable[..., Trial]
    settings: dict

    def __str__(self):
        settings = (f"{name}={value}" for name, value in self.settings.items())
        return re.sub(r"[ ']", "", f"{self.make.__name__}({','.join(settings)})")

    def trial(self):
        return self.make(np.random.default_rng(0), **self.settings)


def case(make, **settings):
    return Case(make, settings)


def sample(random, element, shape):
    """Values that use every bit of the type's significand."""
    dtype = np.dtype(DTYPES[element])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype if dtype.itemsize == 1 else np.int16)
        return aligned(random.integers(limits.min, limits.max + 1, shape).astype(dtype))
    if element in ("ue8m0", "ue4m3"):
        return aligned(np.exp2(random.uniform(-3, 3, shape)).astype(np.float32).astype(dtype))
    values = aligned((2 * random.standard_normal(shape)).astype(np.float32).astype(dtype))
    if element == "tf32":
        values.view(np.uint32)[...] &= 0xFFFFE000
    return values


def exact(values):
    return values.astype(np.float64)


def packed(values, axis):
    """Two `e2m1` in each byte, the first in its lower half. Other types stay as they are."""
    if values.dtype != DTYPES["e2m1"]:
        return aligned(values)
    codes = np.moveaxis(values.view(np.uint8), axis, 0)
    return aligned(np.moveaxis(codes[::2] | codes[1::2] << 4, 0, axis))


def tiled(scales):
    """From [row, block] to tiles of 128 rows and 4 blocks, each as [row % 32, row / 32, block]."""
    rows, blocks = scales.shape
    return aligned(scales.reshape(rows // 128, 4, 32, blocks // 4, 4).transpose(0, 3, 2, 1, 4))


_BEFORE = "fence.proxy.async; tcgen05.fence::before_thread_sync;"
_AFTER = "tcgen05.fence::after_thread_sync;"


def conforming(ptx):
    """Mend what Triton and CUTLASS do against the letter of the ISA, as the simulator is strict.

    Nothing here changes a value or stands in for a barrier.
    """
    # Triton gives this a shared address where the ISA takes a generic one.
    ptx = ptx.replace("arrive::one.b64", "arrive::one.shared::cluster.b64")
    # And the warps of one warpgroup run different copies of this.
    ptx = re.sub(r"setmaxnreg[^;]*;", "", ptx)
    # Both leave out most fences.
    guard = r"(?:@!?%?\w+\s+)?"
    barrier = rf"{guard}\b(?:bar|barrier)(?:\.cta|\.warp|\.cluster)?\.(?:sync|arrive|wait)[^;]*;"
    arrival = rf"{guard}\bmbarrier\.arrive[^;]*;"
    wait = r"\bmbarrier\.(?:try|test)_wait[^;]*;"
    ptx = re.sub(barrier, rf"{_BEFORE} \g<0> {_AFTER}", ptx)
    ptx = re.sub(arrival, rf"{_BEFORE} \g<0>", ptx)
    return re.sub(wait, rf"\g<0> {_AFTER}", ptx)
