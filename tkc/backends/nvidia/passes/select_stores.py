"""Choose the stores that TMA makes, so that the warps can go on while the bytes leave.

What a dot gives lies in the matrix unit's layout, in which a store would not coalesce, so it must
cross shared memory anyway. If each warp holds whole boxes of it, TMA takes it from there: there is
no barrier, and nothing is read back.

Such a store finishes at some later time. Whatever must follow it waits for it, so order never
forbids one. It is a loss, though, if the next access to its parameter comes before the next dot.
Stores that are shown not to overlap form a *series*, and do not wait for one another.

An atomic add whose result is unused is a store here too, which TMA makes as a reduction. Two that
may overlap keep their order like any others, since the rounding of a sum depends on it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.demands import follow
from tkc.analysis.footprints import Footprints, tile_moves_apart
from tkc.analysis.points_to import PointsTo, may_alias
from tkc.backends.nvidia import copy_engine, hopper, tensor_maps
from tkc.backends.nvidia.tensor_maps import Writing
from tkc.ir import channels, ops
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Kernel, Op, Region, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Rewriter, rewrite, users
from tkc.ir.target import Target
from tkc.layout import bits
from tkc.layout.distributed import Layout, Threads
from tkc.support.records import record

_LEAST_BYTES = 2048  # a smaller block is stored in a few instructions anyway
_LEAST_BYTES_ALONE = 8192  # with no `wgmma`, the kernel's few warps feel each fence more
_AWAITED_AT_ONCE = "no dot runs between it and another access to its parameter"


@record(eq=False)
class _Feasible:
    """A store that TMA can make."""

    store: Writing
    held: Layout
    axis: int
    steps: Mapping[int, int] | None  # if they are constants


def store_candidates(kernel: Kernel, target: Target, num_warps: int) -> dict[Writing, Layout]:
    """The stores that TMA should make if it can, each with the layout of its value."""
    everything = list(kernel.body.walk()) if target.copy_engine else []
    if not any(isinstance(op, ops.Dot) for op in everything):
        return {}
    least = _LEAST_BYTES if any(map(channels.is_async_dot, everything)) else _LEAST_BYTES_ALONE
    loops = [op for op in everything if isinstance(op, ops.AnyLoop)]
    following = {x: y for loop in loops for x, y in zip(loop.carried, loop.following, strict=True)}
    stores: list[Writing] = [op for op in everything if isinstance(op, ops.Store)]
    if adds := [op for op in everything if isinstance(op, ops.Atomic) and op.function == "add"]:
        used_by = users(kernel.body)
        stores += (add for add in adds if not used_by[add])
    large = (x for x in stores if x.value.block.numel * x.value.element.size >= least)
    threads = target.threads(num_warps)
    return {x: layout for x in large if (layout := _dot_layout(x.value, following, threads))}


def select_stores(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    if not (candidates := store_candidates(kernel, target, num_warps)):
        return kernel
    assert isinstance(target.copy_engine, copy_engine.Tma)
    selection = _Selection(kernel, target.copy_engine, candidates)
    kernel = replace(kernel, remarks=kernel.remarks + tuple(selection.remarks))
    return rewrite(kernel, selection.by_tma) if selection.chosen else kernel


class _Selection:
    def __init__(
        self, kernel: Kernel, tma: copy_engine.Tma, candidates: Mapping[Writing, Layout]
    ) -> None:
        self.tma = tma
        self.known, self.points_to = AxisAnalysis(kernel), PointsTo(kernel)
        self.remarks: list[Remark] = []
        self.chosen: dict[Op, tuple[_Feasible, int, bool]] = {}  # with `series` and `is_apart`
        self.neighbours = _neighbours(kernel.body)
        self.feasible = {x: y for x, held in candidates.items() if (y := self._feasible(x, held))}
        self._region(kernel.body, ())

    def _feasible(self, store: Writing, held: Layout) -> _Feasible | None:
        source = self.tma.source_of(store)
        if isinstance(source, Remark):
            self.remarks.append(source.on("engine"))
            return None
        if isinstance(box := copy_engine.store_box(store, source, held, self.known), Remark):
            self.remarks.append(box.on("engine"))
            return None
        steps = tensor_maps.steps_of(source)
        constant = {axis: step.times for axis, step in steps.items() if step.argument is None}
        return _Feasible(store, held, box.axis, constant if len(constant) == len(steps) else None)

    def _region(self, region: Region, loops: tuple[ops.AnyLoop, ...]) -> None:
        by_parameter = defaultdict[object, list[_Feasible]](list)
        for op in region.ops:
            if isinstance(op, Writing) and op in self.feasible:
                by_parameter[self.points_to[op.pointer]].append(self.feasible[op])
            for inner in op.regions:
                self._region(inner, (*loops, op) if isinstance(op, ops.AnyLoop) else loops)
        for stores in by_parameter.values():
            footprints = self._footprints(stores)
            if footprints and footprints.are_apart():
                self._series(stores, footprints, loops)
            else:
                for each in stores:
                    self._series([each], self._footprints([each]), loops)

    def _footprints(self, stores: list[_Feasible]) -> Footprints | None:
        steps, shape = stores[0].steps, stores[0].held.shape
        if steps is None or any((x.steps, x.held.shape) != (steps, shape) for x in stores):
            return None
        return Footprints([each.store.pointer for each in stores], steps, self.known)

    def _series(
        self, stores: list[_Feasible], footprints: Footprints | None, loops: tuple[ops.AnyLoop, ...]
    ) -> None:
        """Choose all of `stores`, which do not overlap, or none."""
        own = [each.store for each in stores]
        moves_apart = bool(loops) and all(self._move_apart(own, footprints, x) for x in loops)
        if blocker := next(self._blockers(own, moves_apart), None):
            self.remarks += (
                Remark(x.store.span, _AWAITED_AT_ONCE, blocker.span).on("engine") for x in stores
            )
            return
        series = len(self.chosen) + 1
        for each in stores:
            self.chosen[each.store] = each, series, moves_apart or each is not stores[0]

    def _move_apart(
        self, own: list[Writing], footprints: Footprints | None, loop: ops.AnyLoop
    ) -> bool:
        if not isinstance(loop, ops.For):
            return False
        if footprints and footprints.move_apart(loop):
            return True
        match [store.pointer for store in own]:
            case [ops.Tile() as tile]:
                return tile_moves_apart(tile, loop, self.known)
        return False

    def _blockers(self, own: list[Writing], moves_apart: bool) -> Iterator[Op]:
        """The accesses that would have to wait for one of `own` at once, or it for them."""
        for store in own:
            for other in self.neighbours[store]:
                is_apart = other in own and (moves_apart or other is not store)
                roots = self.points_to[store.pointer], self.points_to[other.pointer]
                if may_alias(*roots) and not is_apart:
                    yield other

    def by_tma(self, b: Rewriter, op: Op) -> Value | None:
        if op not in self.chosen:
            return None
        feasible, series, is_apart = self.chosen[op]
        store = feasible.store.clone(b.__getitem__)
        tile, mask, roves = copy_engine.as_tile(b, store, feasible.axis)
        new = hopper.StoreTile(
            tile,
            mask,
            store.value,
            series=series,
            is_apart=is_apart,
            adds=isinstance(store, ops.Atomic),
            held=feasible.held,
            axis=feasible.axis,
            roves=roves,
            eviction=store.eviction if isinstance(store, ops.Store) else "",
        )
        return b.emit(new)


def _neighbours(body: Region) -> Mapping[Op, list[ops.Access]]:
    """For each store, the accesses after it and the stores before it, up to the nearest dot.

    This is only for profit, so branches are taken to run in turn.
    """
    found = defaultdict[Op, list[ops.Access]](list)
    loops = (op for op in body.walk() if isinstance(op, ops.AnyLoop))
    for order in (body.walk(), *([*loop.body.walk(), *loop.body.walk()] for loop in loops)):
        stores: list[Writing] = []
        for op in order:
            if isinstance(op, ops.Dot):
                stores = []
            elif isinstance(op, ops.Access):
                for earlier in stores:
                    found[earlier].append(op)
                if isinstance(op, Writing):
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
            case ops.Slice(x) if op.part.is_aligned:
                sources, moves = (x,), (op, *moves)
            case ops.Cat() if len({x.shape for x in op.operands}) == 1:
                sources, moves = op.operands, (op, *moves)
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
