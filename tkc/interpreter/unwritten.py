"""Track the bytes of an op's `empty` tensors that no launch has written yet.

A launcher reuses the workspace's blocks without telling its device. So an op that is to be checked
launches one more kernel, `empty`, on each tensor that it makes, as a notice to the device.
"""

from __future__ import annotations

from collections.abc import Iterator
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

NOTICE = "empty"  # any other callee has an `@` in its name
_ZERO, _ONE = Constant(0), Constant(1)


class Unwritten:
    def __init__(self) -> None:
        self._blocks: dict[range, Array] = {}  # whether each byte is unwritten

    def copy(self) -> Unwritten:
        other = Unwritten()
        other._blocks = {block: flags.copy() for block, flags in self._blocks.items()}
        return other

    def add(self, new: range) -> None:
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


def notice_kernel(target: str) -> KernelSpec:
    return KernelSpec(
        name=NOTICE,
        params=(Parameter("x", "tensor", "u8", (Name("n"),)),),
        dimensions=(Dimension("n", "i64"),),
        entries=(Entry(symbol=NOTICE, target=target, grid=(_ONE, _ONE, _ONE)),),
    )


def with_notices(op: OpSpec) -> OpSpec:
    def noticed(body: Body) -> Body:
        first = (_notice(result.name, _bytes(result, body)) for result in op.results)
        return replace(body, steps=(*first, *_after_allocations(body.steps)))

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
                yield from (step, _notice(name, size))
            case _:
                yield step


def _notice(base: str, size: Expression) -> host.Call:
    return host.Call(NOTICE, "", {"x": host.View(base, "u8", _ZERO, (size,), (_ONE,))})
