"""The names that a file defines, from its syntax alone."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import cleandoc
from pathlib import Path

from tkc import syntax
from tkc.frontend.modules import LIBRARY
from tkc.support.diagnostics import SourceSpan
from tkc.support.errors import CompileError
from tkc.tools.lsp.facts import Kind, Outline, Symbol
from tkc.tools.lsp.sources import Files, extents

_Place = tuple[Path, str]  # a file, and a name in it


def outline(path: Path, files: Files, include: Sequence[Path]) -> Outline:
    symbols: list[Symbol] = []
    links: dict[SourceSpan, Symbol] = {}
    for statement, lines in extents(files.parse(path), files.read(path)):
        symbols += (replace(each, lines=lines) for each in definitions(statement))
        if isinstance(statement, syntax.Import):
            source = _find(statement.module.text, path, include)
            if source:
                top = SourceSpan(str(source), 1, 1, 0, "")
                links[statement.module.span] = Symbol(statement.module.text, "import", top)
            for name, alias in statement.names:
                origin = _follow((source, name.text), files, include, ()) if source else None
                symbols.append(Symbol(alias.text, "import", alias.span, lines=lines, origin=origin))
                if origin:
                    links[name.span] = origin
    return Outline(tuple(symbols), links)


def definitions(statement: syntax.Statement) -> Iterator[Symbol]:
    match statement:
        case syntax.Assign():
            for name in syntax.targets(statement):
                yield Symbol(name.text, "constant", name.span)
        case syntax.Op():
            yield _function(statement, "op")
        case syntax.Kernel():
            yield _function(statement, "kernel")
        case syntax.Helper():
            yield _function(statement, "function")


def _function(definition: syntax.Kernel | syntax.Helper, kind: Kind) -> Symbol:
    name, parameters = definition.name, tuple(each.span.text for each in definition.parameters)
    inner: dict[SourceSpan, Symbol] = {}
    for each in sorted(_bindings(definition), key=lambda x: (x.span.line, x.span.column)):
        inner[each.span] = Symbol(each.text, "variable", each.span)
    signature = f"{name.text}({', '.join(parameters)})"
    doc = cleandoc(syntax.docstring(definition.body[0]) or "")
    return Symbol(name.text, kind, name.span, signature, parameters, doc, inner=(*inner.values(),))


def _bindings(definition: syntax.Kernel | syntax.Helper) -> Iterator[syntax.Name]:
    declared = [each.name for each in definition.parameters]
    if isinstance(definition, syntax.Kernel):
        declared += (each.name for each in definition.generics)
        declared += _dimensions(definition, {each.text for each in declared})
    yield from declared
    for node in syntax.walk(definition):
        if isinstance(node, syntax.For):
            yield node.variable
        elif isinstance(node, syntax.Assign):
            yield from syntax.targets(node)


def _dimensions(kernel: syntax.Kernel, taken: set[str]) -> Iterator[syntax.Name]:
    """The first mention of each, as `n` in `f32[n]` or in `f32[n: i64]`."""
    for parameter in kernel.parameters:
        if parameter.annotation and isinstance(parameter.annotation.type, syntax.Subscript):
            for extent in parameter.annotation.type.indices:
                name = extent.start if isinstance(extent, syntax.Slice) else extent
                if isinstance(name, syntax.Name) and name.text not in taken:
                    taken.add(name.text)
                    yield name


def _find(module: str, importer: Path, include: Sequence[Path]) -> Path | None:
    folders = [LIBRARY] if module.startswith("tkc.") else [importer.parent, *include]
    paths = (folder / f"{module.removeprefix('tkc.')}.tk" for folder in folders)
    return next((path.resolve() for path in paths if os.path.isfile(path)), None)


def _follow(
    place: _Place, files: Files, include: Sequence[Path], visited: tuple[_Place, ...]
) -> Symbol | None:
    """The definition at the end of a chain of imports."""
    path, wanted = place
    if place in visited:
        return None
    with suppress(CompileError):
        for statement in files.parse(path):
            match statement:
                case syntax.Import(module, names):
                    there = [name.text for name, alias in names if alias.text == wanted]
                    if there and (source := _find(module.text, path, include)):
                        return _follow((source, there[0]), files, include, (*visited, place))
                case syntax.Kernel(name) | syntax.Helper(name) if name.text != wanted:
                    pass
                case _:
                    for symbol in definitions(statement):
                        if symbol.name == wanted:
                            return symbol
    return None
