"""Hover, completion and signature help at a cursor."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lsprotocol import types

from tkc.support.diagnostics import SourceSpan
from tkc.tools.lsp.cursor import Cursor
from tkc.tools.lsp.facts import Kind, Symbol, code
from tkc.tools.lsp.session import Document

_Item = types.CompletionItemKind
_ITEMS: dict[Kind, _Item] = {
    "kernel": _Item.Function,
    "op": _Item.Function,
    "function": _Item.Function,
    "constant": _Item.Constant,
    "variable": _Item.Variable,
    "type": _Item.Class,
    "import": _Item.Module,
}
_KEYWORDS = (
    "kernel", "op", "def", "variant", "from", "import", "const", "strided", "if", "elif", "else",
    "for", "while", "in", "break", "continue", "return", "assert", "pass", "and", "or", "not", "is",
    "True", "False", "None",
)  # fmt: skip
_PROPERTIES = ("shape", "strides", "dtype", "numel", "ptr", "T")
_FRACTION = re.compile(r"\b\d+\.\d*$")
_PARAMETER = re.compile(r"\w*")


def markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def hover(cursor: Cursor, users: Sequence[Document]) -> tuple[SourceSpan, str] | None:
    """The narrowest thing under the cursor: its value, what became of it, and its manual."""
    values = [each.values for each in users]
    findings = [notes for each in users for notes in each.findings]
    spans = [span for notes in (*values, *findings) for span in notes if cursor.is_in(span)]
    symbol, word = cursor.symbol(), cursor.word()
    manual = _manual(symbol) if symbol and word and cursor.is_in(word) else ""
    span = word if manual else min(spans, key=lambda each: each.width, default=None)
    if span is None:
        return None
    value = next((notes[span] for notes in values if span in notes), "")
    parts = [value, *(notes[span] for notes in findings if span in notes), manual]
    return span, "\n\n---\n\n".join(filter(None, parts))


def _manual(symbol: Symbol) -> str:
    return "\n\n".join(filter(None, (symbol.signature and code(symbol.signature), symbol.doc)))


def completions(cursor: Cursor) -> Iterator[types.CompletionItem]:
    if cursor.last_piece.startswith(("#", '"', "'")):
        return
    if _FRACTION.search(cursor.before):
        return
    if cursor.last_piece.startswith(".") and cursor.before.endswith(cursor.last_piece):
        yield from (types.CompletionItem(name, kind=_Item.Property) for name in _PROPERTIES)
        yield from (_item(each) for each in cursor.builtins.values() if each.parameters)
        return
    if (call := cursor.call()) and (callee := cursor.callee(call)):
        for name in (_name(each) for each in callee.parameters if "=" in each):
            yield types.CompletionItem(f"{name}=", kind=_Item.Field)
    yield from (_item(symbol, name) for name, symbol in cursor.visible().items())
    yield from (types.CompletionItem(word, kind=_Item.Keyword) for word in _KEYWORDS)


def _item(symbol: Symbol, name: str = "") -> types.CompletionItem:
    return types.CompletionItem(
        name or symbol.name,
        kind=_ITEMS[symbol.kind],
        detail=symbol.signature or None,
        documentation=markdown(symbol.doc) if symbol.doc else None,
    )


def _name(parameter: str) -> str:
    return str(_PARAMETER.findall(parameter)[0])


def signature_help(cursor: Cursor) -> types.SignatureHelp | None:
    if not (call := cursor.call()) or not (callee := cursor.callee(call)) or not callee.signature:
        return None
    labels, names = callee.parameters, [_name(each) for each in callee.parameters]
    active = call.position + 1 if call.name.startswith(".") else call.position
    active = min([active, *(n for n, each in enumerate(labels) if each.startswith("*"))])
    if call.keyword in filter(None, names):
        active = names.index(call.keyword)
    parameters, start = [], len(callee.name) + len("(")
    for label in labels:
        parameters.append(types.ParameterInformation((start, start + len(label))))
        start += len(label) + len(", ")
    signature = types.SignatureInformation(callee.signature, markdown(callee.doc), parameters)
    return types.SignatureHelp([signature], active_signature=0, active_parameter=active)
