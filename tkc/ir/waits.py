"""Check that nothing asynchronous is used before its wait.

1. A slot that a `CopyAsync` fills is read only after a `WaitCopies` has retired that group,
   and every group is retired in the end.
2. An asynchronous dot's result comes only through a `WaitDots` that retires it, though another such
   dot may accumulate onto it.
3. A slot is neither written nor released while such a dot may be reading it.
4. A channel's slot is read, and released, only between its `Await` and its `Release`.
5. A buffer is not touched while such a copy or dot may be using another that shares its bytes.

`paths` runs the kernel on nothing but the numbers of slots and the ages of what is in flight. An
age counts the groups committed since, its own included, so a wait that leaves `n` pending retires
those older than `n`. Both are bounded, so every loop soon repeats a state.

A slot's number is followed through constants, `add`, `eq` and `Select`, which is how a ring
counts. Rules 1 and 3 pass over a slot that is computed in any other way.

Not checked here: the barriers that carry one warp's wait to the others. The simulator sees those.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeVar

from tkc.ir import channels, ops, transfers
from tkc.ir.core import Kernel, Op, Read, Value, Write
from tkc.ir.paths import Paths, State, origins

_Key = TypeVar("_Key")
_WAITS = transfers.WaitCopies | channels.WaitDots
_STEPS = _WAITS | transfers.CommitCopies | channels.Await | channels.Release


class _Ticket(NamedTuple):
    """Stands for the slot that an `Await` gave. Those held together have different numbers."""

    channel: Value
    number: int


class _Running(NamedTuple):
    """Stands for the result of an asynchronous dot that has not come through its wait."""

    age: int


_Place = tuple[transfers.Alloc, Hashable]  # a buffer, and a slot of it, or `None` if not known


@dataclass
class _State(State):
    filling: dict[_Place, int] = field(default_factory=dict)  # the age of the copy into each
    reading: dict[_Place, int] = field(default_factory=dict)  # that of the last dot to read each


def verify_waits(kernel: Kernel) -> None:
    everything = list(kernel.body.walk())
    starts = (transfers.CopyAsync, channels.Channel)
    if any(isinstance(op, starts) or channels.is_async_dot(op) for op in everything):
        for end in _Waits(kernel, everything).run(kernel.body, _State()):
            for buffer, _ in end.filling:
                raise buffer.error("may still be filling when the kernel ends")


class _Waits(Paths[_State]):
    def __init__(self, kernel: Kernel, everything: list[Op]) -> None:
        views = [op for op in everything if isinstance(op, transfers.View)]
        self.most_slots = max((transfers.allocation(view).slots for view in views), default=1)
        self.channel_of = {
            transfers.allocation(view): view.slot.channel
            for view in views
            if type(view.slot) is channels.Acquire
        }
        waits = (op for op in everything if isinstance(op, _WAITS))
        self.oldest = 1 + max((wait.pending for wait in waits), default=0)  # as good as any older
        self.accesses = {op: found for op in everything if (found := _shared_accesses(op))}

        named = (op.slot for op in everything if isinstance(op, transfers.View | channels.Release))
        slots, results = origins(everything, named), _possible_results(everything)
        steps = {op for op in everything if isinstance(op, _STEPS) or channels.is_async_dot(op)}
        steps.update(op for op in everything if not results.isdisjoint(op.operands))
        steps.update(x for x in slots if isinstance(x, ops.Binary | ops.Compare | ops.Select))
        super().__init__(kernel.body, steps | self.accesses.keys(), slots | results)

    def step(self, op: Op, state: _State) -> None:
        _check_uses(op, state)
        for access in self.accesses.get(op, ()):
            self._check_access(op, access, state)
        match op:
            case ops.Binary() | ops.Compare() | ops.Select() if not op.shape:
                state.values[op] = self._compute(op, state)
            case transfers.CopyAsync(view):
                state.filling |= _ages([view], state, 0)
            case transfers.CommitCopies():
                state.filling = self._older(state.filling)
            case transfers.WaitCopies(pending):
                state.filling = _unfinished(state.filling, pending)
            case ops.Dot(a, b) if channels.is_async_dot(op):
                state.reading = self._older(state.reading) | _ages([a, b], state, 1)
                _set_running(state, self._older(_running(state)) | {op: 1})
            case channels.WaitDots(values, pending):
                ages = _running(state)
                running = _unfinished(ages, pending)
                pairs = zip(self.results_of(op), values, strict=True)
                passed_on = {new: running[old] for new, old in pairs if new and old in running}
                _set_running(state, dict.fromkeys(ages, self.oldest) | running | passed_on)
                state.reading = _unfinished(state.reading, pending)
            case channels.Await(channel):
                tickets = (_Ticket(channel, number) for number in count())
                state.values[op] = next(x for x in tickets if x not in state.values.values())
            case channels.Release():
                _release(op, state)

    def _check_access(self, op: Op, access: Read | Write, state: _State) -> None:
        place = buffer, slot = _place(access.target, state)
        busy = [other for other, _ in state.filling]
        if isinstance(access, Write):
            if place in state.reading:
                raise op.error("writes a slot that a dot may still be reading")
            busy += (other for other, _ in state.reading)
        elif channel := self.channel_of.get(buffer):
            if not (isinstance(slot, _Ticket) and slot.channel is channel):
                raise op.error("reads a channel's slot with no `Await`, or after its `Release`")
        elif place in state.filling:
            raise op.error(f"reads slot {slot} before a `WaitCopies` has retired the copy into it")
        for other in busy:
            if other is not buffer and _share_bytes(buffer, other):
                raise op.error(f"uses the bytes of {other!r}, which may still be filling or read")

    def _compute(self, op: Op, state: _State) -> Hashable:
        match op, [state.of(operand) for operand in op.operands]:
            case ops.Binary("add"), [int(a), int(b)] if 0 <= a + b <= self.most_slots:
                return a + b
            case ops.Compare("eq"), [int(a), int(b)]:
                return a == b
            case ops.Select(), [int(condition), if_true, if_false]:
                return if_true if condition else if_false
        return None

    def _older(self, ages: dict[_Key, int]) -> dict[_Key, int]:
        return {key: min(age + 1, self.oldest) for key, age in ages.items()}


def _possible_results(everything: list[Op]) -> set[Value]:
    """The asynchronous dots, and every value of a loop, a branch or a wait that could be one."""
    dots = set(filter(channels.is_async_dot, everything))
    types = {dot.type for dot in dots}
    handed_on = [op for op in everything if isinstance(op, ops.Result)]
    carried = (x for op in everything if isinstance(op, ops.For | ops.Loop) for x in op.carried)
    return dots | {x for x in (*handed_on, *carried) if x.type in types}


def _shared_accesses(op: Op) -> list[Read | Write]:
    if isinstance(op, _WAITS):  # it names views only to say when their accesses end
        return []
    accesses = (effect for effect in op.effects() if isinstance(effect, Read | Write))
    return [access for access in accesses if isinstance(access.target, transfers.View)]


def _share_bytes(a: transfers.Alloc, b: transfers.Alloc) -> bool:
    if a.offset is None or b.offset is None:
        return False
    return a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes


def _place(view: Value, state: _State) -> _Place:
    assert isinstance(view, transfers.View)
    return transfers.allocation(view), state.of(view.slot)


def _ages(operands: list[Value], state: _State, age: int) -> dict[_Place, int]:
    places = (_place(x, state) for x in operands if isinstance(x, transfers.View))
    return {(buffer, slot): age for buffer, slot in places if slot is not None}


def _unfinished(ages: dict[_Key, int], pending: int) -> dict[_Key, int]:
    return {key: age for key, age in ages.items() if age <= pending}


def _running(state: _State) -> dict[Value, int]:
    return {x: known.age for x, known in state.values.items() if isinstance(known, _Running)}


def _set_running(state: _State, ages: dict[Value, int]) -> None:
    state.values.update((x, _Running(age)) for x, age in ages.items())


def _check_uses(op: Op, state: _State) -> None:
    if isinstance(op, channels.WaitDots):
        return
    used = op.operands[:2] if channels.is_async_dot(op) else op.operands  # not its accumulator
    if any(isinstance(state.values.get(operand), _Running) for operand in used):
        raise op.error("uses the result of an asynchronous dot before a `WaitDots` has retired it")


def _release(op: channels.Release, state: _State) -> None:
    released = state.of(op.slot)
    if isinstance(released, int) and released < 0:
        return
    if not (isinstance(released, _Ticket) and released.channel is op.channel):
        raise op.error("releases a slot with no `Await`, or twice")
    if any(slot == released for _, slot in state.reading):
        raise op.error("releases a slot that a dot may still be reading")
    state.values = {x: known for x, known in state.values.items() if known != released}
