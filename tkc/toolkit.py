"""Find the two parts of NVIDIA's toolkit that tkc uses: `ptxas` and libdevice.

A wheel's copy comes first, so that the output does not depend on what else is installed.
"""

from __future__ import annotations

import importlib.util
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tkc.diagnostics import Diagnostic
from tkc.errors import CompileError


@cache
def ptxas() -> Path:
    return _find("bin/ptxas")


@cache
def libdevice() -> Path:
    return _find("nvvm/libdevice/libdevice.10.bc")


def _roots() -> Iterator[Path]:
    wheels = importlib.util.find_spec("nvidia")
    for release in ("cuda_nvcc", "cu13"):
        for folder in (wheels and wheels.submodule_search_locations) or ():
            yield Path(folder, release)
    if on_path := shutil.which("ptxas"):
        yield Path(on_path).resolve().parent.parent


def _find(part: str) -> Path:
    for root in _roots():
        if (root / part).is_file():
            return root / part
    advice = "install it with `pip install nvidia-cuda-nvcc-cu12==12.9.86`"
    raise CompileError(Diagnostic(f"cannot find NVIDIA's `{Path(part).name}`", help=advice))
