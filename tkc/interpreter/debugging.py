"""Assertions, promises and printing. The compiler trusts a promise; here it is checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tkc.interpreter.faults import Fault, coordinates, nth_true
from tkc.interpreter.numerics import Array
from tkc.ir import ops
from tkc.ir.core import Value
from tkc.ir.ops.elementwise import SYMBOLS
from tkc.ir.types import Element, Pointer


def check(condition: Value, values: Mapping[Value, Array], message: str) -> None:
    if not values[condition].all():
        element = nth_true(~values[condition])
        raise Fault(message, element, label=_why_false(condition, values, element))


def _why_false(condition: Value, values: Mapping[Value, Array], element: tuple[int, ...]) -> str:
    """The comparison that failed, with its values; or nothing, if it was not a comparison."""
    while isinstance(condition, ops.Binary) and condition.function == "and":
        condition = condition.b if values[condition.a][element] else condition.a
    if not isinstance(condition, ops.Compare):
        return ""
    a, b = (show(values[x][element], x.element) for x in condition.operands)
    return f"`{a} {SYMBOLS[condition.predicate]} {b}` is false"


def check_promise(op: ops.Promise, x: Array) -> None:
    unit = op.element.pointee.size if isinstance(op.element, Pointer) else 1
    exact = np.atleast_1d(x).astype(object)  # counting up must not wrap
    positions = np.indices(exact.shape)
    runs = [(at > 0) & (exact == np.roll(exact, 1, i) + unit) for i, at in enumerate(positions)]
    for axis, (multiple, contiguous) in enumerate(zip(op.multiple, op.contiguous, strict=True)):
        position, follows = positions[axis], runs[axis]
        across_runs = exact.shape[axis] > 1 and not follows.any() and np.any(runs)
        rules = {
            f"`multiple_of` promised a multiple of {multiple}": (
                across_runs | follows | (exact % multiple == 0)
            ),
            f"`max_contiguous` promised runs of {contiguous}": (
                follows | (position % contiguous == 0)
            ),
            "a guard promised no negative number": (exact >= 0) | (not op.nonnegative),
        }
        for promise, kept in rules.items():
            if not kept.all():
                index = nth_true(~kept)[: x.ndim]
                raise Fault(f"{promise}, but found {show(x[index], op.element)}", index)


def printed_lines(op: ops.Print, values: Sequence[Array], pid: tuple[int, ...]) -> Iterator[str]:
    for index in np.ndindex(*(values[0].shape if values else ())):
        place = f"pid {coordinates(pid)} " + (f"idx {coordinates(index)} " if index else "")
        shown = [show(x[index], v.element) for x, v in zip(values, op.values, strict=True)]
        yield place + "".join(a + b for a, b in zip(op.texts, [*shown, ""], strict=True))


def show(value: Array, element: Element) -> str:
    if element.is_float:
        return f"{float(value):g}"
    return hex(int(value)) if isinstance(element, Pointer) else str(int(value))
