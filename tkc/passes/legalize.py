"""Rewrite the ops that layouts cannot express as trips through shared memory.

`Take` moves elements by run-time positions. A `Reshape` between shapes whose padding differs is not
linear over GF(2), and becomes a `Take` too.
"""

from __future__ import annotations

from tkc.ir import ops, staging
from tkc.ir.builder import Builder
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.types import I32, Shape
from tkc.layout import bits, shared


def legalize(kernel: Kernel) -> Kernel:
    return _Legalizer().run(kernel)


def flat_index(b: Builder, shape: Shape, within: Shape) -> Value:
    """For each element of `shape`, the row-major index of its coordinates in `within`."""
    index = b.const(0, I32, shape)
    for axis, extent in enumerate(within):
        index = b.binary("add", b.binary("mul", index, extent), b.coordinate(axis, shape))
    return index


def view_of(b: Builder, buffer: Value, slot: Value | None = None) -> Value:
    order = tuple(range(len(buffer.shape)))
    return b.emit(staging.View(buffer, slot or b.const(0, I32), order))


class _Legalizer(Rewriter):
    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.Take(x, index):
                return self._take(self[x], self[index])
            case ops.Reshape(x, shape) if not bits.reshape_keeps_positions(x.shape, shape):
                return self._take(self[x], flat_index(self, shape, shape))
        return self.copy(op)

    def _take(self, x: Value, index: Value) -> Value:
        arrangement = shared.row_major(x.shape, x.element.size)
        view = view_of(self, self.emit(staging.Alloc(x.element, arrangement)))
        self.emit(staging.WriteShared(view, x))
        return self.emit(staging.TakeShared(view, index))
