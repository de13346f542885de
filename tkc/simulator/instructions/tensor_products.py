"""The `tcgen05` instructions of a single thread: `mma`, `cp` and `commit`.

In tensor memory:

    D           row m in lane m, element n in column n; an `f16` in the lower half of its word
    A           row m in lane m, its 32 bytes in 8 columns
    M of 64     row m in lane 32 (m / 16) + m % 16, counted from lane 0 or 16
    scales      of row or column i in lane i % 32 and column i / 32, once in each 32 lanes
"""

from __future__ import annotations

from functools import cache

import ml_dtypes
import numpy as np

from tkc.simulator import forms
from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, TYPES, U16, U32, U64, WARP, Array, Bytes, Indices
from tkc.simulator.descriptors import CHUNK, DEPTH, SharedMatrix, chunk_addresses, tcgen05_matrix
from tkc.simulator.fault import Fault
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instruction_descriptor import KINDS, Factor, Kind, Product, Scale, decode_product
from tkc.simulator.instructions import fragments
from tkc.simulator.instructions.mbarriers import (
    Barriers,
    find_barrier,
    multicast_ranks,
    note_remote_arrival,
)
from tkc.simulator.lanes import Lanes
from tkc.simulator.tensor_memory import ALL_BANDS, BAND, LANES, TensorMemory, lane_and_column

_SUB_BYTE = {
    "e2m1": (ml_dtypes.float4_e2m1fn, 4),
    "e2m3": (ml_dtypes.float6_e2m3fn, 6),
    "e3m2": (ml_dtypes.float6_e3m2fn, 6),
}
_SCALES = {"ue8m0": ml_dtypes.float8_e8m0fnu, "ue4m3": ml_dtypes.float8_e4m3fn}
_COPY_SHAPES = {"128x256b": (128, 32), "128x128b": (128, 16), "32x128b": (32, 16)}  # rows, bytes


@cache
def _values_of(dtype: type[np.generic]) -> Array:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)


def _numbers(chunks: Bytes, element: str, kind: Kind) -> Array:
    """The elements of each chunk. Those narrower than a byte come first in it, then padding."""
    if element not in _SUB_BYTE:
        return fragments.numbers(chunks, TYPES[element])
    (dtype, width), count = _SUB_BYTE[element], kind.k * CHUNK // DEPTH
    digits = np.unpackbits(chunks, axis=1, count=count * width, bitorder="little")
    codes = digits.reshape(len(chunks), count, width) @ (1 << np.arange(width))
    return np.asarray(_values_of(dtype)[codes])


def _chunks(
    cluster: Cluster, thread: Indices, matrix: SharedMatrix, rows: int, size: int, transposed: bool
) -> Indices:
    pattern = matrix.span * matrix.period
    if matrix.span > CHUNK and matrix.start % pattern >= matrix.span:
        raise Fault(f"the descriptor starts off the {pattern}-byte pattern of its swizzle")
    addresses = chunk_addresses(matrix, rows, size, transposed)
    return cluster.shared.offsets(addresses, CHUNK, thread.repeat(len(addresses)))


