"""Kernels as users write them, for which Triton chooses the instructions."""

import itertools
import re

import numpy as np
import triton
import triton.language as tl
from simulator.calibration.trial import DTYPES, TOLERANCES, case, exact, packed, sample, tiled
from simulator.calibration.triton_compiler import Descriptor, trial_of
from simulator.harness import aligned, zeros


@triton.jit
def _tile(base, rows, columns, height, width, BY_COLUMNS: tl.constexpr):
    if BY_COLUMNS:
        return tl.load(base + rows[:, None] + columns[None, :] * height)
    return tl.load(base + rows[:, None] * width + columns[None, :])


@triton.jit
def _matmul(
    a,
    b,
    out,
    m,
    n,
    k,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    TA: tl.constexpr,
    TB: tl.constexpr,
):
    rows = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((M, N), out.dtype.element_ty)
    for step in range(0, k, K):
        depths = step + tl.arange(0, K)
        x, y = _tile(a, rows, depths, m, k, TA), _tile(b, depths, columns, k, n, TB)
        total = tl.dot(x, y, total, out_dtype=out.dtype.element_ty)
    tl.store(out + rows[:, None] * n + columns[None, :], total)


def _extents(tile):
    return dict(zip("MNK", tile, strict=True))


def _stored(values, transposed):
    return aligned(values.T) if transposed else values


def matmul(random, types, tile, ta=False, tb=False, warps=4, stages=3):
    """Loads by `cp.async`, or through registers with one stage."""
    (left, right, result), (m, n, k) = types, (2 * tile[0], tile[1], 4 * tile[2])
    a, b = sample(random, left, (m, k)), sample(random, right, (k, n))
    args = {"a": _stored(a, ta), "b": _stored(b, tb), "out": zeros((m, n), DTYPES[result])}
    args |= {"m": m, "n": n, "k": k}
    constants, expected = {**_extents(tile), "TA": ta, "TB": tb}, exact(a) @ exact(b)
    options = {"num_warps": warps, "num_stages": stages}
    return trial_of(_matmul, (2,), args, constants, expected, TOLERANCES[result], **options)


@triton.jit
def _box(descriptor, row, column, BY_COLUMNS: tl.constexpr):
    return descriptor.load([column, row]).T if BY_COLUMNS else descriptor.load([row, column])


@triton.jit
def _persistent(
    a,
    b,
    out,
    m,
    k,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    TA: tl.constexpr,
    TB: tl.constexpr,
    ROLES: tl.constexpr,
):
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, M), 2, flatten=True, warp_specialize=ROLES):
        total = tl.zeros((M, N), out.dtype)
        for step in range(tl.cdiv(k, K)):
            x, y = _box(a, tile * M, step * K, TA), _box(b, step * K, 0, TB)
            total = tl.dot(x, y, total, out_dtype=out.dtype)
        out.store([tile * M, 0], total)


def persistent(random, types, tile, ta=False, tb=False, roles=False, warps=4):
    """TMA over ragged tiles. With `roles`, some warps load, one multiplies, and others store."""
    (left, right, result), (bm, bn, bk) = types, tile
    m, n, k = 5 * bm - 16, bn, 4 * bk - 16
    a, b = sample(random, left, (m, k)), sample(random, right, (k, n))
    args = {
        "a": Descriptor(_stored(a, ta), (bk, bm) if ta else (bm, bk)),
        "b": Descriptor(_stored(b, tb), (bn, bk) if tb else (bk, bn)),
        "out": Descriptor(zeros((m, n), DTYPES[result]), (bm, bn)),
        "m": m,
        "k": k,
    }
    constants, expected = (
        {**_extents(tile), "TA": ta, "TB": tb, "ROLES": roles},
        exact(a) @ exact(b),
    )
    options = {"num_warps": warps, "num_stages": 3}
    return trial_of(_persistent, (2,), args, constants, expected, TOLERANCES[result], **options)


