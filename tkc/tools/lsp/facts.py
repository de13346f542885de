"""What passes between the server and its workers. Paths are resolved, and prose is Markdown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal

from tkc.driver import Settings
from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.records import record

Kind = Literal["kernel", "op", "function", "constant", "variable", "type", "import"]
Notes = dict[SourceSpan, str]  # what to show over each stretch of the open files


@record
class Request:
    path: Path
    unsaved: Mapping[Path, str]  # the text of every open file
    settings: Settings


@record
class Symbol:
    name: str
    kind: Kind
    span: SourceSpan | None  # of the name where it is bound; None for the compiler's own
    signature: str = ""
    parameters: tuple[str, ...] = ()  # each as it stands in the signature
    doc: str = ""
    lines: range = range(0)  # of a whole top-level statement
    inner: tuple[Symbol, ...] = ()  # each binding of a parameter or a variable, in order
    origin: Symbol | None = None  # what an import leads to


@record
class Outline:
    symbols: tuple[Symbol, ...] = ()
    links: Mapping[SourceSpan, Symbol] = field(default_factory=dict)  # from the words of imports


@record
class Analysis:
    diagnostics: tuple[Diagnostic, ...] = ()
    notes: Notes = field(default_factory=dict)
    sources: frozenset[Path] = frozenset()  # the files that it read
    kernels: tuple[str, ...] = ()  # those that can be explained


def code(text: str) -> str:
    return f"```tk\n{text}\n```"
