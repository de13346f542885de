"""Bytes to text, and text to tokens.

The tokens are Python's, `_INDENT` and `_DEDENT` included. The kind of a keyword or an operator
is its own text. `kernel`, `variant` and `strided` are keywords only in front of a name, where
no expression could continue, so they remain free for use as names.
"""

from __future__ import annotations

import json
import keyword
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.errors import CompileError

MAX_FILE_BYTES = 1 << 20
MAX_TOKENS = 150_000
MAX_BRACKETS = 100

_TOKEN = re.compile(
    r"""
      (?P<space>   [ \t\f]+ | \#[^\n]* )
    | (?P<joined>  \\[ \t]*\n )
    | (?P<newline> \n )
    | (?P<STRING>  (?i:[rubf]{0,2})
                   (?: "{3} (?:\\.|[^\\"]|"(?!""))*+ "{3} | "(?!"") (?:\\.|[^\\"\n])*+ "
                     | '{3} (?:\\.|[^\\']|'(?!''))*+ '{3} | '(?!'') (?:\\.|[^\\'\n])*+ ' ) )
    | (?P<NUMBER>  0[xX]\w* | (?: [0-9][0-9_]* \.? | \.[0-9] ) [0-9_]* (?:[eE][-+][0-9])? \w* )
    | (?P<NAME>    [^\W\d]\w* )
    | (?P<symbol>  -> | != | (?: \*\* | // | << | >> | [-+*/%@&|^<>=] ) =? | [~.,:;()\[\]{}] )
    """,
    re.VERBOSE | re.DOTALL,
)
_NEXT_WORD = re.compile(r"[ \t]+([^\W\d]\w*)")
_INDENTATION = re.compile(r"[ \t]*")
_SOFT_KEYWORDS = {"kernel": "_KERNEL", "op": "_OP", "variant": "_VARIANT", "strided": "_STRIDED"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

# What word processors and web pages put in place of the ASCII character.
_LOOKALIKES = {
    "\N{LEFT SINGLE QUOTATION MARK}": "'",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT DOUBLE QUOTATION MARK}": '"',
    "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
    "\N{EN DASH}": "-",
    "\N{EM DASH}": "-",
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": "*",
    "!": "not",
}


class Token(NamedTuple):
    kind: str
    text: str
    span: SourceSpan


