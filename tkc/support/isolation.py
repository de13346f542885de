"""Call a module's functions in another process, so that the caller survives whatever they do.

LLVM aborts on what it cannot compile, and a GPU fault spoils its whole process. An `Isolated` is a
process that imports one module and then answers pickled calls, one at a time. It starts in the
background, so a caller who has other work to do first does not wait for its imports.

It is a new interpreter, unless the caller allows a fork and has no other thread, whose locks a
fork would copy. A fork saves a fifth of the time of a small compile.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

from tkc.support.errors import InternalError

_START = "import sys; _, m, *sys.path = sys.argv; from tkc.support.isolation import serve; serve(m)"
_LAST_WORDS = 5  # lines
_GRACE_MILLISECONDS = 500


class Died(Exception):
    """The process ended during a call. The argument says how."""


class Isolated:
    def __init__(self, module: str, *, may_fork: bool = False) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115, it lasts until `close`
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        start = _fork if may_fork and _is_only_thread() else _spawn
        try:
            self._pid = start(module, (their_input, their_output, self._log.fileno()))
        finally:
            os.close(their_input)
            os.close(their_output)
        self._status: int | None = None

    @property
    def alive(self) -> bool:
        return self._wait(os.WNOHANG) is None

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> Any:
        """What `function` returns or raises. After `Died` or `TimeoutError` it is closed."""
        self.send(function, *arguments)
        return self.receive(timeout)

    def send(self, function: str, *arguments: object) -> None:
        """The first half of `call`, for a caller who has several processes to wait for."""
        try:
            with contextlib.suppress(BrokenPipeError):  # `receive` tells how it ended
                pickle.dump((function, arguments), self._requests)
                self._requests.flush()
        except BaseException:
            self.close()  # it has half a request
            raise

    def fileno(self) -> int:
        """It is readable once `receive` need not wait."""
        return self._replies.fileno()

    def receive(self, timeout: float | None = None) -> Any:
        try:
            try:
                answers = select.poll()
                answers.register(self._replies, select.POLLIN)
                if not answers.poll(timeout and timeout * 1000):
                    raise TimeoutError
                result, error = pickle.load(self._replies)
            except (EOFError, pickle.UnpicklingError):
                raise Died(self._last_words()) from None
        except BaseException:
            self.close()  # or a late answer would be taken for that of the next call
            raise
        if error is not None:
            raise error
        return result

    def interrupt(self) -> None:
        """From another thread: have the call in progress raise `Died`."""
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def terminate(self) -> None:
        """Ask it to end, and give it a moment to tidy up."""
        if self.alive:
            os.kill(self._pid, signal.SIGTERM)
            hang_up = select.poll()
            hang_up.register(self._replies, select.POLLHUP)
            hang_up.poll(_GRACE_MILLISECONDS)

    def close(self) -> None:
        if self.alive:
            os.kill(self._pid, signal.SIGKILL)
            self._wait()
        for file in self._requests, self._replies, self._log:
            with contextlib.suppress(BrokenPipeError):
                file.close()

    def _wait(self, flags: int = 0) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, flags)
            except ChildProcessError:  # it has ended, in a program that reaps all its children
                pid, status = self._pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def _last_words(self) -> str:
        status = self._wait() or 0
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LAST_WORDS:]
        return "\n".join([how_it_ended(status), *lines])


def how_it_ended(status: int) -> str:
    if status >= 0:
        return f"it ended with status {status}"
    return f"it was stopped by signal {-status} ({signal.strsignal(-status)})"


def _is_only_thread() -> bool:
    try:
        return len(os.listdir("/proc/self/task")) == 1  # `threading` does not know of C's threads
    except OSError:
        return False


# Either way it gets a process group of its own: an interrupt at the terminal is for the caller.


def _spawn(module: str, streams: Sequence[int]) -> int:
    command = [sys.executable, "-c", _START, module, *map(str, sys.path)]
    moves = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    return os.posix_spawn(sys.executable, command, os.environ, file_actions=moves, setpgroup=0)


def _fork(module: str, streams: Sequence[int]) -> int:
    if pid := os.fork():
        return pid
    try:
        gc.freeze()  # the caller's garbage is not ours to finalise
        os.setpgid(0, 0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for name in os.listdir("/proc/self/fd"):
            if int(name) >= len(streams):
                os.closerange(int(name), int(name) + 1)  # or the caller's pipes would never end
        serve(module)
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}".encode())
    finally:
        os._exit(1)


def serve(name: str) -> None:
    """The other end. It stops when the caller does, even in the middle of a call."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the module prints must not mix with the replies
    threading.Thread(target=_exit_with_caller, daemon=True).start()
    module = importlib.import_module(name)
    while True:
        function, arguments = pickle.load(requests)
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
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)
