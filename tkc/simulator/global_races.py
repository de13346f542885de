"""Find missing barriers between the global accesses of one cluster.

Global memory is too large to shadow for each CTA. Instead the plain accesses are logged, and the
log is searched and emptied whenever any thread might learn of another warp's accesses: at a
barrier, an mbarrier wait, an acquire or a fence. Whatever is in one log is therefore unordered, and
two of its accesses to the same bytes by different warps are a race if one is a load and the other a
store, or if they store different values.

A scatter may name an address twice, and is several instructions. So the second rule applies only to
stores that `.loc` gives different source positions.

A cluster of several CTAs has a second log, for races between them. Only synchronisation whose scope
is wider than a CTA empties that one.

Not seen: races within a warp, between clusters, or across a barrier that only other warps take.
"""

from __future__ import annotations

import numpy as np

from tkc.host_memory import HostMemory
from tkc.simulator.datatypes import Addresses, Array, Bytes, Indices, unsigned
from tkc.simulator.fault import Fault
from tkc.simulator.syntax import Statement
from tkc.support.records import record

_LONGEST_LOG = 2048  # instructions
_WIDEST_ACCESS = 32  # bytes


@record
class Access:
    statement: Statement
    addresses: Addresses
    threads: Indices
    size: int
    stored: Bytes | None = None


class _Pieces:
    """Accesses cut into pieces of one size, sorted by address."""

    def __init__(self, accesses: list[tuple[int, Access]], size: int, team: int) -> None:
        cut = [(order, each, each.size // size) for order, each in accesses]
        steps = np.arange(0, _WIDEST_ACCESS, size, dtype=np.uint64)
        addresses = np.concatenate([(a.addresses[:, None] + steps[:n]).ravel() for _, a, n in cut])
        self.sorting = addresses.argsort(kind="stable")
        self.addresses = addresses[self.sorting]
        self.threads = np.concatenate([a.threads.repeat(n) for _, a, n in cut])[self.sorting]
        counts = [len(a.threads) * n for _, a, n in cut]
        self.orders = np.repeat([order for order, _ in accesses], counts)[self.sorting]
        self.teams: Array = self.threads // team


class GlobalLog:
    """Finds races between teams of `team` consecutive threads: warps, and in `_wider` CTAs."""

    def __init__(self, memory: HostMemory, team: int, wider: GlobalLog | None = None) -> None:
        self._memory, self._team, self._wider = memory, team, wider
        self._accesses: list[Access] = []

    def add(self, access: Access) -> None:
        if len(self._accesses) == _LONGEST_LOG:
            self._search()
        self._accesses.append(access)
        if self._wider:
            self._wider.add(access)

    def settle(self, *, wide: bool) -> None:
        """Fault on any race. Later accesses follow these within a CTA, or if `wide` anywhere."""
        self._search()
        if wide and self._wider:
            self._wider._search()

    def _search(self) -> None:
        log, self._accesses = self._accesses, []
        stores = [(i, access) for i, access in enumerate(log) if access.stored is not None]
        if not stores or len(log) == 1:
            return
        written = np.concatenate([access.addresses for _, access in stores])
        low, high = int(written.min()) - _WIDEST_ACCESS, int(written.max()) + _WIDEST_ACCESS
        loads = [
            (i, access)
            for i, access in enumerate(log)
            if access.stored is None
            and int(access.addresses.min()) < high
            and int(access.addresses.max()) > low
        ]
        if len(stores) + len(loads) == 1:
            return
        size = min(8, *(access.size for _, access in stores + loads))
        stored = _Pieces(stores, size, self._team)
        self._check_stores(log, stored, size)
        if loads:
            self._check_loads(log, stored, _Pieces(loads, size, self._team))

    def _check_stores(self, log: list[Access], stores: _Pieces, size: int) -> None:
        clash = stores.addresses[1:] == stores.addresses[:-1]
        sources = [each.statement.source or "" for each in log]
        if not (clash.any() and all(sources)):
            return
        data = np.concatenate([each.stored.ravel() for each in log if each.stored is not None])
        values = data.view(unsigned(size))[stores.sorting]
        positions = np.unique(sources, return_inverse=True)[1][stores.orders]
        for differing in stores.teams, values, positions:
            clash &= differing[1:] != differing[:-1]
        if clash.any():
            first = int(clash.argmax())
            raise self._race(log, (stores, first), (stores, first + 1))

    def _check_loads(self, log: list[Access], stores: _Pieces, loads: _Pieces) -> None:
        # Several teams may have stored there; look at the first of them and the last.
        first = stores.addresses.searchsorted(loads.addresses)
        last = stores.addresses.searchsorted(loads.addresses, side="right") - 1
        for match in first, last:
            clash = (first <= last) & (stores.teams.take(match, mode="clip") != loads.teams)
            if clash.any():
                load = int(clash.argmax())
                raise self._race(log, (stores, int(match[load])), (loads, load))

    def _race(self, log: list[Access], *pair: tuple[_Pieces, int]) -> Fault:
        (earlier, other), (later, thread) = sorted(
            (int(pieces.orders[i]), int(pieces.threads[i])) for pieces, i in pair
        )
        kinds = ["load" if log[i].stored is None else "store" for i in (later, earlier)]
        place = self._memory.describe(int(pair[0][0].addresses[pair[0][1]]))
        message = (
            f"{kinds[0]} at {place}, races with a {kinds[1]} by thread {other} "
            f"at {log[earlier].statement}"
        )
        return Fault(message, thread, log[later].statement)
