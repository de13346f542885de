"""Give a buffer only the bytes that its block fills: 192 columns take three slabs of 64, not four.

An extent is an odd number of equal parts. If the bits that count those parts are register bits for
everyone who uses the buffer, then no thread ever touches the parts that are padding. Where they are
the top bits of the byte offset, the buffer just ends sooner. Where they count the rows of a dot's
operand, its slabs close up: those of 80 rows lie 80 rows apart, not 128.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tkc.analysis.demands import demand
from tkc.ir import channels, mailbox, ops, transfers
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Rewriter, rewrite
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.layout.matrices import Side, needed_by
from tkc.layout.shared import SWIZZLE_PERIOD, SharedLayout

_KNOW_SLABS = (ops.Dot, transfers.CopyAsync, channels.FillSlot)
_EVERY_BIT = -1


def trim_buffers(kernel: Kernel) -> Kernel:
    reached = defaultdict[Op, int](int)
    in_slabs: set[Op] = set()
    for op in kernel.body.walk():
        for view, layout in _uses(op):
            reached[view.buffer] |= _reach(view, layout)
        if isinstance(op, _KNOW_SLABS):
            in_slabs.update(channels.buffers(op))
    trimmed: dict[Op, Op] = {}
    for buffer in transfers.allocations(kernel):
        closed, size = _trimmed(buffer.shared_layout, reached[buffer], buffer in in_slabs)
        if size < closed.bytes:
            trimmed[buffer] = buffer.clone(shared_layout=closed, trimmed=size)

    def trim(b: Rewriter, op: Op) -> Value | None:
        return b.emit(trimmed[op]) if op in trimmed else None

    return rewrite(kernel, trim) if trimmed else kernel


def _reach(view: transfers.View, layout: Layout) -> int:
    """The bits of the offset by which threads may get into padding."""
    padding = sum(layout.thread) & ~bits.unpadded_mask(view.shape)
    if padding and view.part and not view.part.is_aligned:  # it may cross into the next part
        return _EVERY_BIT
    return transfers.shared_layout(view).offset(padding)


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
    """What a slot of a dot's operand takes, if the layouts of its users let it be trimmed."""
    return _trimmed(shared_layout, reached=0, in_slabs=True)[1]


def _trimmed(layout: SharedLayout, reached: int, in_slabs: bool) -> tuple[SharedLayout, int]:
    """The layout without the padding that it can spare, and the bytes of a slot."""
    shape, end = layout.shape, layout.bytes
    for extent, stride in zip(shape, bits.strides(shape), strict=True):
        parts, step = extent // bits.lowest_bit(extent), bits.lowest_bit(extent) * stride
        part = bits.lowest_bit(layout.offset(step))
        whole = part * bits.padded(parts)
        is_even = all(layout.offset(n * step) == n * part for n in range(1, parts))
        if parts == 1 or not is_even or part < SWIZZLE_PERIOD or reached & whole - part:
            continue
        if whole == layout.bytes:
            end = parts * part
        elif in_slabs and len(shape) == 2:
            layout = replace(layout, slab=whole, pitch=parts * part)
    return layout, layout.placed(end)
