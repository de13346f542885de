"""Put together the report on one variant, and say what each slower entry loses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from tkc.artifact.expressions import GRID, leaves
from tkc.artifact.manifest import Entry
from tkc.driver.entries import Scheduled
from tkc.driver.shared_memory import buffers
from tkc.frontend.modules import LIBRARY
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Op
from tkc.ir.remarks import Decision
from tkc.ir.tensor_memory import tensor_columns
from tkc.support.diagnostics import SourceSpan
from tkc.tools.explain import flight, on_chip, wording
from tkc.tools.explain.losses import Loss, Survey
from tkc.tools.explain.misses import Case, Diagnosis
from tkc.tools.explain.overview import describe_schedule, spills
from tkc.tools.explain.report import EntryReport, Fallback, Finding, Miss, VariantReport
from tkc.tools.explain.sources import Sources

# The remarks that are shown even where no fast path is missed, and what each explains.
_NOTES: dict[Decision | None, str] = {
    "sides": "computed transposed",
    "scales": "scaled by the warps",
    "issuer": "issued by the computing warps",
    "parts": "its warps share the depth",
    "depth": "no more stages",
    "role": "left to the computing warps",
    "engine": "not by TMA",
    "copier": "not by TMA",
    "flight": "awaited early",
    "turns": "no turns",
    "overlap": "no overlap of its epilogue",
}


def explain_variant(
    name: str, case: Case, entries: Sequence[tuple[Scheduled, Entry]], sources: Sources
) -> VariantReport:
    fastest, spilled = entries[0][0], entries[0][1].spill_bytes
    file = wording.file_of(case.span)
    here = partial(wording.within, file)
    require = _in_library if Path(case.span.path).parent == LIBRARY else _require
    diagnosis = Diagnosis(case, fastest, spilled, sources)
    best = defaultdict[SourceSpan | None, list[str]](list)  # the forms of each access
    for op, transfer in diagnosis.survey.transfers.items():
        best[op.span].append(transfer.summary)

    def report(
        scheduled: Scheduled, entry: Entry, survey: Survey, miss: Callable[[Loss], Miss]
    ) -> EntryReport:
        findings = list(_findings(survey, miss))
        findings += _notes(survey, findings)
        if entry.spill_bytes:
            fixes = diagnosis.spill_fixes() if scheduled is fastest else ()
            findings += spills(case, scheduled, entry.spill_bytes, fixes)
        schedule = dict.fromkeys(describe_schedule(survey, scheduled.num_warps))
        return EntryReport(
            entry=entry,
            excerpts=sources.excerpts(case.span, (_local(x, case.span) for x in _merged(findings))),
            buffers=buffers(scheduled.kernel),
            schedule=tuple((heading, here(text)) for heading, text in schedule),
            target=case.target,
            file=file,
            tensor_columns=tensor_columns(scheduled.kernel),
        )

    def fallback(earlier: Scheduled, scheduled: Scheduled, entry: Entry) -> Fallback:
        def miss(loss: Loss) -> Miss:
            is_new = diagnosis.survey.degree(loss) < loss.degree
            return Miss(loss.text, loss.causes, (require(fastest, scheduled),) if is_new else ())

        survey = Survey(scheduled.kernel, case.target)
        own = report(scheduled, entry, survey, miss)
        losses = (*_slower_transfers(survey, best), *_scarcer_resources(own, first))
        losses = losses or ("nothing in width, pipelining or occupancy",)
        return Fallback(own, tuple(map(here, losses)), require(earlier, scheduled))

    first = report(*entries[0], diagnosis.survey, diagnosis.miss)
    fallbacks = tuple(fallback(earlier, *later) for (earlier, _), later in pairwise(entries))
    return VariantReport(name, case.variant.description, first, fallbacks)


def _require(faster: Scheduled, slower: Scheduled) -> str:
    conditions = [each for each in faster.guard if each not in slower.guard]
    on_grid = [each for each in conditions if any(str(leaf) in GRID for leaf in leaves(each))]
    others = [each for each in conditions if each not in on_grid]  # `require` cannot see the grid
    steps = [f"add `require({wording.conjunction(others)})`"] if others else []
    steps += [f"launch only with `{wording.conjunction(on_grid)}`"] if on_grid else []
    return f"if every caller can meet it, {' and '.join(steps)}"


def _in_library(faster: Scheduled, slower: Scheduled) -> str:
    """The user cannot add a `require` there."""
    conditions = wording.conjunction(each for each in faster.guard if each not in slower.guard)
    return f"if every caller can meet `{conditions}`, compile with `--fast-only`"


def _local(finding: Finding, kernel: SourceSpan) -> Finding:
    here = partial(wording.within, wording.file_of(finding.span or kernel))
    misses = tuple(
        Miss(here(x.loss), *(tuple(map(here, texts)) for texts in (x.causes, x.fixes, x.tried)))
        for x in finding.misses
    )
    return replace(finding, text=here(finding.text), misses=misses)


def _findings(survey: Survey, miss: Callable[[Loss], Miss]) -> Iterator[Finding]:
    losses = defaultdict[Op, dict[str, Loss]](dict)
    for loss in survey.losses:
        losses[loss.op][loss.text] = loss
    moved = {op: transfer.finding() for op, transfer in survey.transfers.items()}
    loop_spans = {loop.span for loop in survey.loops.values()}
    plain = [op for op in survey.ops if not isinstance(op, transfers.ProxyFence)]
    for before, op, after in zip((None, *plain), plain, (*plain[1:], None), strict=False):
        loop, running = survey.loops.get(op), survey.running[op]
        outside = "once" if op.span else "at the end"
        when = "in each iteration" if loop else outside
        if op.span in loop_spans and not (loop and loop.span == op.span):
            when = "outside this loop"
        if isinstance(after, channels.Release) and after.slot is op:
            continue  # a slot that was filled for no iteration
        if isinstance(op, ops.Barrier):
            reason = on_chip.describe_barrier(op, before, after)
            yield Finding(op.span, "barrier", f"{when}, {reason}")
        elif awaited := flight.describe_wait(op, running):
            yield Finding(op.span, "wait", f"{when}, {awaited}")
        elif finding := moved.get(op) or on_chip.finding(op, survey.target):
            yield replace(finding, misses=tuple(map(miss, losses[op].values())))


def _notes(survey: Survey, findings: Sequence[Finding]) -> list[Finding]:
    told = {cause for each in findings for miss in each.misses for cause in miss.causes}
    return [
        Finding(remark.span, "note", f"{_NOTES[remark.decision]}, because {reason}")
        for remark in survey.kernel.remarks
        if remark.span and remark.decision in _NOTES
        if (reason := wording.reason(remark)) not in told
        if survey.has_matrix_dots or remark.decision == "depth"
    ]


def _merged(findings: list[Finding]) -> Iterator[Finding]:
    """Say once what inlining, unrolling and pipelining repeat. Only barriers are counted."""
    for finding, times in Counter(findings).items():
        counted = times > 1 and finding.topic == "barrier"
        yield replace(finding, text=f"{finding.text} ({times} places)") if counted else finding


def _slower_transfers(survey: Survey, best: Mapping[SourceSpan | None, list[str]]) -> Iterator[str]:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for transfer in survey.transfers.values():
        span = transfer.op.span
        if (forms := best[span]) and transfer.summary not in forms:
            change = f"{transfer.summary} (was {forms[0]})"
            places[change][f"{transfer.topic} on {wording.line(span)}"] = None
    for change, where in places.items():
        yield f"{', '.join(where)}: {change}"


def _scarcer_resources(report: EntryReport, fastest: EntryReport) -> Iterator[str]:
    if (spilled := report.entry.spill_bytes) > fastest.entry.spill_bytes:
        yield f"{wording.size(spilled)} of registers spilled"
    if (now := min(report.occupancy.values())) < (was := min(fastest.occupancy.values())):
        yield f"programs per multiprocessor: {now} (was {was})"