def read_source(path: Path) -> str:
    """Return a file's text, in whichever encoding and with whichever line ends it was saved."""
    return with_plain_newlines(decode_source(read_bytes(path), path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CompileError(Diagnostic(f"cannot read `{path}`: {error.strerror}")) from None
    if len(data) > MAX_FILE_BYTES:
        raise CompileError(Diagnostic(f"`{path}` is over the limit of {MAX_FILE_BYTES:,} bytes"))
    return data


def encoding_of(data: bytes) -> str:
    return json.detect_encoding(data)  # any Unicode text that starts in ASCII, not just JSON


def decode_source(data: bytes, path: Path) -> str:
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        lines = with_plain_newlines(before).split("\n")
        span = SourceSpan(str(path), len(lines), len(lines[-1]) + 1, 1, lines[-1])
        message = "the file is neither UTF-8 nor UTF-16"
        label = f"byte {error.object[error.start]:#04x}"
        raise CompileError(Diagnostic(message, span, label, "save it as UTF-8")) from None


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def tokenize(text: str, path: str, first_line: int = 1) -> Iterator[Token]:
    """Yield tokens as they are wanted, so that the first error in the file is the one found."""
    if len(text) > MAX_TOKENS and _count_tokens(text) > MAX_TOKENS:
        raise CompileError(Diagnostic(f"`{path}` is over the limit of {MAX_TOKENS:,} tokens"))
    # Line ends and indentation become tokens, except between brackets.
    indents, brackets, at_line_start = [""], list[Token](), True
    span = SourceSpan(path, first_line, 1, 0, "")
    for token in _scan(text, path, first_line):
        span = token.span
        if token.kind == "newline":
            if not brackets and not at_line_start:
                at_line_start = True
                yield Token("_NEWLINE", "", span)
            continue
        if at_line_start:
            at_line_start = False
            yield from _indent(indents, span)
        _match_bracket(brackets, token)
        yield token
    if brackets:
        opener = brackets[-1]
        raise CompileError(Diagnostic(f"this `{opener.text}` is never closed", opener.span))
    if not at_line_start:
        yield Token("_NEWLINE", "", span)
    for _ in indents[1:]:
        yield Token("_DEDENT", "", span)
    yield Token("$END", "", span)


def _count_tokens(text: str) -> int:
    """Up to the first stray character. This is many times quicker than parsing them."""
    count = position = 0
    while count <= MAX_TOKENS and (found := _TOKEN.match(text, position)):
        if found.lastgroup not in ("space", "joined"):
            count += 1
        position = found.end()
    return count


def _scan(text: str, path: str, first_line: int) -> Iterator[Token]:
    lines = text.split("\n")
    text += "\n"
    position, line, line_start = 0, 0, 0
    while position < len(text):
        found = _TOKEN.match(text, position)
        kind, word = (str(found.lastgroup), found.group()) if found else ("stray", text[position])
        if kind not in ("space", "joined"):
            width = len(word.partition("\n")[0])
            column = position - line_start + 1
            span = SourceSpan(path, first_line + line, column, width, lines[line])
            if kind == "stray":
                raise _stray_character(word, span)
            if kind == "symbol" or keyword.iskeyword(word):
                kind = word
            elif word in _SOFT_KEYWORDS:
                following = _NEXT_WORD.match(text, position + len(word))
                if following and not keyword.iskeyword(following[1]):
                    kind = _SOFT_KEYWORDS[word]
            yield Token(kind, word, span)
        if "\n" in word:
            line += word.count("\n")
            line_start = position + word.rindex("\n") + 1
        position += len(word)


def _stray_character(character: str, span: SourceSpan) -> CompileError:
    if character in "'\"":
        return CompileError(Diagnostic("this string is never closed", span, "opened here"))
    name = unicodedata.name(character, "control character").lower()
    plain = _LOOKALIKES.get(character, unicodedata.normalize("NFKC", character))
    advice = None
    if character.isspace():
        advice = "replace it with a plain space"
    elif plain != character:
        advice = f"replace it with `{plain}`"
    message = f"unexpected character U+{ord(character):04X} ({name})"
    return CompileError(Diagnostic(message, span, help=advice))


def _indent(indents: list[str], span: SourceSpan) -> Iterator[Token]:
    """Open or close blocks, until the last of `indents` is that of the line at `span`."""
    indent, current = _INDENTATION.findall(span.source_line)[0], indents[-1]
    if indent in indents:
        while indents[-1] != indent:
            indents.pop()
            yield Token("_DEDENT", "", span)
    elif indent.startswith(current):
        indents.append(indent)
        yield Token("_INDENT", "", span)
    elif current.startswith(indent):
        raise CompileError(Diagnostic("this indentation matches no enclosing block", span))
    else:
        advice = "indent the whole file with one or the other"
        raise CompileError(Diagnostic("indentation mixes tabs and spaces", span, help=advice))


def _match_bracket(still_open: list[Token], token: Token) -> None:
    if token.kind in _CLOSERS:
        if len(still_open) == MAX_BRACKETS:
            message = f"brackets nest deeper than the limit of {MAX_BRACKETS}"
            raise CompileError(Diagnostic(message, token.span))
        still_open.append(token)
    elif token.kind in _CLOSERS.values():
        if not still_open:
            raise CompileError(Diagnostic(f"this `{token.text}` closes nothing", token.span))
        opener = still_open.pop()
        if (closer := _CLOSERS[opener.text]) != token.text:
            message = f"this `{opener.text}` is closed by `{token.text}`"
            raise CompileError(Diagnostic(message, opener.span, f"expected `{closer}`"))
