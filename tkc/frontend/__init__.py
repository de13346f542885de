"""The front end: a `.tk` file in, and block IR for each variant of each kernel out.

It works by running the source at compile time. Constants are computed, run-time values become IR
ops, and helpers are inlined. From the outside in:

    modules, library, inputs          files, imports and the standard library
    signature, defines, variants      what there is to compile
    headers, launch, arguments        what the launcher must check, compute and pass
    size_checks, size_formulas        what it must check so that no dimension's arithmetic wraps
    exchanges                         that all of a cluster's programs come to each exchange
    kernels, program                  each variant's IR, and the form in which it is handed on
    statements, assignments           a body
    host                              an op's body
    flow, loops, merging              run-time control flow, without jumps
    expressions, calls, attributes    an expression
    operators, indexing, builtins     the IR for each operation
    constants, promotion, polynomials the rules that those follow
    formulas                          launch expressions, folded as they are built
    context, values                   what all of them share
    errors, error_collector           an error, and which ones to report
    suggestions                       advice for names from Triton, NumPy and Python
    limits                            when to give up
    editing                           what an editor asks of all this
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tkc import syntax
from tkc.frontend.context import Translation
from tkc.frontend.defines import check_names
from tkc.frontend.error_collector import ErrorCollector
from tkc.frontend.errors import SourceError, listing, suggest
from tkc.frontend.kernels import PlannedKernel
from tkc.frontend.limits import Budget, sampling_order
from tkc.frontend.modules import DeclaredKernel, Loader, Module, VariantLine
from tkc.frontend.program import KernelDefinition, Program, Variant
from tkc.frontend.statements import evaluate_constants
from tkc.frontend.values import Helper
from tkc.support.options import Options

if TYPE_CHECKING:
    from tkc.frontend.editing import Editing
    from tkc.frontend.host.ops import PlannedOp

__all__ = ["KernelDefinition", "Program", "Variant", "translate"]

_NO_OPTIONS = Options()
_FIRST_TO_OVERLAP = 90  # of the values of `SM`


def translate(
    path: Path,
    *,
    target: str,
    options: Options = _NO_OPTIONS,
    defines: Mapping[str, object] = {},
    kernels: Sequence[str] = (),
    include: Sequence[Path] = (),
    variants: Sequence[Path] = (),
    debug: bool = False,
    editing: Editing | None = None,
) -> Program:
    """Compile the named `kernels` of a file, or all of them, to block IR.

    The keys of `defines` are `NAME` or `KERNEL.NAME`. Its values are Python's, or the text after
    `-D NAME=`. Raises `CompileError` with the first error in each kernel that has one.
    """
    translation = Translation(target, debug, editing)
    loader = Loader(translation, [Path(folder) for folder in include], evaluate_constants)
    errors = ErrorCollector()
    with errors.collecting():
        module = loader.load(Path(path))
        module.check()
        declared = module.kernels()
        preferred = _read_variants(module, declared, variants)
        if editing and not declared:  # a file of helpers
            return Program((), translation.warnings(), tuple(loader.sources))
        selected = _select(module, declared if kernels else module.exports(), kernels)
        has_ops = any(isinstance(each.definition, syntax.Op) for each in declared.values())
        definable = loader.all_kernels() if has_ops else declared
        if editing:
            selected = [x for x in selected if x.definition.name.text not in editing.skipped]
        else:  # an editor's defines serve all its files, so any may be unknown here
            check_names(defines, {name: kernel.definition for name, kernel in definable.items()})
    errors.report()

    lines = [VariantLine(line, module) for line in preferred]
    plans: dict[int, PlannedKernel] = {}
    for position, kernel in enumerate(selected):
        name = kernel.definition.name
        with errors.collecting(position):
            own = [each for each in lines if each.line.kernel.text == name.text]
            plans[position] = PlannedKernel(kernel, options, defines, own)
            translation.budget.add_variants(len(plans[position].candidates), name.span)
    ops = {
        n: plans.pop(n)
        for n, x in list(plans.items())
        if isinstance(x.declared.definition, syntax.Op)
    }
    _compile_bodies(plans, translation.budget, errors)
    definitions = tuple(plan.definition() for plan in plans.values())
    program = Program(definitions, (), ())
    if ops:
        program = _with_ops(program, ops, module, options, defines, lines, errors)
    sources = (*loader.sources, *map(Path, variants))
    inputs = None if translation.has_printed else translation.inputs
    return replace(program, warnings=translation.warnings(), sources=sources, inputs=inputs)


def _with_ops(
    program: Program,
    plans: Mapping[int, PlannedKernel],
    module: Module,
    options: Options,
    defines: Mapping[str, object],
    preferred: Sequence[VariantLine],
    errors: ErrorCollector,
) -> Program:
    """The ops are traced first, since their calls say what to compile of each kernel."""
    from tkc.frontend.host.callees import Callees
    from tkc.frontend.host.ops import PlannedOp, overlapping

    budget, callees = module.loader.translation.budget, Callees(module, options, defines, preferred)
    ops = {position: PlannedOp(plan, callees) for position, plan in plans.items()}
    _compile_bodies(ops, budget, errors)
    if module.loader.translation.is_sample:
        return program
    called = {call.callee for op in ops.values() for call in op.calls()}
    reached = [each for name, each in callees.reached().items() if name in called]
    with errors.collecting():
        if not (reached or program.kernels):
            raise SourceError("no op of this file launches a kernel", next(iter(ops.values())).span)
        for each in reached:
            each.plan.candidates = [each.plan.candidates[n] for n in sorted(each.candidates)]
            budget.add_variants(len(each.candidates), each.plan.span)
    errors.report()
    _compile_bodies({n: each.plan for n, each in enumerate(reached)}, budget, errors)
    definitions = {each.name: each.definition() for each in reached}
    finished = tuple(op.definition(definitions) for op in ops.values())
    kernels = tuple(definitions.values())
    if module.loader.translation.sm >= _FIRST_TO_OVERLAP:
        finished, kernels = overlapping(finished, definitions)
    return replace(program, ops=finished, callees=kernels)


def _compile_bodies(
    plans: Mapping[int, PlannedKernel | PlannedOp], budget: Budget, errors: ErrorCollector
) -> None:
    bodies = [
        (position, n) for position, plan in plans.items() for n in range(len(plan.candidates))
    ]
    try:
        for done, (position, number) in enumerate(sampling_order(bodies)):
            if not errors.has_earlier(position, number):
                plan, remaining = plans[position], len(bodies) - done
                with errors.collecting(position, number), budget.for_variant(remaining, plan.span):
                    plan.compile(number)
    finally:
        for line in (line for plan in plans.values() for line in plan.printed()):
            print(line)
    errors.report()


def _select(
    module: Module, kernels: Mapping[str, DeclaredKernel], names: Sequence[str]
) -> list[DeclaredKernel]:
    if not kernels:
        helpers = (name for name in module.names if isinstance(module.lookup(name), Helper))
        span = next((module.names[name].span for name in helpers), None)
        advice = "`def` makes a helper; a kernel begins `kernel name(...):`"
        raise SourceError(f"`{module.path}` has no kernel", span, help=advice)
    for name in names:
        if name not in kernels:
            advice = suggest(name, kernels) or f"it has {listing(kernels, 'and')}"
            raise SourceError(f"`{module.path}` has no kernel `{name}`", help=advice)
    return [kernel for name, kernel in kernels.items() if name in names or not names]


def _read_variants(
    module: Module, kernels: Collection[str], paths: Sequence[Path]
) -> list[syntax.Variant]:
    """The lines of the `--variants` files. Those of `module` itself are only checked."""
    lines, parse_file = [], module.loader.translation.inputs.parse_file
    for statement in (each for path in paths for each in parse_file(Path(path))):
        if isinstance(statement, syntax.Variant):
            lines.append(statement)
        elif syntax.docstring(statement) is None:
            raise SourceError("a file of variants holds only `variant` lines", statement.span)
    for line in (*module.variants, *lines):
        if (name := line.kernel.text) not in kernels:
            message, advice = f"there is no kernel `{name}`", suggest(name, kernels)
            if line in module.variants:
                raise SourceError(message, line.kernel.span, help=advice)
            # One file of variants may serve several source files.
            module.loader.translation.warn(message, line.kernel.span, help=advice or "")
    return lines
