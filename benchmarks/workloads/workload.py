"""What a workload is: the kernels to compile, the calls to race, and the ratios to reach."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.builds import Build
from benchmarks.workloads.bench import Bench

LIBRARY = Path(__file__).resolve().parents[2] / "tkc" / "library"

# It takes the number of the call, to pick a copy of its operands by, and gives its result.
Run = Callable[[int], Any]


def source(file: Path | str, kernel: str, **settings: object) -> Build:
    """One kernel of any file. `settings` are generics, tunables and options."""
    pairs = tuple((name, str(value)) for name, value in settings.items())
    return Build(Path(file).resolve(), kernel, pairs)


def library(stem: str, kernel: str, **settings: object) -> Build:
    return source(LIBRARY / f"{stem}.tk", kernel, **settings)


@dataclass(frozen=True)
class Race:
    contenders: Mapping[str, Run]  # tkc's
    peers: Mapping[str, Run]  # the quickest that is right sets the pace
    error: Callable[[Any], float]  # of a result, against an independent answer
    tolerance: float
    yardsticks: Mapping[str, Run] = field(default_factory=dict)  # they compute something else
    traffic: float = 0  # the bytes that must move, if that is what bounds the time
    in_graph: bool = True  # false if a run cannot be captured in a CUDA graph


@dataclass(frozen=True)
class Goal:
    """The least that `against`'s time over `contender`'s should be.

    `against` is "peer", "copy" for the traffic's time at copy bandwidth, or the name of a run.
    """

    ratio: float
    against: str = "peer"
    contender: str = "library"


@dataclass(frozen=True)
class Workload:
    title: str
    builds: Mapping[str, Build]  # `Bench.kernel` loads them by these names
    prepare: Callable[[Bench], Race]
    goals: Sequence[Goal] = ()
    group: str = ""  # the report gives each group's least and mean ratio to its peers


def worst_row(*expected: torch.Tensor) -> Callable[[Any], float]:
    """The largest relative error of a row, in one result or in a tuple of them.

    A row that nearly cancels still has the rounding errors of the others, so a quarter of the mean
    norm is added to its own.
    """

    def error(result: Any) -> float:
        results = result if isinstance(result, tuple) else (result,)
        worst = 0.0
        for got, want in zip(results, expected, strict=True):
            size = want.float().norm(dim=-1)
            distance = (got.reshape(want.shape).float() - want.float()).norm(dim=-1)
            relative = distance / (size + 0.25 * size.mean())
            worst = max(worst, relative.nan_to_num(nan=float("inf")).max().item())
        return worst

    return error
