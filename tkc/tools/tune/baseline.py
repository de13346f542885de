"""The kernel or op as its file stands, which gives the right answers and the time to beat."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tkc.artifact.manifest import Artifact, Signature
from tkc.driver import Settings, compile_file, compile_programs, translate_file
from tkc.driver.workers import Executor
from tkc.frontend import KernelDefinition, Program
from tkc.frontend.defines import OPTIONS
from tkc.frontend.program import OpDefinition
from tkc.support.diagnostics import Diagnostic, Note
from tkc.support.errors import CompileError
from tkc.support.options import Options
from tkc.tools.tune.usage import find_op_usage, find_usage


class Baseline:
    def __init__(
        self, path: Path, settings: Settings, space: Collection[str], executor: Executor | None
    ) -> None:
        (target,) = settings.targets
        program = translate_file(path, target, settings)
        kernel = _subject(program, space)
        builds = [compile_programs(path.name, b"", {target: program}, settings, executor)]
        self.sources = program.sources
        if isinstance(kernel, OpDefinition):
            self.usage = find_op_usage(kernel, program.callees)
        else:
            self.usage = find_usage(kernel)
        # What a line sets: the space, and what the kernel's own lines set.
        self.chosen = chosen = {*space, *kernel.set_by_lines}
        # The line will serve a build without all that would override it too, if there can be one.
        kept = {k: x for k, x in settings.defines.items() if k.rpartition(".")[2] not in chosen}
        self.plain: Settings | None = replace(settings, defines=kept, options=Options())
        try:
            if kept != settings.defines:
                builds.append(compile_file(path, self.plain, executor))
        except CompileError:
            self.plain = None
        self.references = [Artifact(build.manifest, build.files) for build in builds]
        self.artifact = self.references[0]
        self.spec: Signature = (self.artifact.manifest.kernels or self.artifact.manifest.ops)[0]


def _subject(program: Program, space: Collection[str]) -> KernelDefinition | OpDefinition:
    names = [each.spec.name for each in program.kernels] + [each.spec.name for each in program.ops]
    if len(names) > 1:
        raise CompileError(
            Diagnostic(f"name the kernel to tune; the kernels are {', '.join(names)}")
        )
    return _op(program.ops[0], space) if program.ops else _kernel(program.kernels[0], space)


def _op(op: OpDefinition, space: Collection[str]) -> OpDefinition:
    tunables = op.spec.entries[0].constants
    for name in space:
        if name not in tunables:
            advice = f"to tune a kernel's, give the op a tunable, and pass it on as `{name}=...`"
            has = Note(f"it has {', '.join(tunables) or 'none'}")
            message = f"the op `{op.spec.name}` has no tunable `{name}`"
            raise CompileError(Diagnostic(message, help=advice, notes=(has,)))
    return op


def _kernel(kernel: KernelDefinition, space: Collection[str]) -> KernelDefinition:
    if kernel.variants[0].grid is None:
        message = f"`{kernel.spec.name}` declares no `grid`, so its candidates cannot be launched"
        raise CompileError(Diagnostic(message, help="begin its body with `grid(...)`"))
    known = [*kernel.variants[0].constants, *OPTIONS]
    for name in space:
        if name not in known:
            message = f"`{kernel.spec.name}` has no tunable or option `{name}`"
            raise CompileError(Diagnostic(message, help=f"it has {', '.join(known)}"))
    return kernel
