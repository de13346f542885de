"""Intel's `Backend`: all that the driver sees of this package."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tkc.backends import Backend, Code, Linked, Usage
from tkc.backends.intel import EMITTER
from tkc.backends.intel.function import without_bfloats
from tkc.backends.intel.kernel import SpirvLowering
from tkc.backends.intel.target import SPIRV
from tkc.backends.llvm_process import run_llvm
from tkc.ir.target import Target
from tkc.lower.module import Module
from tkc.passes.pipeline import BackendPasses

_ENTRY = re.compile(r"^define spir_kernel void @(\w+)", re.MULTILINE)
_UNKNOWN = Usage(registers=0, spill_bytes=0, losses=())  # until a device's driver has built it


class Intel(Backend):
    lowering = SpirvLowering

    def target(self, name: str, portable: bool) -> Target:
        return SPIRV

    def passes(self, target: Target, num_warps: int, cluster: int) -> BackendPasses:
        return BackendPasses()

    def emit(self, module: Module) -> Code:
        """SPIR-V numbers everything through a whole module, so the code stays LLVM IR till then."""
        return Code(without_bfloats(module.text()), module.arch, None)

    def link(self, parts: Sequence[Code], assembler: Path | None) -> Linked:
        texts = [part.text for part in parts]
        usage = {symbol: _UNKNOWN for text in texts for symbol in _ENTRY.findall(text)}
        image = run_llvm(EMITTER, "emit_spirv", texts, reuse=False)
        return Linked(SPIRV.name, {"spv": image}, usage, {})

    def tool_versions(self, assembler: Path | None) -> str:
        return ""

    def tool_files(self) -> list[Path]:
        return []


BACKEND = Intel()
