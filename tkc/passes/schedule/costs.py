"""The cost model: how long a multiprocessor takes for each program, under a schedule.

Two things bound that time. Each engine (the warps' issue slots, the matrix units, the path from
memory) has so much to do. And a program on its own takes so long, stalls included, which the
programs that are resident together divide among them. The estimate is a soft maximum of these.

It has only to rank the schedules of one kernel. The constants are the target's.
"""

from __future__ import annotations

from collections import defaultdict

from tkc.analysis.demands import POINTWISE
from tkc.analysis.dependence import has_widened
from tkc.ir import channels, ops, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Op, Region
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.passes.schedule.graph import USUAL_TRIPS, Graph
from tkc.passes.schedule.loads import Copy, Loads
from tkc.passes.schedule.plan import Channel, Cycles, Producer, Schedule
from tkc.passes.schedule.pressure import (
    held_blocks,
    is_tiny,
    register_pressure,
    share,
    shared_pressure,
    tensor_columns,
)
from tkc.passes.schedule.skew import possible_skews
from tkc.passes.schedule.widening import WideningLoad

_BESIDE_SUMS = 40  # the registers that one asynchronous dot needs beside its accumulators
_FOR_TENSOR_MEMORY = 56  # and those that its widest read or write does in all
_SAMPLES = (0.125, 0.375, 0.625, 0.875)
_MARGIN = 48  # registers
_SLOW_FUNCTIONS = (
    "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "div",
    "tanh", "fast_tanh", "one_plus_tanh",
)  # fmt: skip
_SLOW_ISSUES = 4
_EXCHANGE_BARRIERS = 8  # a trip to the other programs of a cluster takes as long as so many
_MOVES = (
    ops.Broadcast, ops.Reshape, ops.Permute, ops.Split, ops.Join, ops.Slice, ops.Cat, ops.Result,
)  # fmt: skip
_SKEW_GAIN = 0.15  # of what it could overlap: turns hide most of that, and issuing a dot takes time
_SKEW_GAIN_BESIDE_WIDENING = 0.5  # that slows the arithmetic past what turns can hide
_BOUNDS = (ops.If, ops.For, ops.Loop, ops.Meeting, ops.Store, transfers.WriteShared)


