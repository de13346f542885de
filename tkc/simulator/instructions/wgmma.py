"""The warpgroup's asynchronous matrix multiply.

The product is computed when it is issued. That cannot be observed: until the wait, any other use
of the accumulator is a fault, and so is any write to the operands.

A descriptor names a slice 32 bytes deep in K. With `span` the swizzle's width, `leading` and
`stride` its two byte offsets, and `b` a byte of the contiguous axis, the unswizzled offsets are:

    K-major             row r:  (r / 8) stride + (r % 8) span + b
      with no swizzle           (r / 8) stride + (r % 8) 16 + (b / 16) leading + b % 16
    MN-major            row k:  (k / 8) stride + (k % 8) span + (b / span) leading + b % span
      with no swizzle           the same, with `leading` and `stride` exchanged
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, U64, WARPGROUP, Array, Indices, Type
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions import fragments
from tkc.simulator.instructions.matrices import fragment, take_shape
from tkc.simulator.lanes import Lanes
from tkc.simulator.program import Reader, Register
from tkc.simulator.spaces import swizzle
from tkc.support.records import record

_CHUNK = 16
_DEPTH = 32  # bytes of K
_SPANS = (16, 128, 64, 32)  # by the descriptor's swizzle mode

# The lowest bit of each field (PTX ISA, "Matrix Descriptor Format").
_START, _LEADING, _STRIDE, _BASE_OFFSET, _SWIZZLE = 0, 16, 32, 49, 62
_CHUNKS_MASK, _BASE_OFFSET_MASK = 0x3FFF, 0x7


@lru_cache(maxsize=1024)
def _chunk_addresses(descriptor: int, extent: int, transposed: bool) -> Indices:
    """The 16-byte chunks of an operand with `extent` rows of M or N, in the order of storage."""
    start, leading, stride = (
        (descriptor >> field & _CHUNKS_MASK) * _CHUNK for field in (_START, _LEADING, _STRIDE)
    )
    span = _SPANS[descriptor >> _SWIZZLE]
    if descriptor >> _BASE_OFFSET & _BASE_OFFSET_MASK:
        raise Fault("unsupported descriptor with a base offset")
    if transposed and span == _CHUNK:
        leading, stride = stride, leading
    rows, row_size = (_DEPTH // 2, 2 * extent) if transposed else (extent, _DEPTH)
    row, byte = np.arange(rows)[:, None], np.arange(0, row_size, _CHUNK)
    linear = start + row // 8 * stride + row % 8 * span + byte // span * leading + byte % span
    return swizzle(linear.ravel(), span)


@record
class _SharedOperand:
    descriptor: Reader
    element: Type
    extent: int
    transposed: bool

    def begin_read(self, cluster: Cluster, threads: Indices) -> tuple[Array, Indices]:
        """Return the matrix, [extent, K], and the chunks that are now reserved."""
        descriptors = self.descriptor(cluster)[threads]
        forbid(descriptors != descriptors[0], threads, "the warpgroup disagrees on a descriptor")
        addresses = _chunk_addresses(int(descriptors[0]), self.extent, self.transposed)
        shared = cluster.shared
        offsets = shared.offsets(addresses, _CHUNK, threads[:1].repeat(len(addresses)))
        shared.shadow.begin_read(offsets, _CHUNK, threads)
        values = fragments.numbers(shared.gather(offsets, _CHUNK), self.element)
        if self.transposed:
            return values.reshape(-1, self.extent).T, offsets
        return values.reshape(self.extent, -1), offsets


class _Multiply:
    def __init__(self, instruction: Instruction) -> None:
        modifiers = instruction.modifiers
        m, n, k = take_shape(instruction)
        self._saturate = modifiers.flag("satfinite")
        self._result, self._a_type, b_type = (modifiers.type() for _ in range(3))
        if m != 64 or n not in range(8, 257, 8) or k * b_type.size != _DEPTH:
            raise modifiers.unsupported()
        d, a, b, accumulate, *immediates = instruction.operands
        flags = [instruction.integer(text) for text in immediates]
        self._sign = flags[0] * flags[1] if flags else 1
        *_, transpose_a, transpose_b = (0, 0, *flags[2:])

        self._a: _SharedOperand | Reader
        self._a_slots: list[int] = []
        if a[0] == "{":
            names, word = fragment(instruction, a, k // 2, self._a_type)
            self._a = instruction.read_rows(names, word)
            symbols = map(instruction.symbol, names)
            self._a_slots = [each.slot for each in symbols if isinstance(each, Register)]
        else:
            self._a = _SharedOperand(instruction.read(a, U64), self._a_type, m, bool(transpose_a))
        self._b = _SharedOperand(instruction.read(b, U64), b_type, n, bool(transpose_b))
        self._accumulate = instruction.read(accumulate, PRED)
        names, _ = fragment(instruction, d, n // 2, self._result)
        self._read_d = instruction.read_rows(names, U32)
        self._slots = [instruction.register(name).slot for name in names]
        instruction.allow_in_flight(*names)

    def __call__(self, cluster: Cluster, lanes: Lanes) -> None:
        # The accumulator is up to 128 registers, so it is read and written as one matrix.
        data = self._read_d(cluster)
        for threads in lanes.threads.reshape(-1, WARPGROUP):
            old = fragments.numbers(data[threads], self._result)
            addend = np.where(self._accumulate(cluster)[threads, None], old, 0)
            product = self._issue(cluster, threads)
            data[threads] = fragments.accumulate(product, addend, self._result, self._saturate)
        for slot, values in zip(self._slots, data.view(np.uint32).T.copy(), strict=True):
            cluster.registers[slot] = values

    def _issue(self, cluster: Cluster, threads: Indices) -> Array:
        """Reserve one warpgroup's operands until its wait, and return their dot product."""
        first = int(threads[0])
        warpgroup = cluster.warpgroups[first // WARPGROUP]
        if not warpgroup.has_fenced:
            raise Fault("a `wgmma.fence` must come before the first `wgmma`", first)
        right, reserved = self._b.begin_read(cluster, threads)
        reservations = [reserved]
        if isinstance(self._a, _SharedOperand):
            left, reserved = self._a.begin_read(cluster, threads)
            reservations.append(reserved)
        else:
            left = fragments.matrix_a(self._a(cluster)[threads], self._a_type, 16)
        number = warpgroup.issue(self._slots, self._a_slots)

        def retire() -> None:
            agent = cluster.ordering.first_warpgroup + first // WARPGROUP
            for offsets in reservations:
                cluster.shared.shadow.end_read(offsets, _CHUNK, first, agent)
            warpgroup.retire(number)

        cluster.wgmmas.issue(retire, threads[:1])
        return np.asarray(self._sign * left.reshape(4, 16, -1) @ right.T)


@decodes("wgmma.mma_async.sync.aligned")
def _multiply(instruction: Instruction) -> None:
    instruction.converge(WARPGROUP, whole=True)
    instruction.step(_Multiply(instruction))


@decodes("wgmma.fence.sync.aligned")
def _fence(instruction: Instruction) -> None:
    instruction.converge(WARPGROUP, whole=True)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for number in lanes.warpgroups:
            cluster.warpgroups[number].has_fenced = True


@decodes("wgmma.commit_group.sync.aligned")
def _commit(instruction: Instruction) -> None:
    instruction.converge(WARPGROUP, whole=True)
    instruction.step(lambda cluster, lanes: cluster.wgmmas.commit(lanes))


@decodes("wgmma.wait_group.sync.aligned")
def _wait(instruction: Instruction) -> None:
    newest = instruction.integer(instruction.operands[0])
    instruction.converge(WARPGROUP, whole=True)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for ticket, rows in cluster.wgmmas.due(lanes, newest):
            ticket.pending &= ~rows
            ticket.work()
