"""The rules of `tcgen05`, one at a time. `test_calibration.py` checks layouts and descriptors."""

import numpy as np
import pytest
from simulator.harness import registers, run, store_row, zeros

from tkc.support.errors import KernelFault

BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
SYNC = f"{BEFORE} bar.sync 0; {AFTER}"
WAIT_LD, WAIT_ST = "tcgen05.wait::ld.sync.aligned;", "tcgen05.wait::st.sync.aligned;"
LD = f"tcgen05.ld.sync.aligned.32x32b.x8.b32 {registers(10, 8)}, [%r2];"
ST = f"tcgen05.st.sync.aligned.32x32b.x8.b32 [%r2], {registers(20, 8)};"
FREE = "@%p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, 64;"
OVERWRITE = "st.shared.b32 [%mine], 0;"
PRODUCT = 1 << 4 | 1 << 17 | 8 << 24  # 128x8, `f32` from `f16`


def alloc(columns, guard="%p0"):
    return f"@{guard} tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+2064], {columns};"


def mma(d=0, a="%d1", adds=0, guard="%p1", product=PRODUCT):
    operands = f"[%r1+{d}], {a}, %d1, {product}, {adds}"
    return f"@{guard} tcgen05.mma.cta_group::1.kind::f16 {operands};"


def copy(column=0, guard="%p1"):
    return f"@{guard} tcgen05.cp.cta_group::1.128x256b [%r1+{column}], %d1;"


def commit(barrier=0, guard="%p1"):
    opcode = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"
    return f"@{guard} {opcode} [%s+{2048 + 8 * barrier}];"


def wait(barrier=0, parity=0, unless="0"):
    return f"""{{ mov.pred %p8, {unless}; @%p8 bra done; again:
        mbarrier.try_wait.parity.shared.b64 %p8, [%s+{2048 + 8 * barrier}], {parity};
        @!%p8 bra again; done: }}"""


FINISH = commit() + wait() + AFTER


def launch(body, free=SYNC + FREE, shuffle=None):
    """Give %r10 to %r17 of each thread. The body starts with 64 columns and these registers:

    %p0, %p1, %p2   the first warp, its first thread, and thread 32
    %r1, %r2        the address of the columns, and of this warp's lanes of them
    %d1             the descriptor of a matrix in which every element is 1
    """
    out = zeros((128, 8), np.float32)
    prologue = f"""
        setp.lt.u32 %p0, %t, 32; setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p2, %t, 32; {alloc(64)}
        @%p1 mbarrier.init.shared.b64 [%s+2048], 1; @%p1 mbarrier.init.shared.b64 [%s+2056], 1;
        mov.b32 %r0, 0x3C003C00; st.shared.v4.b32 [%mine], {{%r0, %r0, %r0, %r0}};
        fence.proxy.async; bar.sync 0; ld.shared.b32 %r1, [%s+2064];
        and.b32 %r2, %t, 96; mad.lo.u32 %r2, %r2, 65536, %r1;
        shr.u32 %r3, %s, 4; cvt.u64.u32 %d1, %r3; or.b64 %d1, %d1, {1 << 46 | 8 << 32};
        {"".join(f"mov.f32 %r{20 + i}, {i}.0;" for i in range(8))}
    """
    epilogue = store_row("out", 10, 8) + free
    run(prologue + body + epilogue, threads=128, shared=2080, shuffle=shuffle, out=out)
    return out


STORED, LOADED = np.arange(8), LD + WAIT_LD
RIGHT = {
    "a product": (mma() + FINISH + LOADED, 16),
    "a store": (ST + WAIT_ST + LOADED, STORED),
    "an addend": (ST + WAIT_ST + SYNC + mma(adds=1) + FINISH + LOADED, STORED + 16),
    "a pipeline": (mma() + mma(adds=1) + FINISH + LOADED, 32),
    "a negation": (mma(product=PRODUCT | 1 << 13) + FINISH + LOADED, -16),
    "a copy into a pipeline": (copy(8) + mma(a="[%r1+8]") + FINISH + LOADED, 16),
    "a pipeline of two threads": (mma(guard="%p2") + SYNC + mma(adds=1) + FINISH + LOADED, 32),
    "one warp waits": (mma() + commit() + wait(unless="!%p0") + SYNC + LOADED, 16),
    "the later commit alone": (mma() + commit(1) + mma(adds=1) + FINISH + OVERWRITE + LOADED, 32),
}


@pytest.mark.parametrize("shuffle", [None, 0, 1])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_program(name, shuffle):
    body, expected = RIGHT[name]
    assert (launch(body, shuffle=shuffle) == expected).all()


def test_new_columns_hold_nan():
    assert np.isnan(launch(LOADED)).all()


