"""Evaluate a kernel's launch plan. Each step becomes a closure that acts on a `Binding`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, assert_never

from tkc.artifact import steps
from tkc.artifact.expressions import GRID, NUM_SMS, Scope, evaluator, ranker, size_evaluator
from tkc.artifact.manifest import KernelSpec, Parameter, Setting, Signature
from tkc.artifact.plan import launch_plan
from tkc.artifact.steps import HAS_GRID, IS_PLAN, SHARED_BYTES, TARGET, Refusal
from tkc.runtime.arrays import Description, Plain
from tkc.runtime.binding import Binding, convert, reader, refuse, render, start_binding
from tkc.runtime.device import Device, Grid, Launch, argument_evaluator
from tkc.runtime.gpu_device import driver_of
from tkc.runtime.overlap import overlap_in_part, repeats
from tkc.support.errors import LaunchError
from tkc.support.records import record
from tkc.support.targets import VENDORS_DEVICES


@record
class Plan:
    """What a call would launch."""

    symbol: str
    constants: Mapping[str, Setting]
    grid: Grid | None  # None if the caller must pass one, and did not
    workspaces: Mapping[str, tuple[int, ...]]  # the shape that each must have


# It raises `LaunchError` to refuse. The last gives a `Launch`, a `Plan`, or None for an empty grid.
_Action = Callable[[Binding], Any]


class Dispatcher:
    def __init__(self, kernel: Signature, device: Device) -> None:
        self.kernel, self.device, self._driver = kernel, device, driver_of(device)
        self.plan = launch_plan(kernel)
        self._generics = {generic.name: generic for generic in kernel.generics}
        self._early, self._choose = self._action(self.plan.early), self._step(self.plan.choose)

    def bind(
        self,
        args: Sequence[Description],
        named: Mapping[str, Description],
        grid: Grid | None = None,
        *,
        is_plan: bool = False,
        gpu: int | None = None,
    ) -> Binding:
        """`gpu` is where an op has already placed the call."""
        binding = start_binding(self.kernel, args, named, grid, is_plan)
        self._early(binding)
        for name, generic in self._generics.items():
            binding.generics[name] = value = binding.scope[name]
            binding.scope[f"{name}.choice"] = generic.position(value)
        binding.scope["gpu.ordinal"] = gpu = self._place(binding) if gpu is None else gpu
        limits = self.device.limits(gpu)
        known = {TARGET.name: limits.target, SHARED_BYTES.name: limits.shared_bytes}
        binding.scope.update({NUM_SMS.name: limits.num_sms, **known})
        return binding

    @functools.cached_property
    def settled_generics(self) -> dict[str, Description]:
        """Those of a callee that has been compiled for one value, which its op does not pass."""
        settled = {
            each.name: each.values[0] for each in self.kernel.generics if len(each.values) == 1
        }
        return {name: Plain(value, type(value)) for name, value in settled.items()}

    def bind_callee(
        self, named: Mapping[str, Description], gpu: int | None, *, is_plan: bool = False
    ) -> Binding:
        return self.bind((), {**named, **self.settled_generics}, is_plan=is_plan, gpu=gpu)

    def _place(self, binding: Binding) -> int | None:
        current, gpu, holder = self.device.current_gpu(), None, ""
        mixed = any(array.gpu is not None for array in binding.arrays.values())
        for name, array in binding.arrays.items():
            if array.gpu is None:
                # Only NumPy has no GPU arrays. In another framework, this is a forgotten `.cuda()`.
                if current is not None and mixed and array.framework != "NumPy":
                    raise LaunchError(f"`{name}` must be on a GPU, but is in host memory")
            elif current is None:
                raise LaunchError(
                    f"`{name}` must be in host memory for this device, but is on GPU {array.gpu}"
                )
            elif array.vendor and self._driver and array.vendor != self._driver.vendor:
                ours, theirs = (VENDORS_DEVICES[x] for x in (self._driver.vendor, array.vendor))
                raise LaunchError(
                    f'`{name}` is on a GPU of `device="{theirs}"`, but the kernels were loaded '
                    f'with `device="{ours}"`'
                )
            elif gpu is None:
                gpu, holder = array.gpu, name
            elif array.gpu != gpu:
                raise LaunchError(
                    f"`{name}` must be on GPU {gpu}, as `{holder}` is, but is on GPU {array.gpu}"
                )
        return current if gpu is None else gpu

    def choose(self, binding: Binding) -> Any:
        """The `Plan` that the call asks for, or else its `Launch`, or None for an empty grid.

        For an op it is the body, with the binding that has its constants.
        """
        return self._choose(binding.within(binding.scope.copy()))

    def _action(self, plan: Iterable[steps.Step]) -> _Action:
        actions = list(map(self._step, plan))

        def run(binding: Binding) -> object:
            result = None
            for action in actions:
                result = action(binding)
            return result

        return run

    def _step(self, step: steps.Step) -> _Action:
        match step:
            case steps.Read(parameter):
                return reader(parameter, parameter.type in self._generics)
            case steps.Convert():
                return functools.partial(convert, step)
            case steps.Let(name, value):
                size = size_evaluator(value)
                return lambda binding: binding.scope.__setitem__(name, size(binding.scope))
            case steps.Check(test, message):
                holds = _predicate(test)
                return lambda binding: None if holds(binding) else refuse(message, binding)
            case steps.Deduce():
                return self._deduction(step)
            case steps.When(test, inner):
                holds, run = _predicate(test), self._action(inner)
                return lambda binding: run(binding) if holds(binding) else None
            case steps.Choose():
                return self._choice(step)
            case steps.Launch():
                return self._launch(step)
            case steps.Run(body):
                return lambda binding: (body, binding)
            case _:
                assert_never(step)

    def _deduction(self, step: steps.Deduce) -> _Action:
        name, check = step.name, self._action(step.checks)
        value = evaluator(step.value) if step.value else lambda _: self._generics[name].values[0]

        def deduce(binding: Binding) -> None:
            if name not in binding.scope:
                binding.scope[name] = value(binding.scope)
                if step.origin:
                    binding.origins[name] = step.origin
                check(binding)

        return deduce

    def _choice(self, step: steps.Choose) -> _Action:
        setup = self._action(step.setup)

        @functools.cache  # a program calls few of a kernel's cases
        def candidates(key: steps.CaseKey) -> list[tuple[Any, ...]]:
            return [
                (
                    each.entry.constants,
                    list(map(evaluator, (*each.requires, *each.guard))),
                    list(each.requires.values()),
                    self._action(each.steps),
                )
                for each in step.cases[key]
            ]

        ordering = functools.cache(lambda key: _ordering(step.cases[key]))

        def choose(binding: Binding) -> object:
            scope, unmet = binding.scope, []
            if (key := tuple([scope[name] for name in step.selectors])) not in step.cases:
                refuse(step.no_case, binding)
            for position in ordering(key)(scope):
                constants, tests, messages, run = candidates(key)[position]
                scope |= constants
                setup(binding)
                for index, holds in enumerate(tests):
                    if not holds(scope):
                        if index < len(messages):
                            unmet.append((messages[index], scope.copy()))
                        break
                else:
                    return run(binding)
            texts = dict.fromkeys(render(x, binding.within(seen)) for x, seen in unmet)
            problem = Refusal.REQUIRED if len(texts) == 1 else Refusal.NO_VARIANT
            raise LaunchError(problem % ", or ".join(texts))

        return choose

    def _launch(self, step: steps.Launch) -> _Action:
        entry, holds, values = step.entry, evaluator(step.condition), argument_evaluator(step.entry)

        def launch(binding: Binding) -> Launch | Plan | None:
            scope = binding.scope
            grid = scope[GRID[0]], scope[GRID[1]], scope[GRID[2]]
            if scope[IS_PLAN.name]:
                known = grid if entry.grid or scope[HAS_GRID.name] else None
                return Plan(entry.symbol, dict(entry.constants), known, self._shapes(binding))
            if holds(scope):
                assert isinstance(self.kernel, KernelSpec)
                return Launch(self.kernel, entry, grid, values(scope), binding.arrays, scope)
            return None

        return launch

    def _shapes(self, binding: Binding) -> dict[str, tuple[int, ...]]:
        return {
            p.name: tuple(size_evaluator(extent)(binding.scope) for extent in p.extents)
            for p in self.kernel.params
            if p.name in self.kernel.workspaces and p.name not in binding.absent
        }


def _ordering(case: Sequence[steps.Candidate]) -> Callable[[Scope], Iterable[int]]:
    """A function that gives the positions of the candidates, in the order in which to try them."""
    runs = steps.runs_of_one_cost(case)
    if not runs:
        return lambda scope: range(len(case))
    ranking = ranker([cost for cost, _ in runs])

    def order(scope: Scope) -> Iterator[int]:
        yield from range(runs[0][1].start)
        for index in ranking(scope):
            yield from runs[index][1]
        yield from range(runs[-1][1].stop, len(case))

    return order


def _predicate(test: steps.Test) -> Callable[[Binding], object]:
    match test:
        case steps.OneOf(name, values):
            return lambda binding: binding.scope[name] in values
        case steps.Distinct(Parameter(name)):
            return lambda x: not repeats(x.arrays[name].shape, x.arrays[name].strides)
        case steps.Apart(a, b):
            clash = functools.partial(overlap_in_part, pointer="pointer" in (a.kind, b.kind))
            return lambda x: not clash(x.arrays[a.name], x.arrays[b.name])
        case _:
            value = evaluator(test)
            return lambda binding: value(binding.scope)
