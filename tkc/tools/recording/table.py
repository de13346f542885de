"""The report of `tkc import --run`: a row for each distinct launch, and then the reasons."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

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
    reasons = [*dict.fromkeys(row.verdict.reason for row in rows if row.verdict.reason)]
    table = [_HEADINGS]
    for row in rows:
        verdict, calls = row.verdict, str(row.recorded.calls)
        note = f" [{reasons.index(verdict.reason) + 1}]" if verdict.reason else ""
        cells = _shortened(row.kernel), _variant(row, rows), calls, verdict.outcome.value + note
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


def _variant(row: Row, rows: Sequence[Row]) -> str:
    """What tells a launch from the others of its kernel. Alignments do if nothing else can."""
    launch = row.recorded.launch
    family = [x.recorded.launch for x in rows if x.recorded.launch.module == launch.module]
    brief = [_differences(each, family, _unhinted) for each in family]
    ours = brief[family.index(launch)]
    return ours if brief.count(ours) == 1 else _differences(launch, family, _settings)


def _differences(
    launch: Launch, family: Sequence[Launch], settings: Callable[[Launch], dict[str, str]]
) -> str:
    """Of pointers whose types change together, only the first is named."""
    shown: dict[object, str] = {}
    for name, value in settings(launch).items():
        column = tuple(settings(each)[name] for each in family)
        if len(set(column)) > 1:
            shown.setdefault(column if value.startswith("*") else name, f"{name}={value}")
    return " ".join(shown.values())


def _settings(launch: Launch) -> dict[str, str]:
    options = {"num_warps": str(launch.num_warps), "num_stages": str(launch.num_stages)}
    return launch.signature | options


def _unhinted(launch: Launch) -> dict[str, str]:
    return {name: re.sub(r":16?$", "", value) for name, value in _settings(launch).items()}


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
