"""AMD's GPUs, as targets. A *wave* is their warp, and LDS their shared memory.

A multiprocessor is CDNA's compute unit, or RDNA's work-group processor. Each has four SIMDs.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.amd.atoms import TILE, CopyingWmma, DeepMfma, MatrixCoreAtom, Mfma, Wmma
from tkc.ir.target import FITTED_COSTS, KIB, Multiprocessor, Target
from tkc.layout.shared import MatrixMoves

_SIMDS = 4
_MOST_THREADS = 1024  # in a work-group

# A thread's 512 registers are 256 VGPRs and 256 AGPRs, from one file.
_CDNA = Multiprocessor(
    schedulers=_SIMDS,
    register_file=_SIMDS * 512 * 64,
    register_step=8,
    thread_registers=512,
    program_warps=_MOST_THREADS // 64,
    resident_warps=_SIMDS * 8,
    resident_programs=16,
    shared_step=512,
    shared_reserved=0,
)
_RDNA = Multiprocessor(
    schedulers=_SIMDS,
    register_file=_SIMDS * 1536 * 32,
    register_step=24,
    thread_registers=256,
    program_warps=_MOST_THREADS // 32,
    resident_warps=_SIMDS * 16,
    resident_programs=32,
    shared_step=1024,
    shared_reserved=0,
    shared_parts=2,
)


def _target(
    name: str, multiprocessor: Multiprocessor, lds: int, atom: MatrixCoreAtom, matrix_rate: int
) -> Target:
    return Target(
        name=name,
        warp_size=TILE * TILE // atom.held,
        multiprocessor=multiprocessor,
        costs=replace(FITTED_COSTS, matrix_rate=matrix_rate),
        shared_limit=lds,
        vector_bytes=16,
        min_copy_bytes=None,
        matrix_moves=MatrixMoves(reads=False, writes=False),
        atoms=(atom,),
        looped_depth=8,
    )


TARGETS = {
    target.name: target
    for target in (
        _target("gfx942", _CDNA, 64 * KIB, Mfma(), 1024),
        _target("gfx950", replace(_CDNA, shared_step=1280), 160 * KIB, DeepMfma(), 2048),
        _target("gfx1100", _RDNA, 64 * KIB, CopyingWmma(), 512),
        _target("gfx1201", _RDNA, 64 * KIB, Wmma(), 1024),
    )
}
