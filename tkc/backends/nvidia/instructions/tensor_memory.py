"""Take and free tensor memory, and move blocks between it and registers.

An address there is a lane in its upper half and a column in its lower. Each access is followed by
its wait and stands between the two fences that let a barrier order it with a dot (PTX ISA, "Memory
Consistency Model for 5th generation of TensorCore operations").
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tkc.backends.nvidia import blackwell
from tkc.backends.nvidia.hardware import DOT_BARRIERS, LANE_BITS, WARP_SIZE, WARPGROUP
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import ops
from tkc.ir import tensor_memory as tensor
from tkc.ir.core import Value
from tkc.ir.tensor_memory import TensorBuffer
from tkc.ir.types import U64, Block
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.layout.shared import WORD
from tkc.lower import unit_factors, words
from tkc.lower.llvm import Scalar, integer, type_of, zero
from tkc.lower.shared_memory import address_of
from tkc.lower.thread import Registers

_LANE_SHIFT = 16
_MOST_WORDS = 32  # in one access; more would hold registers that the arithmetic could use


def lower_tensor_op(t: PtxThread, op: tensor.TensorOp) -> Registers | None:
    match op:
        case tensor.TensorMemory():
            _take(t, op)
        case tensor.FreeTensorMemory():
            _free(t, op)
        case tensor.WriteTensor():
            _write(t, op)
        case tensor.ReadTensor():
            fence(t, "after")
            if op.is_deferred:
                t.deferred.add(op)
                t.readers[op] = partial(_read, t, op)
                return None
            registers = t.layout(op).registers
            block = dict(zip(registers, _read(t, op, registers), strict=True))
            fence(t, "before")
            return block
        case tensor.EndRead():
            fence(t, "before")
    return None


def fence(t: PtxThread, side: str) -> None:
    ptx.emit(t.b, f"tcgen05.fence::{side}_thread_sync")


def buffer_address(t: PtxThread, buffer: Value, slot: Value | None) -> Scalar:
    assert isinstance(buffer, TensorBuffer)
    first = t.b.binary("add", t.scalar(buffer.memory), buffer.first)
    return t.b.binary(
        "add", first, t.b.binary("mul", t.scalar(slot), buffer.columns) if slot else 0
    )


# The memory, and the barriers that count its dots


def dot_barrier(t: PtxThread, memory: Value, number: Scalar) -> ptx.Address:
    """The dots of the computing warps take the barriers in turn."""
    assert isinstance(memory, tensor.TensorMemory)
    offset = t.b.binary("mul", t.b.binary("and", number, DOT_BARRIERS - 1), U64.size)
    return ptx.Address(t.b.binary("add", address_of(t, memory.words), offset))


def await_dot(t: PtxThread, memory: Value, back: int) -> None:
    """Wait for the dot that is so far back, if there has been one. The last is 1 back."""
    b = t.b
    number = b.binary("sub", b.effect("i32", f"load i32, {t.dots_issued}"), back)
    parity = b.binary("and", b.binary("lshr", number, bits.log2(DOT_BARRIERS)), 1)
    opcode = "mbarrier.try_wait.parity.shared::cta.b64"
    ptx.repeat_until(b, opcode, dot_barrier(t, memory, number), parity)


def _take(t: PtxThread, op: tensor.TensorMemory) -> None:
    """Every thread of the program comes here, before any takes a role."""
    b = t.b
    word = ptx.Address(address_of(t, op.words), offset=DOT_BARRIERS * U64.size)

    def initialise() -> None:
        for number in map(integer, range(DOT_BARRIERS)):
            ptx.emit(b, "mbarrier.init.shared::cta.b64", dot_barrier(t, op, number), 1)

    def take() -> None:
        ptx.emit(b, "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32", word, op.columns)
        ptx.emit(b, "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned")

    b.branch(b.compare("eq", t.warp(), 0), take)
    b.branch(b.compare("eq", t.index, 0), initialise)
    fence(t, "before")
    ptx.emit(b, "bar.sync", 0)
    fence(t, "after")
    (address,) = ptx.emit(b, "ld.shared.b32", ptx.Out("i32"), word)
    t.values[op] = {0: t.shuffle("index", address, 0)}  # so that `ptxas` knows it to be uniform
    t.tensor_memory, t.dots_issued = op, b.variable(integer(0))


def _free(t: PtxThread, op: tensor.FreeTensorMemory) -> None:
    memory = op.memory
    assert isinstance(memory, tensor.TensorMemory)

    def free() -> None:
        # No barrier may be signalled once the program has gone.
        for back in range(1, DOT_BARRIERS + 1) if t.has_issued else ():
            await_dot(t, memory, back)
        fence(t, "after")
        opcode = "tcgen05.dealloc.cta_group::1.sync.aligned.b32"
        ptx.emit(t.b, opcode, t.scalar(memory), memory.columns)

    t.barrier()
    t.b.branch(t.b.compare("eq", t.warp(), 0), free)


# Blocks


class _Held:
    """A buffer, as the threads reach it that hold its block in `layout`."""

    def __init__(self, t: PtxThread, buffer: Value, slot: Value | None, layout: Layout) -> None:
        assert isinstance(buffer, TensorBuffer)
        self.t, self.buffer, self.layout = t, buffer, layout
        b, self.per_word = t.b, WORD // buffer.element.size
        quarter = b.binary("and", t.warp(), WARPGROUP - 1)
        lanes = b.binary("shl", quarter, _LANE_SHIFT + LANE_BITS)
        self.address = b.binary("add", buffer_address(t, buffer, slot), lanes)
        for bit in range(bits.log2(WARPGROUP), len(layout.warp)):
            chosen = b.binary("and", b.binary("lshr", t.warp(), bit), 1)
            moved = b.binary("mul", chosen, self._column(layout.warp[bit]))
            self.address = b.binary("add", self.address, moved)
        # With 16 rows to a warp, its second half holds other columns.
        apart = self._column(layout.lane[-1])
        self.form, self.halves = (f"16x{WARP_SIZE}bx2", [apart]) if apart else ("32x32b", [])

    def _column(self, position: int) -> int:
        buffer = self.buffer
        row, column = (bits.coordinate(buffer.shape, axis, position) for axis in (0, 1))
        block = Block(buffer.shape, buffer.element)
        return blackwell.column_of(block, row, column, holds_scales=buffer.holds_scales)

    def runs(self) -> Iterator[tuple[ptx.Address, list[int]]]:
        """For each access, where it starts, and the first register of each of its words."""
        firsts = (
            register for register in self.layout.registers if not self._place_in_word(register)
        )
        by_column = {self._column(register): register for register in firsts}
        while by_column:
            start, count = min(by_column), 1
            while count < _MOST_WORDS and all(start + n in by_column for n in range(2 * count)):
                count *= 2
            registers = [by_column.pop(start + n) for n in range(count)]
            yield ptx.Address(self.address, offset=start), registers

    def _place_in_word(self, register: int) -> int:
        return bits.coordinate(self.buffer.shape, 1, register) % self.per_word

    def opcode(self, access: str, count: int) -> str:
        return f"tcgen05.{access}.sync.aligned.{self.form}.x{count}.b32"


def _read(t: PtxThread, op: tensor.ReadTensor, registers: Sequence[int]) -> list[Scalar]:
    """Whole runs are read, and remembered for those who ask for the rest."""
    b, held, wanted = t.b, _Held(t, op.buffer, op.slot, t.layout(op)), set(registers)
    read: Registers = {}
    for address, run in held.runs():
        if not wanted.isdisjoint(run) and b.recall((op, run[0])) is None:
            outputs = [ptx.Out(type_of(op.element))] * len(run)
            loaded = ptx.emit(b, held.opcode("ld", len(run)), outputs, address, *held.halves)
            read.update(zip(run, loaded, strict=True))
    if read:
        ready = ptx.emit(b, "tcgen05.wait::ld.sync.aligned", pinned=list(read.values()))
        for register, value in zip(read, ready, strict=True):
            b.remember((op, register), value)
    return [b.recall((op, register)) for register in registers]


def _write(t: PtxThread, op: tensor.WriteTensor) -> None:
    b, layout = t.b, t.layout(op)
    held, padding = _Held(t, op.buffer, op.slot, layout), zero(type_of(op.value.element))
    columns = op.value.shape[1]

    def write() -> None:
        for address, run in held.runs():
            spans = [(first, columns - bits.coordinate(layout.shape, 1, first)) for first in run]
            registers = [x + n for x, left in spans for n in range(min(held.per_word, left))]
            values = iter(t.fetch(op.value, layout, registers))
            elements = [
                next(values) if n < left else padding
                for _, left in spans
                for n in range(held.per_word)
            ]
            ptx.emit(b, held.opcode("st", len(run)), address, *held.halves, words.pack(b, elements))
        ptx.emit(b, "tcgen05.wait::st.sync.aligned")

    fence(t, "after")
    if held.buffer.holds_scales and t.num_warps > WARPGROUP:  # the others hold copies
        b.branch(b.compare("ult", t.warp(), WARPGROUP), write)
    elif changes := _rescales(t, op):
        b.branch(changes, write, rare=True)
    else:
        write()
    fence(t, "before")


def _rescales(t: PtxThread, op: tensor.WriteTensor) -> Scalar | None:
    """If it puts back what is there times factors that are likely to be 1: whether any is not."""
    match op.value:
        case ops.Binary("mul", tensor.ReadTensor(buffer, is_deferred=True)) as product:
            return unit_factors.any_differs(t, product) if buffer is op.buffer else None
    return None
