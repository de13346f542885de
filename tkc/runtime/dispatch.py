"""Choose the entry for a call, and work out its grid and its arguments.

The candidates are the entries for the device's target and the call's generics and optionals. The
first whose conditions hold, and whose shared memory fits, is launched.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from tkc.artifact.expressions import NUM_SMS, Expression, Scope, evaluator, size_evaluator
from tkc.artifact.manifest import Argument, Entry, KernelSpec, Setting, TensorMap, same
from tkc.artifact.plan import grid_steps, with_values
from tkc.artifact.steps import GRID, Refusal
from tkc.runtime.binding import Binding, Signature, canonical, render
from tkc.runtime.device import Array, Device, EncodedMap, Launch, Limits, dense_strides
from tkc.support.errors import LaunchError
from tkc.support.records import record

Grid = tuple[int, int, int]
ArgumentValues = tuple[int | float | EncodedMap, ...]


@record
class Plan:
    """What a call would launch."""

    symbol: str
    constants: Mapping[str, Setting]
    grid: Grid | None  # None if the caller must pass one, and did not
    workspaces: Mapping[str, tuple[int, ...]]  # the shape that each must have


class _Candidate:
    """An entry with its expressions made ready to evaluate."""

    def __init__(self, entry: Entry, signature: Signature) -> None:
        self.entry = entry
        self.when = [(condition, evaluator(condition)) for condition in entry.when]
        self.grid = signature.action(grid_steps(entry))
        self.values = argument_evaluator(entry)

    def first_failure(self, scope: Scope) -> Expression | None:
        for condition, holds in self.when:
            if not holds(scope):
                return condition
        return None


class Dispatcher:
    def __init__(self, kernel: KernelSpec, device: Device) -> None:
        self.kernel, self.device = kernel, device
        self.signature = Signature(kernel)
        self._workspaces = {
            p.name: list(map(size_evaluator, p.extents))
            for p in kernel.params
            if p.name in self.signature.workspaces
        }
        self._candidates: dict[tuple[object, ...], list[_Candidate]] = {}

    def place(self, binding: Binding) -> int | None:
        """The GPU that the call goes to, or None on a device that is not one."""
        current, gpu, holder = self.device.current_gpu(), None, ""
        mixed = any(array.gpu is not None for array in binding.arrays.values())
        for name, array in binding.arrays.items():
            if array.gpu is None:
                # Only NumPy has no GPU arrays. In another framework, this is a forgotten `.cuda()`.
                if current is not None and mixed and array.framework != "NumPy":
                    raise LaunchError(f"`{name}` must be on a GPU, but is in host memory")
            elif current is None:
                raise LaunchError(
                    f"`{name}` must be in host memory to run on the CPU, but is on GPU {array.gpu}"
                )
            elif gpu is None:
                gpu, holder = array.gpu, name
            elif array.gpu != gpu:
                raise LaunchError(
                    f"`{name}` must be on GPU {gpu}, as `{holder}` is, but is on GPU {array.gpu}"
                )
        return current if gpu is None else gpu

    def launch(self, binding: Binding, grid: Grid | None, gpu: int | None) -> Launch | None:
        """What to launch, or None if the grid is empty."""
        candidate, chosen = self._choose(binding, grid, self.device.limits(gpu))
        self.signature.check_late(chosen)
        grid = _grid(candidate, chosen, grid)
        if grid is None:
            raise LaunchError("it has no `grid`, so the call must pass `grid=`")
        if 0 in grid:
            return None
        values = candidate.values(chosen.scope)
        return Launch(self.kernel, candidate.entry, grid, values, binding.arrays, chosen.scope)

    def plan(self, binding: Binding, grid: Grid | None, gpu: int | None) -> Plan:
        candidate, chosen = self._choose(binding, grid, self.device.limits(gpu))
        present = [name for name in self._workspaces if name not in binding.absent]
        return Plan(
            symbol=candidate.entry.symbol,
            constants=dict(candidate.entry.constants),
            grid=_grid(candidate, chosen, grid),
            workspaces={name: self._shape(name, chosen.scope) for name in present},
        )

    def entries_for(self, binding: Binding, sm: int) -> list[Entry]:
        """The entries that a call with these generics and optionals may take, in order."""
        return [candidate.entry for candidate in self._candidates_for(binding, sm)]

    def _choose(
        self, binding: Binding, grid: Grid | None, limits: Limits
    ) -> tuple[_Candidate, Binding]:
        """The entry, and the binding with that entry's constants in scope."""
        rejected = []
        for candidate in self._candidates_for(binding, limits.sm):
            scope = {NUM_SMS.name: limits.num_sms, **binding.scope, **candidate.entry.constants}
            scope.update(zip(GRID, grid or (0, 0, 0), strict=True))  # a plan needs none
            self._imagine_workspaces(binding, scope)
            failure = candidate.first_failure(scope)
            if failure is None and candidate.entry.shared_bytes <= limits.shared_bytes:
                return candidate, binding.within(scope)
            rejected.append((candidate, failure, binding.within(scope)))
        raise LaunchError(_explain(rejected, limits))

    def _shape(self, workspace: str, scope: Scope) -> tuple[int, ...]:
        return tuple(extent(scope) for extent in self._workspaces[workspace])

    def _imagine_workspaces(self, binding: Binding, scope: dict[str, Any]) -> None:
        """Stand in for each workspace that `plan` was not given, as a fresh array would."""
        for name in self._workspaces:
            if name not in binding.arrays and name not in binding.absent:
                shape = self._shape(name, scope)
                fresh = canonical(Array("u8", shape, dense_strides(shape), 0, None, True))
                scope |= self.signature.array_scope(name, fresh)

    def _candidates_for(self, binding: Binding, sm: int) -> list[_Candidate]:
        generics = binding.generics
        key = (sm, *binding.absent, *((name, type(v), v) for name, v in generics.items()))
        if key not in self._candidates:
            self._candidates[key] = [
                _Candidate(entry, self.signature)
                for entry in self.kernel.entries
                if entry.sm == sm
                and set(entry.absent) == set(binding.absent)
                and all(same(value, generics[name]) for name, value in entry.generics.items())
            ]
        if not self._candidates[key]:
            raise LaunchError(Refusal.NOT_COMPILED % sm + render(self.signature.plan.case, binding))
        return self._candidates[key]


