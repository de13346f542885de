"""A client of GNU Make's jobserver: a pipe that holds a byte for each job that may still start.

A process has one job's worth by being run, and reads a token for each further one. It must write
the same bytes back, or the rest of the build runs on fewer cores.
"""

from __future__ import annotations

import os
import re
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Unavailable(Exception):
    """Make limits the jobs, and shares none with this process."""


class Jobserver:
    def __init__(self, path: str) -> None:
        # Opening it anew gives reads that do not wait, and leaves Make's own as they were.
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._tokens = bytearray()

    def fileno(self) -> int:
        """It is readable when there may be a token."""
        return self._pipe

    def hold(self, wanted: int) -> int:
        """Take or give back tokens, to come as near as it can at once. Tell how many are held."""
        with _uninterrupted():
            if wanted > len(self._tokens):
                with suppress(BlockingIOError):
                    self._tokens += os.read(self._pipe, wanted - len(self._tokens))
            elif spare := self._tokens[wanted:]:
                os.write(self._pipe, spare)
                del self._tokens[wanted:]
        return len(self._tokens)

    def close(self) -> None:
        self.hold(0)
        os.close(self._pipe)


def find_jobserver() -> Jobserver | None:
    """The one that `MAKEFLAGS` names, if any."""
    options = f" {os.environ.get('MAKEFLAGS', '')}".partition(" -- ")[0]  # then come variables
    named = re.findall(r" --jobserver-(?:auth|fds)=((?:\\.|\S)+)", options)
    if not named:
        if "-j1" in options.split():
            raise Unavailable
        return None
    try:
        path = _path(re.sub(r"\\(.)", r"\1", named[-1]))
        if stat.S_ISFIFO(os.stat(path).st_mode):
            return Jobserver(path)
    except (OSError, ValueError, OverflowError):
        pass
    raise Unavailable


def _path(address: str) -> str:
    if address.startswith("fifo:"):
        return address.removeprefix("fifo:")
    # Make closes the pipe for a recipe with no `+`, yet names it. Other files may have its numbers.
    reader, writer = map(int, address.split(","))
    is_inherited = os.get_inheritable(reader) and os.get_inheritable(writer)
    if not (is_inherited and os.path.sameopenfile(reader, writer)):
        raise Unavailable
    return f"/proc/self/fd/{reader}"


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A signal between moving a token and noting that would lose it, or double it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
