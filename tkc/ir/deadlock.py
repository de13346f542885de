"""Prove that no thread of a kernel can wait for ever.

Threads wait for one another at channels, relays, barriers, turns and exchanges. Each wait is for
signals that count up and that no other thread can use up, so a wait that can end stays so, whatever
the others do next. Such a system is confluent: if one order of its steps reaches the end, every
order does. So it is enough to find one order for each path through the kernel. We try this one:

- The warps of a role, and the programs of a cluster, keep in step. So they count as one agent,
  and neither a barrier nor an exchange ever stops them.
- In a turn they cannot: the first group goes all the way from `TakeTurn` to `PassTurn` while the
  others stand still, and those then follow. So what a turn signals counts only once it is passed,
  and a barrier in a turn is a deadlock, unless it joins the warps of one group only.
- Two teams count as one agent too: each waits until the other has made its whole iteration. That
  order is open to them if every iteration enters and leaves each section once, and awaits slots
  only in the section that hands on the channels.
- The producer moves only when the consumers need it to, and catches up with them at each start and
  end of a loop's body or an arm of a branch that they both have. So it is never further behind
  than one straight run of ops, its backlog.
- The issuer and the computing warps count as one agent as well, in the order in which their steps
  are written. `tensor_waits` checks that each side of a channel belongs to only one of them.
- In a channel that the producer fills for itself it waits for no one else, so that is proved apart.

The state is each channel's slots in use, the scalar in the relay, the backlog and the turn. It is
finite, and `paths` runs it along every path. The same run checks what confluence rests on: a slot
gets exactly the arrivals that fill it and one release, turns are taken and passed by turns, and no
program ends while a copy or another program may still signal it.

It assumes that:

1. All the warps of a role take one path, since conditions are scalars. So do the programs of a
   cluster that share a channel, which `multicast` proves, and those that exchange values, which
   the front end proves.
2. The two roles take the same path. Their loops and branches are paired in order, and their bounds
   and conditions are compared, but a value that is loaded, carried or relayed is taken to be
   the same in both.
3. Copies and dots finish by themselves, and the kernel's own loops end if nothing here ties its
   warps or programs together. So a loop that polls memory is refused in a turn, before a slot that
   another program needs, and in a team but for its section of stores. The front end refuses one
   before an exchange, by `polls_before_exchanges`.
4. A thread waits only at a slot that cannot go round again without it, so that it sees each phase.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tkc.ir import channels, mailbox, ops, relay, teams, tensor_memory, transfers, turns
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel, Op, Region, Sync, Value
from tkc.ir.counting import has_first
from tkc.ir.paths import Control, Paths, State, origins
from tkc.layout.distributed import Threads

_CHANNEL_STEPS = (
    channels.Acquire | channels.FillSlot | channels.PublishCopies
    | channels.Await | channels.Release
)  # fmt: skip
_ROUND_STEPS = mailbox.Open | mailbox.Send | mailbox.Receive
_BETWEEN_ROLES = _CHANNEL_STEPS | relay.Post | relay.Collect
_STEPS = _BETWEEN_ROLES | _ROUND_STEPS | turns.TurnOp | teams.SectionOp


class Deadlock(Exception):
    """`op` may wait for ever, or it breaks a rule on which the proof rests."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(reason)
        self.op, self.reason = op, reason


def prove_no_deadlock(kernel: Kernel, threads: Threads) -> None:
    """Raise `Deadlock` unless the proof goes through. `threads` are those that compute."""
    everything = list(kernel.body.walk())
    steps: set[Op] = {op for op in everything if isinstance(op, _STEPS)}
    for roles in (op for op in kernel.body.ops if isinstance(op, channels.Roles)):
        producing = list(roles.producer.walk())
        own = {op for op in producing if _is_step_in_producers_own(op)}
        _prove(roles.producer, producing, own, Threads(threads.warp_size, roles.producer_warps))
        steps -= own
    for op in filter(_is_step_in_producers_own, steps):
        raise Deadlock(op, "uses a channel that is the producer's alone")
    _prove(kernel.body, everything, steps, threads)


def _is_step_in_producers_own(op: Op) -> bool:
    return isinstance(op, _CHANNEL_STEPS) and channels.is_producers_own(op.channel)


def _prove(body: Region, everything: list[Op], steps: set[Op], threads: Threads) -> None:
    if steps:
        for end in _Proof(body, everything, steps, threads).run(body, _State()):
            _check_end(end)


