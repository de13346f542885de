"""Run the `tkc` command, and count its time with that of every process that it starts."""

import ctypes
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Timed:
    problem: str  # empty if it succeeded
    seconds: float
    cpu_seconds: float


def run_tkc(*arguments: object, **options: Any) -> Timed:
    """One at a time in each process. The options are those of `subprocess.run`."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a worker's LLVM process outlives it
    began, spent = time.monotonic(), _cpu_seconds()
    command = [sys.executable, "-m", "tkc", *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, **options)
        errors = (line for line in done.stderr.splitlines() if "error" in line.lower())
        problem = next(errors, f"status {done.returncode}") if done.returncode else ""
    except subprocess.TimeoutExpired:
        problem = "too slow"
    seconds = time.monotonic() - began
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return Timed(problem, seconds, _cpu_seconds() - spent)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
