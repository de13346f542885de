"""The instructions that are pure functions of their operands.

Nothing here knows about threads or registers: an opcode gives a `Formula` over arrays. A formula
runs on every lane, active or not, so it must accept any bits without raising.
"""

from __future__ import annotations

from functools import cache

from tkc.simulator.formulas import bits, compare, convert, floating, integer
from tkc.simulator.formulas.formula import Formula
from tkc.simulator.modifiers import Modifiers

__all__ = ["Formula", "formula_for"]

_ANY_TYPE = bits.BUILDERS | compare.BUILDERS | convert.BUILDERS


@cache
def formula_for(opcode: str) -> Formula:
    modifiers = Modifiers(opcode)
    first = modifiers.peek_type()
    arithmetic = floating.BUILDERS if first and first.is_float else integer.BUILDERS
    build = _ANY_TYPE.get(modifiers.name) or arithmetic.get(modifiers.name)
    if build is None:
        raise modifiers.unsupported()
    formula = build(modifiers)
    modifiers.finish()
    return formula
