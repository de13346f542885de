"""What a pure instruction computes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from tkc.simulator.datatypes import Array, Type
from tkc.simulator.modifiers import Modifiers
from tkc.support.records import record

Compute = Callable[..., Array]


@record
class Formula:
    """`compute` takes one array of elements per source, and never changes them."""

    result: Type
    sources: tuple[Type, ...]
    compute: Compute


Builder = Callable[[Modifiers], Formula]


def chain(first: Compute, *stages: Compute) -> Compute:
    """`first` of the operands, and then each of `stages` of the result so far."""
    return lambda *operands: reduce(lambda x, stage: stage(x), stages, first(*operands))


def uniform(compute: Compute, arity: int, *others: Type, result: Type | None = None) -> Builder:
    """An instruction with no modifier but a type: that of its first `arity` operands."""

    def build(modifiers: Modifiers) -> Formula:
        operand = modifiers.type()
        return Formula(result or operand, (operand,) * arity + others, compute)

    return build
