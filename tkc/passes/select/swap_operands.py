"""Compute a product transposed, so that a widened operand is on the left.

Some atoms take only their left operand from registers. Weights that are loaded narrow and widened
on the right would have to be written out again, at several times their size. Every atom also has
more rows than columns, which a few rows of activations would leave empty. So they change sides:

    for ...:                                    for ...:
        acc = dot(a, widen(w), acc)     ->          t = dot(widen(w).T, a.T, t)
    store(c, acc)                               store(c, t.T)

A transposition moves nothing, since layouts follow it. But it is a use, for which an asynchronous
dot would be awaited, so a loop carries the sum transposed.

The dots of one loop may add to each other's results, and so all change or none. Chains stay as they
are: the rows that the next step needs whole would be spread over the warps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from tkc.analysis.dependence import in_loops, is_widened, sources
from tkc.ir import ops
from tkc.ir.atoms import MatrixAtom, MmaAtom
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter

AtomOf = Callable[[ops.Dot], MmaAtom]
_REASON = "a widened operand is best on the left, where it stays in its registers"


def swap_operands(kernel: Kernel, atom_of: AtomOf) -> Kernel:
    loops, everything = in_loops(kernel.body), list(kernel.body.walk())
    by_loop = defaultdict[Op | None, list[ops.Dot]](list)
    for op in everything:
        if isinstance(op, ops.Dot):
            by_loop[loops.get(op)].append(op)
    chained = _chained(everything)
    swapped: set[Op] = set()
    for loop, dots in by_loop.items():
        repeated = {op for op in everything if loops.get(op) is loop}
        has_scales = any(dot.scales for dot in dots)
        if chained.isdisjoint(dots) and not has_scales and _gains(dots, repeated, atom_of):
            swapped.update(dots)
    if not swapped:
        return kernel
    remarks = (Remark(op.span, _REASON, None, "sides") for op in everything if op in swapped)
    return replace(_Swapper(swapped).run(kernel), remarks=(*kernel.remarks, *remarks))


def _chained(everything: Sequence[Op]) -> set[Op]:
    """Dots whose results are reduced or multiplied again, and those that multiply them."""
    chained: set[Op] = set()
    for op in everything:
        if isinstance(op, ops.Dot | ops.Reduce | ops.Scan):
            operands = (op.a, op.b) if isinstance(op, ops.Dot) else op.inputs
            if earlier := [x for x in sources(operands) if isinstance(x, ops.Dot)]:
                chained.update(earlier, [op])
    return chained


def _gains(dots: Sequence[ops.Dot], repeated: Container[Op], atom_of: AtomOf) -> bool:
    """Whether the right operands would take less computing, with atoms that are no worse."""

    def computed(operand: Value) -> int:
        while isinstance(operand, ops.Permute | ops.Reshape):
            operand = operand.x
        is_copied = isinstance(operand, ops.Load)
        return operand.block.numel if operand in repeated and not is_copied else 0

    if not any(is_widened(dot.b) for dot in dots):
        return False
    for dot in dots:
        before, after = atom_of(dot), atom_of(_transposed(dot))
        if not isinstance(after, MatrixAtom) or dot.shape[-1] < after.rows:
            return False
        if before.reads_in_place and not after.reads_in_place:
            return False
    return sum(computed(dot.a) for dot in dots) < sum(computed(dot.b) for dot in dots)


def _transposition(x: Value) -> ops.Permute:
    *batch, rows, columns = range(len(x.shape))
    return ops.Permute(x, (*batch, columns, rows))


def _transposed(dot: ops.Dot) -> ops.Dot:
    a, b, acc = map(_transposition, dot.operands)
    return dot.clone(a=b, b=a, acc=acc)


class _Swapper(Rewriter):
    """It leaves transpositions in pairs, which `simplify` cancels."""

    def __init__(self, swapped: Container[Op]) -> None:
        super().__init__()
        self.swapped = swapped

    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.Dot() if op in self.swapped:
                a, b, acc = map(self._transpose, self.all(op.operands))
                return self._transpose(self.emit(op.clone(a=b, b=a, acc=acc)))
            case ops.For() | ops.Loop() if any(map(self._is_transposed, op.following)):
                return self._loop(op)
        return self.copy(op)

    def _transpose(self, x: Value) -> Value:
        return self.emit(_transposition(x))

    def _is_transposed(self, value: Value) -> bool:
        match value:
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                return self._is_transposed(loop.following[index])
        return value in self.swapped

    def _loop(self, loop: ops.AnyLoop) -> tuple[Value, ...]:
        def turned(values: Sequence[Value]) -> tuple[Value, ...]:
            """A counter or a condition may come before the carried values."""
            first = len(values) - len(loop.init)
            pairs = zip(values[first:], loop.following, strict=True)
            carried = (self._transpose(x) if self._is_transposed(y) else x for x, y in pairs)
            return (*values[:first], *carried)

        init = turned(self.all(loop.init))
        counter = loop.body.params[: len(loop.body.params) - len(init)]
        with self.region(*(x.block for x in (*counter, *init))) as body:
            body.results = turned(self.inline(loop.body, turned(body.params)))
        return turned(self.results(loop.clone(self.__getitem__, init=init, body=body.finish())))
