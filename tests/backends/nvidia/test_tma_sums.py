"""An atomic add that TMA makes means what the threads' own would."""

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned

import tkc

REDUCTION, FULL_WAIT = "cp.reduce.async.bulk.tensor", "bulk.wait_group 0"
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i32": np.int32}


@pytest.fixture
def sm():
    return 90


@pytest.fixture
def fast(build, write, tmp_path):
    """The kernel `k` with only its first entry, and that entry's PTX."""

    def fast(source):
        manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
        return build(source, fast_only=True).k, manifest.with_suffix(".sm_90.ptx").read_text()

    return fast


def matrices(rng, count):
    """Small enough that every sum is exact, and the square of each."""
    a = rng.integers(-1, 2, (count, 64, 64))
    return aligned(a.astype(np.float16)), a @ a


def adding(statement, element="f32"):
    return f"""
    kernel k(a: f16[P, 64, 64], c: {element}[M, N], rows: i32):
        grid(P)
        options(num_warps=4)
        x = load(a[program_id(0), :, :])
        square = dot(x, x)
        {statement}
    """


@pytest.mark.parametrize("element", TYPES)
def test_programs_add_to_a_tile_that_hangs_over_three_edges(element, fast, rng):
    kernel, ptx = fast(adding('atomic_add(c[-16:48, :64], square, sem="relaxed")', element))
    assert REDUCTION in ptx and "red.relaxed" not in ptx
    a, squares = matrices(rng, 3)
    room = aligned(np.ones((80, 72), TYPES[element]))
    want = room.astype(np.float32)
    want[16:57, :56] += squares.sum(0)[16:57, :56]
    kernel(a, room[16:57, :56], 0)
    assert np.array_equal(room.astype(np.float32), want)


def test_masked_pointers_add_only_within_the_mask(fast, rng):
    place = "c.ptr + arange(0, 64)[:, None] * 72 + arange(0, 64)"
    mask = "arange(0, 64)[:, None] < rows"
    kernel, ptx = fast(adding(f'atomic_add({place}, square, {mask}, sem="relaxed", scope="cta")'))
    assert REDUCTION in ptx
    (a, squares), c = matrices(rng, 1), aligned(np.ones((64, 72), np.float32))
    want = c.copy()
    want[:37, :64] += squares[0, :37]
    kernel(a, c, 37)
    assert np.array_equal(c, want)


@pytest.mark.parametrize(
    "statement",
    [
        "atomic_add(c[:64, :64], square)",
        'atomic_add(c[:64, :64], square, sem="release")',
        'atomic_add(c[:64, :64], square, sem="relaxed", scope="sys")',
        'store(a[0, :, :], atomic_add(c[:64, :64], square, sem="relaxed"))',
        'atomic_max(c[:64, :64], square, sem="relaxed")',
    ],
)
def test_what_asks_for_more_than_a_total_is_left_to_the_threads(statement, fast):
    assert REDUCTION not in fast(adding(statement))[1]


@pytest.mark.parametrize("element", ["f32", "f16", "bf16"])
def test_subnormals_are_flushed_in_f32_alone(element, fast):
    terms = "where(square == 0, load(c[64:128, :64]), 1)"
    kernel, ptx = fast(adding(f'atomic_add(c[:64, :64], {terms}, sem="relaxed")', element))
    assert REDUCTION in ptx
    least = float(ml_dtypes.finfo(TYPES[element]).smallest_normal)
    old, added = np.array([[0, 0.5, -0.5, 1.5, 1, 0.5, 1, 2], [0.5, 0, -0.25, -1, 0.5, 0.5, 1, 1]])
    total = np.array([0, 0, -0.0, 0, 1, 0, 2, 3]) if element == "f32" else old + added
    c = np.tile(np.repeat([old, added], 64, axis=0) * least, 8).astype(TYPES[element])
    kernel(aligned(np.zeros((1, 64, 64), np.float16)), c := aligned(c), 0)
    assert c[:64].tobytes() == np.tile(total * least, (64, 8)).astype(c.dtype).tobytes()


@pytest.mark.parametrize(
    ("tile", "waits"),
    [
        ("c[h, i * 64 : i * 64 + 64, :]", False),
        ("c[h, i * 48 : i * 48 + 64, :]", True),
        ("c[0, i * 64 : i * 64 + 64, :]", True),
        ("tensor(c.ptr, (2, 192, 64), (c.strides[0], stride, 1))[h, i * 64 : i * 64 + 64]", True),
    ],
)
def test_sums_that_may_overlap_keep_their_order(tile, waits, fast, rng):
    """Each term is so much larger or smaller than the last that another order rounds otherwise."""
    source = f"""
    kernel k(a: f16[6, 64, 64], scales: f32[6], c: f32[2, 192, 64], stride: i32):
        grid(1)
        options(num_warps=4)
        for h in range(2):
            for i in range(3):
                x = load(a[3 * h + i, :, :])
                atomic_add({tile}, dot(x, x) * load(scales[3 * h + i]), sem="relaxed")
    """
    kernel, ptx = fast(source)
    assert REDUCTION in ptx and (FULL_WAIT in ptx) == waits
    (a, squares), scales = matrices(rng, 6), np.float32([2**24, -(2**24), 1] * 2)
    c = aligned(rng.standard_normal((2, 192, 64)).astype(np.float32))
    want, advance = c.copy(), 48 if "48" in tile else 64
    for turn, term in enumerate(squares.astype(np.float32) * scales[:, None, None]):
        h, i = divmod(turn, 3)
        want[0 if "c[0" in tile else h, i * advance : i * advance + 64] += term
    kernel(a, scales, c, 64)
    assert np.array_equal(c, want)


def test_a_sum_follows_a_store_and_precedes_a_load(fast, rng):
    source = """
    kernel k(a: f16[1, 64, 64], c: f32[64, 64], out: f32[64, 64]):
        grid(1)
        options(num_warps=4)
        store(c[:, :], 5.0)
        x = load(a[0, :, :])
        atomic_add(c[:, :], dot(x, x), sem="relaxed")
        store(out[:, :], dot(x, x.T) - load(c[:, :]).T)
    """
    kernel, ptx = fast(source)
    assert REDUCTION in ptx
    (a, squares), (c, out) = matrices(rng, 1), aligned(np.full((2, 64, 64), np.nan, np.float32))
    kernel(a, c, out)
    assert np.array_equal(out, a[0] @ a[0].T - squares[0].T - 5)


def test_the_last_program_to_arrive_sees_every_sum(fast, rng):
    source = """
    kernel k(a: f16[P, 64, 64], c: f32[64, 64], done: i32[1], out: f32[64, 64]):
        grid(P)
        options(num_warps=4)
        x = load(a[program_id(0), :, :])
        atomic_add(c[:, :], dot(x, x), sem="relaxed")
        if atomic_add(done[0], 1) == P - 1:
            store(out[:, :], maximum(dot(x, x.T) - 1000, load(c[:, :])))
    """
    kernel, ptx = fast(source)
    assert REDUCTION in ptx
    (a, squares), (c, out) = matrices(rng, 8), aligned(np.zeros((2, 64, 64), np.float32))
    kernel(a, c, np.zeros(1, np.int32), out)
    assert np.array_equal(out, squares.sum(0))
