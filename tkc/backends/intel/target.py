"""SPIR-V as a target. One module serves many devices, so it counts on what all of them have."""

from __future__ import annotations

from tkc.backends.intel.atoms import RowFma
from tkc.ir.target import FITTED_COSTS, KIB, Multiprocessor, Target
from tkc.layout.shared import MatrixMoves

SUB_GROUP_SIZE = 32


class SpirvTarget(Target):
    def block(self, num_threads: int) -> tuple[int, int, int]:
        """Intel's drivers make a sub-group of each row."""
        return SUB_GROUP_SIZE, num_threads // SUB_GROUP_SIZE, 1


SPIRV = SpirvTarget(
    name="spirv",
    warp_size=SUB_GROUP_SIZE,
    # An Xe-core of `pvc`: 8 vector engines, each with 64 KiB of registers for 8 sub-groups.
    multiprocessor=Multiprocessor(
        schedulers=8,
        register_file=128 * KIB,
        register_step=64,
        thread_registers=64,
        program_warps=32,
        resident_warps=64,
        resident_programs=32,
        shared_step=KIB,
        shared_reserved=0,
        shared_parts=2,
    ),
    costs=FITTED_COSTS,
    shared_limit=64 * KIB,  # of `dg2`
    shared_spare=64 * KIB,  # `pvc` has it, and a CPU
    vector_bytes=8,
    prefers_runs=True,
    min_copy_bytes=None,
    matrix_moves=MatrixMoves(reads=False, writes=False),
    atoms=(),
    multiply_adds=RowFma(),
    looped_depth=4,
)
