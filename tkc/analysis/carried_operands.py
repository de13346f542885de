"""The left operands that one iteration of a loop makes for the next, as in a skewed loop."""

from __future__ import annotations

from tkc.ir import channels, ops, transfers
from tkc.ir.core import Value


def replaced_operands(loop: ops.AnyLoop) -> dict[ops.Dot, ops.Cast]:
    """The dots whose left operand is carried, and then replaced by narrowing a wider block.

    That conversion writes each of the operand's registers, and no other op writes any.
    """
    found: dict[ops.Dot, ops.Cast] = {}
    body = loop.body.ops
    for dot in body:
        if isinstance(dot, ops.Dot) and channels.is_async_dot(dot):
            if (operand := unconverted(dot.a)) not in loop.carried:
                continue
            new = unconverted(loop.following[loop.carried.index(operand)])
            if isinstance(new, ops.Cast) and is_narrowing(new) and new in body[body.index(dot) :]:
                found[dot] = new
    return found


def is_narrowing(value: Value) -> bool:
    return isinstance(value, ops.Cast) and value.element.size < value.x.element.size


def unconverted(value: Value) -> Value:
    """`value`, before any change of its layout."""
    return value.x if isinstance(value, transfers.Convert) else value
