"""Choose the stores that TMA makes, so that the warps can go on while the bytes leave.

What a dot gives lies in the matrix unit's layout, in which a store would not coalesce, so it must
cross shared memory anyway. If each warp holds whole boxes of it, TMA takes it from there: there is
no barrier, and nothing is read back.

Such a store finishes at some later time. Whatever must follow it waits for it, so order never
forbids one. It is a loss, though, if the next access to its parameter comes before the next dot.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.demands import follow
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.backends.nvidia import copy_engine, hopper, tensor_maps
from tkc.backends.nvidia.boxes import Box
from tkc.ir import ops
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Rewriter, rewrite
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.layout.distributed import Layout, Threads

_LEAST_BYTES = 2048  # a smaller block is stored in a few instructions anyway
_AWAITED_AT_ONCE = "no dot runs between it and another access to its parameter"


def store_candidates(kernel: Kernel, target: Target, num_warps: int) -> dict[ops.Store, Layout]:
    """The stores that TMA should make if it can, each with the layout of its value."""
    found = _candidates(kernel, target, num_warps)
    return {store: layout for store, layout in found if isinstance(layout, Layout)}


def select_stores(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    if not (candidates := list(_candidates(kernel, target, num_warps))):
        return kernel
    known = AxisAnalysis(kernel)
    chosen: dict[Op, tuple[Layout, Box]] = {}
    remarks: list[Remark] = []
    for store, layout in candidates:
        if isinstance(layout, Remark):
            remarks.append(layout)
        elif isinstance(source := tensor_maps.source_of(store), Remark):
            remarks.append(source)
        elif isinstance(box := copy_engine.store_box(store, source, layout, known), Remark):
            remarks.append(box)
        else:
            chosen[store] = layout, box

    def by_tma(b: Rewriter, op: Op) -> Value | None:
        if op not in chosen:
            return None
        store, (held, box) = b.remake(op), chosen[op]
        assert isinstance(store, ops.Store)
        tile, mask, roves = copy_engine.as_tile(b, store, box.axis)
        new = hopper.StoreTile(
            tile, mask, store.value, held=held, axis=box.axis, roves=roves, eviction=store.eviction
        )
        return b.emit(new)

    kernel = replace(kernel, remarks=(*kernel.remarks, *(x.on("engine") for x in remarks)))
    return rewrite(kernel, by_tma) if chosen else kernel


def _candidates(
    kernel: Kernel, target: Target, num_warps: int
) -> Iterator[tuple[ops.Store, Layout | Remark]]:
    everything = list(kernel.body.walk()) if target.copy_engine else []
    if not any(isinstance(op, ops.Dot) for op in everything):
        return
    loops = [op for op in everything if isinstance(op, ops.For | ops.Loop)]
    following = {x: y for loop in loops for x, y in zip(loop.carried, loop.following, strict=True)}
    points_to, neighbours = PointsTo(kernel), _neighbours(everything, loops)
    for store in everything:
        if not isinstance(store, ops.Store):
            continue
        is_large = store.value.block.numel * store.value.element.size >= _LEAST_BYTES
        if is_large and (layout := _dot_layout(store.value, following, target.threads(num_warps))):
            roots = points_to[store.pointer]
            near = (x for x in neighbours[store] if may_alias(points_to[x.pointer], roots))
            other = next(near, None)
            yield store, Remark(store.span, _AWAITED_AT_ONCE, other.span) if other else layout


def _neighbours(
    everything: list[Op], loops: list[ops.For | ops.Loop]
) -> Mapping[Op, list[ops.Access]]:
    """For each store, the accesses after it and the stores before it, up to the nearest dot.

    This is only for profit, so branches are taken to run in turn.
    """
    found = defaultdict[Op, list[ops.Access]](list)
    for order in (everything, *([*loop.body.walk(), *loop.body.walk()] for loop in loops)):
        stores: list[ops.Store] = []
        for op in order:
            if isinstance(op, ops.Dot):
                stores = []
            elif isinstance(op, ops.Access):
                for earlier in stores:
                    found[earlier].append(op)
                if isinstance(op, ops.Store):
                    found[op] += stores
                    stores.append(op)
    return found


def _dot_layout(value: Value, following: Mapping[Value, Value], threads: Threads) -> Layout | None:
    """The layout that `value` has from a matrix unit, if layout assignment has no say in it."""
    seen = set[Value]()
    pending: list[tuple[Value, tuple[Op, ...]]] = [(value, ())]  # with the moves that lead on
    while pending:
        op, moves = pending.pop()
        if op in seen:
            continue
        seen.add(op)
        sources: tuple[Value, ...] = ()
        match op:
            case ops.Dot(atom=MatrixAtom() as atom):
                layout: Layout | None = atom.result_layout(op.shape, threads)
                if layout != atom.result_layout(op.shape, threads, chained=True):
                    return None
                for move in moves:
                    layout = layout and follow(move, layout)
                return layout
            case ops.Reshape(x, shape) if not bits.reshape_keeps_positions(x.shape, shape):
                pass
            case ops.Permute(x) | ops.Reshape(x) | ops.Split(x):
                sources, moves = (x,), (op, *moves)
            case ops.Elementwise():
                sources = op.operands
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                sources = loop.init[index], loop.following[index]
            case ops.Result(ops.If(_, then, otherwise), index):
                sources = then.results[index], otherwise.results[index]
            case _ if op in following:
                sources = (following[op],)
        pending += ((source, moves) for source in sources)
    return None
