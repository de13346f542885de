"""Blackwell's `tcgen05.mma`, and how blocks lie in its tensor memory.

That memory has 128 lanes of 512 columns, with a word in each. A block is cut into *tiles* of 128
rows, or else of 64, which lie side by side. A row has a lane of its own, in which its elements are
packed. Warp `w` reaches only the 32 lanes from `32 * (w % 4)`, so it takes four warps to hold a
tile, and one of 64 rows uses the first 16 lanes of each (PTX ISA, "Data Path Layout Organization").

Scales lie in every warp's lanes alike. Those of row `r` are in lane `r % 32`, four to a word.
"""

from __future__ import annotations

from itertools import pairwise

from tkc.analysis.demands import is_block
from tkc.backends.nvidia.atoms import FRAGMENT_COLUMNS, FRAGMENT_DEPTH_BYTES
from tkc.backends.nvidia.hardware import LANE_BITS, TENSOR_COLUMNS, WARP_SIZE, WARPGROUP
from tkc.ir import ops, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.types import F4E2M1, F32, I8, Block, Number, Shape
from tkc.layout import bits
from tkc.layout.distributed import Layout, Threads, from_thread_bases
from tkc.layout.matrices import Side, at
from tkc.layout.shared import WORD, SharedLayout, slab_width
from tkc.support.records import record

LANES = WARPGROUP * WARP_SIZE
MAX_COLUMNS = 256  # of one instruction
COLUMN_STEP = 16  # each tile starts at a multiple of this
_SCALE_COLUMN_STEP = 4
_HALF_WARP_COLUMNS = 16  # more would part a warp's halves by over a box of a store


def tile_rows(rows: int) -> int:
    return LANES if rows % LANES == 0 else LANES // 2


