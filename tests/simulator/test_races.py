"""Each correct kernel here must pass, and must fault once its synchronisation is taken out."""

import numpy as np
import pytest
from simulator.harness import aligned, run, without, zeros

from tkc.support.errors import KernelFault

STORE, LOAD = "st.shared.u32 [%mine], %t;", "ld.shared.u32 %r0, [%mine];"
FIRST_WARP = "setp.lt.u32 %p0, %t, 32;"


def partner(distance):
    """Set %r9 to the shared bytes, and %d9 to the global word, of thread `%t ^ distance`."""
    return (
        f"xor.b32 %r8, %t, {distance}; mad.lo.u32 %r9, %r8, 16, %s; mad.wide.u32 %d9, %r8, 4, %x;"
    )


def at(line):
    return f"\n.loc 1 {line} 1\n"


def launch(body):
    x = zeros(96)
    run(body, threads=96, shared=2048, top='.file 1 "k.tk"', x=x)
    return x


HAZARDS = {
    "write then read": (STORE, "ld.shared.u32 %r0, [%r9];", "read .* a write by thread"),
    "read then write": (LOAD, "st.shared.u32 [%r9], %t;", "write .* a read by thread"),
    "write then write": (STORE, "st.shared.u8 [%r9], %t;", "write .* a write by thread"),
    "atomic then read": ("red.shared.add.u32 [%r9], 1;", LOAD, "read .* an atomic"),
    "write then atomic": (STORE, "red.shared.add.u32 [%r9], 1;", "atomic .* a write"),
}


@pytest.mark.parametrize("hazard", HAZARDS)
@pytest.mark.parametrize(
    ("distance", "enough", "too_little"),
    [
        (1, "bar.warp.sync -1;", "shfl.sync.bfly.b32 %r7, %t, 1, 31, -1;"),
        (
            16,
            "bar.warp.sync -1;",
            "and.b32 %r7, %t, 16; shl.b32 %r7, 0xffff, %r7; bar.warp.sync %r7;",
        ),
        (32, "bar.sync 0;", "bar.warp.sync -1;"),
        (32, "bar.sync 3, 64;", "membar.cta;"),
    ],
)
def test_shared_hazards(hazard, distance, enough, too_little):
    first, second, message = HAZARDS[hazard]
    start = "setp.ge.u32 %p8, %t, 64; @%p8 exit;" + partner(distance)
    launch(start + first + enough + second)
    with pytest.raises(KernelFault, match=message):
        launch(start + first + too_little + second)


def test_neighbouring_bytes_do_not_conflict_and_start_poisoned():
    body = """add.u32 %r1, %s, %t; st.shared.u8 [%r1], %t; ld.shared.u8 %r0, [%r1];
        ld.shared.u8 %r2, [%r1+96]; add.u32 %r0, %r0, %r2; st.global.u32 [%x_t], %r0;"""
    assert np.array_equal(launch(body), np.arange(96) + 255)


def test_a_write_must_follow_every_reader_of_a_broadcast():
    body = FIRST_WARP + "@%p0 ld.shared.u32 %r0, [%s]; bar.warp.sync -1;"
    body += "setp.eq.u32 %p1, %t, 31; @%p1 st.shared.u32 [%s], 1;"
    launch(body)
    with pytest.raises(KernelFault, match="several lanes of warp 0"):
        launch(without("bar.warp.sync -1;", body))


def test_lanes_may_read_and_release_one_address_at_different_times():
    read, arrive = "ld.shared.u32 %r0, [%s];", "mbarrier.arrive.shared.b64 _, [%s+8];"
    start = "setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.init.shared.b64 [%s+8], 32; bar.sync 0;"
    start += "setp.lt.u32 %p2, %t, 16; sub.u32 %r1, %t, 16; setp.lt.u32 %p3, %r1, 16;"
    end = """setp.ne.u32 %p4, %t, 32; @%p4 exit;
        again: mbarrier.try_wait.parity.shared.b64 %p5, [%s+8], 0; @!%p5 bra again;
        st.shared.u32 [%s], 1;"""
    early, late = f"@%p2 {read} @%p2 {arrive}", f"@%p3 {read} @%p3 {arrive}"
    launch(start + early + late + end)
    with pytest.raises(KernelFault, match="several lanes of warp 0"):
        launch(start + f"@%p2 {arrive} @%p2 {read}" + late + end)


def test_threads_may_store_one_value_to_one_address():
    launch("st.shared.u32 [%s], 5; st.global.u32 [%x], %t;")
    with pytest.raises(KernelFault, match="different value"):
        launch("st.shared.u32 [%s], %t;")


def test_an_arrival_orders_one_way_only():
    head = "setp.ge.u32 %p8, %t, 64; @%p8 exit;" + partner(32) + FIRST_WARP + STORE
    head += "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64;"
    launch(head + "@!%p0 ld.shared.u32 %r0, [%r9];")
    with pytest.raises(KernelFault, match="races with a write"):
        launch(head + "@%p0 ld.shared.u32 %r0, [%r9];")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("st.global.u32 [%x_t], %t;", "ld.global.u8 %r0, [%d9+1];", "load .* a store"),
        ("ld.global.u32 %r0, [%x_t];", "st.global.u32 [%d9], %t;", "store .* a load"),
        (f"{at(1)}st.global.u32 [%x_t], %t;", f"{at(2)}st.global.u32 [%d9], %t;", "e .* a store"),
    ],
)
def test_global_hazards(first, second, message):
    start = "setp.ge.u32 %p8, %t, 64; @%p8 exit;"
    launch(f"{start}{partner(32)}{first} bar.sync 0;\n{second}")
    launch(f"{start}{partner(0)}{first}\n{second}")
    with pytest.raises(KernelFault, match=message):
        launch(f"{start}{partner(32)}{first}\n{second}")


