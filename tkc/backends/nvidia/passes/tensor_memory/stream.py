"""Defer the reads of tensor memory that can go a part at a time, and release each slot of sums.

A tile's sums may be more than the registers hold. If all that comes of them goes to one op that
works in parts, as a store by TMA does, each part is read only when its turn comes:

    x = read(sums)                      x = read(sums), deferred
    store(f(x))                 ->      store(f(x));  end the read;  release(sums)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tkc.analysis.demands import POINTWISE, is_block
from tkc.ir import channels, ops, transfers
from tkc.ir import tensor_memory as tensor
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Rewriter, Users, rewrite, users


def stream_reads(kernel: Kernel) -> Kernel:
    using = users(kernel.body)
    deferred: set[Op] = set()
    after = defaultdict[Op, list[Op]](list)
    for region in kernel.body.nested():
        for position, op in enumerate(region.ops):
            if not isinstance(op, tensor.ReadTensor):
                continue
            if sink := _sink(op, region.ops[position + 1 :], using):
                deferred.add(op)
                after[sink].append(tensor.EndRead(op.buffer, op.slot, span=op.span))
        for slot in filter(_awaits_sums, region.ops):
            *_, last = (op for op in region.ops if _uses(op, slot, after.get(op, ())))
            after[last].append(channels.Release(slot.operands[0], slot, span=slot.span))

    def stream(b: Rewriter, op: Op) -> Value | None:
        if op in deferred:
            return b.emit(op.clone(b.__getitem__, is_deferred=True))
        if op not in after:
            return None
        b.mapping[op] = new = b.copy(op)
        for each in after[op]:
            b.copy(each)
        return new

    return rewrite(kernel, stream)


def _awaits_sums(op: Op) -> bool:
    match op:
        case channels.Await(channels.Channel(issuer="fills")):
            return True
    return False


def _uses(op: Op, slot: Value, added: Sequence[Op]) -> bool:
    inner = (x for region in op.regions for x in region.walk())
    return op is slot or any(slot in each.operands for each in (op, *inner, *added))


def _sink(read: tensor.ReadTensor, following: Sequence[Op], using: Users) -> Op | None:
    """The one op that all of `read` flows into, if nothing on the way could change its buffer."""
    reached: list[Op] = [read]
    for op in following:
        takes = any(x in reached for x in op.operands)
        if takes and isinstance(op, POINTWISE) and is_block(op):
            reached.append(op)
        elif takes:
            is_only = all(user is op or user in reached for x in reached for user in using[x])
            return op if is_only and _works_in_parts(op, read, reached) else None
        elif any(_may_write(x, read) for x in (op, *(x for r in op.regions for x in r.walk()))):
            return None
    return None


def _may_write(op: Op, read: tensor.ReadTensor) -> bool:
    ((own, _),) = tensor.touches(read)
    return any(writes and buffer.overlaps(own) for buffer, writes in tensor.touches(op))


def _works_in_parts(op: Op, read: tensor.ReadTensor, reached: Sequence[Op]) -> bool:
    if isinstance(op, tensor.WriteTensor) and _may_write(op, read):
        # Each element must go back to where it came from.
        return op.buffer is read.buffer and all(isinstance(x, ops.Elementwise) for x in reached[1:])
    return isinstance(op, tensor.WriteTensor | transfers.StoreAsync)
