"""Bulk reductions, and what one CTA does to another's shared memory."""

import ml_dtypes
import numpy as np
import pytest
from simulator.harness import aligned, run, without, zeros

from tkc.simulator import encode_tensor_map
from tkc.support.errors import KernelFault

ROW = "{%r0, %r1, %r2, %r3}"
STAGE = f"""setp.eq.u32 %p0, %t, 0; ld.global.v4.u32 {ROW}, [%x_t];
    st.shared.v4.u32 [%mine], {ROW}; fence.proxy.async; bar.sync 0;"""
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
REDUCE = "cp.reduce.async.bulk"


def draw(dtype, seed):
    """A row of 16 bytes for each lane."""
    shape = 32, 16 // np.dtype(dtype).itemsize
    return aligned(np.random.default_rng(seed).integers(-50, 50, shape).astype(dtype))


@pytest.mark.parametrize(
    ("suffix", "dtype", "function"),
    [
        ("add.f32", np.float32, np.add),
        ("add.f64", np.float64, np.add),
        ("add.noftz.f16", np.float16, np.add),
        ("add.noftz.bf16", ml_dtypes.bfloat16, np.add),
        ("min.s32", np.int32, np.minimum),
        ("max.u64", np.uint64, np.maximum),
        ("xor.b32", np.uint32, np.bitwise_xor),
    ],
)
def test_each_cta_reduces_into_global_memory(suffix, dtype, function):
    x, out = draw(dtype, 0), draw(dtype, 1)
    expected = function(function(function(out, x), x), x)
    copy = f"{REDUCE}.global.shared::cta.bulk_group.{suffix} [%out], [%s], 512;"
    run(f"{STAGE} @!%p0 exit; {copy} {DRAIN}", ctas=3, shared=512, x=x, out=out)
    assert np.array_equal(out, expected)


def reduce_box(element, dtype, operation="add", edit=str):
    x, out = draw(dtype, 0), draw(dtype, 1)
    width, expected = x.shape[1], out.copy()
    expected[20:] += x[:12]
    encoded = encode_tensor_map(element, out.ctypes.data, (width, 32), (16,), (width, 32), 0)
    copy = f"{REDUCE}.tensor.2d.global.shared::cta.{operation}.tile.bulk_group"
    body = f"{STAGE} @!%p0 exit; {copy} [%map, {{0, 20}}], [%s]; {DRAIN}"
    run(edit(body), shared=512, tensor_map=encoded, x=x, out=out)
    assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    ("element", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16), ("i32", np.int32)]
)
def test_a_box_is_reduced_in_the_type_of_its_map_and_clipped(element, dtype):
    reduce_box(element, dtype)


@pytest.mark.parametrize(("element", "total"), [("f32", 3), ("f32ftz", 0)])
def test_a_map_says_whether_its_sums_keep_subnormals(element, total):
    x, out = (aligned(np.full((32, 4), bits, np.uint32)) for bits in (1, 2))
    encoded = encode_tensor_map(element, out.ctypes.data, (4, 32), (16,), (4, 32), 0)
    copy = f"{REDUCE}.tensor.2d.global.shared::cta.add.tile.bulk_group [%map, {{0, 0}}], [%s];"
    run(f"{STAGE} @!%p0 exit; {copy} {DRAIN}", shared=512, tensor_map=encoded, x=x, out=out)
    assert (out == total).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operation": "max"}, "no asynchronous `max` of `f32`"),
        ({"edit": lambda text: without("fence.proxy.async;", text)}, "fence.proxy.async"),
        ({"edit": lambda text: without(DRAIN, text)}, "exit before"),
        (
            {"edit": lambda text: text.replace("sync 0;", "sync 0; st.global.u32 [%out_t], 0;")},
            "races with a store",
        ),
    ],
)
def test_reduction_faults(options, message):
    with pytest.raises(KernelFault, match=message):
        reduce_box("f32", np.float32, **options)


MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
LOOSELY_MEET = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
SIGNAL = "mbarrier::complete_tx::bytes"
WAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [%s+1024], 0; @!%p1 bra again;"
READ = f"ld.shared.v4.u32 {ROW}, [%mine+512];"
# %r8 is this thread's 16 bytes in the other CTA, and %r9 the start of that one's memory.
SENDS = {
    "st": f"st.async.weak.shared::cluster.{SIGNAL}.v4.b32 [%r8+512], {ROW}, [%r9+1024];",
    "red": "".join(
        f"red.async.relaxed.cluster.shared::cluster.{SIGNAL}.and.b32 "
        f"[%r8+{512 + 4 * i}], %r{i}, [%r9+1024];"
        for i in range(4)
    ),
    "bulk": f"""@%p0 cp.async.bulk.shared::cluster.shared::cta.{SIGNAL}
        [%r9+512], [%s], 512, [%r9+1024];""",
    "bulk reduction": f"""@%p0 {REDUCE}.shared::cluster.shared::cta.{SIGNAL}.and.b32
        [%r9+512], [%s], 512, [%r9+1024];""",
}


def swap(middle, end=""):
    """Each of two CTAs has its own rows in registers and in shared memory, and gets the other's."""
    x = aligned(np.arange(256, dtype=np.uint32).reshape(64, 4))
    out = zeros((64, 4))
    body = f"""mad.wide.u32 %x_t, %cta, 512, %x_t; mad.wide.u32 %out_t, %cta, 512, %out_t; {STAGE}
        @%p0 mbarrier.init.shared.b64 [%s+1024], 1; xor.b32 %r7, %cta, 1;
        mapa.shared::cluster.u32 %r8, %mine, %r7; mapa.shared::cluster.u32 %r9, %s, %r7;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+1024], 512;
        {middle} st.global.v4.u32 [%out_t], {ROW}; {end}"""
    run(body, ctas=2, cluster=2, shared=1032, x=x, out=out)
    assert np.array_equal(out, np.roll(x, 32, axis=0))


@pytest.mark.parametrize("send", SENDS)
def test_what_is_sent_lands_at_the_wait(send):
    swap(f"{MEET} {SENDS[send]} {WAIT} {READ}", MEET if "bulk" in send else "")
    with pytest.raises(KernelFault, match=r"before the wait|races with an atomic"):
        swap(f"{MEET} {SENDS[send]} {READ} {WAIT}", MEET)


PULL = f"ld.shared::cluster.v4.u32 {ROW}, [%r8];"


@pytest.mark.parametrize(
    ("middle", "end", "message"),
    [
        (PULL, MEET, "may not have started"),
        (f"{LOOSELY_MEET} {PULL}", MEET, "races with a write"),
        (f"{MEET} {PULL}", "", "may exit before an access by thread"),
        (f"{MEET} {PULL}", LOOSELY_MEET, "may exit before an access by thread"),
        (f"{MEET} {SENDS['bulk']} {WAIT} {READ}", "", "may exit before an access by an async"),
        (f"{MEET} {SENDS['st']}", "", "exit before the wait"),
        (f"{MEET} {READ} {SENDS['st']}", "", "asynchronous write .* races with a read"),
        (f"{MEET} {SENDS['st'].replace('%r9', '%s')}", "", "not in the CTA that is written"),
        (f"{MEET} {SENDS['st'].replace('%r8', '%r9')}", "", "races with another thread's"),
        (f"{MEET} {SENDS['bulk'].replace('%r9', '%s')}", "", "must go to another CTA"),
        (f"{MEET} {SENDS['bulk']} st.shared.u32 [%mine], 0;", "", "bulk copy that reads it"),
    ],
)
def test_faults(middle, end, message):
    with pytest.raises(KernelFault, match=message):
        swap(middle, end)


def test_a_fence_for_shared_memory_makes_a_relaxed_barrier_order_it():
    fence = "fence.release.sync_restrict::shared::cta.cluster;"
    swap(f"{fence} {LOOSELY_MEET} {PULL}", MEET)
