"""Ops that only move elements, or parts of them."""

from __future__ import annotations

from math import prod

from tkc.ir.core import Op, Value, define
from tkc.ir.types import I32, Block, Number, Shape, Type
from tkc.layout import bits
from tkc.layout.parts import Part


@define
class Splat(Op):
    scalar: Value
    extents: Shape

    def infer(self) -> Type:
        self.check(not self.scalar.block.shape and bool(self.extents), "a scalar becomes a block")
        return Block(self.extents, self.scalar.element)


@define
class Broadcast(Op):
    """Stretch axes of extent 1. The rank stays."""

    x: Value
    extents: Shape

    def infer(self) -> Type:
        self.check(len(self.x.shape) == len(self.extents), "the rank stays")
        pairs = zip(self.x.shape, self.extents, strict=True)
        self.check(all(old in (1, new) for old, new in pairs), "only unit axes stretch")
        return Block(self.extents, self.x.element)


@define
class Reshape(Op):
    """The same elements in row-major order. Either side may be a scalar."""

    x: Value
    extents: Shape

    def infer(self) -> Type:
        self.check(self.x.block.numel == prod(self.extents), "the number of elements stays")
        return Block(self.extents, self.x.element)


@define
class Permute(Op):
    """Axis `i` of the result is axis `order[i]` of `x`."""

    x: Value
    order: tuple[int, ...]

    def infer(self) -> Type:
        self.check(sorted(self.order) == list(range(len(self.x.shape))), "it is a permutation")
        return Block(tuple(self.x.shape[axis] for axis in self.order), self.x.element)


@define
class Join(Op):
    """Stack `a` and `b` along a new last axis."""

    a: Value
    b: Value

    def infer(self) -> Type:
        self.expect(self.b, self.a.type)
        return Block((*self.a.shape, 2), self.a.element)


@define
class Split(Op):
    """`x[..., half]`, where the last axis has extent 2."""

    x: Value
    half: int

    def infer(self) -> Type:
        self.check(self.x.shape[-1:] == (2,) and self.half in (0, 1), "the last axis is a pair")
        return Block(self.x.shape[:-1], self.x.element)


@define
class Unpack(Op):
    """Cut each element into narrower ones, which follow it along the last axis, low bits first."""

    x: Value
    to: Number

    def infer(self) -> Type:
        self.check(self.to.is_integer and not self.to.is_signed, "the parts are unsigned")
        self.check(bool(self.x.shape) and self.parts > 1, "a block's elements become narrower")
        return Block((*self.x.shape[:-1], self.x.shape[-1] * self.parts), self.to)

    @property
    def parts(self) -> int:
        return self.x.number.bits // self.to.bits


@define
class Pack(Op):
    """Put neighbours along the last axis together in wider elements. It undoes `Unpack`."""

    x: Value
    to: Number

    def infer(self) -> Type:
        self.check(self.to.is_integer and not self.to.is_signed, "the wholes are unsigned")
        self.check(bool(self.x.shape) and self.parts > 1, "a block's elements become wider")
        self.check(self.x.shape[-1] % self.parts == 0, "no element is left over")
        return Block((*self.x.shape[:-1], self.x.shape[-1] // self.parts), self.to)

    @property
    def parts(self) -> int:
        return self.to.bits // self.x.number.bits


@define
class Slice(Op):
    """The box of `x` that has these `starts` and `extents`."""

    x: Value
    starts: tuple[int, ...]
    extents: Shape

    def infer(self) -> Type:
        self.check(len(self.starts) == len(self.extents) == len(self.x.shape), "the rank stays")
        axes = zip(self.starts, self.extents, self.x.shape, strict=True)
        self.check(all(0 <= start < start + n <= end for start, n, end in axes), "it lies inside")
        return Block(self.extents, self.x.element)

    @property
    def part(self) -> Part:
        return Part(self.starts, self.extents)


@define
class Cat(Op):
    """`a` and then `b`, along `axis`."""

    a: Value
    b: Value
    axis: int

    def infer(self) -> Type:
        self.check(0 <= self.axis < len(self.a.shape) == len(self.b.shape), "both have the axis")
        before, after = self.a.shape[: self.axis], self.a.shape[self.axis + 1 :]
        first, second = self.a.shape[self.axis], self.b.shape[self.axis]
        self.expect(self.b, Block((*before, second, *after), self.a.element))
        return Block((*before, first + second, *after), self.a.element)

    @property
    def is_aligned(self) -> bool:
        """Whether the top bit of a position along `axis` tells `a` from `b`."""
        return 2 * self.a.shape[self.axis] == bits.padded(self.shape[self.axis])


@define
class Take(Op):
    """The elements of `x` at the row-major positions `index`. A position outside gives zero."""

    x: Value
    index: Value

    def infer(self) -> Type:
        self.check(self.index.element == I32 and bool(self.x.shape), "`i32`s index a block")
        return Block(self.index.shape, self.x.element)
