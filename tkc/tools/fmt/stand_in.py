"""A source as Python that a formatter will lay out in the same way, and the way back.

    kernel add(x: *f32, y: strided f32[n]):     def ______(x: ~f32, y: ___________[n]):
    op add(x: f32[n]) -> f32[n], f32[n]:        def __(x: f32[n]) -> (f32[n], f32[n]):
    kernel fill(x: f32[n: i64]):                def _______(x: f32[______]):
    def scale(x=1, y):                          def scale(x=1, *, y):
    variant add(N=1) if SM == 90                assert ______(N=1), SM == 90

Blanks keep a line as wide as it was, so that it breaks where it should. A formatter never adds,
drops or reorders names, `def`, `assert` or `~`. So the n-th of those that comes back is the n-th
that went in, and no stand-in can be mistaken for something that the user wrote.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, dropwhile, pairwise
from typing import NamedTuple

from tkc import syntax
from tkc.syntax.lexer import tokenize

_COUNTED = ("NAME", "def", "assert", "~")
_KEYWORDS = {"_KERNEL": "def", "_OP": "def", "_VARIANT": "assert"}
_LAYOUT = ("_NEWLINE", "_INDENT", "_DEDENT", "$END")
_COMMENT_OR_JOIN = re.compile(r"(#.*)|\\\n")
_TRAILING_SPACE = re.compile(r"(?<![ \t])[ \t]+$", re.MULTILINE)

# `tkc tune` knows its lines by a hash of their text, and would never replace one that had changed.
_TUNED = re.compile(r"\A  # tuned:[0-9a-f]+$", re.MULTILINE)
_SKIP = "  # fmt: skip  # tuned"


class _Piece(NamedTuple):
    """A token, with the spaces and comments before it."""

    before: str
    kind: str
    text: str
    place: tuple[int, int]
    depth: int  # of the brackets around it
    starts_statement: bool


class StandIn:
    def __init__(self, text: str, tree: syntax.Suite) -> None:
        nodes = [node for statement in tree for node in syntax.walk(statement)]
        self._pointers = {
            _place(x) for x in nodes if isinstance(x, syntax.Annotation) and x.pointer
        }
        self._typed_extents = {_place(x) for node in nodes for x in _typed_extents(node)}
        self._late_parameters = {_place(x) for node in nodes for x in _late_parameter(node)}
        self._originals: list[str] = []  # of each counted token
        python = "".join(part for line in _lines(text) for part in self._line(line)).rstrip()
        self.python = python and python + "\n"

    def _with_phrases(self, line: list[_Piece]) -> Iterator[_Piece]:
        """`strided T` and `n: i64` each become one name."""
        index = 0
        while index < len(line):
            piece, rest = line[index], line[index + 1 : index + 3]
            if piece.kind == "_STRIDED":
                piece = piece._replace(kind="NAME", text=f"strided {rest[0].text}")
                index += 1
            elif piece.place in self._typed_extents and _is_plain_type(rest):
                piece = piece._replace(text=f"{piece.text}: {rest[1].text}")
                index += 2
            yield piece
            index += 1

    def _line(self, line: list[_Piece]) -> Iterator[str]:
        line = list(self._with_phrases(line))
        is_variant = line[0].kind == "_VARIANT"
        has_condition = is_variant and any(x.kind == "if" and not x.depth for x in line)
        awaits_condition, results = has_condition, _bare_results(line)
        for previous, piece in pairwise([line[-1], *line]):
            kind, text = piece.kind, piece.text
            yield _python_spacing(piece)
            if results and piece is results[0]:
                yield "("
            if piece.place in self._late_parameters:
                yield "*, "
            if kind in _KEYWORDS:
                yield self._swap(text, _KEYWORDS[kind])
            elif previous.kind in _KEYWORDS:
                width = len(text) + len(previous.text) - len(_KEYWORDS[previous.kind])
                width += len(" if") - len(",") if has_condition else 0
                yield self._swap(text, "_" * max(width, 1))
            elif kind == "if" and awaits_condition and not piece.depth:
                awaits_condition = False
                yield ","
            elif piece.place in self._pointers or (previous.kind, kind) == ("->", "*"):
                yield self._swap(text, "~")
            elif kind == "NAME" and not text.isidentifier():
                yield self._swap(text, "_" * len(text))
            elif kind in _COUNTED:
                yield self._swap(text, text)
            else:
                yield text
            if results and piece is results[-1]:
                yield ")"

    def _swap(self, original: str, stand_in: str) -> str:
        self._originals.append(original)
        return stand_in

    def restore(self, python: str) -> str:
        """The source, with the layout that a formatter gave `self.python`."""
        originals, parts = iter(self._originals), list[str]()
        for line in _lines(python):
            is_variant, marker = False, _keyword_only_marker(line)
            for index, piece in enumerate(line):
                before, text = piece.before, piece.text
                if piece.starts_statement:
                    before = before.replace(_SKIP, "", 1)
                if piece.kind in _COUNTED:
                    text = next(originals)
                    is_variant |= piece.kind == "assert" and text == "variant"
                elif is_variant and text == "," and not piece.depth:
                    text = "if" if before else " if"
                if index - 1 in marker and "#" not in before:
                    before = ""
                parts += [before, "" if index in marker else text]
        return "".join(parts)


def comment_characters(text: str) -> Counter[str]:
    """What a formatter must keep of the comments, which it may move, join and respace."""
    between = "".join(piece.before for line in _lines(text) for piece in line)
    return Counter("".join("".join(_COMMENT_OR_JOIN.findall(between)).split()))


def _lines(text: str) -> Iterator[list[_Piece]]:
    """Each logical line. The last has no token, only whatever follows the others."""
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    line, end, depth = list[_Piece](), 0, 0
    for token in tokenize(text, ""):
        if token.kind == "_NEWLINE":
            yield line
            line = []
        if token.kind not in _LAYOUT:
            place = token.span.line, token.span.column
            start = starts[place[0] - 1] + place[1] - 1
            depth -= token.kind in (")", "]")
            line.append(_Piece(text[end:start], token.kind, token.text, place, depth, not line))
            depth += token.kind in ("(", "[")
            end = start + len(token.text)
    yield [_Piece(text[end:], "$END", "", (0, 0), 0, True)]


def _python_spacing(piece: _Piece) -> str:
    """Python is stricter about where a backslash or a form feed may stand."""
    above, newline, margin = piece.before.rpartition("\n")
    above = _TRAILING_SPACE.sub("", above) + newline
    if not piece.starts_statement:
        return above + margin
    if piece.kind == "$END":
        above, margin = f"{above}{margin}\n", ""
    above = _COMMENT_OR_JOIN.sub(lambda found: found[1] or "\n", above)
    return _TUNED.sub(rf"\g<0>{_SKIP}", above) + margin.partition("\f")[0]


def _place(node: syntax.Node) -> tuple[int, int]:
    return node.span.line, node.span.column


def _typed_extents(node: syntax.Node) -> list[syntax.Name]:
    """The `n` of `f32[n: i64]`, which Python would space as a slice."""
    match node:
        case syntax.Parameter(_, syntax.Annotation(syntax.Subscript(_, extents))):
            starts = (each.start for each in extents if isinstance(each, syntax.Slice))
            return [each for each in starts if isinstance(each, syntax.Name)]
    return []


def _is_plain_type(pieces: list[_Piece]) -> bool:
    """Whether they are a colon and a name, with no comment to lose."""
    has_comment = any("#" in each.before for each in pieces)
    return [each.kind for each in pieces] == [":", "NAME"] and not has_comment


def _late_parameter(node: syntax.Node) -> list[syntax.Parameter]:
    """The first, if any, that has no default though an earlier one has."""
    if not isinstance(node, syntax.Kernel | syntax.Helper):
        return []
    rest = dropwhile(lambda each: each.default is None, node.parameters)
    return [each for each in rest if each.default is None][:1]


def _keyword_only_marker(line: list[_Piece]) -> tuple[int, ...]:
    """The indices of a `*` and the comma after it."""
    for index, (star, comma) in enumerate(pairwise(line)):
        if (star.kind, comma.kind) == ("*", ","):
            return index, index + 1
    return ()


def _bare_results(line: list[_Piece]) -> list[_Piece]:
    """The results of an op, if they are a tuple without brackets."""
    outer = [(piece.kind, index) for index, piece in enumerate(line) if not piece.depth]
    start = next((index + 1 for kind, index in outer if kind == "->"), None)
    if start is None:
        return []
    end = next(index for kind, index in outer if kind == ":")
    is_bare = any(kind == "," and start < index < end for kind, index in outer)
    return line[start:end] if is_bare else []
