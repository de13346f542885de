"""PTX to cubin, through `ptxas`, and what it reports about each entry."""

from __future__ import annotations

import re
import signal
import struct
import tempfile
from dataclasses import replace
from pathlib import Path

from tkc.artifact.manifest import ImageKind
from tkc.backends import Code, Linked, Usage
from tkc.backends.nvidia.toolkit import RELEASE, Ptxas, find_ptxas, quote, run_ptxas
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError, Error, InternalError
from tkc.support.isolation import how_it_ended

# Of an ELF64 header: where the tables of segments and of sections start, and the size and count of
# the entries of each.
_ELF_TABLES = struct.Struct("<32xQQ6xHHHH")
_CANNOT_WRITE = re.compile(r"fatal *: (Internal error: writing file|Output file .* be opened)")
_OUT_OF_MEMORY = re.compile(r"fatal *: Memory allocation failure")


def assemble(source: Code, chosen: Path | None = None) -> Linked:
    """Where it must spill, `ptxas` may retreat to 32 registers and spill ten times as much.

    An entry that spills is therefore told that one program to a multiprocessor is enough.
    """
    ptxas = find_ptxas(chosen)  # here, since a worker may have installed tkc in another folder
    first = _assemble(source, ptxas)
    spilling = "|".join(symbol for symbol, used in first.usage.items() if used.spill_bytes)
    header = rf"(\.entry (?:{spilling})\((?:(?!\.minnctapersm)[^{{])*)\{{"
    ptx = re.sub(header, r"\1.minnctapersm 1\n{", source.text) if spilling else source.text
    return first if ptx == source.text else _assemble(replace(source, text=ptx), ptxas)


def _assemble(source: Code, ptxas: Ptxas) -> Linked:
    try:
        status, report, cubin = _run(source, ptxas)
    except OSError as error:
        raise _no_room(f"cannot write the input of `ptxas`: {error.strerror}") from None
    failed_to_write = status == -signal.SIGXFSZ or _CANNOT_WRITE.search(report)
    if failed_to_write or (status == 0 and not _is_whole(cubin)):
        raise _no_room(f"`{ptxas.path}` wrote an incomplete cubin, of {len(cubin)} bytes")
    if status:
        raise _failure(status, report, source, ptxas)
    if not (usage := _usage(report)):
        raise CompileError(Diagnostic(f"`{ptxas.path}` did not report on what it assembled"))
    images: dict[ImageKind, bytes] = {"ptx": source.text.encode(), "cubin": cubin}
    return Linked(source.arch, images, usage, {"ptxas": ptxas.version})


def _run(source: Code, ptxas: Ptxas) -> tuple[int, str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        # Given a pipe, `ptxas` would copy it to a file, and on a full disk assemble only a part.
        Path(folder, "in.ptx").write_bytes(source.text.encode())
        # The flags are recorded in the cubin, so they must not vary.
        # So are the time and size of any source file that `ptxas` finds in its working folder.
        flags = "-v", f"-arch={source.arch}", "in.ptx", "-o", "out.cubin"
        status, report = run_ptxas(ptxas.path, *flags, folder=folder)
        out = Path(folder, "out.cubin")
        return status, report, out.read_bytes() if out.exists() else b""


def _no_room(message: str) -> Error:
    advice = "if the temporary folder is full, make room or set `TMPDIR` to another"
    return CompileError(Diagnostic(message, help=advice))


def _is_whole(cubin: bytes) -> bool:
    """`ptxas` writes the two tables last, so a file that holds them holds everything."""
    if len(cubin) < _ELF_TABLES.size or not cubin.startswith(b"\x7fELF"):
        return False
    segments, sections, segment_size, segment_count, section_size, section_count = (
        _ELF_TABLES.unpack_from(cubin)
    )
    ends = segments + segment_size * segment_count, sections + section_size * section_count
    return all(end <= len(cubin) for end in ends)


def _failure(status: int, report: str, source: Code, ptxas: Ptxas) -> Error:
    ending, notes = how_it_ended(status), quote(report)
    if status == -signal.SIGKILL or _OUT_OF_MEMORY.search(report):
        message = f"`ptxas` may have run out of memory: {ending}"
        return CompileError(Diagnostic(message, notes=notes))
    if ptxas.version != RELEASE:
        message = f"`{ptxas.path}`, of version {ptxas.version}, failed: {ending}"
        return CompileError(Diagnostic(message, notes=notes, help=f"tkc is tested with {RELEASE}"))
    if status < 0 or not report:
        return InternalError(f"`ptxas` died: {ending}")
    if not re.search(r"^ptxas\b.*\b(error|fatal) +:", report, re.MULTILINE):
        return CompileError(Diagnostic(f"cannot run `{ptxas.path}`: {ending}", notes=notes))
    if source.inline_asm is None:
        return InternalError(f"`ptxas` refused the generated PTX: {report}")
    message = "`ptxas` refused this file's inline assembly"
    return CompileError(Diagnostic(message, source.inline_asm, notes=notes))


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
