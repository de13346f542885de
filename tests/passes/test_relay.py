"""A producer follows scalars that only the computing warps can know."""

import numpy as np
import pytest
from backends.nvidia import sass
from simulator.harness import aligned

import tkc
from tkc.driver import entries
from tkc.ir import channels, ops, relay, transfers
from tkc.passes.schedule import search

SOURCE = """
kernel k(a: f16[J, 64, K], b: f16[K, 64], order: i32[J], out: f32[J, 64, 64], count: i32[1]):
    grid(2)
    options(num_warps=4, num_stages=2)
    job = {first}
    while job < J:
        acc = zeros((64, 64), f32)
        for k in range(0, K, 32):
            acc = dot(load(a[{row}, :, k : k + 32]), load(b[k : k + 32, :]), acc)
        store(out[job, :, :], acc)
        job = {following}
"""
TICKET = 'atomic_add(count[0], 1, sem="{}")'
RELAXED = {"first": "program_id(0)", "following": "2 + " + TICKET.format("relaxed"), "row": "job"}
ACQUIRING = dict.fromkeys(("first", "following"), TICKET.format("acq_rel")) | {"row": "job"}
FORMS = {
    "a relaxed queue": RELAXED,
    "a queue that acquires": ACQUIRING,
    "a table that may be the counter's array": RELAXED | {"row": "load(order[job])"},
    "a float from a reduction": RELAXED | {"following": "job + 2 + (max(acc) > 1e9).to(i32)"},
}


@pytest.fixture
def compiled(build, monkeypatch, device):
    """The kernel with a producer of so many threads, if it can have one, and its finished IR."""
    if device == "interpret":
        pytest.skip("the interpreter has no roles")
    finished, verify = [], entries.verify

    def keep(kernel, threads):
        verify(kernel, threads)
        finished.append(kernel)

    def compiled(source):
        kernel = build(source, fast_only=True).k
        return kernel, list(finished[0].body.walk())

    monkeypatch.setattr(entries, "verify", keep)
    monkeypatch.setattr(search, "cheapest", lambda some: min(some, key=lambda x: not x.producer))
    return compiled


@pytest.mark.parametrize("sm", [90])
@pytest.mark.parametrize("name", [*FORMS, "a gather by the producer's threads"])
def test_a_producer_follows(name, compiled, rng):
    source = SOURCE.format(**FORMS.get(name, RELAXED))
    if name not in FORMS:
        source = source.replace("a[job, :,", "a[job, arange(0, 64) ^ 1,")
    kernel, everything = compiled(source)
    assert any(isinstance(op, relay.Collect) for op in everything)

    a, b = (aligned(rng.integers(-2, 3, x).astype(np.float16)) for x in ((5, 64, 96), (96, 64)))
    order, out = np.array([3, 0, 4, 4, 1], np.int32), aligned(np.zeros((5, 64, 64), np.float32))
    kernel(a, b, order, out, np.zeros(1, np.int32))
    rows = a[order] if "order[" in source.partition("job =")[2] else a
    rows = rows if name in FORMS else rows[:, np.arange(64) ^ 1]
    assert np.array_equal(out, rows.astype(np.float32) @ b)


@pytest.mark.parametrize("sm", [90])
@pytest.mark.parametrize(("form", "is_fenced"), [(RELAXED, False), (ACQUIRING, True)])
def test_tma_is_fenced_only_after_an_acquire(form, is_fenced, compiled):
    (roles,) = (op for op in compiled(SOURCE.format(**form))[1] if isinstance(op, channels.Roles))
    fences = [op.space for op in roles.producer.walk() if isinstance(op, transfers.ProxyFence)]
    assert ("global" in fences) == is_fenced


@pytest.mark.parametrize("sm", [90])
@pytest.mark.parametrize(("form", "is_early"), [(RELAXED, True), (ACQUIRING, False)])
def test_only_a_relaxed_ticket_is_drawn_before_the_epilogue(form, is_early, compiled):
    kinds = (ops.Atomic, ops.Store, transfers.StoreAsync)
    *_, last = (op for op in compiled(SOURCE.format(**form))[1] if isinstance(op, kinds))
    assert isinstance(last, ops.Atomic) != is_early


def test_nothing_is_relayed_from_an_innermost_loop(write, tmp_path):
    source = SOURCE.format(**RELAXED).replace("k : k + 32", "at : at + 32")
    source = source.replace(
        "acc = dot", f"at = 32 * {TICKET.format('relaxed')}\n{' ' * 12}acc = dot"
    )
    manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True, emit="ir")
    assert "roles" not in manifest.with_suffix(".sm_90.tkir").read_text()


@pytest.mark.parametrize(("device", "sm"), [("sim", 90)])
def test_a_post_leaves_its_warp_whole(compiled, write, tmp_path):
    """`ptxas` writes a second copy of what follows for a warp that may be divided."""
    source = SOURCE.format(**FORMS["a table that may be the counter's array"])
    manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True)
    (function,) = sass.functions(manifest.with_suffix(".sm_90.cubin")).values()
    opcodes = {each.opcode for each in function.code}
    assert "UTMALDG.3D" in opcodes and "BRA.DIV" not in opcodes
