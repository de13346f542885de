"""Across a reduction, hold a large block as the narrow elements that it was loaded as.

A row of 32768 `f16`s, widened to `f32`, fills half the register file. Only one program then fits on
a multiprocessor, and memory idles while it reduces. Rematerialising the wide values afterwards
costs a few instructions each, and lets two programs overlap:

    e = exp(x.to(f32) - top)                e = exp(x.to(f32) - top)
    total = sum(e)                  ->      total = sum(e)
    store(e / total)                        store(exp(remat(x).to(f32) - top) / total)
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.rewrite import Duplicator, Replacement, Rewriter, inputs
from tkc.ir.target import Target
from tkc.passes.canonical.dead_code import remove_dead_code

_LONGEST_CHAIN = 4


def rematerialize(kernel: Kernel, target: Target) -> Kernel:
    narrow = (op for op in kernel.body.walk() if isinstance(op, ops.Load) and op.element.size <= 2)
    large = {op for op in narrow if op.block.numel >= target.multiprocessor.register_file * 3 // 8}
    return remove_dead_code(_Rematerializer(large).run(kernel)) if large else kernel


def _chain(value: Value, large: Container[Op]) -> list[Op] | None:
    """A large load and the few elementwise ops that make `value`, a wider block, from it alone."""
    chain = [value]
    while isinstance(last := chain[-1], ops.Elementwise) and len(chain) <= _LONGEST_CHAIN:
        placed = {operand for operand in last.operands if operand.layout}
        if len(placed) != 1:
            return None
        chain += placed
    return chain[::-1] if last in large and last.element.size < value.element.size else None


def _must_wait(block: Value, total: Value, later: Sequence[Op]) -> bool:
    """If `block` only feeds reductions that do not need `total`, those can shrink it early."""
    from_block, from_total = {block}, {total}
    for op in later:
        used = inputs(op)
        if not from_total.isdisjoint(used):
            from_total.add(op)
        if not from_block.isdisjoint(used):
            if op in from_total or not isinstance(op, ops.Elementwise | ops.Reduce):
                return True
            if isinstance(op, ops.Elementwise):
                from_block.add(op)
    return False


class _Rematerializer(Rewriter):
    def __init__(self, large: Container[Op]) -> None:
        super().__init__()
        self.large = large
        self.crossing: dict[Op, list[list[Op]]] = {}  # by the first result of a reduction

    def rebuild(self, region: Region) -> Region:
        alive = set(region.results)
        for index, op in reversed(list(enumerate(region.ops))):
            alive.discard(op)
            if isinstance(op, ops.Result) and isinstance(op.source, ops.Reduce) and not op.shape:
                earlier = (x for x in region.ops[:index] if x in alive and x.layout)
                later = region.ops[index + 1 :]
                self.crossing[op] = [
                    chain
                    for x in earlier
                    if (chain := _chain(x, self.large))
                    if x in region.results or _must_wait(x, op, later)
                ]
            alive.update(inputs(op))
        return super().rebuild(region)

    def visit(self, op: Op) -> Replacement:
        new = self.copy(op)
        for load, *steps in self.crossing.get(op, ()):
            again = Duplicator(self)
            again.mapping[load] = self.emit(
                transfers.Rematerialize(self[load], new, layout=load.layout)
            )
            again.visit_all(steps)
            self.mapping[steps[-1]] = again[steps[-1]]
        return new
