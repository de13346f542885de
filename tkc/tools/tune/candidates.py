"""Compile one point of the search space for one case.

The point's settings override the file's, as `-D` would. Of the variants that are then left, only
the one that the case would launch is compiled. So whatever the space does not mention stays as the
file chooses it for that size.
"""

from __future__ import annotations

import ast
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tkc.artifact.expressions import evaluate
from tkc.artifact.host_steps import calls
from tkc.artifact.manifest import Artifact, Body, Signature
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
    program: Program  # of one kernel with one variant, or of one op with one body
    settings: Settings

    @property
    def spec(self) -> Signature:
        return (self.program.kernels or self.program.ops)[0].spec

    @property
    def variant(self) -> Variant | Body:
        program = self.program
        return program.ops[0].spec.entries[0] if program.ops else program.kernels[0].variants[0]

    def spelled(self) -> dict[str, str]:
        """Each generic, tunable and option, with its value as source text."""
        if isinstance(variant := self.variant, Body):
            return _keywords(self.program.ops[0].sources[0].description)
        options = asdict(variant.options).items()
        return _keywords(variant.description) | {n: str(x) for n, x in options if x is not None}


def _keywords(description: str) -> dict[str, str]:
    text = f"_({description})"
    call = ast.parse(text, mode="eval").body
    assert isinstance(call, ast.Call)
    return {str(x.arg): str(ast.get_source_segment(text, x.value)) for x in call.keywords}


def choose(
    path: Path, settings: Settings, spec: Signature, binding: Binding, point: Point
) -> Candidate | str:
    """The candidate at `point`, or why there is none."""
    absent = binding.absent
    case: dict[str, object] = {name: [value] for name, value in binding.generics.items()}
    case |= {p.name: None if p.name in absent else "present" for p in spec.params if p.optional}
    defines = {f"{spec.name}.{name}": value for name, value in {**case, **point}.items()}
    (target,) = settings.targets
    try:
        program = translate_file(
            path, target, replace(settings, defines={**settings.defines, **defines})
        )
        for only in _bodies(program) if program.ops else _variants(program, binding):
            variant = (candidate := Candidate(path.name, only, settings)).variant
            scope = {**binding.scope, **variant.constants}
            if all(evaluate(condition, scope) for condition in variant.when):
                return candidate
    except CompileError as error:
        return error.diagnostics[0].message
    except LaunchError as error:
        return str(error)
    return "no variant admits these arguments"


def _variants(program: Program, binding: Binding) -> Iterator[Program]:
    """The program with each alone, in the launcher's order."""
    (kernel,) = program.kernels
    for variant in sorted(kernel.variants, key=partial(_rank, binding)):
        yield replace(program, kernels=(replace(kernel, variants=(variant,)),))


def _bodies(program: Program) -> Iterator[Program]:
    (op,) = program.ops
    for body, source in zip(op.spec.entries, op.sources, strict=True):
        only = replace(op, spec=replace(op.spec, entries=(body,)), sources=(source,))
        if called := {call.callee for call in calls(body.steps)}:
            callees = tuple(each for each in program.callees if each.spec.name in called)
            yield replace(program, ops=(only,), callees=callees)


def _rank(binding: Binding, variant: Variant) -> tuple[int, ...]:
    """Its place in the launcher's order."""
    return () if variant.cost is None else (evaluate(variant.cost, binding.scope),)


def choose_by_line(
    path: Path, settings: Settings, spec: Signature, binding: Binding, point: Point, line: str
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
