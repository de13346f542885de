"""The fast paths that a variant's fastest entry misses, each with its causes.

That entry's guard already holds all that alignment can give, so what is left to fix is in the
source. To learn why a load is not pipelined, or is not made by TMA, the variant is scheduled again
with every plausible *remedy* applied. If the path appears, remedies are taken back for as long as
it stays. So those fixes have been seen to work, whatever the passes' rules have become.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

from tkc.analysis import dependence
from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.vectorization import Width
from tkc.backends.nvidia import tensor_maps
from tkc.backends.nvidia.atoms import Wgmma
from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.target import NvidiaTarget, target_for
from tkc.driver import guards
from tkc.driver.entries import Scheduled, schedule
from tkc.frontend import Variant
from tkc.frontend.errors import count
from tkc.ir import ops
from tkc.ir.atoms import ThreadFma
from tkc.ir.builder import Builder
from tkc.ir.core import Argument, Kernel, Op
from tkc.ir.rewrite import Replacement
from tkc.passes import pipeline
from tkc.support.diagnostics import SourceSpan
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.explain import atoms, obstacles
from tkc.tools.explain.promises import Promise, Promiser, fewest, find_promises
from tkc.tools.explain.report import Cause, Miss
from tkc.tools.explain.sources import Sources
from tkc.tools.explain.transfers import Transfer, global_transfers


@record
class _Remedy:
    cause: Cause
    promises: tuple[Promise, ...] = ()
    edit: Callable[[Builder, ops.Load], ops.Load] | None = None
    options: Mapping[str, int] = field(default_factory=dict)
    any_instruction: bool = False  # lifts `--portable`


class _Doctor(Promiser):
    """Applies `remedies` to one load."""

    def __init__(self, load: ops.Load, remedies: Sequence[_Remedy]) -> None:
        super().__init__(promise for remedy in remedies for promise in remedy.promises)
        self.load, self.edits = load, [remedy.edit for remedy in remedies if remedy.edit]

    def visit(self, op: Op) -> Replacement:
        if op is not self.load:
            return super().visit(op)
        load = self.load.clone(self.__getitem__)
        for edit in self.edits:
            load = edit(self, load)
        return self.emit(load)


class Diagnosis:
    def __init__(
        self,
        variant: Variant,
        target: NvidiaTarget,
        span: SourceSpan,
        fastest: Scheduled,
        sources: Sources,
    ) -> None:
        self.variant, self.target, self.span = variant, target, span
        self.fastest, self.sources = fastest, sources
        self.unrestricted = target_for(target.sm)  # as without `--portable`

    @cached_property
    def kernel(self) -> Kernel:
        """The entry before anything was chosen for it, where each op is as the source wrote it."""
        kernel = self.variant.kernel
        guard = guards.required(kernel, self.variant.when + self.fastest.guard)
        kernel = pipeline.run(guards.assuming(kernel, guard), pipeline.tidying())
        # A promise may pay only together with a stride of 1, which the guard would then ask for.
        search = self._search(kernel)
        return guards.assuming(kernel, search.unit_strides() | search.signs)

    def of_dot(self, dot: ops.Dot) -> tuple[Miss, ...]:
        if isinstance(dot.atom, Wgmma):
            return ()
        written = (op for op in self._written(dot) if isinstance(op, ops.Dot))
        misses = (atoms.missed_atom(op, self.target, self.fastest.num_warps) for op in written)
        return next(filter(None, misses), ())

    def of_transfer(self, transfer: Transfer) -> tuple[Miss, ...]:
        """Misses that have the same causes are told as one."""
        if not transfer.op.pointer.shape:
            return ()
        losses: dict[tuple[Cause, ...], dict[str, None]] = {}
        for access in self._written(transfer.op):
            if isinstance(access, ops.Access) and access.accessed == transfer.op.accessed:
                for miss in (*self._narrow(transfer, access), *self._late(transfer, access)):
                    losses.setdefault(miss.causes, {})[miss.loss] = None
        return tuple(Miss(", ".join(lost), causes) for causes, lost in losses.items())

    def _search(self, kernel: Kernel) -> guards.GuardSearch:
        return guards.GuardSearch(kernel, Nvidia(), self.target, self.fastest.num_warps)

    def _written(self, final: Op) -> list[Op]:
        return [op for op in self.kernel.body.walk() if op.span == final.span]

    def _narrow(self, transfer: Transfer, access: ops.Access) -> Iterator[Miss]:
        if not transfer.by_threads:
            return

        def speed(wide: Width) -> tuple[int, ...]:
            vector = wide.masked_alike if transfer.path == "cp.async" else wide.contiguous
            return min(vector, transfer.widest), wide.coalesces

        vector, coalesces = speed(transfer.wide)
        vector = max(vector, min(transfer.vector, transfer.widest))
        lost = []
        if vector < transfer.widest:
            lost.append(f"narrower than {count(transfer.widest * transfer.size, 'byte')}")
        if not transfer.is_coalesced:
            lost.append("not coalesced")
        if (vector, coalesces) == (transfer.widest, True):
            yield from (Miss(loss, (obstacles.to_coalescing(transfer),)) for loss in lost)
            return
        promises, best = find_promises(self.kernel, self.target, access, speed)
        causes = [promise.cause(self.sources) for promise in self._unguarded(promises)]
        if speed(best) < (transfer.widest, True) or not causes:
            causes.append(self._despite(promises, access, transfer.widest))
        yield Miss(", ".join(lost), tuple(causes))

    def _despite(self, promises: list[Promise], access: ops.Access, wanted: int) -> Cause:
        promiser = Promiser(promises)
        known = AxisAnalysis(promiser.run(self.kernel))
        return obstacles.to_width(access.clone(promiser.__getitem__), known, self.target, wanted)

    def _unguarded(self, promises: list[Promise]) -> list[Promise]:
        """Less those that the compiler would put in its guard, once the others were made."""
        beyond = [
            x
            for x in promises
            if not isinstance(x.value, Argument) or x.multiple > self.target.vector_bytes
        ]
        if len(beyond) in (0, len(promises)):
            return promises
        kernel = Promiser(beyond).run(self.kernel)
        guard = next(self._search(kernel).guards())
        divisors = {old: new.divisor for old, new in guard.items() if isinstance(new, Argument)}
        return [x for x in promises if divisors.get(x.value, 1) < x.multiple]

    def _late(self, transfer: Transfer, load: ops.Access) -> Iterator[Miss]:
        """A load is late if it waits for its iteration, or takes threads that TMA would free."""
        if not isinstance(load, ops.Load):
            return
        if transfer.in_loop and transfer.stages == 1:
            plain, plain_load = self._plain(load)
            wanted = dependence.streamed_loads if self._feeds(load) else dependence.large_loads
            if plain_load in wanted(plain, self.target, self.fastest.num_warps):
                yield Miss("not pipelined", self._why_unpipelined(load))
        elif transfer.path == "cp.async" and self.unrestricted.has_wgmma and self._feeds(load):
            yield Miss("not by TMA", self._why_not_tma(load))

    def _why_unpipelined(self, load: ops.Load) -> tuple[Cause, ...]:
        if causes := obstacles.ordering(self.kernel, load, within_loop=True):
            return causes
        promises, best = find_promises(
            self.kernel, self.target, load, lambda wide: (wide.masked_alike,)
        )
        if causes := self._cure(load, promises, lambda new: new.stages > 1):
            return causes
        for written, selected in self._dots(load):
            if (depth := written.a.shape[-1]) != (padded := selected.a.shape[-1]):
                reason = f"its dot's depth of {depth} is first padded to whole instructions"
                return (Cause(reason, f"make that depth {padded}"),)
        least = self.target.min_copy_bytes if self._feeds(load) else self.target.vector_bytes
        if best.masked_alike * load.element.size < least:
            return (self._despite(promises, load, self.target.vector_bytes // load.element.size),)
        if not self._rescheduled(load, self._remedies(load, promises)):
            return (Cause("two stages do not fit in shared memory", "load smaller blocks"),)
        return (obstacles.to_pipeline(self.kernel, load),)

    def _why_not_tma(self, load: ops.Load) -> tuple[Cause, ...]:
        if causes := obstacles.to_tensor_map(load):
            return causes
        promises, best = find_promises(
            self.kernel, self.target, load, lambda wide: (wide.contiguous,)
        )
        causes = self._cure(load, promises, lambda new: new.path == "TMA")
        if causes := causes or obstacles.ordering(self.kernel, load, within_loop=False):
            return causes
        if best.contiguous * load.element.size < tensor_maps.ALIGNMENT:
            return (self._despite(promises, load, tensor_maps.ALIGNMENT // load.element.size),)
        return (obstacles.to_producer(load, has_producer=True),)

    def _feeds(self, load: ops.Load) -> bool:
        return any(selected.atom != ThreadFma() for _, selected in self._dots(load))

    def _dots(self, load: ops.Load) -> Iterator[tuple[ops.Dot, ops.Dot]]:
        """Each that `load` feeds, as written and as its atom takes it."""
        for op in self.kernel.body.walk():
            if isinstance(op, ops.Dot) and load in dependence.sources((op.a, op.b)):
                yield op, atoms.as_selected(op, self.target, self.fastest.num_warps)

    def _plain(self, load: ops.Load) -> tuple[Kernel, Op]:
        doctor = _Doctor(load, list(_plainer(load)))
        return doctor.run(self.kernel), doctor[load]

    def _remedies(self, load: ops.Load, promises: list[Promise]) -> list[_Remedy]:
        remedies = [
            *_plainer(load),
            *(_Remedy(x.cause(self.sources), (x,)) for x in self._unguarded(promises)),
        ]
        if self.fastest.num_stages == 1:
            cause = Cause("the pipeline has one stage", "set `num_stages=2` or more")
            remedies.append(_Remedy(cause, options={"num_stages": 2}))
        if self.target.portable:
            remedies.append(_Remedy(atoms.PORTABLE, any_instruction=True))
        return remedies

    def _cure(
        self, load: ops.Load, promises: list[Promise], is_fast: Callable[[Transfer], bool]
    ) -> tuple[Cause, ...]:
        """The causes whose removal makes `load` fast. None, if removing them all does not."""
        remedies = self._remedies(load, promises)

        def works(trial: list[_Remedy]) -> bool:
            return bool(trial) and any(map(is_fast, self._rescheduled(load, trial)))

        return tuple(x.cause for x in fewest(remedies, works)) if works(remedies) else ()

    def _rescheduled(self, load: ops.Load, remedies: list[_Remedy]) -> list[Transfer]:
        options = {name: value for each in remedies for name, value in each.options.items()}
        variant = replace(
            self.variant,
            kernel=_Doctor(load, remedies).run(self.kernel),
            options=replace(self.variant.options, **options),
        )
        target = self.unrestricted if any(x.any_instruction for x in remedies) else self.target
        try:
            (entry,) = schedule(variant, Nvidia(), target, self.span, fast_only=True)
        except CompileError:  # it needs too much shared memory
            return []
        return [
            each for each in global_transfers(entry.kernel, target) if each.op.span == load.span
        ]


def _plainer(load: ops.Load) -> Iterator[_Remedy]:
    """A remedy for each way in which `load` asks for more than a plain copy."""
    if not dependence.fills_zeros(load):
        fix = "leave `other` out, and apply `where` to what is loaded"
        cause = Cause("a copy can only fill with zeros", fix)
        yield _Remedy(cause, edit=lambda b, x: x.clone(other=b.like(x, 0)))
    if load.volatile:
        cause = Cause("it is volatile", "if no other program writes there, drop `volatile`")
        yield _Remedy(cause, edit=lambda _, x: x.clone(volatile=False))
    if load.cache:
        cause = Cause("it has a cache hint", "drop `cache_modifier`")
        yield _Remedy(cause, edit=lambda _, x: x.clone(cache=""))
    if load.eviction:
        cause = Cause("it has an eviction hint", "drop `eviction_policy`")
        yield _Remedy(cause, edit=lambda _, x: x.clone(eviction=""))
    if obstacles.own_bounds(load):
        fix = "drop `mask`: a tile stops at its tensor's edge, and `where` can hide the rest"
        cause = Cause("it has a `mask`", fix)
        yield _Remedy(cause, edit=lambda _, x: x.clone(mask=obstacles.own_bounds(x)))
