"""Which loads are worth prefetching, and which may be."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import copysign

from tkc.analysis.demands import POINTWISE, is_block
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.ir import ops
from tkc.ir.atoms import ThreadFma
from tkc.ir.core import Effect, Fence, Kernel, Op, Region, Sync, Value, Write
from tkc.ir.transfers import ReadShared, StoreAsync


def sources(values: Iterable[Value]) -> list[Op]:
    """The ops that `values` come from, looking through pointwise ones, in a fixed order."""
    seen = dict.fromkeys(values)
    pending = list(seen)
    while pending:
        if isinstance(value := pending.pop(), POINTWISE):
            new = [x for x in value.operands if is_block(x) and x not in seen]
            seen.update(dict.fromkeys(new))
            pending += new
    return [value for value in seen if not isinstance(value, POINTWISE)]


def is_widened(operand: Value) -> bool:
    """Whether it is computed, element by element, from loads of fewer bytes than its own.

    With less than a bit for each element, they are only broadcast.
    """
    if not is_block(operand):
        return False
    found = sources([operand])
    loaded = sum(x.block.numel * x.element.size for x in found)
    has_loads = any(isinstance(x, ops.Load | ReadShared) for x in found)
    count = operand.block.numel
    return has_loads and count // 8 <= loaded < count * operand.element.size


def has_widened(dot: ops.Dot) -> bool:
    return is_widened(dot.a) or is_widened(dot.b)


def has_runs_to_choose(dot: ops.Dot) -> bool:
    """Whether it matters how its depth is dealt out to the lanes."""
    return dot.atom.reads_by_lane or has_widened(dot)


def packed_loads(everything: Iterable[Op]) -> set[Op]:
    """Those that dots read by way of registers: a widened operand's, and the other operand's."""
    dots = (op for op in everything if isinstance(op, ops.Dot) and has_widened(op))
    found = sources(x for dot in dots for x in (dot.a, dot.b) if is_block(x))
    return {op for op in found if isinstance(op, ops.Load)}


def in_loops(region: Region) -> dict[Op, ops.For | ops.Loop]:
    """The ops that loops repeat, each with its innermost."""
    loops = (op for op in region.walk() if isinstance(op, ops.For | ops.Loop))
    return {op: loop for loop in loops for op in loop.body.walk()}


def operand_loads(kernel: Kernel) -> set[ops.Load]:
    """The loads that feed a dot, and that an asynchronous copy could stand in for.

    To its loads, a dot within each thread is like any other arithmetic.
    """
    dots = [op for op in kernel.body.walk() if isinstance(op, ops.Dot) and op.atom != ThreadFma()]
    feeding = sources(operand for dot in dots for operand in (dot.a, dot.b))
    return {op for op in feeding if isinstance(op, ops.Load) and _can_copy(op) and fills_zeros(op)}


def loads_beside_dots(kernel: Kernel) -> list[ops.Load]:
    """Those that feed a dot, and in a kernel with such loads, the others that a loop repeats."""
    if not (operands := operand_loads(kernel)):
        return []
    wanted = operands.union(in_loops(kernel.body))
    return [op for op in kernel.body.walk() if isinstance(op, ops.Load) and op in wanted]


def _can_copy(load: ops.Load) -> bool:
    return not load.races and not load.element.is_bool


def fills_zeros(load: ops.Load) -> bool:
    """Whether `other` is zero bits, which is all that an asynchronous copy can give."""
    match load.other:
        case ops.Splat(ops.Const(other)):
            return other == 0 and copysign(1, other) > 0
    return False


def reads_flags(ordering: Iterable[Op], users: Mapping[Value, Sequence[Op]]) -> bool:
    """Whether one of these ops may tell a program what another has done."""
    return any(
        isinstance(op, ops.Load | ops.InlineAsm) or (isinstance(op, ops.Atomic) and users[op])
        for op in ordering
    )


def may_prefetch(load: ops.Load, past: Iterable[Effect], points_to: PointsTo) -> bool:
    """Whether `load` reads the same if it is done before the effects `past`."""
    if load.races:
        return False
    for effect in past:
        match effect:
            case Sync() | Fence(acquires=True):
                return False
            case Write(target) if may_alias(points_to[target], points_to[load.pointer]):
                return False
    return True


def ordering_effects(everything: Iterable[Op]) -> list[Effect]:
    """The effects on global memory of these ops. Polling counts as an acquire."""
    effects: list[Effect] = []
    for op in everything:
        polls = isinstance(op, ops.Load) and op.races
        if polls or (isinstance(op, ops.InlineAsm) and not op.pure):
            effects.append(Fence())
        elif isinstance(op, ops.Store | StoreAsync | ops.Atomic | ops.Barrier):
            effects += op.effects()
    return effects
