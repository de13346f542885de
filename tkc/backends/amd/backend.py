"""AMD's `Backend`: all that the driver sees of this package."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tkc.backends import Backend, Code, Linked
from tkc.backends.amd import EMITTER, link
from tkc.backends.amd.kernel import AmdgcnLowering, sparing_registers
from tkc.backends.amd.target import TARGETS
from tkc.backends.llvm_process import run_llvm
from tkc.ir.target import Target
from tkc.lower.module import Module
from tkc.passes.memory.swizzle_operands import swizzle_operands
from tkc.passes.pipeline import BackendPasses
from tkc.support.errors import InternalError


class Amd(Backend):
    lowering = AmdgcnLowering

    def target(self, name: str, portable: bool) -> Target:
        return TARGETS[name]

    def passes(self, target: Target, num_warps: int, cluster: int) -> BackendPasses:
        return BackendPasses(after_layouts=[swizzle_operands])

    def emit(self, module: Module) -> Code:
        """LLVM's usual order starts loads early. An entry that then spills gets another try."""
        text, arch = module.text(), module.arch
        assembly = run_llvm(EMITTER, "emit_amdgcn", text, arch)
        if spills := link.spills(assembly):
            with suppress(InternalError):  # that scheduler is less tried, and the first will do
                frugal = run_llvm(EMITTER, "emit_amdgcn", sparing_registers(text, spills), arch)
                if sum(link.spills(frugal).values()) < sum(spills.values()):
                    assembly = frugal
        return Code(assembly, arch, None)

    def link(self, parts: Sequence[Code], assembler: Path | None) -> Linked:
        return link.link(parts)

    def tool_versions(self, assembler: Path | None) -> str:
        return f"ziglang {link.zig_version()}"

    def tool_files(self) -> list[Path]:
        return [link.zig()]


BACKEND = Amd()
