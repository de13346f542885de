"""Long rows, shared out among the programs of a cluster."""

from functools import partial
from pathlib import Path

import torch

from benchmarks.workloads.bench import Bench
from benchmarks.workloads.workload import Race, Workload, source, worst_row

_EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "long_softmax.tk"
_BUILDS = {"library": source(_EXAMPLE, "long_softmax", T="bf16")}


def softmax(rows: int, columns: int, bench: Bench) -> Race:
    if bench.dry:
        rows, columns = 1, 5000
    x, out = bench.rotate(bench.randn(rows, columns)), bench.output(rows, columns)

    def run(name: str, call: int) -> torch.Tensor:
        bench.kernel(name)(*x(call), out)
        return out

    return Race(
        contenders={name: partial(run, name) for name in bench.builds},
        peers={"torch": lambda call: torch.softmax(*x(call), dim=1)},
        error=worst_row(torch.softmax(x(0)[0].float(), dim=1)),
        tolerance=0.01,
        traffic=2 * out.nbytes,
    )


WORKLOADS = [
    Workload(f"softmax {rows}x{columns}", _BUILDS, partial(softmax, rows, columns), group="rows")
    for rows, columns in ((8, 128256), (512, 128256), (2048, 32768), (256, 262144))
]
