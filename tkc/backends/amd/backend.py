"""AMD's `Backend`: all that the driver sees of this package."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tkc.analysis.vectorization import BulkAccess
from tkc.backends import Backend, Code, Linked
from tkc.backends.amd import EMITTER, link
from tkc.backends.amd.kernel import AmdgcnLowering
from tkc.backends.amd.target import TARGETS
from tkc.backends.llvm_process import run_llvm
from tkc.ir.core import Kernel, Op
from tkc.ir.target import Target
from tkc.lower.module import Module
from tkc.passes.pipeline import BackendPasses


class Amd(Backend):
    lowering = AmdgcnLowering

    def target(self, name: str, portable: bool) -> Target:
        return TARGETS[name]

    def bulk_accesses(self, kernel: Kernel, target: Target, num_warps: int) -> dict[Op, BulkAccess]:
        return {}

    def passes(self, target: Target, num_warps: int, cluster: int) -> BackendPasses:
        return BackendPasses()

    def emit(self, module: Module) -> Code:
        return Code(run_llvm(EMITTER, "emit_amdgcn", module.text(), module.arch), module.arch, None)

    def link(self, parts: Sequence[Code], assembler: Path | None) -> Linked:
        return link.link(parts)

    def tool_versions(self, assembler: Path | None) -> str:
        return f"ziglang {link.zig_version()}"

    def tool_files(self) -> list[Path]:
        return [link.zig()]


BACKEND = Amd()
