"""The grid, ranges, and the builtins that come from Python."""

from __future__ import annotations

import math

from tkc.frontend import limits
from tkc.frontend.builtins.elementwise import cast
from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.indexing import as_index, scalar_integer
from tkc.frontend.promotion import arithmetic_type, check_addressable, math_type, number_type
from tkc.frontend.values import Object, Operand, Range, as_operand, is_constant, mismatch, show
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import BOOL, I32, I64, U64, Number, Pointer


@builtin()
def program_id(b: Context, axis: int) -> Op:
    return b.cast(b.emit(ops.ProgramId(_grid_axis(axis))), b.index_type)


@builtin()
def num_programs(b: Context, axis: int) -> Op:
    return b.cast(b.emit(ops.NumPrograms(_grid_axis(axis))), b.index_type)


def _grid_axis(axis: int) -> int:
    if axis not in (0, 1, 2):
        raise SourceError(f"the grid has axes 0, 1 and 2, but no axis {axis}", blames="axis")
    return axis


@builtin()
def cdiv(b: Context, x: Operand, div: Operand) -> Operand:
    for name, operand in (("x", x), ("div", div)):
        with blaming(name):
            if number_type(operand).is_float:
                raise mismatch("an integer", operand)
    if isinstance(x, Op) or isinstance(div, Op):
        return b.binary("cdiv", *b.agree(arithmetic_type(x, div), x, div))
    if not div:
        raise SourceError("division by zero", blames="div")
    return -(-x // div)


@builtin()
def next_power_of_2(b: Context, n: Operand) -> Operand:
    if isinstance(n, int):
        return 1 << max(n - 1, 0).bit_length()
    if isinstance(n, float) or not n.element.is_integer:
        raise mismatch("an integer", n, blames="n")
    # Copy the highest bit of `n - 1` into every lower one.
    ones = b.binary("sub", b.binary("max", b.cast(n, arithmetic_type(n)), 1), 1)
    for doubling in range(ones.element.bits.bit_length() - 1):
        ones = b.binary("or", ones, b.binary("shr", ones, 1 << doubling))
    power = b.binary("add", ones, 1)
    b.rounded_up[power] = n
    return power


@builtin()
def range_(b: Context, start: Object, end: Object = None, step: Object = 1) -> Range:
    _check_step(step)
    ends = [("", 0), ("start", start)] if end is None else [("start", start), ("end", end)]
    indices = []
    for name, bound in (*ends, ("step", step)):
        with blaming(name):
            indices.append(_loop_bound(b, scalar_integer(bound)))
    element = I64 if any(index.element == I64 for index in indices) else I32
    return Range(*b.agree(element, *indices))


def _loop_bound(b: Context, bound: Op | int) -> Op:
    if isinstance(bound, Op) and bound.element == U64:
        bound = b.binary("min", bound, I64.highest)  # or a huge end would become a negative one
    return as_index(b, bound)


@builtin()
def static_range(b: Context, start: int, end: int | None = None, step: int = 1) -> Object:
    _check_step(step)
    items = range(0, start, step) if end is None else range(start, end, step)
    if items[limits.MAX_UNROLL :]:
        raise SourceError(
            f"this is over the limit of {limits.MAX_UNROLL} unrolled iterations",
            help="`range` makes a loop that is not unrolled",
        )
    return tuple(items)


def _check_step(step: Object) -> None:
    if step == 0:
        raise SourceError("a range's step cannot be zero", blames="step")


@builtin()
def pointer_type(b: Context, element_ty: Number) -> Pointer:
    return Pointer(check_addressable(element_ty, "element_ty"))


@builtin()
def len_(b: Context, x: Object) -> int:
    if not isinstance(x, tuple | str):
        advice = None if is_constant(x) else "an extent is `x.shape[0]`"
        raise mismatch("a tuple or a string", x, help=advice, blames="x")
    return len(x)


@builtin()
def int_(b: Context, x: Operand) -> Operand:
    if isinstance(x, Op):
        return x if x.element.is_integer else cast(b, x, I32)
    if not math.isfinite(x):
        raise SourceError(f"`{x}` has no integer value", blames="x")
    return int(x)


@builtin()
def float_(b: Context, x: Object) -> Operand:
    if not isinstance(x, str):
        x = as_operand(x)
        return b.cast(x, math_type(number_type(x))) if isinstance(x, Op) else float(x)
    try:
        return float(x)
    except ValueError:
        raise SourceError(f"`{show(x)}` is not a number", blames="x") from None


def construct(b: Context, element: Number, x: Object) -> Object:
    """A type called as a function. `bool` is both a type and Python's builtin."""
    return bool(x) if element == BOOL and is_constant(x) else cast(b, as_operand(x), element)
