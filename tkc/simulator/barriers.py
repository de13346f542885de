"""The state of named barriers, of the cluster's barrier and of mbarriers.

Each gathers the clocks of the threads that arrive, and hands their join to those that wait.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tkc.simulator.datatypes import WARP, Indices, Mask
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.geometry import Geometry
from tkc.simulator.ordering import Clock, Ordering, join
from tkc.simulator.syntax import Statement

_NAMED_BARRIERS = 16
_MBARRIER_LIMIT = 2**20 - 1  # of both the arrival count and the transaction count


@dataclass
class _Arrivals:
    expected: int | None  # threads; None for all of the CTA
    warps: list[int] = field(default_factory=list)
    waiters: list[int] = field(default_factory=list)
    clocks: list[Clock] = field(default_factory=list)  # of the warps that did not stay to wait


class NamedBarriers:
    """`bar.sync` and `bar.arrive`. They count whole warps, and do not wait for one that exited."""

    def __init__(self, geometry: Geometry, ordering: Ordering) -> None:
        self._geometry, self._ordering = geometry, ordering
        self._open: dict[tuple[int, int], _Arrivals] = {}
        self.waiting = np.zeros(geometry.width, bool)
        self.votes = np.zeros(geometry.width, bool)  # what each thread gave to `bar.red`
        self.ayes = np.zeros(geometry.width, np.uint32)  # and how many of its barrier gave true

    def is_idle(self) -> bool:
        return not self._open

    def arrive(self, warp: int, number: int, expected: int | None, wait: bool, live: Mask) -> None:
        if number >= _NAMED_BARRIERS:
            raise Fault(f"there is no barrier {number}", warp * WARP)
        if expected is not None and (expected % WARP or not expected):
            raise Fault(f"a barrier's thread count of {expected} is not whole warps", warp * WARP)
        key = int(self._geometry.ranks[warp * WARP]), number
        arrivals = self._open.setdefault(key, _Arrivals(expected))
        if len({count or self._geometry.cta_width for count in (expected, arrivals.expected)}) > 1:
            raise Fault(f"warps disagree on the thread count of barrier {number}", warp * WARP)
        if warp in arrivals.warps:
            raise Fault(f"a warp arrives twice before barrier {number} completes", warp * WARP)
        arrivals.warps.append(warp)
        if wait:
            arrivals.waiters.append(warp)
            self.waiting[warp * WARP : (warp + 1) * WARP] = True
        else:
            arrivals.clocks.append(self._ordering.release(_threads_of([warp])))
        self._complete_if_full(key, live)

    def notice_exit(self, live: Mask) -> None:
        for key in list(self._open):
            self._complete_if_full(key, live)

    def _complete_if_full(self, key: tuple[int, int], live: Mask) -> None:
        arrivals, ordering = self._open[key], self._ordering
        if arrivals.expected is None:
            in_cta = live & (self._geometry.ranks == key[0])
            expected = int(in_cta.reshape(-1, WARP).any(axis=1).sum())
        else:
            expected = arrivals.expected // WARP
        if len(arrivals.warps) < expected:
            return
        del self._open[key]
        if not arrivals.waiters:
            return
        waiters = _threads_of(sorted(arrivals.waiters))
        self.waiting[waiters] = False
        self.ayes[waiters] = np.count_nonzero(self.votes[_threads_of(arrivals.warps)])
        if len(waiters) == len(live) or (arrivals.expected is None and self._geometry.ctas == 1):
            ordering.synchronize_all()
        else:
            clocks = [ordering.release(waiters), *arrivals.clocks]
            ordering.acquire(waiters, np.max(clocks, axis=0))


def _threads_of(warps: list[int]) -> Indices:
    return np.ravel(np.array(warps)[:, None] * WARP + np.arange(WARP))


class ClusterBarrier:
    """`barrier.cluster`: a thread may pass its wait once no other has arrived less often."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._arrivals = np.zeros(ordering.width, np.int64)
        self._clocks: dict[int, Clock] = {}
        self.awaited = np.zeros(ordering.width, np.int64)  # how many phases each has waited for

    def phase_of(self, thread: int) -> int:
        return int(self._arrivals[thread])

    def arrive(self, threads: Indices, live: Mask, *, release: bool) -> None:
        forbid(self.must_wait(live)[threads], threads, "a second arrival on the cluster's barrier")
        self._arrivals[threads] += 1
        clock = self._ordering.release(threads) if release else self._ordering.new_clock()
        join(self._clocks, self.phase_of(threads[0]), clock)

    def must_wait(self, live: Mask) -> Mask:
        return np.asarray(self._arrivals > self._arrivals[live].min())

    def leave(self, threads: Indices) -> None:
        phase = self.phase_of(threads[0])
        if phase not in self._clocks:
            raise Fault("wait on the cluster's barrier before any arrival")
        self._ordering.acquire(threads, self._clocks[phase])
        self._ordering.acquire_published(threads, wide=True)  # by fences before relaxed arrivals
        self.awaited[threads] = phase


