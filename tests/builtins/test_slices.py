"""Slices of blocks and `cat`: what they give, and that they move nothing where they need not."""

import re

import numpy as np
import pytest
from reference import SHAPES, WARPS, any_bits, check, matrix, small
from simulator.harness import aligned

import tkc
from tkc.artifact.reader import read_artifact

compiled = pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
WIDTHS = ["bool", "u8", "bf16", "f32", "i64"]


def random_index(rng, shape):
    """As source text, which NumPy reads too."""
    indices = []
    for extent in shape:
        step = min(rng.choice([1, 4, 16]), extent)
        start = rng.integers(extent) // step * step
        stop = min(start + step * rng.integers(1, 5), extent)
        forms = [f"{start}:{stop}", f"{start - extent}:{stop - extent or ''}", f":{stop}", ":"]
        indices.append(rng.choice([*forms, str(start), str(start - extent)]))
    indices.insert(rng.integers(len(shape) + 1), "None")
    return ", ".join(indices)


@matrix(6, 60, element=WIDTHS, shape=[*SHAPES, (16, 576), (64, 64)], warps=WARPS)
def test_slices_are_pythons(build, rng, element, shape, warps):
    """A flip keeps the slice from reaching the load, so that it is made of registers."""
    x = any_bits(rng, element, shape)
    blocks = {"x": x, "flipped": np.flip(x, 0)}
    texts = [f"{name}[{random_index(rng, shape)}]" for name in 3 * [*blocks]]
    expected = {text: eval(text, blocks) for text in texts}
    check(build, warps, {"x": x}, expected, setup="flipped = flip(x, 0)")


def test_slices_of_indices_and_masked_loads(build, rng):
    source = """
    kernel k(x: f32[n, 40], rows: i32[8], out: f32[5, 6, 9], corner: f32[1], start: i32):
        grid(1)
        i, j = arange(0, 8)[:, None], arange(0, 40)[None, :]
        store(out[0, :, :], load(x[start : start + 8, :], other=-1)[2:, 3:12])
        store(out[1, :, :], load(x[load(rows[:]), :], other=-1)[1:7, -9:])
        store(out[2, :, :], load((x.ptr + i * 40 + j)[1:7, 5:14], mask=(i < n)[1:7], other=-1))
        store(out[3, :, :], (i * j).T[30:39, :6].T)
        store(out[4, :, :], cat(load(x[:2, :]), load(x[3:8, :]) * 2)[1:, 1:10])
        store(corner[0], load(x[:4, :])[-1, 7])
    """
    x, rows = rng.random((5, 40), np.float32), np.array([0, 4, 9, 1, -1, 2, 3, 3], np.int32)
    out, corner = np.zeros((5, 6, 9), np.float32), np.zeros(1, np.float32)
    build(source).k(x, rows, out, corner, -3)
    padded = np.concatenate([x, np.full((8, 40), -1, np.float32)])
    assert np.array_equal(out[0], padded[-1 + np.arange(6), 3:12])
    assert np.array_equal(out[1], padded[rows[1:7], -9:])
    assert np.array_equal(out[2], padded[1:7, 5:14])
    assert np.array_equal(out[3], np.outer(range(6), range(30, 39)))
    assert np.array_equal(out[4], np.concatenate([x[:2], padded[3:8].clip(0) * 2])[1:, 1:10])
    assert corner[0] == x[3, 7]


def test_a_slice_keeps_its_loads_place_among_the_stores(build):
    source = """
    kernel k(x: f16[64, 64], out: f32[2, 32, 32]):
        grid(1)
        early, first = load(x[:, :]), load(x[:16, :32])
        store(x[:, :], 1)
        store(out[0, :, :], early[32:, :32])
        store(out[1, :, :], dot(cat(first, load(x[16:32, :32])), full((32, 32), 1, f16)))
    """
    x, out = np.full((64, 64), 2, np.float16), np.zeros((2, 32, 32), np.float32)
    build(source).k(x, out)
    assert (out[0] == 2).all() and (out[1, :16] == 64).all() and (out[1, 16:] == 32).all()


@pytest.fixture
def ptx(tmp_path):
    """The text of what `build` has compiled."""
    return lambda: next(tmp_path.glob("out*/*.ptx")).read_text()


