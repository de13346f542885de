"""NVIDIA's GPUs, as targets."""

from __future__ import annotations

from tkc.backends.nvidia.atoms import MmaSync, Wgmma
from tkc.backends.nvidia.copy_engine import Tma
from tkc.backends.nvidia.hardware import CHIPS, REGISTER_FILE, WARP_SIZE
from tkc.ir.target import KIB, Target
from tkc.layout.shared import MatrixMoves
from tkc.support.records import record


@record(kw_only=True)
class NvidiaTarget(Target):
    sm: int
    portable: bool  # forbids instructions that later GPUs lack
    ptx_version: int

    @property
    def converts_f8(self) -> bool:
        return self.sm >= 89

    @property
    def has_wgmma(self) -> bool:
        return Wgmma() in self.atoms


def target_for(sm: int, portable: bool = False) -> NvidiaTarget:
    is_hopper = sm == 90 and not portable
    return NvidiaTarget(
        name=f"sm_{sm}",
        warp_size=WARP_SIZE,
        register_file=REGISTER_FILE,
        shared_limit=CHIPS[sm].shared_kib * KIB,
        vector_bytes=16,
        min_copy_bytes=4,  # `cp.async`
        matrix_moves=MatrixMoves(reads=True, writes=sm >= 90),  # `ldmatrix` and `stmatrix`
        atoms=(Wgmma(), MmaSync()) if is_hopper else (MmaSync(),),
        copy_engine=Tma() if is_hopper else None,
        sm=sm,
        portable=portable,
        ptx_version=CHIPS[sm].ptx_version,
    )
