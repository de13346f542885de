"""`dot`."""

from __future__ import annotations

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, blaming, count
from tkc.frontend.promotion import is_minifloat, number_type, promote
from tkc.frontend.values import Operand, describe
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.ops import Precision
from tkc.ir.types import F4E2M1, F16, F32, F64, I8, I32, U8, U16, Block, Number


@builtin()
def dot(
    c: Context,
    a: Op,
    b: Op,
    acc: Operand | None = None,
    input_precision: Precision | None = "ieee",
    out_dtype: Number | None = None,
    fast_accum: bool = False,
) -> Op:
    _check_extents(a, b)
    a, b = _promote(c, a, b)
    shape = (*a.shape[:-1], b.shape[-1])
    element = (F64 if a.element == F64 else F32) if a.element.is_float else promote(a.number, I32)
    with blaming("acc"):
        total = promote(number_type(acc), element) if isinstance(acc, Op | float) else element
        start = c.conform(0 if acc is None else acc, total, shape)

    if a.element.is_float or a.element == I8:
        precision = input_precision if input_precision and a.element == F32 else "ieee"
        inner = start if total == element else c.const(0, element, shape)
        result: Op = c.emit(ops.Dot(a, b, inner, precision, fast_accum))
        if inner is not start:
            result = c.binary("add", start, c.cast(result, total))
    else:
        result = c.binary("add", start, c.cast(_integer_dot(c, a, b, element), total))
    return c.cast(result, out_dtype or total)


def _check_extents(a: Op, b: Op) -> None:
    for name, x in (("a", a), ("b", b)):
        if len(x.shape) not in (2, 3):
            advice = "add an axis with `x[None, :]` or `x[:, None]`" if len(x.shape) == 1 else None
            message = f"a matrix product needs rank 2 or 3, but this is {describe(x)}"
            raise SourceError(message, help=advice, blames=name)
    message = f"cannot multiply `{a.type}` by `{b.type}`"
    if a.shape[:-2] != b.shape[:-2]:
        raise SourceError(message, label="the batches differ", blames="b")
    if a.shape[-1] != b.shape[-2]:
        rows, columns = count(b.shape[-2], "row"), count(a.shape[-1], "column")
        fits = a.shape[-1] == b.shape[-1]
        raise SourceError(
            message,
            label=f"has {rows}, but `a` has {columns}",
            help="to multiply by its transpose, write `b.T`" if fits else None,
            blames="b",
        )


def _promote(c: Context, a: Op, b: Op) -> tuple[Op, Op]:
    first, second = number_type(a, "a"), number_type(b, "b")
    if is_minifloat(first) and is_minifloat(second) and F4E2M1 not in (first, second):
        return a, b
    element = promote(first, second)
    if is_minifloat(first) and is_minifloat(second):
        element = F16
    elif first.is_float and second.is_float and (is_minifloat(first) or is_minifloat(second)):
        element = second if is_minifloat(first) else first  # which holds the other exactly
    elif is_minifloat(element):
        element = F32
    elif element.is_nibble:
        element = I8
    elif element in (U8, U16) and (first.is_signed or second.is_signed):
        # The sum is 32 bits wide, so the wrap would not cancel out as it does in `a * b`.
        c.translation.warn(
            f"this product takes both operands as `{element}`, so negative elements wrap",
            c.span,
            help="convert both to a type that holds them, as with `.to(i32)`",
        )
    return c.cast(a, element), c.cast(b, element)


def _integer_dot(c: Context, a: Op, b: Op, element: Number) -> Op:
    """No MMA atom multiplies integers other than `i8`, so multiply elementwise and sum."""
    rows = c.reshape(a, (*a.shape, 1))
    columns = c.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    products = c.binary("mul", *c.agree(element, rows, columns))
    with c.nested(*2 * [Block((), element)]) as region:
        region.results = [c.binary("add", *region.params)]
    return c.results(ops.Reduce((products,), len(a.shape) - 1, region.finish()))[0]
