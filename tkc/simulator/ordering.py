"""Which accesses happen before which: all in shared memory, and those near bulk copies in global.

The simulator steps threads together, so a kernel without its barriers would still compute the
right answer. Races are found with vector clocks instead. Time advances at each synchronisation,
and an access is *stamped* with the time and the *agent* that made it. For each thread and agent,
a clock holds the time up to which the thread knows of the agent's accesses:

    time 1   thread 0 stores             stamp (1, thread 0)
             its warp synchronises       threads 0..31 now know thread 0 up to time 1
    time 2   thread 5 loads              ordered
             thread 40 loads             a race

An agent is a thread, or something that acts for several:

- a warp (`ldmatrix`) or a warpgroup (`wgmma`). Each of its threads always knows of it.
- an mbarrier, for the copies that complete on it.
- the *pipe* of a warp's `tcgen05` products and copies. A thread knows of it through a `commit`.
- the `mbarrier.init` instructions of a warp, which `fence.mbarrier_init` releases on their own.
- *several lanes* of a warp, when they read the same bytes. It is known once every lane is. If they
  read at different times, those that came first need be known only up to their own.

For each of the two spaces, a further clock holds how much of that knowledge has passed a proxy
fence, and travels with the first. A barrier of all threads, the usual case, touches no clock: it
raises `floor`.

Fences and atomics *publish* clocks, to their CTA or, if their scope is *wide*, to the cluster. An
acquire takes all that was published in its scope, whatever the address.
"""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tkc.simulator.datatypes import WARP, WARPGROUP, Array, Indices, Mask
from tkc.simulator.geometry import Geometry
from tkc.simulator.syntax import Statement

Clock = NDArray[np.int32]  # [_KNOWN or one of _FENCED, agent]
Stamps = NDArray[np.int64]  # the time, the PTX line and the agent; 0 is "never"
Key = TypeVar("Key")

_KNOWN, _FENCED = 0, {"shared": 1, "global": 2}
_LINE_SHIFT, _TIME_SHIFT = 15, 37
_AGENT_MASK = (1 << _LINE_SHIFT) - 1
_ALWAYS = np.iinfo(np.int32).max
_MBARRIER_AGENTS = 64  # more mbarriers than this share agents, which can only hide a race