def polls_before_exchanges(kernel: Kernel) -> list[tuple[Op, Op]]:
    """Each poll with an exchange that may follow it, unless the cluster loops there together."""
    everything = list(kernel.body.walk())
    exchanges: set[Op] = {op for op in everything if isinstance(op, ops.Exchange)}
    loops = (op for op in everything if isinstance(op, ops.Loop))
    polls = _polls([loop for loop in loops if exchanges.isdisjoint(loop.body.walk())])
    found: list[tuple[Op, Op]] = []

    class Polling(Paths[_Polled]):
        def step(self, op: Op, state: _Polled) -> None:
            if op in polls:
                state.poll = op
            elif state.poll:
                found.append((state.poll, op))

    if polls:
        Polling(kernel.body, polls | exchanges, set()).run(kernel.body, _Polled())
    return found


@dataclass
class _Polled(State):
    poll: Op | None = None


class _Slot(NamedTuple):
    """One that has been acquired, and that the next lap cannot yet acquire again."""

    missing: int  # the arrivals that it needs to be full
    awaited: bool = False
    released: bool = False
    in_turn: bool = False  # its last signal was given in the turn that is still held


class _Ticket(NamedTuple):
    """Stands for the number of a slot in use."""

    channel: Value
    position: int  # in the channel's queue


@dataclass
class _State(State):
    queues: dict[Value, tuple[_Slot, ...]] = field(default_factory=dict)  # oldest first
    backlog: tuple[Op, ...] = ()
    turn: Op | None = None  # the last `TurnOp`
    has_polled: bool = False
    posted: relay.Post | None = None  # and not yet collected
    round: Op | None = None  # the `Open` that no `Receive` has followed

    @property
    def holds_turn(self) -> bool:
        return isinstance(self.turn, turns.TakeTurn)

    def replace(self, ticket: _Ticket, slot: _Slot) -> None:
        queue, at = self.queues[ticket.channel], ticket.position
        self.queues[ticket.channel] = (*queue[:at], slot, *queue[at + 1 :])

    def free_released(self, channel: Value) -> None:
        """Slots are acquired in order, so one is as good as free only once all before it are."""
        while (queue := self.queues[channel]) and queue[0].released and not queue[0].in_turn:
            self.queues[channel] = queue[1:]
            for value, known in list(self.values.items()):
                if isinstance(known, _Ticket) and known.channel is channel:
                    self.values[value] = _Ticket(channel, known.position - 1)
                    if known.position == 0:
                        del self.values[value]


