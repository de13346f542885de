"""Dependencies in the form that Make, Ninja and CMake read.

    out/kernel.yaml out/kernel.sm_80.cubin: kernel.tk lib/helpers.tk
    lib/helpers.tk:

The empty rule lets Make carry on when an import has been deleted or renamed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tkc.errors import ArtifactError


def dependency_rules(outputs: Sequence[Path], sources: Sequence[Path]) -> bytes:
    """`sources` starts with the main file."""
    targets = " ".join(map(_target, outputs))
    lines = [f"{targets}: {' '.join(map(_escaped, sources))}"]
    lines += (f"{_target(source)}:" for source in sources[1:])
    return os.fsencode("\n".join(lines) + "\n")


def _target(path: Path) -> str:
    # A `%` would make a pattern rule. Only in a target does Make take the backslash away again.
    return _escaped(path).replace("%", r"\%")


def _escaped(path: Path) -> str:
    text = str(path)
    if found := re.search(r"[\n\r\t;|]|\\$", text):
        raise ArtifactError(f"a depfile cannot name {text!r}, since Make cannot quote {found[0]!r}")
    # Backslashes are doubled only where they would otherwise quote what follows.
    return re.sub(r"(\\*)([ #:])", r"\1\1\\\2", text).replace("$", "$$")