class RemoteArrival(NamedTuple):
    """An arrival from another CTA, with the phases that the mbarrier and the cluster were in."""

    statement: Statement
    phase: int
    cluster_phase: int


class Origin(IntEnum):
    """Where a release on an mbarrier comes from, which decides what it orders."""

    LOCAL = 0  # the mbarrier's own CTA, or a copy
    WIDE = 1  # another CTA, with `.cluster` scope
    NARROW = 2  # another CTA, with `.cta` scope


class Mbarrier:
    """A phase completes when no arrival and no byte is outstanding.

    Copies that signal the barrier stay in `deliveries` until a wait cannot succeed without them.

    By the ISA, an arrival from another CTA synchronises with a wait only if both have `.cluster`
    scope. CUTLASS's pipelines free a slot for another CTA's multicast with `.cta` on both sides.
    So here such a pair orders asynchronous writes by the waiting CTA, and no other access.
    """

    def __init__(self, ordering: Ordering, rank: int, count: int) -> None:
        if not 1 <= count <= _MBARRIER_LIMIT:
            raise Fault(f"an mbarrier cannot expect {count} arrivals")
        self._ordering, self._count = ordering, count
        self._gathered = np.stack([ordering.new_clock() for _ in Origin])
        self._completed = self._gathered.copy()
        self._has_heard = False
        self.rank = rank  # of its CTA
        self.agent = ordering.new_mbarrier_agent()
        self.phase = 0
        self.awaited = 0  # how many phases a wait has seen complete
        self.arrivals_left = count
        self._promised = 0  # arrivals that are among the deliveries
        self.bytes_left = 0
        self.remote_arrival: RemoteArrival | None = None  # the latest
        self.deliveries: deque[Callable[[], None]] = deque()

    def arrive(self, count: int, clock: Clock | None, origin: Origin = Origin.LOCAL) -> None:
        if not 1 <= count <= _MBARRIER_LIMIT:
            raise Fault(f"an arrival on an mbarrier cannot count as {count}")
        self._check_room(count)
        self._count_arrivals(count, clock, origin)

    def promise_arrival(self) -> None:
        """One that may come at any time from now, so the phase must be ready for it."""
        self._check_room(1)
        self._promised += 1

    def keep_promise(self, clock: Clock, origin: Origin) -> None:
        self._promised -= 1
        self._count_arrivals(1, clock, origin)

    def _check_room(self, count: int) -> None:
        if self.arrivals_left == self._promised:  # on a GPU the phase may have ended by now
            self.has_completed(self.phase % 2)
        if self.awaited < self.phase:
            raise Fault("an arrival on an mbarrier whose last phase no thread has waited for")
        if count > (room := self.arrivals_left - self._promised):
            raise Fault(f"{count} arrivals on an mbarrier that expects {room} more")

    def _count_arrivals(self, count: int, clock: Clock | None, origin: Origin) -> None:
        if clock is not None:
            np.maximum(self._gathered[origin], clock, out=self._gathered[origin])
        self.arrivals_left -= count
        self._advance()

    def expect_bytes(self, count: int) -> None:
        if self.arrivals_left == self._promised and count > 0:
            self.has_completed(self.phase % 2)
        self.bytes_left += count
        if abs(self.bytes_left) > _MBARRIER_LIMIT:
            raise Fault(f"an mbarrier cannot count {self.bytes_left} bytes")
        self._advance()

    def publish_copies(self, agents: set[int]) -> None:
        """Order the writes that `agents` have made before the end of the phase."""
        self._ordering.release_agents(list(agents), self._gathered[Origin.LOCAL])

    def hear_of(self, clock: Clock) -> None:
        """An `st.async` tells of what its thread knew, as an arrival of `.cta` scope would."""
        np.maximum(self._gathered[Origin.NARROW], clock, out=self._gathered[Origin.NARROW])
        self._has_heard = True

    def has_completed(self, parity: int) -> bool:
        while self.phase % 2 == parity and self.deliveries:
            self.deliveries.popleft()()
        return self.phase % 2 != parity

    def hears_other_ctas(self, *, wide: bool) -> bool:
        """Whether a wait for the last phase is ordered after any other CTA's accesses."""
        return wide and bool(self._completed[Origin.WIDE].any())

    def pass_wait(self, threads: Indices, *, acquire: bool, wide: bool) -> None:
        """Hand on what the last phase released: to `threads`, or else to a later fence."""
        if self._promised == self.arrivals_left and not self.bytes_left:
            message = "a wait for a phase that it may miss, since a commit may end the next one"
            raise Fault(message, int(threads[0]))
        self.awaited = self.phase
        ordering, (clock, *remote) = self._ordering, self._completed
        if self.remote_arrival or self._has_heard:
            ordering.vacate(np.maximum(*remote), self.rank)
        if wide:
            clock = np.maximum(clock, self._completed[Origin.WIDE])
        if acquire:
            ordering.acquire(threads, clock)
        else:
            ordering.publish(clock, self.rank, wide=False)

    def _advance(self) -> None:
        if self.arrivals_left == 0 and self.bytes_left == 0:
            self.phase += 1
            self.arrivals_left = self._count
            self._completed = self._gathered.copy()
