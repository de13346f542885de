"""Let the loading warps widen an operand that dots read from shared memory.

An 8-bit operand of a 16-bit dot is widened by threads, and then shared. If the computing warps do
that, they meet at a barrier for each tile, and the matrix unit waits. So the scheduler also weighs
a kernel in which the load and its arithmetic are one op, which only a producer can make:

    producer                                    computing warps
    x = load(p)                                 slot = await
    write_shared(acquire, cast(x) * scale)      dot(a, slot)

To the computing warps, and to everything that schedules them, that is a load of the wide type.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from tkc.ir import ops, transfers
from tkc.ir.builder import Builder
from tkc.ir.core import Kernel, Op, Value, define
from tkc.ir.rewrite import Replacement, Rewriter, rewrite
from tkc.ir.types import Type
from tkc.passes.schedule.graph import Graph


@define
class WideningLoad(ops.Load):
    """A load and the elementwise ops that follow it. It does not outlast the scheduler.

    `chain` has them as they were written, and `factors` stand for their other operands, in order.
    """

    factors: tuple[Value, ...] = ()
    chain: tuple[Op, ...] = ()

    def infer(self) -> Type:
        self.expect(self.other, self.accessed)
        return self.chain[-1].type

    def narrow(self) -> ops.Load:
        form = self.pointer, self.mask, self.other, self.cache, self.eviction
        return ops.Load(*form, span=self.span)

    def widen(self, b: Builder, narrow: Value) -> Value:
        factors = iter(self.factors)
        for before, op in pairwise(self.chain):
            operands = {x: narrow if x is before else next(factors) for x in op.operands}
            narrow = b.emit(op.clone(operands.__getitem__))
        return narrow


def widening_of(graph: Graph, load: ops.Load) -> WideningLoad | None:
    """If `load`, in a loop, only becomes a wider operand in shared memory, perhaps scaled."""
    chain: list[Op] = [load]
    factors: list[Value] = []
    task = graph.tasks[load]
    while task.loop and len(users := graph.users[chain[-1]]) == 1:
        (user,) = users
        others = [x for x in user.operands if x is not chain[-1]]
        if not isinstance(user, ops.Elementwise) or graph.tasks[user].region is not task.region:
            break
        if not all(map(_is_repeated, others)):
            break
        chain.append(user)
        factors += others
    is_shared = any(isinstance(x, transfers.WriteShared) for x in graph.users[chain[-1]])
    if not is_shared or chain[-1].element.size <= load.element.size:
        return None
    form = load.pointer, load.mask, load.other, load.cache, load.eviction
    return WideningLoad(*form, factors=tuple(factors), chain=tuple(chain), span=load.span)


def _is_repeated(block: Value) -> bool:
    """Whether it is a number, a row or a column, and so is little for a producer to hold."""
    return isinstance(block, ops.Splat | ops.Broadcast)


def fuse(kernel: Kernel, widenings: Iterable[WideningLoad]) -> Kernel:
    """Each takes the place of the last op of its chain."""
    at_end = {each.chain[-1]: each for each in widenings}
    fused = {op for each in at_end.values() for op in each.chain}

    def rule(b: Rewriter, op: Op) -> Replacement | None:
        if op in at_end:
            return b.emit(at_end[op].clone(b.__getitem__))
        return () if op in fused else None

    return rewrite(kernel, rule)
