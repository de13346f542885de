"""All that a translation learns from the user's files, so that a later build can skip it."""

from __future__ import annotations

import os
from pathlib import Path

from tkc import syntax
from tkc.parser import parse
from tkc.support.errors import CompileError
from tkc.syntax.lexer import read_source


class Inputs:
    def __init__(self) -> None:
        self._places: list[tuple[Path, str | None]] = []
        self._texts: list[tuple[Path, str]] = []

    def is_file(self, path: Path) -> bool:
        """A file that is absent counts too: it could come to hide one that is imported."""
        self._places.append((path, place := _place(path)))
        return place is not None

    def parse_file(self, path: Path) -> syntax.Suite:
        self._texts.append((path, text := read_source(path)))
        return parse(text, str(path))

    def are_unchanged(self) -> bool:
        if any(_place(path) != place for path, place in self._places):
            return False
        try:  # a pipe can be read only once, so it is left for the front end
            return all(os.path.isfile(x) and read_source(x) == text for x, text in self._texts)
        except CompileError:
            return False


def _place(path: Path) -> str | None:
    """Two paths that lead to one file are one module."""
    return os.path.realpath(path) if os.path.isfile(path) else None
