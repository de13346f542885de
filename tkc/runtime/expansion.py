"""Follow the steps of an op's body, to the list of its calls and the size of its workspace.

Nothing here touches a device. The workspace is taken to lie at a made-up address, since it cannot
be allocated before its size is known.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, assert_never

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Scope, evaluator, size_evaluator
from tkc.artifact.manifest import ELEMENT_BYTES
from tkc.artifact.steps import Refusal
from tkc.runtime.arrays import Description, Plain
from tkc.runtime.device import Array
from tkc.support.errors import LaunchError

MADE_UP_ADDRESS = 1 << 40


Block = tuple[int, int]  # where it starts and stops in the workspace


class _Base(NamedTuple):
    address: int
    block: Block | None  # None for the caller's memory


class Expanded(NamedTuple):
    step: host.Call
    arguments: dict[str, Description]
    in_workspace: tuple[str, ...]  # these arrays have the made-up address

    def placed(self, workspace: int) -> dict[str, Description]:
        """The arguments, once the workspace has an address."""
        arguments = dict(self.arguments)
        for name in self.in_workspace:
            array = arguments[name]
            assert isinstance(array, Array)
            arguments[name] = array._replace(address=array.address - MADE_UP_ADDRESS + workspace)
        return arguments


class Expansion:
    """`given` describes the op's parameters and results. Its arrays lie on `gpu`."""

    def __init__(self, scope: Scope, given: Mapping[str, Description], gpu: int | None) -> None:
        self.scope, self.given, self.gpu = dict(scope), given, gpu
        self.may_overlap = True
        self.calls: list[Expanded] = []
        self.workspace_bytes = self.iterations = 0
        self.bases: dict[str, _Base] = {}
        for name, array in given.items():
            if isinstance(array, Array):
                self.set(name, _Base(array.address, None))

    def set(self, name: str, base: _Base) -> None:
        self.bases[name], self.scope[f"{name}.ptr"] = base, base.address

    def serialize(self) -> None:
        self.may_overlap = False

    def allocate(self, name: str, size: int, keep: tuple[str, ...]) -> None:
        start, stop = block = place(size, (self.bases[each].block for each in keep))
        self.set(name, _Base(MADE_UP_ADDRESS + start, block))
        self.workspace_bytes = max(self.workspace_bytes, stop)


def place(size: int, kept: Iterable[Block | None]) -> Block:
    """The lowest aligned block of `size` bytes that is clear of those that are kept."""
    if size < 0:
        raise LaunchError(f"a tensor cannot have {size} bytes")
    start = 0
    for low, high in sorted(block for block in kept if block and block[0] < block[1]):
        if start + size <= low:
            break
        start = max(start, high + -high % host.ALIGNMENT)
    return start, start + size


_Action = Callable[[Expansion], None]


def expander(steps: host.Steps) -> _Action:
    """A function that follows `steps`. It raises `LaunchError` to refuse the call."""
    actions = list(map(_step, steps))

    def follow(state: Expansion) -> None:
        for action in actions:
            action(state)

    return follow


def _step(step: host.Step) -> _Action:
    match step:
        case host.Let(name, value):
            number = size_evaluator(value)
            return lambda state: state.scope.__setitem__(name, number(state.scope))
        case host.Require():
            return functools.partial(_require, step, evaluator(step.condition))
        case host.Allocate(name, size, keep):
            number = size_evaluator(size)
            return lambda state: state.allocate(name, number(state.scope), keep)
        case host.Alias(name, base):
            return lambda state: state.set(name, state.bases[base])
        case host.Call():
            return _call(step)
        case host.Serialize():
            return Expansion.serialize
        case host.If(condition):
            holds, then, otherwise = (
                evaluator(condition),
                *map(expander, (step.then, step.otherwise)),
            )
            return lambda state: then(state) if holds(state.scope) else otherwise(state)
        case host.For():
            return _loop(step)
        case _:
            assert_never(step)


def _require(step: host.Require, holds: Callable[[Scope], int], state: Expansion) -> None:
    if not holds(state.scope):
        values = (f"{name} is {evaluator(x)(state.scope)}" for name, x in step.values.items())
        shown = f" ({', '.join(values)})" if step.values else ""
        raise LaunchError(f"at {step.place}: {step.message}{shown}")


def _loop(step: host.For) -> _Action:
    bounds, body = (
        list(map(size_evaluator, (step.start, step.stop, step.step))),
        expander(step.body),
    )

    def loop(state: Expansion) -> None:
        start, stop, stride = (bound(state.scope) for bound in bounds)
        state.iterations += max(-((start - stop) // stride), 0) if stride else 0
        if state.iterations > host.MOST_ITERATIONS:
            raise LaunchError(Refusal.TOO_MANY_ITERATIONS)
        for index in range(start, stop, stride) if stride else ():
            state.scope[step.name] = index
            body(state)

    return loop


def _call(step: host.Call) -> _Action:
    operands = {name: _operand(each) for name, each in step.args.items()}
    bases = {name: x.base for name, x in step.args.items() if isinstance(x, host.View)}

    def call(state: Expansion) -> None:
        arguments = {name: describe(state) for name, describe in operands.items()}
        placed = tuple(name for name, base in bases.items() if state.bases[base].block is not None)
        state.calls.append(Expanded(step, arguments, placed))

    return call


def _operand(operand: host.Operand) -> Callable[[Expansion], Description]:
    match operand:
        case host.View():
            return _view(operand)
        case host.Integer(value):
            number = evaluator(value)
            return lambda state: Plain(number(state.scope), int)
        case host.Real(real):
            return lambda state: Plain(real, float)
        case host.Passed(name):
            return functools.partial(_passed, name)
        case _:
            assert_never(operand)


def _passed(name: str, state: Expansion) -> Description:
    if isinstance(array := state.given.get(name), Array):
        return array
    value: Any = state.scope[name]  # a float has been rounded to the op's own type
    return Plain(value, type(value))


def _view(view: host.View) -> Callable[[Expansion], Array]:
    offset, size = size_evaluator(view.offset), ELEMENT_BYTES[view.type]
    extents, steps = list(map(size_evaluator, view.shape)), list(map(size_evaluator, view.strides))

    def describe(state: Expansion) -> Array:
        scope = state.scope
        shape, strides = tuple([n(scope) for n in extents]), tuple([n(scope) for n in steps])
        address = state.bases[view.base].address + offset(scope) * size
        return Array(view.type, shape, strides, address, state.gpu, True)

    return describe
