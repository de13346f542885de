"""What a race found, and how it is printed."""

import statistics
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

PEERS = ("triton", "vendor")
HEADER = f"{'':36}{'tkc':>9}{'triton':>9}{'vendor':>9}{'':9}{'/triton':>8}{'/vendor':>8}"


@dataclass
class Outcome:
    """How one contender did."""

    rate: float | None = None  # in the benchmark's unit
    configuration: str = ""
    failure: str | None = None


@dataclass
class Result:
    title: str
    family: str
    unit: str
    tkc: Outcome = field(default_factory=Outcome)
    vendor: Outcome = field(default_factory=Outcome)
    triton: Outcome = field(default_factory=Outcome)  # the fastest candidate
    triton_candidates: dict[str, float] = field(default_factory=dict)
    trials: dict[str, Outcome] = field(default_factory=dict)
    failure: str | None = None  # of the whole case

    @property
    def failed(self) -> bool:
        return any(part.failure for part in (self, self.tkc, *self.trials.values()))

    def ratio(self, outcome: Outcome, peer: str) -> float | None:
        theirs = getattr(self, peer).rate
        return outcome.rate / theirs if outcome.rate and theirs else None


def format_result(result: Result) -> str:
    if result.failure:
        failures = [part.failure for part in (result.tkc, *result.trials.values(), result)]
        return "\n".join([result.title, *map(_failure, filter(None, failures))])
    lines = [_row(result, result.title, result.tkc), _details(result.tkc, "tkc")]
    if result.triton.rate:
        lines.append(_details(result.triton, "triton"))
    for label, trial in result.trials.items():
        lines += [_row(result, "  try", trial) + f"  {label}", _details(trial, "tkc")]
    return "\n".join(lines)


def family_means(results: Iterable[Result]) -> dict[str, dict[str, float | None]]:
    """The geometric mean of tkc's ratio to each peer; None unless every case has a ratio."""
    ratios: dict[str, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for peer in PEERS:
            ratios[result.family][peer].append(result.ratio(result.tkc, peer))
    return {
        family: {
            peer: statistics.geometric_mean(values) if all(values) else None
            for peer, values in by_peer.items()
        }
        for family, by_peer in ratios.items()
    }


def format_means(means: dict[str, dict[str, float | None]]) -> str:
    return "\n".join(
        f"{f'geometric mean, {family}':72}{_ratios(by_peer.values())}"
        for family, by_peer in means.items()
    )


def _row(result: Result, name: str, outcome: Outcome) -> str:
    rates = [contender.rate for contender in (outcome, result.triton, result.vendor)]
    places = 3 if result.unit == "TB/s" else 1
    figures = "".join(_figure(rate, 9, places) for rate in rates)
    ratios = _ratios(result.ratio(outcome, peer) for peer in PEERS)
    return f"{name:36}{figures} {result.unit:8}{ratios}"


def _details(outcome: Outcome, name: str) -> str:
    return (
        _failure(outcome.failure) if outcome.failure else f"      {name}: {outcome.configuration}"
    )


def _failure(message: str) -> str:
    return textwrap.indent(f"FAILED: {message}", " " * 6)


def _ratios(ratios: Iterable[float | None]) -> str:
    return "".join(_figure(ratio, 8, 3) for ratio in ratios)


def _figure(value: float | None, width: int, places: int) -> str:
    return "-".rjust(width) if value is None else f"{value:{width}.{places}f}"
