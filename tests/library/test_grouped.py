"""The library's grouped matmul against NumPy."""

import numpy as np
import pytest
from simulator.harness import aligned


@pytest.mark.parametrize("block", [16, 128])
@pytest.mark.parametrize("sm", [80, 90])
def test_each_block_takes_its_experts_weights(build, rng, close, block):
    source, defines = "from tkc.grouped import grouped_matmul", {"T": "f16", "BM": block}
    shapes = (50, 136), (3, 72, 136)
    x, w = (aligned(rng.standard_normal(shape).astype(np.float16)) for shape in shapes)
    experts = aligned(np.array([2, 0, 0, 1], np.int32))
    rows = aligned(rng.integers(-1, len(x), 4 * block - 5, np.int32))
    in_order = aligned(x[rows] * (rows >= 0)[:, None])
    owners = experts.repeat(block)[: len(rows)]
    want = np.einsum("pk,pnk->pn", in_order.astype(np.float64), w[owners])
    for left, indices, used in (x, rows, None), (in_order, None, aligned(np.array([3], np.int32))):
        given = {"rows": indices, "used": used}
        defines |= {name: None if array is None else "present" for name, array in given.items()}
        grouped = build(source, defines, fast_only=True).grouped_matmul
        out = aligned(np.full(want.shape, 7, np.float16))
        grouped(left, w, indices, experts, used, out, BM=block)
        if used is not None:
            want[3 * block :] = 7
        close(out, want, 2e-3)


def layer(x, logits, gate, up, down, top):
    out = np.zeros(x.shape)
    for token, row in enumerate(x.astype(np.float64)):
        chosen = np.argsort(-logits[token])[:top]
        odds = np.exp(logits[token, chosen])
        for expert, weight in zip(chosen, odds / odds.sum(), strict=True):
            gated = gate[expert] @ row
            out[token] += (
                weight * down[expert] @ (gated / (1 + np.exp(-gated)) * (up[expert] @ row))
            )
    return out


@pytest.mark.parametrize("sm", [80, 90])
def test_a_whole_layer(build, rng, close):
    moe = build("from tkc.moe import moe", {"T": "f16", "TOP": 2}, fast_only=True).moe

    def normal(*shape):
        return aligned(rng.standard_normal(shape).astype(np.float16) / 4)

    gate, up, down = normal(4, 40, 24), normal(4, 40, 24), normal(4, 24, 40)
    for tokens in 8, 32, 120:  # one for each height of block
        x, logits = normal(tokens, 24), normal(tokens, 4).astype(np.float32)
        if tokens == 32:
            logits[:, 1] = -np.inf  # an expert that gets no token
        want = layer(x, logits, gate, up, down, top=2)
        close(moe(x, aligned(logits), gate, up, down, TOP=2), want, 4e-3)
