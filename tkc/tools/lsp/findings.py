"""What `explain` says of the fastest entry of a kernel's variant, by place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tkc import syntax
from tkc.driver import compile_programs
from tkc.driver.backend import pick_backend
from tkc.driver.entries import schedule
from tkc.frontend import Program
from tkc.support.diagnostics import SourceSpan
from tkc.tools.explain import wording
from tkc.tools.explain.misses import Case
from tkc.tools.explain.report import Finding
from tkc.tools.explain.sources import Sources
from tkc.tools.explain.variants import explain_variant
from tkc.tools.lsp.facts import Analysis, Request
from tkc.tools.lsp.sources import Files, handle


def explain_sample(program: Program, request: Request, files: Files) -> Analysis:
    """`program` has one kernel, with one variant."""
    (kernel,), (name,) = program.kernels, request.settings.targets
    backend = pick_backend(name)
    (variant,), target = kernel.variants, backend.target(name, portable=False)
    settings = replace(request.settings, fast_only=True)
    build = compile_programs("kernel.tk", b"", {name: program}, settings)
    fastest, *_ = schedule(variant, backend, target, kernel.span, fast_only=True)
    entries = [(fastest, build.manifest.kernels[0].entries[0])]
    case = Case(variant, target, kernel.body_span, settings.toolchain)
    report = explain_variant(kernel.spec.name, case, entries, Sources(files.read))

    nodes = (node for each in files.open_statements() for node in syntax.walk(each))
    handles = {node.span: handle(node) for node in nodes if isinstance(node, syntax.Call)}
    rows = defaultdict[SourceSpan, list[str]](list)
    rows[kernel.span] = [
        *(f"- **{heading}** {text}" for heading, text in report.fastest.schedule),
        *(f"- **{name}** {x} ({comment})" for name, x, comment in wording.figures(report.fastest)),
    ]
    for finding in report.fastest.findings:
        span = finding.span or kernel.span
        rows[handles.get(span, span)] += _rows(finding)
    title = f"In `{wording.title(report)}`:"
    notes = {span: "\n".join([title, "", *each]) for span, each in rows.items()}
    return Analysis(tuple(x for x in build.warnings if x not in program.warnings), notes)


def _rows(finding: Finding) -> Iterator[str]:
    yield f"- **{finding.topic}** {finding.text}"
    for miss in finding.misses:
        yield f"- **missed** {miss.loss}"
        yield from (f"  - {label}: {text}" for label, text in miss.rows)
