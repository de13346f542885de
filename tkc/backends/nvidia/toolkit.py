"""The two parts of NVIDIA's toolkit that tkc uses: `ptxas` and libdevice.

Both come from the wheel that tkc depends on, whatever else is installed. Each release of `ptxas`
miscompiles in its own ways, so any other is used only if the user names it.
"""

from __future__ import annotations

import importlib.util
import re
import subprocess
from functools import cache
from pathlib import Path

from tkc.support.diagnostics import Diagnostic, Note
from tkc.support.errors import CompileError
from tkc.support.isolation import how_it_ended
from tkc.support.records import record

RELEASE = "12.9.86"  # its cubins load on the drivers of CUDA 12 and 13

_INSTALL = f"run `pip install --force-reinstall nvidia-cuda-nvcc-cu12=={RELEASE}`"
_QUOTED_LINES = 5
_PTXAS, _LIBDEVICE = "bin/ptxas", "nvvm/libdevice/libdevice.10.bc"


@record
class Ptxas:
    """A `ptxas` that is known to start."""

    path: Path
    version: str


def find_ptxas(chosen: Path | None) -> Ptxas:
    """The one that the user chose, or else the wheel's."""
    path = (chosen or _in_wheel(_PTXAS)).absolute()
    status, said = run_ptxas(path, "--version")
    if status:
        message = f"cannot run `{path}`: {how_it_ended(status)}"
        raise CompileError(Diagnostic(message, notes=quote(said)))
    if not (found := re.search(r"\bV(\d+(\.\d+)+)", said)):
        message = f"`{path}` is not a `ptxas`: it does not tell its version"
        raise CompileError(Diagnostic(message, notes=quote(said)))
    if chosen is None and found[1] != RELEASE:
        message = f"`{path}` has version {found[1]}, but tkc is tested with {RELEASE}"
        raise CompileError(Diagnostic(message, help=f"{_INSTALL}, or choose it with `--ptxas`"))
    return Ptxas(path, found[1])


def run_ptxas(path: Path, *arguments: str, folder: str | None = None) -> tuple[int, str]:
    """Its exit status, and all that it printed."""
    try:
        done = subprocess.run(
            [path, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise CompileError(Diagnostic(f"cannot run `{path}`: {error.strerror}")) from None
    return done.returncode, done.stdout.decode(errors="replace").strip()


def quote(said: str) -> tuple[Note, ...]:
    """The start of what `ptxas` printed, less its statistics."""
    lines = [line for line in said.splitlines() if not line.startswith(("ptxas info", " "))]
    return tuple(map(Note, lines[:_QUOTED_LINES]))


@cache
def libdevice() -> Path:
    return _in_wheel(_LIBDEVICE)


def installed_files() -> list[Path]:
    return [*_found(_PTXAS), *_found(_LIBDEVICE)]


def _in_wheel(part: str) -> Path:
    if paths := _found(part):
        return paths[0]
    raise CompileError(Diagnostic(f"cannot find NVIDIA's `{Path(part).name}`", help=_INSTALL))


def _found(part: str) -> list[Path]:
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    return [path for folder in folders if (path := Path(folder, "cuda_nvcc", part)).is_file()]
