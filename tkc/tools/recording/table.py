"""The report of `tkc import --run`: a row for each distinct launch, and then the reasons."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from tkc.support.records import record
from tkc.support.tables import aligned
from tkc.tools.recording.records import Launch, Outcome, Recorded, Verdict

_HEADINGS = ["kernel", "variant", "calls", "result", "Triton µs", "tkc µs", "speed"]
_NAME_WIDTH = 56  # TorchInductor's may have hundreds of characters, and end in their number


@record
class Row:
    kernel: str
    recorded: Recorded
    verdict: Verdict


def report(rows: Sequence[Row]) -> Iterator[str]:
    """The rows of one kernel must stand together."""
    reasons = [*dict.fromkeys(row.verdict.reason for row in rows if row.verdict.reason)]
    table = [_HEADINGS]
    variants = _variants([row.recorded.launch for row in rows])
    for row, variant in zip(rows, variants, strict=True):
        verdict, calls = row.verdict, str(row.recorded.calls)
        note = f" [{reasons.index(verdict.reason) + 1}]" if verdict.reason else ""
        cells = _shortened(row.kernel), variant, calls, verdict.outcome.value + note
        table.append([*cells, *_times(verdict.seconds)])
    if timed := [(row.recorded.calls, row.verdict.seconds) for row in rows if row.verdict.seconds]:
        theirs, ours = (sum(count * seconds[side] for count, seconds in timed) for side in (0, 1))
        total = str(sum(count for count, _ in timed))
        table.append(["all calls of those timed", "", total, "", *_times((theirs, ours))])
    used = [n for n in range(len(_HEADINGS)) if any(cells[n] for cells in table[1:])]
    yield from aligned([[cells[n] for n in used] for cells in table])
    yield ""
    yield from (f"[{number}] {reason}" for number, reason in enumerate(reasons, 1))
    yield _summary(rows)


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 15]}...{name[-12:]}"


def _variants(launches: Sequence[Launch]) -> Iterator[str]:
    """What tells each launch from the others of its kernel. Alignments do if nothing else can."""
    for _, group in groupby(launches, lambda launch: launch.module):
        family = list(map(_settings, group))
        brief = _differences(list(map(_unhinted, family)))
        for short, full in zip(brief, _differences(family), strict=True):
            yield short if brief.count(short) == 1 else full


def _differences(family: Sequence[dict[str, str]]) -> list[str]:
    """Of pointers whose types change together, only the first is named."""
    shown: dict[object, str] = {}
    for name, value in family[0].items():
        column = tuple(each[name] for each in family)
        if len(set(column)) > 1:
            shown.setdefault(column if value.startswith("*") else name, name)
    return [" ".join(f"{name}={each[name]}" for name in shown.values()) for each in family]


def _settings(launch: Launch) -> dict[str, str]:
    options = {"num_warps": str(launch.num_warps), "num_stages": str(launch.num_stages)}
    return launch.signature | options


def _unhinted(settings: dict[str, str]) -> dict[str, str]:
    return {name: re.sub(r":16?$", "", value) for name, value in settings.items()}


def _times(seconds: tuple[float, float] | None) -> list[str]:
    if seconds is None:
        return ["", "", ""]
    theirs, ours = seconds
    return [f"{theirs * 1e6:.1f}", f"{ours * 1e6:.1f}", f"{theirs / ours:.2f}x"]


def _summary(rows: Sequence[Row]) -> str:
    counts = Counter(row.verdict.outcome for row in rows)
    tally = ", ".join(f"{each.value}: {counts[each]}" for each in Outcome if counts[each])
    compared = [x for x in rows if x.verdict.outcome in (Outcome.SAME, Outcome.DIFFERS)]
    if not compared:
        how = "Nothing could be compared with Triton."
    elif all(row.recorded.launch.is_interpreted for row in compared):
        how = "They were compared on the interpreters of Triton and tkc, so nothing was timed."
    else:
        how = "They were compared on the GPU."
    return f"Distinct launches: {len(rows)}; {tally}. {how}"
