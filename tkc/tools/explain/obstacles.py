"""Causes that lie in the form of a kernel, which no promise or option would remove.

Nothing here decides that a path is missed. Each function is called once that is settled, and puts
into words what the analyses know of the access.
"""

from __future__ import annotations

from tkc.analysis import dependence
from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.points_to import PointsTo
from tkc.analysis.vectorization import width
from tkc.backends.nvidia import tensor_maps
from tkc.frontend.errors import count
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.target import Target
from tkc.passes.layouts.costs import SECTOR
from tkc.tools.explain import wording
from tkc.tools.explain.report import Cause
from tkc.tools.explain.transfers import Transfer


def to_width(access: ops.Access, known: AxisAnalysis, target: Target, wanted: int) -> Cause:
    """Why `access` cannot move `wanted` neighbours at once."""
    wide, size = width(access, known, target), access.accessed.element.size
    pointer, extent = known.of(access.pointer), access.pointer.shape[wide.axis]
    if not wide.coalesces:
        return Cause(
            "along no axis are neighbours known to be adjacent in memory",
            "access whole rows, and rearrange them with `reshape`, `split` or `gather`",
        )
    if extent % wanted:
        return Cause(
            f"its extent of {extent} along axis {wide.axis} is not a multiple of {wanted}",
            f"make that extent {extent + -extent % wanted}, and mask what a tile's bounds do not",
        )
    if pointer.axes[wide.axis].contiguous < wanted:
        return Cause(
            f"its indices along axis {wide.axis} may wrap, or be clamped, within a vector",
            "let the indices count straight on, and mask those that are outside",
        )
    if wide.contiguous < wanted:
        return Cause(
            f"its start is known to be aligned to only {count(wide.contiguous * size, 'byte')}",
            f"start each row at a multiple of {wanted} elements",
        )
    return Cause(
        f"its mask may change within {wanted} neighbours",
        f"compare the indices with a multiple of {wanted}",
    )


def to_coalescing(transfer: Transfer) -> Cause:
    """Why a warp wastes part of its sectors, though the addresses are contiguous and aligned."""
    row = transfer.op.pointer.shape[transfer.wide.axis] * transfer.size
    if row < SECTOR:
        fix = f"make them {SECTOR // transfer.size} elements or longer"
        return Cause(f"its rows are {count(row, 'byte')} long, and a sector is {SECTOR}", fix)
    return Cause("its values are in a layout that would cost more to convert than that would save")


def ordering(kernel: Kernel, load: ops.Load, *, within_loop: bool) -> tuple[Cause, ...]:
    """The first op that `load` may not be moved across: in its loop, or anywhere before it ends."""
    loops = [op for op in _enclosing(kernel, load) if isinstance(op, ops.For | ops.Loop)]
    everything, points_to = list(kernel.body.walk()), PointsTo(kernel)
    if within_loop and loops:
        scope = list(loops[-1].body.walk())
    else:
        last = list(loops[0].body.walk())[-1] if loops else load
        scope = everything[: everything.index(last) + 1]
    plain = load.clone(volatile=False, cache="")
    for op in scope:
        if op is not load and not dependence.may_prefetch(
            plain, dependence.ordering_effects([op]), points_to
        ):
            return (_ordered_by(op),)
    return ()


def _ordered_by(op: Op) -> Cause:
    place = wording.line(op.span)
    if isinstance(op, ops.Store):
        fix = "if they touch different elements, write through a parameter of its own"
        return Cause(f"the store on {place} may write what a later iteration reads", fix)
    if isinstance(op, ops.Atomic) and op.sem in ("acquire", "acq_rel"):
        fix = 'if the load need not wait for it, pass `sem="relaxed"`'
        return Cause(f"no load may be made before the acquiring atomic on {place}", fix)
    what = f"`{op.span.text}` on {place}" if op.span else "an op that orders memory"
    return Cause(f"no load may be made before {what}", "move that after the loop")


def to_pipeline(kernel: Kernel, load: ops.Load) -> Cause:
    """Why a plain load, wide enough and free to move, is still not made early."""
    if not isinstance(_enclosing(kernel, load)[-1], ops.For):
        fix = "load in the body of a `for` loop, with a `mask` for any condition"
        return Cause("it is under an `if`, or in a loop of unknown length", fix)
    fix = "compute its address and mask from the loop's counter and from loads alone"
    return Cause("its place depends on work that cannot be done an iteration early", fix)


def own_bounds(load: ops.Load) -> Value | None:
    """The bounds of the tile that `load` reads, if the source gave it a mask besides."""
    parts = load.mask.operands if isinstance(load.mask, ops.Binary) else ()
    return next((x for x in parts if isinstance(x, ops.InBounds) and x.tile is load.pointer), None)


def to_tensor_map(load: ops.Load) -> tuple[Cause, ...]:
    """What keeps a tensor map from describing `load`, even without its mask and hints."""
    source = tensor_maps.source_of(
        load.clone(mask=own_bounds(load) or load.mask, cache="", eviction="")
    )
    if not isinstance(source, Remark):
        return ()
    return (Cause(source.rule, "load a tile of slices from a tensor parameter"),)


def to_producer(load: ops.Load, *, has_producer: bool) -> Cause:
    """Why an aligned tile that a tensor map could describe still does not go by TMA."""
    if has_producer:
        fix = "load from 8 to 256 rows at a time, along an axis of stride 1"
        return Cause(f"TMA does not take this tile of {wording.extents(load.shape)}", fix)
    fix = "use at most 16 warps, and compute its place from scalars that the kernel does not write"
    return Cause("no producer warp can be added to make it", fix)


def _enclosing(kernel: Kernel, inner: Op) -> list[Op]:
    """The loops and branches around `inner`, outermost first."""
    return [op for op in kernel.body.walk() if any(inner in x.walk() for x in op.regions)]
