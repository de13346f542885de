"""The instructions of the matrix cores, and the layouts of their fragments.

MFMA (CDNA) and WMMA (RDNA) make a 16 x 16 tile in one wave. Lane `l` holds row `l % 16` of the
first operand and column `l % 16` of the second, and the *groups* of 16 lanes share K out. In the
result a lane holds a run of one column. AMD's Matrix Instruction Calculator gives the formulas.

tkc gives the operands in the other order, and so gets the transpose: each lane has a run of one
*row*. That can be stored as a vector, and is the next dot's left operand as it lies.

    column  0 1 2 3 4 5 6 7 8 ...
    lane    r r r r r+16 ...  r+32        row r of a result, in a wave of 64

A block smaller than a tile lacks some of these bits, and then lanes hold copies.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple

from tkc.ir.atoms import MatrixAtom, MmaAtom
from tkc.ir.ops import Dot
from tkc.ir.types import BF16, F16, F32, I8, Number, Shape
from tkc.layout import bits, matrices
from tkc.layout.distributed import Layout, Threads, from_thread_bases
from tkc.layout.matrices import Side, at
from tkc.layout.shared import CHUNK, WORD, SharedLayout
from tkc.support.records import record

TILE = 16


class Instruction(NamedTuple):
    intrinsic: str  # after `llvm.amdgcn.`
    depth: int  # the elements of each operand that a lane gives it
    type: str  # in which LLVM takes those


@record
class MatrixCoreAtom(MatrixAtom):
    """Both operands pass through registers, so the groups may share K out in any way, if alike."""

    run: int | None = None  # the neighbours along K that a lane takes, if not as many as `held`

    rows = columns = TILE
    depth_bytes = 32
    spaces = ("either", "either")
    reads_by_lane = True
    held: ClassVar[int]  # the elements of a result in each lane
    groups: ClassVar[int]  # that share K out; any others hold copies
    # What each bit of a lane's number in its group adds to its column of the right operand.
    column_steps: ClassVar[tuple[int, ...]] = (1, 2, 4, 8)

    @abstractmethod
    def instructions(self, element: Number) -> list[Instruction]:
        """For operands of `element`, the deepest first."""

    def describe(self, dot: Dot) -> str:
        forms = self.instructions(dot.a.number)
        fitting = (each for each in forms if each.depth * self.groups <= dot.a.shape[-1])
        return next(fitting, forms[-1]).intrinsic.partition(".v8")[0]  # the rest is for LLVM

    def steps(self, left: Layout, element: Number) -> Iterator[tuple[Instruction, list[int]]]:
        """Each instruction along K, with the depths that the first group gives it."""
        depths = [k for k in range(left.shape[-1]) if not k & sum(left.lane)]
        for instruction in self.instructions(element):
            while len(depths) >= instruction.depth:
                yield instruction, depths[: instruction.depth]
                del depths[: instruction.depth]

    def operand_type(self, element: Number) -> Number:
        """gfx942's 8-bit floats are not the language's, and gfx1100 has none."""
        return F16 if element.is_float and element.bits == 8 else element

    def can_read(self, shared_layout: SharedLayout, side: Side) -> bool:
        """No instruction transposes as it reads, and an operand is read more often than written."""
        is_along_depth = shared_layout.major_axis == side.depth_axis(len(shared_layout.shape))
        return is_along_depth or shared_layout.size >= WORD

    def dealings(self, depth: int, size: int) -> list[MmaAtom]:
        runs = bits.bits_of(2 * CHUNK // size - 1)
        return [self, *(replace(self, run=run) for run in runs if run > self.held)]

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        rows = (at(shape, n, 0) for n in bits.bits_of(TILE - 1))
        columns = (at(shape, 0, n) for n in bits.bits_of(TILE - self.held))
        warps = matrices.warp_bases(shape, TILE, TILE, chained=chained)
        return from_thread_bases(shape, (*rows, *columns, *warps), threads)

    def operand_layout(self, accumulator: Layout, shape: Shape, size: int, side: Side) -> Layout:
        depth = shape[side.depth_axis(len(shape))]
        run = min(self.run or self.held, bits.lowest_bit(depth) // self.groups)
        along = [run * n for n in bits.bits_of(self.groups - 1)] or [0]
        if side is Side.LEFT:
            lane = [(row, 0) for row in bits.bits_of(TILE - 1)] + [(0, k) for k in along]
        else:
            lane = [(0, column) for column in self.column_steps] + [(k, 0) for k in along]
        warp = matrices.needed_by(accumulator, shape, side).warp
        return Layout(shape, tuple(at(shape, *where) for where in lane), warp)


@record
class Mfma(MatrixCoreAtom):
    """CDNA 3's, for waves of 64."""

    held, groups = 4, 4
    keeps_f32 = True

    def instructions(self, element: Number) -> list[Instruction]:
        return [_MFMA[element]]


@record
class DeepMfma(Mfma):
    """CDNA 4 adds forms that are twice as deep."""

    def instructions(self, element: Number) -> list[Instruction]:
        return [table[element] for table in (_DEEP_MFMA, _MFMA) if element in table]


@record
class Wmma(MatrixCoreAtom):
    """RDNA 4's, for waves of 32."""

    held, groups = 8, 2

    def misfit(self, shape: Shape, element: Number, threads: Threads) -> str | None:
        return "WMMA takes no `f32` operands" if element == F32 else None

    def instructions(self, element: Number) -> list[Instruction]:
        count = TILE // self.groups
        name, type = {
            F16: ("f32.16x16x16.f16.v8f32.v{}f16", "<{} x half>"),
            BF16: ("f32.16x16x16.bf16.v8f32.v{}i16", "<{} x i16>"),
            I8: ("i32.16x16x16.iu8.v8i32.v{}i32", "<{} x i32>"),
        }[element]
        length = count // 4 if element == I8 else count
        return [Instruction("wmma." + name.format(length), count, type.format(length))]


@record
class CopyingWmma(Wmma):
    """RDNA 3's, in which both groups hold the whole of K.

    Its groups get the even and the odd columns. So the right operand's columns are dealt out to
    make those the first and the last eight, and the result lies as RDNA 4's does.
    """

    groups = 1
    column_steps = (8, 1, 2, 4)


_MFMA = {
    F16: Instruction("mfma.f32.16x16x16f16", 4, "<4 x half>"),
    BF16: Instruction("mfma.f32.16x16x16bf16.1k", 4, "<4 x i16>"),
    I8: Instruction("mfma.i32.16x16x32.i8", 8, "i64"),
    F32: Instruction("mfma.f32.16x16x4f32", 1, "float"),
}
_DEEP_MFMA = {
    F16: Instruction("mfma.f32.16x16x32.f16", 8, "<8 x half>"),
    BF16: Instruction("mfma.f32.16x16x32.bf16", 8, "<8 x bfloat>"),
    I8: Instruction("mfma.i32.16x16x64.i8", 16, "<4 x i32>"),
}
