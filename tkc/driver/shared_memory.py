"""What an entry keeps in shared memory, in words: for `explain`, and for when it does not fit."""

from __future__ import annotations

from math import prod

from tkc.ir import channels, mailbox, ops, relay, tensor_memory, transfers
from tkc.ir.core import Kernel, Op
from tkc.ir.target import KIB
from tkc.layout import bits
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record


@record
class Buffer:
    """Part of shared memory. Buffers that are never alive together may overlap."""

    offset: int
    bytes: int
    slots: int
    purpose: str
    span: SourceSpan | None


def buffers(kernel: Kernel) -> tuple[Buffer, ...]:
    # The first op to touch a buffer fills it, and so says what it is for.
    fillers = {x: op for op in reversed(list(kernel.body.walk())) for x in channels.buffers(op)}
    found = (
        Buffer(
            (alloc.offset or 0) + shift,
            alloc.bytes,
            alloc.slots,
            _purpose(alloc, filler),
            alloc.span,
        )
        for alloc in transfers.allocations(kernel)
        if (filler := fillers.get(alloc))
        for shift in {0, alloc.team_stride}
    )
    return tuple(sorted(found, key=lambda buffer: buffer.offset))


def _purpose(alloc: transfers.Alloc, filler: Op) -> str:
    match filler:
        case channels.Channel():
            return "a channel's barriers"
        case tensor_memory.TensorMemory():
            return "the barriers and the address of tensor memory"
        case relay.Relay():
            return "a scalar on its way to the loading warps"
        case mailbox.Mailbox():
            return "the barriers of the cluster's exchanges"
        case mailbox.Send():
            return f"{alloc.slots} blocks of {alloc.held}{list(alloc.shape)} from the cluster"
        case transfers.Convert():
            return "a layout conversion"
        case ops.Reduce() | ops.Scan():
            return "the warps' partial results"
        case ops.Sort():
            return "a sort's trips between warps"
        case transfers.StoreAsync():
            return "scratch for an asynchronous store"
    block = f"{alloc.held}{list(alloc.shape)}"
    if padded := padding(alloc):
        block += f", {padded}"
    return f"{alloc.slots} stages of {block}" if alloc.slots > 1 else f"a block of {block}"


def padding(alloc: transfers.Alloc) -> str | None:
    if alloc.slot_bytes <= prod(alloc.shape) * alloc.held.size:
        return None
    size = f"{alloc.slot_bytes} bytes" if alloc.trimmed else list(map(bits.padded, alloc.shape))
    return f"padded to {size}"


def account(kernel: Kernel) -> list[Note]:
    """The large buffers that lie one on another, and so make up the total."""
    stacked, top = [], transfers.shared_bytes(kernel)
    everything = buffers(kernel)
    while below := [each for each in everything if each.offset + each.bytes <= top]:
        stacked.append(max(below, key=lambda each: (each.offset + each.bytes, each.bytes)))
        top = stacked[-1].offset
    large = sorted((x for x in stacked if x.bytes >= KIB), key=lambda each: -each.bytes)
    return [Note(f"{each.bytes} bytes are for {each.purpose}", each.span) for each in large]
