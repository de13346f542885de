"""Remove ops whose results are unused and that have no effect but to read.

Liveness spreads backward from the ops that write or can be observed. It is tracked for each result
of a loop or a branch apart, so a carried value that only feeds itself goes too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Read, Region, Value
from tkc.ir.rewrite import Replacement, Rewriter


def remove_dead_code(kernel: Kernel) -> Kernel:
    return replace(kernel, body=keep_only(kernel.body, _matters))


def needed_ops(kernel: Kernel) -> set[Op]:
    """The ops that `remove_dead_code` would keep."""
    return live_ops(kernel.body, _matters)


def _matters(op: Op) -> bool:
    return any(not isinstance(effect, Read) for effect in op.effects())


def keep_only(region: Region, is_root: Callable[[Op], bool]) -> Region:
    """`region`, cut down to its results, the ops that `is_root` picks, and what those need."""
    live = _Liveness(region, is_root)
    return region if live.is_everything() else _Pruner(live).rebuild(region)


def live_ops(region: Region, is_root: Callable[[Op], bool]) -> set[Op]:
    """The ops that `keep_only` would keep, and the values from outside that they use."""
    return _Liveness(region, is_root).ops


class _Liveness:
    def __init__(self, region: Region, is_root: Callable[[Op], bool]) -> None:
        self.ops: set[Op] = set()
        self.slots: set[tuple[Op, int]] = set()  # the live results of loops and branches
        self._parent: dict[Op, Op] = {}
        self._walked = list(region.walk())
        for op in self._walked:
            for inner in op.regions:
                self._parent.update(dict.fromkeys((*inner.params, *inner.ops), op))
        pending = [*region.results, *filter(is_root, self._walked)]
        while pending:
            if (op := pending.pop()) not in self.ops:
                self.ops.add(op)
                pending += self._needs(op)

    def is_everything(self) -> bool:
        return all(op in self.ops and self._keeps_its_results(op) for op in self._walked)

    def _keeps_its_results(self, op: Op) -> bool:
        if not isinstance(op, ops.For | ops.Loop | ops.If):
            return True
        results = op.then.results if isinstance(op, ops.If) else op.init
        return all((op, index) in self.slots for index in range(len(results)))

    def _needs(self, op: Op) -> Iterable[Op]:
        if parent := self._parent.get(op):
            yield parent
        if isinstance(parent, ops.For | ops.Loop) and op in parent.carried:
            yield from self._slot(parent, parent.carried.index(op))
        match op:
            case ops.Result(ops.For() | ops.Loop() | ops.If() as source, index):
                yield from self._slot(source, index)
            case ops.For(start, stop, step):
                yield from (start, stop, step)
            case ops.Loop(_, body):
                yield body.results[0]
            case ops.If(condition):
                yield condition
            case _:
                yield from op.operands
                yield from (result for region in op.regions for result in region.results)

    def _slot(self, op: ops.For | ops.Loop | ops.If, index: int) -> tuple[Op, ...]:
        self.slots.add((op, index))
        if isinstance(op, ops.If):
            return op, op.then.results[index], op.otherwise.results[index]
        return op, op.init[index], op.following[index]


class _Pruner(Rewriter):
    def __init__(self, live: _Liveness) -> None:
        super().__init__()
        self.live = live

    def visit_all(self, ops: Iterable[Op]) -> None:
        super().visit_all(op for op in ops if op in self.live.ops)

    def visit(self, op: Op) -> Replacement:
        match op:
            case ops.If(_, then, otherwise):
                then = replace(then, results=self._kept(op, then.results))
                otherwise = replace(otherwise, results=self._kept(op, otherwise.results))
                return self.copy(op.clone(then=then, otherwise=otherwise))
            case ops.For() | ops.Loop():
                dead = set(op.carried) - set(self._kept(op, op.carried))
                params = tuple(param for param in op.body.params if param not in dead)
                again = op.body.results[:1] if isinstance(op, ops.Loop) else ()
                body = Region(params, op.body.ops, again + self._kept(op, op.following))
                return self.copy(op.clone(init=self._kept(op, op.init), body=body))
            case ops.Result(ops.For() | ops.Loop() | ops.If() as source, index):
                index = sum((source, earlier) in self.live.slots for earlier in range(index))
                return self.emit(op.clone(source=self[source], index=index))
        return self.copy(op)

    def _kept(self, op: Op, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(value for i, value in enumerate(values) if (op, i) in self.live.slots)
