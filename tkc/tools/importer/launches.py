"""What the host code beside a kernel passes to it.

An argument of `kernel[grid](...)` is traced back through assignments, conditionals, the results of
functions and their callers, to the expressions that may have made it. `torch.empty(n,
dtype=torch.int32)` then gives a pointer's type, and `eps=1e-6` a scalar's. The order of statements
is ignored, so all of this is evidence for a guess, and never a proof.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tkc.support.records import record
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.host import Function, Host
from tkc.tools.importer.outside import External, Unknown
from tkc.tools.importer.sources import (
    Source,
    arguments_of,
    defaults_of,
    parameters_of,
    stored_names,
)
from tkc.tools.importer.vocabulary import TORCH_TYPES, literal

_MAX_DEPTH = 10
_VIEWS = ("view", "reshape", "contiguous", "flatten", "squeeze", "unsqueeze", "clone", "detach")
_CONVERSIONS = {"long": "i64", "int": "i32", "float": "f32", "half": "f16", "bool": "bool"}


@dataclass
class Passed:
    """What is known of the arguments for one parameter."""

    values: list[Any] = field(default_factory=list)  # the constants among them
    varies: bool = False  # whether there are others
    types: set[str] = field(default_factory=set)  # of `int`, `float`, `bool` and `tensor`
    elements: set[str] = field(default_factory=set)  # of tensors
    rounded: set[str | None] = field(default_factory=set)  # for each origin, as `covers`
    lengths: set[int] = field(default_factory=set)  # of tuples
    block_shape: list[str] | None = None  # of a descriptor, in terms of the kernel's parameters

    @property
    def covers(self) -> str | None:
        """The parameter whose `next_power_of_2` it always is."""
        return next(iter(self.rounded)) if len(self.rounded) == 1 and not self.values else None


@record
class _Frame:
    source: Source
    function: ast.FunctionDef | None
    call: tuple[ast.Call, _Frame] | None = None  # how the trace came into the function


_Origin = tuple[ast.expr, _Frame]
_Step = tuple[ast.expr, _Frame, int | None]  # an expression, or one item of the tuple that it is
_ANYTHING = ast.Starred(ast.Constant(None))  # an origin that has no value, and shows no type


def study_launches(kernel: DeviceFunction) -> dict[str, Passed]:
    evidence: dict[str, Passed] = defaultdict(Passed)
    tracer = _Tracer(kernel.host)
    for call, _, frame in _launches(kernel):
        arguments = arguments_of(call, list(kernel.parameters))
        arguments |= _unpacked(call, frame, kernel)
        if _has_stars(call):
            for name in kernel.parameters.keys() - arguments.keys():
                evidence[name].varies = True
                evidence[name].rounded.add(None)
        tracer.arguments = {name: tracer.origins(x, frame) for name, x in arguments.items()}
        for name, origins in tracer.arguments.items():
            for origin in origins:
                tracer.record(evidence[name], *origin)
    for passed in evidence.values():
        passed.values = list({repr(value): value for value in passed.values}.values())
    return evidence


def read_by_grids(kernel: DeviceFunction) -> set[str]:
    """The parameters that a launch's grid may depend on: all, unless the file shows otherwise."""
    tracer = _Tracer(kernel.host)
    grids = [x for _, grid, frame in _launches(kernel) for x in tracer.origins(grid, frame)]
    if grids:
        with suppress(Unknown):
            return {name for origin in grids for name in _read_by_grid(*origin)}
    return set(kernel.parameters)


def _read_by_grid(grid: ast.expr, frame: _Frame) -> set[str]:
    match grid:
        case ast.Tuple() | ast.List():
            return set()
        case ast.Lambda():
            return _keys_read(grid)
        case ast.Name(name):
            scope = ast.walk(frame.function or frame.source.tree)
            if found := [x for x in scope if isinstance(x, ast.FunctionDef) and x.name == name]:
                return {key for function in found for key in _keys_read(function)}
    raise Unknown


def _keys_read(function: ast.Lambda | ast.FunctionDef) -> set[str]:
    """Of the dictionary that a grid's function takes, which it must use only as `meta["KEY"]`."""
    meta = next(iter(parameters_of(function)), None)
    keys, mentions = [], 0
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) if name == meta:
                keys.append(key)
            case ast.Name(name) if name == meta:
                mentions += 1
    if meta is None or mentions > len(keys):
        raise Unknown
    return set(keys)


