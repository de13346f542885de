"""The file that is being written: its global names, and what each definition needs.

Text is built with *marks* in it, each of which stands for a place in the Python. They are taken
out last, which gives every line of the output the line that it came from.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from itertools import count
from pathlib import Path

from tkc.frontend.modules import Module
from tkc.support.diagnostics import Diagnostic, SourceSpan

_MARK = re.compile("\0([0-9]+)\0")


class Section(IntEnum):
    """The parts of the file, in order."""

    CONSTANTS = 0
    HELPERS = 1
    SUPPORT = 2


@dataclass(eq=False)
class Definition:
    name: str
    section: Section = Section.HELPERS
    text: str = ""
    needs: list[Definition] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # local names that would hide globals


def unused(name: str, taken: Container[str]) -> str:
    return unused(name + "_", taken) if name in taken else name


def numbered(names: Sequence[str]) -> list[str]:
    """Several kernels may have one name. The later ones get numbers."""
    taken, result = set(names), []
    for name in names:
        if name in result:
            candidates = (f"{name}_{number}" for number in count(2))
            taken.add(name := next(each for each in candidates if each not in taken))
        result.append(name)
    return result


def unmarked(text: str) -> str:
    return _MARK.sub("", text)


@cache
def _support() -> dict[str, tuple[str, list[str]]]:
    """Each helper of `support.tk`, whose syntax is Python's too: its text and the names in it."""
    text = Path(__file__).with_name("support.tk").read_text()
    lines = text.split("\n")
    return {
        node.name: (
            "\n".join(lines[node.lineno - 1 : node.end_lineno]),
            [each.id for each in ast.walk(node) if isinstance(each, ast.Name)],
        )
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef)
    }


class Output:
    def __init__(self, kernels: Iterable[str]) -> None:
        self.definitions: dict[Hashable, Definition] = {}
        self._taken = {*kernels, *Module.builtin_names(), *_support()}
        self._marks: dict[SourceSpan, int] = {}  # numbered in order

    def declare(self, key: Hashable, name: str, section: Section) -> Definition:
        self._taken.add(name := unused(name, self._taken))
        self.definitions[key] = Definition(name, section)
        return self.definitions[key]

    def retract(self, key: Hashable) -> None:
        self._taken.remove(self.definitions.pop(key).name)

    def support(self, name: str) -> Definition | None:
        if name in _support() and name not in self.definitions:
            text, names = _support()[name]
            self.definitions[name] = definition = Definition(name, Section.SUPPORT, text)
            definition.needs += filter(None, map(self.support, names))
        return self.definitions.get(name)

    def mark(self, span: SourceSpan) -> str:
        return f"\0{self._marks.setdefault(span, len(self._marks))}\0"

    def needed_by(self, kernels: Sequence[Definition]) -> list[Definition]:
        reached, pending = set[Definition](), list(kernels)
        while pending:
            if (definition := pending.pop()) not in reached:
                reached.add(definition)
                pending += definition.needs
        return [each for each in self.definitions.values() if each in reached]

    def assemble(
        self, kernels: Sequence[Definition], preamble: str = ""
    ) -> tuple[str, list[SourceSpan | None]]:
        """The text of a file with these kernels, and where each of its lines came from."""
        needed = self.needed_by(kernels)
        constants, helpers, support = (
            [each.text for each in needed if each.section == section] for section in Section
        )
        nowhere = self.mark(SourceSpan("", 0, 0, 0, ""))
        parts = [
            "\n\n".join(filter(None, [preamble, "\n".join(constants)])),
            *helpers,
            *(kernel.text for kernel in kernels),
            *(nowhere + text for text in support),
        ]
        spans, lines, origins, current = list(self._marks), [], list[SourceSpan | None](), None
        for line in "\n\n\n".join(filter(None, parts)).split("\n"):
            if found := _MARK.search(line):
                current = spans[int(found[1])]
            lines.append(unmarked(line).rstrip())
            origins.append(current if current and current.line else None)
        return "\n".join(lines) + "\n", origins
