"""Which loads bring in the operands of matrix products, and so are worth fetching ahead."""

from __future__ import annotations

from collections.abc import Iterable
from math import copysign

from tkc.analysis.demands import POINTWISE, is_block
from tkc.ir import ops
from tkc.ir.core import Effect, Fence, Kernel, Op, Sync, Value, Write
from tkc.ir.hopper import StoreTile
from tkc.ir.origins import Origins, overlap

MIN_COPY_BYTES = 4  # the narrowest `cp.async`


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


def operand_loads(kernel: Kernel) -> set[ops.Load]:
    """The loads that feed a product, and that an asynchronous copy could stand in for."""
    dots = [op for op in kernel.body.walk() if isinstance(op, ops.Dot)]
    feeding = sources(operand for dot in dots for operand in (dot.a, dot.b))
    return {op for op in feeding if isinstance(op, ops.Load) and _is_plain(op)}


def _is_plain(load: ops.Load) -> bool:
    match load.other:
        case ops.Splat(ops.Const(other)):  # an asynchronous copy fills with zero bits only
            zero = other == 0 and copysign(1, other) > 0
        case _:
            zero = False
    return zero and not load.races and not load.element.is_bool


def may_run_ahead(load: ops.Load, past: Iterable[Effect], origins: Origins) -> bool:
    """Whether `load` reads the same if it is done before the effects `past`."""
    if load.races:
        return False
    for effect in past:
        match effect:
            case Sync() | Fence(acquires=True):
                return False
            case Write(target) if overlap(origins[target], origins[load.pointer]):
                return False
    return True


def ordering_effects(everything: Iterable[Op]) -> list[Effect]:
    """The effects on global memory of these ops. Polling counts as an acquire."""
    effects: list[Effect] = []
    for op in everything:
        if (isinstance(op, ops.Load) and op.races) or (
            isinstance(op, ops.InlineAsm) and not op.pure
        ):
            effects.append(Fence())
        elif isinstance(op, ops.Store | StoreTile | ops.Atomic | ops.Barrier):
            effects += op.effects()
    return effects
