"""Random inputs."""

from collections.abc import Sequence

import torch

DEVICE = "cuda"


def data(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1.0) -> torch.Tensor:
    return (torch.randn(shape, device=DEVICE) * scale).to(dtype)


def leaf(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1.0) -> torch.Tensor:
    return data(*shape, dtype=dtype, scale=scale).requires_grad_()


def indices(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, device=DEVICE)


def address_table(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The tensors' addresses. A launch that is given the table is judged on its `pointees` too."""
    table = torch.tensor([each.data_ptr() for each in tensors], device=DEVICE)
    table.pointees = tensors
    return table


def backward(results: torch.Tensor | tuple[torch.Tensor | None, ...]) -> None:
    results = results if isinstance(results, tuple) else (results,)
    outputs = [x for x in results if x is not None and x.requires_grad]
    gradients = [torch.randn_like(x) if x.dim() else torch.ones_like(x) for x in outputs]
    torch.autograd.backward(outputs, gradients)
