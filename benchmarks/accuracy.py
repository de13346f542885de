"""The worst error of each `f32` math function, for tkc and for Triton, as a Markdown table.

    python benchmarks/accuracy.py                  on a GPU
    python benchmarks/accuracy.py --device sim     tkc alone, on few samples
    python benchmarks/accuracy.py --device opencl  tkc alone, as SPIR-V

Both compilers get the same arguments, and the reference is NumPy in `f64`. An error is counted in
ulps: the spacing of `f32`s at the exact result, so that correct rounding scores at most 0.5. The
simulator computes approximate instructions exactly, so its figures only show that this runs.
"""

from __future__ import annotations

import argparse
import importlib
import math
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tkc

Array = NDArray[Any]
Runner = Callable[[str, Array, Array], Array]  # from a function's name, `x` and `y`

BLOCK = 512
SAMPLES = {"cuda": 1 << 21, "opencl": 1 << 21, "sim": 4 * BLOCK}
APPROXIMATE_TANH = (
    'tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)'
)


@dataclass(frozen=True)
class Function:
    ours: str
    triton: str
    exact: Callable[..., Array]


FUNCTIONS = {
    "div": Function("x / y", "x / y", np.divide),
    "div_rn": Function("div_rn(x, y)", "tl.div_rn(x, y)", np.divide),
    "sqrt": Function("sqrt(x)", "tl.sqrt(x)", np.sqrt),
    "sqrt_rn": Function("sqrt_rn(x)", "tl.sqrt_rn(x)", np.sqrt),
    "rsqrt": Function("rsqrt(x)", "tl.rsqrt(x)", lambda x: 1 / np.sqrt(x)),
    "exp": Function("exp(x)", "tl.exp(x)", np.exp),
    "exp2": Function("exp2(x)", "tl.exp2(x)", np.exp2),
    "expm1": Function("expm1(x)", "libdevice.expm1(x)", np.expm1),
    "log": Function("log(x)", "tl.log(x)", np.log),
    "log2": Function("log2(x)", "tl.log2(x)", np.log2),
    "log1p": Function("log1p(x)", "libdevice.log1p(x)", np.log1p),
    "sin": Function("sin(x)", "tl.sin(x)", np.sin),
    "cos": Function("cos(x)", "tl.cos(x)", np.cos),
    "tanh": Function("tanh(x)", "libdevice.tanh(x)", np.tanh),
    "one_plus_tanh": Function("1 + tanh(x)", "1 + libdevice.tanh(x)", lambda x: 1 + np.tanh(x)),
    "fast_tanh": Function("tanh(x, fast=True)", APPROXIMATE_TANH, np.tanh),
    "erf": Function("erf(x)", "tl.erf(x)", np.vectorize(math.erf, otypes=[float])),
    "sigmoid": Function("sigmoid(x)", "tl.sigmoid(x)", lambda x: 1 / (1 + np.exp(-x))),
    "pow": Function("pow(x, y)", "libdevice.pow(x, y)", np.power),
}

# A function, and the range of each of its arguments. No result overflows or is subnormal.
CASES: list[tuple[str, list[tuple[float, float]]]] = [
    ("div", [(-1e15, 1e15), (1e-15, 1e15)]),
    ("div_rn", [(-1e15, 1e15), (1e-15, 1e15)]),
    ("sqrt", [(1e-37, 1e38)]),
    ("sqrt_rn", [(1e-37, 1e38)]),
    ("rsqrt", [(1e-37, 1e38)]),
    ("exp", [(-1, 1)]),
    ("exp", [(-87, 88)]),
    ("exp2", [(-126, 127)]),
    ("expm1", [(-20, 88)]),
    ("log", [(0.5, 2)]),
    ("log", [(1e-37, 1e38)]),
    ("log2", [(0.5, 2)]),
    ("log2", [(1e-37, 1e38)]),
    ("log1p", [(-0.999, 1)]),
    ("log1p", [(1, 1e38)]),
    ("sin", [(-100, 100)]),
    ("sin", [(100, 1e38)]),
    ("cos", [(-100, 100)]),
    ("cos", [(100, 1e38)]),
    ("tanh", [(-10, 10)]),
    ("one_plus_tanh", [(-1, 10)]),
    ("fast_tanh", [(-10, 10)]),
    ("erf", [(-5, 5)]),
    ("sigmoid", [(-20, 20)]),
    ("pow", [(0.001, 1000), (-12, 12)]),
]

