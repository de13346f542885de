"""Find the operands that Triton computes with in another type than `.tk` would.

The two agree on nearly all promotions. Where they differ, Triton mostly takes more bits:

    scale = 0.5; x * scale      a constant that is assigned or returned is an `f32` or an `i32`
    mask = 0xFFFF0000           or else the first of `u32`, `i64`, `u64` and `f64` that holds it
    x < 0.1, maximum, fma       in these a constant operand has that type too
    x * i, x < i, where         `bf16` with a run-time integer gives `f32`
    maximum, clamp, cumsum      `bf16` gives `f32`
    max(x), min(x)              give 32 bits

A conversion is written only where an operand may be narrow, so most kernels get none.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tkc.tools.importer.flows import Flow
from tkc.tools.importer.functions import DeviceFunction, Operation
from tkc.tools.importer.outside import Unknown
from tkc.tools.importer.usage import Usage

_Conversions = Iterator[tuple[ast.expr, str]]
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult)
_EXTREMES = ("tl.maximum", "tl.minimum", "tl.clamp", "max", "min")
_LEAST_F32, _GREATEST_F32 = 2.0**-126, (2 - 2.0**-23) * 2.0**127


def conversions(usage: Usage) -> dict[ast.expr, str]:
    """The expressions to convert, in a kernel and its helpers, each with the function to call."""
    nodes = {node: function for function in usage.functions for node in ast.walk(function.node)}
    typed = {value for flow in usage.flows.values() for value in flow.typed}
    types = {value: _own_type(nodes[value], value, usage.flow(value)) for value in typed}
    found = {value: x for value, x in types.items() if x not in ("i32", "f32", "run_time")}
    for node, function in nodes.items():
        match node:
            case ast.BinOp(left, symbol, right) | ast.AugAssign(left, symbol, right):
                operands = [left, right]
                if isinstance(symbol, _ARITHMETIC):
                    found.update(_with_integer(usage, left, right))
            case ast.Compare(left, [relation], [right]):
                operands = [left, right]
                found.update(_with_integer(usage, left, right))
                found.update(_compared(usage, relation, left, right))
            case ast.Call() if operation := function.operation(node):
                operands = _promoted(operation, node)
                found.update(_arguments(usage, operation, operands))
            case _:
                continue
        flows = [usage.flow(operand) for operand in operands]
        if any(flow.width == "narrow" for flow in flows):
            found.update((value, types[value]) for flow in flows for value in flow.typed)
    return found


def _own_type(function: DeviceFunction, value: ast.expr, flow: Flow) -> str:
    """The type that Triton gives a constant, or else the helper that works it out."""
    if not any(isinstance(x, ast.Name) and not function.is_global(x) for x in ast.walk(value)):
        with suppress(Unknown):
            match function.host.value(function.source, value):
                case float(x):
                    is_special = x == 0 or not math.isfinite(x)
                    return "f32" if is_special or _LEAST_F32 <= abs(x) <= _GREATEST_F32 else "f64"
                case int(n) if type(n) is int:
                    if -(1 << 31) <= n < 1 << 32:
                        return "i32" if n < 1 << 31 else "u32"
                    return "i64" if n < 1 << 63 else "u64"
    return "f32" if flow.kind == "float" else "run_time"


def _promoted(operation: Operation, call: ast.Call) -> list[ast.expr]:
    """The arguments that are brought to one type."""
    if operation.name in ("max", "min"):
        return call.args
    if operation.name == "tl.where" or operation.name in (*_EXTREMES, "tl.fma"):
        names = ("x", "y", "z", "min", "max")
        return [operation.arguments[name] for name in names if name in operation.arguments]
    return []


def _with_integer(usage: Usage, *operands: ast.expr) -> _Conversions:
    for operand, other in (operands, operands[::-1]):
        if usage.flow(other).kind == "integer" and not usage.flow(other).is_constant:
            yield from _narrow_floats(usage, [operand], "widen_bf16")


def _compared(usage: Usage, relation: ast.cmpop, *operands: ast.expr) -> _Conversions:
    """`.tk` would round the constant, so that `x < 1e-8` was never true of an `f16` zero."""
    for operand, other in (operands, operands[::-1]):
        flow = usage.flow(other)
        if flow.is_constant and not (flow.known and _is_exact(flow.known[0])):
            # A parameter that is tested for equality is an index or a marker, not a threshold.
            if flow.kind == "float" or not (flow.kind or isinstance(relation, ast.Eq | ast.NotEq)):
                yield from _narrow_floats(usage, [operand], "widen")
            elif flow.known:
                yield from _narrow_floats(usage, [operand], "widen_bf16")


def _is_exact(number: float) -> bool:
    """Whether both `f16` and `bf16` hold it."""
    if isinstance(number, float) and not math.isfinite(number):
        return True
    in_range = 2.0**-14 <= abs(number) < 2.0**16
    return number == 0 or (in_range and (math.frexp(number)[0] * 256).is_integer())


def _arguments(usage: Usage, operation: Operation, operands: list[ast.expr]) -> _Conversions:
    name, whole = operation.name, operation.arguments.get("input")
    flows = [usage.flow(operand) for operand in operands]
    constants = {flow.kind for flow in flows if flow.is_constant or flow.typed}
    if name in ("tl.max", "tl.min") and whole and usage.flow(whole).width == "narrow":
        yield whole, "widen"
    elif name in ("tl.cumsum", "tl.cumprod") and whole:
        yield from _narrow_floats(usage, [whole], "widen_bf16")
    elif name == "tl.where" and len(operands) == 2:
        yield from _with_integer(usage, *operands)
    elif any(flow.width == "wide" for flow in flows):
        return
    elif "float" in constants and name != "tl.where":
        yield from _narrow_floats(usage, operands, "widen")
    elif constants and name in _EXTREMES:
        for operand, flow in zip(operands, flows, strict=True):
            if flow.width == "narrow" and flow.element != "f16":
                yield operand, "widen_unless_f16"
    elif name in _EXTREMES:
        yield from _narrow_floats(usage, operands, "widen_bf16")


def _narrow_floats(usage: Usage, operands: Sequence[ast.expr], conversion: str) -> _Conversions:
    for operand in operands:
        flow = usage.flow(operand)
        is_unchanged = flow.element == "f16" and conversion == "widen_bf16"
        if flow.width == "narrow" and flow.kind != "integer" and not is_unchanged:
            yield operand, conversion
