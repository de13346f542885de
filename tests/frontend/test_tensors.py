"""Tensor parameters, tiles and gathers, against NumPy."""

import numpy as np
import pytest

import tkc


def padded(x, *indices, other=-1):
    """`x[indices]`, with `other` wherever an index is outside `x`."""
    indices = np.broadcast_arrays(*indices)
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, x.shape, strict=True)], axis=0)
    return np.where(inside, x[tuple(i * inside for i in indices)], other)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def test_tiles_are_in_bounds_on_every_side(build):
    source = """
    kernel k(x: strided i32[m, n], r: i32, c: i32, out: i32[3, 6]):
        grid(1)
        store(out[:, :], load(x[r : r + 3, c : c + 6], mask=arange(0, 6) != 1, other=-1))
    """
    kernels, out = build(source), np.zeros((3, 6), np.int32)
    for x in [counting(5, 7), counting(7, 5).T, counting(5, 14)[::-1, ::2]]:
        for r, c in [(0, 0), (-1, -2), (3, 4), (2**31 - 2, 0), (0, -(2**31))]:
            kernels.k(x, r, c, out)
            want = padded(x, r + np.arange(3)[:, None], c + np.arange(6))
            want[:, 1] = -1
            assert np.array_equal(out, want)


def test_index_blocks_broadcast_and_take_the_place_of_the_first(build):
    source = """
    kernel k(x: i32[a, b, c, d], rows: u8[4], columns: i64[2], out: i32[3, 4, 2]):
        grid(1)
        i, j = load(rows[:])[:, None], load(columns[:])
        store(out[:, :, :], load(x[1:4, i, 1, j], other=-1))
    """
    x, out = counting(3, 4, 2, 5), np.zeros((3, 4, 2), np.int32)
    rows, columns = np.array([3, 0, 255, 1], np.uint8), np.array([4, 2**32], np.int64)
    build(source).k(x, rows, columns, out)
    assert np.array_equal(out, padded(x, np.arange(1, 4)[:, None, None], rows[:, None], 1, columns))


def test_scatters_skip_what_is_outside(build):
    source = """
    kernel k(ids: i32[4], out: i32[m, n], counts: i32[m]):
        grid(1)
        store(out[load(ids[:]), :4], arange(1, 5))
        atomic_add(counts[load(ids[:]) // 2], 1)
    """
    out, counts = np.zeros((3, 2), np.int32), np.zeros(3, np.int32)
    build(source).k(np.array([2, -2, 0, 3], np.int32), out, counts)
    assert out.tolist() == [[1, 2], [0, 0], [1, 2]] and counts.tolist() == [1, 2, 0]


def test_a_tensor_from_a_pointer(build):
    source = """
    kernel k(p: *i32, rows: i32, out: i32[4, 4]):
        grid(1)
        transposed = tensor(p + 1, (3, rows), (1, 5))
        store(out[:, :], load(transposed[:4, :4], other=-1))
    """
    build(source).k(x := counting(2, 5), 2, out := np.zeros((4, 4), np.int32))
    assert np.array_equal(out, padded(x[:, 1:4].T, *np.ogrid[:4, :4]))


def test_extents_may_be_expressions(build):
    source = """
    PACK = 4

    kernel k(starts: i32[B + 1], packed: i32[K // PACK, B * 2], K: i32, out: i64[4]):
        grid(1)
        facts = B, *packed.shape, packed.strides[0]
        for i in static_range(4):
            store(out[i], facts[i])
    """
    kernels, out = build(source), np.zeros(4, np.int64)
    kernels.k(counting(4), counting(2, 6), 9, out)
    assert out.tolist() == [3, 2, 6, 6]
    with pytest.raises(tkc.LaunchError, match="packed"):
        kernels.k(counting(4), counting(3, 6), 9, out)


def test_a_wide_dimension_widens_the_grid(build):
    source = """
    kernel k(x: strided i8[n: i64], out: i64[2]):
        grid(2)
        last = program_id(0) * (1 << 32)
        store(out[program_id(0)], n + load(x[last]))
    """
    x, out = np.broadcast_to(np.int8(3), (2**32 + 1,)), np.zeros(2, np.int64)
    build(source).k(x, out)
    assert out.tolist() == [2**32 + 4] * 2


def test_operators_that_expand_to_several_ops(build):
    source = """
    kernel k(x: i32[8], out: f32[5, 8]):
        grid(1)
        v = load(x[:])
        results = (v ** (v & 3), next_power_of_2(v), v * 0.5 // 2, v * 0.5 % 2, v in (2, 5))
        for row in static_range(len(results)):
            store(out[row, :], results[row])
    """
    x, out = np.array([-7, -1, 0, 1, 2, 5, 19, 64], np.int32), np.zeros((5, 8), np.float32)
    build(source).k(x, out)
    powers = [1, 1, 1, 1, 2, 8, 32, 64]
    want = [x ** (x & 3), powers, np.trunc(x / 4), np.fmod(x / 2, 2), np.isin(x, (2, 5))]
    assert np.array_equal(out, want)
