"""Rewrite the ops that layouts cannot express as trips through shared memory.

`Take` moves elements by run-time positions. A `Reshape` between shapes whose padding differs is not
linear over GF(2), and becomes a `Take` too, as may a slice (see `align_slices`). A `Histogram` is
atomic adds to a row of zeros.
"""

from __future__ import annotations

from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.transfers import view_of
from tkc.layout import bits, shared
from tkc.layout.distributed import Threads


def legalize(kernel: Kernel, threads: Threads) -> Kernel:
    if has_slices(kernel):
        from tkc.passes.select.align_slices import align_slices  # few kernels need it

        kernel = align_slices(kernel, threads)
    return _Legalizer().run(kernel)


def has_slices(kernel: Kernel) -> bool:
    return any(isinstance(op, ops.Slice | ops.Cat) for op in kernel.body.walk())


class _Legalizer(Rewriter):
    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.Take(x, index):
                return self._take(self[x], self[index])
            case ops.Reshape(x, shape) if not bits.reshape_keeps_positions(x.shape, shape):
                return self._take(self[x], self.flat_index(shape, shape))
            case ops.Histogram(index, weights):
                view = self._written(self.like(op, 0))
                self.emit(transfers.AddShared(view, self[index], self[weights]))
                return self.emit(transfers.ReadShared(view))
        return self.copy(op)

    def _take(self, x: Value, index: Value) -> Value:
        return self.emit(transfers.TakeShared(self._written(x), index))

    def _written(self, x: Value) -> Value:
        shared_layout = shared.row_major(x.shape, x.element.size)
        view = view_of(self, self.emit(transfers.Alloc(x.element, shared_layout)))
        self.emit(transfers.WriteShared(view, x))
        return view
