"""The text of the files that a kernel came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from tkc import syntax
from tkc.parser import parse
from tkc.support.diagnostics import SourceSpan
from tkc.syntax.lexer import read_source
from tkc.tools.explain.report import Excerpt, Finding, Line


class _File:
    def __init__(self, read: Callable[[Path], str], path: str) -> None:
        text = read(Path(path))
        self.lines, statements = text.split("\n"), parse(text, path)
        self.starts = [statement.span.line for statement in statements]
        self.names = {
            node.value.span: node.targets[0].text
            for statement in statements
            for node in syntax.walk(statement)
            if isinstance(node, syntax.Assign) and isinstance(node.targets[0], syntax.Name)
        }

    def definition(self, number: int) -> range:
        """The lines of the top-level statement that holds this one."""
        first = max(start for start in self.starts if start <= number)
        stop = min((start for start in self.starts if start > number), default=len(self.lines) + 1)
        while stop - 1 > number and self.lines[stop - 2].lstrip()[:1] in ("", "#"):
            stop -= 1
        return range(first, stop)


class Sources:
    def __init__(self, read: Callable[[Path], str] = read_source) -> None:
        self._file = cache(partial(_File, read))

    def name_of(self, span: SourceSpan) -> str | None:
        """The variable to which the expression at `span` is assigned, if there is one."""
        return self._file(span.path).names.get(span)

    def excerpts(self, kernel: SourceSpan, findings: Iterable[Finding]) -> tuple[Excerpt, ...]:
        """The kernel's own lines, and then those of each helper that has something to show."""
        by_line: defaultdict[tuple[str, int], list[Finding]] = defaultdict(list)
        for finding in findings:
            span = finding.span or kernel
            by_line[span.path, span.line].append(finding)
        shown = dict.fromkeys(
            (path, self._file(path).definition(number))
            for path, number in ((kernel.path, kernel.line), *by_line)
        )

        def line(path: str, number: int) -> Line:
            return Line(number, self._file(path).lines[number - 1], tuple(by_line[path, number]))

        return tuple(Excerpt(path, tuple(line(path, n) for n in lines)) for path, lines in shown)
