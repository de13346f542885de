"""Make one load of those that are concatenated for a dot, so that it can be copied into one buffer.

    cat(load(p, m), load(q, n))     ->      load(cat(p, q), cat(m, n))

Threads copy through such pointers as through any others, and a copy engine takes them apart again
(see `analysis.windows.pieces`).
"""

from __future__ import annotations

from tkc.analysis.demands import POINTWISE, is_block
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Read, Value, all_effects
from tkc.ir.rewrite import Replacement, Rewriter, users
from tkc.layout import bits
from tkc.passes.select.align_slices import MOST_PIECES


def merge_loads(kernel: Kernel) -> Kernel:
    cats = _feeding_dots(kernel)
    return _Merger(kernel, cats).run(kernel) if cats else kernel


def _feeding_dots(kernel: Kernel) -> set[Op]:
    feeding: set[Op] = set()
    for op in reversed(list(kernel.body.walk())):
        if isinstance(op, ops.Dot):
            feeding.update((op.a, op.b))
        elif op in feeding and isinstance(op, POINTWISE):
            feeding.update(filter(is_block, op.operands))
    return {op for op in feeding if isinstance(op, ops.Cat)}


class _Merger(Rewriter):
    def __init__(self, kernel: Kernel, cats: set[Op]) -> None:
        super().__init__()
        self.cats, self.users = cats, users(kernel.body)
        self.movable: set[Value] = set()  # the new loads that would read the same if made here

    def visit(self, op: Op) -> Replacement:
        if op.region_fields:
            outer, self.movable = self.movable, set()
            new = self.copy(op)
            self.movable = outer
        else:
            new = (isinstance(op, ops.Cat) and self._merged(op)) or self.copy(op)
        if not all(isinstance(effect, Read) for effect in all_effects(op)):
            self.movable = set()
        elif isinstance(load := _unpermuted(new), ops.Load) and not isinstance(op, ops.Permute):
            self.movable.add(load)
        return new

    def _merged(self, cat: ops.Cat) -> Value | None:
        pieces = cat.shape[cat.axis] // bits.lowest_bit(cat.a.shape[cat.axis])
        if cat not in self.cats or pieces > MOST_PIECES:
            return None
        if any(len(self.users[x]) > 1 for x in (*cat.operands, *map(_unpermuted, cat.operands))):
            return None
        match self[cat.a], self[cat.b]:
            case ops.Permute(a, order), ops.Permute(b, other) if order == other:
                load = self._one_load(a, b, order[cat.axis])
                return load and self.emit(ops.Permute(load, order))
            case a, b:
                return self._one_load(a, b, cat.axis)

    def _one_load(self, a: Value, b: Value, axis: int) -> Value | None:
        if not self.movable.issuperset((a, b)):
            return None
        assert isinstance(a, ops.Load) and isinstance(b, ops.Load)
        if (a.cache, a.eviction) != (b.cache, b.eviction):
            return None
        pointer = self.emit(ops.Cat(a.pointer, b.pointer, axis))
        mask = self.emit(ops.Cat(a.mask, b.mask, axis))
        match a.other, b.other:
            case ops.Splat(first), ops.Splat(second) if first is second:
                other = self.broadcast(first, pointer.shape)
            case _:
                other = self.emit(ops.Cat(a.other, b.other, axis))
        return self.emit(a.clone(pointer=pointer, mask=mask, other=other, span=self.span))


def _unpermuted(value: Value) -> Value:
    return value.x if isinstance(value, ops.Permute) else value
