"""Triton's operators on sorts. Each use of one is noted as a `Site`, to be spelled later."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from tkc.ir.types import BOOL, F32, I32, Number, Pointer
from tkc.support.records import record
from tkc.tools.importer import folding
from tkc.tools.importer.outside import SYMBOLS
from tkc.tools.importer.promotions import Rule, routes
from tkc.tools.importer.sorts import ANY, Constant, Items, Sort, Sorts, Tensor, only, union
from tkc.tools.importer.sources import Located, Source
from tkc.tools.importer.spelling import Misfit, Replacement, Site, Spelling

Operand = tuple[Located, Sorts]

_RULES = {
    **dict.fromkeys(("+", "-", "*", "<<", ">>", "**"), Rule.ARITHMETIC),
    **dict.fromkeys(("&", "|", "^"), Rule.BITWISE),
    **dict.fromkeys(("//", "%"), Rule.REMAINDER),
    "/": Rule.QUOTIENT,
}
_SAME_IF_FOLDED = (Rule.BITWISE, Rule.CHOICE, Rule.ASSIGNMENT, Rule.CAST, Rule.STORE, Rule.FILL)
_RING = ("+", "-", "*")  # whose operands may wrap, as long as the result does not


@record
class Occurrence:
    """One place in the source that computes. What it needs is noted in `spelling`."""

    source: Source
    node: Located
    spelling: Spelling

    def replace_by(self, helper: str) -> None:
        self.spelling.replacements[self.node] = Replacement(helper)

    def promote(
        self, rule: Rule, operands: Sequence[Operand], to: Number | None = None, symbol: str = ""
    ) -> Sorts:
        """The operands as Triton converts them."""
        written = tuple(each for each, _ in operands)
        new = Site(self.source, self.node, rule, written, symbol)
        site = self.spelling.sites.setdefault((self.node, written), new)
        results: set[Sort] = set()
        for case in product(*(sorts for _, sorts in operands)):
            unranked = tuple(map(_without_rank, case))
            site.cases.add((unranked, to))
            blocks = [each for each in case if isinstance(each, Tensor)]
            ranks = [each.rank for each in blocks]
            rank = None if None in ranks else max(filter(None, ranks), default=0)
            results |= {Tensor(x.element, rank) for x in blocks if isinstance(x.element, Pointer)}
            may_be_folded = all(each.may_be_folded for each in blocks)
            for way in routes(rule, unranked, to):
                element = way[0][-1]
                is_carried = element == F32 and rule != Rule.QUOTIENT and not to
                floats = _floats(case) if is_carried else frozenset()
                results.add(Tensor(element, rank, floats, may_be_folded and element == BOOL))
            if blocks and may_be_folded and rule not in _SAME_IF_FOLDED:
                self.spelling.convert(written[case.index(blocks[0])], "run_time")
        return Sorts(results)

    def binary(self, operator: ast.AST, left: Operand, right: Operand) -> Sorts:
        if (symbol := SYMBOLS.get(type(operator))) is None:  # `is` and `in`
            return only(ANY[bool])
        rule, results = _RULES.get(symbol, Rule.COMPARISON), []
        for a, b in product(left[1], right[1]):
            if symbol not in _RING or not (_may_wrap(a) and _may_wrap(b)):
                a, b = self._bounded(a), self._bounded(b)
            if isinstance(a, Items) or isinstance(b, Items):
                results.append(
                    only(ANY[bool] if rule == Rule.COMPARISON else _joined(symbol, a, b))
                )
            elif isinstance(a, Constant | Tensor) and isinstance(b, Constant | Tensor):
                pair = (left[0], only(a)), (right[0], only(b))
                found = self.promote(rule, pair, symbol=symbol)
                if isinstance(a, Constant) and isinstance(b, Constant):
                    found = folding.binary(operator, *self._made_alike(symbol, a, b))
                elif rule == Rule.COMPARISON:
                    found = as_bool(found)
                elif symbol == "-":
                    self._check_step_back(a, b)
                results.append(found)
            elif rule == Rule.COMPARISON:
                results.append(only(ANY[bool]))
        return union(results)

    def unary(self, node: ast.UnaryOp, sorts: Sorts, *, shows_zero_sign: bool) -> Sorts:
        operator, results = node.op, []
        for sort in sorts:
            if isinstance(sort, Constant):
                if isinstance(operator, ast.Invert) and sort.kind is bool:
                    if sort.passed:
                        raise Misfit(self.source, node, sort.passed)
                    self.replace_by("inverted")
                results.append(folding.unary(operator, sort))
            elif isinstance(operator, ast.Not):
                results.append(as_bool(only(sort)) or only(ANY[bool]))
            elif isinstance(sort, Tensor):
                differs = sort.element.is_bool or (sort.element.is_float and shows_zero_sign)
                if isinstance(operator, ast.USub) and differs:
                    self.replace_by("negated")
                if sort.may_be_folded and node in self.spelling.replacements:
                    self.spelling.convert(node.operand, "run_time")
                results.append(only(sort))
        return union(results)

    def cdiv(self, x: Constant, div: Constant) -> Sorts:
        if passed := x.passed | div.passed:
            x, div = (self._natural(each, passed) for each in (x, div))
            self.bounded(folding.binary(ast.Add(), x, div))
        if div.low < 0:
            return folding.call("cdiv", [x, div])
        return folding.call("cdiv", [x, replace(div, low=min(max(div.low, 1), div.high))])

    def bounded(self, sorts: Sorts) -> Sorts:
        return Sorts(self._bounded(each) for each in sorts)

    def _bounded(self, sort: Sort) -> Sort:
        """Python's integers do not wrap, so the launcher must see that a passed one would not."""
        if not (isinstance(sort, Constant) and sort.passed and sort.kind is int):
            return sort
        if sort.low < I32.lowest or sort.high > I32.highest:
            self._require("-2**31 <= {} < 2**31", sort, sort.passed)
        return replace(sort, low=max(sort.low, I32.lowest), high=min(sort.high, I32.highest))

    def _made_alike(self, symbol: str, a: Constant, b: Constant) -> tuple[Constant, Constant]:
        """The operands, kept to where `.tk`'s operator at run time is the same as Python's."""
        passed, has_float = a.passed | b.passed, float in (a.kind, b.kind)
        if not passed:
            return a, b
        if symbol in (("//", "%") if has_float else ("**",)):
            raise Misfit(self.source, self.node, passed)
        if symbol in ("//", "%", "<<", ">>"):
            a, b = (self._natural(each, passed) for each in (a, b))
        if symbol in ("<<", ">>") and b.high >= I32.bits:
            self._require(f"{{}} < {I32.bits}", b, passed)
            b = replace(b, high=I32.bits - 1)
        return a, b

    def _natural(self, constant: Constant, passed: frozenset[str]) -> Constant:
        if constant.low >= 0:
            return constant
        if not constant.passed:
            raise Misfit(self.source, self.node, passed)
        self._require("{} >= 0", constant, passed)
        return replace(constant, low=0)

    def _require(self, form: str, of: Constant, passed: frozenset[str]) -> None:
        if not of.formula:
            raise Misfit(self.source, self.node, passed)
        self.spelling.requirements[ast.unparse(ast.parse(form.format(of.formula)))] = None

    def _check_step_back(self, a: Sort, b: Sort) -> None:
        match a, b:
            case Tensor(Pointer()), Tensor(Number() as step):
                if not step.is_signed and step.bits < 64:
                    message = f"Triton negates this `{step}` as unsigned, and moves the pointer on"
                    raise self.source.error(self.node, message, "convert it to a signed type")


def _without_rank(sort: Sort) -> Sort:
    return replace(sort, rank=None) if isinstance(sort, Tensor) else sort


def as_bool(sorts: Sorts) -> Sorts:
    return Sorts(Tensor(BOOL, x.rank, may_be_folded=x.may_be_folded) for x in sorts.of(Tensor))


def _floats(case: Sequence[Sort]) -> frozenset[str]:
    floats = [each for each in Sorts(case).tensors if each.element.is_float]
    all_have_some = all(each.floats for each in floats)
    return frozenset(name for each in floats for name in each.floats if all_have_some)


def _may_wrap(sort: Sort) -> bool:
    if isinstance(sort, Constant):
        return sort.kind is not float
    return isinstance(sort, Tensor) and sort.element == I32


def _joined(symbol: str, a: Sort, b: Sort) -> Items:
    tuples = [each for each in (a, b) if isinstance(each, Items)]
    items = tuple(item for each in tuples for item in each.items)
    if symbol == "+" and all(each.has_length for each in tuples):
        return Items(items)
    return Items((union(items),), has_length=False)
