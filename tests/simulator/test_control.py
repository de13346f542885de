"""Divergence, warps, atomics, waiting, and what is refused."""

import numpy as np
import pytest
from simulator.harness import aligned, memory_of, pointer, run, zeros

from tkc.simulator import Module
from tkc.support.errors import KernelFault, LaunchError

LANES = np.arange(64)
FEW = "setp.lt.u32 %p0, %t, 35;"
HALVES = "and.b32 %r1, %t, 16; shl.b32 %r2, 0xffff, %r1;"  # a member mask for each half of a warp


def result_of(body, threads=64, **options):
    out = zeros(threads)
    run(f"{body} st.global.u32 [%out_t], %r0;", threads=threads, out=out, **options)
    return out


def test_each_thread_loops_as_often_as_it_needs():
    body = """
        mov.u32 %r0, 0; mov.u32 %r1, %t;
        top: setp.eq.u32 %p0, %r1, 0; @%p0 bra done;
        add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; bra top;
        done:"""
    assert np.array_equal(result_of(body, threads=50), LANES[:50].cumsum())


def test_a_shuffle_waits_for_a_block_that_was_placed_out_of_line():
    body = """
        mov.u32 %r1, %t; setp.eq.u32 %p0, %t, 3; @%p0 bra cold;
        join: shfl.sync.idx.b32 %r0, %r1, 3, 31, -1; bra end;
        cold: mov.u32 %r1, 99; bra join;
        end:"""
    assert result_of(body).tolist() == [99] * 32 + [35] * 32


def test_branch_tables_calls_and_scopes():
    top = """
    .const .align 4 .u32 table[3] = {10, 20, 30};
    .func (.param .b32 result) look_up(.param .b32 index) {
        .reg .b32 %r<2>; .reg .b64 %d<2>;
        ld.param.b32 %r0, [index]; mov.u64 %d0, table; mad.wide.u32 %d1, %r0, 4, %d0;
        ld.const.u32 %r1, [%d1]; st.param.b32 [result], %r1; ret;
    }"""
    body = """
        rem.u32 %r1, %t, 3; mov.u32 %r0, 1;
        cases: .branchtargets keep, calls, calls;
        brx.idx %r1, cases;
        calls: { .param .b32 a; .param .b32 b; .reg .b32 %r1; rem.u32 %r1, %t, 3;
            st.param.b32 [a], %r1; call (b), look_up, (a); ld.param.b32 %r0, [b];
            mov.u32 %r1, 1000; bra keep; keep: }
        add.u32 %r0, %r0, %r1;
        keep:"""
    assert np.array_equal(result_of(body, top=top), np.array([1, 21, 32])[LANES % 3])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", LANES ^ 5),
        ("shfl.sync.up.b32 %r0, %t, 3, 0, -1;", np.where(LANES % 32 < 3, LANES, LANES - 3)),
        ("shfl.sync.down.b32 %r0, %t, 2, 0x181f, -1;", np.where(LANES % 8 > 5, LANES, LANES + 2)),
        ("shfl.sync.idx.b32 %r0, %t, 1, 0x1c1f, -1;", LANES // 4 * 4 + 1),
        ("shfl.sync.up.b32 %r1|%p0, %t, 3, 0, -1; selp.u32 %r0, 1, 0, %p0;", LANES % 32 >= 3),
        (FEW + "vote.sync.ballot.b32 %r0, !%p0, -1;", (LANES > 31) * (2**32 - 8)),
        (FEW + "vote.sync.uni.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1;", LANES < 32),
        (FEW + "vote.sync.all.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1;", LANES < 32),
        (FEW + "vote.sync.any.pred %p1, !%p0, -1; selp.u32 %r0, 1, 0, %p1;", LANES >= 32),
        (
            FEW + "@!%p0 exit; vote.sync.ballot.b32 %r0, 1, -1;",
            [2**32 - 1] * 32 + [7] * 3 + [0] * 29,
        ),
        ("sub.s32 %r1, %t, 40; redux.sync.max.s32 %r0, %r1, -1;", [2**32 - 9] * 32 + [23] * 32),
        (HALVES + "redux.sync.and.b32 %r0, %t, %r2;", LANES & 48),
        ("redux.sync.add.s32 %r0, %t, -1;", np.where(LANES < 32, 496, 1520)),
        (HALVES + "redux.sync.min.u32 %r0, %t, %r2;", LANES & 48),
        ("and.b32 %r1, %t, 1; match.any.sync.b32 %r0, %r1, -1;", 0x55555555 << LANES % 2),
        ("min.u32 %r1, %t, 31; match.all.sync.b32 %r0, %r1, -1;", LANES // 32 * (2**32 - 1)),
        (
            "min.u32 %r1, %t, 31; match.all.sync.b32 _|%p0, %r1, -1; selp.u32 %r0, 1, 0, %p0;",
            LANES > 31,
        ),
        ("elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0;", LANES % 32 == 0),
        (FEW + "bar.red.popc.u32 %r0, 0, %p0;", np.full(64, 35)),
        ("mov.u32 %r0, %lanemask_lt;", 2 ** (LANES % 32) - 1),
    ],
)
def test_exchanges(body, expected):
    assert np.array_equal(result_of(body), expected)


