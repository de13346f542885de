"""The ops of Hopper: loads and stores by TMA."""

from __future__ import annotations

from math import prod

from tkc.backends.nvidia.atoms import Wgmma
from tkc.backends.nvidia.tensor_maps import store_box
from tkc.ir.channels import FillSlot
from tkc.ir.core import Op, define
from tkc.ir.ops import Dot, Tile
from tkc.ir.transfers import StoreAsync
from tkc.ir.types import Type
from tkc.layout import bits
from tkc.layout.distributed import Layout, Threads


@define
class LoadTile(FillSlot):
    """Fill `view` by TMA. `mask` is the tile's own bounds.

    `cluster` programs load this same tile here, and each fetches a part for all of them.
    """

    cluster: int = 1

    def infer(self) -> Type:
        self.check(isinstance(self.pointer, Tile), "it loads a tile")
        return super().infer()


@define
class StoreTile(StoreAsync):
    """Start to store a tile by TMA. Each warp sends its own rows, through its part of `scratch`."""

    def infer(self) -> Type:
        self.check(isinstance(self.pointer, Tile), "it stores a tile")
        return super().infer()

    def value_layout(self, threads: Threads) -> Layout:
        return Wgmma().result_layout(self.value.shape, threads)

    def scratch_slots(self, budget: int) -> tuple[int, int]:
        assert isinstance(self.pointer, Tile) and self.layout
        size, warp = self.value.element.size, self.layout.warp
        boxes = prod(store_box(self.pointer, size, warp)) * size << len(warp)  # one for each warp
        return boxes, max(min(budget, bits.volume(self.value.shape) * size) // boxes, 1)


def is_wgmma(op: Op) -> bool:
    return isinstance(op, Dot) and isinstance(op.atom, Wgmma)