def _launches(kernel: DeviceFunction) -> Iterator[tuple[ast.Call, ast.expr, _Frame]]:
    """Each `kernel[grid](...)` in the file, with its grid."""
    for call, owner in kernel.source.calls.items():
        match call.func:  # PyTorch wraps a kernel, as in `wrap_triton(kernel)[grid]`
            case ast.Subscript(ast.Name(kernel.name) | ast.Call(_, [ast.Name(kernel.name)]), grid):
                with suppress(Unknown):
                    launched = kernel.host.value(kernel.source, call.func.value)
                    if isinstance(launched, Function) and launched.node is not kernel.node:
                        continue  # another function has the kernel's name
                yield call, grid, _Frame(kernel.source, owner)


def _has_stars(call: ast.Call) -> bool:
    spreads = any(isinstance(each, ast.Starred) for each in call.args)
    return spreads or any(each.arg is None for each in call.keywords)


def _unpacked(call: ast.Call, frame: _Frame, kernel: DeviceFunction) -> dict[str, ast.expr]:
    """The arguments that go by `**extra`, after `extra["name"] = ...`."""
    return {
        name: value
        for keyword in call.keywords
        if keyword.arg is None and frame.function
        for name in kernel.constant_parameters
        for value, _ in _assignments(frame.function, f"{ast.unparse(keyword.value)}[{name!r}]")
    }


