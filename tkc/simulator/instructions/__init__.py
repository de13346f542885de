"""The decoders: one function per instruction, one module per family."""

from __future__ import annotations

from tkc.simulator.instruction import Decoder, Instruction
from tkc.simulator.instructions import (
    arithmetic,
    atomics,
    bulk_copies,
    copies,
    matrices,
    mbarriers,
    memory,
    synchronization,
    system,
    warps,
    wgmma,
)
from tkc.simulator.instructions.bulk_copies import finish_asynchronous_work
from tkc.simulator.instructions.system import SYSTEM_CALLS

__all__ = ["SYSTEM_CALLS", "decode", "finish_asynchronous_work"]

# Each key is the first words of an opcode. The longest that matches wins.
_DECODERS: dict[str, Decoder] = {
    **arithmetic.DECODERS,
    **atomics.DECODERS,
    **bulk_copies.DECODERS,
    **copies.DECODERS,
    **matrices.DECODERS,
    **mbarriers.DECODERS,
    **memory.DECODERS,
    **synchronization.DECODERS,
    **system.DECODERS,
    **warps.DECODERS,
    **wgmma.DECODERS,
}


def decode(instruction: Instruction) -> None:
    key = instruction.statement.opcode
    while key and key not in _DECODERS:
        key = key.rpartition(".")[0]
    for word in key.split(".")[1:]:
        instruction.modifiers.require(word)
    _DECODERS.get(key, arithmetic.pure)(instruction)
