"""LLVM IR to PTX, through llvmlite. NVIDIA's back end runs this module in a process of its own."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from pathlib import Path

import llvmlite.binding as llvm

from tkc.backends.llvm_modules import parsed, pass_builder, tidying

_TRIPLE = "nvptx64-nvidia-cuda"


@cache
def _target() -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("tkc", "--nvptx-short-ptr")  # 32-bit addresses in shared memory
    # This pass takes time quadratic in the kernel's length, and `ptxas` does its job anyway.
    llvm.set_option("tkc", "--opt-disable=slsr")
    # This one splits a loop's addresses into more induction variables than they had parts.
    llvm.set_option("tkc", "--disable-lsr")
    return llvm.Target.from_triple(_TRIPLE)


def emit_ptx(text: str, arch: str, ptx_version: int, libdevice: Path | None = None) -> str:
    """`libdevice` is for a module that calls it, and only for such a one."""
    # Both are new, since a machine numbers calls and a context names things, from module to module.
    machine = _target().create_target_machine(cpu=arch, features=f"+ptx{ptx_version}", opt=3)
    context = llvm.create_context()
    module, builder = parsed(text, _TRIPLE, machine, context), pass_builder(machine)
    if libdevice:
        called = "\n".join(re.findall(r"^declare .*@__nv_.*", text, re.MULTILINE))
        bitcode = _linked_part(libdevice, called, module.data_layout)
        module.link_in(llvm.parse_bitcode(bitcode, context))
        builder.getModulePassManager().run(module, builder)
    else:
        tidying().run(module, builder)
    return str(machine.emit_assembly(module))


@lru_cache(maxsize=64)
def _linked_part(libdevice: Path, declarations: str, data_layout: str) -> bytes:
    """Bitcode for these functions. The whole library is too slow to read for each variant."""
    context = llvm.create_context()
    part = llvm.parse_assembly(declarations, context)
    library = llvm.parse_bitcode(libdevice.read_bytes(), context)
    for module in part, library:
        module.triple, module.data_layout = _TRIPLE, data_layout
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "linkonce_odr"  # so that only what is called is linked
    part.link_in(library)
    return bytes(part.as_bitcode())
