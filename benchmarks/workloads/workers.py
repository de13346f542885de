"""Run workloads in a process that is replaced when a contender faults or hangs."""

import fcntl
import gc
import multiprocessing
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from benchmarks.builds import Artifact, Build
from benchmarks.workloads.bench import Bench
from benchmarks.workloads.racing import check, copy_bandwidth, time_runs
from benchmarks.workloads.report import Result
from benchmarks.workloads.workload import Workload

CONTENDER_SECONDS = 6
OTHER_SECONDS = 60  # a peer may compile itself on its first call
PREPARING, TIMING = "its set-up", "the timing"


@dataclass(frozen=True)
class Course:
    artifacts: Mapping[Build, Artifact]
    dry: bool
    lock: Path  # whoever times holds it alone


def run_workloads(workloads: Sequence[Workload], course: Course) -> Iterator[Result]:
    context = multiprocessing.get_context("fork")  # the parent never touches the GPU
    left, lost, step = list(workloads), {}, PREPARING
    while left:
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(
            target=_Worker(course, theirs).work, args=(left, lost), daemon=True
        )
        worker.start()
        theirs.close()
        for message in _messages(ours):
            if isinstance(message, Result):
                left, lost, step = left[1:], {}, PREPARING
                yield message
            else:
                step = message
        worker.join()
        if left:
            lost[step] = "it hangs" if worker.exitcode == -signal.SIGALRM else "it faults"
            if step in (PREPARING, TIMING):
                yield Result(left[0].title, failures=lost)
                left, lost = left[1:], {}
            step = PREPARING


def _messages(pipe: Connection) -> Iterator[Result | str]:
    try:
        while True:
            yield pipe.recv()
    except EOFError:
        return


class _Worker:
    """It sends the name of each step that it begins, and each workload's result."""

    def __init__(self, course: Course, pipe: Connection) -> None:
        self.course, self.pipe = course, pipe
        self.bandwidth = cache(copy_bandwidth)

    def work(self, workloads: Sequence[Workload], lost: Mapping[str, str]) -> None:
        torch.set_num_threads(1)
        gc.disable()  # a collection must not free a graph during a capture
        if not self.course.dry:
            torch.cuda.set_stream(torch.cuda.Stream())
        for workload in workloads:
            self.pipe.send(self._race(workload, Result(workload.title, failures=dict(lost))))
            lost = {}
            gc.collect(0)

    def _race(self, workload: Workload, result: Result) -> Result:
        bench = Bench(workload.builds, self.course.artifacts, self.course.dry)
        torch.manual_seed(0)
        with self._holding(fcntl.LOCK_SH):
            self._begin(PREPARING, OTHER_SECONDS)
            race = workload.prepare(bench)
            others = {} if bench.dry else {**race.peers, **race.yardsticks}
            runs = {**others, **race.contenders}
            for name, run in runs.items():
                if name in result.failures:
                    continue
                self._begin(name, OTHER_SECONDS if name in others else CONTENDER_SECONDS)
                try:
                    if name in race.yardsticks:
                        run(0)
                    else:
                        check(bench, race, run)
                except Exception as error:
                    result.failures[name] = " ".join(str(error).split())[:300]
                if not bench.dry:
                    torch.cuda.synchronize()  # after a fault this ends the worker
        right = {name: run for name, run in runs.items() if name not in result.failures}
        if bench.dry or not right:
            return result
        with self._holding(fcntl.LOCK_EX):
            self._begin(TIMING, OTHER_SECONDS)
            result.times = time_runs(right, bench.copies, race.in_graph)
            result.copy = race.traffic / self.bandwidth() if race.traffic else None
        peers = [name for name in race.peers if name in right]
        result.peer = min(peers, key=result.times.__getitem__, default=None)
        return result

    def _begin(self, step: str, seconds: int) -> None:
        self.pipe.send(step)
        signal.alarm(0 if self.course.dry else seconds)

    @contextmanager
    def _holding(self, kind: int) -> Iterator[None]:
        with self.course.lock.open("a") as lock:
            fcntl.flock(lock, kind)
            yield
            signal.alarm(0)
