"""What a workload makes its tensors with, and finds its compiled kernels by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch

import tkc
from benchmarks.builds import Artifact, Build
from tkc.runtime.kernels import Kernel, Kernels

ROTATED_BYTES = 200e6  # four times the L2 of an H100
MOST_COPIES = 32

_load: Callable[..., Kernels] = cache(tkc.load)


@dataclass
class Bench:
    builds: Mapping[str, Build]
    artifacts: Mapping[Build, Artifact]
    dry: bool  # on the simulator, where a workload takes tiny sizes
    copies: int = 1
    outputs: list[torch.Tensor] = field(default_factory=list)

    @property
    def device(self) -> str:
        return "cpu" if self.dry else "cuda"

    def kernel(self, name: str) -> Kernel:
        """Call it within a run, so that a failed build costs only that contender."""
        build = self.builds[name]
        manifest: Path | None = self.artifacts[build].manifest
        if manifest is None:
            raise RuntimeError(self.artifacts[build].messages)
        return _load(manifest, device="sim" if self.dry else "cuda")[build.kernel]

    def randn(self, *shape: int, scale: float = 1.0) -> torch.Tensor:
        return torch.empty(shape, device=self.device, dtype=torch.bfloat16).normal_(0, scale)

    def output(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        """A result or a workspace. It is spoiled before each check."""
        self.outputs.append(torch.empty(shape, device=self.device, dtype=dtype))
        return self.outputs[-1]

    def spoil_outputs(self) -> None:
        for tensor in self.outputs:
            tensor.fill_(float("nan") if tensor.is_floating_point() else 77)

    def rotate(self, *tensors: torch.Tensor) -> Callable[[int], tuple[torch.Tensor, ...]]:
        """Copies to use in turn, so many that each has left L2 by its next turn."""
        size = sum(tensor.nbytes for tensor in tensors)
        count = 1 if self.dry else min(MOST_COPIES, int(ROTATED_BYTES // size) + 1)
        copies = [tensors, *(tuple(x.clone() for x in tensors) for _ in range(count - 1))]
        self.copies = max(self.copies, count)
        return lambda call: copies[call % count]
