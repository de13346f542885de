"""Which thread holds which element of a block.

A layout is a linear map over GF(2) from (register, lane, warp) to a position (see `bits`). Each bit
of the lane and warp numbers sets one bit of the position, or none, and then the threads that differ
in it hold copies. Every bit of the position that no thread bit sets is a register bit:

    shape (16, 16), lane (8, 16, 32, 64, 128), warp (0, 0)
    lane 3 holds row 1, columns 8..15, in every warp; the register bits are 1, 2 and 4

A register is named by the position that it holds in thread 0, so the order of registers never
matters, and two layouts that give each thread the same elements are equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tkc.layout import bits
from tkc.layout.bits import Shape
from tkc.support.records import record


@record
class Threads:
    """Those that share out a block."""

    warp_size: int
    num_warps: int
    in_turn: bool = False  # whether the warps may run one after another, as on a CPU

    @property
    def count(self) -> int:
        return self.warp_size * self.num_warps


@record
class Layout:
    shape: Shape
    lane: tuple[int, ...]
    warp: tuple[int, ...]

    @property
    def thread(self) -> tuple[int, ...]:
        """The bases of the thread number, whose low bits are the lane."""
        return self.lane + self.warp

    @cached_property
    def register_mask(self) -> int:
        return bits.volume(self.shape) - 1 & ~sum(self.thread)

    @cached_property
    def registers(self) -> tuple[int, ...]:
        """Each thread's registers, ascending, less those that only ever hold padding."""
        every = bits.span(bits.bits_of(self.register_mask))
        if all(n == bits.padded(n) for n in self.shape):
            return tuple(every)
        return tuple(register for register in every if bits.is_inside(self.shape, register))

    @property
    def copies_mask(self) -> int:
        """The bits of the thread number that change nothing. Where they are 0 is the *owner*."""
        return sum(1 << i for i, base in enumerate(self.thread) if not base)

    def position(self, register: int, thread: int) -> int:
        return register | bits.apply(self.thread, thread)

    def vector_width(self, axis: int) -> int:
        """How many neighbours along `axis` each thread holds together, at aligned positions."""
        held = bits.coordinate(self.shape, axis, self.register_mask)
        return min(bits.lowest_bit(held + 1), bits.lowest_bit(self.shape[axis]))

    def mapped(self, shape: Shape, bases: Sequence[int]) -> Layout:
        """This layout, composed with a linear map to positions in `shape`."""
        lane, warp = (tuple(bits.apply(bases, b) for b in part) for part in (self.lane, self.warp))
        return Layout(shape, lane, warp)

    def permuted(self, order: tuple[int, ...]) -> Layout:
        shape = tuple(self.shape[axis] for axis in order)
        return self.mapped(shape, bits.permutation(self.shape, order))

    def projected(self, thin: Shape) -> Layout:
        """The same bits of each axis, where `thin` has them: as for a block that broadcasts."""
        return self.mapped(thin, bits.projection(self.shape, thin))

    def reshaped(self, shape: Shape) -> Layout:
        return Layout(shape, self.lane, self.warp)

    def without(self, axis: int) -> Layout:
        """The layout that a reduction along `axis` leaves."""
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        return self.projected((*before, 1, *after)).reshaped(before + after)

    def without_lanes(self) -> Layout:
        """Each lane holds all that its warp does, with lane 0's elements in the same registers."""
        return Layout(self.shape, (0,) * len(self.lane), self.warp)

    def halved(self, axis: int, bit: int) -> Layout:
        """The layout left when elements that differ in `bit`, of `axis`, are merged in pairs."""
        step = bit // bits.strides(self.shape)[axis]
        pairs, rest = divmod(self.shape[axis], 2 * step)
        shape = (*self.shape[:axis], pairs * step + min(rest, step), *self.shape[axis + 1 :])
        every = bits.bits_of(bits.volume(self.shape) - 1)
        return self.mapped(shape, [bits.remove(b, bit) for b in every])

    def with_thread_base(self, index: int, base: int) -> Layout:
        thread = (*self.thread[:index], base, *self.thread[index + 1 :])
        return Layout(self.shape, thread[: len(self.lane)], thread[len(self.lane) :])

    def paired(self) -> Layout:
        """With a new last axis of extent 2, held in registers."""
        lane, warp = (tuple(2 * base for base in part) for part in (self.lane, self.warp))
        return Layout((*self.shape, 2), lane, warp)

    def unpacked(self, parts: int) -> Layout:
        """With each element cut into `parts` along the last axis, which its thread keeps."""
        lane, warp = (tuple(base * parts for base in part) for part in (self.lane, self.warp))
        return Layout((*self.shape[:-1], self.shape[-1] * parts), lane, warp)

    def packed(self, parts: int) -> Layout:
        """With `parts` neighbours as one element. Each thread that held one of them has a copy."""
        lane, warp = (tuple(base // parts for base in part) for part in (self.lane, self.warp))
        return Layout((*self.shape[:-1], self.shape[-1] // parts), lane, warp)


def _filled(bases: Sequence[int], count: int) -> tuple[int, ...]:
    """The first `count` of `bases`. Thread bits left over hold copies."""
    return (*bases, *[0] * count)[:count]


def from_thread_bases(shape: Shape, bases: Sequence[int], threads: Threads) -> Layout:
    """Give `bases` to the lanes and then the warps."""
    lane_bits, warp_bits = bits.log2(threads.warp_size), bits.log2(threads.num_warps)
    return Layout(shape, _filled(bases, lane_bits), _filled(bases[lane_bits:], warp_bits))


def replicated(shape: Shape, threads: Threads) -> Layout:
    """Every thread holds every element. Scalars live like this."""
    return from_thread_bases(shape, (), threads)


def blocked(
    shape: Shape, threads: Threads, axis: int | None = None, width: int = 1, kept: int = 0
) -> Layout:
    """Each thread holds a vector of `width` along `axis`, and neighbouring threads the next ones.

    This is the layout that coalesces global accesses. What the threads do not cover repeats in
    registers, so the high bits of an axis are register bits and most padding costs nothing.
    The bits of `kept` stay in registers too, if there are others to give the threads.

    Warps that run in turn take the high bits instead, so that memory is still walked in order.
    """
    order = bits.minor_to_major(shape, axis)[bits.log2(width) :]
    bases = sorted(order, key=lambda bit: bool(bit & kept))
    if threads.in_turn and bits.unpadded_mask(shape) == bits.volume(shape) - 1:
        spare = sum(not bit & kept for bit in bases) - bits.log2(threads.count)
        lanes = bits.log2(threads.warp_size)
        del bases[lanes : lanes + max(spare, 0)]
    return from_thread_bases(shape, bases, threads)


def blocked_by_lines(shape: Shape, threads: Threads, axis: int, width: int, line: int) -> Layout:
    """As `blocked`, but threads move to the next row after `line` elements, if there are rows left.

    The rest of a row is then in registers, and one address serves it all.
    """
    order, along = bits.minor_to_major(shape, axis), bits.log2(shape[axis])
    first = min(bits.log2(line), along)
    return from_thread_bases(
        shape, order[bits.log2(width) : first] + order[along:] + order[first:along], threads
    )


def blocked_down_rows(shape: Shape, threads: Threads, axis: int, width: int) -> Layout:
    """Neighbouring threads hold the same vector of neighbouring rows.

    A swizzle spreads those over the banks of shared memory, whatever the size of an element.
    """
    order, along = bits.minor_to_major(shape, axis), bits.log2(shape[axis])
    return from_thread_bases(shape, order[along:] + order[bits.log2(width) : along], threads)


def blocked_within_warps(like: Layout, axis: int, width: int) -> Layout:
    """As `blocked`, but each warp keeps the elements that it holds in `like`.

    Eight vectors fill a cache line. The lanes cover no more of a row, so the rest can go in rounds.
    """
    along = bits.bits_of(bits.field(like.shape, axis))[bits.log2(width) :]
    across = bits.minor_to_major(like.shape, axis)[bits.log2(like.shape[axis]) :]
    row = bits.log2(8) if width > 1 else len(like.lane)
    free = [bit for bit in (*along[:row], *across, *along[row:]) if bit not in like.warp]
    return Layout(like.shape, _filled(free, len(like.lane)), like.warp)


def in_runs(like: Layout, axis: int) -> Layout:
    """As `like`, but what each thread holds along `axis` is one run, and so is each warp's."""
    along = bits.field(like.shape, axis)
    highest = iter(bits.bits_of(along)[(along & like.register_mask).bit_count() :])
    lane, warp = (
        tuple(next(highest) if base & along else base for base in part)
        for part in (like.lane, like.warp)
    )
    return Layout(like.shape, lane, warp)
