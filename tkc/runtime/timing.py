"""How long a kernel or an op takes on NumPy arrays, which do not change."""

from __future__ import annotations

import timeit
from collections.abc import Mapping
from typing import Any

import numpy as np

from tkc.runtime import kernels, operations
from tkc.runtime.host_copies import aligned_copy

_TIMED_CALLS = 5
_Subject = kernels.Kernel | operations.Op


def gpu_seconds(
    subject: _Subject, arguments: Mapping[str, Any], grid: Any = None, *, cold: bool = False
) -> float:
    """On CUDA or HIP: the GPU's own time, without the copies."""
    if isinstance(subject, operations.Op):
        return operations.gpu_seconds(subject, arguments, cold=cold)
    return kernels.gpu_seconds(subject, arguments, grid, cold=cold)


def call_seconds(subject: _Subject, arguments: Mapping[str, Any], grid: Any = None) -> float:
    """On a device whose calls wait: the least that one takes, once its entries are built."""
    copies = aligned_copies(arguments)
    return min(timeit.repeat(lambda: subject(**copies, grid=grid), number=1, repeat=_TIMED_CALLS))


def aligned_copies(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {n: aligned_copy(x) if isinstance(x, np.ndarray) else x for n, x in arguments.items()}
