"""What an editor asks of a translation: to read unsaved text, and to keep what it works out."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tkc import syntax


class Trace:
    """The value of each expression that one context evaluated, in order."""

    def __init__(self) -> None:
        self.variant = ""  # its description
        self.values: list[tuple[syntax.Expression, object]] = []


class Editing:
    """With `is_sample`, only the first variant of each kernel and op is traced, and no callee."""

    def __init__(self, parse_file: Callable[[Path], syntax.Suite], *, is_sample: bool) -> None:
        self.parse_file, self.is_sample = parse_file, is_sample
        self.skipped: set[str] = set()  # kernels and ops that need no check
        self.traces: list[Trace] = []

    def new_trace(self) -> Trace:
        self.traces.append(Trace())
        return self.traces[-1]
