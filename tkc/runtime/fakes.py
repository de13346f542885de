"""The results of an op on PyTorch's fake tensors, from its signature alone.

Sizes may be symbolic. PyTorch records whatever a symbol is compared with, and compiles anew when
that changes. So arithmetic stays symbolic where it can, and the checks are left to the real call.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tkc.artifact.expressions import (
    Binary,
    Constant,
    Expression,
    Extent,
    IsNone,
    Leaf,
    Select,
    Stride,
    Unary,
    deducible,
    evaluate,
)
from tkc.artifact.manifest import ELEMENT_BYTES, FOREIGN_NAMES, OpSpec
from tkc.artifact.steps import Refusal
from tkc.runtime.elements import element_name
from tkc.support.errors import LaunchError

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
}  # fmt: skip
_DIVISIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv, "%": operator.mod, "cdiv": lambda a, b: (a + b - 1) // b,
}  # fmt: skip
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip


def fake_results(op: OpSpec, given: Mapping[str, Any]) -> list[Any]:
    """`given` has the arguments and generics that were passed, and at least one tensor."""
    torch, scope = sys.modules["torch"], _scope(op, given)
    device = next(x.device for x in given.values() if isinstance(x, torch.Tensor))
    results = []
    for result in op.results:
        element = result.type if result.type in ELEMENT_BYTES else _leaf(result.type, scope)
        if element not in FOREIGN_NAMES:
            raise LaunchError(f"`{result.type}` is `{element}`, which no result can hold")
        shape = [_size(extent, scope) for extent in result.extents]
        dtype = getattr(torch, FOREIGN_NAMES[element])
        results.append(torch.empty(shape, dtype=dtype, device=device))
    return results


def _scope(op: OpSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    dtype = sys.modules["torch"].dtype
    generics = {x.name: given[x.name] for x in op.generics if x.name in given}
    scope = {name: element_name(x) if isinstance(x, dtype) else x for name, x in generics.items()}
    deduced = {each.name for each in op.generics} | {each.name for each in op.dimensions}
    for p in op.params:
        value = given.get(p.name, p.default)
        scope[str(IsNone(p.name))] = int(value is None)
        if p.kind == "scalar":
            scope[p.name] = value
        elif value is not None:
            if p.kind == "tensor" and value.dim() != len(p.extents):
                raise LaunchError(
                    f"`{p.name}` must have rank {len(p.extents)}, "
                    f"but has the shape {list(value.shape)}"
                )
            if p.type in deduced:
                scope.setdefault(p.type, element_name(value.dtype))
            for axis, extent in enumerate(p.extents):
                scope[str(Extent(p.name, axis))] = value.shape[axis]
                scope[str(Stride(p.name, axis))] = value.stride(axis)
                name, offset = deducible(extent) or ("", 0)
                if name in deduced:
                    scope.setdefault(name, value.shape[axis] - offset)
    # As in a launch, what is still unbound describes only absent arguments.
    unbound = {x.name: x.values[0] for x in op.generics if op.users(x.name)}
    return unbound | {each.name: 0 for each in op.dimensions} | scope


def _leaf(name: str, scope: Mapping[str, Any]) -> Any:
    if name not in scope:
        raise LaunchError(Refusal.MISSING % name)
    return scope[name]


def _size(expression: Expression, scope: Mapping[str, Any]) -> Any:
    match expression:
        case Constant(value):
            return int(value)
        case Select(condition, then, otherwise):
            return _size(then if _size(condition, scope) else otherwise, scope)
        case Unary("-", operand):
            return -_size(operand, scope)
        case Unary(symbol, operand):
            return evaluate(Unary(symbol, Constant(int(_size(operand, scope)))), {})
        case Binary("and", left, right):
            return 1 if _size(left, scope) and _size(right, scope) else 0
        case Binary("or", left, right):
            return 1 if _size(left, scope) or _size(right, scope) else 0
        case Binary(symbol, left, right):
            return _apply(symbol, _size(left, scope), _size(right, scope))
    assert isinstance(expression, Leaf)
    value = _leaf(str(expression), scope)
    return int(value) if isinstance(value, bool) else value


def _apply(symbol: str, a: Any, b: Any) -> Any:
    if symbol in _ARITHMETIC:
        return _ARITHMETIC[symbol](a, b)
    if symbol in _COMPARISONS:
        return 1 if _COMPARISONS[symbol](a, b) else 0
    if symbol in ("min", "max"):
        return getattr(sys.modules["torch"], f"sym_{symbol}")(a, b)
    if symbol in _DIVISIONS and a >= 0 and b > 0:  # where Python rounds as we do
        return _DIVISIONS[symbol](a, b)
    return evaluate(Binary(symbol, Constant(int(a)), Constant(int(b))), {})
