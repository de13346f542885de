"""Decide which threads run next.

Threads at the same op run together. After a divergent branch the group with the lowest index runs
first, and stops where it catches up with another, so the two arms of an `if` meet at its end.
That is only for speed: an instruction that needs its warp has a `Gate`, where the early threads
park until the rest come, however the blocks are laid out.

Clusters run one after another, unless one waits for a later one. A thread whose poll (an atomic, a
volatile load, an mbarrier test) saw nothing new sleeps at its next back edge. When all the started
clusters are asleep another starts; when none is left to start and nothing changes, it is a
deadlock.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from tkc.simulator.cluster import Cluster
from tkc.simulator.fault import Fault
from tkc.simulator.instructions.bulk_copies import finish_asynchronous_work
from tkc.simulator.lanes import Lanes
from tkc.simulator.program import Gate, Jump, Op, Step
from tkc.simulator.turns import draw_turn
from tkc.support.errors import KernelFault

if TYPE_CHECKING:
    from numpy.random import Generator

# A finite loop may also poll without news, so give it this many rounds to end.
_IDLE_ROUNDS = 5000
# A spinner that counts its tries in memory always has news. Start another cluster regardless.
_ROUNDS_PER_START = 64

_Groups = dict[int, Lanes]  # by the index of their next op


def run_grid(ops: list[Op], clusters: Iterator[Cluster], random: Generator | None) -> None:
    """With `random`, warps take `turns`."""
    running: list[_Runner] = []
    rounds = idle_rounds = 0
    while True:
        rounds += 1
        if not running or idle_rounds or rounds % _ROUNDS_PER_START == 0:
            if cluster := next(clusters, None):
                running.append(_Runner(ops, cluster, random))
            elif not running:
                return
        progress = [runner.run() for runner in running]
        running = [runner for runner in running if runner.cluster.live]
        idle_rounds = 0 if any(progress) else idle_rounds + 1
        if idle_rounds > _IDLE_ROUNDS:
            raise running[0].deadlock()


def _join(groups: _Groups, index: int, lanes: Lanes) -> None:
    if lanes:
        groups[index] = lanes | groups.get(index)


class _Runner:
    def __init__(self, ops: list[Op], cluster: Cluster, random: Generator | None) -> None:
        self.cluster = cluster
        self._ops = ops
        self._ready: _Groups = {}
        self._parked: _Groups = {}
        self._asleep: _Groups = {0: cluster.live}
        self._lanes = cluster.live  # the group that is running
        self._random = random
        self._turn = draw_turn(random, cluster.live, cluster.live) if random else None
        self._held: _Groups = {}  # until it is their turn
        cluster.progressed = True

    def run(self) -> bool:
        """Run until each thread has exited, parked or gone to sleep. Say if anything changed."""
        self._ready, self._asleep = self._asleep, {}
        try:
            while self._ready or self._unpark() or self._pass_turn():
                index = min(self._ready)
                if lanes := self._in_turn(index, self._ready.pop(index)):
                    self._run_group(index, lanes)
        except Fault as fault:
            raise self._locate(fault) from None
        if self._parked and not self._asleep:
            raise self.deadlock()
        progressed, self.cluster.progressed = self.cluster.progressed, False
        return progressed

    def deadlock(self) -> KernelFault:
        lines = ["deadlock: no thread can go on"]
        for index, lanes in sorted({**self._held, **self._asleep, **self._parked}.items()):
            op = self._ops[index]
            doing = f"waits for {op.awaited}" if isinstance(op, Gate) else "spins"
            who = self.cluster.geometry.describe(int(lanes.threads[0]), self.cluster.id)
            lines.append(f"  {who}, one of {lanes.count}, {doing} at {op.statement}")
        return KernelFault("\n".join(lines))

    def _run_group(self, index: int, lanes: Lanes) -> None:
        ops, cluster, ready = self._ops, self.cluster, self._ready
        ordering, warpgroups, transfers = cluster.ordering, cluster.warpgroups, cluster.transfers
        stop = min(ready, default=len(ops))
        while index < stop:
            op = ops[index]
            index += 1
            ordering.statement = op.statement
            if isinstance(op, Step):
                self._lanes = active = lanes.where(op.guard(cluster)) if op.guard else lanes
                if active.count:
                    for number in active.warpgroups if warpgroups else ():
                        warpgroups[number].check_untouched(op.slots, op.written)
                    for number in transfers.keys() & active.warps if transfers else ():
                        transfers[number].check_untouched(op.slots, op.written)
                    op.run(cluster, active)
                continue
            if isinstance(op, Gate):
                lanes = self._in_turn(index, self._pass_gate(op, index - 1, lanes))
            else:
                lanes = self._jump(op, index, lanes)
                stop = min(ready, default=len(ops))
            if not lanes:
                return
        if index == len(ops):
            self._exit(lanes)
        else:
            _join(ready, index, lanes)

    def _jump(self, op: Jump, following: int, lanes: Lanes) -> Lanes:
        """Send off the threads that take the jump, and return the others."""
        taken = lanes.where(op.guard(self.cluster)) if op.guard else lanes
        if not taken:
            return lanes
        if op.target.index == len(self._ops):
            self._exit(taken)
        elif op.target.index < following and self.cluster.spinning:
            self.cluster.spinning = False
            _join(self._asleep, op.target.index, taken)
        else:
            _join(self._ready, op.target.index, taken)
        return Lanes(lanes.mask & ~taken.mask)

    def _pass_gate(self, gate: Gate, index: int, lanes: Lanes) -> Lanes:
        """Park the threads that must wait, and return those that may go on."""
        self._lanes = lanes = lanes | self._parked.pop(index, None)
        blocked = gate.blocked(self.cluster, lanes)
        if blocked is None:
            return lanes
        _join(self._parked, index, lanes.where(blocked))
        return lanes.where(~blocked)

    def _unpark(self) -> bool:
        for index in sorted(self._parked):
            gate = self._ops[index]
            assert isinstance(gate, Gate)
            self.cluster.ordering.statement = gate.statement
            _join(self._ready, index + 1, self._pass_gate(gate, index, self._parked.pop(index)))
        return bool(self._ready)

    def _in_turn(self, index: int, lanes: Lanes) -> Lanes:
        """Hold back the warps whose turn it is not, unless they are within an instruction."""
        if self._turn is None or index == len(self._ops):
            return lanes
        if index and self._ops[index].statement is self._ops[index - 1].statement:
            return lanes
        _join(self._held, index, lanes.where(~self._turn))
        return lanes.where(self._turn)

    def _pass_turn(self) -> bool:
        """Let other warps run, unless those that have the turn may yet wake."""
        may_wake = self._asleep and self.cluster.progressed
        if self._random is None or not self._held or may_wake:
            return False
        self._ready, self._held = self._held, {}
        self._turn = draw_turn(self._random, self.cluster.live, reduce(or_, self._ready.values()))
        return True

    def _exit(self, lanes: Lanes) -> None:
        cluster, self._lanes = self.cluster, lanes
        cluster.live = cluster.live.where(~lanes.mask)
        cluster.progressed = True
        if cluster.live:
            cluster.barriers.notice_exit(cluster.live.mask)
        else:
            cluster.global_space.log.settle(wide=True)
            cluster.predecessors.check_exit()
            finish_asynchronous_work(cluster)

    def _locate(self, fault: Fault) -> KernelFault:
        cluster = self.cluster
        thread = int(self._lanes.threads[0]) if fault.thread is None else fault.thread
        who = cluster.geometry.describe(thread, cluster.id)
        return KernelFault(f"{fault}\n  at {fault.statement or cluster.statement}\n  in {who}")
