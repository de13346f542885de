"""The examples on a CPU through OpenCL, beside NumPy, PyTorch and the simulator.

    python benchmarks/cpu.py [add] [softmax] [matmul]

Each contender may use every core, and writes into an output that exists, where it can. They take
turns, and each figure is the least time of a whole call from Python. A ratio is against the faster
of NumPy and PyTorch. tkc's product reads and writes f16, and theirs f32, which is quicker for them.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import tkc
from tkc.devices import find_processor

EXAMPLES = Path(__file__).parents[1] / "examples"
ROUNDS, TURN_SECONDS = 7, 0.1
REST_SECONDS = 0.2  # for the threads of the contender before, which spin for a while

Run = Callable[[], object]
rng = np.random.default_rng(0)


class Case(NamedTuple):
    arguments: tuple[np.ndarray, ...]  # tkc's, with the output last
    numpy: Callable[[], np.ndarray]
    pytorch: Run


def add(length: int) -> Case:
    x, y, out, theirs = (rng.standard_normal(length, np.float32) for _ in range(4))
    a, b, c = map(torch.from_numpy, (x, y, theirs))
    return Case((x, y, out), lambda: np.add(x, y, out=theirs), lambda: torch.add(a, b, out=c))


def softmax(rows: int, columns: int) -> Case:
    x, out, theirs = (rng.standard_normal((rows, columns), np.float32) for _ in range(3))

    def in_numpy() -> np.ndarray:
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=theirs), out=theirs)
        return np.divide(theirs, theirs.sum(1, keepdims=True), out=theirs)

    a, c = map(torch.from_numpy, (x, theirs))
    return Case((x, out), in_numpy, lambda: torch.softmax(a, 1, out=c))


def matmul(m: int, n: int, k: int) -> Case:
    halves = [rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n), (m, n))]
    x, y, theirs = (each.astype(np.float32) for each in halves)
    a, b, c = map(torch.from_numpy, (x, y, theirs))
    return Case(tuple(halves), lambda: np.matmul(x, y, out=theirs), lambda: torch.mm(a, b, out=c))


class Contest(NamedTuple):
    case: Callable[..., Case]
    defines: dict[str, object]
    sizes: list[tuple[int, ...]]
    simulated: tuple[int, ...]  # one of those, at which the simulator takes seconds


CONTESTS = {
    "add": Contest(add, {}, [(1 << 10,), (1 << 20,), (1 << 24,)], (1 << 20,)),
    "softmax": Contest(
        softmax, {"T": "f32"}, [(512, 1024), (8192, 1024), (2048, 4096)], (512, 1024)
    ),
    "matmul": Contest(matmul, {"T": "f16"}, [(512, 512, 512), (1024, 1024, 1024)], (512, 512, 512)),
}


def seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def race(runs: Mapping[str, Run]) -> dict[str, float]:
    least = dict.fromkeys(runs, math.inf)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(REST_SECONDS)
            end = time.perf_counter() + TURN_SECONDS
            while time.perf_counter() < end:
                least[name] = min(least[name], seconds(run))
    return least


def checked(kernel: Any, case: Case) -> Run:
    """Its first call, which builds the entry, must give NumPy's result."""
    got, wanted = case.arguments[-1], case.numpy()
    got.fill(np.nan)
    kernel(*case.arguments)
    assert np.abs(got - wanted).max() <= 20 * np.finfo(got.dtype).eps * np.abs(wanted).max()
    return lambda: kernel(*case.arguments)


def hold(name: str, contest: Contest, folder: str) -> None:
    options = {"kernels": name, "defines": contest.defines, "out_dir": folder}
    manifest = tkc.compile(EXAMPLES / f"{name}.tk", target=["spirv", "sm_80"], **options)
    native, simulated = (tkc.load(manifest, device=each)[name] for each in ("opencl:cpu", "sim"))
    for size in contest.sizes:
        case = contest.case(*size)
        times = race({"tkc": checked(native, case), "NumPy": case.numpy, "PyTorch": case.pytorch})
        line = f"{name} {' x '.join(map(str, size))}".ljust(26)
        line += "".join(f"{each} {value * 1e6:8.1f} us   " for each, value in times.items())
        line += f"ratio {min(times['NumPy'], times['PyTorch']) / times['tkc']:.2f}"
        if size == contest.simulated:
            line += f", and {seconds(checked(simulated, case)) / times['tkc']:.0f} x the simulator"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kernels", nargs="*", metavar="|".join(CONTESTS))
    names = parser.parse_args().kernels or CONTESTS
    if unknown := set(names) - set(CONTESTS):
        parser.error(f"there is no contest for {', '.join(unknown)}")
    print(f"{find_processor('opencl:cpu').name}; PyTorch has {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            hold(name, CONTESTS[name], folder)


if __name__ == "__main__":
    main()
