"""What `--sm 90` makes of plain source, and that each schedule gives the right answer."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.artifact.reader import read_artifact
from tkc.runtime.elements import numpy_dtype

EXAMPLES = Path(__file__).parents[3] / "examples"
pytestmark = pytest.mark.filterwarnings("error::tkc.support.errors.CompileWarning")
WGMMA_TYPES = {"bf16": "bf16", "f32": "tf32", "i8": "s8", "f8e5m2": "e5m2"}

MATMUL = """
kernel matmul(a: f16[M, K], b: f16[K, N], c: f16[M, N],
              BM: const = 128, BN: const = 64, BK: const = 32, CLUSTER: const = 1):
    grid(cdiv(M, BM), cdiv(N, BN))
    options(cluster=CLUSTER)
    m, n = program_id(0) * BM, program_id(1) * BN
    acc = zeros((BM, BN), f32)
    for k in range(0, K, BK):
        acc = dot(load(a[m : m + BM, k : k + BK]), load(b[k : k + BK, n : n + BN]), acc)
    store(c[m : m + BM, n : n + BN], acc)
"""


@pytest.fixture
def sm():
    return 90


@pytest.fixture
def fast_entry(write, tmp_path):
    """The first entry of a file, and the PTX."""

    def fast_entry(source, defines=None, **options):
        path = write(source) if isinstance(source, str) else source
        manifest = tkc.compile(
            path, sm=90, out_dir=tmp_path, defines=defines, fast_only=True, **options
        )
        entry = read_artifact(manifest).manifest.kernels[0].entries[0]
        return entry, manifest.with_suffix(".sm_90.ptx").read_text()

    return fast_entry


def integers(rng, *shape):
    """Small enough that every sum is exact."""
    return rng.integers(-2, 3, shape).astype(np.float16)


def check_matmul(kernel, rng, *sizes):
    for m, n, k in sizes:
        a, b, c = integers(rng, m, k), integers(rng, k, n), np.full((m, n), np.nan, np.float16)
        kernel(a, b, c)
        assert np.array_equal(c, a.astype(np.float64) @ b), (m, n, k)


@pytest.mark.parametrize(("cluster", "threads"), [(1, 256), (2, 384)])
def test_a_matmul_goes_by_tma_with_one_product_in_flight(cluster, threads, fast_entry):
    entry, ptx = fast_entry(MATMUL, {"BN": 256, "BK": 64, "CLUSTER": cluster}, num_warps=8)
    assert entry.block == (threads, 1, 1) and entry.num_warps == 8
    assert ("setmaxnreg" in ptx) == (threads == 384)
    for needed in ["m64n256k16", "wait_group.sync.aligned 1", "stmatrix"]:
        assert needed in ptx
    assert not re.search(r"(ld|st)\.global", ptx)


def test_the_stages_reported_are_those_of_the_ring_and_not_of_the_store(fast_entry):
    assert fast_entry(MATMUL, {"BN": 128}, num_warps=4, num_stages=2)[0].num_stages == 2


def test_portable_code_has_nothing_that_later_gpus_lack(fast_entry):
    _, ptx = fast_entry(MATMUL, portable=True)
    assert "mma.sync" in ptx and re.search(r"\.target sm_90\b", ptx)


@pytest.mark.parametrize("stages", [1, 2, 3])
def test_rings_of_any_depth_and_loops_of_any_length(build, rng, stages):
    matmul = build(MATMUL, num_stages=stages).matmul
    check_matmul(matmul, rng, *((136, 72, k) for k in (0, 8, 64, 136)))


@pytest.mark.parametrize(
    "bm, bn, bk, warps", [(64, 192, 64, 4), (128, 320, 16, 8), (64, 256, 32, 8), (192, 24, 48, 8)]
)
def test_tiles_of_any_size(build, rng, bm, bn, bk, warps):
    defines = {"BM": bm, "BN": bn, "BK": bk}
    check_matmul(
        build(MATMUL, defines, num_warps=warps, fast_only=True).matmul, rng, (200, 328, 72)
    )


@pytest.mark.parametrize("left", ["a[:, k : k + 64]", "a[k : k + 64, :]"], ids=["mk", "km"])
@pytest.mark.parametrize("right", ["b[k : k + 64, :]", "b[:, k : k + 64]"], ids=["kn", "nk"])
@pytest.mark.parametrize("element, name", WGMMA_TYPES.items(), ids=WGMMA_TYPES)
def test_every_type_reaches_wgmma_in_either_order(
    build, fast_entry, rng, element, name, left, right
):
    flips = left.endswith(":]"), right.endswith("64]")
    a_shape, b_shape = (
        "K, 64" if flip == (side == 0) else "64, K" for side, flip in enumerate(flips)
    )
    total = "i32" if element == "i8" else "f32"
    source = f"""
    kernel k(a: {element}[{a_shape}], b: {element}[{b_shape}], c: {total}[64, 64]):
        grid(1)
        acc = zeros((64, 64), {total})
        for k in range(0, K, 64):
            x, y = load({left}){".T" * flips[0]}, load({right}){".T" * flips[1]}
            acc = dot(x, y, acc, input_precision="{"tf32" if element == "f32" else "ieee"}")
        store(c[:, :], acc)
    """
    assert re.search(rf"wgmma\.mma_async\S*\.{name}\.{name} ", fast_entry(source)[1])
    a, b = integers(rng, 64, 144), integers(rng, 144, 64)
    pairs = zip((a, b), flips, strict=True)
    stored = [np.ascontiguousarray(x.T if flip else x, numpy_dtype(element)) for x, flip in pairs]
    c = np.zeros((64, 64), numpy_dtype(total))
    build(source, fast_only=True).k(*stored, c)
    assert np.array_equal(c, a.astype(np.float64) @ b)


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("precision", ["ieee", "tf32x3"])
def test_threads_finish_reading_a_slot_before_tma_fills_it_again(build, rng, precision, stages):
    source = f"""
    kernel k(a: f32[M, K], b: f32[32, K], c: f32[M, 32]):
        grid(cdiv(M, 64))
        options(num_warps=4, num_stages={stages})
        m = program_id(0) * 64
        acc = zeros((64, 32), f32)
        for k in range(0, K, 16):
            x, y = load(a[m : m + 64, k : k + 16]), load(b[:, k : k + 16]).T
            acc = dot(x, y, acc, input_precision="{precision}")
            acc = dot(x, y, acc, input_precision="tf32")
        store(c[m : m + 64, :], acc)
    """
    a, b = (aligned(integers(rng, rows, 96).astype(np.float32)) for rows in (128, 32))
    c = aligned(np.zeros((128, 32), np.float32))
    build(source, fast_only=True).k(a, b, c)
    assert np.array_equal(c, 2 * a @ b.T)


def test_a_slot_that_only_wgmma_reads_is_released_without_a_fence(fast_entry):
    _, ptx = fast_entry(MATMUL)
    assert "fence.proxy" not in ptx[ptx.index("wgmma.fence") : ptx.index("stmatrix")]


def test_a_tma_store_may_overwrite_what_the_threads_have_loaded(build, fast_entry, rng):
    source = """
    kernel k(a: f16[64, 16], b: f16[16, 64], old: f32[64, 64], new: f32[64, 64]):
        grid(1)
        options(num_warps=4)
        x = load(old[:, :], cache_modifier=".ca")
        store(new[:, :], dot(load(a[:, :]), load(b[:, :])) + x.T)
    """
    assert re.search(
        r"ld\.global.*proxy\.async\.global.*bulk\.tensor", fast_entry(source)[1], re.DOTALL
    )
    a, b = aligned(integers(rng, 64, 16)), aligned(integers(rng, 16, 64))
    c = aligned(integers(rng, 64, 64).astype(np.float32))
    want = a.astype(np.float32) @ b + c.T
    build(source, fast_only=True).k(a, b, c, c)
    assert np.array_equal(c, want)


@pytest.mark.parametrize(
    "step",
    [
        "dot(load(old[minimum(arange(0, 64), K), k : k + 64]), y, acc)",
        "dot(y, y, acc) + load(old[minimum(arange(0, 64), K), k : k + 64])",
    ],
    ids=["copied by the producer", "copied by the threads"],
)
def test_a_tma_store_may_overwrite_what_was_copied_ahead(step, build, fast_entry, rng):
    source = f"""
    kernel k(b: f16[K, 64], old: f16[64, 64], new: f16[64, 64]):
        grid(1)
        options(num_warps=4)
        acc = zeros((64, 64), f32)
        for k in range(0, K, 64):
            y = load(b[k : k + 64, :])
            acc = {step}
        store(new[:, :], acc)
    """
    ptx = fast_entry(source)[1]
    assert "ld.global" not in ptx and "cp.async.cg" in ptx
    assert re.search(r"proxy\.async\.global.*bulk\.tensor\.2d\.global", ptx, re.DOTALL)
    b, c = aligned(integers(rng, 64, 64)), aligned(integers(rng, 64, 64))
    want = c @ b if step.startswith("dot(load") else b @ b + c
    build(source, fast_only=True).k(b, c, c)
    assert np.array_equal(c, want)


def test_a_buffer_has_no_room_for_padding(fast_entry):
    sizes = [
        fast_entry(MATMUL, {"BN": bn, "BK": 64}, num_warps=8, num_stages=3)[0].shared_bytes
        for bn in (192, 256)
    ]
    assert sizes[1] - sizes[0] == 3 * 64 * 64 * 2


def test_a_cluster_shares_only_the_tile_that_its_programs_have_in_common(fast_entry):
    entry, ptx = fast_entry(MATMUL, {"CLUSTER": 2})
    copies = re.findall(r"cp\.async\.bulk\.tensor\.2d\.shared\S+", ptx)
    assert entry.cluster == 2 and sorted("multicast" in copy for copy in copies) == [False, True]


def test_programs_that_loop_differently_share_nothing(fast_entry):
    entry, ptx = fast_entry(MATMUL.replace("range(0, K, BK)", "range(m, K, BK)"), {"CLUSTER": 2})
    assert entry.cluster == 1 and "multicast" not in ptx


def test_a_cluster_is_right_whether_or_not_it_divides_the_grid(build, rng):
    matmul = build(MATMUL, {"CLUSTER": 2}).matmul
    check_matmul(matmul, rng, (256, 72, 200), (500, 64, 40), (384, 72, 72))


def test_programs_that_poll_for_each_other_share_no_tiles(build, rng):
    """The first could not finish its loop without the second, which waits until it has."""
    source = """
    kernel k(a: f16[128, K], b: f16[K, 64], c: f32[128, 64], turn: i32[1]):
        grid(2)
        options(num_warps=4, num_stages=2, cluster=2)
        i = program_id(0) * 64
        while atomic_add(turn[0], 0, sem="relaxed") != program_id(0):
            pass
        acc = zeros((64, 64), f32)
        for j in range(0, K, 64):
            acc = dot(load(a[i : i + 64, j : j + 64]), load(b[j : j + 64, :]), acc)
        store(c[i : i + 64, :], acc)
        atomic_add(turn[0], 1, sem="relaxed")
    """
    a, b = aligned(integers(rng, 128, 320)), aligned(integers(rng, 320, 64))
    c, turn = aligned(np.zeros((128, 64), np.float32)), aligned(np.zeros(1, np.int32))
    build(source, fast_only=True).k(a, b, c, turn)
    assert np.array_equal(c, a.astype(np.float64) @ b)


def test_two_warpgroups_take_turns_in_attention(fast_entry):
    defines = {"T": "f16", "D": 128, "CAUSAL": True, "RESIDENT": 0}  # or the loop is skewed instead
    _, ptx = fast_entry(EXAMPLES / "attention.tk", defines)
    assert "bar.arrive" in ptx and "ld.shared" not in ptx and "ldmatrix" not in ptx


LOAD_KEYS, LOAD_VALUES = "x = load(keys[n : n + 64, :])", "y = load(values[n : n + 64, :])"
SCORES = "s = dot(a, x.T)"
WEIGHTS = "p = clamp(maximum(s, -s) * (s + 2.0) - s * s, -2.0, 2.0).to(f16)"
SUM, SUM_AGAIN = "acc = dot(p, y, acc)", "acc = dot(p, x, acc)"
CHAINS = {
    "loads first": [LOAD_KEYS, LOAD_VALUES, SCORES, WEIGHTS, SUM],
    "loads apart": [LOAD_KEYS, SCORES, WEIGHTS, LOAD_VALUES, SUM],
    "keys used twice": [LOAD_KEYS, SCORES, WEIGHTS, SUM_AGAIN],
    "three products": [LOAD_KEYS, SCORES, WEIGHTS, LOAD_VALUES, SUM, SUM_AGAIN],
}


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("chain", CHAINS)
def test_warpgroups_that_take_turns_never_wait_for_each_other(build, rng, chain, stages):
    steps = "\n            ".join(CHAINS[chain])
    source = f"""
    kernel k(q: f16[128, 64], keys: f16[N, 64], values: f16[N, 64], out: f32[128, 64]):
        grid(1)
        a, acc = load(q[:, :]), zeros((128, 64), f32)
        for n in range(0, N, 64):
            {steps}
        store(out[:, :], acc)
    """
    q, keys, values = (aligned(integers(rng, n, 64)) for n in (128, 256, 256))
    out = aligned(np.zeros((128, 64), np.float32))
    build(source, num_warps=8, num_stages=stages, fast_only=True).k(q, keys, values, out)
    s = q.astype(np.float64) @ keys.T
    p = np.clip(abs(s) * (s + 2) - s * s, -2, 2)
    assert (out == p @ ((SUM in steps) * values + (SUM_AGAIN in steps) * keys)).all()


def test_a_skipped_mask_is_not_fooled_by_wrapping(build, rng):
    source = """
    kernel k(a: f16[64, 16], b: f16[16, 64], first: i32, limit: i32, out: f32[64, 64]):
        grid(1)
        total = zeros((64, 64), f32)
        for step in range(3):
            visible = first + step * 64 + arange(0, 64)[None, :] >= limit
            total += where(visible, dot(load(a[:, :]), load(b[:, :])), 1.0)
        store(out[:, :], total)
    """
    kernel, a, b = build(source).k, integers(rng, 64, 16), integers(rng, 16, 64)
    for first, limit in [(0, 70), (2**31 - 100, 0)]:
        out = np.zeros((64, 64), np.float32)
        kernel(a, b, first, limit, out)
        visible = (first + np.arange(192)).astype(np.int32).reshape(3, 1, 64) >= limit
        assert np.array_equal(out, np.where(visible, a.astype(np.float32) @ b, 1).sum(0))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_repeats_give_identical_bits(build, rng, device):
    matmul = build(EXAMPLES / "matmul.tk", {"T": "f16"}, kernels="matmul", fast_only=True).matmul
    defines = {"T": "f16", "D": 128, "CAUSAL": True}
    attention = build(EXAMPLES / "attention.tk", defines, fast_only=True).attention
    shapes = [(2100, 520), (520, 2504), *[(24, 777, 128)] * 3]
    a, b, q, k, v = (rng.standard_normal(shape).astype(np.float16) for shape in shapes)
    seen = set()
    for _ in range(200):
        c, out = np.zeros((2100, 2504), np.float16), np.zeros_like(q)
        matmul(a, b, c)
        attention(q, k, v, out, CAUSAL=True)
        seen.add((hash(c.tobytes()), hash(out.tobytes())))
    assert len(seen) == 1 and c.any() and out.any()


@pytest.mark.parametrize(
    ("warps", "columns", "left"), [(16, 256, "x"), (16, 192, "x + 1"), (32, 96, "x")]
)
def test_a_product_wider_than_a_threads_registers(warps, columns, left, build, rng):
    source = f"""
    kernel k(a: f16[{16 * warps}, K], b: f16[K, {columns}], c: f32[{16 * warps}, {columns}]):
        grid(1)
        options(num_warps={warps}, num_stages=2)
        acc = zeros(c.shape, f32)
        for k in range(0, K, 32):
            x = load(a[:, k : k + 32])
            acc = dot({left}, load(b[k : k + 32, :]), acc)
        store(c[:, :], acc)
    """
    x, b = aligned(integers(rng, 16 * warps, 96)), aligned(integers(rng, 96, columns))
    c = aligned(np.zeros((16 * warps, columns), np.float32))
    with warnings.catch_warnings(action="ignore"):  # it spills
        build(source, fast_only=True).k(x, b, c)
    assert np.array_equal(c, (x + (left != "x")).astype(np.float64) @ b)


@pytest.mark.parametrize("element", ["i8", "f16", "f32"])
@pytest.mark.parametrize(("warps", "rows", "columns"), [(8, 64, 128), (8, 64, 256), (16, 64, 256)])
def test_warpgroups_side_by_side_store_their_own_columns(element, warps, rows, columns, build, rng):
    source = f"""
    kernel k(a: f16[{rows}, 16], b: f16[16, {columns}], c: {element}[{rows}, {columns}]):
        grid(1)
        options(num_warps={warps})
        store(c[:, :], dot(load(a[:, :]), load(b[:, :])))
    """
    a, b = aligned(integers(rng, rows, 16)), aligned(integers(rng, 16, columns))
    c = aligned(np.zeros((rows, columns), numpy_dtype(element)))
    build(source, fast_only=True).k(a, b, c)
    assert np.array_equal(c, a.astype(np.float64) @ b)
