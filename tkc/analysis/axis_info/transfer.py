"""The axis info of an op's result, from that of its operands.

Each rule must be sound, since a wrong one becomes a misaligned access or a wrong element. The traps
are that `divisibility` holds only for the first element of a group, that counting up may wrap, and
that division truncates, so negative numbers do not come in the groups that positive ones do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tkc.analysis.axis_info.lattice import (
    MAX_DIVISOR,
    Axis,
    AxisInfo,
    axis_info,
    divisor_of,
    join,
    limits,
    nonnegative,
)
from tkc.ir import ops, transfers
from tkc.ir.core import Argument, Op, Value
from tkc.ir.types import Block, Element, Pointer
from tkc.layout import bits

Lookup = Callable[[Value], AxisInfo]
_MOST_PROGRAMS = (2**31 - 1, 65535, 65535)  # along each axis of a grid that can be launched
_WHOLE = MAX_DIVISOR  # a group that `axis_info` cuts down to the extent


def transfer(op: Op, known: Lookup) -> AxisInfo:
    block = op.block
    match op:
        case ops.Const(int(value)):
            return axis_info(block, bounds=(int(value), int(value)))
        case Argument():
            lowest, highest = limits(op.held)
            low = lowest if op.low is None else max(op.low, lowest)
            high = highest if op.high is None else min(op.high, highest)
            return axis_info(block, divisor=op.divisor, bounds=(low, high))
        case ops.Arange(extent):
            return axis_info(block, (Axis(_WHOLE, MAX_DIVISOR),), bounds=(0, extent - 1))
        case ops.ProgramId(axis):
            return axis_info(block, bounds=(0, _MOST_PROGRAMS[axis] - 1))
        case ops.NumPrograms(axis):
            return axis_info(block, bounds=(1, _MOST_PROGRAMS[axis]))
        case ops.Splat(x) | ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x):
            source = known(x)
            return axis_info(
                block, _moved_axes(op, source), source.divisor, (source.low, source.high)
            )
        case ops.Join() | ops.Split():
            parts = [known(x) for x in op.operands]
            return axis_info(block, bounds=(min(x.low for x in parts), max(x.high for x in parts)))
        case ops.Slice(x, starts):
            return _regrouped(block, known(x), starts)
        case ops.Cat(a, b, axis):
            seams = [a.shape[axis] if each == axis else 0 for each in range(len(a.shape))]
            return _regrouped(block, join(block, known(a), known(b)), seams)
        case transfers.Convert(x):
            return known(x)
        case ops.Binary(function, a, b) if block.element.is_bool:
            return _logical(block, function, known(a), known(b))
        case ops.Binary(function, a, b):
            return _arithmetic(block, function, known(a), known(b))
        case ops.Offset(pointer, index):
            return _sum(block, known(pointer), known(index), None, commutes=True)
        case ops.Compare(predicate, a, b) if a.element.is_integer:
            return _compare(block, predicate, known(a), known(b), a.element)
        case ops.Cast(x) | ops.Bitcast(x) if not x.element.is_float and not block.element.is_bool:
            return _cast(block, known(x), x.element)
        case ops.Select(condition, a, b):
            return _select(block, known(condition), known(a), known(b))
        case ops.Promise(x):
            return _promise(op, known(x))
        case ops.Tile():
            return _tile(op, known)
        case ops.InBounds(ops.Tile() as tile):
            return _in_bounds(block, tile, known)
        case ops.Unary("neg", x):
            return _arithmetic(block, "sub", axis_info(block, bounds=(0, 0)), known(x))
        case ops.Elementwise():
            return axis_info(block, _constancy(*map(known, op.operands)))
    return axis_info(block)


def _constancy(*operands: AxisInfo) -> tuple[Axis, ...]:
    along = zip(*(operand.axes for operand in operands), strict=True)
    return tuple(Axis(constant=min(axis.constant for axis in axes)) for axes in along)


def _moved_axes(op: Op, source: AxisInfo) -> tuple[Axis, ...]:
    stretched = Axis(constant=_WHOLE)
    match op:
        case ops.Broadcast(x):
            return tuple(
                stretched if n == 1 else a for n, a in zip(x.shape, source.axes, strict=True)
            )
        case ops.Permute(_, order):
            return tuple(source.axes[axis] for axis in order)
        case ops.Reshape(x, shape):
            old = [(n, i) for i, n in enumerate(x.shape) if n > 1]
            new = [(n, i) for i, n in enumerate(shape) if n > 1]
            axes = [Axis()] * len(shape)
            if [n for n, _ in old] == [n for n, _ in new]:
                for (_, before), (_, after) in zip(old, new, strict=True):
                    axes[after] = source.axes[before]
            else:  # only groups that both innermost axes hold whole survive
                (n, before), (m, after) = old[-1], new[-1]
                group = min(bits.lowest_bit(n), bits.lowest_bit(m))
                axes[after] = _within(source, before, group)
            return tuple(axes)
    return (stretched,) * len(op.shape)


def _within(source: AxisInfo, index: int, group: int) -> Axis:
    """An axis's info, claimed for groups no larger than `group`."""
    axis = source.axes[index]
    contiguous = min(axis.contiguous, group)
    constant, falling = min(axis.constant, group), min(axis.falling, group)
    return Axis(contiguous, source.divisibility(index, contiguous), constant, falling, axis.likely)