def _rows_of(memory: TensorMemory, address: int, m: int, columns: int) -> tuple[Array, int]:
    """A view of D or A as [4, M / 4, columns], and its cells."""
    lane, first = lane_and_column(address)
    height = m // 4
    if lane not in range(0, WARP, height):
        raise Fault(f"a matrix of {m} rows cannot start at lane {lane} of tensor memory")
    cells = memory.cells(ALL_BANDS[lane // BAND :: LANES // m], first, columns)
    quarters = memory.words.reshape(4, WARP, -1)
    return quarters[:, lane : lane + height, first : first + columns], cells


class _Issue:
    """One product, while its operands are gathered."""

    def __init__(self, cluster: Cluster, thread: Indices, kind: Kind) -> None:
        self._cluster, self._thread, self._kind = cluster, thread, kind
        self._memory = cluster.tensor_cores.memory_of(thread)
        self.chunks: list[Indices] = []
        self.cells = 0

    def place(self, operand: str, address: int, m: int, columns: int) -> tuple[Array, int]:
        self._cluster.launch.forms.update(forms.of_place(operand, address))
        return _rows_of(self._memory, address, m, columns)

    def from_shared(self, factor: Factor, descriptor: int) -> Array:
        """[M or N, K]"""
        kind, matrix, transposed = self._kind, tcgen05_matrix(descriptor), factor.is_transposed
        if (matrix.unit > CHUNK) != (transposed and factor.element == "tf32"):
            raise Fault("the swizzle in units of 32 bytes is for MN-major `tf32`, which needs it")
        rows, size = factor.extent, DEPTH
        if transposed:
            rows, size = kind.k, factor.extent * DEPTH // kind.k
        self._cluster.launch.forms.update(forms.of_operand(kind, factor, matrix))
        offsets = _chunks(self._cluster, self._thread, matrix, rows, size, transposed)
        self.chunks.append(offsets)
        chunks = self._cluster.shared.gather(offsets, CHUNK)
        values = _numbers(chunks, factor.element, kind).reshape(rows, -1)
        return values.T if transposed else values

    def from_tensor_memory(self, factor: Factor, address: int, accumulator: int) -> Array:
        if factor.is_transposed:
            raise Fault("an A in tensor memory cannot be transposed")
        if factor.element in _SUB_BYTE and self._kind.k == DEPTH:
            raise Fault(f"unsupported A of padded `{factor.element}` in tensor memory")
        if lane_and_column(address)[0] != lane_and_column(accumulator)[0]:
            raise Fault("A and D must start at the same lane of tensor memory")
        self._cluster.launch.forms.update(forms.of_operand(self._kind, factor, None))
        words, cells = self.place("A", address, factor.extent, DEPTH // 4)
        self.cells |= cells
        chunks = words.copy().view(np.uint8).reshape(-1, CHUNK)
        return _numbers(chunks, factor.element, self._kind).reshape(factor.extent, -1)

    def scales(self, factor: Factor, address: int, scale: Scale) -> Array:
        """[M or N, K]"""
        # CUTLASS repeats the descriptor's choice of byte in the address's top two bits.
        byte, address = divmod(address, 1 << 30)
        if byte not in (0, factor.scale_byte):
            raise Fault(f"the address of the scales of {factor.name} names another byte of a word")
        if factor.scale_byte:
            namer = "the descriptor and the address" if byte else "the descriptor alone"
            self._cluster.launch.forms.add(f"mma: a later byte of the scales, named by {namer}")
        words, cells = self.place(
            f"scales of {factor.name}", address, LANES, -(-factor.extent // WARP)
        )
        self.cells |= cells
        by_row = words.transpose(0, 2, 1).copy().view(np.uint8).reshape(4, -1, 4)
        count = self._kind.k // scale.block
        codes = by_row[:, : factor.extent, factor.scale_byte : factor.scale_byte + count]
        if (codes != codes[0]).any():
            raise Fault(f"the scales of {factor.name} differ between the quarters of the lanes")
        return np.asarray(_values_of(_SCALES[scale.element])[codes[0]].repeat(scale.block, axis=1))


def _take_block(instruction: Instruction, kind: Kind) -> int | None:
    """How many elements share a scale."""
    if not kind.blocks:
        return None
    instruction.modifiers.require("block_scale")
    spellings = {f"block{size}": size for size in kind.blocks}
    spellings |= {f"scale_vec::{kind.k // size}X": size for size in kind.blocks}
    if len(kind.blocks) > 1:
        return spellings[instruction.modifiers.require(*spellings)]
    instruction.modifiers.take(*spellings)
    return kind.blocks[0]


class _Multiply:
    def __init__(self, instruction: Instruction) -> None:
        instruction.modifiers.require("cta_group::1")
        self._kind = KINDS[instruction.modifiers.require(*KINDS)]
        self._block = _take_block(instruction, self._kind)
        d, a, b, descriptor, *options, accumulate = instruction.operands
        self._d, self._b = instruction.address(d), instruction.read(b, U64)
        self._a_is_shared = a[0] != "["
        self._a = instruction.read(a, U64) if self._a_is_shared else instruction.address(a)
        self._descriptor = instruction.read(descriptor, U32)
        self._accumulate = instruction.read(accumulate, PRED)
        if [text[0] for text in options] not in ([["[", "["]] if self._block else [[], ["{"]]):
            raise instruction.modifiers.unsupported()
        self._scales = [instruction.address(text) for text in options if text[0] == "["]
        masks = [word for text in options if text[0] == "{" for word in instruction.vector(text)]
        self._disabled = [instruction.read(word, U32) for word in masks]

    def __call__(self, cluster: Cluster, lanes: Lanes) -> None:
        for thread in lanes.threads[:, None]:
            self._issue(cluster, thread)

    def _issue(self, cluster: Cluster, thread: Indices) -> None:
        readers = self._d, self._a, self._b, self._descriptor, self._accumulate, *self._scales
        d, a, b, descriptor, accumulate, *scales = (int(r(cluster)[thread[0]]) for r in readers)
        if any(read(cluster)[thread[0]] for read in self._disabled):
            raise Fault("unsupported mask of output lanes")
        product = decode_product(descriptor, self._kind, self._block)
        issue = _Issue(cluster, thread, self._kind)
        if self._a_is_shared:
            left = issue.from_shared(product.a, a)
        else:
            left = issue.from_tensor_memory(product.a, a, d)
        right = issue.from_shared(product.b, b)
        if product.scale:
            left = left * issue.scales(product.a, scales[0], product.scale)
            right = right * issue.scales(product.b, scales[1], product.scale)
        if product.a.is_negated != product.b.is_negated:
            left = -left
        m, n = product.a.extent, product.b.extent
        words, cells = issue.place("D", d, m, n)
        cluster.launch.forms.update(forms.of_product(self._kind, product))
        cluster.tensor_cores.enqueue(
            "mma",
            thread,
            issue.chunks,
            read=issue.cells,
            written=cells,
            accumulator=(d, m, n, self._kind),
        )
        _accumulate(words, (left @ right.T).reshape(words.shape), product, bool(accumulate))


def _accumulate(words: Array, total: Array, product: Product, adds: bool) -> None:
    result = TYPES[product.result]
    elements = words.view(result.element)[..., :: 4 // result.size]
    if adds:
        total += elements
    elements[...] = fragments.round_sum(total, result, product.saturates)


@decodes("tcgen05.mma")
def _multiply(instruction: Instruction) -> None:
    instruction.step(_Multiply(instruction))


@decodes("tcgen05.cp")
def _copy(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    modifiers.require("cta_group::1")
    shape = modifiers.require(*_COPY_SHAPES)
    rows, size = _COPY_SHAPES[shape]
    if rows == WARP:
        modifiers.require("warpx4")
    target, source = instruction.operands
    read_target, read_source = instruction.address(target), instruction.read(source, U64)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        cores = cluster.tensor_cores
        for thread in lanes.threads[:, None]:
            address, descriptor = (int(r(cluster)[thread[0]]) for r in (read_target, read_source))
            matrix = tcgen05_matrix(descriptor)
            cluster.launch.forms.add(f"cp.{shape}: {matrix.swizzle_name}")
            offsets = _chunks(cluster, thread, matrix, rows, size, transposed=False)
            words, cells = _rows_of(cores.memory_of(thread), address, LANES, size // 4)
            cores.enqueue("cp", thread, [offsets], written=cells)
            data = cluster.shared.gather(offsets, CHUNK).view(np.uint32)
            words[...] = data.reshape(-1, WARP, size // 4)


@decodes("tcgen05.commit")
def _commit(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    modifiers.require_all("cta_group::1", "mbarrier::arrive::one")
    named = Barriers(instruction, instruction.operands[0], remote=True)
    multicasts = modifiers.flag("multicast::cluster")
    read_ctas = instruction.read(instruction.operands[1], U16) if multicasts else None

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        stride, cluster.progressed = cluster.shared.stride, True
        cluster.launch.forms.add("commit.multicast" if multicasts else "commit")
        offsets = named.offsets(cluster, lanes)
        for thread, offset in zip(lanes.threads[:, None], offsets, strict=True):
            home, place = divmod(int(offset), stride)
            ranks = multicast_ranks(cluster, read_ctas, thread) if read_ctas else [home]
            barriers = [find_barrier(cluster, rank * stride + place, thread) for rank in ranks]
            cluster.tensor_cores.commit(thread, barriers)
            for barrier in barriers:
                if barrier.rank != cluster.geometry.ranks[thread[0]]:
                    note_remote_arrival(cluster, barrier, thread[0])
