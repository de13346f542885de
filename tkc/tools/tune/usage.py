"""What a kernel does with each parameter, which decides the values that can test it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields

from tkc.analysis.points_to import UNKNOWN, PointsTo
from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Expression, leaves
from tkc.frontend import KernelDefinition
from tkc.frontend.program import OpDefinition
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op, Value
from tkc.ir.types import Number
from tkc.support.records import record


@record
class Usage:
    """Each field holds names of parameters."""

    read: set[str]  # arrays whose old contents matter
    accumulated: set[str]  # arrays that atomics update
    synchronizing: set[str]  # locks, flags and tickets, which must start at zero
    positions: set[str]  # arrays and scalars that decide where the kernel goes, or how far


def find_usage(kernel: KernelDefinition) -> Usage:
    """A use of a parameter counts if any variant has it."""
    read, accumulated, synchronizing, positions = set[str](), set[str](), set[str](), set[str]()
    scalars = {each.name for each in kernel.spec.params if each.kind == "scalar"}
    expressions = [extent for each in kernel.spec.params for extent in each.extents]
    for variant in kernel.variants:
        expressions += (*(variant.grid or ()), *variant.when)
        body, points_to = variant.kernel.body, PointsTo(variant.kernel)
        used = {operand for op in body.walk() for operand in op.operands}
        used |= {result for region in body.nested() for result in region.results}
        steering = _steering(variant.kernel)
        positions |= scalars & {value.name for value in steering if isinstance(value, Argument)}
        for op in body.walk():
            if not isinstance(op, ops.Load | ops.Atomic):
                continue
            arrays = {name.removesuffix(".ptr") for name in points_to[op.pointer]}
            read |= {each.name for each in kernel.spec.params} if UNKNOWN in arrays else arrays
            if isinstance(op, ops.Atomic):
                accumulated |= arrays
            if op.races and op in used:
                synchronizing |= arrays
            if op in steering:
                positions |= arrays
    positions |= scalars & {str(leaf) for expression in expressions for leaf in leaves(expression)}
    return Usage(read, accumulated, synchronizing, positions)


def find_op_usage(op: OpDefinition, callees: Sequence[KernelDefinition]) -> Usage:
    """A use of a parameter counts if any launch may have it."""
    inner = {callee.spec.name: find_usage(callee) for callee in callees}
    usage = Usage(set(), set(), set(), set())
    sizes = [extent for each in (*op.spec.params, *op.spec.results) for extent in each.extents]
    for body in op.spec.entries:
        memory = host.memory_of(body.steps)
        for call in host.calls(body.steps):
            for field in fields(Usage):
                for name in getattr(inner[call.callee], field.name):
                    getattr(usage, field.name).update(memory(call.args.get(name)))
        sizes += body.when
        sizes += (size for step in host.walk(body.steps) for size in _sizes(step, inner))
    usage.positions.update(str(leaf) for size in sizes for leaf in leaves(size))
    own = {each.name for each in op.spec.params}
    return Usage(*(getattr(usage, field.name) & own for field in fields(Usage)))


def _sizes(step: host.Step, callees: Mapping[str, Usage]) -> Iterator[Expression]:
    """Its formulas, but for the integers that a kernel only computes with."""
    match step:
        case host.Let(_, value) | host.Allocate(_, value) | host.Require(value) | host.If(value):
            yield value
        case host.For(_, start, stop, stride):
            yield from (start, stop, stride)
        case host.Call(callee, _, args):
            for name, operand in args.items():
                if isinstance(operand, host.View):
                    yield from (operand.offset, *operand.shape, *operand.strides)
                elif isinstance(operand, host.Integer) and name in callees[callee].positions:
                    yield operand.value


def _steering(kernel: Kernel) -> set[Value]:
    """Every value that an address, a mask, a branch or a trip count depends on."""
    carried: dict[Value, Sequence[Value]] = {
        value: sources
        for op in kernel.body.walk()
        if isinstance(op, ops.For | ops.Loop)
        for value, *sources in zip(op.carried, op.init, op.following, strict=True)
    }
    found: set[Value] = set()
    pending = [value for op in kernel.body.walk() for value in _controls(op)]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += carried.get(value) or _sources(value)
    return found


def _controls(op: Op) -> Iterator[Value]:
    match op:
        case ops.Access():
            yield from (op.pointer, op.mask)
        case ops.If():
            yield op.condition
        case ops.For():
            yield from (op.start, op.stop, op.step)
        case ops.Loop():
            yield op.body.results[0]
        # `where(arange(0, BLOCK) < length, x, 0)` is a mask too.
        case ops.Compare(_, a, b) if isinstance(a.element, Number) and a.element.is_integer:
            if not (_is_constant(a) or _is_constant(b)):
                yield from (a, b)


def _sources(value: Value) -> Iterable[Value]:
    match value:
        case ops.Result(ops.For() | ops.Loop() as loop, index):
            return [loop.carried[index]]
        case ops.Result(ops.If(_, then, otherwise), index):
            return [then.results[index], otherwise.results[index]]
    return value.operands


def _is_constant(value: Value) -> bool:
    while isinstance(value, ops.Splat | ops.Broadcast):
        (value,) = value.operands
    return isinstance(value, ops.Const)
