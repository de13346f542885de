"""How names, numbers and text are written in C.

Whatever comes from a source file or a file's name passes through here, so that it stays data: it
cannot end a string or a comment, form a trigraph, or be taken for a keyword.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable

from tkc.artifact.c.reserved import is_reserved
from tkc.artifact.manifest import ELEMENT_BYTES, Setting


def is_identifier(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def identifier(text: str) -> str:
    """The nearest identifier to `text`: `my file-é` gives `my_file_u00e9`."""

    def spell(found: re.Match[str]) -> str:
        return "_" if found[0].isascii() else f"u{ord(found[0]):04x}"

    name = re.sub(r"[^A-Za-z0-9_]", spell, text)
    return name if is_identifier(name) else f"tk_{name}"


class Namespace:
    """Gives out identifiers. One that is reserved or already taken gains a `_`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def claim(self, text: str) -> str:
        name = identifier(text)
        return self._take(f"{name}_" if is_reserved(name) else name)

    def claim_parameter(self, text: str) -> str:
        """No caller writes this name, so it keeps clear of every likely macro, such as `N`."""
        name = identifier(text.lstrip("_"))
        return self._take(f"{name}_" if is_reserved(name) or name.isupper() else name)

    def _take(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def string(text: str) -> str:
    """A string literal that holds `text` in UTF-8."""
    data = text.encode(errors="surrogateescape")
    plain = (chr(c) if 32 <= c < 127 and c not in b'"\\?' else f"\\{c:03o}" for c in data)
    return f'"{"".join(plain)}"'


def comment(text: str) -> str:
    printable = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    lines = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable).split("\n")
    # A backslash at the end of a line would join the next one to it.
    starred = "\n".join(f" * {line}".rstrip(" \\") for line in lines)
    return f"/{starred[1:]}\n */" if len(lines) > 1 else f"/{starred[1:]} */"


def integer(value: int) -> str:
    """An `int64_t` that has the low bits of `value`."""
    wrapped = (value + 2**63) % 2**64 - 2**63
    return "INT64_MIN" if wrapped == -(2**63) else str(wrapped)


def real_bits(value: float) -> str:
    """The `int64_t` that has the bits of a `double`."""
    return integer(int.from_bytes(struct.pack("<d", value), "little"))


def real(value: float) -> str:
    """A `double`. C has no literal for an infinity or a NaN."""
    return f"tkc_integer({real_bits(value)}).real"


def setting(value: Setting) -> str | None:
    """The `int64_t` of an integer, a bool or an element type."""
    if isinstance(value, int):
        return integer(value)
    return f"TKC_{str(value).upper()}" if value in ELEMENT_BYTES else None


def braces(*fields: object) -> str:
    """An initializer. C++17 has no designated ones, so fields go in their structure's order."""
    return f"{{{', '.join(map(str, fields))}}}"
