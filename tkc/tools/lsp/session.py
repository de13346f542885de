"""The open files, and the work that each edit starts.

    at once, in the quick worker      the outline; then the first variant of each changed kernel
    for a hover, in the quick worker  the values in the first variant of every kernel
    after a pause, in the slow one    every variant; then `explain`, a kernel at a time

An edit cancels whatever was under way for that file, and for the open files that import it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tkc.driver import Settings
from tkc.support.diagnostics import Diagnostic
from tkc.tools.lsp.facts import Analysis, Notes, Outline, Request, Symbol
from tkc.tools.lsp.workers import Worker

_PAUSE = 0.4  # seconds without an edit before the slow work starts
_LONGEST_WAIT = 1.0  # seconds, after which a question is answered from what is known


@dataclass
class Document:
    uri: str
    path: Path
    text: str = ""
    version: int = 0
    outline: Outline = field(default_factory=Outline)  # of the last text that parsed
    sources: frozenset[Path] = frozenset()
    diagnostics: tuple[Diagnostic, ...] = ()  # as last published
    values: Notes = field(default_factory=dict)
    findings: list[Notes] = field(default_factory=list)  # for each kernel so far
    outlined: asyncio.Event = field(default_factory=asyncio.Event)
    work: asyncio.Task[None] | None = None
    evaluation: asyncio.Task[None] | None = None  # once a hover has asked for `values`

    def cancel(self) -> None:
        for task in filter(None, (self.work, self.evaluation)):
            task.cancel()
        self.work = self.evaluation = None

    def line(self, number: int) -> str:
        lines = self.text.split("\n")
        return lines[number - 1] if number <= len(lines) else ""


class Session:
    def __init__(self, settings: Settings, publish: Callable[[Document], None]) -> None:
        self._settings, self._publish = settings, publish
        self._quick = Worker(niceness=0, patience=0.5)
        self._slow = Worker(niceness=10, patience=0.5)
        self.documents: dict[str, Document] = {}
        self.builtins: dict[str, Symbol] = {}

    async def start(self) -> None:
        self.builtins = await self._quick.run("builtins")

    def stop(self) -> None:
        for document in self.documents.values():
            document.cancel()
        self._quick.stop()
        self._slow.stop()

    def edit(self, uri: str, path: Path, text: str, version: int) -> None:
        document = self.documents.setdefault(uri, Document(uri, path))
        document.text, document.version = text.replace("\r\n", "\n").replace("\r", "\n"), version
        self._restart(document)
        self._restart_importers(document)

    def saved(self, saved: Document) -> None:
        """The file may be new, and so be what another failed to import."""
        for document in self.documents.values():
            if document.diagnostics and saved.path not in document.sources:
                self._restart(document)

    def close(self, document: Document) -> None:
        del self.documents[document.uri]
        document.cancel()
        self._show(document, ())
        self._restart_importers(document)

    def users(self, document: Document) -> Iterator[Document]:
        """Those that may know of its expressions: itself, and then its importers."""
        yield document
        for other in self.documents.values():
            if other is not document and document.path in other.sources:
                yield other

    async def evaluate(self, document: Document) -> None:
        """Wait a little for the values of its expressions."""
        lacking = [each for each in self.users(document) if not each.values]
        for each in lacking:
            each.evaluation = each.evaluation or asyncio.create_task(self._evaluate(each))
        if tasks := [each.evaluation for each in lacking if each.evaluation]:
            await asyncio.wait(tasks, timeout=_LONGEST_WAIT)

    async def _evaluate(self, document: Document) -> None:
        sample: Analysis = await self._quick.run("check", self._request(document), True)
        document.values = document.values or sample.notes

    async def formatted(self, document: Document) -> str | None:
        text: str | None = await self._quick.run("formatted", self._request(document))
        return text

    def _request(self, document: Document) -> Request:
        unsaved = {each.path: each.text for each in (*self.documents.values(), document)}
        return Request(document.path, unsaved, self._settings)

    def _show(self, document: Document, diagnostics: tuple[Diagnostic, ...]) -> None:
        document.diagnostics = tuple(dict.fromkeys(diagnostics))
        self._publish(document)

    def _restart_importers(self, document: Document) -> None:
        _itself, *importers = self.users(document)
        for importer in importers:
            self._restart(importer)

    def _restart(self, document: Document) -> None:
        document.cancel()
        document.values, document.findings = {}, []
        document.outlined.clear()
        document.work = asyncio.create_task(self._work(document))

    async def _work(self, document: Document) -> None:
        try:
            await self._analyse(document, self._request(document))
        except Exception as error:
            message = f"internal error: {type(error).__name__}: {error}"
            advice = "this is a bug in tkc: please report it with the source file"
            self._show(document, (Diagnostic(message, help=advice),))
            document.outlined.set()

    async def _analyse(self, document: Document, request: Request) -> None:
        document.outline = await self._quick.run("outline", request) or document.outline
        document.outlined.set()
        sample: Analysis = await self._quick.run("check_edit", request)
        document.sources = sample.sources
        self._show(document, sample.diagnostics)

        await asyncio.sleep(_PAUSE)
        whole: Analysis = await self._slow.run("check", request, False)
        if whole.diagnostics != document.diagnostics:
            self._show(document, whole.diagnostics)
        document.values = whole.notes
        for kernel in whole.kernels:
            explained: Analysis = await self._slow.run("explain", request, kernel)
            document.findings.append(explained.notes)
            if explained.diagnostics:
                self._show(document, document.diagnostics + explained.diagnostics)


async def briefly(event: asyncio.Event) -> None:
    try:
        await asyncio.wait_for(event.wait(), _LONGEST_WAIT)
    except TimeoutError:
        return
