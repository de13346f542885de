"""NVIDIA's GPUs, as targets."""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.nvidia import hardware
from tkc.backends.nvidia.atoms import MmaSync, Wgmma
from tkc.backends.nvidia.copy_engine import Tma
from tkc.backends.nvidia.hardware import CHIPS, WARP_SIZE, WARPGROUP
from tkc.ir.target import FITTED_COSTS, KIB, Multiprocessor, Producers, Target
from tkc.ir.types import BF16, F16, F32
from tkc.layout.shared import MatrixMoves
from tkc.support.records import record
from tkc.support.targets import capability

_AMPERE = replace(FITTED_COSTS, matrix_rate=1024, load_rate=24)


@record(kw_only=True)
class NvidiaTarget(Target):
    sm: int
    portable: bool  # forbids instructions that later GPUs lack
    ptx_version: int

    @property
    def converts_f8(self) -> bool:
        return self.sm >= 89

    @property
    def tf32_rounding(self) -> str:
        """Ties to even take one instruction, where there is one. Ties away always take two."""
        return "rn" if self.sm >= 90 else "rna"

    @property
    def has_wgmma(self) -> bool:
        return Wgmma() in self.atoms


def target_for(name: str, portable: bool = False) -> NvidiaTarget:
    sm = capability(name)
    is_hopper = sm == 90 and not portable
    return NvidiaTarget(
        name=name,
        warp_size=WARP_SIZE,
        multiprocessor=Multiprocessor(
            schedulers=hardware.SCHEDULERS,
            register_file=hardware.REGISTER_FILE,
            register_step=hardware.REGISTER_STEP,
            thread_registers=hardware.MAX_THREAD_REGISTERS,
            program_warps=hardware.MAX_THREADS // WARP_SIZE,
            resident_warps=CHIPS[sm].resident_warps,
            resident_programs=CHIPS[sm].resident_programs,
            shared_step=128,  # this and the next as in `cuda_occupancy.h`
            shared_reserved=KIB,
        ),
        costs=FITTED_COSTS if sm >= 90 else _AMPERE,
        shared_limit=CHIPS[sm].shared_kib * KIB,
        vector_bytes=16,
        min_copy_bytes=4,  # `cp.async`
        matrix_moves=MatrixMoves(reads=True, writes=sm >= 90),  # `ldmatrix` and `stmatrix`
        atoms=(Wgmma(), MmaSync()) if is_hopper else (MmaSync(),),
        vector_sums=(F16, BF16, F32) if sm >= 90 else (),
        copy_engine=Tma() if is_hopper else None,
        producers=Producers(group=WARPGROUP, least_registers=24) if is_hopper else None,
        sm=sm,
        portable=portable,
        ptx_version=CHIPS[sm].ptx_version,
    )
