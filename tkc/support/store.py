"""A folder of results by key, of a bounded size, which any number of processes may use at once.

It only saves time, so nothing here fails: what is missing, damaged or cannot be written is a miss.
A file gets its name when it is whole, and starts with a hash of its key and contents. The contents
are a pickle, and loading a pickle runs code, so a file that others could have written is ignored.

Each of 16 subfolders has an equal share of the room. So a write need look through only its own for
the files that were used least recently, and there is no index to lock.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import zlib
from contextlib import suppress
from pathlib import Path

from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.files import cache_folder, is_private, write_private

_SIZE_VARIABLE, _DEFAULT_MEGABYTES = "TKC_CACHE_MB", 512
_SHARDS = 16  # one for each first digit of a key
_BLOCK = 4096  # files take up whole ones
_SEAL_BYTES = 32


class Store:
    """A key is a hash, in hexadecimal."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._shard_bytes = folder, most_bytes // _SHARDS

    def get(self, key: str) -> object | None:
        path = self._path(key)
        try:
            with open(path, "rb", opener=_without_waiting) as file:
                data = file.read() if is_private(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        if not data or data[:_SEAL_BYTES] != _seal(key, data[_SEAL_BYTES:]):
            return None
        with suppress(OSError):
            os.utime(path)
        value: object = pickle.loads(zlib.decompress(data[_SEAL_BYTES:]))
        return value

    def put(self, key: str, value: object) -> None:
        path = self._path(key)
        with suppress(OSError, RecursionError):
            packed = zlib.compress(pickle.dumps(value), level=1)
            data = _seal(key, packed) + packed
            if _on_disk(len(data)) <= self._shard_bytes:
                write_private(path, data)
        with suppress(OSError):
            self._trim(path.parent)

    def _path(self, key: str) -> Path:
        return self._folder / key[0] / key[1:]

    def _trim(self, shard: Path) -> None:
        """The draft of a writer that was killed grows old, and goes like any other file."""
        files = []
        for entry in list(os.scandir(shard)):
            with suppress(OSError):  # another process may be trimming too
                status = entry.stat(follow_symlinks=False)
                files.append((status.st_mtime_ns, status.st_size, entry.path))
        room = self._shard_bytes
        for _, size, path in sorted(files, reverse=True):
            room -= _on_disk(size)
            if room < 0:
                with suppress(OSError):
                    os.unlink(path)


def open_store() -> Store | None:
    """The user's, unless it is turned off."""
    megabytes, folder = _megabytes(), cache_folder()
    if megabytes and folder.is_absolute():
        return Store(folder / "builds", megabytes * 1_000_000)
    return None


def _megabytes() -> int:
    text = os.environ.get(_SIZE_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        message = f"`{_SIZE_VARIABLE}` must be a whole number of megabytes, but is `{text}`"
        raise CompileError(Diagnostic(message, help="0 turns the cache off"))
    return int(text)


def _seal(key: str, packed: bytes) -> bytes:
    return hashlib.sha256(key.encode() + packed).digest()


def _on_disk(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # whatever kind of file has taken the name
