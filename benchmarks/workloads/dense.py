"""Dense matmul beside cuBLAS, and fused epilogues beside cuBLASLt and a second kernel."""

import math
import random
from functools import partial

import torch
from torch.nn import functional

from benchmarks.builds import example
from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library, worst_row

Shape = tuple[int, int, int]  # M, N and K

TOLERANCE = 0.01
DRY_SHAPE = 20, 136, 200
LLAMA_WEIGHTS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))  # Llama 3, 8B
BATCHES = (1, 16, 17, 32, 64, 128, 256, 512, 1024, 2048, 8192)

MATMUL = library("matmul", "matmul_nt", T="bf16", OUT="bf16")


def random_shapes(seed: int, count: int) -> list[Shape]:
    """Any M up to 8192, and widths from 1024 to 16384 in steps of 64, all even in logarithm."""
    generator = random.Random(seed)

    def between(least: int, most: int) -> int:
        return round(math.exp(generator.uniform(math.log(least), math.log(most))))

    return [(between(1, 8192), 64 * between(16, 256), 64 * between(16, 256)) for _ in range(count)]


def dense(shape: Shape, bench: Bench) -> Race:
    m, n, k = DRY_SHAPE if bench.dry else shape
    a, out = bench.randn(m, k), bench.output(m, n)
    # A kernel that streams its weights past L2 must not find there what the peer has left.
    w = bench.randn(n, k, scale=k**-0.5)
    weights, peers_weights = bench.rotate(w), bench.rotate(w.clone())

    def run(name: str, call: int) -> torch.Tensor:
        bench.kernel(name)(a, *weights(call), out)
        return out

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"cublas": lambda call: torch.mm(a, peers_weights(call)[0].t(), out=out)},
        error=worst_row(product(a, w)),
        tolerance=TOLERANCE,
    )


def product(a: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """In `f32`, which only a GPU gives from `bf16` operands."""
    return torch.mm(a, w.t(), torch.float32) if a.is_cuda else a.float() @ w.float().t()


def linear(shape: Shape, has_gelu: bool, bench: Bench) -> Race:
    m, n, k = DRY_SHAPE if bench.dry else shape
    x, w, out = bench.randn(m, k), bench.randn(n, k, scale=k**-0.5), bench.output(m, n)
    bias, residual = bench.randn(n), bench.randn(m, n)
    expected = product(x, w) + bias
    if has_gelu:
        expected = functional.gelu(expected, approximate="tanh")

    def run(name: str, _: int) -> torch.Tensor:
        bench.kernel(name)(x, w, bias, residual, out)
        return out

    def vendor(_: int) -> torch.Tensor:
        if has_gelu:
            return torch._addmm_activation(bias, x, w.t(), use_gelu=True).add_(residual)
        return torch.addmm(bias, x, w.t(), out=out).add_(residual)

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"cublaslt + add": vendor},
        yardsticks={"bare cublas": lambda _: torch.mm(x, w.t(), out=out)},
        error=worst_row(expected + residual),
        tolerance=TOLERANCE,
    )


def swiglu(shape: Shape, bench: Bench) -> Race:
    m, n, k = DRY_SHAPE if bench.dry else shape
    x, w = bench.randn(m, k), bench.randn(2 * n, k, scale=k**-0.5)
    wide, out = bench.output(m, 2 * n), bench.output(m, n)

    def run(name: str, _: int) -> torch.Tensor:
        bench.kernel(name)(x, w[:n], w[n:], out)
        return out

    def unfused(_: int) -> torch.Tensor:
        torch.mm(x, w.t(), out=wide)
        bench.kernel("activation")(wide[:, :n], wide[:, n:], out)
        return out

    return Race(
        contenders={name: partial(run, name) for name in bench.builds if name != "activation"},
        peers={"cublas + swiglu.tk": unfused},
        yardsticks={"bare cublas": lambda _: torch.mm(x, w.t(), out=wide)},
        error=worst_row(functional.silu(product(x, w[:n])) * product(x, w[n:])),
        tolerance=TOLERANCE,
    )


def title(kind: str, shape: Shape) -> str:
    return f"{kind} {'x'.join(map(str, shape))}"


def dense_workload(shape: Shape, group: str) -> Workload:
    builds = {"library": MATMUL}
    return Workload(title(group, shape), builds, partial(dense, shape), [Goal(0.95)], group)


def linear_workload(shape: Shape, kernel: str, goal: float) -> Workload:
    builds = {"library": library("linear", kernel, T="bf16", bias="present", residual="present")}
    race = partial(linear, shape, kernel == "linear_gelu")
    return Workload(title(f"{kernel} + residual", shape), builds, race, [Goal(goal)], "epilogues")


def swiglu_workload(shape: Shape, goal: float) -> Workload:
    builds = {
        "library": library("linear", "linear_swiglu", T="bf16"),
        "activation": example("swiglu", T="bf16"),
    }
    return Workload(title("linear_swiglu", shape), builds, partial(swiglu, shape), [Goal(goal)])


WORKLOADS = [
    *(dense_workload((m, n, k), "dense llama") for m in BATCHES for n, k in LLAMA_WEIGHTS),
    # The library's costs were fitted to some of those above and to other seeds', not to these.
    *(dense_workload(shape, "dense random") for shape in random_shapes(seed=0, count=20)),
    linear_workload((8192, 4096, 4096), "linear", 1.12),
    linear_workload((8192, 4096, 4096), "linear_gelu", 1.12),
    linear_workload((16384, 4096, 1024), "linear_gelu", 1.45),
    swiglu_workload((4096, 14336, 4096), 1.03),
]
