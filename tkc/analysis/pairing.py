"""Which two elements of a 16-bit block will share a word when it is finally read.

An op on such a block makes two elements at a time. If it chose other pairs than its reader, each
word would take one more instruction, to trade halves with another.
"""

from __future__ import annotations

from collections.abc import Iterable

from tkc.analysis.demands import inverse
from tkc.ir import ops, tensor_memory, transfers
from tkc.ir.core import Op, Value
from tkc.ir.rewrite import Users
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.layout.matrices import Side

_KEEPING_POSITIONS = (ops.Elementwise, ops.Reshape, transfers.Convert, transfers.Rematerialize)
_MOVING = (ops.Permute, ops.Join, ops.Broadcast)


class Pairing:
    def __init__(self, users: Users) -> None:
        self._users = users
        self._bits: dict[Value, int] = {}

    def bit(self, value: Value) -> int:
        """The bit of a position in which the halves of a word differ, going by the first user.

        It is 0 where the other half comes from another block, or nothing reads words.
        """
        chain = [value]
        while chain[-1] not in self._bits and (user := self._passing_on(chain[-1])):
            chain.append(user)
        user = chain.pop()
        if user not in self._bits:
            self._bits[user] = self._read(user)
        for each in reversed(chain):
            self._bits[each], user = _before(user, self._bits[user]), each
        return self._bits[value]

    def in_pairs(self, value: Value, layout: Layout, registers: Iterable[int]) -> tuple[int, ...]:
        """These registers of `value`, with the halves of each word side by side."""
        bit = self.bit(value) & layout.register_mask
        return tuple(sorted(registers, key=lambda register: (register & ~bit, register)))

    def _passing_on(self, value: Value) -> Op | None:
        match self._users[value]:
            case [user, *_] if isinstance(user, _KEEPING_POSITIONS + _MOVING):
                return user if user.element.bits == value.element.bits else None
        return None

    def _read(self, value: Value) -> int:
        along = -1
        match self._users[value]:
            case [ops.Dot(left), *_]:
                side = Side.LEFT if left is value else Side.RIGHT
                along = bits.field(value.shape, side.depth_axis(len(value.shape)))
            case [tensor_memory.WriteTensor(), *_]:
                along = bits.field(value.shape, 1)
            case [transfers.WriteShared(view), *_]:
                along = bits.field(value.shape, transfers.shared_layout(view).major_axis)
            case [ops.Elementwise(), *_]:  # it gives another width
                return 0
        return bits.lowest_bit(along & value.layout.register_mask) if value.layout else 0


def _before(op: Op, bit: int) -> int:
    """Where a bit of the positions of `op` lies in those of its operands."""
    match op:
        case ops.Permute(_, order):
            return bits.apply(bits.permutation(op.shape, inverse(order)), bit)
        case ops.Broadcast(x):
            return bits.apply(bits.projection(op.shape, x.shape), bit)
        case ops.Join():
            return bit >> 1
    return bit
