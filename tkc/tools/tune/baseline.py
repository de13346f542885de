"""The kernel as its file stands, which gives the right answers and the time to beat."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from tkc.artifact.manifest import Artifact
from tkc.driver import Settings, compile_file, compile_programs, translate_file
from tkc.frontend import KernelDefinition
from tkc.frontend.defines import OPTIONS
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.options import Options
from tkc.tools.tune.usage import find_usage


class Baseline:
    def __init__(
        self, path: Path, settings: Settings, space: Collection[str], executor: Executor | None
    ) -> None:
        (sm,) = settings.targets
        program = translate_file(path, sm, settings)
        kernel = _only_kernel(program.kernels, space)
        builds = [compile_programs(path.name, b"", {sm: program}, settings, executor)]
        self.usage, self.sources = find_usage(kernel), program.sources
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
        self.artifact, self.spec = self.references[0], builds[0].manifest.kernels[0]


def _only_kernel(kernels: Sequence[KernelDefinition], space: Collection[str]) -> KernelDefinition:
    if len(kernels) > 1:
        names = ", ".join(kernel.spec.name for kernel in kernels)
        raise CompileError(Diagnostic(f"name the kernel to tune; the kernels are {names}"))
    (kernel,) = kernels
    if kernel.variants[0].grid is None:
        message = f"`{kernel.spec.name}` declares no `grid`, so its candidates cannot be launched"
        raise CompileError(Diagnostic(message, help="begin its body with `grid(...)`"))
    known = [*kernel.variants[0].constants, *OPTIONS]
    for name in space:
        if name not in known:
            message = f"`{kernel.spec.name}` has no tunable or option `{name}`"
            raise CompileError(Diagnostic(message, help=f"it has {', '.join(known)}"))
    return kernel
