"""The `tcgen05` instructions of a warp: allocation, `ld` and `st`, their waits, and the fences.

Warp `w` reaches only the lanes from `32 (w % 4)`. Its thread `t` holds in register `r`:

    shape       lane                    column
    32x32b      t                       r
    16x32bx2    t % 16                  r + (t / 16) split
    16x64b      t / 4 + 8 (t % 2)       2r + t / 2 % 2
    16x128b     t / 4 + 8 (r % 2)       4 (r / 2) + t % 4
    16x256b     t / 4 + 8 (r / 2 % 2)   8 (r / 4) + 2 (t % 4) + r % 2

With `.pack::16b` or `.unpack::16b`, each such column is the lower halves of two.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import U32, WARP, Array, Indices, Mask
from tkc.simulator.fault import Fault, forbid
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.instructions.memory import shared_address
from tkc.simulator.lanes import Lanes
from tkc.simulator.pending import Transfers
from tkc.simulator.program import Reader, Register
from tkc.simulator.tensor_memory import BAND, COLUMNS, LANES, lane_and_column

_REGISTERS = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}  # for `.x1`
_REPEATS = [f"x{1 << power}" for power in range(8)]
_MOST_REGISTERS = 128


def _warps(lanes: Lanes) -> Indices:
    """A row of threads for each warp, once they have converged."""
    return lanes.threads.reshape(-1, WARP)


def _agreed(values: Array, warp: Indices, what: str) -> int:
    forbid(values[warp] != values[warp[0]], warp, f"the warp disagrees on {what}")
    return int(values[warp[0]])


@decodes("tcgen05.alloc")
def _allocate(instruction: Instruction) -> None:
    instruction.modifiers.require_all("cta_group::1", "sync", "aligned", "b32")
    read_target = shared_address(instruction, instruction.operands[0])
    read_size = instruction.read(instruction.operands[1], U32)

    def allocate(cluster: Cluster, warp: Indices) -> bool:
        memory, shared = cluster.tensor_cores.memory_of(warp), cluster.shared
        columns = memory.find_room(_agreed(read_size(cluster), warp, "the number of columns"))
        if columns is None:
            return False
        memory.allocate(columns, cluster.statement)
        _agreed(read_target(cluster), warp, "where the address goes")
        offset = shared.offsets(read_target(cluster)[warp[:1]], 4, warp[:1])
        shared.shadow.write(
            offset, 4, warp[:1], cluster.ordering.first_warp + warp[:1] // WARP, None
        )
        shared.scatter(offset, np.array([[columns.start]], np.uint32).view(np.uint8))
        cluster.launch.forms.add(f"alloc of {len(columns)} columns")
        return True

    def blocked(cluster: Cluster, lanes: Lanes) -> Mask:
        waiting = np.zeros(cluster.width, bool)
        for warp in _warps(lanes):
            waiting[warp] = not allocate(cluster, warp)
        return waiting

    instruction.converge(whole=True)
    instruction.gate(blocked, "free columns of tensor memory")


@decodes("tcgen05.dealloc")
def _deallocate(instruction: Instruction) -> None:
    instruction.modifiers.require_all("cta_group::1", "sync", "aligned", "b32")
    read_address, read_size = (instruction.read(text, U32) for text in instruction.operands)
    instruction.converge(whole=True)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for warp in _warps(lanes):
            address = _agreed(read_address(cluster), warp, "the address")
            size = _agreed(read_size(cluster), warp, "the number of columns")
            cluster.tensor_cores.free(warp, address, size)


@decodes("tcgen05.relinquish_alloc_permit")
def _relinquish(instruction: Instruction) -> None:
    instruction.modifiers.require_all("cta_group::1", "sync", "aligned")
    instruction.converge(whole=True)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for warp in _warps(lanes):
            cluster.tensor_cores.memory_of(warp).may_allocate = False


def _fragment(shape: str, registers: int) -> tuple[Indices, Indices]:
    """The lane and the column of each register of each thread, but for a split."""
    t, r = np.mgrid[:WARP, :registers]
    return {
        "32x32b": (t, r),
        "16x32bx2": (t % 16, r),
        "16x64b": (t // 4 + 8 * (t % 2), 2 * r + t // 2 % 2),
        "16x128b": (t // 4 + 8 * (r % 2), 4 * (r // 2) + t % 4),
        "16x256b": (t // 4 + 8 * (r // 2 % 2), 8 * (r // 4) + 2 * (t % 4) + r % 2),
    }[shape]


class _Transfer:
    """The places in tensor memory of an `ld` or an `st`."""

    def __init__(
        self, instruction: Instruction, name: str, address: str, split: list[str], registers: int
    ) -> None:
        modifiers = instruction.modifiers
        modifiers.require_all("sync", "aligned", "b32")
        shape, repeat = modifiers.require(*_REGISTERS), modifiers.require(*_REPEATS)
        packing = modifiers.take("pack::16b" if name == "ld" else "unpack::16b")
        is_whole = registers == _REGISTERS[shape] * int(repeat[1:]) <= _MOST_REGISTERS
        if not is_whole or len(split) != (shape == "16x32bx2"):
            raise modifiers.unsupported()
        lanes, columns = _fragment(shape, registers)
        if packing:
            columns = np.stack([2 * columns, 2 * columns + 1], axis=2).reshape(WARP, -1)
            lanes = lanes.repeat(2, axis=1)
        self._height, self._width = int(lanes.max()) + 1, int(columns.max()) + 1
        self._starts = [0, *map(instruction.integer, split)]
        columns[WARP // 2 :] += self._starts[-1]
        self._places = lanes * COLUMNS + columns
        self._address, self._name = instruction.address(address), name
        self._form = ".".join(filter(None, (name, shape, repeat, packing)))
        self.is_packed = packing is not None

    def issue(self, cluster: Cluster, lanes: Lanes) -> Iterator[tuple[Indices, Array, Indices]]:
        """For each warp: its threads, its CTA's words, and a row of places for each thread."""
        addresses, cores = self._address(cluster), cluster.tensor_cores
        cluster.launch.forms.add(self._form)
        for warp in _warps(lanes):
            lane, column = lane_and_column(_agreed(addresses, warp, "the address"))
            own = int(warp[0]) % LANES
            if lane not in range(own, own + WARP, self._height):
                reach = f"the warp may reach only lanes {own} to {own + WARP - 1} of tensor memory"
                raise Fault(f"{reach}, and not {self._height} from lane {lane}", int(warp[0]))
            memory, cells = cores.memory_of(warp), 0
            bands = range(lane // BAND, (lane + self._height) // BAND)
            for start in self._starts:
                cells |= memory.cells(bands, column + start, self._width)
            cores.transfer(self._name, warp, cells)
            yield warp, memory.words.reshape(-1), self._places + (lane * COLUMNS + column)


@decodes("tcgen05.ld")
def _load(instruction: Instruction) -> None:
    target, address, *split = instruction.operands
    names = instruction.vector(target)
    transfer = _Transfer(instruction, "ld", address, split, len(names))
    writes = [instruction.write(name, U32) for name in names]
    instruction.converge(whole=True)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        data = np.concatenate(
            [words[places] for _, words, places in transfer.issue(cluster, lanes)]
        )
        if transfer.is_packed:
            data = data.astype(np.uint16).view(np.uint32)
        for write, values in zip(writes, data.T.copy(), strict=True):
            write.set_picked(cluster, lanes, values)
        for warp in lanes.warps:
            cluster.transfers.setdefault(warp, Transfers()).loading.update(w.slot for w in writes)


@decodes("tcgen05.st")
def _store(instruction: Instruction) -> None:
    address, *split, source = instruction.operands
    names = instruction.vector(source)
    transfer = _Transfer(instruction, "st", address, split, len(names))
    read: Reader = instruction.read_rows(names, U32)
    slots = [each.slot for each in map(instruction.symbol, names) if isinstance(each, Register)]
    instruction.converge(whole=True)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        data = read(cluster).view(np.uint32)
        if transfer.is_packed:  # the ISA does not say what the upper halves get
            data = data.view(np.uint16) | np.uint32(0xFFFF0000)
        for warp, words, places in transfer.issue(cluster, lanes):
            words[places] = data[warp]
            message = "the two halves of the warp store different values to one place"
            forbid((words[places] != data[warp]).any(axis=1), warp, message)
        for number in lanes.warps:
            cluster.transfers.setdefault(number, Transfers()).storing.update(slots)


@decodes("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(instruction: Instruction) -> None:
    instruction.modifiers.require_all("sync", "aligned")
    name = "ld" if instruction.modifiers.has("wait::ld") else "st"
    instruction.converge()

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        for warp in lanes.warps:
            cluster.tensor_cores.finish_transfers(name, warp)
            if transfers := cluster.transfers.pop(warp, None):
                (transfers.loading if name == "ld" else transfers.storing).clear()
                if transfers.loading or transfers.storing:
                    cluster.transfers[warp] = transfers


@decodes("tcgen05.fence::before_thread_sync")
def _fence_before(instruction: Instruction) -> None:
    instruction.step(lambda cluster, lanes: cluster.tensor_cores.fence_before(lanes.threads))


@decodes("tcgen05.fence::after_thread_sync")
def _fence_after(instruction: Instruction) -> None:
    instruction.step(lambda cluster, lanes: cluster.tensor_cores.fence_after(lanes.threads))
