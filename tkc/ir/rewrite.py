"""The walk that passes share: build a new kernel from an old one, op by op.

A pass overrides `visit`. It looks at the old op, reaches the new form of any operand as
`self[operand]`, emits what it likes, and returns the replacement. Ops that nothing changed are
shared between the two kernels. A pass with no state to keep gives `rewrite` a function instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tkc.ir.builder import Builder, OpenRegion
from tkc.ir.core import AnyOp, Kernel, Op, Param, Region, Value
from tkc.ir.ops import Result

Users = defaultdict[Value, list[Op]]
Replacement = Value | tuple[Value, ...]  # a tuple stands for the results of an op with several


class Rewriter(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.mapping: dict[Value, Value] = {}
        self._parts: dict[Op, tuple[Value, ...]] = {}

    def __getitem__(self, old: Value) -> Value:
        return self.mapping.get(old, old)

    def all(self, old: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([self.mapping.get(value, value) for value in old])

    def run(self, kernel: Kernel) -> Kernel:
        return replace(kernel, body=self.rebuild(kernel.body))

    def visit(self, op: Op) -> Replacement:
        return self.copy(op)

    def copy(self, op: Op) -> Value:
        return self.emit(self.remake(op))

    def remake(self, op: Op) -> Op:
        """`op` with new operands and regions, not yet emitted."""
        if not op.region_fields and self.all(op.operands) == op.operands:
            return op
        regions = {name: self.rebuild(getattr(op, name)) for name in op.region_fields}
        return op.clone(self.__getitem__, **regions)

    def rebuild(self, region: Region) -> Region:
        params = tuple(map(self.param, region.params))
        with self.inside(OpenRegion(params)) as new:
            new.results = self.inline(region, params)
        return new.finish()

    def param(self, old: Param) -> Param:
        return old

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        """Rewrite the ops of `region` into the current one, and give its results."""
        self.mapping.update(zip(region.params, arguments, strict=True))
        self.visit_params(region.params)
        self.visit_all(region.ops)
        return self.all(region.results)

    def visit_params(self, params: tuple[Param, ...]) -> None:
        """A chance to emit ops at the top of a region."""

    def visit_all(self, ops: Iterable[Op]) -> None:
        outer = self.span
        for op in ops:
            self.span = op.span
            if isinstance(op, Result) and op.source in self._parts:
                self.mapping[op] = self._parts[op.source][op.index]
            elif isinstance(new := self.visit(op), tuple):
                self._parts[op] = new
            else:
                self.mapping[op] = new
        self.span = outer


class Duplicator(Rewriter):
    """Makes fresh copies of ops, at the point where `into` is emitting."""

    def __init__(self, into: Rewriter) -> None:
        super().__init__()
        self.current, self.span = into.current, into.span
        self.mapping = dict(into.mapping)

    def remake(self, op: Op) -> Op:
        new = super().remake(op)
        return op.clone() if new is op else new

    def param(self, old: Param) -> Param:
        return old.clone()


def rewrite(kernel: Kernel, rule: Callable[[Rewriter, Op], Replacement | None]) -> Kernel:
    """`rule` is as `visit`, but gives `None` to keep the op, after whatever it has emitted."""

    class ByRule(Rewriter):
        def visit(self, op: Op) -> Replacement:
            new = rule(self, op)
            return self.copy(op) if new is None else new

    return ByRule().run(kernel)


def with_attribute(kernel: Kernel, name: str, values: Mapping[AnyOp, object]) -> Kernel:
    """`kernel`, with the attribute `name` of some ops set to their `values`."""

    def rule(b: Rewriter, op: Any) -> Value | None:
        return b.emit(b.remake(op).clone(None, **{name: values[op]})) if op in values else None

    return rewrite(kernel, rule) if values else kernel


def inputs(op: Op) -> list[Value]:
    """The operands of `op`, and every outer value that its regions use."""
    found = list(op.operands)
    for region in op.regions:
        found += free_values(region)
    return found


def free_values(region: Region) -> list[Value]:
    """The outer values that `region` uses."""
    inside = {*region.params, *region.ops}
    used = (*(value for inner in region.ops for value in inputs(inner)), *region.results)
    return [value for value in used if value not in inside]


def users(region: Region) -> Users:
    """The ops that use each value. An op uses what its regions give."""
    table: Users = defaultdict(list)
    for op in region.walk():
        for value in (*op.operands, *(result for inner in op.regions for result in inner.results)):
            table[value].append(op)
    return table