class _Proof(Paths[_State]):
    def __init__(
        self, body: Region, everything: list[Op], steps: set[Op], threads: Threads
    ) -> None:
        slots = [slot for op in steps if (slot := _slot_of(op))]
        takes_turns = any(isinstance(op, turns.TakeTurn) for op in steps)
        has_cluster = any(map(_is_shared, body.ops))
        self.polls = _polls(everything) if takes_turns or has_cluster else set()
        steps = steps | self.polls
        if takes_turns:
            steps.update(filter(_meets_all_warps, everything))
        super().__init__(body, steps, origins(everything, slots))
        self.threads = self.producer_threads = threads
        # What the producer does from the start of a consumer's region, or after one of its ops.
        self.backlogs: dict[Region | Op, tuple[Op, ...]] = {}
        self.counters: dict[Value, Value] = {}  # the consumers', by the producer's
        self.produced: set[Value] = set()  # channels
        for op in body.ops:
            if isinstance(op, channels.Roles):
                self.producer_threads = Threads(threads.warp_size, op.producer_warps)
                self._divide(body, op)
                if op.teams > 1:
                    self._check_teams(op)
                self._pair(self.outlines[op.producer].ops, op.consumer)

    def _divide(self, body: Region, roles: channels.Roles) -> None:
        """Each role keeps its own place in a channel, so only one may fill it."""
        for op in self._steps_in(op for op in self.outlines[body].ops if op is not roles):
            if isinstance(op, _STEPS):
                raise Deadlock(op, "is outside the roles")
        for op in self._steps_in(self.outlines[roles.producer].ops):
            if isinstance(op, channels.Acquire):
                self.produced.add(op.channel)
            elif isinstance(op, channels.Await | channels.Release | turns.TurnOp | _ROUND_STEPS):
                raise Deadlock(op, "is in the producer, which only fills channels")
            elif isinstance(op, relay.Post):
                raise Deadlock(op, "is in the producer, which only collects")
        for op in self._steps_in(self.outlines[roles.consumer].ops):
            if isinstance(op, channels.Acquire) and op.channel in self.produced:
                raise Deadlock(op, "fills a channel of the producer's")

    def _check_teams(self, roles: channels.Roles) -> None:
        steps = list(self._steps_in(self.outlines[roles.consumer].ops))
        arms = [op.regions[0] for op in roles.consumer.walk() if teams.is_dealt(op)]
        if len(arms) != 1 or list(self._steps_in(self.outlines[arms[0]].ops)) != steps:
            raise Deadlock(roles, "does not deal all its steps to its teams, in one place")
        for section in teams.SECTIONS:
            ends = [op for op in steps if isinstance(op, teams.SectionOp) and op.section == section]
            is_paired = list(map(type, ends)) == [teams.EnterSection, teams.LeaveSection]
            if not (is_paired and all(op in arms[0].ops for op in ends)):
                raise Deadlock(roles, f"does not enter and leave `{section}` once in an iteration")
        self._check_polls_of_teams(roles, arms[0])
        may_await = False
        for op in steps:
            if isinstance(op, teams.SectionOp) and op.section == "products":
                may_await = not may_await
            elif isinstance(op, channels.Await) and not may_await:
                raise Deadlock(op, "is outside the section that hands on its channel")
            elif isinstance(op, channels.Acquire | relay.Post | turns.TurnOp | _ROUND_STEPS):
                raise Deadlock(op, "is no step for a team")

    def _check_polls_of_teams(self, roles: channels.Roles, iteration: Region) -> None:
        """Out of their order, one team could take a lock and then wait for the other."""
        ends = (op for op in iteration.ops if isinstance(op, teams.SectionOp))
        first, last = (iteration.ops.index(op) for op in ends if op.section == "stores")
        in_order = Region((), iteration.ops[first:last]).walk()
        for op in _polls(list(roles.consumer.walk())).difference(in_order):
            raise Deadlock(op, "may poll for a lock that the other team holds")

    def _steps_in(self, some: Iterable[Op]) -> Iterator[Op]:
        for op in some:
            if isinstance(op, Control):
                for region in op.regions:
                    yield from self._steps_in(self.outlines[region].ops)
            else:
                yield op

    def _awaits_producer(self, some: Iterable[Op]) -> bool:
        return any(
            op.channel in self.produced
            if isinstance(op, channels.Await)
            else isinstance(op, relay.Post)
            for op in self._steps_in(some)
        )

    def _pair(self, producer: list[Op], consumer: Region) -> None:
        shared = (op for op in self.outlines[consumer].ops if isinstance(op, Control))
        twins = [op for op in shared if self._awaits_producer([op])]
        if twins and teams.is_dealt(twins[0]):  # one team or the other takes that branch
            self._pair(producer, twins[0].regions[0])
            return
        place: Region | Op = consumer
        self.backlogs[place] = ()
        for op in producer:
            if isinstance(op, _BETWEEN_ROLES):
                self.backlogs[place] += (op,)
            elif any(isinstance(x, _BETWEEN_ROLES) for x in self._steps_in([op])):
                if not twins:
                    raise Deadlock(op, "fills slots, and the consumers have nothing like it")
                place = twins.pop(0)
                self.backlogs[place] = ()
                self._pair_control(op, place)
        if twins:
            raise Deadlock(twins[0], "awaits slots, and the producer has nothing like it")

    def _pair_control(self, theirs: Op, ours: Op) -> None:
        match theirs, ours:
            case ops.For() as a, ops.For() as b:
                self.counters[a.body.params[0]] = b.body.params[0]
                deciding = [(a.start, b.start), (a.stop, b.stop), (a.step, b.step)]
            case ops.Loop() as a, ops.Loop() as b:
                deciding = [(a.body.results[0], b.body.results[0])]
            case ops.If() as a, ops.If() as b:
                deciding = [(a.condition, b.condition)]
            case ops.For(start, stop, step), ops.If(condition, then, otherwise):
                # The consumers may test beforehand whether the loop runs.
                if self._alike(has_first(Builder(), start, stop, step), condition, set()):
                    self._pair([theirs], then)
                    self._pair([], otherwise)
                    return
                raise Deadlock(ours, f"may skip the producer's {theirs!r}")
            case _:
                raise Deadlock(ours, f"stands where the producer has {theirs!r}")
        if not all(self._alike(x, y, set()) for x, y in deciding):
            raise Deadlock(ours, f"may take another path than the producer's {theirs!r}")
        for producer, consumer in zip(theirs.regions, ours.regions, strict=True):
            self._pair(self.outlines[producer].ops, consumer)

    def _alike(self, theirs: Value, ours: Value, met: set[tuple[Value, Value]]) -> bool:
        """Whether two scalars are one expression, as far as both are arithmetic."""
        if theirs is ours or (theirs, ours) in met:
            return True
        met.add((theirs, ours))
        if theirs in self.counters and ours in self.counters.values():
            return self.counters[theirs] is ours
        if not (_is_arithmetic(theirs) and _is_arithmetic(ours)):
            return True
        if type(theirs) is not type(ours):
            return False
        names, operands = ours.attribute_fields, zip(theirs.operands, ours.operands, strict=False)
        same = all(repr(getattr(theirs, name)) == repr(getattr(ours, name)) for name in names)
        return same and all(self._alike(x, y, met) for x, y in operands)

    def run(self, region: Region, start: _State) -> list[_State]:
        if region not in self.backlogs:
            return super().run(region, start)
        start.backlog = self.backlogs[region]
        ends = super().run(region, start)
        for end in ends:
            self._catch_up(end)
        return ends

    def enter(self, op: Control, state: _State) -> list[_State]:
        if isinstance(op, channels.Roles):
            return self.run(op.consumer, state)
        if teams.is_dealt(op):
            return self.run(op.regions[0], state)
        if op not in self.backlogs:
            return super().enter(op, state)
        self._catch_up(state)
        ends = super().enter(op, state)
        for end in ends:
            end.backlog = self.backlogs[op]
        return ends

    def _catch_up(self, state: _State) -> None:
        while state.backlog:
            self._produce(state)

    def _produce(self, state: _State) -> None:
        op, state.backlog = state.backlog[0], state.backlog[1:]
        if isinstance(op, relay.Collect):
            _collect(op, state)
        else:
            _fill(op, state, self.producer_threads, in_turn=False)

    def step(self, op: Op, state: _State) -> None:
        match op:
            case channels.Acquire() | channels.FillSlot() | channels.PublishCopies():
                _fill(op, state, self.threads, in_turn=state.holds_turn)
            case channels.Await(channel) | channels.Release(channel) if (
                state.has_polled and _is_shared(channel)
            ):
                raise Deadlock(op, "holds up a program for which this one may have been polling")
            case channels.Await(channel):
                while state.backlog and _next_full(channel, state) is None:
                    self._produce(state)
                _await(op, state)
            case channels.Release():
                _release(op, state)
            case _ if isinstance(op, turns.TurnOp):
                _turn(op, state)
            case _ if state.holds_turn:
                raise Deadlock(op, "may wait for warps that are waiting for the turn")
            case _ if isinstance(op, _ROUND_STEPS):
                _round(op, state)
            case relay.Post():
                while state.posted and state.backlog:
                    self._produce(state)
                if state.posted:
                    raise Deadlock(op, "waits for a scalar to be collected later, if at all")
                state.posted = op
            case relay.Collect():
                raise Deadlock(op, "is not in the producer")
            case _ if op in self.polls:
                state.has_polled = True