def _regrouped(block: Block, source: AxisInfo, cuts: Sequence[int]) -> AxisInfo:
    """What is left where each axis is cut at some position, which no group may straddle."""
    axes = tuple(_within(source, axis, divisor_of(cut)) for axis, cut in enumerate(cuts))
    return axis_info(block, axes, source.divisor, (source.low, source.high))


def _unwrapped(source: AxisInfo, index: int, element: Element) -> int:
    """The groups that count up without wrapping."""
    axis = source.axes[index]
    lowest, highest = limits(element)
    if source.high < highest or source.low > lowest:
        return axis.contiguous
    return min(axis.contiguous, axis.divisibility, 1 << element.bits - 1)


def _sum(
    block: Block, a: AxisInfo, b: AxisInfo, bounds: tuple[int, int] | None, commutes: bool
) -> AxisInfo:
    axes = []
    for i, (x, y) in enumerate(zip(a.axes, b.axes, strict=True)):
        group = min(x.contiguous, y.constant)
        if commutes:
            group = max(group, min(x.constant, y.contiguous))
        first = min(a.divisibility(i, group), b.divisibility(i, group) * a.step)
        likely = (x.likely and y.constant > 1) or (commutes and y.likely and x.constant > 1)
        axes.append(Axis(group, first, min(x.constant, y.constant), 1, likely))
    return axis_info(block, tuple(axes), min(a.divisor, b.divisor * a.step), bounds)


