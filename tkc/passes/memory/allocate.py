"""Place the buffers in shared memory, letting those that are never alive together share bytes.

Ops are numbered in program order, and a buffer lives from its `Alloc` to its last use; a use inside
a loop lasts until the loop ends. Buffers are then placed largest first, each at the lowest offset
that is free for its whole life.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from tkc.analysis.dependence import in_loops
from tkc.ir import channels, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.rewrite import Rewriter, rewrite, with_attribute
from tkc.layout.shared import CHUNK, SWIZZLE_PERIOD

# Reusing bytes costs a barrier, so this much of the smallest buffers is never reused.
UNSHARED_BYTES = 1024


@dataclass
class Buffer:
    bytes: int
    alignment: int
    first: int
    last: int


def allocate_shared_memory(kernel: Kernel) -> Kernel:
    lives = _live_ranges(kernel.body)
    spare = UNSHARED_BYTES
    for buffer in sorted(lives.values(), key=lambda buffer: buffer.bytes):
        if (spare := spare - buffer.bytes) >= 0:
            buffer.first, buffer.last = 0, max(other.last for other in lives.values())
    if channels.team_count(kernel) > 1:
        return _allocate_for_teams(kernel, lives)
    return with_attribute(kernel, "offset", _offsets(lives))


def _allocate_for_teams(kernel: Kernel, lives: dict[Op, Buffer]) -> Kernel:
    """What the teams share comes first, and then each team's own buffers, placed alike."""
    (roles,) = (op for op in kernel.body.ops if isinstance(op, channels.Roles))
    own = {op: lives.pop(op) for op in roles.consumer.walk() if op in lives}
    common, offsets = _offsets(lives), _offsets(own)
    start, stride = _aligned_end(lives, common), _aligned_end(own, offsets)
    placed = common | {op: start + offset for op, offset in offsets.items()}

    def assign(b: Rewriter, op: Op) -> Value | None:
        if op not in placed:
            return None
        return b.emit(op.clone(offset=placed[op], team_stride=stride if op in own else 0))

    return rewrite(kernel, assign)


def _offsets(lives: dict[Op, Buffer]) -> dict[Op, int]:
    return dict(zip(lives, place(list(lives.values())), strict=True))


def _aligned_end(lives: dict[Op, Buffer], offsets: dict[Op, int]) -> int:
    end = max((offsets[op] + buffer.bytes for op, buffer in lives.items()), default=0)
    return end + -end % SWIZZLE_PERIOD


def place(buffers: list[Buffer]) -> list[int]:
    """An aligned offset for each buffer, such that none overlap in both bytes and time."""
    offsets: dict[int, int] = {}
    for index in sorted(range(len(buffers)), key=lambda index: -buffers[index].bytes):
        new, offset = buffers[index], 0
        for other in sorted(offsets, key=offsets.__getitem__):
            old = buffers[other]
            if old.first <= new.last and new.first <= old.last:
                if offset + new.bytes <= offsets[other]:
                    break
                offset = max(offset, offsets[other] + old.bytes)
                offset += -offset % new.alignment
        offsets[index] = offset
    return [offsets[index] for index in range(len(buffers))]


def _live_ranges(body: Region) -> dict[Op, Buffer]:
    lives: dict[Op, Buffer] = {}
    filled = defaultdict[Op, set[Op]](set)  # by channel
    clock = count()

    def walk(region: Region) -> set[Op]:
        """Give the buffers that `region` uses but did not allocate."""
        outer: set[Op] = set()
        for op in region.ops:
            used: set[Op] = set(channels.buffers(op))
            if isinstance(op, transfers.View) and isinstance(op.slot, channels.Acquire):
                filled[op.slot.channel].add(op.buffer)
            elif isinstance(op, channels.Await):  # a fill goes on until then, even if none reads it
                used |= filled[op.channel]
            for inner in op.regions:
                inside = walk(inner)
                if not isinstance(op, channels.Roles):  # which does not repeat
                    used |= inside
            now = next(clock)
            if isinstance(op, transfers.Alloc):
                alignment = min(max(op.shared_layout.bytes, CHUNK), SWIZZLE_PERIOD)
                lives[op] = Buffer(op.bytes, alignment, now, now)
            for buffer in used:
                lives[buffer].last = now
            outer |= used
        return outer.difference(region.ops)

    walk(body)
    end = next(clock)
    repeated = in_loops(body)
    for op in body.walk():  # what goes on beside the walk's order lives to the end
        if isinstance(op, transfers.StoreAsync):
            (scratch,) = channels.buffers(op)
            lives[scratch].last = end
            if op in repeated:
                lives[scratch].first = 0
        elif isinstance(op, transfers.Alloc) and op.set_aside:
            lives[op].first, lives[op].last = 0, end
        elif isinstance(op, channels.Channel):
            staged = filled[op] if channels.is_producers_own(op) else ()
            for buffer in (transfers.allocation(op.barriers), *staged):
                lives[buffer].last = end
        elif isinstance(op, channels.Roles):
            for buffer in lives.keys() & set(op.producer.walk()):
                lives[buffer].last = end
    return lives
