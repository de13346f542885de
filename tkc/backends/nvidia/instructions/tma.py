"""Tile loads and stores by TMA. One thread names a box, and the hardware moves and clips it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tkc.backends.nvidia import hopper, tensor_maps
from tkc.backends.nvidia.hardware import LANE_BITS
from tkc.backends.nvidia.instructions import ptx, roles
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import ops, transfers
from tkc.layout import bits, shared
from tkc.layout.matrices import at
from tkc.lower import shared_memory
from tkc.lower.llvm import TRUE, Scalar, integer


def _corner(t: PtxThread, tile: ops.Tile, within: Sequence[Scalar]) -> list[Scalar]:
    """The tensor's coordinates of a point in the tile, innermost first."""
    steps = iter(within)
    starts = zip(map(t.scalar, tile.starts), tile.sizes, strict=True)
    return [t.b.binary("add", start, next(steps) if size else 0) for start, size in starts][::-1]


def load_tile(t: PtxThread, op: hopper.LoadTile) -> None:
    t.needs_sm90a = True
    t.once(partial(_load_tile, t, op))


def _load_tile(t: PtxThread, op: hopper.LoadTile) -> None:
    b, tile, view = t.b, op.pointer, op.view
    assert isinstance(tile, ops.Tile) and isinstance(view, transfers.View)
    size = view.element.size
    rows, columns = box = tensor_maps.load_box(tile, size, op.cluster)
    described = t.tensor_map(tensor_maps.tensor_map(tile, box))
    full = roles.barrier(t, op.channel, t.scalar(view.slot), full=True)
    when = TRUE if op.when is None else t.scalar(op.when)
    slabs = range(0, tile.shape[1], columns)
    # A box counts whole, however much of it lies outside the tensor.
    expected = b.select(when, integer(len(slabs) * tile.shape[0] * columns * size), integer(0))
    ptx.emit(b, "mbarrier.arrive.expect_tx.shared::cta.b64", "_", full, expected)

    opcode = f"cp.async.bulk.tensor.{len(tile.sizes)}d.shared::cluster.global"
    opcode += ".mbarrier::complete_tx::bytes"
    receivers, row = [], integer(0)
    if op.cluster > 1:
        opcode += ".multicast::cluster"
        receivers = [integer((1 << op.cluster) - 1, "i16")]
        row = b.binary("mul", ptx.special(b, "cluster.ctarank"), rows)
    share = b.binary("add", shared_memory.address_of(t, view), b.binary("mul", row, columns * size))
    for column in slabs:
        into = ptx.Address(b.binary("add", share, transfers.shared_layout(view).offset(column)))
        source = ptx.Address(described, _corner(t, tile, [row, integer(column)]))
        ptx.emit(b, opcode, into, source, full, *receivers, when=when)


def store_tile(t: PtxThread, op: hopper.StoreTile) -> None:
    """Each warp writes one box at a time, in the next of its own buffers, and sends it."""
    b, tile, layout, size = t.b, op.pointer, t.layout(op), op.value.element.size
    assert isinstance(tile, ops.Tile) and op.scratch
    t.needs_sm90a = True
    box = tensor_maps.store_box(tile, size, layout.warp)
    described = t.tensor_map(tensor_maps.tensor_map(tile, box))
    boxed = shared.slabs(box, size, 1)
    buffers = transfers.allocation(op.scratch).bytes // (t.num_warps * boxed.bytes)
    projection = bits.projection(tile.shape, box)
    shared_layout = shared.SharedLayout(tile.shape, size, tuple(map(boxed.offset, projection)))
    inside = at(tile.shape, box[0] - 1, box[1] - 1)

    own = b.binary("mul", t.warp(), buffers * boxed.bytes)
    first_buffer = b.binary("add", shared_memory.address_of(t, op.scratch), own)
    by_warp = (0,) * LANE_BITS + layout.warp
    origin = [t.linear([bits.coordinate(tile.shape, axis, x) for x in by_warp]) for axis in (0, 1)]
    block, sender = t.registers(op.value, layout), b.compare("eq", t.lane(), 0)
    for turn, first in enumerate(dict.fromkeys(register & ~inside for register in block)):
        buffer = b.binary("add", first_buffer, turn % buffers * boxed.bytes)
        if turn >= buffers:
            ptx.emit(b, "cp.async.bulk.wait_group.read", buffers - 1)
        t.isa.warp_barrier()
        part = {register: value for register, value in block.items() if register & ~inside == first}
        shared_memory.write(t, buffer, shared_layout, layout, part)
        ptx.emit(b, "fence.proxy.async.shared::cta")
        t.isa.warp_barrier()
        within = [
            b.binary("add", x, bits.coordinate(tile.shape, i, first)) for i, x in enumerate(origin)
        ]
        corner = _corner(t, tile, within)
        when = b.all(sender, t.is_element(layout, first), *(b.compare("sge", x, 0) for x in corner))
        opcode = f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group"
        ptx.emit(b, opcode, ptx.Address(described, corner), ptx.Address(buffer), when=when)
        ptx.emit(b, "cp.async.bulk.commit_group")


def wait_stores(t: PtxThread, op: transfers.WaitStores) -> None:
    """Each store commits at least one group, so a count of stores errs on the safe side."""
    ptx.emit(t.b, f"cp.async.bulk.wait_group{'' if op.written else '.read'}", op.pending)
