"""Attention forward, beside cuDNN, or beside flash SDPA where there is a window."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library, source, worst_row

TOLERANCE = 0.02
NO_WINDOW = 2**30
RAGGED = (6000, 300, 4096, 1500, 77, 2219, 1024, 1168)
QUEUE = Path(__file__).with_name("attention_queue.tk")


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    key_heads: int
    length: int
    size: int
    causal: bool = True
    element: str = "bf16"
    tokens_first: bool = False  # whether the heads of a token lie side by side

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.key_heads}" if self.heads > self.key_heads else self.heads
        mask = " causal" if self.causal else ""
        return f"{self.element} {self.batch}x{heads}x{self.length}x{self.size}{mask}"


def reference(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, window: int = NO_WINDOW
) -> torch.Tensor:
    """One sequence of [heads, tokens, size], in f32, a head at a time."""
    places = torch.arange(q.shape[1], device=q.device)
    behind = places[:, None] - places[None, :]
    hidden = (behind < 0) | (behind >= window) if causal else behind >= window
    results = []
    for head, queries in enumerate(q):
        group = head * len(k) // len(q)
        scores = queries.float() * q.shape[-1] ** -0.5 @ k[group].float().T
        results.append(scores.masked_fill_(hidden, -torch.inf).softmax(1) @ v[group].float())
    return torch.stack(results)


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape[1] > k.shape[1]
        )


def tensors(shape: Shape, bench: Bench) -> list[torch.Tensor]:
    """The queries, keys, values and result, each as [batch, heads, tokens, size]."""
    batch, length, fewer = (1, 200, 8) if bench.dry else (shape.batch, shape.length, 1)
    dtype = torch.float16 if shape.element == "f16" else torch.bfloat16

    def stored(heads: int) -> tuple[int, ...]:
        middle = (length, heads // fewer) if shape.tokens_first else (heads // fewer, length)
        return batch, *middle, shape.size

    heads = shape.heads, shape.key_heads, shape.key_heads
    found = [bench.randn(*stored(count)).to(dtype) for count in heads]
    found.append(bench.output(*stored(shape.heads), dtype=dtype))
    return [x.transpose(1, 2) for x in found] if shape.tokens_first else found


def dense(shape: Shape, bench: Bench) -> Race:
    q, k, v, out = tensors(shape, bench)

    def run(name: str, _: int) -> torch.Tensor:
        bench.kernel(name)(q, k, v, out, None, shape.size**-0.5, shape.causal)
        return out

    expected = [reference(*each, shape.causal) for each in zip(q, k, v, strict=True)]
    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"cudnn": lambda _: cudnn(q, k, v, shape.causal)},
        error=worst_row(torch.stack(expected)),
        tolerance=TOLERANCE,
    )


def serving(shape: Shape, bench: Bench) -> Race:
    """One long prompt: as it is, on a cache of 8-bit floats, and with tiles from a work queue."""
    q, k, v, out = tensors(shape, bench)
    narrow = [x.to(torch.float8_e4m3fn) for x in (k, v)]
    k, v = (x.to(q.dtype) for x in narrow)
    scale = shape.size**-0.5

    def run(name: str, cache: list[torch.Tensor], _: int) -> torch.Tensor:
        bench.kernel(name)(q, *cache, out, None, scale, True)
        return out

    def plain(_: int) -> torch.Tensor:
        bench.kernel("plain")(q[0], k[0], v[0], out[0], scale)
        return out

    def from_queue(_: int) -> torch.Tensor:
        taken = torch.zeros(1, dtype=torch.int32, device=bench.device)
        bench.kernel("queue")(q[0], k[0], v[0], out[0], scale, taken)
        return out

    return Race(
        contenders={
            "library": partial(run, "library", [k, v]),
            "fp8 cache": partial(run, "fp8 cache", narrow),
            "queue": from_queue,
            "plain": plain,
        },
        peers={"cudnn": lambda _: cudnn(q, k, v, causal=True)},
        error=worst_row(reference(q[0], k[0], v[0], causal=True)),
        tolerance=TOLERANCE,
    )


def ragged(bench: Bench) -> Race:
    lengths, heads, window = ((270, 1, 40), 4, 100) if bench.dry else (RAGGED, 32, 1024)
    ends, longest = [0, *accumulate(lengths)], max(lengths)
    q, k, v = (bench.randn(ends[-1], count, 128) for count in (heads, heads // 4, heads // 4))
    out, starts = bench.output(*q.shape), torch.tensor(ends, dtype=torch.int32, device=bench.device)

    def run(name: str, _: int) -> torch.Tensor:
        bench.kernel(name)(q, k, v, out, None, starts, starts, 128**-0.5, True, window)
        return out

    def flash(_: int) -> torch.Tensor:
        arguments = q, k, v, starts, starts, longest, longest, 0.0, True, False
        result: torch.Tensor = torch.ops.aten._flash_attention_forward(
            *arguments, window_size_left=window - 1, window_size_right=0
        )[0]
        return result

    def expected(start: int, end: int) -> torch.Tensor:
        queries, keys, values = (x[start:end].transpose(0, 1) for x in (q, k, v))
        return reference(queries, keys, values, causal=True, window=window).transpose(0, 1)

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"flash": flash},
        error=worst_row(torch.cat([expected(*span) for span in pairwise(ends)])),
        tolerance=TOLERANCE,
    )


def dense_workload(shape: Shape) -> Workload:
    types = {"T": shape.element, "KV": shape.element}
    builds = {"library": library("attention", "attention_into", **types, D=shape.size, lse=None)}
    return Workload(f"attention {shape}", builds, partial(dense, shape), [Goal(1.05)], "attention")


DENSE = (
    Shape(4, 32, 32, 4096, 128, causal=False, element="f16"),
    Shape(4, 32, 32, 4096, 128, element="f16"),
    Shape(8, 32, 32, 2048, 64, element="f16"),
    Shape(4, 32, 8, 4096, 128, tokens_first=True),
    Shape(4, 16, 8, 4096, 256, tokens_first=True),
)
PROMPT = Shape(1, 16, 16, 8192, 128, tokens_first=True)
_in_bf16 = partial(library, T="bf16", D=128, lse=None)

WORKLOADS = [
    *map(dense_workload, DENSE),
    Workload(
        f"attention serving {PROMPT}",
        {
            "library": _in_bf16("attention", "attention_into", KV="bf16"),
            "fp8 cache": _in_bf16("attention", "attention_into", KV="f8e4m3"),
            "queue": source(QUEUE, "from_queue"),
            "plain": source(QUEUE, "plain"),
        },
        partial(serving, PROMPT),
        [Goal(1.05), Goal(0.9, "library", "fp8 cache"), Goal(0.98, "plain", "queue")],
        "attention",
    ),
    Workload(
        "attention ragged 16384 tokens 32/8x128 window 1024",
        {"library": _in_bf16("attention_ragged", "attention_ragged_into", KV="bf16")},
        ragged,
        [Goal(1.85)],
    ),
]
