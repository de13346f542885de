"""Work out the values of host expressions, without running Python.

A kernel reaches into its module for constants, helpers and `autotune` configurations, and those
are often built by comprehensions and small functions. This is an evaluator for that much of
Python, over plain data. It calls nothing that the file names: what it does not know is either an
`External`, which is only a dotted name, or raises `Unknown`. Environment variables are unset, and
the device is NVIDIA's.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tkc.errors import CompileError
from tkc.tools.importer.sources import Binding, Package, Source, defaults_of, parameters_of

Locals = dict[str, Any]

_MAX_STEPS = 200_000  # for one question
_MAX_SIZE = 1 << 16  # of a range, a repeated sequence, or an integer in bits


class Unknown(Exception):
    """The value depends on something that only running the file would tell."""


@dataclass(frozen=True)
class External:
    """Something outside the package, such as `tl.load`, `libdevice.tanh` or `torch.int32`."""

    name: str


@dataclass(frozen=True)
class Function:
    source: Source
    node: ast.FunctionDef | ast.Lambda
    closure: Locals = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Configuration:
    """A `triton.Config`."""

    settings: dict[str, Any]
    pre_hook: Function | None


def _external(dotted: str) -> External:
    """Triton offers most functions under several paths. Each gets one name here."""
    *path, last = dotted.split(".")
    if path[:2] == ["triton", "language"] and "PropagateNan" not in path:
        if "libdevice" in path:
            return External(f"libdevice.{last}")
        if last not in ("extra", "cuda", "libdevice", "math", "core", "standard", "PropagateNan"):
            return External(f"tl.{last.removeprefix('_experimental_')}")
    return External(dotted)


def _configuration(
    kwargs: dict[str, Any], num_warps: int = 4, num_stages: int = 3, *_: Any, **others: Any
) -> Configuration:
    options = {"num_warps": num_warps, "num_stages": max(num_stages, 1)}
    return Configuration(kwargs | options, others.get("pre_hook"))


def _bounded(items: Any) -> list[Any]:
    if len(kept := list(itertools.islice(items, _MAX_SIZE + 1))) > _MAX_SIZE:
        raise Unknown
    return kept


_FACTS: dict[str, Any] = {
    "torch.version.hip": None,
    "target.backend": "cuda",
    **{f"math.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan", "tau")},
}
_PURE_BUILTINS = "abs all any bool dict float int len list max min round sorted str sum tuple"
_PURE_MATH = "ceil exp floor log log2 log10 sqrt"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(builtins, name) for name in _PURE_BUILTINS.split()},
    **{f"math.{name}": getattr(math, name) for name in _PURE_MATH.split()},
    "range": lambda *bounds: _bounded(range(*bounds)),
    "zip": lambda *sequences: _bounded(zip(*sequences, strict=False)),
    "itertools.product": lambda *sequences: _bounded(itertools.product(*sequences)),
    "os.getenv": lambda name, default=None: default,
    "os.environ.get": lambda name, default=None: default,
    "tl.constexpr": lambda value: value,
    "triton.jit": lambda function: function,
    "triton.Config": _configuration,
    "triton.cdiv": lambda x, y: -(-x // y),
    "triton.next_power_of_2": lambda n: 1 << max(n - 1, 0).bit_length(),
    "triton.runtime.driver.active.get_current_target": lambda: External("target"),
    "torch.cuda.is_available": lambda: True,
}
_METHODS: dict[type, str] = {
    str: "lower upper strip",
    list: "append extend",
    dict: "get items keys values",
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class _Return(Exception):
    """Carries a function's result out of its statements."""


class _Continue(Exception):
    pass


