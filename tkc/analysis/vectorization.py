"""How wide a global access may be."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.ir import ops
from tkc.ir.core import Value
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.layout.shared import WORD
from tkc.support.records import record


@record
class Width:
    axis: int  # along which addresses are, or probably are, contiguous
    contiguous: int  # this many neighbours are contiguous, and aligned to their joint size
    masked_alike: int  # this many of those are also read or skipped together
    coalesces: bool  # whether `axis` is more than a default

    def vector(self, layout: Layout) -> int:
        """How many elements one instruction moves, for a thread that holds them in `layout`."""
        return min(self.contiguous, layout.vector_width(self.axis))


@record
class BulkAccess:
    """What a back end's copy engine asks, to make an access whole. That beats any width."""

    positive: Collection[Value]  # what must be at least 1
    limits: Mapping[Value, int]  # the most that some of those may be
    qualifies: Callable[[AxisAnalysis], bool]
    # What may be needed as well, but is too much to expect of every call.
    unwrapped: Collection[Value]  # blocks of indices that must not wrap
    divisors: Mapping[Value, int]  # of arguments, so that no remainder starts again in a block


def widest_vector(row: int, size: int, target: Target) -> int:
    """The most elements that a thread should take at once from rows of so many neighbours."""
    if target.prefers_runs and row * size >= WORD * target.warp_size:
        return max(WORD // size, 1)  # the warp's words are then one vector, with none to unpick
    return target.vector_bytes // size


def width(access: ops.Access, known: AxisAnalysis, target: Target) -> Width:
    shape, size = access.pointer.shape, access.accessed.element.size
    if not shape:
        return Width(0, 1, 1, coalesces=False)
    pointer, mask = known.of(access.pointer), known.of(access.mask)

    def along(axis: int) -> Width:
        contiguous = min(pointer.axes[axis].contiguous, bits.padded(shape[axis]))
        most = min(widest_vector(contiguous, size, target), bits.lowest_bit(shape[axis]))
        most = min(most, contiguous)
        aligned = max(min(most, pointer.divisibility(axis, most) // size), 1)
        return Width(
            axis, aligned, min(aligned, mask.axes[axis].constant), pointer.axes[axis].likely
        )

    best = max(map(along, range(len(shape))), key=lambda w: (w.contiguous, w.coalesces, w.axis))
    if not isinstance(access, ops.Atomic):
        return best
    # An atomic has no branch for a vector that its mask cuts.
    whole = best.masked_alike if adds_vectors(access, target) else 1
    return Width(best.axis, whole, whole, best.coalesces)


def is_run(access: ops.Access, layout: Layout, known: AxisAnalysis, target: Target) -> bool:
    """Whether the vectors of a warp lie end to end, and any lane can work out where they start."""
    wide = width(access, known, target)
    length, stride = wide.vector(layout), bits.strides(layout.shape)[wide.axis]
    in_order = layout.lane == tuple(length * stride << bit for bit in range(len(layout.lane)))
    contiguous = known.of(access.pointer).axes[wide.axis].contiguous
    is_contiguous = (
        min(contiguous, bits.padded(layout.shape[wide.axis])) >= length * target.warp_size
    )
    return in_order and is_contiguous and access.pointer.layout is None


def adds_vectors(atomic: ops.Atomic, target: Target) -> bool:
    return atomic.function == "add" and atomic.element in target.vector_sums
