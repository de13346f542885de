"""The warpgroup's asynchronous matrix multiply.

The product is computed when it is issued. That cannot be observed: until the wait, any other use
of the accumulator is a fault, and so is any write to the operands.
"""

from __future__ import annotations

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, U32, U64, WARPGROUP, Array, Indices, Type
from tkc.simulator.descriptors import CHUNK, DEPTH, chunk_addresses, wgmma_matrix
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions import fragments
from tkc.simulator.instructions.matrices import fragment, take_shape
from tkc.simulator.lanes import Lanes
from tkc.simulator.program import Reader, Register
from tkc.support.records import record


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
        shape = (DEPTH // 2, 2 * self.extent) if self.transposed else (self.extent, DEPTH)
        addresses = chunk_addresses(wgmma_matrix(int(descriptors[0])), *shape, self.transposed)
        shared = cluster.shared
        offsets = shared.offsets(addresses, CHUNK, threads[:1].repeat(len(addresses)))
        shared.shadow.begin_read(offsets, CHUNK, threads)
        values = fragments.numbers(shared.gather(offsets, CHUNK), self.element)
        if self.transposed:
            return values.reshape(-1, self.extent).T, offsets
        return values.reshape(self.extent, -1), offsets


class _Multiply:
    def __init__(self, instruction: Instruction) -> None:
        modifiers = instruction.modifiers
        m, n, k = take_shape(instruction)
        self._saturate = modifiers.flag("satfinite")
        self._result, self._a_type, b_type = (modifiers.type() for _ in range(3))
        if m != 64 or n not in range(8, 257, 8) or k * b_type.size != DEPTH:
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
                cluster.shared.shadow.end_read(offsets, CHUNK, first, agent)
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