def argument_evaluator(entry: Entry) -> Callable[[Scope], ArgumentValues]:
    """A function from a scope to the value of each of `entry.args`."""
    parts = [_argument(argument) for argument in entry.args]
    return lambda scope: tuple([part(scope) for part in parts])


def _argument(argument: Argument | TensorMap) -> Callable[[Scope], int | EncodedMap]:
    if isinstance(argument, Argument):
        return evaluator(argument.value)
    base = evaluator(argument.base)
    dims, strides = list(map(evaluator, argument.dims)), list(map(evaluator, argument.strides))
    return lambda scope: EncodedMap(
        argument,
        base(scope),
        tuple([dim(scope) for dim in dims]),
        tuple([stride(scope) for stride in strides]),
    )


def parse_grid(grid: Any) -> Grid | None:
    """The caller's `grid=`, which is an integer or one to three of them."""
    if grid is None:
        return None
    try:
        extents = list(map(operator.index, grid if isinstance(grid, tuple | list) else [grid]))
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise LaunchError(f"`grid` must be one to three integers, but is `{grid!r}`")
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


def _grid(candidate: _Candidate, binding: Binding, given: Grid | None) -> Grid | None:
    if candidate.entry.grid is None:
        if given is None:
            return None
    elif given is not None:
        # The compiler relies on the declared grid for the range of `program_id`.
        raise LaunchError("it declares its own `grid`, so the call must not pass `grid=`")
    candidate.grid(binding)
    x, y, z = (binding.scope[extent] for extent in GRID)
    return x, y, z


def _explain(rejected: list[tuple[_Candidate, Expression | None, Binding]], limits: Limits) -> str:
    """Say why no entry was taken, from the point of view of the one that came nearest."""
    if too_big := [c.entry.shared_bytes for c, failure, _ in rejected if failure is None]:
        return Refusal.TOO_BIG % (min(too_big), limits.shared_bytes)
    broken: dict[str, None] = {}
    for candidate, failure, binding in rejected:
        assert failure is not None
        own = ((c, holds) for c, holds in candidate.when if c not in candidate.entry.guard)
        condition = next((c for c, holds in own if not holds(binding.scope)), None)
        if condition is None:
            return Refusal.FAST_ONLY % render(with_values(failure), binding)
        broken[render(with_values(condition), binding)] = None
    return (Refusal.REQUIRED if len(broken) == 1 else Refusal.NO_VARIANT) % ", or ".join(broken)
