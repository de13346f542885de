"""Run jobs on this machine's cores, or on as many as Make's jobserver spares.

`ProcessPoolExecutor` starts all its workers at once, and takes as long to import as a small kernel
takes to compile. Here a worker starts only when there are a job and a core for it, and a job that
would run alone runs in the caller. There is no thread: jobs are handed out while the caller waits
for a result. So tokens are in one place, and are given back however a worker ends.

A worker is an `Isolated`, so it never runs the caller's script again.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from tkc.support.errors import InternalError
from tkc.support.isolation import Died, Isolated

if TYPE_CHECKING:
    from tkc.driver.jobserver import Jobserver

_Result = TypeVar("_Result")

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Task(Generic[_Result]):
    def __init__(self, pool: Pool, function: Callable[..., _Result], *arguments: object) -> None:
        self._pool, self.function, self.arguments = pool, function, arguments
        self._outcome: _Result | Exception
        self._is_done = False

    def run_here(self) -> None:
        try:
            self._outcome = self.function(*self.arguments)
        except Exception as error:
            self._outcome = error
        self._is_done = True

    def take_from(self, worker: Isolated) -> None:
        try:
            self._outcome = worker.receive()
        except RecursionError:  # a worker has less of the stack left, and must pickle its result
            self.run_here()
        except Died as death:
            message = f"a worker process died, and may have run out of memory: {death}"
            self._outcome = InternalError(message)
        except Exception as error:
            self._outcome = error
        self._is_done = True

    def result(self) -> _Result:
        while not self._is_done:
            self._pool.advance()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def cancel(self) -> None:
        with suppress(ValueError):  # it has started
            self._pool.waiting.remove(self)


class Pool:
    """At most `size` jobs run at once. If it is `None`, the machine and Make decide."""

    def __init__(self, size: int | None) -> None:
        self.waiting = deque[Task[Any]]()
        self._size, self.is_automatic = size, size is None
        self._jobserver: Jobserver | None = None
        self._running: dict[Isolated, Task[Any]] = {}
        self._idle: list[Isolated] = []
        self._cleanup = ExitStack()

    def submit(self, function: Callable[..., _Result], /, *arguments: object) -> Task[_Result]:
        self.waiting.append(task := Task(self, function, *arguments))
        return task

    def advance(self) -> None:
        """Start what can start, and wait until a job ends or Make may have another token."""
        wanted = len(self._running) + len(self.waiting)
        if wanted > 1:
            self._size = self._size or self._find_size()
        wanted = min(wanted, self._size or 1)
        allowed = self._claim(wanted)
        while allowed > 1 and self.waiting and len(self._running) < allowed:
            if not self._hand_out():
                wanted = allowed = self._size = self._claim(len(self._running))
        if self._running:
            self._collect(wants_token=allowed < wanted)
        elif self.waiting:
            self.waiting.popleft().run_here()

    def close(self) -> None:
        with self._cleanup:
            for worker in self._running:
                worker.terminate()
            for worker in *self._running, *self._idle:
                worker.close()

    def _find_size(self) -> int:
        from tkc.driver.jobserver import Unavailable, find_jobserver

        try:
            self._jobserver = find_jobserver()
        except Unavailable:
            return 1
        if self._jobserver:
            unwind_on_signals(self._cleanup)  # or they would end it with tokens in hand
            self._cleanup.callback(self._jobserver.close)
        return usable_cores()

    def _claim(self, wanted: int) -> int:
        """How many of that many jobs may run. The first needs no token."""
        further = max(wanted - 1, 0)
        return 1 + (self._jobserver.hold(further) if self._jobserver else further)

    def _hand_out(self) -> bool:
        """It fails if the system allows no more processes or open files."""
        try:
            worker = self._idle.pop() if self._idle else Isolated(__name__, may_fork=True)
        except OSError:
            return False
        self._running[worker] = task = self.waiting.popleft()
        try:
            worker.send("work", task.function, *task.arguments)
        except RecursionError:  # it is nested too deeply to pickle
            del self._running[worker]
            task.run_here()
        return True

    def _collect(self, wants_token: bool) -> None:
        events = select.poll()
        for worker in self._running:
            events.register(worker, select.POLLIN)
        if wants_token and self._jobserver:
            events.register(self._jobserver, select.POLLIN)
        ready = dict(events.poll())
        if done := next((each for each in self._running if each.fileno() in ready), None):
            self._running[done].take_from(done)
            del self._running[done]
            if done.alive:
                self._idle.append(done)
            self._claim(len(self._running) + 1)  # the caller goes on in its place


def usable_cores() -> int:
    """A container may see all its host's cores, and have the time and memory of only a few."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def work(function: Callable[..., _Result], *arguments: object) -> _Result:
    """In a worker. If it is told to stop, it ends its assembler and deletes its files first."""
    signal.signal(signal.SIGTERM, _unwind)
    return function(*arguments)


def unwind_on_signals(until: ExitStack) -> None:
    """Have the signals that would end the process at once raise `SystemExit` instead."""
    for number in signal.SIGTERM, signal.SIGHUP:
        is_fatal = signal.getsignal(number) == signal.SIG_DFL
        if is_fatal and threading.current_thread() is threading.main_thread():
            until.callback(signal.signal, number, signal.signal(number, _unwind))


def _unwind(number: int, _: object) -> NoReturn:
    sys.exit(128 + number)
