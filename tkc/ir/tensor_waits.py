"""Check the uses of tensor memory. `waits` checks the shared memory that the same dots read.

1. Nothing uses columns that an unfinished dot writes, or writes those that it reads. Only a like
   dot may add to the same buffer.
2. All warps meet between their accesses to some columns and a dot's, in either order, unless both
   only read. The same holds between their accesses to two buffers that overlap.
3. A deferred read lasts until its `EndRead`. Meanwhile no dot or other buffer changes its columns.
4. A slot of sums is the issuer's from its `Acquire` to its `PublishDots`, and the computing warps'
   from their `Await` to their `Release`. No other buffer shares its columns.
5. The issuer's dots read only slots that it has awaited itself, and nothing else reads those.
   Those on one buffer are alike.
6. The memory is freed on every path, once, and after its last use.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from tkc.ir import channels, transfers
from tkc.ir import tensor_memory as tensor
from tkc.ir.core import Kernel, Op, Sync, Value
from tkc.ir.paths import Control, Paths, State
from tkc.ir.tensor_memory import TensorBuffer, TensorDot

_HANDING = channels.Acquire | tensor.PublishDots | channels.Await | channels.Release


class _Access(NamedTuple):
    buffer: TensorBuffer
    writes: bool
    by_dot: bool


@dataclass
class _State(State):
    running: dict[TensorDot, int] = field(default_factory=dict)  # with the dots issued since
    unmet: frozenset[_Access] = frozenset()  # made, or seen to finish, since the last barrier
    reading: frozenset[Value] = frozenset()  # the buffers of deferred reads
    held: frozenset[Value] = frozenset()  # each `Acquire` or `Await` whose slot is in hand
    is_freed: bool = False

    def key(self) -> Hashable:
        return self.reading, self.held, self.is_freed

    def join(self, other: _State) -> _State:
        ages = {dot: min(age, self.running.get(dot, age)) for dot, age in other.running.items()}
        unmet = self.unmet | other.unmet
        return _State({}, self.running | ages, unmet, self.reading, self.held, self.is_freed)


def verify_tensor_waits(kernel: Kernel) -> None:
    everything = list(kernel.body.walk())
    _check_channels(everything)
    for end in _TensorWaits(kernel, everything).run(kernel.body, _State()):
        if not end.is_freed:
            memory = next(op for op in everything if isinstance(op, tensor.TensorMemory))
            raise memory.error("is not freed on every path")


def _check_channels(everything: list[Op]) -> None:
    buffers = [op for op in everything if isinstance(op, TensorBuffer)]
    for buffer in buffers:
        if buffer.channel and sum(map(buffer.overlaps, buffers)) > 1:
            raise buffer.error("shares columns that the issuer may write at any time")
    issued = [op for op in everything if isinstance(op, TensorDot) and op.slot]
    for first, second in combinations(issued, 2):
        if tensor.collides(first, second):
            raise second.error("is the issuer's, which never waits, but adds to an unlike dot")
    for op in everything:
        slots = (x.slot for x in op.operands if isinstance(x, transfers.View))
        by_issuer = [tensor.is_issuers(slot) for slot in slots]
        if isinstance(op, TensorDot) and op.slot:
            if by_issuer != [True, True] or op.scales:
                raise op.error("is the issuer's, but reads what only other warps have waited for")
        elif any(by_issuer):
            raise op.error("uses a slot that only the issuer has waited for")


def _meets(op: Op) -> bool:
    return any(isinstance(effect, Sync) for effect in op.effects())


def _hands_on_sums(op: Op) -> bool:
    channel = op.channel if isinstance(op, _HANDING) else None
    return isinstance(channel, channels.Channel) and channel.issuer == "fills"


class _TensorWaits(Paths[_State]):
    def __init__(self, kernel: Kernel, everything: list[Op]) -> None:
        waits = [op for op in everything if isinstance(op, channels.WaitDots)]
        self.oldest = max((wait.pending for wait in waits), default=0)  # as good as any older
        steps = (op for op in everything if tensor.touches(op) or _meets(op) or _hands_on_sums(op))
        super().__init__(kernel.body, {*steps, *waits}, set())

    def enter(self, op: Control, state: _State) -> list[_State]:
        if isinstance(op, channels.Roles):
            for inner in filter(tensor.touches, op.producer.walk()):
                raise inner.error("is in the producer, which has no part in tensor memory")
            return self.run(op.consumer, state)
        return super().enter(op, state)

    def step(self, op: Op, state: _State) -> None:
        if isinstance(op, channels.WaitDots):  # which names buffers only to say when a use ends
            self._retire(op, state)
        elif isinstance(op, tensor.FreeTensorMemory):
            if state.is_freed or state.running or state.reading or state.held:
                raise op.error("frees tensor memory that is in use, or frees it twice")
            state.is_freed = True
        elif isinstance(op, channels.Acquire | channels.Await):
            state.held |= {op}
        elif isinstance(op, tensor.PublishDots | channels.Release):
            state.held -= {op.slot}
        elif _meets(op):
            state.unmet = frozenset()
        else:
            self._access(op, state)

    def _retire(self, wait: channels.WaitDots, state: _State) -> None:
        for dot, age in list(state.running.items()):
            if age >= wait.pending:
                del state.running[dot]
                state.unmet |= _accesses(dot)

    def _access(self, op: Op, state: _State) -> None:
        assert isinstance(op, TensorDot | tensor.WriteTensor | tensor.ReadTensor | tensor.EndRead)
        if state.is_freed:
            raise op.error("uses tensor memory that has been freed")
        if op.slot:
            self._check_slot(op, op.slot, state)
        else:
            self._check_order(op, state)
        match op:
            case tensor.ReadTensor(buffer, is_deferred=True):
                state.reading |= {buffer}
            case tensor.EndRead(buffer):
                state.reading -= {buffer}
        if isinstance(op, TensorDot) and not op.slot:
            older = {dot: min(age + 1, self.oldest) for dot, age in state.running.items()}
            state.running = older | {op: 0}
        elif not op.slot:
            state.unmet |= _accesses(op)

    def _check_slot(self, op: Op, slot: Value, state: _State) -> None:
        taking = channels.Acquire if isinstance(op, TensorDot) else channels.Await
        ((buffer, _),) = tensor.touches(op)
        is_own = isinstance(slot, taking) and slot.operands[0] is buffer.channel
        if not (is_own and slot in state.held):
            raise op.error("uses a slot of sums that it does not hold")

    def _check_order(self, op: Op, state: _State) -> None:
        if any(tensor.collides(dot, op) for dot in state.running):
            raise op.error("uses columns of tensor memory before a wait has retired their dot")
        for new in _accesses(op):
            deferred = (
                _Access(x, False, False) for x in state.reading if isinstance(x, TensorBuffer)
            )
            if any(_needs_barrier(old, new) for old in deferred):
                raise op.error("writes columns of tensor memory that are still being read")
            if any(_needs_barrier(old, new) for old in state.unmet):
                raise op.error(
                    "uses columns of tensor memory with no barrier since other warps did"
                )


def _accesses(op: Op) -> frozenset[_Access]:
    by_dot = isinstance(op, TensorDot)
    return frozenset(_Access(buffer, writes, by_dot) for buffer, writes in tensor.touches(op))


def _needs_barrier(old: _Access, new: _Access) -> bool:
    if not (old.buffer.overlaps(new.buffer) and (old.writes or new.writes)):
        return False
    if old.by_dot or new.by_dot:
        return old.by_dot != new.by_dot
    return old.buffer is not new.buffer