class _Tracer:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.arguments: dict[str, list[_Origin]] = {}  # of the launch that is being recorded

    def origins(self, node: ast.expr, frame: _Frame) -> list[_Origin]:
        return list(self._trace((node, frame, None), set(), 0))

    def _trace(self, step: _Step, seen: set[_Step], depth: int) -> Iterator[_Origin]:
        if step in seen:
            return
        seen.add(step)
        earlier = list(self._steps(*step)) if depth < _MAX_DEPTH else []
        for each in earlier:
            yield from self._trace(each, seen, depth + 1)
        if not earlier:
            node, frame, item = step
            yield (node if item is None else ast.Subscript(node, ast.Constant(item))), frame

    def _steps(self, node: ast.expr, frame: _Frame, item: int | None) -> Iterator[_Step]:
        match node:
            case ast.IfExp(_, chosen, otherwise):
                yield from ((chosen, frame, item), (otherwise, frame, item))
            case ast.Tuple(parts) if item is not None and item < len(parts):
                yield parts[item], frame, None
            case ast.Name(name) if frame.function:
                assigned = list(_assignments(frame.function, name))
                for value, position in assigned:
                    yield value, frame, item if position is None else position
                if 0 < len(assigned) < sum(x.id == name for x in stored_names(frame.function)):
                    yield _ANYTHING, _Frame(frame.source, None), None  # as by `size *= 2`
                if name in parameters_of(frame.function):
                    yield from ((x, where, item) for x, where in self._passed(frame, name))
            case ast.Attribute(ast.Name("ctx" | "self")):
                for function in frame.source.functions:
                    for value, position in _assignments(function, ast.unparse(node)):
                        yield value, _Frame(frame.source, function), position
            case ast.Call(ast.Attribute(base, method)) if method in _VIEWS:
                yield base, frame, item
            case ast.Call(ast.Name() as callee):
                match self._value(callee, frame):
                    case [Function(source, ast.FunctionDef() as function)]:
                        for each in ast.walk(function):
                            if isinstance(each, ast.Return) and each.value:
                                yield each.value, _Frame(source, function, (node, frame)), item

    def _passed(self, frame: _Frame, name: str) -> Iterator[_Origin]:
        """What a host function's parameter may be."""
        assert frame.function
        function, source = frame.function, frame.source
        everywhere = ((call, _Frame(source, owner)) for call, owner in source.calls.items())
        for call, caller in [frame.call] if frame.call else everywhere:
            argument = arguments_of(call, list(parameters_of(function))).get(name)
            if argument and (frame.call or _is(call.func, function.name)):
                yield argument, caller
        if default := defaults_of(function).get(name):
            yield default, _Frame(source, None)
        if not frame.call:  # anyone may call it, with anything of its annotated type
            annotation = parameters_of(function)[name].annotation
            yield ast.Call(annotation or ast.Name(name), [], []), _Frame(source, None)

    def _value(self, node: ast.expr, frame: _Frame) -> list[Any]:
        """The value of a global expression, if it has one."""
        if function := frame.function:
            local = {*parameters_of(function), *(name.id for name in stored_names(function))}
            if any(isinstance(each, ast.Name) and each.id in local for each in ast.walk(node)):
                return []
        with suppress(Unknown):
            return [self.host.value(frame.source, node)]
        return []

    def record(self, passed: Passed, node: ast.expr, frame: _Frame) -> None:
        if isinstance(node, ast.Tuple):
            passed.lengths.add(len(node.elts))
        is_annotation = isinstance(node, ast.Call) and not node.args and not frame.function
        for value in [] if is_annotation else self._value(node, frame):
            with suppress(Unknown):
                literal(value)
                passed.values.append(value)
                passed.types.add(type(value).__name__)
                return
        passed.varies = True
        match node:
            case ast.Call(callee, [extent]) if ast.unparse(callee).endswith("next_power_of_2"):
                passed.rounded.add(self._parameter(extent, frame))
                return
        passed.rounded.add(None)
        match node:
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                passed.types.add("bool")
            case ast.Subscript(ast.Attribute(_, "shape")) | ast.BinOp(op=ast.FloorDiv()):
                passed.types.add("int")
            case ast.Call(ast.Name("int" | "float" | "bool" as name)):
                passed.types.add(name)
            case ast.Call(ast.Attribute(_, "stride" | "size" | "numel")):
                passed.types.add("int")
            case ast.Call(callee) if "TensorDescriptor" in ast.unparse(callee):
                passed.block_shape = self._block_shape(node, frame)
            case ast.Call():
                self._record_tensor(passed, node, frame)

    def _record_tensor(self, passed: Passed, call: ast.Call, frame: _Frame) -> None:
        if ast.unparse(call.func).startswith("torch."):
            passed.types.add("tensor")
        if isinstance(call.func, ast.Attribute) and call.func.attr in _CONVERSIONS:
            passed.elements.add(_CONVERSIONS[call.func.attr])
        for argument in (*call.args, *(each.value for each in call.keywords)):
            match self._value(argument, frame):
                case [External(name)] if name in TORCH_TYPES:
                    passed.elements.add(TORCH_TYPES[name])

    def _parameter(self, node: ast.expr, frame: _Frame) -> str | None:
        """The kernel's parameter that is passed the same thing as `node`."""

        def summary(origins: list[_Origin]) -> set[tuple[str, ast.FunctionDef | None]]:
            return {(ast.unparse(each), where.function) for each, where in origins}

        wanted, others = self.origins(node, frame), self.arguments
        same = [name for name, origins in others.items() if summary(origins) == summary(wanted)]
        # Two constants may be equal by chance, so go by the very expressions first.
        return next((name for name in same if others[name] == wanted), same[0] if same else None)

    def _block_shape(self, call: ast.Call, frame: _Frame) -> list[str] | None:
        names = ["base", "block_shape"]
        if not ast.unparse(call.func).endswith("from_tensor"):
            names[1:1] = ["shape", "strides"]
        given = arguments_of(call, [*names, "padding"])
        if "padding" in given and ast.unparse(given["padding"]) != "'zero'":
            return None
        written = given.get("block_shape")
        match self.origins(written, frame) if written else []:
            case [(ast.List(extents) | ast.Tuple(extents), where)]:
                shape = [
                    ast.unparse(x) if isinstance(x, ast.Constant) else self._parameter(x, where)
                    for x in extents
                ]
                return None if None in shape else list(filter(None, shape))
        return None


def _assignments(function: ast.FunctionDef, target: str) -> Iterator[tuple[ast.expr, int | None]]:
    """Each value assigned to `target`, and its position if the value is unpacked."""
    for statement in ast.walk(function):
        match statement:
            case ast.Assign([ast.Tuple(parts)], value):
                yield from ((value, i) for i, part in enumerate(parts) if _is(part, target))
            case ast.Assign([written], value) | ast.AnnAssign(written, _, ast.expr() as value):
                if _is(written, target):
                    yield value, None


def _is(node: ast.expr, text: str) -> bool:
    return node.id == text if isinstance(node, ast.Name) else ast.unparse(node) == text
