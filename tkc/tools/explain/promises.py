"""Find the least that an author could promise, to make an access wider.

An address is built from *unknowns*: arguments, loaded values, quotients and remainders. Suppose the
best of them all, and ask `width` what the access becomes. Then take back each supposition that it
can do without, and halve the multiples of those that remain:

    start = load(offsets + i)                   of `x`, `offsets` and `start`,
    load(x + start + arange(0, 1024))           only `x % 16 == 0` and `start % 4 == 0` remain

Nothing is supposed of a program's number or of a loop's counter, as that could not be true.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.vectorization import width
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.target import Target
from tkc.ir.types import Block, Pointer
from tkc.passes.canonical.dead_code import live_ops
from tkc.support.records import record
from tkc.tools.explain import wording
from tkc.tools.explain.sources import Sources

_BEST_MULTIPLE = 128  # more than any vector needs, since a shift may take some away

_Change = TypeVar("_Change")


def fewest(changes: Sequence[_Change], works: Callable[[list[_Change]], bool]) -> list[_Change]:
    """Cut down `changes`, which together work, until each is needed. The first go first."""
    kept = list(changes)
    for change in changes:
        if works(without := [other for other in kept if other is not change]):
            kept = without
    return kept


@record
class Promise:
    """`value` is a multiple. With an `axis`, it instead counts up from one in runs that long."""

    value: Value
    multiple: int = 1
    axis: int | None = None

    def kept_by(self, value: Value) -> ops.Promise:
        axes = range(max(len(value.shape), 1))
        runs = tuple(self.multiple if axis == self.axis else 1 for axis in axes)
        return ops.Promise(value, (self.multiple,) * len(axes) if self.axis is None else runs, runs)

    def fix(self, sources: Sources) -> str:
        value, multiple = self.value, self.multiple
        if isinstance(value, Argument):
            return f"if every caller can meet it, add `require({value.name} % {multiple} == 0)`"

        span, promise = value.span, self.kept_by(value)
        assert span
        name, is_address = sources.name_of(span), isinstance(value.element, Pointer)
        holds = f"is always {'aligned to' if is_address else 'a multiple of'} {multiple}"
        # A span stops at the end of its line, though its expression may go on.
        text = span.text if span.text.count("(") == span.text.count(")") else f"{span.text} ..."
        numbers = promise.multiple if len(promise.multiple) > 1 else multiple
        promised = f"multiple_of({text}, {numbers})"
        if self.axis is not None:
            holds = f"always counts up in aligned runs of {multiple}"
            promised = f"max_contiguous({promised}, {numbers})"
        fix = f"write `{promised}` on {wording.line(span)}"
        # `assume` speaks of scalar integers, and only within its own region, which a load stays in.
        if name and isinstance(value, ops.Load) and not (value.shape or is_address):
            fix = f"add `assume({name} % {multiple} == 0)` after {wording.line(span)}"
        return f"if `{name or text}` {holds}, {fix}"


class Promiser(Rewriter):
    """Rewrites a kernel as if its author had made `promises`."""

    def __init__(self, promises: Iterable[Promise]) -> None:
        super().__init__()
        self.promises = {promise.value: promise for promise in promises}

    def run(self, kernel: Kernel) -> Kernel:
        arguments = tuple(
            x.clone(divisor=max(x.divisor, self.promises[x].multiple)) if x in self.promises else x
            for x in kernel.arguments
        )
        self.mapping.update(zip(kernel.arguments, arguments, strict=True))
        return replace(super().run(kernel), arguments=arguments)

    def visit(self, op: Op) -> Replacement:
        new = self.copy(op)
        return self.emit(self.promises[op].kept_by(new)) if op in self.promises else new


class _Sketcher(Promiser):
    """Leaves out the ops that are not `used`. What remains is good for analysis alone."""

    def __init__(self, promises: Iterable[Promise], used: set[Op]) -> None:
        super().__init__(promises)
        self.used = used

    def visit_all(self, ops: Iterable[Op]) -> None:
        super().visit_all(op for op in ops if op in self.used)


def find_promises(kernel: Kernel, target: Target, access: ops.Access, most: int) -> list[Promise]:
    """The weakest promises that give `access` its best width, up to `most` elements."""
    used = live_ops(kernel.body, lambda op: op is access or isinstance(op, ops.Assume))

    def speed(promises: Iterable[Promise]) -> tuple[int, ...]:
        sketcher = _Sketcher(promises, used)
        known = AxisAnalysis(sketcher.run(kernel))
        wide = width(access.clone(sketcher.__getitem__), known, target)
        return min(wide.contiguous, most), min(wide.masked_alike, most), wide.coalesces

    unknowns = _unknowns(kernel, access)
    multiples = [Promise(value, _BEST_MULTIPLE) for value in unknowns]
    axes = ((x, axis) for x in unknowns for axis in reversed(range(len(x.shape))))
    runs = [Promise(x, _BEST_MULTIPLE, axis) for x, axis in axes if x.shape[axis] > 1]
    # Counting up contradicts being a multiple, so it is tried for one unknown at a time.
    choices = [multiples] + [
        [other if promise.value is other.value else promise for promise in multiples]
        for other in runs
    ]
    promises = max(choices, key=speed)
    best = speed(promises)

    def suffices(trial: list[Promise]) -> bool:
        return speed(trial) >= best

    promises = fewest(promises, suffices)
    for index in range(len(promises)):
        while promises[index].multiple > 2:
            trial = list(promises)
            trial[index] = replace(trial[index], multiple=trial[index].multiple // 2)
            if not suffices(trial):
                break
            promises = trial
    return promises


def _unknowns(kernel: Kernel, access: ops.Access) -> list[Value]:
    """Arguments come last, and so are preferred: the launcher checks what is said of them."""
    used = live_ops(kernel.body, {access.pointer, access.mask}.__contains__)
    values = [op for op in kernel.body.walk() if op in used and op.span and _is_opaque(op)]
    counts = (x for x in (*values, *kernel.arguments) if x in used and isinstance(x.type, Block))
    return [x for x in counts if x.element.is_integer or isinstance(x.element, Pointer)]


def _is_opaque(op: Op) -> bool:
    match op:
        case ops.Load() | ops.Atomic() | ops.Bitcast(_, Pointer()):
            return True
        case ops.Binary("rem") if op.shape:
            return True
        case ops.Binary("div" | "cdiv" | "rem", Argument(), Argument() | ops.Const()):
            return True
    return False
