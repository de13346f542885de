"""What a kernel's body shows about its parameters, which Triton leaves untyped.

The body is walked with a `Flow` in place of each value: which parameters it was computed from, and
which it may be an offset from. Helpers are walked at each call. Where a value is used, the
parameters behind it are marked:

    row = x + i * stride        `row` may be an offset from `x`; `stride` is multiplied
    load(row + j, j < n)        so `x` is a pointer, and `stride` and `n` are integers

What a pointer `x` points to is marked under the name `*x`. One mark leads to another, so the walk
is repeated until they settle.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from typing import Any

from tkc.tools.importer.flows import MAX_PATHS, Flow, cast, combined, constant, either
from tkc.tools.importer.functions import LOCAL, DeviceFunction, Operation
from tkc.tools.importer.sources import arguments_of
from tkc.tools.importer.vocabulary import MATH


class Use(Enum):
    POINTER = auto()
    DESCRIPTOR = auto()
    NUMBER = auto()  # multiplied or ordered, which a pointer would not be
    INTEGER = auto()
    FLOAT = auto()  # mixed with floats, as an integer may be too
    BITS = auto()
    CONSTANT = auto()  # where only a constant will do
    EXTENT = auto()  # of a block
    UNROLLED = auto()  # a bound of `static_range`
    TYPE = auto()
    FLAG = auto()
    OPTIONAL = auto()


@dataclass
class Usage:
    uses: dict[str, set[Use]] = field(default_factory=lambda: defaultdict(set))
    compared: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # by `==`
    stored: dict[str, str] = field(default_factory=dict)  # the type of what is stored through it
    flows: dict[ast.expr, Flow] = field(default_factory=dict)  # over all calls, in a helper
    multiplies_matrices: bool = False

    def flow(self, node: ast.expr) -> Flow:
        return self.flows.get(node, Flow())


Scope = dict[str, Flow]

_MAX_CALL_DEPTH = 12
_MAX_WALKS = 4
_INTEGER_OPERATORS = (ast.FloorDiv, ast.Mod)
_BIT_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift)
_INDICES = ("program_id", "num_programs", "arange", "argmax", "argmin")
_COUNTERS = ("range", "static_range", "cdiv", "swizzle2d", "arange", "next_power_of_2")
_FLOATS = (*MATH.split(), "sigmoid", "tanh", "log1p", "expm1", "softmax", "float")
_CONSTANT_ARGUMENTS = ("axis", "dim", "input_precision", "allow_tf32", "reverse", "descending")


def study(kernel: DeviceFunction) -> Usage:
    usage = Usage()
    for _ in range(_MAX_WALKS):
        walk = _Walk(usage)
        constants = kernel.constant_parameters
        scope = {
            name: Flow(frozenset([name]), frozenset([(name,)]), is_constant=name in constants)
            for name in kernel.parameters
        }
        walk.run(kernel, kernel.node.body, scope, [])
        if walk.usage.uses == usage.uses:
            break
        usage = walk.usage
    return walk.usage


class _Walk:
    def __init__(self, earlier: Usage) -> None:
        self.earlier, self.usage = earlier, Usage()
        self._calls: list[DeviceFunction] = []

    def _mark(self, flow: Flow, *uses: Use) -> None:
        for term in flow.terms:
            self.usage.uses[term].update(uses)

    def _was(self, name: str, use: Use) -> bool:
        return use in self.earlier.uses.get(name, ())

    def _is_integer(self, flow: Flow) -> bool:
        if flow.kind or not flow.terms:
            return flow.kind == "integer" and not flow.known
        return all(self._was(term, Use.INTEGER) for term in flow.terms)

    def _pointers(self, address: Flow) -> set[str]:
        """Mark the parameter that an address starts from, and the others as integers."""
        pointers = set()
        for summed in address.bases:
            candidates = [name for name in summed if not self._was(name, Use.NUMBER)]
            named = [name for name in candidates if "ptr" in name.lower()]
            pointers.update((named or candidates)[:1])
        self._mark(Flow(frozenset(pointers)), Use.POINTER)
        self._mark(Flow(address.terms - pointers), Use.INTEGER)
        return pointers

    def run(
        self, function: DeviceFunction, body: Sequence[ast.stmt], scope: Scope, results: list[Flow]
    ) -> None:
        for statement in body:
            match statement:
                case ast.Assign(targets, value):
                    flow = self._flow(function, value, scope).assigned(value)
                    for target in targets:
                        self._bind(target, flow, scope)
                case ast.AnnAssign(target, annotation, ast.expr() as value):
                    flow = self._flow(function, value, scope)
                    if function.is_constexpr(annotation):
                        self._mark(flow, Use.CONSTANT)
                        self._bind(target, replace(flow, is_constant=True), scope)
                    else:
                        self._bind(target, flow.assigned(value), scope)
                case ast.AugAssign(target, symbol, value):
                    sides = (self._flow(function, side, scope) for side in (target, value))
                    self._bind(target, self._binary(symbol, *sides), scope)
                case ast.Expr(value) | ast.Assert(value):
                    self._flow(function, value, scope)
                case ast.Return(ast.expr() as value):
                    results.append(self._flow(function, value, scope))
                case ast.If(test, inner, otherwise) | ast.While(test, inner, otherwise):
                    self._test(condition := self._flow(function, test, scope))
                    if isinstance(test, ast.Call) and condition.known:  # `isinstance`
                        self.run(
                            function, inner if condition.known[0] else otherwise, scope, results
                        )
                        continue
                    self.run(function, inner, taken := dict(scope), results)
                    self.run(function, otherwise, scope, results)
                    _merge(scope, taken)
                case ast.For(target, items, inner):
                    self._bind(target, self._flow(function, items, scope), taken := dict(scope))
                    self.run(function, inner, taken, results)
                    _merge(scope, taken)

    def _bind(self, target: ast.expr, flow: Flow, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope[name] = flow
            case ast.Tuple(parts) | ast.List(parts):
                items = flow.items if len(flow.items) == len(parts) else [flow] * len(parts)
                for part, item in zip(parts, items, strict=True):
                    self._bind(part, item, scope)

    def _test(self, flow: Flow) -> None:
        if flow.parameter:
            self._mark(flow, Use.FLAG)

    def _flow(self, function: DeviceFunction, node: ast.expr, scope: Scope) -> Flow:
        flow = self._evaluate(function, node, scope)
        if flow.parameter and self._was(flow.parameter, Use.DESCRIPTOR):
            flow = replace(flow, handle="descriptor")
        noted = replace(flow, kind="integer") if self._is_integer(flow) else flow
        if any(self._was(name, Use.POINTER) for summed in flow.bases for name in summed):
            noted = replace(flow, kind="", width="")
        self.usage.flows[node] = either(self.usage.flows.get(node, noted), noted)
        return flow

    def _evaluate(self, function: DeviceFunction, node: ast.expr, scope: Scope) -> Flow:
        def flow(child: ast.expr) -> Flow:
            return self._flow(function, child, scope)

        if (meaning := function.meaning(node)) is not LOCAL:
            return constant(meaning)
        match node:
            case ast.Constant(value):
                return constant(value)
            case ast.Name(name):
                return scope.get(name, Flow())
            case ast.Tuple(parts) | ast.List(parts):
                items = tuple(map(flow, parts))
                return replace(combined(items), items=items)
            case ast.Attribute(ast.Attribute(base, "dtype" | "type"), "element_ty"):
                self._pointers(flow(base))
            case ast.Attribute(base, name):
                owner = flow(base)
                if name in ("shape", "numel"):
                    return Flow(kind="integer", is_constant=not owner.handle)
                return owner if name in ("T", "value") else Flow()
            case ast.Subscript(base, index):
                whole, position = flow(base), flow(index)
                if position.known and position.known[0] in range(len(whole.items)):
                    return whole.items[int(position.known[0])]
                return reduce(either, whole.items) if whole.items else whole
            case ast.Starred(value):
                return flow(value)
            case ast.UnaryOp(ast.Not(), operand):
                self._test(flow(operand))
            case ast.UnaryOp(symbol, operand):
                inner = flow(operand)
                if isinstance(symbol, ast.USub) and inner.known and inner.kind == "integer":
                    return constant(-inner.known[0])
                return replace(combined([inner]), may_be_negative=True)
            case ast.BoolOp(_, operands):
                for operand in operands:
                    self._test(flow(operand))
            case ast.IfExp(test, chosen, otherwise):
                self._test(flow(test))
                return either(flow(chosen), flow(otherwise))
            case ast.BinOp(left, symbol, right):
                return self._binary(symbol, flow(left), flow(right))
            case ast.Compare(left, symbols, rights):
                sides = [flow(side) for side in (left, *rights)]
                for relation, a, b in zip(symbols, sides, sides[1:], strict=False):
                    self._compare(relation, a, b)
                    self._compare(relation, b, a)
                return replace(cast("bool"), is_constant=combined(sides).is_constant)
            case ast.Call():
                return self._call(function, node, scope)
        return Flow()

    def _binary(self, symbol: ast.operator, a: Flow, b: Flow) -> Flow:
        result = combined([a, b])
        if result.kind == "float" or isinstance(symbol, ast.Div) or result.has_data:
            self._mark(result, Use.FLOAT)
        if isinstance(symbol, ast.Add):
            paths = [x + y for x in a.bases or [()] for y in b.bases or [()]]
            bases = frozenset(sorted(filter(None, paths))[:MAX_PATHS])
            return replace(result, bases=bases, is_sum=True)
        if isinstance(symbol, ast.Sub):
            rounds_up = a.is_sum and b.known == (1,)  # as in `(n + size - 1) // size`
            return replace(
                result, bases=a.bases, may_be_negative=a.may_be_negative or not rounds_up
            )
        self._mark(result, Use.NUMBER)
        if isinstance(symbol, _INTEGER_OPERATORS + _BIT_OPERATORS) and result.kind != "float":
            self._mark(result, Use.INTEGER, *[Use.BITS] * isinstance(symbol, _BIT_OPERATORS))
            return replace(result, kind="integer")
        if isinstance(symbol, ast.Div):
            return replace(result, kind="float", width="" if result.is_constant else "wide")
        return result

    def _compare(self, relation: ast.cmpop, subject: Flow, other: Flow) -> None:
        values = [value for each in other.items or (other,) for value in each.known]
        if values == [None]:
            self._mark(subject, Use.OPTIONAL)
        elif isinstance(relation, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            self._mark(subject, Use.NUMBER)
        elif subject.parameter:
            self.usage.compared[subject.parameter] += values
            self._mark(subject, *[Use.TYPE] * bool(other.element and not other.kind))
        if self._is_integer(other) and subject.kind != "float":
            self._mark(subject, Use.INTEGER)
        elif other.kind == "float":
            self._mark(subject, Use.FLOAT)

    def _call(self, function: DeviceFunction, call: ast.Call, scope: Scope) -> Flow:
        written = [*call.args, *(keyword.value for keyword in call.keywords)]
        operation = function.operation(call)
        if operation and operation.receiver:
            written.insert(0, operation.receiver)
        flows = {node: self._flow(function, node, scope) for node in written}
        if operation:
            return self._operation(operation, flows)
        helper = function.helper(call.func)
        if helper is None or helper in self._calls or len(self._calls) > _MAX_CALL_DEPTH:
            return combined(flows.values())
        passed = arguments_of(call, list(helper.parameters))
        self._calls.append(helper)
        results: list[Flow] = []
        self.run(helper, helper.node.body, {n: flows[x] for n, x in passed.items()}, results)
        self._calls.pop()
        return reduce(either, results) if results else Flow()

    def _operation(self, operation: Operation, flows: dict[ast.expr, Flow]) -> Flow:
        name = operation.name.rpartition(".")[2]
        given = defaultdict(Flow, {key: flows[x] for key, x in operation.arguments.items()})
        first, *rest = list(flows.values()) or [Flow()]
        everything = combined(flows.values())
        for key in _CONSTANT_ARGUMENTS:
            self._mark(given[key], Use.CONSTANT)
        for key in ("dtype", "out_dtype"):
            self._mark(given[key], Use.CONSTANT, Use.TYPE)
        if name in ("load", "store") or name.startswith("atomic_"):
            return self._access(name, operation, given, rest)
        if name in ("make_block_ptr", "make_tensor_descriptor"):
            self._mark(given["block_shape"], Use.CONSTANT, Use.EXTENT)
            self._mark(combined(given[key] for key in ("shape", "strides", "offsets")), Use.INTEGER)
            bases = frozenset((pointer,) for pointer in self._pointers(given["base"]))
            return Flow(bases=bases, handle="block pointer" if "block" in name else "descriptor")
        if name == "isinstance":
            return constant(first.handle == "descriptor")
        if name == "pointer_type":
            return Flow(element="i64")  # what is cast to it holds an address
        if name == "advance":
            self._mark(given["offsets"], Use.INTEGER)
            return replace(given["base"], handle="block pointer")
        if name in ("zeros", "full"):
            self._mark(given["shape"], Use.CONSTANT, Use.EXTENT)
            return replace(cast(given["dtype"].element), terms=given["value"].terms)
        if name == "cast":
            target = cast(given["dtype"].element)
            if target.kind and "bitcast" not in operation.arguments:
                self._mark(first, Use.FLOAT if target.kind == "float" else Use.NUMBER)
            # A cast to an integer is most often a widening, so the trail goes on through it.
            return replace(target, terms=first.terms) if _widens(first, target) else target
        if name in ("reshape", "view", "broadcast_to"):
            self._mark(combined(rest), Use.CONSTANT, Use.EXTENT)
        if name in ("arange", "static_range", "static_assert", "inline_asm_elementwise"):
            needed = given["asm"] if "asm" in operation.arguments else everything
            role = {"arange": Use.EXTENT, "static_range": Use.UNROLLED}.get(name, Use.CONSTANT)
            self._mark(needed, Use.CONSTANT, role)
        if name in _COUNTERS or name.startswith("rand"):
            self._mark(everything, Use.INTEGER, Use.NUMBER)
            if name in ("cdiv", "next_power_of_2"):
                return replace(everything, kind="integer")
            is_float = name.startswith("rand") and "int" not in name
            return cast("f32") if is_float else Flow(kind="integer", is_constant="static" in name)
        if name in _INDICES:
            return Flow(kind="integer")
        if name in _FLOATS or name == "dot":
            self._mark(everything, Use.FLOAT)
            self.usage.multiplies_matrices |= name == "dot"
            if everything.is_constant:
                return replace(everything, kind="float")
            return Flow(kind="float" if name != "dot" else "", width="wide")
        if name == "where":
            self._test(given["condition"])
            chosen = given["x"], given["y"]
            return replace(combined(chosen), bases=either(*chosen).bases, is_constant=False)
        if name in ("maximum", "minimum", "clamp", "fma") or operation.name in ("min", "max"):
            self._mark(everything, Use.NUMBER, *[Use.FLOAT] * (everything.kind == "float"))
            widened = everything.width and any(
                each.kind == "float" for each in flows.values() if each.known
            )
            return replace(everything, width="wide") if widened else everything
        if name in ("max", "min") and first.width:
            return replace(combined([first]), width="wide")
        return replace(first, known=(), element="")

    def _access(
        self, name: str, operation: Operation, given: dict[str, Flow], rest: list[Flow]
    ) -> Flow:
        address, value = given["pointer"], given["value" if name == "store" else "val"]
        if operation.receiver and rest and rest[0].items:  # `descriptor.load([i, j])`
            if address.parameter:
                self._mark(address, Use.DESCRIPTOR)
            self._mark(rest[0], Use.INTEGER)
            value = rest[-1] if len(rest) > 1 else Flow()
        pointers = self._pointers(address)
        pointees = Flow(frozenset(f"*{pointer}" for pointer in pointers), width="narrow")
        if pointers and self._is_integer(pointees):
            pointees = replace(pointees, kind="integer")
            self._mark(value, *[Use.INTEGER] * bool(value.parameter))
        if value.element:
            self.usage.stored.update(dict.fromkeys(pointers, value.element))
        if self._is_integer(value) or name in ("atomic_cas", "atomic_and", "atomic_or"):
            self._mark(pointees, Use.INTEGER, *[Use.BITS] * name.startswith("atomic"))
        elif value.kind == "float":
            self._mark(pointees, Use.FLOAT)
        return pointees


def _merge(scope: Scope, other: Scope) -> None:
    for name, flow in other.items():
        scope[name] = either(scope.get(name, flow), flow)


def _widens(operand: Flow, target: Flow) -> bool:
    return target.kind == "integer" and operand.kind != "float" and len(operand.terms) == 1
