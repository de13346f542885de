"""Evaluate expressions: work out what is constant, and emit IR for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import assert_never

from tkc import syntax
from tkc.frontend import operators, suggestions
from tkc.frontend.attributes import attribute
from tkc.frontend.builtins.basics import construct
from tkc.frontend.calls import Argument, call_builtin, call_helper, spread
from tkc.frontend.constants import check_size, length
from tkc.frontend.context import Context, Weakness
from tkc.frontend.errors import SourceError, located, suggest
from tkc.frontend.indexing import Index, subscript
from tkc.frontend.merging import RESULT, Fork, Regions, can_speculate
from tkc.frontend.modules import Module, Undefined
from tkc.frontend.promotion import common_type
from tkc.frontend.values import (
    Builtin,
    Helper,
    Method,
    Object,
    Unusable,
    Variables,
    describe,
    is_constant,
)
from tkc.ir.core import Op
from tkc.ir.numbers import Immediate
from tkc.ir.types import Number
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

_Operator = Callable[[Object, Object], Object]
_Operands = tuple[syntax.Expression, ...]
_SIDES = ("left", "right")


@record
class Scope:
    """The names that an expression can see: local ones, then its file's, then the builtins."""

    b: Context
    module: Module
    variables: Variables

    def evaluate(self, node: syntax.Expression) -> Object:
        b, outer = self.b, self.b.span
        # The standard library's ops belong to the line of the user's that called it.
        if not self.module.is_standard:
            b.span = node.span
        try:
            b.step()
            value = self._evaluate(node)
            if isinstance(value, tuple):
                b.handle(length(value))
            if b.trace:
                b.trace.values.append((node, value))
            return value
        except SourceError as error:
            error.locate(node.span)
            raise
        finally:
            b.span = outer

    def constant(self, node: syntax.Expression) -> Object:
        with self.b.nested():
            value = self.evaluate(node)
        if not is_constant(value):
            raise SourceError(f"expected a constant, found {describe(value)}", node.span)
        return value

    def condition(self, node: syntax.Expression) -> Op | bool:
        """The condition of a branch or a loop, which all of a program takes or none of it."""
        with located(node.span):
            holds = operators.condition(self.b, self.evaluate(node))
        if isinstance(holds, Op) and holds.shape:
            raise SourceError(
                "a condition must be a scalar",
                node.span,
                label=f"this is `{holds.type}`",
                help="choose by element with `where` or `mask=`, or reduce it, as with `max(...)`",
            )
        return holds

    def _evaluate(self, node: syntax.Expression) -> Object:
        match node:
            case syntax.Name(name):
                return self._read(name)
            case syntax.Literal(literal):
                return check_size(literal)
            case syntax.Call():
                return self._call(node)
            case syntax.Binary(left, symbol, right):
                x, y = self.evaluate(left), self.evaluate(right)
                return self._apply(partial(operators.binary, self.b, symbol), x, y, (left, right))
            case syntax.Unary(symbol, operand):
                return operators.unary(self.b, symbol, self.evaluate(operand))
            case syntax.Compare(operands):
                return self._compare(node, 0, self.evaluate(operands[0]))
            case syntax.Logical(left, symbol, right):
                first = self.evaluate(left)
                return self._logical(node, first, symbol, lambda: self.evaluate(right))
            case syntax.Conditional():
                return self._conditional(node)
            case syntax.Tuple(elements):
                return check_size(tuple(each.value for each in self._spread(elements)))
            case syntax.Subscript(base, indices):
                return subscript(self.b, self.evaluate(base), [self._index(i) for i in indices])
            case syntax.Attribute(base, name):
                self._reject_module(node)
                value = self.evaluate(base)
                with located(name.span):
                    return attribute(self.b, self.module, value, name.text)
            case syntax.Starred():
                raise SourceError("`*` unpacks only inside a tuple or a call")
            case _:
                assert_never(node)

    def adopt(self, names: Iterable[str]) -> None:
        """Make variables of those `names` that are still the file's constants or `inf` and such.

        A loop that rebinds one must carry it. A function is left alone, so that `max = max(x)`
        works in a loop as it does outside.
        """
        for name in names:
            if not isinstance(value := self._find(name), Undefined | Unusable | Helper | Builtin):
                self.variables[name] = value

    def _find(self, name: str) -> Object | Unusable | Undefined:
        return self.variables[name] if name in self.variables else self.module.lookup(name)

    def _read(self, name: str) -> Object:
        value = self._find(name)
        if isinstance(value, Unusable):
            raise value.error(f"`{name}`")
        if isinstance(value, Undefined):
            defined = self.module.names.keys() - self.module.kernels().keys()  # none can be called
            visible = [*self.variables, *defined, *self.module.builtin_names()]
            advice = suggestions.advice_for(name) or suggest(name, visible)
            raise SourceError(f"`{name}` is not defined", help=advice)
        return value

    def _reject_module(self, node: syntax.Attribute) -> None:
        """Explain `tl.load` and `tl.math.exp`, where `tl` alone would only be undefined."""
        root = node.base
        while isinstance(root, syntax.Attribute):
            root = root.base
        match root:
            case syntax.Name(name) if name in suggestions.MODULES:
                if isinstance(self._find(name), Undefined):
                    advice = suggestions.advice_for_member(node.base.span.text, node.name.text)
                    raise SourceError(f"`{name}` is not defined", root.span, help=advice)

    def _spread(self, nodes: Iterable[syntax.Expression]) -> list[Argument]:
        return [Argument(*item) for item in spread(nodes, self.evaluate, describe)]

    def _index(self, node: syntax.Expression | syntax.Slice) -> Index:
        if not isinstance(node, syntax.Slice):
            return Index(self.evaluate(node), node.span)
        start, stop = (self.evaluate(end) if end else None for end in (node.start, node.stop))
        return Index(slice(start, stop), node.span)

    def _call(self, node: syntax.Call) -> Object:
        callee = self.evaluate(node.callee)
        arguments = self._spread(node.arguments)
        keywords = {
            each.name.text: Argument(self.evaluate(each.value), each.value.span, each.name.span)
            for each in node.keywords
        }
        if isinstance(callee, Method):
            receiver = node.callee.base if isinstance(node.callee, syntax.Attribute) else node
            arguments.insert(0, Argument(callee.receiver, receiver.span))
            callee = callee.function
        match callee:
            case Builtin():
                return call_builtin(self.b, callee, arguments, keywords)
            case Helper():
                return call_helper(self.b, callee, arguments, keywords)
            case Number() if len(arguments) == 1 and not keywords:
                return construct(self.b, callee, arguments[0].value)
        advice = None
        if isinstance(node.callee, syntax.Name) and node.callee.text in self.module.builtin_names():
            advice = f"this `{node.callee.text}` hides the builtin: give it another name"
        raise SourceError(f"cannot call {describe(callee)}", node.callee.span, help=advice)

    def _apply(self, operator: _Operator, x: Object, y: Object, written: _Operands) -> Object:
        try:
            result = operator(x, y)
        except SourceError as error:
            if error.blames in _SIDES:
                error.locate(written[_SIDES.index(error.blames)].span)
            raise
        weak = self.b.weak
        if isinstance(result, Op) and all(
            weak.get(side) is Weakness.TYPE_AND_SHAPE for side in (x, y) if isinstance(side, Op)
        ):
            weak[result] = Weakness.TYPE_AND_SHAPE
        return result

    def _compare(self, node: syntax.Compare, link: int, left: Object) -> Object:
        right, symbol = self.evaluate(node.operands[link + 1]), node.operators[link]
        relation = partial(operators.compare, self.b, symbol)
        holds = self._apply(relation, left, right, node.operands[link:])
        if link + 1 == len(node.operators):
            return holds
        return self._logical(node, holds, "and", lambda: self._compare(node, link + 1, right))

    def _logical(
        self, node: syntax.Expression, left: Object, symbol: str, right: Callable[[], Object]
    ) -> Object:
        b, decisive = self.b, symbol == "or"
        first = operators.condition(b, left)
        if not isinstance(first, Op):
            result = left if first == decisive else right()
            return b.truth(result) if isinstance(result, Op) else result
        with b.nested() as region:
            second = b.materialize(operators.condition(b, right()))
        if first.shape or all(map(can_speculate, region.ops)):
            b.current.ops += region.ops
            return b.binary("or" if decisive else "and", *b.together(first, second))
        # In `i < n and load(p + i) > 0` the load must not happen unless `i < n`.
        with b.nested() as skipped:
            known = b.like(second, decisive)
        if decisive:
            return self._choose(first, (skipped, region), known, second, node.span)
        return self._choose(first, (region, skipped), second, known, node.span)

    def _conditional(self, node: syntax.Conditional) -> Object:
        b, holds = self.b, self.condition(node.condition)
        if not isinstance(holds, Op):
            return self.evaluate(node.then if holds else node.otherwise)
        with b.nested() as then:
            x = self.evaluate(node.then)
        with b.nested() as otherwise:
            y = self.evaluate(node.otherwise)
        with b.inside(then):
            first = _following(b, x, y)
        with b.inside(otherwise):
            second = _following(b, y, x)
        return self._choose(holds, (then, otherwise), first, second, node.condition.span)

    def _choose(
        self, holds: Op, regions: Regions, x: Object, y: Object, span: SourceSpan
    ) -> Object:
        fork = Fork(self.b, regions, ("if the condition holds", "if not"), span)
        result = fork.join(holds, {None: {RESULT: x}}, {None: {RESULT: y}})[None][RESULT]
        if isinstance(result, Unusable):
            raise SourceError(result.error("this").message, help=result.help)
        return result


def _following(b: Context, side: Object, other: Object) -> Object:
    """In `x if c else 0`, as with any operator, the constant takes the other operand's type."""
    if not isinstance(side, Immediate) or not isinstance(other, Op):
        return side
    typed = b.convert(side, common_type(side, other))
    b.weak[typed] = Weakness.TYPE_AND_SHAPE
    return typed
