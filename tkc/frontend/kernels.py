"""Compile one kernel: read its signature, plan its variants, and trace the body of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import cleandoc
from typing import Any

from tkc import syntax
from tkc.analysis.points_to import written_arguments
from tkc.artifact import manifest
from tkc.frontend.defines import Overrides, read_compile_for, read_overrides
from tkc.frontend.headers import split_headers
from tkc.frontend.modules import DeclaredKernel, VariantLine
from tkc.frontend.program import KernelDefinition, Variant
from tkc.frontend.signature import Signature, public_value, read_signature
from tkc.frontend.size_checks import size_conditions
from tkc.frontend.statements import new_scope, run_body
from tkc.frontend.variants import Candidate, Planner, describe_variant, in_variant
from tkc.ir import ops
from tkc.ir.core import Kernel
from tkc.ir.types import I64
from tkc.support.options import Options


class PlannedKernel:
    """A kernel whose variants are known. Their bodies may then be compiled in any order."""

    def __init__(
        self,
        declared: DeclaredKernel,
        options: Options,
        defines: Mapping[str, object],
        preferred: Sequence[VariantLine],
        fixed: Overrides | None = None,
    ) -> None:
        """`fixed` is what an op's call settles, whatever the `defines` say."""
        self.declared = declared
        scope, kernel = new_scope(declared.home), declared.definition
        self._kernel, self.signature = kernel, read_signature(scope, kernel)
        if fixed:
            settled = {*fixed.generics, *fixed.absent}
            defines = {
                key: x for key, x in defines.items() if key.rpartition(".")[2] not in settled
            }
        overrides = read_overrides(scope, kernel.name.text, self.signature, options, defines)
        overrides = overrides.then(fixed) if fixed else overrides
        first_only = scope.b.translation.is_sample and fixed is None  # a call may reach any
        headers, _ = split_headers(scope, kernel)
        defaults = read_compile_for(scope, self.signature, headers["compile_for"])
        self._narrowed = _narrowed(defaults, headers["require"])
        planner = Planner(declared, self.signature, defaults, overrides, first_only)
        self.candidates = planner.plan(preferred)
        self.span = kernel.name.span
        self.set_by_lines = frozenset(
            setting.name.text for each in declared.lines for setting in each.line.settings
        )
        self._variants: dict[int, Variant] = {}
        for candidate in self.candidates:
            candidate.scope.b.printed.clear()  # a header may have been evaluated several times

    def compile(self, number: int) -> None:
        self._variants[number] = _compile(self._kernel, self.signature, self.candidates[number])

    def printed(self) -> list[str]:
        """What `static_print` has said, variant by variant."""
        return [line for candidate in self.candidates for line in candidate.scope.b.printed]

    def spec(self, written: set[str]) -> manifest.KernelSpec:
        return replace(_spec(self._kernel, self.signature, written), narrowed=self._narrowed)

    def definition(self) -> KernelDefinition:
        variants = tuple(self._variants[number] for number in range(len(self.candidates)))
        written = {
            candidate.arguments.owners[pointer]
            for candidate, variant in zip(self.candidates, variants, strict=True)
            for pointer in written_arguments(variant.kernel)
        }
        has_barrier = any(
            isinstance(op, ops.Barrier) for variant in variants for op in variant.kernel.body.walk()
        )
        spec = replace(self.spec(written), may_overlap=has_barrier)
        return KernelDefinition(spec, variants, self.span, self._kernel.span, self.set_by_lines)


def _narrowed(defaults: Overrides, requirements: list[syntax.Call]) -> dict[str, str]:
    """The names of `compile_for` that a launch can be at odds with, as the manifest has them."""
    narrowed = dict.fromkeys([*defaults.generics, *defaults.absent], "")
    for condition in (each for call in requirements for each in call.arguments):
        match condition:
            case syntax.Compare((left, right), ("==",)):
                for ours, other in ((left, right), (right, left)):
                    if isinstance(ours, syntax.Name) and ours.text in defaults.settings:
                        narrowed[ours.text] = other.span.text
    return narrowed


def _compile(kernel: syntax.Kernel, signature: Signature, candidate: Candidate) -> Variant:
    b, scope, case = candidate.scope.b, candidate.scope, candidate.case
    if I64 in signature.dimensions.values():
        b.index_type = I64
    options: dict[str, Any] = candidate.options
    b.cluster = cluster = options.get("cluster") or 1
    description = describe_variant(case.constants | candidate.tunables)
    with in_variant(kernel, description):
        with b.region() as body:
            run_body(scope, candidate.headers.body, kernel.name.span, is_kernel=True)
        arguments = tuple(candidate.arguments.by_name.values())
        traced = Kernel(kernel.name.text, arguments, body.finish())
        fitting = size_conditions(traced, candidate.arguments.sizes, b.rounded_up)
        if cluster > 1:
            from tkc.frontend.exchanges import exchange_conditions

            fitting += exchange_conditions(traced, candidate.headers.grid)
    return Variant(
        kernel=traced,
        options=Options(**options),
        constants={name: public_value(value) for name, value in candidate.tunables.items()},
        generics={name: public_value(value) for name, value in case.generics.items()},
        absent=case.absent,
        when=candidate.when + fitting,
        cost=candidate.cost,
        grid=candidate.headers.grid,
        description=description,
    )


def _spec(kernel: syntax.Kernel, signature: Signature, written: set[str]) -> manifest.KernelSpec:
    return manifest.KernelSpec(
        name=kernel.name.text,
        doc=cleandoc(syntax.docstring(kernel.body[0]) or ""),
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
