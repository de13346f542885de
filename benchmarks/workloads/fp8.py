"""Block-scaled fp8 matmul on DeepSeek-V3's shapes, beside cuBLAS's."""

from functools import partial

import torch

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library, worst_row

GROUP = 128
FEW_ROWS = 64
# By N and K, the goal for few rows. Memory bounds those.
SHAPES = {(7168, 16384): 0.79, (24576, 1536): 0.94, (4096, 7168): 1.36}
BUILDS = {"library": library("fp8", "matmul_fp8", OUT="bf16")}


def block_scaled(m: int, n: int, k: int, bench: Bench) -> Race:
    if bench.dry:
        m, n, k = min(m, 200), 256, 384
    a, b = (bench.randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    a_scales = torch.rand(k // GROUP, m, device=bench.device) + 0.5
    b_scales = torch.rand(n // GROUP, k // GROUP, device=bench.device) + 0.5
    weights, c = bench.rotate(b, b_scales), bench.output(m, n)

    def run(name: str, call: int) -> torch.Tensor:
        bench.kernel(name)(a, a_scales, *weights(call), c)
        return c

    def cublas(call: int) -> torch.Tensor:
        right, scales = weights(call)
        return torch._scaled_mm(a, right.T, a_scales.T, scales.T, out_dtype=torch.bfloat16)

    left = a.float() * a_scales.T.repeat_interleave(GROUP, 1)
    right = b.float() * b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"cublas": cublas},
        error=worst_row(left @ right.T),
        tolerance=0.01,
        traffic=n * k + m * k + 2 * m * n if m <= FEW_ROWS else 0,
    )


WORKLOADS = [
    Workload(
        f"fp8 {m}x{n}x{k}",
        BUILDS,
        partial(block_scaled, m, n, k),
        [Goal(goal_for_few if m == FEW_ROWS else 1.0)],
        group=f"block-scaled fp8, M={m}",
    )
    for m in (4096, FEW_ROWS)
    for (n, k), goal_for_few in SHAPES.items()
]
