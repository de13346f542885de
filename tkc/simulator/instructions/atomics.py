"""`atom` and `red`. Threads that name one address take their turns in the order of their ids."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import F32, Array, Indices, Type, unsigned
from tkc.simulator.formulas import floating
from tkc.simulator.formulas.compare import choose
from tkc.simulator.formulas.formula import Compute
from tkc.simulator.formulas.rounding import flush
from tkc.simulator.instruction import Decoder, Instruction
from tkc.simulator.instructions import memory
from tkc.simulator.lanes import Lanes

_UPDATES: dict[str, Compute] = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: choose(new, old, old == expected),
}


def _update(name: str, operand: Type, space: str) -> Compute:
    if name == "add" and operand == F32 and space != "shared":
        # In global memory this one instruction flushes subnormals.
        return lambda old, term: flush(flush(old) + flush(term))
    if operand.is_float and name in ("min", "max"):
        return floating.minimum if name == "min" else floating.maximum
    return _UPDATES[name]


def _turns(cells: Indices, counts: Array) -> Iterator[Indices]:
    """The first thread of each cell, then the second of those that have one, and so on."""
    by_cell, starts = cells.argsort(kind="stable"), counts.cumsum() - counts
    for turn in range(counts.max()):
        yield by_cell[starts[counts > turn] + turn]


def _atomic(instruction: Instruction) -> None:
    modifiers, operands = instruction.modifiers, list(memory.take_hints(instruction))
    space, semantics = memory.take_space(modifiers), memory.take_semantics(modifiers)
    count, operand = memory.take_vector(modifiers), modifiers.type()
    modifiers.flag("noftz")
    update = _update(modifiers.require(*_UPDATES), operand, space)
    results = instruction.vector(operands.pop(0)) if modifiers.name == "atom" else ()
    writes = [instruction.write(name, operand) for name in results]
    address = instruction.address(operands[0])
    readers = [instruction.read_rows(instruction.vector(text), operand) for text in operands[1:]]

    def run(cluster: Cluster, lanes: Lanes) -> None:
        addresses = lanes.pick(address(cluster))
        arguments = [lanes.pick(read(cluster)).view(operand.element) for read in readers]
        # The same shared address is a different cell in each CTA.
        keys = (
            addresses if space != "shared" else cluster.shared.offsets(addresses, 1, lanes.threads)
        )
        _, firsts, cells, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        target, places, threads = cluster.space(space), addresses[firsts], lanes.threads[firsts]
        cluster.order_memory(lanes, acquire=semantics.acquire, release=semantics.release)
        values = target.load(places, count * operand.size, threads, True).view(operand.element)
        seen = np.empty_like(arguments[0])
        for turn in _turns(cells, counts):
            seen[turn] = old = values[cells[turn]]
            values[cells[turn]] = update(old, *(argument[turn] for argument in arguments))
        target.store(places, values.view(np.uint8), threads, True)
        if writes:
            memory.write_columns(cluster, lanes, writes, seen.view(np.uint8))
            cluster.note_poll(lanes.threads, addresses, seen.view(unsigned(operand.size))[:, 0])

    instruction.step(run)


DECODERS: dict[str, Decoder] = {"atom": _atomic, "red": _atomic}
