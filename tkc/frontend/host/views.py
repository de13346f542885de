"""Indices, slices, transposes and reshapes. Each is new formulas over the same base."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tkc.artifact.expressions import Binary, Constant, Expression
from tkc.frontend.errors import SourceError, count, located
from tkc.frontend.formulas import (
    ONE,
    ZERO,
    add,
    all_of,
    compare,
    fold,
    is_true,
    logical,
    multiply,
    product,
    subtract,
)
from tkc.frontend.host.steps import Steps
from tkc.frontend.host.values import Extents, Value, View, as_formula
from tkc.frontend.signature import MAX_TENSOR_RANK
from tkc.support.diagnostics import SourceSpan

_INFERRED = Constant(-1)


def dense_strides(shape: Extents, unit: Expression = ONE) -> Extents:
    return tuple(multiply(product(shape[axis + 1 :]), unit) for axis in range(len(shape)))


def check_rank(rank: int) -> None:
    if rank > MAX_TENSOR_RANK:
        raise SourceError(f"this tensor is over the limit of {MAX_TENSOR_RANK} axes")


def subscript(steps: Steps, x: View, indices: Sequence[tuple[Value | slice, SourceSpan]]) -> View:
    if (used := sum(index is not None for index, _ in indices)) > len(x.shape):
        has = count(len(x.shape), "axis", "axes")
        raise SourceError(f"`{x}` has {has}, but is given {count(used, 'index', 'indices')}")
    offset, axes = x.offset, list(zip(x.shape, x.strides, strict=True))
    kept: list[tuple[Expression, Expression]] = []
    for index, span in indices:
        if index is None:
            kept.append((ONE, ONE))
            continue
        extent, stride = axes.pop(0)
        with located(span):
            if isinstance(index, slice):
                start, length = _slice(steps, index, extent, span)
                kept.append((steps.short(length), stride))
            else:
                start = _position(index)
                inside = all_of([steps.is_natural(start), compare(start, "<", extent)])
                values = {"the index": start, "the extent": extent}
                steps.require(inside, span, f"the index `{span.text}` is out of range", values)
        offset = add(offset, multiply(start, stride))
    check_rank(len(axes := kept + axes))
    shape, strides = tuple(n for n, _ in axes), tuple(stride for _, stride in axes)
    whole_of = x.whole_of if _long_axes(shape) == _long_axes(x.shape) and offset == x.offset else ()
    return View(x.base, x.element, steps.short(offset), shape, strides, frozenset(whole_of))


def _position(index: Value) -> Expression:
    if isinstance(index, int) and index < 0:
        advice = "it does not count from the end: subtract it from the extent"
        raise SourceError("a negative index is out of range", help=advice)
    return as_formula(index)


def _slice(
    steps: Steps, index: slice, extent: Expression, span: SourceSpan
) -> tuple[Expression, Expression]:
    """Its start and its length."""
    start = ZERO if index.start is None else _position(index.start)
    stop = extent if index.stop is None else _position(index.stop)
    if (start, stop) != (ZERO, extent):
        is_forward = steps.is_natural(subtract(stop, start))
        in_order = all_of([steps.is_natural(start), is_forward, compare(stop, "<=", extent)])
        values = {"its start": start, "its end": stop, "the extent": extent}
        steps.require(in_order, span, f"the slice `{span.text}` is out of range", values)
    return start, subtract(stop, start)


def _long_axes(shape: Extents) -> Extents:
    return tuple(extent for extent in shape if extent != ONE)


def permute(x: View, order: Sequence[int]) -> View:
    rank = len(x.shape)
    axes = [axis + rank if axis < 0 else axis for axis in order]
    if sorted(axes) != list(range(rank)):
        raise SourceError(f"`{tuple(order)}` is not an order of the axes of `{x}`")
    shape, strides = tuple(x.shape[i] for i in axes), tuple(x.strides[i] for i in axes)
    return View(x.base, x.element, x.offset, shape, strides)


def reshape(steps: Steps, x: View, shape: Extents, span: SourceSpan) -> View:
    """Each run of the old axes becomes a run of the new, and only such a run must be dense."""
    check_rank(len(shape))
    if shape.count(_INFERRED) > 1:
        raise SourceError("only one extent can be -1")
    for extent in (each for each in shape if each != _INFERRED):
        steps.require(steps.is_natural(extent), span, "an extent is negative", {"it": extent})
    extents, strides = list(shape), [ONE] * len(shape)
    is_empty = compare(product(x.shape), "==", ZERO)
    for old, new in _runs(x.shape, shape):
        size = product(x.shape[axis] for axis in old)
        if _INFERRED in (shape[axis] for axis in new):
            rest = product(shape[axis] for axis in new if shape[axis] != _INFERRED)
            inferred = size if rest == ONE else fold(Binary("//", size, rest))
            extents[shape.index(_INFERRED)] = steps.short(inferred)
        run = tuple(extents[axis] for axis in new)
        values = {"the old number": size, "the new": product(run)}
        message = f"`{span.text}` changes the number of elements"
        steps.require(compare(size, "==", product(run)), span, message, values)

        unit = x.strides[old[-1]] if old else ONE
        wanted = dense_strides(tuple(x.shape[axis] for axis in old), unit)
        is_dense = all_of(
            logical("or", compare(x.strides[axis], "==", dense), compare(x.shape[axis], "==", ONE))
            for axis, dense in zip(old, wanted, strict=True)
        )
        message = f"`{span.text}` would need a copy, as the axes that it joins are not contiguous"
        steps.require(logical("or", is_dense, is_empty), span, message, {})
        for axis, stride in zip(new, dense_strides(run, unit), strict=True):
            strides[axis] = steps.short(stride)
    return replace(x, shape=tuple(extents), strides=tuple(strides))


def _runs(before: Extents, after: Extents) -> Iterator[tuple[list[int], list[int]]]:
    """Axes of each that are sure to hold equally many elements, from both ends; then the rest."""
    old, new = ([axis for axis, n in enumerate(each) if n != ONE] for each in (before, after))

    def first_run() -> tuple[int, int] | None:
        for i, j in itertools.product(range(1, len(old) + 1), range(1, len(new) + 1)):
            size = product(before[axis] for axis in sorted(old[:i]))
            extents = [after[axis] for axis in sorted(new[:j])]
            if _INFERRED not in extents and is_true(compare(size, "==", product(extents))):
                return i, j
        return None

    for _ in ("from the start", "from the end"):
        while lengths := first_run():
            i, j = lengths
            yield sorted(old[:i]), sorted(new[:j])
            del old[:i], new[:j]
        old.reverse()
        new.reverse()
    yield old, new
