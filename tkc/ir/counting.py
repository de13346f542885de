"""The tests that a `For` makes, as ops, for passes that must make them too."""

from __future__ import annotations

from tkc.ir import ops
from tkc.ir.builder import Builder
from tkc.ir.core import Value
from tkc.ir.types import integer


def may_not_run(loop: ops.For | ops.Loop) -> bool:
    return isinstance(loop, ops.For) and not (loop.runs or constant_trips(loop))


def has_first(b: Builder, start: Value, stop: Value, step: Value) -> Value:
    up = b.binary("and", b.compare("gt", step, 0), b.compare("lt", start, stop))
    down = b.binary("and", b.compare("lt", step, 0), b.compare("gt", start, stop))
    return b.binary("or", up, down)


def has_next(b: Builder, counter: Value, stop: Value, step: Value) -> Value:
    """Compare the distance left with the step, since `counter + step` may wrap."""
    unsigned = integer(counter.element.bits, signed=False)
    up, left = b.compare("gt", step, 0), b.binary("sub", stop, counter)
    left, step = (b.select(up, x, b.emit(ops.Unary("neg", x))) for x in (left, step))
    return b.compare("gt", b.cast(left, unsigned), b.cast(step, unsigned))


def constant_trips(loop: ops.For) -> int | None:
    match loop.start, loop.stop, loop.step:
        case ops.Const(int(start)), ops.Const(int(stop)), ops.Const(int(step)) if step:
            return max(-((start - stop) // step), 0)
    return None
