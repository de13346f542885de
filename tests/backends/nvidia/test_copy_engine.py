"""The loads and stores that go by TMA give what NumPy gives, and touch nothing else."""

import contextlib
import re

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.passes.schedule import search
from tkc.runtime.driver import open_driver

LOAD, STORE = r"bulk\.tensor\.(\d)d\.shared", r"bulk\.tensor\.(\d)d\.global"


@pytest.fixture
def sm():
    return 90


@pytest.fixture(autouse=True)
def by_tma(monkeypatch):
    """Take the schedule that leaves most to TMA, whatever it would cost."""

    def rank(schedule):
        groups = (channel.group for channel in schedule.channels)
        return -sum(len(group.copies) for group in groups if group.by_engine), schedule.cycles

    monkeypatch.setattr(search, "cheapest", lambda schedules: min(schedules, key=rank))


@pytest.fixture
def fast(build, sm, write, tmp_path):
    """The kernel `k` with only its first entry, and that entry's PTX."""

    def fast(source, **options):
        manifest = tkc.compile(write(source), sm=sm, out_dir=tmp_path, fast_only=True, **options)
        ptx = manifest.with_suffix(f".sm_{sm}.ptx").read_text()
        return build(source, fast_only=True, **options).k, ptx

    return fast


def integers(rng, *shape, dtype=np.float16):
    """Small enough that every sum is exact."""
    return aligned(rng.integers(-2, 3, shape).astype(dtype))


def blank(*shape, dtype=np.float32):
    return aligned(np.full(shape, np.nan, dtype))


def only_tma_loads(ptx):
    return re.search(LOAD, ptx) and not re.search(r"cp\.async\.c[ag]|ld\.global\S*\.v\d", ptx)


def summing(parameters, left, before="pass"):
    """Adds up `left` times 64 rows of `w`, for each `j`."""
    return f"""
    kernel k(w: f16[J, 64], out: f32[64, 64], {parameters}):
        grid(1)
        options(num_warps=4, num_stages=3)
        rows, columns = arange(0, 64)[:, None], arange(0, 64)[None, :]
        {before}
        acc = zeros((64, 64), f32)
        for j in range(0, J, 64):
            acc = dot({left}, load(w[j : j + 64, :]), acc)
        store(out[:, :], acc)
    """


def fenced(x, rows, columns):
    """A copy of `x` that is NaN outside its first `rows` and `columns`, and one that is 0 there."""
    inside = (np.arange(len(x)) < rows)[:, None] & (np.arange(x.shape[1]) < columns)
    return aligned(np.where(inside, x, np.nan).astype(x.dtype)), np.where(inside, x, 0)


BOUNDED = {
    "pointers": "load(x.ptr + rows * 192 + (j + columns), mask=rows < m and j + columns < n)",
    "i64 stride": "load(x.ptr + j + rows * x.strides[0] + columns, (m > rows) & (j + columns < n))",
    "inclusive": "load(x.ptr + j + rows * 192 + columns, mask=rows <= m - 1 and j + columns < n)",
    "a tensor": "load(tensor(x.ptr + 192 * (J - 192), (m, n), (192, 1))[:64, j : j + 64])",
    "a masked tile": "load(x[:64, j : j + 64], mask=rows < m and j + columns < n)",
    "i64 indices": "load(tensor(x.ptr, (m.to(i64), n), x.strides)[:64, j.to(i64) : j + 64])",
}


