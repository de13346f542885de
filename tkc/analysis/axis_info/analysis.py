"""Find contiguity, divisibility, constancy and range for every value of a kernel.

One forward walk applies the rules of `transfer`. A loop's body is walked until what is known of its
carried values stops shrinking. An `assume`, and the condition of a branch, sharpen the scalars that
they name, within their own region only: no region is left early, so they hold all through it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tkc.analysis.axis_info.lattice import (
    AxisInfo,
    axis_info,
    divisor_of,
    join,
    limits,
    nonnegative,
    unknown,
)
from tkc.analysis.axis_info.transfer import transfer
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op, Region, Value
from tkc.ir.types import Block, Pointer

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_Claim = tuple[str, Value]  # a comparison with a value, or "multiple" of it


class Trials:
    """For analysing one kernel under many suppositions: only `ops` matter, and few change."""

    def __init__(self, ops: set[Op]) -> None:
        self.ops = ops
        self.memo: dict[tuple[Op | AxisInfo | None, ...], AxisInfo] = {}


class AxisAnalysis:
    def __init__(
        self,
        kernel: Kernel,
        supposing: Mapping[Argument, Argument] | None = None,
        trials: Trials | None = None,
        not_negative: Collection[Value] = (),
    ) -> None:
        """`supposing` gives the arguments other guarantees than their own."""
        self.arguments = kernel.arguments
        self._table: dict[Value, AxisInfo] = {}
        self._not_negative = not_negative
        self._only = trials.ops if trials else None
        self._memo = trials.memo if trials else {}
        for argument in kernel.arguments:
            self._table[argument] = self._transfer((supposing or {}).get(argument, argument))
        self._region(kernel.body)

    def of(self, value: Value) -> AxisInfo:
        return self._table.get(value) or unknown(value.block)

    def _transfer(self, op: Op) -> AxisInfo:
        inputs = op.tile.operands if isinstance(op, ops.InBounds) else op.operands
        key = (op, *map(self._table.get, inputs))
        if (found := self._memo.get(key)) is None:
            found = self._memo[key] = transfer(op, self.of)
        return found

    def _region(self, region: Region, holds: Sequence[Value] = ()) -> list[AxisInfo]:
        """Walk `region`, and give what is known of its results."""
        claims: defaultdict[Value, list[_Claim]] = defaultdict(list)
        assumed = [op.condition for op in region.ops if isinstance(op, ops.Assume)]
        for condition in (*holds, *assumed):
            for subject, claim in _claims(condition):
                claims[subject].append(claim)
        inside = set(region.ops) if claims else set()
        outer = {value: self.of(value) for value in claims if value not in inside}
        for value in outer:
            self._sharpen(value, claims[value])
        for op in region.ops:
            if self._only is None or op in self._only:
                self._op(op)
            if op in self._not_negative:
                self._table[op] = nonnegative(op.block, self.of(op))
            if op in claims:
                self._sharpen(op, claims[op])
        results = [self.of(result) for result in region.results]
        self._table.update(outer)
        return results

    def _op(self, op: Op) -> None:
        match op:
            case ops.For():
                self._table[op.body.params[0]] = self._counter(op)
                self._loop(op)
            case ops.Loop():
                self._loop(op)
            case ops.If(condition, then, otherwise):
                self._region(then, [condition])
                self._region(otherwise)
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                self._table[op] = self.of(loop.carried[index])
            case ops.Result(ops.If(_, then, otherwise), index):
                sides = self.of(then.results[index]), self.of(otherwise.results[index])
                self._table[op] = join(op.block, *sides)
            case _ if isinstance(op.type, Block) and not op.element.is_float:
                self._table[op] = self._transfer(op)
            case _:
                for region in op.regions:
                    self._region(region)

    def _counter(self, loop: ops.For) -> AxisInfo:
        start, stop, step = map(self.of, (loop.start, loop.stop, loop.step))
        low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
        high = start.high if step.high <= 0 else stop.high - 1
        if step.low < 0:
            high = max(high, start.high)
        return axis_info(loop.start.block, (), min(start.divisor, step.divisor), (low, high))

    def _loop(self, loop: ops.For | ops.Loop) -> None:
        known = [self.of(value) for value in loop.init]
        while True:
            self._table.update(zip(loop.carried, known, strict=True))
            results = self._region(loop.body)
            following = results[len(results) - len(known) :]
            pairs = zip(loop.carried, known, following, strict=True)
            widened = [old if old == new else _widen(x.block, old, new) for x, old, new in pairs]
            if widened == known:
                return
            known = widened

    def _sharpen(self, value: Value, claims: list[_Claim]) -> None:
        known = self.of(value)
        low, high, divisor = known.low, known.high, known.divisor
        for relation, other in claims:
            # The other side may come later, and then holds what an earlier walk found.
            fixed = isinstance(other, ops.Const | Argument)
            bound = transfer(other, self.of) if fixed else axis_info(other.block)
            if relation in ("gt", "ge", "eq"):
                low = max(low, bound.low + 1 if relation == "gt" else bound.low)
            if relation in ("lt", "le", "eq"):
                high = min(high, bound.high - 1 if relation == "lt" else bound.high)
            if relation == "multiple" and bound.value:
                divisor = max(divisor, divisor_of(bound.value))
        self._table[value] = axis_info(value.block, (), divisor, (low, high))


def _widen(block: Block, old: AxisInfo, new: AxisInfo) -> AxisInfo:
    """Join, sending a bound that moved straight to its limit so that the walk ends."""
    both, (lowest, highest) = join(block, old, new), limits(block.element)
    low = old.low if both.low == old.low else lowest
    high = old.high if both.high == old.high else highest
    return both._replace(low=low, high=high)


def _claims(condition: Value) -> Iterator[tuple[Value, _Claim]]:
    pending = [condition]
    while pending:
        match pending.pop():
            case ops.Binary("and", a, b):
                pending += (a, b)
            case ops.Compare("eq", ops.Binary("rem", x, modulus), ops.Const(0)):
                if x.element.is_integer:
                    yield x, ("multiple", modulus)
                if isinstance(x, ops.Bitcast) and isinstance(x.x.element, Pointer):
                    yield x.x, ("multiple", modulus)
            case ops.Compare(predicate, a, b) if a.element.is_integer:
                yield a, (predicate, b)
                yield b, (_MIRRORED[predicate], a)
