"""Turn syntax into launch expressions, which the launcher evaluates on the host.

Each part is first evaluated as the kernel's body would evaluate it. That settles everything
constant, calls of helpers included, and turns `n`, `x.ptr` or `x.shape[-1]` into the IR argument
whose name is its launch expression. Only what is left must have a launch expression's form.

A helper that is called on what only the launcher knows is inlined: each of its names stands for a
formula, and each `if` becomes a choice between what its two sides return.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, replace
from functools import partial, reduce

from tkc import syntax
from tkc.artifact import expressions
from tkc.artifact.expressions import Binary, Constant, Expression, IsNone, Name, Select, Unary
from tkc.frontend import calls, formulas, limits
from tkc.frontend.errors import SourceError, located
from tkc.frontend.expressions import Scope
from tkc.frontend.modules import Module
from tkc.frontend.statements import add_call
from tkc.frontend.values import Helper, Object, Tensor, Unusable, describe, is_constant
from tkc.ir import ops
from tkc.ir.core import Argument
from tkc.support.records import record

_FORMS = (
    "a launch expression has integer arithmetic, comparisons, `and`, `or`, `not`, `if`, `cdiv`, "
    "`min`, `max` and `next_power_of_2`"
)
_MAX_TERMS = 150  # the manifest's reader refuses much deeper trees
_TOO_LONG = f"this launch expression is over the limit of {_MAX_TERMS} terms"
_STATEMENTS = "there, a helper may give each name an expression, branch with `if`, and `return`"
_FORMULA = Unusable("{} is known only to the launcher", _FORMS)


@record
class Lowering:
    scope: Scope
    undecided: Collection[str] = ()  # optional parameters whose presence the launcher must test
    named: Mapping[str, Expression] = field(default_factory=dict)  # of a helper's names
    depth: int = 0  # of the calls of helpers

    def number(self, node: syntax.Expression) -> Expression:
        return self._whole(node, as_truth=False)

    def conditions(self, node: syntax.Expression) -> tuple[Expression, ...] | None:
        """The parts of a condition that are left to check, or None if it can never hold."""
        parts = list(_conjuncts(self._whole(node, as_truth=True)))
        if any(isinstance(part, Constant) and not part.value for part in parts):
            return None
        return tuple(part for part in parts if not isinstance(part, Constant))

    def _whole(self, node: syntax.Expression, *, as_truth: bool) -> Expression:
        _check_length(node)
        lowered = self._lower(node, as_truth=as_truth)
        names = (each.text for each in syntax.walk(node) if isinstance(each, syntax.Name))
        if self.depth or any(map(self._helper, names)):
            with located(node.span):
                _check_inlined_length(lowered)
        return lowered

    def _lower(self, node: syntax.Expression, *, as_truth: bool) -> Expression:
        with located(node.span):
            try:
                with self.scope.b.nested():
                    value = self.scope.evaluate(node)
            except SourceError as error:
                # The body has rules that the launcher lacks, such as 32-bit dimensions.
                refusal = error
            else:
                if is_constant(value) or isinstance(value, Argument | ops.Const):
                    return _leaf(bool(value) if as_truth and is_constant(value) else value)
                message = f"the launcher cannot compute {describe(value)} here"
                refusal = SourceError(message, help=_FORMS)
            if (lowered := self._operation(node, as_truth)) is None:
                raise refusal
            return lowered

    def _operation(self, node: syntax.Expression, as_truth: bool) -> Expression | None:
        number, truth = partial(self._lower, as_truth=False), partial(self._lower, as_truth=True)
        match node:
            case syntax.Name(name) if name in self.named:
                return self.named[name]
            case syntax.Name("NUM_SMS"):
                return expressions.NUM_SMS
            case syntax.Unary("+", operand):
                return number(operand)
            case syntax.Unary(symbol, operand):
                x = (truth if symbol == "not" else number)(operand)
                return formulas.fold(
                    Unary("not" if symbol == "~" and self._is_bool(x) else symbol, x)
                )
            case syntax.Binary(_, "/", _):
                raise SourceError("a launch expression has no `/`", help="write `//` or `cdiv`")
            case syntax.Binary(left, symbol, right) if symbol not in ("**", "@"):
                return formulas.fold(Binary(symbol, number(left), number(right)))
            case syntax.Logical(left, symbol, right):
                return self._either(left, symbol, right, as_truth)
            case syntax.Compare(operands, symbols):
                links = map(self._comparison, operands, symbols, operands[1:])
                return reduce(partial(formulas.logical, "and"), links)
            case syntax.Conditional(then, condition, otherwise):
                if isinstance(holds := truth(condition), Constant):
                    return self._lower(then if holds.value else otherwise, as_truth=as_truth)
                return Select(holds, number(then), number(otherwise))
            case syntax.Call(syntax.Name(name)) if helper := self._helper(name):
                return self._call(helper, node)
            case syntax.Call(syntax.Name(name), arguments, ()) if self._is_builtin(name):
                match name, len(arguments):
                    case "next_power_of_2", 1:
                        return formulas.fold(Unary(name, number(arguments[0])))
                    case ("cdiv", 2) | ("min" | "max", _) if len(arguments) > 1:
                        parts = map(number, arguments)
                        return reduce(lambda x, y: formulas.fold(Binary(name, x, y)), parts)
        return None

    def _helper(self, name: str) -> Helper | None:
        if self._is_builtin(name):
            return None
        found = self.scope.variables.get(name) or self.scope.module.lookup(name)
        return found if isinstance(found, Helper) else None

    def _call(self, helper: Helper, call: syntax.Call) -> Expression:
        if self.depth == limits.MAX_INLINE_DEPTH:
            message = f"calls nest deeper than the limit of {limits.MAX_INLINE_DEPTH}"
            raise SourceError(message, help="recursion must end on a constant condition")
        given = calls.match_syntax(helper, call)
        assert isinstance(helper.module, Module)
        inner = outermost = Lowering(Scope(self.scope.b, helper.module, {}), depth=self.depth + 1)
        for parameter in helper.definition.parameters:
            if (name := parameter.name.text) in given:
                inner = inner._assigned(name, given[name], self)
            elif parameter.default is not None:
                inner = inner._assigned(name, parameter.default, outermost)
        try:
            return inner._result(helper.definition.body)
        except SourceError as error:
            error.locate(helper.definition.name.span)
            add_call(error, helper, call.span)
            raise

    def _assigned(self, name: str, node: syntax.Expression, source: Lowering) -> Lowering:
        """With `name` standing for what `node` is in `source`."""
        named = {other: x for other, x in self.named.items() if other != name}
        value: Object | Unusable
        try:
            with source.scope.b.nested():
                value = source.scope.evaluate(node)
        except SourceError:
            value = _FORMULA  # lowering it reports the error, if it is one there too
        is_whole = isinstance(value, Tensor | Argument)
        if isinstance(value, Unusable) or not (is_whole or is_constant(value)):
            if isinstance(formula := source.number(node), Constant):
                value = formula.value
            else:
                value, named[name] = _FORMULA, formula
        scope = replace(self.scope, variables={**self.scope.variables, name: value})
        return replace(self, scope=scope, named=named)

    def _result(self, body: syntax.Suite) -> Expression:
        """What the rest of a helper returns."""
        state = self
        for position, statement in enumerate(body, 1):
            match statement:
                case syntax.Return(value) if value is not None:
                    return state.number(value)
                case syntax.Assign((target,), value, None) if pairs := _pairs(target, value):
                    before = state
                    for name, part in pairs:
                        state = state._assigned(name, part, before)
                case syntax.If():
                    return state._choice(statement, body[position:])
                case syntax.Pass() | syntax.Evaluate(syntax.Literal()):
                    pass
                case _:
                    message = "a launch expression cannot run this statement"
                    raise SourceError(message, statement.span, help=_STATEMENTS)
        raise SourceError("a helper in a launch expression must return a number on every path")

    def _choice(self, branch: syntax.If, rest: syntax.Suite) -> Expression:
        holds = self._whole(branch.condition, as_truth=True)
        if isinstance(holds, Constant):
            return self._result((branch.then if holds.value else branch.otherwise) + rest)
        with self.scope.b.nested():  # which limits their depth
            sides = self._result(branch.then + rest), self._result(branch.otherwise + rest)
        _check_inlined_length(choice := Select(holds, *sides))
        return choice

    def _either(
        self, left: syntax.Expression, symbol: str, right: syntax.Expression, as_truth: bool
    ) -> Expression:
        """`and` or `or`. The launcher's give 0 or 1, so `grid(n or 1)` needs a choice."""
        first = self._lower(left, as_truth=as_truth)
        if isinstance(first, Constant) and bool(first.value) == (symbol == "or"):
            return first
        second = self._lower(right, as_truth=as_truth)
        if isinstance(first, Constant):
            return second
        if as_truth or (self._is_bool(first) and self._is_bool(second)):
            return formulas.logical(symbol, first, second)
        holds = self._lower(left, as_truth=True)
        return (
            Select(holds, first, second) if symbol == "or" else Select(holds, second, Constant(0))
        )

    def _is_bool(self, expression: Expression) -> bool:
        """Whether the body would give it the type `bool`."""
        match expression:
            case Name(name):
                value = self.scope.variables.get(name)
                return isinstance(value, Argument) and value.element.is_bool
            case Binary("&" | "|" | "^" | "min" | "max", x, y) | Select(_, x, y):
                return self._is_bool(x) and self._is_bool(y)
        return formulas.is_truth(expression)

    def _is_builtin(self, name: str) -> bool:
        return name not in self.scope.variables and name not in self.scope.module.names

    def _comparison(
        self, left: syntax.Expression, symbol: str, right: syntax.Expression
    ) -> Expression:
        number = partial(self._lower, as_truth=False)
        match left, symbol, right:
            case syntax.Name(name), "is" | "is not", syntax.Literal(None) if name in self.undecided:
                return IsNone(name) if symbol == "is" else Unary("not", IsNone(name))
            case _, "is" | "is not", _:
                test = syntax.Compare((left, right), (symbol,), span=left.span.through(right.span))
                return _leaf(self.scope.constant(test))
            case _, "in" | "not in", _:
                item, choices = number(left), self.scope.constant(right)
                if not isinstance(choices, tuple):
                    raise SourceError(f"expected a tuple, found {describe(choices)}", right.span)
                found: Expression = Constant(False)
                for choice in choices:
                    found = formulas.logical(
                        "or", found, formulas.fold(Binary("==", item, _leaf(choice)))
                    )
                return found if symbol == "in" else formulas.fold(Unary("not", found))
        return formulas.fold(Binary(symbol, number(left), number(right)))


