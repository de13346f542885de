"""PyTorch functions on kernels that were compiled when the wheel was built."""

from pathlib import Path

import torch

from ._tkc import load
from ._tkc.torch import register

_kernels = load(Path(__file__).with_name("kernels.yaml"))
_squared_relu = register("fastops::squared_relu", _kernels.squared_relu)


def squared_relu(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    _squared_relu(x.contiguous().view(-1), out.view(-1))
    return out
