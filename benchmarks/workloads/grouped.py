"""The matmul of a mixture of experts, beside PyTorch's grouped matmul."""

from dataclasses import dataclass
from functools import partial

import torch

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.dense import TOLERANCE, product
from benchmarks.workloads.workload import Goal, Race, Workload, library, worst_row


@dataclass(frozen=True)
class Layer:
    experts: int
    chosen: int  # by each token
    outputs: int
    inputs: int


LAYERS = {"qwen3": Layer(128, 8, 1536, 2048), "mixtral": Layer(8, 2, 14336, 4096)}
DRY_LAYER, DRY_TOKENS = Layer(3, 2, 136, 200), 20


def experts(layer: Layer, tokens: int, block: int, bench: Bench) -> Race:
    """tkc takes each expert's rows padded to a multiple of `block`. PyTorch takes them unpadded."""
    if bench.dry:
        layer, tokens = DRY_LAYER, DRY_TOKENS
    x = bench.randn(tokens, layer.inputs)
    w = bench.randn(layer.experts, layer.outputs, layer.inputs, scale=layer.inputs**-0.5)
    choices = torch.rand(tokens, layer.experts).topk(layer.chosen).indices.flatten()
    choices[: layer.experts] = torch.arange(layer.experts)  # so that all the weights are read
    counts = torch.bincount(choices, minlength=layer.experts)
    order = (choices.argsort(stable=True) // layer.chosen).to(bench.device)
    ends = counts.cumsum(0).to(bench.device, torch.int32)
    presorted = x[order]

    blocks = (counts + block - 1) // block
    padding = blocks * block - counts
    places = torch.arange(len(order)) + (padding.cumsum(0) - padding).repeat_interleave(counts)
    places = places.to(bench.device)
    owners = torch.arange(layer.experts).repeat_interleave(blocks).to(bench.device, torch.int32)
    rows = torch.full((len(owners) * block,), -1, dtype=torch.int32, device=bench.device)
    rows[places] = order.int()
    padded, out = x[rows.long().clamp(min=0)], bench.output(len(rows), layer.outputs)

    def run(name: str, _: int) -> torch.Tensor:
        operands = (padded, w, None) if name == "presorted" else (x, w, rows)
        bench.kernel(name)(*operands, owners, None, out, BM=block)
        return out

    def vendor(sorted_rows: torch.Tensor) -> torch.Tensor:
        return torch._grouped_mm(sorted_rows, w.transpose(1, 2), offs=ends)

    parts = zip(presorted.split(counts.tolist()), w, strict=True)
    error = worst_row(torch.cat([product(part, weights) for part, weights in parts]))
    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"gather + grouped_mm": lambda _: vendor(x.index_select(0, order))},
        yardsticks={"grouped_mm": lambda _: vendor(presorted)},
        error=lambda result: error(result[places] if result is out else result),
        tolerance=TOLERANCE,
    )


def workload(name: str, tokens: int, block: int, goal: float) -> Workload:
    builds = {
        "library": library(
            "grouped", "grouped_matmul", T="bf16", BM=block, rows="present", used=None
        ),
        "presorted": library("grouped", "grouped_matmul", T="bf16", BM=block, rows=None, used=None),
    }
    race = partial(experts, LAYERS[name], tokens, block)
    return Workload(f"grouped {name}, {tokens} tokens", builds, race, [Goal(goal)], "grouped")


WORKLOADS = [
    workload("qwen3", 4096, 128, 1.24),
    workload("qwen3", 32, 16, 1.07),
    workload("mixtral", 4096, 128, 1.1),
    workload("mixtral", 32, 16, 1.19),
]
