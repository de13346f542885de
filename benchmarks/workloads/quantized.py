"""Matrix multiplication by 4-bit weights, beside cuBLAS on the same weights in `bf16`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import torch

from benchmarks.builds import Build
from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library, worst_row

SHAPES = ((28672, 4096), (4096, 14336))  # N and K, of Llama 3 8B's two largest layers
GOALS = {1: Goal(0.75, "copy"), 16: Goal(0.75, "copy"), 64: Goal(1.0), 256: Goal(0.95)}  # by M
REPACK = library("repacked", "repack_mxfp4")
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


class Weights(NamedTuple):
    packed: torch.Tensor
    scales: torch.Tensor
    widened: torch.Tensor  # [N, K]


Maker = Callable[[int, int, str], Weights]


def int4_weights(n: int, k: int, device: str) -> Weights:
    nibbles = torch.randint(0, 16, (n, k), device=device, dtype=torch.uint8)
    scales = (torch.rand(k // 128, n, device=device) * 0.01 + 0.005).bfloat16()
    words = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(torch.int32)
    widened = (nibbles.bfloat16() - 8) * scales.t().repeat_interleave(128, 1)
    return Weights(words.t().contiguous(), scales, widened.contiguous())


def mxfp4_weights(n: int, k: int, device: str) -> Weights:
    codes = torch.randint(0, 16, (n, k), device=device, dtype=torch.uint8)
    scales = torch.randint(118, 123, (n, k // 32), device=device, dtype=torch.uint8)
    values = torch.tensor(E2M1, device=device, dtype=torch.bfloat16)[codes.int()]
    widened = values * torch.exp2(scales - 127.0).bfloat16().repeat_interleave(32, 1)
    return Weights(codes[:, ::2] | codes[:, 1::2] << 4, scales, widened)


def repacked(weights: Weights, bench: Bench) -> tuple[torch.Tensor, ...]:
    n, k = weights.widened.shape
    words = torch.empty((k // 128, n, 16), device=bench.device, dtype=torch.uint32)
    exponents = torch.empty((k // 128, n), device=bench.device, dtype=torch.uint32)
    factors = torch.empty(n, device=bench.device)
    bench.kernel("repack")(weights.packed, weights.scales, words, exponents, factors)
    return words, exponents, factors


def race(make: Maker, m: int, n: int, k: int, bench: Bench) -> Race:
    if bench.dry:
        n, k = 64, 512
    weights, a, c = make(n, k, bench.device), bench.randn(m, k), bench.output(m, n)
    plain, wide = bench.rotate(weights.packed, weights.scales), bench.rotate(weights.widened)
    forms = {name: plain for name, build in bench.builds.items() if build != REPACK}
    if "repack" in bench.builds:
        others = (name for name in forms if bench.builds[name].kernel == "matmul_repacked")
        forms |= dict.fromkeys(others, bench.rotate(*repacked(weights, bench)))

    def run(name: str, call: int) -> torch.Tensor:
        bench.kernel(name)(a, *forms[name](call), c)
        return c

    return Race(
        contenders={name: partial(run, name) for name in forms},
        peers={"cublas_bf16": lambda call: torch.mm(a, wide(call)[0].t(), out=c)},
        error=worst_row(a.float() @ weights.widened.float().t()),
        tolerance=0.01,
        traffic=sum(x.nbytes for x in (weights.packed, weights.scales, a, c)),
    )


def workloads(name: str, make: Maker, builds: Mapping[str, Build]) -> Iterator[Workload]:
    for (n, k), (m, goal) in product(SHAPES, GOALS.items()):
        goals = [replace(goal, contender=each) for each in builds if each != "repack"]
        yield Workload(f"{name} {m}x{n}x{k}", builds, partial(race, make, m, n, k), goals)


INT4 = {"library": library("quantized", "matmul_int4", T="bf16")}
MXFP4 = {
    "library": library("quantized", "matmul_mxfp4"),
    "repacked": library("repacked", "matmul_repacked"),
    "repack": REPACK,
}
WORKLOADS = [*workloads("int4", int4_weights, INT4), *workloads("mxfp4", mxfp4_weights, MXFP4)]
