"""What the compiler may know of a GPU, whoever makes it.

Passes, analyses and the lowering ask a `Target`, and never whose it is. A back end makes its own,
as a subclass that adds what only that back end reads.
"""

from __future__ import annotations

from tkc.ir.atoms import MatrixAtom
from tkc.ir.copy_engine import CopyEngine
from tkc.layout.distributed import Threads
from tkc.layout.shared import MatrixMoves
from tkc.support.records import record

KIB = 1024


@record(kw_only=True)
class Target:
    name: str  # as messages give it
    warp_size: int  # the lanes in a warp
    register_file: int  # the 32-bit registers that the programs of one multiprocessor share
    shared_limit: int  # the bytes of shared memory that one program may use
    vector_bytes: int  # the widest global access that one thread makes
    min_copy_bytes: int  # the narrowest asynchronous copy from global to shared memory
    matrix_moves: MatrixMoves  # to and from shared memory
    atoms: tuple[MatrixAtom, ...]  # best first; the last takes every dot at full precision
    copy_engine: CopyEngine | None = None

    def threads(self, num_warps: int) -> Threads:
        return Threads(self.warp_size, num_warps)
