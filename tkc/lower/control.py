"""Branches and loops. Their conditions are scalars, so all threads go the same way."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.analysis.carried_operands import replaced_operands, unconverted
from tkc.analysis.repeats import repeating_axes
from tkc.analysis.vectorization import width
from tkc.ir import ops
from tkc.ir.core import Op, Region, Value
from tkc.ir.tensor_memory import WriteTensor
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.layout.shared import WORD
from tkc.lower import words
from tkc.lower.global_memory import groups_along
from tkc.lower.llvm import TRUE, Scalar, type_of
from tkc.lower.thread import Registers, Thread


def _flatten(t: Thread, values: Sequence[Value], layouts: Sequence[Layout]) -> list[Scalar]:
    pairs = zip(values, layouts, strict=True)
    return [x for value, layout in pairs for x in t.fetch(value, layout, layout.registers)]


def _split(scalars: Sequence[Scalar], layouts: Sequence[Layout]) -> list[Registers]:
    rest = iter(scalars)
    return [{register: next(rest) for register in layout.registers} for layout in layouts]


class _Carried:
    """The registers that a loop hands on. One stands for all that are sure to equal it.

    A dot's operand goes round packed, or an assembler would copy it as it packed it again.
    """

    def __init__(self, t: Thread, loop: ops.For | ops.Loop) -> None:
        self.t, self.layouts = t, [t.layout(value) for value in loop.carried]
        self.repeats = [
            sum(bits.field(value.shape, axis) for axis in axes)
            for value, axes in zip(loop.carried, repeating_axes(loop), strict=True)
        ]
        self.kept = [
            [register for register in layout.registers if not register & repeats]
            for layout, repeats in zip(self.layouts, self.repeats, strict=True)
        ]
        operands = {unconverted(dot.a) for dot in replaced_operands(loop)}
        written = (op.value for op in loop.body.ops if isinstance(op, WriteTensor))
        operands.update(unconverted(x) for x in written if x.element.size < WORD)
        self.packed = [type_of(x.element) if x in operands else None for x in loop.carried]
        for index, value in enumerate(loop.following if t.isa.carries_words else ()):
            if isinstance(value, ops.Load) and value.shape:
                self._keep_as_loaded(index, value)

    def _keep_as_loaded(self, index: int, load: ops.Load) -> None:
        wide, layout = width(load, self.t.known, self.t.target), self.layouts[index]
        length = wide.vector(layout)
        if load.element.size < WORD <= length * load.element.size and not self.repeats[index]:
            groups = groups_along(layout, wide.axis, length)
            self.kept[index] = [register for group in groups for register in group]
            self.packed[index] = type_of(load.element)

    def flatten(self, values: Sequence[Value]) -> list[Scalar]:
        scalars: list[Scalar] = []
        for index, value in enumerate(values):
            elements = self.t.fetch(value, self.layouts[index], self.kept[index])
            scalars += words.pack(self.t.b, elements) if self.packed[index] else elements
        return scalars

    def split(self, scalars: Sequence[Scalar]) -> list[Registers]:
        rest, blocks = iter(scalars), []
        parts = zip(self.layouts, self.repeats, self.kept, self.packed, strict=True)
        for layout, repeats, kept, packed in parts:
            if packed:
                own = [next(rest) for _ in words.word_types(packed, len(kept))]
                elements = words.unpack(self.t.b, own, packed, len(kept))
            else:
                elements = [next(rest) for _ in kept]
            held = dict(zip(kept, elements, strict=True))
            blocks.append({register: held[register & ~repeats] for register in layout.registers})
        return blocks


def branch(t: Thread, op: ops.If, results: Sequence[Op]) -> list[Registers]:
    layouts = [t.layout(result) for result in results]

    def arm(region: Region) -> list[Scalar]:
        t.run(region, ())
        return _flatten(t, region.results, layouts)

    merged = t.b.branch(t.scalar(op.condition), lambda: arm(op.then), lambda: arm(op.otherwise))
    return _split(merged, layouts)


def loop(t: Thread, op: ops.Loop) -> list[Registers]:
    blocks = _Carried(t, op)

    def body(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        t.run(op.body, blocks.split(carried))
        return t.scalar(op.body.results[0]), blocks.flatten(op.following)

    return blocks.split(t.b.loop(blocks.flatten(op.init), body))


def counted_loop(t: Thread, op: ops.For) -> list[Registers]:
    """The test is `counter < stop - step`, which unlike `counter + step < stop` cannot wrap."""
    b, blocks = t.b, _Carried(t, op)
    start, stop, step = map(t.scalar, (op.start, op.stop, op.step))
    up, down = b.compare("sgt", step, 0), b.compare("slt", step, 0)
    rises, falls = b.compare("slt", start, stop), b.compare("sgt", start, stop)
    runs = TRUE if op.runs else b.any(b.all(up, rises), b.all(down, falls))
    limit = b.intrinsic("ssub.sat", stop, step)

    def body(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        counter, *rest = carried
        t.run(op.body, [{0: counter}, *blocks.split(rest)])
        again = b.select(up, b.compare("slt", counter, limit), b.compare("sgt", counter, limit))
        following = [b.binary("add", counter, step), *blocks.flatten(op.following)]
        return again, following

    init = blocks.flatten(op.init)
    return blocks.split(b.branch(runs, lambda: b.loop([start, *init], body)[1:], lambda: init))
