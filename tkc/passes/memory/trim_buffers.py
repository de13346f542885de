"""Give a buffer only the slabs that its block fills: 192 columns take three of 64, not four.

An extent is an odd number of equal parts. If the bits that count those parts are the top bits of
the byte offset, and are register bits for everyone who uses the buffer, then no thread ever touches
the parts that are padding.
"""

from __future__ import annotations

from collections.abc import Iterator

from tkc.analysis.demands import demand
from tkc.ir import mailbox, ops, transfers
from tkc.ir.core import Kernel, Op
from tkc.ir.rewrite import with_attribute
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.layout.matrices import Side, needed_by
from tkc.layout.shared import SWIZZLE_PERIOD, SharedLayout


def trim_buffers(kernel: Kernel) -> Kernel:
    reached: dict[Op, int] = {}
    for view, layout in (use for op in kernel.body.walk() for use in _uses(op)):
        reached[view.buffer] = max(reached.get(view.buffer, 0), _reach(view, layout))
    buffers = transfers.allocations(kernel)
    trimmed = {op: _trimmed(op.shared_layout, reached.get(op, 0)) for op in buffers}
    return with_attribute(kernel, "trimmed", {op: size for op, size in trimmed.items() if size})


def _reach(view: transfers.View, layout: Layout) -> int:
    """The greatest offset of a thread bit that may lead into padding."""
    shared_layout, whole = transfers.shared_layout(view), bits.unpadded_mask(view.shape)
    reach = max((shared_layout.offset(bit) for bit in layout.thread if bit & ~whole), default=0)
    if reach and view.part and not view.part.is_aligned:  # its padding may cross into the next part
        return transfers.allocation(view).shared_layout.bytes
    return reach


def _uses(op: Op) -> Iterator[tuple[transfers.View, Layout]]:
    for index, view in enumerate(op.operands):
        if not isinstance(view, transfers.View) or op.layout is None:
            continue
        if isinstance(op, ops.Dot) and op.atom.reads_in_place:
            yield view, needed_by(op.layout, view.shape, Side(index))
        elif isinstance(op, ops.Dot):
            yield view, demand(op, index, op.layout)
        elif isinstance(op, mailbox.Send):
            yield view, op.part_layout(op.layout)
        elif isinstance(op, transfers.ReadShared | transfers.WriteShared):
            yield view, op.layout  # copies and `TakeShared` leave padding alone by themselves


def least_bytes(shared_layout: SharedLayout) -> int:
    """What a slot takes, if the layouts of its users let it be trimmed."""
    return _trimmed(shared_layout, 0) or shared_layout.bytes


def _trimmed(shared_layout: SharedLayout, reached: int) -> int | None:
    """The bytes in a slot, if it can do without its padding."""
    shape = shared_layout.shape
    for extent, stride in zip(shape, bits.strides(shape), strict=True):
        parts, step = extent // bits.lowest_bit(extent), bits.lowest_bit(extent) * stride
        part = shared_layout.bytes // bits.padded(parts)
        on_top = all(shared_layout.offset(n * step) == n * part for n in range(1, parts))
        if parts > 1 and on_top and part > max(reached, SWIZZLE_PERIOD - 1):
            return parts * part
    return None
