"""Timing at the clock that a long run earns. `race` is the method for short bursts."""

import math
from collections.abc import Mapping

from tkc.tools.recording.timing import Marks, Run, median_seconds, new_marks, race


def sustained_race(
    runs: Mapping[str, Run], rounds: int = 3, seconds: float = 0.6
) -> dict[str, float]:
    """Each run has the GPU for `seconds` at a time, and so earns its own clock.

    Short bursts hide what costs power. Only the second half of a turn is timed, once the clock has
    settled.
    """
    calls = {name: math.ceil(seconds / 2 / burst) for name, burst in race(runs, rounds=1).items()}
    marks: dict[str, list[Marks]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start, end = new_marks()
            for mark in (start, end):
                for _ in range(calls[name]):
                    run()
                mark.record()
            marks[name].append((start, end))
    return {name: median_seconds(marks[name]) / calls[name] for name in runs}
