"""Ops with gradients, for the tests of PyTorch and JAX."""

import tkc

SOURCE = """
kernel fma[T: (f32, f16)](a: T[m, n], b: T[m, n], c: T[m, n] | None, out: T[m, n], factor: f32):
    grid(m, cdiv(n, 128))
    i, j = program_id(0), program_id(1) * 128
    value = load(a[i, j : j + 128]).to(f32) * load(b[i, j : j + 128]) * factor
    if c is not None:
        value += load(c[i, j : j + 128])
    store(out[i, j : j + 128], value)

kernel part_sums[T: (f32, f16)](x: T[m, n], out: f32[m, cdiv(n, 4)]):
    grid(m, cdiv(n, 4))
    i, j = program_id(0), program_id(1)
    store(out[i, j], sum(load(x[i, j * 4 : j * 4 + 4]).to(f32)))

op product[T: (f32, f16)](
    a: T[m, n], b: T[m, n], c: T[m, n] | None, factor: f32 = 2.0,
) -> (T[m, n], f32[m, cdiv(n, 4)]):
    \"""factor a a b + c, and the sums of its groups of four.\"""
    require(n != 13)
    half, out, sums = empty_like(a), empty_like(a), empty((m, cdiv(n, 4)), f32)
    fma(a, a, None, half, factor)
    fma(half, b, c, out, 1.0)
    part_sums(out, sums)
    return out, sums

op product_backward[T: (f32, f16)](
    a: T[m, n], b: T[m, n], dout: T[m, n], factor: f32 = 99.0,
) -> (T[m, n], T[m, n]):
    half, da, db = empty_like(a), empty_like(a), empty_like(a)
    fma(dout, a, None, half, factor)
    fma(half, b, None, da, 2.0)
    fma(half, a, None, db, 1.0)
    return da, db

kernel exponential(x: f32[n], out: f32[n], dout: f32[n] | None, rate: f32):
    grid(n)
    value = load(x[program_id(0)]) * rate
    store(out[program_id(0)], exp(value) if dout is None else value * load(dout[program_id(0)]))

op growth(x: f32[n], rate: f32 = 1.0) -> f32[n]:
    out = empty_like(x)
    exponential(x, out, None, rate)
    return out

op growth_backward(y: f32[n], dy: f32[n]) -> f32[n]:
    dx = empty_like(y)
    exponential(y, dx, dy, 1.0)
    return dx

op powers(x: f32[m, n]) -> (f32[m, n], f32[m, n]):
    square, cube = empty_like(x), empty_like(x)
    fma(x, x, None, square, 1.0)
    fma(x, square, None, cube, 1.0)
    return square, cube

op powers_backward(x: f32[m, n], dsquare: f32[m, n], dcube: f32[m, n] | None) -> f32[m, n]:
    dx = empty_like(x)
    fma(x, dsquare, None, dx, 2.0)
    if dcube is not None:
        half = empty_like(x)
        fma(x, dcube, None, half, 3.0)
        fma(x, half, dx, dx, 1.0)
    return dx

op accumulate(x: f32[m, n], total: f32[m, n]) -> f32[m, cdiv(n, 4)]:
    sums = empty((m, cdiv(n, 4)), f32)
    fma(x, x, total, total, 1.0)
    part_sums(total, sums)
    return sums
"""
OPS = (
    "product",
    "product_backward",
    "growth",
    "growth_backward",
    "powers",
    "powers_backward",
    "accumulate",
)


def load(folder, device):
    (path := folder / "trained.tk").write_text(SOURCE)
    if device == "interpret":
        return tkc.interpret(path)
    return tkc.load(tkc.compile(path, sm="native", kernels=OPS, out_dir=folder))
