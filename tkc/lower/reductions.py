"""Reductions and scans, both by halving an axis one bit at a time.

A halving pairs the elements that differ in that bit, whether they sit in two registers or in two
lanes, and combines each pair. Bits that differ between warps are first brought into every warp, in
one trip through shared memory. A scan then walks back down the same tree, handing each element the
combination of all that precede it.

Padding is skipped by predicate, unless the combining region is known to have an identity.
"""

from __future__ import annotations

from collections.abc import Sequence

from tkc.ir import numbers, ops
from tkc.ir.ops.collectives import identity, plain_function
from tkc.layout import bits
from tkc.layout import exchange as plans
from tkc.layout.distributed import Layout
from tkc.lower import exchange
from tkc.lower.llvm import FALSE, TRUE, Scalar, constant
from tkc.lower.thread import Registers, Thread
from tkc.support.records import record

_Row = Sequence[Scalar]  # one element of each input


@record
class _Maybe:
    present: Scalar
    row: _Row


@record
class _Level:
    layout: Layout
    rows: dict[int, _Row]

    def blocks(self) -> list[Registers]:
        return [
            dict(zip(self.rows, column, strict=True))
            for column in zip(*self.rows.values(), strict=True)
        ]


def _level(layout: Layout, blocks: Sequence[Registers]) -> _Level:
    return _Level(layout, {r: [block[r] for block in blocks] for r in layout.registers})


def reduce(t: Thread, op: ops.Reduce) -> list[Registers]:
    tree = _Tree(t, op)
    level = tree.leaves
    while level.layout.shape[op.axis] > 1:
        bit = plans.next_reduced_bit(level.layout, op.axis)
        if bit is None:
            level = tree.meet(level)
        elif bit in level.layout.lane and (folded := tree.across_warp(level)):
            level = folded
        else:
            level = tree.halve(level, bit)[0]
    return level.blocks()


def scan(t: Thread, op: ops.Scan) -> list[Registers]:
    tree = _Tree(t, op)
    leaves = tree.leaves
    before = tree.preceding(leaves)
    rows = {r: tree.then(before[r], _Maybe(TRUE, row)).row for r, row in leaves.rows.items()}
    return _Level(leaves.layout, rows).blocks()


