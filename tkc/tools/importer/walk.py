"""Walk a kernel's body, to find its `Usage`.

The body is walked with a `Flow` in place of each value: which parameters it was computed from, and
which it may be an offset from. Helpers are walked at each call. Where a value is used, the
parameters behind it are marked:

    row = x + i * stride        `row` may be an offset from `x`; `stride` is multiplied
    load(row + j, j < n)        so `x` is a pointer, and `stride` and `n` are integers

One mark leads to another, so the walk is repeated until they settle.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tkc.support.records import record
from tkc.tools.importer.functions import LOCAL, DeviceFunction, operands_of
from tkc.tools.importer.operations import result_of
from tkc.tools.importer.sources import arguments_of
from tkc.tools.importer.usage import MAX_PATHS, Flow, Usage, Use, cast, combined, constant, either

Scope = dict[str, Flow]

_MAX_CALL_DEPTH = 12
_MAX_WALKS = 4
_INTEGER_OPERATORS = (ast.FloorDiv, ast.Mod)
_BIT_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift)


def study(kernel: DeviceFunction) -> Usage:
    uses: dict[str, set[Use]] = {}
    parameters = {name: Flow(frozenset([name]), frozenset([(name,)])) for name in kernel.parameters}
    for _ in range(_MAX_WALKS):
        _Frame(usage := Usage(uses), kernel, dict(parameters), [], ()).run(kernel.node.body)
        if usage.uses == uses:
            break
        uses = usage.uses
    return usage


@record
class _Frame:
    """One way through one call."""

    usage: Usage
    function: DeviceFunction
    scope: Scope
    returned: list[Flow]
    helpers: tuple[DeviceFunction, ...]  # those whose calls are under way

    def run(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            match statement:
                case ast.Assign(targets, value):
                    flow = self._flow(value)
                    for target in targets:
                        self._bind(target, flow)
                case ast.AnnAssign(target, annotation, ast.expr() as value):
                    self._bind(target, flow := self._flow(value))
                    if self.function.is_constexpr(annotation):
                        self.usage.mark(flow, Use.CONSTANT)
                case ast.AugAssign(target, symbol, value):
                    self._bind(target, self._binary(symbol, self._flow(target), self._flow(value)))
                case ast.Expr(value) | ast.Assert(value):
                    self._flow(value)
                case ast.Return(ast.expr() as value):
                    self.returned.append(self._flow(value))
                case ast.If(test, inner, otherwise) | ast.While(test, inner, otherwise):
                    self.usage.test(condition := self._flow(test))
                    if isinstance(test, ast.Call) and condition.known:  # `isinstance`
                        self.run(inner if condition.known[0] else otherwise)
                        continue
                    (taken := replace(self, scope=dict(self.scope))).run(inner)
                    self.run(otherwise)
                    self._merge(taken)
                case ast.For(target, items, inner):
                    taken = replace(self, scope=dict(self.scope))
                    taken._bind(target, self._flow(items))
                    taken.run(inner)
                    self._merge(taken)

    def _bind(self, target: ast.expr, flow: Flow) -> None:
        match target:
            case ast.Name(name):
                self.scope[name] = flow
            case ast.Tuple(parts) | ast.List(parts):
                self._note_tuple(flow, len(parts))
                items = flow.items if len(flow.items) == len(parts) else [flow] * len(parts)
                for part, item in zip(parts, items, strict=True):
                    self._bind(part, item)

    def _note_tuple(self, flow: Flow, length: int) -> None:
        if (name := flow.parameter) and not flow.items:
            self.usage.lengths[name] = max(length, self.usage.lengths.get(name, 0))

    def _merge(self, other: _Frame) -> None:
        for name, flow in other.scope.items():
            self.scope[name] = either(self.scope.get(name, flow), flow)

    def _flow(self, node: ast.expr) -> Flow:
        flow = self._evaluate(node)
        if flow.parameter and self.usage.was(flow.parameter, Use.DESCRIPTOR):
            flow = replace(flow, handle="descriptor")
        self.usage.flows[node] = either(self.usage.flows.get(node, flow), flow)
        return flow

    def _evaluate(self, node: ast.expr) -> Flow:
        flow = self._flow
        if (meaning := self.function.meaning(node)) is not LOCAL:
            return constant(meaning)
        match node:
            case ast.Constant(value):
                return constant(value)
            case ast.Name(name):
                return self.scope.get(name, Flow())
            case ast.Tuple(parts) | ast.List(parts):
                items = tuple(map(flow, parts))
                return replace(combined(items), items=items)
            case ast.Attribute(ast.Attribute(base, "dtype" | "type"), "element_ty"):
                self.usage.pointers(flow(base))
            case ast.Attribute(base, name):
                owner = flow(base)
                if name in ("shape", "numel"):
                    return Flow(kind="integer")
                return owner if name in ("T", "value") else Flow()
            case ast.Subscript(base, index):
                whole, position = flow(base), flow(index)
                if position.known and type(n := position.known[0]) is int:
                    self._note_tuple(whole, n + 1 if n >= 0 else -n)
                elif isinstance(index, ast.Name) and not position.known and whole.parameter:
                    self._note_tuple(whole, 1)
                    self.usage.indexed.add(whole.parameter)
                if position.known and position.known[0] in range(len(whole.items)):
                    return whole.items[int(position.known[0])]
                return reduce(either, whole.items) if whole.items else whole
            case ast.Starred(value):
                return flow(value)
            case ast.UnaryOp(ast.Not(), operand):
                self.usage.test(flow(operand))
            case ast.UnaryOp(symbol, operand):
                inner = flow(operand)
                if isinstance(symbol, ast.USub) and inner.known and inner.kind:
                    return constant(-inner.known[0])
                return combined([inner])
            case ast.BoolOp(_, operands):
                for operand in operands:
                    self.usage.test(flow(operand))
            case ast.IfExp(test, chosen, otherwise):
                self.usage.test(flow(test))
                return either(flow(chosen), flow(otherwise))
            case ast.BinOp(left, symbol, right):
                return self._binary(symbol, flow(left), flow(right))
            case ast.Compare(left, symbols, rights):
                sides = [flow(side) for side in (left, *rights)]
                for relation, a, b in zip(symbols, sides, sides[1:], strict=False):
                    self._compare(relation, a, b)
                    self._compare(relation, b, a)
                return cast("bool")
            case ast.Call():
                return self._call(node)
        return Flow()

    def _binary(self, symbol: ast.operator, a: Flow, b: Flow) -> Flow:
        result = combined([a, b])
        if result.kind == "float" or isinstance(symbol, ast.Div) or result.has_data:
            self.usage.mark(result, Use.FLOAT)
        if isinstance(symbol, ast.Add):
            paths = [x + y for x in a.bases or [()] for y in b.bases or [()]]
            bases = frozenset(sorted(filter(None, paths))[:MAX_PATHS])
            return replace(result, bases=bases, is_sum=True)
        if isinstance(symbol, ast.Sub):
            return replace(result, bases=a.bases)
        self.usage.mark(result, Use.NUMBER)
        if isinstance(symbol, _INTEGER_OPERATORS + _BIT_OPERATORS) and result.kind != "float":
            self.usage.mark(result, Use.INTEGER)
            if isinstance(symbol, _BIT_OPERATORS):
                self.usage.mark(result, Use.BITS)
            return replace(result, kind="integer")
        if isinstance(symbol, ast.Div):
            return replace(result, kind="float")
        return result

    def _compare(self, relation: ast.cmpop, subject: Flow, other: Flow) -> None:
        values = [value for each in other.items or (other,) for value in each.known]
        if values == [None]:
            self.usage.mark(subject, Use.OPTIONAL)
        elif isinstance(relation, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            self.usage.mark(subject, Use.NUMBER)
        elif subject.parameter:
            self.usage.compared[subject.parameter] += values
            if other.element and not other.kind:
                self.usage.mark(subject, Use.TYPE)
        if self.usage.is_integer(other) and subject.kind != "float":
            self.usage.mark(subject, Use.INTEGER)
        elif other.kind == "float":
            self.usage.mark(subject, Use.FLOAT)

    def _call(self, call: ast.Call) -> Flow:
        operation = self.function.operation(call)
        written = operands_of(call, operation)
        flows = {node: self._flow(node) for node in written}
        if operation and operation.name == "len":
            return Flow(kind="integer")
        if operation:
            return result_of(self.usage, operation, flows)
        helper = self.function.helper(call.func)
        if helper is None:
            return combined(flows.values())
        for callback in filter(None, map(self.function.helper, written)):
            self._enter(callback, dict.fromkeys(callback.parameters, Flow()))  # it may get anything
        passed = arguments_of(call, list(helper.parameters))
        return self._enter(helper, {name: flows[x] for name, x in passed.items()})

    def _enter(self, helper: DeviceFunction, scope: Scope) -> Flow:
        if helper in self.helpers or len(self.helpers) > _MAX_CALL_DEPTH:
            return combined(scope.values())
        frame = _Frame(self.usage, helper, scope, [], (*self.helpers, helper))
        frame.run(helper.node.body)
        return reduce(either, frame.returned) if frame.returned else Flow()
