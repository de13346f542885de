"""Which `tcgen05` operations are ordered, and the hazards in tensor memory between the others.

All of them are asynchronous. An access may follow one that it conflicts with in three ways:

    after `ld`, `st`    wait::ld or wait::st; then, for another warp, fence::before_thread_sync,
                        a barrier, and fence::after_thread_sync
    after `mma`, `cp`   commit, a wait on its mbarrier, and fence::after_thread_sync
    in a pipeline       nothing in one thread; both fences and a barrier between two

An operation takes effect when it is issued. That cannot be observed, since all else is a fault.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tkc.simulator.datatypes import WARP, Indices
from tkc.simulator.fault import Fault
from tkc.simulator.ordering import Ordering
from tkc.simulator.tensor_memory import describe_cell


@dataclass
class Operation:
    """One instruction of one warp or thread. A time of 0 means "not yet"."""

    name: str  # `ld`, `st`, `mma`, `cp` or `dealloc`
    threads: Indices
    line: int
    accumulator: Hashable = None  # its address, shape and kind
    completed: int = 0
    fenced: int = 0  # when a `fence::before_thread_sync` passed it on

    @property
    def warp(self) -> int:
        return int(self.threads[0]) // WARP

    @property
    def is_transfer(self) -> bool:
        return self.name in ("ld", "st")

    def __str__(self) -> str:
        who = f"warp {self.warp}" if self.is_transfer else f"thread {self.threads[0]}"
        return f"the `tcgen05.{self.name}` of {who} at PTX line {self.line}"


@dataclass
class _Access:
    operation: Operation
    cells: int  # those that no later access stands for
    writes: bool


def _is_pipelined(earlier: _Access, later: Operation) -> bool:
    match earlier.operation.name, later.name:
        case "mma", "mma":
            return earlier.writes and earlier.operation.accumulator == later.accumulator
        case "cp", "mma":
            return True
        # The ISA lists neither, but CUTLASS copies each step's scales over the last step's.
        case "mma", "cp":
            return not earlier.writes
        case "cp", "cp":
            return True
    return False


class TensorRaces:
    """For a cluster."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._accesses: defaultdict[int, list[_Access]] = defaultdict(list)  # by the CTA's rank
        self._unfenced: list[Operation] = []
        # What each thread knew at its last `fence::after_thread_sync`.
        self._admitted = np.zeros((ordering.width, ordering.agents), np.int32)

    def issue(self, name: str, threads: Indices, accumulator: Hashable = None) -> Operation:
        operation = Operation(name, threads, self._ordering.statement.line, accumulator)
        self._unfenced.append(operation)
        return operation

    def access(self, operation: Operation, rank: int, cells: int, *, writes: bool) -> None:
        accesses = self._accesses[rank]
        for earlier in accesses:
            if not (overlap := earlier.cells & cells):
                continue
            if (writes or earlier.writes) and (hazard := self._hazard(earlier, operation)):
                access = f"`tcgen05.{operation.name}` at {describe_cell(overlap)}"
                raise Fault(f"{access} {hazard}", int(operation.threads[0]))
            if writes or (not earlier.writes and _same_issuer(earlier.operation, operation)):
                earlier.cells ^= overlap
        accesses[:] = [each for each in accesses if each.cells]
        if operation.name != "dealloc":
            accesses.append(_Access(operation, cells, writes))

    def fence_before(self, threads: Indices) -> None:
        """Pass on the products and copies of `threads`, and their warps' finished transfers."""
        fencing = np.zeros(self._ordering.width, bool)
        fencing[threads] = True
        for operation in self._unfenced:
            is_ready = operation.completed or not operation.is_transfer
            if is_ready and fencing[operation.threads].any():
                operation.fenced = self._ordering.now
        self._unfenced = [each for each in self._unfenced if not each.fenced]

    def fence_after(self, threads: Indices) -> None:
        self._admitted[threads] = self._ordering.knowledge(threads)

    def _hazard(self, earlier: _Access, later: Operation) -> str | None:
        ordering, first = self._ordering, earlier.operation
        warp = ordering.first_warp + first.warp
        if _is_pipelined(earlier, later):
            thread = later.threads[0]
            if thread == first.threads[0] or 0 < first.fenced <= self._admitted[thread, warp]:
                return None
        if not first.completed:
            wait = f"`tcgen05.wait::{first.name}`" if first.is_transfer else "wait"
            return f"comes before the {wait} for {first}"
        if first.is_transfer and first.warp == later.warp:
            return None
        agent = warp if first.is_transfer else ordering.first_pipe + first.warp
        time = first.fenced if first.is_transfer else first.completed
        if 0 < time <= self._admitted[later.threads, agent].min():
            return None
        known = ordering.knowledge(later.threads)[:, agent].min()
        if known < first.completed:
            return f"races with {first}"
        if later.name == "dealloc":  # which is synchronous, and so needs no fence
            return None
        missing = "after" if 0 < time <= known else "before"
        return f"needs a `tcgen05.fence::{missing}_thread_sync` to follow {first}"


def _same_issuer(earlier: Operation, later: Operation) -> bool:
    """Whether whatever completes `later` completes `earlier` too."""
    return earlier.name == later.name and bool(earlier.threads[0] == later.threads[0])
