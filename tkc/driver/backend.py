"""The one place that picks a back end. None is imported until a target of its vendor is named.

A back end is the package `tkc.backends.VENDOR`. Its `__init__` names the `EMITTER` that runs in
LLVM's process and the modules that it `NEEDS`, and its module `backend` has the `BACKEND`.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from tkc.backends import Backend
from tkc.backends.llvm_process import start_llvm
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.support.targets import vendor


def start_backend(target: str) -> None:
    """Have its LLVM load in the background, while it and the rest of the compiler are imported."""
    start_llvm(_package(target).EMITTER)


def pick_backend(target: str) -> Backend:
    backend: Backend = import_module(f"{_package(target).__name__}.backend").BACKEND
    return backend


def _package(target: str) -> ModuleType:
    extra = vendor(target)
    package = import_module(f"tkc.backends.{extra}")
    if not all(map(find_spec, package.NEEDS)):
        message = f"the target `{target}` needs tkc's extra `{extra}`"
        advice = f"run `pip install '.[{extra}]'` in the folder that you installed tkc from"
        raise CompileError(Diagnostic(message, help=advice))
    return package


@record
class Toolchain:
    """The vendors' tools that a build for `targets` runs."""

    targets: tuple[str, ...]
    ptxas: Path | None  # None: the one that tkc installs

    def assembler(self, target: str) -> Path | None:
        """The one that the user chose for `target`, if any."""
        return self.ptxas if vendor(target) == "nvidia" else None

    def versions(self) -> list[str]:
        return [pick_backend(x).tool_versions(self.assembler(x)) for x in self._one_of_each()]

    def files(self) -> list[Path]:
        """Of those that tkc installs."""
        return [path for x in self._one_of_each() for path in pick_backend(x).tool_files()]

    def _one_of_each(self) -> list[str]:
        return list({vendor(target): target for target in self.targets}.values())
