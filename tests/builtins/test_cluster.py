"""Exchanges and reductions across the programs of a cluster."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tkc
from tkc.support.errors import CompileError, KernelFault, LaunchError

pytestmark = pytest.mark.usefixtures("only_nvidia")


@pytest.fixture
def sm():
    return 90


def integers(rng, shape, dtype=np.float32):
    """Small enough that any order of summing them is exact."""
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    ("size", "rows", "columns", "scatter", "warps"),
    [
        (1, 8, 8, 0, 4),
        (2, 64, 16, 0, 4),
        (4, 64, 128, 1, 4),
        (8, 8, 3, 0, 1),
        (2, 12, 20, -1, 2),
        (4, 48, 96, 0, 8),
        (2, 5, 7, None, 4),
        (4, 32, 96, None, 4),
    ],
)
def test_a_sum_is_whole_or_in_parts(build, rng, size, rows, columns, scatter, warps):
    x = integers(rng, (2, size, rows, columns))
    total = x.sum(axis=1)
    parts = [total] * size if scatter is None else np.split(total, size, axis=scatter % 2 + 1)
    want = np.stack(parts, axis=1)
    part = ", ".join(map(str, want.shape[2:]))
    source = f"""
    kernel k(x: f32[C, {size}, {rows}, {columns}], out: f32[C, {size}, {part}]):
        grid(C * {size})
        options(cluster={size}, num_warps={warps})
        c, r = program_id(0) // cluster_size(), cluster_rank()
        store(out[c, r, :, :], cluster_sum(load(x[c, r, :, :]), scatter={scatter}))
    """
    build(source).k(x, out := np.zeros_like(want))
    assert np.array_equal(out, want)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bool", bool),
        ("u8", np.uint8),
        ("i64", np.int64),
        ("bf16", ml_dtypes.bfloat16),
        ("f8e5m2", ml_dtypes.float8_e5m2),
        ("f64", np.float64),
    ],
)
def test_a_gather_keeps_every_type_and_the_order(build, rng, name, dtype):
    x = integers(rng, (4, 40)).astype(np.int64).astype(dtype)
    if name[0] == "f":
        x[1, 0] = -np.inf
    source = f"""
    kernel k(x: {name}[4, 40], blocks: {name}[4, 4, 40], firsts: {name}[4, 4]):
        grid(4)
        options(cluster=4, num_warps=2)
        r = program_id(0)
        store(blocks[r, :, :], cluster_gather(load(x[r, :])))
        store(firsts[r, :], cluster_gather(load(x[r, 0])))
    """
    build(source).k(x, blocks := np.zeros((4, 4, 40), dtype), firsts := np.zeros((4, 4), dtype))
    assert np.array_equal(blocks, np.stack([x] * 4))
    assert np.array_equal(firsts, np.stack([x[:, 0]] * 4))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("i8", np.int8)])
@pytest.mark.parametrize("scatter", [None, 1])
def test_a_large_narrow_block_travels_packed_and_is_summed_wide(build, rng, name, dtype, scatter):
    x = rng.integers(-128, 128, (4, 64, 48)).astype(dtype)
    want = x.astype(np.float32).sum(axis=0).astype(np.int32 if name == "i8" else dtype)
    source = f"""
    kernel k(x: {name}[4, 64, 48], out: f32[64, 48]):
        grid(4)
        options(cluster=4)
        total = cluster_sum(load(x[program_id(0), :, :]), {scatter})
        first = program_id(0) * total.shape[1]
        store(out[:, first : first + total.shape[1]], total)
    """
    build(source, fast_only=True).k(x, out := np.zeros((64, 48), np.float32))
    assert np.array_equal(out, want.astype(np.float32))


def test_reductions_have_the_types_and_order_of_those_of_a_block(build):
    source = """
    def digits(a, b):
        return a * where(b < 10, 10, 100) + b

    kernel k(x: f16[4], out: f32[4, 5]):
        grid(4)
        options(cluster=4, num_warps=1)
        r = program_id(0)
        store(out[r, 0], cluster_sum(load(x[r])))
        store(out[r, 1], cluster_sum((100 + r).to(i8)))
        store(out[r, 2], cluster_max(where(r == 2, nan, r - 5.0)))
        store(out[r, 3], cluster_min(r + 3))
        store(out[r, 4], cluster_reduce(r + 1, digits))
    """
    x = np.array([60000, 60000, -60000, -59968], np.float16)
    build(source).k(x, out := np.zeros((4, 5), np.float32))
    assert out.tolist() == [[32, 406, -2, 3, 1234]] * 4


@pytest.mark.parametrize("block", [4, 2048])
def test_rounds_in_a_loop_and_a_branch_do_not_meet(build, rng, block):
    source = """
    kernel k(x: f32[jobs, 2, N], skip: bool[jobs], out: f32[jobs, 2, N], BLOCK: const = 4):
        grid(4)
        options(cluster=2, num_warps=2)
        for job in range(program_id(0), 2 * jobs, num_programs(0)):
            v = load(x[job // 2, job % 2, :BLOCK])
            if not load(skip[job // 2]):
                (top, _), (_, other) = cluster_exchange((max(v), v))
                v += top * other
            store(out[job // 2, job % 2, :BLOCK], cluster_sum(v))
    """
    x, skip = integers(rng, (11, 2, block)), rng.random(11) < 0.4
    build(source, {"BLOCK": block}).k(x, skip, out := np.zeros_like(x))
    extra = 2 * x[:, 0].max(axis=1, keepdims=True) * x[:, 1] * ~skip[:, None]
    assert np.array_equal(out, np.stack([x.sum(axis=1) + extra] * 2, axis=1))


def test_a_cluster_takes_its_work_from_a_queue(build, rng):
    source = """
    kernel k(x: i32[jobs, 2], queue: *i32, out: i32[jobs]):
        grid(4)
        options(cluster=2, num_warps=1)
        while True:
            job = cluster_exchange(atomic_add(queue, 1, mask=cluster_rank() == 0))[0]
            if job >= jobs:
                break
            store(out[job], cluster_sum(load(x[job, cluster_rank()])))
    """
    x = integers(rng, (7, 2), np.int32)
    build(source).k(x, np.zeros(1, np.int32), out := np.zeros(7, np.int32))
    assert np.array_equal(out, x.sum(axis=1))


SPLIT_K = """
kernel k(a: f16[M, K], b: f16[K, N], c: f16[M, N], BM: const = 64, BN: const = 64, S: const = 2,
         PROGRAMS: const = 4):
    grid(PROGRAMS)
    options(cluster=S)
    share = cdiv(K, 64 * S) * 64
    for tile in range(program_id(0) // S, cdiv(M, BM), PROGRAMS // S):
        m, first = tile * BM, cluster_rank() * share
        acc = zeros((BM, BN), f32)
        for k in range(first, min(first + share, K), 64):
            acc = dot(load(a[m : m + BM, k : k + 64]), load(b[k : k + 64, :BN]), acc)
        row = m + cluster_rank() * (BM // S)
        store(c[row : row + BM // S, :BN], cluster_sum(acc, scatter=0))
"""


@pytest.mark.parametrize(("rows", "columns", "size"), [(64, 16, 4), (128, 192, 2)])
def test_split_k_in_a_persistent_loop(build, rng, rows, columns, size):
    a, b = integers(rng, (300, 136), np.float16), integers(rng, (136, columns - 8), np.float16)
    kernels = build(SPLIT_K, {"BM": rows, "BN": columns, "S": size}, fast_only=True)
    kernels.k(a, b, c := np.zeros((300, columns - 8), np.float16))
    assert np.array_equal(c, a.astype(np.float32) @ b)


def test_the_example_of_long_rows(build, rng, close):
    path = Path(__file__).parents[2] / "examples" / "long_softmax.tk"
    kernel = build(path, {"T": "f32", "BLOCK": 256}).long_softmax
    for columns in 1, 700, 2048:
        x = 30 * rng.standard_normal((2, columns)).astype(np.float32)
        kernel(x, out := np.zeros_like(x))
        e = np.exp(x - x.max(axis=1, keepdims=True).astype(np.float64))
        close(out, e / e.sum(axis=1, keepdims=True), 1e-5)


def compiled(write, tmp_path, source):
    manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True, emit=["ptx"])
    return manifest, next(tmp_path.glob("*.ptx")).read_text()


def test_a_tile_takes_the_bytes_of_its_operands(write, tmp_path):
    """Beside its 128 KiB there would be room for only two stages."""
    source = """
    kernel k(a: f16[128, K], b: f16[K, 256], c: f16[128, 256]):
        grid(2)
        options(cluster=2, num_stages=4)
        acc, row = zeros((128, 256), f32), program_id(0) * 64
        for k in range(row, K, 128):
            acc = dot(load(a[:, k : k + 64]), load(b[k : k + 64, :]), acc)
        store(c[row : row + 64, :], cluster_sum(acc, scatter=0))
    """
    manifest, ptx = compiled(write, tmp_path, source)
    assert "num_stages: 4" in manifest.read_text()
    assert ptx.count("complete_tx::bytes.v4.b32") == 128 // 4


ROWS_OF_A_PRODUCT = """
kernel k(a: f16[M, K], b: f16[K, 128], out: f32[M, 128]):
    grid(cdiv(M, 256) * 2)
    options(cluster=2)
    acc, m = zeros((128, 128), f32), program_id(0) * 128
    for k in range(0, K, 64):
        acc = dot(load(a[m : m + 128, k : k + 64]), load(b[k : k + 64, :]), acc)
    store(out[m : m + 128, :], acc - cluster_max(max(acc, axis=0))[None, :])
"""


def test_an_exchange_goes_with_shared_tiles(build, rng, write, tmp_path):
    assert "multicast" in compiled(write, tmp_path, ROWS_OF_A_PRODUCT)[1]
    a, b = integers(rng, (256, 200), np.float16), integers(rng, (200, 128), np.float16)
    build(ROWS_OF_A_PRODUCT, fast_only=True).k(a, b, out := np.zeros((256, 128), np.float32))
    product = a.astype(np.float32) @ b
    assert np.array_equal(out, product - product.max(axis=0))


def kernel_with(body, header="grid(2 * n)"):
    lines = [header, "options(cluster=2)", "pid = program_id(0)", *body.split("\n")]
    return "kernel k(x: i32[n], out: i32[m]):\n" + "".join(f"    {line}\n" for line in lines)


CALL = "store(out[pid], cluster_sum(pid))"


@pytest.mark.parametrize(
    "control",
    [
        "if pid // 2 < n:",
        "if pid < 2 * n and program_id(1) == 0:",
        "if pid % 8 >> 1 == 1:",
        "if cluster_max(pid % 2) == 1:",
        "for i in range(load(x[pid // 4])):",
        "for i in range(pid, 6 * n, num_programs(0)):",
    ],
)
def test_paths_that_all_programs_take(write, control):
    out = np.zeros(4, np.int32)
    tkc.check(write(kernel_with(f"{control}\n    {CALL}")), sm=90).k(np.ones(2, np.int32), out)
    assert out[2:].tolist() == [5, 5]


@pytest.mark.parametrize(
    "control",
    [
        "if pid < n:",
        "if pid <= 2 * n:",
        "if (pid - 4) // 2 == 0:",
        "if (pid + 1) // 2 == 0:",
        "if pid % 3 // 2 == 0:",
        "if load(x[pid]) > 0:",
        "if load(out[0]) > 0:",
        "if atomic_add(out[0], 1) > 0:",
        "if sum(cluster_sum(arange(0, 2), scatter=0)) > 0:",
        "if pid == 0:\n    return\nif n > 0:",
        "for i in range(pid, n, num_programs(0)):",
        "for i in range(pid, 0, -2):",
        "count = 0\nfor i in range(pid):\n    count += 1\nif count > 0:",
        "flag = 0\nif pid == 0:\n    flag = 1\nif flag:",
        "i = 0\nwhile i < 4:\n    i += 1 + pid",
    ],
)
def test_paths_that_some_program_may_not_take(write, control):
    source = kernel_with(f"{control}\n    {CALL}")
    with pytest.raises(CompileError, match=f"kernel.tk:{source.count(chr(10))}:.*may not reach"):
        tkc.interpret(write(source), sm=90)


def test_a_lock_may_be_taken_only_after_the_last_exchange(write):
    lock = "while atomic_cas(out[0], 0, 1) == 1:\n    pass"
    tkc.interpret(write(kernel_with(f"{CALL}\n{lock}")), sm=90)
    with pytest.raises(CompileError, match="may be waiting for this one"):
        tkc.interpret(write(kernel_with(f"{lock}\n{CALL}")), sm=90)


def test_a_target_without_clusters_takes_only_clusters_of_one(write):
    path, out = write(kernel_with(CALL)), np.zeros(4, np.int32)
    with pytest.raises(CompileError, match=r"kernel.tk:5:.*sm_80, which has no clusters"):
        tkc.interpret(path, sm=80)
    tkc.interpret(path, sm=80, defines={"cluster": 1}).k(np.ones(2, np.int32), out)
    assert out.tolist() == [0, 1, 2, 3]


def test_the_cluster_must_divide_the_grid(build):
    x, out = np.ones(3, np.int32), np.zeros(4, np.int32)
    with pytest.raises(LaunchError, match="% 2"):
        build(kernel_with(CALL, "grid(n)")).k(x, out)
    with pytest.raises(CompileError, match="does not divide a grid of 3"):
        build(kernel_with(CALL, "grid(3)"))
    free = build(kernel_with(CALL, "require(n > 0)")).k
    with pytest.raises(LaunchError, match="% 2"):
        free(x, out, grid=(3,))
    free(x, out, grid=(4,))
    assert out.tolist() == [1, 1, 5, 5]


def test_a_header_cannot_ask_for_the_size(write):
    with pytest.raises(CompileError, match="known only in a kernel's body"):
        tkc.interpret(write(kernel_with(CALL, "grid(n * cluster_size())")), sm=90)


@pytest.mark.parametrize("target", [100, 120])
def test_later_targets_have_clusters(write, tmp_path, target):
    manifest = tkc.compile(write(kernel_with(CALL)), sm=target, out_dir=tmp_path)
    tkc.load(manifest, device="sim").k(np.ones(2, np.int32), out := np.zeros(4, np.int32))
    assert out.tolist() == [1, 1, 5, 5]


def test_an_exchange_orders_no_access_to_memory(write):
    source = kernel_with("store(out[pid], 1)\ncluster_sum(pid)\nstore(out[pid ^ 1], 2 + pid)")
    with pytest.raises(KernelFault, match="races with program"):
        tkc.check(write(source), sm=90).k(np.ones(1, np.int32), np.zeros(2, np.int32))
