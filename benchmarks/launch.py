"""The host's time to launch add from Python on PyTorch tensors, with every check, against Triton.

    python benchmarks/launch.py

The tensors are small, so the GPU keeps up and only the host is timed. The contenders take turns,
and each figure is the median of the rounds. Triton is called as its users call it, with the grid
worked out in plain arithmetic.

Then it times the ops of launch_ops.tk, which allocate, against as many calls of add. Their rounds
are short, so that the driver's queue never fills and makes the host wait.
"""

import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import triton_kernels
from builds import EXAMPLES

import tkc

CALLS, ROUNDS, LENGTH, BLOCK = 4000, 9, 1024, 1024
TARGET = 0.55
OP_LAUNCHES, OP_ROUNDS, OP_TARGET = 800, 31, 0.5

Call = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def make_calls(*, step: int, length: Callable[[int], int]) -> list[Call]:
    """Enough calls for every round and a warm-up. Each starts `step` elements after the last."""
    count = CALLS * (ROUNDS + 1)
    size = max(index * step + length(index) for index in range(count))
    x, y, out = (torch.randn(size, device="cuda") for _ in range(3))
    parts = (slice(index * step, index * step + length(index)) for index in range(count))
    return [(x[part], y[part], out[part]) for part in parts]


def microseconds(launch: Callable[..., object], calls: list[Call]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for x, y, out in calls:
        launch(x, y, out)
    return (time.perf_counter() - start) / len(calls) * 1e6


def kernels_against_triton() -> None:
    with tempfile.TemporaryDirectory() as folder:
        kernels = tkc.load(tkc.compile(EXAMPLES / "add.tk", sm="native", out_dir=folder))

    def with_tkc(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> None:
        kernels.add(x, y, out)

    def with_triton(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> None:
        n = out.numel()
        triton_kernels.add[((n + BLOCK - 1) // BLOCK,)](x, y, out, n, BLOCK=BLOCK)

    def with_torch(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> None:
        torch.add(x, y, out=out)

    cases = {
        "the same tensors": make_calls(step=0, length=lambda _: LENGTH)[:1] * CALLS * (ROUNDS + 1),
        "addresses never repeat": make_calls(step=4, length=lambda _: LENGTH),
        "nor do lengths": make_calls(step=4, length=lambda index: LENGTH + 16 * index),
    }
    print(f"{torch.cuda.get_device_name()}; microseconds a launch; the target is {TARGET}x Triton")
    print(f"{'':24}{'tkc':>8}{'Triton':>8}{'torch':>8}{'ratio':>8}")
    for name, calls in cases.items():
        times = {launch: list[float]() for launch in (with_tkc, with_triton, with_torch)}
        for launch in times:
            x, y, out = calls[0]
            out.zero_()
            microseconds(launch, calls[:CALLS])
            assert torch.equal(out, x + y)
        for start in range(CALLS, len(calls), CALLS):
            for launch, found in times.items():
                found.append(microseconds(launch, calls[start : start + CALLS]))
        ours, theirs, eager = map(statistics.median, times.values())
        print(f"{name:24}{ours:8.2f}{theirs:8.2f}{eager:8.2f}{ours / theirs:8.2f}")


def ops_against_kernels() -> None:
    with tempfile.TemporaryDirectory() as folder:
        add = tkc.load(tkc.compile(EXAMPLES / "add.tk", sm="native", out_dir=folder)).add
        source = Path(__file__).with_name("launch_ops.tk")
        ops = tkc.load(tkc.compile(source, sm="native", include=EXAMPLES, out_dir=folder))
    count = OP_LAUNCHES * (OP_ROUNDS + 1)
    x, y, out = torch.ones(3, LENGTH, device="cuda")
    weights = torch.ones(25, LENGTH, device="cuda")
    cache = torch.zeros(25, count // 100 + 1, LENGTH, device="cuda")
    memory, positions = torch.ones(4 * count + LENGTH, device="cuda"), itertools.count()
    first, second = (iter(memory.unfold(0, LENGTH, 4)[: count // 10].unbind()) for _ in range(2))
    assert (ops.ten(x, y) == 11).all()

    def kernel_calls(launches: int) -> None:
        for _ in range(launches):
            add(x, y, out)

    cases: dict[str, tuple[int, Callable[[], object]]] = {
        "10, the same tensors": (10, lambda: ops.ten(x, y)),
        "10, 1 has a new address": (10, lambda: ops.ten(next(first), y)),
        "10, all have new addresses": (10, lambda: ops.ten(x, next(second))),
        "100, the same position": (100, lambda: ops.hundred(x, weights, cache, 0)),
        "100, a new position": (100, lambda: ops.hundred(x, weights, cache, next(positions))),
    }
    print(f"microseconds a call; the target for ten launches is {OP_TARGET}x ten calls")
    print(f"{'launches of the op':26}{'op':>8}{'calls':>8}{'ratio':>8}")
    for name, (launches, call) in cases.items():
        times = {run: list[float]() for run in (call, functools.partial(kernel_calls, launches))}
        for _ in range(OP_ROUNDS):
            for run, found in times.items():
                found.append(round_microseconds(run, OP_LAUNCHES // launches))
        ours, theirs = map(statistics.median, times.values())
        print(f"{name:26}{ours:8.1f}{theirs:8.1f}{ours / theirs:8.2f}")
    assert (ops.ten(x, y) == 11).all() and (cache[:, 1, 0].cpu() == torch.arange(4, 104, 4)).all()


def round_microseconds(run: Callable[[], object], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls * 1e6


if __name__ == "__main__":
    kernels_against_triton()
    ops_against_kernels()
