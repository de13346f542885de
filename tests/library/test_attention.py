"""The library's attention against NumPy."""

from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f8e4m3": ml_dtypes.float8_e4m3fn}
SCALE, NO_WINDOW = 0.11, 2**30

pytestmark = pytest.mark.parametrize("sm", [80, 90, pytest.param("100a", marks=pytest.mark.full)])


@pytest.fixture
def kernel(build):
    def kernel(name, **defines):
        stem = name.removesuffix("_into")
        return build(f"from tkc.{stem} import {name}", defines, fast_only=True)[name]

    return kernel


@pytest.fixture
def normal(rng):
    return lambda element, *shape: aligned(rng.standard_normal(shape).astype(DTYPES[element]))


def reference(q, k, v, causal, window):
    """The result and the log-sum-exp of one sequence, given as [heads, tokens, size]."""
    k, v = (np.repeat(x.astype(np.float64), len(q) // len(x), axis=0) for x in (k, v))
    queries, keys = q.shape[1], k.shape[1]
    behind = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    is_seen = (behind < window) & ((behind >= 0) | (not causal))
    weights = np.exp(SCALE * q.astype(np.float64) @ k.swapaxes(1, 2)) * is_seen
    total = weights.sum(-1)
    with np.errstate(divide="ignore"):
        return weights @ v / np.where(total, total, 1)[..., None], np.log(total)


def test_sequences_of_one_length(kernel, normal, close):
    attention = kernel("attention_into", T="f16", KV="f16", D=64, lse="present")
    for batch, queries, keys, causal, window in [
        (2, 70, 70, True, NO_WINDOW),
        (1, 130, 300, True, 90),
        (1, 150, 20, True, 2**31 - 1),  # the first queries see nothing
        (1, 5, 260, False, NO_WINDOW),
    ]:
        q = normal("f16", batch, queries, 4, 64).swapaxes(1, 2)
        k, v = normal("f16", 2, batch, 2, keys, 64)
        out, lse = aligned(np.full(q.shape, np.nan, np.float16)), np.zeros(q.shape[:3], np.float32)
        attention(q, k, v, out, lse, SCALE, causal, window)
        for b in range(batch):
            result, sums = reference(q[b], k[b], v[b], causal, window)
            close(out[b], result, 2e-3)
            np.testing.assert_allclose(lse[b], sums, atol=1e-3)


def test_scores_that_keep_growing(kernel, normal, close):
    """In some rows by less than the softmax's slack in each block, and in some by far more."""
    attention = kernel("attention", T="f16", KV="f16", D=128)
    q, (k, v) = normal("f16", 1, 1, 128, 128), normal("f16", 2, 1, 1, 520, 128)
    q[..., 0], k[..., 0] = np.linspace(-4, 12, 128), np.linspace(0, 60, 520)
    out, lse = attention(q, k, v, SCALE)
    result, sums = reference(q[0], k[0], v[0], False, NO_WINDOW)
    close(out[0], result, 2e-3)
    np.testing.assert_allclose(lse[0], sums, atol=1e-3)


@pytest.mark.parametrize(("cache", "size"), [("f8e4m3", 128), ("bf16", 256)])
def test_a_scaled_cache(kernel, normal, close, cache, size):
    attention = kernel("attention", T="bf16", KV=cache, D=size)
    q, (k, v) = normal("bf16", 1, 1, 40, size), normal(cache, 2, 1, 1, 270, size)
    out, _ = attention(q, k, v, SCALE, causal=True, v_scale=0.5)
    close(out[0], 0.5 * reference(q[0], k[0], v[0], True, NO_WINDOW)[0], 1e-2)


def test_queries_beyond_the_range_of_f16_on_an_8_bit_cache(kernel, normal, close):
    """Rows are huge, tiny or zero, and a scale that suits the first leaves the rest no scores."""
    attention = kernel("attention", T="bf16", KV="f8e4m3", D=128)
    q, (k, v) = normal("bf16", 1, 1, 6, 128), normal("f8e4m3", 2, 1, 1, 140, 128)
    for size in (2.0**100, 1.0, 2.0**-90):
        sizes = size * np.array([1, 2, 2.0**-20, 2.0**-90, 0, 1])[:, None]
        scaled = aligned((q.astype(np.float64) * sizes).astype(q.dtype))
        out, lse = attention(scaled, k, v, SCALE / size, causal=True)
        result, sums = reference(scaled[0].astype(np.float64) / size, k[0], v[0], True, NO_WINDOW)
        close(out[0], result, 1e-2)
        np.testing.assert_allclose(lse[0], sums, atol=1e-3)


def test_a_ragged_batch_takes_nothing_from_a_neighbour(kernel, normal, close):
    attention = kernel("attention_ragged", T="f16", KV="f16", D=128)
    q_starts, k_starts = np.array(
        [[0, 140, 143, 143, 160, 162], [0, 290, 330, 335, 352, 352]], "i4"
    )
    q, (k, v) = normal("f16", 162, 2, 128), normal("f16", 2, 352, 1, 128)
    q[140:143] = k[290:335] = v[290:335] = np.nan
    out, lse = attention(q, k, v, q_starts, k_starts, SCALE, causal=True, window=200)
    spans = list(zip(pairwise(q_starts), pairwise(k_starts), strict=True))
    for (first, last), (start, stop) in (spans[0], *spans[3:]):
        own = (x.swapaxes(0, 1) for x in (q[first:last], k[start:stop], v[start:stop]))
        result, sums = reference(*own, True, 200)
        close(out[first:last].swapaxes(0, 1), result, 2e-3)
        np.testing.assert_allclose(lse[:, first:last], sums, atol=1e-3)
