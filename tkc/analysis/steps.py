"""What one step along each axis adds to a block of integers or pointers.

    x + (m + arange(0, 64))[:, None] * stride + arange(0, 32)[None, :]      steps: stride, 1

A step is a constant, or a constant times an argument, so a launcher can work it out. It is found
from the form of the ops alone, and holds modulo the width of the block's type. Widening keeps it
only if the narrower block does not wrap between its own elements. That rests on facts, and so on a
guard: it is noted as a `Proviso`, to be asked of each `AxisAnalysis` in turn.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.axis_info.lattice import MAX_DIVISOR, divisor_of
from tkc.ir import ops
from tkc.ir.core import Argument, Op, Value
from tkc.ir.types import Number
from tkc.layout import bits
from tkc.support.records import record

_DEEPEST = 100  # of a chain of ops that is followed
_LEAST_BITS = 32  # a narrower index may wrap within any block


@record
class Multiple:
    """`times`, multiplied by `argument` if there is one. The product is exact."""

    times: int
    argument: Argument | None = None

    def bounds(self, known: AxisAnalysis) -> tuple[int, int]:
        if self.argument is None:
            return self.times, self.times
        info = known.of(self.argument)
        ends = self.times * info.low, self.times * info.high
        return min(ends), max(ends)

    def divisor(self, known: AxisAnalysis) -> int:
        return divisor_of(self.times) * (known.of(self.argument).divisor if self.argument else 1)


ONE = Multiple(1)
Steps = Mapping[int, Multiple]  # by axis; the block is constant along the others


class Irregular(Exception):
    """`op` does not step evenly. `rule` says so to a user."""

    def __init__(self, op: Op, rule: str = "its addresses are not evenly spaced") -> None:
        self.op, self.rule = op, rule


@record
class Fits:
    """That `value`, a scalar which is `multiple` but for wrapping, has not wrapped."""

    value: Value
    multiple: Multiple

    def holds(self, known: AxisAnalysis) -> bool:
        low, high = self.multiple.bounds(known)
        return self.value.number.lowest <= low and high <= self.value.number.highest


@record(eq=False)
class Unwrapped:
    """That neighbours in the block `value` differ by exactly its `steps`."""

    value: Value
    steps: Steps

    def holds(self, known: AxisAnalysis) -> bool:
        info, shape = known.of(self.value), self.value.shape
        bounds = {axis: step.bounds(known) for axis, step in self.steps.items()}
        # A step that wrapped would be off by the type's whole range, which these bounds forbid.
        longest = max(max(-low, high) for low, high in bounds.values())
        if info.high - info.low + longest < 1 << self.value.element.bits:
            return True
        # Wrapping happens only at a multiple of any power of two that the type can hold.
        span = sum(high * (shape[axis] - 1) for axis, (_, high) in bounds.items())
        aligned = min(_first_divisor(self.value, known, {}), 1 << self.value.element.bits - 1)
        return all(low >= 0 for low, _ in bounds.values()) and span < aligned


@record
class Consecutive:
    """That the remainder `value` does not start again within the block."""

    value: ops.Binary
    axis: int

    def holds(self, known: AxisAnalysis) -> bool:
        return known.of(self.value).axes[self.axis].contiguous >= self.value.shape[self.axis]


Proviso = Fits | Unwrapped | Consecutive


def wishes(provisos: Iterable[Proviso]) -> tuple[list[Value], dict[Value, int]]:
    """What would make `provisos` hold: blocks that are not negative, and divisors of scalars."""
    blocks, divisors = list[Value](), dict[Value, int]()
    for proviso in provisos:
        match proviso:
            case Unwrapped(value):
                blocks.append(value)
            case Consecutive(ops.Binary(b=ops.Splat(modulus)) as value, axis):
                divisors[modulus] = bits.padded(value.shape[axis])
    return blocks, divisors


def moved_axes(op: ops.Broadcast | ops.Reshape | ops.Permute) -> Mapping[int, int]:
    """Where each axis of the operand lies in the result, if it is longer than 1."""
    old = [axis for axis, extent in enumerate(op.x.shape) if extent > 1]
    if isinstance(op, ops.Broadcast):
        return {axis: axis for axis in old}
    if isinstance(op, ops.Permute):
        return {axis: op.order.index(axis) for axis in old}
    new = [axis for axis, extent in enumerate(op.shape) if extent > 1]
    if [op.x.shape[axis] for axis in old] != [op.shape[axis] for axis in new]:
        raise Irregular(op)
    return dict(zip(old, new, strict=True))


class Stepping:
    """Finds steps, and gathers the `provisos` under which they hold."""

    def __init__(self) -> None:
        self.provisos: list[Proviso] = []
        self._found: dict[Value, Steps] = {}

    def steps(self, value: Value, depth: int = 0) -> Steps:
        if not value.shape:
            return {}
        if depth > _DEEPEST:
            raise Irregular(value)
        if value not in self._found:
            self._found[value] = self._steps(value, depth + 1)
        return self._found[value]

    def exact_steps(self, value: Value, depth: int = 0) -> Steps:
        """The steps of `value` as a number, and not only modulo its width."""
        if steps := self.steps(value, depth):
            if value.element.bits < _LEAST_BITS:
                raise Irregular(value)
            self.provisos.append(Unwrapped(value, steps))
        return steps

    def multiple(self, scalar: Value, depth: int = 0) -> Multiple:
        """What `scalar` is, modulo its width."""
        match scalar:
            case _ if depth > _DEEPEST or not scalar.element.is_integer:
                pass
            case ops.Const(int(value)):
                return Multiple(value)
            case Argument() if scalar.number.is_signed:
                return Multiple(1, scalar)
            case ops.Splat(x) | ops.Promise(x):
                return self.multiple(x, depth + 1)
            case ops.Cast(x, to):
                found = self.multiple(x, depth + 1)
                if to.bits > x.element.bits:
                    self.provisos.append(Fits(x, found))
                return found
            case ops.Binary("mul", a, b):
                return _product(scalar, self.multiple(a, depth + 1), self.multiple(b, depth + 1))
        raise Irregular(
            scalar, "a stride of it is neither a constant nor a multiple of an argument"
        )

    def _steps(self, op: Op, depth: int) -> Steps:
        match op:
            case ops.Splat():
                return {}
            case ops.Arange(extent):
                return {0: ONE} if extent > 1 else {}
            case ops.Tile(_, _, strides, _, sizes):
                kept = [stride for stride, size in zip(strides, sizes, strict=True) if size]
                return {i: self.multiple(x) for i, x in enumerate(kept) if op.shape[i] > 1}
            case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x):
                moved = moved_axes(op)
                return {moved[axis]: step for axis, step in self.steps(x, depth).items()}
            case ops.Promise(x):
                return self.steps(x, depth)
            case ops.Cast(x, to) if x.element.is_integer and to.is_integer:
                widens = to.bits > x.element.bits
                return self.exact_steps(x, depth) if widens else self.steps(x, depth)
            case ops.Offset(a, b):
                return _sum(op, self.steps(a, depth), self.steps(b, depth))
            case ops.Binary(_, a, b) if op.element.is_integer:
                return self._arithmetic(op, self.steps(a, depth), self.steps(b, depth))
            case ops.Elementwise() if not any(self.steps(x, depth) for x in op.operands):
                return {}
        raise Irregular(op)

    def _arithmetic(self, op: ops.Binary, a: Steps, b: Steps) -> Steps:
        match op.function:
            case _ if not a and not b:
                return {}
            case "add":
                return _sum(op, a, b)
            case "sub":
                return _sum(op, a, _scaled(op, b, Multiple(-1)))
            case "mul" if not (a and b):
                return _scaled(op, a or b, self.multiple(op.b if a else op.a))
            case "shl" if not b and (count := self.multiple(op.b)).argument is None:
                if 0 <= count.times < op.element.bits:
                    return _scaled(op, a, Multiple(1 << count.times))
            case "rem" if not b and list(a.values()) == [ONE]:
                self.provisos.append(Consecutive(op, *a))
                return a
        raise Irregular(op)


def _product(op: Op, a: Multiple, b: Multiple) -> Multiple:
    if a.argument and b.argument:
        raise Irregular(op, "a stride of it is a product of two arguments")
    if abs(a.times * b.times) > Number.I64.highest:
        raise Irregular(op)
    return Multiple(a.times * b.times, a.argument or b.argument)


def _scaled(op: Op, steps: Steps, factor: Multiple) -> Steps:
    return {axis: _product(op, step, factor) for axis, step in steps.items()}


def _sum(op: Op, a: Steps, b: Steps) -> Steps:
    total = {**a, **b}
    for axis in a.keys() & b.keys():
        if a[axis].argument is not b[axis].argument:
            raise Irregular(op, "a stride of it is a sum")
        total[axis] = Multiple(a[axis].times + b[axis].times, a[axis].argument)
    return total


def _first_divisor(value: Value, known: AxisAnalysis, found: dict[Value, int]) -> int:
    """A power of two that divides the first element of a block that steps evenly."""
    if value in found:
        return found[value]
    info = known.of(value)
    divisor = max([info.divisor, *(axis.divisibility for axis in info.axes)])
    match value:
        case _ if not value.element.is_integer:
            return 1
        case _ if not value.shape:
            pass
        case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x) | ops.Promise(x) | ops.Cast(x):
            divisor = max(divisor, _first_divisor(x, known, found))
        case ops.Binary("add" | "sub" | "mul" as function, a, b):
            m, n = _first_divisor(a, known, found), _first_divisor(b, known, found)
            divisor = max(divisor, m * n if function == "mul" else min(m, n))
    found[value] = min(divisor, MAX_DIVISOR)
    return found[value]
