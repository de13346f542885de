"""LLVM IR to SPIR-V, through llvmlite. This module runs in a process of its own.

LLVM does not optimize here. Every driver does, and `instcombine` makes types and intrinsics that
SPIR-V lacks.
"""

from __future__ import annotations

from collections.abc import Sequence

import llvmlite.binding as llvm

from tkc.backends.llvm_modules import parsed, pass_builder

_TRIPLE = "spirv64-unknown-unknown"


def emit_spirv(texts: Sequence[str]) -> bytes:
    """Only once in a process: LLVM's target keeps ids from a module, and spoils the next."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(opt=0)
    context = llvm.create_context()
    whole = parsed("", _TRIPLE, machine, context)
    for text in texts:
        whole.link_in(parsed(text, _TRIPLE, machine, context))
    passes = llvm.create_new_module_pass_manager()
    passes.add_aggressive_dce_pass()
    passes.run(whole, pass_builder(machine))
    return bytes(machine.emit_object(whole))
