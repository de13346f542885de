"""Put a search's lines among those that a variants file already has.

A line that the tuner writes ends in a mark: a hash of its own text, and of the *subject* that was
tuned, which is the kernel, the processor and the case. Tuning that subject again removes the lines
whose marks still fit. Every other line stays: another subject's, one that was written or edited by
hand, and one without a mark.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from tkc import syntax
from tkc.artifact.manifest import sha256
from tkc.parser import parse, parse_file
from tkc.support.errors import ArtifactError, CompileError
from tkc.support.files import check_output, write_files
from tkc.support.records import record
from tkc.syntax.lexer import read_source

_MARK, _MARK_DIGITS = "  # tuned:", 8


@record
class Section:
    subject: str
    lines: tuple[str, ...]  # a comment, and then any `variant`


def check_variants_file(path: Path, inputs: Iterable[Path]) -> None:
    # Nothing that it holds is lost, so any file of variants will do, whoever wrote it.
    check_output(path, lambda _: True, inputs)
    if path.exists() and not _holds_variants(path):
        raise ArtifactError(f"cannot add to `{path}`: it is not a file of `variant` lines")


def update_variants_file(
    path: Path, kernel: str, sections: Sequence[Section], *, is_rehearsal: bool
) -> None:
    """The first line that fits is launched, so new lines go first. A rehearsal's go last."""
    check_variants_file(path, ())
    lines = read_source(path).split("\n") if path.exists() else []
    for section in sections:
        lines = _without(lines, section.subject)
    start = len(lines) if is_rehearsal else _start_of(kernel, lines)
    new = ("\n".join(_marked(line, each.subject) for line in each.lines) for each in sections)
    paragraphs = ["\n".join(lines[:start]), *new, "\n".join(lines[start:])]
    text = "\n\n".join(filter(None, (each.strip("\n") for each in paragraphs)))
    write_files({path: f"{text}\n".encode()})


def _holds_variants(path: Path) -> bool:
    try:
        statements = parse_file(path)
    except CompileError:
        return False
    others = (each for each in statements if not isinstance(each, syntax.Variant))
    return None not in map(syntax.docstring, others)


def _marked(line: str, subject: str) -> str:
    return line + _MARK + sha256(ascii((subject, line)).encode())[:_MARK_DIGITS]


def _without(lines: Sequence[str], subject: str) -> list[str]:
    """Less the lines of `subject`, and the blank line that set them apart."""
    kept: list[str] = []
    removed = False
    for line in lines:
        is_own = line == _marked(line.rpartition(_MARK)[0], subject)
        is_second_blank = removed and not line and kept[-1:] == [""]
        if not (is_own or is_second_blank):
            kept.append(line)
        removed = is_own
    return kept


def _start_of(kernel: str, lines: Sequence[str]) -> int:
    """The index of the kernel's first line, or of the comments that lead up to it."""
    for statement in parse("\n".join(lines), ""):
        if isinstance(statement, syntax.Variant) and statement.kernel.text == kernel:
            start = statement.span.line - 1
            while start and lines[start - 1].startswith("#"):
                start -= 1
            return start
    return len(lines)