@pytest.mark.parametrize(
    ("operation", "dtype", "update"),
    [
        ("add.u64", np.uint64, lambda old, x: old + x),
        ("add.noftz.f16", np.float16, lambda old, x: old + x),
        ("add.f32", np.float32, lambda old, x: old + x),
        ("add.f64", np.float64, lambda old, x: old + x),
        ("max.s32", np.int32, max),
        ("xor.b32", np.uint32, lambda old, x: old ^ x),
        ("exch.b64", np.uint64, lambda old, x: x),
        ("inc.u32", np.uint32, lambda old, x: 0 if old >= x else old + 1),
        ("dec.u32", np.uint32, lambda old, x: x if old == 0 or old > x else old - 1),
        ("cas.b16", np.uint16, lambda old, x: 3 if old == x else old),
    ],
)
def test_atomics_take_turns(operation, dtype, update):
    random = np.random.default_rng(0)
    x, index = aligned(random.integers(0, 5, 64).astype(dtype)), aligned(random.integers(0, 5, 64))
    cells, seen = zeros(5, dtype), zeros(64, dtype)
    size = x.itemsize
    value = {2: "%h0", 4: "%r0", 8: "%d0"}[size]
    body = f"""
        ld.global.u64 %d1, [%index_t]; mad.lo.u64 %d1, %d1, {size}, %cells;
        ld.global.b{8 * size} {value}, [%x_t];
        atom.acq_rel.gpu.global.{operation} {value}, [%d1], {value}{", 3" * ("cas" in operation)};
        st.global.b{8 * size} [%seen_t], {value};"""
    run(body, threads=64, x=x, index=index, cells=cells, seen=seen)
    expected = np.zeros(5, dtype)
    for thread in range(64):
        assert seen[thread] == expected[index[thread]]
        expected[index[thread]] = update(expected[index[thread]], x[thread])
    assert np.array_equal(cells, expected)


def test_every_thread_can_take_one_lock():
    state = zeros(2)
    body = """
        spin: atom.acquire.gpu.global.cas.b32 %r0, [%state], 0, 1;
        setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.global.u32 %r1, [%state+4]; add.u32 %r1, %r1, 1; st.global.u32 [%state+4], %r1;
        st.release.gpu.global.u32 [%state], 0;"""
    run(body, threads=64, ctas=2, state=state)
    assert state.tolist() == [0, 128]


WAIT_FOR_TURN = """
    sub.u32 %r1, {last}, %cta; setp.eq.u32 %p1, %t, 0;
    spin: @%p1 ld.volatile.global.u32 %r0, [%turn]; @%p1 st.shared.u32 [%s], %r0;
    bar.sync 0; ld.shared.u32 %r0, [%s]; bar.sync 0;
    setp.ne.u32 %p0, %r0, %r1; @%p0 bra spin;
    @%p1 red.global.add.u32 [%turn], 1;"""


