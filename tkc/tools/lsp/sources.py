"""The files as the editor has them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tkc import syntax
from tkc.parser import parse
from tkc.support.diagnostics import SourceSpan
from tkc.support.errors import CompileError
from tkc.syntax.lexer import MAX_TOKENS, read_source
from tkc.tools.lsp.facts import Request

# The start of a line that opens a definition, after one that a backslash does not continue.
_BOUNDARY = re.compile(r"(?<=[^\\ \t]\n)(?=(?:kernel|op|def|variant) +\w+ *[(\[])")
_parse_piece = lru_cache(maxsize=1024)(parse)


def parse_in_pieces(text: str, path: str) -> syntax.Suite:
    """As `parse`, but a definition that has neither changed nor moved is not parsed again."""
    if len(text) > MAX_TOKENS:  # it may be over the limit as a whole
        return _parse_piece(text, path)
    statements: list[syntax.Statement] = []
    pieces, line = _BOUNDARY.split(text), 1
    for number, piece in enumerate(pieces):
        try:
            statements += _parse_piece(piece, path, line)
        except CompileError:  # or the cut was inside a string or brackets
            return (*statements, *_parse_piece("".join(pieces[number:]), path, line))
        line += piece.count("\n")
    return tuple(statements)


class Files:
    def __init__(self, request: Request) -> None:
        self._unsaved = request.unsaved
        self.used: set[Path] = set()
        self._open: dict[Path, syntax.Suite] = {}

    def read(self, path: Path) -> str:
        self.used.add(path := path.resolve())
        return self._unsaved[path] if path in self._unsaved else read_source(path)

    def parse(self, path: Path) -> syntax.Suite:
        statements = parse_in_pieces(self.read(path := path.resolve()), str(path))
        if path in self._unsaved:
            self._open[path] = statements
        return statements

    def open_statements(self) -> Iterator[syntax.Statement]:
        """The top level of each file that has been parsed and is open in the editor."""
        return (statement for statements in self._open.values() for statement in statements)


def extents(statements: syntax.Suite, text: str) -> Iterator[tuple[syntax.Statement, range]]:
    """Each top-level statement, with its lines up to the next."""
    starts = [each.span.line for each in statements]
    ends = [*starts[1:], text.count("\n") + 2]
    for statement, start, end in zip(statements, starts, ends, strict=False):
        yield statement, range(start, max(end, start + 1))


def handle(node: syntax.Node) -> SourceSpan:
    """Where one points to ask about a node. For a call or an attribute, that is its name."""
    match node:
        case syntax.Call(syntax.Name() | syntax.Attribute() as callee):
            return handle(callee)
        case syntax.Attribute(_, name):
            return name.span
    return node.span
