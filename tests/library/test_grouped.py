"""The library's grouped matmul against NumPy."""

import numpy as np
import pytest
from simulator.harness import aligned


@pytest.mark.parametrize("block", [16, 128])
@pytest.mark.parametrize("sm", [80, 90])
def test_each_block_takes_its_experts_weights(build, rng, close, block):
    source, defines = "from tkc.grouped import grouped_matmul", {"T": "f16", "BM": block}
    grouped = build(source, defines, fast_only=True).grouped_matmul
    shapes = (50, 136), (3, 72, 136)
    x, w = (aligned(rng.standard_normal(shape).astype(np.float16)) for shape in shapes)
    experts = aligned(np.array([2, -1, 0, 0], np.int32))
    rows = aligned(rng.integers(-1, len(x), 4 * block - 5, np.int32))
    in_order = aligned(x[rows] * (rows >= 0)[:, None])
    owners = experts.repeat(block)[: len(rows)]
    want = np.einsum("pk,pnk->pn", in_order.astype(np.float64), w[owners])
    want[owners < 0] = 7
    for left, indices in (x, rows), (in_order, None):
        out = aligned(np.full(want.shape, 7, np.float16))
        grouped(left, w, indices, experts, out, BM=block)
        close(out, want, 2e-3)
