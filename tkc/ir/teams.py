"""Teams: two sets of computing warps, to which the iterations of one loop are dealt in turn.

Both run the consumers' code, each with its own copy of the buffers that are allocated there. An
iteration has two *ordered sections*, and a team enters one only when the other has left it in the
iteration before. The rest, such as the arithmetic of an epilogue, runs beside anything.

    for ...:
        if Deal:                                 team 0:  products 0  epilogue 0  products 2
            enter;  await, multiply;  leave      team 1:              products 1  epilogue 1
            epilogue
            enter;  store;  leave

One team that made every iteration would give the same results, and the interpreter does just that.
"""

from __future__ import annotations

from typing import Literal, get_args

from tkc.ir import ops
from tkc.ir.core import Effect, Observable, Op, define
from tkc.ir.types import BOOL, Block, Type

# "products" hands on the consumers' place in each channel, and "stores" all that they have written.
Section = Literal["products", "stores"]
SECTIONS: tuple[Section, ...] = get_args(Section)


@define
class Deal(Op):
    """Whether this iteration falls to this team."""

    def infer(self) -> Type:
        return Block((), BOOL)

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


@define
class EnterSection(ops.Ordering):
    section: Section


@define
class LeaveSection(ops.Ordering):
    section: Section


SectionOp = EnterSection | LeaveSection


def is_dealt(op: Op) -> bool:
    return isinstance(op, ops.If) and isinstance(op.condition, Deal)
