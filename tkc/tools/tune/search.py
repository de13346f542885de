"""Try every point of the space on every case, and write down the quickest that is right."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from tkc.artifact.manifest import Artifact, sha256
from tkc.driver import Settings
from tkc.driver.workers import Executor, run_jobs
from tkc.runtime.binding import Binding
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.tune.baseline import Baseline
from tkc.tools.tune.candidates import Candidate, Point, build, choose, choose_by_line
from tkc.tools.tune.journal import Journal, Outcome
from tkc.tools.tune.lines import variant_line
from tkc.tools.tune.prober import Prober
from tkc.tools.tune.ranges import Axis, find_axes
from tkc.tools.tune.samples import Case, Recipe, Sizes
from tkc.tools.tune.supervisor import FAILURES, PATIENT, Supervisor
from tkc.tools.tune.variants_file import Section, check_variants_file, update_variants_file

_FINALISTS, _FINAL_ROUNDS = 3, 5


@record(kw_only=True)
class Request:
    path: Path
    settings: Settings  # with no `targets`, the device's own
    space: Mapping[str, Sequence[str]]
    cases: Mapping[str, Case]  # by the words that describe them
    device: str
    timeout: float  # for one candidate, in seconds
    tolerance: float | None
    out: Path  # the variants file


@record(kw_only=True)
class _Finding:
    case: str
    binding: Binding
    axes: Mapping[str, Axis]
    winner: Candidate
    point: Point
    seconds: float
    baseline_seconds: float

    @property
    def sizes(self) -> Sizes:
        return {name: axis.value for name, axis in self.axes.items()}

    @property
    def kind(self) -> object:
        """Lines for cases of different kinds never compete."""
        return sorted(self.binding.generics.items()), self.binding.absent

    @property
    def summary(self) -> str:
        return (
            f"{self.case}: the best candidate takes {_microseconds(self.seconds)}, which is "
            f"{self.seconds / self.baseline_seconds:.3f} of the time of the file's own choice"
        )


def tune(request: Request, executor: Executor | None, say: Callable[[str], None]) -> None:
    with contextlib.closing(Supervisor(request.timeout)) as bench:
        processor, target = bench.call("processor", request.device, patience=PATIENT)
        settings = replace(request.settings, targets=request.settings.targets or (target,))
        search = _Search(replace(request, settings=settings), processor, bench, executor, say)
        with contextlib.closing(search.journal):
            findings = [search.run(case) for case in request.cases]
            sections = [search.section(finding, findings) for finding in findings]
            kernel, is_rehearsal = search.baseline.spec.name, request.device == "sim"
            update_variants_file(request.out, kernel, sections, is_rehearsal=is_rehearsal)
            search.journal.finish()


class _Search:
    def __init__(
        self,
        request: Request,
        processor: str,
        bench: Supervisor,
        executor: Executor | None,
        say: Callable[[str], None],
    ) -> None:
        self.request, self.processor = request, processor
        self.bench, self.executor, self.say = bench, executor, say
        space, settings = request.space, request.settings
        self.baseline = baseline = Baseline(request.path, settings, space, executor)
        check_variants_file(request.out, baseline.sources)
        self.points = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
        sources = [sha256(path.read_bytes()) for path in baseline.sources]
        options = [repr(replace(settings, emit=frozenset())), request.tolerance, request.timeout]
        conditions = [processor, dict(baseline.artifact.manifest.compiler), sources, options]
        (target,) = settings.targets
        self.owner = f"{request.path.name}: {baseline.spec.name} for {target} on {processor}"
        journal = Path(f"{request.out}.journal")
        self.journal = Journal(journal, self.owner, conditions, baseline.sources)
        self._prepared: str | None = None  # the case whose data the bench holds
        self._recipes: list[Recipe] = []  # of the samples that it has

    def run(self, case: str) -> _Finding:
        binding, data = self._prepare(case)
        untried = [x for x in self.points if self.journal.find([case, data, x]) is None]
        known = len(self.points) - len(untried)
        resumed = f", {known} tried before" if known else ""
        self.say(f"{case}: {len(self.points)} candidates{resumed}")
        for point, _, artifact in self._compile(binding, untried):
            self.journal.add([case, data, point], outcome := self._measure(artifact))
            shown = f"skipped: {outcome}" if isinstance(outcome, str) else _microseconds(outcome)
            self.say(f"  {' '.join(f'{name}={text}' for name, text in point.items())}: {shown}")

        outcomes = [(self.journal.find([case, data, point]), point) for point in self.points]
        timed = sorted((x for x in outcomes if isinstance(x[0], float)), key=lambda x: x[0] or 0)
        finding = self._play_off(case, binding, [point for _, point in timed[:_FINALISTS]])
        self.say(finding.summary)
        return finding

    def section(self, finding: _Finding, findings: Sequence[_Finding]) -> Section:
        tunables = finding.winner.variant.constants
        fixed = {name: x for name, x in tunables.items() if name not in self.baseline.chosen}
        subject = repr((self.owner, finding.kind, finding.sizes, fixed))
        comment = f"# Tuned on {self.processor}. {finding.summary}"
        if finding.seconds >= finding.baseline_seconds:
            return Section(subject, (comment,))
        peers = [each.sizes for each in findings if each.kind == finding.kind]
        line = self._line(finding, peers)
        return Section(subject, (comment,) if line is None else (comment, line))

    def _prepare(self, case: str) -> tuple[Binding, str]:
        request, baseline = self.request, self.baseline
        self.bench.forget()
        prepared: tuple[Binding, str] = self.bench.set_up(
            "prepare", request.device, baseline.references, baseline.usage, request.cases[case]
        )
        self.bench.set_up("add_sample", Recipe.CASE)
        self._recipes = [Recipe.CASE]
        for recipe in Recipe.POSITIVE, Recipe.CORNER:
            try:
                self.bench.set_up("add_sample", recipe)
                self._recipes.append(recipe)
            except FAILURES:  # invented values may break a rule that only the user knows
                self.say(f"{case}: the file's own choice fails on {recipe.value}, so none is used")
        if reason := self.bench.call("blindness", patience=PATIENT):
            message = f"`{baseline.spec.name}` cannot be checked on `{case}`: {reason}"
            advice = "give the case inputs that the kernel is meant for, such as `x=inputs.npy`"
            raise CompileError(Diagnostic(message, help=advice))
        self._prepared = case
        return prepared

    def _compile(
        self, binding: Binding, points: Sequence[Point]
    ) -> Iterator[tuple[Point, Candidate | None, Artifact | str]]:
        request, jobs = self.request, []
        for point in points:
            chosen = choose(request.path, request.settings, self.baseline.spec, binding, point)
            if isinstance(chosen, str):
                yield point, None, chosen
            else:
                jobs.append((point, chosen))
        candidates = [candidate for _, candidate in jobs]
        artifacts = run_jobs(build, candidates, self.executor, "tuning", request.settings.toolchain)
        for artifact, (point, candidate) in zip(artifacts, jobs, strict=True):
            yield point, candidate, artifact

    def _measure(self, artifact: Artifact | str) -> Outcome:
        if isinstance(artifact, str):
            return artifact
        for recipe in self._recipes:
            if failure := self.bench.attempt("check", artifact, self.request.tolerance, recipe):
                return str(failure)
        outcome: Outcome = self.bench.attempt("seconds", artifact)
        return outcome

    def _play_off(self, case: str, binding: Binding, points: Sequence[Point]) -> _Finding:
        """The least of many times is a lucky one. So the quickest are timed again, in turns."""
        finalists = [each for each in self._compile(binding, points) if each[1]]
        artifacts = [self.baseline.artifact, *(artifact for *_, artifact in finalists)]
        rounds = [
            [self.bench.attempt("seconds", artifact) for artifact in artifacts]
            for _ in range(_FINAL_ROUNDS)
        ]
        baseline, *times = (
            None if any(isinstance(x, str) for x in column) else statistics.median(column)
            for column in zip(*rounds, strict=True)
        )
        sound = [(x, each) for x, each in zip(times, finalists, strict=True) if x is not None]
        if baseline is None or not sound:
            culprit = "the file's own choice" if baseline is None else "every candidate"
            raise CompileError(Diagnostic(f"{culprit} failed on `{case}`"))
        seconds, (point, winner, _) = min(sound, key=lambda pair: pair[0])
        assert winner is not None
        return _Finding(
            case=case,
            binding=binding,
            axes=find_axes(self.baseline.spec, self.baseline.usage, binding),
            winner=winner,
            point=point,
            seconds=seconds,
            baseline_seconds=baseline,
        )

    def _line(self, finding: _Finding, peers: Sequence[Sizes]) -> str | None:
        """What the line compiles to is checked afresh, so nothing of it rests on the journal."""
        winner, binding, chosen = finding.winner, finding.binding, self.baseline.chosen
        artifact = self._compile_line(finding, variant_line(winner, binding, chosen, ()))
        if artifact is None:
            return None
        if self._prepared != finding.case:
            self._prepare(finding.case)
        prober = Prober(self.bench, artifact, self.request.tolerance, self.say)
        conditions = prober.conditions(self.baseline.spec, binding, finding.axes, peers)
        if conditions is None:
            return None
        line = variant_line(winner, binding, chosen, conditions)
        if self._compile_line(finding, line) is None:
            return None
        self.say(f"  {line}")
        return line

    def _compile_line(self, finding: _Finding, line: str) -> Artifact | None:
        """Not every constant can be spelled in a line, so see that it gives the winner."""
        request, baseline = self.request, self.baseline
        # A file that needs a `-D` to compile would override the line with it.
        settings, point = (
            (baseline.plain, {}) if baseline.plain else (request.settings, finding.point)
        )
        found = choose_by_line(request.path, settings, baseline.spec, finding.binding, point, line)
        if isinstance(found, Candidate) and found.spelled() != finding.winner.spelled():
            found = "it does not select the winner"
        artifact = found if isinstance(found, str) else build(found)
        if isinstance(artifact, str):
            self.say(f"  left out: `{line}`: {artifact}")
            return None
        return artifact


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"
