"""Place the barriers and proxy fences that order a program's accesses, shared and global.

Runs after allocation: two unrelated buffers that were given the same bytes conflict too.

We walk the kernel holding the accesses that no barrier has followed, and those that no fence has.
`hazards` says what a new access needs after each:

    write %a      unmet: write [0, 4096)
    fence         <- the matrix unit reads by the other proxy
    barrier       <- and takes what other threads wrote
    dot %a
    wait          unmet: read [0, 4096)
    barrier       <- %b reuses the bytes of %a
    write %b      unmet: write [0, 2048)

A barrier joins only the warps that share those bytes. A fence may lie on either side of it.

A loop body is walked until what it leaves stops growing, since the end of one iteration meets the
start of the next. What came before the loop needs at most one barrier and fence, ahead of the loop.
Without those it is still held afterwards, since the loop may run zero times.

Not handled here: the barriers between the slots of one channel, for which it has its own protocol.
"""

from __future__ import annotations

from typing import NamedTuple

from tkc.ir import channels, ops, transfers
from tkc.ir.core import Kernel, Op, Region, Sync, Value
from tkc.ir.rewrite import Replacement, Rewriter, rewrite
from tkc.passes.memory import hazards
from tkc.passes.memory.hazards import ALL_WARPS, Event, GlobalAccess, Hazards, Space, Step

_STRUCTURE = (ops.If, ops.For, ops.Loop, channels.Roles, transfers.ProxyFence)


def place_barriers(kernel: Kernel) -> Kernel:
    walk = _Walk(kernel)
    walk.region(kernel.body, _Held())

    def insert(b: Rewriter, op: Op) -> Replacement | None:
        order = walk.before.get(op, _NO_ORDER)
        for space in sorted(order.fences):
            b.emit(transfers.ProxyFence(space))
        if order.warps:
            warps = None if order.warps == ALL_WARPS else order.warps
            b.emit(ops.Barrier(placed=True, warps=warps))
        return () if op in walk.needless else None

    return rewrite(kernel, insert) if walk.before or walk.needless else kernel


class _Order(NamedTuple):
    """Fences, and then a barrier among each so many `warps`."""

    warps: int = 0
    fences: frozenset[Space] = frozenset()

    def both(self, other: _Order) -> _Order:
        return _Order(max(self.warps, other.warps), self.fences | other.fences)

    def common(self, other: _Order) -> _Order:
        return _Order(min(self.warps, other.warps), self.fences & other.fences)


_NO_ORDER, _BARRIER = _Order(), _Order(ALL_WARPS)


class _Held(NamedTuple):
    unmet: frozenset[tuple[Event, int]] = frozenset()  # each with the warps that have met since
    unfenced: frozenset[Event] = frozenset()

    def both(self, other: _Held) -> _Held:
        return _Held(self.unmet | other.unmet, self.unfenced | other.unfenced)

    def after(self, order: _Order) -> _Held:
        unmet, unfenced = self
        if order.warps == ALL_WARPS:
            unmet = frozenset()
        elif order.warps:
            unmet = frozenset((event, max(met, order.warps)) for event, met in unmet)
        if order.fences:
            unfenced = frozenset(x for x in unfenced if hazards.space(x) not in order.fences)
        return _Held(unmet, unfenced)


class _Ends(NamedTuple):
    """What a loop's own barriers and fences leave exposed."""

    first: list[tuple[Step, _Order]]  # each with what lies before it, on every path from the top
    last: _Held


