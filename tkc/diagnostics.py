"""Where something is in the source, and what to tell the user about it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Lines and columns count from 1."""

    path: str
    line: int
    column: int
    width: int
    source_line: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Note:
    """Context for a diagnostic, such as the call that reached a helper."""

    message: str
    span: Span | None = None


@dataclass(frozen=True)
class Diagnostic:
    message: str  # what is wrong; makes sense without the source
    span: Span | None = None  # the least source that shows it
    label: str = ""  # what was found there
    help: str | None = None  # the only place that says how to fix it
    notes: tuple[Note, ...] = ()
    severity: Literal["error", "warning"] = "error"

    def render(self) -> str:
        lines = _excerpt(self.span, f"{self.severity}: {self.message}", self.label)
        lines += [f"      = note: {note.message}" for note in self.notes if note.span is None]
        if self.help:
            lines.append(f"      = help: {self.help}")
        for note in self.notes:
            if note.span is not None:
                lines += _excerpt(note.span, f"note: {note.message}", "")
        return "\n".join(lines)


def _excerpt(span: Span | None, heading: str, label: str) -> list[str]:
    if span is None:
        return [heading]
    carets = " " * (span.column - 1) + "^" * max(span.width, 1)
    return [
        f"{span}: {heading}",
        f"{span.line:5} | {span.source_line}",
        f"      | {carets} {label}".rstrip(),
    ]
