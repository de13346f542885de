"""Put drafts of a kernel through the front end, until one compiles.

The front end is the judge of a guess. If no case of a draft compiles, one declaration at a time
is exchanged for its next guess, and a change is kept if the front end gets further into the body.
If only some cases fail, they are flags that Triton could not compile together either, and a
`require` leaves them out. Of a kernel with many cases, only a few are tried, and none is left out.
"""

from __future__ import annotations

import ast
import io
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from itertools import islice, product
from math import prod
from pathlib import Path

from tkc.frontend import KernelDefinition, translate
from tkc.support.diagnostics import Diagnostic, Note, SourceSpan
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.importer.declarations import FLOAT, Declaration
from tkc.tools.importer.draft import Draft, Selection
from tkc.tools.importer.sources import last_line
from tkc.tools.importer.spelling import Misfit
from tkc.tools.importer.tuning import Settings

Case = dict[str, str]  # a value for each generic and optional, as `-D` takes it

_MAX_TRIALS = 150
_MAX_CASES = 24  # that are all tried
_MAX_LAUNCHED = 8  # of a sample, the cases that the file's launches can make
_TARGET = 90


@record
class _Failure:
    diagnostic: Diagnostic  # at its place in the Python
    progress: int  # the line of the kernel that was reached


class Trials:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "draft.tk"

    def settle(
        self, draft: Draft, guesses: dict[str, list[Declaration]], *, may_sample: bool
    ) -> tuple[Draft, list[Case], list[Diagnostic]]:
        """A draft, the cases that compile with the likeliest first, and warnings of the others."""
        draft = _meaning_the_same(draft, guesses)
        if may_sample and prod(map(len, draft.choices.values())) > _MAX_CASES:
            with suppress(CompileError):  # some other case may yet compile
                return self._settle(replace(draft, is_sampled=True), guesses)
        return self._settle(draft.bounded(), guesses)

    def _settle(
        self, draft: Draft, guesses: dict[str, list[Declaration]]
    ) -> tuple[Draft, list[Case], list[Diagnostic]]:
        failures, budget = self._failures(draft), _MAX_TRIALS
        while failures and budget > 0:
            worst = min(failures.values(), key=lambda failure: failure.progress)
            cases = _cases(draft)
            case = next(cases[position] for position, each in failures.items() if each is worst)
            for other in map(Draft.bounded, islice(_alternatives(draft, guesses, worst), budget)):
                budget -= 1
                try:
                    failure = self._try(other, _nearest(other, case))
                except CompileError:  # no body is right for it
                    continue
                if failure and failure.progress <= worst.progress:
                    continue
                remaining = self._failures(other)
                # A draft in which some case compiles is never given up for one in which none does.
                if len(remaining) < len(_cases(other)) or len(failures) == len(cases):
                    draft, failures = other, remaining
                    break
            else:
                break
        if len(failures) == len(_cases(draft)):
            raise CompileError(next(iter(failures.values())).diagnostic)
        working = [case for position, case in enumerate(_cases(draft)) if position not in failures]
        likeliest = draft.likeliest.items()
        working.sort(key=lambda case: -len(case.items() & likeliest))
        if draft.is_sampled:
            return draft, working, [_warning(_cases(draft)[n], x) for n, x in failures.items()]
        draft, warnings = _without(draft, failures)
        return draft, working, warnings

    def check(self, draft: Draft) -> None:
        """Raises the first error of any case. Its `compile_for` has one value for each name."""
        if failure := self._try(draft, {name: value for name, (value,) in draft.selection.items()}):
            raise CompileError(failure.diagnostic)

    def one_case(self, draft: Draft, case: Case, sm: int) -> KernelDefinition:
        self._write(draft, draft.configurations[:1])
        return self._translate(case, sm)

    def first_case(self, draft: Draft, settings: Settings, sm: int) -> KernelDefinition:
        """The block IR of one configuration, in the first case that no `require` leaves out."""
        self._write(draft, [settings])
        *others, last = _cases(draft)
        for case in others:
            with suppress(CompileError):
                return self._translate(case, sm)
        return self._translate(last, sm)

    def _write(self, draft: Draft, configurations: list[Settings]) -> list[SourceSpan | None]:
        narrowed = replace(
            draft, configurations=configurations, types=draft.float_types, selection={}
        )
        text, origins = draft.rewriter.around.output.assemble([narrowed.definition()])
        self._path.write_text(text, encoding="utf-8")
        return origins

    def _translate(self, case: Case, sm: int) -> KernelDefinition:
        with redirect_stdout(io.StringIO()):  # `static_print`
            return translate(self._path, target=f"sm_{sm}", defines=case).kernels[0]

    def _failures(self, draft: Draft) -> dict[int, _Failure]:
        """By the position of the case that fails."""
        if not draft.is_sampled and self._try(draft, {}) is None:
            return {}
        outcomes = (self._try(draft, case) for case in _cases(draft))
        return {position: failure for position, failure in enumerate(outcomes) if failure}

    def _try(self, draft: Draft, case: Case) -> _Failure | None:
        kernel = draft.bodies.kernel
        # One configuration stands for all: they differ only in sizes.
        origins = self._write(draft, draft.configurations[:1])
        try:
            self._translate(case, _TARGET)
        except CompileError as error:
            found = error.diagnostics[0]
        else:
            return None

        def origin(span: SourceSpan | None) -> SourceSpan | None:
            return origins[span.line - 1] if span and span.path == str(self._path) else None

        trail = [found.span, *(note.span for note in found.notes)]
        places = [span for span in map(origin, trail) if span] or [kernel.source.span(kernel.node)]
        lines = range(kernel.node.lineno, last_line(kernel.node) + 1)
        inside = [x.line for x in places if x.path == str(kernel.source.path) and x.line in lines]
        notes = tuple(Note(note.message) for note in found.notes if note.span is None)
        message = found.message + (f": {found.label}" if found.label else "")
        return _Failure(Diagnostic(message, places[0], notes=notes), max(inside, default=0))


