"""Track the bytes of an op's `empty` tensors that no launch has written yet.

A launcher reuses the workspace's blocks without telling its device. So an op that is to be checked
launches one more kernel, `empty`, on each tensor that it makes, as a notice to the device. It ends
with another notice for each result, which must by then be written.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Binary, Constant, Expression, Name
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    Body,
    Dimension,
    Entry,
    KernelSpec,
    OpSpec,
    Parameter,
)
from tkc.interpreter.numerics import Array
from tkc.runtime.device import Launch
from tkc.support.errors import KernelFault

_MADE, _RETURNED = "empty", "return "  # any other callee has an `@` in its name
_ZERO, _ONE = Constant(0), Constant(1)


class Unwritten:
    def __init__(self) -> None:
        self._blocks: dict[range, Array] = {}  # whether each byte is unwritten

    def copy(self) -> Unwritten:
        other = Unwritten()
        other._blocks = {block: flags.copy() for block, flags in self._blocks.items()}
        return other

    def take_notice(self, launch: Launch) -> bool:
        """Whether `launch` was one."""
        name = launch.kernel.name
        if name == _MADE:
            self._add(launch.arrays["x"].span)
        elif name.startswith(_RETURNED):
            self._check_result(name.removeprefix(_RETURNED), launch.arrays["x"].span)
        else:
            return False
        return True

    def _check_result(self, name: str, span: range) -> None:
        if span and (flags := self._blocks[span]).any():
            raise KernelFault(
                "the op returns `empty` memory that nothing has written, "
                f"at byte offset {flags.argmax()} of `{name}`\n"
                "  help: write all of it, or have the op make it with `zeros`"
            )

    def _add(self, new: range) -> None:
        """A block that it overlaps is no longer needed."""
        self._blocks = {
            block: flags
            for block, flags in self._blocks.items()
            if block.stop <= new.start or new.stop <= block.start
        }
        self._blocks[new] = np.ones(len(new), bool)

    def write(self, addresses: Array, size: int) -> None:
        for flags, _, offsets in self._reached(addresses, size):
            flags[offsets] = False

    def first_in(self, addresses: Array, size: int) -> int | None:
        """The position of an element that has an unwritten byte, if any has."""
        for flags, positions, offsets in self._reached(addresses, size):
            if (found := flags[offsets].any(axis=1)).any():
                return int(positions[found.argmax()])
        return None

    def _reached(self, addresses: Array, size: int) -> Iterator[tuple[Array, Array, Array]]:
        for block, flags in self._blocks.items():
            offsets = addresses.view(np.int64) - block.start
            positions = np.flatnonzero((offsets >= 0) & (offsets <= len(block) - size))
            yield flags, positions, np.add.outer(offsets[positions], np.arange(size))


def notice_kernels(ops: Iterable[OpSpec], target: str) -> list[KernelSpec]:
    returns = {_RETURNED + result.name for op in ops for result in op.results}
    return [
        KernelSpec(
            name=name,
            params=(Parameter("x", "tensor", "u8", (Name("n"),)),),
            dimensions=(Dimension("n", "i64"),),
            entries=(Entry(symbol=name, target=target, grid=(_ONE, _ONE, _ONE)),),
        )
        for name in (_MADE, *returns)
    ]


def with_notices(op: OpSpec) -> OpSpec:
    def noticed(body: Body) -> Body:
        first = (_notice(_MADE, x.name, _bytes(x, body)) for x in op.results)
        last = (_notice(_RETURNED + x.name, x.name, _bytes(x, body)) for x in op.results)
        return replace(body, steps=(*first, *_after_allocations(body.steps), *last))

    return replace(op, entries=tuple(map(noticed, op.entries)))


def _bytes(result: Parameter, body: Body) -> Expression:
    element = {**body.generics, **body.constants}.get(result.type, result.type)
    size: Expression = Constant(ELEMENT_BYTES[str(element)])
    return reduce(lambda x, y: Binary("*", x, y), result.extents, size)


def _after_allocations(steps: host.Steps) -> Iterator[host.Step]:
    for step in steps:
        match step:
            case host.If(condition, then, otherwise):
                sides = (tuple(_after_allocations(side)) for side in (then, otherwise))
                yield host.If(condition, *sides)
            case host.For():
                yield replace(step, body=tuple(_after_allocations(step.body)))
            case host.Allocate(name, size):
                yield from (step, _notice(_MADE, name, size))
            case _:
                yield step


def _notice(kernel: str, base: str, size: Expression) -> host.Call:
    return host.Call(kernel, "", {"x": host.View(base, "u8", _ZERO, (size,), (_ONE,))})
