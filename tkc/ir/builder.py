"""Make ops in order, each stamped with the source that it came from.

b = Builder()
with b.region(Block((), I32), total.block) as body:
    i, partial = body.params
    body.results = (b.binary("add", partial, i),)
(total,) = b.results(For(start, stop, step, (total,), body.finish()))
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tkc.ir import numbers, ops
from tkc.ir.core import AnyOp, Op, Param, Region, Value
from tkc.ir.types import I32, I64, Block, Element, Number, Pointer, Results, Shape, integer
from tkc.layout.parts import Part
from tkc.support.diagnostics import SourceSpan


@dataclass
class OpenRegion:
    """A region that is still being built."""

    params: tuple[Param, ...] = ()
    ops: list[Op] = field(default_factory=list)
    results: Sequence[Value] = ()

    def finish(self) -> Region:
        return Region(self.params, tuple(self.ops), tuple(self.results))


class Builder:
    def __init__(self) -> None:
        self.current = OpenRegion()
        self.span: SourceSpan | None = None

    def emit(self, op: AnyOp) -> AnyOp:
        if op.span is None:
            # Ops are frozen so that shared ones stay as they are; this one is not yet shared.
            object.__setattr__(op, "span", self.span)
        self.current.ops.append(op)
        return op

    def results(self, op: Op) -> tuple[Value, ...]:
        """Emit an op with several results, and take them apart."""
        assert isinstance(op.type, Results)
        self.emit(op)
        return tuple(self.emit(ops.Result(op, index)) for index in range(len(op.type.parts)))

    @contextmanager
    def at(self, span: SourceSpan | None) -> Iterator[None]:
        outer, self.span = self.span, span
        try:
            yield
        finally:
            self.span = outer

    @contextmanager
    def inside(self, region: OpenRegion) -> Iterator[OpenRegion]:
        """Emit at the end of `region`, which may have been entered before."""
        outer, self.current = self.current, region
        try:
            yield region
        finally:
            self.current = outer

    @contextmanager
    def region(self, *params: Block) -> Iterator[OpenRegion]:
        with self.inside(OpenRegion(tuple(Param(p, span=self.span) for p in params))) as region:
            yield region

    def const(self, value: numbers.Immediate, element: Element, shape: Shape = ()) -> Value:
        """`value`, converted to `element`, in every position of `shape`."""
        if isinstance(element, Pointer):
            return self.broadcast(self.emit(ops.Bitcast(self.const(value, I64), element)), shape)
        return self.broadcast(self.emit(ops.Const(numbers.convert(value, element), element)), shape)

    def like(self, model: Value, value: numbers.Immediate) -> Value:
        return self.const(value, model.element, model.shape)

    def binary(self, function: ops.BinaryFunction, a: Value, b: Value | int) -> Value:
        return self.emit(ops.Binary(function, a, self.like(a, b) if isinstance(b, int) else b))

    def compare(self, predicate: ops.Predicate, a: Value, b: Value | int) -> Value:
        return self.emit(ops.Compare(predicate, a, self.like(a, b) if isinstance(b, int) else b))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.emit(ops.Select(self.broadcast(condition, a.shape), a, b))

    def cast(self, x: Value, to: Number) -> Value:
        return x if x.element == to else self.emit(ops.Cast(x, to))

    def reinterpret(self, x: Value, to: Element) -> Value:
        """The same bits as `to`. If that has another width, the last axis changes to make up."""
        if x.element.bits != to.bits:
            unsigned = integer(to.bits, signed=False)
            x = self.emit((ops.Unpack if to.bits < x.element.bits else ops.Pack)(x, unsigned))
        return x if x.element == to else self.emit(ops.Bitcast(x, to))

    def offset(self, pointer: Value, index: Value) -> Value:
        return self.emit(ops.Offset(pointer, self.cast(index, I64)))

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.emit(ops.Reshape(x, shape))

    def slice(self, x: Value, part: Part) -> Value:
        return x if x.shape == part.shape else self.emit(ops.Slice(x, part.starts, part.shape))

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """Broadcast as NumPy does, adding leading axes where they are missing."""
        if x.shape == shape:
            return x
        if not x.shape:
            return self.emit(ops.Splat(x, shape))
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        return x if x.shape == shape else self.emit(ops.Broadcast(x, shape))

    def along(self, x: Value, axis: int, shape: Shape) -> Value:
        """The rank-1 block `x`, laid along `axis` of `shape` and repeated across the others."""
        thin = tuple(extent if i == axis else 1 for i, extent in enumerate(shape))
        return self.broadcast(self.reshape(x, thin), shape)

    def coordinate(self, axis: int, shape: Shape) -> Value:
        """Each element's own position along `axis`."""
        return self.along(self.emit(ops.Arange(shape[axis])), axis, shape)

    def flat_index(self, shape: Shape, within: Shape) -> Value:
        """For each element of `shape`, the row-major index of its coordinates in `within`."""
        index = self.const(0, I32, shape)
        for axis, extent in enumerate(within):
            scaled = self.binary("mul", index, extent)
            index = self.binary("add", scaled, self.coordinate(axis, shape))
        return index
