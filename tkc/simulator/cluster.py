"""The state of one running cluster, which is a single CTA unless the launch says otherwise.

A register is an array with a lane per thread. It is replaced and never changed in place, so a
`mov` or a constant shares its array. Its dtype is whatever was last written; readers view it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tkc.host_memory import HostMemory, Span
from tkc.simulator.barriers import ClusterBarrier, Mbarrier, NamedBarriers
from tkc.simulator.datatypes import Addresses, Array, Indices
from tkc.simulator.geometry import Dim3, Geometry
from tkc.simulator.lanes import Lanes
from tkc.simulator.ordering import Ordering
from tkc.simulator.pending import BulkStore, Copy, Groups, Transfers, Warpgroup
from tkc.simulator.predecessors import Predecessors
from tkc.simulator.register_pool import RegisterPool
from tkc.simulator.spaces import GenericSpace, GlobalSpace, LocalSpace, SharedSpace, Space
from tkc.simulator.syntax import Statement
from tkc.simulator.tensor_cores import TensorCores
from tkc.simulator.visits import Visits
from tkc.support.records import record

_POLLS_PER_YIELD = 64


@record
class Launch:
    """What the clusters of a grid have in common."""

    geometry: Geometry
    memory: HostMemory
    parameters: Space
    constants: Space
    shared_limit: int
    local_size: int
    register_limit: int | None  # for each thread, until a `setmaxnreg`
    has_bulk_copies: bool
    unfinished: Sequence[Span]  # the arrays of earlier launches that may still be running
    forms: set[str]  # gathers those of `tcgen05` that run


class Cluster:
    def __init__(self, launch: Launch, cluster_id: Dim3, registers: list[Array]) -> None:
        self.launch = launch
        self.geometry = launch.geometry
        self.id = cluster_id
        self.width = launch.geometry.width
        self.registers = registers
        self.live = Lanes(launch.geometry.present)
        self.ticks = 0  # what `%clock` reads

        self.ordering = Ordering(self.geometry)
        self.predecessors = Predecessors(launch.unfinished, self.width)
        self.global_space = GlobalSpace(
            launch.memory,
            self.geometry,
            self.ordering,
            self.predecessors,
            has_bulk_copies=launch.has_bulk_copies,
        )
        self._spaces: dict[str, Space] = {
            "global": self.global_space,
            "local": LocalSpace(self.width, launch.local_size),
            "param": launch.parameters,
            "const": launch.constants,
        }
        limit = launch.register_limit
        self.register_pool = None if limit is None else RegisterPool(self.geometry, limit)
        self.barriers = NamedBarriers(self.geometry, self.ordering)
        self.cluster_barrier = ClusterBarrier(self.ordering)
        self.visits = Visits(self.geometry, self.ordering, self.cluster_barrier)
        self.mbarriers: dict[int, Mbarrier] = {}

        self.copies: Groups[Copy] = Groups(self.width)
        self.bulk_stores: Groups[BulkStore] = Groups(self.width)
        self.bulk_loads: list[Statement] = []  # those not yet delivered
        self.wgmmas: Groups[Callable[[], None]] = Groups(self.width)
        self.warpgroups: defaultdict[int, Warpgroup] = defaultdict(Warpgroup)
        self.transfers: dict[int, Transfers] = {}  # by warp, while it has any

        self.spinning = False  # a poll saw nothing new since the last back edge
        self.progressed = False  # something happened that could end another thread's wait
        self._polls: dict[int, Array] = {}  # by PTX line, a hash of what each thread last saw
        self._poll_count = itertools.count(1)

    @property
    def statement(self) -> Statement:
        """The one that is running."""
        return self.ordering.statement

    @cached_property
    def shared(self) -> SharedSpace:
        return SharedSpace(self.geometry, self.ordering, self.launch.shared_limit)

    @cached_property
    def tensor_cores(self) -> TensorCores:
        return TensorCores(self.geometry, self.ordering, self.shared.shadow)

    def space(self, name: str) -> Space:
        if name.startswith("shared"):
            return self.shared if name == "shared" else self.shared.across_cluster(self.visits)
        return self._spaces.get(name) or GenericSpace(self.space)

    def note_poll(self, threads: Indices, addresses: Addresses, values: Array) -> None:
        """A thread that reads the same value from the same place again may be waiting."""
        seen = addresses * np.uint64(0x9E3779B97F4A7C15) + values
        last = self._polls.setdefault(self.statement.line, np.zeros(self.width, np.uint64))
        repeated = last[threads] == seen
        last[threads] = seen
        # One that goes round several flags never repeats itself, so it yields now and then.
        self.spinning |= bool(repeated.any()) or next(self._poll_count) % _POLLS_PER_YIELD == 0
        self.progressed |= not repeated.all()

    def order_memory(self, lanes: Lanes, *, acquire: bool, release: bool, wide: bool) -> None:
        """An atomic or a fence. It is `wide` if its scope is more than the CTA."""
        if acquire:
            self.global_space.log.settle(wide=wide)
        self.order_shared_memory(lanes, acquire=acquire, release=release, wide=wide)

    def order_shared_memory(
        self, lanes: Lanes, *, acquire: bool, release: bool, wide: bool
    ) -> None:
        if "shared" not in vars(self) and not self.launch.has_bulk_copies:
            return  # there is nothing yet for clocks to order
        if acquire:
            self.ordering.acquire_published(lanes.threads, wide=wide)
        if release:
            for rank, threads in self.geometry.by_cta(lanes.threads):
                self.ordering.publish(self.ordering.release(threads), rank, wide=wide)
