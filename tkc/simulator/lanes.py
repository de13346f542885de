"""A set of threads that execute an instruction together."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tkc.simulator.datatypes import WARP, WARPGROUP, Array, Indices, Mask


class Lanes:
    """Immutable, so that what is derived from the mask is computed once per divergence."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.threads: Indices = mask.nonzero()[0]
        self.count = len(self.threads)
        self.everyone = self.count == len(mask)

    def __bool__(self) -> bool:
        return self.count > 0

    def __or__(self, other: Lanes | None) -> Lanes:
        return self if other is None else Lanes(self.mask | other.mask)

    def where(self, condition: Mask) -> Lanes:
        mask = self.mask & condition
        return self if np.count_nonzero(mask) == self.count else Lanes(mask)

    def pick(self, values: Array) -> Array:
        """The entries of `values`, one per thread of the cluster, that belong to these threads."""
        return values if self.everyone else values[self.threads]

    @cached_property
    def leaders(self) -> list[int]:
        """The first of these threads in each warp that has any."""
        firsts = np.unique(self.threads // WARP, return_index=True)[1]
        return [int(thread) for thread in self.threads[firsts]]

    @cached_property
    def warps(self) -> list[int]:
        return [int(warp) for warp in np.flatnonzero(self.mask.reshape(-1, WARP).any(axis=1))]

    @cached_property
    def warpgroups(self) -> list[int]:
        return sorted({thread // WARPGROUP for thread in self.leaders})

    @cached_property
    def ballots(self) -> Array:
        """For each thread, the members of its warp as 32 bits."""
        return ballots(self.mask)


def ballots(mask: Mask) -> Array:
    return np.packbits(mask, bitorder="little").view(np.uint32).repeat(WARP)
