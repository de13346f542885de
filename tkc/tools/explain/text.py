"""The report for a terminal: the source, with findings under the lines that they concern."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator

import click

from tkc.tools.explain import wording
from tkc.tools.explain.report import (
    EntryReport,
    Excerpt,
    Fallback,
    Line,
    OpReport,
    Report,
    VariantReport,
)

_WIDTH = 100
_GUTTER = "      |"
_MAP_WIDTH = 24


def render_text(report: Report, *, every_entry: bool) -> str:
    """With colours, which `click.echo` removes unless it writes to a terminal."""
    sections = [*map(_op, report.ops), *(_variant(each, every_entry) for each in report.variants)]
    return "\n\n".join("\n".join(section) for section in sections)


def _op(report: OpReport) -> Iterator[str]:
    yield click.style(f"{wording.op_title(report)}: {wording.verdict(report)}", bold=True)
    yield from _wrapped("", "it ", wording.op_admission(report))
    yield from _listing(report.excerpts, report.summary)


def _listing(excerpts: Iterable[Excerpt], summary: Iterable[tuple[str, str]]) -> Iterator[str]:
    for excerpt in excerpts:
        yield ""
        yield f"{_printable(excerpt.path)}:{excerpt.lines[0].number}"
        for line in excerpt.lines:
            yield from _line(line)
    yield ""
    for heading, sentence in summary:
        yield from _wrapped("  ", f"{heading:15}", sentence)


def _variant(variant: VariantReport, every_entry: bool) -> Iterator[str]:
    yield click.style(f"{wording.title(variant)}: {wording.verdict(variant.fastest)}", bold=True)
    yield from _entry(variant.fastest)
    for fallback in variant.fallbacks:
        yield ""
        yield from _fallback(fallback)
        if every_entry:
            yield from _entry(fallback.report)


def _fallback(fallback: Fallback) -> Iterator[str]:
    yield f"for other arguments, `{fallback.report.entry.symbol}` loses this:"
    for loss in fallback.losses:
        yield from _wrapped("  ", "- ", loss)
    yield from _wrapped("  ", "to rule it out: ", fallback.fix)


def _entry(report: EntryReport) -> Iterator[str]:
    yield from _wrapped("", "entry ", wording.admission(report))
    yield from _listing(report.excerpts, report.schedule)
    yield ""
    for name, amount, comment in wording.figures(report):
        yield from _wrapped("  ", f"{name:15}", f"{amount}  ({comment})")
    for buffer in report.buffers:
        scale = _MAP_WIDTH / report.entry.shared_bytes
        start = min(int(buffer.offset * scale), _MAP_WIDTH - 1)
        bar = ("." * start + "#" * max(round(buffer.bytes * scale), 1)).ljust(_MAP_WIDTH, ".")
        place = f"{buffer.offset:7} +{buffer.bytes:<7}"
        line = wording.within(report.file, wording.line(buffer.span))
        purpose = ", ".join(filter(None, (buffer.purpose, _printable(line))))
        yield f"    {bar[:_MAP_WIDTH]} {place} {purpose}"


def _line(line: Line) -> Iterator[str]:
    yield f"{line.number:5} | {_printable(line.text)}".rstrip()
    margin = f"{_GUTTER} {' ' * (len(line.text) - len(line.text.lstrip()))}  "
    for finding in line.findings:
        yield from _wrapped(margin, f"> {finding.topic:8}", wording.sentence(finding, line), "cyan")
        for miss in finding.misses:
            yield from _wrapped(margin, f"! {'missed':8}", miss.loss, "yellow")
            for label, text in miss.rows:
                colour = "green" if label == "fix" else "yellow"
                yield from _wrapped(margin, f"  {label:8}", text, colour)


def _wrapped(margin: str, label: str, text: str, colour: str | None = None) -> Iterator[str]:
    room = max(_WIDTH - len(margin) - len(label), _WIDTH // 2)
    # Code is broken only after `and`. Nothing printable is a NUL, so that can stand for a space.
    glued = re.sub("`.*?`", lambda code: re.sub("(?<! and) ", "\0", code[0]), _printable(text))
    for row in textwrap.wrap(glued, room, break_long_words=False, break_on_hyphens=False):
        yield margin + click.style(label + row.replace("\0", " "), fg=colour)
        label = " " * len(label)


def _printable(text: str) -> str:
    """A comment or a file's name must not be able to send commands to the terminal."""
    return "".join(c if c.isprintable() else "\ufffd" for c in text.expandtabs(4))
