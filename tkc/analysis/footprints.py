"""Whether two boxes of elements never meet.

The address of a box's corner is written as a sum of terms, each times a constant. If two sums
differ only in their constants, the distance between the corners is known. If a loop's counter is
the only term that the loop changes, so is the distance that a corner moves in each iteration:

    for i in range(n):
        store(h + i * 8192 + rows * 128 + columns, ...)             h + 8192 i
        store(h + i * 8192 + rows * 128 + columns + 64, ...)        h + 8192 i + 64

That takes constant strides. A tile of a tensor parameter needs none: a tensor that is written never
repeats an element, so it is enough that the tile moves by its own length along one axis.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, product

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.ir import ops
from tkc.ir.core import Value
from tkc.ir.types import Shape

# Coefficients by term; `None` is the constant. A block stands for its first element.
_Sum = Mapping[Value | None, int]

_DEEPEST = 100  # of a chain of ops that is followed
_MOST_MOVES = 16  # that are tried one by one
_FARTHEST = 1 << 60  # in elements: a shorter distance does not wrap an address


class Footprints:
    """Of blocks of `pointers` that share a shape and positive `steps`, by axis."""

    def __init__(
        self, pointers: Sequence[Value], steps: Mapping[int, int], known: AxisAnalysis
    ) -> None:
        self._shape: Shape = pointers[0].shape
        self._steps, self._known = steps, known
        corners = list(map(_Sums(known).of, pointers))
        self._offsets = [corner.get(None, 0) for corner in corners]
        self._common, *others = ({x: n for x, n in each.items() if x and n} for each in corners)
        is_near = max(map(abs, self._offsets)) < _FARTHEST
        self._comparable = is_near and all(each == self._common for each in others)

    def are_apart(self) -> bool:
        """From one another, if they are evaluated with the same values."""
        distances = (a - b for a, b in combinations(self._offsets, 2))
        return self._comparable and not any(map(self._meet, distances))

    def move_apart(self, loop: ops.For) -> bool:
        """From all that they were in the other iterations of `loop`."""
        counter = loop.body.params[0]
        if not self._comparable or _changed_by(loop).intersection(self._common) != {counter}:
            return False
        counts, rate = self._known.of(counter), abs(self._common[counter])
        span = sum(step * (self._shape[axis] - 1) for axis, step in self._steps.items())
        reach = max(self._offsets) - min(self._offsets) + span
        stride = rate * abs(self._known.of(loop.step).value or 1)
        farthest = rate * (counts.high - counts.low)
        if stride > reach:
            return farthest < _FARTHEST
        if farthest > _MOST_MOVES * stride:
            return False
        # They may still pass between one another's rows.
        gaps = {a - b for a in self._offsets for b in self._offsets}
        moves = range(stride, farthest + 1, stride)
        return not any(self._meet(move + gap) for move in moves for gap in gaps)

    def _meet(self, distance: int) -> bool:
        *outer, (last, least) = sorted(self._steps.items(), key=lambda pair: -pair[1])
        shifts = (
            [step * n for n in range(1 - self._shape[x], self._shape[x])] for x, step in outer
        )
        reach = least * (self._shape[last] - 1)
        return any(abs(distance - sum(shift)) <= reach for shift in product(*shifts))


def tile_moves_apart(tile: ops.Tile, loop: ops.For, known: AxisAnalysis) -> bool:
    """Whether a `tile` that is written shares no element with that of another iteration."""
    counter, changed, sums = loop.body.params[0], _changed_by(loop), _Sums(known)
    counts, step = known.of(counter), abs(known.of(loop.step).value or 1)
    steps = (counts.high - counts.low) // step  # from the first iteration to the last, at most

    def moves_along(start: Value, size: int) -> bool:
        terms = {term: n for term, n in sums.of(start).items() if n}
        if changed.intersection(terms) != {counter}:
            return False
        stride = abs(terms[counter]) * step
        may_come_round = start is not counter and stride * steps + size > 1 << start.element.bits
        return stride >= size and not may_come_round

    lengths = (max(size, 1) for size in tile.sizes)
    return tile.of_parameter and any(map(moves_along, tile.starts, lengths))


def _changed_by(loop: ops.For) -> set[Value]:
    return {value for region in loop.body.nested() for value in (*region.params, *region.ops)}


class _Sums:
    def __init__(self, known: AxisAnalysis) -> None:
        self._known = known
        self._sums: dict[Value, _Sum] = {}

    def of(self, value: Value, depth: int = 0) -> _Sum:
        """It holds modulo the width of the type."""
        if value not in self._sums:
            expanded = self._expand(value, depth + 1) if depth < _DEEPEST else None
            self._sums[value] = {value: 1} if expanded is None else expanded
        return self._sums[value]

    def _expand(self, value: Value, depth: int) -> _Sum | None:
        of = partial(self.of, depth=depth)
        match value:
            case ops.Const(int(n)):
                return {None: n}
            case ops.Arange():
                return {}
            case ops.Splat(x) | ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x) | ops.Promise(x):
                return of(x)
            case ops.Offset(a, b) | ops.Binary("add", a, b):
                return _total((of(a), 1), (of(b), 1))
            case ops.Binary("sub", a, b):
                return _total((of(a), 1), (of(b), -1))
            case ops.Binary("mul", a, ops.Const(int(n)) | ops.Splat(ops.Const(int(n)))):
                return _total((of(a), n))
            case ops.Cast(x) if x.element.is_integer and value.element.bits == 64:
                return self._widened(x, depth)
            case ops.Tile(base, _, strides, starts):
                steps = [int(stride.value) for stride in strides if isinstance(stride, ops.Const)]
                if len(steps) == len(strides):
                    moves = zip((self._widened(x, depth) for x in starts), steps, strict=True)
                    return _total((of(base), 1), *moves)
        return None

    def _widened(self, value: Value, depth: int) -> _Sum:
        """A sum for `value` that holds in 64 bits. If its own may wrap, it is one term."""
        terms, low, high = self.of(value, depth), 0, 0
        for term, n in terms.items():
            ends = (n * self._known.of(term).low, n * self._known.of(term).high) if term else (n, n)
            low, high = low + min(ends), high + max(ends)
        fits = value.number.lowest <= low and high <= value.number.highest
        return terms if fits or value.element.bits == 64 else {value: 1}


def _total(*parts: tuple[_Sum, int]) -> _Sum:
    """Of sums, each with a factor."""
    total: dict[Value | None, int] = {}
    for terms, factor in parts:
        for term, n in terms.items():
            total[term] = total.get(term, 0) + n * factor
    return total
