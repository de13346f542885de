"""What the scheduler makes of loops of each shape, and that every choice gives the same result."""

import re
from unittest import mock

import numpy as np
import pytest
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import target_for
from tkc.driver.entries import schedule
from tkc.frontend import translate
from tkc.ir import channels, ops, transfers
from tkc.ir.text import print_ir
from tkc.passes.schedule import search

pytestmark = pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")

HEAD = """
kernel k(a: f16[64, K], b: f16[K, 64], table: i32[n], out: f32[64, 64], count: i32[1]):
    grid(1)
    options(num_warps=4, num_stages=3)
    acc = zeros((64, 64), f32)
{}
    store(out[:, :], acc)
"""
STEP = "acc = dot(load(a[:, k : k + 32]), load(b[k : k + 32, :]), acc)"
LOOPS = {
    "for": ["for k in range(0, K, 32):", f"    {STEP}"],
    "while": ["k = 0", "while k * k < K * K:", f"    {STEP}", "    k += 32"],
    "under if": [
        "for k in range(0, K, 32):",
        "    if load(table[k // 32]) % 2 == 0:",
        f"        {STEP}",
    ],
    "gather": ["for i in range(n):", "    k = load(table[i]) * 32", f"    {STEP}"],
    "nest": ["for i in range(n):", "    for k in range(i * 32, K, 32):", f"        {STEP}"],
    "two trips": ["for k in range(0, 64, 32):", f"    {STEP}"],
    "work queue": [
        "while atomic_add(count[0], 1) < 2:",
        "    for k in range(0, K, 32):",
        f"        {STEP}",
    ],
    "scaled": [
        "for k in range(0, K, 32):",
        "    part = dot(load(a[:, k : k + 32]), load(b[k : k + 32, :]))",
        "    acc += part * load(table[k // 32]).to(f32)",
    ],
}
TABLE = np.array([2, 0, 3, 4, 1], np.int32)


def source_of(lines):
    return HEAD.format("\n".join(f"    {line}" for line in lines))


def expected(name, a, b):
    parts = [a[:, k : k + 32].astype(float) @ b[k : k + 32] for k in range(0, 160, 32)]
    times = {
        "under if": TABLE % 2 == 0,
        "nest": np.arange(1, 6),
        "two trips": [1, 1, 0, 0, 0],
        "work queue": [2] * 5,
        "scaled": TABLE,
    }
    return sum(n * part for n, part in zip(times.get(name, [1] * 5), parts, strict=True))


def first_without_producer(schedules):
    return next(each for each in schedules if not each.producer)


def first_with_producer(schedules):
    return next(each for each in schedules if each.producer)


@pytest.fixture
def scheduled(write):
    def scheduled(source, sm, choose=search.cheapest):
        kernel = translate(write(source), target=f"sm_{sm}").kernels[0]
        with mock.patch.object(search, "cheapest", choose):
            entries = schedule(
                kernel.variants[0], Nvidia(), target_for(f"sm_{sm}"), kernel.span, fast_only=True
            )
        return entries[0]

    return scheduled


def every(entry, kind):
    return [op for op in entry.kernel.body.walk() if isinstance(op, kind)]


def depths(entry):
    return [each.slots for each in every(entry, transfers.Alloc) if each.channel]


@pytest.mark.parametrize(
    ("sm", "choose"),
    [(80, first_without_producer), (90, first_without_producer), (90, first_with_producer)],
)
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_pipelined_and_right(name, sm, choose, scheduled, build, rng):
    source = source_of(LOOPS[name])
    entry = scheduled(source, sm, choose)
    assert depths(entry) == [2 if name == "two trips" else 3] * 2
    assert bool(every(entry, channels.FillSlot)) == (sm == 90)

    a, b = (aligned(rng.integers(-2, 3, x).astype(np.float16)) for x in ((64, 160), (160, 64)))
    out = aligned(np.zeros((64, 64), np.float32))
    with mock.patch.object(search, "cheapest", choose):
        build(source, fast_only=True).k(a, b, TABLE, out, np.zeros(1, np.int32))
    assert np.array_equal(out, expected(name, a, b))


def loop_of(entry):
    (loop,) = every(entry, ops.For)
    return loop


