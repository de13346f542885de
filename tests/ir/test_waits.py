"""Uses before their waits. The verifier refuses each, and the interpreter gets each wrong."""

import numpy as np
import pytest
from ir_parser import parse_ir

from tkc.backends.nvidia import atoms, hopper  # noqa: F401  (the text names their classes)
from tkc.interpreter import run_kernel
from tkc.ir.verifier import verify_structure
from tkc.ir.waits import verify_waits
from tkc.support.errors import InternalError, KernelFault

PRELUDE = """
kernel k(%x = argument(x, *f32) %out = argument(out, *f32) %n = argument(n, i32)) {
  %none = const(-1, i32)
  %zero = const(0, i32)
  %one = const(1, i32)
  %two = const(2, i32)
  %rows = const(64, i32)
  %pitch = const(2, i64)
  %unit = const(1, i64)
  %nothing = const(0.0, f32)
  %zeros = splat(%nothing, [2, 2])
  %false = const(false, bool)
  %first = tile(%x, [%rows, %two], [%pitch, %unit], [%zero, %zero], [2, 2])
  %result = tile(%out, [%rows, %two], [%pitch, %unit], [%zero, %zero], [2, 2])
  %all = in_bounds(%first)
  %buffer = alloc(f32, SharedLayout([2, 2], 4, [4, 8]), slots=2)
  %a = view(%buffer, %zero, [0, 1])
  %b = view(%buffer, %one, [0, 1])
  %words = alloc(u64, SharedLayout([4], 8, [8, 16]))
  %barriers = view(%words, %zero, [0])
  %m = load(%first, %all, %zeros)
"""
ASYNC = "atom=Wgmma()"
X = np.arange(128, dtype=np.float32).reshape(64, 2) % 7 + 1
TRIPS = 5
TILES = [X[i : i + 2] for i in range(TRIPS)]


def kernel(body):
    """`%total` is the result."""
    return parse_ir(PRELUDE + body.replace("ASYNC", ASYNC) + "store(%result, %all, %total) }")


def result(body):
    out = np.zeros((2, 2), np.float32)
    run_kernel(kernel(body), [X, out, TRIPS])
    return out


