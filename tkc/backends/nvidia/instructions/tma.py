"""Loads, stores and sums by TMA. One thread names a box, and the hardware moves and clips it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import product

from tkc.backends.nvidia import boxes, hopper, tensor_maps
from tkc.backends.nvidia.hardware import LANE_BITS
from tkc.backends.nvidia.instructions import ptx, roles
from tkc.backends.nvidia.instructions.thread import ANCHOR, PtxThread
from tkc.ir import ops, transfers
from tkc.ir.core import Region
from tkc.ir.types import Shape
from tkc.layout import bits, shared
from tkc.lower import shared_memory
from tkc.lower.llvm import TRUE, Scalar, integer
from tkc.lower.thread import Registers


class _Mapped:
    """A tile, as its tensor map sees it."""

    def __init__(
        self, t: PtxThread, op: hopper.LoadTile | hopper.StoreTile, box: boxes.Box
    ) -> None:
        tile = op.pointer
        assert isinstance(tile, ops.Tile)
        self.t, self.tile, self.map = t, tile, _map_of(t, op)
        if op.roves:
            t.roves = True
            self.axes = tensor_maps.roving_axes(tile, box.axis)
            self.starts, self.further = self._roving_corner(box.size)
        else:
            self.axes = tensor_maps.tensor_axes(tile, box.axis)
            self.starts, self.further = [t.scalar(start) for start in tile.starts], []
        self.policy = t.isa.cache_policy(op.eviction)
        self.hint = ".L2::cache_hint" if self.policy else ""
        self.rank = len(self.axes) + len(self.further)

    def _roving_corner(self, size: int) -> tuple[list[Scalar], list[Scalar]]:
        """Start so late along each axis that only its extent is left, and from there go back."""
        t, b, tile = self.t, self.t.b, self.tile
        distance = b.binary("sub", b.bitcast(t.scalar(tile.base), "i64"), ANCHOR)
        starts = []
        for length, extent, stride in zip(tile.sizes, tile.extents, tile.strides, strict=True):
            starts.append(start := b.binary("sub", integer(length), t.scalar(extent)))
            skipped = b.binary(
                "mul", b.resize(start, "i64"), b.binary("mul", t.scalar(stride), size)
            )
            distance = b.binary("sub", distance, skipped)
        fields = [
            b.binary("and", b.resize(b.binary("lshr", distance, shift), "i32"), (1 << width) - 1)
            for shift, width in tensor_maps.ADDRESS_FIELDS
        ]
        return starts, fields

    def at(self, within: Sequence[Scalar]) -> ptx.Address:
        """The operand for the box that starts at this point of the tile."""
        b, steps = self.t.b, iter(within)
        pairs = zip(self.starts, self.tile.sizes, strict=True)
        point = [b.binary("add", start, next(steps) if size else 0) for start, size in pairs]
        return ptx.Address(self.map, [*(point[axis] for axis in self.axes), *self.further])


def _map_of(t: PtxThread, op: hopper.LoadTile | hopper.StoreTile) -> Scalar:
    tile, box = op.pointer, op.box(op.cluster) if isinstance(op, hopper.LoadTile) else op.box
    assert isinstance(tile, ops.Tile) and box
    spec = (
        tensor_maps.roving_map(tile, box, t.known) if op.roves else tensor_maps.own_map(tile, box)
    )
    adds = isinstance(op, hopper.StoreTile) and op.adds
    return t.tensor_map(tensor_maps.for_sums(spec) if adds else spec)


def prefetch_maps(t: PtxThread, body: Region) -> None:
    """A map's first use would wait for memory. This hides that behind the program's set-up."""
    users = (op for op in body.walk() if isinstance(op, hopper.LoadTile | hopper.StoreTile))
    maps = list(dict.fromkeys(_map_of(t, op) for op in users))

    def prefetch() -> None:
        for each in maps:
            ptx.emit(t.b, "prefetch.tensormap", ptx.Address(each))

    if maps:
        t.b.branch(t.b.compare("eq", t.index, 0), prefetch)


def load_tile(t: PtxThread, op: hopper.LoadTile) -> None:
    t.needs_sm90a = True
    t.once(partial(_load_tile, t, op))


def _load_tile(t: PtxThread, op: hopper.LoadTile) -> None:
    b, view, box = t.b, op.view, op.box(op.cluster)
    assert isinstance(view, transfers.View) and box
    mapped, layout = _Mapped(t, op, box), transfers.shared_layout(view)
    full = roles.barrier(t, op.channel, t.scalar(view.slot), full=True)
    when = TRUE if op.when is None else t.scalar(op.when)
    corners = _corners(view.shape, box, op.cluster)
    # A box counts whole, however much of it lies outside the tensor.
    expected = b.select(when, integer(len(corners) * box.bytes * op.cluster), integer(0))
    ptx.emit(b, "mbarrier.arrive.expect_tx.shared::cta.b64", "_", full, expected)

    # Where there is no multicast, an address in the cluster would take a slow path.
    engine = t.isa.target.copy_engine
    space = "cluster" if engine and engine.multicasts else "cta"
    opcode = f"cp.async.bulk.tensor.{mapped.rank}d.shared::{space}.global"
    opcode += ".mbarrier::complete_tx::bytes"
    receivers, own = [], [integer(0)] * len(view.shape)
    share = shared_memory.address_of(t, view)
    if op.cluster > 1:
        opcode += ".multicast::cluster"
        receivers = [integer((1 << op.cluster) - 1, "i16")]
        rank, outer = ptx.special(b, "cluster.ctarank"), boxes.outermost(view.shape, box.axis)
        assert outer is not None
        own[outer] = b.binary("mul", rank, box.shape[outer])
        share = b.binary("add", share, b.binary("mul", rank, box.bytes))
    for corner in corners:
        within = [b.binary("add", *steps) for steps in zip(own, corner, strict=True)]
        offset = layout.placed(layout.offset(bits.position_of(view.shape, corner)))
        into, source = ptx.Address(b.binary("add", share, offset)), mapped.at(within)
        ptx.emit(b, opcode + mapped.hint, into, source, full, *receivers, *mapped.policy, when=when)


def _corners(block: Shape, box: boxes.Box, programs: int) -> list[Shape]:
    """Where each box starts. That many `programs` each load one, one below the other."""
    outer = boxes.outermost(block, box.axis)
    steps = (n * programs if axis == outer else n for axis, n in enumerate(box.shape))
    return list(product(*(range(0, n, step) for n, step in zip(block, steps, strict=True))))


def store_tile(t: PtxThread, op: hopper.StoreTile) -> None:
    """Each warp writes its boxes to its own buffers, in turn, and sends them."""
    b, shape, layout, box = t.b, op.value.shape, t.layout(op), op.box
    assert op.scratch
    t.needs_sm90a = True
    mapped, boxed = _Mapped(t, op, box), box.layout(box.shape)
    copy, operation = ("cp.reduce", ".add") if op.adds else ("cp", "")
    opcode = f"{copy}.async.bulk.tensor.{mapped.rank}d.global.shared::cta{operation}"
    opcode += f".bulk_group{mapped.hint}"
    buffers = transfers.allocation(op.scratch).bytes // (t.num_warps * box.bytes)
    offsets = tuple(map(boxed.offset, bits.projection(shape, box.shape)))
    shared_layout = shared.SharedLayout(shape, box.size, offsets)
    inside = bits.position_of(shape, (length - 1 for length in box.shape))

    own = b.binary("mul", b.binary("sub", t.warp(), t.first_warp), buffers * box.bytes)
    first_buffer = b.binary("add", shared_memory.address_of(t, op.scratch), own)
    by_warp, axes = (0,) * LANE_BITS + layout.warp, range(len(shape))
    origin = [t.linear([bits.coordinate(shape, axis, x) for x in by_warp]) for axis in axes]
    is_owner = t.is_owner(layout)
    # The hardware's swizzle suits 16 bytes from each row, and a dot's 32-bit results come in 32.
    in_box = bits.bits_of(inside & layout.register_mask)
    write = partial(shared_memory.write, t, first_buffer, shared_layout, layout, may_stagger=in_box)

    def contents(first: int) -> Registers:
        registers = [register for register in layout.registers if register & ~inside == first]
        return dict(zip(registers, t.fetch(op.value, layout, registers), strict=True))

    def send(first: int, offset: int) -> None:
        within = [
            b.binary("add", origin[axis], bits.coordinate(shape, axis, first)) for axis in axes
        ]
        target = mapped.at(within)
        inward = () if op.roves else (b.compare("sge", x, 0) for x in target.coordinates)
        when = b.all(is_owner, t.is_element(layout, first), *inward)
        buffer = ptx.Address(b.binary("add", first_buffer, offset))
        start = partial(ptx.emit, b, opcode, target, buffer, *mapped.policy, when=when)
        b.branch(t.elect(), start)

    firsts = dict.fromkeys(register & ~inside for register in layout.registers)
    turns = [(first, n % buffers * box.bytes) for n, first in enumerate(firsts)]
    # Each fence stalls the warp, so boxes that all have buffers share one.
    batches = [turns] if len(turns) <= buffers else [[turn] for turn in turns]
    for number, batch in enumerate(batches):
        parts = [(contents(first), offset) for first, offset in batch]  # while the last box leaves
        if number >= buffers:
            ptx.emit(b, "cp.async.bulk.wait_group.read", buffers - 1)
        t.isa.warp_barrier()
        for part, offset in parts:
            write(part, offset=offset)
        ptx.emit(b, "fence.proxy.async.shared::cta")
        t.isa.warp_barrier()
        for first, offset in batch:
            send(first, offset)
        ptx.emit(b, "cp.async.bulk.commit_group")


def wait_stores(t: PtxThread, op: transfers.WaitStores) -> None:
    """Each store commits at least one group, so a count of stores errs on the safe side."""
    ptx.emit(t.b, f"cp.async.bulk.wait_group{'' if op.written else '.read'}", op.pending)


def proxy_fence(t: PtxThread, space: str) -> None:
    """`ptxas` crashes on a loop in which no warp barrier parts this from a wait for `wgmma`s."""
    opcode = f"fence.proxy.async.{'shared::cta' if space == 'shared' else space}"
    if t.alone:
        ptx.emit(t.b, opcode)
        return
    t.isa.warp_barrier()
    ptx.emit(t.b, opcode)
    t.isa.warp_barrier()
