"""Exchanges between the lanes of a warp. None of them orders memory."""

from __future__ import annotations

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, S32, U32, WARP, Array, Mask
from tkc.simulator.formulas.integer import REDUCTIONS
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.lanes import Lanes, ballots

_LANE_IDS = np.arange(WARP, dtype=np.uint32)


@decodes("shfl.sync")
def _shuffle(instruction: Instruction) -> None:
    mode = instruction.modifiers.require("up", "down", "bfly", "idx")
    instruction.modifiers.require("b32")
    target, value, lane_operand, bounds, mask = instruction.operands
    members = instruction.converge_members(mask)
    write, write_valid = instruction.write_pair(target, U32)
    read = instruction.read(value, U32)
    read_lane, read_bounds = instruction.read(lane_operand, S32), instruction.read(bounds, S32)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        thread = np.arange(cluster.width)
        lane, b, c = thread & 31, read_lane(cluster) & 31, read_bounds(cluster)
        segment = c >> 8 & 31
        limit = lane & segment | c & 31 & ~segment
        indexed = lane & segment | b & ~segment
        source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": indexed}[mode]
        valid = source >= limit if mode == "up" else source <= limit
        source = np.where(valid, source, lane)
        # What comes from a lane that takes no part is undefined, so make it poison.
        takes_part = (members(cluster) & lanes.ballots) >> source & 1
        values = np.where(takes_part, read(cluster)[thread - lane + source], 0xFFFFFFFF)
        write.set(cluster, lanes, values)
        if write_valid:
            write_valid.set(cluster, lanes, valid)


@decodes("vote.sync")
def _vote(instruction: Instruction) -> None:
    mode = instruction.modifiers.require("all", "any", "uni", "ballot")
    target, predicate, mask = instruction.operands
    members = instruction.converge_members(mask)
    write = instruction.write(target, instruction.modifiers.type())
    read = instruction.read(predicate, PRED)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        voters = members(cluster) & lanes.ballots
        ayes = voters & ballots(read(cluster))
        every, some = ayes == voters, ayes != 0
        results = {"all": every, "any": some, "uni": every | ~some, "ballot": ayes}
        write.set(cluster, lanes, results[mode])


def _peers(values: Array, members: Array, lanes: Lanes) -> tuple[Array, Mask]:
    """For each thread, the values of its warp and which of them take part."""
    rows = values.reshape(-1, WARP).repeat(WARP, axis=0)
    return rows, (members & lanes.ballots)[:, None] >> _LANE_IDS & 1 != 0


@decodes("redux.sync")
def _reduce(instruction: Instruction) -> None:
    name, operand = instruction.modifiers.require(*REDUCTIONS), instruction.modifiers.type()
    if operand.is_float:
        raise instruction.modifiers.unsupported()
    target, value, mask = instruction.operands
    members = instruction.converge_members(mask)
    write, read = instruction.write(target, operand), instruction.read(value, operand)
    limits = np.iinfo(operand.storage)
    identity = {"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        rows, taking_part = _peers(read(cluster), members(cluster), lanes)
        terms = np.where(taking_part, rows, identity)
        write.set(cluster, lanes, REDUCTIONS[name].reduce(terms, axis=1, dtype=operand.storage))


@decodes("match.any.sync", "match.all.sync")
def _match(instruction: Instruction) -> None:
    needs_all = instruction.modifiers.has("all")
    target, value, mask = instruction.operands
    members = instruction.converge_members(mask)
    write, write_agreed = instruction.write_pair(target, U32)
    read = instruction.read(value, instruction.modifiers.type())

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        rows, taking_part = _peers(read(cluster), members(cluster), lanes)
        equal = taking_part & (rows == read(cluster)[:, None])
        if needs_all:
            agreed = (equal == taking_part).all(axis=1)
            equal &= agreed[:, None]
            if write_agreed:
                write_agreed.set(cluster, lanes, agreed)
        write.set(cluster, lanes, np.packbits(equal, bitorder="little").view(np.uint32))


@decodes("elect.sync")
def _elect(instruction: Instruction) -> None:
    """The ISA promises only that the choice is repeatable. Here it is the lowest lane."""
    members = instruction.converge_members(instruction.operands[1])
    write_lane, write_elected = instruction.write_pair(instruction.operands[0], U32)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        candidates = members(cluster) & lanes.ballots
        leader = np.bitwise_count(candidates - 1 & ~candidates).astype(np.uint32)
        write_lane.set(cluster, lanes, leader)
        if write_elected:
            write_elected.set(cluster, lanes, leader == np.arange(cluster.width) % WARP)


@decodes("activemask.b32")
def _active_mask(instruction: Instruction) -> None:
    write = instruction.write(instruction.operands[0], U32)
    instruction.step(lambda cluster, lanes: write.set(cluster, lanes, lanes.ballots))
