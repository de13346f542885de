"""The state spaces: global, shared, local, constant and parameter memory.

Each moves rows of bytes, one row per thread. A generic address is a global address as it is, or an
address in another space with that space's `WINDOWS` number in its top byte, where no host pointer
has any bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Protocol

import numpy as np

from tkc.host_memory import AccessFault, HostMemory
from tkc.simulator.bulk_races import BulkRaces
from tkc.simulator.datatypes import POISON, WARP, Addresses, Array, Bytes, Indices, Mask
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.geometry import Geometry
from tkc.simulator.global_races import Access, GlobalLog
from tkc.simulator.ordering import Ordering
from tkc.simulator.predecessors import Predecessors
from tkc.simulator.shadow import Shadow
from tkc.simulator.visits import Visits

WINDOW_SHIFT = 56
WINDOWS = {"global": 0, "shared": 1, "local": 2, "const": 3, "param": 4}
SHARED_SPACES = ("shared", "shared::cluster")  # the thread's own CTA's, and any CTA's
SHARED_BASE = 1024  # as on sm_80 and later, where the first KiB is the system's
RANK_SHIFT = 24  # `mapa` puts 1 + the rank of a CTA here; 0 means the thread's own
_OTHER_CTA = "this instruction cannot reach another CTA's shared memory"


class Space(Protocol):
    """An `atomic` access is one that may race with others like it."""

    def load(self, addresses: Addresses, size: int, threads: Indices, atomic: bool) -> Bytes: ...

    def store(self, addresses: Addresses, data: Bytes, threads: Indices, atomic: bool) -> None: ...


def window_base(space: str) -> int:
    """What turns an address in `space` into a generic one."""
    return WINDOWS[space.partition("::")[0]] << WINDOW_SHIFT


def split_generic(addresses: Addresses) -> Iterator[tuple[str, Mask, Addresses]]:
    """Each space that `addresses` point into, which of them do, and their addresses there."""
    windows = addresses >> WINDOW_SHIFT
    windows[windows >= len(WINDOWS)] = WINDOWS["global"]  # a wild pointer faults there
    present = set(windows.tolist())
    for name, window in WINDOWS.items():
        if window in present:
            chosen = windows == window
            space = "shared::cluster" if name == "shared" else name
            yield space, chosen, addresses[chosen] - window_base(name)


def swizzle(offsets: Indices, span: int, unit: int = 16) -> Indices:
    """Where a byte goes when rows of `span` bytes are swizzled by the `unit`, if they have two."""
    return offsets ^ (offsets >> 7 & span // unit - 1) * unit


class _Buffer:
    """Memory whose addresses run from `base` to `limit`."""

    def __init__(self, name: str, data: Bytes, base: int, limit: int) -> None:
        self._name, self._base, self._limit = name, base, limit
        self._data = data  # a multiple of 16 bytes long

    def gather(self, offsets: Indices, size: int) -> Bytes:
        return self._data.reshape(-1, size).take(offsets >> size.bit_length() - 1, axis=0)

    def scatter(self, offsets: Indices, data: Bytes) -> None:
        size = data.shape[1]
        self._data.view(f"V{size}")[offsets >> size.bit_length() - 1] = data.view(f"V{size}")[:, 0]

    def _checked(self, addresses: Array, size: int, threads: Indices) -> Indices:
        name, base, limit = self._name, self._base, self._limit
        broken = (addresses < base) | (addresses > limit - size) | (addresses & size - 1 != 0)
        if broken.any():
            address = int(addresses[broken][0])
            problem = "misaligned" if base <= address <= limit - size else "out-of-bounds"
            access = f"{problem} access of {size} bytes at {name} address {address}"
            forbid(broken, threads, f"{access}; {name} memory is [{base}, {limit})")
        return addresses.view(np.intp)


class ReadOnlySpace(_Buffer):
    def __init__(self, name: str, contents: bytes) -> None:
        padded = np.frombuffer(contents + bytes(-len(contents) % 16), np.uint8)
        super().__init__(name, padded, 0, len(contents))

    def load(self, addresses: Addresses, size: int, threads: Indices, atomic: bool) -> Bytes:
        return self.gather(self._checked(addresses, size, threads), size)

    def store(self, addresses: Addresses, data: Bytes, threads: Indices, atomic: bool) -> None:
        raise Fault(f"store to {self._name} memory, which is read-only")


class LocalSpace(_Buffer):
    def __init__(self, width: int, size: int) -> None:
        self._stride = size + -size % 16
        super().__init__("local", np.full(width * self._stride, POISON, np.uint8), 0, size)

    def load(self, addresses: Addresses, size: int, threads: Indices, atomic: bool) -> Bytes:
        return self.gather(self._checked(addresses, size, threads) + threads * self._stride, size)

    def store(self, addresses: Addresses, data: Bytes, threads: Indices, atomic: bool) -> None:
        offsets = self._checked(addresses, data.shape[1], threads)
        self.scatter(offsets + threads * self._stride, data)


class SharedSpace(_Buffer):
    """The shared memory of every CTA of a cluster, end to end. An *offset* indexes all of it."""

    def __init__(self, geometry: Geometry, ordering: Ordering, limit: int) -> None:
        self._geometry = geometry
        self.stride = limit + -limit % 1024  # keeps the bits that a swizzle reads
        size = geometry.ctas * self.stride
        super().__init__("shared", np.full(size, POISON, np.uint8), SHARED_BASE, limit)
        self.shadow = Shadow(ordering, size)
        self._visits: Visits | None = None  # only where an address may name another CTA

    def across_cluster(self, visits: Visits) -> SharedSpace:
        """The same memory, for loads and stores whose addresses may name any CTA."""
        view = copy(self)
        view._visits = visits
        return view

    def offsets(
        self, addresses: Array, size: int, threads: Indices, *, remote: bool = False
    ) -> Indices:
        """Check and translate addresses, which may leave the CTA only if `remote`."""
        if self._geometry.ctas == 1:
            return self._checked(addresses, size, threads)
        named = (addresses >> RANK_SHIFT).view(np.intp)
        forbid(named > self._geometry.ctas, threads, "shared address outside the cluster")
        within = self._checked(addresses & (1 << RANK_SHIFT) - 1, size, threads)
        own = self._geometry.ranks[threads]
        ranks = np.where(named > 0, named - 1, own)
        if not remote:
            forbid(ranks != own, threads, _OTHER_CTA)
        return np.asarray(within + ranks * self.stride)

    def _reach(self, addresses: Addresses, size: int, threads: Indices) -> Indices:
        offsets = self.offsets(addresses, size, threads, remote=self._visits is not None)
        if self._visits and self._geometry.ctas > 1:
            self._visits.visit(offsets // self.stride, threads)
        return offsets

    def load(self, addresses: Addresses, size: int, threads: Indices, atomic: bool) -> Bytes:
        offsets = self._reach(addresses, size, threads)
        if atomic:
            self.shadow.atomic(offsets, size, threads, writes=False)
        else:
            self.shadow.read(offsets, size, threads, threads)
        return self.gather(offsets, size)

    def store(self, addresses: Addresses, data: Bytes, threads: Indices, atomic: bool) -> None:
        size = data.shape[1]
        offsets = self._reach(addresses, size, threads)
        if atomic:
            self.shadow.atomic(offsets, size, threads, writes=True)
            self.scatter(offsets, data)
            return
        self.shadow.write(offsets, size, threads, threads, self._differs(offsets, data))
        self.scatter(offsets, data)
        message = "write races with another thread's, of a different value to the same address"
        forbid(self._differs(offsets, data), threads, message)

    def _differs(self, offsets: Indices, data: Bytes) -> Mask:
        size = data.shape[1]
        word = f"u{min(size, 8)}"
        unequal = self.gather(offsets, size).view(word) != data.view(word)
        return np.asarray(unequal[:, 0] | unequal[:, -1])


@contextmanager
def blaming(threads: Indices) -> Iterator[None]:
    """Name the thread that made an access which the host's memory refuses."""
    try:
        yield
    except AccessFault as fault:
        raise Fault(str(fault), int(threads[fault.position % len(threads)])) from None


