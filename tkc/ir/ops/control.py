"""Branches and loops, and the results that they give."""

from __future__ import annotations

from tkc.ir.core import Op, Region, Value, define
from tkc.ir.types import BOOL, I32, I64, Block, Results, Type


def _check_carried(op: Op, init: tuple[Value, ...], *sides: tuple[Value, ...]) -> Results:
    types = tuple(value.block for value in init)
    op.check(all(tuple(x.type for x in side) == types for side in sides), "the paths agree")
    return Results(types)


@define
class If(Op):
    condition: Value
    then: Region
    otherwise: Region

    def infer(self) -> Type:
        self.expect(self.condition, Block((), BOOL))
        return _check_carried(self, self.then.results, self.otherwise.results)


@define
class For(Op):
    """Python's `for i in range(start, stop, step)`, on `i32` or `i64`. A zero step never runs.

    The body takes `(i, *carried)` and gives the next `carried`. The results are the last ones.
    """

    start: Value
    stop: Value
    step: Value
    init: tuple[Value, ...]
    body: Region
    runs: bool = False  # whether a test before it has made sure of a first iteration
    loads_first: bool = False  # it was unrolled, so its loads are early enough

    def infer(self) -> Type:
        self.check(self.start.type in (Block((), I32), Block((), I64)), "it counts in a scalar")
        for other in (self.stop, self.step, self.body.params[0]):
            self.expect(other, self.start.type)
        return _check_carried(self, self.init, self.carried, self.following)

    @property
    def carried(self) -> tuple[Value, ...]:
        return self.body.params[1:]

    @property
    def following(self) -> tuple[Value, ...]:
        """What `carried` will be in the next iteration."""
        return self.body.results


@define
class Loop(Op):
    """A do-while loop: the body takes `carried` and gives `(again, *carried)`."""

    init: tuple[Value, ...]
    body: Region

    def infer(self) -> Type:
        self.expect(self.body.results[0], Block((), BOOL))
        return _check_carried(self, self.init, self.carried, self.following)

    @property
    def carried(self) -> tuple[Value, ...]:
        return self.body.params

    @property
    def following(self) -> tuple[Value, ...]:
        return self.body.results[1:]


@define
class Result(Op):
    """One result of an op whose type is `Results`."""

    source: Value
    index: int

    def infer(self) -> Type:
        if not isinstance(self.source.type, Results):
            raise self.error("needs an op with several results")
        return self.source.type.parts[self.index]


AnyLoop = For | Loop
