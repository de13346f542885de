"""Where a dot has too few rows for its warps, give each a part of the depth instead.

Warps that took the same rows would each widen the same weights. As a batch, they share that work:

    for ...:                            for ...:
        acc = dot(w, x, acc)    ->          sums = dot(parts of w, parts of x, sums)
                                        acc += sum(sums, axis=0)
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tkc.analysis.dependence import in_loops
from tkc.ir import ops
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter, users
from tkc.ir.types import Block
from tkc.layout import bits
from tkc.passes.select.swap_operands import AtomOf

_LEAST_DEPTH = 32  # gives each lane a whole word of nibbles
_REASON = "warps that took the same rows would widen the same elements"


def share_depth(kernel: Kernel, dots: list[ops.Dot], atom_of: AtomOf, num_warps: int) -> Kernel:
    loops, used_by = in_loops(kernel.body), users(kernel.body)

    def only_sums(dot: ops.Dot) -> bool:
        loop = loops.get(dot)
        if not isinstance(loop, ops.For) or (used_by[dot.acc], used_by[dot]) != ([dot], [loop]):
            return False
        return (dot.acc, dot) in zip(loop.carried, loop.following, strict=True)

    parts: dict[Op, int] = {}
    for dot in dots:
        atom = atom_of(dot)
        if isinstance(atom, MatrixAtom) and len(dot.shape) == 2 and only_sums(dot):
            spare = num_warps * atom.rows // bits.padded(max(dot.shape[0], atom.rows))
            if (count := min(spare, bits.lowest_bit(dot.a.shape[1]) // _LEAST_DEPTH)) > 1:
                parts[dot] = count

    if not parts:
        return kernel
    remarks = (Remark(dot.span, _REASON, None, "parts") for dot in parts)
    return replace(_Sharer(parts).run(kernel), remarks=(*kernel.remarks, *remarks))


class _Sharer(Rewriter):
    def __init__(self, parts: Mapping[Op, int]) -> None:
        super().__init__()
        self.parts = parts

    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.Dot(a, b, acc) if op in self.parts:
                (rows, columns), count = op.shape, self.parts[op]
                depth = a.shape[1] // count
                left = ops.Permute(self.reshape(self[a], (rows, count, depth)), (1, 0, 2))
                right = self.reshape(self[b], (count, depth, columns))
                return self.emit(op.clone(a=self.emit(left), b=right, acc=self[acc]))
            case ops.For() if any(x in self.parts for x in op.following):
                return self._loop(op)
        return self.copy(op)

    def _loop(self, loop: ops.For) -> tuple[Value, ...]:
        counts, firsts = [self.parts.get(x) for x in loop.following], self.all(loop.init)
        init = tuple(
            self.const(0, first.element, (count, *first.shape)) if count else first
            for count, first in zip(counts, firsts, strict=True)
        )
        with self.region(*(x.block for x in (loop.start, *init))) as body:
            body.results = self.inline(loop.body, body.params)
        ends = self.results(loop.clone(self.__getitem__, init=init, body=body.finish()))
        return tuple(
            self.binary("add", first, self._sum(end)) if count else end
            for count, first, end in zip(counts, firsts, ends, strict=True)
        )

    def _sum(self, sums: Value) -> Value:
        scalar = Block((), sums.element)
        with self.region(scalar, scalar) as combine:
            combine.results = (self.binary("add", *combine.params),)
        return self.results(ops.Reduce((sums,), 0, combine.finish()))[0]
