"""LLVM in a process of its own, because it ends the process that it fails in.

An *emitter* is a back end's module that calls LLVM. Its process is kept for the next call, and
there is one for each thread that is compiling at a time.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections import defaultdict
from typing import Any

from tkc.support.errors import InternalError
from tkc.support.isolation import Died, Isolated

# By starter and emitter: a forked worker must not talk to its parent's processes.
_idle: defaultdict[tuple[int, str], list[Isolated]] = defaultdict(list)


def start_llvm(emitter: str) -> None:
    """Have LLVM load in the background, unless it is ready."""
    _idle[os.getpid(), emitter].append(_take(emitter))


def run_llvm(emitter: str, function: str, *arguments: object, reuse: bool = True) -> Any:
    process = _take(emitter)
    try:
        return process.call(function, *arguments)
    except Died as death:
        raise InternalError(f"LLVM died: {death}") from None
    finally:
        if not reuse:
            process.close()
        elif process.alive:
            _idle[os.getpid(), emitter].append(process)


def _take(emitter: str) -> Isolated:
    try:
        while not (process := _idle[os.getpid(), emitter].pop()).alive:
            process.close()
    except IndexError:
        # An LLVM that the caller has loaded may have been given other options.
        return Isolated(emitter, may_fork="llvmlite.binding" not in sys.modules)
    return process


@atexit.register
def _stop() -> None:
    for (starter, _), processes in _idle.items():
        while processes and starter == os.getpid():
            processes.pop().close()
