"""Check and time compiled kernels on one case's data.

This module runs in a process of its own, which `supervisor` replaces when a candidate faults or
hangs. The data stays here between calls: `prepare` and `add_sample` make it, and the rest use it.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.artifact.manifest import Artifact
from tkc.devices import GPU_DEVICES, Processor, find_processor, open_device
from tkc.runtime import operations, timing
from tkc.runtime.binding import Binding
from tkc.runtime.host_copies import aligned_copy
from tkc.runtime.kernels import Kernel, bind
from tkc.runtime.loans import Loans
from tkc.runtime.operations import Op, named_results
from tkc.support.errors import KernelFault, LaunchError
from tkc.support.records import record
from tkc.tools.tune.comparison import Expected, blind_spot
from tkc.tools.tune.dirty import DIRT, DirtyingDevice
from tkc.tools.tune.samples import Arguments, Case, Recipe, Sampler, Sizes, padded_copy
from tkc.tools.tune.usage import Usage

Subject = Kernel | Op

_COPIES = 16  # of the arguments that a check may hold at once, with its temporaries


@record
class _Placement:
    """Where a launch's arrays lie in memory."""

    padded: bool = False
    shared: tuple[str, str] | None = None  # an input and an output that are one array


_DENSE = _Placement()


@record(eq=False)
class _Trial:
    arguments: Arguments  # never passed to a kernel that could change them
    expected: dict[str, Expected]


@record(eq=False)
class _Prepared:
    device: str
    references: list[Subject]  # the baseline, then any other build that a line would displace
    sampler: Sampler
    trials: dict[Recipe, _Trial]  # at the case's own sizes


_case: _Prepared  # set by `prepare`


def processor(device: str) -> Processor:
    return find_processor(device)


def prepare(
    device: str, references: Sequence[Artifact], usage: Usage, case: Case
) -> tuple[Binding, str]:
    """Make the case's arguments. Say what they bind, and give a hash of the user's arrays."""
    global _case
    globals().pop("_case", None)  # memory may not hold the data of two cases
    kernels = [_load(device, artifact) for artifact in references]
    spec, arguments = kernels[0].spec, timing.aligned_copies(case.make(kernels[0]))
    if isinstance(baseline := kernels[0], Op):
        binding, has_results = operations.bind(baseline, arguments), bool(baseline.spec.results)
    else:
        binding, has_results = bind(baseline, arguments, None, Loans()), False
    if not (has_results or any(p.written and p.name in binding.arrays for p in spec.params)):
        raise LaunchError(f"`{spec.name}` writes no array, so it cannot be checked")
    sampler = Sampler(spec, usage, case.given, arguments, binding.scope)
    _case = _Prepared(device, kernels, sampler, {})
    digest = hashlib.sha256()
    for name in sorted(case.given & binding.arrays.keys()):
        digest.update(f"{arguments[name].dtype}{arguments[name].shape}".encode())
        digest.update(arguments[name].tobytes())
    return binding, digest.hexdigest()


def add_sample(recipe: Recipe) -> None:
    """Take the baseline's results on this sample as the right ones."""
    _case.trials[recipe] = _trial(
        _case.references[0], _case.sampler.sample({}, recipe), recipe, _DENSE
    )


def blindness() -> str | None:
    """Why the samples cannot tell a wrong candidate, if they cannot."""
    return _blind_spot([trial.expected for trial in _case.trials.values()])


def check(candidate: Artifact, tolerance: float | None, recipe: Recipe) -> str | None:
    """How the candidate's results differ from the baseline's, if they do."""
    difference = _difference(
        _load(_case.device, candidate), _case.trials[recipe], tolerance, _DENSE
    )
    return difference and f"on {recipe.value}, {difference}"


def first_admitted(candidate: Artifact, choices: Sequence[Sizes]) -> Sizes | None:
    """The first sizes at which the candidate can be checked."""
    kernels = [_load(_case.device, candidate), _case.references[0]]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for sizes in choices:
        try:
            arguments = _case.sampler.outline(sizes)
        except (LaunchError, MemoryError):
            continue
        nbytes = sum(x.nbytes for x in arguments.values() if isinstance(x, np.ndarray))
        if nbytes * _COPIES <= memory and all(_admits(each, arguments) for each in kernels):
            return sizes
    return None


def probe(candidate: Artifact, tolerance: float | None, sizes: Sizes, padded: bool) -> str | None:
    """As `check`, at other sizes, and perhaps on tensors that are not dense."""
    kernel, (baseline, *others) = _load(_case.device, candidate), _case.references
    placement, results = _Placement(padded), []
    for recipe in _case.trials:
        arguments = _case.sampler.sample(sizes, recipe)
        for reference in baseline, *(each for each in others if _admits(each, arguments)):
            trial = _trial(reference, arguments, recipe, placement)
            if difference := _difference(kernel, trial, tolerance, placement):
                build = "" if reference is baseline else " and without `-D`"
                return f"on {recipe.value}{build}, {difference}"
        results.append(trial.expected)
    return _blind_spot(results)


