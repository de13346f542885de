"""Run all the programs of a launch.

Programs start in order, `x` fastest, and each runs until it ends or waits for another. Those that
wait then take turns. Unlike a GPU, the interpreter has room for the whole grid at once. But the
programs of a cluster take turns among themselves first, so that few are alive together.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, product

import numpy as np

from tkc.host_memory import HostMemory, Span
from tkc.interpreter.faults import Fault
from tkc.interpreter.mail import Mail
from tkc.interpreter.memory import GlobalMemory
from tkc.interpreter.numerics import Array
from tkc.interpreter.program import Grid, Launch, Pause, Program
from tkc.ir.channels import exchanging_programs
from tkc.ir.core import Kernel
from tkc.ir.numbers import Immediate

# A program that counts its attempts is never provably stuck, so patience has to run out.
_IDLE_TURN_LIMIT = 50_000


def run_kernel(
    kernel: Kernel,
    arguments: Sequence[Immediate | Array],
    grid: Sequence[int] = (1,),
    *,
    spans: Iterable[Span] = (),
    sm: int = 80,
) -> None:
    """Run `kernel` on a value for each of its arguments. Raise `KernelFault` if it goes wrong.

    A pointer is a NumPy array, which is changed in place, or an address within `spans`.
    """
    reachable, numbers = list(spans), []
    for argument, given in zip(kernel.arguments, arguments, strict=True):
        if isinstance(given, np.ndarray):
            low, high = np.lib.array_utils.byte_bounds(given)
            reachable.append(Span(argument.name, low, high - low, given.flags.writeable))
            given = given.ctypes.data
        numbers.append(given)

    x, y, z = (*grid, 1, 1)[:3]
    launch = Launch(kernel, numbers, (x, y, z), GlobalMemory(HostMemory(reachable)), sm)
    run_programs((Program(launch, pid) for pid in program_ids(launch.grid)), launch)


def run_programs(programs: Iterator[Program], launch: Launch) -> None:
    size, waiting = exchanging_programs(launch.kernel), list[Program]()
    with np.errstate(all="ignore"):  # overflow and division by zero are not faults
        while cluster := list(islice(programs, size)):
            waiting += _run_together(cluster, launch.mail)
        # However they started, programs mostly wait for lower ids. A chain then ends in one round.
        _finish(sorted(waiting, key=lambda each: each.pid[::-1]), launch.memory)


def _run_together(cluster: Collection[Program], mail: Mail) -> Collection[Program]:
    """Give turns while the programs exchange values, and return those that have not ended."""
    while True:
        before = mail.posted
        cluster = _take_turns(cluster)
        if mail.posted == before:
            return cluster


def program_ids(grid: Grid) -> Iterator[Grid]:
    return ((x, y, z) for z, y, x in product(*map(range, reversed(grid))))


def _take_turns(programs: Iterable[Program]) -> dict[Program, Pause]:
    """Give each program one turn, and return those that have not ended."""
    return {each: pause for each in programs if (pause := next(each.turns, None))}


def _finish(waiting: Collection[Program], memory: GlobalMemory) -> None:
    idle_turns = 0
    while waiting:
        before = len(waiting), memory.version
        waiting = pauses = _take_turns(waiting)
        if (len(waiting), memory.version) != before:
            idle_turns = 0
            continue
        out_of_patience = idle_turns > _IDLE_TURN_LIMIT
        idle_turns += len(waiting)
        if out_of_patience or all(pause.stuck for pause in pauses.values()):
            count = len(waiting)
            who = "the last program waits" if count == 1 else f"the last {count} programs wait"
            first, pause = next(iter(pauses.items()))
            first.fail(pause.op, Fault(f"deadlock: {who} for a write that none will make"))