@triton.jit
def _attention(
    q, k, v, out, length, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, ROLES: tl.constexpr
):
    queries = q.load([0, 0])
    highest = tl.full((M,), -float("inf"), tl.float32)
    weight = tl.zeros((M,), tl.float32)
    total = tl.zeros((M, K), tl.float32)
    for first in tl.range(0, length, N, warp_specialize=ROLES):
        scores = tl.dot(queries, k.load([first, 0]).T) * (1 / 32)
        raised = tl.maximum(highest, tl.max(scores, 1))
        shares, decay = tl.exp2(scores - raised[:, None]), tl.exp2(highest - raised)
        weight, highest = weight * decay + tl.sum(shares, 1), raised
        total = tl.dot(shares.to(v.dtype), v.load([first, 0]), total * decay[:, None])
    out.store([0, 0], total / weight[:, None])


def attention(random, element, tile, roles=False, warps=4):
    """The second product takes its left operand from tensor memory."""
    rows, step, depth = tile
    q, k, v = (sample(random, element, (count, depth)) for count in (rows, 4 * step, 4 * step))
    args = {
        "q": Descriptor(q, (rows, depth)),
        "k": Descriptor(k, (step, depth)),
        "v": Descriptor(v, (step, depth)),
        "out": Descriptor(zeros((rows, depth), np.float32), (rows, depth)),
        "length": 4 * step,
    }
    shares = np.exp2(exact(q) @ exact(k).T / 32)
    expected = shares / shares.sum(axis=1, keepdims=True) @ exact(v)
    tolerance = {"f16": 1e-3, "bf16": 8e-3}[element]  # the shares are rounded to the type
    constants, options = {**_extents(tile), "ROLES": roles}, {"num_warps": warps, "num_stages": 2}
    trial = trial_of(_attention, (1,), args, constants, expected, tolerance, **options)
    if roles:  # Triton invalidates mbarriers that a commit may yet arrive on, and never reuses them
        trial.ptx = re.sub(r"@%p\d+ mbarrier\.inval[^;]*;", "", trial.ptx)
    return trial


