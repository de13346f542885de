"""Top-k and top-p sampling over a large vocabulary, beside PyTorch's top-k and sort."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Goal, Race, Workload, library

VOCABULARY, TOP_K, TOP_P = 128256, 50, 0.9
SLACK = 1e-3  # in probability, for a token at the very edge of the nucleus


def inputs(rows: int, bench: Bench) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Logits, each row's p, and a uniform number for each row."""
    rows, vocabulary = (2, 9008) if bench.dry else (rows, VOCABULARY)
    logits = 3 * torch.randn(rows, vocabulary, device=bench.device)
    p = torch.full((rows,), TOP_P, device=bench.device)
    return logits, p, 0.01 + 0.98 * torch.rand(rows, device=bench.device)


def draw(
    values: torch.Tensor, tokens: torch.Tensor, p: torch.Tensor, u: torch.Tensor
) -> torch.Tensor:
    """From logits in descending order."""
    weights = values.softmax(-1)
    before = weights.cumsum(-1) - weights
    kept = before < p[:, None]
    reached = before <= (u * (weights * kept).sum(-1))[:, None]
    place = (kept & reached).sum(-1, keepdim=True) - 1
    return tokens.gather(1, place.clamp(min=0))[:, 0]


def top_k(rows: int, bench: Bench) -> Race:
    logits, p, u = inputs(rows, bench)
    k, out = torch.full_like(p, TOP_K, dtype=torch.int32), bench.output(len(p), dtype=torch.int32)
    want = draw(*logits.double().topk(TOP_K), p, u)

    def run(name: str, _: int) -> torch.Tensor:
        bench.kernel(name)(logits, k, p, u, out)
        return out

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"torch": lambda _: draw(*logits.topk(TOP_K), p, u)},
        error=lambda got: float((got != want).float().mean()),
        tolerance=0.0,
        traffic=logits.nbytes,
    )


def share_outside_their_stretch(
    logits: torch.Tensor, u: torch.Tensor
) -> Callable[[torch.Tensor], float]:
    """Each token of the nucleus owns a stretch of [0, 1), in the order of the tokens."""
    values, tokens = logits.double().softmax(-1).sort(descending=True)
    kept = values * (values.cumsum(-1) - values < TOP_P)
    weights = torch.zeros_like(values).scatter_(1, tokens, kept / kept.sum(-1, keepdim=True))
    ends = weights.cumsum(-1)

    def error(got: torch.Tensor) -> float:
        token = got.long().clamp(0, logits.shape[1] - 1)[:, None]
        end, own = ends.gather(1, token)[:, 0], weights.gather(1, token)[:, 0]
        is_outside = (got != token[:, 0]) | (u > end + SLACK) | (u < end - own - SLACK)
        return float(is_outside.float().mean())

    return error


def top_p(rows: int, bench: Bench) -> Race:
    logits, p, u = inputs(rows, bench)
    out = bench.output(len(p), dtype=torch.int32)

    def run(name: str, _: int) -> torch.Tensor:
        bench.kernel(name)(logits, p, u, out)
        return out

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={},
        error=share_outside_their_stretch(logits, u),
        tolerance=0.0,
        yardsticks={"torch": lambda _: draw(*logits.sort(descending=True), p, u)},  # by rank
        traffic=logits.nbytes,
    )


WORKLOADS = [
    Workload(
        f"topk {TOP_K} and p 64x{VOCABULARY}",
        {"library": library("sampling", "sample", T="f32")},
        partial(top_k, 64),
        [Goal(6.0)],
        group="top-k",
    ),
    Workload(
        f"topp 64x{VOCABULARY}",
        {"library": library("sampling", "nucleus", T="f32")},
        partial(top_p, 64),
        [Goal(6.8, against="torch")],
    ),
]
