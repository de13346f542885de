"""Attention backward, all three launches, beside cuDNN, or beside flash SDPA if it is ragged."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library

TOLERANCE = 0.05
NO_WINDOW = 2**30
RAGGED = (6000, 300, 4096, 1500, 77, 2219, 1024, 1168)

Tensors = Sequence[torch.Tensor]
_in_bf16 = partial(library, "attention_backward", T="bf16")


def reference(inputs: Tensors, causal: bool, window: int = NO_WINDOW) -> list[torch.Tensor]:
    """`out`, `lse` and the three gradients of a sequence of [heads, tokens, size], by autograd."""
    q, k, v, dout = (x.float() for x in inputs)
    places = torch.arange(q.shape[1], device=q.device)
    behind = places[:, None] - places[None, :]
    hidden = (behind < 0) | (behind >= window) if causal else behind >= window
    group, results = len(q) // len(k), []
    for head in range(len(k)):
        own = slice(head * group, (head + 1) * group)
        leaves = [x.requires_grad_() for x in (q[own], k[head : head + 1], v[head : head + 1])]
        scores = (leaves[0] @ leaves[1].mT * q.shape[-1] ** -0.5).masked_fill(hidden, -torch.inf)
        out = scores.softmax(-1) @ leaves[2]
        gradients = torch.autograd.grad(out, leaves, dout[own])
        results.append((out.detach(), scores.detach().logsumexp(-1), *gradients))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def worst_gradient(expected: Tensors) -> Callable[[Tensors], float]:
    """As `worst_row`, with heads on the second axis.

    In some heads one of the first rows of `dq` nearly cancels, while the error from rounding `out`
    stays as large as in the others. So a norm is floored at the median of that row over the heads.
    """
    norms = [want.norm(dim=-1) for want in expected]
    norms[0] = norms[0].maximum(norms[0].median(1, keepdim=True).values)

    def error(result: Tensors) -> float:
        distances = ((got - want).norm(dim=-1) for got, want in zip(result, expected, strict=True))
        errors = (x / (norm + 0.25 * norm.mean()) for x, norm in zip(distances, norms, strict=True))
        return max(each.nan_to_num(nan=torch.inf).max().item() for each in errors)

    return error


def dense_problem(shape: Sequence[int], causal: bool, bench: Bench) -> tuple[Tensors, Tensors]:
    """`q`, `k`, `v`, `dout`, `out` and `lse`; and the gradients."""
    batch, heads, key_heads, length, size = shape
    if bench.dry:
        batch, heads, key_heads, length = 1, heads // key_heads, 1, 256
    counts = heads, key_heads, key_heads, heads
    inputs = [bench.randn(batch, count, length, size) for count in counts]
    each = [reference(sequence, causal) for sequence in zip(*inputs, strict=True)]
    out, lse, *expected = (torch.stack(parts) for parts in zip(*each, strict=True))
    return [*inputs, out.bfloat16(), lse], expected


def dense(shape: Sequence[int], causal: bool, bench: Bench) -> Race:
    (q, k, v, dout, out, lse), expected = dense_problem(shape, causal, bench)
    scale, is_grouped = q.shape[-1] ** -0.5, q.shape[1] > k.shape[1]

    def run(name: str, _: int) -> Tensors:
        gradients: Tensors = bench.kernel(name)(q, k, v, out, lse, dout, scale, causal)
        return gradients

    leaves = [x.detach().requires_grad_() for x in (q, k, v)]

    @cache
    def forward() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(
                *leaves, is_causal=causal, enable_gqa=is_grouped
            )

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"cudnn": lambda _: torch.autograd.grad(forward(), leaves, dout, retain_graph=True)},
        error=worst_gradient(expected),
        tolerance=TOLERANCE,
        in_graph=False,
    )


def ragged(bench: Bench) -> Race:
    lengths, heads, window = ((170, 1, 40), 4, 100) if bench.dry else (RAGGED, 32, 1024)
    ends, longest, scale = [0, *accumulate(lengths)], max(lengths), 128**-0.5
    counts = heads, heads // 4, heads // 4, heads
    q, k, v, dout = inputs = [bench.randn(ends[-1], count, 128) for count in counts]
    each = [
        reference([x[start:end].transpose(0, 1) for x in inputs], True, window)
        for start, end in pairwise(ends)
    ]
    out, lse, *expected = (torch.cat(parts, dim=1) for parts in zip(*each, strict=True))
    out = out.transpose(0, 1).bfloat16().contiguous()
    starts = torch.tensor(ends, dtype=torch.int32, device=bench.device)

    def run(name: str, _: int) -> Tensors:
        arguments = q, k, v, out, lse, dout, starts, starts, scale, True, window
        gradients: Tensors = bench.kernel(name)(*arguments)
        return gradients

    def flash(_: int) -> Tensors:
        unused_seed = torch.empty(2, dtype=torch.uint64, device=bench.device)
        batch = starts, starts, longest, longest
        arguments = dout, q, k, v, out, lse, *batch, 0.0, True, unused_seed, unused_seed
        gradients: Tensors = torch.ops.aten._flash_attention_backward(
            *arguments, window_size_left=window - 1, window_size_right=0
        )
        return gradients

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"flash": flash},
        error=worst_gradient([x.transpose(0, 1) for x in expected]),
        tolerance=TOLERANCE,
        in_graph=False,
    )


def dense_workload(shape: Sequence[int], causal: bool) -> Workload:
    """`shape` has the batch, the heads of queries and of keys, the tokens, and a head's size."""
    title = "backward {}x{}/{}x{}x{}".format(*shape) + (" causal" if causal else "")
    builds = {"library": _in_bf16("attention_backward", D=shape[-1])}
    return Workload(title, builds, partial(dense, shape, causal), [Goal(1.03)], "backward")


WORKLOADS = [
    dense_workload((4, 16, 16, 4096, 128), True),
    dense_workload((4, 32, 32, 4096, 64), True),
    dense_workload((4, 16, 16, 4096, 128), False),
    dense_workload((4, 32, 32, 4096, 64), False),
    dense_workload((4, 32, 8, 4096, 128), True),
    Workload(
        "backward ragged 16384 tokens 32/8x128 window 1024",
        {"library": _in_bf16("attention_ragged_backward", D=128)},
        ragged,
    ),
]
