"""Check and time compiled kernels on one case's data.

This module runs in a process of its own, which `search` replaces when a candidate faults or hangs.
The data stays here between calls: `prepare` makes it, and `check` and `seconds` use it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.artifact.expressions import NUM_SMS
from tkc.artifact.manifest import Artifact
from tkc.errors import LaunchError
from tkc.records import record
from tkc.runtime.arrays import describe
from tkc.runtime.binding import Binding, Signature
from tkc.runtime.cuda import CudaDevice
from tkc.runtime.device import HostDevice
from tkc.runtime.driver import open_driver
from tkc.runtime.elements import element_name
from tkc.runtime.kernels import Kernel, gpu_seconds
from tkc.runtime.staging import aligned_copy

# Candidates may round and sum in another order. Integers must be equal.
_TOLERANCES = {"f64": 1e-9, "f32": 1e-3, "f16": 1e-2, "bf16": 3e-2, "f8e4m3": 0.15, "f8e5m2": 0.3}


@record
class _Case:
    device: str
    arguments: dict[str, Any]  # never passed to a kernel that could change them
    wanted: dict[str, NDArray[Any]]


_prepared: list[_Case] = []


def processor(device: str) -> tuple[str, int, int]:
    """Its name, its target and its number of multiprocessors."""
    if device == "sim":
        return "the simulator", 80, HostDevice.NUM_SMS
    gpu = open_driver().gpu(0)
    return gpu.name, gpu.sm, gpu.num_sms


def prepare(
    device: str, baseline: Artifact, make_arguments: Callable[[Kernel], dict[str, Any]]
) -> Binding:
    """Make the data, take the baseline's results as the right ones, and say what was passed."""
    kernel = _load(device, baseline)
    signature, made = Signature(kernel.spec), make_arguments(kernel).items()
    arguments = {name: aligned_copy(x) if isinstance(x, np.ndarray) else x for name, x in made}
    results = _run(kernel, arguments)
    if not results:
        raise LaunchError(f"`{kernel.spec.name}` writes no array, so it cannot be checked")
    # How work is split among a workspace's elements is the candidate's own business.
    final = {name: x for name, x in results.items() if name not in signature.workspaces}
    _prepared[:] = [_Case(device, arguments, final or results)]
    binding = signature.bind((), {name: describe(x, 0) for name, x in arguments.items()})
    binding.scope[NUM_SMS.name] = processor(device)[2]
    return binding


def check(candidate: Artifact, tolerance: float | None) -> str | None:
    """How the candidate's results differ from the baseline's, if they do."""
    (case,) = _prepared
    kernel = _load(case.device, candidate)
    results = _run(kernel, _fitted(kernel, case.arguments))
    differences = (
        _difference(name, results[name], x, tolerance) for name, x in case.wanted.items()
    )
    return next(filter(None, differences), None)


def seconds(candidate: Artifact) -> float:
    (case,) = _prepared
    kernel = _load(case.device, candidate)
    arguments = _fitted(kernel, case.arguments)
    if case.device == "cuda":
        return gpu_seconds(kernel, arguments, grid=None, cold=True)
    start = time.process_time()
    _run(kernel, arguments)
    return time.process_time() - start


def _load(device: str, artifact: Artifact) -> Kernel:
    (spec,), binaries = artifact.manifest.kernels, artifact.manifest.binaries
    if device == "cuda":
        return Kernel(spec, CudaDevice(artifact, binaries))

    from tkc.simulator.device import SimulatorDevice

    return Kernel(spec, SimulatorDevice(artifact, binaries))


def _fitted(kernel: Kernel, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with zeros for each workspace that this kernel wants in another shape."""
    workspaces = Signature(kernel.spec).workspaces
    plan = kernel.plan(**arguments) if workspaces else None
    return arguments | {
        name: aligned_copy(np.zeros(shape, arguments[name].dtype))
        for name, shape in (plan.workspaces.items() if plan else ())
        if shape != arguments[name].shape
    }


def _run(kernel: Kernel, arguments: dict[str, Any]) -> dict[str, NDArray[Any]]:
    written = (p.name for p in kernel.spec.params if p.written)
    outputs = {
        name: aligned_copy(arguments[name]) for name in written if arguments[name] is not None
    }
    kernel(**arguments | outputs)
    return outputs


def _difference(
    name: str, found: NDArray[Any], wanted: NDArray[Any], tolerance: float | None
) -> str | None:
    if found.shape != wanted.shape:
        return f"`{name}` has another shape, and there is no other result to compare"
    wrong = found.view(f"u{found.itemsize}") != wanted.view(f"u{found.itemsize}")
    if wrong.any() and (element := element_name(wanted.dtype)) in _TOLERANCES:
        wide = np.float64 if element == "f64" else np.float32
        x, y = found.astype(wide), wanted.astype(wide)
        allowed = _TOLERANCES[element] if tolerance is None else tolerance
        # A sum that cancels to nearly zero still has the error of a typical element.
        finite = np.abs(y[np.isfinite(y)])
        typical = finite.mean(dtype=np.float64) if finite.size else 0.0
        wrong = ~np.isclose(x, y, rtol=allowed, atol=allowed * typical, equal_nan=True)
    if not wrong.any():
        return None
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    return (
        f"`{name}{list(map(int, index))}` is {found[index]}, not {wanted[index]}"
        f" ({np.count_nonzero(wrong)} of {wrong.size} elements differ)"
    )
