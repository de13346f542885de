"""Let the programs of a cluster share the tiles that they all load.

With `options(cluster=2)`, programs `2c` and `2c + 1` along the first axis run side by side. A tile
whose place depends on `program_id(0)` only through `program_id(0) // 2` is the same for both. Each
then fetches half of it, and TMA writes that half to both, which halves those reads from L2.

The two now fill each other's slots, so their producers must take the same path through the kernel,
and a slot is free only when the consumers of both have released it. So neither may wait for the
other in any other way, as by polling a flag.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.clusters import Agreement
from tkc.backends.nvidia import hopper
from tkc.ir import channels
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.deadlock import Deadlock, prove_no_deadlock
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Rewriter, rewrite
from tkc.layout.distributed import Threads


def multicast(kernel: Kernel, cluster: int, threads: Threads) -> Kernel:
    roles = next((op for op in kernel.body.ops if isinstance(op, channels.Roles)), None)
    if cluster == 1 or roles is None:
        return kernel
    agreement, everything = Agreement(kernel, cluster), list(roles.producer.walk())
    if not all(map(agreement.on_path, everything)):
        return kernel
    loads = [
        op
        for op in everything
        if isinstance(op, hopper.LoadTile)
        if agreement.on(op.pointer, op.when) and op.box(cluster)
        if not channels.is_producers_own(op.channel)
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
