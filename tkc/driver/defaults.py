"""Choose the options that the author left unset."""

from __future__ import annotations

from tkc.ir import ops
from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.layout import bits

_ELEMENTS_PER_THREAD = 32
_ACCUMULATORS_PER_THREAD = 128


def default_warps(kernel: Kernel, target: Target) -> int:
    """Four, or as many more as it takes to keep each thread's share in its registers."""
    everything = list(kernel.body.walk())
    if dots := [op.block.numel for op in everything if isinstance(op, ops.Dot)]:
        # A dot and the one that it feeds are alive together.
        threads, most = sum(sorted(dots)[-2:]) // _ACCUMULATORS_PER_THREAD, 16
    else:
        sizes = (op.pointer.block.numel for op in everything if isinstance(op, ops.Access))
        threads, most = max(sizes, default=0) // _ELEMENTS_PER_THREAD, 32
    return min(max(bits.padded(max(threads // target.warp_size, 1)), 4), most)
