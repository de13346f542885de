"""What a worker runs. Between jobs it keeps syntax trees, and the traces of its last check."""

from __future__ import annotations

import gc
import os

from tkc.frontend import Program, translate
from tkc.frontend.editing import Editing
from tkc.support.errors import CompileError
from tkc.tools.lsp import outline as outlines
from tkc.tools.lsp import reference
from tkc.tools.lsp.facts import Analysis, Notes, Outline, Request, Symbol
from tkc.tools.lsp.sources import Files
from tkc.tools.lsp.values import value_notes

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_last_check: dict[int, tuple[Editing, Files]] = {}  # by its request's number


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


def check(request: Request, is_sample: bool) -> Analysis:
    files = Files(request)
    editing = Editing(files.parse, is_sample=is_sample)
    _last_check.clear()
    _last_check[request.number] = editing, files
    try:
        program = _translate(request, editing)
        diagnostics, kernels = program.warnings, tuple(x.spec.name for x in program.kernels)
    except CompileError as error:
        diagnostics, kernels = error.diagnostics, ()
    return Analysis(diagnostics, sources=frozenset(files.used), kernels=kernels)


def values(request: Request, is_sample: bool) -> Notes:
    """This is apart from `check`, so that the diagnostics need not wait for it."""
    if request.number not in _last_check:
        check(request, is_sample)
    editing, files = _last_check.pop(request.number)
    return value_notes(editing.traces, files)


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


def _translate(request: Request, editing: Editing, *kernels: str) -> Program:
    settings = request.settings
    return translate(
        request.path,
        sm=settings.targets[0],
        options=settings.options,
        defines=settings.defines,
        kernels=kernels,
        include=settings.include,
        editing=editing,
    )