def _meaning_the_same(draft: Draft, guesses: dict[str, list[Declaration]]) -> Draft:
    """Pass over the guesses under which the body could not do as Triton's does."""
    untried = {name: iter(ranked[1:]) for name, ranked in guesses.items()}
    while True:
        try:
            draft.bodies.under(draft.declarations)
        except Misfit as misfit:
            if (declaration := next(untried[misfit.parameter], None)) is None:
                raise
            draft = draft.with_(misfit.parameter, declaration)
        else:
            return draft


def cases_of(choices: Selection) -> Iterator[Case]:
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


def _cases(draft: Draft) -> list[Case]:
    choices = draft.choices
    if not draft.is_sampled:
        return list(cases_of(choices))
    # With everything on, and then off, most branches are taken.
    likeliest = draft.likeliest
    launched = list(islice(cases_of(draft.launched), _MAX_LAUNCHED + 1))
    samples = launched if len(launched) <= _MAX_LAUNCHED else [likeliest]
    for side in (("True", "present"), ("False", "None")):
        case = likeliest | {
            name: x for name, values in choices.items() for x in values if x in side
        }
        if case not in samples:
            samples.append(case)
    return samples


def _nearest(draft: Draft, case: Case) -> Case:
    return max(_cases(draft), key=lambda other: len(other.items() & case.items()))


def _alternatives(
    draft: Draft, guesses: dict[str, list[Declaration]], failure: _Failure
) -> Iterator[Draft]:
    """Each change of one declaration: to the parameters behind the failed line, likeliest first."""
    assert failure.diagnostic.span
    function, usage = draft.bodies.kernel, draft.bodies.usage
    lines = {failure.diagnostic.span.line}
    for node in ast.walk(function.node):
        if isinstance(node, ast.expr) and node.lineno == failure.progress:
            lines.update(range(node.lineno, last_line(node) + 1))
    suspects = {
        term.lstrip("*")
        for node, flow in usage.flows.items()
        if node.lineno in lines
        for term in flow.terms
    }
    # Any `constexpr` that is passed as a scalar may have had to stay a constant.
    worth_trying = {
        name: 1 + max(1, sum(each.is_constexpr for each in guesses[name]))
        for name in function.constant_parameters
    }
    changes = [
        (name not in suspects, rank, name, declaration)
        for name, declarations in guesses.items()
        for rank, declaration in enumerate(declarations)
        if declaration != draft.declarations[name]
        and (name in suspects or rank < worth_trying.get(name, 0))
    ]
    for *_, name, declaration in sorted(changes, key=lambda change: change[:2]):
        yield draft.with_(name, declaration)
    # The operands of an integer dot only compile if they change together.
    shared = [n for n in guesses if n in suspects and draft.declarations[n].text == f"*{FLOAT}"]
    if len(shared) > 1:
        narrowed = {name: replace(draft.declarations[name], text="*i8") for name in shared}
        yield replace(draft, declarations=draft.declarations | narrowed)


def _without(draft: Draft, failures: dict[int, _Failure]) -> tuple[Draft, list[Diagnostic]]:
    cases = _cases(draft)
    working = [case for position, case in enumerate(cases) if position not in failures]
    excluded: list[Case] = []
    warnings = []
    for position, failure in failures.items():
        cause = dict(cases[position])
        if any(each.items() <= cause.items() for each in excluded):
            continue
        for name in list(cause):  # keep only the values that it takes to fail
            rest = {key: value for key, value in cause.items() if key != name}
            if not any(rest.items() <= case.items() for case in working):
                cause = rest
        excluded.append(cause)
        warnings.append(_warning(cause, failure))
    requirements = tuple(f"not ({_condition(cause)})" for cause in excluded)
    return replace(draft, requirements=requirements), warnings


def _warning(case: Case, failure: _Failure) -> Diagnostic:
    message = f"the case `{_condition(case)}` is left out: {failure.diagnostic.message}"
    return Diagnostic(message, failure.diagnostic.span, severity="warning")


def _condition(case: Case) -> str:
    forms = {"True": "{}", "False": "not {}", "None": "{} is None", "present": "{} is not None"}
    return " and ".join(
        forms[value].format(name) if value in forms else f"{name} == {value}"
        for name, value in case.items()
    )
