"""What the programs of a cluster can tell each other. The reductions are in `std/cluster.tk`."""

from __future__ import annotations

from tkc.frontend.builtins.elementwise import narrow_back
from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context, check_axis
from tkc.frontend.errors import SourceError, blaming
from tkc.frontend.promotion import number_type
from tkc.frontend.values import Object, as_operand, as_tuple
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import F32, I32

_FIRST_SM = 90
_LEAST_PACKED = 1024  # elements. Packing may cost a change of layout, and fewer travel as fast.


@builtin()
def cluster_size(b: Context) -> int:
    if b.cluster is None:
        raise SourceError(
            "the size of a cluster is known only in a kernel's body",
            help="give it a tunable, and use that here and in `options(cluster=...)`",
        )
    return b.cluster


@builtin()
def cluster_exchange(b: Context, x: Object, scatter: int | None = None) -> Object:
    size = cluster_size(b)
    with blaming("x"):
        if x == ():
            raise SourceError("there is nothing to exchange in an empty tuple")
        inputs = [b.materialize(as_operand(each)) for each in as_tuple(x)]
        for each in inputs:
            number_type(each)
    sent = inputs if scatter is None else [_in_parts(b, each, scatter, size) for each in inputs]
    if size == 1:
        return (tuple(inputs) if isinstance(x, tuple) else inputs[0],)
    if b.translation.sm < _FIRST_SM:
        raise SourceError(
            f"programs cannot exchange values on {b.translation.target}, which has no clusters",
            help=f"name another target, or write `cluster={size} if SM >= {_FIRST_SM} else 1`",
        )
    words = tuple(_as_words(b, each) for each in sent)
    results = iter(b.results(ops.Exchange(words, size, scattered=scatter is not None)))
    received = [tuple(_from_words(b, next(results), each) for each in sent) for _ in range(size)]
    return tuple(each if isinstance(x, tuple) else each[0] for each in received)


def _in_parts(b: Context, x: Op, axis: int, size: int) -> Op:
    """With a new first axis, which numbers the equal parts of `axis`."""
    with blaming("scatter"):
        axis = check_axis(axis, len(x.shape))
        part, rest = divmod(x.shape[axis], size)
        if rest:
            raise SourceError(f"cannot cut an extent of {x.shape[axis]} into {size} parts")
    cut = b.reshape(x, (*x.shape[:axis], size, part, *x.shape[axis + 1 :]))
    others = (each for each in range(len(cut.shape)) if each != axis)
    return b.emit(ops.Permute(cut, (axis, *others))) if axis else cut


def _is_packed(x: Op) -> bool:
    is_large = x.block.numel >= _LEAST_PACKED
    return is_large and not x.number.is_bool and x.shape[-1] * x.number.bits % I32.bits == 0


def _as_words(b: Context, x: Op) -> Op:
    if x.number.bits >= I32.bits:
        return x
    if _is_packed(x):
        return b.reinterpret(x, I32)
    return b.cast(x, F32 if x.number.is_float else I32)


def _from_words(b: Context, words: Op, sent: Op) -> Op:
    if _is_packed(sent):
        return b.reinterpret(words, sent.element)
    return narrow_back(b, words, sent.number)
