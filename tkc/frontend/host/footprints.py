"""What an op writes, and what its launches may read before the earlier ones have ended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from tkc.artifact import host_steps as host
from tkc.artifact import manifest
from tkc.artifact.expressions import Address, Binary, Constant, Expression, Extent, Name, Stride
from tkc.frontend import formulas
from tkc.frontend.program import KernelDefinition

Use = tuple[str, str]  # a callee, and one of its parameters


class Footprint:
    """Of one body."""

    def __init__(self, body: manifest.Body, callees: Mapping[str, KernelDefinition]) -> None:
        memory = host.memory_of(body.steps)
        self.given = defaultdict[Use, set[str]](set)  # the bases that each may be given
        self.written: set[str] = set()
        for call in host.calls(body.steps):
            for parameter in callees[call.callee].spec.params:
                if parameter.kind != "scalar" and (bases := memory(call.args.get(parameter.name))):
                    self.given[call.callee, parameter.name] |= bases
                    self.written |= bases if parameter.written else set()

    def unsettled(self, parameters: Collection[manifest.Parameter]) -> Iterator[Use]:
        """The uses that a launch might have written. Nothing bounds what a pointer reaches."""
        pointers = {each.name for each in parameters if each.kind == "pointer"}
        for use, bases in self.given.items():
            if bases & (self.written | pointers) or self.written & pointers:
                yield use

    def guard(
        self, op: manifest.OpSpec, body: manifest.Body, unsettled: Collection[Use]
    ) -> host.Steps:
        """Steps that turn overlap off, if what is settled lies among what is written."""
        read = set[str]().union(*(x for use, x in self.given.items() if use not in unsettled))
        tensors = [each for each in op.params if each.kind == "tensor"]
        written = [each for each in tensors if each.name in self.written]
        settled = [each for each in tensors if each.name in read]
        if not (written and settled):
            return ()
        taken = {*body.constants, *body.generics, *(each.name for each in op.dimensions)}
        taken.update(each.name for each in (*op.params, *op.results))
        steps: list[host.Step] = []
        spans: dict[str, list[Expression]] = {}
        for tensor in (*written, *settled):
            spans[tensor.name] = []
            for end, value in zip(("low", "high"), _span(tensor, body), strict=True):
                name = f"{tensor.name}_{end}"
                while name in taken:
                    name += "_"
                steps.append(host.Let(name, value))
                spans[tensor.name].append(Name(name))
        for a in written:
            for b in settled:
                (low, high), (other_low, other_high) = spans[a.name], spans[b.name]
                meet = Binary("and", Binary("<", low, other_high), Binary("<", other_low, high))
                steps.append(host.If(meet, (host.Serialize(),), ()))
        return tuple(steps)


def with_settled(callee: KernelDefinition, unsettled: Collection[Use]) -> KernelDefinition:
    arrays = (p for p in callee.spec.params if (callee.spec.name, p.name) not in unsettled)
    pointers = frozenset(f"{p.name}.ptr" if p.kind == "tensor" else p.name for p in arrays)
    return replace(callee, variants=tuple(replace(x, settled=pointers) for x in callee.variants))


def _span(tensor: manifest.Parameter, body: manifest.Body) -> tuple[Expression, Expression]:
    """The address of its lowest byte, and that after its highest. Strides may be negative."""
    name, settings = tensor.name, {**body.generics, **body.constants}
    size = Constant(manifest.ELEMENT_BYTES[str(settings.get(tensor.type, tensor.type))])
    reaches = [
        Binary("*", Binary("-", Extent(name, axis), formulas.ONE), Stride(name, axis))
        for axis in range(len(tensor.extents))
    ]
    down = up = formulas.ZERO
    for reach in reaches:
        down = formulas.add(down, Binary("min", reach, formulas.ZERO))
        up = formulas.add(up, Binary("max", reach, formulas.ZERO))
    low, high = (formulas.multiply(x, size) for x in (down, formulas.add(up, formulas.ONE)))
    return formulas.add(Address(name), low), formulas.add(Address(name), high)
