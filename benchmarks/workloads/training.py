"""A training step of attention through PyTorch's autograd, forward and backward, beside cuDNN."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import count

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tkc.torch
from benchmarks.workloads.backward import TOLERANCE, Tensors, dense_problem, worst_gradient
from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library

_operators = (f"training::attention_{number}" for number in count())


def step(shape: Sequence[int], causal: bool, bench: Bench) -> Race:
    (q, k, v, dout, *_), expected = dense_problem(shape, causal, bench)
    scale, is_grouped = q.shape[-1] ** -0.5, q.shape[1] > k.shape[1]
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]

    @cache
    def operator() -> Callable[..., Tensors]:
        forward, backward = bench.kernel("forward"), bench.kernel("backward")
        return tkc.torch.register(next(_operators), forward, backward=backward)

    def ours(_: int) -> Tensors:
        out, _lse = operator()(*leaves, scale, causal)
        return torch.autograd.grad(out, leaves, dout)

    def cudnn(_: int) -> Tensors:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = functional.scaled_dot_product_attention(
                *leaves, is_causal=causal, enable_gqa=is_grouped
            )
        return torch.autograd.grad(out, leaves, dout)

    return Race(
        contenders={"library": ours},
        peers={"cudnn": cudnn},
        error=worst_gradient(expected),
        tolerance=TOLERANCE,
        in_graph=False,
    )


def step_workload(shape: Sequence[int], causal: bool) -> Workload:
    """`shape` has the batch, the heads of queries and of keys, the tokens, and a head's size."""
    title = "training {}x{}/{}x{}x{}".format(*shape) + (" causal" if causal else "")
    builds = {
        "forward": library("attention", "attention", T="bf16", KV="bf16", D=shape[-1]),
        "backward": library("attention_backward", "attention_backward", T="bf16", D=shape[-1]),
    }
    return Workload(title, builds, partial(step, shape, causal), [Goal(1.0)], "training")


WORKLOADS = [
    step_workload((4, 16, 16, 4096, 128), True),
    step_workload((4, 32, 8, 4096, 128), True),
    step_workload((4, 32, 32, 4096, 64), True),
    step_workload((4, 16, 16, 4096, 128), False),
    step_workload((16, 16, 16, 1024, 128), True),
]