class Host:
    def __init__(self) -> None:
        self.package = Package()
        self._steps = 0
        self._lenient = False
        self._open: set[tuple[Source, str]] = set()

    def value(self, source: Source, node: ast.expr, *, lenient: bool = False) -> Any:
        """If `lenient`, a condition that cannot be decided is false, and a filter lets all by."""
        self._steps, self._lenient = 0, lenient
        try:
            return self._evaluate(source, node, {})
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError):
            raise Unknown from None

    def external(self, source: Source, node: ast.expr) -> str:
        """The name of the outside thing that `node` refers to, or nothing."""
        with suppress(Unknown):
            if isinstance(value := self.value(source, node), External):
                return value.name
        return ""

    def bindings(self, source: Source, name: str) -> list[Binding]:
        """What may bind a global name last. Several are left if a condition cannot be decided."""
        possible: list[Binding] = []
        for binding in source.bindings.get(name, ()):
            outcomes = [self._holds(source, test, wanted) for test, wanted in binding.guards]
            if False not in outcomes:
                possible = [*possible, binding] if None in outcomes else [binding]
        return possible

    def _holds(self, source: Source, test: ast.expr, wanted: bool) -> bool | None:
        try:
            return self._truth(source, test, {}, None) == wanted
        except (Unknown, ArithmeticError, LookupError, TypeError, ValueError):
            return None

    def _truth(self, source: Source, test: ast.expr, scope: Locals, doubt: bool | None) -> bool:
        try:
            return bool(_data(self._evaluate(source, test, scope)))
        except Unknown:
            if doubt is None or not self._lenient:
                raise
            return doubt

    def _global(self, source: Source, name: str) -> Any:
        if (source, name) in self._open:
            raise Unknown
        self._open.add((source, name))
        try:
            if possible := self.bindings(source, name):
                return self._bound(source, name, possible[0].statement)
            for star in source.bindings.get("*", ()):
                with suppress(Unknown):
                    if (value := self._bound(source, name, star.statement)) != External(name):
                        return value
        finally:
            self._open.remove((source, name))
        if hasattr(builtins, name):
            return External(name)
        for function in source.functions:  # a helper beside a kernel, inside a host function
            if function.name == name:
                return Function(source, function)
        raise Unknown

    def _bound(self, source: Source, name: str, statement: ast.stmt) -> Any:
        match statement:
            case ast.FunctionDef():
                return Function(source, statement)
            case ast.Import(aliases):
                module = next((each.name for each in aliases if each.asname == name), name)
                return self._module(source, module, 0)
            case ast.ImportFrom(parent, aliases, level):
                member = next((each.name for each in aliases if each.asname == name), name)
                return self._attribute(source, self._module(source, parent or "", level), member)
            case ast.Assign() | ast.AnnAssign():
                self._execute(source, [statement], scope := dict[str, Any]())
                return scope[name]
            case ast.ClassDef(body=body):
                members: Locals = {}
                assignments = [
                    each for each in body if isinstance(each, ast.Assign | ast.AnnAssign)
                ]
                self._execute(source, assignments, members)
                return members
        raise Unknown

    def _module(self, source: Source, name: str, level: int) -> Source | External:
        try:
            found = self.package.find(source, name, level)
        except CompileError:
            raise Unknown from None
        if found is None and level and not name:  # a folder with no `__init__.py`
            return External("." * level)
        return found or _external("." * level + name)

    def _attribute(self, source: Source, base: Any, name: str) -> Any:
        match base:
            case Source():
                if name in base.bindings or base.path.stem != "__init__":
                    with suppress(Unknown):
                        return self._global(base, name)
                if isinstance(inner := self._module(base, name, 1), Source):
                    return inner
                return self._global(base, name)
            case External(dotted):
                path = dotted + name if dotted.endswith(".") else f"{dotted}.{name}"
                if path in _FACTS:
                    return _FACTS[path]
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

        def evaluate(child: ast.expr) -> Any:
            return self._evaluate(source, child, scope)

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return scope[name] if name in scope else self._global(source, name)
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
                return evaluate(base)[evaluate(index)]
            case ast.UnaryOp(symbol, operand):
                return _apply(symbol, evaluate(operand))
            case ast.BinOp(left, symbol, right):
                return _apply(symbol, evaluate(left), evaluate(right))
            case ast.Compare(left, symbols, rights):
                sides = [evaluate(side) for side in (left, *rights)]
                return all(map(_apply, symbols, sides, sides[1:]))
            case ast.BoolOp(symbol, operands):
                for operand in operands:
                    if bool(result := _data(evaluate(operand))) == isinstance(symbol, ast.Or):
                        break
                return result
            case ast.IfExp(test, chosen, otherwise):
                return evaluate(chosen if self._truth(source, test, scope, False) else otherwise)
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                scopes = self._comprehend(source, clauses, scope)
                return [self._evaluate(source, item, each) for each in scopes]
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
        return callee(*self._spread(source, call.args, scope), **keywords)

    def _callee(self, source: Source, node: ast.expr, scope: Locals) -> Callable[..., Any]:
        if isinstance(node, ast.Attribute):
            base = self._evaluate(source, node.value, scope)
            if node.attr in _METHODS.get(type(base), "").split():
                method: Callable[..., Any] = getattr(base, node.attr)
                return method
        match self._evaluate(source, node, scope):
            case Function() as function:
                return lambda *values, **keywords: self._invoke(function, values, keywords)
            case External("filter"):
                return lambda keep, items: [x for x in items if self._invoke(keep, [x], {})]
            case External(name) if name in _FUNCTIONS:
                return _FUNCTIONS[name]
        raise Unknown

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
                    for item in _bounded(self._evaluate(source, items, scope)):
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


def _data(value: Any) -> Any:
    if isinstance(value, External | Source):
        raise Unknown
    return value


def _apply(symbol: ast.AST, *operands: Any) -> Any:
    match symbol, operands:
        case ast.Pow() | ast.LShift(), (int(base), int(n)) if base.bit_length() * n > _MAX_SIZE:
            raise Unknown
        case ast.Mult(), (int(n), str() | list() | tuple()) | (str() | list() | tuple(), int(n)):
            if n > _MAX_SIZE:
                raise Unknown
    return _OPERATORS[type(symbol)](*map(_data, operands))


def _assign(target: ast.expr, value: Any, scope: Locals) -> None:
    match target:
        case ast.Name(name):
            scope[name] = value
        case ast.Tuple(parts) | ast.List(parts):
            for part, item in zip(parts, value, strict=True):
                _assign(part, item, scope)
        case _:
            raise Unknown
