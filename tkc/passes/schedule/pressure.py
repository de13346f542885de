"""Estimate the registers and the shared memory that are in use at each position of a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from tkc.analysis.demands import POINTWISE, is_block
from tkc.ir import ops, transfers
from tkc.ir.core import Op, Param, Region, Value
from tkc.ir.mailbox import SIDES
from tkc.layout.distributed import Threads
from tkc.layout.shared import WORD
from tkc.passes.memory.trim_buffers import least_bytes
from tkc.passes.schedule.graph import Graph
from tkc.passes.schedule.loads import Loads

_FIXED_REGISTERS = 28  # for addresses, counters and temporaries
_SCRATCH_PER_WARP = 2048  # the least with which a large block changes its layout at speed
_FUSING = (*POINTWISE, ops.Const, ops.Load, transfers.View)
_ROW_SHARERS = 4  # the lanes that share a row of a dot's result


class Pressure:
    """An amount for each position."""

    def __init__(self, levels: Iterable[int]) -> None:
        self.levels = list(levels)

    @classmethod
    def of(cls, length: int, ranges: Iterable[tuple[int, int, int]]) -> Pressure:
        """From amounts that each hold from a first position up to a last."""
        changes = [0] * (length + 2)
        for first, last, amount in ranges:
            changes[first] += amount
            changes[last + 1] -= amount
        return cls(accumulate(changes))

    def peak(self, first: int = 0, last: int | None = None) -> int:
        return max(self.levels[first : None if last is None else last + 1], default=0)

    def add(self, first: int, last: int, amount: int) -> None:
        self.levels[first : last + 1] = [level + amount for level in self.levels[first : last + 1]]

    def room_from(self, earliest: int, latest: int, amount: int, limit: int) -> int:
        """The first position from which `amount` more would stay within `limit`, until `latest`."""
        while latest > earliest and self.levels[latest - 1] + amount <= limit:
            latest -= 1
        return latest


def last_use(graph: Graph, value: Value, users: Iterable[Op]) -> int:
    """A use inside a loop lasts until the loop ends, and so does being handed on."""
    home = graph.tasks[value]
    last = home.first
    for user in users:
        if holder := graph.within(user, home.region):
            is_input = holder is user and isinstance(user, ops.AnyLoop) and value in user.init
            last = max(last, graph.tasks[holder].first if is_input else graph.tasks[holder].last)
        elif home.parent:
            last = max(last, graph.tasks[home.parent].last + 1)
    return last


def live_ranges(
    graph: Graph, value: Value, users: Sequence[Op], region: Region, first: int
) -> Iterator[tuple[int, int]]:
    """Where in `region`, from `first` on, `value` is still needed.

    If a branch uses it last, each arm lets go of it in its own time. So an accumulator that is
    updated under a condition takes its registers once.
    """
    if value in region.results:
        yield first, graph.tasks[region.ops[-1]].last if region.ops else first - 1
        return
    holders = {holder for user in users if (holder := graph.within(user, region))}
    if not holders:
        return
    final = max(holders, key=lambda op: graph.tasks[op].first)
    task = graph.tasks[final]
    if isinstance(final, ops.If):
        yield first, task.first
        for arm in (arm for arm in final.regions if arm.ops):
            yield from live_ranges(graph, value, users, arm, graph.tasks[arm.ops[0]].first)
    else:
        is_inside = any(graph.holds(final, user) for user in users)
        is_input = isinstance(final, ops.AnyLoop) and value in final.init and not is_inside
        yield first, (task.first if is_input else task.last) - 1


def share(value: Value, threads: Threads) -> int:
    """The registers of one thread that hold `value`."""
    return max(value.block.numel * value.element.size // (WORD * threads.count), 1)


def is_tiny(load: ops.Load, threads: Threads) -> bool:
    """Whether it can wait in registers at no cost in occupancy."""
    return share(load, threads) <= 2


def held_blocks(graph: Graph) -> set[Value]:
    """The blocks that take registers. Each user works out the others for itself."""
    held: set[Value] = {
        value for value in graph.tasks if isinstance(value, Param) and is_block(value)
    }
    for op in graph.ops:
        if is_block(op) and not (isinstance(op, POINTWISE) and held.isdisjoint(op.operands)):
            held.add(op)
    return held


def register_pressure(graph: Graph, held: set[Value], threads: Threads) -> Pressure:
    """A load that only dots read is taken to be copied, and so to need no registers."""
    sizes: dict[Value, int] = {}
    ranges = [(0, len(graph.ops), _FIXED_REGISTERS)]
    for value in sorted(held, key=lambda value: graph.tasks[value].first):
        sizes[value] = _size(value, sizes, threads)
        if value in graph.tensor_sums:
            continue
        users = graph.users[value]
        first = graph.tasks[value].first
        if isinstance(value, ops.Load):
            users = [op for op in users if not isinstance(op, transfers.WriteShared)]
            if users and len(users) < len(graph.users[value]):  # it is read back when it is needed
                first = min(graph.tasks[op].first for op in users) - 1
        elif isinstance(value, ops.Reshape) and _only_renames(graph, value, sizes):
            first = last_use(graph, value.x, graph.users[value.x])
        lives = live_ranges(graph, value, users, graph.tasks[value].region, first)
        ranges += ((start, end, sizes[value]) for start, end in lives if start <= end)
    return _fused(graph, Pressure.of(len(graph.ops), ranges))


def _only_renames(graph: Graph, op: ops.Reshape, sizes: dict[Value, int]) -> bool:
    """Whether it can stay in its operand's registers, for as long as that is alive."""
    is_beside = op.x in sizes and graph.tasks[op.x].region is graph.tasks[op].region
    return is_beside and not isinstance(op.x, ops.Load) and sizes[op.x] == sizes[op]


