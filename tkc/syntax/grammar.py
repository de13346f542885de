"""lark's LALR parser for `grammar.lark`.

Building it takes as long as a small compile, so lark's saved form is kept in the user's cache
folder. That form is a pickle, and loading a pickle runs code. So lark's `cache` option is not used:
it trusts whatever it finds, and writes in place, where a parallel compile may be writing too.
"""

from __future__ import annotations

import hashlib
import io
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import lark

from tkc.support.files import cache_folder, is_private, write_private

GRAMMAR = Path(__file__).parent.with_name("grammar.lark")
_OPTIONS = {"parser": "lalr", "lexer": "basic", "start": "module", "keep_all_tokens": True}


@cache
def load_parser(tree_class: type) -> lark.Lark:
    """The cache only saves time: one that is missing, damaged or read-only changes nothing else."""
    grammar = GRAMMAR.read_text(encoding="utf-8")
    options = {**_OPTIONS, "tree_class": tree_class}  # which is saved by its name
    key = hashlib.sha256(f"{lark.__version__} {options} {grammar}".encode()).hexdigest()
    path = cache_folder() / f"parser-{key[:32]}.pickle"
    if not path.is_absolute():  # there is no home
        return lark.Lark(grammar, **options)
    with suppress(Exception), path.open("rb") as file:  # a damaged pickle may raise anything
        if is_private(os.fstat(file.fileno())):
            return lark.Lark.load(file)
    parser = lark.Lark(grammar, **options)
    parser.save(saved := io.BytesIO())
    with suppress(OSError):
        write_private(path, saved.getvalue())
    return parser