def _meets_all_warps(op: Op) -> bool:
    is_opaque = isinstance(op, ops.InlineAsm) and not op.pure
    return is_opaque or any(isinstance(effect, Sync) for effect in op.effects())


def _polls(everything: list[Op]) -> set[Op]:
    """The ops by which a loop may be waiting for another program to write something."""
    found: set[Op] = set()
    for loop in (op for op in everything if isinstance(op, ops.Loop)):
        inside = list(loop.body.walk())
        if racing := set(filter(_may_see_a_write, inside)):
            results = (x for region in loop.body.nested() for x in region.results)
            found |= racing.intersection((*results, *(x for op in inside for x in op.operands)))
    return found


def _may_see_a_write(op: Op) -> bool:
    if isinstance(op, ops.InlineAsm):
        return not op.pure
    return isinstance(op, ops.Load | ops.Atomic) and op.races


def _is_shared(channel: Value) -> bool:
    return isinstance(channel, channels.Channel) and channel.cluster > 1


def _slot_of(op: Op) -> Value | None:
    match op:
        case channels.Release(slot=slot) | channels.PublishCopies(slot=slot):
            return slot
        case channels.FillSlot(view=transfers.View(slot=slot)):
            return slot
    return None


def _is_arithmetic(value: Value) -> bool:
    return isinstance(
        value, ops.Const | Argument | ops.ProgramId | ops.NumPrograms | ops.Elementwise
    )