def _fused(graph: Graph, pressure: Pressure) -> Pressure:
    """A run of pointwise ops is done an element at a time, so only its two ends count."""
    levels, start = pressure.levels, 0
    for position, op in enumerate(graph.ops):
        if not isinstance(op, _FUSING):
            if start < position:
                ends = max(levels[max(start - 1, 0)], levels[position - 1])
                levels[start:position] = [ends] * (position - start)
            start = position + 1
    return pressure


def _size(value: Value, sizes: dict[Value, int], threads: Threads) -> int:
    whole = share(value, threads)
    if isinstance(value, ops.Broadcast):
        columns = value.x.shape[-1] * value.element.size // (WORD * _ROW_SHARERS)
        return min(whole, max(sizes.get(value.x, 0), columns, 2))
    if isinstance(value, ops.Elementwise):  # on broadcast values, it is done once for them all
        operands = [x for x in value.operands if is_block(x) and not isinstance(x, ops.Splat)]
        if all(sizes.get(x, whole) < share(x, threads) for x in operands):
            return min(whole, sum(sizes.get(x, 0) for x in operands))
    return 0 if value.element.is_bool else whole


def tensor_columns(graph: Graph) -> int:
    """Of tensor memory. The dots of one loop are taken to need theirs all at once."""
    by_loop = Counter[Op | None]()
    for dot in graph.tensor_sums:
        if isinstance(dot, ops.Dot):
            blocks = [x.block for x in (dot, dot.a) if is_block(x)]
            own = blocks[1:] if isinstance(dot.acc, ops.Dot) else blocks
            by_loop[graph.tasks[dot].loop] += sum(map(dot.atom.tensor_columns, own))
    return max(by_loop.values(), default=0)


def _received(graph: Graph, op: ops.Exchange) -> tuple[int, int, int]:
    from tkc.passes.select.exchanges import is_set_aside, received_bytes

    task = graph.tasks[op]
    if is_set_aside(op):
        return 0, len(graph.ops), received_bytes(op) * (SIDES if task.loop else 1)
    return task.first, task.first, received_bytes(op)


def shared_pressure(graph: Graph, loads: Loads, threads: Threads) -> Pressure:
    """All but the buffers that copies could fill."""
    filled = {copy.buffer for group in loads.groups for copy in group.copies}
    scratch, ranges = _SCRATCH_PER_WARP * threads.num_warps, []
    for position, op in enumerate(graph.ops):
        if isinstance(op, transfers.Alloc) and op not in filled:
            users = (user for view in graph.users[op] for user in graph.users[view])
            ranges.append((position, last_use(graph, op, users), least_bytes(op.shared_layout)))
        elif isinstance(op, ops.Exchange):
            ranges.append(_received(graph, op))
        elif isinstance(op, ops.Store | transfers.StoreAsync) and loads.has_dots:
            needed = min(op.value.block.numel * op.value.element.size, scratch)
            first = last = position
            if isinstance(op, transfers.StoreAsync):  # its scratch is in use until it is awaited
                first, last = graph.tasks[graph.outermost(op)].first, len(graph.ops)
            ranges.append((first, last, needed))
    return Pressure.of(len(graph.ops), ranges)