@compiled
def test_slices_and_cats_of_registers_are_renamings(build, ptx, rng):
    source = """
    kernel k(x: f32[n, 16, 576], out: f32[16, 576]):
        grid(1)
        options(num_warps=4, num_stages=1)
        total = zeros((16, 576), f32)
        for i in range(n):
            total += load(x[i, :, :])
        store(out[:, :], cat(total[:, 512:], total[:, :512] * 2, axis=1))
    """
    x, out = small(rng, "f32", (3, 16, 576)), np.zeros((16, 576), np.float32)
    build(source, fast_only=True).k(x := aligned(x), out := aligned(out))
    total = x.sum(0)
    assert np.array_equal(out, np.concatenate([total[:, 512:], total[:, :512] * 2], 1))
    assert not re.search(r"st\.shared|shfl", ptx())


VIEWS = {
    "slabs": "dot(x[:, :128], y[:, :128].T) + dot(x[:, 64:], y[:, 64:].T)",
    "within slabs": "dot(x[:, 16:32], y[:, 48:64].T) + dot(x[:, 96:128], y[:, 160:].T)",
    "along rows": "dot(x[:, :32], y[32:, 64:128]) + dot(x[:, :16], y[8:24, 128:])",
    "narrow columns": "cat(dot(x[:, :64], y[:, 32:64]), dot(x[:, :64], y[:, 160:]), 1)",
}


@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize("product", VIEWS.values(), ids=VIEWS)
@compiled
def test_a_slice_of_an_operand_is_a_view(build, ptx, rng, sm, product):
    source = f"""
    kernel k(a: f16[n, 64, 192], b: f16[n, 64, 192], out: f32[64, 64]):
        grid(1)
        options(num_warps=4, num_stages=2)
        acc = zeros((64, 64), f32)
        for i in range(n):
            x, y = load(a[i, :, :]), load(b[i, :, :])
            acc = dot(x, y.T, acc) + {product}
        store(out[:, :], acc)
    """
    a, b = (aligned(small(rng, "f16", (2, 64, 192), 2)) for _ in range(2))
    build(source, fast_only=True).k(a, b, out := aligned(np.zeros((64, 64), np.float32)))
    names = {"dot": np.matmul, "cat": lambda *parts: np.concatenate(parts[:2], parts[2])}
    pairs = zip(a.astype(np.float32), b.astype(np.float32), strict=True)
    want = sum(x @ y.T + eval(product, names | {"x": x, "y": y}) for x, y in pairs)
    assert np.array_equal(out, want)
    text = ptx()
    assert not re.search(r"st\.shared|stmatrix|ld\.global", text[: text.rindex("mma")])


PAGES = {
    "equal": ("cat(page(n)[:32], page(n + 1)[:32])", True),
    "unequal": ("cat(page(n)[:16], page(n + 1)[:48])", True),
    "three": ("cat(cat(page(n)[:24], page(n + 1)[:8]), page(n)[32:])", True),
    "transposed": ("cat(page(n)[:48].T, page(n + 1)[:16].T, 1).T", True),
    "columns": ("cat(page(n)[:, 64:], page(n + 1)[:, :64], 1)", True),
    "within a swizzle": ("cat(page(n)[:4], page(n + 1)[:60])", False),
    "within a slab": ("cat(page(n)[:, :32], page(n + 1)[:, 32:], 1)", False),
}


@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize(("keys", "suits_tma"), PAGES.values(), ids=PAGES)
@compiled
def test_joined_loads_land_in_one_buffer(build, ptx, rng, sm, keys, suits_tma):
    loads = re.sub(r"page\((.*?)\)", r"load(cache[load(table[\1]), :, :])", keys)
    source = f"""
    kernel k(q: f16[64, 128], cache: f16[P, 64, 128], table: i32[N], out: f32[64, 64]):
        grid(1)
        acc = zeros((64, 64), f32)
        for n in range(0, N, 2):
            acc = dot(load(q[:, :]), {loads}.T, acc)
        store(out[:, :], acc)
    """
    q, cache = (aligned(small(rng, "f16", shape, 2)) for shape in ((64, 128), (3, 64, 128)))
    table, out = np.array([2, 0, 1, 7], np.int32), aligned(np.zeros((64, 64), np.float32))
    build(source, fast_only=True).k(q, cache, table, out)
    pages = np.concatenate([cache, np.zeros((5, 64, 128), np.float32)])
    names = {"page": lambda n: pages[table[n]], "cat": lambda a, b, n=0: np.concatenate([a, b], n)}
    assert np.array_equal(out, sum(q @ eval(keys, names | {"n": n}).T for n in (0, 2)))
    text = ptx()
    assert not re.search(r"st\.shared|stmatrix", text[: text.rindex("mma")])
    assert ("cp.async.cg" not in text) == (suits_tma and sm == 90)
    assert sm == 80 or set(re.findall(r"m64n(\d+)", text)) == {"64"}


