"""Choose the options that the author left unset."""

from __future__ import annotations

from tkc.analysis.dependence import in_loops, sources
from tkc.ir import ops
from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.layout import bits

_LEAST_ELEMENTS, _USUAL_ELEMENTS, _MOST_ELEMENTS = 4, 16, 64  # of one block, in each thread
_ACCUMULATORS_PER_THREAD = 128


def default_warps(kernel: Kernel, target: Target) -> int:
    """With dots four, or as many more as it takes to keep each thread's share in its registers."""
    if dots := [op.block.numel for op in kernel.body.walk() if isinstance(op, ops.Dot)]:
        # A dot and the one that it feeds are alive together.
        threads = sum(sorted(dots)[-2:]) // _ACCUMULATORS_PER_THREAD
        return min(max(_warps(threads, target), 4), 16)
    return _streaming_warps(kernel, target)


def _streaming_warps(kernel: Kernel, target: Target) -> int:
    """Enough to share out what the loops move, and to hold the largest block.

    More would narrow the accesses, and repeat the work that is done once for a row.
    """
    sizes = {x: x.pointer.block.numel for x in kernel.body.walk() if isinstance(x, ops.Access)}
    largest = max(sizes.values(), default=0)
    repeated = (sizes[op] for op in sizes.keys() & in_loops(kernel.body) if sizes[op] > 1)
    moved, kinds = max(repeated, default=largest), set(map(type, kernel.body.walk()))
    if ops.ProgramId not in kinds:  # no other program will share the multiprocessor
        gathers = any(isinstance(x, ops.Load) for x in sources(op.pointer for op in sizes))
        each = _LEAST_ELEMENTS if gathers else 2 * _USUAL_ELEMENTS
        return min(max(_warps(largest // each, target), 4), 32)
    few = min(_warps(moved // (2 * _LEAST_ELEMENTS), target), 4)
    if few > 1 and ops.Reduce in kinds:  # it pays for barriers anyway, and its chains are long
        few = 4
    many = min(_warps(moved // _USUAL_ELEMENTS, target), 16)
    return min(max(few, many, _warps(largest // _MOST_ELEMENTS, target)), 32)


def _warps(threads: int, target: Target) -> int:
    return bits.padded(max(threads // target.warp_size, 1))
