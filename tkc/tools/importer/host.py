"""Work out the values of host expressions, without running Python.

A kernel reaches into its module for constants, helpers and `autotune` configurations, and those
are often built by comprehensions and small functions. This is an evaluator for that much of
Python, over plain data. It calls nothing that the file names: what it does not know is either an
`External` or raises `Unknown`.
"""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field
from functools import partial
from typing import Any

from tkc.backends.nvidia.hardware import CHIPS
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.importer import outside
from tkc.tools.importer.outside import Configuration, External, PerTarget, Unknown, apply, data
from tkc.tools.importer.sources import Binding, Package, Source, defaults_of, parameters_of
from tkc.tools.importer.vocabulary import BUILTINS

Locals = dict[str, Any]

_MAX_STEPS = 200_000  # for one question
_UNBOUND = object()
_ENVIRONMENT = External("os.environ")
_FAILURES = (Unknown, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@record
class Function:
    source: Source
    node: ast.FunctionDef | ast.Lambda
    closure: Locals = field(default_factory=dict, compare=False)


class _Return(Exception):
    """Carries a function's result out of its statements."""


class _Continue(Exception):
    pass


class Host:
    def __init__(self) -> None:
        self.package = Package()
        self.variables: set[str] = set()  # those of the environment that some value rests on
        self._steps = 0
        self._lenient = False
        self._sm: int | None = None
        self._has_asked_sm = False
        self._open: set[Binding] = set()

    def value(self, source: Source, node: ast.expr, *, lenient: bool = False) -> Any:
        """If `lenient`, a condition that cannot be decided is false, a filter lets all by, and
        the first of several definitions holds.
        """
        answers = {}
        for sm in CHIPS:
            answers[sm] = self._value_on(sm, source, node, lenient)
            if not self._has_asked_sm:
                return answers[sm]
        choices = {
            tuple(sm for sm in CHIPS if _are_same(answers[sm], answer)): answer
            for answer in answers.values()
        }
        if len(choices) == 1:
            return answers[min(CHIPS)]
        if lenient:
            return self._value_on(None, source, node, lenient)
        return PerTarget(tuple(choices.items()))

    def _value_on(self, sm: int | None, source: Source, node: ast.expr, lenient: bool) -> Any:
        self._steps, self._lenient, self._sm, self._has_asked_sm = 0, lenient, sm, False
        try:
            return self._evaluate(source, node, {})
        except (*_FAILURES, RecursionError):
            raise Unknown from None

    def external(self, source: Source, node: ast.expr) -> str:
        """The name of the outside thing that `node` refers to, or nothing."""
        with suppress(Unknown):
            if isinstance(value := self.value(source, node), External):
                return value.name
        return ""

    def may_stand(self, source: Source, function: ast.FunctionDef) -> bool:
        """Whether a definition may still hold its name, once its scope has run."""
        self._steps, self._lenient, self._sm = 0, False, None
        rivals = source.rivals(function)
        definitions = [each for each in rivals if isinstance(each.statement, ast.FunctionDef)]
        if len(definitions) < 2:
            return True
        return any(each.statement is function for each in self._possible(source, definitions))

    def _possible(self, source: Source, bindings: Sequence[Binding]) -> list[Binding]:
        """Those that may come last. Several are left if a condition cannot be decided."""
        possible: list[Binding] = []
        for binding in bindings:
            outcomes = []  # of those that can be decided
            for test, wanted in binding.guards:
                with suppress(*_FAILURES):
                    outcomes.append(self._truth(source, test, {}, None) == wanted)
            if all(outcomes):
                is_sure = len(outcomes) == len(binding.guards) and not binding.is_fallback
                possible = [binding] if is_sure else [*possible, binding]
        return possible

    def _truth(self, source: Source, test: ast.expr, scope: Locals, doubt: bool | None) -> bool:
        try:
            return bool(data(self._evaluate(source, test, scope)))
        except Unknown:
            if doubt is None or not self._lenient:
                raise
            return doubt

    def _name(self, source: Source, node: ast.Name) -> Any:
        value = self._look_up(source, node.id, source.bindings_at(node))
        if value is _UNBOUND and not hasattr(builtins, node.id):
            raise Unknown
        return External(node.id) if value is _UNBOUND else value

    def _look_up(self, source: Source, name: str, bindings: Sequence[Binding]) -> Any:
        if name in source.rebound_by_functions:
            raise Unknown
        bindings = [each for each in bindings if each not in self._open]
        if not (possible := self._possible(source, bindings)):
            for star in source.bindings.get("*", ()):
                with suppress(Unknown):
                    return self._bound(source, name, star, [star])
            return _UNBOUND
        candidates = [each for each in possible if not each.is_fallback] or possible
        values = []
        with suppress(*_FAILURES):
            values = [self._bound(source, name, each, bindings) for each in candidates]
        if values and all(_are_same(each, values[0]) for each in values):
            return values[0]
        # Branches on Triton's version find its modules in different places.
        if values and (self._lenient or all(map(_is_module_of_triton, values))):
            return values[0]
        # An `except` often names plainly what its `try` finds by running something.
        for binding in (each for each in possible if each.is_fallback):
            with suppress(*_FAILURES):
                value = self._bound(source, name, binding, bindings)
                if isinstance(value, External | Source):
                    return value
        raise Unknown

    def _bound(self, source: Source, name: str, binding: Binding, among: list[Binding]) -> Any:
        if binding in self._open:
            raise Unknown
        self._open.add(binding)
        try:
            match statement := binding.statement:
                case ast.arg():
                    raise Unknown
                case ast.FunctionDef():
                    return Function(source, statement)
                case ast.Import(aliases):
                    module = next((each.name for each in aliases if each.asname == name), name)
                    return self._module(source, module, 0)
                case ast.ImportFrom(parent, aliases, level):
                    member = next((each.name for each in aliases if each.asname == name), name)
                    imported = self._module(source, parent or "", level)
                    return self._attribute(source, imported, member)
                case ast.ClassDef(body=body):
                    fields = [each for each in body if isinstance(each, ast.Assign | ast.AnnAssign)]
                    self._execute(source, fields, members := dict[str, Any]())
                    return members
            scope: Locals = {}
            # The statement may build on the old value, as `found.append(x)` does.
            if earlier := among[: among.index(binding)]:
                with suppress(Unknown):
                    scope[name] = self._look_up(source, name, earlier)
            self._execute(source, [statement], scope)
            if scope[name] is _UNBOUND:
                raise Unknown
            return scope[name]
        finally:
            self._open.remove(binding)

    def _module(self, source: Source, name: str, level: int) -> Source | External:
        try:
            found = self.package.find(source, name, level)
        except CompileError:
            raise Unknown from None
        if found is None and level and not name:  # a folder with no `__init__.py`
            return External("." * level)
        return found or outside.external("." * level + name)

    def _attribute(self, source: Source, base: Any, name: str) -> Any:
        match base:
            case Source():
                is_package = base.path.stem == "__init__"
                inner = self._module(base, name, 1) if is_package else None
                if name in base.bindings or not isinstance(inner, Source):
                    value = self._look_up(base, name, base.bindings.get(name, ()))
                    if value is not _UNBOUND:
                        return value
                if isinstance(inner, Source):
                    return inner
            case External(dotted):
                path = dotted + name if dotted.endswith(".") else f"{dotted}.{name}"
                if path in outside.VALUES:
                    return outside.VALUES[path]
                module = path.lstrip(".")
                return self._module(source, module, len(path) - len(module))
            case dict() if name in base:
                return base[name]
            case Configuration(settings):
                return settings if name == "kwargs" else settings[name]
            case int() | float() | str() if name == "value":
                return base
        raise Unknown

    def _evaluate(self, source: Source, node: ast.expr, scope: Locals) -> Any:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Unknown
        try:
            return self._compute(source, node, scope)
        except Unknown:
            return outside.about_platform(node)

    def _compute(self, source: Source, node: ast.expr, scope: Locals) -> Any:
        def evaluate(child: ast.expr) -> Any:
            return self._evaluate(source, child, scope)

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return scope[name] if name in scope else self._name(source, node)
            case ast.Attribute(base, name):
                return self._attribute(source, evaluate(base), name)
            case ast.Tuple(items):
                return tuple(self._spread(source, items, scope))
            case ast.List(items):
                return self._spread(source, items, scope)
            case ast.Dict(keys, values):
                entries: Locals = {}
                for key, item in zip(keys, values, strict=True):
                    entries |= {evaluate(key): evaluate(item)} if key else evaluate(item)
                return entries
            case ast.Subscript(base, index):
                if (whole := evaluate(base)) != _ENVIRONMENT:
                    return whole[evaluate(index)]
                if (setting := self._variable(source, evaluate(index))) is not None:
                    return setting
            case ast.UnaryOp(symbol, operand):
                return apply(symbol, evaluate(operand))
            case ast.BinOp(left, symbol, right):
                return apply(symbol, evaluate(left), evaluate(right))
            case ast.Compare(left, symbols, rights):
                sides = [evaluate(side) for side in (left, *rights)]
                if sides[1:] == [_ENVIRONMENT]:
                    is_set = self._variable(source, sides[0]) is not None
                    sides[1] = sides[:1] if is_set else []
                return all(map(apply, symbols, sides, sides[1:]))
            case ast.BoolOp(symbol, operands):
                for operand in operands:
                    if bool(result := data(evaluate(operand))) == isinstance(symbol, ast.Or):
                        break
                return result
            case ast.IfExp(test, chosen, otherwise):
                return evaluate(chosen if self._truth(source, test, scope, False) else otherwise)
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                scopes = self._comprehend(source, clauses, scope)
                return [self._evaluate(source, item, each) for each in scopes]
            case ast.JoinedStr(parts):
                return outside.small("".join(map(evaluate, parts)))
            case ast.FormattedValue(item, -1, None) if isinstance(x := evaluate(item), int | str):
                return str(x)
            case ast.Lambda():
                return Function(source, node, scope)
            case ast.Call():
                return self._call(source, node, scope)
        raise Unknown

    def _spread(self, source: Source, items: Sequence[ast.expr], scope: Locals) -> list[Any]:
        values = []
        for item in items:
            if isinstance(item, ast.Starred):
                values += self._evaluate(source, item.value, scope)
            else:
                values.append(self._evaluate(source, item, scope))
        return values

    def _comprehend(
        self, source: Source, clauses: Sequence[ast.comprehension], scope: Locals
    ) -> Iterator[Locals]:
        if not clauses:
            yield scope
            return
        for item in self._evaluate(source, clauses[0].iter, scope):
            _assign(clauses[0].target, item, inner := dict(scope))
            if all(self._truth(source, test, inner, True) for test in clauses[0].ifs):
                yield from self._comprehend(source, clauses[1:], inner)

    def _call(self, source: Source, call: ast.Call, scope: Locals) -> Any:
        callee = self._callee(source, call.func, scope)
        keywords: Locals = {}
        for each in call.keywords:
            value = self._evaluate(source, each.value, scope)
            keywords |= {each.arg: value} if each.arg else value
        return outside.small(callee(*self._spread(source, call.args, scope), **keywords))

    def _callee(self, source: Source, node: ast.expr, scope: Locals) -> Callable[..., Any]:
        if isinstance(node, ast.Attribute):
            base = self._evaluate(source, node.value, scope)
            if node.attr in outside.METHODS.get(type(base), "").split():
                method: Callable[..., Any] = getattr(base, node.attr)
                return method
        match self._evaluate(source, node, scope):
            case Function() as function:
                return lambda *values, **keywords: self._invoke(function, values, keywords)
            case External("filter"):
                return lambda keep, items: [x for x in items if self._invoke(keep, [x], {})]
            case External("os.getenv" | "os.environ.get"):
                return partial(self._variable, source)
            case External("torch.cuda.get_device_capability"):
                return self._capability
            case External("hasattr"):
                return _has_attribute
            case External(name) if name in outside.FUNCTIONS:
                return outside.FUNCTIONS[name]
        raise Unknown

    def _capability(self, device: object = None) -> tuple[int, int]:
        if self._sm is None:
            raise Unknown
        self._has_asked_sm = True
        return divmod(self._sm, 10)

    def _variable(self, source: Source, key: str, default: object = None) -> object:
        """What Python would read, were it started in place of the importer."""
        if key in source.assigned_variables:
            raise Unknown
        self.variables.add(key)
        return os.environ.get(key, default)

    def _invoke(self, function: Function, values: Sequence[Any], keywords: Locals) -> Any:
        if not isinstance(function, Function):
            raise Unknown
        source, node = function.source, function.node
        passed = dict(zip(parameters_of(node), values, strict=False)) | keywords
        for name, default in defaults_of(node).items():
            if name not in passed:
                passed[name] = self._evaluate(source, default, function.closure)
        scope = function.closure | passed
        if isinstance(node, ast.Lambda):
            return self._evaluate(source, node.body, scope)
        try:
            self._execute(source, node.body, scope)
        except _Return as result:
            return result.args[0]
        return None

    def _execute(self, source: Source, statements: Sequence[ast.stmt], scope: Locals) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    _assign(target, self._evaluate(source, value, scope), scope)
                case ast.AugAssign(ast.Name() as target, symbol, value):
                    combined = ast.BinOp(target, symbol, value)
                    _assign(target, self._evaluate(source, combined, scope), scope)
                case ast.Expr(value):
                    self._evaluate(source, value, scope)
                case ast.If(test, body, otherwise):
                    holds = self._truth(source, test, scope, False)
                    self._execute(source, body if holds else otherwise, scope)
                case ast.For(target, items, body, []):
                    for item in outside.listed(self._evaluate(source, items, scope)):
                        _assign(target, item, scope)
                        with suppress(_Continue):
                            self._execute(source, body, scope)
                case ast.Continue():
                    raise _Continue
                case ast.Return(result):
                    raise _Return(result and self._evaluate(source, result, scope))
                case ast.FunctionDef(name):
                    scope[name] = Function(source, statement, scope)
                case _:
                    raise Unknown


def _are_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and a == b)


def _is_module_of_triton(value: Any) -> bool:
    return isinstance(value, External) and value.name.startswith("triton.")


def _has_attribute(module: object, name: str) -> bool:
    """What libraries ask, to tell Triton's releases apart."""
    if module == External("triton.language") and name.startswith("_experimental_"):
        return False
    if isinstance(module, External) and outside.external(f"{module.name}.{name}").name in BUILTINS:
        return True
    raise Unknown


def _assign(target: ast.expr, value: Any, scope: Locals) -> None:
    match target:
        case ast.Name(name):
            scope[name] = value
        case ast.Subscript(ast.Name(name), ast.Constant(key)) if name in scope:
            scope[name][key] = value
        case ast.Tuple(parts) | ast.List(parts):
            for part, item in zip(parts, value, strict=True):
                _assign(part, item, scope)
        case _:
            raise Unknown
