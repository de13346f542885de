"""Let a kernel start while the launch before it still runs.

It sets up its barriers and roles, and then waits for that launch before it touches global memory.
Meanwhile it has the cache fetch the first of its *settled* data, which no launch of the op writes.
That keeps the memory busy between the two. A prefetch changes no result, so it is right even if the
caller has passed arrays that overlap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from tkc.analysis.points_to import PointsTo
from tkc.ir import channels, ops
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.launches import AdmitSuccessor, AwaitPredecessor
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter
from tkc.ir.target import Overlap
from tkc.ir.types import I32
from tkc.passes.canonical.dead_code import keep_only, live_ops


def overlap_launches(scheduled: Kernel, prefetching: tuple[Op, ...]) -> Kernel:
    before = (*prefetching, AdmitSuccessor(), AwaitPredecessor())

    def in_roles(op: Op) -> Op:
        if not isinstance(op, channels.Roles):
            return op
        producer = _waiting(op.producer, AwaitPredecessor())
        return op.clone(producer=producer, consumer=_waiting(op.consumer, *before))

    body = scheduled.body
    if any(isinstance(op, channels.Roles) for op in body.ops):
        return replace(scheduled, body=replace(body, ops=tuple(map(in_roles, body.ops))))
    return replace(scheduled, body=_waiting(body, *before))


def _waiting(region: Region, *inserted: Op) -> Region:
    """With `inserted` before whatever could first touch global memory.

    A kernel that touches none must still wait, since its successor waits only for it.
    """
    first = next((n for n, op in enumerate(region.ops) if _may_touch_memory(op)), len(region.ops))
    return replace(region, ops=(*region.ops[:first], *inserted, *region.ops[first:]))


def _may_touch_memory(op: Op) -> bool:
    return bool(op.region_fields) or isinstance(op, ops.Access | ops.InlineAsm | ops.Print)


def prefetches(kernel: Kernel, settled: Collection[str], limits: Overlap) -> tuple[Op, ...]:
    """The kernel, cut down to the first of the loads whose addresses need no memory.

    `settled` names some of its pointers.
    """
    points_to, loops = PointsTo(kernel), dict[ops.Load, ops.For | None]()
    for load in (op for op in kernel.body.walk() if isinstance(op, ops.Load)):
        if points_to[load.pointer] <= set(settled) and _is_known_at_launch(kernel.body, load):
            loops[load] = _innermost(kernel.body, load)
    if not loops:
        return ()
    b = Rewriter()
    with b.region() as shortened:
        _Shortener(b, loops, _allowance(b, limits)).inline(kernel.body)
    return keep_only(shortened.finish(), lambda op: isinstance(op, ops.Prefetch)).ops


def _is_known_at_launch(body: Region, load: ops.Load) -> bool:
    """Whether index arithmetic alone leads to it."""
    needed = live_ops(body, lambda op: op is load) - {load}
    return not any(
        op.effects() or isinstance(op, ops.Loop | ops.Meeting | ops.Dot) for op in needed
    )


def _innermost(body: Region, load: ops.Load) -> ops.For | None:
    around = (op for op in body.walk() if isinstance(op, ops.For) and load in op.body.walk())
    return [None, *around][-1]


def _allowance(b: Rewriter, limits: Overlap) -> Value:
    """The bytes that this program may prefetch. One that starts in a later wave has no need."""
    number, programs = b.const(0, I32), b.const(1, I32)
    for axis in reversed(range(3)):
        extent = b.emit(ops.NumPrograms(axis))
        number = b.binary("add", b.binary("mul", number, extent), b.emit(ops.ProgramId(axis)))
        programs = b.binary("mul", programs, b.binary("min", extent, limits.first_wave))
    sharing = b.binary("min", programs, limits.first_wave)
    share = b.binary("div", b.const(limits.prefetched_bytes, I32), sharing)
    return b.select(b.compare("lt", number, limits.first_wave), share, b.const(0, I32))


class _Shortener(Duplicator):
    """Prefetches in place of `loads`, and stops each loop when the allowance is spent."""

    def __init__(
        self, into: Rewriter, loads: Mapping[ops.Load, ops.For | None], allowance: Value
    ) -> None:
        super().__init__(into)
        self.loads, self.allowance = loads, allowance
        self.trip_bytes = Counter[Op | None]()
        for load, loop in loads.items():
            self.trip_bytes[loop] += load.block.numel * load.element.size

    def visit(self, op: Op) -> Replacement:
        if isinstance(op, ops.Prefetch):  # the author's own stays where it is
            return op
        if isinstance(op, ops.Load) and op in self.loads:
            self.emit(ops.Prefetch(self[op.pointer], self[op.mask]))
        if not isinstance(op, ops.For):
            return self.copy(op)
        start, stop, step = self.all((op.start, op.stop, op.step))
        if size := self.trip_bytes[op]:
            trips = self.binary("div", self.allowance, size)
        else:
            trips = self.binary("min", self.allowance, 1)
        end = self.binary("add", start, self.binary("mul", self.cast(trips, start.number), step))
        rising = self.compare("gt", step, 0)
        end = self.select(rising, self.binary("min", end, stop), self.binary("max", end, stop))
        return self.emit(self.remake(op).clone(stop=end, runs=False))
