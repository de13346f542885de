"""Which of a file's definitions an edit may have broken.

It goes by text and by mentions of names, so it is quick and approximate. The check of every
variant that follows it leaves nothing out.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tkc import syntax
from tkc.support.records import record
from tkc.tools.lsp.sources import Files, extents

_WORD = re.compile(r"\w+")


@record
class Snapshot:
    definitions: dict[str, str]  # the text of all the statements about each top-level name
    imported: dict[Path, str]


def snapshot(path: Path, files: Files) -> Snapshot:
    """The imported files are those that `files` has read so far."""
    text, definitions = files.read(path), defaultdict[str, str](str)
    lines = text.split("\n")
    for statement, extent in extents(files.parse(path), text):
        for name in _subjects(statement):
            definitions[name.text] += "\n".join(lines[extent.start - 1 : extent.stop - 1]).rstrip()
    return Snapshot(dict(definitions), {each: files.read(each) for each in files.used - {path}})


def unaffected(before: Snapshot, path: Path, files: Files) -> set[str]:
    """The names whose definitions, and all that those mention, are as they were."""
    if any(files.read(each) != text for each, text in before.imported.items()):
        return set()
    old, new = before.definitions, snapshot(path, files).definitions
    changed = {name for name in old | new if old.get(name) != new.get(name)}
    mentions = {name: set(_WORD.findall(text)) for name, text in new.items()}
    kernels = {each.name.text for each in files.parse(path) if type(each) is syntax.Kernel}
    same = new.keys() - changed
    while changed:
        changed = {name for name in same if not mentions[name].isdisjoint(changed)}
        same -= changed
        changed -= kernels  # an op sees little of a kernel but its signature
    return same


def _subjects(statement: syntax.Statement) -> Iterator[syntax.Name]:
    match statement:
        case syntax.Kernel(name) | syntax.Helper(name) | syntax.Variant(name):
            yield name
        case syntax.Import(_, names):
            yield from (alias for _, alias in names)
        case syntax.Assign():
            yield from syntax.targets(statement)
