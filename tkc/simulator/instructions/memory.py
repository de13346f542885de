"""Loads, stores and address conversions."""

from __future__ import annotations

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, U64, Bytes, Type, unsigned
from tkc.simulator.fault import forbid
from tkc.simulator.instruction import Instruction, decodes, split_address
from tkc.simulator.lanes import Lanes
from tkc.simulator.modifiers import Modifiers
from tkc.simulator.operands import Destination, Variable
from tkc.simulator.program import Reader
from tkc.simulator.spaces import RANK_SHIFT, WINDOW_SHIFT, WINDOWS, window_base
from tkc.support.records import record

_SCOPES = ("cta", "cluster", "gpu", "sys")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")
_SPACE_WORDS = (*WINDOWS, "shared::cta", "shared::cluster", "param::entry", "param::func")


@record
class Semantics:
    atomic: bool
    acquire: bool
    release: bool
    wide: bool  # its scope is more than the CTA


def take_space(modifiers: Modifiers) -> str:
    word = modifiers.take(*_SPACE_WORDS) or "generic"
    return word if word == "shared::cluster" else word.partition("::")[0]


def space_of(instruction: Instruction, address: str) -> str:
    """Take the space that an access names, which a variable in `address` overrides."""
    space, base = take_space(instruction.modifiers), instruction.symbol(split_address(address)[0])
    if isinstance(base, Variable):
        return base.space
    return "local" if space == "param" and not instruction.in_entry else space


def shared_address(instruction: Instruction, text: str) -> Reader:
    """Read an address that must be in shared memory, though it may be written as a generic one."""
    address, base = instruction.address(text), window_base("shared")
    return (lambda c: address(c) - base) if space_of(instruction, text) == "generic" else address


def take_semantics(modifiers: Modifiers) -> Semantics:
    wide = modifiers.take(*_SCOPES) != "cta"
    word = modifiers.take("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
    acquire, release = (word in (half, "acq_rel", "sc") for half in ("acquire", "release"))
    return Semantics(word not in (None, "weak"), acquire, release, wide)


def take_hints(instruction: Instruction) -> tuple[str, ...]:
    """Drop what only tunes the caches, and return the operands without the cache policy."""
    instruction.modifiers.take(*_CACHE_OPERATORS)
    instruction.modifiers.flag("nc")
    hints = instruction.modifiers.take_prefixed("L1::", "L2::")
    return instruction.operands[:-1] if "L2::cache_hint" in hints else instruction.operands


def take_vector(modifiers: Modifiers) -> int:
    return int((modifiers.take("v2", "v4", "v8") or "v1")[1:])


def write_columns(cluster: Cluster, lanes: Lanes, writes: list[Destination], data: Bytes) -> None:
    """Share out each thread's row of bytes among the registers of a vector."""
    columns = data.view(unsigned(data.shape[1] // len(writes))).T
    for write, column in zip(writes, columns, strict=True):
        write.set_picked(cluster, lanes, column)


def _elements(instruction: Instruction, text: str) -> tuple[tuple[str, ...], Type]:
    names = instruction.vector(text)
    if len(names) != take_vector(instruction.modifiers):
        raise instruction.modifiers.unsupported()
    return names, instruction.modifiers.type()


@decodes("ld", "ldu")
def _load(instruction: Instruction) -> None:
    target, source = take_hints(instruction)
    space, semantics = space_of(instruction, source), take_semantics(instruction.modifiers)
    names, element = _elements(instruction, target)
    writes = [instruction.write(name, element) for name in names]
    address, size = instruction.address(source), element.size * len(names)
    # `.cv` is only a hint, so it races like any load. But a loop may well spin on it.
    polls = semantics.atomic or instruction.modifiers.has("cv")

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        addresses = lanes.pick(address(cluster))
        data = cluster.space(space).load(addresses, size, lanes.threads, semantics.atomic)
        write_columns(cluster, lanes, writes, data)
        if polls:
            cluster.note_poll(lanes.threads, addresses, data.view(unsigned(element.size))[:, 0])
        if semantics.acquire:
            cluster.order_memory(lanes, acquire=True, release=False, wide=semantics.wide)


@decodes("st")
def _store(instruction: Instruction) -> None:
    target, source = take_hints(instruction)
    space, semantics = space_of(instruction, target), take_semantics(instruction.modifiers)
    address = instruction.address(target)
    read = instruction.read_rows(*_elements(instruction, source))

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        addresses, data = lanes.pick(address(cluster)), lanes.pick(read(cluster))
        cluster.space(space).store(addresses, data, lanes.threads, semantics.atomic)
        if semantics.release:
            cluster.order_memory(lanes, acquire=False, release=True, wide=semantics.wide)


@decodes("cvta")
def _convert_address(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    to_space, window = modifiers.flag("to"), window_base(take_space(modifiers))
    modifiers.require("u64")
    write = instruction.write(instruction.operands[0], U64)
    address = instruction.address(instruction.operands[1])
    shift = np.uint64(-window % 2**64 if to_space else window)
    instruction.step(lambda cluster, lanes: write.set(cluster, lanes, address(cluster) + shift))


@decodes("isspacep")
def _is_in_space(instruction: Instruction) -> None:
    space = take_space(instruction.modifiers)
    # The window of the parameters lies inside the global one.
    windows = [window_base(name) for name in ((space, "param") if space == "global" else (space,))]
    write = instruction.write(instruction.operands[0], PRED)
    address = instruction.address(instruction.operands[1])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        addresses = address(cluster)
        inside = np.isin(addresses >> WINDOW_SHIFT << WINDOW_SHIFT, np.array(windows, np.uint64))
        if space == "shared":
            named = addresses >> RANK_SHIFT & 0xFF
            inside &= (named == 0) | (named == cluster.geometry.ranks + 1)
        write.set(cluster, lanes, inside)


@decodes("mapa")
def _map_address(instruction: Instruction) -> None:
    take_space(instruction.modifiers)
    pointer = instruction.modifiers.type()
    target, source, cta = instruction.operands
    write, address = instruction.write(target, pointer), instruction.address(source)
    read_rank = instruction.read(cta, U32)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        ranks, ctas = read_rank(cluster), cluster.geometry.ctas
        forbid(lanes.pick(ranks) >= ctas, lanes.threads, "the cluster has no CTA of that rank")
        mapped = address(cluster) & ~np.uint64(0xFF << RANK_SHIFT)
        if ctas > 1:
            mapped |= ranks + 1 << RANK_SHIFT
        write.set(cluster, lanes, mapped.astype(pointer.storage))


@decodes("prefetch", "prefetchu")
def _prefetch(instruction: Instruction) -> None:
    """There are no caches, and a prefetch of any address is harmless."""
    take_space(instruction.modifiers)
    instruction.modifiers.take_prefixed("L1", "L2", "tensormap")


@decodes("createpolicy")
def _create_policy(instruction: Instruction) -> None:
    instruction.modifiers.take_prefixed("fractional", "range", "global", "L2::", "b64")
    write, zero = instruction.write(instruction.operands[0], U64), instruction.read("0", U64)
    instruction.step(lambda cluster, lanes: write.set(cluster, lanes, zero(cluster)))
