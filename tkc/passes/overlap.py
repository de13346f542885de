"""Let a kernel start while the launch before it still runs.

It sets up its barriers and roles, and then waits for that launch before it touches global memory.
The exception is *settled* data, which no launch of the op writes. The producer fills the first lap
of each channel with that before it waits, which keeps the memory busy between the two launches:

    for k in range(0, K, 64):             for k in range(0, min(K, slots * 64), 64):
        slot = Acquire(channel)               FillSlot(k // 64, w[k])
        FillSlot(slot, w[k])              AwaitPredecessor
        FillSlot(slot, x[k])              for k in range(0, K, 64):
                                              slot = Acquire(channel)
                                              if k >= slots * 64: FillSlot(slot, w[k])
                                              FillSlot(slot, x[k])

Every slot is free at first, and gets the same fills as before. So what the verifier has proved of
the entry still holds, and this runs after it. In that lap `Acquire` does not wait: a slot that was
filled early may be full and released by then, and the wait would be for its next release.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from tkc.analysis.points_to import PointsTo
from tkc.ir import channels, ops
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.launches import AdmitSuccessor, AwaitPredecessor
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter
from tkc.ir.types import BOOL, I32, I64
from tkc.passes.canonical.dead_code import keep_only, live_ops
from tkc.support.records import record


@record
class _Lap:
    """The first slots of a channel, and those of their fills that need not wait."""

    acquire: channels.Acquire
    loops: tuple[ops.For, ...]  # around it, from the outermost. Each iteration of the last has one.
    fills: tuple[channels.FillSlot, ...]

    @property
    def slots(self) -> int:
        assert isinstance(self.acquire.channel, channels.Channel)
        return self.acquire.channel.slots


def overlap_launches(kernel: Kernel, settled: Collection[str]) -> Kernel:
    """`settled` names some of the kernel's pointers."""
    body = kernel.body
    roles = next((op for op in body.ops if isinstance(op, channels.Roles)), None)
    if roles is None:
        return replace(kernel, body=_waiting(body, AdmitSuccessor(), AwaitPredecessor()))
    # A tile that a cluster shares is filled by the other programs too.
    laps = [] if roles.cluster > 1 else list(_laps(roles.producer, PointsTo(kernel), settled))
    b = _Remainder(laps)
    with b.region() as producer:
        for lap in laps:
            b.current.ops += _rehearsal(roles.producer, lap)
        b.emit(AwaitPredecessor())
        b.inline(roles.producer)
    consumer = _waiting(roles.consumer, AdmitSuccessor(), AwaitPredecessor())
    started = roles.clone(producer=producer.finish(), consumer=consumer)
    return replace(
        kernel, body=replace(body, ops=tuple(started if x is roles else x for x in body.ops))
    )


def _waiting(region: Region, *inserted: Op) -> Region:
    """With `inserted` before whatever could first touch global memory.

    A kernel that touches none must still wait, since its successor waits only for it.
    """
    first = next((n for n, op in enumerate(region.ops) if _may_touch_memory(op)), len(region.ops))
    return replace(region, ops=(*region.ops[:first], *inserted, *region.ops[first:]))


def _may_touch_memory(op: Op) -> bool:
    return bool(op.region_fields) or isinstance(op, ops.Access | ops.InlineAsm | ops.Print)


def _laps(producer: Region, points_to: PointsTo, settled: Collection[str]) -> Iterator[_Lap]:
    acquires = [op for op in producer.walk() if isinstance(op, channels.Acquire)]
    for acquire in acquires:
        if [each.channel for each in acquires].count(acquire.channel) > 1:
            continue
        around = [op for op in producer.walk() if any(acquire in x.walk() for x in op.regions)]
        loops = tuple(op for op in around if isinstance(op, ops.For))
        region = next(each for each in producer.nested() if acquire in each.ops)
        if loops and region is not loops[-1].body:
            continue
        fills = tuple(
            op
            for op in region.ops
            if isinstance(op, channels.FillSlot) and op.channel is acquire.channel
            if points_to[op.pointer] <= set(settled) and _needs_no_memory(producer, op, acquire)
        )
        if fills:
            yield _Lap(acquire, loops, fills)


def _needs_no_memory(producer: Region, fill: Op, acquire: Op) -> bool:
    """Whether arithmetic alone leads to `fill`, and to the loops and branches around it."""
    needed = live_ops(producer, lambda op: op is fill) & set(producer.walk()) - {fill, acquire}
    # A loop that is cut short must not be one whose results it needs.
    return not any(op.effects() or isinstance(op, ops.Loop | ops.Result) for op in needed)


def _rehearsal(producer: Region, lap: _Lap) -> tuple[Op, ...]:
    into = Rewriter()
    with into.region() as whole:
        (b := _Rehearsal(into, lap)).inline(producer)
    return keep_only(whole.finish(), set(b.all(lap.fills)).__contains__).ops


def _iteration(b: Rewriter, loop: ops.For) -> Value:
    """Its number, from 0."""
    index, start, step = (b.cast(b[x], I64) for x in (loop.body.params[0], loop.start, loop.step))
    return b.binary("div", b.binary("sub", index, start), step)


class _Rehearsal(Duplicator):
    """The producer, with its loops cut down to one lap."""

    def __init__(self, into: Rewriter, lap: _Lap) -> None:
        super().__init__(into)
        self.lap = lap

    def visit(self, op: Op) -> Replacement:
        loops = self.lap.loops
        if op is self.lap.acquire:
            return self.cast(_iteration(self, loops[-1]), I32) if loops else self.const(0, I32)
        if not (isinstance(op, ops.For) and op in loops):
            return self.copy(op)
        start, stop, step = (self.cast(self[x], I64) for x in (op.start, op.stop, op.step))
        trips = self.lap.slots if op is loops[-1] else 1
        end = self.binary("add", start, self.binary("mul", step, trips))
        is_rising = self.compare("gt", step, 0)
        end = self.select(is_rising, self.binary("min", end, stop), self.binary("max", end, stop))
        stop = self.cast(end, op.stop.number)
        return self.emit(self.remake(op).clone(stop=stop))


class _Remainder(Rewriter):
    """The producer, less the fills that have been made, and the waits for their slots."""

    def __init__(self, laps: Collection[_Lap]) -> None:
        super().__init__()
        self.laps: dict[Op, _Lap] = {op: lap for lap in laps for op in (lap.acquire, *lap.fills)}

    def visit(self, op: Op) -> Replacement:
        if op not in self.laps:
            return self.copy(op)
        lap, is_later = self.laps[op], self.const(False, BOOL)
        for loop in lap.loops:
            trips = lap.slots if loop is lap.loops[-1] else 1
            is_later = self.binary("or", is_later, _is_past(self, loop, trips))
        if op is lap.acquire:
            return self.emit(self.remake(op).clone(must_wait=is_later))
        with self.region() as then:
            self.copy(op)
        return self.emit(ops.If(is_later, then.finish(), Region((), ())))


def _is_past(b: Rewriter, loop: ops.For, trips: int) -> Value:
    """Whether `loop` has already made so many. Unlike `_iteration`, it needs no division."""
    index, start, step = (b.cast(b[x], I64) for x in (loop.body.params[0], loop.start, loop.step))
    gone, each = (b.emit(ops.Unary("abs", x)) for x in (b.binary("sub", index, start), step))
    return b.compare("ge", gone, b.binary("mul", each, trips))
