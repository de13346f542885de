"""Follow signed overflows, to see whether one reaches an address or an index.

Integers wrap, and a hash may mean them to. So an overflow is no fault by itself: it *marks* the
element that it made, and whatever is computed from that. A mark is dropped where the code shows
that only the low bits matter, or that the number is no longer an index:

    h = key * 1103515245        marked, where it overflows
    load(table + h % n)         reported
    load(table + (h & 255))     not marked: a mask
    h.to(u32), h.to(f32)        not marked

Marks belong to arrays and not to ops, so they follow a value through branches and loops with no
help. They do not follow it through memory.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tkc.interpreter import collectives
from tkc.interpreter.collectives import Arrays, Combine
from tkc.interpreter.numerics import Array
from tkc.ir import ops
from tkc.ir.core import Op, Value
from tkc.ir.types import Number, Pointer
from tkc.support.records import record

_Operation = Callable[..., Any]

# How each function that can overflow is written, and its result when nothing wraps.
_ARITHMETIC: dict[str, tuple[str, _Operation]] = {
    "add": ("{} + {}", lambda a, b: a + b),
    "sub": ("{} - {}", lambda a, b: a - b),
    "mul": ("{} * {}", lambda a, b: a * b),
    "shl": ("{} << {}", lambda a, b: a * 2.0**b),
    "div": ("{} // {}", lambda a, b: np.where(b == -1, -a, 0)),
    "cdiv": ("cdiv({}, {})", lambda a, b: np.where(b == -1, -a, 0)),
    "neg": ("-({})", lambda a: -a),
    "abs": ("abs({})", abs),
}


@record
class Overflow:
    """One element's overflow. An array of marks holds one of these, or `None`, for each element."""

    op: ops.Unary | ops.Binary
    operands: tuple[int, ...]
    result: int

    def __str__(self) -> str:
        written = _ARITHMETIC[self.op.function][0].format(*self.operands)
        return f"`{written}` overflows `{self.op.element}`, and gives {self.result}"


class Marks:
    """The marks of one program's values. Most arrays have none."""

    def __init__(self) -> None:
        self._by_array: dict[int, Array] = {}

    def of(self, x: Array) -> Array:
        marks = self._by_array.get(id(x))
        return np.full(x.shape, None) if marks is None else marks

    def any(self, *arrays: Array) -> bool:
        return any(id(x) in self._by_array for x in arrays)

    def set(self, x: Array, marks: Array) -> None:
        if marks.astype(bool).any():
            self._by_array[id(x)] = np.broadcast_to(marks, x.shape)
            weakref.finalize(x, self._by_array.pop, id(x), None)  # its `id` may be used again

    def follow(self, op: Op, result: Array, values: Mapping[Value, Array]) -> None:
        """Mark `result`, which `op` has just made."""
        if op.element.is_float or isinstance(op, ops.Result | ops.Access):
            return
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, ops.Unary | ops.Binary) and op.number.is_signed:
            overflows = _overflows(op, operands, result)
            if overflows is not None:
                self.set(result, _first([*map(self.of, operands), overflows]))
                return
        if self.any(*operands):
            self.set(result, np.asarray(self._inherited(op, operands), object))

    def fold(self, op: ops.Reduce | ops.Scan, inputs: Arrays, combine: Combine) -> Arrays:
        """Reduce or scan, with the marks of the inputs as further inputs."""
        count = len(inputs)

        def combine_marked(both: Sequence[Array]) -> Arrays:
            left, right = both[: 2 * count], both[2 * count :]
            results = combine(self._marked(left) + self._marked(right))
            return (*results, *map(self.of, results))

        marked = (*inputs, *map(self.of, inputs))
        if isinstance(op, ops.Reduce):
            return self._marked(collectives.reduce(marked, op.axis, combine_marked))
        return self._marked(collectives.scan(marked, op.axis, combine_marked, op.reverse))

    def _marked(self, arrays: Sequence[Array]) -> Arrays:
        """The first half of `arrays`, marked with the second."""
        half = len(arrays) // 2
        for x, marks in zip(arrays[:half], arrays[half:], strict=True):
            self.set(x, marks)
        return tuple(arrays[:half])

    def _inherited(self, op: Op, operands: Sequence[Array]) -> Array | None:
        marks = [self.of(x) for x in operands]
        match op:
            case ops.Cast(x, to) | ops.Bitcast(x, to) if not _stays_an_index(x, to):
                return None
            case ops.Binary("and"):
                # A false `bool` settles the result, and a mask keeps only the low bits.
                clears = [
                    ~own.astype(bool) & (~x if op.element.is_bool else x >= 0)
                    for x, own in zip(operands, marks, strict=True)
                ]
                return np.where(clears[0] | clears[1], np.full((), None), _first(marks))
            case ops.Select():
                return np.where(operands[0], marks[1], marks[2])
            case ops.Reshape(_, extents):
                return marks[0].reshape(extents)
            case ops.Permute(_, order):
                return marks[0].transpose(order)
            case ops.Join():
                return np.stack(marks, axis=-1)
            case ops.Split(_, half):
                return marks[0][..., half]
            case ops.Slice():
                return marks[0][op.part.index]
            case ops.Cat(axis=axis):
                return np.concatenate(marks, axis)
            case ops.Take():
                return marks[0].take(operands[1], mode="clip")
            case ops.Elementwise() | ops.Splat() | ops.Broadcast() | ops.Tile() | ops.InBounds():
                return _first(marks)
        return None


def _first(marks: Sequence[Array]) -> Array:
    """For each element, the first mark that it has in any of the arrays."""
    return reduce(lambda a, b: np.where(a.astype(bool), a, b), marks)


def _stays_an_index(x: Value, to: Number | Pointer) -> bool:
    if isinstance(to, Pointer) or isinstance(x.element, Pointer):
        return True
    if to.is_nibble:
        return False
    return to.is_bool or (x.element.is_integer and (to.is_signed or to.bits > x.element.bits))


def _overflows(
    op: ops.Unary | ops.Binary, operands: Sequence[Array], result: Array
) -> Array | None:
    if op.function not in _ARITHMETIC:
        return None
    exact = _ARITHMETIC[op.function][1](*(x.astype(np.float64) for x in operands))
    # An `f64` cannot tell the ends of `i64` from their neighbours, but wrapping moves far.
    half = 2.0 ** (op.element.bits - 1)
    wrapped = (np.abs(exact) >= half) & (np.abs(exact - result) > half)
    if not wrapped.any():
        return None
    marks = np.full(result.shape, None)
    columns = (np.broadcast_to(x, result.shape)[wrapped].tolist() for x in (*operands, result))
    marks[wrapped] = [Overflow(op, row[:-1], row[-1]) for row in zip(*columns, strict=True)]
    return marks
