"""The calls of `grid`, `require`, `options`, `cost` and `compile_for` that open a kernel's body."""

from __future__ import annotations

from tkc import syntax
from tkc.artifact.expressions import Constant, Expression
from tkc.frontend.defines import OPTIONS, check_option
from tkc.frontend.errors import SourceError, listing, located, suggest
from tkc.frontend.expressions import Scope
from tkc.frontend.launch import Lowering
from tkc.frontend.modules import HEADERS
from tkc.frontend.program import Grid
from tkc.frontend.values import Object
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record


@record
class Headers:
    grid: Grid | None
    requirements: tuple[Expression, ...]
    options: dict[str, Object]
    cost: syntax.Expression | None  # lowered later, for the variants that are kept
    body: syntax.Suite  # the statements after them


def split_headers(
    scope: Scope, kernel: syntax.Kernel
) -> tuple[dict[str, list[syntax.Call]], syntax.Suite]:
    """The calls of each header, and the statements after them."""
    body = kernel.body if syntax.docstring(kernel.body[0]) is None else kernel.body[1:]
    calls: dict[str, list[syntax.Call]] = {name: [] for name in HEADERS}
    while body:
        match body[0]:
            case syntax.Evaluate(syntax.Call(syntax.Name("cost" | "compile_for" as name))) if (
                _defines(scope, name)
            ):
                break
            case syntax.Evaluate(syntax.Call(syntax.Name(name)) as call) if name in calls:
                calls[name].append(call)
                body = body[1:]
            case _:
                break

    for name, found in calls.items():
        if found and name != "require" and isinstance(kernel, syntax.Op):
            raise SourceError(f"an op has no `{name}`: each kernel has its own", found[0].span)
    return calls, body


def read_headers(scope: Scope, kernel: syntax.Kernel) -> Headers | SourceSpan:
    """The headers, or else the place of a `require` that is false at compile time."""
    calls, body = split_headers(scope, kernel)
    # Requirements go first: the other headers need make sense only where they hold.
    lowering, requirements = Lowering(scope), list[Expression]()
    for call in calls["require"]:
        if len(call.arguments) != 1 or call.keywords:
            raise SourceError("`require` takes one condition", call.span)
        if (conditions := lowering.conditions(call.arguments[0])) is None:
            return call.arguments[0].span
        requirements += conditions
    grid = _grid(lowering, calls["grid"])
    options = _options(scope, calls["options"])
    return Headers(grid, tuple(requirements), options, _cost(calls["cost"]), body)


def _defines(scope: Scope, name: str) -> bool:
    return name in scope.variables or name in scope.module.names


def _cost(calls: list[syntax.Call]) -> syntax.Expression | None:
    if not calls:
        return None
    if len(calls) > 1:
        raise SourceError("a kernel has only one `cost`", calls[1].span)
    if len(calls[0].arguments) != 1 or calls[0].keywords:
        raise SourceError("`cost` takes one number", calls[0].span)
    return calls[0].arguments[0]


def _grid(lowering: Lowering, calls: list[syntax.Call]) -> Grid | None:
    if not calls:
        return None
    if len(calls) > 1:
        raise SourceError("a kernel has only one `grid`", calls[1].span)
    if not 1 <= len(calls[0].arguments) <= 3 or calls[0].keywords:
        raise SourceError("`grid` takes one, two or three extents", calls[0].span)
    x, y, z, *_ = *map(lowering.number, calls[0].arguments), Constant(1), Constant(1)
    return x, y, z


def _options(scope: Scope, calls: list[syntax.Call]) -> dict[str, Object]:
    options: dict[str, Object] = {}
    for call in calls:
        if call.arguments:
            advice = "write `options(num_warps=8)`"
            raise SourceError("an option needs a name", call.arguments[0].span, help=advice)
        for keyword in call.keywords:
            if (name := keyword.name.text) not in OPTIONS:
                advice = suggest(name, OPTIONS) or f"there are {listing(OPTIONS, 'and')}"
                raise SourceError(f"there is no option `{name}`", keyword.name.span, help=advice)
            if name in options:
                raise SourceError(f"`{name}` is set twice", keyword.name.span)
            options[name] = scope.constant(keyword.value)
            with located(keyword.value.span):
                check_option(name, options[name])
    return options
