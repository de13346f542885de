"""The decoding kernels as one would write them in Triton. They take contiguous tensors."""

import triton
import triton.language as tl

LOG2E = tl.constexpr(1.4426950408889634)


@triton.jit
def _keys_of_split(lengths, BN: tl.constexpr):
    split, length = tl.program_id(1), tl.load(lengths + tl.program_id(2))
    each = tl.cdiv(tl.cdiv(length, tl.num_programs(1)), BN) * BN
    return split * each, tl.minimum((split + 1) * each, length)


@triton.jit
def _step(scores, values, acc, top, total, scale):
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    p, decay = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
    acc = tl.dot(p.to(values.dtype), values, acc * decay[:, None])
    return acc, new_top, total * decay + tl.sum(p, 1)


@triton.jit
def paged(
    q, k, v, table, lengths, parts, lse, table_stride, scale,
    HKV: tl.constexpr, G: tl.constexpr, PAGE: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    h, split, b = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first, end = _keys_of_split(lengths, BN)
    g, d = tl.arange(0, 16), tl.arange(0, 128)[None, :]
    queries = tl.load(q + ((b * HKV + h) * G + g[:, None]) * 128 + d, g[:, None] < G, other=0.0)
    acc = tl.zeros((16, 128), tl.float32)
    top, total = tl.full((16,), -float("inf"), tl.float32), tl.zeros((16,), tl.float32)
    for n in range(first, end, BN):
        t = n + tl.arange(0, BN)
        page = tl.load(table + b * table_stride + t // PAGE, t < end, other=0).to(tl.int64)
        at = (((page * PAGE + t % PAGE) * HKV + h) * 128)[:, None] + d
        keys, values = tl.load(k + at), tl.load(v + at, t[:, None] < end, other=0.0)
        scores = tl.where(t[None, :] < end, tl.dot(queries, tl.trans(keys)), -float("inf"))
        acc, top, total = _step(scores, values, acc, top, total, scale * LOG2E)
    rows = ((b * tl.num_programs(1) + split) * HKV + h) * G + g
    acc *= tl.where(total > 0, 1 / total, 0.0)[:, None]
    tl.store(parts + rows[:, None] * 128 + d, acc, g[:, None] < G)
    tl.store(lse + rows, top + tl.log2(total), g < G)


@triton.jit
def mla(
    q, cache, table, lengths, parts, lse, table_stride, scale,
    H: tl.constexpr, BH: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    h, split, b = tl.program_id(0) * BH + tl.arange(0, BH), tl.program_id(1), tl.program_id(2)
    first, end = _keys_of_split(lengths, BN)
    d, r = tl.arange(0, 512)[None, :], 512 + tl.arange(0, 64)[None, :]
    heads = q + (b * H + h[:, None]) * 576
    q_latent, q_rope = tl.load(heads + d), tl.load(heads + r)
    acc = tl.zeros((BH, 512), tl.float32)
    top, total = tl.full((BH,), -float("inf"), tl.float32), tl.zeros((BH,), tl.float32)
    for n in range(first, end, BN):
        page = tl.load(table + b * table_stride + n // 64).to(tl.int64)
        at = (page * 64 + n % 64 + tl.arange(0, BN)[:, None]) * 576
        latent = tl.load(cache + at + d)
        scores = tl.dot(q_latent, tl.trans(latent))
        scores = tl.dot(q_rope, tl.trans(tl.load(cache + at + r)), scores)
        scores = tl.where(n + tl.arange(0, BN)[None, :] < end, scores, -float("inf"))
        acc, top, total = _step(scores, latent, acc, top, total, scale * LOG2E)
    rows = (b * tl.num_programs(1) + split) * H + h
    tl.store(parts + rows[:, None] * 512 + d, acc * tl.where(total > 0, 1 / total, 0.0)[:, None])
    tl.store(lse + rows, top + tl.log2(total))


@triton.jit
def combine(parts, lse, out, SPLITS: tl.constexpr, D: tl.constexpr):
    h, b, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    rows, d = (b * SPLITS + tl.arange(0, SPLITS)) * heads + h, tl.arange(0, D)
    sums = tl.load(lse + rows)
    weights = tl.exp2(sums - tl.max(sums))
    total = tl.sum(tl.load(parts + rows[:, None] * D + d[None, :]) * weights[:, None], 0)
    tl.store(out + (b * heads + h) * D + d, total / tl.sum(weights))
