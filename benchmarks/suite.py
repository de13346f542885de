"""The benchmark cases and their peers.

Each case gives its inputs, a reference result, the vendor's implementation (PyTorch, so cuBLAS or
cuDNN) and Triton candidates, of which the fastest counts. A peer may be made faster, never slower.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from unittest import mock

import torch
import torch.nn.functional as F
import triton
import triton_kernels as peers
from builds import Build, example
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.compiler import CompiledKernel
from triton.tools.tensor_descriptor import TensorDescriptor

from tkc.tools.recording.timing import Run

F16, BF16, F32, FP8 = torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn


@dataclass(frozen=True, kw_only=True)
class Case:
    """A benchmark's arrays on the GPU, and the ways to compute `out` from them."""

    out: torch.Tensor
    reference: Callable[[], torch.Tensor]
    work: float  # bytes moved or floating-point operations
    vendor: Run
    triton: dict[str, Run]
    arguments: tuple[object, ...]  # for tkc's kernel
    keywords: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Benchmark:
    family: str
    make_case: Callable[[], Case]
    build: Build
    sustained: bool = False

    @property
    def unit(self) -> str:
        return "TB/s" if self.family == "bandwidth" else "TFLOP/s"


def rand(*shape: int, dtype: torch.dtype = F16) -> torch.Tensor:
    return torch.randn(*shape, device="cuda").to(dtype)


def add(n: int) -> Case:
    x, y = rand(n, dtype=F32), rand(n, dtype=F32)
    out = torch.empty_like(x)
    return Case(
        out=out,
        reference=lambda: x + y,
        work=12 * n,
        vendor=lambda: torch.add(x, y, out=out),
        triton={
            f"BLOCK={block} warps={warps}": partial(
                peers.add[(triton.cdiv(n, block),)], x, y, out, n, block, num_warps=warps
            )
            for block, warps in [(1024, 4), (1024, 8), (4096, 8)]
        },
        arguments=(x, y, out),
    )


def row_candidates(
    kernel: triton.JITFunction, rows: int, cols: int, *arguments: object
) -> dict[str, Run]:
    block = triton.next_power_of_2(cols)
    return {
        f"warps={warps}": partial(kernel[(rows,)], *arguments, block, num_warps=warps)
        for warps in (1, 2, 4, 8, 16, 32)
        if 4 <= block // (32 * warps) <= 64
    }


def softmax(rows: int, cols: int) -> Case:
    x = rand(rows, cols)
    out = torch.empty_like(x)
    return Case(
        out=out,
        reference=lambda: x.float().softmax(1),
        work=4 * x.numel(),
        vendor=lambda: x.softmax(1),
        triton=row_candidates(peers.softmax, rows, cols, x, out, cols),
        arguments=(x, out),
    )


def layer_norm(rows: int, cols: int) -> Case:
    x, weight, bias = (rand(*shape, dtype=BF16) for shape in [(rows, cols), (cols,), (cols,)])
    out = torch.empty_like(x)
    return Case(
        out=out,
        reference=lambda: F.layer_norm(x.float(), (cols,), weight.float(), bias.float()),
        work=4 * x.numel(),
        vendor=partial(F.layer_norm, x, (cols,), weight, bias),
        triton=row_candidates(peers.layer_norm, rows, cols, x, weight, bias, out, cols, 1e-5),
        arguments=(x, weight, bias, out, 1e-5),
    )


def dropout(n: int, p: float = 0.25, seed: int = 1234) -> Case:
    x = rand(n, dtype=F32)
    out = torch.empty_like(x)

    def launch(result: torch.Tensor, block: int) -> torch.Tensor:
        peers.dropout[(triton.cdiv(n, block),)](x, result, n, p, seed, block)
        return result

    return Case(
        out=out,
        reference=lambda: launch(torch.empty_like(x), 1024),  # PyTorch draws another stream
        work=8 * n,
        vendor=lambda: F.dropout(x, p),
        triton={f"BLOCK={block}": partial(launch, out, block) for block in (512, 1024, 2048)},
        arguments=(x, out, p, seed),
    )


