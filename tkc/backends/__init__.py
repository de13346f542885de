"""What is particular to one vendor's GPUs, a package each.

The driver sees a vendor only as a `Backend`. This file is imported before LLVM is started, so it
must load none of the compiler.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tkc.artifact.manifest import ImageKind
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

if TYPE_CHECKING:
    from tkc.analysis.vectorization import BulkAccess
    from tkc.ir.core import Kernel, Op
    from tkc.ir.target import Target
    from tkc.lower.kernel import KernelLowering
    from tkc.lower.module import Module
    from tkc.passes.pipeline import BackendPasses


@record
class Code:
    """What LLVM made of some entries, in the vendor's assembly language."""

    text: str
    arch: str
    inline_asm: SourceSpan | None  # the first that the user wrote, which is to blame for a refusal


@record
class Usage:
    """What the vendor's assembler reports about an entry."""

    registers: int
    spill_bytes: int
    losses: tuple[str, ...]  # of speed, in its own words


@record
class Linked:
    arch: str
    images: dict[ImageKind, bytes]  # by kind, which is also the suffix of the file
    usage: dict[str, Usage]  # by symbol
    tools: dict[str, str]  # the version of each that made it


class Backend(ABC):
    """One vendor's compiler. It has no state, so a job can take it to another machine.

    `assembler` is one that the user chose, in place of the one that tkc installs.
    """

    lowering: ClassVar[type[KernelLowering]]  # which brings its `Isa`

    @abstractmethod
    def target(self, name: str, portable: bool) -> Target:
        """A `portable` one does without the instructions that later GPUs lack."""

    def bulk_accesses(self, kernel: Kernel, target: Target, num_warps: int) -> dict[Op, BulkAccess]:
        """The accesses that its passes would give to a copy engine, under a strong enough guard."""
        return {}

    @abstractmethod
    def passes(self, target: Target, num_warps: int, cluster: int) -> BackendPasses:
        """Its own, for one entry."""

    @abstractmethod
    def emit(self, module: Module) -> Code:
        """Run LLVM on the entries of one variant."""

    @abstractmethod
    def link(self, parts: Sequence[Code], assembler: Path | None) -> Linked:
        """Make one target's images from the code of all its variants."""

    @abstractmethod
    def tool_versions(self, assembler: Path | None) -> str:
        """Of the vendor's own tools, as far as they decide the bytes."""

    @abstractmethod
    def tool_files(self) -> list[Path]:
        """Where those that tkc installs are."""
