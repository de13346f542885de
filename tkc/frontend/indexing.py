"""Subscripts: of tuples, of blocks, and of tensors, where they make tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tkc.frontend.context import Context, check_shape
from tkc.frontend.errors import SourceError, count, located
from tkc.frontend.promotion import common_shape, natural_type, promote
from tkc.frontend.values import Object, Tensor, Tile, as_integer, describe, mismatch
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import BOOL, I32, I64, Number, Shape
from tkc.layout.parts import Part
from tkc.support.diagnostics import SourceSpan


class Index(NamedTuple):
    value: Object | slice
    span: SourceSpan


def subscript(b: Context, base: Object, indices: Sequence[Index]) -> Object:
    match base:
        case Tensor():
            return _tile(b, base, indices)
        case Op():
            return _of_block(b, base, indices)
        case tuple() if len(indices) == 1:
            with located(indices[0].span):
                return _item(base, indices[0].value)
        case Number():
            advice = f"to make a block, write `zeros((M, N), {base})`"
            raise SourceError("extents can follow a type only in an annotation", help=advice)
        case Tile():
            raise mismatch("a block, a tensor or a tuple", base)
        case None:
            advice = "use an optional parameter only under `if ... is not None:`"
            raise SourceError("cannot index `None`", help=advice)
    raise SourceError(f"cannot index {describe(base)} like this")


def _item(items: tuple[Object, ...], index: Object | slice) -> Object:
    if isinstance(index, slice):
        ends = (index.start, index.stop)
        start, stop = (None if end is None else as_integer(end) for end in ends)
        return items[start:stop]
    if isinstance(index, Op):
        advice = "in a `static_range` loop, the variable is a constant"
        raise SourceError("a tuple's index must be a constant", help=advice)
    if not -len(items) <= (position := as_integer(index)) < len(items):
        raise SourceError(
            f"there is no index {position} in a tuple of {count(len(items), 'element')}"
        )
    return items[position]


def _of_block(b: Context, x: Op, indices: Sequence[Index]) -> Op:
    picks = [each for each in indices if each.value is not None]
    if not x.shape and x in b.weak and all(each.value == slice(None) for each in picks):
        # After `top = -inf`, a loop may write `top[:, None]` before it makes `top` a block.
        return b.reshape(x, check_shape((1,) * len(indices)))
    if len(picks) > len(x.shape):
        advice = None
        if not isinstance(x.element, Number):
            advice = "write `load(p + i)`, or declare a tensor parameter such as `x: f32[n]`"
        span = picks[len(x.shape)].span
        raise SourceError(f"too many indices for {describe(x)}", span, help=advice)
    part, shape, axis = Part.whole(x.shape), [], 0
    for index, span in indices:
        if index is None:
            shape.append(1)
            continue
        with located(span):
            if isinstance(index, slice):
                part = part.along(axis, *_range(index, x.shape[axis]))
                shape.append(part.shape[axis])
            else:
                part = part.along(axis, _position(index, x.shape[axis], x.shape[axis] - 1), 1)
        axis += 1
    return b.reshape(b.slice(x, part), check_shape((*shape, *x.shape[axis:])))


def _range(index: slice, extent: int) -> tuple[int, int]:
    """The start and the length of a slice of a block."""
    start = 0 if index.start is None else _position(index.start, extent, extent)
    stop = extent if index.stop is None else _position(index.stop, extent, extent)
    if stop <= start:
        raise SourceError(f"the slice `{start}:{stop}` is empty, and a block cannot be")
    return start, stop - start


def _position(index: Object, extent: int, last: int) -> int:
    """A negative `index` counts from the end of the axis."""
    if isinstance(index, Op) and index.element.is_integer:
        advice = "pick elements with `gather`, or unroll the loop with `static_range`"
        raise SourceError("a block's index must be a constant", help=advice)
    if not isinstance(index, int) or isinstance(index, bool):
        raise mismatch("an integer index", index)
    if not -extent <= index <= last:
        raise SourceError(f"{index} is outside an axis of {count(extent, 'element')}")
    return index + extent if index < 0 else index


class _Axis(NamedTuple):
    """How a tile picks along one axis of its tensor."""

    start: Op  # a block, for a gather
    size: int  # of a slice; 0 for any other index


def _tile(b: Context, tensor: Tensor, indices: Sequence[Index]) -> Tile:
    rank = len(tensor.shape)
    if len(indices) > rank or not all(isinstance(n, int) for n in tensor.shape[len(indices) :]):
        found = count(len(indices), "index", "indices")
        raise SourceError(f"this tensor has {count(rank, 'axis', 'axes')}, but is given {found}")
    axes = []
    for (index, span), extent in zip(indices, tensor.shape, strict=False):
        with located(span):
            axes.append(_axis(b, index, extent))
    axes += [_axis(b, slice(None), extent) for extent in tensor.shape[len(indices) :]]

    extents = tuple(as_index(b, extent) for extent in tensor.shape)
    strides = tuple(b.convert(stride, I64) for stride in tensor.strides)
    if any(axis.start.shape for axis in axes):
        return _gathered_tile(b, tensor.pointer, extents, strides, axes)
    check_shape(tuple(axis.size for axis in axes if axis.size))
    starts, sizes = tuple(axis.start for axis in axes), tuple(axis.size for axis in axes)
    of_parameter = tensor in b.tensor_parameters
    pointers = b.emit(ops.Tile(tensor.pointer, extents, strides, starts, sizes, of_parameter))
    return Tile(pointers, b.emit(ops.InBounds(pointers)))


def _axis(b: Context, index: Object | slice, extent: Op | int) -> _Axis:
    if not isinstance(index, slice):
        return _Axis(as_index(b, index), 0)
    start = scalar_integer(0 if index.start is None else index.start)
    stop = scalar_integer(extent if index.stop is None else index.stop)
    size = b.polynomials.difference(stop, start)
    if size is None:
        raise SourceError(
            "a slice's length must be a constant",
            label="the tensor's extent is known only at run time" if index.stop is None else "",
            help="write `start : start + BLOCK`; what lies past the tensor's end is left alone",
        )
    if size < 1:
        raise SourceError(f"a slice's length must be positive, but this one's is {size}")
    return _Axis(as_index(b, start), size)


def scalar_integer(value: Object) -> Op | int:
    if isinstance(value, int) or (
        isinstance(value, Op) and value.element.is_integer and not value.shape
    ):
        return value
    raise mismatch("an integer scalar", value)


def as_index(b: Context, value: Object) -> Op:
    """Integers as `i32` if that holds them all, and otherwise as `i64`."""
    if isinstance(value, int):
        return b.convert(value, I32 if natural_type(int(value)) == I32 else I64)
    if not isinstance(value, Op) or not value.element.is_integer:
        raise mismatch("an integer index", value)
    return b.cast(value, I32 if value.number.highest <= I32.highest else I64)


def _gathered_tile(
    b: Context, base: Op, extents: Sequence[Op], strides: Sequence[Op], axes: Sequence[_Axis]
) -> Tile:
    """Spell out each address, for a tile that is not a box."""
    gathered = common_shape(*(axis.start for axis in axes))
    first = next(number for number, axis in enumerate(axes) if axis.start.shape)
    pieces: list[Shape] = [(axis.size,) if axis.size else () for axis in axes]
    pieces[first] = gathered
    check_shape(sum(pieces, ()))

    def place(x: Op, number: int) -> Op:
        """Align the last axis of `x` with that of a piece of the tile's shape."""
        trailing: Shape = (1,) * sum(map(len, pieces[number + 1 :]))
        return b.reshape(x, x.shape + trailing) if x.shape else x

    pointers, inside = base, b.const(True, BOOL)
    for number, ((index, size), extent, stride) in enumerate(
        zip(axes, extents, strides, strict=True)
    ):
        if size:
            index = place(b.binary("add", *b.agree(I64, index, b.emit(ops.Arange(size)))), number)
        else:
            index = place(index, first)
        position, end = b.agree(promote(index.number, extent.number), index, extent)
        within = b.binary("and", b.compare("ge", position, 0), b.compare("lt", position, end))
        inside = b.binary("and", *b.together(inside, within))
        pointers = b.offset(*b.together(pointers, b.binary("mul", *b.agree(I64, index, stride))))
    return Tile(pointers, inside)
