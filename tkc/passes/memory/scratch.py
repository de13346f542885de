"""Give shared memory to the ops whose layouts make warps exchange data."""

from __future__ import annotations

from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import Replacement, Rewriter, users
from tkc.ir.transfers import view_of
from tkc.ir.types import U8
from tkc.layout import bits, exchange, shared, sorting


def add_scratch(kernel: Kernel, budget: int) -> Kernel:
    """A conversion takes at most `budget` bytes, if it can be done in rounds."""
    return _Scratch(kernel, budget).run(kernel)


class _Scratch(Rewriter):
    def __init__(self, kernel: Kernel, budget: int) -> None:
        super().__init__()
        self.users, self.budget = users(kernel.body), budget

    def visit(self, op: Op) -> Replacement:
        new = self.remake(op)
        match new:
            case transfers.Convert(x):
                assert x.layout and new.layout
                size = x.element.size
                if exchange.shuffle_count(x.layout, new.layout, size) is None:
                    rounds = exchange.rounds(x.layout, new.layout, size, self.budget)
                    new = new.clone(scratch=self._bytes(bits.volume(x.shape) * size >> len(rounds)))
            case ops.Reduce(inputs, axis) | ops.Scan(inputs, axis):
                assert new.layout
                if meeting := exchange.meeting(new.layout, axis, ordered=isinstance(new, ops.Scan)):
                    sizes = [x.element.size for x in inputs]
                    new = new.clone(scratch=self._bytes(exchange.parts(meeting.source, sizes)[-1]))
            case ops.Sort(keys, axis, count):
                assert new.layout
                if trips := sorting.network(new.layout, axis, count).trips:
                    sizes = [x.element.size for x in keys]
                    new = new.clone(scratch=self._bytes(exchange.parts(trips[0].before, sizes)[-1]))
            case transfers.StoreAsync():
                new = new.clone(scratch=self._bytes(*new.scratch_slots(self.budget)))
            case ops.Access() if self.users[op] and new.races:
                return self._agreed(self.emit(new))
        return self.emit(new)

    def _bytes(self, count: int, slots: int = 1) -> Value:
        return view_of(self, self.emit(transfers.Alloc(U8, shared.row_major((count,), 1), slots)))

    def _agreed(self, value: Value) -> Value:
        """The owner's `value`, in all its copies: each might read memory at a different time."""
        if value.layout and not value.layout.copies_mask:
            return value
        shared_layout = shared.row_major(value.shape, value.element.size)
        view = view_of(self, self.emit(transfers.Alloc(value.element, shared_layout)))
        self.emit(transfers.WriteShared(view, value, layout=value.layout))
        return self.emit(transfers.ReadShared(view, layout=value.layout))
