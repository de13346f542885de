"""Work out which variables are still needed at each step.

That tells each `Allocate` which blocks to keep clear of, and drops what nothing reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import assert_never

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Address, Expression, leaves

_Live = frozenset[str]


def settle(steps: host.Steps) -> host.Steps:
    bases = {x.name for x in host.walk(steps) if isinstance(x, host.Allocate | host.Alias)}
    return _Liveness(bases).steps(steps, frozenset())[0]


class _Liveness:
    """Each method takes what is live after some steps, and gives them with what is live before."""

    def __init__(self, bases: set[str]) -> None:
        self.bases = bases  # those that may point into the workspace

    def steps(self, steps: host.Steps, live: _Live) -> tuple[host.Steps, _Live]:
        kept = []
        for step in reversed(steps):
            new, live = self._step(step, live)
            if new:
                kept.append(new)
        return tuple(reversed(kept)), live

    def _step(self, step: host.Step, live: _Live) -> tuple[host.Step | None, _Live]:
        match step:
            case host.Let(name) | host.Allocate(name) | host.Alias(name) if name not in live:
                return None, live
            case host.Let(name, value):
                return step, live - {name} | _read([value])
            case host.Allocate(name, size):
                keep = tuple(sorted(live & self.bases - {name}))
                return replace(step, keep=keep), live - {name} | _read([size])
            case host.Alias(name, base):
                return step, live - {name} | {base}
            case host.Require(condition):
                return step, live | _read([condition, *step.values.values()])
            case host.Call():
                return step, live.union(*map(_operand_names, step.args.values()))
            case host.Serialize():
                return step, live
            case host.If(condition):
                then, first = self.steps(step.then, live)
                otherwise, second = self.steps(step.otherwise, live)
                if not (then or otherwise):
                    return None, live
                return host.If(condition, then, otherwise), first | second | _read([condition])
            case host.For():
                return self._loop(step, live)
            case _:
                assert_never(step)

    def _loop(self, loop: host.For, live: _Live) -> tuple[host.Step | None, _Live]:
        while True:
            body, needed = self.steps(loop.body, live)
            if needed - {loop.name} <= live:
                break
            live |= needed - {loop.name}
        if not body:
            return None, live
        return replace(loop, body=body), live | _read([loop.start, loop.stop, loop.step])


def _operand_names(operand: host.Operand) -> Iterator[str]:
    if isinstance(operand, host.View):
        yield operand.base
        yield from _read([operand.offset, *operand.shape, *operand.strides])
    elif isinstance(operand, host.Integer):
        yield from _read([operand.value])


def _read(formulas: Iterable[Expression]) -> _Live:
    found = (leaf for formula in formulas for leaf in leaves(formula))
    return frozenset(x.tensor if isinstance(x, Address) else str(x) for x in found)
