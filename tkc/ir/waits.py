"""Check that nothing asynchronous is used before its wait.

1. A slot that a `CopyAsync` fills is read only after a `WaitCopies` has retired that group,
   and every group is retired in the end.
2. An asynchronous dot's result comes only through a `WaitDots` that retires it, though another such
   dot may accumulate onto it.
3. A slot is neither written nor released while such a dot may be reading it.
4. A channel's slot is read, and released, only between its `Await` and its `Release`.
5. A `StoreAsync` has read its scratch before that is written again or the kernel ends. It has
   finished before a release to other programs or the other team, and the kernel's own `barrier()`.
6. A buffer is not touched while any of these may be using another that shares its bytes. A producer
   may be filling its channel's buffers at any time before the last `Await`.
7. In a ring of `CopyAsync`s, all warps meet between the wait for a slot and a read of it, and again
   between that read and the next copy.

`paths` runs the kernel on nothing but the numbers of slots and the ages of what is in flight. An
age counts the groups committed since, its own included, so a wait that leaves `n` pending retires
those older than `n`. Both are bounded, so every loop soon repeats a state.

A slot's number is followed through constants, `add`, `eq` and `Select`, which is how a ring
counts. Rules 1, 3 and 7 pass over a slot that is computed in any other way.

Not checked here: other barriers, fences, and the order of global accesses. The simulator sees all.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count, permutations
from typing import NamedTuple, TypeVar

from tkc.ir import channels, ops, teams, transfers
from tkc.ir.core import Fence, Kernel, Op, Read, Sync, Value, Write
from tkc.ir.paths import Paths, State, origins

_Key = TypeVar("_Key")
_WAITS = transfers.WaitCopies | channels.WaitDots | transfers.WaitStores
_STARTS = transfers.CopyAsync | channels.Channel | transfers.StoreAsync
_SIGNALS = channels.Await | channels.Release | teams.LeaveSection
_STEPS = _WAITS | _STARTS | _SIGNALS | transfers.CommitCopies
_ARITHMETIC = ops.Binary | ops.Compare | ops.Select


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
    sending: dict[transfers.Alloc, int] = field(default_factory=dict)  # that of a store, by scratch
    storing: dict[Op, int] = field(default_factory=dict)  # that of each unfinished store
    # The slots of rings that other warps may not yet have awaited, or may still be reading.
    landed: frozenset[_Place] = frozenset()
    read: frozenset[_Place] = frozenset()
    displaced: frozenset[Value] = frozenset()  # a producer's channels, whose bytes have been reused

    def key(self) -> Hashable:
        """Only the numbers of slots. What is in flight on either of two paths may be on both."""
        return frozenset(x for x in self.values.items() if not isinstance(x[1], _Running))

    def join(self, other: _State) -> _State:
        if self is other or self == other:
            return self
        running = _youngest(_running(self), _running(other))
        return _State(
            self.values | {x: _Running(age) for x, age in running.items()},
            _youngest(self.filling, other.filling),
            _youngest(self.reading, other.reading),
            _youngest(self.sending, other.sending),
            _youngest(self.storing, other.storing),
            self.landed | other.landed,
            self.read | other.read,
            self.displaced | other.displaced,
        )


def verify_waits(kernel: Kernel) -> None:
    everything = list(kernel.body.walk())
    dots = set(filter(channels.is_async_dot, everything))
    if dots or any(isinstance(op, _STARTS) for op in everything):
        for end in _Waits(kernel, everything, dots).run(kernel.body, _State()):
            for buffer, _ in end.filling:
                raise buffer.error("may still be filling when the kernel ends")
            for buffer in end.sending:
                raise buffer.error("may still be read by a store when the kernel ends")


class _Waits(Paths[_State]):
    def __init__(self, kernel: Kernel, everything: list[Op], dots: set[Op]) -> None:
        views = {op for op in everything if isinstance(op, transfers.View)}
        buffers = set(map(transfers.allocation, views))
        self.most_slots = max((buffer.slots for buffer in buffers), default=1)
        self.sharing = _sharing_bytes(buffers)
        self.channel_of = {
            transfers.allocation(view): view.slot.channel
            for view in views
            if type(view.slot) is channels.Acquire
        }
        producers = (op.producer for op in everything if isinstance(op, channels.Roles))
        filled = views.intersection(op for region in producers for op in region.walk())
        self.produced = set(map(transfers.allocation, filled)) & self.channel_of.keys()
        steps = dots | {op for op in everything if isinstance(op, _STEPS)}
        waits = (op for op in steps if isinstance(op, _WAITS))
        self.oldest = 1 + max((wait.pending for wait in waits), default=0)  # as good as any older
        copied = {transfers.allocation(x.view) for x in steps if isinstance(x, transfers.CopyAsync)}
        self.rings = {buffer for buffer in copied if buffer.channel} - self.channel_of.keys()
        if self.rings or any(isinstance(op, transfers.StoreAsync) for op in steps):
            steps.update(op for op in everything if isinstance(op, ops.Barrier | ops.Atomic))

        releases = (op.slot for op in steps if isinstance(op, channels.Release))
        slots = origins(everything, (*(view.slot for view in views), *releases))
        results = _possible_results(everything, dots)
        watched = results | views
        steps.update(op for op in everything if not watched.isdisjoint(op.operands))
        steps.update(op for op in slots if isinstance(op, _ARITHMETIC))
        super().__init__(kernel.body, steps, slots | results)

    def step(self, op: Op, state: _State) -> None:
        _check_uses(op, state)
        if not isinstance(op, _WAITS):  # which names views only to say when their accesses end
            self._check_effects(op, state)
        match op:
            case ops.Binary() | ops.Compare() | ops.Select() if not op.shape:
                state.values[op] = self._compute(op, state)
            case transfers.CopyAsync(view):
                state.filling |= _ages([view], state, 0)
            case transfers.CommitCopies():
                state.filling = self._older(state.filling)
            case transfers.WaitCopies(pending):
                earlier, state.filling = state.filling, _unfinished(state.filling, pending)
                state.landed |= self._in_rings(earlier.keys() - state.filling.keys())
            case ops.Dot(a, b) if channels.is_async_dot(op):
                state.reading = self._older(state.reading) | _ages([a, b], state, 1)
                _set_running(state, self._older(_running(state)) | {op: 1})
            case channels.WaitDots():
                self._retire_dots(op, state)
            case transfers.StoreAsync(scratch=scratch):
                state.storing = self._older(state.storing) | {op: 1}
                state.sending = self._older(state.sending)
                if scratch:
                    self._check_overwrite(op, transfers.allocation(scratch), state)
                    state.sending[transfers.allocation(scratch)] = 1
            case transfers.WaitStores(written, pending):
                state.sending = _unfinished(state.sending, pending)
                if written:
                    state.storing = _unfinished(state.storing, pending)
            case channels.Await(channel):
                if channel in state.displaced:
                    raise op.error("awaits a slot whose bytes another buffer has used meanwhile")
                tickets = (_Ticket(channel, number) for number in count())
                state.values[op] = next(x for x in tickets if x not in state.values.values())
            case channels.Release():
                _release(op, state)
            case ops.Barrier(placed=False) | teams.LeaveSection("stores") if state.storing:
                raise op.error("does not wait for an earlier store to finish")

    def _check_effects(self, op: Op, state: _State) -> None:
        for effect in op.effects():
            match effect:
                case Read(transfers.View() as view):
                    self._check_read(op, _place(view, state), state)
                case Write(transfers.View() as view):
                    self._check_write(op, _place(view, state), state)
                case Sync():
                    state.landed = state.read = frozenset()
                case Fence(releases=True) if state.storing:
                    raise op.error("releases an earlier store before it has finished")

    def _check_read(self, op: Op, place: _Place, state: _State) -> None:
        buffer, slot = place
        if channel := self.channel_of.get(buffer):
            if not (isinstance(slot, _Ticket) and slot.channel is channel):
                raise op.error("reads a channel's slot with no `Await`, or after its `Release`")
        elif place in state.filling:
            raise op.error(f"reads slot {slot} before a `WaitCopies` has retired the copy into it")
        elif place in state.landed:
            raise op.error(f"reads slot {slot} with no barrier since the wait for it")
        self._check_bytes(op, buffer, (other for other, _ in state.filling))
        state.read |= self._in_rings([place])

    def _check_write(self, op: Op, place: _Place, state: _State) -> None:
        if place in state.reading:
            raise op.error("writes a slot that a dot may still be reading")
        if place in state.read:
            raise op.error(f"writes slot {place[1]} with no barrier since it was read")
        self._check_overwrite(op, place[0], state)

    def _check_overwrite(self, op: Op, buffer: transfers.Alloc, state: _State) -> None:
        if buffer in state.sending:
            raise op.error("writes scratch that a store may still be reading")
        self._check_bytes(op, buffer, (x for x, _ in (*state.filling, *state.reading)))
        self._check_bytes(op, buffer, state.sending)
        overlapped = self.produced & self.sharing[buffer]
        state.displaced |= {self.channel_of[other] for other in overlapped}

    def _check_bytes(self, op: Op, buffer: Value, busy: Iterable[Value]) -> None:
        if self.sharing[buffer] and (others := self.sharing[buffer].intersection(busy)):
            other = min(others, key=repr)
            raise op.error(f"uses the bytes of {other!r}, which may still be filling or read")

    def _retire_dots(self, wait: channels.WaitDots, state: _State) -> None:
        ages = _running(state)
        running = _unfinished(ages, wait.pending)
        pairs = zip(self.results_of(wait), wait.values, strict=True)
        passed_on = {new: running[old] for new, old in pairs if new and old in running}
        _set_running(state, dict.fromkeys(ages, self.oldest) | running | passed_on)
        earlier, state.reading = state.reading, _unfinished(state.reading, wait.pending)
        state.read |= self._in_rings(earlier.keys() - state.reading.keys())

    def _in_rings(self, places: Iterable[_Place]) -> set[_Place]:
        return {(x, slot) for x, slot in places if x in self.rings and slot is not None}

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


def _possible_results(everything: list[Op], dots: set[Op]) -> set[Value]:
    """The `dots`, and every value of a loop, a branch or a wait that could be one of them."""
    types = {dot.type for dot in dots}
    handed_on = [op for op in everything if isinstance(op, ops.Result)]
    carried = (x for op in everything if isinstance(op, ops.AnyLoop) for x in op.carried)
    return dots | {x for x in (*handed_on, *carried) if x.type in types}


def _sharing_bytes(buffers: set[transfers.Alloc]) -> dict[Value, set[Value]]:
    """For each buffer, the others that it overlaps."""
    placed = {x: range(x.offset, x.offset + x.bytes) for x in buffers if x.offset is not None}
    found: dict[Value, set[Value]] = {buffer: set() for buffer in buffers}
    for (a, first), (b, second) in permutations(placed.items(), 2):
        if first.start < second.stop and second.start < first.stop:
            found[a].add(b)
    return found


def _place(view: Value, state: _State) -> _Place:
    assert isinstance(view, transfers.View)
    return transfers.allocation(view), state.of(view.slot)


def _ages(operands: list[Value], state: _State, age: int) -> dict[_Place, int]:
    places = (_place(x, state) for x in operands if isinstance(x, transfers.View))
    return {(buffer, slot): age for buffer, slot in places if slot is not None}


def _unfinished(ages: dict[_Key, int], pending: int) -> dict[_Key, int]:
    return {key: age for key, age in ages.items() if age <= pending}


def _youngest(a: dict[_Key, int], b: dict[_Key, int]) -> dict[_Key, int]:
    return a | {key: min(age, a.get(key, age)) for key, age in b.items()}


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