OUR_KERNEL = """
kernel run_{name}(xs: *f32, ys: *f32, out: *f32):
    i = program_id(0) * {block} + arange(0, {block})
    x, y = load(xs + i), load(ys + i)
    store(out + i, {function.ours})
"""
TRITON_IMPORTS = """
import triton
import triton.language as tl
from triton.language.extra import libdevice
"""
TRITON_KERNEL = """
@triton.jit
def run_{name}(xs, ys, out):
    i = tl.program_id(0) * {block} + tl.arange(0, {block})
    x, y = tl.load(xs + i), tl.load(ys + i)
    tl.store(out + i, {function.triton})
"""


def kernels(template: str) -> str:
    return "".join(template.format(name=n, function=f, block=BLOCK) for n, f in FUNCTIONS.items())


def our_runner(folder: Path, device: Any, sm: int) -> Runner:
    source = folder / "accuracy.tk"
    source.write_text(kernels(OUR_KERNEL))
    target = "spirv" if device == "opencl" else sm
    loaded = tkc.load(tkc.compile(source, target=target, out_dir=folder), device=device)

    def run(name: str, x: Array, y: Array) -> Array:
        out = np.empty_like(x)
        loaded[f"run_{name}"](x, y, out, grid=(len(x) // BLOCK,))
        return out

    return run


def triton_runner(folder: Path) -> Runner:
    torch = importlib.import_module("torch")  # only a machine with a GPU needs it
    source = folder / "accuracy_triton.py"  # Triton reads a kernel's text from its file
    source.write_text(TRITON_IMPORTS + kernels(TRITON_KERNEL))
    sys.path.append(str(folder))
    loaded = vars(importlib.import_module(source.stem))

    def run(name: str, x: Array, y: Array) -> Array:
        xs, ys = torch.from_numpy(x).cuda(), torch.from_numpy(y).cuda()
        out = torch.empty_like(xs)
        loaded[f"run_{name}"][(len(x) // BLOCK,)](xs, ys, out)
        return np.asarray(out.cpu().numpy())

    return run


def sample(rng: np.random.Generator, low: float, high: float, count: int) -> Array:
    """Half evenly over the range, and half evenly over the magnitudes in it."""
    signs = rng.choice([-1, 1], count) if low < 0 else np.ones(count)
    least, greatest = low if low > 0 else 1e-10, np.where(signs < 0, -low, high)
    by_magnitude = signs * np.exp(rng.uniform(np.log(least), np.log(greatest)))
    mixed = np.where(rng.random(count) < 0.5, rng.uniform(low, high, count), by_magnitude)
    return mixed.astype(np.float32)


def worst_ulps(got: Array, exact: Array) -> float:
    exponent = np.where(exact == 0, -125, np.maximum(np.frexp(exact)[1], -125))
    return float(np.max(np.abs(got - exact) / np.ldexp(1.0, exponent - 24)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=list(SAMPLES), default="cuda")
    parser.add_argument("--sm", type=int, default=80, help="the target that tkc compiles for")
    options = parser.parse_args()
    rng = np.random.default_rng(0)

    with tempfile.TemporaryDirectory() as folder:
        runners = {"tkc": our_runner(Path(folder), options.device, options.sm)}
        if options.device == "cuda":
            runners["Triton"] = triton_runner(Path(folder))
        print("| Function | Range |", *(f"{name}, ulps |" for name in runners))
        print("| --- | --- |", *("---: |" for _ in runners))
        for name, ranges in CASES:
            arguments = [sample(rng, *ends, SAMPLES[options.device]) for ends in ranges]
            exact = FUNCTIONS[name].exact(*(x.astype(np.float64) for x in arguments))
            results = [run(name, arguments[0], arguments[-1]) for run in runners.values()]
            where = "; ".join(f"{low:g} to {high:g}" for low, high in ranges)
            errors = (f"{worst_ulps(got, exact):.2f} |" for got in results)
            print(f"| `{FUNCTIONS[name].ours}` | {where} |", *errors)


if __name__ == "__main__":
    main()