def _arithmetic(block: Block, function: ops.BinaryFunction, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    axes = _constancy(a, b)
    shift = b.value if b.value is not None and 0 <= b.value < block.element.bits else None
    match function:
        case "add":
            return _sum(block, a, b, (a.low + b.low, a.high + b.high), commutes=True)
        case "sub":
            return _sum(block, a, b, (a.low - b.high, a.high - b.low), commutes=False)
        case "mul" if 1 in (a.value, b.value):
            return a if b.value == 1 else b
        case "mul":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return axis_info(block, axes, a.divisor * b.divisor, (min(corners), max(corners)))
        case "shl" if shift is not None:
            return axis_info(block, axes, a.divisor << shift, (a.low << shift, a.high << shift))
        case "shr" if shift is not None:
            bounds = a.low >> shift, a.high >> shift
            return axis_info(block, _quotient(a, b, 1 << shift), max(a.divisor >> shift, 1), bounds)
        case "div" if a.low >= 0:
            bounds = (a.low // max(b.high, 1) if b.low >= 0 else -a.high), a.high // max(b.low, 1)
            return axis_info(block, _quotient(a, b, b.divisor), _exact_divisor(a, b), bounds)
        case "cdiv" if a.low >= 0 <= b.low:
            bounds = -(-a.low // max(b.high, 1)), -(-a.high // max(b.low, 1))
            return axis_info(block, axes, _exact_divisor(a, b), bounds)
        case "div" | "cdiv":
            ends = min(a.low, 0) // max(b.low, 1), -(-max(a.high, 0) // max(b.low, 1))
            return axis_info(block, axes, _exact_divisor(a, b), ends if b.low >= 0 else None)
        case "rem" if a.low >= 0:
            bounds = 0, min(a.high, max(-b.low, b.high, 1) - 1)
            return axis_info(block, _remainder(a, b, b.divisor), min(a.divisor, b.divisor), bounds)
        case "rem":
            pairs = zip(axes, a.axes, strict=True)
            axes = tuple(axis._replace(likely=x.likely) for axis, x in pairs)
            return axis_info(block, axes, min(a.divisor, b.divisor))
        case "and":
            if b.value is not None:
                axes = _remainder(a, b, divisor_of(b.value + 1))
            highs = [x.high for x in (a, b) if x.low >= 0]
            within = (0, min(highs)) if highs else None
            return axis_info(block, axes, max(a.divisor, b.divisor), within)
        case "or" | "xor":
            filled = (1 << max(a.high, b.high).bit_length()) - 1
            positive = a.low >= 0 <= b.low
            within = (0, filled) if positive else None
            return axis_info(block, axes, min(a.divisor, b.divisor), within)
        case "min" | "max":
            pick = min if function == "min" else max
            hints = zip(axes, a.axes, b.axes, strict=True)
            axes = tuple(axis._replace(likely=x.likely or y.likely) for axis, x, y in hints)
            bounds = pick(a.low, b.low), pick(a.high, b.high)
            return axis_info(block, axes, min(a.divisor, b.divisor), bounds)
    return axis_info(block, axes)


def _exact_divisor(a: AxisInfo, b: AxisInfo) -> int:
    """What divides `a / b`, where that leaves no remainder."""
    return a.divisor // abs(b.value) if b.value and a.divisor % b.value == 0 else 1


def _between_multiples(x: Axis, y: Axis, period: int) -> int:
    """The groups of `x` in which `y` is constant and no multiple of `period` follows the first."""
    return min(x.contiguous, x.divisibility, y.constant, period)


def _quotient(a: AxisInfo, b: AxisInfo, period: int) -> tuple[Axis, ...]:
    return tuple(
        Axis(constant=max(min(x.constant, y.constant), _between_multiples(x, y, period)))
        for x, y in zip(a.axes, b.axes, strict=True)
    )


def _remainder(a: AxisInfo, b: AxisInfo, period: int) -> tuple[Axis, ...]:
    axes = []
    for i, (x, y) in enumerate(zip(a.axes, b.axes, strict=True)):
        group = _between_multiples(x, y, period)
        axes.append(
            Axis(
                group,
                min(a.divisibility(i, group), period),
                min(x.constant, y.constant),
                1,
                x.likely,
            )
        )
    return tuple(axes)


def _logical(block: Block, function: ops.BinaryFunction, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    axes = _constancy(a, b)
    if function != "xor":
        pairs = zip(axes, a.axes, b.axes, strict=True)
        axes = tuple(axis._replace(falling=min(x.falling, y.falling)) for axis, x, y in pairs)
    return axis_info(block, axes)


def _compare(
    block: Block, predicate: ops.Predicate, a: AxisInfo, b: AxisInfo, of: Element
) -> AxisInfo:
    if predicate in ("eq", "ne"):
        return axis_info(block, _constancy(a, b))
    if predicate in ("gt", "ge"):
        a, b = b, a
    strict = predicate in ("lt", "gt")
    margin = 1 if strict else 0
    if a.high + margin <= b.low or a.low + margin > b.high:
        holds = int(a.high + margin <= b.low)
        return axis_info(block, bounds=(holds, holds))
    axes = []
    for i, (x, y) in enumerate(zip(a.axes, b.axes, strict=True)):
        # `a < b` changes only where `a` reaches `b`, and `a <= b` only where `b` reaches `a`.
        rising, still, bound = (x, y, b) if strict else (y, x, a)
        steady = min(_between_multiples(rising, still, bound.divisor), 1 << of.bits - 1)
        falling = min(_unwrapped(a, i, of), y.constant)
        axes.append(Axis(constant=max(min(x.constant, y.constant), steady), falling=falling))
    return axis_info(block, tuple(axes))


def _cast(block: Block, source: AxisInfo, of: Element) -> AxisInfo:
    to = block.element
    axes = source.axes
    if source.step != (to.pointee.size if isinstance(to, Pointer) else 1):
        axes = _constancy(source)
    elif to.bits > of.bits:
        groups = [_unwrapped(source, i, of) for i in range(len(axes))]
        axes = tuple(
            _within(source, i, group)._replace(constant=axes[i].constant, falling=1)
            for i, group in enumerate(groups)
        )
    return axis_info(block, axes, source.divisor, (source.low, source.high))


def _select(block: Block, condition: AxisInfo, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    either = join(block, a, b)
    axes = tuple(
        _within(either, i, axis.constant)._replace(likely=a.axes[i].likely or b.axes[i].likely)
        for i, axis in enumerate(condition.axes)
    )
    return axis_info(block, axes, either.divisor, (either.low, either.high))


def _promise(op: ops.Promise, source: AxisInfo) -> AxisInfo:
    divisor = source.divisor
    if not op.shape:
        divisor = max(divisor, divisor_of(op.multiple[0]))
    axes = []
    for i, axis in enumerate(source.axes):
        extent = op.shape[i]
        promised = _WHOLE if op.contiguous[i] >= extent else bits.lowest_bit(op.contiguous[i])
        group = max(axis.contiguous, promised)
        # A group may continue the one before it, and then only its own size is known to divide it.
        first = min(divisor_of(op.multiple[i]), _WHOLE if group >= extent else group * source.step)
        if group == 1 < extent:
            first = 1  # the runs may lie along another axis
        axes.append(axis._replace(contiguous=group, divisibility=max(axis.divisibility, first)))
    kept = axis_info(op.block, tuple(axes), divisor, (source.low, source.high))
    return nonnegative(op.block, kept) if op.nonnegative else kept


def _tile(tile: ops.Tile, known: Lookup) -> AxisInfo:
    base = known(tile.base)
    strides = [known(stride) for stride in tile.strides]
    starts = [known(start).divisor for start in tile.starts]
    corner = min(
        [base.divisor, *(n * s.divisor * base.step for n, s in zip(starts, strides, strict=True))]
    )
    steps = {i: strides[i].divisor * base.step for i, size in enumerate(tile.sizes) if size > 1}
    axes = tuple(
        Axis(_WHOLE, min([corner, *(step for j, step in steps.items() if j != i)]))
        if strides[i].value == 1
        else Axis()
        for i, size in enumerate(tile.sizes)
        if size
    )
    return axis_info(tile.block, axes, min([corner, *steps.values()]))


def _in_bounds(block: Block, tile: ops.Tile, known: Lookup) -> AxisInfo:
    axes = []
    for extent, start, size in zip(tile.extents, tile.starts, tile.sizes, strict=True):
        first, bound = known(start), known(extent)
        falling = _WHOLE if first.low >= 0 else first.divisor
        inside = first.low >= 0 and first.high + size <= bound.low
        constant = _WHOLE if inside else min(first.divisor, bound.divisor)
        if size:
            axes.append(Axis(constant=constant, falling=falling))
    return axis_info(block, tuple(axes))
