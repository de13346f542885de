"""Fold constants, apply local identities and merge equal ops, in one walk.

Each op is simplified as it is emitted, after its operands, and so is whatever a rule emits. Every
rule shrinks the graph or moves work from blocks to scalars, so this ends.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import cast

from tkc.ir import ops
from tkc.ir.core import AnyOp, Kernel, Op, Param, Region, Value
from tkc.ir.numbers import Immediate
from tkc.ir.rewrite import Replacement, Rewriter, Users, users
from tkc.ir.types import F8E5M2, F32, Number, Shared
from tkc.passes.canonical.dead_code import remove_dead_code
from tkc.passes.canonical.folding import evaluate


def simplify(kernel: Kernel) -> Kernel:
    return remove_dead_code(_Simplifier().run(kernel))


def constant(value: Value) -> Immediate | None:
    """The constant in every position of `value`, if there is one."""
    match value:
        case ops.Const(x) | ops.Splat(ops.Const(x)):
            return x
    return None


class _Simplifier(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.available: dict[Hashable, Value] = {}
        self.unchanged: dict[
            Value, Value
        ] = {}  # what a loop carries but never changes, as it began

    def run(self, kernel: Kernel) -> Kernel:
        self.original = kernel
        with self.region() as body:
            for argument in kernel.arguments:
                if argument.low is not None and argument.low == argument.high:
                    self.mapping[argument] = self.const(argument.low, argument.held)
            self.inline(kernel.body)
        return replace(kernel, body=body.finish())

    @cached_property
    def users(self) -> Users:
        return users(self.original.body)

    def rebuild(self, region: Region) -> Region:
        outer = len(self.available)
        new = super().rebuild(region)
        while len(self.available) > outer:
            self.available.popitem()
        return new

    def visit(self, op: Op) -> Replacement:
        if isinstance(op, ops.If) and (taken := constant(self[op.condition])) is not None:
            return self.inline(op.then if taken else op.otherwise)
        if isinstance(op, ops.For):
            match _first_counts(*self.all((op.start, op.stop, op.step))):
                case []:
                    return self.all(op.init)
                case [_]:
                    return self.inline(op.body, self.all((op.start, *op.init)))
        match op:
            case ops.For() | ops.Loop():
                paths = zip(op.carried, op.init, op.following, strict=True)
                self.unchanged |= {x: self[init] for x, init, then in paths if then in (x, init)}
            case ops.Result(ops.For() | ops.Loop() as loop, index):
                return self.unchanged.get(loop.carried[index]) or self.copy(op)
            # Most of what `tanh` costs goes on small results, whose low bits this sum would drop.
            case ops.Binary("add", ops.Unary("tanh", x) as term, one) if (
                constant(one) == 1 and op.element == F32 and self.users[term] == [op]
            ):
                return self.emit(ops.Unary("one_plus_tanh", self[x]))
        return self.copy(op)

    def visit_params(self, params: tuple[Param, ...]) -> None:
        self.mapping.update((x, self.unchanged[x]) for x in params if x in self.unchanged)

    def emit(self, op: AnyOp) -> AnyOp:
        return cast(AnyOp, self._identity(op) or self._merged(op))

    def _merged(self, op: Op) -> Value:
        if op.region_fields or op.effects() or isinstance(op.type, Shared):
            return super().emit(op)
        # `repr` tells -0.0 from 0.0, and makes NaN equal to itself.
        key = (type(op), op.operands, *(repr(getattr(op, name)) for name in op.attribute_fields))
        if key not in self.available:
            self.available[key] = super().emit(op)
        return self.available[key]

    def _identity(self, op: Op) -> Value | None:
        if not isinstance(op, ops.Elementwise) or isinstance(op, ops.Promise):
            return self._structural(op)
        if (value := evaluate(op)) is not None:
            return self.const(value, op.element)
        scalars: dict[Op, Op] = {x: x.scalar for x in op.operands if isinstance(x, ops.Splat)}
        if all(x in scalars for x in op.operands):
            return self.broadcast(self.emit(op.clone(scalars.__getitem__)), op.shape)
        return self._algebraic(op)

    def _algebraic(self, op: Op) -> Value | None:
        match op:
            case ops.Binary(function, a, b) if function in ops.COMMUTATIVE and (
                constant(a) is not None and constant(b) is None
            ):
                return self.binary(function, b, a)
            # Integers only: in floating point, -0.0 + 0.0 is +0.0.
            case ops.Binary(function, a, b) if not op.element.is_float:
                return self._integer_identity(function, a, b)
            case ops.Select(condition, a, b) if a is b or constant(condition) is not None:
                return a if constant(condition) else b
            case ops.Offset(pointer, index) if constant(index) == 0:
                return pointer
            case ops.Unary("not", ops.Unary("not", x)):
                return x
            case ops.Cast(x, to) | ops.Bitcast(x, to) if x.element == to:
                return x
            # A dot's operand is transposed for nothing if that comes last.
            case ops.Cast(ops.Permute(ops.Load() as x, order), to):
                return self.emit(ops.Permute(self.cast(x, to), order))
            case ops.Cast(ops.Cast(x, wider), to) if _holds_exactly(wider, x.number):
                # Even back in its own type, an 8-bit float's infinity saturates.
                return None if to == x.element == F8E5M2 else self.cast(x, to)
        return None

    def _integer_identity(self, function: str, a: Value, b: Value) -> Value | None:
        match function, constant(b):
            case ("add" | "sub" | "or" | "xor" | "shl" | "shr", 0) | ("mul" | "div" | "cdiv", 1):
                return a
            case "mul" | "and", 0:
                return b
            case "rem", 1:
                return self.like(a, 0)
            case "and" | "or", True if a.element.is_bool:
                return a if function == "and" else b
            case "and" | "or" | "min" | "max", _ if a is b:
                return a
        return None

    def _structural(self, op: Op) -> Value | None:
        match op:
            case ops.Reshape(x, shape) | ops.Broadcast(x, shape) if x.shape == shape:
                return x
            case (
                ops.Reshape(ops.Splat(scalar))
                | ops.Broadcast(ops.Splat(scalar))
                | ops.Permute(ops.Splat(scalar))
            ):
                return self.broadcast(scalar, op.shape)
            case ops.Reshape(x, shape) if not x.shape:
                return self.broadcast(x, shape)
            case ops.Reshape(ops.Reshape(x), shape):
                return self.reshape(x, shape)
            case ops.Broadcast(ops.Broadcast(x), shape):
                return self.broadcast(x, shape)
            case ops.Permute(x, order) if list(order) == sorted(order):
                return x
            case ops.Permute(ops.Permute(x, first), second):
                return self.emit(ops.Permute(x, tuple(first[axis] for axis in second)))
            case ops.Split(ops.Join(a, b), half):
                return b if half else a
            case ops.Unpack(ops.Unpack(x) | ops.Pack(x), to) | ops.Pack(ops.Unpack(x), to):
                return self.reinterpret(x, to)
            case ops.Promise(ops.Promise() as inner, multiple, contiguous, nonnegative):
                multiple = tuple(map(max, multiple, inner.multiple))
                contiguous = tuple(map(max, contiguous, inner.contiguous))
                nonnegative |= inner.nonnegative
                return self.emit(ops.Promise(inner.x, multiple, contiguous, nonnegative))
        return None


def _first_counts(start: Value, stop: Value, step: Value) -> range | None:
    """The first two values of a loop's counter, or as many as there are, if they are known."""
    match start, stop, step:
        case ops.Const(int(first)), ops.Const(int(last)), ops.Const(int(by)):
            return range(first, last, by)[:2] if by else range(0)
    return range(0) if start is stop else None


def _holds_exactly(wider: Number, narrow: Number) -> bool:
    if narrow.is_float or wider.is_float:
        return narrow.is_float and wider.is_float and wider.bits > narrow.bits
    return wider.lowest <= narrow.lowest and narrow.highest <= wider.highest
