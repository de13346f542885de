"""TMA: `cp.async.bulk` and `cp.reduce.async.bulk`, with a tensor map or without.

Either form comes down to a `_Transfer`, a list of 16-byte chunks with a place in shared memory and
a place in global memory. A load lands when a wait on its mbarrier needs it. A store reads shared
memory at `wait_group.read`, and writes global memory only at a full wait or at the CTA's exit.
A reduction is a store that combines its data with what it finds then.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tkc.artifact.manifest import FLUSHED_F32
from tkc.host_memory import HostMemory
from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import S32, TYPES, U16, U32, Addresses, Bytes, Indices, Mask
from tkc.simulator.fault import Fault
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions import atomics, remote_copies
from tkc.simulator.instructions.mbarriers import (
    check_remote_arrivals,
    find_barrier,
    multicast_ranks,
)
from tkc.simulator.instructions.memory import take_hints, take_space
from tkc.simulator.lanes import Lanes
from tkc.simulator.pending import BulkStore
from tkc.simulator.spaces import SHARED_SPACES, blaming, load_prefixes, split_generic, swizzle
from tkc.simulator.tensor_map import TENSOR_MAP_SIZE, TensorMap, decode_tensor_map
from tkc.support.records import record

_CHUNK = 16
_BOX_ALIGNMENT = 128
_TENSOR_MAP_ALIGNMENT = 64


@record
class _Transfer:
    offsets: Indices  # in shared memory; they are addresses there until they have been checked
    addresses: Addresses  # in global memory
    lengths: Indices  # how many bytes of each chunk lie inside the tensor
    element: str = ""  # its type, if a tensor map gives one

    @property
    def whole(self) -> Mask:
        return np.asarray(self.lengths == _CHUNK)

    def fetch(self, memory: HostMemory, thread: Indices) -> Bytes:
        threads = thread.repeat(len(self.lengths))
        return load_prefixes(memory, self.addresses, self.lengths, _CHUNK, threads)


_Plan = Callable[[Cluster, Indices], _Transfer]  # for one thread, given as an array of one
_Reduction = Callable[[_Transfer], atomics.Combine]


def _read_tensor_map(cluster: Cluster, address: int, thread: Indices) -> TensorMap:
    if address % _TENSOR_MAP_ALIGNMENT:
        raise Fault(f"a tensor map must be aligned to {_TENSOR_MAP_ALIGNMENT} bytes")
    addresses = np.arange(0, TENSOR_MAP_SIZE, _CHUNK, dtype=np.uint64) + address
    if any(space in ("local", *SHARED_SPACES) for space, *_ in split_generic(addresses)):
        raise Fault("a tensor map must be in parameter, constant or global memory")
    encoded = cluster.space("generic").load(addresses, _CHUNK, thread.repeat(len(addresses)), True)
    return decode_tensor_map(encoded.tobytes())


def _check_box(tensor: TensorMap, start: int, corner: list[int], is_store: bool) -> None:
    size = tensor.element_size
    rules = {
        f"the tensor map has {len(tensor.dims)} axes": len(corner) == len(tensor.dims),
        f"a box must start on {_BOX_ALIGNMENT} bytes of shared memory": start % _BOX_ALIGNMENT == 0,
        "the innermost coordinate must be a multiple of 16 bytes": corner[0] * size % _CHUNK == 0,
        "unsupported box, narrower than its swizzle": tensor.box[0] * size >= tensor.swizzle,
        "a TMA store cannot start at a negative coordinate": not is_store or min(corner) >= 0,
        # The hardware clips a store to whole chunks, and so writes past such an edge.
        "a TMA store needs an innermost extent that is a multiple of 16 bytes": (
            not is_store or tensor.dims[0] * size % _CHUNK == 0
        ),
    }
    for message, holds in rules.items():
        if not holds:
            raise Fault(message)


def _plan_box(instruction: Instruction, shared: str, tensor_operand: str, is_store: bool) -> _Plan:
    rank = int(instruction.modifiers.require("1d", "2d", "3d", "4d", "5d")[0])
    instruction.modifiers.flag("tile")
    map_text, coordinates = instruction.vector(tensor_operand)
    read_start, read_map = instruction.address(shared), instruction.address(map_text)
    readers = [instruction.read(text, S32) for text in instruction.vector(coordinates)]
    if len(readers) != rank:
        raise instruction.modifiers.unsupported()

    def plan(cluster: Cluster, thread: Indices) -> _Transfer:
        start, *corner = (int(read(cluster)[thread[0]]) for read in (read_start, *readers))
        tensor = _read_tensor_map(cluster, int(read_map(cluster)[thread[0]]), thread)
        _check_box(tensor, start, corner, is_store)
        size = tensor.element_size
        places = corner[0] * size + np.arange(0, tensor.box[0] * size, _CHUNK)
        lengths = np.where(places < 0, 0, (tensor.dims[0] * size - places).clip(0, _CHUNK))
        outer = zip(corner[1:], tensor.box[1:], tensor.dims[1:], tensor.strides, strict=True)
        for first, extent, dim, stride in outer:
            indices = first + np.arange(extent)[:, None]
            places = (indices * stride + places).ravel()
            lengths = np.where((indices >= 0) & (indices < dim), lengths, 0).ravel()
        chunks = swizzle(start + _CHUNK * np.arange(len(places)), tensor.swizzle or _CHUNK)
        return _Transfer(chunks, places.astype(np.uint64) + tensor.address, lengths, tensor.element)

    return plan


def _plan_range(instruction: Instruction, shared: str, source: str, size: str) -> _Plan:
    readers = instruction.address(shared), instruction.address(source), instruction.read(size, U32)

    def plan(cluster: Cluster, thread: Indices) -> _Transfer:
        start, address, length = (int(read(cluster)[thread[0]]) for read in readers)
        if length % _CHUNK or not 0 < length <= cluster.shared.stride:
            raise Fault(f"a bulk copy cannot move {length} bytes")
        steps = np.arange(0, length, _CHUNK)
        addresses = steps.astype(np.uint64) + address
        return _Transfer(start + steps, addresses, np.full(len(steps), _CHUNK))

    return plan


def _take_reduction(instruction: Instruction) -> _Reduction:
    modifiers = instruction.modifiers
    if not modifiers.has("tensor"):
        combine = atomics.take_combination(modifiers, modifiers.type(), "global")
        return lambda _: combine
    operation = atomics.take_operation(modifiers)

    def by_element(transfer: _Transfer) -> atomics.Combine:
        operand = TYPES.get(transfer.element.replace("i", "s").removesuffix("ftz"))
        if operand is None or (operation == "add" and operand.name == "s64"):
            raise Fault(f"a tensor map of `{transfer.element}` has no `{operation}`")
        # As measured on an H200: the map's type says whether `f32` sums keep subnormals.
        return atomics.combination(operation, operand, "global", transfer.element == FLUSHED_F32)

    return by_element


@decodes("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(instruction: Instruction) -> None:
    modifiers = instruction.modifiers
    target, source, *rest = operands = take_hints(instruction)
    spaces = take_space(modifiers), take_space(modifiers)
    reduces = modifiers.has("reduce")
    if spaces == ("shared::cluster", "shared"):
        combine = (
            atomics.take_combination(modifiers, modifiers.type(), "shared") if reduces else None
        )
        remote_copies.decode_bulk_copy(instruction, operands, combine)
        return
    is_store = spaces == ("global", "shared")
    is_load = spaces[0] in SHARED_SPACES and spaces[1] == "global" and not reduces
    if not (is_store or is_load):
        raise modifiers.unsupported()
    shared, other = (source, target) if is_store else (target, source)
    if modifiers.flag("tensor"):
        plan = _plan_box(instruction, shared, other, is_store)
    else:
        plan = _plan_range(instruction, shared, other, rest.pop(0))

    def checked(cluster: Cluster, thread: Indices) -> _Transfer:
        transfer, remote = plan(cluster, thread), "shared::cluster" in spaces
        threads = thread.repeat(len(transfer.offsets))
        offsets = cluster.shared.offsets(transfer.offsets, _CHUNK, threads, remote=remote)
        return replace(transfer, offsets=offsets)

    if is_store:
        _store(instruction, checked, _take_reduction(instruction) if reduces else None)
    else:
        _load(instruction, checked, rest)


def _load(instruction: Instruction, plan: _Plan, operands: list[str]) -> None:
    instruction.modifiers.require("mbarrier::complete_tx::bytes")
    read_barrier = instruction.address(operands[0])
    multicasts = instruction.modifiers.flag("multicast::cluster")
    read_ctas = instruction.read(operands[1], U16) if multicasts else None

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        shared = cluster.shared
        for thread in lanes.threads[:, None]:
            transfer = plan(cluster, thread)
            barrier = int(shared.offsets(read_barrier(cluster)[thread], 8, thread, remote=True)[0])
            home = barrier // shared.stride
            ranks = multicast_ranks(cluster, read_ctas, thread) if read_ctas else [home]
            for rank in ranks:
                _start_load(cluster, transfer, barrier, (rank - home) * shared.stride, thread)


def _start_load(
    cluster: Cluster, transfer: _Transfer, barrier_offset: int, shift: int, thread: Indices
) -> None:
    """`shift` moves the target and the mbarrier to another CTA of the cluster."""
    shared, memory, offsets = cluster.shared, cluster.launch.memory, transfer.offsets + shift
    barrier = find_barrier(cluster, barrier_offset + shift, thread)
    transfer.fetch(memory, thread)  # so that a fault names this line
    read = transfer.addresses[transfer.lengths > 0]
    cluster.predecessors.check(read, _CHUNK, thread, write=False)
    cluster.global_space.bulk_races.check("load", transfer.addresses, transfer.lengths, thread)
    shared.shadow.begin_bulk_write(offsets, _CHUNK, thread)
    statement = cluster.statement

    def deliver() -> None:
        shared.scatter(offsets, transfer.fetch(memory, thread))
        shared.shadow.end_write(offsets, _CHUNK, np.array([barrier.agent]), generic=False)
        cluster.bulk_loads.remove(statement)
        cluster.progressed = True
        barrier.publish_copies({barrier.agent})
        barrier.expect_bytes(-_CHUNK * len(offsets))

    cluster.bulk_loads.append(statement)
    barrier.deliveries.append(deliver)


def _store(instruction: Instruction, plan: _Plan, reduction: _Reduction | None) -> None:
    instruction.modifiers.require("bulk_group")

    def start(cluster: Cluster, thread: Indices) -> None:
        shared, memory, transfer = cluster.shared, cluster.launch.memory, plan(cluster, thread)
        offsets, addresses = transfer.offsets, transfer.addresses[transfer.whole]
        with blaming(thread):
            memory.check(addresses, _CHUNK, write=True)
        cluster.predecessors.check(addresses, _CHUNK, thread, write=True)
        cluster.global_space.bulk_races.check("store", transfer.addresses, transfer.lengths, thread)
        shared.shadow.begin_read(offsets, _CHUNK, thread)
        combine = reduction(transfer) if reduction else None

        def write(data: Bytes) -> None:
            if combine:
                data = combine(memory.load_vectors(addresses, np.uint8, _CHUNK), data)
            memory.store_vectors(addresses, data)

        def read() -> Callable[[], None]:
            data = shared.gather(offsets[transfer.whole], _CHUNK)
            shared.shadow.end_read(offsets, _CHUNK, int(thread[0]), int(thread[0]))
            return lambda: write(data)

        cluster.bulk_stores.issue(BulkStore(cluster.statement.line, read), thread)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for thread in lanes.threads[:, None]:
            start(cluster, thread)


@decodes("cp.async.bulk.commit_group")
def _commit(instruction: Instruction) -> None:
    instruction.step(lambda cluster, lanes: cluster.bulk_stores.commit(lanes))


@decodes("cp.async.bulk.wait_group")
def _wait(instruction: Instruction) -> None:
    only_reads = instruction.modifiers.flag("read")
    newest = instruction.integer(instruction.operands[0])

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for ticket, rows in cluster.bulk_stores.due(lanes, newest):
            store = ticket.work
            store.write = store.write or store.read()
            if not only_reads:
                store.write()
                ticket.pending &= ~rows


@decodes("cp.async.bulk.prefetch")
def _prefetch(instruction: Instruction) -> None:
    instruction.modifiers.take_prefixed("tensor", "L2", "global", "tile", *"12345")


def finish_asynchronous_work(cluster: Cluster) -> None:
    """At exit the shared memory goes to another CTA, so nothing may still be using it."""
    check_remote_arrivals(cluster)
    cluster.visits.check_exits()
    if "tensor_cores" in vars(cluster):
        cluster.tensor_cores.check_exit()
    if cluster.bulk_loads:
        raise Fault(f"exit before the wait for the copy at {cluster.bulk_loads[0]}")
    for ticket in cluster.bulk_stores.tickets:
        if ticket.work.write is None:
            raise Fault(f"exit before the wait for the store at PTX line {ticket.work.line}")
        if ticket.pending.any():
            ticket.work.write()
