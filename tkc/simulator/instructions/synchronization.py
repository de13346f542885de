"""Barriers and fences."""

from __future__ import annotations

from functools import partial

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, WARP, Mask
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions.memory import take_semantics
from tkc.simulator.lanes import Lanes


@decodes("bar", "barrier")
def _barrier(instruction: Instruction) -> None:
    modifiers, operands = instruction.modifiers, instruction.operands
    modifiers.take_prefixed("cta", "aligned")
    kind = modifiers.require("sync", "arrive", "red")
    if kind == "red":
        _reducing_barrier(instruction)
    else:
        _arrive(instruction, operands, wait=kind == "sync")


def _arrive(instruction: Instruction, operands: tuple[str, ...], *, wait: bool) -> None:
    read_number, *read_count = (instruction.read(text, U32) for text in operands)
    is_plain = wait and operands == ("0",) and operands == instruction.operands  # not `bar.red`

    def arrive(cluster: Cluster, lanes: Lanes) -> None:
        cluster.global_space.log.settle(wide=False)
        barriers, alone = cluster.barriers, cluster.geometry.ctas == 1
        if is_plain and alone and lanes.count == cluster.live.count and barriers.is_idle():
            cluster.ordering.synchronize_all()
            return
        numbers, counts = read_number(cluster), [read(cluster) for read in read_count]
        for thread in lanes.leaders:
            count = int(counts[0][thread]) if counts else None
            barriers.arrive(thread // WARP, int(numbers[thread]), count, wait, cluster.live.mask)

    def blocked(cluster: Cluster, lanes: Lanes) -> Mask | None:
        return None if cluster.barriers.is_idle() else cluster.barriers.waiting

    instruction.converge()
    instruction.step(arrive)
    if wait:
        instruction.gate(blocked, "other warps")


def _reducing_barrier(instruction: Instruction) -> None:
    operation = instruction.modifiers.require("popc", "and", "or")
    result = instruction.modifiers.type()
    target, number, *count, predicate = instruction.operands
    write, read = instruction.write(target, result), instruction.read(predicate, PRED)

    def vote(cluster: Cluster, lanes: Lanes) -> None:
        # `and` counts the threads that say no.
        np.copyto(cluster.barriers.votes, read(cluster) != (operation == "and"), where=lanes.mask)

    def collect(cluster: Cluster, lanes: Lanes) -> None:
        ayes = cluster.barriers.ayes.copy()
        cluster.barriers.votes[lanes.threads] = False
        write.set(cluster, lanes, {"popc": ayes, "and": ayes == 0, "or": ayes > 0}[operation])

    instruction.step(vote)
    _arrive(instruction, (number, *count), wait=True)
    instruction.step(collect)


@decodes("bar.warp.sync")
def _warp_barrier(instruction: Instruction) -> None:
    members = instruction.converge_members(instruction.operands[0])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        teams = np.unique(lanes.threads // WARP << 32 | lanes.pick(members(cluster)))
        for team in teams.tolist():
            named = np.flatnonzero(team >> np.arange(WARP) & 1)
            cluster.ordering.synchronize((team >> 32) * WARP + named)


@decodes("griddepcontrol")
def _grid_dependency(instruction: Instruction) -> None:
    """Launches run one after another here, so the next is always taken to have been admitted."""
    if instruction.modifiers.require("wait", "launch_dependents") == "wait":
        instruction.step(lambda cluster, lanes: cluster.predecessors.wait(lanes.threads))


@decodes("barrier.cluster")
def _cluster_barrier(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    release = modifiers.take("release", "acquire", "relaxed") != "relaxed"

    def arrive(cluster: Cluster, lanes: Lanes) -> None:
        cluster.cluster_barrier.arrive(lanes.threads, cluster.live.mask, release=release)

    def leave(cluster: Cluster, lanes: Lanes) -> None:
        cluster.global_space.log.settle(wide=True)
        cluster.cluster_barrier.leave(lanes.threads)

    if modifiers.flag("aligned"):
        instruction.converge()
    if modifiers.require("arrive", "wait") == "arrive":
        instruction.step(arrive)
    else:
        instruction.gate(lambda c, _: c.cluster_barrier.must_wait(c.live.mask), "its cluster")
        instruction.step(leave)


@decodes("fence", "membar")
def _fence(instruction: Instruction) -> None:
    instruction.modifiers.flag("gl")
    semantics = take_semantics(instruction.modifiers)
    # A fence that names no semantics is `.acq_rel`.
    acquire, release = (
        half or not semantics.atomic for half in (semantics.acquire, semantics.release)
    )
    is_restricted = instruction.modifiers.take_prefixed("sync_restrict::shared::")
    order = Cluster.order_shared_memory if is_restricted else Cluster.order_memory
    instruction.step(partial(order, acquire=acquire, release=release, wide=semantics.wide))


@decodes("fence.proxy.async")
def _proxy_fence(instruction: Instruction) -> None:
    named = instruction.modifiers.take("global", "shared::cta", "shared::cluster")
    space = named and named.partition("::")[0]
    instruction.step(lambda cluster, lanes: cluster.ordering.fence_proxy(lanes.threads, space))


@decodes("fence.mbarrier_init")
def _initialization_fence(instruction: Instruction) -> None:
    instruction.modifiers.require_all("release", "cluster")
    instruction.step(lambda cluster, lanes: cluster.ordering.publish_initializations(lanes.threads))
