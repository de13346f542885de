"""What a recording leaves in its folder. Any number of the program's processes may add to it.

sources/                    modules with the kernels and all that they use; see `extraction`
launches/DIGEST/launch      a `Launch`, pickled
launches/DIGEST/calls       a byte for each time that it was made
launches/DIGEST/arguments/  those of one call; see `arguments`
launches/DIGEST/unsaved     or else why there are none
missed/                     for each kernel with a launch that could not be recorded, the cause
"""

from __future__ import annotations

import json
import pickle
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from pathlib import Path

from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.records import record

FOLDER_VARIABLE, BUDGET_VARIABLE = "TKC_RECORDING", "TKC_RECORDING_BYTES"
SOURCES, LAUNCHES, MISSED = "sources", "launches", "missed"
LAUNCH, CALLS, ARGUMENTS, UNSAVED = "launch", "calls", "arguments", "unsaved"
ORIGIN = ".origin"  # beside a module: the file that it came from, and what to add to its lines


@record
class Launch:
    """A kernel, as one launch specialises it."""

    kernel: str
    module: str  # in `sources`
    signature: dict[str, str]  # an item of `--signature` for each parameter
    constants: frozenset[str]  # the parameters whose items are values
    tuned: frozenset[str]  # those of them that an autotuner set
    num_warps: int
    num_stages: int
    is_interpreted: bool
    # Of its first call:
    grid: tuple[int, ...]
    scalars: dict[str, object]
    time: int


@record
class Recorded:
    launch: Launch
    folder: Path

    @property
    def source(self) -> Path:
        return self.folder.parents[1] / SOURCES / f"{self.launch.module}.py"

    @property
    def calls(self) -> int:
        return (self.folder / CALLS).stat().st_size

    @property
    def why_unsaved(self) -> str | None:
        if (self.folder / ARGUMENTS).exists():
            return None
        return (self.folder / UNSAVED).read_text(encoding="utf-8")


@record
class Entrant:
    """How tkc makes a recorded launch."""

    path: Path  # of a manifest, or for the interpreter of a `.tk` file
    kernel: str
    passed: tuple[str, ...]  # Triton's parameters that it takes by position
    generics: dict[str, object]


class Outcome(Enum):
    SAME = "same"
    UNCHECKED = "not checked"
    DIFFERS = "differs"
    FAILS = "fails"
    UNCOMPILED = "does not compile"
    LEFT_OUT = "not imported"


@record
class Verdict:
    outcome: Outcome
    reason: str = ""
    seconds: tuple[float, float] | None = None  # Triton's, and tkc's


def read_recording(folder: Path) -> list[Recorded]:
    """In the order of their first calls."""
    paths = (folder / LAUNCHES).glob(f"*/{LAUNCH}")
    found = [Recorded(pickle.loads(path.read_bytes()), path.parent) for path in paths]
    return sorted(found, key=lambda each: each.launch.time)


def at_origin(diagnostic: Diagnostic) -> Diagnostic:
    """One about an extracted module, at its place in the user's own file."""
    return replace(diagnostic, span=diagnostic.span and _origin(diagnostic.span))


def _origin(span: SourceSpan) -> SourceSpan:
    with suppress(FileNotFoundError):
        path, shift = json.loads(Path(span.path).with_suffix(ORIGIN).read_bytes())
        return replace(span, path=path, line=span.line + shift)
    return span


def read_missed(folder: Path) -> list[str]:
    return sorted(path.read_text(encoding="utf-8") for path in (folder / MISSED).glob("[!.]*"))
