"""Evaluate an op's expressions: work out what is constant, and make formulas of the rest."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import assert_never, cast

from tkc import syntax
from tkc.artifact.expressions import NUM_SMS, Binary, Unary
from tkc.frontend import calls, formulas, indexing, operators
from tkc.frontend.attributes import attribute
from tkc.frontend.constants import check_size
from tkc.frontend.errors import SourceError, located, suggest
from tkc.frontend.expressions import Scope
from tkc.frontend.host import builtins, flow, views
from tkc.frontend.host.calls import Argument
from tkc.frontend.host.steps import Steps
from tkc.frontend.host.values import (
    Callee,
    Formula,
    Function,
    Value,
    Variables,
    View,
    as_formula,
    describe,
    integer,
    is_bool,
    is_constant,
)
from tkc.frontend.modules import Module
from tkc.frontend.values import Builtin, Helper, Object, Unusable
from tkc.frontend.values import is_constant as is_no_block
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

Keywords = Mapping[str, tuple[Argument, SourceSpan]]  # with the span of each name


@record
class CallSite:
    scope: HostScope
    span: SourceSpan

    @property
    def steps(self) -> Steps:
        return self.scope.steps

    def launch(self, kernel: str, /, **arguments: Value) -> None:
        self.scope.launch(kernel, arguments, self.span)


class HostScope(ABC):
    """The names that an expression can see: local ones, then its file's, then the builtins."""

    def __init__(self, steps: Steps, module: Module, variables: Variables) -> None:
        self.steps, self.b, self.module, self.variables = steps, steps.b, module, variables

    @abstractmethod
    def inline(
        self,
        callee: Helper | Callee,
        arguments: Sequence[Argument],
        keywords: Keywords,
        span: SourceSpan,
    ) -> Value:
        """Trace the call of a helper, a kernel or an op."""

    @abstractmethod
    def launch(self, kernel: str, arguments: Mapping[str, Value], span: SourceSpan) -> None:
        """Call one of the kernels of `std/host.tk`."""

    def evaluate(self, node: syntax.Expression) -> Value:
        self.b.step()
        with located(node.span), self.b.at(node.span):
            value = self._evaluate(node)
        if self.b.trace:
            self.b.trace.values.append((node, value))
        return value

    def branch(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        if isinstance(holds := truth(condition), Formula):
            return flow.choose(self.steps, holds.expression, then, otherwise, "this value")
        return then() if holds else otherwise()

    def _evaluate(self, node: syntax.Expression) -> Value:
        match node:
            case syntax.Name():
                return self._read(node)
            case syntax.Literal(literal):
                return check_size(literal)
            case syntax.Call():
                return self._call(node)
            case syntax.Binary(left, symbol, right):
                return self._binary(symbol, self.evaluate(left), self.evaluate(right))
            case syntax.Unary(symbol, operand):
                return self._unary(symbol, self.evaluate(operand))
            case syntax.Compare(operands):
                return self._chain(node, 0, self.evaluate(operands[0]))
            case syntax.Logical(left, symbol, right):
                return self._logical(symbol, self.evaluate(left), partial(self.evaluate, right))
            case syntax.Conditional(then, condition, otherwise):
                sides = partial(self.evaluate, then), partial(self.evaluate, otherwise)
                return self.branch(self.evaluate(condition), *sides)
            case syntax.Tuple(elements):
                items = tuple(each.value for each in self._spread(elements))
                return check_size(cast("Object", items))
            case syntax.Subscript(base, indices):
                return self._subscript(self.evaluate(base), indices)
            case syntax.Attribute(base, name):
                return self._attribute(self.evaluate(base), name)
            case syntax.Starred():
                raise SourceError("`*` unpacks only inside a tuple or a call")
            case _:
                assert_never(node)

    def _read(self, node: syntax.Name) -> Value:
        if (name := node.text) in self.variables:
            if isinstance(value := self.variables[name], Unusable):
                raise value.error(f"`{name}`")
            return value
        if declared := self.module.kernel(name):
            return Callee(declared)
        if name not in self.module.names:
            if name == NUM_SMS.name:
                return Formula(NUM_SMS)
            if name in builtins.FUNCTIONS:
                return builtins.FUNCTIONS[name]
        try:
            return Scope(self.b, self.module, {}).evaluate(node)
        except SourceError as error:
            visible = [*self.variables, *self.module.names, *builtins.FUNCTIONS]
            if error.span == node.span and name not in self.module.names:
                error.help = suggest(name, visible) or error.help
            raise

    def _binary(self, symbol: str, x: Value, y: Value) -> Value:
        if (is_constant(x) or isinstance(x, tuple)) and (is_constant(y) or isinstance(y, tuple)):
            return operators.binary(self.b, symbol, cast("Object", x), cast("Object", y))
        left, right = as_formula(x), as_formula(y)
        if symbol in ("/", "**", "@"):
            advice = "write `//` or `cdiv`" if symbol == "/" else None
            raise SourceError(f"a launch expression has no `{symbol}`", help=advice)
        exact = {"+": formulas.add, "-": formulas.subtract, "*": formulas.multiply}
        result = exact[symbol](left, right) if symbol in exact else Binary(symbol, left, right)
        return integer(self.steps.short(result), symbol in "&|^" and is_bool(x) and is_bool(y))

    def _unary(self, symbol: str, x: Value) -> Value:
        if is_constant(x):
            return operators.unary(self.b, symbol, x)
        if symbol == "+":
            return integer(as_formula(x))
        symbol = "not" if symbol == "~" and is_bool(x) else symbol
        return integer(self.steps.short(Unary(symbol, as_formula(x))))

    def _chain(self, node: syntax.Compare, link: int, left: Value) -> Value:
        right = self.evaluate(node.operands[link + 1])
        holds = self._compare(node.operators[link], left, right)
        if link + 1 == len(node.operators):
            return holds
        return self._logical("and", holds, partial(self._chain, node, link + 1, right))

    def _compare(self, symbol: str, x: Value, y: Value) -> Value:
        is_identity = symbol in ("is", "is not") or None in (x, y)
        if is_identity or (is_constant(x) and is_constant(y)):
            return operators.compare(self.b, symbol, cast("Object", x), cast("Object", y))
        if symbol in ("not in", "!=") and isinstance(y, tuple):
            return self._unary("not", self._compare("in" if symbol == "not in" else "==", x, y))
        if symbol == "in" and isinstance(y, tuple):
            return self._fold("or", [self._compare("==", x, each) for each in y])
        if symbol == "==" and isinstance(x, tuple) and isinstance(y, tuple):
            pairs = zip(x, y, strict=False)
            return self._fold("and", [len(x) == len(y), *(self._compare("==", *p) for p in pairs)])
        if symbol in ("in", "not in"):
            raise SourceError(f"expected a tuple, found {describe(y)}")
        return integer(
            self.steps.short(formulas.compare(as_formula(x), symbol, as_formula(y))), True
        )

    def _fold(self, symbol: str, conditions: Iterable[Value]) -> Value:
        total = as_formula(symbol == "and")
        for each in conditions:
            total = self.steps.short(formulas.logical(symbol, total, as_formula(each)))
        return integer(total, True)

    def _logical(self, symbol: str, left: Value, right: Callable[[], Value]) -> Value:
        """As in Python, the result is one of the operands."""
        settled = (symbol == "or") if is_bool(left) else left
        if symbol == "or":
            return self.branch(left, lambda: settled, right)
        return self.branch(left, right, lambda: settled)

    def _subscript(self, base: Value, nodes: Sequence[syntax.Expression | syntax.Slice]) -> Value:
        indices = [(self._index(node), node.span) for node in nodes]
        if isinstance(base, View):
            return views.subscript(self.steps, base, indices)
        for index, span in indices:
            parts = (index.start, index.stop) if isinstance(index, slice) else (index,)
            if isinstance(base, tuple) and not is_constant(parts):
                advice = "in a `static_range` loop, the variable is a constant"
                raise SourceError("a tuple's index must be a constant", span, help=advice)
        if not (is_constant(base) or isinstance(base, tuple)):
            raise SourceError(f"cannot index {describe(base)}")
        constants = [indexing.Index(cast("Object", index), span) for index, span in indices]
        return indexing.subscript(self.b, cast("Object", base), constants)

    def _index(self, node: syntax.Expression | syntax.Slice) -> Value | slice:
        if not isinstance(node, syntax.Slice):
            return self.evaluate(node)
        start, stop = (self.evaluate(end) if end else None for end in (node.start, node.stop))
        return slice(start, stop)

    def _attribute(self, base: Value, name: syntax.Name) -> Value:
        if is_constant(base):
            return self._constant(lambda: attribute(self.b, self.module, base, name.text))
        known: dict[str, Callable[[], Value]] = {}
        if isinstance(base, View):
            known = {
                "shape": lambda: tuple(map(integer, base.shape)),
                "strides": lambda: tuple(map(integer, base.strides)),
                "numel": lambda: integer(self.steps.short(formulas.product(base.shape))),
                "dtype": lambda: base.element,
                "T": lambda: builtins.trans(CallSite(self, name.span), base),
            }
            known |= {n: partial(replace, f, receiver=(base,)) for n, f in builtins.METHODS.items()}
        if name.text not in known:
            message = f"in an op, {describe(base)} has no attribute `{name.text}`"
            raise SourceError(message, name.span, help=suggest(name.text, known))
        return known[name.text]()

    def _spread(self, nodes: Iterable[syntax.Expression]) -> list[Argument]:
        return [Argument(*item) for item in calls.spread(nodes, self.evaluate, describe)]

    def _call(self, node: syntax.Call) -> Value:
        callee, arguments = self.evaluate(node.callee), self._spread(node.arguments)
        keywords = {
            each.name.text: (Argument(self.evaluate(each.value), each.value.span), each.name.span)
            for each in node.keywords
        }
        if isinstance(callee, Helper | Callee):
            return self.inline(callee, arguments, keywords, node.span)
        values = [each.value for each in arguments]
        named = {name: argument.value for name, (argument, _) in keywords.items()}
        if isinstance(callee, Builtin):
            if callee.name == "len" and values and isinstance(values[0], View):
                raise SourceError("a tensor has no `len`", help="write `x.shape[0]`")
            is_on_tuples = callee.name == "len" and all(isinstance(x, tuple) for x in values)
            takes_these = is_on_tuples or callee.name == "static_print"
            if takes_these or is_constant((*values, *named.values())):
                return self._constant(partial(self._builtin, callee, arguments, keywords))
            if callee.name not in builtins.ARITHMETIC:
                advice = "write `assert`" if callee.name == "static_assert" else _ON_HOST
                raise SourceError(f"`{callee.name}` needs a kernel, or constants", help=advice)
            callee = builtins.ARITHMETIC[callee.name]
        if not isinstance(callee, Function):
            raise SourceError(f"an op cannot call {describe(callee)}", node.callee.span)
        site = CallSite(self, node.span)
        try:
            inspect.signature(callee.run).bind(site, *callee.receiver, *values, **named)
        except TypeError as error:
            reason = str(error).replace("'", "`")
            raise SourceError(f"cannot call `{callee.name}` like this: {reason}") from None
        return callee.run(site, *callee.receiver, *values, **named)

    def _builtin(
        self, builtin: Builtin, arguments: Sequence[Argument], keywords: Keywords
    ) -> Object:
        positional = [calls.Argument(cast("Object", x.value), x.span) for x in arguments]
        named = {
            name: calls.Argument(cast("Object", x.value), x.span, keyword)
            for name, (x, keyword) in keywords.items()
        }
        return calls.call_builtin(self.b, builtin, positional, named)

    def _constant(self, compute: Callable[[], Object]) -> Value:
        with self.b.nested() as region:
            value = compute()
        if region.ops or not is_no_block(value):
            raise SourceError("this needs a kernel", help=_ON_HOST)
        return value


_ON_HOST = (
    "an op runs on the host: it computes integers, makes tensors and views, and calls kernels"
)


def truth(value: Value) -> Formula | bool:
    if is_constant(value) or isinstance(value, tuple):
        return bool(value)
    return Formula(as_formula(value))