def _named(op: Op, channel: Value, state: _State) -> tuple[_Ticket, _Slot]:
    number = _slot_of(op)
    ticket = number and state.of(number)
    if not (isinstance(ticket, _Ticket) and ticket.channel is channel):
        raise Deadlock(op, "names a slot that it does not hold")
    return ticket, state.queues[channel][ticket.position]


def _fill(op: Op, state: _State, threads: Threads, *, in_turn: bool) -> None:
    assert isinstance(op, channels.Acquire | channels.FillSlot | channels.PublishCopies)
    channel = op.channel
    assert isinstance(channel, channels.Channel)
    if isinstance(op, channels.Acquire):
        queue = state.queues.get(channel, ())
        if len(queue) == channel.slots:
            late = "in a turn that is still held" if queue[0].released else "later, if at all"
            raise Deadlock(op, f"waits for a slot that is released {late}")
        state.queues[channel] = (*queue, _Slot(channel.fills))
        state.values[op] = _Ticket(channel, len(queue))
        return
    ticket, slot = _named(op, channel, state)
    arrives_once = isinstance(op, channels.FillSlot | tensor_memory.PublishDots)
    missing = slot.missing - (1 if arrives_once else threads.count)
    if missing < 0:
        raise Deadlock(op, "arrives more often than its channel counts on")
    state.replace(ticket, _Slot(missing, in_turn=in_turn))


def _next_full(channel: Value, state: _State) -> int | None:
    """The position of the slot that the next `Await` gives, if that need not wait."""
    for position, slot in enumerate(state.queues.get(channel, ())):
        if not slot.awaited:
            return None if slot.missing or slot.in_turn else position
    return None


def _await(op: channels.Await, state: _State) -> None:
    if (position := _next_full(op.channel, state)) is None:
        raise Deadlock(op, "waits for a slot that is filled later, if at all")
    state.values[op] = ticket = _Ticket(op.channel, position)
    state.replace(ticket, _Slot(0, awaited=True))


def _release(op: channels.Release, state: _State) -> None:
    if type(number := state.of(op.slot)) is int and number < 0:
        return
    ticket, slot = _named(op, op.channel, state)
    if slot.released or not slot.awaited:
        raise Deadlock(op, "releases a slot with no `Await`, or twice")
    state.replace(ticket, _Slot(0, awaited=True, released=True, in_turn=state.holds_turn))
    state.free_released(op.channel)


def _collect(op: relay.Collect, state: _State) -> None:
    if state.posted is None:
        raise Deadlock(op, "waits for a scalar that is posted later, if at all")
    if state.posted.value.type != op.type:
        raise Deadlock(op, f"collects the scalar of {state.posted!r}, which is meant for another")
    state.posted = None


def _turn(op: Op, state: _State) -> None:
    if isinstance(op, turns.StartTurns):
        is_in_order = state.turn is None
    elif isinstance(op, turns.PassTurn):
        is_in_order = state.holds_turn
    else:
        is_in_order = isinstance(state.turn, turns.StartTurns | turns.PassTurn)
    if not is_in_order:
        raise Deadlock(op, f"is out of turn after {state.turn!r}")
    state.turn = op
    for channel, queue in list(state.queues.items()):
        state.queues[channel] = tuple(slot._replace(in_turn=False) for slot in queue)
        state.free_released(channel)


def _round(op: Op, state: _State) -> None:
    if isinstance(op, mailbox.Open) == (state.round is not None):
        raise Deadlock(op, "is out of order: a round is opened, sent and then received")
    if not isinstance(op, mailbox.Send):
        state.round = op if isinstance(op, mailbox.Open) else None


def _check_end(state: _State) -> None:
    if state.round:
        raise Deadlock(state.round, "is followed by no `Receive`")
    if state.turn and not isinstance(state.turn, turns.EndTurns):
        raise Deadlock(state.turn, "is followed by no `EndTurns`")
    for channel, queue in state.queues.items():
        assert isinstance(channel, channels.Channel)
        untouched = _Slot(channel.fills)
        if any(slot != untouched and not slot.awaited for slot in queue):
            raise Deadlock(channel, "has a slot that is filled and never awaited")
        # Only an `Acquire` shows that the other programs' releases have arrived.
        if channel.cluster > 1 and queue != (untouched,) * channel.slots:
            raise Deadlock(channel, "may be released by another program after this one has ended")