class _Tree:
    def __init__(self, t: Thread, op: ops.Reduce | ops.Scan) -> None:
        self.t, self.op, layout = t, op, t.layout(op)
        self.leaves = _level(layout, [t.registers(x, layout) for x in op.inputs])
        self.reverse = isinstance(op, ops.Scan) and op.reverse
        self.function = plain_function(op.combine)

    def _maybe(self, present: Scalar, row: _Row) -> _Maybe:
        """One select here saves two in each combination that it enters."""
        if self.function is None or present.known is not None:
            return _Maybe(present, row)
        element = self.op.inputs[0].number
        nothing = constant(numbers.convert(identity(self.function, element), element), element)
        return _Maybe(TRUE, [self.t.b.select(present, row[0], nothing)])

    def then(self, first: _Maybe, second: _Maybe) -> _Maybe:
        """Combine whichever of the two are present, in this order."""
        t, region = self.t, self.op.combine
        if FALSE in (first.present, second.present):
            return second if first.present == FALSE else first
        with t.b.scope():
            t.run(region, [{0: value} for value in (*first.row, *second.row)])
        both = _Maybe(first.present, [t.scalar(result) for result in region.results])
        merged = self._either(first.present, self._either(second.present, both, first), second)
        return _Maybe(t.b.any(first.present, second.present), merged.row)

    def _either(self, condition: Scalar, a: _Maybe, b: _Maybe) -> _Maybe:
        select = self.t.b.select
        row = [select(condition, x, y) for x, y in zip(a.row, b.row, strict=True)]
        return _Maybe(select(condition, a.present, b.present), row)

    def halve(self, level: _Level, bit: int) -> tuple[_Level, dict[int, _Maybe]]:
        """The level above, and for each of its registers the half that comes first."""
        t, axis, layout = self.t, self.op.axis, level.layout
        above = layout.halved(axis, bit)
        with_upper_half = layout.shape[axis] - above.shape[axis]
        rows, firsts = {}, {}
        for register, row in level.rows.items():
            if register & bit:
                continue
            merged = bits.remove(register, bit)
            exists = t.is_below(above, axis, merged, with_upper_half)
            low, high = _Maybe(TRUE, row), _Maybe(exists, level.rows.get(register | bit, row))
            across_lanes = bit in layout.lane and exists != FALSE
            if bit in layout.lane:
                low, high = self._from_lanes(row, layout.lane.index(bit), exists)
            firsts[merged], second = (high, low) if self.reverse else (low, high)
            # Both lanes must get the same bits, and each would fuse a different multiply.
            t.fuses = not across_lanes
            rows[merged] = self.then(firsts[merged], second).row
            t.fuses = True
        return _Level(above, rows), firsts

    def _from_lanes(self, row: _Row, lane_bit: int, exists: Scalar) -> tuple[_Maybe, _Maybe]:
        t = self.t
        own = _Maybe(TRUE, row)
        other = _Maybe(TRUE, [t.shuffle("xor", value, 1 << lane_bit) for value in row])
        upper = t.has_bit(lane_bit)
        if self.function and exists == TRUE:
            # The order is then free, and only the lane that comes second asks what was first.
            upper = FALSE if self.reverse else TRUE
        return self._either(upper, other, own), _Maybe(exists, self._either(upper, own, other).row)

    def across_warp(self, level: _Level) -> _Level | None:
        """Fold all of a warp's lanes at once, if one instruction does that."""
        t, axis, layout = self.t, self.op.axis, level.layout
        along, element = bits.field(layout.shape, axis), self.op.inputs[0].element
        is_whole = all(base & along & bits.unpadded_mask(layout.shape) for base in layout.lane)
        is_one_row = t.isa.folds_partly and not sum(layout.lane) & ~along
        if not (self.function and (is_whole or is_one_row) and element in t.isa.folds_in_warps):
            return None
        copies = layout.copies_mask % t.target.warp_size
        is_first = t.b.compare("eq", t.masked_index(copies), 0) if copies else TRUE
        rows: dict[int, _Row] = {}
        for register, row in level.rows.items():
            if not is_whole:
                is_element = t.is_below(layout, axis, register, layout.shape[axis])
                row = self._maybe(t.b.all(is_first, is_element), row).row
            rows[register] = [t.isa.fold_warp(self.function, row[0], signed=element.is_signed)]
        for bit in sorted(filter(None, layout.lane), reverse=True):
            layout = layout.halved(axis, bit)
            rows = {bits.remove(register, bit): row for register, row in rows.items()}
        return _Level(layout, rows)

    def meet(self, level: _Level) -> _Level:
        op = self.op
        meeting = plans.meeting(level.layout, op.axis, ordered=isinstance(op, ops.Scan))
        assert meeting and op.scratch
        return _level(
            meeting[1], exchange.between_warps(self.t, level.blocks(), *meeting, op.scratch)
        )

    def preceding(self, level: _Level) -> dict[int, _Maybe]:
        """For each register, the combination of everything before it along the axis."""
        t, layout = self.t, level.layout
        if layout.shape[self.op.axis] == 1:
            return {register: _Maybe(FALSE, row) for register, row in level.rows.items()}
        if (bit := plans.next_scanned_bit(layout, self.op.axis)) is None:
            return self._preceding_across_warps(level)
        above, firsts = self.halve(level, bit)
        outer, result = self.preceding(above), {}
        for register in level.rows:
            merged = bits.remove(register, bit)
            upper = TRUE if register & bit else FALSE
            if bit in layout.lane:
                upper = t.has_bit(layout.lane.index(bit))
            is_second = t.b.negate(upper) if self.reverse else upper
            first = self._maybe(t.b.all(is_second, firsts[merged].present), firsts[merged].row)
            result[register] = self.then(outer[merged], first)
        return result

    def _preceding_across_warps(self, level: _Level) -> dict[int, _Maybe]:
        """Every warp scans all the partial results, and then picks out its own."""
        t, axis, layout, met = self.t, self.op.axis, level.layout, self.meet(level)
        every = _Level(met.layout, {r: each.row for r, each in self.preceding(met).items()})
        own = [exchange.within_warps(t, block, met.layout, layout) for block in every.blocks()]
        result = {}
        for register, row in _level(layout, own).rows.items():
            if self.reverse:
                present = t.is_below(layout, axis, register, layout.shape[axis] - 1)
            else:
                present = t.b.negate(t.is_below(layout, axis, register, 1))
            result[register] = self._maybe(present, row)
        return result
