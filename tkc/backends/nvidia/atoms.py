"""The instructions of the tensor cores, and the layouts of their fragments.

`mma.sync` multiplies a 16 x K fragment by a K x 8 one in a warp, where a row of K elements is 32
bytes (PTX ISA, "Matrix Fragments for mma.m16n8k16"). In the result, lane `l` holds columns
`2 * (l % 4)` and the next, of rows `l / 4` and `l / 4 + 8`. `wgmma` stacks four such warps along M.

A block smaller than a fragment lacks some of these bits, and then lanes hold copies.
"""

from __future__ import annotations

from tkc.analysis.demands import is_block
from tkc.backends.nvidia.hardware import WARPGROUP, thread_registers
from tkc.backends.nvidia.register_writes import (
    depends_on,
    is_written_after,
    makes_operand_after,
    may_be_carried,
)
from tkc.ir import ops
from tkc.ir.atoms import MatrixAtom, MmaAtom
from tkc.ir.core import Op, Region
from tkc.ir.types import F16, I8, Number, Shape
from tkc.layout import bits, matrices
from tkc.layout.distributed import Layout, Threads, from_thread_bases
from tkc.layout.matrices import Side, at
from tkc.layout.shared import WORD, SharedLayout
from tkc.support.records import record

FRAGMENT_ROWS = 16
FRAGMENT_COLUMNS = 8
FRAGMENT_DEPTH_BYTES = 32
WGMMA_MAX_COLUMNS = 256
WGMMA_SLAB_COLUMNS = 64  # an instruction starts on a slab of the right operand, or lies in one
_ROW_LANES = 4  # that share a row of a fragment
_SPARE_REGISTERS = 32  # for addresses, counters and the like
_REGISTERS_OF_WGMMA = 26  # that `ptxas` asks for beside the accumulators and A


def _fragment_lanes(shape: Shape, held: int) -> tuple[int, ...]:
    """Where each lane holds `held` neighbours of a row."""
    return (*(at(shape, 0, held * n) for n in (1, 2)), *(at(shape, n, 0) for n in (1, 2, 4)))


def _is_f8(element: Number) -> bool:
    return element.is_float and element.bits == 8


