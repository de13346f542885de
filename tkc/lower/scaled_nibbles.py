"""Widen and scale 4-bit floats by one product, and make their dot again if a scale was too large.

Widening ends in a product by a large power of two (see `widening`). A scale that is under 2 can
take that on without overflowing, and the result is the same:

    (placed * 2**126) * scale       ->      placed * (2**126 * scale)

Nearly all scales are that small. So a warp goes ahead, and votes on them only after its dot, which
hides the vote's latency. If it must start again, it reads its operands anew rather than keep them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from tkc.analysis.demands import POINTWISE, is_block
from tkc.ir import channels, ops, transfers
from tkc.ir.atoms import MatrixAtom
from tkc.ir.core import Op, Region, Value
from tkc.lower import widening, words
from tkc.lower.llvm import Function, Scalar, type_of, zero
from tkc.lower.thread import Registers, Thread

_LEAST_SHARING = 8  # elements for each scale, or the vote would cost as much as it saves
_TWO_OR_MORE = 0x40004000  # the top bit of the exponent in each half
_HARMLESS = (*POINTWISE, ops.Const, transfers.View, transfers.ReadShared, channels.Await)
_RELEASING = (transfers.ProxyFence, channels.Release)


def lower_with_dot(t: Thread, cast: ops.Cast, region: Region) -> Sequence[Op]:
    """If it is worth a vote, lower the ops from `cast` up to its dot. Gives those ops."""
    if not (path := _path_to_dot(t, cast)) or not set(path).issubset(region.ops):
        return ()
    product, dot = path[0], path[-1]
    assert isinstance(product, ops.Binary) and isinstance(dot, ops.Dot)
    first, middle, last = map(region.ops.index, (cast, product, dot))
    before, after = region.ops[first + 1 : middle], region.ops[middle + 1 : last + 1]
    if not (_is_worth_a_vote(product) and _can_release_last(after[:-1])):
        return ()
    releases = [op for op in after if isinstance(op, _RELEASING)]
    again = _to_repeat(dot, product, [op for op in region.ops[:last] if op not in releases])
    if not again:
        return ()
    _lower(t, before)
    t.values[product], has_large = _folded(t, cast, product)
    _lower(t, (op for op in after if op not in releases))
    t.values[dot] = _mended(t, has_large, again, dot)
    _lower(t, releases)
    return region.ops[first : last + 1]


def _lower(t: Thread, some: Iterable[Op]) -> None:
    t.run(Region((), tuple(some), ()), ())


def _path_to_dot(t: Thread, cast: ops.Cast) -> list[Op]:
    """Its product by scales, and the ops by which that reaches a dot that a warp makes alone."""
    path: list[Op] = [cast]
    while len(users := t.users[path[-1]]) == 1:
        match user := users[0]:
            case ops.Binary("mul", a) if a is cast:
                path.append(user)
            case ops.Reshape() | ops.Permute() if len(path) > 1:
                path.append(user)
            case ops.Dot(acc=acc, atom=MatrixAtom(is_asynchronous=False)) if acc is not path[-1]:
                return [*path[1:], user] if len(path) > 1 else []
            case _:
                break
    return []


def _is_worth_a_vote(product: ops.Binary) -> bool:
    scales = product.b
    while isinstance(scales, ops.Broadcast | ops.Reshape | ops.Permute):
        scales = scales.x
    if isinstance(scales, ops.Cast) and scales.x.element.bits == 8:
        return False  # 8-bit floats use all their range, and so are seldom small
    if not (product.layout and scales.layout):
        return False
    return len(product.layout.registers) >= _LEAST_SHARING * len(scales.layout.registers)


def _can_release_last(between: Sequence[Op]) -> bool:
    """Whether slots can be held past these ops, which then keep what the dot reads as it is."""
    is_releasing = False
    for op in between:
        is_releasing |= isinstance(op, _RELEASING)
        if is_releasing and isinstance(op, channels.Await):
            return False
    return all(isinstance(op, _HARMLESS + _RELEASING) for op in between)


def _to_repeat(dot: ops.Dot, product: ops.Binary, earlier: Sequence[Op]) -> list[Op]:
    """The dot and what makes its operands, but for the scales. None, if a block must be kept."""
    needed: set[Value] = {x for x in (dot.a, dot.b) if is_block(x)}
    found: list[Op] = [dot]
    for place, op in reversed(list(enumerate(earlier))):
        is_read = isinstance(op, transfers.ReadShared) and _lasts(op.view, earlier[place:])
        if op in needed and (is_read or isinstance(op, POINTWISE)):
            found.append(op)
            needed.update(filter(is_block, (product.a,) if op is product else op.operands))
    kept = (value for value in needed.difference(found) if value.layout)
    return [] if any(kept) else found[::-1]


def _lasts(view: Value, since: Sequence[Op]) -> bool:
    """Whether what it shows is still there after those ops."""
    match view:
        case transfers.View(slot=channels.Await(channel)):
            releases = (op for op in since if isinstance(op, channels.Release))
            is_straight = not any(op.regions for op in since)
            return is_straight and all(op.channel is not channel for op in releases)
    return all(isinstance(op, _HARMLESS) for op in since)


def _folded(t: Thread, cast: ops.Cast, product: ops.Binary) -> tuple[Registers, Scalar]:
    """`product`, which is right unless the second is true: this lane has a large scale."""
    b, layout, type = t.b, t.layout(product), type_of(cast.to)
    registers = t.pairing.in_pairs(product, layout, layout.registers)
    scales = t.fetch(product.b, layout, registers)
    distinct = list(dict.fromkeys(scales))
    packed, rebias = _pairs(b, distinct), widening.rebias_f4(b, cast.to)
    factors = _halves(b, [b.binary("fmul", pair, rebias) for pair in packed], type)
    factor_of = dict(zip(distinct, factors, strict=False))
    placed = widening.placed_f4(t, t.fetch(cast.x, layout, registers), cast.to)
    spread = _pairs(b, [factor_of[scale] for scale in scales])
    weights = [b.binary("fmul", x, y) for x, y in zip(placed, spread, strict=True)]
    ored = reduce(partial(b.binary, "or"), (b.bitcast(pair, "i32") for pair in packed))
    has_large = b.compare("ne", b.binary("and", ored, _TWO_OR_MORE), 0)
    return dict(zip(registers, _halves(b, weights, type), strict=False)), has_large


def _mended(t: Thread, has_large: Scalar, again: Sequence[Op], dot: ops.Dot) -> Registers:
    kept, index = {op: t.values[op] for op in again if op in t.values}, t.index

    def repeat() -> list[Scalar]:
        t.index = t.isa.unrecognisable(index)  # or the first reads would be kept for this
        for op in again:  # one at a time, so that the cast finds no dot
            _lower(t, [op])
        return [t.values[dot][register] for register in kept[dot]]

    sums = t.b.branch(t.isa.any_lane(has_large), repeat, lambda: [*kept[dot].values()], rare=True)
    t.index = index
    t.values.update(kept)
    return dict(zip(kept[dot], sums, strict=True))


def _pairs(b: Function, halves: Sequence[Scalar]) -> list[Scalar]:
    even = [*halves, zero(halves[0].type)]
    return [words.vector(b, even[first : first + 2]) for first in range(0, len(halves), 2)]


def _halves(b: Function, pairs: Sequence[Scalar], type: str) -> list[Scalar]:
    return [half for pair in pairs for half in words.elements(b, pair, type, 2)]
