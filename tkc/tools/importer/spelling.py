"""Choose how each operation is written, so that it does what Triton's does.

A *site* is a place that converts operands, with all the sorts that they have there. It stays as it
is if `.tk` agrees with Triton on every one, which is usual. Otherwise it gets the fewest
conversions that make it agree, or else a helper that applies Triton's rule as it is compiled.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import product

from tkc.ir.types import F64, Number, Pointer
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.importer.promotions import ADAPTIVE, Rule, agree, routes
from tkc.tools.importer.sorts import Constant, Sort, Sorts, Tensor
from tkc.tools.importer.sources import Located, Source

_Case = tuple[tuple[Sort, ...], Number | None]  # the operands, and the target
# By how many operands there are, and the positions of the `constexpr`s that the caller passes.
_WEAK: dict[tuple[int, tuple[int, ...]], str] = {
    (2, ()): "",
    (2, (0,)): 'weak="a"',
    (2, (1,)): 'weak="b"',
    (1, ()): "",
    (1, (0,)): "weak=True",
}
_FUNCTIONS = {"where": "promoted_where", "full": "filled"}
_ON_BOOLS = {"+": "bool_sum", "-": "bool_sum", "*": "bool_product"}
_FLOORS = {"//": "floor_div", "%": "floor_mod"}


class Misfit(CompileError):
    """The body would not mean what it does in Triton, with these parameters declared as guessed."""

    def __init__(self, source: Source, node: Located, parameters: frozenset[str]) -> None:
        self.parameter = min(parameters)
        message = f"this would not do as Triton does, with `{self.parameter}` declared as guessed"
        super().__init__(*source.error(node, message, "give it in `--signature`").diagnostics)


@dataclass
class Site:
    source: Source
    node: Located
    rule: Rule
    operands: tuple[Located, ...]
    symbol: str  # of an operator, or the name of a function that has a helper to fall back on
    cases: set[_Case] = field(default_factory=set)


@record
class Replacement:
    """A helper that takes the place of an operator or a function."""

    helper: str
    extra: str = ""  # its last argument


@dataclass
class Spelling:
    """How a kernel and its helpers must be written."""

    # The types and helpers to pass an expression to, innermost first.
    conversions: dict[ast.AST, list[str]] = field(default_factory=lambda: defaultdict(list))
    replacements: dict[ast.AST, Replacement] = field(default_factory=dict)
    requirements: dict[str, None] = field(default_factory=dict)
    sorts: dict[ast.expr, Sorts] = field(default_factory=lambda: defaultdict(Sorts))
    sites: dict[Hashable, Site] = field(default_factory=dict)  # by the node and its operands

    def convert(self, node: ast.AST, conversion: str) -> None:
        if conversion and conversion not in self.conversions[node]:
            self.conversions[node].append(conversion)

    def elements(self, node: ast.expr) -> set[object]:
        return {each.element for each in self.sorts[node].of(Tensor)}

    def settle(self, site: Site) -> None:
        for conversions in _candidates(site):
            if all(_agrees(site, case, conversions) for case in site.cases):
                for operand, conversion in zip(site.operands, conversions, strict=True):
                    self.convert(operand, conversion)
                return
        self.replacements[site.node] = _replacement(site)


def check_floats(site: Site, doubtful: set[str]) -> None:
    """A float parameter takes an integer too, and rounds it. For a guess, that must not show."""
    for operands, target in site.cases:
        blocks = [each for each in operands if isinstance(each, Tensor)]
        elements = [target, *(each.element for each in blocks)]
        behind = {name for each in Sorts(operands).tensors for name in each.floats} & doubtful
        meets_integers = any(each and each.is_integer for each in elements)
        meets_doubles = F64 in elements and any(each.floats for each in blocks)
        if behind and (meets_integers or meets_doubles) and site.rule != Rule.QUOTIENT:
            raise Misfit(site.source, site.node, frozenset(behind))


def _candidates(site: Site) -> Iterator[tuple[str, ...]]:
    """A conversion for each operand: the fewest first, and types before helpers."""
    yield ("",) * len(site.operands)
    ways = [way for case in site.cases for way in routes(site.rule, *case)]
    choices = []
    for position in range(len(site.operands)):
        # `bool(...)` would leave a constant a constant.
        elements = {str(each) for way in ways for each in way[position] if not each.is_bool}
        choices.append(["", *sorted(elements), *ADAPTIVE])
    yield from sorted(
        product(*choices),
        key=lambda each: (sum(map(bool, each)), sum(name in ADAPTIVE for name in each)),
    )


def _agrees(site: Site, case: _Case, conversions: tuple[str, ...]) -> bool:
    operands, target = case
    for operand, conversion in zip(operands, conversions, strict=True):
        if isinstance(operand, Tensor) and isinstance(operand.element, Pointer):
            if conversion not in ("", *ADAPTIVE):
                return False
        elif operand is None and conversion not in ("", "run_time"):
            return False
    match site.rule, operands, conversions:
        case Rule.ASSIGNMENT, [Constant(kind)], [""] if kind is bool:
            return True  # it means the same, and the branches on it are settled early
    if not _is_folded(site, operands):
        return agree(site.rule, operands, target, conversions)
    may_be_negative = any(isinstance(each, Constant) and each.low < 0 for each in operands)
    stay_constant = all(each in ("", "widen_bf16") for each in conversions)
    return stay_constant and not (site.symbol in _FLOORS and may_be_negative)


def _is_folded(site: Site, operands: tuple[Sort, ...]) -> bool:
    """Whether both Triton and `.tk` work it out at compile time."""
    are_constant = all(isinstance(each, Constant) and not each.passed for each in operands)
    return are_constant and site.symbol not in ("", *_FUNCTIONS)


def _replacement(site: Site) -> Replacement:
    cases = [operands for operands, _ in site.cases]
    names = Sorts(each for operands in cases for each in operands).passed
    sides = {
        (len(case), tuple(n for n, x in enumerate(case) if Sorts([x]).passed)) for case in cases
    }
    # A helper can tell a constant from a run-time value, but must be told of one that is passed.
    has_constant_pair = any([type(x) for x in operands] == [Constant] * 2 for operands in cases)
    can_be_told = len(sides) == 1 and sides <= _WEAK.keys() and site.rule != Rule.COMPARISON
    if names and (has_constant_pair or not can_be_told or not site.symbol):
        raise Misfit(site.source, site.node, names)
    if not site.symbol:
        found = sorted({f"({', '.join(map(_show, operands))})" for operands in cases})
        message = f"`.tk` cannot follow Triton's conversions for all of {', '.join(found)}"
        raise site.source.error(site.node, message, "convert the operands, or give `--signature`")
    if all(_is_folded(site, operands) for operands in cases):
        return Replacement(_FLOORS[site.symbol])
    if site.symbol in _ON_BOOLS and all(map(_are_bools, cases)):
        return Replacement(_ON_BOOLS[site.symbol])
    return Replacement(_FUNCTIONS.get(site.symbol, "operate"), _WEAK[min(sides)])


def _are_bools(operands: tuple[Sort, ...]) -> bool:
    return all(isinstance(each, Tensor) and each.element.is_bool for each in operands)


def _show(sort: Sort) -> str:
    if isinstance(sort, Constant):
        return repr(sort.low) if sort.is_exact else sort.kind.__name__
    return str(sort.element if isinstance(sort, Tensor) else sort)