def column_of(block: Block, row: int, column: int, *, holds_scales: bool = False) -> int:
    """Where an element is, counted from the start of its block."""
    rows, columns = block.shape
    word = column * block.element.size // WORD
    if holds_scales:
        return word * _rounded(-(-rows // WARP_SIZE), _SCALE_COLUMN_STEP) + row // WARP_SIZE
    pitch = _rounded(columns * block.element.size // WORD, COLUMN_STEP)
    return row // tile_rows(rows) * pitch + word


def _rounded(count: int, step: int) -> int:
    return count + -count % step


def _thread_bases(shape: Shape) -> list[int]:
    """Four warps take a tile. Further ones take other tiles, and then the longest runs of rows."""
    rows = bits.bits_of(bits.lowest_bit(shape[0]) - 1)
    bases = [at(shape, row, 0) for row in rows]
    columns = list(reversed(bits.bits_of(bits.lowest_bit(shape[1]) - 1)))
    if tile_rows(shape[0]) < LANES:  # the lanes that have no row take other columns
        half = min(_HALF_WARP_COLUMNS, columns[-1 if len(columns) < 2 else 1])
        columns.remove(half)
        bases.insert(LANE_BITS - 1, half)
    return bases + columns


def instruction_columns(dot: ops.Dot) -> list[range]:
    """The columns that each instruction makes.

    Where they lie along the rows of slabs, one takes whole rows or else a part of one. No code that
    has run on the hardware was seen to take any other stretch.
    """
    layout, n = transfers.shared_layout(dot.b), dot.shape[1]
    cuts = {*range(0, n, MAX_COLUMNS), n}
    if layout.major_axis == 1:
        cuts.add(n - n % (slab_width(n, layout.size) // layout.size))
    return [range(first, end) for first, end in pairwise(sorted(cuts))]


def _kind(dot: ops.Dot) -> tuple[object, ...]:
    """What dots have in common if the same instructions make them."""
    element = dot.formats[0] if dot.scales else dot.a.number
    return element.bits, element.is_float, [x.element for x in dot.scales], instruction_columns(dot)


@record
class Tcgen05(MatrixAtom):
    """One thread issues it, for operands in shared or in tensor memory."""

    takes_integers: bool = True

    rows = LANES // 2
    columns = FRAGMENT_COLUMNS
    depth_bytes = FRAGMENT_DEPTH_BYTES
    spaces = ("either", "shared")
    reads_in_place = True
    is_asynchronous = True
    uses_tensor_memory = True

    def misfit(self, shape: Shape, element: Number, threads: Threads) -> str | None:
        if len(shape) != 2:
            return "tcgen05 takes no batch"
        if threads.num_warps < WARPGROUP:
            warps = threads.num_warps
            return f"it takes {WARPGROUP} warps to reach tensor memory, and `num_warps` is {warps}"
        if element == I8 and not self.takes_integers:
            return "this GPU's tcgen05 takes no integers"
        (m, n), rows = shape, tile_rows(shape[0])
        columns = self.columns if rows < LANES and element.size > 1 else 2 * self.columns
        if m % rows or n % columns:
            return f"tcgen05 makes whole tiles of {rows}x{columns}, and the result is {m}x{n}"
        if len(_thread_bases(shape)) < bits.log2(threads.count):
            return f"{threads.num_warps} warps cannot divide a result of {m}x{n} among them"
        if self.tensor_columns(Block(shape, F32)) > TENSOR_COLUMNS:
            return f"a result of {m}x{n} does not fit in tensor memory"
        return None

    def with_scales(self, dot: ops.Dot, threads: Threads) -> MatrixAtom | str:
        if rule := self.misfit(dot.shape, dot.formats[0], threads):
            return rule
        if dot.shape[0] % LANES:
            return f"tcgen05 scales whole tiles of {LANES} rows, and the result has {dot.shape[0]}"
        if (dot.shape[1] % MAX_COLUMNS).bit_count() > 1:  # no other form was calibrated
            return f"tcgen05 scales a power of two of columns, and the result has {dot.shape[1]}"
        if dot.a.shape[1] % self.depth_bytes:
            return f"tcgen05 scales {self.depth_bytes} bytes of each row at a time"
        scales = (self.tensor_columns(x.block, holds_scales=True) for x in dot.scales)
        if self.tensor_columns(dot.block) + sum(scales) > TENSOR_COLUMNS:
            return "its scales do not fit in tensor memory beside its result"
        return Tcgen05Nibbles() if F4E2M1 in dot.formats else self

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        return from_thread_bases(shape, _thread_bases(shape), threads)

    def operand_layout(self, accumulator: Layout, shape: Shape, size: int, side: Side) -> Layout:
        """As a result of that shape, so that a chain needs no conversion."""
        return self.result_layout(shape, Threads(WARP_SIZE, 1 << len(accumulator.warp)))

    def scale_layout(self, accumulator: Layout, shape: Shape) -> Layout:
        lane = tuple(at(shape, row, 0) for row in bits.bits_of(WARP_SIZE - 1))
        return Layout(shape, lane, (0,) * len(accumulator.warp))

    def takes_from_registers(self, dot: ops.Dot) -> bool:
        is_calibrated = dot.shape[0] % LANES == 0 and dot.a.element.size > 1
        needed = sum(self.tensor_columns(x.block) for x in (dot, dot.a) if is_block(x))
        return is_calibrated and needed <= TENSOR_COLUMNS

    def tensor_columns(self, block: Block, *, holds_scales: bool = False) -> int:
        rows, columns = block.shape
        end = (0, _rounded(columns, WORD)) if holds_scales else (rows, 0)
        return _rounded(column_of(block, *end, holds_scales=holds_scales), COLUMN_STEP)

    def can_read(self, shared_layout: SharedLayout, side: Side) -> bool:
        """It transposes 32-bit elements only under a swizzle that nothing else here uses."""
        axis, size = shared_layout.major_axis, shared_layout.size
        can_transpose = size < WORD and shared_layout.shape[axis] * size >= FRAGMENT_DEPTH_BYTES
        return axis == side.depth_axis(rank=2) or can_transpose

    def bars_accumulating(self, dot: ops.Dot, later: ops.Dot) -> str | None:
        if _kind(dot) == _kind(later):
            return None
        return "the next dot adds to its result with instructions of another kind or shape"


@record
class Tcgen05Nibbles(Tcgen05):
    """With scales, on pairs of `f4e2m1`. It cannot transpose those."""

    def can_read(self, shared_layout: SharedLayout, side: Side) -> bool:
        return shared_layout.major_axis == side.depth_axis(rank=2)


@record
class Tcgen05Issued(Tcgen05):
    """The issuer's. No warp waits for it, but for the slot that it fills."""

    is_asynchronous = False
