"""What a worker runs. What it keeps between jobs only saves time."""

from __future__ import annotations

import gc
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tkc.frontend import Program, translate
from tkc.frontend.editing import Editing
from tkc.support.errors import CompileError
from tkc.tools.lsp import changes, reference
from tkc.tools.lsp import outline as outlines
from tkc.tools.lsp.facts import Analysis, Outline, Request, Symbol
from tkc.tools.lsp.sources import Files
from tkc.tools.lsp.values import value_notes

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_last_clean: dict[Path, changes.Snapshot] = {}


def start(niceness: int) -> None:
    os.nice(niceness)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def builtins() -> dict[str, Symbol]:
    return reference.builtins()


def outline(request: Request) -> Outline | None:
    try:
        return outlines.outline(request.path, Files(request), request.settings.include)
    except CompileError:
        return None


def check_edit(request: Request) -> Analysis:
    """The first variant of each kernel and op that has changed since the file was last clean."""
    path, files = request.path, Files(request)
    editing = Editing(files.parse, is_sample=True)
    if path in _last_clean:
        with suppress(CompileError):  # the translation will report it
            editing.skipped = changes.unaffected(_last_clean[path], path, Files(request))
    analysis = _check(request, editing, files)
    if not analysis.diagnostics:
        _last_clean[path] = changes.snapshot(path, files)
    return analysis


def check(request: Request, is_sample: bool) -> Analysis:
    """Every kernel and op, with the values of their expressions."""
    files = Files(request)
    editing = Editing(files.parse, is_sample=is_sample)
    analysis = _check(request, editing, files)
    return replace(analysis, notes=value_notes(editing.traces, files))


def explain(request: Request, kernel: str) -> Analysis:
    """Of the kernel's first variant. Its diagnostics are those of the back end."""
    from tkc.tools.lsp.findings import explain_sample

    files = Files(request)
    try:
        program = _translate(request, Editing(files.parse, is_sample=True), kernel)
        return explain_sample(program, request, files)
    except CompileError as error:
        return Analysis(error.diagnostics)


def formatted(request: Request) -> str | None:
    from tkc.tools.fmt import format_source

    try:
        return format_source(request.unsaved[request.path], str(request.path))
    except CompileError:
        return None


def _check(request: Request, editing: Editing, files: Files) -> Analysis:
    try:
        program = _translate(request, editing)
        diagnostics, kernels = program.warnings, tuple(x.spec.name for x in program.kernels)
    except CompileError as error:
        diagnostics, kernels = error.diagnostics, ()
    return Analysis(diagnostics, sources=frozenset(files.used), kernels=kernels)


def _translate(request: Request, editing: Editing, *kernels: str) -> Program:
    settings = request.settings
    return translate(
        request.path,
        target=settings.targets[0],
        options=settings.options,
        defines=settings.defines,
        kernels=kernels,
        include=settings.include,
        editing=editing,
    )
