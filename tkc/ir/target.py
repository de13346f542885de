"""What the compiler may know of a GPU, whoever makes it.

Passes, analyses and the lowering ask a `Target`, and never whose it is. A back end makes its own,
as a subclass that adds what only that back end reads.
"""

from __future__ import annotations

from tkc.ir.atoms import MatrixAtom, SharedFma
from tkc.ir.copy_engine import CopyEngine
from tkc.ir.types import Element
from tkc.layout import bits
from tkc.layout.distributed import Threads
from tkc.layout.shared import MatrixMoves
from tkc.support.records import record

KIB = 1024
_MULTIPLY_ADDS = SharedFma()


@record(kw_only=True)
class Multiprocessor:
    """What the programs that run side by side must share."""

    schedulers: int  # each has its own part of the register file; warps go to them in turn
    register_file: int  # in 32-bit registers
    register_step: int  # a thread gets registers in multiples of this
    thread_registers: int  # the most that one thread can name
    program_warps: int  # the most in one program
    resident_warps: int
    resident_programs: int
    shared_step: int  # a program gets shared memory in multiples of this many bytes
    shared_reserved: int  # the bytes that the driver adds to each program's
    shared_parts: int = 1  # how many programs can each have as much as one may use
    tensor_columns: int = 0  # of tensor memory, of which a program takes a power of two


@record(kw_only=True)
class Costs:
    """The constants of the scheduler's cost model. Times are in cycles of one multiprocessor."""

    load_latency: float  # from global memory, while other programs keep it busy
    cached_latency: float  # from the cache that all multiprocessors share
    load_rate: float  # bytes in a cycle
    matrix_rate: float  # 16-bit multiply-adds in a cycle, by an atom that the warps wait for
    async_matrix_rate: float  # and by an asynchronous one
    dot_latency: float
    barrier: float
    copy_issue: float  # the instructions that a warp spends on each vector that it copies
    copy_time: float  # and the time before it can start the next
    lone_warp: float  # the cycles for each instruction, with no other warp to fill its stalls
    drain: float  # what a fence waits for the copies that its own thread has in flight
    engine_issue: float  # what it takes one thread to give a slab to the copy engine
    engine_start: float  # to set up its barriers, and for it to fetch its first descriptors
    producer_start: float  # to set up channels and roles, and to hand over the first slot
    independence: float  # how far the warps of one program hide one another's stalls
    sharpness: float  # the exponent by which the largest bound outweighs the others
    greed: float  # the registers that an assembler may take, for each that is estimated
    tightness: float  # what a register short of a safe margin costs, as a part of a missing one
    spill: float  # the instructions that each missing register costs a warp, in each iteration


# The rates of the matrix units are the data sheet's. The rest were fitted to an H200, where each
# candidate schedule of other libraries' kernels was timed. Every target starts from these, since no
# other GPU was measured.
FITTED_COSTS = Costs(
    load_latency=1500,
    cached_latency=300,
    load_rate=53,
    matrix_rate=1300,
    async_matrix_rate=2048,
    dot_latency=75,
    barrier=65,
    copy_issue=2.5,
    copy_time=40,
    lone_warp=1.3,
    drain=700,
    engine_issue=130,
    engine_start=2000,
    producer_start=200,
    independence=0.15,
    sharpness=3,
    greed=1.5,
    tightness=0.27,
    spill=20,
)


@record(kw_only=True)
class Producers:
    """How a target's programs may have warps that only load."""

    group: int  # this many warps can give up their registers together
    least_registers: int  # and then keep at least these
    can_give_up: bool = True


@record(kw_only=True)
class Target:
    name: str  # as messages give it
    warp_size: int  # the lanes in a warp
    multiprocessor: Multiprocessor
    costs: Costs
    shared_limit: int  # the bytes of shared memory that one program may use
    shared_spare: int = 0  # what some devices add to that, for an entry that cannot do with less
    vector_bytes: int  # the widest global access that one thread makes
    min_copy_bytes: int | None  # the narrowest asynchronous copy to shared memory, if it has any
    matrix_moves: MatrixMoves  # to and from shared memory
    atoms: tuple[MatrixAtom, ...]  # best first; a dot that none takes gets multiply-adds
    multiply_adds: SharedFma = _MULTIPLY_ADDS
    looped_depth: int | None = None  # if those loop along K, how much of it one trip takes at most
    # Whether it gains much from a *run*: an access in which each lane's bytes follow the last's.
    prefers_runs: bool = False
    vector_sums: tuple[Element, ...] = ()  # the types that one atomic may add a vector of
    copy_engine: CopyEngine | None = None
    producers: Producers | None = None

    @property
    def reads_by_lane(self) -> bool:
        """Then the buffers of operands may have any layout, and are swizzled last."""
        return any(atom.reads_by_lane for atom in self.atoms)

    @property
    def shared_ceiling(self) -> int:
        return self.shared_limit + self.shared_spare

    def threads(self, num_warps: int) -> Threads:
        return Threads(self.warp_size, num_warps, in_turn=self.prefers_runs)

    def block(self, num_threads: int) -> tuple[int, int, int]:
        """The extents in which a launch gives a program its threads."""
        return num_threads, 1, 1

    def thread_registers(self, warps: int) -> int:
        """The most that each thread can have, if so many warps are to be resident."""
        m = self.multiprocessor
        share = m.register_file // (self.warp_size * (warps + -warps % m.schedulers))
        return min(share - share % m.register_step, m.thread_registers)

    @property
    def _shared_bytes(self) -> int:
        """Of a multiprocessor."""
        m = self.multiprocessor
        return (self.shared_limit + m.shared_reserved) * m.shared_parts

    def shared_share(self, programs: int) -> int:
        """The most bytes that each program can have, if so many are to be resident."""
        m = self.multiprocessor
        share = self._shared_bytes // programs
        return min(share - share % m.shared_step - m.shared_reserved, self.shared_limit)

    def occupancy(
        self, warps: int, registers: int, shared_bytes: int, tensor_columns: int = 0
    ) -> dict[str, int]:
        """How many programs each resource of a multiprocessor has room for."""
        m = self.multiprocessor
        registers += -registers % m.register_step
        by_scheduler = m.register_file // m.schedulers // (max(registers, 1) * self.warp_size)
        shared = shared_bytes + m.shared_reserved
        shared += -shared % m.shared_step
        room = {
            "registers": by_scheduler * m.schedulers // warps,
            "shared memory": self._shared_bytes // max(shared, 1),
            "warp slots": m.resident_warps // warps,
            "program slots": m.resident_programs,
        }
        if tensor_columns:
            room["tensor memory"] = max(m.tensor_columns // bits.padded(tensor_columns), 1)
        return room
