"""Launch on PyTorch tensors in straight-line code.

To evaluate a launch plan takes ten times as long as the driver does. But once
the *form* of a call is known (the types of its arguments, its keywords, its generics and its GPU),
all that is left is to read some integers, compare them, and pass them on. So after a call of a new
form has gone the long way, we print the kernel's launch plan as a Python function, its *stub*, with
all that the form decides folded away. For `x: f32[n]` it is like:

    v1, = args
    if type(v1) is not c1 or v1.dtype is not c2 or v1.device != c3: return False
    v2 = v1.numel()
    v3 = v1.data_ptr()
    if v3 % c4 == 0:
        fill(memory, 0, cdiv(v2, c5), 1, 1, c6, c7, c8, c9, stream, v3, v2)
        launch()
        return True

It remembers nothing of earlier calls, so new addresses, shapes and scalars cost nothing extra. The
exception is the search for overlap, which only permuted or interleaved tensors need.

Two rules keep it safe. It never reports a mistake: where the plan would refuse or launch nothing,
or a tensor has no memory to read, it gives False, and the call goes the long way. And nothing from
the manifest is in its text: variables are numbered, and constants are objects that it refers to.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tkc.artifact.steps import HAS_GRID
from tkc.runtime.arrays import is_torch_tensor
from tkc.runtime.binding import Binding
from tkc.runtime.stub.code import Stub
from tkc.runtime.stub.plans import make_stub

__all__ = ["Stub", "form_of", "make_stub"]


def form_of(
    args: Sequence[Any], named: Mapping[str, Any], binding: Binding, gpu: int
) -> tuple[object, ...] | None:
    """What calls that share a stub have in common, or None if this call can have none."""
    values = [*args, *(value for name, value in named.items() if name not in binding.generics)]
    kinds = list(map(type, values))
    on_gpu = any(array.gpu is not None for array in binding.arrays.values())
    if not on_gpu or not all(
        kind in (int, float, bool, type(None)) or is_torch_tensor(kind) for kind in kinds
    ):
        return None
    generics = [(name, type(named.get(name)), repr(v)) for name, v in binding.generics.items()]
    elements = [array.element for array in binding.arrays.values()]
    return (gpu, binding.scope[HAS_GRID.name], *kinds, *named, *generics, *elements)
