"""Along which axes a block that a loop carries only repeats itself.

Authors give a running count the shape of what it counts, though its columns are all alike:

    count = zeros((64, 8), f32)
    for ...:
        count = where(row_exists[None, :], count + 1, count)        repeats along axis 0

Suppose that each block repeats wherever it does at first, and take back what the body refutes.
"""

from __future__ import annotations

from tkc.ir import ops, transfers
from tkc.ir.core import Value

Axes = frozenset[int]
_DEEPEST = 100  # of the ops that are followed


def repeating_axes(loop: ops.For | ops.Loop) -> list[Axes]:
    """For each carried value."""
    supposed = [_repeats(value, {}, _DEEPEST) for value in loop.init]
    while any(supposed):
        known = dict(zip(loop.carried, supposed, strict=True))
        pairs = zip(supposed, loop.following, strict=True)
        kept = [axes and axes & _repeats(value, known, _DEEPEST) for axes, value in pairs]
        if kept == supposed:
            break
        supposed = kept
    return supposed


def _repeats(value: Value, known: dict[Value, Axes], depth: int) -> Axes:
    if value in known:
        return known[value]
    axes, sources = Axes(range(len(value.shape))), tuple[Value, ...]()
    match value:
        case ops.Splat():
            pass
        case _ if depth == 0:
            axes = Axes()
        case ops.Broadcast(x):
            axes = _repeats(x, known, depth - 1) | {i for i in axes if x.shape[i] == 1}
        case ops.Elementwise() | transfers.Convert():
            sources = value.operands
        case ops.Result(ops.If() as branch, index):
            sources = tuple(arm.results[index] for arm in branch.regions)
        case _:
            axes = Axes()
    for source in sources:
        axes = axes and axes & _repeats(source, known, depth - 1)
    known[value] = axes
    return axes
