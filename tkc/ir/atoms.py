"""An *atom* is one kind of instruction that computes a dot, as the passes need to know it.

The two here are plain multiply-adds, which every GPU has. A back end derives those of its matrix
units from `MatrixAtom`, and lists them in its `Target`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

from tkc.ir.types import Block, Number, Shape
from tkc.layout import bits, matrices
from tkc.layout.distributed import Layout, Threads, from_thread_bases
from tkc.layout.matrices import Side
from tkc.layout.shared import SharedLayout, slabs
from tkc.support.records import record

if TYPE_CHECKING:
    from tkc.ir.core import Op, Region
    from tkc.ir.ops import Dot

Space = Literal["registers", "shared", "either"]


@record
class MmaAtom(ABC):
    spaces: ClassVar[tuple[Space, Space]]  # where it takes each `Side` from
    reads_in_place: ClassVar[bool] = False  # from shared memory, and not by way of registers
    is_asynchronous: ClassVar[bool] = False  # its result exists only after a `WaitDots`
    # Whether a wait may leave dots pending while a result from another region has yet to be read.
    counts_across_branches: ClassVar[bool] = True
    # Whether each lane reads its own part of an operand, and so gains from any longer run of it.
    reads_by_lane: ClassVar[bool] = False
    warps: ClassVar[int] = 1  # that issue one instruction together
    # Whether its sums lie in `tensor_memory`, and one thread issues it for the whole program.
    uses_tensor_memory: ClassVar[bool] = False

    @abstractmethod
    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        """The rows of a `chained` dot are reduced or multiplied again, or came from such a dot."""

    def operand_layout(self, accumulator: Layout, shape: Shape, size: int, side: Side) -> Layout:
        """In registers, with elements of `size` bytes."""
        return matrices.needed_by(accumulator, shape, side)

    def scale_layout(self, accumulator: Layout, shape: Shape) -> Layout:
        """Of either block of `Dot.scales`, if it takes those."""
        raise NotImplementedError

    def takes_from_registers(self, dot: Dot) -> bool:
        """Whether that is open to the left operand of this dot, if its space is "either"."""
        return True

    def tensor_columns(self, block: Block, *, holds_scales: bool = False) -> int:
        """Those that its sums, its left operand or its scales take in tensor memory."""
        return 0

    def dealings(self, depth: int, size: int) -> list[MmaAtom]:
        """Itself, and its forms that deal `depth` elements of `size` out to lanes in other ways."""
        return [self]

    def shared_layout(
        self, shape: Shape, size: int, axis: int, depth_axis: int, side: Side
    ) -> SharedLayout:
        """Of an operand whose neighbours along `axis` are to be neighbours in shared memory."""
        return slabs(shape, size, axis)

    def can_read(self, shared_layout: SharedLayout, side: Side) -> bool:
        return True

    # What bars an asynchronous `dot` from staying in flight. Each gives a `Remark`'s rule, if any.

    def bars_running_through(self, dot: Dot, op: Op) -> str | None:
        return None

    def bars_accumulating(self, dot: Dot, later: Dot) -> str | None:
        return None

    def bars_next_iteration(self, dot: Dot, body: Region) -> str | None:
        return None

    def has_registers(self, words: int) -> bool:
        """Whether a thread can issue it while it holds so many words of blocks."""
        return True


class SharedFma(MmaAtom):
    """Multiply-adds, which keep the full precision of `f32` and `f64`."""

    spaces = ("shared", "shared")

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        """Each thread takes up to 4 adjacent columns of several rows, to reuse what it reads."""
        spare = bits.log2(bits.volume(shape)) - bits.log2(threads.count)
        columns = bits.bits_of(bits.field(shape, len(shape) - 1))
        rows = bits.minor_to_major(shape)[len(columns) :]
        spread = columns[min(max((spare + 1) // 2, 0), 2) :]
        return from_thread_bases(shape, (*spread[:4], *rows, *spread[4:]), threads)


class ThreadFma(MmaAtom):
    """Multiply-adds too, for a batch of matrices so tiny that they would waste a matrix unit."""

    spaces = ("registers", "registers")

    def result_layout(self, shape: Shape, threads: Threads, *, chained: bool = False) -> Layout:
        """Each thread takes whole matrices, if there are enough. Then no operand is held twice."""
        bases = [bit for axis in range(len(shape)) for bit in bits.bits_of(bits.field(shape, axis))]
        return from_thread_bases(shape, bases, threads)


class MatrixAtom(MmaAtom):
    """An instruction of a matrix unit. It takes `f32` operands as `tf32`, unless it `keeps_f32`."""

    # The least that one instruction multiplies: M, N, and the bytes of a row along K.
    rows: ClassVar[int]
    columns: ClassVar[int]
    depth_bytes: ClassVar[int]
    keeps_f32: ClassVar[bool] = False

    def describe(self, dot: Dot) -> str:
        """The instruction that computes `dot`, for `explain`."""
        return f"m{self.rows}n{self.columns} on {dot.a.element}"

    def misfit(self, shape: Shape, element: Number, threads: Threads) -> str | None:
        """Why `threads` cannot make a result of `shape` from operands of `element`, if so."""
        return None

    def with_scales(self, dot: Dot, threads: Threads) -> MatrixAtom | str:
        """Its form that takes `dot` with its `scales`, or why it has none."""
        return "the tensor cores take no scales"

    def operand_type(self, element: Number) -> Number:
        """What it takes operands of `element` as. That type holds them exactly."""
        return element

    def longest_sum(self, element: Number) -> int | None:
        """If it adds at reduced precision, how many products it can be trusted with."""
        return None
