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
from tkc.support.records import record

Dim3 = tuple[int, int, int]


def _coordinates(index: Array, extents: Dim3) -> tuple[Array, Array, Array]:
    return index % extents[0], index // extents[0] % extents[1], index // (extents[0] * extents[1])


@record
class Geometry:
    grid: Dim3
    block: Dim3
    cluster: Dim3

    @cached_property
    def ctas(self) -> int:
        """How many CTAs a cluster has."""
        return math.prod(self.cluster)

    @cached_property
    def cta_width(self) -> int:
        unit = WARP if self.ctas == 1 else WARPGROUP
        return -(-math.prod(self.block) // unit) * unit

    @cached_property
    def width(self) -> int:
        return self.ctas * self.cta_width

    @cached_property
    def ranks(self) -> Indices:
        """The place of each thread's CTA in the cluster."""
        return np.arange(self.width) // self.cta_width

    @cached_property
    def present(self) -> Mask:
        """Which lanes are threads and not padding."""
        return np.arange(self.width) % self.cta_width < math.prod(self.block)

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
        thread = np.arange(self.width) % self.cta_width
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
