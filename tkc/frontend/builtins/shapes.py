"""Making blocks, and rearranging their elements."""

from __future__ import annotations

from math import prod

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context, as_shape, check_axis, check_shape
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.indexing import as_index
from tkc.frontend.promotion import common_element, natural_type, promote
from tkc.frontend.values import Object, Operand, as_integer, as_tuple, describe, mismatch, show
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import I32, Element, Shape


@builtin()
def arange(b: Context, start: int, end: int | None = None) -> Op:
    start, end = (0, start) if end is None else (start, end)
    if end <= start:
        raise SourceError(f"`arange({start}, {end})` is empty, and a block cannot be")
    element = promote(natural_type(start), natural_type(end - 1))
    counted = b.cast(b.emit(ops.Arange(end - start)), element)
    return b.binary("add", counted, start) if start else counted


@builtin()
def zeros(b: Context, shape: Shape, dtype: Element) -> Op:
    return b.const(0, dtype, shape)


@builtin()
def full(b: Context, shape: Shape, value: Operand, dtype: Element) -> Op:
    with blaming("value"):
        return b.conform(value, dtype, shape)


def _unwrap(items: tuple[Object, ...]) -> tuple[Object, ...]:
    """`f(x, (4, 8))` and `f(x, 4, 8)` mean the same."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple) else items


@builtin()
def reshape(b: Context, x: Op, *shape: Object, can_reorder: bool = False) -> Op:
    """The order is always kept, which is one of the orders that `can_reorder` allows."""
    extents = [as_integer(extent) for extent in _unwrap(shape)]
    if extents.count(-1) == 1 and prod(extents) < 0 and x.block.numel % prod(extents) == 0:
        extents[extents.index(-1)] = x.block.numel // -prod(extents)
    if prod(as_shape(tuple(extents))) != x.block.numel:
        sizes = f"{x.block.numel} elements cannot become {prod(extents)}"
        raise SourceError(f"cannot reshape `{x.type}` to {extents}", label=sizes)
    return b.reshape(x, tuple(extents))


@builtin()
def broadcast_to(b: Context, x: Op, *shape: Object) -> Op:
    return b.conform(x, x.element, as_shape(_unwrap(shape)))


@builtin()
def expand_dims(b: Context, x: Op, axis: Object) -> Op:
    added = as_tuple(axis)
    rank = len(x.shape) + len(added)
    with blaming("axis"):
        axes = {check_axis(as_integer(each), rank) for each in added}
    if len(axes) < len(added):
        raise SourceError(f"`{show(axis)}` names an axis twice", blames="axis")
    kept = iter(x.shape)
    return b.reshape(x, check_shape(tuple(1 if i in axes else next(kept) for i in range(rank))))


@builtin()
def permute(b: Context, x: Op, *dims: Object) -> Op:
    rank = len(x.shape)
    order = tuple(check_axis(as_integer(axis), rank) for axis in _unwrap(dims))
    if sorted(order) != list(range(rank)):
        raise SourceError(f"`{show(order)}` does not name each axis of `{x.type}` once")
    return _permute(b, x, order)


def _permute(b: Context, x: Op, order: tuple[int, ...]) -> Op:
    return x if list(order) == sorted(order) else b.emit(ops.Permute(x, order))


@builtin()
def trans(b: Context, x: Op, *dims: Object) -> Op:
    if dims:
        return permute(b, x, *dims)
    if (rank := len(x.shape)) < 2:
        advice = "to make a column, write `x[:, None]`" if rank else None
        raise SourceError(f"cannot transpose {describe(x)}: that takes two axes", help=advice)
    return _permute(b, x, (*range(rank - 2), rank - 1, rank - 2))


@builtin()
def join(c: Context, a: Operand, b: Operand) -> Op:
    joined = c.emit(ops.Join(*c.agree(common_element(a, b), a, b)))
    check_shape(joined.shape)
    return joined


@builtin()
def split(b: Context, a: Op) -> Object:
    if a.shape[-1:] != (2,):
        advice = "`reshape` it so that it ends in one"
        raise SourceError(f"cannot split {describe(a)}: its last extent must be 2", help=advice)
    return b.emit(ops.Split(a, 0)), b.emit(ops.Split(a, 1))


@builtin()
def cat(c: Context, a: Op, b: Op, axis: int = 0, *, can_reorder: bool = False) -> Op:
    axis = check_axis(axis, len(a.shape))
    if not _agree_beside(axis, a, b):
        message = f"cannot concatenate `{a.type}` and `{b.type}` along axis {axis}"
        raise SourceError(message, label="the other extents must be equal", blames="b")
    element = common_element(a, b)
    both = c.emit(ops.Cat(c.convert(a, element), c.convert(b, element), axis))
    check_shape(both.shape)
    return both


@builtin()
def gather(b: Context, src: Op, index: Op, axis: int = 0) -> Op:
    """An index outside the axis gives zero."""
    axis = check_axis(axis, len(src.shape))
    if not index.element.is_integer:
        raise mismatch("a block of integers", index, blames="index")
    if not _agree_beside(axis, index, src):
        message = f"cannot gather from `{src.type}` with `{index.type}` along axis {axis}"
        label = "the rank and the other extents must be equal"
        raise SourceError(message, label=label, blames="index")
    # Clamping to just outside the axis keeps a stray index from wrapping back into the block.
    index = b.binary("min", b.binary("max", as_index(b, index), -1), src.shape[axis])
    index = b.cast(index, I32)
    taken = take_along(b, src, index, axis)
    if axis == 0:
        return taken
    inside = b.binary("and", b.compare("ge", index, 0), b.compare("lt", index, src.shape[axis]))
    return b.select(inside, taken, b.like(taken, 0))


def take_along(b: Context, x: Op, index: Op, axis: int) -> Op:
    """The elements of `x` at `index` along `axis`, and at their own place along the others."""
    flat = index if axis == 0 else b.coordinate(0, index.shape)
    for each, extent in enumerate(x.shape[1:], start=1):
        position = index if each == axis else b.coordinate(each, index.shape)
        flat = b.binary("add", b.binary("mul", flat, extent), position)
    return b.emit(ops.Take(x, flat))


def _agree_beside(axis: int, x: Op, y: Op) -> bool:
    """Whether two blocks have one rank, and the same extents along every other axis."""
    others = (i for i in range(len(x.shape)) if i != axis)
    return len(x.shape) == len(y.shape) and all(x.shape[i] == y.shape[i] for i in others)
