"""Asynchronous work that has been issued and not yet waited for.

`cp.async`, bulk stores and `wgmma` share one protocol: a commit closes a group, and a wait for `n`
completes all but the newest `n` groups. Nothing here completes before a wait demands it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tkc.simulator.datatypes import Array, Indices, Mask
from tkc.simulator.fault import Fault
from tkc.simulator.lanes import Lanes

Work = TypeVar("Work")


@dataclass
class Ticket(Generic[Work]):
    """One instruction's work. The arrays have an entry per thread that issued it."""

    work: Work
    threads: Indices
    groups: Array
    pending: Mask


class Groups(Generic[Work]):
    def __init__(self, width: int) -> None:
        self._committed = np.zeros(width, np.int64)
        self.tickets: list[Ticket[Work]] = []

    def issue(self, work: Work, threads: Indices) -> None:
        pending = np.ones(len(threads), bool)
        self.tickets.append(Ticket(work, threads, self._committed[threads], pending))

    def commit(self, lanes: Lanes) -> None:
        self._committed += lanes.mask

    def due(self, lanes: Lanes, newest: int) -> list[tuple[Ticket[Work], Mask]]:
        """What a wait by `lanes` must complete, oldest first. The caller clears `pending`.

        With `newest` -1, that is all that they have issued, committed or not.
        """
        limits = np.where(lanes.mask, self._committed - newest, 0)
        self.tickets = [ticket for ticket in self.tickets if ticket.pending.any()]
        chosen = ((t, t.pending & (t.groups < limits[t.threads])) for t in self.tickets)
        return [(ticket, rows) for ticket, rows in chosen if rows.any()]


@dataclass
class Copy:
    """A `cp.async`. `land` completes the chosen rows, stamping them with `agents`."""

    land: Callable[[Mask, Array], None]
    agents: Array  # the issuing thread, or the mbarrier that has been told to track the row


@dataclass
class BulkStore:
    """A copy from shared to global memory. Its source is free before its writes are visible."""

    line: int
    read: Callable[[], Callable[[], None]]  # returns the action that writes what it read
    write: Callable[[], None] | None = None


class Warpgroup:
    """The registers that a warpgroup's unfinished `wgmma` instructions own."""

    def __init__(self) -> None:
        self.has_fenced = False
        self._issued = 0
        self.in_flight: dict[int, int] = {}  # the slot of a register, and its last `wgmma`
        self._reading: dict[int, int] = {}  # the same, for left operands

    def issue(self, accumulator: list[int], left: list[int]) -> int:
        """Take the slots of its registers, and return the number that will retire them."""
        self._issued += 1
        self.in_flight.update(dict.fromkeys(accumulator, self._issued))
        self._reading.update(dict.fromkeys(left, self._issued))
        return self._issued

    def check_untouched(self, used: frozenset[int], written: frozenset[int]) -> None:
        if not used.isdisjoint(self.in_flight):
            raise Fault("use of an accumulator before the wait for its `wgmma`")
        if not written.isdisjoint(self._reading):
            raise Fault("write to a left operand before the wait for its `wgmma`")

    def move(self, target: int, source: int) -> None:
        """LLVM copies accumulators and `ptxas` removes the copies, so one is not a use."""
        if source in self.in_flight:
            self.in_flight[target] = self.in_flight[source]
        else:
            self.in_flight.pop(target, None)

    def retire(self, number: int) -> None:
        self.in_flight = {slot: last for slot, last in self.in_flight.items() if last > number}
        self._reading = {slot: last for slot, last in self._reading.items() if last > number}


class Transfers:
    """The slots of the registers that a warp's unfinished `tcgen05.ld` and `tcgen05.st` own."""

    def __init__(self) -> None:
        self.loading: set[int] = set()
        self.storing: set[int] = set()

    def check_untouched(self, used: frozenset[int], written: frozenset[int]) -> None:
        if not used.isdisjoint(self.loading):
            raise Fault("use of a register before the `tcgen05.wait::ld` for it")
        if not written.isdisjoint(self.storing):
            raise Fault("write to a register before the `tcgen05.wait::st` for it")

    def move(self, target: int, source: int) -> None:
        if source in self.loading:
            self.loading.add(target)
        else:
            self.loading.discard(target)
