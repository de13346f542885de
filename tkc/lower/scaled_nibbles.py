"""Widen and scale 4-bit floats by one product, in the warps whose scales are small.

Widening ends in a product by a large power of two (see `widening`). A scale that is under 2 can
take that on without overflowing, and the result is the same:

    (placed * 2**126) * scale       ->      placed * (2**126 * scale)

A warp holds few scales, so one vote saves a multiplication for each of its many pairs. Everything
up to the dot is lowered both ways. If the arms met sooner, the whole operand would be alive there.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from tkc.analysis.demands import POINTWISE
from tkc.ir import channels, ops, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Op, Region, Value
from tkc.lower import widening, words
from tkc.lower.llvm import Function, Scalar, type_of, zero
from tkc.lower.thread import Thread

_LEAST_SHARING = 8  # elements for each scale, or the vote would cost as much as it saves
_TWO_OR_MORE = 0x40004000  # the top bit of the exponent in each half
# What warps may do at different places in the code.
_UNCOORDINATED = (
    *POINTWISE, ops.Const, transfers.View, transfers.ReadShared, transfers.ProxyFence,
    channels.Await, channels.Release,
)  # fmt: skip


def lower_with_dot(t: Thread, cast: ops.Cast, region: Region) -> Sequence[Op]:
    """If it is worth a vote, lower the ops from `cast` up to its dot. Gives those ops."""
    match t.users[cast]:
        case [ops.Binary("mul", a) as product] if a is cast and product in region.ops:
            first, middle = region.ops.index(cast), region.ops.index(product)
        case _:
            return ()
    following = _up_to_dot(product, region.ops[middle + 1 :])
    if not (following and _is_worth_a_vote(product)):
        return ()
    t.run(Region((), region.ops[first + 1 : middle], ()), ())
    ends = _used_later(t, (product, *following), region)
    _both_ways(t, cast, product, following, ends)
    return *region.ops[first : middle + 1], *following


def _both_ways(
    t: Thread, cast: ops.Cast, product: ops.Binary, following: tuple[Op, ...], ends: Sequence[Op]
) -> None:
    b, layout = t.b, t.layout(product)
    registers = t.pairing.in_pairs(product, layout, layout.registers)
    scales = t.fetch(product.b, layout, registers)
    distinct = list(dict.fromkeys(scales))
    packed = _pairs(b, distinct)

    def arm(*, folds: bool) -> list[Scalar]:
        placed = widening.placed_f4(t, t.fetch(cast.x, layout, registers), cast.to)
        rebias, type = widening.rebias_f4(b, cast.to), type_of(cast.to)
        weights, factors = placed, packed
        if folds:
            factors = [b.binary("fmul", pair, rebias) for pair in packed]
        else:
            weights = [b.binary("fmul", pair, rebias) for pair in placed]
        factor_of = dict(zip(distinct, _halves(b, factors, type), strict=False))
        spread = _pairs(b, [factor_of[scale] for scale in scales])
        scaled = [b.binary("fmul", x, y) for x, y in zip(weights, spread, strict=True)]
        t.values[product] = dict(zip(registers, _halves(b, scaled, type), strict=False))
        t.run(Region((), following, ()), ())
        return [value for op in ends if op in t.values for value in t.values[op].values()]

    ored = reduce(partial(b.binary, "or"), (b.bitcast(pair, "i32") for pair in packed))
    has_large = t.isa.any_lane(b.compare("ne", b.binary("and", ored, _TWO_OR_MORE), 0))
    merged = iter(b.branch(has_large, lambda: arm(folds=False), lambda: arm(folds=True), rare=True))
    for op in ends:
        if op in t.values:  # others are evaluated by their users
            t.values[op] = {register: next(merged) for register in t.values[op]}


def _up_to_dot(product: ops.Binary, later: tuple[Op, ...]) -> tuple[Op, ...]:
    """None, unless the dot is one that a warp makes by itself."""
    for count, op in enumerate(later, 1):
        match op:
            case ops.Dot(atom=MatrixAtom(is_asynchronous=False)):
                return later[:count] if product in map(_rearranged, (op.a, op.b)) else ()
            case _ if not isinstance(op, _UNCOORDINATED):
                break
    return ()


def _is_worth_a_vote(product: ops.Binary) -> bool:
    """Scales that were 8-bit floats use all their range, and so are seldom small."""
    scales = _rearranged(product.b)
    if isinstance(scales, ops.Cast) and scales.x.element.bits == 8:
        return False
    if not (product.layout and scales.layout):
        return False
    return len(product.layout.registers) >= _LEAST_SHARING * len(scales.layout.registers)


def _rearranged(block: Value) -> Value:
    """The block whose elements it has."""
    while isinstance(block, ops.Broadcast | ops.Reshape | ops.Permute):
        block = block.x
    return block


def _used_later(t: Thread, some: Sequence[Op], region: Region) -> list[Op]:
    inside = set(some)
    return [op for op in some if op in region.results or not inside.issuperset(t.users[op])]


def _pairs(b: Function, halves: Sequence[Scalar]) -> list[Scalar]:
    even = [*halves, zero(halves[0].type)]
    return [words.vector(b, even[first : first + 2]) for first in range(0, len(halves), 2)]


def _halves(b: Function, pairs: Sequence[Scalar], type: str) -> list[Scalar]:
    return [half for pair in pairs for half in words.elements(b, pair, type, 2)]
