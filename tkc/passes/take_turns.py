"""Make two warpgroups take turns on the tensor cores, in loops that also do other heavy work.

Left alone the two stay in step: both multiply, and then both leave the tensor cores idle. So each
holds the turn only while it issues products, and does its other work during the other's turn:

    take
    for ...:
        s = dot(q, k); pass; wait       the other warpgroup's products run ...
        p = softmax(s)                  ... during this
        take; acc = dot(p, v, acc)
    pass
"""

from __future__ import annotations

from itertools import pairwise

from tkc.ir import hopper, ops
from tkc.ir.core import Kernel, Op, Sync, all_effects
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.layout.fragments import WARPGROUP


def take_turns(kernel: Kernel, num_warps: int) -> Kernel:
    has_roles = any(isinstance(op, hopper.Roles) for op in kernel.body.ops)
    return _Turns().run(kernel) if has_roles and num_warps == 2 * WARPGROUP else kernel


def _heavy_gap(loop: ops.For) -> tuple[Op, Op] | None:
    """The two neighbouring products with the most work between them, if there is much."""
    body = loop.body.ops
    # A warpgroup that held the turn at a barrier would wait for one that waits for the turn.
    if any(isinstance(effect, Sync) for effect in all_effects(loop)):
        return None
    if any(isinstance(op, ops.Dot) and op not in body for op in loop.body.walk()):
        return None
    places = [index for index, op in enumerate(body) if hopper.is_wgmma(op)]

    def work(gap: tuple[int, int]) -> int:
        return sum(len(op.layout.registers) for op in body[gap[0] + 1 : gap[1]] if op.layout)

    gaps = list(pairwise(places))
    if not gaps:
        return None
    first, second = gap = max(gaps, key=work)
    layout = body[first].layout
    return (
        (body[first], body[second]) if layout and work(gap) >= 4 * len(layout.registers) else None
    )


class _Turns(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.passes: set[Op] = set()
        self.takes: set[Op] = set()

    def visit(self, op: Op) -> Replacement:
        if isinstance(op, ops.For) and (gap := _heavy_gap(op)):
            self.passes.update((gap[0], op))
            self.takes.update((gap[1], op))
        if op in self.takes:
            self.emit(hopper.TakeTurn())
        new = self.copy(op)
        if op in self.passes:
            self.emit(hopper.PassTurn())
        return new