@pytest.mark.parametrize("sm", [80, 90])
def test_576_columns_take_only_the_shared_memory_that_they_fill(write, tmp_path, sm):
    """In every entry, so also where threads write the operands themselves."""
    source = """
    kernel k(q: bf16[16, 576], kv: bf16[n, 576], out: f32[16, 512]):
        grid(1)
        options(num_warps=4, num_stages=1)
        acc = zeros((16, 512), f32)
        for i in range(0, n, 32):
            keys = load(kv[i : i + 32, :])
            acc = dot(dot(load(q[:, :]), keys.T).to(bf16), keys[:, :512], acc)
        store(out[:, :], acc)
    """
    manifest = tkc.compile(write(source), sm=sm, out_dir=tmp_path)
    (kernel,) = read_artifact(manifest).manifest.kernels
    assert len(kernel.entries) > 1
    assert all(entry.shared_bytes <= (16 + 32) * 576 * 2 + 4096 for entry in kernel.entries)


@compiled
@pytest.mark.parametrize(("sm", "warps"), [(80, 4), (90, 4), (90, 8)])
@pytest.mark.parametrize("shift", [0, 1], ids=["copied", "written by threads"])
def test_80_rows_take_only_the_shared_memory_that_they_fill(build, tmp_path, rng, sm, warps, shift):
    source = f"""
    kernel k(q: f16[64, 192], kv: f16[n, 200], out: i16[64, 128]):
        grid(1)
        options(num_warps={warps}, num_stages=2)
        acc = zeros((64, 128), f32)
        for i in range(0, n, 80):
            keys = load(kv[i : i + 80, {shift} : {shift} + 192])
            acc = dot(dot(load(q[:, :]), keys.T).to(f16), keys[:, 64:], acc)
        store(out[:, :], acc.to(i16))
    """
    q, kv = aligned(small(rng, "f16", (64, 192), 1)), aligned(small(rng, "f16", (170, 200), 1))
    build(source, fast_only=True).k(q, kv, out := aligned(np.zeros((64, 128), np.int16)))
    q, keys = q.astype(np.float32), kv[:, shift : shift + 192].astype(np.float32)
    assert np.array_equal(out, q @ keys.T @ keys[:, 64:])
    (kernel,) = read_artifact(next(tmp_path.glob("out*/*.yaml"))).manifest.kernels
    stages, scratch = 1 if shift else 2, 64 * 128 * 2
    assert kernel.entries[0].shared_bytes <= (2 * 64 + stages * 80) * 192 * 2 + scratch + 1024


def test_one_element_of_a_block_is_a_scalar_like_any_other(build, rng):
    source = """
    kernel k(x: i32[8, 32], out: i32[8, 32], parts: u8[4]):
        grid(1)
        v = load(x[:, :])
        store(out[:, :], v + v[2, 3])
        store(parts[:], (v + 1)[7, -1].to(u8, bitcast=True))
    """
    x = rng.integers(-(2**29), 2**29, (8, 32), np.int32)
    build(source).k(x, out := np.zeros_like(x), parts := np.zeros(4, np.uint8))
    assert np.array_equal(out, x + x[2, 3])
    assert np.array_equal(parts, (x[7, -1:] + 1).view(np.uint8))


def test_slices_that_overlap_share_their_buffer(write, tmp_path):
    source = """
    kernel k(q: f16[64, 192], kv: f16[64, 256], out: f32[64, 64]):
        grid(1)
        x, keys = load(q[:, :]), load(kv[:, :])
        store(out[:, :], dot(x, keys[:, :192].T, dot(x[:, :128], keys[:, 128:].T)))
    """
    manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
    (kernel,) = read_artifact(manifest).manifest.kernels
    assert kernel.entries[0].shared_bytes < 64 * (192 + 192 + 128) * 2