class Model:
    """What all the schedules of a kernel have in common."""

    def __init__(self, graph: Graph, target: Target, num_warps: int) -> None:
        self.graph, self.target, self.costs = graph, target, target.costs
        self.threads, self.loads = target.threads(num_warps), Loads(graph, target, num_warps)
        self.schedulers = target.multiprocessor.schedulers
        held = held_blocks(graph)
        self.registers = register_pressure(graph, held, self.threads)
        self.shared = shared_pressure(graph, self.loads, self.threads)
        self.tensor_columns = tensor_columns(graph)
        self.skews = possible_skews(self.loads)

        # An assembler fits each instruction into what a thread has before the roles share out.
        dots = (op for op in graph.ops if isinstance(op, ops.Dot) and channels.is_async_dot(op))
        sums = (min(share(dot, self.threads), dot.shape[-1] // 2) for dot in dots)
        self.instruction_registers = max(sums, default=0) + _BESIDE_SUMS
        if graph.tensor_sums:
            self.instruction_registers = _FOR_TENSOR_MEMORY
        self.runs_long = any(task.weight >= USUAL_TRIPS for task in graph.tasks.values())
        # What threads write for an asynchronous unit to read is followed by a fence.
        has_units = any(map(channels.is_async_dot, graph.ops))
        writes = (op for op in graph.ops if has_units and _is_fenced(op))
        self.fenced = {graph.tasks[op].loop for op in writes}
        self.issues = self.products = self.bytes = 0.0  # of a whole program
        self.alone: dict[Op, float] = {}  # the time of each op, in a program that runs alone
        self.in_flight = defaultdict[Op, float](float)  # the dots that a loop never waits for
        for op in graph.ops:
            is_work = op in held or not isinstance(op, POINTWISE)
            if is_work and not isinstance(op, _MOVES):
                self._count(op)

    def soft_maximum(self, *bounds: float) -> float:
        """Things that could overlap never do so fully."""
        power = self.costs.sharpness
        return float(sum(bound**power for bound in bounds) ** (1 / power))

    def issue_time(self, issues: float) -> float:
        """How long the computing warps take for so many instructions between them."""
        return max(issues / self.schedulers, issues / self.threads.num_warps * self.costs.lone_warp)

    def vectors(self, copy: Copy) -> float:
        """The copies that warps must issue."""
        if copy.vector_width is None:
            return 0
        return copy.load.block.numel / copy.vector_width / self.threads.warp_size

    def _count(self, op: Op) -> None:
        costs, lanes, weight = self.costs, self.threads.warp_size, self.graph.tasks[op].weight
        issues = delay = 0.0
        match op:
            case ops.Dot(a, atom=MatrixAtom()):
                is_async = channels.is_async_dot(op)
                rate = costs.async_matrix_rate if is_async else costs.matrix_rate
                time = op.block.numel * a.shape[-1] * a.element.size / 2 / rate
                self.products += weight * time
                delay = time * max(self.schedulers / self.threads.num_warps, 1) + costs.dot_latency
                runs_on = is_async and self.only_sums(op) and not has_widened(op)
                if (loop := self.graph.tasks[op].loop) and runs_on:
                    self.in_flight[loop] += time
                    delay = 0
            case ops.Dot(a):
                issues = op.block.numel * a.shape[-1] / lanes
            case ops.Access():
                size = op.accessed.numel * op.accessed.element.size
                self.bytes += weight * size
                if not isinstance(op, ops.Load):  # what a load takes depends on the schedule
                    issues = self.access_issues(size)
            case transfers.WriteShared(_, value) if not isinstance(value, ops.Load):
                issues = self.access_issues(value.block.numel * value.element.size)
                delay = costs.barrier
            case ops.Reduce(inputs) | ops.Scan(inputs):
                issues, delay = 2 * len(inputs) * inputs[0].block.numel / lanes, 2 * costs.barrier
            case ops.Sort(keys, axis):
                steps = bits.log2(keys[0].shape[axis]) ** 2 / 2
                issues, delay = 2 * steps * keys[0].block.numel / lanes, 4 * costs.barrier
            case ops.Histogram(index):
                issues, delay = _SLOW_ISSUES * index.block.numel / lanes, 2 * costs.barrier
            case ops.Exchange(inputs):
                issues = 2 * sum(self.access_issues(x.block.numel * x.element.size) for x in inputs)
                delay = _EXCHANGE_BARRIERS * costs.barrier
            case ops.Unary(function) | ops.Binary(function) if function in _SLOW_FUNCTIONS:
                issues = _SLOW_ISSUES * op.block.numel / lanes
            case ops.Elementwise():
                issues = op.block.numel / lanes
        self.issues += weight * issues
        self.alone[op] = self.issue_time(issues) + delay

    def only_sums(self, dot: ops.Dot) -> bool:
        """Whether its loop does nothing with its result but add to it again."""
        loop = self.graph.tasks[dot].loop
        return loop is not None and dot.acc in loop.carried and self.graph.users[dot] == [loop]

    def access_issues(self, size: int) -> float:
        return self.costs.copy_issue * size / (self.target.vector_bytes * self.threads.warp_size)

    def latency(self, load: ops.Load) -> float:
        """A loop that picks rows out of what the program has already loaded finds them cached."""
        graph, loop = self.graph, self.graph.tasks[load].loop
        if loop is None or not is_tiny(load, self.threads):
            return self.costs.load_latency
        earlier = (x for x in self.loads.all if graph.tasks[x].first < graph.tasks[loop].first)
        wider = (x for x in earlier if x.block.numel > load.block.numel)
        roots = graph.points_to[load.pointer]
        is_cached = any(graph.points_to[x.pointer] == roots for x in wider)
        return self.costs.cached_latency if is_cached else self.costs.load_latency

    def unaided_start(self, load: ops.Load) -> int:
        """Where an assembler would start `load`: it moves none past a barrier, store or branch."""
        graph, position = self.graph, self.graph.tasks[load].first
        ready, region = self.loads.ready(load), graph.tasks[load].region
        while position > ready:
            earlier = graph.ops[position - 1]
            is_bound = isinstance(earlier, _BOUNDS) or channels.is_async_dot(earlier)
            if is_bound or graph.tasks[earlier].region is not region:
                break
            position -= 1
        return position

    def _likely_programs(self, schedule: Schedule) -> float:
        """Unless roles fix them, an assembler takes more registers than it needs."""
        producer = schedule.producer
        if producer and producer.registers:
            return schedule.programs
        warps = self.threads.num_warps + (producer.warps if producer else 0)
        # The count lies anywhere between the estimate and `greed` times that.
        counts = (schedule.registers * (1 + (self.costs.greed - 1) * part) for part in _SAMPLES)
        most = self.target.thread_registers(warps)
        room = (self.target.occupancy(warps, min(int(n), most), 0)["registers"] for n in counts)
        return sum(min(each, schedule.programs) for each in room) / len(_SAMPLES)

    def cycles(self, schedule: Schedule, registers: int) -> Cycles:
        """If each computing thread can have so many `registers`."""
        costs, timeline = self.costs, _Timeline(self, schedule)
        # The estimate may be low, and dots in flight hold more, so a tight fit costs a little too.
        tight = max(schedule.registers + _MARGIN - registers, 0)
        missing = max(schedule.registers - registers, 0) + costs.tightness * tight
        spills = costs.spill * missing * self.threads.num_warps
        spills *= max((task.weight for task in self.graph.tasks.values()), default=1)
        alone = timeline.run(self.graph.kernel.body, 0) + self.issue_time(spills)
        if schedule.producer:
            alone += costs.producer_start
        if any(channel.group.by_engine for channel in schedule.channels):
            alone += costs.engine_start
        engines = (
            (self.issues + timeline.issues + spills) / self.schedulers,
            self.products,
            timeline.engine,
            self.bytes / self.costs.load_rate,
        )
        alone /= timeline.overlap

        crowded = self.soft_maximum(*engines, alone / self._likely_programs(schedule))
        return Cycles(crowded, self.soft_maximum(*engines, alone))


class _Timeline:
    """Follows the computing warps of one program."""

    def __init__(self, model: Model, schedule: Schedule) -> None:
        self.model, self.graph, self.schedule = model, model.graph, schedule
        self.latency = model.costs.load_latency
        self.issues = self.engine = 0.0  # what the loads add to the work of these two
        # Whether barriers in a loop keep the warps together.
        self.in_step = bool(model.loads.widenings)
        self.clock_at: dict[int, float] = {0: 0}
        self.extra = defaultdict[int, float](float)  # work that the schedule adds, by position
        # The start and the latency of each load, by the position at which it is needed.
        self.stalls = defaultdict[int, list[tuple[int, float]]](list)
        self.least_trip = defaultdict[Op, float](float)
        self.starts_cold = defaultdict[Op, float](float)  # how long each loop first waits
        self.drains: set[Op] = set()  # those in which a fence waits for the threads' own copies
        self.producing = defaultdict[Op, float](float)  # the producer's time for one trip

        copied = {copy.load for channel in schedule.channels for copy in channel.group.copies}
        for channel in schedule.channels:
            self._channel(channel)
        for load in model.loads.all:
            if load not in copied:
                self._load(load)

    @property
    def overlap(self) -> float:
        """By how much the warps that share a scheduler shorten one another's time."""
        sharing = max(self.model.threads.num_warps / self.model.schedulers, 1)
        return 1 if self.in_step else 1 + self.model.costs.independence * (sharing - 1)

    def _channel(self, channel: Channel) -> None:
        model, group, loop = self.model, channel.group, channel.group.loop
        costs, first = model.costs, group.copies[0].load
        vectors, boxes = sum(map(model.vectors, group.copies)), 0.0
        if group.by_engine:
            boxes = costs.engine_issue * sum(copy.slabs for copy in group.copies)
        self.issues += costs.copy_issue * vectors * self.graph.tasks[first].weight
        self.engine += boxes * self.graph.tasks[first].weight
        if group.widens and loop and self.schedule.producer:
            self._widening(group.copies[0], loop, self.schedule.producer)
        if producer := channel.filler == "producer" and self.schedule.producer:
            if loop:
                self.producing[loop] += costs.copy_time * vectors / producer.warps + boxes
                self._ahead(loop, model.latency(first), channel.depth - 0.5)
            outermost = self.graph.tasks[self.graph.outermost(first)]
            self.stalls[outermost.first].append((0, self.latency))
            if loop and group.relayed:
                self.starts_cold[loop] = self.latency
            return
        copying = costs.copy_time * vectors / model.threads.num_warps + boxes
        self.extra[group.needed] += copying + costs.barrier
        self.in_step |= loop is not None and not group.by_engine
        if channel.filler == "here" or loop is None:
            self.stalls[group.needed].append((channel.start, self.latency))
        else:
            self.starts_cold[loop] = max(self.starts_cold[loop], model.latency(first))
            if not group.by_engine and loop in model.fenced:
                self.drains.add(loop)
            if channel.depth < self.graph.likely_trips(loop):
                self._ahead(loop, model.latency(first), channel.depth - 1)

    def _widening(self, copy: Copy, loop: Op, producer: Producer) -> None:
        model, load = self.model, copy.load
        assert isinstance(load, WideningLoad)
        issues = len(load.chain) * load.block.numel / model.threads.warp_size
        self.issues += issues * self.graph.tasks[load].weight
        self.producing[loop] += issues / producer.warps * model.costs.lone_warp
        if copy.staging:
            self._ahead(loop, model.latency(load), 1)
        else:
            self.producing[loop] += model.latency(load) / 2

    def _load(self, load: ops.Load) -> None:
        model, task = self.model, self.graph.tasks[load]
        issues = model.access_issues(load.block.numel * load.element.size)
        self.issues += issues * task.weight
        self.extra[task.first] += model.issue_time(issues)
        if task.loop and load in self.schedule.prefetched:
            self._ahead(task.loop, model.latency(load), 1)
        elif not (task.loop and load in model.loads.indices and self.schedule.channels):
            needed = self.graph.tasks[model.loads.readers(load, None, task.region)[0]].first
            start = self.schedule.starts.get(load, model.unaided_start(load))
            self.stalls[needed].append((start, model.latency(load)))

    def _ahead(self, loop: Op, latency: float, iterations: float) -> None:
        self.least_trip[loop] = max(self.least_trip[loop], latency / iterations)

    def _with_teams(self, loop: Op, trip: float) -> float:
        """The mean trip. After the first, the products set the pace, if two teams can keep up."""
        dealt = self.schedule.producer and self.schedule.producer.dealing
        if not (dealt and dealt.loop is loop):
            return trip
        products = self.clock_at.get(self.graph.tasks[dealt.products].last + 1, trip)
        later = max(products, trip / 2)
        return later + (trip - later) / self.graph.likely_trips(loop)

    def _saved_by_skew(self, loop: Op) -> float:
        """In each trip but the first."""
        model, skew = self.model, next((x for x in self.schedule.skews if x.loop is loop), None)
        if skew is None or self.schedule.programs > 1:  # the others fill the same gaps
            return 0
        gain = _SKEW_GAIN
        if any(group.widens and group.loop is loop for group in model.loads.groups):
            gain = _SKEW_GAIN_BESIDE_WIDENING
        # Groups of warps that start a program in step need turns to part them.
        elif model.threads.num_warps > model.schedulers and self.graph.tasks[loop].weight == 1:
            return 0
        early = (op for op in skew.loop.body.ops if op not in skew.late)
        arithmetic = sum(model.alone.get(op, 0) for op in early if not isinstance(op, ops.Dot))
        products = sum(model.alone[dot] for dot in skew.dots)
        return gain * (arithmetic + products - model.soft_maximum(arithmetic, products))

    def run(self, region: Region, clock: float) -> float:
        for op in region.ops:
            position = self.graph.tasks[op].first
            self.clock_at[position] = clock
            for start, latency in self.stalls.get(position, ()):
                clock = max(clock, self.clock_at.get(start, clock) + latency)
            clock += self.extra.get(position, 0) + self.model.alone.get(op, 0)
            if isinstance(op, ops.AnyLoop):
                trip = self._with_teams(op, self.run(op.body, 0))
                if op in self.drains:
                    trip += self.model.costs.drain
                beside = self.model.in_flight[op], self.least_trip[op], self.producing[op]
                trip = self.model.soft_maximum(trip / self.overlap, *beside) * self.overlap
                clock += self.starts_cold[op] + trip * self.graph.likely_trips(op)
                clock -= self._saved_by_skew(op) * (self.graph.likely_trips(op) - 1)
            elif isinstance(op, ops.If):
                clock = max(self.run(arm, clock) for arm in op.regions)
        return clock


def _is_fenced(op: Op) -> bool:
    is_computed = isinstance(op, transfers.WriteShared) and not isinstance(op.value, ops.Load)
    return is_computed or isinstance(op, transfers.StoreAsync)