class Ordering:
    statement: Statement  # the one that is running

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self.width = width = geometry.width
        warps = width // WARP
        self.first_warp = width
        self.first_warpgroup = width + warps
        self.first_initializer = width + 2 * warps
        self.first_several = width + 3 * warps
        self._first_mbarrier = width + 4 * warps
        self.first_pipe = self._first_mbarrier + _MBARRIER_AGENTS
        self.agents = self.first_pipe + warps  # how many
        self.now = 1
        self.floor = 0  # every thread knows of every access up to this time
        self._last_reads = np.zeros(width, np.int32)  # the time of each thread's
        self._staggered: dict[int, Array] = {}  # by a stamp's time, each lane's own
        self._mbarriers = 0
        self._fences_to_share: set[int] = set()
        self._published: dict[int | None, Clock] = {}  # by the rank of a CTA; None for all
        self._vacated: dict[int, Clock] = {}  # by rank, what only bulk copies are ordered after

    def new_mbarrier_agent(self) -> int:
        self._mbarriers += 1
        return self._first_mbarrier + self._mbarriers % _MBARRIER_AGENTS

    def new_clock(self) -> Clock:
        return np.zeros(self._clocks.shape[1:], np.int32)

    def stamp(self, agents: Array, line: int | None = None) -> Stamps:
        line = line or self.statement.line
        return agents + np.int64(self.now << _TIME_SHIFT | line << _LINE_SHIFT)

    def is_settled(self, stamp: int) -> bool:
        """Whether every thread knows of the access."""
        return stamp >> _TIME_SHIFT <= self.floor

    def note_read(self, threads: Indices, joined: Stamps) -> None:
        """`joined` are the reads that these lanes do not know of, but will share a stamp with."""
        self._last_reads[threads] = self.now
        if joined.size or self.now in self._staggered:
            latest = int(joined.max(initial=0)) >> _TIME_SHIFT
            earlier = np.maximum(self._staggered.get(self.now, 0), latest)
            is_reading = self._last_reads.reshape(-1, WARP) == self.now
            self._staggered[self.now] = np.where(is_reading, self.now, earlier)

    def unordered(self, stamps: Stamps, threads: Indices) -> Mask | None:
        """Which of `stamps` the thread of each row does not know of, or None if it knows all."""
        if self.is_settled(int(stamps.max())):
            return None
        times, agents = stamps >> _TIME_SHIFT, stamps & _AGENT_MASK
        known = self._clocks[:, _KNOWN]
        unknown: Mask = (times > self.floor) & (times > known[threads[:, None], agents])
        several = unknown & (agents >= self.first_several) & (agents < self._first_mbarrier)
        if several.any():
            lanes = known[:, : self.width].reshape(self.width, -1, WARP)
            warps, stamped = agents[several] - self.first_several, times[several]
            needed = stamped[:, None].repeat(WARP, axis=1)
            for time in self._staggered.keys() & np.unique(stamped).tolist():
                needed[stamped == time] = self._staggered[time][warps[stamped == time]]
            asked = lanes[threads[several.nonzero()[0]], warps].clip(self.floor)
            unknown[several] = (needed > asked).any(axis=1)
        return unknown if unknown.any() else None

    def knowledge(self, threads: Indices) -> Array:
        """For each thread, the time up to which it knows of each agent."""
        return self._clocks[_rows(threads), _KNOWN].clip(self.floor, self.now)

    def common_knowledge(self, threads: Indices) -> Clock:
        clock: Clock = self._clocks[_rows(threads)].min(axis=0)
        clock[_KNOWN] = clock[_KNOWN].clip(self.floor)
        return clock

    def before_bulk_copy(self, issuer: Indices) -> Clock:
        """What a bulk copy may overwrite: all that its thread knows of, or its CTA was told of."""
        clock = self.common_knowledge(issuer)
        np.maximum(clock, self._vacated.get(self._geometry.ranks[issuer[0]], 0), out=clock)
        lanes = clock[:, : self.width].reshape(len(clock), -1, WARP)
        clock[:, self.first_several : self._first_mbarrier] = lanes.min(axis=2)
        return clock

    def by_warpgroup(self, stamps: Stamps) -> Mask:
        """Which of `stamps` are of a `wgmma`."""
        agents = stamps & _AGENT_MASK
        return np.asarray((agents >= self.first_warpgroup) & (agents < self.first_initializer))

    @staticmethod
    def outside(clock: Clock, stamps: Stamps, *, fence: str | None = None) -> Mask:
        """Which of `stamps` `clock` does not cover, or not with a proxy fence for that space."""
        times: Array = clock[_FENCED[fence] if fence else _KNOWN]
        return np.asarray(stamps >> _TIME_SHIFT > times[stamps & _AGENT_MASK])

    def release(self, threads: Indices) -> Clock:
        """Return what `threads` know between them, their own accesses included."""
        clock: Clock = np.minimum(self._clocks[_rows(threads)].max(axis=0), self.now)
        self.now += 1
        return clock

    def release_agents(self, agents: list[int], clock: Clock) -> None:
        """Add to `clock` the accesses of agents that are not threads."""
        clock[_KNOWN, agents] = self.now
        self.now += 1

    def acquire(self, threads: Indices, clock: Clock) -> None:
        rows = _rows(threads)
        if isinstance(rows, slice):  # in place: a wide cluster's clocks are many megabytes
            np.maximum(self._clocks[rows], clock, out=self._clocks[rows])
        else:
            self._clocks[rows] = np.maximum(self._clocks[rows], clock)

    def learn(self, threads: Indices, agents: Array) -> None:
        """Tell each thread of all that its agent has done."""
        known = self._clocks[:, _KNOWN]
        known[threads, agents] = np.maximum(known[threads, agents], self.now)
        self.now += 1

    def synchronize(self, threads: Indices) -> None:
        self.acquire(threads, self.release(threads))

    def synchronize_all(self) -> None:
        self.floor = self.now
        self._staggered.clear()
        self.now += 1
        while self._fences_to_share:
            fenced = self._fences_to_share.pop()
            self._clocks[:, fenced] = self._clocks[:, fenced].max(axis=0)

    def fence_proxy(self, threads: Indices, space: str | None) -> None:
        """A fence that names no space is for both."""
        rows = _rows(threads)
        for fenced in [_FENCED[space]] if space else _FENCED.values():
            self._clocks[rows, fenced] = self._clocks[rows, _KNOWN].clip(self.floor, self.now)
            self._fences_to_share.add(fenced)
        self.now += 1

    def publish(self, clock: Clock, rank: int, *, wide: bool) -> None:
        join(self._published, None if wide else rank, clock)
        if wide:
            join(self._published, rank, clock)

    def publish_initializations(self, threads: Indices) -> None:
        """Release to the cluster the `mbarrier.init`s that `threads` know of, and nothing else."""
        clock, agents = self.new_clock(), slice(self.first_initializer, self.first_several)
        clock[_KNOWN, agents] = self._clocks[_rows(threads), _KNOWN, agents].max(axis=0)
        join(self._published, None, clock)

    def published(self, rank: int | None) -> Clock:
        """What was released within one CTA, or with None what was released to them all."""
        return self._published.get(rank, self.new_clock())

    def acquire_published(self, threads: Indices, *, wide: bool) -> None:
        if not self._published:
            return
        for rank, members in self._geometry.by_cta(threads):
            clock = self.published(rank)
            self.acquire(members, np.maximum(clock, self.published(None)) if wide else clock)

    def vacate(self, clock: Clock, rank: int) -> None:
        """Let the bulk copies of one CTA overwrite what `clock` covers."""
        join(self._vacated, rank, clock)

    def describe(self, stamp: int) -> str:
        agent, line = stamp & _AGENT_MASK, stamp % (1 << _TIME_SHIFT) >> _LINE_SHIFT
        if agent >= self.first_pipe:
            who = f"a `tcgen05` operation of warp {agent - self.first_pipe}"
        elif agent >= self._first_mbarrier:
            who = "an asynchronous copy"
        elif agent >= self.first_several:
            who = f"several lanes of warp {agent - self.first_several}"
        elif agent >= self.first_initializer:
            who = f"an `mbarrier.init` in warp {agent - self.first_initializer}"
        elif agent >= self.first_warpgroup:
            who = f"warpgroup {agent - self.first_warpgroup}"
        else:
            who = f"warp {agent - self.first_warp}" if agent >= self.width else f"thread {agent}"
        return f"{who} at PTX line {line}"

    @cached_property
    def _clocks(self) -> NDArray[np.int32]:
        clocks = np.zeros((self.width, 1 + len(_FENCED), self.agents), np.int32)
        threads = np.arange(self.width)
        warps, warpgroups = threads // WARP, threads // WARPGROUP
        for own in threads, self.first_warp + warps, self.first_warpgroup + warpgroups:
            clocks[threads, _KNOWN, own] = _ALWAYS
        return clocks


def join(clocks: dict[Key, Clock], key: Key, clock: Clock) -> None:
    clocks[key] = np.maximum(clocks.get(key, 0), clock)


def _rows(threads: Indices) -> Indices | slice:
    """Index by a slice where possible, which copies nothing. `threads` is sorted."""
    first, last = int(threads[0]), int(threads[-1])
    return slice(first, last + 1) if last - first + 1 == len(threads) else threads
