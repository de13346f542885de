"""Which values are the same in all the programs of a cluster.

Programs differ by `program_id(0)`, and by whatever may depend on who came first: atomics, inline
assembly, and loads of what the kernel writes. A difference spreads to all that is computed from it,
and to the results of each branch or loop that it steers.

It stops where a *ranked* value loses its rank. That is one which is a multiple of the cluster's
size plus the program's rank, and not negative. In a cluster of two:

    pid = program_id(0)                             ranked
    for job in range(pid, 2 * n, num_programs(0))   ranked, and all make as many trips
    job // 2, job < 2 * m                           the same in both
"""

from __future__ import annotations

from collections.abc import Iterable

from tkc.analysis.points_to import PointsTo, may_alias
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Value, Write
from tkc.ir.relay import Collect
from tkc.ir.types import I32, I64


class Agreement:
    """For a grid that the cluster's `size` divides."""

    def __init__(self, kernel: Kernel, size: int) -> None:
        self._size, self._points_to = size, PointsTo(kernel)
        everything = list(kernel.body.walk())
        writes = (x for op in everything for x in op.effects() if isinstance(x, Write))
        self._written = frozenset[str]().union(*(self._points_to[x.target] for x in writes))
        counted = (op for op in everything if isinstance(op, ops.For))
        self._loops: dict[Value, ops.For] = {op.body.params[0]: op for op in counted}
        self._differing: set[Value] = set()
        count = -1
        while count != len(self._differing):  # a loop may carry one back to an earlier op
            count = len(self._differing)
            for op in everything:
                self._differing.update(self._spread(op))

    def on(self, *values: Value | None) -> bool:
        return self._differing.isdisjoint(values)

    def on_path(self, op: Op) -> bool:
        """Whether the programs that come to a branch or a loop all go through it alike."""
        match op:
            case ops.For(_, stop):
                is_shared_out = self._is_ranked(op.body.params[0]) and self._is_multiple(stop)
                return is_shared_out or self.on(op.start, stop, op.step)
            case ops.Loop(_, body):
                return self.on(body.results[0])
            case ops.If(condition):
                return self.on(condition)
        return True

    def _spread(self, op: Op) -> Iterable[Value]:
        """The values that `op` defines and that may differ."""
        if not isinstance(op, ops.AnyLoop):
            return () if self._is_agreed(op) else (op,)
        paths = zip(op.carried, op.init, op.following, strict=True)
        found = [x for x, first, later in paths if not self.on(first, later)]
        if isinstance(op, ops.For) and not self.on(op.start, op.step):
            found.append(op.body.params[0])
        return found

    def _is_agreed(self, op: Op) -> bool:
        match op:
            case ops.ProgramId(0) | ops.InlineAsm() | ops.Atomic() | Collect():
                return False
            case ops.Load(pointer) if op.races or may_alias(
                self._points_to[pointer], self._written
            ):
                return False
            case ops.Exchange(scattered=False):
                return True
            case ops.Exchange():
                return False
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                return self.on_path(loop) and self.on(loop.carried[index])
            case ops.Result(ops.If(condition, then, otherwise), index):
                return self.on(condition, then.results[index], otherwise.results[index])
            case ops.Reduce(combine=combine) | ops.Scan(combine=combine):
                return self.on(*op.operands, *combine.results)
        return self.on(*op.operands) or self._drops_rank(op)

    def _drops_rank(self, op: Op) -> bool:
        match op:
            case ops.Binary("div" | "and", x, y) | ops.Compare("lt" | "ge", x, y):
                return self._is_ranked(x) and self._is_multiple(y)
            case ops.Compare("gt" | "le", y, x):
                return self._is_ranked(x) and self._is_multiple(y)
            case ops.Binary("shr", x, ops.Const(int(shift))):
                return self._is_ranked(x) and shift >= (self._size - 1).bit_length()
        return False

    def _is_ranked(self, value: Value) -> bool:
        match _unwrapped(value):
            case ops.ProgramId(0):
                return True
            case ops.Binary("rem", x, modulus):
                return self._is_ranked(x) and self._is_multiple(modulus)
            case counter if loop := self._loops.get(counter):
                rises = _is_positive(loop.step) and self._is_multiple(loop.step)
                return rises and self._is_ranked(loop.start)
        return False

    def _is_multiple(self, value: Value) -> bool:
        """Whether it is the same in all, and a multiple of their number."""
        match _unwrapped(value):
            case ops.Const(int(number)):
                return number % self._size == 0
            case ops.NumPrograms(0):
                return True
            case ops.Binary("mul", a, b):
                return self.on(a, b) and (self._is_multiple(a) or self._is_multiple(b))
        return False


def _is_positive(value: Value) -> bool:
    match _unwrapped(value):
        case ops.Const(int(number)):
            return number > 0
        case ops.NumPrograms():
            return True
    return False


def _unwrapped(value: Value) -> Value:
    """Without the promises and casts that leave an integer as it is."""
    match value:
        case ops.Promise(x):
            return _unwrapped(x)
        case ops.Cast(x, to) if {x.element, to} == {I32, I64}:
            inner = _unwrapped(x)
            return inner if inner.number.bits <= to.bits else value
    return value
