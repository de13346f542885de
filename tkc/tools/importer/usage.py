"""What a kernel's body shows about its parameters, which Triton leaves untyped.

A `Flow` is what can be said of a value until they have types. What a pointer `x` points to goes
under the name `*x`.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce
from typing import Any, Literal

from tkc.support.records import record
from tkc.tools.importer.outside import External
from tkc.tools.importer.vocabulary import TYPES

MAX_PATHS = 16


@record
class Flow:
    terms: frozenset[str] = frozenset()  # the parameters, and pointees, that reach it by arithmetic
    bases: frozenset[tuple[str, ...]] = frozenset()  # on each path, the parameters that it sums
    kind: Literal["", "integer", "float"] = ""
    element: str = ""  # the type that it has just been cast to, or that it is
    handle: Literal["", "block pointer", "descriptor"] = ""
    known: tuple[Any, ...] = ()  # its value, if that is written in the source
    items: tuple[Flow, ...] = ()  # of a tuple
    is_sum: bool = False

    @property
    def parameter(self) -> str | None:
        """The parameter that it is, unchanged."""
        alone = len(self.terms) == 1 and self.bases == {tuple(self.terms)} and not self.is_sum
        return next(iter(self.terms)) if alone else None

    @property
    def has_data(self) -> bool:
        return any(term.startswith("*") for term in self.terms)


def constant(value: Any) -> Flow:
    match value:
        case External(name):
            return Flow(element=TYPES.get(name, ""))
        case int() | float():
            kind: Literal["integer", "float"] = "float" if isinstance(value, float) else "integer"
            return Flow(kind=kind, known=(value,))
        case str() | None:
            return Flow(known=(value,))
    return Flow()


def cast(element: str) -> Flow:
    """A value of a type. With no `element`, the type is not known."""
    if not element:
        return Flow()
    return Flow(kind="float" if "f" in element else "integer", element=element)


def either(a: Flow, b: Flow) -> Flow:
    """A value that is one or the other."""
    if a == b:
        return a
    return Flow(
        terms=a.terms | b.terms,
        bases=frozenset(sorted(a.bases | b.bases)[:MAX_PATHS]),
        kind="float" if "float" in (a.kind, b.kind) else a.kind if a.kind == b.kind else "",
        handle=a.handle or b.handle,
        items=tuple(map(either, a.items, b.items)),
        is_sum=a.is_sum or b.is_sum,
    )


def combined(operands: Iterable[Flow]) -> Flow:
    """A number that is computed from all of them."""
    flows = list(operands)
    merged = reduce(either, flows) if flows else Flow()
    return Flow(terms=merged.terms, kind=merged.kind)


class Use(Enum):
    POINTER = auto()
    DESCRIPTOR = auto()
    NUMBER = auto()  # multiplied or ordered, which a pointer would not be
    INTEGER = auto()
    FLOAT = auto()  # mixed with floats, as an integer may be too
    BITS = auto()
    CONSTANT = auto()  # where only a constant will do
    EXTENT = auto()  # of a block
    UNROLLED = auto()  # a bound of `static_range`
    TYPE = auto()
    FLAG = auto()
    OPTIONAL = auto()


@dataclass
class Usage:
    earlier: dict[str, set[Use]]  # the `uses` that the walk before this one found
    uses: dict[str, set[Use]] = field(default_factory=lambda: defaultdict(set))
    compared: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # by `==`
    stored: dict[str, str] = field(default_factory=dict)  # the type of what is stored through it
    flows: dict[ast.expr, Flow] = field(default_factory=dict)  # over all calls, in a helper
    lengths: dict[str, int] = field(default_factory=dict)  # the least that each tuple has
    indexed: set[str] = field(default_factory=set)  # the tuples that a variable indexes
    multiplies_matrices: bool = False

    def flow(self, node: ast.expr) -> Flow:
        return self.flows.get(node, Flow())

    def is_number(self, name: str) -> bool:
        return bool(self.uses[name] & {Use.INTEGER, Use.NUMBER, Use.FLOAT, Use.EXTENT})

    def is_computed_with(self, name: str) -> bool:
        return self.is_number(name) or bool(self.compared[name])

    def mark(self, flow: Flow, *uses: Use) -> None:
        for term in flow.terms:
            self.uses[term].update(uses)

    def was(self, name: str, use: Use) -> bool:
        return use in self.earlier.get(name, ())

    def is_integer(self, flow: Flow) -> bool:
        if flow.kind or not flow.terms:
            return flow.kind == "integer" and not flow.known
        return all(self.was(term, Use.INTEGER) for term in flow.terms)

    def pointers(self, address: Flow) -> set[str]:
        """Mark the parameter that an address starts from, and the others as integers."""
        pointers = set()
        for summed in address.bases:
            candidates = [name for name in summed if not self.was(name, Use.NUMBER)]
            named = [name for name in candidates if "ptr" in name.lower()]
            pointers.update((named or candidates)[:1])
        self.mark(Flow(frozenset(pointers)), Use.POINTER)
        self.mark(Flow(address.terms - pointers), Use.INTEGER)
        return pointers

    def test(self, flow: Flow) -> None:
        if flow.parameter:
            self.mark(flow, Use.FLAG)