class _Walk:
    def __init__(self, kernel: Kernel) -> None:
        self.hazards = Hazards(kernel)
        self.before: dict[Op, _Order] = {}
        self.needless: set[Op] = set()  # barriers of the schedule's that follow another
        self._is_alone = False  # whether one thread runs the current code
        self._active_in: dict[Region, list[Op]] = {}
        self._ends_of: dict[Op, _Ends] = {}
        self._values_of: dict[Op | None, set[Value]] = {None: set()}

    def region(self, region: Region, held: _Held) -> _Held:
        """Decides afresh what goes before each op, so that no walk's needs outlast it."""
        active = self._active(region)
        moved_up: dict[Op, _Order] = {}
        entering = [held]  # for each op so far
        while (index := len(entering) - 1) < len(active):
            op, held = active[index], entering[index]
            order = self._order_before(op, held.after(moved_up.get(op, _NO_ORDER)))
            if (earlier := self._stall_for_fence(active, index, order)) is not None:
                stall = active[earlier]
                moved_up[stall] = order.both(moved_up.get(stall, _NO_ORDER))
                del entering[earlier + 1 :]
                continue
            order = order.both(moved_up.get(op, _NO_ORDER))
            self.before.pop(op, None)
            if order != _NO_ORDER:
                self.before[op] = order
            self.needless.discard(op)
            if _is_placed(op) and not held.unmet and any(map(self._meets, active[:index])):
                self.needless.add(op)
            entering.append(self._through(op, held.after(order)))
        return entering[-1]

    def _active(self, region: Region) -> list[Op]:
        """The ops that the walk has to look at."""
        if region not in self._active_in:
            self._active_in[region] = [
                op
                for op in region.ops
                if isinstance(op, _STRUCTURE) or (op.effects() and self.hazards.steps(op))
            ]
        return self._active_in[region]

    def _meets(self, op: Op) -> bool:
        """Whether all warps meet at `op`, or just before."""
        has_sync = op not in self.needless and Sync() in self.hazards.steps(op)
        return has_sync or self.before.get(op, _NO_ORDER).warps == ALL_WARPS

    def _stall_for_fence(self, active: list[Op], index: int, order: _Order) -> int | None:
        """A fence stalls its warp, so it goes before the last barrier or full wait, if it can."""
        if order.warps or order.fences != {"shared"} or active[index].region_fields:
            return None
        steps = [step for step, _ in self._exposed_in(active[index])]
        for earlier in reversed(range(index)):
            op = active[earlier]
            made = self._through(op, _Held()).unfenced if not op.region_fields else None
            if made is None or any(self.hazards.needs_fence(x, y) for x in made for y in steps):
                return None
            if self._meets(op) or (isinstance(op, channels.WaitDots) and not op.pending):
                is_new = not order.fences <= self.before.get(op, _NO_ORDER).fences
                return earlier if is_new else None
        return None

    def _order_before(self, op: Op, held: _Held) -> _Order:
        """What `op` needs after `held`. An op orders its own accesses."""
        warps, fences = 0, set[Space]()
        for step, passed in self._exposed_in(op):
            if not (step.by_channel or self._is_alone or passed.warps == ALL_WARPS):
                for old, met in held.unmet:
                    changed = self._values_of[old.since if type(old) is GlobalAccess else None]
                    needed = self.hazards.warps_to_meet(old, step.event, changed)
                    if needed > max(met, passed.warps):
                        warps = max(warps, needed)
            if not hazards.is_by_threads(step.event):
                spaces = (x for x in held.unfenced if self.hazards.needs_fence(x, step))
                fences.update({*map(hazards.space, spaces)} - passed.fences)
        return _Order(warps, frozenset(fences))

    def _exposed_in(self, op: Op) -> list[tuple[Step, _Order]]:
        if isinstance(op, ops.AnyLoop):
            return self._ends(op).first
        exposed: list[tuple[Step, _Order]] = []
        self._expose_steps(op, _NO_ORDER, exposed)
        return exposed

    def _through(self, op: Op, held: _Held) -> _Held:
        match op:
            case ops.If(_, then, otherwise):
                return self.region(then, held).both(self.region(otherwise, held))
            case ops.For() | ops.Loop():
                return held.both(self._ends(op).last)
            case channels.Roles(producer, consumer, single=single):
                held = held.after(_Order(ALL_WARPS, frozenset({"shared"})))  # as it starts them
                self._is_alone = single
                self.region(producer, held)
                self._is_alone = False
                return self.region(consumer, held)
            case transfers.ProxyFence(space):
                return held.after(_Order(0, frozenset({space})))
        for step in self.hazards.steps(op):
            if isinstance(step, Sync):
                held = held.after(_BARRIER)
            elif step.is_kept:
                held = held.both(self._holding(step))
        return held

    def _holding(self, step: Step) -> _Held:
        event = step.event
        has_engine = hazards.space(event) in self.hazards.engine_spaces
        return _Held(
            frozenset(() if step.by_channel else [(event, 0)]),
            frozenset([event] if has_engine and hazards.is_by_threads(event) else ()),
        )

    def _ends(self, loop: ops.AnyLoop) -> _Ends:
        """Place the loop's own barriers and fences, once."""
        if loop not in self._ends_of:
            self._values_of[loop] = {x for r in loop.body.nested() for x in (*r.params, *r.ops)}
            top = _Held()
            while (wider := top.both(last := _aged(self.region(loop.body, top), loop))) != top:
                top = wider
            first: list[tuple[Step, _Order]] = []
            self._expose(loop.body, _NO_ORDER, first)
            self._ends_of[loop] = _Ends(first, last)
        return self._ends_of[loop]

    def _expose(self, region: Region, passed: _Order, exposed: list[tuple[Step, _Order]]) -> _Order:
        """Add the checked steps of `region`, and give what lies on every path through it."""
        for op in self._active(region):
            passed = passed.both(self.before.get(op, _NO_ORDER))
            match op:
                case ops.If(_, then, otherwise):
                    ends = [self._expose(arm, passed, exposed) for arm in (then, otherwise)]
                    passed = ends[0].common(ends[1])
                case ops.For() | ops.Loop():
                    exposed += ((x, passed.both(own)) for x, own in self._ends(op).first)
                case transfers.ProxyFence(space):
                    passed = passed.both(_Order(0, frozenset({space})))
                case _:
                    passed = self._expose_steps(op, passed, exposed)
        return passed

    def _expose_steps(self, op: Op, passed: _Order, exposed: list[tuple[Step, _Order]]) -> _Order:
        for step in self.hazards.steps(op):
            if isinstance(step, Sync):
                passed = passed.both(_BARRIER)
            elif step.is_checked:
                exposed.append((step, passed))
        return passed


def _is_placed(op: Op) -> bool:
    return isinstance(op, ops.Barrier) and op.placed


def _aged(held: _Held, loop: ops.AnyLoop) -> _Held:
    unmet = ((x._replace(since=loop) if type(x) is GlobalAccess else x, n) for x, n in held.unmet)
    return held._replace(unmet=frozenset(unmet))
