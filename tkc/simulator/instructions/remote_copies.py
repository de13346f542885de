"""Asynchronous writes to another CTA's shared memory, which signal an mbarrier there.

`st.async` and `red.async` take their data from registers, and a bulk copy or reduction from the
thread's own shared memory. Each lands when a wait on its mbarrier needs it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tkc.simulator.barriers import Mbarrier
from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import U32, Bytes, Indices, Mask
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions.atomics import Combine, take_combination
from tkc.simulator.instructions.mbarriers import Barriers, find_barrier
from tkc.simulator.instructions.memory import shared_address, take_vector
from tkc.simulator.lanes import Lanes

_CHUNK = 16
_COMPLETION = "mbarrier::complete_tx::bytes"


def _check_target(cluster: Cluster, offsets: Indices, barrier: Mbarrier, threads: Indices) -> None:
    if cluster.geometry.ctas == 1:
        raise Fault("this instruction needs a cluster of several CTAs")
    owners = offsets // cluster.shared.stride
    forbid(owners != barrier.rank, threads, "the mbarrier is not in the CTA that is written")
    cluster.visits.check_started(owners, threads)


def _send(
    cluster: Cluster,
    barrier: Mbarrier,
    offsets: Indices,
    size: int,
    threads: Indices,
    fetch: Callable[[], Bytes],
    combine: Combine | None,
    *,
    generic: bool,
) -> None:
    """Write or combine what `fetch` gives, once a wait on `barrier` needs it."""
    shared, statement, agents = cluster.shared, cluster.statement, np.array([barrier.agent])
    if combine:
        shared.shadow.atomic(offsets, size, threads, writes=True)
    elif generic:
        forbid(_repeats(offsets), threads, "asynchronous write races with another thread's")
        for _, senders in cluster.geometry.by_cta(threads):
            shared.shadow.begin_remote_write(offsets[np.isin(threads, senders)], size, senders)
    else:
        shared.shadow.begin_bulk_write(offsets, size, threads[:1])

    known = cluster.ordering.release(threads) if generic else None

    def deliver() -> None:
        if combine:
            for offset, row in zip(offsets[:, None], fetch()[:, None], strict=True):
                shared.scatter(offset, combine(shared.gather(offset, size), row))
            shared.shadow.end_reduction(offsets, size, threads, agents)
        else:
            shared.scatter(offsets, fetch())
            shared.shadow.end_write(offsets, size, agents, generic=generic)
        cluster.bulk_loads.remove(statement)
        cluster.progressed = True
        if known is not None:
            barrier.hear_of(known)
        barrier.publish_copies({barrier.agent})
        barrier.expect_bytes(-size * len(offsets))

    cluster.progressed = True
    cluster.bulk_loads.append(statement)
    barrier.deliveries.append(deliver)


def _repeats(offsets: Indices) -> Mask:
    repeated = np.ones(len(offsets), bool)
    repeated[np.unique(offsets, return_index=True)[1]] = False
    return repeated


@decodes("st.async", "red.async")
def _from_registers(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    modifiers.take_prefixed("weak", "relaxed", "cluster")
    modifiers.require(_COMPLETION)
    target, source, signalled = instruction.operands
    count, element, names = take_vector(modifiers), modifiers.type(), instruction.vector(source)
    size = count * element.size
    if count != len(names) or element.size < 4 or size > _CHUNK:
        raise modifiers.unsupported()
    combine = take_combination(modifiers, element, "shared") if modifiers.name == "red" else None
    is_generic = not modifiers.has("shared::cluster")
    address = shared_address(instruction, target) if is_generic else instruction.address(target)
    barriers = Barriers(instruction, signalled, remote=True)
    read = instruction.read_rows(names, element)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        addresses, rows = address(cluster), read(cluster)
        for barrier, users in barriers.of(cluster, lanes):
            threads = users.threads
            offsets = cluster.shared.offsets(users.pick(addresses), size, threads, remote=True)
            _check_target(cluster, offsets, barrier, threads)
            fetch = users.pick(rows).copy
            _send(cluster, barrier, offsets, size, threads, fetch, combine, generic=True)


def decode_bulk_copy(
    instruction: Instruction, operands: tuple[str, ...], combine: Combine | None
) -> None:
    """The rest of a bulk copy or reduction from `.shared::cta` to `.shared::cluster`."""
    instruction.modifiers.require(_COMPLETION)
    read_target, read_source, read_barrier = (instruction.address(operands[i]) for i in (0, 1, 3))
    read_length = instruction.read(operands[2], U32)

    def start(cluster: Cluster, thread: Indices) -> None:
        shared, length = cluster.shared, int(read_length(cluster)[thread[0]])
        if length % _CHUNK or not 0 < length <= shared.stride:
            raise Fault(f"a bulk copy cannot move {length} bytes")
        steps = np.arange(0, length, _CHUNK, dtype=np.uint64)
        threads, rank = thread.repeat(len(steps)), int(cluster.geometry.ranks[thread[0]])
        sources = shared.offsets(read_source(cluster)[thread] + steps, _CHUNK, threads)
        targets = shared.offsets(read_target(cluster)[thread] + steps, _CHUNK, threads, remote=True)
        signalled = shared.offsets(read_barrier(cluster)[thread], 8, thread, remote=True)
        barrier = find_barrier(cluster, int(signalled[0]), thread)
        _check_target(cluster, targets, barrier, threads)
        if barrier.rank == rank:
            raise Fault("a bulk copy within shared memory must go to another CTA")
        shared.shadow.begin_read(sources, _CHUNK, thread)

        def fetch() -> Bytes:
            shared.shadow.end_read(sources, _CHUNK, int(thread[0]), barrier.agent)
            cluster.visits.record(rank, np.array([barrier.agent]))
            return shared.gather(sources, _CHUNK)

        _send(cluster, barrier, targets, _CHUNK, threads, fetch, combine, generic=False)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for thread in lanes.threads[:, None]:
            start(cluster, thread)