def transpose(n: int) -> Case:
    x = rand(n, n)
    out = torch.empty_like(x)
    return Case(
        out=out,
        reference=lambda: x.T,
        work=4 * n * n,
        vendor=lambda: out.copy_(x.T),
        triton={
            f"{bm}x{bn} warps={warps}": partial(
                peers.transpose[(n // bm, n // bn)], x, out, n, n, bm, bn, num_warps=warps
            )
            for bm, bn, warps in [(64, 64, 4), (64, 128, 8), (128, 128, 8)]
        },
        arguments=(x, out),
    )


@dataclass(frozen=True)
class Tiling:
    bm: int
    bn: int
    bk: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"{self.bm}x{self.bn}x{self.bk} warps={self.warps} stages={self.stages}"

    def tiles(self, out: torch.Tensor) -> int:
        return triton.cdiv(out.shape[0], self.bm) * triton.cdiv(out.shape[1], self.bn)

    def keywords(self) -> dict[str, int]:
        sizes = {"BM": self.bm, "BN": self.bn, "BK": self.bk}
        return sizes | {"num_warps": self.warps, "num_stages": self.stages}


MMA_SYNC_TILINGS = [
    Tiling(128, 128, 32, 4, 4),
    Tiling(128, 128, 64, 4, 3),
    Tiling(128, 256, 32, 8, 3),
    Tiling(128, 256, 32, 8, 4),
    Tiling(128, 256, 64, 8, 3),
    Tiling(256, 128, 64, 8, 3),
]


def hopper_tilings(a: torch.Tensor) -> list[Tiling]:
    if a.shape[0] <= 64:
        return [Tiling(16, 64, 256, 4, 4), Tiling(16, 32, 256, 2, 5), Tiling(16, 64, 128, 4, 6)]
    bk = 128 // a.element_size()
    shapes = [(256, 8, 3), (256, 8, 4), (128, 4, 4), (128, 8, 5)]
    return [Tiling(128, bn, bk, warps, stages) for bn, warps, stages in shapes]


def pointer_matmul(
    kernel: triton.JITFunction, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tiling: Tiling
) -> Callable[[], CompiledKernel]:
    launch = kernel[(tiling.tiles(out),)]
    return partial(launch, a, b, out, *out.shape, a.shape[1], *b.stride(), **tiling.keywords())


def tma_matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tiling: Tiling) -> Run:
    bm, bn, bk = tiling.bm, tiling.bn, tiling.bk
    b_is_nk = not b.is_contiguous()
    stored_cols = bn // 2 if (bn, tiling.stages) == (256, 4) else bn
    blocks = [
        (a, [bm, bk]),
        (b.T, [bn, bk]) if b_is_nk else (b, [bk, bn]),
        (out, [bm, stored_cols]),
    ]
    maps = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    programs = min(torch.cuda.get_device_properties(0).multi_processor_count, tiling.tiles(out))
    launch = peers.matmul_tma[(programs,)]
    return partial(launch, *maps, *out.shape, a.shape[1], B_IS_NK=b_is_nk, **tiling.keywords())


def without_wgmma(launch: Callable[[], CompiledKernel]) -> Run:
    """Triton compiles at the first call, and its disk cache is keyed by this variable too."""
    compiled = False

    def run() -> None:
        nonlocal compiled
        if compiled:
            launch()
            return
        with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
            ptx = launch().asm["ptx"]
        assert "mma.sync.aligned" in ptx and "wgmma.mma_async" not in ptx
        compiled = True

    return run


def pointer_candidates(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Run]:
    return {
        f"pointers {tiling}": pointer_matmul(peers.matmul, a, b, out, tiling)
        for tiling in hopper_tilings(a)
    }


def all_candidates(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Run]:
    candidates = pointer_candidates(a, b, out)
    if all(extent % 8 == 0 for extent in b.shape):  # TMA cannot describe other rows
        candidates |= {
            f"tma {tiling}": tma_matmul(a, b, out, tiling) for tiling in hopper_tilings(a)
        }
    return candidates


def mma_sync_candidates(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Run]:
    return {
        f"mma.sync {tiling}": without_wgmma(
            pointer_matmul(peers.matmul_mma_sync, a, b, out, tiling)
        )
        for tiling in MMA_SYNC_TILINGS
    }


def matmul(
    m: int,
    n: int,
    k: int,
    dtype: torch.dtype = F16,
    b_is_nk: bool = False,
    candidates: Callable[..., dict[str, Run]] = all_candidates,
) -> Case:
    a = rand(m, k, dtype=dtype)
    stored = rand(n, k, dtype=dtype) if b_is_nk else rand(k, n, dtype=dtype)
    b = stored.T if b_is_nk else stored
    out = torch.empty(m, n, device="cuda", dtype=F16 if dtype == FP8 else dtype)
    if dtype == FP8:
        one = torch.ones((), device="cuda")
        vendor = partial(torch._scaled_mm, a, b, one, one, out_dtype=F16, use_fast_accum=True)
    else:
        vendor = partial(torch.matmul, a, b, out=out)
    return Case(
        out=out,
        reference=lambda: a.float() @ b.float(),
        work=2 * m * n * k,
        vendor=vendor,
        triton=candidates(a, b, out),
        arguments=(a, stored, out),
    )


def matmul_pointers(m: int, n: int, k: int) -> Case:
    case = matmul(m, n, k, candidates=pointer_candidates)
    return replace(case, keywords={"M": m, "N": n, "K": k})


def attention(batch: int, heads: int, length: int, d: int, causal: bool) -> Case:
    q, k, v = (rand(batch, heads, length, d) for _ in range(3))
    out = torch.empty_like(q)

    def vendor() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def candidate(bm: int, bn: int, warps: int, stages: int) -> Run:
        maps = [
            TensorDescriptor.from_tensor(tensor.view(-1, d), [rows, d])
            for tensor, rows in [(q, bm), (k, bn), (v, bn), (out, bm)]
        ]
        scale = math.log2(math.e) / math.sqrt(d)
        launch = peers.attention[(length // bm, batch * heads)]
        arguments = (*maps, length, scale, d, bm, bn, causal)
        return partial(launch, *arguments, num_warps=warps, num_stages=stages)

    shapes = [(128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 3), (128, 64, 4, 2), (64, 64, 4, 3)]
    return Case(
        out=out,
        reference=vendor,
        work=4 * batch * heads * length * length * d / (2 if causal else 1),
        vendor=vendor,
        triton={
            f"{bm}x{bn} warps={warps} stages={stages}": candidate(bm, bn, warps, stages)
            for bm, bn, warps, stages in shapes
        },
        arguments=tuple(tensor.view(-1, length, d) for tensor in (q, k, v, out)),
        keywords={"CAUSAL": causal},
    )


SOFTMAX = example("softmax", T="f16")
LAYER_NORM = example("layer_norm", T="bf16")
MATMUL = example("matmul", T="f16")
MATMUL_POINTERS = example("matmul_pointers")


def matmul_nt(operands: str, result: str) -> Build:
    return example("matmul", "matmul_nt", T=operands, OUT=result)


def attention_benchmark(batch: int, heads: int, length: int, d: int, causal: bool) -> Benchmark:
    build = example("attention", T="f16", D=d, CAUSAL=causal)
    return Benchmark("attention", partial(attention, batch, heads, length, d, causal), build)


# Matmuls that hold both compilers to one instruction or one style are families of their own, so
# that they neither flatter nor dilute the mean of the others.
BENCHMARKS = {
    "add f32 2^27": Benchmark("bandwidth", partial(add, 2**27), example("add")),
    "softmax f16 32768x4096": Benchmark("bandwidth", partial(softmax, 32768, 4096), SOFTMAX),
    "softmax f16 4096x32768": Benchmark("bandwidth", partial(softmax, 4096, 32768), SOFTMAX),
    "softmax f16 131072x781": Benchmark("bandwidth", partial(softmax, 131072, 781), SOFTMAX),
    "layer_norm bf16 32768x4096": Benchmark(
        "bandwidth", partial(layer_norm, 32768, 4096), LAYER_NORM
    ),
    "layer_norm bf16 32768x5120": Benchmark(
        "bandwidth", partial(layer_norm, 32768, 5120), LAYER_NORM
    ),
    "dropout f32 2^27": Benchmark(
        "bandwidth", partial(dropout, 2**27), example("dropout", T="f32")
    ),
    "transpose f16 8192": Benchmark(
        "bandwidth", partial(transpose, 8192), example("transpose", T="f16")
    ),
    "matmul f16 2048^3": Benchmark("matmul", partial(matmul, 2048, 2048, 2048), MATMUL),
    "matmul f16 4096^3": Benchmark("matmul", partial(matmul, 4096, 4096, 4096), MATMUL),
    "matmul bf16 8192^3 nk": Benchmark(
        "matmul", partial(matmul, 8192, 8192, 8192, BF16, True), matmul_nt("bf16", "bf16")
    ),
    "matmul f16 3000x5000x2008": Benchmark("matmul", partial(matmul, 3000, 5000, 2008), MATMUL),
    "matmul f16 2048x50257x768 nk": Benchmark(
        "matmul", partial(matmul, 2048, 50257, 768, F16, True), matmul_nt("f16", "f16")
    ),
    "matmul bf16 16x8192x8192 nk": Benchmark(
        "matmul", partial(matmul, 16, 8192, 8192, BF16, True), matmul_nt("bf16", "bf16")
    ),
    "matmul fp8 8192^3 nk": Benchmark(
        "matmul", partial(matmul, 8192, 8192, 8192, FP8, True), matmul_nt("f8e4m3", "f16")
    ),
    "matmul f16 4096^3 mma.sync": Benchmark(
        "mma.sync matmul",
        partial(matmul, 4096, 4096, 4096, candidates=mma_sync_candidates),
        example("matmul", sm=80, T="f16"),
    ),
    "matmul f16 4096^3 pointers": Benchmark(
        "pointer matmul", partial(matmul_pointers, 4096, 4096, 4096), MATMUL_POINTERS
    ),
    "matmul f16 3000x5000x2008 pointers": Benchmark(
        "pointer matmul", partial(matmul_pointers, 3000, 5000, 2008), MATMUL_POINTERS
    ),
    "attention f16 4x32x4096x128": attention_benchmark(4, 32, 4096, 128, False),
    "attention f16 4x32x4096x128 causal": attention_benchmark(4, 32, 4096, 128, True),
    "attention f16 8x32x2048x64 causal": attention_benchmark(8, 32, 2048, 64, True),
    # Last, because it heats the card.
    "matmul bf16 8192^3 nk sustained": Benchmark(
        "matmul",
        partial(matmul, 8192, 8192, 8192, BF16, True),
        matmul_nt("bf16", "bf16"),
        sustained=True,
    ),
}
