"""What can be done about each load: how it could be copied, how early, and by whom.

These are facts of the kernel, which every schedule must respect. Each refusal gives its reason.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from tkc.analysis.alias import sweeps
from tkc.analysis.demands import POINTWISE
from tkc.analysis.dependence import fills_zeros, packed_loads
from tkc.analysis.vectorization import width
from tkc.analysis.windows import pieces
from tkc.ir import ops, transfers
from tkc.ir.atoms import ThreadFma
from tkc.ir.core import Op, Region
from tkc.ir.remarks import Decision, Remark
from tkc.ir.target import Target
from tkc.layout import shared
from tkc.layout.shared import SharedLayout
from tkc.passes.memory.trim_buffers import least_bytes
from tkc.passes.schedule.following import Route, acts, route_to
from tkc.passes.schedule.graph import Edge, Graph
from tkc.passes.schedule.widening import WideningLoad, widening_of
from tkc.support.records import record

_CHEAP = (*POINTWISE, ops.Const, ops.ProgramId, ops.NumPrograms, transfers.View)


@record(eq=False)
class Copy:
    """An asynchronous copy that can stand in for `load`."""

    load: ops.Load
    shared_layout: SharedLayout
    vector_width: int | None  # of each thread's copies; `None` if the copy engine makes it
    buffer: transfers.Alloc | None = None  # where dots read the load, if the copy can fill that
    is_ragged: bool = False  # whether its mask may end within a thread's copy
    staging: SharedLayout | None = None  # in which the engine brings what is to be widened

    @property
    def bytes(self) -> int:
        return least_bytes(self.shared_layout)

    @property
    def pieces(self) -> int:
        return len(pieces(self.load))

    @property
    def widens(self) -> bool:
        """Whether it is no copy after all, but passes through a producer's registers."""
        return isinstance(self.load, WideningLoad)

    @property
    def slabs(self) -> int:
        axis, size = self.shared_layout.major_axis, self.load.element.size
        return sum(-(-part.shape[axis] * size // shared.LINE) for part, _ in pieces(self.load))


@record(eq=False)
class Group:
    """Copies that start together and share their slots. The numbers are positions in `region`."""

    copies: tuple[Copy, ...]
    region: Region
    loop: ops.AnyLoop | None
    ready: int  # the earliest at which they can start
    written: int  # where the source has the first
    needed: int
    done: int  # the last that reads a slot
    can_lead: bool  # whether they can be made in an earlier iteration
    can_produce: bool  # or by warps of their own
    relayed: frozenset[Op]  # the scalars that those would have to be sent
    needs_threads: bool  # whether that takes more than one thread

    @property
    def by_engine(self) -> bool:
        return self.copies[0].vector_width is None

    @property
    def bytes(self) -> int:
        return sum(copy.bytes for copy in self.copies)

    @property
    def widens(self) -> bool:
        return self.copies[0].widens

    @property
    def is_operand(self) -> bool:
        """Whether dots read it in place, so that it takes shared memory in any case."""
        return any(copy.buffer for copy in self.copies)


class Loads:
    def __init__(self, graph: Graph, target: Target, num_warps: int) -> None:
        self.graph, self.target = graph, target
        self.vector_each = target.threads(num_warps).count * target.vector_bytes
        self.all = [op for op in graph.ops if isinstance(op, ops.Load)]
        self.has_dots = any(isinstance(op, ops.Dot) and op.atom != ThreadFma() for op in graph.ops)
        self.packed = packed_loads(graph.ops)
        self.remarks: list[Remark] = []
        self.earliest = _earliest(graph)
        self.leading = {load for load in self.all if self._can_lead(load)}

        if self.has_dots:  # few programs are resident, so little else hides a latency
            wanted = [load for load in self.all if self._is_worth_copying(load)]
        else:
            wanted = [load for load in self.all if self._is_worth_streaming(load)]
        copies = [copy for load in wanted if (copy := self._copy(load))]
        self.indices = set[Op]().union(*(graph.addressing(copy.load) for copy in copies))
        self.groups = list(self._groups([x for x in copies if x.load not in self.indices]))
        self.widenings = list(self._widenings())  # that are left to the computing warps

    def is_large(self, load: ops.Load) -> bool:
        return load.block.numel * load.element.size >= self.vector_each

    def _is_worth_copying(self, load: ops.Load) -> bool:
        """A small block is copied only to hold it ahead, in a loop, without taking registers."""
        is_repeated = bool(load.shape) and self.graph.tasks[load].loop is not None
        return bool(self._writes(load)) or is_repeated or self.is_large(load)

    def _is_worth_streaming(self, load: ops.Load) -> bool:
        """With no dot. Prefetching would push out of the cache what a second loop counts on."""
        graph = self.graph
        if (loop := graph.tasks[load].loop) is None:
            return False
        if not self.is_large(load):
            self._refuse(load, "lead", f"a copy of under {self.vector_each} bytes would not pay")
            return False
        numbers = {op for op in graph.ops if isinstance(op, ops.ProgramId)}
        if numbers and numbers.isdisjoint(graph.addressing(load)):
            self._refuse(load, "lead", "every program reads the same, which is then in the cache")
            return False
        for other in self.all:
            is_elsewhere = graph.tasks[other].loop not in (None, loop)
            if is_elsewhere and graph.points_to[other.pointer] == graph.points_to[load.pointer]:
                rule = "copies would crowd the cache, which a second loop over the data counts on"
                self._refuse(load, "lead", rule, other)
                return False
        return True

    def _widenings(self) -> Iterator[WideningLoad]:
        """Those that a producer could make, by whole vectors."""
        produced = (x.load for group in self.groups if group.can_produce for x in group.copies)
        for load in filter(fills_zeros, produced):
            if not isinstance(load, WideningLoad) and (widening := widening_of(self.graph, load)):
                vector = width(load, self.graph.known, self.target).contiguous * load.element.size
                if vector == self.target.vector_bytes:
                    yield widening

    def ready(self, load: ops.Load) -> int:
        """The earliest position in its region at which `load` can be made."""
        graph, region = self.graph, self.graph.tasks[load].region
        if load.races:
            return graph.tasks[load].first
        found = [self.earliest[load]]
        for edge in graph.memory_edges(load):
            if not edge.distance and (earlier := graph.within(edge.source, region)):
                found.append(graph.tasks[earlier].last + 1)
        return max(found)

    def readers(self, load: ops.Load, buffer: Op | None, region: Region) -> list[Op]:
        """The ops of `region` that use `load`, or `buffer` in its place, in order."""
        users = self.graph.users
        views = users[buffer] if buffer else ()
        using = (*users[load], *(op for view in views for op in users[view]))
        found = {self.graph.within(op, region) for op in using if not writes_to(op, buffer)}
        # A region's results are used at its end.
        inside = {op or region.ops[-1] for op in found} or {self.graph.within(load, region) or load}
        return sorted(inside, key=lambda op: self.graph.tasks[op].first)

    def _refuse(self, load: ops.Load, what: Decision, rule: str, blocker: Op | None = None) -> None:
        self.remarks.append(Remark(load.span, rule, blocker.span if blocker else None, what))

    def _copy(self, load: ops.Load) -> Copy | None:
        if load.races or load.element.is_bool:
            self._refuse(load, "lead", "it is volatile" if load.races else "no copy takes `bool`s")
            return None
        if isinstance(load, WideningLoad):
            return self._widening(load)
        if (copy := self._by_engine(load) or self._by_threads(load)) is None:
            return None
        if not fills_zeros(load):
            self._refuse(load, "space", "a copy can only fill with zeros, and it has an `other`")
            return copy
        buffers = (transfers.allocation(write.view) for write in self._writes(load))
        fitting = (each for each in buffers if each.shared_layout == copy.shared_layout)
        return replace(copy, buffer=next(fitting, None))

    def _widening(self, load: WideningLoad) -> Copy:
        buffer, task = transfers.allocation(self._writes(load)[0].view), self.graph.tasks[load]
        vector_width = self.target.vector_bytes // load.accessed.element.size
        is_regular = load in self.leading and task.parent is task.loop
        if task.loop and (route := self._route(load)):  # a producer cannot get ahead of a relay
            is_regular &= not any(self.graph.holds(task.loop, op) for op in route.relayed)
        staged = self._by_engine(load.narrow()) if is_regular else None
        staging = staged.shared_layout if staged else None
        return Copy(load, buffer.shared_layout, vector_width, buffer, staging=staging)

    def _writes(self, load: Op) -> list[transfers.WriteShared]:
        return [op for op in self.graph.users[load] if isinstance(op, transfers.WriteShared)]

    def _by_engine(self, load: ops.Load) -> Copy | None:
        if not (self.target.copy_engine and self.has_dots):
            return None
        found = self.target.copy_engine.shared_layout(load, self.graph.known)
        if isinstance(found, Remark):
            self.remarks.append(found.on("engine"))
            return None
        return Copy(load, found, vector_width=None)

    def _by_threads(self, load: ops.Load) -> Copy | None:
        if self.target.min_copy_bytes is None:
            self._refuse(load, "lead", f"{self.target.name} has no asynchronous copies")
            return None
        known, size = self.graph.known, load.element.size
        wide = width(load, known, self.target)
        vector_width, least = wide.masked_alike, self.target.vector_bytes
        if self.has_dots:  # its other loads will not hide those that are left to registers
            vector_width = min(wide.contiguous, known.of(load.mask).axes[wide.axis].falling)
            least = self.target.min_copy_bytes
        if vector_width * size < least:
            self._refuse(load, "lead", f"a copy takes at least {least} aligned bytes, masked alike")
            return None
        # Whole vectors bypass the first cache in any case.
        is_whole = self.has_dots and vector_width * size == self.target.vector_bytes
        keeps_cache = not load.cache or (load.cache == ".cg" and is_whole)
        if load.eviction or not keeps_cache:
            if not self._writes(load):
                self._refuse(load, "lead", "a copy would lose its cache hint")
                return None
            rule = "its dot gains more from the threads' copy than from the hint that it drops"
            self._refuse(load, "engine", rule)
        shared_layout = shared.slabs(load.shape, size, wide.axis)
        return Copy(load, shared_layout, vector_width, is_ragged=vector_width > wide.masked_alike)

    def _can_lead(self, load: ops.Load) -> bool:
        graph = self.graph
        if (loop := graph.tasks[load].loop) is None:
            return False
        if load.races:
            self._refuse(load, "lead", "it is volatile")
            return False
        for op in sorted({load, *graph.addressing(load, loop)}, key=lambda x: graph.tasks[x].first):
            if isinstance(op, ops.Load):
                for edge in graph.memory_edges(op):
                    if graph.holds(loop, edge.source) and not self._is_swept(edge, loop):
                        rule = "it may not pass what an earlier iteration writes or waits for"
                        self._refuse(load, "lead", rule, edge.source)
                        return False
            elif isinstance(op, ops.Dot | ops.AnyLoop) or acts(op):
                self._refuse(
                    load, "lead", "its place depends on work that cannot be done early", op
                )
                return False
        if isinstance(loop, ops.For) and loop.loads_first:
            self._refuse(load, "lead", "its loop is unrolled, and starts with all its loads")
            return False
        return True

    def _is_swept(self, edge: Edge, loop: ops.AnyLoop) -> bool:
        """Whether it is only from the store that puts each block back where it was loaded."""
        match edge, loop:
            case Edge(ops.Store(written), ops.Load(read), 1), ops.For():
                return written is read and sweeps(read, loop, self.graph.known)
        return False

    def _route(self, load: ops.Load) -> Route | None:
        """How a producer would work out its place, and get what the consumers get."""
        if self.target.producers is None:
            return None
        if isinstance(found := route_to(self.graph, load), Remark):
            self.remarks.append(found)
            return None
        return found

    def _groups(self, copies: list[Copy]) -> Iterator[Group]:
        """Neighbours that can be treated alike go together. A small one joins an earlier group."""
        graph = self.graph
        parts = (ops.Dot, ops.If, ops.For, ops.Loop)
        breaks = [n for n, op in enumerate(graph.ops) if isinstance(op, parts)]
        latest: dict[Hashable, list[Copy]] = {}
        found: list[list[Copy]] = []
        routes = {copy: self._route(copy.load) for copy in copies}
        for copy in copies:
            load, task = copy.load, graph.tasks[copy.load]
            can_produce, is_small = routes[copy] is not None, not self.is_large(load)
            is_operand = bool(copy.buffer) or (load in self.packed and not is_small)
            stands_alone = not (is_operand or is_small)  # so that it can be left out
            stands_alone |= copy.widens  # so that a producer holds one tile at a time
            key = (task.region, copy.vector_width is None, load in self.leading, can_produce)
            members = None if stands_alone else latest.get(key)
            if members:
                first = graph.tasks[members[0].load].first
                is_near = not any(first < n < task.first for n in breaks)
                if self.ready(load) <= first and (is_near or not is_operand):
                    members.append(copy)
                    continue
            found.append([copy])
            if not stands_alone:
                latest[key] = found[-1]
        return (self._group(each, [routes[x] for x in each]) for each in found)

    def _group(self, copies: list[Copy], routes: list[Route | None]) -> Group:
        graph, first = self.graph, copies[0].load
        task = graph.tasks[first]
        readers = [
            graph.tasks[op] for x in copies for op in self.readers(x.load, x.buffer, task.region)
        ]
        addressing = (op for route in routes if route for op in route.repeated)
        return Group(
            tuple(copies),
            task.region,
            task.loop,
            ready=max(self.ready(copy.load) for copy in copies),
            written=task.first,
            needed=min(reader.first for reader in readers),
            done=max(reader.last for reader in readers),
            can_lead=first in self.leading,
            can_produce=all(routes),
            relayed=frozenset(op for route in routes if route for op in route.relayed),
            needs_threads=copies[0].vector_width is not None
            or any(isinstance(op, ops.Load | ops.Slice) and op.shape for op in addressing),
        )


def writes_to(op: Op, buffer: Op | None) -> bool:
    return isinstance(op, transfers.WriteShared) and transfers.allocation(op.view) is buffer


def is_cheap(op: Op) -> bool:
    """Whether `op` is arithmetic on indices, which may move with the access that needs it."""
    return isinstance(op, _CHEAP) and not (op.element.is_float and op.shape and _is_placed(op))


def _is_placed(op: Op) -> bool:
    return not isinstance(op, ops.Splat | transfers.View)


def _earliest(graph: Graph) -> dict[Op, int]:
    """The position in its region from which each op's operands can be had.

    Nothing passes an `assert`, which may be there to keep it from faulting.
    """
    earliest: dict[Op, int] = {}
    for region in graph.kernel.body.nested():
        if not region.ops or region.ops[0] not in graph.tasks:
            continue
        floor = graph.tasks[region.ops[0]].first
        available: dict[Op, int] = {}
        for op in region.ops:
            task = graph.tasks[op]
            earliest[op] = max([floor, *(available.get(x, 0) for x in op.operands)])
            available[op] = earliest[op] if is_cheap(op) else task.last + 1
            if any(isinstance(x, ops.Assert) for x in graph.ops[task.first : task.last + 1]):
                floor = task.last + 1
    return earliest
