"""Addresses in global memory, and the accesses to them."""

from __future__ import annotations

from typing import Literal

from tkc.ir.core import Effect, Fence, Observable, Op, Read, Sync, Value, Write, define
from tkc.ir.ops.elementwise import admits
from tkc.ir.types import BOOL, I32, I64, NOTHING, Block, Pointer, Type


@define
class Tile(Op):
    """The addresses of a box in a tensor, computed without overflow. See also `InBounds`.

    Along each axis of the tensor the box starts at `starts` and has `sizes` elements; a size of 0
    means one element and no axis in the result. `extents` and `starts` are `i32` or `i64`.

    If the tensor is that `of_parameter`, and is written, no two of its elements share an address.
    """

    base: Value
    extents: tuple[Value, ...]
    strides: tuple[Value, ...]
    starts: tuple[Value, ...]
    sizes: tuple[int, ...]
    of_parameter: bool = False

    def infer(self) -> Type:
        self.check(isinstance(self.base.element, Pointer), "the base is a pointer")
        self.check(not any(x.shape for x in self.operands), "the operands are scalars")
        ranks = {len(self.extents), len(self.strides), len(self.starts), len(self.sizes)}
        self.check(len(ranks) == 1, "each axis is described")
        self.check(all(x.element == I64 for x in self.strides), "strides are `i64`")
        self.check(all(x.element in (I32, I64) for x in self.extents + self.starts), "they index")
        return Block(tuple(size for size in self.sizes if size), self.base.element)


@define
class InBounds(Op):
    """Which elements of `tile`, a `Tile` op, lie inside its tensor."""

    tile: Value

    def infer(self) -> Type:
        self.check(isinstance(self.tile, Tile), "the operand is a tile")
        return Block(self.tile.shape, BOOL)


class Access(Op):
    """An op that touches global memory at each of `pointer` where `mask` holds."""

    pointer: Value
    mask: Value

    @property
    def races(self) -> bool:
        """Whether other programs may rightly be changing what it reads."""
        return False

    @property
    def accessed(self) -> Block:
        element = self.pointer.element
        if not isinstance(element, Pointer):
            raise self.error(f"needs pointers, not `{self.pointer.type}`")
        self.expect(self.mask, Block(self.pointer.shape, BOOL))
        return Block(self.pointer.shape, element.pointee)


Eviction = Literal["", "evict_first", "evict_normal", "evict_last"]


@define
class Load(Access):
    """Read one element per pointer; where `mask` is false, yield `other` instead."""

    pointer: Value
    mask: Value
    other: Value
    cache: Literal["", ".ca", ".cg", ".cs", ".cv"] = ""
    eviction: Eviction = ""
    volatile: bool = False

    def infer(self) -> Type:
        self.expect(self.other, self.accessed)
        return self.other.type

    @property
    def races(self) -> bool:
        return self.volatile or self.cache == ".cv"

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.pointer), Observable()) if self.races else (Read(self.pointer),)


@define
class Store(Access):
    pointer: Value
    mask: Value
    value: Value
    cache: Literal["", ".wb", ".cg", ".cs", ".wt"] = ""
    eviction: Eviction = ""

    def infer(self) -> Type:
        self.expect(self.value, self.accessed)
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.pointer),)


@define
class Prefetch(Access):
    """A hint that the elements will soon be read."""

    pointer: Value
    mask: Value

    def infer(self) -> Type:
        self.check(isinstance(self.accessed, Block), "it has pointers and a mask")
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


AtomicFunction = Literal["add", "max", "min", "and", "or", "xor", "xchg", "cas"]
Scope = Literal["cta", "gpu", "sys"]


@define
class Atomic(Access):
    """Update each element exactly once, and yield its old value (0 where `mask` is false).

    `cas` stores `value` if the element has the bits of `expected`. Elements are numbers of any
    type but `bool` and the 8-bit floats; `and`, `or` and `xor` need integers.
    """

    function: AtomicFunction
    pointer: Value
    mask: Value
    value: Value
    expected: Value | None = None
    sem: Literal["relaxed", "acquire", "release", "acq_rel"] = "acq_rel"
    scope: Scope = "gpu"

    def infer(self) -> Type:
        self.expect(self.value, self.accessed)
        self.expect(self.expected, self.accessed)
        self.check((self.function == "cas") == (self.expected is not None), "only `cas` expects")
        function = "add" if self.function in ("xchg", "cas") else self.function
        element = self.value.element
        self.check(admits(function, element) and not element.is_bool, "it suits the type")
        return self.value.type

    @property
    def races(self) -> bool:
        return True

    def effects(self) -> tuple[Effect, ...]:
        release = [Fence(acquires=False)] if self.sem in ("release", "acq_rel") else []
        acquire = [Fence(releases=False)] if self.sem in ("acquire", "acq_rel") else []
        return (*release, Write(self.pointer), *acquire)


@define
class Barrier(Op):
    """Every earlier access of the program takes effect before any later one.

    One that a pass has `placed` orders only what that pass had in mind, and may join just each
    group of so many `warps`.
    """

    placed: bool = False
    warps: int | None = None

    def infer(self) -> Type:
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),) if self.warps else (Sync(),)
