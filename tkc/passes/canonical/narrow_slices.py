"""Make a slice where its elements are made, so that no thread has to hand them to another.

    x = load(tile(rows, 0 : 128))               low = load(tile(rows, 0 : 64)) * 2
    low = slice(x * 2, 0 : 64)          ->      high = load(tile(rows, 64 : 128)) * 2
    high = slice(x * 2, 64 : 128)

A walk from the end finds which parts of each block are asked for. A walk from the start then makes
those parts beside the block, which dies unless it is needed whole too. A slice passes through

- the ops that only move elements or count them;
- arithmetic on indices, which each user works out for itself in any case; and
- loads, and arithmetic on loads, of which only parts are used.

But a load stays whole if dots take all of it, in parts that can be views of one buffer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from tkc.analysis.demands import is_block
from tkc.analysis.steps import moved_axes
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter
from tkc.ir.types import I64
from tkc.layout import shared
from tkc.layout.parts import Part

_MOST_REPEATS = 2  # times that overlapping parts may load and compute each element


def narrow_slices(kernel: Kernel) -> Kernel:
    return _Narrower(_narrowed(kernel)).run(kernel)


def _narrowed(kernel: Kernel) -> dict[Op, Collection[Part]]:
    """The ops that are to make parts of their results from parts of their operands."""
    everything = list(kernel.body.walk())
    from_indices, from_loads = _origins(everything)
    asked = defaultdict[Value, dict[Part, None]](dict)
    whole = {result for region in kernel.body.nested() for result in region.results}
    multiplied: set[Value] = set()
    narrowed: dict[Op, Collection[Part]] = {}

    def gains(op: Op, parts: Collection[Part]) -> bool:
        if _only_moves(op) or op in from_indices:
            return True
        if op not in from_loads or op in whole:
            return False
        if op in multiplied and _are_better_viewed(op, parts):
            return False
        return sum(part.numel for part in parts) <= _MOST_REPEATS * op.block.numel

    for op in reversed(everything):
        if isinstance(op, ops.Dot):
            multiplied.update((op.a, op.b))
        elif isinstance(op, ops.Slice | ops.Permute) and op in multiplied:
            multiplied.add(op.x)
        if isinstance(op, ops.Slice) and op in whole:
            whole.remove(op)
            asked[op][Part.whole(op.shape)] = None
        parts = asked.get(op, {})
        if parts and gains(op, parts):
            narrowed[op] = parts
            for operand, part in (pair for each in parts for pair in _sources(op, each)):
                if part.shape == operand.shape:
                    whole.add(operand)
                else:
                    asked[operand][part] = None
        if op in whole or op not in narrowed:
            whole.update(op.operands)
    return narrowed


def _are_better_viewed(operand: Op, parts: Collection[Part]) -> bool:
    """Whether one buffer would be no larger than one for each part. Rows are likely contiguous."""
    shape = operand.shape
    whole = shared.slabs(shape, operand.element.size, len(shape) - 1)
    if sum(part.numel for part in parts) < operand.block.numel:
        return False
    return all(part.pads_within(shape) and whole.can_view(part) for part in parts)


def _origins(everything: list[Op]) -> tuple[set[Op], set[Op]]:
    """The blocks of which any part can be made afresh: with no load, and with or without."""
    from_indices: set[Op] = set()
    from_loads: set[Op] = set()
    for op in everything:
        is_load = isinstance(op, ops.Load) and not op.races
        # A promise is of the groups of the whole block.
        is_arithmetic = isinstance(op, ops.Elementwise) and not isinstance(op, ops.Promise)
        if is_block(op) and (is_load or is_arithmetic or _only_moves(op)):
            blocks = [x for x in op.operands if is_block(x)]
            if from_loads.issuperset(blocks):
                from_loads.add(op)
            if from_indices.issuperset(blocks) and not is_load:
                from_indices.add(op)
    return from_indices, from_loads


def _only_moves(op: Op) -> bool:
    match op:
        case ops.Reshape(x, shape):
            return [n for n in x.shape if n > 1] == [n for n in shape if n > 1]
        case ops.Splat() | ops.Broadcast() | ops.Permute() | ops.Slice() | ops.Cat():
            return True
    return isinstance(op, ops.Arange | ops.Tile | ops.InBounds)


def _sources(op: Op, part: Part) -> Iterator[tuple[Value, Part]]:
    """The parts of its operands that `part` of `op` comes from."""
    match op:
        case ops.Slice(x):
            yield x, op.part.inner(part)
        case ops.Cat(a, b, axis):
            for x, start in ((a, 0), (b, a.shape[axis])):
                if common := part.within(axis, start, x.shape[axis]):
                    yield x, common
        case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x):
            source = Part.whole(x.shape)
            for old, new in moved_axes(op).items():
                source = source.along(old, part.starts[new], part.shape[new])
            yield x, source
        case _:
            yield from ((x, part) for x in op.operands if is_block(x))


class _Narrower(Rewriter):
    def __init__(self, narrowed: dict[Op, Collection[Part]]) -> None:
        super().__init__()
        self.narrowed = narrowed
        self.made: dict[tuple[Value, Part], Value] = {}

    def visit(self, op: Op) -> Replacement:
        for part in self.narrowed.get(op, ()):
            self.made[op, part] = self._make(op, part)
        if isinstance(op, ops.Slice) and (whole := self.made.get((op, Part.whole(op.shape)))):
            return whole
        return self.copy(op)

    def _part(self, value: Value, part: Part) -> Value:
        return self.made.get((value, part)) or self.slice(self[value], part)

    def _make(self, op: Op, part: Part) -> Value:
        sources = [self._part(*pair) for pair in _sources(op, part)]
        match op:
            case ops.Slice():
                return sources[0]
            case ops.Cat(axis=axis):
                first, *second = sources
                return self.emit(ops.Cat(first, second[0], axis)) if second else first
            case ops.Splat(scalar):
                return self.broadcast(self[scalar], part.shape)
            case ops.Broadcast():
                return self.broadcast(sources[0], part.shape)
            case ops.Reshape():
                return self.reshape(sources[0], part.shape)
            case ops.Arange():
                return self.binary("add", self.emit(ops.Arange(part.numel)), part.starts[0])
            case ops.Tile():
                return self._tile(op.clone(self.__getitem__), part)
        remaining = iter(sources)
        return self.emit(op.clone(lambda _: next(remaining)))

    def _tile(self, tile: ops.Tile, part: Part) -> Value:
        """A start that wraps had left the tensor in any case, if it is as wide as the extent."""
        starts, sizes = list(tile.starts), list(tile.sizes)
        axes = (axis for axis, size in enumerate(tile.sizes) if size)
        for axis, skipped, size in zip(axes, part.starts, part.shape, strict=True):
            start = starts[axis]
            if tile.extents[axis].element == I64:
                start = self.cast(start, I64)
            starts[axis], sizes[axis] = self.binary("add", start, skipped), size
        return self.emit(tile.clone(starts=tuple(starts), sizes=tuple(sizes)))
