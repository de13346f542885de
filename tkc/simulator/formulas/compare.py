"""Comparison and selection."""

from __future__ import annotations

import numpy as np

from tkc.simulator.datatypes import PRED, Array, Type
from tkc.simulator.formulas.formula import Compute, Formula, chain, uniform
from tkc.simulator.formulas.rounding import flush
from tkc.simulator.modifiers import Modifiers
from tkc.support.records import record

_RELATIONS: dict[str, Compute] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
# The forms that end in `u` are also true when an operand is NaN, and so each negates another.
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt"}
for _name, _opposite in (_OPPOSITES | {"num": "nan"}).items():
    _RELATIONS[_name] = chain(_RELATIONS[_opposite], np.logical_not)
_CONNECTIVES: dict[str, Compute] = {"and": np.logical_and, "or": np.logical_or, "xor": np.not_equal}


@record
class Comparison:
    """What `setp` and `set` share: a relation, perhaps joined with a predicate."""

    operand: Type
    relation: Compute
    connective: Compute | None


def comparison(modifiers: Modifiers) -> Comparison:
    relation = _RELATIONS[modifiers.require(*_RELATIONS)]
    connective = _CONNECTIVES.get(modifiers.take(*_CONNECTIVES) or "")
    if modifiers.flag("ftz"):
        return Comparison(modifiers.type(), lambda a, b: relation(flush(a), flush(b)), connective)
    return Comparison(modifiers.type(), relation, connective)


def _set(modifiers: Modifiers) -> Formula:
    result = modifiers.type()
    test = comparison(modifiers)
    halves = 2 if test.operand.is_packed else 1

    def compute(a: Array, b: Array, *predicate: Array) -> Array:
        truth: Array = test.relation(a, b)
        if test.connective:
            truth = test.connective(truth, predicate[0].repeat(halves))
        if result.is_float:
            return truth.astype(result.element)
        return -truth.astype(f"i{result.size // halves}")

    sources = (test.operand, test.operand, PRED)
    return Formula(result, sources if test.connective else sources[:2], compute)


def choose(if_true: Array, if_false: Array, condition: Array) -> Array:
    return np.where(condition, if_true, if_false)


def _select_by_sign(modifiers: Modifiers) -> Formula:
    operand, tested = modifiers.type(), modifiers.type()
    sources = (operand, operand, tested)
    if modifiers.flag("ftz"):
        return Formula(operand, sources, lambda a, b, c: choose(a, b, flush(c) >= 0))
    return Formula(operand, sources, lambda a, b, c: choose(a, b, c >= 0))


BUILDERS = {"set": _set, "selp": uniform(choose, 2, PRED), "slct": _select_by_sign}
