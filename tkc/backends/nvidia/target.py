"""NVIDIA's GPUs, as targets."""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.nvidia import hardware
from tkc.backends.nvidia.atoms import MmaSync, Wgmma
from tkc.backends.nvidia.copy_engine import Tma
from tkc.backends.nvidia.hardware import CHIPS, WARP_SIZE, WARPGROUP
from tkc.ir.atoms import MatrixAtom
from tkc.ir.target import FITTED_COSTS, KIB, Multiprocessor, Producers, Target
from tkc.ir.types import BF16, F16, F32
from tkc.layout.shared import MatrixMoves
from tkc.support.records import record
from tkc.support.targets import WITH_TENSOR_MEMORY, capability

_AMPERE = replace(FITTED_COSTS, matrix_rate=1024, load_rate=24)
_BLACKWELL = replace(FITTED_COSTS, async_matrix_rate=4096)  # by its data sheet; nothing was timed
_ALL_SCALES = 87  # the first version of PTX that has each kind of `tcgen05.mma`


@record(kw_only=True)
class NvidiaTarget(Target):
    copy_engine: Tma | None = None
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

    @property
    def has_tensor_memory(self) -> bool:
        return self.multiprocessor.tensor_columns > 0


def _atoms(name: str, portable: bool) -> tuple[MatrixAtom, ...]:
    if name in WITH_TENSOR_MEMORY:
        from tkc.backends.nvidia.blackwell import Tcgen05  # no other target needs it

        return Tcgen05(takes_integers=name == "sm_100a"), MmaSync()
    return (Wgmma(), MmaSync()) if name == "sm_90" and not portable else (MmaSync(),)


def target_for(name: str, portable: bool = False) -> NvidiaTarget:
    sm = capability(name)
    has_tensor_memory = name in WITH_TENSOR_MEMORY
    has_tma = has_tensor_memory or (sm in (90, 120) and not portable)
    # sm_120 has `setmaxnreg` only as `sm_120a`, and is slow at multicast.
    is_lesser = sm == 120
    producers = Producers(group=WARPGROUP, least_registers=24, can_give_up=not is_lesser)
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
            tensor_columns=hardware.TENSOR_COLUMNS if has_tensor_memory else 0,
        ),
        costs=_BLACKWELL if has_tensor_memory else FITTED_COSTS if sm >= 90 else _AMPERE,
        shared_limit=CHIPS[sm].shared_kib * KIB,
        vector_bytes=16,
        min_copy_bytes=4,  # `cp.async`
        matrix_moves=MatrixMoves(reads=True, writes=sm >= 90),  # `ldmatrix` and `stmatrix`
        atoms=_atoms(name, portable),
        vector_sums=(F16, BF16, F32) if sm >= 90 else (),
        copy_engine=Tma(roves=not is_lesser, multicasts=not is_lesser) if has_tma else None,
        producers=producers if has_tma else None,
        sm=sm,
        portable=portable,
        ptx_version=max(CHIPS[sm].ptx_version, _ALL_SCALES if has_tensor_memory else 0),
    )
