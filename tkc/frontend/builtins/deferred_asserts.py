"""Move the `assert`s of a combining region to after its reduction or scan.

The region may have no effects: threads also run it on padding, and drop those results. So it gets
one more input, the number of an assertion that has failed, or 0. That is combined like any other
input, and so only real elements reach it.
"""

from __future__ import annotations

from collections.abc import Sequence

from tkc.ir import ops
from tkc.ir.builder import Builder, OpenRegion
from tkc.ir.core import Op, Param, Region, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.types import I32, Block


class DeferredAsserts(Rewriter):
    def __init__(self, combine: Region) -> None:
        super().__init__()
        self._asserts: list[ops.Assert] = []
        half = len(combine.params) // 2
        left, right = _failure(), _failure()
        params = (*combine.params[:half], left, *combine.params[half:], right)
        with self.inside(OpenRegion(params)) as region:
            self._failed = self.binary("max", left, right)
            region.results = (*self.inline(combine, combine.params), self._failed)
        self.combine = region.finish()

    def check(self, b: Builder, failed: Value) -> None:
        """Emit the assertions, given the last result of the reduction or scan."""
        for number, op in enumerate(self._asserts, 1):
            with b.at(op.span):
                b.emit(ops.Assert(b.compare("ne", failed, number), op.message))

    def visit(self, op: Op) -> Replacement:
        if not has_asserts([op]):
            return self.copy(op)
        before = self._failed
        match op:
            case ops.Assert(condition):
                self._asserts.append(op)
                number = self.like(before, len(self._asserts))
                # The first failure may be the cause of the others, so it is kept.
                is_settled = self.binary("or", self[condition], self.compare("ne", before, 0))
                self._failed = self.select(is_settled, before, number)
                return ()
            case ops.If(condition, then, otherwise):
                sides = (self._carrying(side, before) for side in (then, otherwise))
                new: Op = ops.If(self[condition], *sides)
            case ops.For(start, stop, step, init, body):
                carried = (*self.all(init), before)
                new = ops.For(self[start], self[stop], self[step], carried, self._carrying(body))
            case ops.Loop(init, body):
                new = ops.Loop((*self.all(init), before), self._carrying(body))
            case _:
                raise op.error("has an assertion that was not deferred")
        *results, self._failed = self.results(new)
        return tuple(results)

    def _carrying(self, old: Region, failed: Value | None = None) -> Region:
        """`old` with one more result. A loop's body, which is given no `failed`, takes it too."""
        params = old.params
        if failed is None:
            params += (failed := _failure(),)
        with self.inside(OpenRegion(params)) as new:
            self._failed = failed
            new.results = (*self.inline(old, old.params), self._failed)
        return new.finish()


def has_asserts(body: Sequence[Op]) -> bool:
    return any(isinstance(op, ops.Assert) for op in Region((), tuple(body), ()).walk())


def _failure() -> Param:
    return Param(Block((), I32))
