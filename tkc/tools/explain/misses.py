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
from functools import cached_property
from pathlib import Path

from tkc.backends.nvidia.backend import Nvidia
from tkc.backends.nvidia.hardware import WARPGROUP
from tkc.backends.nvidia.target import NvidiaTarget, target_for
from tkc.driver import guards
from tkc.driver.entries import Scheduled, schedule
from tkc.frontend import Variant
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Op, Value
from tkc.ir.rewrite import Replacement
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
_TF32 = 'if operands rounded to 10 bits of mantissa will do, pass `input_precision="tf32"`'
_FAST_ACCUM = "if sums kept to about 13 bits of mantissa will do, pass `fast_accum=True`"
_UNSHARED = "if nothing else writes there while the kernel runs, drop `{}`"


@record
class _Remedy:
    fix: str
    promise: Promise | None = None
    keyword: tuple[Op, str, object] | None = None  # an op, and the new value of an attribute
    swapped: ops.Dot | None = None
    option: tuple[str, int] | None = None
    lifts_portable: bool = False


def _setting(option: str, value: int) -> _Remedy:
    return _Remedy(f"set `{option}={value}`", option=(option, value))


class _Doctor(Promiser):
    """Applies `remedies`. Like an edit of the source, one reaches every op that its text made."""

    def __init__(self, remedies: Sequence[_Remedy]) -> None:
        super().__init__(each.promise for each in remedies if each.promise)
        self.keywords = [each.keyword for each in remedies if each.keyword]
        self.swapped = {each.swapped.span for each in remedies if each.swapped}

    def visit(self, op: Op) -> Replacement:
        if op in self.promises:
            return super().visit(op)
        new = self.remake(op)
        for like, name, value in self.keywords:
            if (type(like), like.span) == (type(op), op.span):
                new = new.clone(None, **{name: value})
        if isinstance(new, ops.Dot) and op.span in self.swapped:
            a, b, acc = map(self._transposed, new.operands)
            return self._transposed(self.emit(new.clone(a=b, b=a, acc=acc)))
        return self.emit(new)

    def _transposed(self, x: Value) -> Value:
        return self.emit(ops.Permute(x, (1, 0)))


@record
class Case:
    """A variant, as it was compiled."""

    variant: Variant
    target: NvidiaTarget
    span: SourceSpan
    ptxas: Path | None

    def spill_bytes(self, entry: Scheduled, target: NvidiaTarget | None = None) -> int:
        backend = Nvidia()
        module = Module(backend.lowering, target or self.target, "", lineinfo=False)
        module.add(entry.kernel, "trial", entry.num_warps, entry.num_threads)
        return backend.link([backend.emit(module)], self.ptxas).usage["trial"].spill_bytes


