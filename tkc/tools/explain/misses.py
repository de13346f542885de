"""Find a fix for each loss of a variant's fastest entry, by trial.

That entry's guard already holds all that alignment can give, so what is left to fix is in the
source. The variant is compiled again with every plausible *remedy*. If the loss shrinks, remedies
are taken back for as long as it stays so. What remains is advised, unless it costs stages,
instructions or registers elsewhere. So every fix has been seen to work, whatever the rules are.

No remedy drops a mask or an ordering. One that is right only for some callers says for which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from tkc.backends import Backend
from tkc.backends.nvidia.hardware import WARPGROUP
from tkc.driver import guards
from tkc.driver.backend import Toolchain, pick_backend
from tkc.driver.entries import Scheduled, schedule
from tkc.frontend import Variant
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op
from tkc.ir.rewrite import Replacement
from tkc.ir.target import Target
from tkc.ir.types import F32
from tkc.lower.module import Module
from tkc.passes import pipeline
from tkc.support.diagnostics import SourceSpan
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.explain import wording
from tkc.tools.explain.losses import Loss, Survey
from tkc.tools.explain.promises import Promise, Promiser, fewest, find_promises
from tkc.tools.explain.report import Miss
from tkc.tools.explain.sources import Sources

_TOLERATED_SPILL = 32  # the bytes that a fix may add
_SWAP = "swap the operands: write `dot(a, b, acc)` as `dot(b.T, a.T, acc.T).T`"
_TF32 = 'if 10 bits of mantissa will do for the operands, pass `input_precision="tf32"` to each dot'
_FAST_ACCUM = "if some 13 bits of mantissa will do for the sums, pass `fast_accum=True` to each dot"
_UNSHARED = "if nothing else writes there while the kernel runs, drop `{}`"


@record
class _Remedy:
    fix: str
    promise: Promise | None = None
    keyword: tuple[tuple[Op, ...], str, object] | None = None  # ops, an attribute, and its value
    swapped: tuple[Op, ...] = ()
    option: tuple[str, int] | None = None
    lifts_portable: bool = False


def _setting(option: str, value: int) -> _Remedy:
    return _Remedy(f"set `{option}={value}`", option=(option, value))


class _Doctor(Promiser):
    def __init__(self, remedies: Sequence[_Remedy]) -> None:
        super().__init__(each.promise for each in remedies if each.promise)
        self.keywords = [each.keyword for each in remedies if each.keyword]
        self.swapped = {dot for each in remedies for dot in each.swapped}

    def visit(self, op: Op) -> Replacement:
        if op in self.promises:
            return super().visit(op)
        new = self.remake(op)
        for edited, name, value in self.keywords:
            if op in edited:
                new = new.clone(None, **{name: value})
        if isinstance(new, ops.Dot) and op in self.swapped:
            a, b, acc = (self.emit(ops.Permute(x, (1, 0))) for x in new.operands)
            new = ops.Permute(self.emit(new.clone(a=b, b=a, acc=acc)), (1, 0))
        return self.emit(new)


@record
class Case:
    """A variant, as it was compiled."""

    variant: Variant
    target: Target
    span: SourceSpan
    tools: Toolchain

    @property
    def backend(self) -> Backend:
        return pick_backend(self.target.name)

    def spill_bytes(self, entry: Scheduled, target: Target) -> int:
        backend, assembler = self.backend, self.tools.assembler(target.name)
        module = Module(backend.lowering, target, "", lineinfo=False)
        module.add(entry.kernel, "trial", entry.num_warps, entry.num_threads)
        return backend.link([backend.emit(module)], assembler).usage["trial"].spill_bytes


class Diagnosis:
    def __init__(self, case: Case, fastest: Scheduled, spilled: int, sources: Sources) -> None:
        self.case, self.fastest, self.spilled, self.sources = case, fastest, spilled, sources
        self.survey = Survey(fastest.kernel, case.target)
        self._trial, self._spill = cache(self._compile), cache(case.spill_bytes)

    @cached_property
    def kernel(self) -> Kernel:
        """The entry before anything was chosen for it, where each op is as the source wrote it."""
        kernel = self.case.variant.kernel
        guard = guards.required(kernel, self.case.variant.when + self.fastest.guard)
        kernel = pipeline.run(guards.assuming(kernel, guard), pipeline.tidying())
        # A promise may pay only together with a stride of 1, which the guard would then ask for.
        search = guards.GuardSearch(
            kernel, self.case.backend, self.case.target, self.fastest.num_warps
        )
        return guards.assuming(kernel, search.unit_strides() | search.signs)

    def miss(self, loss: Loss) -> Miss:
        tried: tuple[str, ...] = ()
        for remedies in self._treatments(loss):
            if needed := self._needed(remedies, loss):
                fixes = tuple(dict.fromkeys(each.fix for each in needed))
                if (harm := self._harm(needed)) is None:
                    return Miss(loss.text, loss.causes, fixes)
                tried += (f"{'; '.join(fixes)}: that {harm}",)
        return Miss(loss.text, loss.causes, tried=tried)

    def spill_fixes(self) -> tuple[str, ...]:
        warps, target = 2 * self.fastest.num_warps, self.case.target
        more = (_setting("num_warps", warps),)
        trial = self._trial(more) if warps <= target.multiprocessor.program_warps else None
        helps = trial and not self._harm(more) and 2 * self._spill(trial[0], target) <= self.spilled
        return (more[0].fix,) if helps else ()

    def _needed(self, remedies: list[_Remedy], loss: Loss) -> list[_Remedy]:
        """The fewest that do as much for `loss` as all do. None, if that is nothing."""

        def degree(some: Sequence[_Remedy]) -> int:
            trial = self._trial(tuple(some))
            return trial[1].degree(loss) if trial else loss.degree

        if not remedies or (best := degree(remedies)) >= loss.degree:
            return []
        return fewest(remedies, lambda some: degree(some) <= best)

    def _treatments(self, loss: Loss) -> Iterator[list[_Remedy]]:
        """Sets of remedies to try in turn, the least disturbing first."""
        usual, stages = [], self.case.variant.options.num_stages
        if self.survey.is_restricted:
            usual.append(_Remedy("compile without `--portable`", lifts_portable=True))
        if stages and loss.kind in ("lead", "flight"):
            usual.append(_setting("num_stages", stages + 1))
        everything = list(self.kernel.body.walk())
        written = [op for op in everything if op.span == loss.op.span]  # an edit reaches them all
        if isinstance(loss.op, ops.Access):
            accesses = [op for op in written if isinstance(op, ops.Access)]
            yield [*usual, *self._for_accesses(accesses, loss)]
        elif isinstance(loss.op, ops.Dot):
            dots = [op for op in everything if isinstance(op, ops.Dot) and loss.kind == "atom"]
            if exact := tuple(x for x in dots if x.a.element == F32 and x.precision == "ieee"):
                usual.append(_Remedy(_TF32, keyword=(exact, "precision", "tf32")))
            if small := tuple(x for x in dots if x.a.element.is_float and x.a.element.size == 1):
                usual.append(_Remedy(_FAST_ACCUM, keyword=(small, "fast_accum", True)))
            yield usual
            if loss.kind != "flight" and len(loss.op.shape) == 2:
                yield [*usual, _setting("num_warps", WARPGROUP)]
                yield [*usual, _Remedy(_SWAP, swapped=tuple(written))]

    def _for_accesses(self, accesses: Sequence[ops.Access], loss: Loss) -> Iterator[_Remedy]:
        loads = tuple(op for op in accesses if isinstance(op, ops.Load) and loss.kind != "width")
        if any(load.volatile for load in loads):
            yield _Remedy(_UNSHARED.format("volatile"), keyword=(loads, "volatile", False))
        if any(load.cache for load in loads):
            yield _Remedy(_UNSHARED.format("cache_modifier"), keyword=(loads, "cache", ""))
        if any(load.eviction for load in loads):
            yield _Remedy("drop `eviction_policy`", keyword=(loads, "eviction", ""))
        target, most = self.case.target, self.case.target.vector_bytes
        if loss.kind == "width":
            most = self.survey.transfers[loss.op].widest
        found = [x for op in accesses for x in find_promises(self.kernel, target, op, most)]
        # The guard would come to ask for an argument's alignment, so those are dropped first.
        found.sort(key=lambda promise: not isinstance(promise.value, Argument))
        yield from (_Remedy(promise.fix(self.sources), promise) for promise in dict.fromkeys(found))

    def _compile(self, remedies: tuple[_Remedy, ...]) -> tuple[Scheduled, Survey] | None:
        variant, target = self.case.variant, self.case.target
        changes: dict[str, Any] = dict(x.option for x in remedies if x.option)
        options = replace(variant.options, **changes)
        variant = replace(variant, kernel=_Doctor(remedies).run(self.kernel), options=options)
        if any(each.lifts_portable for each in remedies):
            target = self.survey.unrestricted
        try:
            entry, *_ = schedule(variant, self.case.backend, target, self.case.span, fast_only=True)
        except CompileError:  # it needs too much shared memory
            return None
        return entry, Survey(entry.kernel, target)

    def _harm(self, remedies: Sequence[_Remedy]) -> str | None:
        trial = self._trial(tuple(remedies))
        assert trial
        entry, survey = trial
        known = {(loss.kind, loss.op.span) for loss in self.survey.losses}
        rearranges = any(each.swapped or each.option for each in remedies)
        grave = ("atom", "lead", "space") if rearranges else ("atom", "lead")
        for loss in survey.losses:
            if loss.kind in grave and (loss.kind, loss.op.span) not in known:
                return f'would bring another miss, "{loss.text}", on {wording.line(loss.op.span)}'
        if 2 * entry.num_stages <= self.fastest.num_stages:
            return f"would leave {entry.num_stages} of the {self.fastest.num_stages} stages"
        if (spilled := self._spill(entry, survey.target)) > self.spilled + _TOLERATED_SPILL:
            return f"would spill {wording.size(spilled)} of registers"
        return None
