"""Tell PyTorch's autograd what a kernel writes.

Autograd cannot see a launch, and would go on to give the gradients of a program without it. So a
kernel acts as an in-place operator that has no derivative:

- What it writes gets a new version. A backward pass that saved the old values then raises.
- If autograd tracks any of its tensors, what it writes gets a history whose backward pass raises.
  A program that never asks for that gradient is not disturbed.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tkc.artifact.manifest import Signature
from tkc.support.errors import LaunchError

_ADVICE = "call it under `torch.no_grad()`, or inside a `torch.autograd.Function` that gives one"


def note_writes(
    kernel: Signature,
    args: Sequence[Any],
    named: Mapping[str, Any],
    results: Mapping[str, Any] = {},
) -> None:
    """Call this before the launch. It refuses a write that PyTorch's own operators would."""
    torch = sys.modules["torch"]
    given = {p.name: value for p, value in zip(kernel.params, args, strict=False)} | dict(named)
    given |= results
    tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
    written = [p.name for p in kernel.params if p.written and p.name in tensors]
    written += (name for name in results if name in tensors)
    if not written:
        return
    refuse_tangents(tensors)
    tracked = [x for x in tensors.values() if x.requires_grad] if torch.is_grad_enabled() else []
    for name in written:
        target = tensors[name]
        if tracked and target.is_floating_point():
            sources = [tensor for tensor in tracked if tensor is not target]
            try:
                _kernel_write(torch).apply(target, kernel.name, *sources)
            except RuntimeError as error:
                raise LaunchError(
                    f"autograd forbids writing `{name}` ({str(error).rstrip('.')}); "
                    f"a kernel has no gradient, so {_ADVICE}"
                ) from None
        torch.autograd.graph.increment_version(target)


def refuse_tangents(given: Mapping[str, Any]) -> None:
    torch = sys.modules["torch"]
    for name, value in given.items():
        if isinstance(value, torch.Tensor) and _has_tangent(torch, value):
            raise LaunchError(f"`{name}` has a tangent, and a kernel has no forward derivative")


def _has_tangent(torch: Any, tensor: Any) -> bool:
    forward = torch.autograd.forward_ad
    if forward._current_level < 0:
        return False
    # Inside an operator there is no autograd to ask. `tkc.torch` has asked on the way in.
    below = torch._C._dispatch_tls_is_dispatch_key_excluded(
        torch._C.DispatchKey.AutogradFunctionality
    )
    return not below and forward.unpack_dual(tensor).tangent is not None


@functools.cache
def _kernel_write(torch: Any) -> Any:
    class KernelWrite(torch.autograd.Function):  # type: ignore[misc]
        # Autograd takes a view that is changed in place to be the first input and the only output.
        @staticmethod
        def forward(context: Any, target: Any, kernel: str, *sources: Any) -> Any:
            context.kernel = kernel
            context.mark_dirty(target)
            return target

        @staticmethod
        def backward(context: Any, gradient: Any) -> NoReturn:
            raise RuntimeError(f"the kernel `{context.kernel}` has no gradient; {_ADVICE}")

    return KernelWrite
