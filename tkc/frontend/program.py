"""What the front end hands on: kernels, each with the block IR of its variants."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tkc.artifact.expressions import Expression
from tkc.artifact.manifest import Entry, KernelSpec, OpSpec, Setting
from tkc.frontend.inputs import Inputs
from tkc.ir.core import Kernel
from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.options import Options
from tkc.support.records import record

Grid = tuple[Expression, Expression, Expression]


@record(kw_only=True)
class Variant:
    """A kernel with every generic, optional, tunable and option settled."""

    kernel: Kernel
    options: Options
    constants: Mapping[str, Setting]  # the tunables
    generics: Mapping[str, Setting]
    absent: tuple[str, ...]  # the optional parameters that are None
    when: tuple[Expression, ...]  # the variant's `if`, the `require`s, and that no size wraps
    cost: Expression | None = None  # the launcher tries those that have one cheapest first
    grid: Grid | None  # None: the caller passes it
    description: str  # such as "T=f16, BLOCK=256"; empty if the kernel has nothing to settle
    # If an op may overlap it with other launches: its pointers to data that none of them writes.
    settled: frozenset[str] | None = None

    def entry(self, *, guard: tuple[Expression, ...] = (), **fields: Any) -> Entry:
        """The manifest's entry for this variant. `guard` is the compiler's own conditions."""
        return Entry(
            generics=self.generics,
            absent=self.absent,
            constants=self.constants,
            when=self.when + guard,
            guard=guard,
            cost=self.cost,
            grid=self.grid,
            **fields,
        )


@record
class KernelDefinition:
    spec: KernelSpec  # without entries
    variants: tuple[Variant, ...]  # in dispatch order
    span: SourceSpan  # of the kernel's name, which may be in an import
    body_span: SourceSpan  # of the start of its definition
    set_by_lines: frozenset[str]  # the tunables and options that its own `variant` lines set


@record
class OpSource:
    """What the manifest leaves out of one of an op's bodies."""

    description: str  # as of a `Variant`
    calls: Mapping[str, SourceSpan]  # by their places
    tensors: Mapping[str, tuple[SourceSpan, str]]  # where each base is made, and its type


@record
class OpDefinition:
    spec: OpSpec  # with the bodies of this target
    sources: tuple[OpSource, ...]  # one for each body
    span: SourceSpan
    body_span: SourceSpan
    set_by_lines: frozenset[str]


@record
class Program:
    kernels: tuple[KernelDefinition, ...]
    warnings: tuple[Diagnostic, ...]
    sources: tuple[Path, ...]  # the user's files that were read, the main one first
    ops: tuple[OpDefinition, ...] = ()
    callees: tuple[KernelDefinition, ...] = ()  # the kernels as the ops call them
    inputs: Inputs | None = None  # None if it printed, which skipping it would not
