"""What `tcgen05` adds to a cluster: tensor memory, and the work in flight on it.

A thread's products and copies go down its *pipe*. As with all that is asynchronous here, they
finish only when a wait on an mbarrier needs the `commit` behind them. A pipe's commits arrive in
order, so that wait also brings in the earlier ones.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from tkc.simulator.barriers import Mbarrier, Origin
from tkc.simulator.datatypes import WARP, Indices
from tkc.simulator.descriptors import CHUNK
from tkc.simulator.fault import Fault
from tkc.simulator.geometry import Geometry
from tkc.simulator.ordering import Clock, Ordering
from tkc.simulator.shadow import Shadow
from tkc.simulator.tensor_memory import TensorMemory
from tkc.simulator.tensor_races import Operation, TensorRaces

_Work = tuple[Operation, list[Indices]]  # with the chunks of shared memory that it reads


@dataclass(eq=False)
class _Commit:
    line: int
    work: list[_Work]
    clock: Clock  # what its thread knew
    barriers: Sequence[Mbarrier]
    deliver: Callable[[], None]


@dataclass
class _Pipe:
    uncommitted: list[_Work] = field(default_factory=list)
    commits: deque[_Commit] = field(default_factory=deque)


class TensorCores:
    def __init__(self, geometry: Geometry, ordering: Ordering, shadow: Shadow) -> None:
        self._geometry, self._ordering, self._shadow = geometry, ordering, shadow
        self._memories = [TensorMemory() for _ in range(geometry.ctas)]
        self._races = TensorRaces(ordering)
        self._pipes: defaultdict[int, _Pipe] = defaultdict(_Pipe)  # by thread
        self._transfers: defaultdict[tuple[int, str], list[Operation]] = defaultdict(list)
        self.fence_before, self.fence_after = self._races.fence_before, self._races.fence_after

    def memory_of(self, threads: Indices) -> TensorMemory:
        return self._memories[self._rank(threads)]

    def free(self, warp: Indices, address: int, size: int) -> None:
        cells = self.memory_of(warp).free(address, size)
        operation = Operation("dealloc", warp, self._ordering.statement.line)
        self._races.access(operation, self._rank(warp), cells, writes=True)

    def transfer(self, name: str, warp: Indices, cells: int) -> None:
        """Issue an `ld` or an `st`."""
        operation = self._races.issue(name, warp)
        self._races.access(operation, self._rank(warp), cells, writes=name == "st")
        self._transfers[operation.warp, name].append(operation)

    def finish_transfers(self, name: str, warp: int) -> None:
        for operation in self._transfers.pop((warp, name), ()):
            operation.completed = self._ordering.now

    def enqueue(
        self,
        name: str,
        thread: Indices,
        chunks: list[Indices],
        *,
        read: int = 0,
        written: int,
        accumulator: Hashable = None,
    ) -> None:
        """Issue an `mma` or a `cp`, which reads `chunks` of shared memory."""
        if read & written:
            raise Fault("an operand in tensor memory overlaps the accumulator", int(thread[0]))
        for offsets in chunks:
            self._shadow.begin_read(offsets, CHUNK, thread)
        operation, rank = self._races.issue(name, thread, accumulator), self._rank(thread)
        if read:
            self._races.access(operation, rank, read, writes=False)
        self._races.access(operation, rank, written, writes=True)
        self._pipes[int(thread[0])].uncommitted.append((operation, chunks))

    def commit(self, thread: Indices, barriers: Sequence[Mbarrier]) -> None:
        def deliver() -> None:
            while commit in pipe.commits:
                self._complete(pipe.commits.popleft(), thread)

        for barrier in barriers:
            barrier.promise_arrival()
            barrier.deliveries.append(deliver)
        self.fence_before(thread)
        pipe, ordering = self._pipes[int(thread[0])], self._ordering
        clock = ordering.release(thread)
        commit = _Commit(ordering.statement.line, pipe.uncommitted, clock, barriers, deliver)
        pipe.uncommitted = []
        pipe.commits.append(commit)

    def check_exit(self) -> None:
        for memory in self._memories:
            memory.check_freed()
        for pipe in self._pipes.values():
            # Triton leaves behind a commit that adds no work to one that was waited for.
            if line := next((commit.line for commit in pipe.commits if commit.work), None):
                raise Fault(f"exit before the wait for the `tcgen05.commit` at PTX line {line}")

    def _complete(self, commit: _Commit, thread: Indices) -> None:
        ordering = self._ordering
        agent = ordering.first_pipe + int(thread[0]) // WARP
        for operation, chunks in commit.work:
            operation.completed = ordering.now
            for offsets in chunks:
                self._shadow.end_piped_read(offsets, CHUNK, thread, operation.line)
        ordering.release_agents([agent], commit.clock)
        for barrier in commit.barriers:
            if commit.deliver in barrier.deliveries:
                barrier.deliveries.remove(commit.deliver)
            is_local = barrier.rank == self._rank(thread)
            barrier.keep_promise(commit.clock, Origin.LOCAL if is_local else Origin.WIDE)

    def _rank(self, threads: Indices) -> int:
        return int(self._geometry.ranks[threads[0]])
