"""Find names in the standard library, without parsing the files that a kernel does not use."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from tkc.parser import parse_file
from tkc.support.diagnostics import SourceSpan

_FOLDER = Path(__file__).parent.with_name("std")
HOST = _FOLDER / "host.tk"
_PUBLIC = re.compile(r"^(?:def +([A-Za-z]\w*)|([A-Za-z]\w*) *=)", re.MULTILINE)
statements = cache(parse_file)  # of one of its files


@cache
def index() -> dict[str, Path]:
    """The file that defines each public name."""
    return {
        helper or constant: path
        for path in sorted(_FOLDER.glob("*.tk"))
        for helper, constant in _PUBLIC.findall(path.read_text(encoding="utf-8"))
    }


def holds(span: SourceSpan | None) -> bool:
    return span is not None and Path(span.path).parent == _FOLDER
