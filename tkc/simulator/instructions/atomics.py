"""`atom` and `red`. Threads that name one address take their turns in the order of their ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import F32, Addresses, Array, Bytes, Indices, Type, unsigned
from tkc.simulator.fault import Fault
from tkc.simulator.formulas import floating
from tkc.simulator.formulas.compare import choose
from tkc.simulator.formulas.formula import Compute
from tkc.simulator.formulas.integer import REDUCTIONS
from tkc.simulator.formulas.rounding import flush
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions import memory
from tkc.simulator.lanes import Lanes
from tkc.simulator.modifiers import Modifiers
from tkc.simulator.spaces import SHARED_SPACES, split_generic

_UPDATES: dict[str, Compute] = {
    **REDUCTIONS,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: choose(new, old, old == expected),
}


def _update(name: str, operand: Type, space: str) -> Compute:
    if name == "add" and operand == F32 and space == "global":
        # In global memory this one instruction flushes subnormals.
        return lambda old, term: flush(flush(old) + flush(term))
    if operand.is_float and name in ("min", "max"):
        return floating.minimum if name == "min" else floating.maximum
    return _UPDATES[name]


Combine = Callable[[Bytes, Bytes], Bytes]  # what memory holds and what is sent, to their result

_COMBINED_TYPES = {
    "add": ("u32", "s32", "u64", "s64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("b32", "u32", "s32", "b64", "u64", "s64")),
}


def take_operation(modifiers: Modifiers) -> str:
    """That of an asynchronous reduction."""
    return modifiers.require(*_COMBINED_TYPES)


def combination(operation: str, operand: Type, space: str, flushes: bool = True) -> Combine:
    """What an asynchronous reduction does to rows of bytes."""
    if operand.name not in _COMBINED_TYPES[operation] or (operand.is_float and space != "global"):
        raise Fault(f"there is no asynchronous `{operation}` of `{operand.name}` in {space} memory")
    keeps_subnormals = operation == "add" and not flushes
    update = _UPDATES["add"] if keeps_subnormals else _update(operation, operand, space)
    element = operand.element
    return lambda old, new: update(old.view(element), new.view(element)).view(np.uint8)


def take_combination(modifiers: Modifiers, operand: Type, space: str) -> Combine:
    operation = take_operation(modifiers)
    if operation == "add" and operand.size == 2:
        modifiers.require("noftz")
    return combination(operation, operand, space)


def _turns(cells: Indices, counts: Array) -> Iterator[Indices]:
    """The first thread of each cell, then the second of those that have one, and so on."""
    by_cell, starts = cells.argsort(kind="stable"), counts.cumsum() - counts
    for turn in range(counts.max()):
        yield by_cell[starts[counts > turn] + turn]


@decodes("atom", "red")
def _atomic(instruction: Instruction) -> None:
    modifiers, operands = instruction.modifiers, list(memory.take_hints(instruction))
    semantics = memory.take_semantics(modifiers)
    count, operand = memory.take_vector(modifiers), modifiers.type()
    modifiers.flag("noftz")
    operation = modifiers.require(*_UPDATES)
    results = instruction.vector(operands.pop(0)) if modifiers.name == "atom" else ()
    writes = [instruction.write(name, operand) for name in results]
    named, address = memory.space_of(instruction, operands[0]), instruction.address(operands[0])
    readers = [instruction.read_rows(instruction.vector(text), operand) for text in operands[1:]]

    def apply(cluster: Cluster, lanes: Lanes, space: str, addresses: Addresses) -> None:
        keys: Array = addresses
        if space in SHARED_SPACES:  # the same address is a different cell in each CTA
            keys = cluster.shared.offsets(addresses, 1, lanes.threads, remote=space != "shared")
        elif space != "global":
            raise Fault(f"an atomic cannot act on {space} memory", int(lanes.threads[0]))
        _, firsts, cells, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        target, places, threads = cluster.space(space), addresses[firsts], lanes.threads[firsts]
        update = _update(operation, operand, space)
        arguments = [lanes.pick(read(cluster)).view(operand.element) for read in readers]
        values = target.load(places, count * operand.size, threads, True).view(operand.element)
        seen = np.empty_like(arguments[0])
        for turn in _turns(cells, counts):
            seen[turn] = old = values[cells[turn]]
            values[cells[turn]] = update(old, *(argument[turn] for argument in arguments))
        target.store(places, values.view(np.uint8), threads, True)
        if writes:
            memory.write_columns(cluster, lanes, writes, seen.view(np.uint8))
            cluster.note_poll(lanes.threads, addresses, seen.view(unsigned(operand.size))[:, 0])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        acquire, release = semantics.acquire, semantics.release
        cluster.order_memory(lanes, acquire=acquire, release=release, wide=semantics.wide)
        addresses = address(cluster)
        if named != "generic":
            apply(cluster, lanes, named, lanes.pick(addresses))
            return
        for space, chosen, inner in split_generic(addresses):
            if users := lanes.where(chosen):
                apply(cluster, users, space, inner[users.mask[chosen]])
