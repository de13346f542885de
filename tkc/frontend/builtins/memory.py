"""Global memory: loads, stores and atomics, through pointers or tiles."""

from __future__ import annotations

from typing import Literal

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.indexing import scalar_integer
from tkc.frontend.promotion import common_shape, is_minifloat, number_type
from tkc.frontend.values import Object, Operand, Tensor, Tile, mismatch, pointee
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.ops import Eviction
from tkc.ir.types import BOOL, Pointer

LoadCache = Literal["", ".ca", ".cg", ".cs", ".cv"]
StoreCache = Literal["", ".wb", ".cg", ".cs", ".wt"]
Ordering = Literal["relaxed", "acquire", "release", "acq_rel"]
Reach = Literal["cta", "gpu", "sys"]


def _address(b: Context, name: str, place: Object, mask: Operand | None) -> tuple[Op, Op]:
    """The pointers of an access, and the elements to touch: those asked for that are in bounds."""
    inside = None
    if isinstance(place, Tile):
        inside, place = place.inside, place.pointers
    if not isinstance(place, Op) or not isinstance(place.element, Pointer):
        raise mismatch("a pointer, a block of pointers or a tile", place, blames=name)
    if mask is None:
        return place, inside or b.const(True, BOOL, place.shape)
    with blaming("mask"):
        if number_type(mask).is_float:
            raise mismatch("a mask of `bool`s", mask)
        shape = common_shape(place, mask)
    wanted = b.conform(mask, BOOL, shape)
    if inside is not None:
        wanted = b.binary("and", b.broadcast(inside, shape), wanted)
    return b.broadcast(place, shape), wanted


def _contents(b: Context, name: str, value: Operand, pointers: Op) -> Op:
    with blaming(name):
        return b.conform(value, pointee(pointers), pointers.shape)


@builtin()
def load(
    b: Context,
    src: Object,
    mask: Operand | None = None,
    other: Operand | None = 0,
    cache_modifier: LoadCache = "",
    eviction_policy: Eviction = "",
    volatile: bool = False,
) -> Op:
    pointers, wanted = _address(b, "src", src, mask)
    filler = _contents(b, "other", 0 if other is None else other, pointers)
    return b.emit(ops.Load(pointers, wanted, filler, cache_modifier, eviction_policy, volatile))


@builtin()
def store(
    b: Context,
    dst: Object,
    value: Operand,
    mask: Operand | None = None,
    cache_modifier: StoreCache = "",
    eviction_policy: Eviction = "",
) -> None:
    pointers, wanted = _address(b, "dst", dst, mask)
    contents = _contents(b, "value", value, pointers)
    b.emit(ops.Store(pointers, wanted, contents, cache_modifier, eviction_policy))


@builtin()
def prefetch(b: Context, src: Object, mask: Operand | None = None) -> None:
    b.emit(ops.Prefetch(*_address(b, "src", src, mask)))


def _atomic_address(b: Context, function: str, dst: Object, mask: Operand | None) -> tuple[Op, Op]:
    pointers, wanted = _address(b, "dst", dst, mask)
    element = pointee(pointers)
    if (
        element.is_bool
        or is_minifloat(element)
        or (element.is_float and function in ("and", "or", "xor"))
    ):
        raise SourceError(f"there is no `atomic_{function}` on `{element}`", blames="dst")
    return pointers, wanted


def _define_atomic(function: ops.AtomicFunction) -> None:
    @builtin(f"atomic_{function}")
    def atomic(
        b: Context,
        dst: Object,
        value: Operand,
        mask: Operand | None = None,
        sem: Ordering = "acq_rel",
        scope: Reach = "gpu",
    ) -> Op:
        pointers, wanted = _atomic_address(b, function, dst, mask)
        contents = _contents(b, "value", value, pointers)
        return b.emit(ops.Atomic(function, pointers, wanted, contents, None, sem, scope))


for _function in ("add", "max", "min", "and", "or", "xor", "xchg"):
    _define_atomic(_function)


@builtin()
def atomic_cas(
    b: Context,
    dst: Object,
    expected: Operand,
    value: Operand,
    sem: Ordering = "acq_rel",
    scope: Reach = "gpu",
) -> Op:
    pointers, wanted = _atomic_address(b, "cas", dst, None)
    old, new = _contents(b, "expected", expected, pointers), _contents(b, "value", value, pointers)
    return b.emit(ops.Atomic("cas", pointers, wanted, new, old, sem, scope))


@builtin()
def barrier(b: Context) -> None:
    b.emit(ops.Barrier())


@builtin()
def tensor(b: Context, ptr: Op, shape: Object, strides: Object) -> Tensor:
    if ptr.shape or not isinstance(ptr.element, Pointer):
        raise mismatch("one pointer", ptr, blames="ptr")
    extents, steps = _integers("shape", shape), _integers("strides", strides)
    if len(extents) != len(steps):
        message = f"the shape has length {len(extents)}, but the strides have length {len(steps)}"
        raise SourceError(message, blames="strides")
    return Tensor(ptr, extents, steps)


def _integers(name: str, items: Object) -> tuple[Op | int, ...]:
    with blaming(name):
        if not isinstance(items, tuple) or not items:
            raise mismatch("a tuple with an integer for each axis", items)
        return tuple(map(scalar_integer, items))