@pytest.mark.parametrize("name", ["gather", "scaled"])
def test_a_small_load_is_used_only_in_the_next_iteration(name, scheduled):
    loop = loop_of(scheduled(source_of(LOOPS[name]), 80))
    (load,) = (op for op in loop.body.walk() if isinstance(op, ops.Load))
    assert load in loop.following
    assert not any(load in op.operands for op in loop.body.walk())


def test_a_loop_that_fits_its_slots_copies_nothing_itself(scheduled):
    body = loop_of(scheduled(source_of(LOOPS["two trips"]), 80)).body
    assert not any(isinstance(op, transfers.CopyAsync) for op in body.walk())


def test_no_load_passes_a_store_that_it_may_read(scheduled):
    entry = scheduled(source_of([*LOOPS["for"], "    store(a[:, k + 32 : k + 64], 1.0)"]), 80)
    assert depths(entry) == [3]
    assert any(remark.decision == "lead" and remark.blocker for remark in entry.kernel.remarks)


@pytest.mark.parametrize(("use", "deep"), [("", True), ("acc += ", False)], ids=["unread", "read"])
def test_an_atomic_acquires_only_if_a_flag_is_read(use, deep, scheduled):
    entry = scheduled(source_of([*LOOPS["for"], f"    {use}atomic_add(count[0], 1)"]), 80)
    assert (entry.num_stages == 3) == deep


def test_a_residual_takes_no_ring(scheduled):
    source = """
    kernel k(a: f16[M, K], w: f16[128, K], r: f16[M, 128], c: f16[M, 128]):
        grid(1)
        options(num_warps=8, num_stages=4)
        for m in range(0, M, 128):
            acc = zeros((128, 128), f32)
            for k in range(0, K, 64):
                acc = dot(load(a[m : m + 128, k : k + 64]), load(w[:, k : k + 64]).T, acc)
            store(c[m : m + 128, :], acc + load(r[m : m + 128, :]))
    """
    assert sorted(depths(scheduled(source, 90, first_with_producer))) == [1, 4, 4]


def test_one_computing_warp_gets_at_most_one_that_loads(scheduled):
    source = """
    kernel k(a: *f16, b: *f16, c: *f32, steps: i32):
        options(num_warps=1, num_stages=2)
        rows, cols, acc = arange(0, 16)[:, None], arange(0, 16)[None, :], zeros((16, 16), f32)
        for j in range(steps):
            at = (program_id(0) * steps + j) * 256 + rows * 16 + cols
            acc = dot(load(a + at), load(b + at), acc)
        store(c + program_id(0) * 256 + rows * 16 + cols, acc)
    """
    assert scheduled(source, 90).num_threads <= 64


ATTENTION = """
kernel k(q: f16[M, 64], keys: f16[N, 64], values: f16[N, 64], out: f32[M, 64]):
    grid(cdiv(M, 128))
    options(num_warps=4, num_stages=2)
    m = program_id(0) * 128
    x, acc = load(q[m : m + 128, :]), zeros((128, 64), f32)
    for n in range(0, N, 128):
        p = exp2(dot(x, load(keys[n : n + 128, :]).T))
        acc = dot(p.to(f16), load(values[n : n + 128, :]), acc)
    store(out[m : m + 128, :], acc)
"""