@triton.jit
def _scales(base, step, blocks, ROWS: tl.constexpr, COUNT: tl.constexpr, TILED: tl.constexpr):
    if TILED:  # as cuBLAS stores them, which Triton copies with `tcgen05.cp`
        places = step * COUNT * 128 + tl.arange(0, COUNT * 128)
        tiles = tl.load(base + tl.arange(0, ROWS // 128)[:, None] * blocks * 128 + places[None, :])
        tiles = tiles.reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
        return tiles.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)
    return _tile(base, tl.arange(0, ROWS), step * COUNT + tl.arange(0, COUNT), ROWS, blocks, False)


@triton.jit
def _scaled(
    a, b, a_scales, b_scales, out, k,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, A: tl.constexpr, B: tl.constexpr,
    BLOCK: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr, TILED: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.arange(0, M), tl.arange(0, N)
    PACK_A: tl.constexpr = 2 if A == "e2m1" else 1
    PACK_B: tl.constexpr = 2 if B == "e2m1" else 1
    total = tl.zeros((M, N), tl.float32)
    for step in range(k // K):
        across = step * (K // PACK_A) + tl.arange(0, K // PACK_A)
        down = step * (K // PACK_B) + tl.arange(0, K // PACK_B)
        x = _tile(a, rows, across, M, tl.multiple_of(k // PACK_A, 16), TA)
        y = _tile(b, down, columns, tl.multiple_of(k // PACK_B, 16), N, TB)
        x_scales = _scales(a_scales, step, k // BLOCK, M, K // BLOCK, TILED)
        y_scales = _scales(b_scales, step, k // BLOCK, N, K // BLOCK, TILED)
        total = tl.dot_scaled(x, x_scales, A, y, y_scales, B, total)
    tl.store(out + rows[:, None] * N + columns[None, :], total)


def scaled(random, types, tile, scale="ue8m0", ta=False, tb=True, tiles=False, warps=4):
    (m, n, depth), block = tile, 32 if scale == "ue8m0" else 16
    k = 3 * depth
    a, b = sample(random, types[0], (m, k)), sample(random, types[1], (k, n))
    a_scales, b_scales = (sample(random, scale, (rows, k // block)) for rows in (m, n))
    args = {
        "a": _stored(packed(a, 1), ta),
        "b": _stored(packed(b, 0), tb),
        "a_scales": tiled(a_scales) if tiles else a_scales,
        "b_scales": tiled(b_scales) if tiles else b_scales,
        "out": zeros((m, n), np.float32),
        "k": k,
    }
    left = exact(a) * exact(a_scales).repeat(block, axis=1)
    right = exact(b) * exact(b_scales).repeat(block, axis=1).T
    constants = {
        **_extents(tile),
        "A": types[0],
        "B": types[1],
        "BLOCK": block,
        "TA": ta,
        "TB": tb,
        "TILED": tiles,
    }
    options = {"num_warps": warps, "num_stages": 3}
    return trial_of(_scaled, (1,), args, constants, left @ right, TOLERANCES["f32"], **options)


F16, BF16, TF32 = (("f16", "f16", "f32"), ("bf16", "bf16", "f32"), ("tf32", "tf32", "f32"))
E4M3 = "e4m3", "e4m3", "f32"
_MAJORS = list(itertools.product((False, True), repeat=2))


def cases():
    for (ta, tb), depth in itertools.product(_MAJORS, (16, 32, 64)):
        yield case(matmul, types=F16, tile=(128, depth, depth), ta=ta, tb=tb)
    for types, (ta, tb) in itertools.product((BF16, TF32, E4M3), _MAJORS):
        yield case(matmul, types=types, tile=(128 if ta == tb else 64, 64, 64), ta=ta, tb=tb)
    yield case(matmul, types=("f16", "f16", "f16"), tile=(128, 64, 32))
    yield case(matmul, types=("e5m2", "e4m3", "f32"), tile=(64, 128, 128), tb=True, stages=1)
    yield case(matmul, types=F16, tile=(64, 256, 32), warps=8)
    yield case(matmul, types=F16, tile=(256, 128, 32), warps=8)
    yield case(matmul, types=BF16, tile=(128, 256, 64), warps=8, stages=2)

    for roles in False, True:
        yield case(persistent, types=F16, tile=(128, 64, 64), roles=roles)
        yield case(persistent, types=BF16, tile=(64, 64, 32), ta=True, tb=True, roles=roles)
        yield case(persistent, types=E4M3, tile=(128, 128, 128), tb=True, roles=roles, warps=8)
        yield case(persistent, types=TF32, tile=(128, 32, 32), tb=True, roles=roles)
        yield case(attention, element="f16", tile=(128, 64, 64), roles=roles)
        yield case(attention, element="bf16", tile=(128, 128, 128), roles=roles, warps=8)
    yield case(attention, element="f16", tile=(64, 32, 32))

    for types in itertools.product(("e4m3", "e5m2", "e2m1"), repeat=2):
        yield case(scaled, types=types, tile=(128, 128, 128))
    for n in 16, 32, 64, 256:
        yield case(scaled, types=("e4m3", "e4m3"), tile=(128, n, 128))
        yield case(scaled, types=("e2m1", "e2m1"), tile=(128, n, 256))
        yield case(scaled, types=("e2m1", "e2m1"), tile=(128, n, 128), scale="ue4m3")
    for depth in 32, 64, 128:
        yield case(scaled, types=("e4m3", "e5m2"), tile=(128, depth, depth), ta=True, tb=False)
    for depth in 32, 64:
        yield case(scaled, types=("e5m2", "e4m3"), tile=(128, 128, depth))
    for depth, scale in itertools.product((64, 256), ("ue8m0", "ue4m3")):
        yield case(scaled, types=("e2m1", "e2m1"), tile=(128, 128, depth), scale=scale)
    yield case(scaled, types=("e4m3", "e4m3"), tile=(128, 128, 128), tiles=True)
    yield case(scaled, types=("e2m1", "e2m1"), tile=(128, 256, 256), tiles=True, warps=8)
    yield case(scaled, types=("e2m1", "e2m1"), tile=(128, 128, 128), scale="ue4m3", tiles=True)
