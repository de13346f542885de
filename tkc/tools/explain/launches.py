"""What an op does on each line: its launches, its workspace, and the copies of its results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from tkc.analysis.points_to import PointsTo
from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Constant, leaves
from tkc.artifact.manifest import Body, Entry
from tkc.frontend import KernelDefinition, Variant, library
from tkc.frontend.errors import count, listing
from tkc.frontend.program import OpDefinition, OpSource
from tkc.ir.channels import FillSlot, Roles
from tkc.ir.core import Kernel
from tkc.ir.launches import AwaitPredecessor
from tkc.support.records import record
from tkc.tools.explain import wording
from tkc.tools.explain.report import Finding, Miss, OpReport
from tkc.tools.explain.sources import Sources

_MOST_NAMED = 4  # variants, under one call
_COPIED = Miss(
    "the result is not made in its place",
    ("it is not the whole of a tensor that the op makes outside any loop, for this result alone",),
    ("make it with `empty` before any loop, and have the last kernel write it",),
)


@record
class Compiled:
    """One variant of a kernel that an op calls, with its fastest entry."""

    variant: Variant
    code: Kernel  # of the first entry that may start early, if there is one
    entry: Entry


@record
class Callee:
    definition: KernelDefinition
    variants: Sequence[Compiled]

    @property
    def is_standard(self) -> bool:
        """Whether the op launches it by itself, for `zeros` or to copy a result."""
        return library.holds(self.definition.span)


def explain_op(
    op: OpDefinition, callees: Mapping[str, Callee], sources: Sources
) -> Iterator[OpReport]:
    for body, source in zip(op.spec.entries, op.sources, strict=True):
        study = _Study(op, body, source, callees)
        findings = dict.fromkeys(study.findings(body.steps, is_first=True))
        excerpts = sources.excerpts(op.body_span, findings)
        yield OpReport(op.spec.name, source.description, body, excerpts, tuple(study.summary()))


@record
class _Study:
    op: OpDefinition
    body: Body
    source: OpSource
    callees: Mapping[str, Callee]

    @property
    def may_overlap(self) -> bool:
        variants = (x.variant for callee in self.callees.values() for x in callee.variants)
        return any(variant.settled is not None for variant in variants)

    def summary(self) -> Iterator[tuple[str, str]]:
        steps = list(host.walk(self.body.steps))
        fewest, most = _launches(self.body.steps)
        counted = str(fewest) if fewest == most else f"{fewest} to {most}"
        yield "launches", f"{fewest}, and those of its loops" if most is None else counted
        blocks = sum(isinstance(step, host.Allocate) for step in steps)
        sized = f"{count(blocks, 'tensor')}, packed by lifetime; `plan` gives the size"
        yield "workspace", sized if blocks else "none"
        if not self.may_overlap:
            yield "overlap", "none on this target: each launch starts when the last has ended"

    def findings(self, steps: host.Steps, *, is_first: bool) -> Iterator[Finding]:
        """`is_first` says that no launch can have come before these steps."""
        results = [each.name for each in self.op.spec.results]
        for step in steps:
            match step:
                case host.Call():
                    yield from self._call(step, is_first)
                case host.Allocate():
                    yield self._workspace(step)
                case host.Alias(name, base) if base in results:
                    span, type = self.source.tensors[name]
                    yield Finding(span, "result", f"`{type}` is made in the place of `{base}`")
                case host.If():
                    for side in step.then, step.otherwise:
                        yield from self.findings(side, is_first=is_first)
                case host.For():
                    yield from self.findings(step.body, is_first=False)
            is_first &= _launches((step,))[1] == 0

    def _workspace(self, step: host.Allocate) -> Finding:
        span, type = self.source.tensors[step.name]
        steps = host.walk(self.body.steps)
        variables = {each.name for each in steps if isinstance(each, host.Let | host.For)}
        if not variables.isdisjoint(map(str, leaves(step.bytes))):
            return Finding(span, "memory", "workspace, of a shape that the op works out as it goes")
        size = f" ({wording.size(step.bytes.value)})" if isinstance(step.bytes, Constant) else ""
        return Finding(span, "memory", f"workspace for `{type}`{size}")

    def _call(self, call: host.Call, is_first: bool) -> Iterator[Finding]:
        span, callee = self.source.calls[call.place], self.callees[call.callee]
        if callee.is_standard and call.kernel == "clear":
            yield Finding(span, "launch", "one launch fills it with zeros")
        elif callee.is_standard:
            yield Finding(span, "copy", "one more launch fills this result", misses=(_COPIED,))
        else:
            params = callee.definition.spec.params
            written = [p.name for p in params if p.written and p.name in call.args]
            writes = listing(written, "and") if written else "nothing"
            yield Finding(span, "launch", f"`{call.kernel}`, which writes {writes}")
            yield from (Finding(span, "variant", text) for text in _variants(callee.variants))
            if self.may_overlap:
                yield Finding(span, "overlap", self._overlap(callee, is_first))

    def _overlap(self, callee: Callee, is_first: bool) -> str:
        if is_first:
            return "it is the op's first launch, so it waits for the stream"
        text = "it starts early"
        if not all(each.entry.overlaps for each in callee.variants):
            text += " if each program can have a multiprocessor to itself"
        fetched = sorted({name for each in callee.variants for name in _fetched_early(each.code)})
        early = listing(fetched, "and") if fetched else "nothing"
        return f"{text}, and fetches {early} before it waits"


def _variants(variants: Sequence[Compiled]) -> Iterator[str]:
    if len(variants) > _MOST_NAMED:
        choice = "their costs" if any(each.variant.cost for each in variants) else "its arguments"
        yield f"one of the {len(variants)} that are shown below, by {choice}"
        return
    for each in variants:
        settled = f" with `{each.variant.description}`" if each.variant.description else ""
        yield f"`{each.entry.symbol}`{settled}"


def _fetched_early(code: Kernel) -> Iterator[str]:
    """The parameters that fill its first stages before it waits for the launch before it."""
    points_to = PointsTo(code)
    for roles in (op for op in code.body.ops if isinstance(op, Roles)):
        for op in takewhile(lambda op: not isinstance(op, AwaitPredecessor), roles.producer.walk()):
            if isinstance(op, FillSlot):
                yield from (name.removesuffix(".ptr") for name in points_to[op.pointer])


def _launches(steps: host.Steps) -> tuple[int, int | None]:
    """The fewest that the steps make outside loops, and the most, unless a loop makes any."""
    fewest, most, is_bounded = 0, 0, True
    for step in steps:
        if isinstance(step, host.Call):
            fewest, most = fewest + 1, most + 1
        elif isinstance(step, host.If):
            (a, x), (b, y) = _launches(step.then), _launches(step.otherwise)
            fewest, most = fewest + min(a, b), most + max(x or 0, y or 0)
            is_bounded &= None not in (x, y)
        elif isinstance(step, host.For):
            is_bounded &= _launches(step.body)[1] == 0
    return fewest, most if is_bounded else None
