"""Check each contender of a race, and time those that are right."""

import statistics
from collections.abc import Callable, Mapping

import torch

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Race, Run
from tkc.tools.recording.timing import Marks, head_start, new_marks

TURNS = 9
TURN_MICROSECONDS = 800
CALLS_WITHOUT_GRAPH = 3


def check(bench: Bench, race: Race, run: Run) -> None:
    """Twice, since the second call finds whatever the first has left."""
    for _ in range(2):
        bench.spoil_outputs()
        error = race.error(run(0))
        if not error <= race.tolerance:
            raise ValueError(f"WRONG: the error is {error:.3g}, and may be {race.tolerance:g}")


def time_runs(runs: Mapping[str, Run], copies: int, in_graph: bool) -> dict[str, float]:
    """The median microseconds of a call. The runs take turns, so that drift hits all alike."""
    calls = CALLS_WITHOUT_GRAPH
    if in_graph:
        quickest = min(_microseconds(_turn(_repeated(run, 2), True)) / 2 for run in runs.values())
        calls = max(2, copies * max(1, round(TURN_MICROSECONDS / quickest / copies)))
    prepare = _captured if in_graph else _repeated
    turns = {name: prepare(run, calls) for name, run in runs.items()}
    marks: dict[str, list[Marks]] = {name: [] for name in runs}
    names = list(runs)
    for turn in range(TURNS):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            marks[name].append(_turn(turns[name], wait_for_host=not in_graph))
    return {
        name: statistics.median(map(_microseconds, each[1:])) / calls
        for name, each in marks.items()
    }


def copy_bandwidth() -> float:
    """The bytes that a copy of 1 GiB reads and writes in a microsecond, by the quicker way."""
    source = torch.zeros(1 << 28, device="cuda")
    target = torch.empty_like(source)
    runs = {
        "driver": lambda _: target.copy_(source),
        "kernel": lambda _: torch.add(source, 1.0, out=target),
    }
    # In a graph the driver's copy is a fifth slower.
    return 2 * source.nbytes / min(time_runs(runs, 1, in_graph=False).values())


def _repeated(run: Run, calls: int) -> Callable[[], None]:
    def repeat() -> None:
        for call in range(calls):
            run(call)

    return repeat


def _captured(run: Run, calls: int) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        _repeated(run, calls)()
    finally:
        graph.capture_end()
    return graph.replay


def _turn(work: Callable[[], None], wait_for_host: bool) -> Marks:
    start, end = new_marks()
    if wait_for_host:
        head_start()
    start.record()
    work()
    end.record()
    return start, end


def _microseconds(marks: Marks) -> float:
    start, end = marks
    end.synchronize()
    return start.elapsed_time(end) * 1e3
