"""Find accesses to the shared memory of a CTA that may not have started, or may have exited.

A CTA learns that the others have started by waiting on the cluster's barrier. And before the last
of its threads exits, one of them must know of every access that another CTA made to its memory.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.barriers import ClusterBarrier
from tkc.simulator.datatypes import Array, Indices
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.geometry import Geometry
from tkc.simulator.ordering import Ordering, Stamps


class Visits:
    def __init__(self, geometry: Geometry, ordering: Ordering, barrier: ClusterBarrier) -> None:
        self._geometry, self._ordering, self._barrier = geometry, ordering, barrier
        self._latest: dict[int, Stamps] = {}  # by the rank of a CTA, each agent's last access

    def check_started(self, owners: Indices, threads: Indices) -> None:
        """`owners` is the rank of the CTA whose memory each thread is about to use."""
        own = self._geometry.ranks[threads]
        has_met = self._barrier.awaited.reshape(self._geometry.ctas, -1).max(axis=1) > 0
        message = "access to the shared memory of a CTA that may not have started"
        forbid((owners != own) & ~has_met[own], threads, message)

    def record(self, owner: int, agents: Array) -> None:
        if owner not in self._latest:
            self._latest[owner] = np.zeros(self._ordering.agents, np.int64)
        self._latest[owner][agents] = self._ordering.stamp(agents)

    def visit(self, owners: Indices, threads: Indices) -> None:
        """Check and record an ordinary access by each thread."""
        self.check_started(owners, threads)
        is_remote = owners != self._geometry.ranks[threads]
        for owner in np.unique(owners[is_remote]).tolist():
            self.record(owner, threads[is_remote & (owners == owner)])

    def check_exits(self) -> None:
        ordering = self._ordering
        for owner, stamps in self._latest.items():
            known = ordering.release(np.flatnonzero(self._geometry.ranks == owner))
            if (unknown := ordering.outside(known, stamps)).any():
                visitor = ordering.describe(int(stamps[unknown.argmax()]))
                raise Fault(f"CTA {owner} of the cluster may exit before an access by {visitor}")
