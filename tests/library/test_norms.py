"""The norms. `test_examples.py` has those that the examples import."""

import numpy as np


def test_rms_norm(build, rng, close):
    rms_norm = build("from tkc.norms import rms_norm", {"T": "f16"}, fast_only=True).rms_norm
    for rows, cols in [(3, 1000), (1, 9000)]:
        x, weight = (rng.standard_normal(s).astype(np.float16) for s in [(rows, cols), cols])
        rms_norm(x, weight, out := np.zeros_like(x), 0.5)
        exact = x.astype(np.float64)
        close(out, exact / np.sqrt((exact**2).mean(1, keepdims=True) + 0.5) * weight, 1e-3)


def test_the_helpers_take_several_rows(build, rng, close):
    source = """
    from tkc.norms import rms_normalize, standardize

    kernel k(x: f32[5, cols], rms: f32[5, cols], standard: f32[5, cols]):
        grid(1)
        v = load(x[:, :128])
        store(rms[:, :128], rms_normalize(v, cols, 0.0)[0])
        store(standard[:, :128], standardize(v, cols, 0.0)[0])
    """
    x = 2 + rng.standard_normal((5, 77), np.float32)
    build(source).k(x, rms := np.zeros_like(x), standard := np.zeros_like(x))
    close(rms, x / np.sqrt((x**2).mean(1, keepdims=True)), 1e-5)
    close(standard, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), 1e-5)
