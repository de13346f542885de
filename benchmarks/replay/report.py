"""The CSV file, with a row for each launch, and the summary, with a row for each library."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from benchmarks.replay.records import FREE, SAME, Outcome, Resources, Result

SLOW = 0.9
_TITLES = {SAME: "At Triton's warps and stages", FREE: "With warps and stages left to tkc"}


def write_csv(results: Sequence[Result], path: Path) -> None:
    rows = [_row(result) for result in results]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def summary(results: Sequence[Result]) -> Iterator[str]:
    """Lines of Markdown."""
    libraries = defaultdict(list)
    for result in results:
        libraries[result.launch.library].append(result)
    for build, title in _TITLES.items():
        yield f"\n{title}:\n"
        yield f"| Library | Launches | Agree | Geometric mean | Least | Under {SLOW}x |"
        yield "| --- " * 6 + "|"
        for library, group in {**libraries, "all": results}.items():
            yield f"| {library} | {len(group)} | {_figures(group, build)} |"
        yield ""
        for result in sorted(results, key=lambda result: result.speed(build) or 0):
            if failure := result.builds[build].failure:
                yield f"- {result.launch.label}: {_first_line(failure)}"
            elif (speed := result.speed(build)) < SLOW:
                yield f"- {result.launch.label}: {speed:.2f}x"


def _figures(results: Sequence[Result], build: str) -> str:
    speeds = [speed for result in results if (speed := result.speed(build))]
    if not speeds:
        return "0 | | |"
    mean, slow = statistics.geometric_mean(speeds), sum(speed < SLOW for speed in speeds)
    return f"{len(speeds)} | {mean:.3f}x | {min(speeds):.2f}x | {slow}"


def _row(result: Result) -> dict[str, object]:
    launch = result.launch
    row = {"library": launch.library, "kernel": launch.kernel, "id": launch.digest}
    row |= _columns("triton", result.triton)
    for build in _TITLES:
        outcome, speed = result.builds[build], result.speed(build)
        row |= _columns(build, outcome)
        row[f"{build}_speed"] = speed and round(speed, 3)
        row[f"{build}_error"] = outcome.error and f"{outcome.error:.2g}"
        row[f"{build}_failure"] = outcome.failure and _first_line(outcome.failure)
    return row


def _columns(contender: str, outcome: Outcome) -> dict[str, object]:
    figures = {"us": outcome.seconds and round(outcome.seconds * 1e6, 1)}
    figures |= dict.fromkeys(field.name for field in fields(Resources))
    if outcome.resources:
        figures |= asdict(outcome.resources)
    return {f"{contender}_{name}": figure for name, figure in figures.items()}


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
