"""Decoding from a paged cache: grouped-query attention, and multi-head latent attention.

The library's ops choose their own splits. Triton's twins take those given here, and always combine
them in a second launch.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library, worst_row

QUERY_HEADS, KEY_HEADS, DEPTH = 32, 8, 128
LATENT, ROPE, LATENT_PAGE, LATENT_SCALE = 512, 64, 64, 192**-0.5
TOLERANCE = 0.01

PAGED = {"library": library("decode", "paged_decode", T="bf16", D=DEPTH)}
MLA = {"library": library("decode", "mla_decode", T="bf16")}


class Sequences:
    """Of one length, in shuffled pages."""

    def __init__(self, bench: Bench, batch: int, length: int, page: int) -> None:
        self.bench, self.length, self.page = bench, length, page
        self.table = torch.randperm(batch * -(-length // page)).view(batch, -1)
        self.table = self.table.to(bench.device, torch.int32)
        self.lengths = torch.full((batch,), length, dtype=torch.int32, device=bench.device)

    def cache(self, heads: int, depth: int) -> torch.Tensor:
        return self.bench.randn(self.table.numel(), self.page, heads, depth)

    def in_order(self, cache: torch.Tensor) -> torch.Tensor:
        """As [batch, heads, length, depth]."""
        return cache[self.table].flatten(1, 2)[:, : self.length].transpose(1, 2).contiguous()


class Results:
    """What a twin writes, with so many splits of each sequence."""

    def __init__(self, bench: Bench, batch: int, splits: int, heads: int, depth: int) -> None:
        self.splits = splits
        self.out = bench.output(batch, heads, depth)
        self.parts = bench.output(batch, splits, heads, depth, dtype=torch.float32)
        self.lse = bench.output(batch, splits, heads, dtype=torch.float32)

    def by_triton(self, launch: Callable[[torch.Tensor, torch.Tensor], object]) -> torch.Tensor:
        from benchmarks.workloads import decode_twins  # a dry run needs no Triton

        batch, heads, depth = self.out.shape
        launch(self.parts, self.lse)
        decode_twins.combine[heads, batch](self.parts, self.lse, self.out, self.splits, depth)
        return self.out


def paged(batch: int, length: int, page: int, splits: int, bench: Bench) -> Race:
    key_heads, group, scale = KEY_HEADS, QUERY_HEADS // KEY_HEADS, DEPTH**-0.5
    if bench.dry:
        batch, length, key_heads = 1, 300, 1
    sequences, q = (
        Sequences(bench, batch, length, page),
        bench.randn(batch, key_heads * group, DEPTH),
    )
    table, lengths = sequences.table, sequences.lengths
    caches = bench.rotate(*(sequences.cache(key_heads, DEPTH) for _ in "kv"))
    dense = bench.rotate(*map(sequences.in_order, caches(0)))
    results = Results(bench, batch, splits, key_heads * group, DEPTH)

    def run(name: str, call: int) -> torch.Tensor:
        return bench.kernel(name)(q, *caches(call), table, lengths, scale)

    def cudnn(call: int) -> torch.Tensor:
        """On a copy of the cache that is not paged."""
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(q[:, :, None], *dense(call), enable_gqa=True)

    def twin(call: int) -> torch.Tensor:
        from benchmarks.workloads import decode_twins

        launch = decode_twins.paged[key_heads, splits, batch]
        rest = table.shape[1], scale, key_heads, group, page, 64
        return results.by_triton(
            lambda *sums: launch(q, *caches(call), table, lengths, *sums, *rest, num_stages=3)
        )

    grouped = q.view(batch, key_heads, group, DEPTH)
    expected = [
        (rows.float() @ k.float().mT * scale).softmax(-1) @ v.float()
        for rows, k, v in zip(grouped, *dense(0), strict=True)
    ]
    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"cudnn": cudnn, "triton": twin},
        error=worst_row(torch.stack(expected)),
        tolerance=TOLERANCE,
        traffic=sum(x.nbytes for x in dense(0)),
    )


def mla(heads: int, splits: int, bench: Bench) -> Race:
    batch, length = (1, 70) if bench.dry else (64, 4090)
    sequences = Sequences(bench, batch, length, LATENT_PAGE)
    table, lengths = sequences.table, sequences.lengths
    q, cache = bench.randn(batch, heads, LATENT + ROPE), sequences.cache(1, LATENT + ROPE)
    results = Results(bench, batch, splits, heads, LATENT)
    finer = Results(bench, batch, 2 * splits, heads, LATENT)

    def run(name: str, call: int) -> torch.Tensor:
        return bench.kernel(name)(q, cache, table, lengths, LATENT_SCALE)

    def twin(into: Results, keys: int, stages: int, call: int) -> torch.Tensor:
        from benchmarks.workloads import decode_twins

        rows = min(heads, 64)
        launch = decode_twins.mla[heads // rows, into.splits, batch]
        rest = table.shape[1], LATENT_SCALE, heads, rows, keys
        options = {"num_warps": 8 if rows == 64 else 4, "num_stages": stages}
        return into.by_triton(
            lambda *sums: launch(q, cache, table, lengths, *sums, *rest, **options)
        )

    keys = sequences.in_order(cache)[:, 0].float()
    expected = (q.float() @ keys.mT * LATENT_SCALE).softmax(-1) @ keys[..., :LATENT]
    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={
            "triton": partial(twin, results, 64, 2),
            "triton, 32 keys": partial(twin, results if heads > 16 else finer, 32, 3),
        },
        error=worst_row(expected),
        tolerance=TOLERANCE,
        traffic=keys.numel() * cache.element_size(),
    )


WORKLOADS = [
    *(
        Workload(
            f"decode {batch}x{length}, pages of {page}",
            PAGED,
            partial(paged, batch, length, page, splits),
            [Goal(0.97)],
            group="paged decode",
        )
        for batch, length, page, splits in (
            (64, 4090, 16, 1),
            (64, 4090, 64, 1),
            (1, 32760, 16, 32),
        )
    ),
    Workload("mla 64x4090, 128 heads", MLA, partial(mla, 128, 1), [Goal(1.9)], group="MLA decode"),
    Workload("mla 64x4090, 16 heads", MLA, partial(mla, 16, 2), [Goal(1.05)], group="MLA decode"),
]
