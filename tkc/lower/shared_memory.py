"""Read and write blocks in shared memory, with the instruction that `layout.shared` picks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tkc.ir import ops, transfers
from tkc.ir.core import Value
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout
from tkc.layout.shared import SharedLayout
from tkc.lower import tiles, words
from tkc.lower.global_memory import groups_along
from tkc.lower.isa import Place
from tkc.lower.llvm import Scalar, integer, stored_size, type_of, zero
from tkc.lower.thread import Registers, Thread


def origin(t: Thread, buffer: transfers.Alloc) -> Scalar:
    """The address from which this thread counts the buffer's `offset`."""
    return t.b.binary("add", t.isa.shared_base(), t.b.binary("mul", t.team, buffer.team_stride))


def address_of(t: Thread, view: Value) -> Scalar:
    assert isinstance(view, transfers.View)
    b, buffer = t.b, transfers.allocation(view)
    assert buffer.offset is not None
    start = origin(t, buffer)
    slot = b.binary("mul", t.scalar(view.slot), buffer.slot_bytes)
    within = buffer.offset + transfers.corner(view).skipped
    return b.binary("add", b.binary("add", start, slot), within)


def element_address(
    t: Thread,
    base: Scalar,
    shared_layout: SharedLayout,
    thread: Sequence[int],
    register: int,
    flipped: int = 0,
    trip: Scalar | None = None,
) -> Scalar:
    """XOR is addition for bits that no thread sets, and those can be an immediate offset."""
    b, offsets = t.b, [shared_layout.offset(position) for position in thread]
    if slab := shared_layout.slab:
        slabs = t.linear([offset // slab for offset in offsets], trip)
        base = b.binary("add", base, b.binary("mul", slabs, shared_layout.pitch))
        offsets = [offset % slab for offset in offsets]
    varying = 0
    for offset in offsets:
        varying |= offset
    own = shared_layout.offset(register) ^ flipped
    within = b.binary("xor", t.linear(offsets, trip), own & varying)
    return b.binary("add", b.binary("add", base, within), shared_layout.placed(own & ~varying))


def _is_run(
    t: Thread, shared_layout: SharedLayout, thread: Sequence[int], own: int, size: int
) -> bool:
    """Whether a warp's accesses of `size` bytes lie end to end. `own` is the register's offset."""
    if not t.target.prefers_runs:
        return False
    lanes, run = bits.log2(t.target.warp_size), size * t.target.warp_size
    offsets = [shared_layout.offset(position) for position in thread]
    in_order = offsets[:lanes] == [size << bit for bit in range(lanes)]
    is_swizzled = any(offset % run for offset in (own, *offsets[lanes:]))
    return in_order and not is_swizzled and shared_layout.slab % run == 0


def _in_lane_0(t: Thread, thread: Sequence[int]) -> list[int]:
    lanes = bits.log2(t.target.warp_size)
    return [0] * lanes + list(thread[lanes:])


class Reader:
    """A block in shared memory, read an instruction at a time as its registers are asked for."""

    def __init__(
        self,
        t: Thread,
        base: Scalar,
        shared_layout: SharedLayout,
        layout: Layout,
        type: str,
        prefer: Sequence[int] = (),
        flipped: int = 0,
        trip: Scalar | None = None,
    ) -> None:
        self.t, self.base, self.shared_layout, self.layout = t, base, shared_layout, layout
        self.type, self.flipped, self.trip = type, flipped, trip
        self.access = shared.plan_access(
            layout, shared_layout, matrices=t.target.matrix_moves.reads, prefer=prefer
        )
        self.held: Registers = {}

    @classmethod
    def of(
        cls,
        t: Thread,
        view: Value,
        layout: Layout,
        prefer: Sequence[int] = (),
        trip: Scalar | None = None,
    ) -> Reader:
        shared_layout, type = transfers.shared_layout(view), type_of(view.element)
        flipped = transfers.corner(view).flipped
        return cls(t, address_of(t, view), shared_layout, layout, type, prefer, flipped, trip)

    def __getitem__(self, register: int) -> Scalar:
        if register not in self.held:
            self._read(register & ~sum(self.access.moved))
        return self.held[register]

    def some(self, registers: Iterable[int]) -> Registers:
        return {register: self[register] for register in registers}

    def _read(self, first: int) -> None:
        t, access = self.t, self.access
        moved = bits.span(access.moved)
        thread: Sequence[int] = access.addressed + self.layout.warp
        own, size = (
            self.shared_layout.offset(first) ^ self.flipped,
            stored_size(self.type) * len(moved),
        )
        if is_run := _is_run(t, self.shared_layout, thread, own, size):
            thread = _in_lane_0(t, thread)
        address = element_address(
            t, self.base, self.shared_layout, thread, first, self.flipped, self.trip
        )
        place = Place(address, is_run=is_run)
        loaded = t.isa.load_shared(access.instruction, place, self.type, len(moved))
        values = words.unpack(t.b, loaded, self.type, len(moved))
        self.held.update(zip((first | register for register in moved), values, strict=True))


def write(
    t: Thread,
    base: Scalar,
    shared_layout: SharedLayout,
    layout: Layout,
    block: Registers,
    *,
    offset: int = 0,
    may_stagger: Sequence[int] = (),
) -> None:
    """Write the registers in `block`. Of the threads that hold an element, only its owner does.

    `offset` is added last, so that writes which differ only in it share their addresses' registers.
    To avoid bank conflicts, some lanes may reverse their order along a register bit of
    `may_stagger`. That takes a select for each element.
    """
    matrices = t.target.matrix_moves.can_write(layout)
    access = shared.plan_access(layout, shared_layout, matrices=matrices)
    addressed = list(access.addressed + layout.warp)
    if stagger := shared.stagger(access, shared_layout, may_stagger):
        lane, bit = stagger
        addressed[lane] ^= bit
        block = {r: t.b.select(t.has_bit(lane), block[r ^ bit], block[r]) for r in block}
    moved, type = bits.span(access.moved), next(iter(block.values())).type
    size = stored_size(type) * len(moved)
    for first in block:
        if first & sum(access.moved):
            continue
        packed = words.pack(t.b, [block.get(first | register, zero(type)) for register in moved])
        is_run = _is_run(t, shared_layout, addressed, shared_layout.offset(first), size)
        thread = _in_lane_0(t, addressed) if is_run else addressed
        address = t.b.binary("add", element_address(t, base, shared_layout, thread, first), offset)
        place = Place(address, t.is_owner(layout), is_run)
        t.isa.store_shared(access.instruction, place, packed, size)


def write_shared(t: Thread, op: transfers.WriteShared) -> None:
    """A value that comes of a deferred read goes in halves, and so takes half the registers."""
    layout, shared_layout = t.layout(op), transfers.shared_layout(op.view)
    halving: tuple[int, ...] = ()
    if op.value in t.deferred:
        matrices = t.target.matrix_moves.can_write(layout)
        together = shared.plan_access(layout, shared_layout, matrices=matrices).moved
        halving = bits.bits_of(layout.register_mask & ~sum(together))[-1:]
    for half in bits.span(halving):
        part = [register for register in layout.registers if register & sum(halving) == half]
        block = dict(zip(part, t.fetch(op.value, layout, part), strict=True))
        write(t, address_of(t, op.view), shared_layout, layout, block)


def take_shared(t: Thread, op: transfers.TakeShared) -> Registers:
    """The block lies in row-major order, but with each extent padded."""
    b, shape, type = t.b, op.view.shape, type_of(op.element)
    result = {}
    for register, index in t.registers(op.index, t.layout(op)).items():
        rest, position = index, integer(0)
        for extent, stride in reversed(list(zip(shape, bits.strides(shape), strict=True))):
            above = b.binary("udiv", rest, extent)
            coordinate = b.binary("sub", rest, b.binary("mul", above, extent))
            rest, position = above, b.binary("add", position, b.binary("mul", coordinate, stride))
        address = b.binary(
            "add", address_of(t, op.view), b.binary("mul", position, op.element.size)
        )
        loaded = t.isa.load_shared("vector", Place(address, b.compare("eq", rest, 0)), type, 1)
        (result[register],) = words.unpack(b, loaded, type, 1)
    return result


def add_shared(t: Thread, op: transfers.AddShared) -> None:
    """An atomic under a predicate takes a branch, so idle lanes add zero, each in its own bank."""
    b, layout, (length,) = t.b, t.layout(op), op.view.shape
    known, terms = t.known.of(op.index), t.registers(op.terms, layout)
    banks = min(1 << length.bit_length() - 1, t.target.warp_size)
    idle = b.binary("and", t.index, banks - 1)
    for register, index in t.registers(op.index, layout).items():
        acts = b.all(t.is_owner(layout), t.is_element(layout, register))
        if known.low < 0 or known.high >= length:
            acts = b.all(acts, b.compare("ult", index, length))
        offset = b.binary("mul", b.select(acts, index, idle), op.terms.element.size)
        address = b.binary("add", address_of(t, op.view), offset)
        t.isa.add_shared(Place(address), b.select(acts, terms[register], integer(0)))


def copy_async(t: Thread, op: transfers.CopyAsync) -> None:
    b, layout, shared_layout = t.b, t.layout(op), transfers.shared_layout(op.view)
    size = op.vector_width * shared_layout.size
    vectors = groups_along(layout, shared_layout.major_axis, op.vector_width)
    firsts = [vector[0] for vector in vectors]
    pointers = t.fetch(op.pointer, layout, firsts)

    def copy(reads: Sequence[Scalar]) -> None:
        for first, pointer, read in zip(firsts, pointers, reads, strict=True):
            address = element_address(
                t, address_of(t, op.view), shared_layout, layout.thread, first
            )
            when = b.all(t.is_owner(layout), t.is_element(layout, first))
            t.isa.copy_async(address, Place(pointer, when), size, read)

    def whole() -> None:
        copy(t.fetch(op.mask, layout, firsts))

    def counted() -> None:
        copy([_length(t, op, vector) for vector in vectors])

    if op.is_ragged:  # a copy with a length takes several more instructions, and edges are rare
        b.branch(b.any(*(_is_cut(t, op, vector) for vector in vectors)), counted, whole, rare=True)
    else:
        whole()


def _is_cut(t: Thread, op: transfers.CopyAsync, vector: Sequence[int]) -> Scalar:
    """What both ends have in common is left out, so that all rows share one test."""
    first, last = _conjuncts(t, op.mask, t.layout(op), (vector[0], vector[-1]))
    starts = t.b.all(*(x for x in first if x not in last))
    return t.b.all(starts, t.b.negate(t.b.all(*(x for x in last if x not in first))))


def _length(t: Thread, op: transfers.CopyAsync, vector: Sequence[int]) -> Scalar:
    """The bytes to read."""
    length = integer(0)
    for count, is_kept in enumerate(t.fetch(op.mask, t.layout(op), vector), 1):
        length = t.b.select(is_kept, integer(count * op.view.element.size), length)
    return length


def _conjuncts(
    t: Thread, mask: Value, layout: Layout, registers: Sequence[int]
) -> list[list[Scalar]]:
    """For each register, conditions that all hold where `mask` does."""
    match mask:
        case ops.Binary("and", a, b) if mask.layout is None:
            left, right = (_conjuncts(t, x, layout, registers) for x in (a, b))
            return [x + y for x, y in zip(left, right, strict=True)]
        case ops.InBounds(ops.Tile() as tile):
            return tiles.bounds(t, tile, layout, registers)
    return [[x] for x in t.fetch(mask, layout, registers)]
