"""The history of each byte of shared memory, and the hazards that it reveals.

A *cell* remembers its last write, its last read by each warp, and any asynchronous operation that
is still using it. Cells start 16 bytes wide and are split when a narrower access comes, so the
record is exact to the byte and costs little for a kernel that moves only vectors.

An asynchronous operation is checked when it is issued, reserves its cells while it is pending, and
is stamped when it completes. So a barrier between issue and wait orders nothing.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.datatypes import WARP, Array, Indices, Mask
from tkc.simulator.fault import Fault
from tkc.simulator.ordering import Clock, Ordering, Stamps

_WIDEST_CELL = 16


class _History:
    """The last access to each cell by each warp."""

    def __init__(self, ordering: Ordering, cells: int) -> None:
        self._ordering = ordering
        self.stamps = np.zeros((ordering.width // WARP, cells), np.int64)
        self._latest = 0

    def is_settled(self) -> bool:
        return self._ordering.is_settled(self._latest)

    def at(self, cells: Indices) -> Stamps:
        """One row per access, holding its cells for each warp in turn."""
        return self.stamps.take(cells, axis=1).transpose(1, 0, 2).reshape(len(cells), -1)

    def record(self, cells: Indices, threads: Indices, agents: Array) -> None:
        ordering, table, warps = self._ordering, self.stamps.reshape(-1), threads // WARP
        places = cells + (warps * self.stamps.shape[1])[:, None]
        # An earlier access may be forgotten only if it happens before this one.
        unordered = ordering.unordered(earlier := table.take(places), threads)
        ordering.note_read(threads, earlier[:0] if unordered is None else earlier[unordered])
        table[places] = stamps = ordering.stamp(agents)[:, None]
        shared = table.take(places) != stamps
        if unordered is not None:
            shared |= unordered
        if shared.any():
            several = ordering.first_several + warps[shared.nonzero()[0]]
            table[places[shared]] = ordering.stamp(several)
        self._latest = int(stamps[0, 0])

    def replace(
        self, cells: Indices, threads: Indices, agents: Array, line: int | None = None
    ) -> None:
        """Make `agents` the authors of the last accesses by the warps of `threads`."""
        stamps = self._ordering.stamp(agents, line)[:, None]
        self.stamps[threads[:, None] // WARP, cells] = stamps
        self._latest = int(stamps[0, 0])


class Shadow:
    """Each method takes accesses of `size` bytes at `offsets`, by `threads` or for `agents`."""

    def __init__(self, ordering: Ordering, size: int) -> None:
        cells = -(-size // _WIDEST_CELL)
        self._ordering = ordering
        self._cell_size = _WIDEST_CELL
        self._writes = np.zeros(cells, np.int64)
        self._needs_fence = np.zeros(cells, bool)  # last written through the generic proxy
        self._read_generically = np.zeros(cells, bool)  # since the last bulk copy into it
        self._reads = _History(ordering, cells)
        self._atomics: _History | None = None
        self._piped_reads: _History | None = None  # by `tcgen05`
        self._pending_write = np.zeros(cells, np.int32)  # the PTX line that issued it
        self._pending_reads = np.zeros(cells, np.int32)  # how many

    def read(self, offsets: Indices, size: int, threads: Indices, agents: Array) -> None:
        cells = self._cells(offsets, size)
        self._check_writes("read", cells, threads)
        self._check_history("read", self._atomics, "an atomic", cells, threads)
        self._reads.record(cells, threads, agents)
        self._read_generically[cells] = True

    def write(
        self, offsets: Indices, size: int, threads: Indices, agents: Array, changes: Mask | None
    ) -> None:
        """`changes` is false where the bytes stay as they are, so no other write can be lost."""
        cells = self._cells(offsets, size)
        self._check_writes("write", cells, threads, changes)
        self._check_readers("write", cells, threads)
        self._writes[cells] = self._ordering.stamp(agents)[:, None]
        self._needs_fence[cells] = True

    def atomic(self, offsets: Indices, size: int, threads: Indices, *, writes: bool) -> None:
        """An atomic, volatile or relaxed access. These do not race with one another."""
        cells = self._cells(offsets, size)
        self._check_writes("atomic access", cells, threads)
        if writes:
            for history in self._reads, self._piped_reads:
                self._check_history("atomic access", history, "a read", cells, threads)
            self._atomics = self._atomics or _History(self._ordering, len(self._writes))
            self._atomics.record(cells, threads, threads)

    def begin_write(self, offsets: Indices, size: int, threads: Indices) -> None:
        cells = self._cells(offsets, size)
        self._check_writes("asynchronous write", cells, threads)
        self._check_readers("asynchronous write", cells, threads)
        self._pending_write[cells] = self._ordering.statement.line

    def begin_remote_write(self, offsets: Indices, size: int, threads: Indices) -> None:
        """By threads of one CTA. As a bulk copy may, it overwrites what that CTA was told of."""
        cells, ordering, access = self._cells(offsets, size), self._ordering, "asynchronous write"
        self._check_overwritten(access, cells, threads, ordering.before_bulk_copy(threads))
        self._pending_write[cells] = ordering.statement.line

    def _check_overwritten(
        self, access: str, cells: Indices, threads: Indices, clock: Clock
    ) -> dict[str, Stamps]:
        """Check that `clock` covers each earlier access, and give their stamps by kind."""
        self._check_not_being_written(access, cells, threads)
        self._check_not_being_read(access, cells, threads)
        earlier = {"a write": self._writes.take(cells), "a read": self._reads.at(cells)}
        if self._atomics:
            earlier["an atomic"] = self._atomics.at(cells)
        if self._piped_reads:
            earlier["an asynchronous read"] = self._piped_reads.at(cells)
        for kind, stamps in earlier.items():
            unordered = self._ordering.outside(clock, stamps)
            self._report(access, unordered, cells, threads, stamps, f"races with {kind} by {{}}")
        return earlier

    def begin_bulk_write(self, offsets: Indices, size: int, issuer: Indices) -> None:
        cells, ordering = self._cells(offsets, size), self._ordering
        threads, access = issuer.repeat(len(cells)), "asynchronous write"
        clock = ordering.before_bulk_copy(issuer)
        earlier = self._check_overwritten(access, cells, threads, clock)
        # Without a fence, an arrival can overtake the loads before it, and so can the copy.
        was_read = np.tile(self._read_generically.take(cells), len(self._reads.stamps))
        generic = {
            "a write": self._needs_fence.take(cells),
            "a read": was_read & ~ordering.by_warpgroup(earlier["a read"]),
        }
        for kind, chosen in generic.items():
            unfenced = ordering.outside(clock, earlier[kind], fence="shared") & chosen
            hazard = f"needs a `fence.proxy.async` after {kind} by {{}}"
            self._report(access, unfenced, cells, threads, earlier[kind], hazard)
        self._read_generically[cells] = False
        self._pending_write[cells] = ordering.statement.line

    def end_write(self, offsets: Indices, size: int, agents: Array, *, generic: bool) -> None:
        cells = self._cells(offsets, size)
        issued_at = int(self._pending_write[cells[0, 0]])
        self._pending_write[cells] = 0
        self._writes[cells] = self._ordering.stamp(agents, issued_at)[:, None]
        self._needs_fence[cells] = generic

    def end_reduction(self, offsets: Indices, size: int, threads: Indices, agents: Array) -> None:
        """An asynchronous reduction has landed. It was an `atomic` of `threads` until now."""
        assert self._atomics
        self._atomics.replace(self._cells(offsets, size), threads, agents)

    def begin_read(self, offsets: Indices, size: int, issuers: Indices) -> None:
        """A read through the async proxy. Each of `issuers` must know of every write."""
        cells, ordering = self._cells(offsets, size), self._ordering
        threads, access = issuers[:1].repeat(len(cells)), "asynchronous read"
        self._check_not_being_written(access, cells, threads)
        writes, clock = self._writes.take(cells), ordering.common_knowledge(issuers)
        unordered = ordering.outside(clock, writes)
        self._report(access, unordered, cells, threads, writes, "races with a write by {}")
        unfenced = ordering.outside(clock, writes, fence="shared") & self._needs_fence.take(cells)
        hazard = "needs a `fence.proxy.async` after the write by {}"
        self._report(access, unfenced, cells, threads, writes, hazard)
        self._pending_reads[cells] += 1

    def end_read(self, offsets: Indices, size: int, thread: int, agent: int) -> None:
        cells = self._cells(offsets, size)
        self._pending_reads[cells] -= 1
        self._reads.record(cells.reshape(1, -1), np.array([thread]), np.array([agent]))

    def end_piped_read(self, offsets: Indices, size: int, issuer: Indices, line: int) -> None:
        """A pipe finishes its reads in order, so this one stands for the earlier."""
        cells, ordering = self._cells(offsets, size), self._ordering
        self._pending_reads[cells] -= 1
        self._piped_reads = self._piped_reads or _History(ordering, len(self._writes))
        self._piped_reads.replace(cells, issuer, ordering.first_pipe + issuer // WARP, line)

    def _check_writes(
        self, access: str, cells: Indices, threads: Indices, changes: Mask | None = None
    ) -> None:
        self._check_not_being_written(access, cells, threads)
        writes = self._writes.take(cells)
        unordered = self._ordering.unordered(writes, threads)
        if unordered is not None:
            if changes is not None:
                unordered &= changes[:, None]
            self._report(access, unordered, cells, threads, writes, "races with a write by {}")

    def _check_not_being_written(self, access: str, cells: Indices, threads: Indices) -> None:
        lines = self._pending_write.take(cells)
        if lines.any():
            hazard = f"comes before the wait for the copy into it at PTX line {lines.max()}"
            self._report(access, lines == lines.max(), cells, threads, None, hazard)

    def _check_not_being_read(self, access: str, cells: Indices, threads: Indices) -> None:
        hazard = "comes before the wait for a product or bulk copy that reads it"
        self._report(access, self._pending_reads.take(cells) > 0, cells, threads, None, hazard)

    def _check_readers(self, access: str, cells: Indices, threads: Indices) -> None:
        self._check_not_being_read(access, cells, threads)
        self._check_history(access, self._reads, "a read", cells, threads)
        self._check_history(access, self._piped_reads, "an asynchronous read", cells, threads)
        self._check_history(access, self._atomics, "an atomic", cells, threads)

    def _check_history(
        self, access: str, history: _History | None, kind: str, cells: Indices, threads: Indices
    ) -> None:
        if history is None or history.is_settled():
            return
        stamps = history.at(cells)
        unordered = self._ordering.unordered(stamps, threads)
        if unordered is not None:
            self._report(access, unordered, cells, threads, stamps, f"races with {kind} by {{}}")

    def _report(
        self,
        access: str,
        broken: Mask,
        cells: Indices,
        threads: Indices,
        stamps: Stamps | None,
        hazard: str,
    ) -> None:
        """Fault at the first of `broken`, putting the author of its stamp in `hazard`."""
        if not broken.any():
            return
        row, column = np.argwhere(broken)[0]
        if stamps is not None:
            hazard = hazard.format(self._ordering.describe(int(stamps[row, column])))
        address = cells[row, column % cells.shape[1]] * self._cell_size
        raise Fault(f"{access} of shared address {address} {hazard}", int(threads[row]))

    def _cells(self, offsets: Indices, size: int) -> Indices:
        """One row of cells per access."""
        if size < self._cell_size:
            self._split(self._cell_size // size)
        first = offsets >> self._cell_size.bit_length() - 1
        if size == self._cell_size:
            return first[:, None]
        return first[:, None] + np.arange(size // self._cell_size)

    def _split(self, parts: int) -> None:
        self._cell_size //= parts
        self._writes = self._writes.repeat(parts)
        self._needs_fence = self._needs_fence.repeat(parts)
        self._read_generically = self._read_generically.repeat(parts)
        self._pending_write = self._pending_write.repeat(parts)
        self._pending_reads = self._pending_reads.repeat(parts)
        for history in filter(None, (self._reads, self._piped_reads, self._atomics)):
            history.stamps = history.stamps.repeat(parts, axis=1)