WRONG = [
    # Tensor memory before completion.
    (mma() + SYNC + LOADED, "before the wait for the `tcgen05.mma` of thread 0"),
    (mma() + commit() + SYNC + LOADED, "before the wait for the `tcgen05.mma`"),
    (commit() + mma() + wait() + AFTER + LOADED, "before the wait for the `tcgen05.mma`"),
    (mma() + commit(guard="%p2") + wait() + SYNC + LD, "before the wait for the `tcgen05.mma`"),
    (mma() + commit() + wait(unless="!%p0") + AFTER + LOADED, "races with|before the wait"),
    (ST + LOADED, "before the `tcgen05.wait::st`"),
    (ST + SYNC + mma() + FINISH, "before the `tcgen05.wait::st`"),
    (LD + ST + WAIT_ST + WAIT_LD, "before the `tcgen05.wait::ld`"),
    (LOADED + BEFORE + AFTER + mma() + FINISH + SYNC, "races with"),
    (mma() + mma(d=8, a="[%r1]") + FINISH, "before the wait for the `tcgen05.mma`"),
    (mma(d=8, a="[%r1]") + mma() + FINISH, "before the wait for the `tcgen05.mma`"),
    (mma() + mma(product=PRODUCT + (1 << 17)) + FINISH, "before the wait for the `tcgen05.mma`"),
    (mma() + mma().replace("f16", "f8f6f4") + FINISH, "before the wait for the `tcgen05.mma`"),
    (mma() + copy() + FINISH, "before the wait for the `tcgen05.mma`"),
    (mma(guard="%p2") + "bar.sync 0;" + mma(adds=1), "before the wait for the `tcgen05.mma`"),
    (mma(), "`tcgen05.dealloc` at .* before the wait"),
    (mma(a="[%r1+4]") + FINISH, "overlaps the accumulator"),
    # A commit tells only of what came before it, though a later one has finished.
    (
        mma(d=8) + commit() + mma() + commit(1) + wait(1, unless="!%p1") + wait() + AFTER + LD,
        "races with|before the wait",
    ),
    # Registers.
    (LD + "add.u32 %r9, %r10, 1;" + WAIT_LD, "register before the `tcgen05.wait::ld`"),
    (LD + "mov.b32 %r9, %r10; add.u32 %r9, %r9, 1;" + WAIT_LD, "before the `tcgen05.wait::ld`"),
    (LD + WAIT_ST, "register before the `tcgen05.wait::ld`"),
    (ST + "add.u32 %r20, %r20, 1;" + WAIT_ST, "register before the `tcgen05.wait::st`"),
    # Shared operands.
    (mma() + commit() + SYNC + OVERWRITE + wait(), "before the wait for a product"),
    (copy() + commit() + SYNC + OVERWRITE + wait(), "before the wait for a product"),
    (mma() + commit() + wait(unless="!%p0") + OVERWRITE, "races with|before the wait"),
    (OVERWRITE + SYNC + mma() + FINISH, "needs a `fence.proxy.async`"),
    # Fences.
    (mma() + commit() + wait() + LOADED, "fence::after_thread_sync"),
    (mma() + commit() + AFTER + wait() + LOADED, "fence::after_thread_sync"),
    (mma() + commit() + wait() + f"@%p1 {AFTER}" + LOADED, "fence::after_thread_sync"),
    (ST + WAIT_ST + "bar.sync 0;" + AFTER + mma() + FINISH, "fence::before_thread_sync"),
    (ST + BEFORE + WAIT_ST + "bar.sync 0;" + AFTER + mma() + FINISH, "fence::before_thread_sync"),
    (ST + WAIT_ST + BEFORE + "bar.sync 0;" + mma() + FINISH, "fence::after_thread_sync"),
    # Commits.
    (mma() + commit() + mma() + commit() + wait() + wait(parity=1), "no thread has waited for"),
    (mma() + FINISH + SYNC + mma() + commit() + SYNC + wait(), "a phase that it may miss"),
    # Lanes and columns.
    (LD.replace("%r2]", "%r1]"), "may reach only lanes"),
    ("add.u32 %r2, %r2, %t;" + LD, "disagrees on the address"),
    ("@%p1 exit;" + LOADED, "needs 32 live threads"),
    (LD.replace("%r2]", "%r2+60]"), "not in one allocation"),
    ("and.b32 %r2, %r2, 0xFFFF0000;" + LD, "columns 0 to 7 .* not in one allocation"),
    (SYNC + FREE + SYNC + LD, "not in one allocation"),
    # Descriptors.
    (mma(product=PRODUCT | 4), "needs 0 in the bits 0x4"),
    (mma(product=PRODUCT - (1 << 17)), "another N than 0"),
    (mma(product=PRODUCT + (8 << 24)), "another M than 256"),
    (mma(product=PRODUCT | 2 << 7), "a type for A"),
    (f"xor.b64 %d1, %d1, {3 << 61};" + mma(), "a swizzle mode"),
    (f"xor.b64 %d1, %d1, {1 << 61};" + mma(), "units of 32 bytes"),
    (f"xor.b64 %d1, %d1, {6 << 61 | 8};" + mma(), "off the 256-byte pattern"),
    (mma().replace("::1", "::2"), "unsupported instruction"),
    # Allocation.
    (SYNC + alloc(48), "power of 2"),
    (SYNC + alloc(128), "follows one of only 64"),
    (SYNC + alloc(32), "32 columns of tensor memory still allocated"),
    ((SYNC + alloc(64)) * 8, "waits for free columns"),
    (FREE.replace("64", "32"), "no allocation"),
]  # fmt: skip


@pytest.mark.parametrize("shuffle", [None, 0])
@pytest.mark.parametrize(("body", "message"), WRONG, ids=range(len(WRONG)))
def test_a_wrong_program(body, message, shuffle):
    with pytest.raises(KernelFault, match=message):
        launch(body, shuffle=shuffle)


def test_columns_are_freed_only_after_a_barrier():
    with pytest.raises(KernelFault, match=r"`tcgen05\.dealloc` at lane 32.* races with"):
        launch(LOADED, free=FREE)


def test_only_a_shuffled_order_lets_a_warp_sleep_through_a_phase(monkeypatch):
    """The first warp ends two phases, and nothing holds it back until the others have seen one."""
    monkeypatch.setattr("tkc.simulator.scheduler._IDLE_ROUNDS", 20)
    arrive = "@%p1 mbarrier.arrive.shared.b64 _, [%s+2048];"
    body = arrive + wait() + arrive
    launch(body)
    with pytest.raises(KernelFault, match="deadlock"):
        for seed in range(4):
            launch(body, shuffle=seed)
