"""What an entry takes of a multiprocessor: its shared memory, its warps, and how many fit."""

from __future__ import annotations

from tkc.artifact.manifest import Entry
from tkc.backends.nvidia import hopper
from tkc.backends.nvidia.hardware import CHIPS, REGISTER_FILE, REGISTER_STEP, SCHEDULERS, WARP_SIZE
from tkc.backends.nvidia.target import NvidiaTarget
from tkc.frontend.errors import count
from tkc.ir import channels, ops, transfers, turns
from tkc.ir.core import Kernel, Op
from tkc.ir.target import KIB
from tkc.ir.transfers import allocations
from tkc.tools.explain.report import Buffer, Occupancy

# As in the CUDA toolkit's occupancy calculator, `cuda_occupancy.h`.
_SHARED_UNIT = 128
_SHARED_RESERVED = KIB  # by the driver, for each program


def occupancy(entry: Entry, target: NvidiaTarget) -> Occupancy:
    chip = CHIPS[target.sm]
    warps = entry.block[0] // WARP_SIZE
    registers = _round_up(max(entry.registers, 1), REGISTER_STEP) * WARP_SIZE
    shared = _round_up(entry.shared_bytes + _SHARED_RESERVED, _SHARED_UNIT)
    fitting = {
        "registers": REGISTER_FILE // SCHEDULERS // registers * SCHEDULERS // warps,
        "shared memory": (target.shared_limit + _SHARED_RESERVED) // shared,
        "warp slots": chip.resident_warps // warps,
        "program slots": chip.resident_programs,
    }
    programs = min(fitting.values())
    limits = tuple(resource for resource, most in fitting.items() if most == programs)
    return Occupancy(programs, programs * warps, chip.resident_warps, limits)


def _round_up(amount: int, unit: int) -> int:
    return amount + -amount % unit


def roles(kernel: Kernel, num_warps: int) -> str | None:
    op = next((op for op in kernel.body.ops if isinstance(op, channels.Roles)), None)
    if op is None:
        return None
    parts = [f"{count(num_warps, 'warp')} to compute, {op.producer_warps} to load"]
    if op.registers:
        parts.append(f"they keep {op.registers[1]} and {op.registers[0]} registers")
    if any(isinstance(inner, turns.TakeTurn) for inner in op.consumer.walk()):
        parts.append("the warpgroups take turns on the tensor cores")
    if op.cluster > 1:
        parts.append(f"clusters of {op.cluster} programs")
    return "; ".join(parts)


def buffers(kernel: Kernel) -> tuple[Buffer, ...]:
    # The first op to touch a buffer fills it, and so says what it is for.
    fillers = {x: op for op in reversed(list(kernel.body.walk())) for x in channels.buffers(op)}
    found = (
        Buffer(alloc.offset or 0, alloc.bytes, alloc.slots, _purpose(alloc, filler), alloc.span)
        for alloc in allocations(kernel)
        if (filler := fillers.get(alloc))
    )
    return tuple(sorted(found, key=lambda buffer: buffer.offset))


def _purpose(alloc: transfers.Alloc, filler: Op) -> str:
    match filler:
        case channels.Channel():
            return "a channel's barriers"
        case transfers.Convert():
            return "a layout conversion"
        case ops.Reduce() | ops.Scan():
            return "the warps' partial results"
        case hopper.StoreTile():
            return "scratch for a TMA store"
    block = f"{alloc.held}{list(alloc.shape)}"
    return f"{alloc.slots} stages of {block}" if alloc.slots > 1 else f"a block of {block}"
