"""Write files whole or not at all, and never over one that tkc did not make.

Every file that tkc leaves behind is written here. The caller says how to recognize an earlier
output by its contents, and which files the command reads:

    check_output(path, is_page, inputs)     # before long work, so that a refusal comes early
    write_file(path, data, is_page, inputs)

A symbolic link is followed, so it stays a link, and the file behind it is the one that is judged.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from tkc.support.errors import ArtifactError

# Whether a file with these contents is an earlier output, of which nothing would be missed.
Recognizer = Callable[[bytes], bool]


def cache_folder() -> Path:
    """It is a relative path if the user has no home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tkc")


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can have written the file."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def write_private(path: Path, data: bytes) -> None:
    """Write a file of the cache folder, which another process may be reading or writing too."""
    import tempfile

    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A temporary file is private, and it gets its name only once it is whole.
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def check_output(path: Path, is_ours: Recognizer, inputs: Iterable[Path] = ()) -> None:
    """Raise `ArtifactError` if writing `path` would destroy an input or somebody else's file."""
    with _reporting(path):
        if not path.exists():
            return
        # A rename onto a folder would fail half way, and one onto a device would destroy it.
        if not path.is_file():
            raise ArtifactError(f"cannot write `{path}`: it is not a regular file")
        if any(each.exists() and each.samefile(path) for each in inputs):
            raise ArtifactError(f"cannot write `{path}`: it is an input of this command")
        if (contents := path.read_bytes()) and not is_ours(contents):
            raise ArtifactError(
                f"cannot write `{path}`: it would replace a file that is not as tkc wrote it; "
                "move that file away, or write somewhere else"
            )


def write_file(path: Path, data: bytes, is_ours: Recognizer, inputs: Iterable[Path] = ()) -> None:
    check_output(path, is_ours, inputs)
    write_files({path: data})


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write every file in full, and only then give them their names, in order.

    So a full disk changes nothing. Each path must have passed `check_output`.
    """
    places = _places(contents)
    drafts = {path: place.parent / f".tkc.{os.urandom(8).hex()}" for path, place in places.items()}
    try:
        for path, draft in drafts.items():
            with _reporting(path):
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(contents[path])
                if path.exists():
                    draft.chmod(stat.S_IMODE(path.stat().st_mode))
        for path, draft in drafts.items():
            with _reporting(path):
                draft.replace(places[path])
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _places(paths: Iterable[Path]) -> dict[Path, Path]:
    """Where each path leads. No two may lead to one file, or to a file and into it."""
    places: dict[Path, Path] = {}
    for path in paths:
        place = Path(os.path.realpath(path))
        if os.path.islink(place):
            raise ArtifactError(f"cannot write `{path}`: its symbolic links form a loop")
        for other, taken in places.items():
            if place.is_relative_to(taken) or taken.is_relative_to(place):
                raise ArtifactError(f"cannot write both `{other}` and `{path}`: they overlap")
        places[path] = place
    return places


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise ArtifactError(f"cannot write into `{path.parent}`: it is not a folder") from None
    except OSError as error:
        raise ArtifactError(f"cannot write `{path}`: {error.strerror}") from None
