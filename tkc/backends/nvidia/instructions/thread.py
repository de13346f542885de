"""What a thread must know besides, to use Hopper's engines and to take a role."""

from __future__ import annotations

from collections.abc import Callable

from tkc.artifact.manifest import TensorMap
from tkc.backends.nvidia.hardware import LANE_BITS, WARP_SIZE, WARPGROUP, WARPGROUP_BARRIERS
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.isa import Ptx
from tkc.backends.nvidia.target import NvidiaTarget
from tkc.ir.core import Kernel, Value
from tkc.lower.llvm import TRUE, Scalar, integer
from tkc.lower.thread import Thread
from tkc.support.records import record

ANCHOR = Scalar("i64", "%anchor")


@record
class Cursor:
    """The variables that hold a thread's place in a channel."""

    slot: Scalar  # the next to take
    lap: Scalar  # the parity of how often it has gone round


class PtxThread(Thread):
    isa: Ptx

    def __init__(self, kernel: Kernel, target: NvidiaTarget, num_warps: int) -> None:
        super().__init__(kernel, Ptx(target), num_warps)
        self.alone = False  # whether this is the only thread that runs the current code
        self.first_warp = integer(0)  # of those that run the current code
        self.is_dealt_next = TRUE  # with teams, the variable that says whose iteration comes next
        self.needs_sm90a = False
        self.cursors: dict[tuple[Value, type[Value]], Cursor] = {}  # by channel and op
        self.relayed = integer(0)  # with a relay, the variable that holds its parity
        self.rounds = integer(0)  # with a mailbox, the variable that counts its rounds
        self.sent_bytes = 0  # to all the programs together, in the round that is open
        self.tensor_memory: Value  # once the program has taken some
        self.dots_issued = integer(0)  # the variable that counts its dots, the issuer's apart
        self.has_issued = False  # whether there are any such
        self.tensor_maps: dict[TensorMap, Scalar] = {}
        self.roves = False  # whether any of those does, and so needs the `ANCHOR` parameter

    def warp(self) -> Scalar:
        """The warp's number. The shuffle tells `ptxas` that it is the same in every lane."""
        if (found := self.b.recall("warp")) is None:
            number = self.b.binary("lshr", self.isa.thread_id(), LANE_BITS)
            found = self.b.remember("warp", self.shuffle("index", number, 0))
        assert isinstance(found, Scalar)
        return found

    def barrier(self, warps: int | None = None) -> None:
        if warps == WARPGROUP:
            group = self.b.binary("udiv", self.warp(), WARPGROUP)
            number = self.b.binary("add", group, WARPGROUP_BARRIERS.start)
            ptx.emit(self.b, "bar.sync", number, WARPGROUP * WARP_SIZE)
        else:
            super().barrier(warps)

    def lane(self) -> Scalar:
        return self.b.binary("and", self.index, WARP_SIZE - 1)

    def elect(self) -> Scalar:
        """True in one lane, in a way that lets `ptxas` see that it is only one."""
        elected = self.b.call("{i32, i1}", "llvm.nvvm.elect.sync", integer(-1), pure=False)
        return self.b.field("i1", elected, 1)

    def once(self, emit: Callable[[], None]) -> None:
        """Have one of the threads that run the current code do what `emit` writes.

        Its operands then count as uniform, so `ptxas` needs no loop over the lanes.
        """
        if self.alone:
            emit()
        else:
            is_first = self.b.compare("eq", self.warp(), self.first_warp)
            self.b.branch(is_first, lambda: self.b.branch(self.elect(), emit))

    def tensor_map(self, described: TensorMap) -> Scalar:
        """The parameter that holds this map."""
        return self.tensor_maps.setdefault(described, Scalar("ptr", f"%map{len(self.tensor_maps)}"))
