"""Attention backward, against the derivative's formulas in NumPy."""

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned

pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")

SCALE, NO_WINDOW = 0.11, 2**30
TYPES = {"f16": (np.float16, 3e-3), "bf16": (ml_dtypes.bfloat16, 2e-2)}


def reference(q, k, v, dout, causal, window):
    """`out`, `lse`, `dq`, `dk` and `dv` of one sequence, each as [heads, tokens, ...]."""
    group = len(q) // len(k)
    q, dout = q.astype(float), dout.astype(float)
    k, v = (x.astype(float).repeat(group, axis=0) for x in (k, v))
    behind = np.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1] - np.arange(k.shape[1])
    weights = np.exp(SCALE * q @ k.mT) * ((behind < window) & ((behind >= 0) | (not causal)))
    total = weights.sum(-1, keepdims=True)
    p, dp = weights / np.where(total, total, 1), dout @ v.mT
    ds = SCALE * p * (dp - (p * dp).sum(-1, keepdims=True))
    dk, dv = (
        x.reshape(len(q) // group, group, *k.shape[1:]).sum(1) for x in (ds.mT @ q, p.mT @ dout)
    )
    with np.errstate(divide="ignore"):
        return p @ v, np.log(total[..., 0]), ds @ k, dk, dv


@pytest.fixture
def op(build):
    def op(name, element, size):
        source = f"from tkc.attention_backward import {name}"
        return build(source, {"T": element, "D": size}, fast_only=True)[name]

    return op


# The batch, the heads of queries and of keys, their tokens, `causal` and `window`.
DENSE = [
    (2, 2, 1, 150, 201, True, NO_WINDOW),
    (1, 1, 1, 201, 70, True, 40),  # the first queries see nothing
    (1, 1, 1, 3, 270, False, 100),  # nothing sees the first keys
]


@pytest.mark.parametrize(
    ("sm", "element", "size"),
    [
        (90, "bf16", 128),
        (90, "f16", 64),
        (80, "f16", 64),
        *(
            pytest.param(*each, marks=pytest.mark.full)
            for each in [(90, "f16", 256), (80, "bf16", 128), (80, "f16", 256), (86, "f16", 128)]
        ),
    ],
)
def test_dense(sm, element, size, op, rng, close):
    backward = op("attention_backward", element, size)
    dtype, tolerance = TYPES[element]
    for batch, heads, key_heads, queries, keys, causal, window in DENSE:
        shapes = (queries, heads), (keys, key_heads), (keys, key_heads), (queries, heads)
        stored = (aligned(rng.standard_normal((batch, *x, size)).astype(dtype)) for x in shapes)
        q, k, v, dout = inputs = [x.swapaxes(1, 2) for x in stored]
        each = (reference(*sequence, causal, window) for sequence in zip(*inputs, strict=True))
        out, lse, *expected = map(np.stack, zip(*each, strict=True))
        out, lse = aligned(out.astype(dtype)), aligned(lse.astype(np.float32))
        gradients = backward(q, k, v, out, lse, dout, SCALE, causal, window)
        for got, want in zip(gradients, expected, strict=True):
            close(got, want, tolerance)


@pytest.mark.parametrize(("sm", "size"), [(90, 128), (80, 64)])
def test_ragged_sequences_take_nothing_from_their_neighbours(sm, size, op, rng, close):
    """The second is all NaN. Others have no queries, or no keys."""
    backward = op("attention_ragged_backward", "f16", size)
    lengths = [(131, 140), (5, 7), (0, 9), (6, 0), (67, 67)]
    q_starts, k_starts = np.cumsum([(0, 0), *lengths], axis=0, dtype=np.int32).T.copy()
    all_starts = q_starts, k_starts, k_starts, q_starts
    q, k, v, dout = inputs = [
        aligned(rng.standard_normal((starts[-1], heads, size)).astype(np.float16))
        for starts, heads in zip(all_starts, (2, 1, 1, 2), strict=True)
    ]
    pieces = [np.split(x, starts[1:-1]) for x, starts in zip(inputs, all_starts, strict=True)]
    for each in pieces:
        each[1][:] = np.nan
    sequences = ([x.swapaxes(0, 1) for x in each] for each in zip(*pieces, strict=True))
    results = [reference(*sequence, True, 100) for sequence in sequences]
    out, lse, *expected = (np.concatenate(x, axis=1) for x in zip(*results, strict=True))
    out, lse = aligned(out.swapaxes(0, 1).astype(np.float16).copy()), lse.astype(np.float32)
    gradients = backward(q, k, v, out, aligned(lse), dout, q_starts, k_starts, SCALE, True, 100)
    for got, want, starts in zip(gradients, expected, all_starts, strict=False):
        others = np.r_[: starts[1], starts[2] : starts[-1]]
        close(got[others], want.swapaxes(0, 1)[others], 3e-3)


@pytest.mark.parametrize("device", ["interpret"])
def test_it_takes_what_the_forward_pass_gives(build, rng, close):
    source = """
    from tkc.attention import attention
    from tkc.attention_backward import attention_backward
    """
    ops = build(source, {"T": "f16", "KV": "f16", "D": 64})
    shapes = (2, 50), (1, 30), (1, 30), (2, 50)
    q, k, v, dout = inputs = [rng.standard_normal((1, *x, 64)).astype(np.float16) for x in shapes]
    out, lse = ops.attention(q, k, v, SCALE, True, 20)
    gradients = ops.attention_backward(q, k, v, out, lse, dout, SCALE, True, 20)
    expected = reference(*(x[0] for x in inputs), True, 20)[2:]
    for got, want in zip(gradients, expected, strict=True):
        close(got[0], want, 3e-3)


@pytest.mark.parametrize("device", ["interpret"])
def test_pytorch_can_differentiate_both_results(build, close):
    torch, operators = pytest.importorskip("torch"), pytest.importorskip("tkc.torch")
    source = """
    from tkc.attention import attention
    from tkc.attention_backward import attention_backward
    """
    ops = build(source, {"T": "f16", "KV": "f16", "D": 64})
    attention = operators.register(
        "both::attention", ops.attention, backward=ops.attention_backward
    )
    torch.manual_seed(0)
    q, k, v = leaves = [torch.randn(1, 2, 20, 64).half().requires_grad_() for _ in range(3)]
    torch.library.opcheck(attention, (*leaves, SCALE))
    scores = SCALE * q.float() @ k.float().mT
    both = attention(*leaves, SCALE), (scores.softmax(-1) @ v.float(), scores.logsumexp(-1))
    losses = (out.float().square().sum() + lse.square().sum() for out, lse in both)
    for got, want in zip(*(torch.autograd.grad(loss, leaves) for loss in losses), strict=True):
        close(got, want, 5e-3)
