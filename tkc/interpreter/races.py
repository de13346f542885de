"""Find races between the programs of a launch.

Two accesses *race* if they touch the same bytes, one of them writes, they are not both atomic, and
nothing orders them. Only atomics order programs: one that acquires comes after all that preceded
the earlier releases at its address. So a program's run is cut into *segments* at its releases, and
what a program knows is a set of segments, kept as the bits of an integer:

    program 0   store(x, 1)                 in segment 0
                atomic_xchg(lock, 0)        `lock` now holds {0}
    program 1   atomic_cas(lock, 0, 1)      it learns {0}
                load(x)                     segment 0 is known, so this is no race

Each piece of writable memory remembers its last write, its last atomic and two of its reads.
Forgetting the others can hide a race, but cannot invent one.

Left alone, as harmless: volatile loads, and several programs storing the same value.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tkc.host_memory import Span
from tkc.interpreter.numerics import Array
from tkc.ir import ops

# The rows of the shadow. A second writer stored the same value as the first, and in either order.
_WRITER, _SECOND_WRITER, _READER, _SECOND_READER, _ATOMIC = range(5)


class Visit(NamedTuple):
    """An access, as memory remembers it."""

    op: ops.Access
    pid: tuple[int, ...]
    segment: int


class Race(Exception):
    """`position` is the place of the later access among the addresses that it touched."""

    def __init__(self, earlier: Visit, position: int) -> None:
        super().__init__()
        self.earlier, self.position = earlier, position


@dataclass
class Knowledge:
    """What one program is sure has already happened."""

    pid: tuple[int, ...]
    segments: int = 0
    current: int | None = None  # None until the first access after a release
    stamps: dict[ops.Access, int] = field(default_factory=dict)  # of the current segment


class RaceDetector:
    """Shadows `spans` in pieces of `grain` bytes. Its methods raise `Race`."""

    def __init__(self, spans: Iterable[Span], grain: int) -> None:
        self._grain = grain
        self._starts, self._ends = np.array(_merged(spans, grain), np.int64).reshape(-1, 2).T
        self._firsts = np.cumsum([0, *self._ends - self._starts])
        # A cell holds a *stamp*: 1 + an index into `_visits`, or 0 for none.
        self._shadow = np.zeros((5, self._firsts[-1]), np.int32)
        self._visits: list[Visit] = []
        self._segments = 0
        self._released: dict[int, int] = {}  # the segments, by address

    def load(self, who: Knowledge, op: ops.Access, addresses: Array) -> None:
        cells, positions = self._cells(addresses, op.accessed.element.size)
        contested = self._shadow[_SECOND_WRITER, cells] != 0
        self._check(who, [_WRITER], cells[~contested], positions[~contested])
        self._check(who, [_ATOMIC], cells, positions)
        crowded = self._unknown(who, self._shadow[_READER, cells])
        self._shadow[np.where(crowded, _SECOND_READER, _READER), cells] = self._stamp(who, op)

    def store(self, who: Knowledge, op: ops.Access, addresses: Array, changes: Array) -> None:
        """`changes` tells, for each address, whether the value differs from the one there."""
        cells, positions = self._cells(addresses, op.accessed.element.size)
        repeats = ~changes[positions] & (self._shadow[_WRITER, cells] != 0)
        fresh, repeated = cells[~repeats], cells[repeats]
        rows = [_WRITER, _SECOND_WRITER, _READER, _SECOND_READER]
        self._check(who, rows, fresh, positions[~repeats])
        self._check(who, [_ATOMIC], cells, positions)
        crowded = self._unknown(who, self._shadow[_WRITER, repeated])
        stamp = self._stamp(who, op)
        self._shadow[_SECOND_WRITER, repeated[crowded]] = stamp
        self._shadow[:, fresh] = 0
        self._shadow[_WRITER, fresh] = stamp

    def atomic(self, who: Knowledge, op: ops.Atomic, addresses: Array) -> None:
        if op.scope == "cta":  # to any other program, it is a plain store
            self.store(who, op, addresses, np.ones(len(addresses), bool))
            return
        places = [] if op.sem == "relaxed" else addresses.tolist()
        held = [self._released.get(place, 0) for place in places]
        # Many addresses share one set, which may be large. So each set is handled once.
        sets = {id(segments): segments for segments in held}
        if op.sem != "release":
            for segments in sets.values():
                who.segments |= segments

        cells, positions = self._cells(addresses, op.accessed.element.size)
        self._check(who, [_WRITER, _SECOND_WRITER, _READER, _SECOND_READER], cells, positions)
        self._shadow[_ATOMIC, cells] = self._stamp(who, op)

        if op.sem in ("release", "acq_rel"):
            own = who.segments
            grown = {key: own if op.sem == "acq_rel" else old | own for key, old in sets.items()}
            self._released.update(zip(places, (grown[id(old)] for old in held), strict=True))
            who.current = None

    def _cells(self, addresses: Array, size: int) -> tuple[Array, Array]:
        """The shadow's cell for each piece that is accessed, and the position of its address."""
        count = size // self._grain
        pieces = np.add.outer(addresses.view(np.int64) // self._grain, np.arange(count)).ravel()
        ranges = self._ends.searchsorted(pieces, side="right")
        kept = np.flatnonzero(ranges < self._starts.searchsorted(pieces, side="right"))
        ranges = ranges[kept]
        return pieces[kept] - self._starts[ranges] + self._firsts[ranges], kept // count

    def _stamp(self, who: Knowledge, op: ops.Access) -> int:
        if who.current is None:
            who.current, who.stamps = self._segments, {}
            who.segments |= 1 << who.current
            self._segments += 1
        if op not in who.stamps:
            self._visits.append(Visit(op, who.pid, who.current))
            who.stamps[op] = len(self._visits)
        return who.stamps[op]

    def _unknown(self, who: Knowledge, stamps: Array) -> Array:
        """Which of `stamps` are of accesses that may not have happened yet, for all `who` knows."""
        if not stamps.any():
            return np.zeros(stamps.shape, bool)
        distinct = np.unique(stamps[stamps != 0]).tolist()
        unknown = [s for s in distinct if not who.segments >> self._visits[s - 1].segment & 1]
        return np.isin(stamps, unknown)

    def _check(self, who: Knowledge, rows: list[int], cells: Array, positions: Array) -> None:
        stamps = self._shadow[np.array(rows), cells[:, None]]
        if (unknown := self._unknown(who, stamps)).any():
            cell, row = np.argwhere(unknown)[0]
            raise Race(self._visits[stamps[cell, row] - 1], int(positions[cell]))


def _merged(spans: Iterable[Span], grain: int) -> list[list[int]]:
    """The first piece and the end of each stretch of memory. Arguments may overlap."""
    ranges: list[list[int]] = []
    for start, end in sorted((span.address // grain, -(-span.end // grain)) for span in spans):
        if ranges and start <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], end)
        else:
            ranges.append([start, end])
    return ranges
