"""Branches and loops. Their conditions are scalars, so all threads go the same way."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.ir import ops
from tkc.ir.core import Op, Region, Value
from tkc.layout.distributed import Layout
from tkc.lower.llvm import TRUE, Scalar
from tkc.lower.thread import Registers, Thread


def _flatten(t: Thread, values: Sequence[Value], layouts: Sequence[Layout]) -> list[Scalar]:
    pairs = zip(values, layouts, strict=True)
    return [x for value, layout in pairs for x in t.fetch(value, layout, layout.registers)]


def _split(scalars: Sequence[Scalar], layouts: Sequence[Layout]) -> list[Registers]:
    rest = iter(scalars)
    return [{register: next(rest) for register in layout.registers} for layout in layouts]


def branch(t: Thread, op: ops.If, results: Sequence[Op]) -> list[Registers]:
    layouts = [t.layout(result) for result in results]

    def arm(region: Region) -> list[Scalar]:
        t.run(region, ())
        return _flatten(t, region.results, layouts)

    merged = t.b.branch(t.scalar(op.condition), lambda: arm(op.then), lambda: arm(op.otherwise))
    return _split(merged, layouts)


def loop(t: Thread, op: ops.Loop) -> list[Registers]:
    layouts = [t.layout(value) for value in op.carried]

    def body(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        t.run(op.body, _split(carried, layouts))
        return t.scalar(op.body.results[0]), _flatten(t, op.following, layouts)

    return _split(t.b.loop(_flatten(t, op.init, layouts), body), layouts)


def counted_loop(t: Thread, op: ops.For) -> list[Registers]:
    """The test is `counter < stop - step`, which unlike `counter + step < stop` cannot wrap."""
    b, layouts = t.b, [t.layout(value) for value in op.carried]
    start, stop, step = map(t.scalar, (op.start, op.stop, op.step))
    up, down = b.compare("sgt", step, 0), b.compare("slt", step, 0)
    rises, falls = b.compare("slt", start, stop), b.compare("sgt", start, stop)
    runs = TRUE if op.runs else b.any(b.all(up, rises), b.all(down, falls))
    limit = b.intrinsic("ssub.sat", stop, step)

    def body(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        counter, *rest = carried
        t.run(op.body, [{0: counter}, *_split(rest, layouts)])
        again = b.select(up, b.compare("slt", counter, limit), b.compare("sgt", counter, limit))
        following = [b.binary("add", counter, step), *_flatten(t, op.following, layouts)]
        return again, following

    init = _flatten(t, op.init, layouts)
    return _split(b.branch(runs, lambda: b.loop([start, *init], body)[1:], lambda: init), layouts)