def _pairs(
    target: syntax.Expression, value: syntax.Expression
) -> list[tuple[str, syntax.Expression]]:
    """Each name that an assignment binds, with its own expression; none if it has another form."""
    match target, value:
        case syntax.Name(name), _:
            return [(name, value)]
        case syntax.Tuple(targets), syntax.Tuple(values) if len(targets) == len(values):
            each = list(map(_pairs, targets, values))
            return [pair for pairs in each for pair in pairs] if all(each) else []
    return []


def _check_length(node: syntax.Expression) -> None:
    terms = sum(isinstance(each, syntax.Name | syntax.Literal) for each in syntax.walk(node))
    if terms > _MAX_TERMS:
        raise SourceError(_TOO_LONG, node.span)


def _check_inlined_length(formula: Expression) -> None:
    """A helper's name may be used many times, so a short source can stand for a long formula."""
    if formulas.terms(formula) > _MAX_TERMS:
        raise SourceError(f"with its helpers inlined, {_TOO_LONG}")


def _leaf(value: Object) -> Expression:
    if isinstance(value, ops.Const):
        value = value.value
    if isinstance(value, Argument) and not value.element.is_float:
        return expressions.parse(value.name)
    if not isinstance(value, int):
        raise SourceError(f"a launch expression works on integers, not on {describe(value)}")
    return formulas.constant(value)


def _conjuncts(expression: Expression) -> Iterator[Expression]:
    match expression:
        case Binary("and", left, right):
            yield from _conjuncts(left)
            yield from _conjuncts(right)
        case Binary("&", left, right) if formulas.is_truth(left) and formulas.is_truth(right):
            yield from _conjuncts(Binary("and", left, right))
        case _:
            yield expression