def test_a_cta_may_wait_for_later_ones():
    turn = zeros(1)
    run(WAIT_FOR_TURN.format(last=5), threads=64, ctas=6, shared=4, turn=turn)
    assert turn == 6


def test_waiting_for_nobody_is_a_deadlock():
    body = "spin: ld.volatile.global.u32 %r0, [%flag]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;"
    with pytest.raises(KernelFault, match=r"deadlock(.|\n)*spins at .*ld.volatile"):
        run(body, flag=zeros(1))


def test_a_load_that_bypasses_the_cache_can_spin_but_is_not_volatile():
    spin = "spin: ld.global.cv.u32 %r0, [%flag]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;"
    run("st.global.u32 [%flag], %cta;" + spin, ctas=2, flag=zeros(1))
    race = "st.global.u32 [%x_t], %t; ld.{}.u32 %r0, [%x];"
    run(race.format("volatile.global"), threads=64, x=zeros(64))
    for hint in "cv", "cg.nc":
        with pytest.raises(KernelFault, match="races with a store"):
            run(race.format(f"global.{hint}"), threads=64, x=zeros(64))


def share_registers(directives, low, high):
    body = f"""setp.lt.u32 %p0, %t, 256; @%p0 setmaxnreg.inc.sync.aligned.u32 {high};
        @!%p0 setmaxnreg.dec.sync.aligned.u32 {low};"""
    run(body, threads=384, ctas=2, cluster=2, directives=directives)


@pytest.mark.parametrize("directives", [".reqntid 384 .minnctapersm 1", ".maxnreg 168"])
def test_warpgroups_share_the_registers_of_their_cta(directives):
    share_registers(directives, 24, 240)
    share_registers("", 32, 240)  # `ptxas` drops the instruction if it has no limit to start from
    with pytest.raises(KernelFault, match="one of 256, waits for registers"):
        share_registers(directives, 32, 240)
    with pytest.raises(KernelFault, match="a decrease from 168 registers to 176"):
        share_registers(directives, 176, 168)
    with pytest.raises(KernelFault, match="an increase from 168 registers to 160"):
        share_registers(directives, 24, 160)


def test_a_generic_atomic_acts_in_the_space_that_it_points_to():
    """Each CTA has a cell of its own, and only global memory flushes subnormals."""
    out, cell = zeros(2), zeros(1)
    body = """st.shared.u32 [own], 0; bar.sync 0; cvta.shared.u64 %d0, own;
        setp.lt.u32 %p0, %t, 5; selp.b64 %d0, %d0, %cell, %p0; red.add.f32 [%d0], 0f00000001;
        bar.sync 0; ld.shared.u32 %r0, [own];
        mad.wide.u32 %d1, %cta, 4, %out; st.global.u32 [%d1], %r0;"""
    run(body, ctas=2, cluster=2, top=".shared .u32 own;", out=out, cell=cell)
    assert out.tolist() == [5, 5] and cell == 0


@pytest.mark.parametrize(
    ("space", "address", "expected"),
    [
        ("global", "%map", [1, 1]),
        ("global", "%d0", [0, 0]),
        ("shared", "%d0", [0, 1]),
        ("shared::cluster", "%d0", [1, 1]),
    ],
)
def test_which_window_holds_an_address(space, address, expected):
    out = zeros(2)
    body = f"""cvta.shared.u64 %d0, memory; mapa.u64 %d0, %d0, 1; isspacep.{space} %p0, {address};
        selp.u32 %r0, 1, 0, %p0; mad.wide.u32 %d1, %cta, 4, %out; st.global.u32 [%d1], %r0;"""
    run(body, ctas=2, cluster=2, shared=4, out=out)
    assert out.tolist() == expected


def test_a_barrier_that_a_warp_never_reaches_is_a_deadlock():
    with pytest.raises(KernelFault, match=r"deadlock(.|\n)*waits for other warps at .*bar.sync 1"):
        run("setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 1; bar.sync 0;", threads=64)


