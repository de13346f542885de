"""Compile one point of the search space for one case.

The point's settings override the file's, as `-D` would. Of the variants that are then left, only
the one that the case would launch is compiled. So whatever the space does not mention stays as the
file chooses it for that size.
"""

from __future__ import annotations

import ast
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tkc.artifact.expressions import evaluate
from tkc.artifact.manifest import Artifact, KernelSpec
from tkc.driver import Settings, compile_programs, translate_file
from tkc.frontend import Program, Variant
from tkc.support.errors import CompileError, InternalError, LaunchError
from tkc.support.records import record

if TYPE_CHECKING:
    from tkc.runtime.binding import Binding

Point = Mapping[str, str]  # a value for each name in the space, as the user wrote it


@record
class Candidate:
    """All that a worker needs, which has no source files."""

    source_name: str
    program: Program  # of one kernel with one variant
    settings: Settings

    @property
    def variant(self) -> Variant:
        return self.program.kernels[0].variants[0]

    def spelled(self) -> dict[str, str]:
        """Each generic, tunable and option, with its value as source text."""
        text = f"_({self.variant.description})"
        call = ast.parse(text, mode="eval").body
        assert isinstance(call, ast.Call)
        values = {str(x.arg): str(ast.get_source_segment(text, x.value)) for x in call.keywords}
        options = asdict(self.variant.options).items()
        return values | {name: str(value) for name, value in options if value is not None}


def choose(
    path: Path, settings: Settings, spec: KernelSpec, binding: Binding, point: Point
) -> Candidate | str:
    """The candidate at `point`, or why there is none."""
    absent = binding.absent
    case: dict[str, object] = {name: [value] for name, value in binding.generics.items()}
    case |= {p.name: None if p.name in absent else "present" for p in spec.params if p.optional}
    defines = {f"{spec.name}.{name}": value for name, value in {**case, **point}.items()}
    (sm,) = settings.targets
    try:
        program = translate_file(
            path, sm, replace(settings, defines={**settings.defines, **defines})
        )
        (kernel,) = program.kernels
        for variant in sorted(kernel.variants, key=partial(_rank, binding)):
            scope = {**binding.scope, **variant.constants}
            if all(evaluate(condition, scope) for condition in variant.when):
                only = replace(program, kernels=(replace(kernel, variants=(variant,)),))
                return Candidate(path.name, only, settings)
    except CompileError as error:
        return error.diagnostics[0].message
    except LaunchError as error:
        return str(error)
    return "no variant admits these arguments"


def _rank(binding: Binding, variant: Variant) -> tuple[int, ...]:
    """Its place in the launcher's order."""
    return () if variant.cost is None else (evaluate(variant.cost, binding.scope),)


def choose_by_line(
    path: Path, settings: Settings, spec: KernelSpec, binding: Binding, point: Point, line: str
) -> Candidate | str:
    """As `choose`, in a build that has `line` in a variants file."""
    with tempfile.TemporaryDirectory() as folder:
        (lines := Path(folder) / "line.tk").write_text(line, encoding="utf-8")
        return choose(path, replace(settings, variants=(lines,)), spec, binding, point)


def build(candidate: Candidate) -> Artifact | str:
    """The compiled candidate, or why it cannot be had."""
    programs = dict.fromkeys(candidate.settings.targets, candidate.program)
    try:
        built = compile_programs(candidate.source_name, b"", programs, candidate.settings)
    except CompileError as error:
        return error.diagnostics[0].message
    except InternalError as error:
        return f"a bug in tkc, which `tkc compile` will report: {error}"
    return Artifact(built.manifest, built.files)
