"""Put each region's tasks in order, with the steps of the channels among them.

The order is the source's, but for these. What the schedule moves is placed there, with the
arithmetic that it needs. A slot is awaited just before its first reader. It is released when its
last reader is known to have finished, which for an asynchronous dot is where a result is next
needed. If none is needed in that iteration, the slot is *held* until the next has issued a dot:

    for ...:                                for ...:
        take a, b                               take k;  s = dot(q, k);  give the previous v
        acc = dot(a, b, acc)                    give k;  p = softmax(s)
        give the previous a, b                  take v;  acc = dot(p, v, acc)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

from tkc.analysis.dependence import has_widened
from tkc.ir import ops
from tkc.ir.channels import buffers, is_async_dot
from tkc.ir.core import Op, Region, define
from tkc.ir.rewrite import inputs
from tkc.passes.schedule.loads import writes_to
from tkc.passes.schedule.plan import Channel, Schedule, Skew
from tkc.support.records import record


@record
class Fill:
    channels: tuple[Channel, ...]  # several only if their copies are committed as one group


@record
class Take:
    channels: tuple[Channel, ...]


@record
class Give:
    channels: tuple[Channel, ...]
    is_previous: bool = False  # the slots are those of the previous iteration


PartName = Literal["issue", "compute", "narrow", "lag"]


@define
class Part(ops.Ordering):
    """The steps that follow belong to this part of a skewed loop. `rotate` takes these out."""

    name: PartName


Step = Op | Fill | Take | Give


def home(channel: Channel) -> Region:
    """Where its slots are taken. If filled ahead, they are taken even if an `if` skips the load."""
    loop = channel.group.loop
    return loop.body if loop and channel.filler == "ahead" else channel.group.region


def order(schedule: Schedule) -> dict[Region, list[Step]]:
    """The steps of the regions that the schedule changes."""
    tasks = schedule.loads.graph.tasks
    regions = {tasks[op].region for op in schedule.starts}
    regions.update(region for x in schedule.channels for region in (x.group.region, home(x)))
    steps = {region: _Order(schedule, region).steps for region in regions}
    for skew in schedule.skews:
        body = skew.loop.body
        steps[body] = list(_in_parts(schedule, skew, steps.get(body, body.ops)))
    return steps


def _in_parts(schedule: Schedule, skew: Skew, steps: Sequence[Step]) -> Iterator[Step]:
    """A slot is taken for its first reader, and given back after its last."""
    first, *others = (x for x in steps if isinstance(x, ops.Dot) and x not in skew.late)
    *_, last = first, *takewhile(schedule.starts.__contains__, others)
    last_issued = steps.index(last)
    current = None
    for index, step in enumerate(steps):
        if isinstance(step, Op):
            is_late = step in skew.late
        else:
            lagging = skew.parts_reading(step.channels[0].group, schedule.loads)
            is_late = any(lagging) if isinstance(step, Give) else all(lagging)
        name: PartName
        if is_late:
            name = "lag"
        elif isinstance(step, Op) and step in skew.narrowing:
            name = "narrow"
        else:
            name = "issue" if index <= last_issued else "compute"
        if name != current:
            yield Part(current := name)
        yield step


class _Order:
    def __init__(self, schedule: Schedule, region: Region) -> None:
        self.graph, self.region = schedule.loads.graph, region
        self.own = [channel for channel in schedule.channels if home(channel) is region]
        self.ring = tuple(x for x in self.own if x.filler == "ahead" and not x.has_barriers)
        self.steps: list[Step] = [Take(self.ring)] if self.ring else []
        self.unplaced = set(region.ops)

        # A copied load waits until it is needed. So does its buffer, which needs no write.
        self.load_of: dict[Op, Op] = {}
        self.lazy: list[Op] = []
        for channel in schedule.channels:
            for copy in channel.group.copies if channel.group.region is region else ():
                self.lazy.append(copy.load)
                if copy.buffer:
                    self.load_of[copy.buffer] = copy.load
                    (write,) = (x for x in self.graph.users[copy.load] if writes_to(x, copy.buffer))
                    self.unplaced -= {copy.buffer, write, write.operands[0]}
        self.takers = defaultdict[Op | None, list[Channel]](list)
        for channel in self.own:
            for copy in channel.group.copies if channel not in self.ring else ():
                self.takers[self.graph.within(copy.load, region)].append(channel)
        self.taken: set[Channel] = set()

        self._place_all(schedule)
        for channel in self.own:
            if channel.has_barriers:
                self._give_and_refill(channel)
        if self.ring:
            self._refill_ring()

    def _place_all(self, schedule: Schedule) -> None:
        graph, early = self.graph, defaultdict[int, list[Op | Channel]](list)
        for channel in self.own:
            if channel.filler == "here" or channel.start < channel.group.written:
                early[channel.start].append(channel)
        for moved, start in schedule.starts.items():
            early[start].append(moved)
        for op in self.region.ops:
            task = graph.tasks[op]
            for each in early.get(task.first, ()):
                if isinstance(each, Channel):
                    self._fill(each)
                else:
                    self._place(each)
            if any(x in graph.orderings for x in graph.ops[task.first : task.last + 1]):
                for load in self.lazy:  # what it writes may be what they read
                    if graph.tasks[load].first < task.first:
                        self._place(load)
            is_put_off = isinstance(op, ops.Dot) and schedule.starts.get(op, 0) > task.first
            if op not in self.lazy and not is_put_off:
                self._place(op)
        for load in self.lazy:
            self._place(load)

    def _place(self, op: Op) -> None:
        op = self.load_of.get(op, op)
        if op not in self.unplaced:
            return
        self.unplaced.remove(op)
        for value in inputs(op):
            self._place(value)
        for channel in self.takers.get(op, ()):
            if channel not in self.taken:
                self.taken.add(channel)
                if channel.filler == "producer" and channel.start == channel.group.written:
                    self._fill(channel)
                self.steps.append(Take((channel,)))
        self.steps.append(op)

    def _fill(self, channel: Channel) -> None:
        for copy in channel.group.copies:
            for value in copy.load.operands:
                self._place(value)
        self.steps.append(Fill((channel,)))

    def _give_and_refill(self, channel: Channel) -> None:
        end = self._end_of_reads((channel,))
        loop = channel.group.loop
        can_hold = loop is not None and self.region is loop.body and channel.depth > 1
        refill = 0
        if end is None and can_hold and not self._awaits_its_last_dot():
            refill = self._after_first_dot()
            self.steps.insert(refill, Give((channel,), is_previous=True))
            refill += 1
        else:
            self.steps.insert(len(self.steps) if end is None else end, Give((channel,)))
        if channel.filler == "ahead":
            self.steps.insert(refill, Fill((channel,)))

    def _awaits_its_last_dot(self) -> bool:
        """Whether that reads what threads made in this iteration, and will make in the next."""
        dots = [step for step in self.steps if isinstance(step, ops.Dot) and is_async_dot(step)]
        written = set(self.region.ops) - self.load_of.keys()
        return bool(dots) and (has_widened(dots[-1]) or not written.isdisjoint(buffers(dots[-1])))

    def _refill_ring(self) -> None:
        """The barrier after its wait frees the previous slots, unless a dot still reads them."""
        dots = [step for step in self.steps if isinstance(step, ops.Dot)]
        stays_in_flight = bool(dots) and self._first_result_needed(0) is None
        if stays_in_flight and all(map(is_async_dot, dots)):
            place = self._after_first_dot()
            self.steps[place:place] = Give(self.ring, is_previous=True), Fill(self.ring)
        elif any(map(is_async_dot, dots)):  # the copies are issued while that runs
            self.steps.insert(self._after_first_dot(), Fill(self.ring))
        elif (
            dots and self.ring[0].depth > 2
        ):  # they fill gaps between dots; two slots have no slack
            self.steps.append(Fill(self.ring))
        else:
            self.steps.insert(self.steps.index(Take(self.ring)) + 1, Fill(self.ring))

    def _after_first_dot(self) -> int:
        """Or else before the first inner loop, which could run for long."""
        for index, step in enumerate(self.steps):
            if isinstance(step, ops.For | ops.Loop):
                return index
            if isinstance(step, ops.Dot) and is_async_dot(step):
                return index + 1
        return len(self.steps)

    def _end_of_reads(self, channels: Sequence[Channel]) -> int | None:
        """The place from which nothing reads their slots, unless a dot does until the very end."""
        readers: set[Op | None] = set()
        for channel in channels:
            for copy in channel.group.copies:
                readers.add(self.graph.within(copy.load, self.region))
                views = self.graph.users[copy.buffer] if copy.buffer else ()
                dots = (dot for view in views for dot in self.graph.users[view])
                readers.update(self.graph.within(dot, self.region) for dot in dots)
        places = [
            n for n, step in enumerate(self.steps) if isinstance(step, Op) and step in readers
        ]
        running = [
            n for n in places if isinstance(step := self.steps[n], Op) and is_async_dot(step)
        ]
        end = self._first_result_needed(running[-1]) if running else 0
        return None if end is None else max(end, places[-1] + 1)

    def _first_result_needed(self, start: int) -> int | None:
        """The first step that must wait for an asynchronous dot that is issued from `start` on."""
        running: set[Op] = set()
        for index, step in enumerate(self.steps[start:], start):
            if not isinstance(step, Op):
                continue
            used = step.operands[:2] if is_async_dot(step) else inputs(step)
            match step:  # a branch that may hand a result on waits for it in the other arm alone
                case ops.If(_, then, otherwise):
                    used = [x for x in used if x not in (*then.results, *otherwise.results)]
                case ops.Result(ops.If() as branch, part):
                    if any(arm.results[part] in running for arm in branch.regions):
                        running.add(step)
            if running and (isinstance(step, ops.For | ops.Loop) or not running.isdisjoint(used)):
                return index
            if is_async_dot(step):
                running.add(step)
        return None
