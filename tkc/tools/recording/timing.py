"""Time some runs against each other on the GPU, in median seconds for each call."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Mapping

import torch

Run = Callable[[], object]
Marks = tuple[torch.cuda.Event, torch.cuda.Event]

HEAD_START_CYCLES = 6_000_000
_CYCLES_PER_HOST_SECOND = 8e9  # four times a GPU's clock


def new_marks() -> Marks:
    return torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)


def median_seconds(marks: list[Marks]) -> float:
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in marks)) / 1e3


def rest() -> None:
    """Let each contender start from the same power state."""
    time.sleep(0.02)


def head_start(cycles: int = HEAD_START_CYCLES) -> None:
    """Have the GPU spin while the host queues a turn, so that a slow launcher is not timed."""
    torch.cuda._sleep(cycles)


def cycles_to_queue(runs: Iterable[Run], calls: int) -> int:
    """A head start that is enough even on a busy host, for a launch with hundreds of arguments."""
    seconds = max(timeit.timeit(run, number=calls) for run in runs)
    return max(HEAD_START_CYCLES, round(seconds * _CYCLES_PER_HOST_SECOND))


def race(
    runs: Mapping[str, Run], rounds: int = 5, calls: int = 10, before_turn: Run = rest
) -> dict[str, float]:
    """The runs take turns, on a cold L2, so that clock drift hits all alike."""
    scrub = torch.zeros(256 << 20, dtype=torch.int8, device="cuda")
    marks: dict[str, list[Marks]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            torch.cuda.synchronize()
            before_turn()
            for _ in range(calls):
                start, end = new_marks()
                scrub.zero_()
                start.record()
                run()
                end.record()
                marks[name].append((start, end))
    return {name: median_seconds(marks[name]) for name in runs}
