"""The shape of a launch, and the special registers that describe it.

The threads of a cluster are numbered CTA after CTA, each CTA padded to whole warps, or to whole
warpgroups if there are several.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tkc.simulator.datatypes import WARP, WARPGROUP, Array, Indices, Mask

Dim3 = tuple[int, int, int]


def _coordinates(index: Array, extents: Dim3) -> tuple[Array, Array, Array]:
    return index % extents[0], index // extents[0] % extents[1], index // (extents[0] * extents[1])


class Geometry:
    def __init__(self, grid: Dim3, block: Dim3, cluster: Dim3) -> None:
        self.grid, self.block, self.cluster = grid, block, cluster
        self.ctas = math.prod(cluster)  # in a cluster
        unit = WARP if self.ctas == 1 else WARPGROUP
        self.cta_width = -(-math.prod(block) // unit) * unit
        self.width = self.ctas * self.cta_width
        # For each thread, the place of its CTA in the cluster, and its own in the CTA.
        self.ranks, self._places = np.divmod(np.arange(self.width), self.cta_width)
        self.present: Mask = self._places < math.prod(block)  # the other lanes are padding

    def by_cta(self, threads: Indices) -> list[tuple[int, Indices]]:
        """The rank of each CTA that has any of `threads`, with those that it has."""
        if self.ctas == 1:
            return [(0, threads)]
        ranks = self.ranks[threads]
        return [(rank, threads[ranks == rank]) for rank in np.unique(ranks).tolist()]

    def clusters(self) -> Iterator[Dim3]:
        across, down, deep = (g // c for g, c in zip(self.grid, self.cluster, strict=True))
        return ((x, y, z) for z in range(deep) for y in range(down) for x in range(across))

    def special_register(self, name: str, cluster_id: Dim3) -> Array:
        family, _, axis_name = name.partition(".")
        axis = "xyz".index(axis_name)
        if family == "%clusterid":
            return np.full(self.width, cluster_id[axis], np.uint32)
        if family == "%ctaid":
            first = cluster_id[axis] * self.cluster[axis]
            return self._fixed_registers[f"%cluster_ctaid.{axis_name}"] + first
        return self._fixed_registers[name]

    def describe(self, thread: int, cluster_id: Dim3) -> str:
        names = (f"{family}.{axis}" for family in ("%ctaid", "%tid") for axis in "xyz")
        ids = tuple(int(self.special_register(name, cluster_id)[thread]) for name in names)
        return f"CTA {ids[:3]}, thread {ids[3:]}"

    @cached_property
    def _fixed_registers(self) -> dict[str, Array]:
        """Those that are the same in every cluster."""
        thread = self._places
        bit = 1 << thread % WARP
        values: dict[str, Array | int] = {
            "%laneid": thread % WARP,
            "%warpid": thread // WARP,
            "%smid": 0,
            "%nsmid": 1,
            "%cluster_ctarank": self.ranks,
            "%cluster_nctarank": self.ctas,
            "%lanemask_eq": bit,
            "%lanemask_lt": bit - 1,
            "%lanemask_le": 2 * bit - 1,
            "%lanemask_ge": -bit,
            "%lanemask_gt": -2 * bit,
        }
        for i, axis in enumerate("xyz"):
            values[f"%tid.{axis}"] = _coordinates(thread, self.block)[i]
            values[f"%ntid.{axis}"] = self.block[i]
            values[f"%nctaid.{axis}"] = self.grid[i]
            values[f"%cluster_ctaid.{axis}"] = _coordinates(self.ranks, self.cluster)[i]
            values[f"%cluster_nctaid.{axis}"] = self.cluster[i]
            values[f"%nclusterid.{axis}"] = self.grid[i] // self.cluster[i]
        return {name: np.full(self.width, v).astype(np.uint32) for name, v in values.items()}


SPECIAL_REGISTERS = frozenset(Geometry((1, 1, 1), (1, 1, 1), (1, 1, 1))._fixed_registers) | {
    f"{family}.{axis}" for family in ("%ctaid", "%clusterid") for axis in "xyz"
}
