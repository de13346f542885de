"""A user's error, on its way to becoming a diagnostic.

Code that finds an error in a value seldom knows where the value was written. So it raises a
`SourceError` with no span, and whoever is evaluating the syntax fills one in as it passes: the
argument that the error `blames`, or else the innermost expression. Calls of helpers and
the variant being compiled add their notes in the same way.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tkc.support.diagnostics import Diagnostic, Note, SourceSpan


@dataclass(eq=False, repr=False)
class SourceError(Exception):
    message: str
    span: SourceSpan | None = None
    label: str = ""
    help: str | None = None
    notes: list[Note] = field(default_factory=list)
    blames: str | None = None  # the parameter of a builtin, or the "left" or "right" operand

    def locate(self, span: SourceSpan) -> None:
        self.span = self.span or span

    def diagnostic(self) -> Diagnostic:
        return Diagnostic(self.message, self.span, self.label, self.help, tuple(self.notes))


@contextmanager
def located(span: SourceSpan) -> Iterator[None]:
    """Place at `span` any error that does not know its own place."""
    try:
        yield
    except SourceError as error:
        error.locate(span)
        raise


@contextmanager
def blaming(parameter: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        error.blames = parameter
        raise


def suggest(word: str, candidates: Iterable[str]) -> str | None:
    """A "did you mean" for the candidate nearest to `word`, if one is near."""
    from difflib import get_close_matches  # only errors pay for the import

    by_folded = {candidate.lower(): candidate for candidate in sorted(candidates)}
    nearest = get_close_matches(word.lower(), by_folded, n=1, cutoff=0.7)
    return f"did you mean `{by_folded[nearest[0]]}`?" if nearest else None


def listing(words: Iterable[object], conjunction: str = "or") -> str:
    """Such as "`a`, `b` or `c`"."""
    *others, last = (f"`{word}`" for word in words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
