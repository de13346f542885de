"""Let the programs of a cluster share the tiles that they all load.

With `options(cluster=2)`, programs `2c` and `2c + 1` along the first axis run side by side. A tile
whose place depends on `program_id(0)` only through `program_id(0) // 2` is the same for both. Each
then fetches half of it, and TMA writes that half to both, which halves those reads from L2.

The two now fill each other's slots, so their producers must take the same path through the kernel,
and a slot is free only when the consumers of both have released it. So neither may wait for the
other in any other way, as by polling a flag.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tkc.backends.nvidia import hopper
from tkc.ir import channels, ops
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.deadlock import Deadlock, prove_no_deadlock
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Rewriter, rewrite
from tkc.layout.distributed import Threads


def multicast(kernel: Kernel, cluster: int, threads: Threads) -> Kernel:
    roles = next((op for op in kernel.body.ops if isinstance(op, channels.Roles)), None)
    if cluster == 1 or roles is None:
        return kernel
    differing, everything = _differing(roles.producer, cluster), list(roles.producer.walk())
    if any(not differing.isdisjoint(_conditions(op)) for op in everything):
        return kernel
    loads = [
        op
        for op in everything
        if isinstance(op, hopper.LoadTile)
        if differing.isdisjoint((op.pointer, op.when)) and op.box(cluster)
    ]
    shared = list(dict.fromkeys(load.channel for load in loads))

    def share(b: Rewriter, op: Op) -> Value | None:
        if op in loads or op in shared:
            return b.emit(op.clone(b.__getitem__, cluster=cluster))
        if op is not roles:
            return None
        # A program must not end while the other may still release its slots.
        own = (x for x in b.all(shared) if isinstance(x, channels.Channel))
        drain = (channels.Acquire(channel) for channel in own for _ in range(channel.slots))
        producer = Region((), (*b.rebuild(roles.producer).ops, *drain))
        return b.emit(
            op.clone(producer=producer, consumer=b.rebuild(roles.consumer), cluster=cluster)
        )

    if not loads:
        return kernel
    try:
        prove_no_deadlock(sharing := rewrite(kernel, share), threads)
    except Deadlock as cycle:
        rule = "one program of a cluster may be waiting for another, so they share no tiles"
        remark = Remark(loads[0].span, rule, cycle.op.span, "engine")
        return replace(kernel, remarks=(*kernel.remarks, remark))
    return sharing


def _conditions(op: Op) -> tuple[Value, ...]:
    match op:
        case ops.For(start, stop, step):
            return start, stop, step
        case ops.Loop(_, body):
            return body.results[:1]
        case ops.If(condition):
            return (condition,)
    return ()


def _differing(region: Region, cluster: int) -> set[Value]:
    """The values that may differ within a cluster, supposing that control flow does not."""
    differing: set[Value] = set()
    count = -1
    while count != len(differing):  # a loop may carry one back to an earlier op
        count = len(differing)
        for op in region.walk():
            differing.update(_spread(op, differing, cluster))
    return differing


def _spread(op: Op, differing: set[Value], cluster: int) -> Iterable[Value]:
    """The values that `op` defines and that may differ, given that those in `differing` do."""
    sources: Iterable[Value]
    match op:
        case ops.ProgramId(0) | ops.InlineAsm():
            return (op,)
        case ops.Binary("div", ops.ProgramId(0), ops.Const(int(n))) if n % cluster == 0:
            return ()
        case ops.For() | ops.Loop():
            paths = zip(op.carried, op.init, op.following, strict=True)
            return [x for x, first, later in paths if first in differing or later in differing]
        case ops.Result(ops.For() | ops.Loop() as loop, index):
            sources = (loop.carried[index],)
        case ops.Result(ops.If(_, then, otherwise), index):
            sources = then.results[index], otherwise.results[index]
        case _:
            sources = op.operands
    return () if differing.isdisjoint(sources) else (op,)
