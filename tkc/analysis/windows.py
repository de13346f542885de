"""Which accesses cover a box of evenly spaced elements, however they were written.

    rows, columns = m + arange(0, 64)[:, None], arange(0, 32)[None, :]
    load(x + rows * stride + columns, mask=rows < M)

This is a *window*: its addresses step evenly along each axis, and its mask keeps the first few
elements of each. So a handful of scalars describe it, and a copy engine can make it.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.steps import ONE, Irregular, Proviso, Stepping, Steps, moved_axes
from tkc.ir import ops
from tkc.ir.core import Value
from tkc.ir.remarks import Remark
from tkc.layout.parts import Part
from tkc.support.records import record

_MOST_CLAUSES = 64  # of one mask, with the ops that join and move them
_NOT_A_BOUND = "its mask is more than an upper bound on each axis"


@record
class Bound:
    """Keeps the elements along `axis` at which an index, counting up from `first`, is below `stop`.

    Of a block, the first element is meant. With no axis there is only that one index.
    """

    axis: int | None
    first: Value
    stop: Value
    inclusive: bool = False
    from_zero: bool = False  # whether it keeps nothing if `first` is negative


@record
class Alike:
    """A clause of a mask that is the same for every element, at least along `axis`."""

    axis: int | None
    condition: Value


@record(eq=False)
class Window:
    access: ops.Access
    steps: Steps  # in elements
    clauses: tuple[Bound | Alike, ...]  # all must hold
    provisos: tuple[Proviso, ...]

    def flaw(self, known: AxisAnalysis) -> Remark | None:
        """What keeps this from describing the access, given only what is `known`."""
        span, shape = self.access.span, self.access.pointer.shape
        for proviso in self.provisos:
            if not proviso.holds(known):
                return Remark(span, "an index may wrap round within the block", proviso.value.span)
        for clause in self.clauses:
            match clause:
                case Bound(int(axis), first, from_zero=True):
                    start = known.of(first)
                    if start.low < 0 and start.divisor < shape[axis]:
                        return Remark(span, "the tile may start just before its tensor", first.span)
                case Alike(int(), condition):
                    axes = zip(known.of(condition).axes, condition.shape, strict=True)
                    if any(info.constant < extent for info, extent in axes):
                        return Remark(span, _NOT_A_BOUND, condition.span)
        return None


def window_of(access: ops.Access) -> Window | Remark:
    """By the form of its ops alone. `Window.flaw` says whether the facts bear it out."""
    stepping = Stepping()
    try:
        steps = stepping.steps(access.pointer)
        clauses = _Mask(stepping).clauses(access.mask)
    except Irregular as irregular:
        return Remark(access.span, irregular.rule, irregular.op.span)
    return Window(access, steps, tuple(clauses), tuple(stepping.provisos))


def pieces(load: ops.Load) -> list[tuple[Part, ops.Load]]:
    """The loads that `load` was merged from, each with its part. Their `other` means nothing."""
    match load.pointer, load.mask:
        case ops.Cat(a, b, axis), ops.Cat(in_a, in_b) if a.shape == in_a.shape:
            found = []
            for start, pointer, mask in ((0, a, in_a), (a.shape[axis], b, in_b)):
                half = Part.whole(load.shape).along(axis, start, pointer.shape[axis])
                other = ops.Slice(load.other, half.starts, half.shape)
                inner = pieces(load.clone(pointer=pointer, mask=mask, other=other))
                found += [(half.inner(part), piece) for part, piece in inner]
            return found
    return [(Part.whole(load.shape), load)]


class _Mask:
    def __init__(self, stepping: Stepping) -> None:
        self._stepping, self._visits = stepping, 0

    def clauses(self, mask: Value) -> list[Bound | Alike]:
        self._visits += 1
        match mask:
            case _ if self._visits > _MOST_CLAUSES:
                pass
            case _ if not mask.shape or isinstance(mask, ops.Splat):
                return [Alike(None, mask)]
            case ops.Binary("and", a, b):
                return self.clauses(a) + self.clauses(b)
            case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x):
                moved = moved_axes(mask)
                return [
                    clause if clause.axis is None else replace(clause, axis=moved[clause.axis])
                    for clause in self.clauses(x)
                ]
            case ops.InBounds(ops.Tile() as tile):
                return [*_edges(tile)]
            case ops.Compare(predicate, a, b) if a.element.is_integer:
                if predicate in ("lt", "le"):
                    return [self._comparison(mask, a, b, inclusive=predicate == "le")]
                if predicate in ("gt", "ge"):
                    return [self._comparison(mask, b, a, inclusive=predicate == "ge")]
        raise Irregular(mask, _NOT_A_BOUND)

    def _comparison(self, mask: Value, low: Value, high: Value, inclusive: bool) -> Bound | Alike:
        try:
            rising, falling = self._stepping.exact_steps(low), self._stepping.steps(high)
        except Irregular:
            raise Irregular(mask, _NOT_A_BOUND) from None
        match [*rising.items(), *falling.items()]:
            case []:
                return Alike(None, mask)
            case [(axis, step)] if step == ONE:
                return Bound(axis, low, high, inclusive) if rising else Alike(axis, mask)
        raise Irregular(mask, _NOT_A_BOUND)


def _edges(tile: ops.Tile) -> list[Bound]:
    edges, axis = [], 0
    for extent, start, size in zip(tile.extents, tile.starts, tile.sizes, strict=True):
        edges.append(Bound(axis if size > 1 else None, start, extent, from_zero=True))
        axis += bool(size)
    return edges
