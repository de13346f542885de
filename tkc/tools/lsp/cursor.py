"""What is at a position. It reads the text, since half-typed code seldom parses."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record
from tkc.tools.lsp.facts import Symbol
from tkc.tools.lsp.session import Document

_WORD = re.compile(r"\w+")
_PIECE = re.compile(r"""\#.*|"[^"\n]*"?|'[^'\n]*'?|\.?\w+|==|\S""")
_LONGEST_CALL = 40  # lines


@dataclass
class OpenCall:
    name: str  # with its dot, if it is a method; empty for any other bracket
    position: int = 0  # of the argument that is being written
    keyword: str = ""


@record
class Cursor:
    document: Document
    builtins: Mapping[str, Symbol]
    line: int  # these count from 1, as in a span
    column: int

    def is_in(self, span: SourceSpan) -> bool:
        is_on_line = (span.path, span.line) == (str(self.document.path), self.line)
        return is_on_line and span.column <= self.column < span.column + span.width

    @property
    def before(self) -> str:
        return self.document.line(self.line)[: self.column - 1]

    @property
    def last_piece(self) -> str:
        pieces: list[str] = _PIECE.findall(self.before)
        return pieces[-1] if pieces else ""

    def word(self) -> SourceSpan | None:
        text = self.document.line(self.line)
        for found in _WORD.finditer(text):
            if found.start() < self.column <= found.end() + 1:
                path = str(self.document.path)
                return SourceSpan(path, self.line, found.start() + 1, len(found[0]), text)
        return None

    def visible(self) -> dict[str, Symbol]:
        """A variable is known by its last binding up to this line, or else by its first."""
        symbols = self.document.outline.symbols
        names = {**self.builtins, **{each.name: each.origin or each for each in symbols}}
        earlier = [each for each in symbols if each.lines.start <= self.line]
        inner = [x for x in earlier[-1].inner if x.span] if earlier else []
        constants = {each.name for each in symbols}
        for each in reversed(inner):
            if each.name not in constants:
                names.setdefault(each.name, each)
        for each in inner:
            assert each.span
            is_extent = each.name in constants and not _is_bound_by(each.span)
            if (each.span.line < self.line or self.is_in(each.span)) and not is_extent:
                names[each.name] = each
        return names

    def symbol(self) -> Symbol | None:
        for span, linked in self.document.outline.links.items():
            if self.is_in(span):
                return linked
        if (word := self.word()) is None or self.last_piece.startswith("#"):
            return None
        is_method = word.source_line[: word.column - 1].endswith(".")
        return (self.builtins if is_method else self.visible()).get(word.text)

    def call(self) -> OpenCall | None:
        """The innermost call whose bracket is open here."""
        lines = self.document.text.split("\n")[max(self.line - _LONGEST_CALL, 0) : self.line - 1]
        still_open, previous = list[OpenCall](), ""
        for piece in _PIECE.findall("\n".join([*lines, self.before])):
            if piece in ("(", "["):
                is_call = piece == "(" and previous.lstrip(".").isidentifier()
                still_open.append(OpenCall(previous if is_call else ""))
            elif still_open and piece in (")", "]"):
                still_open.pop()
            elif still_open and piece == ",":
                still_open[-1].position += 1
                still_open[-1].keyword = ""
            elif still_open and piece == "=":
                still_open[-1].keyword = previous
            previous = piece
        return next((each for each in reversed(still_open) if each.name), None)

    def callee(self, call: OpenCall) -> Symbol | None:
        is_method = call.name.startswith(".")
        return (self.builtins if is_method else self.visible()).get(call.name.lstrip("."))


def _is_bound_by(span: SourceSpan) -> bool:
    """False of `D` in `f32[n, D]`, which is a use if the file has such a constant."""
    before = span.source_line[: span.column - 1]
    return before.count("[") == before.count("]")
