"""Which loops are left to the issuer: those that only sum products of what a producer loads.

The issuer repeats the scalars that lead to such a loop, as the producer does, and runs as far ahead
of the computing warps as its sums have slots. Each side of a channel has one owner, so a loop goes
to it only if all the others that share its channels do.
"""

from __future__ import annotations

from tkc.analysis.demands import POINTWISE, is_block
from tkc.analysis.dependence import in_loops
from tkc.backends.nvidia.hardware import TENSOR_COLUMNS
from tkc.backends.nvidia.passes.tensor_memory.columns import (
    is_tensor_dot,
    operand_columns,
    sum_columns,
)
from tkc.ir import channels, ops, relay, transfers
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import users
from tkc.passes.canonical.dead_code import live_ops
from tkc.passes.canonical.simplify import constant

_NO_ENGINE = "its operands do not all come by TMA, from a producer of one thread"
_NOT_COUNTED = "it is not a `for` loop"
_MORE_WORK = "it does more than sum products"
_UNLIKE = "its dots add to one sum with unlike instructions, which must wait for each other"
_NOT_ZERO = "its sums do not start from zero"
_UNKNOWN_PATH = "only the computing warps can tell when it runs"
_SHARES = "another loop, which they must run, shares its slots"
_NO_ROOM = "tensor memory has no room to set its sums aside"


class Issuing:
    def __init__(self, kernel: Kernel) -> None:
        self.slots: dict[Op, int] = {}  # for each loop of the issuer's, those that its sums have
        self.remarks: list[Remark] = []
        self._kernel, self._loops = kernel, in_loops(kernel.body)
        self._dots = list(filter(is_tensor_dot, kernel.body.walk()))
        self._users = users(kernel.body)
        self._roles = next((op for op in kernel.body.ops if isinstance(op, channels.Roles)), None)
        loops = dict.fromkeys(self._loops[dot] for dot in self._dots if dot in self._loops)
        objections = {loop: self._objection(loop) for loop in loops}
        self._choose([loop for loop in loops if objections[loop] is None], objections)
        self.remarks += (
            Remark(loop.span, rule, None, "issuer") for loop, rule in objections.items() if rule
        )
        self.emptied = {channel for loop in self.slots for channel in _awaited(loop)}

    def _choose(self, loops: list[ops.AnyLoop], objections: dict[ops.AnyLoop, str | None]) -> None:
        while loops:
            if left := [loop for loop in loops if self._shares_slots(loop, loops)]:
                objections[left[0]] = _SHARES
            elif self._needed(dict.fromkeys(loops, 1)) > TENSOR_COLUMNS:
                left = [max(loops, key=sum_columns)]
                objections[left[0]] = _NO_ROOM
            else:
                break
            loops.remove(left[0])
        self.slots = dict.fromkeys(loops, 1)
        # A second slot may not cost a resident program, which would overlap the epilogue as well.
        budget = TENSOR_COLUMNS // (self._kernel.budget.programs if self._kernel.budget else 1)
        for loop in filter(self._loops.__contains__, loops):
            if self._needed(self.slots | {loop: 2}) <= budget:
                self.slots[loop] = 2
            else:
                rule = "tensor memory has no room for a second tile's sums"
                self.remarks.append(Remark(self._loops[loop].span, rule, None, "overlap"))

    def _needed(self, slots: dict[Op, int]) -> int:
        """The least columns that the kernel takes. Other dots can make do with one's at a time."""
        others = (dot for dot in self._dots if self._loops.get(dot) not in slots)
        shared = max((sum_columns(x) + sum(operand_columns(x).values()) for x in others), default=0)
        return shared + sum(count * sum_columns(loop) for loop, count in slots.items())

    def _shares_slots(self, loop: Op, issued: list[ops.AnyLoop]) -> bool:
        steps = (op for channel in _awaited(loop) for op in self._users[channel])
        awaits = (op for op in steps if isinstance(op, channels.Await))
        return any(self._loops.get(op) not in issued for op in awaits)

    def _objection(self, loop: ops.AnyLoop) -> str | None:
        roles, body = self._roles, loop.body.ops
        if not isinstance(loop, ops.For):
            return _NOT_COUNTED
        if not all(map(_can_issue, body)) or not self._only_sums(loop):
            return _MORE_WORK
        fills = roles.producer.walk() if roles and roles.single else ()
        produced = {op.channel for op in fills if isinstance(op, channels.FillSlot)}
        slots = {op for op in body if isinstance(op, channels.Await) and op.channel in produced}
        operands = (x for op in body if isinstance(op, ops.Dot) for x in (op.a, op.b, *op.scales))
        is_fed = all(isinstance(x, transfers.View) and x.slot in slots for x in operands)
        stepped = (op for op in body if isinstance(op, channels.Await | channels.Release))
        if not (roles and is_fed and {x.channel for x in stepped} <= produced & _awaited(loop)):
            return _NO_ENGINE
        later = (op for op in body if isinstance(op, ops.Dot))
        pairs = ((dot.acc, dot) for dot in later if isinstance(dot.acc, ops.Dot))
        if any(first.atom.bars_accumulating(first, second) for first, second in pairs):
            return _UNLIKE
        if any(is_block(first) and constant(first) != 0 for first in loop.init):
            return _NOT_ZERO
        is_relayed = any(isinstance(op, relay.Relay) for op in self._kernel.body.ops)
        return _UNKNOWN_PATH if is_relayed or not _can_follow(roles.consumer, loop) else None

    def _only_sums(self, loop: ops.AnyLoop) -> bool:
        """Whether each block that it carries goes through a chain of dots, and nowhere else."""
        chained: set[Op] = set()
        for carried, following in zip(loop.carried, loop.following, strict=True):
            value = carried
            while is_block(value) and value is not following:
                match self._users[value]:
                    case [ops.Dot() as dot] if dot.acc is value:
                        chained.add(value := dot)
                    case _:
                        return False
            if is_block(value) and self._users[value] != [loop]:
                return False
        return chained == {op for op in loop.body.ops if isinstance(op, ops.Dot)}


def _awaited(loop: Op) -> set[Value]:
    return {op.channel for op in loop.regions[0].ops if isinstance(op, channels.Await)}


def _can_issue(op: Op) -> bool:
    if isinstance(op, channels.Await | channels.Release | transfers.View) or is_tensor_dot(op):
        return True
    return isinstance(op, (*POINTWISE, ops.Const)) and not any(map(is_block, (op, *op.operands)))


def _can_follow(consumer: Region, loop: Op) -> bool:
    """Whether scalars decide its trips, from no memory but what the producer reads for them too."""
    needed = live_ops(consumer, lambda op: op is loop).intersection(consumer.walk())
    acting = (op for op in needed if op.effects())
    only_loads = all(isinstance(op, ops.Load) and not op.races for op in acting)
    return only_loads and not any(map(is_block, needed))
