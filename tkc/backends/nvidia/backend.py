"""NVIDIA's `Backend`: all that the driver sees of this package."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tkc.analysis.dependence import loads_beside_dots
from tkc.analysis.vectorization import BulkAccess
from tkc.backends import Backend, Code, Linked
from tkc.backends.llvm_process import run_llvm
from tkc.backends.nvidia import EMITTER, copy_engine, toolkit
from tkc.backends.nvidia.assemble import assemble
from tkc.backends.nvidia.hardware import TURN_BARRIERS, WARPGROUP
from tkc.backends.nvidia.instructions.isa import LIBDEVICE_PREFIX
from tkc.backends.nvidia.instructions.kernel import PtxLowering
from tkc.backends.nvidia.join_ptx import join_ptx
from tkc.backends.nvidia.passes.multicast import multicast
from tkc.backends.nvidia.passes.narrow_dots import narrow_dots
from tkc.backends.nvidia.passes.select_stores import select_stores, store_candidates
from tkc.backends.nvidia.passes.stream_stores import stream_stores
from tkc.backends.nvidia.target import NvidiaTarget, target_for
from tkc.backends.nvidia.workarounds.hide_accumulators import hide_accumulators
from tkc.backends.nvidia.workarounds.renew_operands import renew_operands
from tkc.backends.nvidia.workarounds.respell import respell
from tkc.ir.core import Kernel, Op
from tkc.ir.target import Target
from tkc.lower.module import Module
from tkc.passes.pipeline import BackendPasses, Pass
from tkc.passes.schedule.take_turns import take_turns
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError

_LAST_TESTED = 90


class Nvidia(Backend):
    lowering = PtxLowering

    def target(self, name: str, portable: bool) -> Target:
        if portable and name.endswith("a"):
            message = f"`{name}` runs on one GPU alone, so it cannot be portable"
            raise CompileError(Diagnostic(message, help="leave out `--portable`, or name `sm_100`"))
        return target_for(name, portable)

    def bulk_accesses(self, kernel: Kernel, target: Target, num_warps: int) -> dict[Op, BulkAccess]:
        assert isinstance(target, NvidiaTarget)
        if (tma := target.copy_engine) is None:
            return {}
        loads = filter(tma.could_load, loads_beside_dots(kernel))
        stores = store_candidates(kernel, target, num_warps)
        return copy_engine.requirements(tma, kernel, loads, stores)

    def passes(self, target: Target, num_warps: int, cluster: int) -> BackendPasses:
        assert isinstance(target, NvidiaTarget)
        if not (target.copy_engine and target.copy_engine.multicasts):
            cluster = 1
        threads = target.threads(num_warps)
        for_dots: list[Pass] = [
            partial(narrow_dots, num_warps=num_warps),  # asks where the left operand is
            renew_operands,  # likewise
        ]
        for_groups: list[Pass] = [
            partial(
                take_turns, threads=threads, group_warps=WARPGROUP, most_groups=len(TURN_BARRIERS)
            )
        ]
        if target.has_tensor_memory:  # where one thread issues for all, there are no turns
            from tkc.backends.nvidia.passes.tensor_memory import use_tensor_memory

            for_dots, for_groups = [use_tensor_memory], []
        return BackendPasses(
            before_scheduling=[partial(select_stores, target=target, num_warps=num_warps)],
            after_scheduling=[partial(multicast, cluster=cluster, threads=threads)],
            after_layouts=for_dots,
            after_barriers=[
                stream_stores,  # asks which buffers share bytes
                *for_groups,  # a turn must not hold a barrier
            ],
        )

    def emit(self, module: Module) -> Code:
        assert isinstance(module.target, NvidiaTarget)
        text = module.text()
        libdevice = toolkit.libdevice() if f"@{LIBDEVICE_PREFIX}" in text else None
        version = module.target.ptx_version
        # For later GPUs LLVM would choose instructions that no test has run. `link` names the GPU.
        arch = module.arch if module.target.sm <= _LAST_TESTED else f"sm_{_LAST_TESTED}"
        ptx = run_llvm(EMITTER, "emit_ptx", text, arch, version, libdevice)
        return Code(hide_accumulators(respell(ptx)), module.arch, module.inline_asm)

    def link(self, parts: Sequence[Code], assembler: Path | None) -> Linked:
        # `sm_90a` has all that `sm_90` has, and the whole binary needs it if any entry does.
        arch = max(part.arch for part in parts)
        inline_asm = next((part.inline_asm for part in parts if part.inline_asm), None)
        ptx = join_ptx([part.text for part in parts], arch)
        return assemble(Code(ptx, arch, inline_asm), assembler)

    def tool_versions(self, assembler: Path | None) -> str:
        return f"ptxas {toolkit.find_ptxas(assembler).version}"

    def tool_files(self) -> list[Path]:
        return toolkit.installed_files()


BACKEND = Nvidia()
