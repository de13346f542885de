"""What can be said of a value in a Triton kernel before its parameters have types."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

from tkc.tools.importer.outside import External
from tkc.tools.importer.vocabulary import TYPES

MAX_PATHS = 16


@dataclass(frozen=True)
class Flow:
    terms: frozenset[str] = frozenset()  # the parameters, and pointees, that reach it by arithmetic
    bases: frozenset[tuple[str, ...]] = frozenset()  # on each path, the parameters that it sums
    kind: Literal["", "integer", "float"] = ""
    width: Literal["", "narrow", "wide"] = ""  # may be under 32 bits, or is a float that is not
    element: str = ""  # the type that it has just been cast to, or that it is
    handle: Literal["", "block pointer", "descriptor"] = ""
    known: tuple[Any, ...] = ()  # its value, if that is written in the source
    items: tuple[Flow, ...] = ()  # of a tuple
    is_constant: bool = False  # to Triton
    typed: frozenset[ast.expr] = frozenset()  # constants, which Triton has given types
    extents: frozenset[str] = frozenset()  # the parameters that size the `arange`s in it
    is_sum: bool = False
    may_be_negative: bool = False  # by a minus sign in the source

    @property
    def parameter(self) -> str | None:
        """The parameter that it is, unchanged."""
        alone = len(self.terms) == 1 and self.bases == {tuple(self.terms)} and not self.is_sum
        return next(iter(self.terms)) if alone else None

    @property
    def has_data(self) -> bool:
        return any(term.startswith("*") for term in self.terms)

    def assigned(self, value: ast.expr) -> Flow:
        """The value once it is in a variable or returned, where Triton gives a constant a type."""
        if self.items and isinstance(value, ast.Tuple):
            return replace(self, items=tuple(map(Flow.assigned, self.items, value.elts)))
        if not self.is_constant or self.items or self.element == "bool":
            return self
        return replace(self, is_constant=False, typed=frozenset([value]))


def constant(value: Any) -> Flow:
    match value:
        case External(name):
            return Flow(element=TYPES.get(name, ""))
        case int() | float():
            kind: Literal["integer", "float"] = "float" if isinstance(value, float) else "integer"
            return Flow(kind=kind, known=(value,), is_constant=True, may_be_negative=value < 0)
        case str() | None:
            return Flow(known=(value,))
    return Flow()


def cast(element: str) -> Flow:
    """A value of a type. With no `element`, the type is not known."""
    if element in ("f32", "f64"):
        return Flow(kind="float", width="wide", element=element)
    if element in ("bool", "i32", "u32", "i64", "u64"):
        return Flow(kind="integer", element=element)
    if not element:
        return Flow(width="narrow")
    return Flow(kind="float" if "f" in element else "integer", width="narrow", element=element)


def either(a: Flow, b: Flow) -> Flow:
    """A value that is one or the other."""
    if a == b:
        return a
    return Flow(
        terms=a.terms | b.terms,
        bases=frozenset(sorted(a.bases | b.bases)[:MAX_PATHS]),
        kind="float" if "float" in (a.kind, b.kind) else a.kind if a.kind == b.kind else "",
        width="narrow" if "narrow" in (a.width, b.width) else a.width or b.width,
        handle=a.handle or b.handle,
        items=tuple(map(either, a.items, b.items)),
        is_constant=a.is_constant and b.is_constant,
        typed=a.typed | b.typed,
        extents=a.extents | b.extents,
        is_sum=a.is_sum or b.is_sum,
        may_be_negative=a.may_be_negative or b.may_be_negative,
    )


def combined(operands: Iterable[Flow]) -> Flow:
    """A number that is computed from all of them."""
    flows = list(operands)
    merged = reduce(either, flows) if flows else Flow()
    folds = all(flow.is_constant or flow.typed for flow in flows)
    return Flow(
        terms=merged.terms,
        kind=merged.kind,
        width="wide" if any(flow.width == "wide" for flow in flows) else merged.width,
        is_constant=merged.is_constant,
        typed=merged.typed if folds else frozenset(),
        extents=merged.extents,
        may_be_negative=merged.may_be_negative,
    )
