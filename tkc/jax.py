"""Make an op a function of JAX, which may change arrays and have a gradient.

    attention = tkc.jax.function(kernels.attention, backward=kernels.attention_backward)
    out, lse = jax.jit(lambda q, k, v: attention(q, k, v, 0.125))(q, k, v)

An op that needs neither can be called as it is, inside `jax.jit` too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from tkc.runtime.binding import match_arguments, refusal
from tkc.runtime.gradients import Gradients
from tkc.runtime.operations import Op, returned
from tkc.runtime.xla.calls import is_array, trace
from tkc.support.errors import LaunchError

__all__ = ["function"]


def function(op: Op, *, backward: Op | None = None) -> Callable[..., Any]:
    """A function that gives the op's results, and then the new value of each array it writes."""
    for each in op, backward or op:
        if not isinstance(each, Op):
            raise LaunchError(f"`{each!r}` is not an op; a kernel needs one that calls it")
    gradients = None if backward is None else Gradients(op.spec, backward.spec)

    def call(*args: Any, **named: Any) -> Any:
        with _refusing(op):
            given = match_arguments(op.spec, args, named)
        if backward is None or gradients is None:
            return returned(_trace(op, given))
        return returned(_trace_with_gradients(op, backward, gradients, given))

    call.__name__ = call.__qualname__ = op.spec.name
    call.__doc__ = op.spec.doc
    return call


@contextlib.contextmanager
def _refusing(op: Op) -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        raise refusal(op.spec, error) from None


def _trace(op: Op, given: Mapping[str, Any]) -> list[Any]:
    with _refusing(op):
        return trace(op.sequencer, given)


def _trace_with_gradients(
    op: Op, backward: Op, gradients: Gradients, given: Mapping[str, Any]
) -> list[Any]:
    """Symbolic zeros tell which gradients are really asked for, and which really arrive."""
    plain = {name: x for name, x in given.items() if not is_array(x)}
    names = [name for name in given if name not in plain]
    zero = jax.custom_derivatives.SymbolicZero

    def primal(*arrays: Any) -> list[Any]:
        return _trace(op, plain | dict(zip(names, arrays, strict=True)))

    def forward(*inputs: Any) -> tuple[list[Any], Any]:
        results = primal(*(each.value for each in inputs))
        by_name = dict(zip(names, inputs, strict=True))
        saved = {name: each.value for name, each in by_name.items() if name in gradients.taken}
        wanted = {name: None for name, each in by_name.items() if each.perturbed}  # a static set
        return results, (saved, wanted, results if gradients.takes_results else [])

    def pull_back(residuals: Any, incoming: Sequence[Any]) -> tuple[Any, ...]:
        saved, wanted, results = residuals
        used = [None if type(each) is zero else each for each in incoming]
        gradients.check(plain, used, wanted)

        def zeros(position: int) -> Any:
            return jax.numpy.zeros(incoming[position].shape, incoming[position].dtype)

        found = _trace(backward, gradients.arguments(plain | saved, results, used, zeros))
        outgoing = dict(zip(gradients.outgoing, found, strict=True))
        return tuple(outgoing[name] if name in wanted else None for name in names)

    differentiable = jax.custom_vjp(primal)
    differentiable.defvjp(forward, pull_back, symbolic_zeros=True)
    return list(differentiable(*(given[name] for name in names)))
