"""Take each `Exchange` apart into the rounds of `ir.mailbox`, and give it buffers.

A sender cannot see what the receiver is doing, so it needs to know that the buffer is free:

- A small buffer is set aside for the whole kernel. In a loop it has two sides, and a side is
  written again only after a later round has shown that every program has read it.
- A large one shares its bytes, as with the operands of a loop that has ended. So an empty round
  comes first, by which each program says that it has finished with them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tkc.analysis.dependence import in_loops
from tkc.ir import channels, mailbox, ops, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.rewrite import Replacement, Rewriter, with_attribute
from tkc.ir.target import KIB
from tkc.ir.transfers import view_of
from tkc.ir.types import I32, U64, Shape
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout

_MOST_SET_ASIDE = 4 * KIB  # for one side of one exchange


def received_bytes(op: ops.Exchange) -> int:
    parts = (bits.volume(op.part_shape(x)) * x.element.size for x in op.inputs)
    return op.programs * sum(parts)


def is_set_aside(op: ops.Exchange) -> bool:
    return received_bytes(op) <= _MOST_SET_ASIDE


def expand_exchanges(kernel: Kernel) -> Kernel:
    b = _Expander(kernel.body, channels.exchanging_programs(kernel))
    b.inline(kernel.body)
    return replace(kernel, body=b.current.finish())


class _Expander(Rewriter):
    def __init__(self, body: Region, programs: int) -> None:
        super().__init__()
        self.programs, self.repeated = programs, in_loops(body)
        layout = shared.row_major((mailbox.SIDES,), U64.size)
        with self.at(next(op.span for op in body.walk() if isinstance(op, ops.Exchange))):
            barriers = view_of(self, self.emit(transfers.Alloc(U64, layout, set_aside=True)))
            self.mailbox = self.emit(mailbox.Mailbox(barriers, programs))

    def visit(self, op: Op) -> Replacement:
        if not isinstance(op, ops.Exchange):
            return self.copy(op)
        is_small = is_set_aside(op)
        sides = mailbox.SIDES if op in self.repeated else 1
        own_sides = sides if is_small else 1
        buffers = [self._buffer(x, op.part_shape(x), own_sides, is_small) for x in op.inputs]
        if not is_small:
            nothing = self.const(0, I32)
            self._round([nothing], [self._buffer(nothing, (), sides, True)], scattered=False)
        first = self._round(self.all(op.inputs), buffers, scattered=op.scattered)
        slots = [self.binary("add", first, sender) for sender in range(self.programs)]
        views = [view_of(self, buffer, slot) for slot in slots for buffer in buffers]
        return tuple(self.emit(transfers.ReadShared(view)) for view in views)

    def _buffer(self, x: Value, shape: Shape, sides: int, set_aside: bool) -> transfers.Alloc:
        layout, slots = shared.row_major(shape, x.element.size), sides * self.programs
        return self.emit(transfers.Alloc(x.element, layout, slots, set_aside=set_aside))

    def _round(
        self, values: Sequence[Value], buffers: Sequence[transfers.Alloc], *, scattered: bool
    ) -> Value:
        """Gives the slot that holds what the first program sent."""
        side = self.emit(mailbox.Open(self.mailbox))
        has_sides = buffers[0].slots > self.programs
        first = self.binary("mul", side, self.programs) if has_sides else self.const(0, I32)
        views = tuple(view_of(self, buffer, first) for buffer in buffers)
        stores_own = not buffers[0].set_aside
        for view, value in zip(views, values, strict=True):
            self.emit(mailbox.Send(self.mailbox, view, value, scattered, stores_own))
        self.emit(mailbox.Receive(self.mailbox, views))
        return first


def arrange_received(kernel: Kernel) -> Kernel:
    """Lay each buffer out for its sender's threads, now that they are known."""
    everything = list(kernel.body.walk())
    reads = (op for op in everything if isinstance(op, transfers.ReadShared) and op.layout)
    readers = {transfers.allocation(op.view): op.layout for op in reads}
    arranged = {}
    for op in everything:
        if isinstance(op, mailbox.Send) and op.layout:
            buffer, sent = transfers.allocation(op.view), op.part_layout(op.layout)
            arranged[buffer] = _arrangement(sent, readers.get(buffer) or sent, buffer.held.size)
    return with_attribute(kernel, "shared_layout", arranged)


def _arrangement(sent: Layout, read: Layout, size: int) -> shared.SharedLayout:
    """A warp sends whole vectors to one run of bytes: the link is slower than the banks."""
    whole = bits.unpadded_mask(sent.shape)
    registers = bits.bits_of(sent.register_mask & whole)
    in_both_first = sorted(registers, key=lambda bit: not bit & read.register_mask)
    vector = in_both_first[: bits.log2(shared.CHUNK // size)]
    rest = sorted(bits.minor_to_major(sent.shape), key=lambda bit: not bit & whole)
    order = [bit for bit in dict.fromkeys((*vector, *sent.lane, *rest)) if bit]
    plain = shared.in_order(sent.shape, size, order)
    writes, reads = (shared.widest_access(side, plain, matrices=False) for side in (sent, read))
    return shared.swizzled(plain, writes, reads)
