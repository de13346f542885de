"""How each access to global memory of a final kernel moves its bytes."""

from __future__ import annotations

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.dependence import in_loops
from tkc.analysis.vectorization import adds_vectors, is_run, widest_vector, width
from tkc.backends.nvidia import hopper
from tkc.frontend.errors import count
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Kernel, Op, Region
from tkc.ir.rewrite import users
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.passes.layouts import costs
from tkc.tools.explain import wording
from tkc.tools.explain.report import Finding, Topic


class Transfer:
    def __init__(self, op: ops.Access, known: AxisAnalysis, timer: _Timer, target: Target):
        self.op, self.target, self.size = op, target, op.accessed.element.size
        self.wide, self.pointer = width(op, known, target), known.of(op.pointer)
        self.topic: Topic = "atomic" if isinstance(op, ops.Atomic) else "load"
        if isinstance(op, ops.Store | transfers.StoreAsync):
            self.topic = "atomic" if isinstance(op, transfers.StoreAsync) and op.adds else "store"
        self.path = "cp.async" if isinstance(op, transfers.CopyAsync) else "registers"
        if isinstance(op, channels.FillSlot | transfers.StoreAsync):
            self.path = "TMA"
        self.buffer = None
        if isinstance(op, transfers.CopyAsync | channels.FillSlot):
            self.buffer = transfers.allocation(op.view)
        self.timing, self.is_late = timer.timing(op, self.buffer)

        # Only if threads share out a block do width and coalescing apply.
        self.by_threads = self.path != "TMA" and op.pointer.block.numel > 1
        self.vector = self.widest = 1  # the elements in a thread's instruction: now, and at best
        self.is_run = False
        if self.by_threads and op.layout:
            self.is_run = is_run(op, op.layout, known, target)
            self.vector = self.wide.vector(op.layout)
            if isinstance(op, transfers.CopyAsync):
                self.vector = op.vector_width
            if not isinstance(op, ops.Atomic) or adds_vectors(op, target):
                share = bits.volume(op.pointer.shape) >> len(op.layout.thread)
                row = bits.padded(op.pointer.shape[self.wide.axis])
                self.widest = max(min(widest_vector(row, self.size, target), share), 1)

    @property
    def sectors(self) -> tuple[int, int]:
        """How many one instruction of a warp touches, and how many its bytes would fill."""
        assert self.op.layout
        wanted = self.vector * self.size << sum(map(bool, self.op.layout.lane))
        touched = costs.pieces(self.wide, self.size, self.op.layout, costs.SECTOR)
        return touched, max(wanted // costs.SECTOR, 1)

    @property
    def is_coalesced(self) -> bool:
        return self.wide.coalesces and self.sectors[0] <= self.sectors[1]

    @property
    def summary(self) -> str:
        """What tells one entry's form of an access from another's."""
        each = f"{count(self.vector * self.size, 'byte')} per thread"
        parts = [{"registers": each, "cp.async": f"cp.async of {each}", "TMA": "TMA"}[self.path]]
        if not self.op.pointer.shape:
            parts = [f"one {self.op.accessed.element}"]
        if self.timing:
            parts.append(self.timing)
        if self.is_late:
            parts.append("not pipelined")
        if isinstance(self.op, hopper.LoadTile) and self.op.cluster > 1:
            parts.append(f"multicast to {self.op.cluster} programs")
        if self.path == "registers" and self.wide.masked_alike < self.vector:
            parts.append("ragged edges checked at run time")
        return ", ".join(parts)

    @property
    def obstacle(self) -> str | None:
        """Why threads move it in scattered or narrow pieces, if they do."""
        wide, wanted = self.wide, self.widest
        extent = self.op.pointer.shape[wide.axis]
        aligned = max(self.pointer.divisibility(wide.axis, wanted), self.size)
        if not wide.coalesces:
            return "along no axis are neighbours known to be adjacent in memory"
        if self.vector >= wanted and self.is_coalesced:
            return None
        if extent % wanted:
            return f"its extent of {extent} along axis {wide.axis} is not a multiple of {wanted}"
        if self.pointer.axes[wide.axis].contiguous < wanted:
            return f"its indices along axis {wide.axis} may wrap, or be clamped, within a vector"
        if aligned < wanted * self.size:
            return f"its start is known to be aligned to only {count(aligned, 'byte')}"
        if wide.masked_alike < wanted and (self.buffer or self.topic == "atomic"):
            return f"its mask may change within {wanted} neighbours"
        if extent * self.size < costs.SECTOR and not self.is_coalesced:
            return f"its rows are {extent * self.size} bytes long, and a sector is {costs.SECTOR}"
        if self.topic == "load" and self.is_coalesced:
            return None  # it comes in the layout that its users need, and wastes nothing
        return "a better layout would cost more to convert to than it saves"

    @property
    def text(self) -> str:
        verb = "prefetch of " if isinstance(self.op, ops.Prefetch) else ""
        block = f"{self.op.accessed}: " if self.op.pointer.shape else ""
        return f"{block}{verb}{self.summary}"

    def finding(self) -> Finding:
        op, text = self.op, self.text
        if self.by_threads:
            scattered = "a warp touches up to {} sectors where {} would do".format(*self.sectors)
            scattered = scattered if self.wide.coalesces else "not known to coalesce"
            text += f"; {'coalesced' if self.is_coalesced else scattered}"
            if self.target.prefers_runs and isinstance(op, ops.Load | ops.Store):
                text += ", as one run of a warp's lanes" if self.is_run else ", lane by lane"
            is_short = self.vector == self.widest < self.target.vector_bytes // self.size
            if is_short and self.topic != "atomic":
                text += "; the block is too small for wider"
        has_layout = op.pointer.shape and not isinstance(op, hopper.LoadTile)
        return Finding(op.span, self.topic, text, (op.layout,) if has_layout and op.layout else ())


def global_transfers(kernel: Kernel, target: Target) -> dict[Op, Transfer]:
    """But for the loads by which a loop's prologue gets ahead."""
    known, timer = AxisAnalysis(kernel), _Timer(kernel.body)
    accesses = (op for op in timer.ops if isinstance(op, ops.Access) and not timer.is_prologue(op))
    return {op: Transfer(op, known, timer, target) for op in accesses}


class _Timer:
    """Tells how far ahead of its use each load is made."""

    def __init__(self, body: Region) -> None:
        self.ops, self.loops, self.users = list(body.walk()), in_loops(body), users(body)
        roles = (op for op in body.ops if isinstance(op, channels.Roles))
        self.produced = {op for each in roles for op in each.producer.walk()}
        loads = (op for op in self.ops if isinstance(op, ops.Load) and op in self.loops)
        self.fetched = {op for op in loads if self._is_for_next_iteration(op, self.loops[op])}

    def _is_for_next_iteration(self, op: Op, loop: Op) -> bool:
        return bool(self.users[op]) and all(
            self._is_for_next_iteration(x, loop) if isinstance(x, transfers.Convert) else x is loop
            for x in self.users[op]
        )

    def is_prologue(self, op: Op) -> bool:
        if isinstance(op, channels.FillSlot) and channels.is_producers_own(op.channel):
            fills = (x for x in self.users[op.channel] if isinstance(x, channels.FillSlot))
            return self._nesting(op) < max(self._nesting(x) for x in fills if x.span == op.span)
        loops = {self.loops[load] for load in self.fetched if load.span == op.span}
        is_own = isinstance(op, ops.Load) and op not in self.produced
        return is_own and bool(loops) and self.loops.get(op) not in loops

    def _nesting(self, op: Op) -> int:
        return 1 + self._nesting(self.loops[op]) if op in self.loops else 0

    def timing(self, op: ops.Access, buffer: transfers.Alloc | None) -> tuple[str | None, bool]:
        """How it is made ahead of its use, if it is; and whether a loop still waits for it."""
        loop = self.loops.get(op)
        if not (buffer or isinstance(op, ops.Load)):
            return None, False
        warps = "loading" if op in self.produced else "computing"
        if isinstance(op, channels.FillSlot) and channels.is_producers_own(op.channel):
            return "fetched ahead and widened by the loading warps", False
        if buffer and buffer.slots > 1:
            return f"pipelined in {buffer.slots} stages by the {warps} warps", False
        if op in self.fetched:
            return "fetched an iteration ahead", False
        if op in self.produced:  # one slot is enough if an inner loop gives time to refill it
            is_innermost = loop and all(self.loops[x] is loop for x in loop.body.walk())
            return "by the loading warps", bool(is_innermost and buffer)
        if isinstance(loop, ops.For) and loop.loads_first:
            first = next(x for x in loop.body.walk() if type(x) is type(op) and x.span == op.span)
            if any(type(x) is type(op) and x.span == op.span for x in self._passed(first)):
                return "made together with those of the next iterations", False
        passed = self._passed(op)
        if loops := [x for x in passed if isinstance(x, ops.For | ops.Loop)]:
            return f"started before the {wording.places('loop', loops[:1])}", False
        dots = [x for x in passed if isinstance(x, ops.Dot)]
        timing = f"started before the {wording.places('dot', dots)}" if dots else None
        return timing, loop is not None

    def _passed(self, load: Op) -> list[Op]:
        """The ops that start and end between `load` and the first that needs it."""
        later = self.ops[self.ops.index(load) + 1 :]
        for index, op in enumerate(later):
            match load, op:
                case channels.FillSlot(channel), channels.Await(awaited):
                    is_needed = awaited is channel
                case transfers.CopyAsync(view), transfers.WaitCopies():
                    is_needed = transfers.allocation(view) in channels.buffers(op)
                case _:
                    is_needed = load in op.operands
            if is_needed:
                return [x for x in later[:index] if not any(op in y.walk() for y in x.regions)]
        return []
