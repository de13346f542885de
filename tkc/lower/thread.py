"""What one thread knows while a kernel is lowered: its place, and its share of each value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.pairing import Pairing
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.rewrite import users
from tkc.layout import bits, distributed
from tkc.layout.distributed import Layout
from tkc.lower import words
from tkc.lower.isa import Isa, Shuffle
from tkc.lower.llvm import FALSE, TRUE, Scalar, integer, width

Registers = dict[int, Scalar]  # a block: each register is named by its position in thread 0


class Thread:
    # Set by `kernel`, which knows every op: to lower a region, and to evaluate a block on demand.
    run: Callable[[Region, Sequence[Registers]], None]
    fetch: Callable[[Value, Layout, Sequence[int]], list[Scalar]]

    def __init__(self, kernel: Kernel, isa: Isa, num_warps: int) -> None:
        self.isa, self.b, self.target, self.num_warps = isa, isa.b, isa.target, num_warps
        self.kernel = kernel
        self.known, self.users = AxisAnalysis(kernel), users(kernel.body)
        self.pairing = Pairing(self.users)
        self.index = isa.thread_id()
        self.team = integer(0)
        self.values: dict[Value, Registers] = {}
        self.deferred: set[Value] = set()  # blocks with layouts that their users evaluate even so
        self.readers: dict[
            Value, Callable[[Sequence[int]], list[Scalar]]
        ] = {}  # a back end's, of those
        self.results: dict[Op, list[Registers]] = {}  # of the ops that have several
        self.fuses = True  # whether a multiply and an add may become one instruction

    def layout(self, op: Op) -> Layout:
        """The layout in which `op` works. Only ops on scalars have none of their own."""
        return op.layout or distributed.replicated((), self.target.threads(self.num_warps))

    def scalar(self, value: Value) -> Scalar:
        return self.values[value][0]

    def registers(self, value: Value, layout: Layout) -> Registers:
        return dict(zip(layout.registers, self.fetch(value, layout, layout.registers), strict=True))

    def linear(self, bases: Sequence[int], trip: Scalar | None = None) -> Scalar:
        """`bits.apply(bases, thread number)`. A loop's `trip` gives the bits above that number."""
        if trip is None:
            return self.applied(bases, self.index)
        own = bits.log2(self.target.threads(self.num_warps).count)
        by_trip = self.applied(bases[own:], trip)
        return self.b.binary("xor", self.applied(bases[:own], self.index), by_trip)

    def applied(self, bases: Sequence[int], number: Scalar) -> Scalar:
        """Bits that move the same distance move together."""
        b, by_shift = self.b, defaultdict[int, int](int)
        for index, base in enumerate(bases):
            for bit in bits.bits_of(base):
                by_shift[bits.log2(bit) - index] |= 1 << index
        result = integer(0)
        for shift, mask in sorted(by_shift.items()):
            moved = b.binary("and", number, mask)
            part = b.binary("shl" if shift >= 0 else "lshr", moved, abs(shift))
            result = b.binary("xor", result, part)
        return result

    def masked_index(self, mask: int) -> Scalar:
        return self.b.binary("and", self.index, mask)

    def has_bit(self, index: int) -> Scalar:
        return self.b.compare("ne", self.masked_index(1 << index), 0)

    def first_coordinate(self, layout: Layout, axis: int) -> Scalar:
        """Where register 0 of this thread lies along `axis`."""
        return self.linear([bits.coordinate(layout.shape, axis, base) for base in layout.thread])

    def coordinate(self, layout: Layout, axis: int, register: int) -> Scalar:
        own = bits.coordinate(layout.shape, axis, register)
        return self.b.binary("add", self.first_coordinate(layout, axis), own)

    def is_below(self, layout: Layout, axis: int, register: int, limit: int) -> Scalar:
        own = bits.coordinate(layout.shape, axis, register)
        if own + bits.coordinate(layout.shape, axis, sum(layout.thread)) < limit:
            return TRUE
        if own >= limit:
            return FALSE
        return self.b.compare("ult", self.first_coordinate(layout, axis), limit - own)

    def is_element(self, layout: Layout, register: int) -> Scalar:
        """Whether this thread's `register` holds an element, and not padding."""
        ragged = [(axis, n) for axis, n in enumerate(layout.shape) if n != bits.padded(n)]
        return self.b.all(*(self.is_below(layout, axis, register, n) for axis, n in ragged))

    def is_owner(self, layout: Layout) -> Scalar:
        """Whether this thread acts for all those that hold the same elements."""
        if not layout.copies_mask:
            return TRUE
        return self.b.compare("eq", self.masked_index(layout.copies_mask), 0)

    def barrier(self, warps: int | None = None) -> None:
        """Meet the other warps: at least those in this one's group of so many `warps`."""
        if 1 in (warps, self.num_warps):
            self.isa.warp_barrier()
        else:
            self.isa.barrier(self.num_warps * self.target.warp_size)

    def shuffle(self, mode: Shuffle, value: Scalar, lane: Scalar | int) -> Scalar:
        """`Isa.shuffle`, for a value of any type."""
        b = self.b
        raw = b.bitcast(value, f"i{width(value.type)}")
        if raw.type == "i64":
            halves = words.elements(b, b.bitcast(raw, "<2 x i32>"), "i32", 2)
            both = words.vector(b, [self.isa.shuffle(mode, half, lane) for half in halves])
            return b.bitcast(b.bitcast(both, "i64"), value.type)
        moved = self.isa.shuffle(mode, b.resize(raw, "i32"), lane)
        return b.bitcast(b.resize(moved, raw.type), value.type)
