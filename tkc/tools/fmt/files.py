"""Find sources, and rewrite each in the encoding that it was saved in."""

from __future__ import annotations

import codecs
import difflib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tkc.support.errors import ArtifactError
from tkc.support.files import write_files
from tkc.support.records import record
from tkc.syntax.lexer import decode_source, encoding_of, read_bytes
from tkc.tools.fmt import format_source


def sources_in(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder stands for the `.tk` files below it, except those that are hidden."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for folder, folders, files in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            names = (name for name in files if name.endswith(".tk") and not name.startswith("."))
            yield from (Path(folder, name) for name in sorted(names))


@record
class Formatted:
    path: Path
    saved: bytes
    before: str
    after: str

    @property
    def is_changed(self) -> bool:
        return self.after != self.before

    @property
    def data(self) -> bytes:
        if self.saved.startswith(codecs.BOM_UTF16_BE):  # "utf-16" writes the machine's byte order
            return codecs.BOM_UTF16_BE + self.after.encode("utf-16-be")
        return self.after.encode(encoding_of(self.saved))

    def diff(self) -> Iterator[str]:
        name, before, after = str(self.path), self.before.split("\n"), self.after.split("\n")
        return difflib.unified_diff(before, after, name, name, lineterm="")

    def write(self) -> None:
        # The file is replaced, not written to, which its own permissions would not prevent.
        if not (self.path.is_file() and os.access(self.path, os.W_OK)):
            raise ArtifactError(f"cannot write `{self.path}`: it is not a writable file")
        if read_bytes(self.path) != self.saved:
            raise ArtifactError(f"cannot write `{self.path}`: it has changed since it was read")
        write_files({self.path: self.data})


def format_bytes(saved: bytes, path: Path) -> Formatted:
    text = decode_source(saved, path)
    return Formatted(path, saved, text, format_source(text, str(path)))
