"""`cp.async`. A copy reads its source and writes its target only when a wait demands it."""

from __future__ import annotations

import numpy as np

from tkc.simulator.barriers import Mbarrier
from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, Array, Mask
from tkc.simulator.fault import forbid
from tkc.simulator.global_races import Access
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions.mbarriers import Barriers
from tkc.simulator.instructions.memory import take_hints
from tkc.simulator.lanes import Lanes
from tkc.simulator.pending import Copy, Ticket
from tkc.simulator.program import Reader, Register
from tkc.simulator.spaces import load_prefixes


def _source_length(instruction: Instruction, size: int, operands: list[str]) -> Reader:
    """The fourth operand is how many bytes to read, or a predicate that says to read none."""
    text = operands[0] if operands else str(size)
    symbol = instruction.symbol(text.removeprefix("!"))
    if isinstance(symbol, Register) and symbol.dtype == bool:
        ignore = instruction.read(text, PRED)
        return lambda cluster: np.where(ignore(cluster), 0, size)
    return instruction.read(text, U32)


@decodes("cp.async")
def _copy(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    sizes = (4, 8, 16) if modifiers.require("ca", "cg") == "ca" else (16,)
    modifiers.require("shared", "shared::cta")
    modifiers.require("global")
    target, source, size_text, *rest = take_hints(instruction)
    size = instruction.integer(size_text)
    if size not in sizes:
        raise modifiers.unsupported()
    read_target, read_source = instruction.address(target), instruction.address(source)
    read_length = _source_length(instruction, size, rest)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        shared, space, threads = cluster.shared, cluster.global_space, lanes.threads
        offsets = shared.offsets(lanes.pick(read_target(cluster)), size, threads)
        sources, lengths = lanes.pick(read_source(cluster)), lanes.pick(read_length(cluster))
        forbid(lengths > size, threads, "the source size is larger than the copy")
        forbid((sources % size != 0) & (lengths > 0), threads, "the source is misaligned")
        load_prefixes(space.memory, sources, lengths, size, threads)  # to fault at this line
        reads = lengths > 0
        cluster.predecessors.check(sources[reads], size, threads[reads], write=False)
        if (whole := lengths == size).any():
            space.log.add(Access(cluster.statement, sources[whole], threads[whole], size))
        shared.shadow.begin_write(offsets, size, threads)

        def land(rows: Mask, agents: Array) -> None:
            data = load_prefixes(space.memory, sources[rows], lengths[rows], size, threads[rows])
            read = whole[rows]
            space.note_read(sources[rows][read], size, agents[read])
            shared.scatter(offsets[rows], data)
            shared.shadow.end_write(offsets[rows], size, agents, generic=True)

        cluster.copies.issue(Copy(land, threads.copy()), threads)


def _complete(cluster: Cluster, ticket: Ticket[Copy], rows: Mask) -> None:
    ticket.pending &= ~rows
    agents = ticket.work.agents[rows]
    ticket.work.land(rows, agents)
    if agents.max() >= cluster.width:  # a thread knows of its own copies, whoever tracks them
        cluster.ordering.learn(ticket.threads[rows], agents)


@decodes("cp.async.commit_group")
def _commit(instruction: Instruction) -> None:
    instruction.step(lambda cluster, lanes: cluster.copies.commit(lanes))


@decodes("cp.async.wait_group", "cp.async.wait_all")
def _wait(instruction: Instruction) -> None:
    commits_first = not instruction.operands  # `wait_all`
    newest = 0 if commits_first else instruction.integer(instruction.operands[0])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        if commits_first:
            cluster.copies.commit(lanes)
        for ticket, rows in cluster.copies.due(lanes, newest):
            _complete(cluster, ticket, rows)


@decodes("cp.async.mbarrier.arrive")
def _arrive_when_done(instruction: Instruction) -> None:
    counts = instruction.modifiers.flag("noinc")
    barriers = Barriers(instruction, instruction.operands[0])

    def track(cluster: Cluster, barrier: Mbarrier, lanes: Lanes) -> None:
        tracked = cluster.copies.due(lanes, -1)
        agents: set[int] = set()
        for ticket, rows in tracked:
            # A copy that an earlier mbarrier tracks keeps that one as its agent.
            ticket.work.agents[rows & (ticket.work.agents < cluster.width)] = barrier.agent
            agents.update(ticket.work.agents[rows].tolist())
        if not counts:
            barrier.arrivals_left += lanes.count

        def deliver() -> None:
            for ticket, rows in tracked:
                if (left := rows & ticket.pending).any():
                    _complete(cluster, ticket, left)
            barrier.publish_copies(agents)
            barrier.arrive(lanes.count, None)

        barrier.deliveries.append(deliver)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for barrier, users in barriers.of(cluster, lanes):
            track(cluster, barrier, users)
