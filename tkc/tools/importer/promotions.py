"""Find the operands that Triton widens and `.tk` would not.

The two agree on nearly all promotions. Where they differ, Triton computes in more bits:

    scale = 0.5; x * scale      a constant in a variable is an `f32` or an `i32`
    x * i                       `bf16` with a run-time integer gives `f32`
    maximum(x, y), clamp        `bf16` gives `f32`, and a constant operand counts as 32 bits
    max(x), min(x)              give 32 bits
    cumsum(x)                   `bf16` gives `f32`

A conversion is written only where an operand may be narrow, so most kernels get none.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tkc.tools.importer.functions import DeviceFunction, Operation
from tkc.tools.importer.usage import Usage

_Conversions = Iterator[tuple[ast.expr, str]]
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult)
_EXTREMES = ("tl.maximum", "tl.minimum", "tl.clamp", "max", "min")


def conversions(function: DeviceFunction, usage: Usage) -> dict[ast.expr, str]:
    """The expressions to convert, each with the function that does it."""
    found: dict[ast.expr, str] = {}
    for node in ast.walk(function.node):
        match node:
            case ast.BinOp(left, symbol, right) | ast.AugAssign(left, symbol, right):
                found.update(_variables(usage, left, right))
                if isinstance(symbol, _ARITHMETIC):
                    found.update(_with_integer(usage, left, right))
            case ast.Compare(left, _, [right]):
                found.update(_variables(usage, left, right))
            case ast.Call() if operation := function.operation(node):
                found.update(_arguments(usage, operation, node))
    return found


def _variables(usage: Usage, *operands: ast.expr) -> _Conversions:
    flows = [usage.flow(operand) for operand in operands]
    for flow, other in (flows, flows[::-1]):
        for value in flow.assigned_from if other.width == "narrow" else ():
            assigned = usage.flow(value)
            fits = assigned.known and type(n := assigned.known[0]) is int and abs(n) < 1 << 31
            yield value, "f32" if assigned.kind == "float" else "i32" if fits else "run_time"


def _with_integer(usage: Usage, *operands: ast.expr) -> _Conversions:
    for operand, other in (operands, operands[::-1]):
        if usage.flow(other).kind == "integer" and not usage.flow(other).is_constant:
            yield from _narrow_floats(usage, [operand], "widen_bf16")


def _arguments(usage: Usage, operation: Operation, call: ast.Call) -> _Conversions:
    given = operation.arguments
    if operation.name == "tl.where" and {"x", "y"} <= given.keys():
        yield from _variables(usage, given["x"], given["y"])
    elif operation.name in ("tl.max", "tl.min") and "input" in given:
        if usage.flow(given["input"]).width == "narrow":
            yield given["input"], "widen"
    elif operation.name in ("tl.cumsum", "tl.cumprod") and "input" in given:
        yield from _narrow_floats(usage, [given["input"]], "widen_bf16")
    elif operation.name in _EXTREMES:
        operands = [*call.args, *(given[name] for name in ("x", "y") if name in given)]
        flows = [usage.flow(operand) for operand in operands]
        if not any(flow.width == "wide" for flow in flows):
            has_float = any(f.kind == "float" and (f.is_constant or f.assigned_from) for f in flows)
            yield from _narrow_floats(usage, operands, "widen" if has_float else "widen_bf16")


def _narrow_floats(usage: Usage, operands: Sequence[ast.expr], conversion: str) -> _Conversions:
    for operand in operands:
        flow = usage.flow(operand)
        if (flow.width == "narrow" and flow.kind != "integer" and flow.element != "f16") or (
            flow.element == "f16" and conversion == "widen"
        ):
            yield operand, conversion
