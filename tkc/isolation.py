"""Call a module's functions in another process, so that the caller survives whatever they do.

LLVM aborts on what it cannot compile, and a GPU fault spoils its whole process. An `Isolated` is a
fresh interpreter that imports one module and then answers pickled calls, one at a time. It starts
in the background, so its imports cost nothing to a caller who has other work to do first. It is
not forked, since the caller may have threads, a GPU context, or an LLVM with other options.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
from typing import Any

from tkc.errors import InternalError

_START = "import sys; sys.path[:] = sys.argv[2:]; import tkc.isolation; tkc.isolation.serve()"
_LAST_WORDS = 5  # lines


class Died(Exception):
    """The process ended during a call. The argument says how."""


class Isolated:
    def __init__(self, module: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115, it lasts until `close`
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, module, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            process_group=0,  # an interrupt at the terminal is for the caller alone
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> Any:
        """What `function` returns or raises. After `Died` or `TimeoutError` it is closed."""
        try:
            try:
                pickle.dump((function, arguments), self._requests)
                self._requests.flush()
                answers = select.poll()
                answers.register(self._replies, select.POLLIN)
                if not answers.poll(timeout and timeout * 1000):
                    raise TimeoutError
                result, error = pickle.load(self._replies)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                raise Died(self._last_words()) from None
        except BaseException:
            self.close()  # or a late answer would be taken for that of the next call
            raise
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in self._requests, self._replies, self._log:
            with contextlib.suppress(BrokenPipeError):
                file.close()

    def _last_words(self) -> str:
        status = self._process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LAST_WORDS:]
        return "\n".join([how_it_ended(status), *lines])


def how_it_ended(status: int) -> str:
    if status >= 0:
        return f"it ended with status {status}"
    return f"it was stopped by signal {-status} ({signal.strsignal(-status)})"


def serve() -> None:
    """The other end. It stops when the caller does, even in the middle of a call."""
    import threading

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the module prints must not mix with the replies
    threading.Thread(target=_exit_with_caller, daemon=True).start()
    module = importlib.import_module(sys.argv[1])
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = pickle.dumps((getattr(module, function)(*arguments), None))
        except Exception as error:
            reply = _pickled_error(error)
        replies.write(reply)
        replies.flush()


def _pickled_error(error: Exception) -> bytes:
    try:
        return pickle.dumps((None, error))
    except (pickle.PicklingError, TypeError, AttributeError):
        return pickle.dumps((None, InternalError(f"{type(error).__name__}: {error}")))


def _exit_with_caller() -> None:
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(0)
