"""Phrases that several parts of the report share."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePath

from tkc.artifact.expressions import Expression
from tkc.frontend.errors import count
from tkc.ir.core import Op
from tkc.ir.remarks import Remark
from tkc.ir.target import KIB
from tkc.support.diagnostics import SourceSpan
from tkc.tools.explain.report import EntryReport, Finding, Line, OpReport, VariantReport

_LONGEST_SUBJECT = 36
_NAME_THEIR_SUBJECT = ("barrier", "wait", "launch", "variant", "memory")


def size(bytes: int) -> str:
    return f"{round(bytes / KIB, 1):g} KiB" if bytes >= KIB else count(bytes, "byte")


def extents(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def line(span: SourceSpan | None) -> str:
    return f"line {span.line} of {file_of(span)}" if span else ""


def file_of(span: SourceSpan) -> str:
    return PurePath(span.path).name


def within(file: str, text: str) -> str:
    """`text`, for a reader who has `file` in view: its lines need only their numbers."""
    return re.sub(rf"(?<=\d) of {re.escape(file)}", "", text)


def places(noun: str, some: Iterable[Op]) -> str:
    """Such as "dots on lines 3 and 5"."""
    spans = {op.span for op in some if op.span}
    parts = []
    for file in sorted(set(map(file_of, spans))):
        *others, last = map(str, sorted({span.line for span in spans if file_of(span) == file}))
        lines = f"lines {', '.join(others)} and {last}" if others else f"line {last}"
        parts.append(f"{lines} of {file}")
    return f"{noun}{'s' if len(spans) > 1 else ''} on {', and '.join(parts) or 'line ?'}"


def reason(remark: Remark) -> str:
    blocker = remark.blocker
    if blocker is None or blocker == remark.span:
        return remark.rule
    return f"{remark.rule} (see {quoted(blocker)} on {line(blocker)})"


def quoted(span: SourceSpan) -> str:
    is_long = len(span.text) > _LONGEST_SUBJECT
    return f"`{span.text[: _LONGEST_SUBJECT - 3]}...`" if is_long else f"`{span.text}`"


def conjunction(conditions: Iterable[Expression]) -> str:
    texts = [str(condition) for condition in conditions]
    loose = (" or ", " if ")  # these bind less tightly than `and`
    return " and ".join(f"({x})" if any(word in x for word in loose) else x for x in texts)


def title(variant: VariantReport) -> str:
    settled = f"({variant.description})" if variant.description else ""
    return f"{variant.kernel}{settled} for {variant.fastest.entry.target}"


def admission(report: EntryReport) -> str:
    entry = report.entry
    when = f"if `{conjunction(entry.when)}`" if entry.when else "for any arguments"
    unless = ", unless a variant that costs less can" if entry.cost else ""
    return f"`{entry.symbol}` runs {when}{unless}"


def op_title(report: OpReport) -> str:
    settled = f"({report.description})" if report.description else ""
    return f"op {report.op}{settled} for {report.body.target}"


def op_admission(report: OpReport) -> str:
    when = report.body.when
    return f"runs if `{conjunction(when)}`" if when else "runs for any arguments"


def verdict(report: EntryReport | OpReport) -> str:
    missed = len(report.misses)
    return f"{count(missed, 'fast path')} missed" if missed else "no fast path missed"


def figures(report: EntryReport) -> list[tuple[str, str, str]]:
    """The name, the amount and a comment, for each resource."""
    entry, target, room = report.entry, report.target, report.occupancy
    most_warps = target.multiprocessor.resident_warps
    spills = f"{size(entry.spill_bytes)} spilled" if entry.spill_bytes else "no spills"
    programs, warps = min(room.values()), entry.threads // target.warp_size
    limits = " and ".join(resource for resource, most in room.items() if most == programs)
    resident = f"{count(programs, 'program')} per multiprocessor, limited by {limits}"
    tensor_memory = []
    if columns := report.tensor_columns:
        whole = target.multiprocessor.tensor_columns
        comment = f"of {whole}; it takes at least as large a part of shared memory"
        tensor_memory = [("tensor memory", count(columns, "column"), comment)]
    threads = "threads", str(entry.threads), count(warps, "warp")
    shared = "shared memory", size(entry.shared_bytes), f"of {size(target.shared_ceiling)}"
    if not entry.registers:  # SPIR-V has none until a driver builds it
        return [threads, shared]
    return [
        threads,
        ("registers", str(entry.registers), f"per thread, at launch; {spills}"),
        shared,
        *tensor_memory,
        ("occupancy", f"{programs * warps} of {most_warps} warps", resident),
    ]


def sentence(finding: Finding, line: Line) -> str:
    """The text of `finding`, after its expression if the line has another of the same kind."""
    alike = {other.span for other in line.findings if other.topic == finding.topic}
    if finding.span is None or len(alike) == 1 or finding.topic in _NAME_THEIR_SUBJECT:
        return finding.text
    return f"{quoted(finding.span)} {finding.text}"
