"""The report as one HTML page, which has no script and fetches nothing.

Variants fold with `<details>`. Each layout is drawn once, at the end of the page, and a finding's
button lifts that drawing over the source as a popover.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from tkc.driver.shared_memory import Buffer
from tkc.frontend.errors import count
from tkc.layout.distributed import Layout
from tkc.tools.explain import pictures, wording
from tkc.tools.explain.markup import Content, Markup, prose, tag
from tkc.tools.explain.report import (
    EntryReport,
    Excerpt,
    Fallback,
    Finding,
    Line,
    Miss,
    OpReport,
    Report,
    VariantReport,
)
from tkc.version import VERSION

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
# Enough to colour one line by itself. The lexer would drop the comments.
_TOKEN = re.compile(
    r"""(?P<comment>\#.*)|(?P<string>"{3}.*|"[^"]*"|'[^']*')|"""
    r"""(?P<literal>\b\d[\w.]*)|\w+|[^\w\#"']+|."""
)
_KEYWORDS = {*keyword.kwlist, "kernel", "op", "const", "strided"}


def render_page(report: Report) -> str:
    style = Markup(Path(__file__).with_suffix(".css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{report.path}: tkc explain"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, _Page().body(report), lang='en').html}\n"


def is_page(data: bytes) -> bool:
    """Whether `render_page` made this."""
    return data.startswith(b"<!doctype html>") and b": tkc explain</title><style>" in data


class _Page:
    def __init__(self) -> None:
        self.layouts: dict[Layout, int] = {}  # numbered as they are first mentioned

    def body(self, report: Report) -> Markup:
        subjects: list[OpReport | EntryReport] = [
            *report.ops,
            *(x.fastest for x in report.variants),
        ]
        missed = sum(bool(each.misses) for each in subjects)
        outcome = f"{missed} with a missed fast path" if missed else "no fast path missed"
        header = tag(
            "header",
            tag("h1", report.path),
            tag("p", f"{count(len(subjects), 'variant')}, {outcome}. tkc {VERSION}"),
        )
        warnings = [tag("pre", each.render(), class_="warning") for each in report.warnings]
        ops = [self._op(x, is_open=x is subjects[0]) for x in report.ops]
        variants = [self._variant(x, is_open=x.fastest is subjects[0]) for x in report.variants]
        return tag("body", header, warnings, ops, variants, self._gallery())

    def _op(self, report: OpReport, *, is_open: bool) -> Markup:
        summary = _summary(f"op {report.op}", report.description, report.body.target, report)
        admission = tag("p", prose(f"It {wording.op_admission(report)}."), class_="admission")
        excerpts = [self._excerpt(excerpt) for excerpt in report.excerpts]
        content = tag("div", admission, _table(report.summary), excerpts)
        return tag("details", summary, content, open=is_open, class_="variant")

    def _variant(self, variant: VariantReport, *, is_open: bool) -> Markup:
        fastest = variant.fastest
        summary = _summary(variant.kernel, variant.description, fastest.entry.target, fastest)
        others = [self._fallback(fallback) for fallback in variant.fallbacks]
        heading = tag("h3", "Entries for other arguments") if others else None
        content = tag("div", self._entry(fastest), heading, others)
        return tag("details", summary, content, open=is_open, class_="variant")

    def _fallback(self, fallback: Fallback) -> Markup:
        return tag(
            "section",
            tag("p", tag("code", fallback.report.entry.symbol), " loses this:"),
            tag("ul", (tag("li", prose(loss)) for loss in fallback.losses)),
            tag("p", "To rule it out: ", prose(fallback.fix), "."),
            tag("details", tag("summary", "This entry in full"), self._entry(fallback.report)),
            class_="fallback",
        )

    def _entry(self, report: EntryReport) -> Content:
        figures = (
            tag("div", tag("dt", name), tag("dd", tag("b", amount), comment))
            for name, amount, comment in wording.figures(report)
        )
        excerpts = [self._excerpt(excerpt) for excerpt in report.excerpts]
        admission = tag("p", prose(f"Entry {wording.admission(report)}."), class_="admission")
        schedule = tag("h3", "Schedule"), _table(report.schedule)
        tiles = tag("dl", figures, class_="figures")
        return admission, tiles, schedule, excerpts, _shared_map(report)

    def _excerpt(self, excerpt: Excerpt) -> Markup:
        place = tag("div", f"{excerpt.path}:{excerpt.lines[0].number}", class_="path")
        quotes = accumulate((line.text.count('"""') for line in excerpt.lines), initial=0)
        pairs = zip(excerpt.lines, quotes, strict=False)
        lines = [self._line(line, in_string=before % 2 == 1) for line, before in pairs]
        return tag("div", place, lines, class_="source")

    def _line(self, line: Line, *, in_string: bool) -> Markup:
        classes = "line remarked" if line.findings else "line"
        if any(finding.misses for finding in line.findings):
            classes += " missed"
        findings = [self._finding(finding, line) for finding in line.findings]
        indent = len(text := line.text.expandtabs(4)) - len(text.lstrip())
        return tag(
            "div",
            tag("span", str(line.number), class_="number"),
            tag("pre", tag("i", text, class_="string") if in_string else _highlighted(text)),
            tag("ul", findings, style=f"--indent: {indent}") if findings else None,
            class_=classes,
        )

    def _finding(self, finding: Finding, line: Line) -> Markup:
        buttons: list[Content] = []
        for layout in finding.layouts:
            number = self.layouts.setdefault(layout, len(self.layouts) + 1)
            button = tag("button", f"layout {number}", popovertarget=f"layout-{number}")
            buttons += (" → ", button) if buttons else (button,)
        text = prose(wording.sentence(finding, line)), " ", tag("span", buttons, class_="buttons")
        return tag(
            "li",
            tag("span", finding.topic, class_=f"topic {finding.topic}"),
            tag("div", tag("span", text), map(_miss, finding.misses)),
        )

    def _gallery(self) -> Content:
        if not self.layouts:
            return None
        cards = (
            tag(
                "section",
                tag("h3", f"Layout {number}: a block of {wording.extents(layout.shape)}"),
                pictures.figure(layout),
                id=f"layout-{number}",
                class_="layout",
                popover=True,
            )
            for layout, number in self.layouts.items()
        )
        legend = "A colour is a warp. Point at a cell to see the others that have the same holder."
        return tag("h2", "Which thread holds which element"), tag("p", legend), cards


