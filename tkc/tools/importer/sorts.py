"""What an expression of a Triton kernel may be, once the kernel's parameters are declared.

A *sort* is one possibility, and an expression has a set of them: one for each call of the helper
that it is in, and for each way through the branches before it. The set is empty where Triton
would not compile the expression.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from tkc.ir.numbers import FORMATS, Immediate, convert
from tkc.ir.types import BOOL, F32, F64, I32, I64, U32, U64, Element, Number, Pointer
from tkc.support.records import record
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.outside import External, PerTarget
from tkc.tools.importer.vocabulary import TYPES

_MAX_CONSTANTS = 4  # more of one kind become one range
# On either side of these, a constant has another type or is no longer exact in one.
_EDGES = (I32.lowest - 1, -1, 0, 1, 127, 257, 2049, (1 << 24) + 1, 1 << 31, 1 << 32, 1 << 63)


@record
class Constant:
    """A Python number from `low` to `high`."""

    kind: type[Immediate]
    low: Immediate
    high: Immediate
    formula: str = ""  # as a launch expression, if it is one
    # The `constexpr`s behind it that are declared as scalars. It is then no constant to `.tk`.
    passed: frozenset[str] = frozenset()

    @staticmethod
    def exactly(value: Immediate) -> Constant:
        return Constant(type(value), value, value, repr(value))

    @staticmethod
    def hull(constants: list[Constant]) -> Constant:
        """One range that holds constants of one kind."""
        if constants[0].kind is float:
            return ANY[float]
        lows, highs = [each.low for each in constants], [each.high for each in constants]
        return Constant(constants[0].kind, min(lows), max(highs))

    @property
    def is_exact(self) -> bool:
        return not self.low < self.high

    def samples(self) -> Iterator[Constant]:
        """Exact values that stand for the range, as far as conversions go."""
        if self.is_exact:
            yield self
            return
        values: list[Immediate] = (
            [0.1, -1 / 3, 1e-8] if self.kind is float else [self.low, self.high]
        )
        if self.kind is int:
            values += [edge for edge in _EDGES if self.low < edge < self.high]
        yield from (replace(self, low=value, high=value) for value in values)


@record
class Tensor:
    """A run-time scalar or block."""

    element: Element
    rank: int | None = None
    # The float parameters behind it, if it would be an integer had they been integers.
    floats: frozenset[str] = frozenset()
    may_be_folded: bool = False  # a `bool` that was assigned a constant, which `.tk` keeps as one


@record
class Items:
    """A tuple. If its length is not known, any item may be any of these."""

    items: tuple[Sorts, ...]
    has_length: bool = True

    def item(self, position: int, count: int) -> Sorts:
        """What one of `count` names gets, when the tuple is unpacked."""
        fits = self.has_length and len(self.items) == count
        return self.items[position] if fits else union(self.items)


@record
class Handle:
    """A block pointer or a descriptor."""

    type: Element  # what its `.dtype` is
    pointee: Number


# An `Element` stands for that type itself, as a value.
Sort = Constant | Tensor | Element | Items | Handle | DeviceFunction | str | None
_Kind = TypeVar("_Kind")

ANY: dict[type[Immediate], Constant] = {
    bool: Constant(bool, False, True),
    int: Constant(int, I64.lowest, U64.highest),
    float: Constant(float, -math.inf, math.inf),
}


class Sorts(frozenset[Sort]):
    @staticmethod
    def of_value(value: Any) -> Sorts:
        """The sort of a value of the host's."""
        match value:
            case External(name) if name in TYPES:
                return only(Number(TYPES[name]))
            case int() | float():
                return only(Constant.exactly(value))
            case PerTarget(choices):
                return union(Sorts.of_value(each) for _, each in choices)
            case str() | None:
                return only(value)
            case tuple() | list():
                return only(Items(tuple(map(Sorts.of_value, value))))
        return Sorts()

    def of(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self if isinstance(each, kind)]

    @property
    def types(self) -> list[Element]:
        return [*self.of(Number), *self.of(Pointer)]

    @property
    def tensors(self) -> list[Tensor]:
        """Each number as Triton's `to_tensor` gives it."""
        found = self.of(Tensor)
        for constant in self.of(Constant):
            types = {own_type(sample.low) for sample in constant.samples()}
            floats = constant.passed if constant.kind is float else frozenset()
            found += [Tensor(element, 0, floats, element.is_bool) for element in types if element]
        return found

    @property
    def any_item(self) -> Sorts:
        return union(item for each in self.of(Items) for item in each.items)

    @property
    def passed(self) -> frozenset[str]:
        return frozenset(name for each in self.of(Constant) for name in each.passed)


def only(sort: Sort) -> Sorts:
    return Sorts([sort])


def union(choices: Iterable[Sorts]) -> Sorts:
    merged = Sorts(sort for sorts in choices for sort in sorts)
    for kind in ANY if len(merged) > _MAX_CONSTANTS else ():
        alike = [each for each in merged.of(Constant) if each.kind is kind and not each.passed]
        if len(alike) > _MAX_CONSTANTS:
            merged = Sorts(merged.difference(alike) | {Constant.hull(alike)})
    return merged


def own_type(value: Immediate) -> Number | None:
    """The type that Triton gives a constant which has no operand to follow."""
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, int):
        return next((x for x in (I32, U32, I64, U64) if x.lowest <= value <= x.highest), None)
    is_special = value == 0 or not math.isfinite(value)
    return F32 if is_special or 2.0**-126 <= abs(value) <= FORMATS[F32].largest else F64


def values_of(element: Number) -> tuple[Immediate, ...]:
    """Values that only a conversion which loses nothing leaves as they are."""
    if element.is_float:
        return FORMATS[element].largest, convert(-1 / 3, element)
    if element.is_bool:
        return False, True
    return element.lowest, element.highest // 3  # alternate bits