ONE_COPY = """
  copy_async(%a, %first, %all, 1)
  commit_copies()
  wait_copies(0, [%a])
  %total = read_shared(%a)
"""
DOUBLE_BUFFER = """
  copy_async(%a, %first, %all, 1)
  commit_copies()
  %loop = for(%zero, %n, %one, [%zeros, %zero], (%i: i32, %sum: f32[2, 2], %slot: i32) {
    %wraps = compare(eq, %slot, %one)
    %after = binary(add, %slot, %one)
    %other = select(%wraps, %zero, %after)
    %next = binary(add, %i, %one)
    %at = tile(%x, [%rows, %two], [%pitch, %unit], [%next, %zero], [2, 2])
    %into = view(%buffer, %other, [0, 1])
    copy_async(%into, %at, %all, 1) commit_copies()
    %from = view(%buffer, %slot, [0, 1])
    wait_copies(1, [%from])
    %read = read_shared(%from)
    %new = binary(add, %sum, %read)
    yield %new, %other
  })
  wait_copies(0, [%b])
  %total = result(%loop, 0)
"""
TWO_DOTS = """
  %earlier = dot(%m, %m, %zeros, ASYNC)
  %later = dot(%m, %m, %m, ASYNC)
  %wait = wait_dots([%earlier], pending=1)
  %ready = result(%wait, 0)
  %total = binary(add, %ready, %zeros)
  wait_dots([%later])
"""
DOT_ON_A_SLOT = """
  write_shared(%a, %m)
  %running = dot(%a, %a, %zeros, ASYNC)
  write_shared(%b, %zeros)
  %wait = wait_dots([%running])
  %total = result(%wait, 0)
"""
GEMM = """
  %channel = channel(%barriers, 1)
  roles({
    for(%zero, %n, %one, [], (%j: i32) {
      %free = acquire(%channel)
      %into = view(%buffer, %free, [0, 1])
      %at = tile(%x, [%rows, %two], [%pitch, %unit], [%j, %zero], [2, 2])
      load_tile(%channel, %into, %at, %all)
    })
  }, {
    %loop = for(%zero, %n, %one, [%zeros, %none], (%i: i32, %acc: f32[2, 2], %previous: i32) {
      %full = await(%channel)
      %from = view(%buffer, %full, [0, 1])
      %new = dot(%from, %from, %acc, ASYNC)
      wait_dots([], pending=1)
      release(%channel, %previous)
      yield %new, %full
    })
    %running = result(%loop, 0)
    %last = result(%loop, 1)
    %wait = wait_dots([%running])
    %sum = result(%wait, 0)
    release(%channel, %last)
    store(%result, %all, %sum)
  }, 1, true)
  %total = load(%result, %all, %zeros)
"""
RIGHT = {
    ONE_COPY: TILES[0],
    DOUBLE_BUFFER: sum(TILES),
    TWO_DOTS: TILES[0] @ TILES[0],
    DOT_ON_A_SLOT: TILES[0] @ TILES[0],
    GEMM: sum(tile @ tile for tile in TILES),
}
WAIT = "wait_copies(0, [%a])"
COPY, DOT = "before a `WaitCopies`", "before a `WaitDots`"
MISTAKES = {
    "no wait for a copy": (ONE_COPY, WAIT, "", COPY),
    "no commit": (ONE_COPY, "commit_copies()", "", COPY),
    "one group too many": (ONE_COPY, "wait_copies(0", "wait_copies(1", COPY),
    "a wait in one arm": (ONE_COPY, WAIT, f"if(%false, {{ {WAIT} }}, {{}})", COPY),
    "a wait in a loop that may not run": (
        ONE_COPY, WAIT, f"for(%n, %one, %one, [], (%i: i32) {{ {WAIT} }})", COPY,
    ),
    "a wrong count in a loop": (DOUBLE_BUFFER, "wait_copies(1", "wait_copies(2", COPY),
    "the slot that is filling": (DOUBLE_BUFFER, "read_shared(%from)", "read_shared(%into)", COPY),
    "a slot that sticks": (DOUBLE_BUFFER, "select(%wraps, %zero", "select(%wraps, %one", COPY),
    "one dot too many": (TWO_DOTS, "pending=1", "pending=2", DOT),
    "the later dot": (TWO_DOTS, "wait_dots([%earlier]", "wait_dots([%later]", DOT),
    "an operand is written": (DOT_ON_A_SLOT, "write_shared(%b", "write_shared(%a", "writes a slot"),
    "no wait after the loop": (GEMM, "[%running])", "[%running], pending=1)", "releases a slot"),
    "a release too soon": (GEMM, "pending=1", "pending=2", "a dot may still be reading"),
    "a slot that was not awaited": (GEMM, "%buffer, %full", "%buffer, %zero", "no `Await`"),
    "a slot that was released": (
        GEMM,
        "%from = view",
        "release(%channel, %full) %ahead = await(%channel) %from = view",
        "after its `Release`",
    ),
}  # fmt: skip


@pytest.mark.parametrize("body", RIGHT, ids=range(len(RIGHT)))
def test_the_right_waits(body):
    verify_waits(kernel(body))
    assert (result(body) == RIGHT[body]).all()


