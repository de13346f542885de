"""LLVM IR to SPIR-V, through llvmlite. This module runs in a process of its own.

LLVM does not optimize here. Every driver does, and `instcombine` makes types and intrinsics that
SPIR-V lacks.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import llvmlite.binding as llvm

from tkc.backends.llvm_modules import parsed, pass_builder

_TRIPLE = "spirv64-unknown-unknown"
# To tell whether a `printf` needs this, LLVM looks at the registers of the module's last function.
# None does, so it is allowed, and then taken out.
_EXTENSION = "SPV_EXT_relaxed_printf_string_address_space"
_OP_EXTENSION = 10


def emit_spirv(texts: Sequence[str]) -> bytes:
    """Only once in a process: LLVM's target keeps ids from a module, and spoils the next."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("tkc", f"--spirv-ext=+{_EXTENSION}")
    # With this it folds constants into a form that it later stops at, where it needs a constant.
    llvm.set_option("tkc", "--enable-cse-in-irtranslator=false")
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(opt=0)
    context = llvm.create_context()
    whole = parsed("", _TRIPLE, machine, context)
    for text in texts:
        whole.link_in(parsed(text, _TRIPLE, machine, context))
    passes = llvm.create_new_module_pass_manager()
    passes.add_aggressive_dce_pass()
    passes.run(whole, pass_builder(machine))
    return bytes(machine.emit_object(whole)).replace(_declaration(_EXTENSION), b"", 1)


def _declaration(extension: str) -> bytes:
    words = len(extension) // 4 + 1
    return struct.pack(f"<HH{4 * words}s", _OP_EXTENSION, 1 + words, extension.encode())
