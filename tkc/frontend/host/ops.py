"""Compile an op: trace each variant's body, place its results, and find what it writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tkc.artifact import host_steps as host
from tkc.artifact import manifest
from tkc.artifact.expressions import Constant, Expression, Name, Stride
from tkc.frontend import formulas
from tkc.frontend.host import copies, lifetimes
from tkc.frontend.host.callees import Callees
from tkc.frontend.host.expressions import CallSite
from tkc.frontend.host.footprints import Footprint, with_settled
from tkc.frontend.host.steps import Steps
from tkc.frontend.host.tracer import Tracer
from tkc.frontend.host.values import Formula, Given, Variables, View
from tkc.frontend.kernels import PlannedKernel
from tkc.frontend.program import KernelDefinition, OpDefinition, OpSource
from tkc.frontend.signature import Signature, public_value
from tkc.frontend.values import Tensor, Unusable, pointee
from tkc.frontend.variants import Candidate, describe_variant
from tkc.ir.core import Argument


class PlannedOp:
    """Its variants are planned as a kernel's are."""

    def __init__(self, plan: PlannedKernel, callees: Callees) -> None:
        self.plan, self._callees = plan, callees
        self.candidates, self.span, self.printed = plan.candidates, plan.span, plan.printed
        self._bodies: dict[int, manifest.Body] = {}
        self._sources: dict[int, OpSource] = {}

    def compile(self, number: int) -> None:
        op, signature, candidate = self.plan.declared, self.plan.signature, self.candidates[number]
        parameters = (each.public.name for each in (*signature.parameters, *signature.results))
        taken = {*parameters, *signature.generics, *signature.tunables, *signature.dimensions}
        steps = Steps(b := candidate.scope.b, taken)
        constants = candidate.case.generics | candidate.tunables
        known = {name: Constant(x) for name, x in constants.items() if isinstance(x, int)}
        tracer = Tracer(steps, self._callees, op.home, {})
        given = _parameters(signature, candidate, known)
        steps.naturals.update(n for x in given.values() if isinstance(x, View) for n in x.shape)
        results = tracer.body(op, signature, candidate, given, known | _themselves(signature))
        placed: dict[str, str] = {}  # the result that each of some allocations is made in
        for result, declared in zip(results, signature.results, strict=True):
            if result.whole_of and result.whole_of.isdisjoint(placed):
                placed |= dict.fromkeys(result.whole_of, declared.public.name)
            else:
                copies.copy(CallSite(tracer, declared.name.span), result, declared.public.name)
        self._bodies[number] = manifest.Body(
            symbol=f"{op.definition.name.text}_{number}",
            target=b.translation.target,
            generics={name: public_value(x) for name, x in candidate.case.generics.items()},
            absent=candidate.case.absent,
            constants={name: public_value(x) for name, x in candidate.tunables.items()},
            when=candidate.when,
            steps=lifetimes.settle(_in_place(tuple(steps.current), placed)),
        )
        description = describe_variant(candidate.case.constants | candidate.tunables)
        self._sources[number] = OpSource(description, steps.places, steps.tensors)

    def calls(self) -> Iterator[host.Call]:
        for body in self._bodies.values():
            yield from host.calls(body.steps)

    def definition(self, callees: Mapping[str, KernelDefinition]) -> OpDefinition:
        bodies = tuple(self._bodies[number] for number in range(len(self.candidates)))
        written = set[str]().union(*(Footprint(body, callees).written for body in bodies))
        public = self.plan.spec(written)
        results = tuple(replace(x.public, written=True) for x in self.plan.signature.results)
        spec = manifest.OpSpec(
            name=public.name,
            doc=public.doc,
            params=public.params,
            generics=public.generics,
            dimensions=public.dimensions,
            may_overlap=True,  # each launch checks its own arrays
            entries=bodies,
            results=results,
        )
        sources = tuple(self._sources[number] for number in range(len(bodies)))
        start = self.plan.declared.definition.span
        return OpDefinition(spec, sources, self.span, start, self.plan.set_by_lines)


def overlapping(
    ops: Sequence[OpDefinition], callees: Mapping[str, KernelDefinition]
) -> tuple[tuple[OpDefinition, ...], tuple[KernelDefinition, ...]]:
    """Tell each callee what it may read early, and have each op check that this is safe."""
    footprints = [[Footprint(body, callees) for body in op.spec.entries] for op in ops]
    pairs = list(zip(ops, footprints, strict=True))
    unsettled = {use for op, own in pairs for x in own for use in x.unsettled(op.spec.params)}
    guarded = []
    for op, own in pairs:
        bodies = (
            replace(body, steps=footprint.guard(op.spec, body, unsettled) + body.steps)
            for body, footprint in zip(op.spec.entries, own, strict=True)
        )
        guarded.append(replace(op, spec=replace(op.spec, entries=tuple(bodies))))
    return tuple(guarded), tuple(with_settled(each, unsettled) for each in callees.values())


def _themselves(signature: Signature) -> dict[str, Expression]:
    """The leaves that the launcher binds for the op's own call."""
    known: dict[str, Expression] = {name: Name(name) for name in signature.dimensions}
    for each in (parameter.public for parameter in signature.parameters):
        known[each.name] = Name(each.name)
        known |= {f"{each.name}.shape[{i}]": extent for i, extent in enumerate(each.extents)}
    return known


def _parameters(
    signature: Signature, candidate: Candidate, known: Mapping[str, Expression]
) -> Variables:
    traced = candidate.scope.variables
    bound = (name for name in signature.dimensions if not isinstance(traced[name], Unusable))
    variables: Variables = {name: Formula(Name(name)) for name in bound}
    for public in (parameter.public for parameter in signature.parameters):
        name, value = public.name, traced[public.name]
        if isinstance(value, Tensor):
            shape = tuple(formulas.substitute(extent, known) for extent in public.extents)
            strides = tuple(
                formulas.ONE if stride == 1 else Stride(name, axis)
                for axis, stride in enumerate(value.strides)
            )
            variables[name] = View(name, value.element, formulas.ZERO, shape, strides)
        elif isinstance(value, Argument) and public.kind == "pointer":
            variables[name] = Given(name, pointee(value), is_pointer=True)
        elif isinstance(value, Argument) and value.number.is_float:
            variables[name] = Given(name, value.number, is_pointer=False)
        elif isinstance(value, Argument):
            variables[name] = Formula(Name(name), value.number.is_bool)
    return variables


def _in_place(steps: host.Steps, placed: Mapping[str, str]) -> host.Steps:
    """No loop holds such an allocation, since what leaves a loop is the whole of none."""

    def place(step: host.Step) -> host.Step:
        if isinstance(step, host.Allocate) and step.name in placed:
            return host.Alias(step.name, placed[step.name])
        if isinstance(step, host.If):
            sides = _in_place(step.then, placed), _in_place(step.otherwise, placed)
            return host.If(step.condition, *sides)
        return step

    return tuple(map(place, steps))
