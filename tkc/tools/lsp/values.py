"""The type and shape of each expression, from the front end's traces.

An expression is shown as the first variant that reaches it has it. There it may still have several
values, if it is unrolled or is in a helper.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

from tkc import syntax
from tkc.frontend.assignments import unpack
from tkc.frontend.editing import Trace
from tkc.frontend.errors import SourceError
from tkc.frontend.host import values as host
from tkc.frontend.values import Builtin, Helper, Method, Object, Tensor, Tile, show
from tkc.ir.core import Argument, Op
from tkc.tools.lsp.facts import Notes, code
from tkc.tools.lsp.sources import Files, handle

_MOST_VALUES = 4
_LONGEST_SUBJECT = 40
_FUNCTIONS = (Builtin, Helper, Method, host.Function, host.Callee)
_Seen = dict[int, tuple[Trace, list[object]]]  # by the `id` of a node


def value_notes(traces: Sequence[Trace], files: Files) -> Notes:
    seen: _Seen = {}
    for trace in traces:
        for node, value in trace.values:
            first, values = seen.setdefault(id(node), (trace, []))
            if first is trace:
                values.append(value)
    notes: Notes = {}
    for statement in files.open_statements():
        nodes = list(syntax.walk(statement))
        _add_bindings(nodes, seen)
        for each in nodes:
            if id(each) in seen and not isinstance(each, syntax.Literal):
                trace, values = seen[id(each)]
                gives_nothing = isinstance(each, syntax.Call) and values[0] is None
                if not (gives_nothing or isinstance(values[0], _FUNCTIONS)):
                    variant = f"\n\nwith `{trace.variant}`" if trace.variant else ""
                    notes[handle(each)] = code("\n".join(_rows(each, values))) + variant
    return notes


def _add_bindings(nodes: Sequence[syntax.Node], seen: _Seen) -> None:
    """A name that is being bound is never evaluated. It has what is assigned, or is next read."""
    waiting: dict[str, syntax.Name] = {}
    for node in nodes:
        match node:
            case syntax.Parameter(name) | syntax.For(name):
                waiting[name.text] = name
            case syntax.Assign((syntax.Name() as name,), _, syntax.Annotation()):
                waiting[name.text] = name
            case syntax.Name(text) if text in waiting and id(node) in seen:
                seen[id(waiting.pop(text))] = seen[id(node)]
            case syntax.Assign(targets, value) if id(value) in seen:
                trace, values = seen[id(value)]
                with suppress(SourceError):
                    bound = [unpack(x, cast("Object", each)) for x in targets for each in values]
                    for name in syntax.targets(node):
                        seen[id(name)] = trace, [x[name.text] for x in bound if name.text in x]


def _rows(node: syntax.Node, values: Sequence[object]) -> Iterator[str]:
    subject = f"{handle(node).text}(...)" if isinstance(node, syntax.Call) else node.span.text
    if len(subject) > _LONGEST_SUBJECT:
        subject = f"{subject[:_LONGEST_SUBJECT]}..."
    rows = dict.fromkeys(
        f"{subject}{' =' if _is_known(each) else ':'} {_show(each)}" for each in values
    )
    yield from list(rows)[:_MOST_VALUES]
    if len(rows) > _MOST_VALUES:
        yield f"# and {len(rows) - _MOST_VALUES} more"


def _is_known(value: object) -> bool:
    """Whether it is shown as a value, and not as a type."""
    if isinstance(value, tuple):
        return all(map(_is_known, value))
    return not isinstance(value, Op | Tensor | Tile | host.View | host.Given)


def _show(value: object) -> str:
    match value:
        case tuple():
            return f"({', '.join(map(_show, value))}{',' if len(value) == 1 else ''})"
        case Tensor():
            return f"tensor {value.element}[{', '.join(map(_extent, value.shape))}]"
        case host.View():
            return f"tensor {value}"
        case Tile():
            return f"tile {show(value)}"
        case host.Given(_, element, is_pointer):
            return f"{'*' if is_pointer else ''}{element}"
    return show(cast("Object", value))


def _extent(extent: Op | int) -> str:
    if isinstance(extent, Argument):
        return extent.name
    return str(extent) if isinstance(extent, int) else "?"
