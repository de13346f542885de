"""Write the planned waits into the kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tkc.ir import channels, ops, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.counting import has_first, may_not_run
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.passes.waits.plan import DotWait, Plan, StoreWait, Wait
from tkc.passes.waits.rules import is_merged


def with_waits(kernel: Kernel) -> Kernel:
    inserter = _Inserter(Plan(kernel))
    waiting = inserter.run(kernel)
    return replace(waiting, remarks=kernel.remarks + tuple(inserter.remarks))


class _Inserter(Rewriter):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.remarks: dict[Remark, None] = {}

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        outer = dict(self.mapping)  # a wait renames outer values too, but only for this region
        super().inline(region, arguments)
        self._wait(self.plan.at_end.get(region, ()))
        results = self.all(region.results)
        self.mapping = outer
        return results

    def visit_all(self, old: Iterable[Op]) -> None:
        """Results go straight after their source, since the next wait may name them."""
        sources = (op for op in old if not isinstance(op, ops.Result))
        super().visit_all(x for op in sources for x in (op, *self.plan.rules.results.get(op, ())))

    def visit(self, op: Op) -> Replacement:
        if op in self.plan.rules.replacing.values():
            return self._replace_operand(op)
        self._wait(self.plan.before.get(op, ()))
        match op:
            case channels.WaitDots():  # it only said what was needed there
                return ()
            case transfers.WaitCopies() if op in self.plan.pending_copies:
                pending = self.plan.pending_copies[op]
                return self.emit(op.clone(self.__getitem__, pending=pending, token=None))
            case ops.Dot(acc=acc) if op.atom.is_asynchronous and self.plan.rules.copies(op):
                return self.emit(op.clone(self.__getitem__, acc=self._copied(acc)))
            case ops.For() if self.plan.at_exit[op] and may_not_run(op):
                # A path that skips the loop would have to copy its values onto dots in flight.
                runs = has_first(self, *self.all((op.start, op.stop, op.step)))
                with self.region() as then:
                    then.results = self._drained(op, runs=True)
                skipped = Region((), (), self.all(op.init))
                return self._results(ops.If(runs, then.finish(), skipped), op.carried)
            case ops.For() | ops.Loop() if self.plan.at_exit[op]:
                return self._drained(op)
        return self.copy(op)

    def _replace_operand(self, cast: Op) -> Value:
        """Its input comes through the wait, so that nothing can move it before that."""
        waits = [x for x in self.plan.before[cast] if isinstance(x, DotWait)]
        (wait,) = waits or [DotWait(0, (), (), (), is_unseen=False)]
        (wide,) = cast.operands
        results = tuple(dict.fromkeys((*wait.results, wide)))
        self._wait([replace(wait, results=results)], keeps_place=True)
        return self.copy(cast)

    def _drained(self, loop: ops.For | ops.Loop, **changes: object) -> tuple[Value, ...]:
        waits = self.plan.at_exit[loop]
        running = {x for wait in waits if isinstance(wait, DotWait) for x in wait.results}
        pairs = zip(loop.carried, loop.init, strict=True)
        # What other paths write would seem to be written among the dots that stay in flight.
        init = tuple(
            self._copied(first) if carried in running and is_merged(first) else self[first]
            for carried, first in pairs
        )
        ends = self._results(self.remake(loop).clone(None, init=init, **changes), loop.carried)
        self.mapping.update(zip(loop.carried, ends, strict=True))
        self._wait(waits)
        return self.all(loop.carried)

    def _copied(self, accumulator: Value) -> Value:
        """In registers of its own, by a copy that no assembler can remove."""
        anything = self.emit(ops.ProgramId(0))
        new = transfers.Rematerialize(self[accumulator], anything, layout=accumulator.layout)
        return self.emit(new)

    def _wait(self, waits: Iterable[Wait], *, keeps_place: bool = False) -> None:
        for wait in waits:
            if isinstance(wait, StoreWait):
                self.emit(transfers.WaitStores(wait.written, wait.pending))
                continue
            views = tuple(transfers.view_of(self, self[buffer]) for buffer in wait.buffers)
            views += self.all(wait.tensors)
            values = self.all(wait.results)
            new = channels.WaitDots(values, wait.pending, views, wait.is_unseen, keeps_place)
            self.mapping.update(zip(wait.results, self._results(new, wait.results), strict=True))
            self.remarks.update(dict.fromkeys(wait.remarks))

    def _results(self, op: Op, like: Sequence[Value]) -> tuple[Value, ...]:
        self.emit(op)
        return tuple(self.emit(ops.Result(op, i, layout=x.layout)) for i, x in enumerate(like))
