"""PTX to cubin, through `ptxas`, and what it reports about each entry."""

from __future__ import annotations

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tkc import toolkit
from tkc.diagnostics import Diagnostic
from tkc.errors import CompileError
from tkc.records import record


@record
class Usage:
    registers: int
    spill_bytes: int
    losses: tuple[str, ...]  # what `ptxas` calls a "Potential Performance Loss"


@record
class Assembled:
    cubin: bytes
    usage: dict[str, Usage]  # by symbol


class Refused(Exception):
    """`ptxas` would not assemble the PTX. The argument is what it said."""


def assemble(ptx: str, arch: str) -> Assembled:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "out.cubin")
        # The flags are recorded in the cubin, so they must not vary.
        report = _run("-v", f"-arch={arch}", "-", "-o", str(cubin), stdin=ptx)
        return Assembled(cubin.read_bytes(), _usage(report))


@cache
def version() -> str:
    found = re.search(r"V(\d+(\.\d+)+)", _run("--version"))
    return found[1] if found else "unknown"


def _run(*arguments: str, stdin: str = "") -> str:
    program = toolkit.ptxas()
    try:
        done = subprocess.run(
            [program, *arguments], input=stdin.encode(), capture_output=True, check=False
        )
    except OSError as error:
        raise CompileError(Diagnostic(f"cannot run `{program}`: {error.strerror}")) from None
    said = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        raise Refused(said.strip() or f"it ended with status {done.returncode}")
    return said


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
