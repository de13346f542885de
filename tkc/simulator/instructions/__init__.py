"""The decoders: one function per instruction, one module per family."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules

from tkc.simulator.instruction import DECODERS, Instruction
from tkc.simulator.instructions import arithmetic

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")  # which fills `DECODERS`


def decode(instruction: Instruction) -> None:
    key = instruction.statement.opcode
    while key and key not in DECODERS:
        key = key.rpartition(".")[0]
    for word in key.split(".")[1:]:
        instruction.modifiers.require(word)
    DECODERS.get(key, arithmetic.pure)(instruction)