class Diagnosis:
    def __init__(self, case: Case, fastest: Scheduled, spilled: int, sources: Sources) -> None:
        self.case, self.fastest, self.spilled, self.sources = case, fastest, spilled, sources
        self.survey = Survey(fastest.kernel, case.target)
        self._trials: dict[tuple[_Remedy, ...], tuple[Scheduled, Survey] | None] = {}
        self._spills: dict[Survey, int] = {}

    @cached_property
    def kernel(self) -> Kernel:
        """The entry before anything was chosen for it, where each op is as the source wrote it."""
        kernel = self.case.variant.kernel
        guard = guards.required(kernel, self.case.variant.when + self.fastest.guard)
        kernel = pipeline.run(guards.assuming(kernel, guard), pipeline.tidying())
        # A promise may pay only together with a stride of 1, which the guard would then ask for.
        search = guards.GuardSearch(kernel, Nvidia(), self.case.target, self.fastest.num_warps)
        return guards.assuming(kernel, search.unit_strides() | search.signs)

    def miss(self, loss: Loss) -> Miss:
        tried: tuple[str, ...] = ()
        for remedies in self._treatments(loss):
            if needed := self._needed(remedies, loss):
                fixes = tuple(each.fix for each in needed)
                if (harm := self._harm(needed)) is None:
                    return Miss(loss.text, loss.causes, fixes)
                tried += (f"{'; '.join(fixes)}: that {harm}",)
        return Miss(loss.text, loss.causes, tried=tuple(dict.fromkeys(tried)))

    def spill_fixes(self) -> tuple[str, ...]:
        remedy = _setting("num_warps", 2 * self.fastest.num_warps)
        fits = 2 * self.fastest.num_warps <= self.case.target.multiprocessor.program_warps
        trial = self._trial([remedy]) if fits else None
        helps = trial and self._harm([remedy]) is None and self._spill(*trial) <= self.spilled // 2
        return (remedy.fix,) if helps else ()

    def _needed(self, remedies: list[_Remedy], loss: Loss) -> list[_Remedy]:
        """The fewest that do as much for `loss` as all do. None, if that is nothing."""

        def degree(some: Sequence[_Remedy]) -> int:
            trial = self._trial(some) if some else None
            return trial[1].degree(loss) if trial else loss.degree

        best = degree(remedies)
        return fewest(remedies, lambda some: degree(some) <= best) if best < loss.degree else []

    def _treatments(self, loss: Loss) -> Iterator[list[_Remedy]]:
        """Sets of remedies to try in turn, the least disturbing first."""
        usual, stages = [], self.case.variant.options.num_stages
        if self.case.target.portable:
            usual.append(_Remedy("compile without `--portable`", lifts_portable=True))
        if stages and loss.kind in ("lead", "flight"):
            usual.append(_setting("num_stages", stages + 1))
        written = [op for op in self.kernel.body.walk() if op.span == loss.op.span]
        if isinstance(loss.op, ops.Access):
            accesses = (op for op in written if isinstance(op, ops.Access))
            remedies = (each for op in accesses for each in self._for_access(op, loss))
            yield [*usual, *dict.fromkeys(remedies)]
        elif dot := next((op for op in written if isinstance(op, ops.Dot)), None):
            if loss.kind == "atom" and dot.a.element == F32 and dot.precision == "ieee":
                usual.append(_Remedy(_TF32, keyword=(dot, "precision", "tf32")))
            elif loss.kind == "atom":
                usual.append(_Remedy(_FAST_ACCUM, keyword=(dot, "fast_accum", True)))
            yield usual
            if isinstance(loss.op, ops.Dot) and loss.kind != "flight" and len(dot.shape) == 2:
                yield [*usual, _Remedy(_SWAP, swapped=dot)]
                yield [*usual, _setting("num_warps", WARPGROUP)]

    def _for_access(self, access: ops.Access, loss: Loss) -> Iterator[_Remedy]:
        if isinstance(access, ops.Load) and loss.kind != "width":
            if access.volatile:
                yield _Remedy(_UNSHARED.format("volatile"), keyword=(access, "volatile", False))
            if access.cache:
                yield _Remedy(_UNSHARED.format("cache_modifier"), keyword=(access, "cache", ""))
            if access.eviction:
                yield _Remedy("drop `eviction_policy`", keyword=(access, "eviction", ""))
        if access.pointer.shape:
            most = self.case.target.vector_bytes
            if loss.kind == "width" and loss.op in self.survey.transfers:
                most = self.survey.transfers[loss.op].widest
            promises = find_promises(self.kernel, self.case.target, access, most)
            # The guard would come to ask for an argument's alignment, so those are dropped first.
            for promise in sorted(promises, key=lambda x: not isinstance(x.value, Argument)):
                yield _Remedy(promise.fix(self.sources), promise)

    def _trial(self, remedies: Sequence[_Remedy]) -> tuple[Scheduled, Survey] | None:
        """`None` if it needs too much shared memory."""
        if (key := tuple(remedies)) not in self._trials:
            variant, target = self.case.variant, self.case.target
            options = replace(variant.options, **dict(x.option for x in remedies if x.option))
            variant = replace(variant, kernel=_Doctor(remedies).run(self.kernel), options=options)
            if any(each.lifts_portable for each in remedies):
                target = target_for(target.sm)
            try:
                entry, *_ = schedule(variant, Nvidia(), target, self.case.span, fast_only=True)
            except CompileError:
                self._trials[key] = None
            else:
                self._trials[key] = entry, Survey(entry.kernel, target)
        return self._trials[key]

    def _spill(self, entry: Scheduled, survey: Survey) -> int:
        if survey not in self._spills:
            self._spills[survey] = self.case.spill_bytes(entry, survey.target)
        return self._spills[survey]

    def _harm(self, remedies: Sequence[_Remedy]) -> str | None:
        trial = self._trial(remedies)
        assert trial
        entry, survey = trial
        known = {(loss.kind, loss.op.span) for loss in self.survey.losses}
        grave = ("atom", "lead", "space") if any(x.swapped for x in remedies) else ("atom", "lead")
        for loss in survey.losses:
            if loss.kind in grave and (loss.kind, loss.op.span) not in known:
                return f'would bring another miss, "{loss.text}", on {wording.line(loss.op.span)}'
        if 2 * entry.num_stages <= self.fastest.num_stages:
            return f"would leave {entry.num_stages} of the {self.fastest.num_stages} stages"
        if (spilled := self._spill(entry, survey)) > self.spilled + _TOLERATED_SPILL:
            return f"would spill {wording.size(spilled)} of registers"
        return None
