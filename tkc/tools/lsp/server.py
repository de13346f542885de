"""The protocol: messages in, and the session's answers out, in the client's units."""

from __future__ import annotations

import os
from bisect import bisect_left
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tkc.driver import Settings
from tkc.support.diagnostics import Diagnostic, Note, SourceSpan
from tkc.tools.lsp import answers
from tkc.tools.lsp.cursor import Cursor
from tkc.tools.lsp.facts import Kind, Symbol
from tkc.tools.lsp.session import Document, Session, briefly
from tkc.version import VERSION

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}
_SYMBOLS: dict[Kind, types.SymbolKind] = {
    "kernel": types.SymbolKind.Function,
    "op": types.SymbolKind.Function,
    "function": types.SymbolKind.Function,
    "constant": types.SymbolKind.Constant,
}
_AtPosition = (
    types.HoverParams | types.CompletionParams | types.SignatureHelpParams | types.DefinitionParams
)


class Server(LanguageServer):
    def __init__(self, settings: Settings) -> None:
        # Whole texts, since pygls would apply an edit to lines that also end at a form feed.
        super().__init__("tkc", VERSION, types.TextDocumentSyncKind.Full)
        self.session = Session(settings, self._publish)

    def cursor(self, params: _AtPosition) -> Cursor | None:
        if (document := self.session.documents.get(params.text_document.uri)) is None:
            return None
        text = document.line(line := params.position.line + 1)
        units = params.position.character
        column = bisect_left(range(len(text)), units, key=lambda n: self._units(text[:n])) + 1
        return Cursor(document, self.session.builtins, line, column)

    def range(self, span: SourceSpan) -> types.Range:
        start = self._units(span.source_line[: span.column - 1])
        end = start + self._units(span.text)
        return types.Range(types.Position(span.line - 1, start), types.Position(span.line - 1, end))

    def location(self, span: SourceSpan) -> types.Location:
        path, documents = Path(span.path), self.session.documents.values()
        uri = next((each.uri for each in documents if each.path == path), None)
        return types.Location(uri or path.absolute().as_uri(), self.range(span))

    def whole(self, text: str) -> types.Range:
        *others, last = text.split("\n")
        return types.Range(types.Position(0, 0), types.Position(len(others), self._units(last)))

    def _units(self, text: str) -> int:
        return int(self.workspace.position_codec.client_num_units(text))

    def _publish(self, document: Document) -> None:
        converted = [self._diagnostic(document, each) for each in document.diagnostics]
        params = types.PublishDiagnosticsParams(document.uri, converted, document.version)
        self.text_document_publish_diagnostics(params)

    def _diagnostic(self, document: Document, found: Diagnostic) -> types.Diagnostic:
        span, notes = _place(document, found), list(found.notes)
        lines = [f"{found.message}: {found.label}" if found.label else found.message]
        if found.span and found.span != span:
            lines[0] = f"in {Path(found.span.path).name}:{found.span.line}: {lines[0]}"
            notes.insert(0, Note(found.message, found.span))
        lines += (f"note: {note.message}" for note in notes if note.span is None)
        if found.help:
            lines.append(f"help: {found.help}")
        related = [
            types.DiagnosticRelatedInformation(self.location(note.span), note.message)
            for note in notes
            if note.span
        ]
        return types.Diagnostic(
            range=self.range(span),
            message="\n".join(lines),
            severity=_SEVERITIES[found.severity],
            source="tkc",
            related_information=related or None,
        )


def _place(document: Document, found: Diagnostic) -> SourceSpan:
    """For a mistake in another file: the call that led there, or else the import."""
    path, links = str(document.path), document.outline.links
    spans = [found.span, *(note.span for note in found.notes)]
    if found.span:
        spans += (x for x, to in links.items() if to.span and to.span.path == found.span.path)
    first_line = SourceSpan(path, 1, 1, len(document.line(1)), document.line(1))
    return next((span for span in spans if span and span.path == path), first_line)


def serve(settings: Settings) -> None:
    server = Server(settings)
    _follow_edits(server, server.session)
    _answer_questions(server, server.session)
    try:
        server.start_io()
    finally:
        server.session.stop()


def _follow_edits(server: Server, session: Session) -> None:
    @server.feature(types.INITIALIZED)
    async def initialized(_: types.InitializedParams) -> None:
        await session.start()

    @server.feature(types.SHUTDOWN)
    def shutdown(_: None) -> None:
        session.stop()

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def edited(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
        theirs = server.workspace.get_text_document(uri := params.text_document.uri)
        path = Path(os.path.realpath(theirs.path))
        session.edit(uri, path, theirs.source, params.text_document.version)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        if document := session.documents.get(params.text_document.uri):
            session.saved(document)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        if document := session.documents.get(params.text_document.uri):
            session.close(document)


def _answer_questions(server: Server, session: Session) -> None:
    async def outlined(params: _AtPosition) -> Cursor | None:
        if document := session.documents.get(params.text_document.uri):
            await briefly(document.outlined)
        return server.cursor(params)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        if document := session.documents.get(params.text_document.uri):
            await session.evaluate(document)
        cursor = await outlined(params)
        if cursor and (found := answers.hover(cursor, list(session.users(cursor.document)))):
            return types.Hover(answers.markdown(found[1]), server.range(found[0]))
        return None

    @server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(["."]))
    async def completion(params: types.CompletionParams) -> list[types.CompletionItem]:
        cursor = await outlined(params)
        return list(answers.completions(cursor)) if cursor else []

    @server.feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(["(", ","]))
    async def signature_help(params: types.SignatureHelpParams) -> types.SignatureHelp | None:
        cursor = await outlined(params)
        return answers.signature_help(cursor) if cursor else None

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    async def definition(params: types.DefinitionParams) -> types.Location | None:
        cursor = await outlined(params)
        symbol = cursor.symbol() if cursor else None
        return server.location(symbol.span) if symbol and symbol.span else None

    @server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    async def symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
        if (document := session.documents.get(params.text_document.uri)) is None:
            return []
        await briefly(document.outlined)
        return [_symbol(server, x) for x in document.outline.symbols if x.kind in _SYMBOLS]

    @server.feature(types.TEXT_DOCUMENT_FORMATTING)
    async def formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
        if (document := session.documents.get(params.text_document.uri)) is None:
            return []
        before, after = document.text, await session.formatted(document)
        if after is None or after == before or document.text != before:
            return []
        return [types.TextEdit(server.whole(before), after)]


def _symbol(server: Server, symbol: Symbol) -> types.DocumentSymbol:
    assert symbol.span
    start, end = (types.Position(line - 1, 0) for line in (symbol.lines.start, symbol.lines.stop))
    return types.DocumentSymbol(
        name=symbol.name,
        kind=_SYMBOLS[symbol.kind],
        range=types.Range(start, end),
        selection_range=server.range(symbol.span),
        detail=symbol.kind,
    )