def _summary(name: str, description: str, target: str, report: EntryReport | OpReport) -> Markup:
    verdict = "verdict bad" if report.misses else "verdict good"
    return tag(
        "summary",
        tag("b", name),
        tag("code", description),
        tag("span", target, class_="target"),
        tag("span", wording.verdict(report), class_=verdict),
    )


def _table(sentences: Iterable[tuple[str, str]]) -> Markup:
    rows = (tag("tr", tag("th", name), tag("td", prose(text))) for name, text in sentences)
    return tag("table", rows, class_="schedule")


def _miss(miss: Miss) -> Markup:
    rows = ((tag("dt", x.title()), tag("dd", prose(text), class_=x)) for x, text in miss.rows)
    return tag("dl", tag("dt", "Missed"), tag("dd", tag("b", miss.loss)), rows, class_="miss")


def _highlighted(text: str) -> Iterator[Content]:
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup or ("keyword" if token[0] in _KEYWORDS else None)
        yield tag("i", token[0], class_=kind) if kind else token[0]


def _shared_map(report: EntryReport) -> Content:
    total = report.entry.shared_bytes

    def row(buffer: Buffer) -> Markup:
        place = f"margin-left: {buffer.offset / total:.2%}; width: {buffer.bytes / total:.2%}"
        slots = tag("div", [tag("span")] * buffer.slots, style=place)
        return tag(
            "tr",
            tag("td", buffer.purpose),
            tag("td", wording.within(report.file, wording.line(buffer.span))),
            tag("td", str(buffer.offset), class_="amount"),
            tag("td", wording.size(buffer.bytes), class_="amount"),
            tag("td", tag("div", slots), class_="bar"),
        )

    if not report.buffers:
        return None
    names = tag(
        "tr",
        (tag("th", name) for name in ("Buffer", "For")),
        (tag("th", name, class_="amount") for name in ("Offset", "Size")),
        tag("th", f"0 to {wording.size(total)}"),
    )
    return tag("h3", "Shared memory"), tag("table", names, map(row, report.buffers))
