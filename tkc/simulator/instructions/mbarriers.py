"""The `mbarrier` instructions.

A barrier's state is a Python object. Its eight bytes of shared memory hold a marker, which shows
whether something else has been stored over it. The state that an arrival returns is its phase.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tkc.simulator.barriers import Mbarrier, Origin, RemoteArrival
from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, U64, WARP, Indices
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions.memory import shared_address
from tkc.simulator.lanes import Lanes
from tkc.simulator.modifiers import Modifiers
from tkc.simulator.program import Reader

_SIZE = 8
_MARKER = np.frombuffer(b"mbarrier", np.uint8)


def find_barrier(cluster: Cluster, offset: int, threads: Indices) -> Mbarrier:
    shared = cluster.shared
    contents = shared.gather(np.array([offset]), _SIZE)
    if offset not in cluster.mbarriers or contents.tobytes() != _MARKER.tobytes():
        raise Fault("the mbarrier is not initialised, or has been overwritten", int(threads[0]))
    shared.shadow.atomic(np.full(len(threads), offset), _SIZE, threads, writes=False)
    return cluster.mbarriers[offset]


def multicast_ranks(cluster: Cluster, read_mask: Reader, thread: Indices) -> list[int]:
    mask = int(read_mask(cluster)[thread[0]])
    if mask >> cluster.geometry.ctas:
        raise Fault("the multicast names a CTA outside the cluster")
    return [rank for rank in range(cluster.geometry.ctas) if mask >> rank & 1]


class Barriers:
    """The operand that names an mbarrier, which may differ between threads."""

    def __init__(self, instruction: Instruction, text: str, *, remote: bool = False) -> None:
        """With `remote` it may be in another CTA, unless the instruction says `.shared::cta`."""
        modifiers = instruction.modifiers
        modifiers.flag("b64")
        self._remote = remote and not (modifiers.has("shared") or modifiers.has("shared::cta"))
        self._address = shared_address(instruction, text)

    def offsets(self, cluster: Cluster, lanes: Lanes) -> Indices:
        addresses = lanes.pick(self._address(cluster))
        return cluster.shared.offsets(addresses, _SIZE, lanes.threads, remote=self._remote)

    def of(self, cluster: Cluster, lanes: Lanes) -> Iterator[tuple[Mbarrier, Lanes]]:
        """Each barrier that is named, with the threads that name it."""
        offsets = np.zeros(cluster.width, np.intp)
        offsets[lanes.threads] = named = self.offsets(cluster, lanes)
        for offset in sorted(set(named.tolist())):
            users = lanes.where(offsets == offset)
            yield find_barrier(cluster, offset, users.threads), users


def _take_semantics(modifiers: Modifiers, default: str) -> tuple[bool, bool]:
    """Whether an arrival or a wait orders memory, and whether its scope is more than the CTA."""
    orders = modifiers.take(default, "relaxed") != "relaxed"
    return orders, modifiers.take("cta", "cluster") == "cluster"


@decodes("mbarrier.init")
def _initialize(instruction: Instruction) -> None:
    barriers = Barriers(instruction, instruction.operands[0])
    read_count = instruction.read(instruction.operands[1], U32)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        shared, ordering = cluster.shared, cluster.ordering
        offsets, counts = barriers.offsets(cluster, lanes), lanes.pick(read_count(cluster))
        agents = ordering.first_initializer + lanes.threads // WARP
        shared.shadow.write(offsets, _SIZE, lanes.threads, agents, None)
        shared.scatter(offsets, np.tile(_MARKER, (lanes.count, 1)))
        ordering.learn(lanes.threads, agents)
        for offset, count in dict(zip(offsets.tolist(), counts.tolist(), strict=True)).items():
            if offset in cluster.mbarriers:
                raise Fault("the mbarrier is initialised again with no `mbarrier.inval`")
            cluster.mbarriers[offset] = Mbarrier(ordering, offset // shared.stride, count)


@decodes("mbarrier.inval")
def _invalidate(instruction: Instruction) -> None:
    barriers = Barriers(instruction, instruction.operands[0])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        if any(barrier.deliveries for barrier, _ in barriers.of(cluster, lanes)):
            raise Fault("a copy or commit that signals this mbarrier has not been waited for")
        for offset in set(barriers.offsets(cluster, lanes).tolist()):
            del cluster.mbarriers[offset]


@decodes("mbarrier.arrive")
def _arrive(instruction: Instruction) -> None:
    expects_bytes = instruction.modifiers.flag("expect_tx")
    releases, wide = _take_semantics(instruction.modifiers, "release")
    target, address, *amount = instruction.operands
    # An arrival in another CTA cannot return a state.
    barriers = Barriers(instruction, address, remote=target == "_")
    write = instruction.write(target, U64)
    read_amount = instruction.read(amount[0] if amount else "1", U32)

    def arrive(cluster: Cluster, barrier: Mbarrier, users: Lanes, origin: Origin) -> None:
        ordering, total = cluster.ordering, int(users.pick(read_amount(cluster)).sum())
        if expects_bytes:
            barrier.expect_bytes(total)
        if releases:
            clock = ordering.release(users.threads)
        else:  # only what a fence has released
            clock = ordering.published(barrier.rank if origin is Origin.LOCAL else None)
        barrier.arrive(users.count if expects_bytes else total, clock, origin)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        cluster.progressed = True
        for barrier, users in barriers.of(cluster, lanes):
            write.set(cluster, users, np.full(cluster.width, barrier.phase, np.uint64))
            is_local = cluster.geometry.ranks == barrier.rank
            if remote := users.where(~is_local):
                note_remote_arrival(cluster, barrier, remote.threads[0])
                arrive(cluster, barrier, remote, Origin.WIDE if wide else Origin.NARROW)
            if local := users.where(is_local):
                arrive(cluster, barrier, local, Origin.LOCAL)


@decodes("mbarrier.expect_tx")
def _expect_bytes(instruction: Instruction) -> None:
    instruction.modifiers.take_prefixed("relaxed", "cta", "cluster")
    barriers = Barriers(instruction, instruction.operands[0], remote=True)
    read_count = instruction.read(instruction.operands[1], U32)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for barrier, users in barriers.of(cluster, lanes):
            barrier.expect_bytes(int(users.pick(read_count(cluster)).sum()))


@decodes("mbarrier.test_wait", "mbarrier.try_wait")
def _test(instruction: Instruction) -> None:
    """`try_wait` may give up whenever it likes, so it is the same as `test_wait`."""
    by_parity = instruction.modifiers.flag("parity")
    acquires, wide = _take_semantics(instruction.modifiers, "acquire")
    target, address, phase = instruction.operands[:3]
    barriers, write = Barriers(instruction, address), instruction.write(target, PRED)
    read_phase = instruction.read(phase, U32 if by_parity else U64)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        phases = read_phase(cluster)
        if by_parity:
            forbid(lanes.pick(phases) > 1, lanes.threads, "a parity must be 0 or 1")
        for barrier, users in barriers.of(cluster, lanes):
            if not by_parity:
                stale = barrier.phase - users.pick(phases) > 1
                forbid(stale, users.threads, "the state is of neither this phase nor the last")
            for parity in 0, 1:
                if not (waiters := users.where(phases & 1 == parity)):
                    continue
                done = barrier.has_completed(parity)
                write.set(cluster, waiters, np.full(cluster.width, done))
                cluster.spinning |= not done
                if done:
                    barrier.pass_wait(waiters.threads, acquire=acquires, wide=wide)
                if done and acquires:
                    cluster.global_space.log.settle(wide=barrier.hears_other_ctas(wide=wide))


def note_remote_arrival(cluster: Cluster, barrier: Mbarrier, thread: int) -> None:
    phases = barrier.phase, cluster.cluster_barrier.phase_of(thread)
    barrier.remote_arrival = RemoteArrival(cluster.statement, *phases)


def check_remote_arrivals(cluster: Cluster) -> None:
    """A CTA's shared memory goes when it exits, so it must first wait for what others send it."""
    for barrier in cluster.mbarriers.values():
        if (arrival := barrier.remote_arrival) and barrier.awaited <= arrival.phase:
            owners = cluster.geometry.ranks == barrier.rank
            if cluster.cluster_barrier.awaited[owners].max() <= arrival.cluster_phase:
                raise Fault(f"a CTA may exit before another's arrival at {arrival.statement}")
