"""The sampling kernels, against a stable sort in NumPy."""

import ml_dtypes
import numpy as np
import pytest

FEW = 64
SLACK = 2e-5  # in probability


def kept_weights(logits, k, p, temperature):
    """Each token's probability after top-k and top-p, and the tokens in the order of rank."""
    x = np.nan_to_num(logits.astype(np.float64), nan=-np.inf, posinf=3e38, neginf=-np.inf)
    order = np.argsort(-x, kind="stable")[: k if k > 0 else None]
    weights = np.exp((x[order] - x.max()) / temperature)
    weights[1:] *= weights.cumsum()[:-1] < p * weights.sum()
    result = np.zeros(len(x))
    result[order] = weights / weights.sum()
    return result, order


def assert_drawn(token, logits, k, p, u, temperature=1.0):
    weights, by_rank = kept_weights(logits, k, p, temperature)
    order = by_rank if 0 < k <= FEW else np.arange(len(logits))
    assert 0 <= token < len(logits) and weights[token] > 0
    end = weights[order].cumsum()[order == token].item()
    assert end - weights[token] - SLACK <= u <= end + SLACK


def awkward_rows(rng, length):
    usual = 3 * rng.standard_normal(length)
    return {
        "usual": usual,
        "equal": np.full(length, -2.5),
        "ties": rng.choice([1.0, 0.0, -0.0, -1.0], length, p=[0.002, 0.2, 0.2, 0.598]),
        "rising": np.linspace(-4, 4, length),
        "masked": np.where(
            rng.random(length) < 0.002, usual, rng.choice([-np.inf, np.nan], length)
        ),
        "infinite": np.where(rng.random(length) < 0.001, np.inf, usual),
    }


@pytest.fixture
def kernel(build):
    def kernel(name, element="f32", **options):
        return build(f"from tkc.sampling import {name}", {"T": element}, **options)[name]

    return kernel


def test_top_k_and_top_p(kernel, rng):
    rows = list(awkward_rows(rng, 9004).values())
    logits = np.array([*rows, *rows[:3], rows[4]], np.float32)
    k = np.array([50, 64, 40, 1, 30, 20, 65, 1001, 700, 9004], np.int32)
    p = np.array([0.9, 0.7, 1, 0.5, 1, 0.99, 0.95, 0.3, 1, 0], np.float32)
    u, out = rng.random(len(k), np.float32), np.full(len(k), -1, np.int32)
    u[[2, 4, 8]] = np.nextafter(np.float32(1), 0)  # the last that is kept
    kernel("sample", fast_only=True)(logits, k, p, u, out)
    for case in zip(out, logits, k, p, u, strict=True):
        assert_drawn(*case)


@pytest.mark.full
@pytest.mark.parametrize("length", [1, 37, 8192, 20001, 140000])
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_every_kind_of_row_and_k(kernel, rng, length, element, dtype):
    rows = [row for row in awkward_rows(rng, length).values() if np.any(row > -np.inf)]
    logits = np.repeat(np.array(rows).astype(dtype), 6, axis=0)
    k = np.tile(np.array([1, 17, 64, 500, 0, 1 << 30], np.int32), len(rows))
    p, u = rng.random((2, len(k)), np.float32)
    kernel("sample", element)(logits, k, p, u, out := np.full(len(k), -1, np.int32), 0.8)
    for case in zip(out, logits, k, p, u, strict=True):
        assert_drawn(*case, 0.8)


def test_top_p_alone(kernel, rng):
    logits = np.array([3 * rng.standard_normal(1001), np.full(1001, -np.inf)], ml_dtypes.bfloat16)
    p, u = np.full(2, 0.8, np.float32), np.full(2, 0.6, np.float32)
    nucleus, out = kernel("nucleus", "bf16"), np.full(2, -1, np.int32)
    nucleus(logits, p, u, out, 1.5)
    assert_drawn(out[0], logits[0], 0, 0.8, 0.6, 1.5)
    assert out[1] == 0
    nucleus(logits, p, u, out, 0.0)
    assert logits[0, out[0]] == logits[0].max()


def test_the_top_of_a_row_longer_than_one_gather(build, rng):
    source = """
    from tkc.ranking import top_of_row

    kernel k(x: f32[n], values: f32[8], indices: i32[8]):
        grid(1)
        options(num_warps=16)
        best, places = top_of_row(x, 8)
        store(values[:], best)
        store(indices[:], places)
    """
    x = rng.integers(0, 30000, 150000).astype(np.float32)
    x[[-1, 131072, 5, 8197]] = 30000
    values, indices = np.zeros(8, np.float32), np.zeros(8, np.int32)
    build(source, fast_only=True).k(x, values, indices)
    want = np.argsort(-x, kind="stable")[:8]
    assert np.array_equal(indices, want) and np.array_equal(values, x[want])
