"""Reductions and scans. Each is a `Reduce` or a `Scan` whose region combines scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from typing import Literal

from tkc.frontend.builtins.deferred_asserts import DeferredAsserts, has_asserts
from tkc.frontend.builtins.elementwise import extremum, narrow_back
from tkc.frontend.builtins.registry import METHODS, builtin
from tkc.frontend.context import Context, check_axis
from tkc.frontend.errors import SourceError, blaming, count
from tkc.frontend.promotion import kind, math_type, number_type, shape_of, widened
from tkc.frontend.values import Helper, Object, Operand, as_operand, as_tuple, describe, show
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import I32, U32, Block, Number

Combine = Callable[..., Sequence[Op]]  # takes the left operands, then the right ones


def _fold(
    b: Context, inputs: Sequence[Op], combine: Combine, make: Callable[..., Op]
) -> Sequence[Op]:
    """The results of the `Reduce` or `Scan` that `make` gives for some inputs and their region."""
    with b.nested(*2 * [Block((), x.element) for x in inputs]) as region:
        region.results = combine(*region.params)
    if not has_asserts(region.ops):
        return b.results(make(tuple(inputs), combine=region.finish()))
    deferred, none_failed = DeferredAsserts(region.finish()), b.const(0, I32, inputs[0].shape)
    *results, failed = b.results(make((*inputs, none_failed), combine=deferred.combine))
    deferred.check(b, failed)
    return results


def _reduce(
    b: Context, inputs: Sequence[Op], axis: int | None, keep_dims: bool, combine: Combine
) -> Sequence[Op]:
    shape = inputs[0].shape
    axes = list(range(len(shape))) if axis is None else [check_axis(axis, len(shape))]
    kept = tuple(1 if each in axes else extent for each, extent in enumerate(shape))
    if len(axes) > 1 and inputs[0].block.numel.bit_count() == 1:
        # With no padding between the rows, flattening is free and saves an exchange per axis.
        inputs, axes = [b.reshape(x, (x.block.numel,)) for x in inputs], [0]
    for each in reversed(axes):
        inputs = _fold(b, inputs, combine, partial(ops.Reduce, axis=each))
    return [b.reshape(x, kept) for x in inputs] if keep_dims else inputs


@builtin()
def sum_(
    b: Context, x: Op, axis: int | None = None, keep_dims: bool = False, dtype: Number | None = None
) -> Op:
    element = number_type(x, "x")
    if dtype is not None:
        x, element = b.cast(x, dtype), dtype
    wide = math_type(element) if element.is_float else element
    if wide.bits < 32:
        wide = U32 if element.is_integer and not element.is_signed else I32
    (total,) = _reduce(b, [b.cast(x, wide)], axis, keep_dims, lambda p, q: [b.binary("add", p, q)])
    return b.cast(total, element) if element.is_float or dtype else total


def _define_extremum(function: Literal["min", "max"]) -> None:
    @builtin(function, METHODS)
    def of_block(b: Context, x: Op, axis: int | None = None, keep_dims: bool = False) -> Op:
        element = number_type(x, "x")

        def combine(p: Op, q: Op) -> list[Op]:
            return [b.materialize(extremum(b, function, p, q))]

        wide = b.cast(x, widened(element))
        return narrow_back(b, _reduce(b, [wide], axis, keep_dims, combine)[0], element)

    @builtin(function)
    def of_any(
        b: Context, x: Object, *others: Operand, axis: int | None = None, keep_dims: bool = False
    ) -> Operand:
        with blaming("x"):
            if not others and not isinstance(x, tuple):
                return of_block(b, b.materialize(as_operand(x)), axis, keep_dims)
            operands = [*map(as_operand, as_tuple(x)), *others]
        if any(map(shape_of, operands)):
            second = show(others[0]) if others and not isinstance(others[0], Op) else "y"
            along = others[0] if others and type(others[0]) is int else 0
            raise SourceError(
                f"`{function}` of a block and another value is ambiguous",
                help=f"for each element, write `{function}imum(x, {second})`; "
                f"to reduce, write `{function}(x, axis={along})`",
            )
        if not operands or axis is not None or keep_dims:
            raise SourceError(f"`{function}` takes either a block and its `axis`, or some scalars")
        return fold(partial(extremum, b, function), operands)


_define_extremum("max")
_define_extremum("min")


@builtin()
def reduce(
    b: Context, x: Object, axis: int | None, combine_fn: Helper, keep_dims: bool = False
) -> Object:
    results = _reduce(b, _inputs(b, x), axis, keep_dims, partial(_apply, b, combine_fn))
    return tuple(results) if isinstance(x, tuple) else results[0]


@builtin()
def associative_scan(
    b: Context, x: Object, axis: int, combine_fn: Helper, reverse: bool = False
) -> Object:
    inputs = _inputs(b, x)
    axis = check_axis(axis, len(inputs[0].shape))
    combine = partial(_apply, b, combine_fn)
    results = _fold(b, inputs, combine, partial(ops.Scan, axis=axis, reverse=reverse))
    return tuple(results) if isinstance(x, tuple) else results[0]


def _inputs(b: Context, x: Object) -> Sequence[Op]:
    with blaming("x"):
        if x == ():
            raise SourceError("there is nothing to combine in an empty tuple")
        return b.together(*map(as_operand, as_tuple(x)))


def _apply(b: Context, helper: Helper, *scalars: Op) -> list[Op]:
    """Inline the user's combining helper, and check that the IR can take it."""
    inputs, name = scalars[: len(scalars) // 2], helper.name
    parameters = helper.definition.parameters

    def refuse(message: str, help: str | None = None) -> SourceError:
        return SourceError(message, help=help, blames="combine_fn")

    lacks_some = any(parameter.default is None for parameter in parameters[len(scalars) :])
    if lacks_some or len(scalars) > len(parameters):
        raise refuse(
            f"`{name}` must take {len(scalars)} arguments to combine {count(len(inputs), 'block')}",
            "it takes an element of each block from the left, then one of each from the right",
        )
    arguments = {each.name.text: x for each, x in zip(parameters, scalars, strict=False)}
    returned = b.inline(helper, arguments)
    for op in b.current.finish().walk():
        if op.effects() and not isinstance(op, ops.Assert):
            raise refuse(f"`{name}` combines elements, so it cannot touch memory, print or assume")
        if isinstance(op, ops.Assert) and op.condition.shape:
            raise refuse(f"`{name}` combines elements, so it can assert only of scalars")
        if isinstance(op, ops.Meeting | ops.Take | ops.Dot):
            raise refuse(f"`{name}` combines elements, so it cannot work across a block of its own")
    results = as_tuple(returned)
    if len(results) != len(inputs) or not all(map(_can_replace, results, inputs)):
        wanted = show(tuple(inputs) if len(inputs) > 1 else inputs[0])
        raise refuse(f"`{name}` must return `{wanted}`, but returns {describe(returned)}")
    return [b.convert(as_operand(y), x.element) for y, x in zip(results, inputs, strict=True)]


def _can_replace(result: Object, x: Op) -> bool:
    if not isinstance(result, Operand) or shape_of(result):
        return False
    if isinstance(result, Op) and not isinstance(result.element, Number):
        return result.element == x.element
    return isinstance(x.element, Number) and kind(number_type(result)) <= kind(x.element)