def test_a_barrier_does_not_wait_for_a_warp_that_exited():
    body = """setp.ge.u32 %p0, %t, 32; @%p0 bra leave; bar.sync 0; mov.u32 %r0, 7; bra end;
        leave: exit; end:"""
    assert result_of(body).tolist() == [7] * 32 + [0] * 32


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [t, {%r4}];", "unsupported instruction `tex.1d"),
        ("min.xorsign.abs.f32 %r0, %r1, %r2;", "unsupported modifier `.xorsign`"),
        ("add.u32 %r0, %r1;", "unsupported operands"),
        ("mov.u32 %r0, %envreg3;", "unknown operand `%envreg3`"),
        ("mul.wide.u64 %d0, %d1, %d2;", "unsupported operands"),
        ("add.f32 %r0, %r1, 1;", "`1` is an integer"),
        ("bra nowhere;", "unknown label"),
        ("trap;", "trapped"),
        ("red.add.u32 [%map], 1;", "cannot act on param memory"),
        ("ld.shared.u32 %r0, [%mine+4];", r"out-of-bounds .* shared(.|\n)*thread \(4, 0, 0\)"),
        ("ld.shared.u32 %r0, [%s+2];", "misaligned"),
        ("ld.global.u32 %r0, [%x_t+-4];", "offset -4 of `x`"),
        ("st.global.u32 [%x_t], %t;", r"offset 80 of `x`(.|\n)*thread \(20, 0, 0\)"),
        ("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xffff;", "not in its own member mask"),
    ],
)
def test_faults(body, message):
    with pytest.raises(KernelFault, match=message):
        run(body, shared=64, x=zeros(20))


GRID = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry place(.param .u8 scale, .param .u64 .ptr .global .align 1 out) .reqntid 3, 2 {
    .reg .b32 %r<6>; .reg .b64 %d<2>;
    mov.u32 %r0, %ctaid.z; mov.u32 %r1, %ctaid.y; mov.u32 %r2, %tid.y; mov.u32 %r3, %tid.x;
    mad.lo.u32 %r4, %r0, 2, %r1; mad.lo.u32 %r4, %r4, 2, %r2; mad.lo.u32 %r4, %r4, 3, %r3;
    ld.param.s8 %r5, [scale]; mul.lo.s32 %r5, %r5, %r4;
    ld.param.u64 %d0, [out]; mad.wide.u32 %d1, %r4, 4, %d0;
    .loc 1 7 5
    st.global.u32 [%d1], %r5; // a comment; with { in it
}
.entry never_decoded() { frobnicate; }
.file 1 "place.tk"
"""


def test_a_launch_is_checked_and_a_fault_is_located():
    module, out = Module(GRID), zeros(36, np.int32)
    params, memory = [b"\xfe", pointer(out)], memory_of(out=out)
    module.launch("place", (1, 2, 3), (3, 2, 1), 0, params, memory)
    assert np.array_equal(out, -2 * np.arange(36))
    with pytest.raises(KernelFault) as info:
        module.launch("place", (1, 2, 4), (3, 2, 1), 0, params, memory)
    assert str(info.value).splitlines() == [
        "out-of-bounds store of 4 bytes at byte offset 144 of `out`, which has 144 bytes",
        "  at PTX line 12: st.global.u32 [%d1], %r5 (place.tk:7:5)",
        "  in CTA (0, 0, 3), thread (0, 0, 0)",
    ]
    with pytest.raises(LaunchError, match="no entry"):
        module.launch("absent", (1, 1, 1), (3, 2, 1), 0, params, memory)
    with pytest.raises(LaunchError, match="blocks of"):
        module.launch("place", (1, 1, 1), (6, 1, 1), 0, params, memory)
    with pytest.raises(LaunchError, match="a grid of"):
        module.launch("place", (1, 65536, 1), (3, 2, 1), 0, params, memory)
    with pytest.raises(LaunchError, match="parameters"):
        module.launch("place", (1, 1, 1), (3, 2, 1), 0, params[::-1], memory)
