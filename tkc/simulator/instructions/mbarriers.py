"""The `mbarrier` instructions.

A barrier's state is a Python object. Its eight bytes of shared memory hold a marker, which shows
whether something else has been stored over it. The state that an arrival returns is its phase.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tkc.simulator.barriers import Mbarrier, RemoteArrival
from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, U64, Addresses, Indices
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.instruction import Decoder, Instruction
from tkc.simulator.instructions.memory import SCOPES, take_space
from tkc.simulator.lanes import Lanes
from tkc.simulator.spaces import WINDOW_SHIFT, WINDOWS

_SIZE = 8
_MARKER = np.frombuffer(b"mbarrier", np.uint8)


def find_barrier(cluster: Cluster, offset: int, threads: Indices) -> Mbarrier:
    shared = cluster.shared
    contents = shared.gather(np.array([offset]), _SIZE)
    if offset not in cluster.mbarriers or contents.tobytes() != _MARKER.tobytes():
        raise Fault("the mbarrier is not initialised, or has been overwritten", int(threads[0]))
    shared.shadow.atomic(np.full(len(threads), offset), _SIZE, threads, writes=False)
    return cluster.mbarriers[offset]


class Barriers:
    """The operand that names an mbarrier, which may differ between threads."""

    def __init__(self, instruction: Instruction, text: str) -> None:
        instruction.modifiers.flag("b64")
        is_generic = take_space(instruction.modifiers) == "generic"
        self._window = WINDOWS["shared"] << WINDOW_SHIFT if is_generic else 0
        self._address = instruction.address(text)

    def addresses(self, cluster: Cluster, lanes: Lanes) -> Addresses:
        return lanes.pick(self._address(cluster)) - self._window

    def offsets(self, cluster: Cluster, lanes: Lanes) -> Indices:
        return cluster.shared.offsets(self.addresses(cluster, lanes), _SIZE, lanes.threads)

    def of(self, cluster: Cluster, lanes: Lanes) -> Iterator[tuple[Mbarrier, Lanes]]:
        """Each barrier that is named, with the threads that name it."""
        offsets = np.zeros(cluster.width, np.intp)
        offsets[lanes.threads] = named = self.offsets(cluster, lanes)
        for offset in sorted(set(named.tolist())):
            users = lanes.where(offsets == offset)
            yield find_barrier(cluster, offset, users.threads), users

    def remote(self, cluster: Cluster, lanes: Lanes) -> Indices:
        """Those of `lanes` that name a barrier in another CTA."""
        if cluster.geometry.ctas == 1:
            return lanes.threads[:0]
        homes = self.offsets(cluster, lanes) // cluster.shared.stride
        return lanes.threads.compress(homes != cluster.geometry.ranks[lanes.threads])


def _initialize(instruction: Instruction) -> None:
    barriers = Barriers(instruction, instruction.operands[0])
    read_count = instruction.read(instruction.operands[1], U32)

    def run(cluster: Cluster, lanes: Lanes) -> None:
        markers = np.tile(_MARKER, (lanes.count, 1))
        cluster.shared.store(barriers.addresses(cluster, lanes), markers, lanes.threads, False)
        offsets, counts = barriers.offsets(cluster, lanes), lanes.pick(read_count(cluster))
        for offset, count in dict(zip(offsets.tolist(), counts.tolist(), strict=True)).items():
            if offset in cluster.mbarriers:
                raise Fault("the mbarrier is initialised again with no `mbarrier.inval`")
            cluster.mbarriers[offset] = Mbarrier(cluster.ordering, count)

    instruction.step(run)


def _invalidate(instruction: Instruction) -> None:
    barriers = Barriers(instruction, instruction.operands[0])

    def run(cluster: Cluster, lanes: Lanes) -> None:
        if any(barrier.deliveries for barrier, _ in barriers.of(cluster, lanes)):
            raise Fault("a copy that signals this mbarrier has not been waited for")
        for offset in set(barriers.offsets(cluster, lanes).tolist()):
            del cluster.mbarriers[offset]

    instruction.step(run)


def _arrive(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    expects_bytes, releases = (
        modifiers.flag("expect_tx"),
        modifiers.take("release", "relaxed") != "relaxed",
    )
    modifiers.take(*SCOPES)
    target, address, *amount = instruction.operands
    barriers, write = Barriers(instruction, address), instruction.write(target, U64)
    read_amount = instruction.read(amount[0] if amount else "1", U32)

    def run(cluster: Cluster, lanes: Lanes) -> None:
        cluster.progressed = True
        for barrier, users in barriers.of(cluster, lanes):
            write.set(cluster, users, np.full(cluster.width, barrier.phase, np.uint64))
            counts = users.pick(read_amount(cluster))
            for thread in barriers.remote(cluster, users)[:1]:
                phases = barrier.phase, cluster.cluster_barrier.phase_of(thread)
                barrier.remote_arrival = RemoteArrival(cluster.statement, *phases)
            if expects_bytes:
                barrier.expect_bytes(int(counts.sum()))
            clock = cluster.ordering.release(users.threads) if releases else None
            barrier.arrive(users.count if expects_bytes else int(counts.sum()), clock)

    instruction.step(run)


def _expect_bytes(instruction: Instruction) -> None:
    instruction.modifiers.take_prefixed("relaxed", *SCOPES)
    barriers = Barriers(instruction, instruction.operands[0])
    read_count = instruction.read(instruction.operands[1], U32)

    def run(cluster: Cluster, lanes: Lanes) -> None:
        for barrier, users in barriers.of(cluster, lanes):
            barrier.expect_bytes(int(users.pick(read_count(cluster)).sum()))

    instruction.step(run)


def _test(instruction: Instruction) -> None:
    """`try_wait` may give up whenever it likes, so it is the same as `test_wait`."""
    modifiers = instruction.modifiers
    by_parity, acquires = (
        modifiers.flag("parity"),
        modifiers.take("acquire", "relaxed") != "relaxed",
    )
    modifiers.take(*SCOPES)
    target, address, phase = instruction.operands[:3]
    barriers, write = Barriers(instruction, address), instruction.write(target, PRED)
    read_phase = instruction.read(phase, U32 if by_parity else U64)

    def run(cluster: Cluster, lanes: Lanes) -> None:
        phases = read_phase(cluster)
        for thread in barriers.remote(cluster, lanes):
            raise Fault("a thread cannot wait on another CTA's mbarrier", int(thread))
        if by_parity:
            forbid(lanes.pick(phases) > 1, lanes.threads, "a parity must be 0 or 1")
        for barrier, users in barriers.of(cluster, lanes):
            for parity in 0, 1:
                if not (waiters := users.where(phases & 1 == parity)):
                    continue
                done = barrier.has_completed(parity)
                write.set(cluster, waiters, np.full(cluster.width, done))
                cluster.spinning |= not done
                if done:
                    barrier.awaited = barrier.phase
                if done and acquires:
                    cluster.global_space.log.settle()
                    cluster.ordering.acquire(waiters.threads, barrier.completed)

    instruction.step(run)


def check_remote_arrivals(cluster: Cluster) -> None:
    """A CTA's shared memory goes when it exits, so it must first wait for what others send it."""
    for offset, barrier in cluster.mbarriers.items():
        if (arrival := barrier.remote_arrival) and barrier.awaited <= arrival.phase:
            owners = cluster.geometry.ranks == offset // cluster.shared.stride
            if cluster.cluster_barrier.awaited[owners].max() <= arrival.cluster_phase:
                raise Fault(f"a CTA may exit before another's arrival at {arrival.statement}")


DECODERS: dict[str, Decoder] = {
    "mbarrier.init": _initialize,
    "mbarrier.inval": _invalidate,
    "mbarrier.arrive": _arrive,
    "mbarrier.expect_tx": _expect_bytes,
    "mbarrier.test_wait": _test,
    "mbarrier.try_wait": _test,
}
