"""Strength reduction: carry a scalar where a loop steps a block of pointers or indices by one.

    for ...:                          for ...:
        load(p)             ->            load(p + moved)
        p += step                         moved += step

A carried block needs a layout and a register for each element. `p + moved` needs neither, and can
be evaluated for a later iteration.
"""

from __future__ import annotations

from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.types import I64, Pointer


def reduce_strength(kernel: Kernel) -> Kernel:
    return _Reducer().run(kernel)


def _steps(carried: Value, following: Value) -> list[tuple[ops.BinaryFunction, Value]] | None:
    """The scalars that one iteration adds to `carried` or takes from it, if that is all it does."""
    steps: list[tuple[ops.BinaryFunction, Value]] = []
    while following is not carried:
        match following:
            case (
                ops.Offset(following, ops.Splat(step))
                | ops.Binary("add", following, ops.Splat(step))
                | ops.Binary("add", ops.Splat(step), following)
            ):
                steps.append(("add", step))
            case ops.Binary("sub", following, ops.Splat(step)):
                steps.append(("sub", step))
            case ops.Promise(following):  # its users in the loop keep it
                pass
            case _:
                return None
    return steps


class _Reducer(Rewriter):
    def visit(self, op: Op) -> Replacement:
        if not isinstance(op, ops.For | ops.Loop):
            return self.copy(op)
        stepped = {
            index: steps
            for index, (carried, following) in enumerate(zip(op.carried, op.following, strict=True))
            if carried.shape
            and (carried.element.is_integer or isinstance(carried.element, Pointer))
            if (steps := _steps(carried, following)) is not None
        }
        if not stepped:
            return self.copy(op)
        bases = self.all(op.init)

        def restored(values: tuple[Value, ...]) -> tuple[Value, ...]:
            return tuple(
                self._moved(bases[i], v) if i in stepped else v for i, v in enumerate(values)
            )

        init = [self._no_move(base) if i in stepped else base for i, base in enumerate(bases)]
        counter = op.body.params[:1] if isinstance(op, ops.For) else ()
        with self.region(*(value.block for value in (*counter, *init))) as body:
            carried = body.params[len(counter) :]
            results = list(self.inline(op.body, body.params[: len(counter)] + restored(carried)))
            for index, steps in stepped.items():
                moved: Value = carried[index]
                for function, step in steps:
                    moved = self.binary(function, moved, self[step])
                results[index - len(init)] = moved
            body.results = results
        loop = op.clone(self.__getitem__, init=tuple(init), body=body.finish())
        return restored(self.results(loop))

    def _no_move(self, base: Value) -> Value:
        return self.const(0, I64 if isinstance(base.element, Pointer) else base.element)

    def _moved(self, base: Value, by: Value) -> Value:
        by = self.broadcast(by, base.shape)
        if isinstance(base.element, Pointer):
            return self.offset(base, by)
        return self.binary("add", base, by)
