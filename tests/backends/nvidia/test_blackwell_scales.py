"""`dot_scaled` on Blackwell's block scales, against products of the formats' values in `f64`."""

import numpy as np
import pytest
from backends.nvidia.blackwell_cases import compiled, scheduled
from reference import rounded
from simulator.harness import aligned

pytestmark = pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
SOURCE = """
kernel k(a: u8[{m}, KA], b: u8[{n}, KB], sa: {S}[{m}, G], sb: {S}[{n}, G], out: f32[{m}, {n}]):
    grid(1)
    options(num_warps={warps})
    acc = zeros(({m}, {n}), f32)
    for i in range(G // {g}):
        x, y = load(a[:, i * {ka} : i * {ka} + {ka}]), load(b[:, i * {kb} : i * {kb} + {kb}])
        s, t = load(sa[:, i * {g} : i * {g} + {g}]), load(sb[:, i * {g} : i * {g} + {g}])
        acc = dot_scaled(x, s, "{lhs}", y.T, {t}, "{rhs}", acc, fast_math={fast})
    store(out[:, :], acc)
"""
STEPS = 3


def source(lhs, rhs, m=128, n=32, k=128, run=32, warps=4, t="t", fast=False):
    ka, kb = (k // 2 if format == "e2m1" else k for format in (lhs, rhs))
    sizes = {"m": m, "n": n, "ka": ka, "kb": kb, "g": k // run, "warps": warps}
    return SOURCE.format(
        lhs=lhs, rhs=rhs, S="u8" if run == 32 else "f8e4m3", t=t, fast=fast, **sizes
    )


def operand(rng, format, shape):
    """Its bytes, and its values."""
    if format == "e2m1":
        codes = rng.integers(0, 16, shape, np.uint8)
        return codes[:, ::2] | codes[:, 1::2] << 4, E2M1[codes]
    x = rounded(rng.standard_normal(shape), f"f8{format}")
    return x.view(np.uint8), x.astype(np.float64)


def scales(rng, shape, run):
    shape = shape[0], shape[1] // run
    if run == 16:
        x = rounded(rng.uniform(0, 9, shape), "f8e4m3")
        return x, x.astype(np.float64).repeat(run, 1)
    exponents = rng.integers(122, 130, shape, np.uint8)
    return exponents, 2.0 ** (exponents.repeat(run, 1) - 127.0)


def case(lhs, rhs, kind, *marks, **form):
    return pytest.param(lhs, rhs, kind, form, marks=marks)


@pytest.mark.parametrize(
    ("lhs", "rhs", "kind", "form"),
    [
        case("e4m3", "e5m2", "mxf8f6f4", k=160, n=64),
        case("e2m1", "e2m1", "mxf4", k=192, warps=8, fast=True),
        case("e2m1", "e2m1", "mxf4nvf4", run=16),
        case("e4m3", "e2m1", "mxf8f6f4", pytest.mark.full, k=32, t=None),
        case("e5m2", "e4m3", "mxf8f6f4", pytest.mark.full, m=256, n=128, warps=8),
        case("e2m1", "e2m1", "mxf4nvf4", pytest.mark.full, n=320, run=16, warps=8, t=None),
    ],
)
def test_each_kind(lhs, rhs, kind, form, write, rng, close):
    kernel, ptx = compiled(write(source(lhs, rhs, **form)), fast_only=False)
    assert f"kind::{kind}.block_scale" in ptx and "kind::f16" not in ptx
    depth, run = STEPS * form.get("k", 128), form.get("run", 32)
    (a, left), (b, right) = (
        operand(rng, format, (rows, depth))
        for format, rows in ((lhs, form.get("m", 128)), (rhs, form.get("n", 32)))
    )
    (sa, by_left), (sb, by_right) = scales(rng, left.shape, run), scales(rng, right.shape, run)
    out = aligned(np.zeros((len(a), len(b)), np.float32))
    kernel(*map(aligned, (a, b, sa, sb)), out)
    close(out, (left * by_left) @ (right * (by_right if form.get("t", "t") else 1)).T, 1e-6)


@pytest.mark.parametrize(
    ("form", "rule"),
    [
        ({"m": 64}, "scales whole tiles of 128 rows"),
        ({"n": 48}, "scales a power of two of columns"),
        ({"k": 32}, "scales 32 bytes of each row at a time"),
        ({"n": 512, "warps": 16}, "do not fit in tensor memory beside its result"),
    ],
)
def test_other_shapes_are_scaled_by_the_warps(form, rule, write):
    kernel = scheduled(write(source("e2m1", "e2m1", **form))).kernel
    assert any(rule in remark.rule for remark in kernel.remarks if remark.decision == "scales")
