"""Store the results of `wgmma` by TMA, so that the warps can go on while the bytes leave.

Such a store finishes at some later time and by its own path. It is used only where nothing else in
the kernel touches that parameter or has to be ordered after it.
"""

from __future__ import annotations

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.backends.nvidia import hopper, tensor_maps
from tkc.ir import ops
from tkc.ir.core import Fence, Kernel, Op, Sync, Value
from tkc.ir.rewrite import Rewriter, rewrite


def storable(kernel: Kernel) -> set[ops.Store]:
    """The stores that TMA would make, if they are aligned."""
    everything, points_to = list(kernel.body.walk()), PointsTo(kernel)
    accesses = [op for op in everything if isinstance(op, ops.Access)]
    ordered = (op for op in everything if isinstance(op, ops.Atomic | ops.Barrier))
    if any(isinstance(effect, Fence | Sync) for op in ordered for effect in op.effects()):
        return set()
    shapes = {op.shape for op in everything if hopper.is_wgmma(op)}

    def is_alone(store: ops.Store) -> bool:
        others = (x for x in accesses if x is not store)
        return not any(may_alias(points_to[x.pointer], points_to[store.pointer]) for x in others)

    stores = (op for op in accesses if isinstance(op, ops.Store) and op.pointer.shape in shapes)
    return {op for op in stores if tensor_maps.whole_tile(op) and is_alone(op)}


def store_tiles(kernel: Kernel) -> Kernel:
    known = AxisAnalysis(kernel)
    stores = {op for op in storable(kernel) if tensor_maps.can_store(op, known)}
    if not stores:
        return kernel

    def by_tma(b: Rewriter, op: Op) -> Value | None:
        if op not in stores:
            return None
        return b.emit(hopper.StoreTile(*b.all(op.operands)))

    return rewrite(kernel, by_tma)
