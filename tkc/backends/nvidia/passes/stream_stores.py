"""Let a store by TMA read the slots that its value comes from a box at a time.

An epilogue that adds a residual would hold all of that beside the accumulators, and only then begin
to store. Instead, each box is read, worked out and sent in turn. That needs few registers, and the
arithmetic of one box overlaps the sending of the last:

    r = read(slot); release(slot)           r = read(slot), deferred
    store(acc + r)                          store(acc + r); release(slot)

This runs after barriers are placed, and leaves them as they are. So it takes only buffers whose
bytes are no other's, and which their channels' barriers alone keep in order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tkc.analysis.demands import POINTWISE
from tkc.backends.nvidia import hopper
from tkc.ir import channels, ops, tensor_memory, transfers
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter, Users, rewrite, users

# What a read may pass: none of these writes shared memory, or waits for other programs.
_PASSABLE = (
    *POINTWISE,
    ops.Const,
    ops.Barrier,
    transfers.Alloc,
    transfers.View,
    transfers.ReadShared,
    transfers.WaitStores,
    transfers.ProxyFence,
    channels.Await,
    channels.Release,
    tensor_memory.ReadTensor,
)


def stream_stores(kernel: Kernel) -> Kernel:
    roles = next((op for op in kernel.body.ops if isinstance(op, channels.Roles)), None)
    deferred: set[Op] = set()
    after = defaultdict[Op, list[Op]](list)  # each store's fences and releases
    for region in roles.consumer.nested() if roles else ():
        for position, store in enumerate(region.ops):
            if isinstance(store, hopper.StoreTile):
                run = _run_before(region.ops, position)
                if reads := _streamable(kernel, run, store):
                    deferred.update(reads)
                    after[store] += filter(_ends_reads, run[run.index(reads[0]) :])
    moved = {op for each in after.values() for op in each}

    def stream(b: Rewriter, op: Op) -> Replacement | None:
        if op in deferred:
            return b.emit(op.clone(b.__getitem__, is_deferred=True))
        if op in moved:
            return ()
        if op not in after:
            return None
        new = b.copy(op)
        b.emit(transfers.ProxyFence("shared"))
        for release in after[op]:
            if isinstance(release, channels.Release):
                b.copy(release)
        return new

    return rewrite(kernel, stream) if deferred else kernel


def _run_before(everything: Sequence[Op], position: int) -> Sequence[Op]:
    """The ops just before `position`, whose reads and releases could all wait until there."""
    awaited: set[Value] = set()
    for start in reversed(range(position)):
        op = everything[start]
        is_needed_at_once = isinstance(op, channels.Release) and op.channel in awaited
        if is_needed_at_once or not isinstance(op, _PASSABLE):
            return everything[start + 1 : position]
        if isinstance(op, channels.Await):
            awaited.add(op.channel)
    return everything[:position]


def _streamable(kernel: Kernel, run: Sequence[Op], store: hopper.StoreTile) -> list[Op]:
    reads = [op for op in run if isinstance(op, transfers.ReadShared) and op.shape]
    if not reads:
        return []
    using, buffers = users(kernel.body), transfers.allocations(kernel)
    return [
        read
        for read in reads
        if _is_private_slot(read.view, buffers)
        if _feeds_only(read, run, store, using)
    ]


def _is_private_slot(view: Value, buffers: Sequence[transfers.Alloc]) -> bool:
    """Whether nothing writes it until its `Release`."""
    assert isinstance(view, transfers.View)
    own = transfers.allocation(view)
    is_shared = any(other is not own and other.overlaps(own) for other in buffers)
    return isinstance(view.slot, channels.Await) and not is_shared


def _feeds_only(read: Op, run: Sequence[Op], store: hopper.StoreTile, using: Users) -> bool:
    """Whether all that comes of `read` is blocks of `run`, and in the end the value of `store`."""
    reached = [read]
    for op in run:
        if isinstance(op, POINTWISE) and op.shape and any(x in reached for x in op.operands):
            reached.append(op)
    return all(user is store or user in reached for op in reached for user in using[op])


def _ends_reads(op: Op) -> bool:
    is_fence = isinstance(op, transfers.ProxyFence) and op.space == "shared"
    return is_fence or isinstance(op, channels.Release)
