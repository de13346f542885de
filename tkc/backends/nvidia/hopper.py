"""The ops of Hopper: loads and stores by TMA."""

from __future__ import annotations

from dataclasses import field

from tkc.backends.nvidia import boxes
from tkc.backends.nvidia.atoms import Wgmma
from tkc.backends.nvidia.boxes import Box
from tkc.ir.channels import FillSlot
from tkc.ir.core import Op, define
from tkc.ir.ops import Dot, Eviction, Tile
from tkc.ir.transfers import StoreAsync, shared_layout
from tkc.ir.types import Type
from tkc.layout import bits
from tkc.layout.distributed import Layout, Threads


@define
class LoadTile(FillSlot):
    """Fill `view` by TMA. `mask` is the tile's own bounds.

    A tile whose map `roves` is as `window_tile` makes it. `cluster` programs load this same tile
    here, and each fetches a part for all of them.
    """

    roves: bool = False
    eviction: Eviction = ""
    cluster: int = 1

    def infer(self) -> Type:
        self.check(isinstance(self.pointer, Tile), "it loads a tile")
        return super().infer()

    def box(self, programs: int = 1) -> Box | None:
        """What one instruction moves, if so many `programs` can share the tile."""
        layout = shared_layout(self.view)
        whole = boxes.load_box(layout.shape, layout.major_axis, layout.size)
        return whole and boxes.share_of(whole, programs)


@define
class StoreTile(StoreAsync):
    """Start to store a tile by TMA. Each warp sends its own boxes, through its part of `scratch`.

    `value` lies in the layout `held`, and the tile is contiguous along `axis`.
    """

    held: Layout = field(kw_only=True)
    axis: int = field(kw_only=True)
    roves: bool = False
    eviction: Eviction = ""

    def infer(self) -> Type:
        self.check(isinstance(self.pointer, Tile), "it stores a tile")
        return super().infer()

    @property
    def box(self) -> Box:
        box = boxes.store_box(self.held, self.axis, self.value.element.size)
        assert box
        return box

    def value_layout(self, threads: Threads) -> Layout:
        return self.held

    def scratch_slots(self, budget: int) -> tuple[int, int]:
        each = self.box.bytes << len(self.held.warp)  # one box for each warp
        whole = bits.volume(self.value.shape) * self.value.element.size
        return each, max(min(budget, whole) // each, 1)


def is_wgmma(op: Op) -> bool:
    return isinstance(op, Dot) and isinstance(op.atom, Wgmma)
