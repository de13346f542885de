"""Run pytest so that a test which hangs, crashes or spoils the GPU's context costs only itself.

Each file runs in a process of its own. The first failure ends that process, and a new one takes
up the file's other tests.
"""

import itertools
import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

_PROCESSES = multiprocessing.get_context("spawn")
_LINES = 25  # of a traceback


class Result(NamedTuple):
    test: str
    outcome: str  # passed, skipped, failed, hung, crashed or not reached
    detail: str = ""

    @property
    def is_failure(self):
        return self.outcome in ("failed", "hung", "crashed")


class _Messenger:
    """A plugin that sends the names of the tests, and then the result of each."""

    def __init__(self, pipe, chosen):
        self._pipe, self._chosen, self._outcome = pipe, chosen, ("passed",)

    def pytest_collectreport(self, report):
        if report.failed:
            self._pipe.send(Result(report.nodeid, "failed", _tail(report)))

    def pytest_collection_modifyitems(self, items):
        if self._chosen:
            items[:] = [item for item in items if item.nodeid in self._chosen]

    def pytest_collection_finish(self, session):
        if not self._chosen:
            self._pipe.send([(str(item.path), item.nodeid) for item in session.items])

    def pytest_runtest_logreport(self, report):
        if not report.passed:
            self._outcome = report.outcome, _tail(report)
        if report.when == "teardown":
            self._pipe.send(Result(report.nodeid, *self._outcome))
            self._outcome = ("passed",)


def _tail(report):
    return "\n".join(report.longreprtext.splitlines()[-_LINES:])


def _serve(pipe, arguments, chosen):
    import pytest

    os.setpgid(0, 0)
    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    options = ["--tb=short", "-p", "no:cacheprovider"]
    pytest.main([*arguments, *options], plugins=[_Messenger(pipe, chosen)])


def _messages(arguments, chosen, patience):
    """What one run of pytest sends. It ends with "hung" or "crashed" when no more comes."""
    ours, theirs = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_serve, args=(theirs, arguments, chosen))
    process.start()
    theirs.close()
    try:
        while ours.poll(patience()):
            yield ours.recv()
        yield "hung"
    except EOFError:
        yield "crashed"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join(10)  # a driver may hold on to it


def run_tests(folder, flags, jobs, seconds, timeout):
    """The result of each test. All of them get `seconds`, and any one `timeout`."""
    deadline = time.monotonic() + seconds

    def patience():
        return max(0, min(timeout, deadline - time.monotonic()))

    def run_file(path, names):
        results = {}
        while (left := [name for name in names if name not in results]) and patience():
            with closing(_messages([path, *flags], set(left), patience)) as messages:
                for message in messages:
                    running = next(name for name in left if name not in results)
                    if isinstance(message, Result):
                        results[running] = message._replace(test=running)
                    elif patience():
                        results[running] = Result(running, message)
                    if running not in results or results[running].is_failure or running == left[-1]:
                        break
        return [results.get(name, Result(name, "not reached")) for name in names]

    results = []
    with closing(_messages([str(folder), *flags, "--collect-only"], None, patience)) as messages:
        while isinstance(message := next(messages), Result):
            results.append(message)
    if isinstance(message, str):
        return [*results, Result("collecting the tests", message)]
    files = itertools.groupby(message, key=lambda test: test[0])
    with ThreadPoolExecutor(jobs) as threads:
        runs = [threads.submit(run_file, path, [name for _, name in own]) for path, own in files]
    return results + [result for run in runs for result in run.result()]
