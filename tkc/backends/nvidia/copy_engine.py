"""Hopper's copy engine, the tensor memory accelerator."""

from __future__ import annotations

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.backends.nvidia import hopper, tensor_maps
from tkc.ir.builder import Builder
from tkc.ir.copy_engine import CopyEngine
from tkc.ir.core import Value
from tkc.ir.ops import Load
from tkc.ir.remarks import Remark
from tkc.layout import shared
from tkc.support.records import record


@record
class Tma(CopyEngine):
    def could_load(self, load: Load) -> bool:
        return tensor_maps.whole_tile(load) is not None

    def shared_layout(self, load: Load, known: AxisAnalysis) -> shared.SharedLayout | Remark:
        if not tensor_maps.can_load(load, known):
            return Remark(load.span, "it is not an aligned tile of a tensor argument")
        return shared.slabs(load.shape, load.element.size, 1)

    def fill(self, b: Builder, load: Load, channel: Value, view: Value, when: Value | None) -> None:
        b.emit(hopper.LoadTile(channel, view, load.pointer, load.mask, when, span=load.span))