@pytest.mark.parametrize(("right", "old", "new", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused(right, old, new, message):
    wrong = kernel(right.replace(old, new))
    verify_structure(wrong)
    with pytest.raises(InternalError, match=message):
        verify_waits(wrong)


@pytest.mark.parametrize(("right", "old", "new", "_"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_shows_when_run(right, old, new, _):
    try:
        got = result(right.replace(old, new))
    except KernelFault as fault:
        assert "deadlock" in str(fault)
    else:
        assert (got != RIGHT[right]).any()


def test_a_wait_on_every_path_will_do():
    verify_waits(kernel(ONE_COPY.replace(WAIT, f"if(%false, {{ {WAIT} }}, {{ {WAIT} }})")))
    verify_waits(kernel(ONE_COPY.replace(WAIT, f"loop([], {{ {WAIT} yield %false }})")))


def test_a_slot_that_cannot_be_followed_is_let_through():
    body = DOUBLE_BUFFER.replace("select(%wraps, %zero, %after)", "binary(xor, %slot, %one)")
    verify_waits(kernel(body))
    assert (result(body) == RIGHT[DOUBLE_BUFFER]).all()


def test_a_result_must_come_through_its_wait():
    """LLVM could move any other use above the wait."""
    with pytest.raises(InternalError, match=DOT):
        verify_waits(kernel(TWO_DOTS.replace("add, %ready", "add, %earlier")))


def test_no_copy_outlives_the_kernel():
    with pytest.raises(InternalError, match="when the kernel ends"):
        verify_waits(kernel(DOUBLE_BUFFER.replace("wait_copies(0, [%b])", "")))


def test_a_slot_is_released_once():
    once = "release(%channel, %last)"
    with pytest.raises(InternalError, match="twice"):
        verify_waits(kernel(GEMM.replace(once, 2 * once)))


def test_before_its_waits_are_placed_a_dot_runs_but_is_not_finished_code():
    body = "%total = dot(%m, %m, %zeros, ASYNC)"
    assert (result(body) == TILES[0] @ TILES[0]).all()
    with pytest.raises(InternalError, match=DOT):
        verify_waits(kernel(body))


# The interpreter stores at once and has no warps, so only the verifier can show these.

STORES = """
  %scratch = alloc(u8, SharedLayout([64], 1, [1, 2, 4, 8, 16, 32]), offset=0)
  %other = alloc(f32, SharedLayout([2, 2], 4, [4, 8]), offset=48)
  %through = view(%scratch, %zero, [0])
  %beside = view(%other, %zero, [0, 1])
  for(%zero, %n, %one, [], (%i: i32) {
    wait_stores(false) store_tile(%result, %all, %m, scratch=%through, HELD)
  })
  wait_stores(false, pending=0)
  write_shared(%beside, %m)
  wait_stores(true) atomic(add, %first, %all, %m, sem=release)
  store_tile(%result, %all, %m, scratch=%through, HELD)
  wait_stores(true) barrier()
  %total = load(%result, %all, %zeros)
""".replace("HELD", "held=Layout([2, 2], [], []), axis=1")
RING = """
  %ring = alloc(f32, SharedLayout([2, 2], 4, [4, 8]), slots=2, channel=true)
  %slot = view(%ring, %one, [0, 1])
  for(%zero, %n, %one, [], (%i: i32) {
    copy_async(%slot, %first, %all, 1) commit_copies()
    wait_copies(0, [%slot]) barrier()
    %running = dot(%slot, %slot, %zeros, ASYNC)
    wait_dots([%running]) barrier()
  })
  %total = load(%result, %all, %zeros)
"""
UNSEEN_MISTAKES = {
    "scratch is reused": (STORES, "wait_stores(false) ", "", "a store may still be reading"),
    "its bytes are reused": (STORES, "pending=0", "pending=1", "uses the bytes of"),
    "a release": (STORES, "(true) atomic", "(false) atomic", "before it has finished"),
    "a barrier": (STORES, "(true) barrier", "(false) barrier", "does not wait"),
    "the end": (STORES, "wait_stores(true) barrier()", "", "when the kernel ends"),
    "another warp's copy": (RING, "[%slot]) barrier()", "[%slot])", "since the wait"),
    "another warp's read": (
        RING, "wait_dots([%running]) barrier()", "barrier() wait_dots([%running])", "since it was",
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("right", "old", "new", "message"), UNSEEN_MISTAKES.values(), ids=UNSEEN_MISTAKES
)
def test_a_mistake_with_a_store_or_a_ring_is_refused(right, old, new, message):
    verify_waits(kernel(right))
    with pytest.raises(InternalError, match=message):
        verify_waits(kernel(right.replace(old, new)))


def test_branches_in_a_row_do_not_multiply_the_paths():
    """Each may or may not have read its own slot, which makes 2**40 sets of them."""
    ring = "%ring = alloc(f32, SharedLayout([2, 2], 4, [4, 8]), slots=40, channel=true)"
    slots = [f"%i{i} = const({i}, i32) %s{i} = view(%ring, %i{i}, [0, 1])" for i in range(40)]
    reads = [f"if(%false, {{ read_shared(%s{i}) }}, {{}})" for i in range(40)]
    refill = "copy_async(%s7, %first, %all, 1) commit_copies() wait_copies(0, [%s7])"
    body = " ".join([ring, *slots, *reads, "barrier()", refill, "%total = binary(add, %m, %m)"])
    verify_waits(kernel(body))
    with pytest.raises(InternalError, match="writes slot 7"):
        verify_waits(kernel(body.replace("barrier()", "")))
