"""Where jobs run: here, in a pool of processes, or on a Dask cluster.

A cluster is a `concurrent.futures` executor, and any other will do as well. Nothing here imports
that module until it is asked for, since that takes as long as compiling a small kernel.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tkc.driver.backend import Toolchain
from tkc.driver.pool import Pool, Task
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError, InternalError
from tkc.version import VERSION

if TYPE_CHECKING:
    from concurrent import futures

Executor: TypeAlias = "futures.Executor | Pool"

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_QUIET_SECONDS = 0.5  # work that ends sooner shows no bar
_BAR_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"
_CONNECT_SECONDS = 10
_NO_TOOLS = Toolchain((), None)


def run_jobs(
    function: Callable[[_Job], _Result],
    jobs: Sequence[_Job],
    executor: Executor | None,
    label: str,
    tools: Toolchain = _NO_TOOLS,
) -> Iterator[_Result]:
    """The result of each job, in order. So the failure that is raised is always the first one.

    A worker must have the same `tools` as this machine, even an assembler that the user chose.
    """
    if isinstance(executor, Pool):
        # They join the queue now, and may run while the caller waits for others.
        tasks = deque(executor.submit(function, job) for job in jobs)
        return _with_progress(_in_order(tasks), len(jobs), label)
    if executor is None or len(jobs) < 2:
        return _with_progress(map(function, jobs), len(jobs), label)
    return _with_progress(_hand_out(function, jobs, executor, tools), len(jobs), label)


def _hand_out(
    function: Callable[[_Job], _Result],
    jobs: Sequence[_Job],
    executor: futures.Executor,
    tools: Toolchain,
) -> Iterator[_Result]:
    from concurrent.futures import BrokenExecutor

    versions = tool_versions(tools)
    try:
        yield from _in_order(
            deque(executor.submit(_run_with, versions, tools, function, job) for job in jobs)
        )
    except BrokenExecutor:
        raise InternalError("a worker process died; it may have run out of memory") from None


def _in_order(pending: deque[Task[_Result]] | deque[futures.Future[_Result]]) -> Iterator[_Result]:
    try:
        while pending:
            yield pending.popleft().result()
    finally:
        for each in pending:
            each.cancel()


def tool_versions(tools: Toolchain) -> str:
    """The versions of all that decides the bytes."""
    import llvmlite

    versions = f"tkc {VERSION}", f"llvmlite {llvmlite.__version__}", *tools.versions()
    return ", ".join(filter(None, versions))


def _run_with(
    versions: str, tools: Toolchain, function: Callable[[_Job], _Result], job: _Job
) -> _Result:
    if (own := tool_versions(tools)) != versions:
        message = f"a worker has {own}, but this machine has {versions}"
        raise CompileError(Diagnostic(message, help="install the same versions everywhere"))
    return function(job)


def _with_progress(results: Iterable[_Result], total: int, label: str) -> Iterator[_Result]:
    if total < 2 or not (sys.stderr and sys.stderr.isatty()):
        yield from results
        return
    start, shown = time.monotonic(), False
    try:
        for done, result in enumerate(results, 1):
            if shown := time.monotonic() - start > _QUIET_SECONDS:
                bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
                # The cursor goes back, so that whatever is printed next takes the bar's place.
                print(f"{_CLEAR_LINE}{label} [{bar}] {done}/{total}", end="\r", file=sys.stderr)
            yield result
    finally:
        if shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def open_executor(jobs: int | None, scheduler: str | None = None) -> Iterator[Executor | None]:
    """The cluster at the address `scheduler`, or else a pool of `jobs`. One job needs none."""
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise CompileError(Diagnostic(f"`jobs` must be a positive integer, but is `{jobs!r}`"))
    if scheduler is None and jobs == 1:
        yield None
        return
    with contextlib.closing(Pool(jobs)) if scheduler is None else _cluster(scheduler) as executor:
        yield executor


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[futures.Executor]:
    try:
        import distributed
    except ImportError:
        advice = "install it with `pip install distributed`"
        raise CompileError(Diagnostic("`--scheduler` needs Dask", help=advice)) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"cannot reach a Dask scheduler at `{address}`: {error}"
        raise CompileError(Diagnostic(message)) from None
    with client:
        if not client.nthreads():
            print(f"waiting for a worker to join `{address}`", file=sys.stderr)
        # Dask runs a job again if its worker is lost. `pure` would have it hash each job first.
        yield client.get_executor(pure=False)
