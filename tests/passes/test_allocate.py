"""The placing of buffers in shared memory, against comparing every pair."""

import itertools
import random

import pytest
from ir_parser import parse_ir

from tkc.ir.rewrite import with_attribute
from tkc.ir.transfers import allocations
from tkc.ir.waits import verify_waits
from tkc.passes.memory.allocate import Buffer, allocate_shared_memory, place
from tkc.support.errors import InternalError


def random_buffers(rng):
    for _ in range(rng.randint(1, 10)):
        first, size = rng.randrange(12), rng.choice([4, 16, 48, 512, 1024, 3072, 8192])
        yield Buffer(size, rng.choice([16, 128, 1024]), first, first + rng.randrange(6))


def clash(a, at_a, b, at_b):
    together = a.first <= b.last and b.first <= a.last
    return together and at_a < at_b + b.bytes and at_b < at_a + a.bytes


def test_buffers_are_aligned_apart_and_as_low_as_they_can_go():
    for seed in range(300):
        buffers = list(random_buffers(random.Random(seed)))
        placed = list(zip(buffers, place(buffers), strict=True))
        assert not any(clash(*a, *b) for a, b in itertools.combinations(placed, 2))
        for buffer, offset in placed:
            others = [pair for pair in placed if pair[0] is not buffer]
            assert offset % buffer.alignment == 0
            for lower in range(0, offset, buffer.alignment):
                assert any(clash(buffer, lower, *other) for other in others)


def test_buffers_that_are_never_alive_together_share_bytes():
    assert place([Buffer(4096, 1024, 0, 1), Buffer(2048, 1024, 2, 3)]) == [0, 0]


UNREAD_CHANNEL = """
kernel k(%x = argument(x, *f32)) {
  %zero = const(0, i32)
  %extent = const(512, i32)
  %unit = const(1, i64)
  %row = tile(%x, [%extent], [%unit], [%zero], [512])
  %all = in_bounds(%row)
  %ring = alloc(f32, LAYOUT, slots=2, channel=true)
  %words = alloc(u64, SharedLayout([4], 8, [8, 16]))
  %barriers = view(%words, %zero, [0])
  %channel = channel(%barriers, 32)
  roles({
    %slot = acquire(%channel)
    %into = view(%ring, %slot, [0])
    copy_async(%into, %row, %all, 1)
    publish_copies(%channel, %slot)
    commit_copies()
    wait_copies(0, [])
  }, {
    BEFORE
    %other = alloc(f32, LAYOUT)
    %whole = view(%other, %zero, [0])
    %one = const(1.0, f32)
    %values = splat(%one, [512])
    write_shared(%whole, %values)
    AFTER
  }, 1, false)
}
""".replace("LAYOUT", "SharedLayout([512], 4, [4, 8, 16, 32, 64, 128, 256, 512, 1024])")


def unread_channel(awaited):
    text = UNREAD_CHANNEL.replace(awaited, "%full = await(%channel) release(%channel, %full)")
    return parse_ir(text.replace("BEFORE", "").replace("AFTER", ""))


@pytest.mark.parametrize(("awaited", "is_reused"), [("BEFORE", True), ("AFTER", False)])
def test_a_channel_that_nothing_reads_lives_until_it_is_awaited(awaited, is_reused):
    ring, _, other = allocations(placed := allocate_shared_memory(unread_channel(awaited)))
    assert (ring.offset == other.offset) == is_reused
    verify_waits(placed)


def test_the_verifier_refuses_bytes_that_are_reused_before_then():
    ring, words, other = allocations(kernel := unread_channel("AFTER"))
    with pytest.raises(InternalError, match="another buffer has used"):
        verify_waits(with_attribute(kernel, "offset", {ring: 0, words: 4096, other: 0}))