class TensorCoreAtom(MatrixAtom):
    columns = FRAGMENT_COLUMNS
    depth_bytes = FRAGMENT_DEPTH_BYTES

    def run(self, size: int) -> int:
        """How many neighbours along K a lane holds together."""
        return WORD // size

    def depth_at(self, k: int, size: int) -> int:
        """Where the operands have what the instructions, in turn, take for depth `k` in lane 0."""
        runs, within = divmod(k // _ROW_LANES, self.run(size))
        return runs * self.run(size) * _ROW_LANES + within

    def operand_layout(self, accumulator: Layout, shape: Shape, size: int, side: Side) -> Layout:
        held = self.run(size)
        if side is Side.LEFT:
            lane = _fragment_lanes(shape, held)
        else:
            lane = (
                *(at(shape, held * n, 0) for n in (1, 2)),
                *(at(shape, 0, n) for n in (1, 2, 4)),
            )
        return Layout(shape, lane, matrices.needed_by(accumulator, shape, side).warp)


@record
class MmaSync(TensorCoreAtom):
    """Both operands pass through registers, so lanes may share K out in any way, if alike."""

    words: int = 1  # of a row, that a lane takes before the next lane's begin

    rows = FRAGMENT_ROWS
    spaces = ("either", "either")

    def run(self, size: int) -> int:
        return self.words * WORD // size

    def dealings(self, depth: int, size: int) -> list[MmaAtom]:
        most = max(bits.lowest_bit(depth) * size // (_ROW_LANES * WORD), 1)
        return [MmaSync(words) for words in bits.bits_of(2 * most - 1)]

    def operand_type(self, element: Number) -> Number:
        return F16 if _is_f8(element) else element  # so that sums keep their full precision

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        warps = matrices.warp_bases(shape, FRAGMENT_ROWS, FRAGMENT_COLUMNS, chained=chained)
        return from_thread_bases(shape, (*_fragment_lanes(shape, 2), *warps), threads)


@record
class Wgmma(TensorCoreAtom):
    """Hopper's instruction, which a warpgroup issues. Its fields work round limits of `ptxas`.

    `ptxas` waits after every `wgmma` of a function, with a warning C75xx, if it cannot keep one
    in flight. The `bars_` methods are what it asks for beyond leaving the accumulator alone.
    """

    registers: int = thread_registers(WARPGROUP)  # that each thread has; see `narrow_dots`
    launch_registers: int = thread_registers(WARPGROUP)  # before any `setmaxnreg`
    copies_left: bool = False  # whether it must be given a fresh copy of A; see `renew_operands`

    warps = WARPGROUP
    counts_across_branches = False  # C7514, even if a wait for all of them comes before the read
    rows = WARPGROUP * FRAGMENT_ROWS
    spaces = ("either", "shared")
    reads_in_place = True
    is_asynchronous = True

    def misfit(self, shape: Shape, element: Number, threads: Threads) -> str | None:
        groups = threads.num_warps // WARPGROUP
        has_registers = widest_wgmma(thread_registers(threads.num_warps), from_registers=True) > 0
        if len(shape) != 2:
            return "wgmma takes no batch"
        if not groups:
            return f"wgmma takes {WARPGROUP} warps, and `num_warps` is {threads.num_warps}"
        if not has_registers:
            return f"`num_warps={threads.num_warps}` leaves a thread too few registers for wgmma"
        (m, n), columns = shape, 2 * self.columns if element == I8 else self.columns
        if m % self.rows or n % columns:
            return f"wgmma makes whole tiles of {self.rows}x{columns}, and the result is {m}x{n}"
        parts = groups * self.rows // bits.padded(m)  # the warpgroups that share each row
        if parts > 1 and n % (parts * columns):
            return f"{groups} warpgroups cannot divide a result of {m}x{n} among them"
        return None

    def longest_sum(self, element: Number) -> int | None:
        return 128 if _is_f8(element) else None

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        """Warpgroups split M, and then N into the longest runs that give each as many."""
        rows = bits.bits_of(bits.field(shape, 0))[bits.log2(FRAGMENT_ROWS) :]
        columns = bits.bits_of(bits.lowest_bit(shape[1]) - 1)[::-1]
        return from_thread_bases(shape, (*_fragment_lanes(shape, 2), *rows, *columns), threads)

    def can_read(self, shared_layout: SharedLayout, side: Side) -> bool:
        axis, size = shared_layout.major_axis, shared_layout.size
        can_transpose = size == 2 and shared_layout.shape[axis] * size >= FRAGMENT_DEPTH_BYTES
        return axis == side.depth_axis(rank=2) or can_transpose

    def widest(self, dot: ops.Dot) -> int:
        """The most columns in one instruction."""
        from_registers = is_block(dot.a)
        widest = widest_wgmma(self.registers, from_registers=from_registers)
        # C7602: `ptxas` refuses one that the registers at launch could not hold.
        most = 2 * (self.launch_registers - _REGISTERS_OF_WGMMA - (4 if from_registers else 0))
        if most < WGMMA_SLAB_COLUMNS:
            return max(bits.padded(most + 1) // 2, 2 * self.columns)
        return min(max(widest, WGMMA_SLAB_COLUMNS), most - most % WGMMA_SLAB_COLUMNS)

    def bars_running_through(self, dot: ops.Dot, op: Op) -> str | None:
        if is_block(dot.a) and not self.copies_left and may_be_carried(dot.a):
            return "its left operand is in registers that the loop writes again"
        return None

    def bars_accumulating(self, dot: ops.Dot, later: ops.Dot) -> str | None:
        """The hardware keeps the order of two `wgmma`s only if they have one shape."""
        assert isinstance(later.atom, Wgmma)
        columns = dot.shape[1]
        same_columns = min(self.widest(dot), columns) == min(later.atom.widest(later), columns)
        if same_columns and dot.a.element.size == later.a.element.size:
            return None
        return "the next dot adds to its result with instructions of another shape"

    def bars_next_iteration(self, dot: ops.Dot, body: Region) -> str | None:
        """`ptxas` may give one left operand the registers of any other, as the loop goes round."""
        if not is_block(dot.a):
            return None
        dots = [op for op in body.walk() if isinstance(op, ops.Dot) and op.atom.is_asynchronous]
        if makes_operand_after(dot, dots, body):  # C7513, unless this one is awaited in time
            return "its left operand is in registers, and the next dot's is made while it runs"
        # A wait for any of `dots` retires this one, and a copy is made where its own dot stands.
        copying = {op for op in dots if isinstance(op.atom, Wgmma) and op.atom.copies_left}
        if all(
            depends_on(op.a, dots, body) if op in copying else is_written_after(op.a, dots, body)
            for op in dots
            if is_block(op.a)
        ):
            return None
        return "its left operand is in registers, which the next iteration writes at once"

    def has_registers(self, words: int) -> bool:
        return words + _SPARE_REGISTERS <= self.registers


def widest_wgmma(registers: int, *, from_registers: bool) -> int:
    """In columns, for threads of so many `registers`. It is 0 if not even one slab fits.

    `ptxas` needs some registers beside the accumulators, and more if A is `from_registers` too.
    """
    columns = 2 * (registers - _SPARE_REGISTERS - (8 if from_registers else 0))
    return min(columns - columns % WGMMA_SLAB_COLUMNS, WGMMA_MAX_COLUMNS)
