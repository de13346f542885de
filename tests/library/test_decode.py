"""Decoding from a paged cache, against NumPy. Whatever no sequence has written holds NaN."""

import numpy as np
import pytest
from simulator.harness import aligned

from tkc.runtime.elements import numpy_dtype

SCALE = 0.11


class Cache:
    def __init__(self, rng, lengths, page):
        self.rng, self.lengths, self.page = rng, np.array(lengths, np.int32), page
        most = -(-max(lengths) // page)
        self.table = rng.permutation(len(lengths) * most).reshape(-1, most).astype(np.int32)

    def filled(self, element, heads, depth):
        """The pages, and each sequence's tokens in order."""
        shape = (self.table.size, self.page, heads, depth)
        pages, sequences = aligned(np.full(shape, np.nan, numpy_dtype(element))), []
        for own, length in zip(self.table, self.lengths, strict=True):
            tokens = self.rng.standard_normal((length, heads, depth)).astype(pages.dtype)
            pages[own[np.arange(length) // self.page], np.arange(length) % self.page] = tokens
            sequences.append(tokens.astype(np.float64))
        return pages, sequences


def attend(q, keys, values):
    """The result for one sequence, and the log of each head's sum."""
    group = len(q) // keys.shape[1]
    keys, values = keys.repeat(group, 1), values.repeat(group, 1)
    weights = np.exp(np.einsum("hd,thd->ht", q.astype(np.float64), keys) * SCALE)
    total = weights.sum(1)
    with np.errstate(divide="ignore"):
        return np.einsum("ht,thd->hd", weights, values) / total.clip(1e-300)[:, None], np.log(total)


def check(kernels, decode, inputs, splits, expected, close):
    want, sums = map(np.stack, zip(*expected, strict=True))
    batch, heads, depth = want.shape
    out = aligned(np.full(want.shape, np.nan, inputs[0].dtype))
    parts = aligned(np.full((batch, splits, heads, depth), np.nan, np.float32))
    lse = aligned(np.full((batch, splits, heads), np.nan, np.float32))
    decode(*inputs, out, parts, lse, SCALE)
    kernels.combine_splits(parts, lse, out)
    close(out, want, 1e-2)
    np.testing.assert_allclose(np.logaddexp.reduce(lse, 1), sums, atol=1e-3)


@pytest.mark.parametrize(
    ("sm", "element", "depth", "heads", "page", "lengths", "splits"),
    [
        (90, "bf16", 128, (6, 2), 16, [83, 0], (1, 3)),
        (90, "f16", 64, (20, 1), 48, [130], (5,)),
        (80, "f16", 64, (2, 2), 32, [1, 70], (1, 2)),
        pytest.param(80, "bf16", 256, (17, 1), 16, [45], (2,), marks=pytest.mark.full),
    ],
)
def test_paged_splits(build, rng, close, sm, element, depth, heads, page, lengths, splits):
    source = "from tkc.decode import combine_splits, paged_splits"
    kernels = build(source, {"T": element, "paged_splits.D": depth}, fast_only=True)
    cache = Cache(rng, lengths, page)
    (k, keys), (v, values) = (cache.filled(element, heads[1], depth) for _ in "kv")
    q = aligned(rng.standard_normal((len(lengths), heads[0], depth)).astype(k.dtype))
    expected = list(map(attend, q, keys, values))
    for count in splits:
        inputs = q, k, v, cache.table, cache.lengths
        check(kernels, kernels.paged_splits, inputs, count, expected, close)


@pytest.mark.parametrize(
    ("sm", "cases"), [(90, [(24, [135], 1), (5, [0, 66], 2)]), (80, [(17, [40], 2)])]
)
def test_mla_splits(build, rng, close, sm, cases):
    source = "from tkc.decode import combine_splits, mla_splits"
    kernels = build(source, {"T": "bf16"}, fast_only=True)
    for heads, lengths, splits in cases:
        cache = Cache(rng, lengths, 64)
        pages, keys = cache.filled("bf16", 1, 576)
        q = aligned(rng.standard_normal((len(lengths), heads, 576)).astype(pages.dtype))
        expected = [attend(x, own, own[..., :512]) for x, own in zip(q, keys, strict=True)]
        inputs = q, pages, cache.table, cache.lengths
        check(kernels, kernels.mla_splits, inputs, splits, expected, close)


@pytest.mark.parametrize("sm", [90])
def test_the_ops_split_a_long_sequence_and_combine_it(build, rng, close):
    source = "from tkc.decode import mla_decode, paged_decode"
    ops = build(source, {"T": "f16", "paged_decode.D": 64}, fast_only=True)
    cache = Cache(rng, [290], 64)
    (k, keys), (v, values) = (cache.filled("f16", 1, 64) for _ in "kv")
    q = aligned(rng.standard_normal((1, 3, 64)).astype(np.float16))
    out = ops.paged_decode(q, k, v, cache.table, cache.lengths, SCALE)
    close(out[0], attend(q[0], keys[0], values[0])[0], 1e-2)

    pages, (keys,) = cache.filled("f16", 1, 576)
    q = aligned(rng.standard_normal((1, 2, 576)).astype(np.float16))
    arguments = q, pages, cache.table, cache.lengths, SCALE
    close(ops.mla_decode(*arguments)[0], attend(q[0], keys, keys[..., :512])[0], 1e-2)
    assert ops.mla_decode.plan(*arguments).launches[0].plan.grid == (1, 2, 1)
