"""Check every contender of one case, then race those that are right."""

import sys
import traceback
from dataclasses import dataclass
from functools import partial

import torch
import triton
from builds import Artifact
from results import Outcome, Result
from suite import BENCHMARKS, Case
from timing import sustained_race

import tkc
from tkc.runtime.kernels import Kernel
from tkc.tools.recording.timing import Run, race

SUSTAINED_FINALISTS = 2


@dataclass(frozen=True)
class Contender:
    """A compiled kernel, and the name that it has in its file."""

    artifact: Artifact
    kernel: str


def measure(
    title: str, headline: Contender, trials: dict[str, Contender], with_triton: bool
) -> Result:
    benchmark = BENCHMARKS[title]
    result = Result(title, benchmark.family, benchmark.unit)
    result.trials = {label: Outcome() for label in trials}
    try:
        torch.manual_seed(0)
        case = benchmark.make_case()
        expected = case.reference()
        case.vendor()
        candidates = checked_candidates(case, expected) if with_triton else {}
        if benchmark.sustained:  # a turn is long, so only the fastest candidates take one
            heat = race(candidates, rounds=2)
            finalists = sorted(heat, key=heat.__getitem__)[:SUSTAINED_FINALISTS]
            candidates = {name: candidates[name] for name in finalists}

        outcomes = {"vendor": result.vendor, "tkc": result.tkc, **result.trials}
        runs = {"vendor": case.vendor, **candidates}
        for name, contender in {"tkc": headline, **trials}.items():
            if run := checked_launch(contender, case, expected, outcomes[name]):
                runs[name] = run

        for name, seconds in (sustained_race if benchmark.sustained else race)(runs).items():
            rate = case.work / seconds / 1e12
            if name in candidates:
                result.triton_candidates[name] = rate
            else:
                outcomes[name].rate = rate
        if rates := result.triton_candidates:
            best = max(rates, key=rates.__getitem__)
            result.triton = Outcome(rates[best], best)
    except Exception:  # such as a fault on the GPU; the other cases still deserve their turn
        result.failure = traceback.format_exc(limit=-4).strip()
    return result


def mistake(case: Case, run: Run, expected: torch.Tensor) -> str | None:
    """Run once, and say what is wrong unless every row is within 1% of the reference."""
    case.out.fill_(float("nan"))
    run()
    width = case.out.shape[-1] if case.out.ndim > 1 else 256
    got, want = (tensor.float().reshape(-1, width) for tensor in (case.out, expected))
    error, size = (got - want).norm(dim=1), want.norm(dim=1)
    wrong = (~(error <= 1e-2 * size)).nonzero().flatten()  # written so that NaN fails
    if len(wrong) == 0:
        return None
    first = int(wrong[0])
    relative = float(error[first] / size[first])
    return f"{len(wrong)} of {len(got)} rows are wrong; row {first} is off by {relative:.3g}"


def checked_candidates(case: Case, expected: torch.Tensor) -> dict[str, Run]:
    candidates = {}
    for name, run in case.triton.items():
        try:
            if problem := mistake(case, run, expected):
                raise RuntimeError(f"Triton's candidate {name}: {problem}")
            candidates[name] = run
        except triton.OutOfResources as error:
            print(f"skipped Triton's {name}: out of {error.name}", file=sys.stderr)
    return candidates


def checked_launch(
    contender: Contender, case: Case, expected: torch.Tensor, outcome: Outcome
) -> Run | None:
    """The call to time, if it gives the right result. `outcome` is told what was chosen."""
    if contender.artifact.manifest is None:
        outcome.failure = contender.artifact.messages
        return None
    try:
        kernel = tkc.load(contender.artifact.manifest)[contender.kernel]
        outcome.configuration = describe_choice(kernel, case)
        run = partial(kernel, *case.arguments, **case.keywords)
        outcome.failure = mistake(case, run, expected)
    except tkc.Error as error:
        outcome.failure = str(error)
    return None if outcome.failure else run


def describe_choice(kernel: Kernel, case: Case) -> str:
    symbol = kernel.plan(*case.arguments, **case.keywords).symbol
    entry = next(entry for entry in kernel.spec.entries if entry.symbol == symbol)
    constants = " ".join(f"{name}={value}" for name, value in entry.constants.items())
    return (
        f"{symbol} {entry.target} {'fast' if entry.guard else 'general'} {constants}"
        f" warps={entry.num_warps} stages={entry.num_stages} registers={entry.registers}"
        f" shared={entry.shared_bytes} spills={entry.spill_bytes}"
    )
