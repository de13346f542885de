"""Loading warps that widen an 8-bit operand, in each kind of loop."""

import numpy as np
import pytest
from reference import small

import tkc
from tkc.ir import channels
from tkc.ir.deadlock import Deadlock, prove_no_deadlock
from tkc.ir.rewrite import rewrite
from tkc.layout.distributed import Threads
from tkc.passes.schedule import scheduler, search

pytestmark = pytest.mark.parametrize("sm", [90])

# The products are chained, so their operands cannot be swapped.
KERNEL = """
kernel k(
    q: bf16[64, 64], x: {element}[n, 64], rows: i32[256], scales: bf16[256], out: f32[2, 64, 64],
):
    grid(2)
    options(num_warps=4, num_stages=2, cluster={cluster})
    queries, acc, i = load(q[:, :]), zeros((64, 64), f32), 0
    {loop}
        if {condition}:
            keys = {keys}
            acc = dot(dot(queries, keys.T).to(bf16), load(x[i : i + 32, :]), acc)
        {aside}
        i += 32
    store(out[program_id(0), :, :], acc)
"""
PLAIN = {
    "element": "f8e4m3",
    "cluster": 1,
    "loop": "for i in range(0, n, 32):",
    "condition": "True",
    "aside": "pass",
    "keys": "load(x[i : i + 32, :])",
}
SCALED = "(load(x[i : i + 32, :]).to(f32) * load(scales[i : i + 32])[:, None]).to(bf16)"
FORMS = {
    "plain": {},
    "while": {"element": "i8", "loop": "while i < n:"},
    "skipping": {"condition": "i != 32"},
    "gathered": {"element": "f8e5m2", "keys": "load(x[load(rows[i : i + 32]), :])"},
    # The computing warps write a buffer of their own, which must not take a staging slot's bytes.
    "beside a buffer": {"aside": "acc = dot(queries, (acc * 0).to(bf16), acc)"},
    "scaled": {"keys": SCALED, "cluster": 2},
}


@pytest.fixture
def widened(monkeypatch):
    """Takes a schedule that widens both operands, and collects the kernels that result."""
    made, apply = [], scheduler.apply

    def choose(schedules):
        return max(
            schedules, key=lambda x: (sum(each.group.widens for each in x.channels), bool(x.skews))
        )

    def record(schedule):
        kernel = apply(schedule)
        if sum(each.group.widens for each in schedule.channels) == 2:
            made.append(kernel)
        return kernel

    monkeypatch.setattr(search, "cheapest", choose)
    monkeypatch.setattr(scheduler, "apply", record)
    return made


@pytest.mark.parametrize("form", FORMS)
def test_results(build, device, widened, rng, form):
    if device == "interpret":
        pytest.skip("it has no schedule")
    settings = PLAIN | FORMS[form]
    kernel = build(KERNEL.format(**settings), fast_only=True).k
    assert widened
    q, scales = small(rng, "bf16", (64, 64), 1), small(rng, "bf16", (256,), 2)
    for length in (1, 150):
        x = small(rng, settings["element"], (length, 64), 1)
        rows = rng.integers(0, length, 256, np.int32)
        kernel(q, x, rows, scales, out := np.zeros((2, 64, 64), np.float32))
        keys, values = x.astype(np.float32), x.astype(np.float32)
        if form == "gathered":
            keys = keys[rows[:length]]
        elif form == "scaled":
            keys *= scales[:length, None].astype(np.float32)
        elif form == "skipping":
            values[32:64] = 0
        assert np.array_equal(out, np.stack(2 * [q.astype(np.float32) @ keys.T @ values]))


def test_the_proof_covers_the_producers_own_channel(write, tmp_path, widened, sm):
    tkc.compile(write(KERNEL.format(**PLAIN)), sm=sm, out_dir=tmp_path, fast_only=True, emit="ptx")
    threads = Threads(32, 4)
    prove_no_deadlock(widened[0], threads)

    def drop_releases(b, op):
        is_own = isinstance(op, channels.Release) and channels.is_producers_own(op.channel)
        return () if is_own else None

    with pytest.raises(Deadlock, match="released later"):
        prove_no_deadlock(rewrite(widened[0], drop_releases), threads)


def test_attention_on_an_8_bit_cache_chooses_it(write, tmp_path, sm):
    defines = {"T": "bf16", "KV": "f8e4m3", "D": 128, "lse": None}
    source = write("from tkc.attention import attention_into")
    manifest = tkc.compile(
        source, sm=sm, out_dir=tmp_path, defines=defines, fast_only=True, emit="ir"
    )
    assert manifest.with_suffix(".sm_90.tkir").read_text().count("publish_writes") >= 2
