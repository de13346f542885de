"""What the emitters do alike, in LLVM's own process."""

from __future__ import annotations

import llvmlite.binding as llvm

from tkc.support.errors import InternalError


def parsed(
    text: str, triple: str, machine: llvm.TargetMachine, context: llvm.ContextRef
) -> llvm.ModuleRef:
    try:
        module = llvm.parse_assembly(text, context)
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()  # LLVM may use all memory on a module that would fail this
    except RuntimeError as error:
        raise InternalError(f"LLVM refused the lowered kernel: {error}") from None
    return module


def pass_builder(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))


def tidying() -> llvm.ModulePassManager:
    """The lowering's own IR needs only this: a full pipeline costs more and gains nothing."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_jump_threading_pass()
    return passes