@pytest.mark.parametrize("position", ["", at(1)], ids=["without-loc", "with-loc"])
def test_a_scatter_of_several_instructions_may_name_an_address_twice(position):
    start = f"setp.ge.u32 %p8, %t, 64; @%p8 exit;{partner(32)}{position}"
    x = launch(f"{start}st.global.u32 [%x_t], %t;\nst.global.u32 [%d9], %t;")
    assert np.array_equal(x[:64] % 32, np.arange(64) % 32)


COPY = "cp.async.cg.shared.global [%mine], [%x_t], 16; cp.async.commit_group;"


def copy(body, rows=64):
    x, out = aligned(np.arange(1, 1 + 4 * rows, dtype=np.uint32).reshape(-1, 4)), zeros((64, 4))
    body += "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r9];"
    body += "st.global.v4.u32 [%out_t], {%r0, %r1, %r2, %r3};"
    run(partner(32) + body, threads=64, shared=2048, x=x, out=out)
    return x, out[np.arange(64) ^ 32]


def test_a_copy_needs_its_wait_and_then_a_barrier():
    assert np.array_equal(*copy(COPY + "cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;"))
    with pytest.raises(KernelFault, match="before the wait"):
        copy(COPY + "cp.async.wait_group 1; bar.sync 0;")
    with pytest.raises(KernelFault, match="before the wait"):
        copy(without("cp.async.commit_group;", COPY) + "cp.async.wait_group 0; bar.sync 0;")
    with pytest.raises(KernelFault, match="races with a write"):
        copy(COPY + "bar.sync 0; cp.async.wait_all;")
    with pytest.raises(KernelFault, match=r"asynchronous write .* a read"):
        copy("ld.shared.u32 %r0, [%r9];" + COPY)


def test_a_copy_reads_only_its_source_size():
    body = """mad.lo.s32 %r1, %t, -16, 165; max.s32 %r1, %r1, 0; min.s32 %r1, %r1, 16;
        cp.async.cg.shared.global.L2::128B [%mine], [%x_t], 16, %r1;
        cp.async.wait_all; bar.sync 0;"""
    x, out = copy(body, rows=11)
    assert out.tobytes() == x.tobytes()[:165].ljust(1024, b"\0")
    with pytest.raises(KernelFault, match=r"out-of-bounds(.|\n)*cp.async.cg"):
        copy(body, rows=10)


INIT = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 1;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
ARRIVE = "@%p0 mbarrier.arrive.shared.b64 _, [%s];"
AWAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [%s], 0; @!%p1 bra again;"
PEER = "xor.b32 %r0, %cta, 1; mapa.shared::cluster.u32 %r1, %s, %r0;"
SEND = "@%p0 mbarrier.arrive.shared::cluster.b64 _, [%r1];"
KEEP = ARRIVE.replace("_", "%d0")
TEST = "@%p0 mbarrier.test_wait.shared.b64 %p1, [%s], %d0;"
PASS = f"{FIRST_WARP} @%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64;"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (f"{INIT} @%p0 mbarrier.inval.shared.b64 [%s]; {INIT}", INIT * 2, "initialised again"),
        (INIT + MEET + ARRIVE + AWAIT + MEET + ARRIVE, INIT + ARRIVE * 2, "no thread has waited"),
        (INIT + MEET + PEER + SEND + AWAIT, INIT + MEET + PEER + SEND, "may exit before"),
        (INIT + MEET + PEER + SEND + MEET, INIT + MEET + PEER + MEET + SEND, "may exit before"),
        (
            INIT + MEET + ARRIVE + AWAIT,
            INIT + MEET + PEER + ARRIVE + AWAIT.replace("%s", "%r1"),
            "another CTA's shared memory",
        ),
        (
            INIT + MEET + PEER + SEND + MEET,
            INIT + MEET + PEER + SEND.replace("::cluster", "::cta") + MEET,
            "another CTA's shared memory",
        ),
        (
            MEET + PEER + "ld.shared::cluster.u32 %r2, [%r1];" + MEET,
            MEET + PEER + "ld.shared.u32 %r2, [%r1];" + MEET,
            "another CTA's shared memory",
        ),
        (INIT + ARRIVE.replace("];", "], 1;"), INIT + ARRIVE.replace("];", "], 0;"), "count as 0"),
        (INIT + KEEP + TEST, INIT + KEEP + TEST + ARRIVE + TEST, "neither this phase nor"),
        (PASS, f"{FIRST_WARP} @%p0 bar.arrive 1, 64; {PASS}", "arrives twice"),
        (MEET * 2, f"{FIRST_WARP} @%p0 barrier.cluster.arrive; {MEET}", "a second arrival"),
    ],
)
def test_uses_of_barriers_that_the_isa_leaves_undefined(right, wrong, message):
    run(right, threads=64, ctas=2, cluster=2, shared=8)
    with pytest.raises(KernelFault, match=message):
        run(wrong, threads=64, ctas=2, cluster=2, shared=8)
