"""What `explain` found, as data. `text` and `page` each show all of it.

In every sentence here, source code stands between backticks.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tkc.artifact.manifest import Body, Entry
from tkc.driver.shared_memory import Buffer
from tkc.ir.target import Target
from tkc.layout.distributed import Layout
from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.records import record

Topic = Literal[
    "load", "store", "atomic", "dot", "reduce", "scan", "sort", "send", "convert", "shared",
    "tensor", "barrier", "wait", "spill", "note", "launch", "variant", "overlap", "memory",
    "result", "copy",
]  # fmt: skip


@record
class Miss:
    """A fast path that was not taken. It takes all its `fixes` together; none may be known."""

    loss: str
    causes: tuple[str, ...]
    fixes: tuple[str, ...] = ()
    tried: tuple[str, ...] = ()  # changes that bring it at too high a price

    @property
    def rows(self) -> list[tuple[str, str]]:
        labelled = ("cause", self.causes), ("tried", self.tried), ("fix", self.fixes)
        return [(label, text) for label, texts in labelled for text in texts]


@record
class Finding:
    """What the compiler made of one expression."""

    span: SourceSpan | None
    topic: Topic
    text: str
    layouts: tuple[Layout, ...] = ()  # a conversion has two
    misses: tuple[Miss, ...] = ()


@record
class Line:
    number: int
    text: str
    findings: tuple[Finding, ...]


@record
class Excerpt:
    """The source of a kernel, or of a helper that it calls."""

    path: str
    lines: tuple[Line, ...]


@record
class EntryReport:
    entry: Entry
    excerpts: tuple[Excerpt, ...]
    buffers: tuple[Buffer, ...]
    schedule: tuple[tuple[str, str], ...]  # a heading and a sentence for each part
    target: Target
    file: str  # the name of the one that has the kernel's body
    tensor_columns: int = 0

    @property
    def findings(self) -> Iterator[Finding]:
        lines = (line for excerpt in self.excerpts for line in excerpt.lines)
        return (finding for line in lines for finding in line.findings)

    @property
    def misses(self) -> list[Miss]:
        return [miss for finding in self.findings for miss in finding.misses]

    @property
    def occupancy(self) -> dict[str, int]:
        """How many programs each resource of a multiprocessor has room for."""
        warps = self.entry.threads // self.target.warp_size
        taken = self.entry.registers, self.entry.shared_bytes, self.tensor_columns
        return self.target.occupancy(warps, *taken)


@record
class Fallback:
    """An entry for the arguments that a variant's fastest entry does not take."""

    report: EntryReport
    losses: tuple[str, ...]
    fix: str  # what rules it out


@record
class VariantReport:
    kernel: str
    description: str  # such as "T=f16, BLOCK=256"
    fastest: EntryReport
    fallbacks: tuple[Fallback, ...]


@record
class OpReport:
    op: str
    description: str
    body: Body
    excerpts: tuple[Excerpt, ...]
    summary: tuple[tuple[str, str], ...]  # a heading and a sentence for each part

    @property
    def misses(self) -> list[Miss]:
        lines = (line for excerpt in self.excerpts for line in excerpt.lines)
        return [miss for line in lines for finding in line.findings for miss in finding.misses]


@record
class Report:
    path: str
    variants: tuple[VariantReport, ...]  # for each target in turn, in dispatch order
    ops: tuple[OpReport, ...]
    warnings: tuple[Diagnostic, ...]
    sources: tuple[Path, ...]  # every file that was read