def load_prefixes(
    memory: HostMemory, sources: Addresses, lengths: Array, size: int, threads: Indices
) -> Bytes:
    """Read the first `lengths` bytes of each source, and nothing beyond; fill up with zeros."""
    data, whole = np.zeros((len(sources), size), np.uint8), lengths == size
    with blaming(threads[whole]):
        data[whole] = memory.load_vectors(sources[whole], np.uint8, size)
    if lengths[~whole].any():
        rows, columns = np.nonzero(~whole[:, None] & (np.arange(size) < lengths[:, None]))
        with blaming(threads[rows]):
            data[rows, columns] = memory.load(sources[rows] + columns.astype(np.uint64), np.uint8)
    return data


class GlobalSpace:
    def __init__(
        self,
        memory: HostMemory,
        geometry: Geometry,
        ordering: Ordering,
        predecessors: Predecessors,
        *,
        has_bulk_copies: bool,
    ) -> None:
        self.memory, self._predecessors = memory, predecessors
        between_ctas = GlobalLog(memory, geometry.cta_width) if geometry.ctas > 1 else None
        self.log = GlobalLog(memory, WARP, between_ctas)
        self.bulk_races = BulkRaces(memory, ordering)
        self._ordering, self._has_bulk_copies = ordering, has_bulk_copies
        # There is no atomic on one byte, so it is done on the aligned pair, even at an array's end.
        self._in_pairs = HostMemory(
            replace(span, address=span.address & ~1, size=(span.end + 1 & ~1) - (span.address & ~1))
            for span in memory.spans
        )

    def load(self, addresses: Addresses, size: int, threads: Indices, atomic: bool) -> Bytes:
        self._predecessors.check(addresses, size, threads, write=False)
        with blaming(threads):
            memory = self._in_pairs if atomic and size == 2 else self.memory
            data = memory.load_vectors(addresses, np.uint8, size)
        if not atomic:
            self.log.add(Access(self._ordering.statement, addresses, threads, size))
        self.note_read(addresses, size, threads)
        return data

    def note_read(self, addresses: Addresses, size: int, agents: Indices) -> None:
        """A later bulk store must not overtake it."""
        if self._has_bulk_copies:
            self.bulk_races.record("load", addresses, size, agents)

    def store(self, addresses: Addresses, data: Bytes, threads: Indices, atomic: bool) -> None:
        self._predecessors.check(addresses, data.shape[1], threads, write=True)
        with blaming(threads):
            memory = self._in_pairs if atomic and data.shape[1] == 2 else self.memory
            memory.store_vectors(addresses, data)
        if not atomic:
            self.log.add(Access(self._ordering.statement, addresses, threads, data.shape[1], data))
        if self._has_bulk_copies:
            self.bulk_races.record("store", addresses, data.shape[1], threads)


class GenericSpace:
    def __init__(self, find: Callable[[str], Space]) -> None:
        self._find = find

    def load(self, addresses: Addresses, size: int, threads: Indices, atomic: bool) -> Bytes:
        data = np.empty((len(addresses), size), np.uint8)
        for space, chosen, inner in split_generic(addresses):
            data[chosen] = self._find(space).load(inner, size, threads[chosen], atomic)
        return data

    def store(self, addresses: Addresses, data: Bytes, threads: Indices, atomic: bool) -> None:
        for space, chosen, inner in split_generic(addresses):
            self._find(space).store(inner, data[chosen], threads[chosen], atomic)
