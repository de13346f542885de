"""`tkc fmt`: one layout for `.tk`, which is the one that ruff gives Python.

stand_in    a source as Python of the same widths, and the way back
files       finding sources, and rewriting each as it was saved
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator

from ruff.__main__ import find_ruff_bin

from tkc import syntax
from tkc.parser import parse
from tkc.support.errors import CompileError, InternalError
from tkc.syntax.lexer import with_plain_newlines
from tkc.tools.fmt.stand_in import StandIn, comment_characters

WIDTH = 120
_MAX_PASSES = 8
_RUFF_ARGUMENTS = (
    *("format", "--isolated", "--no-cache", f"--line-length={WIDTH}"),
    *("--target-version=py312", "-"),  # the first Python whose functions have generics
)


def format_source(text: str, path: str) -> str:
    """Raises `CompileError` if the text does not parse. Every line ends as the first one did."""
    first_end = re.search(r"\r\n?|\n", text)
    newline = first_end[0] if first_end else "\n"
    text = with_plain_newlines(text)
    tree = parse(text, path)
    # A comment that ruff has moved may give its statement another layout the next time.
    for _ in range(_MAX_PASSES):
        stand_in = StandIn(text, tree)
        formatted = stand_in.restore(_format_python(stand_in.python, path))
        if formatted == text:
            return text.replace("\n", newline)
        try:
            new_tree = parse(formatted, path)
        except CompileError as error:
            reason = error.diagnostics[0].message
            raise InternalError(f"`{path}` would not parse once formatted: {reason}") from None
        if list(_meaning(new_tree)) != list(_meaning(tree)):
            raise InternalError(f"formatting would change the meaning of `{path}`")
        if comment_characters(formatted) != comment_characters(text):
            raise InternalError(f"formatting would change a comment of `{path}`")
        text, tree = formatted, new_tree
    raise InternalError(f"the layout of `{path}` does not settle")


def _format_python(python: str, path: str) -> str:
    # With no environment, none of ruff's own settings can reach it.
    command = [find_ruff_bin(), *_RUFF_ARGUMENTS]
    done = subprocess.run(command, input=python.encode(), capture_output=True, env={})
    if done.returncode:
        raise InternalError(f"ruff cannot format `{path}`: {done.stderr.decode().strip()}")
    return done.stdout.decode()


def _meaning(tree: syntax.Suite) -> Iterator[object]:
    """All that a tree says, but for the margins of docstrings. Here `1` is not `1.0` or `True`."""
    pending: list[object] = [tree]
    while pending:
        match pending.pop():
            case syntax.Evaluate(syntax.Literal(str(docstring))):
                yield [line.strip() for line in docstring.strip().split("\n")]
            case syntax.Node() as node:
                yield type(node)
                pending += node.children
            case tuple(items):
                yield len(items)
                pending += items
            case leaf:
                yield type(leaf), leaf
