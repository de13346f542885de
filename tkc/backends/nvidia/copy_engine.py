"""Hopper's copy engine, the tensor memory accelerator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.points_to import UNKNOWN, PointsTo
from tkc.analysis.steps import wishes
from tkc.analysis.vectorization import BulkAccess
from tkc.analysis.windows import Window, pieces, window_of
from tkc.backends.nvidia import boxes, hopper, tensor_maps
from tkc.backends.nvidia.tensor_maps import Source, Writing
from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.copy_engine import CopyEngine
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.transfers import shared_layout
from tkc.ir.types import Pointer
from tkc.layout.distributed import Layout
from tkc.layout.parts import Part
from tkc.layout.shared import SharedLayout
from tkc.passes.select.window_tiles import window_tile
from tkc.support.records import record


@record
class Tma(CopyEngine):
    # A roving map counts on what the manual does not promise, and only Hopper was seen to do.
    roves: bool = True
    multicasts: bool = True

    def source_of(self, access: ops.Load | Writing) -> Source | Remark:
        source = tensor_maps.source_of(access)
        if isinstance(source, Window) and not self.roves:
            return Remark(access.span, "on this GPU, TMA takes only tiles of tensor parameters")
        return source

    def could_load(self, load: ops.Load) -> bool:
        return all(_could_load(piece, self.source_of(piece)) for _, piece in pieces(load))

    def shared_layout(self, load: ops.Load, known: AxisAnalysis) -> SharedLayout | Remark:
        return load_layout(self, load, known)

    def fill(
        self, b: Builder, load: ops.Load, channel: Value, view: Value, when: Value | None
    ) -> None:
        with b.at(load.span):
            for part, piece in pieces(load):
                into = view if piece is load else b.emit(view.clone(part=part))
                tile, mask, roves = as_tile(b, piece, shared_layout(view).major_axis)
                b.emit(hopper.LoadTile(channel, into, tile, mask, when, roves, load.eviction))


def _could_load(load: ops.Load, source: Source | Remark) -> bool:
    if isinstance(source, Remark):
        return False
    axes = (axis for axis, step in tensor_maps.steps_of(source).items() if step.times == 1)
    return any(boxes.load_box(load.shape, axis, load.element.size) for axis in axes)


def load_layout(tma: Tma, load: ops.Load, known: AxisAnalysis) -> SharedLayout | Remark:
    found: list[tuple[Part, boxes.Box]] = []
    for part, piece in pieces(load):
        source = tma.source_of(piece)
        box = source if isinstance(source, Remark) else load_box(piece, source, known)
        if isinstance(box, Remark):
            return box
        found.append((part, box))
    whole = found[0][1].layout(load.shape)
    if len(found) == 1 or all(box.fills(whole, part) for part, box in found):
        return whole
    return Remark(
        load.span, "TMA joins tiles only at multiples of 8 rows, or of 128 bytes of a row"
    )


def load_box(load: ops.Load, source: Source, known: AxisAnalysis) -> boxes.Box | Remark:
    axis = tensor_maps.contiguous_axis(load, source, known)
    if isinstance(axis, Remark):
        return axis
    if (box := boxes.load_box(load.shape, axis, load.element.size)) is None:
        rule = (
            "TMA takes tiles of 128 bytes or more, in rows of 16 bytes or more, "
            "and past 256 rows only multiples of 8"
        )
        return Remark(load.span, rule)
    return tensor_maps.flaw(load, source, axis, known) or box


def store_box(
    store: Writing, source: Source, layout: Layout, known: AxisAnalysis
) -> boxes.Box | Remark:
    axis = tensor_maps.contiguous_axis(store, source, known)
    if isinstance(axis, Remark):
        return axis
    if (box := boxes.store_box(layout, axis, store.value.element.size)) is None:
        return Remark(store.span, "each warp holds too narrow a part of the rows")
    flaw = tensor_maps.store_flaw(store, source, box, known)
    return flaw or tensor_maps.flaw(store, source, axis, known) or box


def as_tile(b: Builder, access: ops.Load | Writing, axis: int) -> tuple[Value, Value, bool]:
    """The pointer and the mask that TMA takes for `access`, and whether its map roves."""
    source = tensor_maps.source_of(access)
    # With a loop's first values put in, a window may look like a tensor that no guard has checked.
    if isinstance(source, tensor_maps.Tensor) and tensor_maps.is_encodable(access, source, axis):
        return access.pointer, access.mask, False
    window = source if isinstance(source, Window) else window_of(access)
    if isinstance(window, Remark):
        raise access.error(f"was given to TMA, but {window.rule}")
    tile = window_tile(b, window)
    return tile, b.emit(ops.InBounds(tile)), True


def requirements(
    tma: Tma, kernel: Kernel, loads: Iterable[ops.Load], stores: Mapping[Writing, Layout]
) -> dict[Op, BulkAccess]:
    """What a guard must secure for TMA to make these, the `stores` from their layouts."""
    made: dict[ops.Load | Writing, Sequence[ops.Load | Writing]] = {
        load: [piece for _, piece in pieces(load)] for load in loads
    }
    made.update((store, [store]) for store in stores)
    found = ((piece, tma.source_of(piece)) for each in made.values() for piece in each)
    sources = {piece: source for piece, source in found if not isinstance(source, Remark)}
    anchors = _anchors(kernel, [x for x, source in sources.items() if isinstance(source, Window)])

    def requirement(access: ops.Load | Writing) -> BulkAccess:
        def qualifies(known: AxisAnalysis) -> bool:
            if isinstance(access, ops.Load):
                return isinstance(load_layout(tma, access, known), SharedLayout)
            return isinstance(store_box(access, sources[access], stores[access], known), boxes.Box)

        own = [sources[piece] for piece in made[access]]
        limits = tensor_maps.limits(own)
        most = {argument: limit for argument, limit in limits.items() if limit is not None}
        provisos = [proviso for source in own for proviso in source.provisos]
        return BulkAccess((*limits, *anchors), most, qualifies, *wishes(provisos))

    return {x: requirement(x) for x in made if all(piece in sources for piece in made[x])}


def _anchors(kernel: Kernel, windows: Sequence[ops.Access]) -> list[Value]:
    """The pointer arguments of which one is to be the anchor. A guard keeps only one.

    They are those that the windows reach, since any other may well be null. What is only written
    comes second, since `plan` may be given no workspace.
    """
    if not windows:
        return []
    points_to, loads = PointsTo(kernel), [x for x in windows if isinstance(x, ops.Load)]
    roots = {root for access in loads or windows for root in points_to[access.pointer]}
    pointers = (x for x in kernel.arguments if isinstance(x.held, Pointer))
    return [x for x in pointers if x.name in roots or UNKNOWN in roots]
