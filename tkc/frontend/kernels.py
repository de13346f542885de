"""Compile one kernel: read its signature, plan its variants, and trace the body of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import cleandoc
from typing import Any

from tkc import syntax
from tkc.artifact import manifest
from tkc.frontend.defines import read_overrides
from tkc.frontend.expressions import Scope
from tkc.frontend.headers import docstring
from tkc.frontend.modules import Module
from tkc.frontend.program import KernelDefinition, Variant
from tkc.frontend.signature import Signature, public_value, read_signature
from tkc.frontend.statements import Tracer
from tkc.frontend.variants import Candidate, Planner, describe_variant, in_variant
from tkc.ir.core import Kernel
from tkc.ir.origins import written_arguments
from tkc.ir.types import I64
from tkc.options import Options


def define_kernel(
    module: Module,
    kernel: syntax.Kernel,
    options: Options,
    defines: Mapping[str, object],
    preferred: Sequence[syntax.Variant],
) -> KernelDefinition:
    scope = Scope(Tracer(module.loader.translation), module, {})
    signature = read_signature(scope, kernel)
    overrides = read_overrides(scope, kernel.name.text, signature, options, defines)
    variants, written = [], set[str]()
    candidates = Planner(module, kernel, signature, overrides).plan(preferred)
    budget, costs = module.loader.translation.budget, list[int]()
    budget.add_variants(len(candidates), kernel.name.span)
    for candidate in candidates:
        # Those that remain are taken to be no smaller than the smallest so far.
        budget.expect(min(costs, default=0) * (len(candidates) - len(costs)), kernel.name.span)
        with budget.for_variant(costs):
            variants.append(variant := _compile(kernel, signature, candidate))
        written.update(candidate.arguments.owners[x] for x in written_arguments(variant.kernel))
    return KernelDefinition(_spec(kernel, signature, written), tuple(variants), kernel.name.span)


def _compile(kernel: syntax.Kernel, signature: Signature, candidate: Candidate) -> Variant:
    tracer, scope, case = candidate.tracer, candidate.arguments.scope, candidate.case
    if I64 in signature.dimensions.values():
        tracer.index_type = I64
    description = describe_variant(case, candidate.tunables)
    tracer.printed.clear()
    try:
        with in_variant(kernel, description), tracer.region() as body:
            tracer.run(scope.module, candidate.headers.body, scope.variables, kernel.name.span)
    finally:
        for line in tracer.printed:
            print(line)
    options: dict[str, Any] = candidate.options
    arguments = tuple(candidate.arguments.by_name.values())
    return Variant(
        kernel=Kernel(kernel.name.text, arguments, body.finish()),
        options=Options(**options),
        constants={name: public_value(value) for name, value in candidate.tunables.items()},
        generics={name: public_value(value) for name, value in case.generics.items()},
        absent=case.absent,
        when=candidate.when,
        grid=candidate.headers.grid,
        description=description,
    )


def _spec(kernel: syntax.Kernel, signature: Signature, written: set[str]) -> manifest.KernelSpec:
    return manifest.KernelSpec(
        name=kernel.name.text,
        doc=cleandoc(docstring(kernel) or ""),
        params=tuple(
            replace(each.public, written=each.name.text in written) for each in signature.parameters
        ),
        generics=tuple(
            manifest.Generic(name, tuple(map(public_value, values)))
            for name, values in signature.generics.items()
        ),
        dimensions=tuple(
            manifest.Dimension(name, "i64" if element == I64 else "i32")
            for name, element in signature.dimensions.items()
        ),
    )
