"""NVIDIA's GPUs, as targets."""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.nvidia import hardware
from tkc.backends.nvidia.atoms import MmaSync, Wgmma
from tkc.backends.nvidia.copy_engine import Tma
from tkc.backends.nvidia.hardware import CHIPS, WARP_SIZE, WARPGROUP
from tkc.ir.target import KIB, Costs, Multiprocessor, Producers, Target
from tkc.ir.types import BF16, F16, F32
from tkc.layout.shared import MatrixMoves
from tkc.support.records import record

# The rates of the tensor cores are the data sheets'. The rest were fitted to an H200, where each
# candidate schedule of other libraries' kernels was timed. No other GPU was measured.
_HOPPER = Costs(
    load_latency=1500,
    cached_latency=300,
    load_rate=53,
    matrix_rate=1300,
    async_matrix_rate=2048,
    dot_latency=75,
    barrier=65,
    copy_issue=2.5,
    copy_time=40,
    lone_warp=1.3,
    drain=700,
    engine_issue=130,
    engine_start=2000,
    producer_start=200,
    independence=0.15,
    sharpness=3,
    greed=1.5,
    tightness=0.27,
    spill=20,
)
_AMPERE = replace(_HOPPER, matrix_rate=1024, load_rate=24)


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


def target_for(sm: int, portable: bool = False) -> NvidiaTarget:
    is_hopper = sm == 90 and not portable
    return NvidiaTarget(
        name=f"sm_{sm}",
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
        costs=_HOPPER if sm >= 90 else _AMPERE,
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
