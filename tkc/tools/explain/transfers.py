"""How each access to global memory of a final kernel moves its bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.vectorization import Width, width
from tkc.backends.nvidia import hopper
from tkc.backends.nvidia.target import NvidiaTarget
from tkc.frontend.errors import count
from tkc.ir import channels, ops, transfers
from tkc.ir.core import Kernel, Op, Region
from tkc.ir.rewrite import users
from tkc.layout import bits
from tkc.passes.layouts import costs
from tkc.support.records import record
from tkc.tools.explain import wording
from tkc.tools.explain.report import Finding, Topic


@record
class Transfer:
    op: ops.Access
    wide: Width
    run: int  # how far its addresses are known to count up, along the axis of `wide`
    target: NvidiaTarget
    timing: str | None = None  # how it is made ahead of its use, if it is
    is_late: bool = False  # whether a loop waits for it in each iteration

    @property
    def topic(self) -> Topic:
        if isinstance(self.op, ops.Store | hopper.StoreTile):
            return "store"
        return "atomic" if isinstance(self.op, ops.Atomic) else "load"

    @property
    def path(self) -> Literal["registers", "cp.async", "TMA"]:
        if isinstance(self.op, hopper.LoadTile | hopper.StoreTile):
            return "TMA"
        return "cp.async" if isinstance(self.op, transfers.CopyAsync) else "registers"

    @property
    def by_threads(self) -> bool:
        """Whether threads share out a block. If not, width and coalescing do not apply."""
        return self.path != "TMA" and self.op.pointer.block.numel > 1

    @property
    def size(self) -> int:
        return self.op.accessed.element.size

    @property
    def vector(self) -> int:
        """How many elements one instruction of one thread moves."""
        if isinstance(self.op, transfers.CopyAsync):
            return self.op.vector_width
        if not (self.by_threads and self.op.layout):
            return 1
        return self.wide.vector(self.op.layout)

    @property
    def widest(self) -> int:
        """What `vector` would be at best, for a block of this size among this many threads."""
        if not (self.by_threads and self.op.layout):
            return 1
        most = self.target.vector_bytes
        if isinstance(self.op, ops.Atomic):  # only sums of floats have vectors
            is_sum = self.op.function == "add" and self.op.element.is_float and self.size <= 4
            most = (most if self.target.sm >= 90 else 4) if is_sum else 0
        share = bits.volume(self.op.pointer.shape) >> len(self.op.layout.thread)
        return max(min(most // self.size, share), 1)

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
    def checks_edges(self) -> bool:
        return self.path == "registers" and self.wide.masked_alike < self.vector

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
        if self.checks_edges:
            parts.append("ragged edges checked at run time")
        return ", ".join(parts)

    @property
    def obstacle(self) -> str | None:
        """Why threads move it in scattered or narrow pieces, if they do."""
        wide, wanted = self.wide, self.widest
        extent = self.op.pointer.shape[wide.axis]
        if not wide.coalesces:
            return "along no axis are neighbours known to be adjacent in memory"
        if self.vector >= wanted and self.is_coalesced:
            return None
        if extent % wanted:
            return f"its extent of {extent} along axis {wide.axis} is not a multiple of {wanted}"
        if isinstance(self.op, ops.Atomic) and self.vector < wanted:
            return "tkc makes an atomic one element at a time"
        if self.run < wanted:
            return f"its indices along axis {wide.axis} may wrap, or be clamped, within a vector"
        if wide.contiguous < wanted:
            aligned = count(wide.contiguous * self.size, "byte")
            return f"its start is known to be aligned to only {aligned}"
        if self.path == "cp.async" and self.vector < wanted:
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
            text += f"; {self._coalescing()}"
            is_short = self.vector == self.widest < self.target.vector_bytes // self.size
            if is_short and self.topic != "atomic":
                text += "; the block is too small for wider"
        has_layout = op.pointer.shape and not isinstance(op, hopper.LoadTile)
        return Finding(op.span, self.topic, text, (op.layout,) if has_layout and op.layout else ())

    def _coalescing(self) -> str:
        if self.is_coalesced:
            return "coalesced"
        if not self.wide.coalesces:
            return "not known to coalesce"
        return "a warp touches up to {} sectors where {} would do".format(*self.sectors)


def innermost_loops(body: Region) -> dict[Op, ops.For | ops.Loop]:
    loops = (op for op in body.walk() if isinstance(op, ops.For | ops.Loop))
    return {op: loop for loop in loops for op in loop.body.walk()}


def global_transfers(kernel: Kernel, target: NvidiaTarget) -> Iterator[Transfer]:
    """But for the loads by which a loop's prologue gets ahead."""
    known, timer = AxisAnalysis(kernel), _Timer(kernel.body)
    for op in timer.ops:
        if isinstance(op, ops.Access) and not timer.is_prologue(op):
            wide = width(op, known, target)
            run = known.of(op.pointer).axes[wide.axis].contiguous if op.pointer.shape else 1
            yield Transfer(op, wide, run, target, *timer.timing(op))


class _Timer:
    """Tells how far ahead of its use each load is made."""

    def __init__(self, body: Region) -> None:
        self.ops, self.loops, self.users = list(body.walk()), innermost_loops(body), users(body)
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
        loops = {self.loops[load] for load in self.fetched if load.span == op.span}
        is_own = isinstance(op, ops.Load) and op not in self.produced
        return is_own and bool(loops) and self.loops.get(op) not in loops

    def timing(self, op: ops.Access) -> tuple[str | None, bool]:
        """As a `Transfer` has it."""
        loop, stages = self.loops.get(op), 1
        if isinstance(op, transfers.CopyAsync | channels.FillSlot):
            stages = transfers.allocation(op.view).slots
        elif not isinstance(op, ops.Load):
            return None, False
        warps = "loading" if op in self.produced else "computing"
        if stages > 1:
            return f"pipelined in {stages} stages by the {warps} warps", False
        if op in self.fetched:
            return "fetched an iteration ahead", False
        if op in self.produced:  # one slot is enough if an inner loop gives time to refill it
            is_innermost = loop and all(self.loops[x] is loop for x in loop.body.walk())
            return "by the loading warps", bool(is_innermost) and not isinstance(op, ops.Load)
        passed = self._passed(op)
        if loops := [x for x in passed if isinstance(x, ops.For | ops.Loop)]:
            return f"started before the {wording.places('loop', loops[:1])}", False
        dots = [x for x in passed if isinstance(x, ops.Dot)]
        timing = f"started before the {wording.places('dot', dots)}" if dots else None
        return timing, loop is not None

    def _passed(self, load: ops.Access) -> list[Op]:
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
