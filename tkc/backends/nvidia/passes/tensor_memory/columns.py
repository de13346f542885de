"""Give each sum its columns of tensor memory, and each operand that goes through there.

Values that follow one another in place form a *web*, which has one buffer: a dot and what it adds
to, and all that a loop or a branch hands on under one name. Webs that are never alive together
share columns. The sums of the issuer's loops share none, since it runs ahead.

No choice here can be wrong. `assign` takes a value into registers if it is still needed when its
columns are written, so a kernel that needs more columns than there are just gets overlaps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeGuard

from tkc.analysis.demands import is_block
from tkc.analysis.dependence import in_loops
from tkc.analysis.liveness import live_after
from tkc.analysis.tensor_sums import tensor_sums
from tkc.backends.nvidia.blackwell import COLUMN_STEP, Tcgen05
from tkc.backends.nvidia.hardware import LEAST_TENSOR_COLUMNS, TENSOR_COLUMNS
from tkc.ir import ops
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.rewrite import users
from tkc.layout import bits
from tkc.passes.memory.allocate import Buffer, place

FIRST_SCALE = 3  # among a dot's operands


class Place(NamedTuple):
    """For the web that `value` stands for, or else for that `operand` of the dot `value`."""

    value: Value
    operand: int | None = None


def is_tensor_dot(op: Op) -> TypeGuard[ops.Dot]:
    return isinstance(op, ops.Dot) and op.atom.uses_tensor_memory


def sum_columns(op: Op) -> int:
    """Of a block, or of all those that a loop carries."""
    blocks = filter(is_block, op.carried if isinstance(op, ops.AnyLoop) else [op])
    return sum(Tcgen05().tensor_columns(x.block) for x in blocks)


def operand_columns(dot: ops.Dot) -> dict[int, int]:
    """For the index of each operand that comes from registers."""
    return {
        index: dot.atom.tensor_columns(x.block, holds_scales=index >= FIRST_SCALE)
        for index, x in enumerate(dot.operands)
        if is_block(x) and index != FIRST_SCALE - 1
    }


class Columns:
    def __init__(self, kernel: Kernel, issued: Mapping[Op, int]) -> None:
        """The loops that are `issued` come with the slots of their sums."""
        body, self._issued = kernel.body, issued
        self._ops, self._loops, self._users = list(body.walk()), in_loops(body), users(body)
        self._position = {op: index for index, op in enumerate(self._ops)}
        self.sums = tensor_sums(body, ending=issued)
        self.live = live_after(body, lambda op: isinstance(op, ops.Dot | ops.If | ops.AnyLoop))
        self._joined: dict[Value, Value] = {}
        for op in self._ops:
            self._join_around(op)
        self.first: dict[Place, int] = {}
        self.count: dict[Place, int] = {}
        self.loop_of: dict[Place, Op] = {}  # the webs that are the issuer's
        self._place_the_rest(self._set_aside())

    @property
    def total(self) -> int:
        """A program takes a power of two."""
        slots = {x: self._issued[loop] for x, loop in self.loop_of.items()}
        end = max(first + slots.get(x, 1) * self.count[x] for x, first in self.first.items())
        return max(bits.padded(end), LEAST_TENSOR_COLUMNS)

    def web(self, value: Value) -> Place:
        while value in self._joined:
            value = self._joined[value]
        return Place(value)

    def is_needed_after(self, value: Value, op: Op) -> bool:
        live = self.live[op]
        return value in live or (isinstance(value, ops.Result) and value.source in live)

    # Webs

    def _join_around(self, op: Op) -> None:
        match op:
            case ops.Dot(acc=acc) if op in self.sums:
                self._join(op, self._replaced(acc, op))
            case ops.For() | ops.Loop():
                for carried, first, then in zip(op.carried, op.init, op.following, strict=True):
                    if carried in self.sums:
                        self._join(carried, then)
                        self._join(
                            carried, None if op in self._issued else self._replaced(first, op)
                        )
            case ops.Result(ops.For() | ops.Loop() as loop, index) if op in self.sums:
                self._join(op, loop.carried[index])
            case ops.Result(ops.If() as branch, index) if op in self.sums:
                for arm in branch.regions:
                    self._join(op, self._replaced(arm.results[index], branch))

    def _replaced(self, value: Value, op: Op) -> Value | None:
        """The sum whose place `value` can take at `op`: itself, or what it is a multiple of."""
        while isinstance(value, ops.Binary) and value.function == "mul":
            value = value.a
        has_ended = isinstance(value, ops.Result) and value.source in self._issued
        is_free = value in self.sums and not (has_ended or self.is_needed_after(value, op))
        return value if is_free else None

    def _join(self, value: Value, other: Value | None) -> None:
        if other and self.web(value) != self.web(other):
            self._joined[self.web(value).value] = self.web(other).value

    # Columns

    def _set_aside(self) -> int:
        """Place the issuer's sums, and give the first column after them."""
        end = 0
        for loop, slots in self._issued.items():
            assert isinstance(loop, ops.For)
            for web in map(self.web, filter(is_block, loop.carried)):
                self.first[web], self.count[web], self.loop_of[web] = (
                    end,
                    sum_columns(web.value),
                    loop,
                )
                end += slots * self.count[web]
        return end

    def _place_the_rest(self, start: int) -> None:
        dots = [op for op in filter(is_tensor_dot, self._ops) if self.web(op) not in self.loop_of]
        lives: dict[Place, Buffer] = {}
        for value in filter(self.sums.__contains__, self._ops):
            if (web := self.web(value)) not in self.loop_of:
                own = self._life(value, sum_columns(value))
                life = lives.setdefault(web, own)
                life.first, life.last = min(life.first, own.first), max(life.last, own.last)
        webs = dict(lives)
        for dot in dots:
            lives.update(
                (Place(dot, i), self._life(dot, n)) for i, n in operand_columns(dot).items()
            )
        self.count.update((each, life.bytes) for each, life in lives.items())
        firsts = _placed(lives, start)
        if any(firsts[each] + self.count[each] > TENSOR_COLUMNS for each in lives):
            firsts = self._overlapping(_placed(webs, start), dots, start)
        self.first |= firsts

    def _overlapping(
        self, firsts: dict[Place, int], dots: list[ops.Dot], start: int
    ) -> dict[Place, int]:
        """Each dot's operands take the last columns, and a sum that would reach those the first."""
        ends = defaultdict[Place, int](lambda: TENSOR_COLUMNS)
        operands: dict[Place, int] = {}
        for dot in dots:
            end = TENSOR_COLUMNS
            for index, count in operand_columns(dot).items():
                operands[Place(dot, index)] = end = end - count
            ends[self.web(dot)] = min(ends[self.web(dot)], end)
        fitting = {x: first for x, first in firsts.items() if first + self.count[x] <= ends[x]}
        return dict.fromkeys(firsts, start) | fitting | operands

    def _life(self, value: Value, columns: int) -> Buffer:
        """A dot may run on into the next iteration, so what a loop uses lives all through it."""
        places = [self._position[op] for op in (value, *self._users[value])]
        if isinstance(value, ops.Dot) and (loop := self._loops.get(value)):
            first = self._position[loop]
            places += first, first + sum(1 for _ in loop.body.walk())
        return Buffer(columns, COLUMN_STEP, min(places), max(places))


def _placed(lives: Mapping[Place, Buffer], start: int) -> dict[Place, int]:
    offsets = place(list(lives.values()))
    return {each: start + offset for each, offset in zip(lives, offsets, strict=True)}
