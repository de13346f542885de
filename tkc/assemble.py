"""PTX to cubin, through `ptxas`, and what it reports about each entry."""

from __future__ import annotations

import re
import subprocess
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from tkc import toolkit
from tkc.diagnostics import Diagnostic, Note, Span
from tkc.errors import CompileError, Error, InternalError
from tkc.isolation import how_it_ended
from tkc.records import record


@record
class Usage:
    registers: int
    spill_bytes: int
    losses: tuple[str, ...]  # what `ptxas` calls a "Potential Performance Loss"


@record
class Assembled:
    ptx: str  # as it was assembled
    cubin: bytes
    usage: dict[str, Usage]  # by symbol


@record
class Source:
    ptx: str
    arch: str
    inline_asm: Span | None  # the first that the user wrote, which is to blame for a refusal


def assemble(source: Source) -> Assembled:
    """Where it must spill, `ptxas` may retreat to 32 registers and spill ten times as much.

    An entry that spills is therefore told that one program to a multiprocessor is enough.
    """
    first = _assemble(source)
    spilling = "|".join(symbol for symbol, used in first.usage.items() if used.spill_bytes)
    header = rf"(\.entry (?:{spilling})\((?:(?!\.minnctapersm)[^{{])*)\{{"
    ptx = re.sub(header, r"\1.minnctapersm 1\n{", source.ptx) if spilling else source.ptx
    return first if ptx == source.ptx else _assemble(replace(source, ptx=ptx))


def _assemble(source: Source) -> Assembled:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "out.cubin")
        # The flags are recorded in the cubin, so they must not vary.
        # So are the time and size of any source file that `ptxas` finds in its working folder.
        process = _start("-v", f"-arch={source.arch}", "-", "-o", str(cubin), folder=folder)
        report = process.communicate(source.ptx.encode())[0].decode(errors="replace").strip()
        if process.returncode:
            raise _failure(process.returncode, report, source)
        return Assembled(source.ptx, cubin.read_bytes(), _usage(report))


def _failure(status: int, report: str, source: Source) -> Error:
    if status < 0 or not report:
        return InternalError(f"`ptxas` died: {how_it_ended(status)}")
    if source.inline_asm is None:
        return InternalError(f"`ptxas` refused the generated PTX: {report}")
    notes = tuple(Note(line) for line in report.splitlines()[:5])
    message = "`ptxas` refused this file's inline assembly"
    return CompileError(Diagnostic(message, source.inline_asm, notes=notes))


@cache
def ask_version() -> Callable[[], str]:
    """Ask in the background, and give a function that waits for the answer."""
    process, answer = _start("--version"), list[str]()

    def listen() -> None:
        found = re.search(rb"V(\d+(\.\d+)+)", process.communicate()[0])
        answer.append(found[1].decode() if found else "unknown")

    listener = threading.Thread(target=listen)
    listener.start()

    def wait() -> str:
        listener.join()
        return answer[0]

    return wait


def version() -> str:
    return ask_version()()


def _start(*arguments: str, folder: str | None = None) -> subprocess.Popen[bytes]:
    program, pipe = Path(toolkit.ptxas()).absolute(), subprocess.PIPE
    try:
        return subprocess.Popen(
            [program, *arguments], cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise CompileError(Diagnostic(f"cannot run `{program}`: {error.strerror}")) from None


def _usage(report: str) -> dict[str, Usage]:
    losses = re.findall(r"Potential Performance Loss: (.*)", report)
    entries = re.findall(
        r"Compiling entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers",
        report,
        re.DOTALL,
    )
    return {
        symbol: Usage(
            int(registers),
            int(spills),
            tuple(loss for loss in losses if f"'{symbol}'" in loss or "function '" not in loss),
        )
        for symbol, spills, registers in entries
    }