def test_a_producer_does_not_cost_the_second_program(write, tmp_path):
    manifest = tkc.compile(write(ATTENTION), sm=90, out_dir=tmp_path, fast_only=True)
    (entry,) = tkc.load(manifest, device="sim").k.spec.entries
    room = target_for("sm_90").occupancy(entry.block[0] // 32, entry.registers, entry.shared_bytes)
    assert min(room.values()) == 2 and entry.spill_bytes == 0


def test_independent_dots_are_issued_together(scheduled):
    lines = [
        "for k in range(0, K, 32):",
        "    x, y = load(a[:, k : k + 32]), load(b[k : k + 32, :])",
        "    first = exp2(dot(x, y))",
        "    acc += first * dot(y.T, x.T)",
    ]
    text = print_ir(scheduled(source_of(lines), 90).kernel)
    assert re.findall(r"= dot|exp2", text) == ["= dot", "= dot", "exp2"]


def test_a_slot_is_not_held_for_a_dot_that_its_iteration_awaits(scheduled):
    """Two warpgroups share the second dot's left operand, which the next iteration writes again."""
    lines = [
        "for k in range(0, K, 64):",
        "    x = load(a[:, k : k + 64])",
        "    acc = dot(exp2(dot(x, x.T)).to(f16), x, acc)",
    ]
    source = source_of(lines).replace("num_warps=4", "num_warps=8")
    text = print_ir(scheduled(source, 90, first_with_producer).kernel)
    assert re.findall(r"= dot|release", text) == ["= dot", "= dot", "release"]


@pytest.mark.parametrize(("depth", "is_kept"), [(128, True), (576, False)])
def test_an_invariant_operand_is_kept_in_registers_if_it_leaves_room(depth, is_kept, scheduled):
    source = f"""
    kernel k(q: f16[16, {depth}], keys: f16[n, {depth}], out: f32[16, 32]):
        grid(1)
        options(num_warps=4)
        x, acc = load(q[:, :]), zeros((16, 32), f32)
        for i in range(0, n, 32):
            acc = dot(x, load(keys[i : i + 32, :]).T, acc)
        store(out[:, :], acc)
    """
    (dot,) = every(scheduled(source, 80), ops.Dot)
    assert isinstance(dot.a, transfers.View) != is_kept


@pytest.mark.parametrize(("keys", "is_kept"), [("f16", True), ("f8e4m3", False)])
def test_a_computed_invariant_operand_makes_room_for_widening(keys, is_kept, scheduled):
    source = f"""
    kernel k(q: f16[64, 64], keys: {keys}[n, 64], out: f32[64, 64]):
        grid(1)
        options(num_warps=4)
        x, acc = load(q[:, :]) * 3, zeros((64, 64), f32)
        for i in range(0, n, 64):
            y = load(keys[i : i + 64, :])
            acc = dot(dot(x, y.T).to(f16), y, acc)
        store(out[:, :], acc)
    """
    first, *_ = every(scheduled(source, 90), ops.Dot)
    assert isinstance(first.a, transfers.View) != is_kept


def test_a_reshaped_block_takes_its_registers_once(scheduled):
    source = """
    kernel k(x: f16[n, 64], out: f32[2, 64, 64]):
        grid(1)
        options(num_warps=4)
        y = dot(load(x[:64, :]), load(x[64:128, :]).T)
        store(out[0, :, 0], {})
        store(out[1, :, :], y)
    """
    sums = "sum(y, axis=1)", "sum(sum(reshape(y, (64, 8, 8)), axis=1), axis=1)"
    plain, reshaped = (scheduled(source.format(x), 90).kernel.budget.registers for x in sums)
    block = 64 * 64 // 128
    assert reshaped - plain < block // 2


def test_a_dot_that_only_sums_runs_while_the_next_ones_result_is_used(scheduled):
    lines = [
        "for k in range(0, K, 32):",
        "    x, y = load(a[:, k : k + 32]), load(b[k : k + 32, :])",
        "    acc = dot(x, y, acc)",
        "    store(count[0], max(dot(y.T, x.T)))",
    ]
    entry = scheduled(source_of(lines), 90)
    first, second = every(entry, ops.Dot)
    assert first.span.line > second.span.line and every(entry, channels.WaitDots)[0].pending == 1


def test_awaited_dots_are_issued_together_and_then_the_sums(scheduled):
    lines = [
        "other = acc",
        "for k in range(0, K, 64):",
        "    x, y = load(a[:, k : k + 64]), load(b[k : k + 64, :])",
        "    p = exp2(dot(x, y))",
        "    acc = dot(p.to(f16), x, acc)",
        "    other = dot((p * dot(y, x)).to(f16), y, other)",
        "acc += other",
    ]
    text = print_ir(scheduled(source_of(lines), 90, first_with_producer).kernel)
    found = re.findall(r"= dot|exp2|f32\[64, 64\] = binary\(mul", text)
    assert [each[-3:] for each in found] == ["dot", "dot", "xp2", "mul", "dot", "dot"]


def test_operands_that_a_loop_keeps_leave_the_registers_if_they_would_spill(write, tmp_path):
    source = """
    kernel k(a: f16[2, 128, 256], b: f16[N, 256], c: f32[N, 128], ROWS: const):
        grid(1)
        options(num_warps=4, num_stages=1)
        one, two = load(a[0, :ROWS, :]), load(a[1, :ROWS, :])
        for n in range(0, N, 16):
            y = load(b[n : n + 16, :]).T
            store(c[n : n + 16, :ROWS], (dot(one, y) * dot(two, y)).T)
    """
    for rows, are_kept in (64, True), (128, False):
        path = write(source)
        manifest = tkc.compile(
            path, sm=80, out_dir=tmp_path, fast_only=True, defines={"ROWS": rows}
        )
        (entry,) = tkc.load(manifest, device="sim").k.spec.entries
        assert entry.spill_bytes == 0 and (entry.shared_bytes < rows * 1024) == are_kept


def test_an_epilogue_keeps_no_address_through_a_loop_that_needs_every_register(write, tmp_path):
    source = """
    kernel k(
        q: bf16[S, 128], k: bf16[S, 128], v: bf16[S, 128], g: bf16[S, 128], rows: f32[2, S],
        dk: bf16[S, 128], dv: bf16[S, 128], dq: f32[S, 128],
    ):
        grid(cdiv(S, 128))
        options(num_warps=8, num_stages=2)
        n = program_id(0) * 128
        keys, values = load(k[n : n + 128, :]), load(v[n : n + 128, :])
        gk, gv = zeros((128, 128), f32), zeros((128, 128), f32)
        for m in range(n, S, 64):
            x, y = load(q[m : m + 64, :]), load(g[m : m + 64, :])
            s = where(n + arange(0, 128)[:, None] <= m + arange(0, 64), dot(keys, x.T), -inf)
            p = exp2(s * 0.1 - load(rows[0, m : m + 64]) * 1.5)
            gv = dot(p.to(bf16), y, gv)
            ds = (p * (dot(values, y.T) - load(rows[1, m : m + 64]))).to(bf16)
            gk = dot(ds, x, gk)
            atomic_add(dq[m : m + 64, :], dot(ds.T, keys), sem="relaxed")
        store(dk[n : n + 128, :], gk * 0.1)
        store(dv[n : n + 128, :], gv)
    """
    manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
    assert tkc.load(manifest, device="sim").k.spec.entries[0].spill_bytes == 0


def test_a_load_outside_the_loop_starts_before_it(scheduled):
    entry = scheduled(
        source_of([*LOOPS["for"], "acc += dot(load(a[:, :16]), load(b[:16, :]))"]), 80
    )
    order = [type(op) for op in entry.kernel.body.ops]
    assert transfers.CopyAsync not in order[order.index(ops.For) :]
    assert not every(entry, ops.Load)


def test_a_grid_too_small_to_share_a_multiprocessor_gets_its_own_schedule(write, tmp_path):
    """Loading warps shorten a program, but here they leave no registers for a second one."""
    source = """
    kernel k(x: *f16, keys: *f16, rows: *i32, out: *f32, n: i32):
        options(num_warps=4, num_stages=3)
        i, j = arange(0, 128)[:, None], arange(0, 64)[None, :]
        q, acc = load(x + i * 64 + j), zeros((128, 64), f32)
        for step in range(n):
            k = load(keys + load(rows + step * 128 + i) * 64 + j)
            acc = dot(exp2(dot(q, k.T)).to(f16), k, acc)
        store(out + program_id(0) * 8192 + i * 64 + j, acc)
    """
    manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
    kernel = tkc.load(manifest, device="sim").k
    arrays = [aligned(np.zeros(8192, x)) for x in (np.float16, np.float16, np.int32, np.float32)]
    threads = {entry.symbol: entry.block[0] for entry in kernel.spec.entries}
    few, many = (threads[kernel.plan(*arrays, 1, grid=(n,)).symbol] for n in (1, 1000))
    assert few > many == 128


@pytest.mark.parametrize(
    ("hint", "is_lost"), [('cache_modifier=".cg"', False), ('eviction_policy="evict_last"', True)]
)
def test_an_operand_with_a_hint_is_still_pipelined(hint, is_lost, scheduled):
    hinted = STEP.replace("32, :])", f"32, :], {hint})")
    entry = scheduled(source_of(["for k in range(0, K, 32):", f"    {hinted}"]), 80)
    assert depths(entry) == [3, 3]
    assert any("hint" in remark.rule for remark in entry.kernel.remarks) == is_lost