def probe_in_place(
    candidate: Artifact, tolerance: float | None, source: str, output: str
) -> str | None:
    """As `check`, with one array for both, if that is a right way to call the baseline."""
    baseline, placement = _case.references[0], _Placement(shared=(source, output))
    arguments = _case.trials[Recipe.CASE].arguments
    trial = _trial(baseline, arguments | {output: arguments[source]}, Recipe.CASE, _DENSE)
    try:
        if _difference(baseline, trial, tolerance, placement):
            return None
    except (KernelFault, LaunchError):
        return None
    return _difference(_load(_case.device, candidate), trial, tolerance, placement)


def seconds(candidate: Artifact) -> float:
    kernel = _load(_case.device, candidate, is_checked=False)
    arguments = _fitted(kernel, _case.trials[Recipe.CASE].arguments)
    if _case.device in GPU_DEVICES:
        return timing.gpu_seconds(kernel, arguments, cold=True)
    if _case.device != "sim":
        return timing.call_seconds(kernel, arguments)
    start = time.process_time()
    _run(kernel, arguments, _DENSE)
    return time.process_time() - start


def _load(name: str, artifact: Artifact, *, is_checked: bool = True) -> Subject:
    manifest, device = artifact.manifest, open_device(name, artifact, artifact.manifest.binaries)
    if manifest.kernels:
        return Kernel(manifest.kernels[0], device)
    (spec,) = manifest.ops
    if is_checked:
        device = DirtyingDevice(device, {parameter.name for parameter in spec.params})
    return Op(spec, {callee.name: callee for callee in manifest.callees}, device, overlap=True)


def _admits(kernel: Subject, arguments: Arguments) -> bool:
    try:
        kernel.plan(**arguments)
    except LaunchError:
        return False
    return True


def _trial(
    reference: Subject, arguments: Arguments, recipe: Recipe, placement: _Placement
) -> _Trial:
    arguments = _fitted(reference, arguments)
    results = _run(reference, arguments, placement)
    # How work is split among a workspace's elements is the candidate's own business.
    final = [name for name in results if name not in reference.spec.workspaces]
    expected = {
        name: Expected(
            before=arguments[name] if name in arguments else _dirty_like(results[name]),
            after=results[name],
            is_update=name in _case.sampler.usage.read,
            is_sparse=recipe is Recipe.CORNER,
        )
        for name in final or results
    }
    return _Trial(arguments, expected)


def _dirty_like(result: NDArray[Any]) -> NDArray[Any]:
    return np.full(result.nbytes, DIRT, np.uint8).view(result.dtype).reshape(result.shape)


def _difference(
    kernel: Subject, trial: _Trial, tolerance: float | None, placement: _Placement
) -> str | None:
    arguments = _fitted(kernel, trial.arguments)
    results = _run(kernel, arguments, placement)
    # Either kernel may write an array that the other never names in a store.
    for name in results.keys() - trial.expected.keys() - set(kernel.spec.workspaces):
        if results[name].tobytes() != arguments[name].tobytes():
            return f"it writes `{name}`, which the file's own choice does not"
    for name, expected in trial.expected.items():
        if difference := expected.difference(name, (arguments | results)[name], tolerance):
            return difference
    return None


def _blind_spot(results: Sequence[Mapping[str, Expected]]) -> str | None:
    return blind_spot(results, has_inputs=bool(_case.sampler.usage.read))


def _fitted(kernel: Subject, arguments: Arguments) -> Arguments:
    """The arguments, with each workspace in the shape that this kernel wants."""
    if isinstance(kernel, Op) or not kernel.spec.workspaces:
        return arguments
    shapes = kernel.plan(**arguments).workspaces
    return arguments | {
        name: _case.sampler.workspace(name, shape)
        for name, shape in shapes.items()
        if shape != arguments[name].shape
    }


def _run(kernel: Subject, arguments: Arguments, placement: _Placement) -> dict[str, NDArray[Any]]:
    """What the kernel makes of copies of the arrays that it writes, and an op's results."""
    present = [p for p in kernel.spec.params if isinstance(arguments.get(p.name), np.ndarray)]
    copies = {p.name: aligned_copy(arguments[p.name]) for p in present if p.written}
    if placement.padded:
        tensors = (p for p in present if p.extents)
        copies |= {p.name: padded_copy(arguments[p.name], strided=p.strided) for p in tensors}
    if placement.shared:
        source, output = placement.shared
        copies[source] = copies[output]
    results = named_results(kernel.spec, kernel(**arguments | copies))
    return {p.name: copies[p.name] for p in present if p.written} | results
