"""A function that runs on the device, and what the names in its body refer to."""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from typing import Any

from tkc.support.records import record
from tkc.tools.importer.host import Function, Host
from tkc.tools.importer.outside import External, PerTarget, Unknown
from tkc.tools.importer.sources import Source, arguments_of, parameters_of, stored_names
from tkc.tools.importer.vocabulary import BUILTINS, OPERATORS

LOCAL = object()  # the meaning of anything that is not one known global
_LIMITS = ("torch.finfo", "torch.iinfo")


@record
class Operation:
    """A call of one of Triton's functions, or of its form as a method."""

    name: str  # `tl.sum`, `libdevice.tanh`, or one of Python's such as `range`
    arguments: dict[str, ast.expr]  # by Triton's names for the parameters
    receiver: ast.expr | None


@record
class DeviceFunction:
    host: Host = field(compare=False)
    source: Source
    node: ast.FunctionDef
    _meanings: dict[ast.expr, Any] = field(default_factory=dict, compare=False)
    _helpers: dict[ast.expr, list[DeviceFunction]] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def parameters(self) -> dict[str, ast.arg]:
        return parameters_of(self.node)

    @cached_property
    def local_names(self) -> set[str]:
        assigned = (name.id for each in self.node.body for name in stored_names(each))
        return {*self.parameters, *assigned}

    @cached_property
    def constant_parameters(self) -> list[str]:
        return [
            name for name, each in self.parameters.items() if self.is_constexpr(each.annotation)
        ]

    @cached_property
    def is_jit(self) -> bool:
        """Otherwise it is Python, which Triton runs on constants."""
        return bool(self.decorators("jit"))

    def is_constexpr(self, annotation: ast.expr | None) -> bool:
        if isinstance(annotation, ast.Constant):
            return str(annotation.value).endswith("constexpr")
        return annotation is not None and self.external(annotation) == "tl.constexpr"

    def decorators(self, name: str) -> list[ast.expr]:
        """Its decorators that are Triton's `name`."""

        def matches(node: ast.expr) -> bool:
            called = self.host.external(self.source, getattr(node, "func", node))
            return called.startswith("triton.") and called.endswith(f".{name}")

        return list(filter(matches, self.node.decorator_list))

    def is_global(self, node: ast.expr) -> bool:
        """Whether `node` is a name, dotted or not, that starts outside the function."""
        while isinstance(node, ast.Attribute):
            node = node.value
        if isinstance(node, ast.Call) and self.external(node.func) in _LIMITS:
            return all(map(self.is_global, node.args)) and not node.keywords
        return isinstance(node, ast.Name) and node.id not in self.local_names

    def meaning(self, node: ast.expr) -> Any:
        if node not in self._meanings:
            self._meanings[node] = LOCAL
            if self.is_global(node):
                with suppress(Unknown):
                    self._meanings[node] = self.host.value(self.source, node)
        return self._meanings[node]

    def external(self, node: ast.expr) -> str:
        return value.name if isinstance(value := self.meaning(node), External) else ""

    def helper(self, node: ast.expr) -> DeviceFunction | None:
        """The function that `node` names, on the first target if that matters."""
        return next(iter(self.helpers(node)), None)

    def helpers(self, node: ast.expr) -> list[DeviceFunction]:
        if node not in self._helpers:
            value = self.meaning(node)
            values = [x for _, x in value.choices] if isinstance(value, PerTarget) else [value]
            self._helpers[node] = list(filter(None, map(self.device_function, values)))
        return self._helpers[node]

    def device_function(self, value: Any) -> DeviceFunction | None:
        match value:
            case Function(source, ast.FunctionDef() as definition):
                return DeviceFunction(self.host, source, definition)
        return None

    def operation(self, call: ast.Call) -> Operation | None:
        name, receiver = self.external(call.func), None
        if not name and isinstance(call.func, ast.Attribute) and not self.helper(call.func):
            name = "tl.cast" if call.func.attr == "to" else f"tl.{call.func.attr}"
            receiver = call.func.value
        if not name:
            return None
        names = list(BUILTINS[name].parameters) if name in BUILTINS else []
        if name in OPERATORS:
            names = ["x", "y"]
        first = {names.pop(0): receiver} if receiver and names else {}
        return Operation(name, first | arguments_of(call, names), receiver)

    def writes_memory(self, node: ast.AST, callers: tuple[DeviceFunction, ...] = ()) -> bool:
        for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
            operation = self.operation(call)
            if operation and operation.name.startswith(("tl.store", "tl.atomic_")):
                return True
            helpers = (each for each in self.helpers(call.func) if each not in callers)
            if any(each.writes_memory(each.node, (*callers, each)) for each in helpers):
                return True
        return False


def operands_of(call: ast.Call, operation: Operation | None) -> list[ast.expr]:
    """Every argument, in the order of the source. A method's receiver is the first."""
    written = [*call.args, *(keyword.value for keyword in call.keywords)]
    return [operation.receiver, *written] if operation and operation.receiver else written


def jit_functions(host: Host, source: Source) -> list[DeviceFunction]:
    """Less those that a later definition replaces."""
    standing = (node for node in source.functions if host.may_stand(source, node))
    functions = (DeviceFunction(host, source, node) for node in standing)
    return [function for function in functions if function.is_jit]


def kernels_among(functions: list[DeviceFunction]) -> list[DeviceFunction]:
    """Triton marks kernels and helpers alike. A kernel is launched, or else of no use to others."""
    used = {
        node.id
        for function in functions
        for node in ast.walk(function.node)
        if isinstance(node, ast.Name) and node.id not in (function.name, *function.local_names)
    }
    callees = (call.func for source in {x.source for x in functions} for call in source.calls)
    launched = {ast.unparse(each.value) for each in callees if isinstance(each, ast.Subscript)}
    return [
        function
        for function in functions
        if function.name in launched or not (function.name in used or _returns(function.node))
    ]


def _returns(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))
