"""The tensor memory of one CTA: 128 lanes of 512 columns of 32 bits, allocated by the column.

An address holds a lane in its upper 16 bits and a column in its lower. Allocations are made from
the last column down, so a kernel that takes its address to be 0 faults.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.fault import Fault
from tkc.simulator.syntax import Statement
from tkc.support.records import record

LANES, COLUMNS = 128, 512
BAND = 16  # no instruction reaches fewer lanes at once
ALL_BANDS = range(LANES // BAND)
_SIZES = (32, 64, 128, 256, 512)
_POISON = 0xFFFFFFFF


def lane_and_column(address: int) -> tuple[int, int]:
    return address >> 16 & 0xFFFF, address & 0xFFFF


@record
class _Allocation:
    columns: range
    statement: Statement


class TensorMemory:
    def __init__(self) -> None:
        self.words = np.full((LANES, COLUMNS), _POISON, np.uint32)
        self.may_allocate = True
        self._allocations: list[_Allocation] = []
        self._last_size = COLUMNS

    def find_room(self, size: int) -> range | None:
        """The columns that an allocation would get, or None if it must wait."""
        if size not in _SIZES:
            raise Fault(f"an allocation takes a power of 2 from 32 to 512 columns, not {size}")
        if not self.may_allocate:
            raise Fault("allocation after `tcgen05.relinquish_alloc_permit`")
        if size > self._last_size:
            raise Fault(f"an allocation of {size} columns follows one of only {self._last_size}")
        taken = {column for each in self._allocations for column in each.columns}
        places = (range(first, first + size) for first in range(COLUMNS - size, -1, -size))
        return next((columns for columns in places if taken.isdisjoint(columns)), None)

    def allocate(self, columns: range, statement: Statement) -> None:
        self._allocations.append(_Allocation(columns, statement))
        self._last_size = len(columns)
        self.words[:, columns.start : columns.stop] = _POISON

    def free(self, address: int, size: int) -> int:
        """Give the cells that it had."""
        kept = [a for a in self._allocations if a.columns != range(address, address + size)]
        if len(kept) == len(self._allocations):
            raise Fault(f"no allocation of tensor memory has {size} columns at {address:#x}")
        cells, self._allocations = self.cells(ALL_BANDS, address, size), kept
        return cells

    def cells(self, bands: range, first: int, count: int) -> int:
        """Check that the columns are allocated, and give a bit for each of them in each band."""
        last = first + count - 1
        if not any(first in a.columns and last in a.columns for a in self._allocations):
            raise Fault(f"columns {first} to {last} of tensor memory are not in one allocation")
        row = (1 << count) - 1 << first
        return sum(row << band * COLUMNS for band in bands)

    def check_freed(self) -> None:
        if self._allocations:
            leaked = self._allocations[0]
            raise Fault(
                f"exit with {len(leaked.columns)} columns of tensor memory still allocated, "
                f"from PTX line {leaked.statement.line}"
            )


def describe_cell(cells: int) -> str:
    band, column = divmod((cells & -cells).bit_length() - 1, COLUMNS)
    return f"lane {band * BAND}, column {column} of tensor memory"