@pytest.mark.parametrize("left", BOUNDED.values(), ids=BOUNDED)
def test_bounds_that_are_loaded_clip_a_tile(left, fast, rng):
    before = "m, n = load(sizes[0]), load(sizes[1]) * 8"
    kernel, ptx = fast(summing("x: f16[64, 192], sizes: i32[2]", left, before))
    assert only_tma_loads(ptx)
    w, whole = integers(rng, 192, 64), integers(rng, 64, 192)
    for m, n in [(64, 192), (37, 72), (1, 8), (0, 64), (-5, 192), (2**31 - 1, 136), (9, -(2**31))]:
        (x, kept), out = fenced(whole, m, n), blank(64, 64)
        kernel(w, out, x, np.array([m, n // 8], np.int32))
        assert np.array_equal(out, kept.astype(np.float32) @ w), (m, n)


def test_a_window_may_be_contiguous_along_its_first_axis(fast, rng):
    left = "load(x + rows + (j + columns).to(i64) * stride, mask=j + columns < n)"
    kernel, ptx = fast(summing("x: *f16, stride: i32, n: i32", left))
    assert only_tma_loads(ptx)
    w, out = integers(rng, 192, 64), blank(64, 64)
    x, kept = fenced(integers(rng, 150, 72), 150, 64)  # and nothing lies after it
    kernel(w, out, x, 72, 150)
    assert np.array_equal(out, kept[:, :64].T.astype(np.float32) @ w[:150])


def test_pointers_that_a_loop_advances(fast, rng):
    source = """
    kernel k(a: *f16, b: *f16, c: *f16, M: i32, K: i32, down: i64, across: i32):
        grid(cdiv(M, 64))
        rows, each = program_id(0) * 64 + arange(0, 64)[:, None], arange(0, 64)
        left, right = a + (rows * down + each[None, :] * across), b + each[:, None] * 64 + each
        acc = zeros((64, 64), f32)
        for k in range(cdiv(K, 64)):
            x = load(left, mask=rows < M and each[None, :] < K - k * 64)
            acc = dot(x, load(right, mask=each[:, None] < K - k * 64), acc)
            left += 64 * across
            right += 64 * 64
        store(c + rows * 64 + each, acc, mask=rows < M)
    """
    kernel, ptx = fast(source, num_warps=4)
    assert only_tma_loads(ptx) and re.search(STORE, ptx) and "st.global" not in ptx
    a, b, c = integers(rng, 100, 136), integers(rng, 136, 64), blank(128, 64, dtype=np.float16)
    kernel(a, b, c, 100, 136, 136, 1)
    assert np.array_equal(c[:100], a.astype(np.float32) @ b) and np.isnan(c[100:]).all()


def test_a_tensor_may_lie_before_or_after_every_argument(fast, rng):
    before = "x = tensor(multiple_of(load(table[0]).to(pointer_type(f16)), 16), (64, J), (J, 1))"
    source = summing("table: i64[1], everything: f16[3, 64, 128]", "load(x[:, j : j + 64])", before)
    source = source.replace("load(table[0])", "(everything.ptr.to(i64) + load(table[0]))")
    kernel, ptx = fast(source)
    assert only_tma_loads(ptx)
    w, whole = integers(rng, 128, 64), integers(rng, 3, 64, 128)
    for index in range(3):
        kernel(w, out := blank(64, 64), np.array([index * whole[0].nbytes]), whole)
        assert np.array_equal(out, whole[index].astype(np.float32) @ w)


def test_an_index_that_wraps_within_a_block_is_not_taken_for_a_window(build, rng):
    left = "load(x + j + rows * 192 + columns, mask=first + rows < limit)"
    kernel = build(summing("x: *f16, first: i32, limit: i32", left)).k
    w, x = integers(rng, 192, 64), integers(rng, 64, 192)
    for first, limit in [(64, 100), (2**31 - 32, 2**31 - 16)]:
        kernel(w, out := blank(64, 64), x, first, limit)
        kept = (first + np.arange(64)).astype(np.int32) < limit
        assert np.array_equal(out, np.where(kept[:, None], x, 0).astype(np.float32) @ w)


def test_a_null_pointer_that_is_never_followed_does_no_harm(build, rng):
    source = """
    kernel k(x: f16[M, 64], out: f32[64, 64], steps: i32):
        grid(1)
        rows, acc = arange(0, 64)[:, None], zeros((64, 64), f32)
        for j in range(steps):
            y = load(x.ptr + j * 4096 + rows * 64 + arange(0, 64), mask=rows < M - j * 64)
            acc = dot(y, y, acc)
        store(out[:, :], acc)
    """
    build(source).k(np.zeros((0, 64), np.float16), out := blank(64, 64), 2)
    assert not out.any()


@pytest.mark.parametrize("tile", ["x[:, j : j + 64]", "x.ptr + j + rows * 128 + columns"])
@pytest.mark.parametrize("policy", ["evict_first", "evict_last"])
def test_an_eviction_hint_goes_with_the_copy(tile, policy, fast, rng):
    source = summing("x: f16[64, 128]", f'load({tile}, eviction_policy="{policy}")')
    kernel, ptx = fast(source.replace(":], acc)", f':], acc, eviction_policy="{policy}")'))
    assert only_tma_loads(ptx) and f"createpolicy.fractional.L2::{policy}" in ptx
    assert all(re.search(rf"{each}\S*\.L2::cache_hint", ptx) for each in (LOAD, STORE))
    w, x = integers(rng, 128, 64), integers(rng, 64, 128)
    kernel(w, out := blank(64, 64), x)
    assert np.array_equal(out, x.astype(np.float32) @ w)


def test_a_hint_for_the_first_cache_keeps_a_load_from_tma(fast):
    _, ptx = fast(summing("x: f16[64, 128]", 'load(x[:, j : j + 64], cache_modifier=".ca")'))
    assert not only_tma_loads(ptx)


ROWS = {
    "rank 1": "load(scale[1, j : j + 64])",
    "one row": "load(scale[1:2, j : j + 64])",
    "pointers": "load(scale.ptr + scale.strides[0] + j + columns, mask=j + columns < N)",
}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_single_row(row, fast, rng):
    left = f"(load(x[:, j : j + 64]) * {row}).to(f16)"
    kernel, ptx = fast(summing("x: f16[64, J], scale: f32[2, N]", left))
    assert only_tma_loads(ptx)
    w, x = integers(rng, 320, 64), integers(rng, 64, 320)
    kernel(w, out := blank(64, 64), x, scale := integers(rng, 2, 276, dtype=np.float32))
    assert np.array_equal(out, (x[:, :276] * scale[1]) @ w[:276])


@pytest.mark.parametrize("shape", [(4, 16, 64), (2, 2, 16, 64), (16, 4, 64), (2, 2, 1024)], ids=str)
@pytest.mark.parametrize("offset", ["", " + J - 128"], ids=["parameter", "made"])
def test_tiles_of_higher_rank(shape, offset, fast, rng):
    extents = (2 * shape[0] - 1, *shape[1:])
    before = f"y = tensor(x.ptr{offset and f' + 8 * (0{offset})'}, x.shape, x.strides)"
    left = f"reshape(load(y[j // 64 * {shape[0]} : j // 64 * {shape[0]} + {shape[0]}]), (64, 64))"
    kernel, ptx = fast(summing(f"x: f16{list(extents)}", left, before))
    assert bool(only_tma_loads(ptx)) == (len(shape) <= 3 or not offset)
    w, x = integers(rng, 128, 64), integers(rng, *extents)
    kernel(w, out := blank(64, 64), x)
    halves = np.concatenate([x, np.zeros_like(x[:1])]).reshape(2, 64, 64).astype(np.float32)
    assert np.array_equal(out, halves[0] @ w[:64] + halves[1] @ w[64:])


def test_a_batch_of_matrices_whose_sizes_are_no_powers_of_two(fast, rng):
    source = """
    kernel k(a: f16[3, 48, K], b: f16[3, K, 24], c: f32[3, 48, 24]):
        grid(1)
        acc = zeros(c.shape, f32)
        for k in range(0, K, 32):
            acc = dot(load(a[:, :, k : k + 32]), load(b[:, k : k + 32, :]), acc)
        store(c[:, :, :], acc)
    """
    kernel, ptx = fast(source, num_warps=4, num_stages=2)
    assert only_tma_loads(ptx)
    kernel(a := integers(rng, 3, 48, 104), b := integers(rng, 3, 104, 24), c := blank(3, 48, 24))
    assert np.array_equal(c, a.astype(np.float32) @ b)


def test_a_cluster_shares_a_window(fast, rng):
    source = """
    kernel k(a: f16[128, K], b: *f16, c: f32[128, 64], n: i32):
        grid(2)
        options(cluster=2, num_warps=4)
        m, acc = program_id(0) * 64, zeros((64, 64), f32)
        for k in range(0, K, 64):
            rows = k + arange(0, 64)[:, None]
            y = load(b + rows * 64 + arange(0, 64), mask=rows < n)
            acc = dot(load(a[m : m + 64, k : k + 64]), y, acc)
        store(c[m : m + 64, :], acc)
    """
    kernel, ptx = fast(source)
    assert re.search(r"4d\.shared\S*multicast", ptx)
    kernel(a := integers(rng, 128, 192), b := integers(rng, 150, 64), c := blank(128, 64), 150)
    assert np.array_equal(c, a[:, :150].astype(np.float32) @ b)


@pytest.mark.parametrize(("rows", "depth", "cluster"), [(320, 128, 2), (264, 16, 1), (512, 32, 1)])
def test_a_tile_of_over_256_rows_goes_in_several_boxes(rows, depth, cluster, fast, rng):
    source = f"""
    kernel k(a: f16[128, K], b: f16[N, K], c: f32[128, N]):
        grid(2)
        options(cluster={cluster}, num_warps=8, num_stages=2)
        m, acc = program_id(0) * 64, zeros((64, {rows}), f32)
        for k in range(0, K, {depth}):
            tall = load(b[:{rows}, k : k + {depth}])
            acc = dot(load(a[m : m + 64, k : k + {depth}]), tall.T, acc)
        store(c[m : m + 64, :{rows}], acc)
    """
    kernel, ptx = fast(source)
    assert only_tma_loads(ptx) and ("multicast" in ptx) == (cluster > 1)
    a, b = integers(rng, 128, 264), integers(rng, rows - 4, 264)
    kernel(a, b, c := blank(128, rows - 4))
    assert np.array_equal(c, a.astype(np.float32) @ b.T)


STORES = {
    "pointers": "store(c.ptr + rows * 72 + columns, acc, mask=rows < m and columns < n)",
    "a masked tile": "store(c[:64, :64], acc, mask=rows < m and columns < n)",
    "a tensor": "store(tensor(c.ptr, (m, n), c.strides)[:64, :64], acc)",
    "transposed": "store(c.ptr + rows * 72 + columns, flipped.T, mask=rows < m and columns < n)",
    "by columns": "store(c.ptr + rows + columns * 72, flipped, mask=rows < n and columns < m)",
}


@pytest.mark.parametrize("warps", [1, 2, 4])
@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_a_store_writes_only_within_its_bounds(store, warps, fast, rng):
    source = f"""
    kernel k(a: f16[64, 16], b: f16[16, 64], c: f16[72, 72], sizes: i32[2]):
        grid(1)
        rows, columns = arange(0, 64)[:, None], arange(0, 64)[None, :]
        m, n, x, y = load(sizes[0]), load(sizes[1]) * 8, load(a[:, :]), load(b[:, :])
        acc, flipped = dot(x, y), dot(y.T, x.T)
        {store}
    """
    kernel, ptx = fast(source, num_warps=warps)
    assert re.search(STORE, ptx) and "st.global" not in ptx
    a, b = integers(rng, 64, 16), integers(rng, 16, 64)
    whole = np.pad(a @ b, (0, 8), constant_values=np.nan)
    for m, n in [(64, 64), (37, 24), (0, 64), (-3, 8), (70, 72), (5, -8)]:
        kernel(a, b, c := blank(72, 72, dtype=np.float16), np.array([m, n // 8], np.int32))
        assert np.array_equal(c, fenced(whole, m, n)[0], equal_nan=True), (m, n)


def test_a_tensor_that_a_loop_moves_may_be_empty(fast, rng):
    left = "load(tensor(p, (m, 64), (64, 1))[:64, :])"
    source = summing("x: *f16, m: i32", left, "p = x").replace(
        ", acc)\n", ", acc)\n            p += 4096\n", 1
    )
    kernel, ptx = fast(source)
    assert only_tma_loads(ptx)
    w, x = integers(rng, 128, 64), integers(rng, 2, 64, 64)
    for m in (0, 40):
        kernel(w, out := blank(64, 64), x, m)
        want = x[0].astype(np.float32) @ w[:64] + x[1].astype(np.float32) @ w[64:]
        assert np.array_equal(out, np.where(np.arange(64)[:, None] < m, want, 0))


WRAPPED_ROWS = """
kernel k(a: *f16, b: f16[K, 64], c: f32[R, 64], M: i32, stride: i32):
    grid(cdiv(R, 64))
    options(num_warps=4)
    m, acc = program_id(0) * 64, zeros((64, 64), f32)
    left = a + (((m + arange(0, 64)) % M)[:, None] * stride + arange(0, 64)[None, :])
    for k in range(0, K, 64):
        acc = dot(load(left + k), load(b[k : k + 64, :]), acc)
    store(c[m : m + 64, :], acc)
"""


@pytest.mark.parametrize("device", ["sim"])
def test_only_a_call_whose_indices_cannot_wrap_has_them_taken_for_a_window(build, rng):
    kernel, a, b = (
        build(WRAPPED_ROWS, fast_only=True).k,
        integers(rng, 128, 128),
        integers(rng, 128, 64),
    )
    by_tma, by_threads = kernel.spec.entries
    assert len(by_tma.args) > len(by_threads.args)
    for rows, entry in [(128, by_tma), (64, by_tma), (100, by_threads)]:
        c = blank(128, 64)
        assert kernel.plan(a, b, c, rows, 128).symbol == entry.symbol
        kernel(a, b, c, rows, 128)
        assert np.array_equal(c, a[np.arange(128) % rows].astype(np.float32) @ b)
    assert kernel.plan(a, b, c, 128, 2**25).symbol == by_threads.symbol


ORDERED = {
    "a release": ("atomic_add(flags[0], 1)", "c"),
    "a barrier": ("barrier()", "same"),
    "its own parameter": ("pass", "c"),
}


@pytest.mark.parametrize(("between", "reread"), ORDERED.values(), ids=ORDERED)
def test_what_must_follow_a_store_waits_for_it(between, reread, fast, rng):
    source = f"""
    kernel k(a: f16[64, 64], c: f16[80, 64], same: f16[80, 64], flags: i32[1], out: f32[64, 64]):
        grid(1)
        options(num_warps=4)
        total = zeros((64, 64), f32)
        for shift in range(0, 17, 8):
            x = load(a[:, :])
            store(c[shift : shift + 64, :], dot(x, x) + shift)
            {between}
            total += dot(x, x.T)
            total += load({reread}[16:80, :]).T
            total = dot(x, x, total)
        store(out[:, :], total)
    """
    kernel, ptx = fast(source)
    assert "st.global" not in ptx and len(re.findall(STORE, ptx)) > 2
    a, c, flags = integers(rng, 64, 64), integers(rng, 80, 64), np.zeros(1, np.int32)
    kept, want = c.astype(np.float32), 3 * (a @ a.T + a @ a).astype(np.float32)
    for shift in (0, 8, 16):
        kept[shift : shift + 64] = a @ a + shift
        want += kept[16:].T
    kernel(a, c, c if reread == "same" else aligned(c), flags, out := blank(64, 64))
    assert np.array_equal(c, kept) and np.array_equal(out, want)


def test_the_last_program_to_arrive_sees_what_the_others_stored(fast, rng):
    source = """
    kernel k(a: f16[64, K], b: f16[K, 64], parts: f32[P, 64, 64], done: i32[1], c: f32[64, 64]):
        grid(P)
        options(num_warps=4)
        i = program_id(0)
        product = dot(load(a[:, i * 64 : i * 64 + 64]), load(b[i * 64 : i * 64 + 64, :]))
        store(parts[i, :, :], product)
        if atomic_add(done[0], 1) == P - 1:
            total = dot(load(a[:, :64]), load(b[:64, :]))
            for j in range(1, P):
                total += load(parts[j, :, :])
            store(c[:, :], total)
    """
    kernel, ptx = fast(source)
    assert "st.global" not in ptx
    a, b, done = integers(rng, 64, 512), integers(rng, 512, 64), np.zeros(1, np.int32)
    kernel(a, b, blank(8, 64, 64), done, c := blank(64, 64))
    assert np.array_equal(c, a.astype(np.float32) @ b)


@contextlib.contextmanager
def fenced_memory(driver):
    """The start and the end of some GPU memory that has nothing mapped on either side."""
    api, call = driver.api, driver.call
    kind, access = api.CUmemAllocationProp(), api.CUmemAccessDesc()
    kind.type = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    kind.location.type = access.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = api.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    size = 2 << 20
    with driver.gpu(0).current():
        reserved = int(call("cuMemAddressReserve", 3 * size, 0, 0, 0))
        memory, start = call("cuMemCreate", size, kind, 0), reserved + size
        api.cuMemMap(start, size, 0, memory, 0)
        api.cuMemSetAccess(start, size, [access], 1)
        yield start, start + size
        api.cuMemUnmap(start, size)
        api.cuMemRelease(memory)
        api.cuMemAddressFree(reserved, 3 * size)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_clipped_rows_touch_nothing_beside_a_mapping(fast, rng, device):
    source = """
    kernel k(out: *f32, x: *f16, n: i32):
        grid(512)
        rows, columns = arange(0, 64)[:, None], arange(0, 64)[None, :]
        acc = zeros((64, 64), f32)
        for j in range(n + 7):
            y = load(x + j * 4096 + rows * 64 + columns, mask=rows < n - j * 64)
            acc = dot(y.T, y, acc)
        store(out + rows * 64 + columns, acc, mask=program_id(0) == 0)
    """
    kernel, ptx = fast(source)
    assert only_tma_loads(ptx) and "x >= 1" in map(str, kernel.spec.entries[0].when)
    driver, row, out = open_driver(), integers(rng, 1, 64), blank(64, 64)
    with fenced_memory(driver) as (start, end):
        for address in (start, end - row.nbytes):
            driver.api.cuMemcpyHtoD(address, row.ctypes.data, row.nbytes)
            kernel(start + 4096, address, 1)
            (status,) = driver.api.cuMemcpyDtoH(out.ctypes.data, start + 4096, out.nbytes)
            assert not status and np.array_equal(out, row.T @ row)


@pytest.mark.parametrize(
    ("second", "advance", "is_by_tma", "waits"),
    [
        (64, 64 * 128, True, False),
        (64 * 128, 128 * 128, True, False),
        (64, 56 * 128, True, True),
        (64 * 128, 120 * 128, True, True),
        (56, 64 * 128, False, False),
        (63 * 128 + 56, 128 * 128, False, False),
    ],
)
def test_only_stores_that_cannot_overlap_run_side_by_side(
    second, advance, is_by_tma, waits, fast, rng
):
    source = f"""
    kernel k(a: f16[N, 64, 64], c: *f16):
        grid(1)
        options(num_warps=4)
        at = arange(0, 64)[:, None] * 128 + arange(0, 64)
        for i in range(N):
            x = load(a[i, :, :])
            one, two = dot(x, x), dot(x, x.T)
            store(c + i.to(i64) * {advance} + at, one)
            store(c + i.to(i64) * {advance} + (at + {second}), two)
    """
    kernel, ptx = fast(source)
    assert (bool(re.search(STORE, ptx)), "bulk.wait_group 0" in ptx) == (is_by_tma, waits)
    a, (c, want) = integers(rng, 3, 64, 64), blank(2, 3 * 128 * 128, dtype=np.float16)
    at = np.arange(64)[:, None] * 128 + np.arange(64)
    for i, x in enumerate(a):
        want[i * advance + at] = x @ x
        want[i * advance + second + at] = x @ x.T
    kernel(a, c)
    assert np.array_equal(c, want, equal_nan=True)


@pytest.mark.parametrize("sm", [80, 90])
def test_threads_copy_whole_vectors_of_a_tensor_that_no_map_can_describe(fast, rng, sm):
    before = "x = tensor(p, (load(sizes[0]), load(sizes[1])), (load(sizes[2]) * 8, 1))"
    source = summing("p: *f16, sizes: i32[3]", "load(x[:64, j : j + 64])", before)
    kernel, ptx = fast(source)
    assert "cp.async.cg" in ptx and not re.search(r"ld\.global\S*\.[bu]16", ptx)
    w, whole = integers(rng, 192, 64), integers(rng, 64, 192)
    for m, n in [(64, 192), (37, 75), (64, 1), (3, 191), (64, 0), (5, -3)]:
        (x, kept), out = fenced(whole, m, n), blank(64, 64)
        kernel(w, out, x, np.array([m, n, 24], np.int32))
        assert np.array_equal(out, kept.astype(np.float32) @ w), (m, n)


def test_a_row_that_scales_each_product(fast, rng):
    """Its reads need a fence beside the wait for the dot, which crashed `ptxas`."""
    source = """
    kernel k(a: f16[64, K], b: f16[K, 16], scales: f32[K], out: f32[64, 16]):
        grid(1)
        options(num_warps=4, num_stages=2)
        total = zeros((64, 16), f32)
        for j in range(0, K, 64):
            product = dot(load(a[:, j : j + 64]), load(b[j : j + 64, :]))
            total += product * load(scales[j : j + 64])[:, None]
        store(out[:, :], total)
    """
    kernel, ptx = fast(source)
    assert only_tma_loads(ptx)
    a, b, scales = integers(rng, 64, 192), integers(rng, 192, 16), integers(rng, 192, dtype="f")
    kernel(a, b, scales, out := blank(64, 16))
    steps = [slice(j, j + 64) for j in range(0, 192, 64)]
    assert np.array_equal(out, sum(a[:, j] @ b[j] * scales[j, None] for j in steps))


def test_a_load_by_tma_after_an_atomic_and_a_dot(fast, rng):
    """Likewise, with the fence for global memory."""
    source = """
    kernel k(b: f16[K, 64], flag: i32[1], out: f32[128, 64]):
        grid(1)
        options(num_warps=4, num_stages=1)
        total = dot(full((128, 32), 1, f16), full((32, 64), 1, f16))
        atomic_add(flag[0], 1, sem="acquire")
        for j in range(0, 128, 64):
            total = dot(full((128, 64), 1, f16), load(b[j : j + 64, :]), total)
        store(out[:, :], total)
    """
    kernel, ptx = fast(source)
    assert "fence.proxy.async.global" in ptx
    b = integers(rng, 128, 64)
    kernel(b, np.zeros(1, np.int32), out := blank(128, 64))
    assert np.array_equal(out, np.tile(32 + b.sum(axis=0, dtype=np.float32), (128, 1)))
