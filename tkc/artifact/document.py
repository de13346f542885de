"""The bytes of a manifest as plain data, within limits.

A YAML loader trusts its input: a few nested aliases stand for billions of values, and deep brackets
overflow libyaml's stack. Its stream of events does neither, so that is measured first.
"""

from __future__ import annotations

import codecs
import re
from typing import Any

import yaml

from tkc.support.errors import ArtifactError

MAX_BYTES = 16 << 20
MAX_VALUES = 1_000_000  # with aliases expanded; an entry has about 100
MAX_DEPTH = 100
MAX_NUMBER_LENGTH = 400

CUT = "it is cut short: its last line, `end: true`, is missing"

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMBER = re.compile(r"[-+]?[0-9][\w:.]*")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
# What editors and git leave in a file.
_DAMAGE = {
    r"^(<<<<<<<|>>>>>>>) ": "a merge conflict",
    r"^version \S*git-lfs": "a Git LFS pointer in place of the contents",
    r"^ *\t": "a tab in its indentation",
    _NO_BREAK_SPACE: "a no-break space",
    "[\u2018\u2019\u201c\u201d]": "a curly quote",
}


def load_document(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise ArtifactError(f"it is over the limit of {MAX_BYTES:,} bytes")
    try:
        _measure(data)
        return yaml.load(data, Loader)
    except (yaml.YAMLError, ValueError) as error:
        if data.startswith(b"format:") and b"\nend: true" not in data:
            raise ArtifactError(CUT) from None
        raise ArtifactError(f"it is not valid YAML: {' '.join(str(error).split())}") from None


def likely_cause(data: bytes) -> str:
    """A clause to add when `data` has been refused, or nothing."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    for pattern, damage in _DAMAGE.items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f"; line {line} has {damage}"
    return ""


def _measure(data: bytes) -> None:
    count = 0
    unfinished: list[tuple[str | None, int]] = []  # each collection's anchor, and the count before
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(data, Loader):
        if (tag := getattr(event, "tag", None)) is not None:
            raise ValueError(f"a manifest has no tags, such as `{tag}`")
        if isinstance(event, yaml.ScalarEvent):
            count += 1
            sizes[event.anchor] = 1
            if not event.style:
                _check_plain(event.value)
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, MAX_VALUES)  # one inside its own anchor has no end
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            sizes[anchor] = count - before
        if len(unfinished) > MAX_DEPTH:
            raise ArtifactError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_VALUES:
            raise ArtifactError(f"with its aliases, it is over the limit of {MAX_VALUES:,} values")


def _check_plain(text: str) -> None:
    if len(text) > MAX_NUMBER_LENGTH and _NUMBER.fullmatch(text):
        raise ArtifactError(f"a number is over the limit of {MAX_NUMBER_LENGTH} digits")
    if text.startswith(_NO_BREAK_SPACE):  # it would make a key unknown, and so ignored
        raise ArtifactError(f"`{text.strip()}` is not preceded by a plain space")
