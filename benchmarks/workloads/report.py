"""A line for each workload, and a summary of the goals."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.workloads.workload import Goal, Workload


@dataclass
class Result:
    """Times are microseconds."""

    title: str
    times: dict[str, float] = field(default_factory=dict)  # of the runs that were right
    peer: str | None = None  # the quickest
    copy: float | None = None  # the time of the traffic at copy bandwidth
    failures: dict[str, str] = field(default_factory=dict)

    def ratio(self, contender: str, against: str) -> float | None:
        paces = self.times | {"peer": self.times.get(self.peer or ""), "copy": self.copy}
        pace, time = paces.get(against), self.times.get(contender)
        return pace / time if pace and time else None

    def meets(self, goal: Goal) -> bool:
        return (self.ratio(goal.contender, goal.against) or 0) >= goal.ratio


def line(result: Result) -> str:
    """Each run's time, the quickest peer's over it, and its share of copy bandwidth."""
    cells = []
    for name, time in result.times.items():
        cell = f"{name} {time:.1f}"
        if name != result.peer and (ratio := result.ratio(name, "peer")):
            cell += f" [{ratio:.3f}]"
        if share := result.ratio(name, "copy"):
            cell += f" {share:.0%}"
        cells.append(cell)
    cells += (f"{name} FAILED: {why}" for name, why in result.failures.items())
    return f"{result.title}: {' | '.join(cells) or 'right'}"


def summary(workloads: Sequence[Workload], results: Sequence[Result]) -> Iterator[str]:
    pairs = list(zip(workloads, results, strict=True))
    for group in dict.fromkeys(workload.group for workload in workloads if workload.group):
        found = (x.ratio("library", "peer") for each, x in pairs if each.group == group)
        if ratios := [ratio for ratio in found if ratio]:
            mean = statistics.geometric_mean(ratios)
            span = f"from {min(ratios):.3f} to {max(ratios):.3f}"
            yield f"{group}: {len(ratios)} workloads, {span}, geometric mean {mean:.3f}"
    goals = [(goal, result) for workload, result in pairs for goal in workload.goals]
    missed = [(goal, result) for goal, result in goals if not result.meets(goal)]
    yield f"{len(goals) - len(missed)} of {len(goals)} goals are met"
    for goal, result in missed:
        ratio = result.ratio(goal.contender, goal.against) or 0
        reached = f"{goal.contender} is at {ratio:.3f} of {goal.against}"
        yield f"  {result.title}: {reached}, not {goal.ratio}"
