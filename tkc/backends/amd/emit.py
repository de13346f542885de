"""LLVM IR to assembly, through llvmlite. This module runs in a process of its own."""

from __future__ import annotations

from functools import cache

import llvmlite.binding as llvm

from tkc.backends.llvm_modules import parsed, pass_builder, tidying

_TRIPLE = "amdgcn-amd-amdhsa"


@cache
def _target() -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("tkc", "--amdhsa-code-object-version=5")  # the hidden arguments depend on it
    # Or every sum is kept in AGPRs, and copied out for each use. They still take what does not fit.
    llvm.set_option("tkc", "--amdgpu-mfma-vgpr-form")
    return llvm.Target.from_triple(_TRIPLE)


def emit_amdgcn(text: str, arch: str) -> str:
    machine = _target().create_target_machine(cpu=arch, opt=2, reloc="pic", codemodel="small")
    module = parsed(text, _TRIPLE, machine, llvm.create_context())
    tidying().run(module, pass_builder(machine))
    return str(machine.emit_assembly(module))
