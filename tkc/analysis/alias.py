"""Whether two global accesses that meet at an address meet there in one thread.

A thread sees its own accesses in order, so such a pair needs no barrier. The usual cases are an
elementwise kernel, which must also work when its input and its output are one array, and a loop
that sweeps along a row in place:

    for i in range(0, n, 1024):
        store(x + i + arange(0, 1024), f(load(x + i + arange(0, 1024))))

Each block here is contiguous, and all start a multiple of 1024 apart. So an address has the same
position in every block that holds it, and with one layout, the same thread.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.ir import ops
from tkc.ir.core import Argument, Value
from tkc.ir.types import I32, U32, Pointer
from tkc.layout import bits

_MOST_TERMS = 64  # a sum may use one value many times over
_LONGEST_STEP = 1 << 24  # so that an index cannot wrap all the way round within a pipeline


def may_be_one_array(a: Value, b: Value) -> bool:
    """Whether the caller could pass one array for the parameters that `a` and `b` come from."""
    return a.element == b.element and len({_rank(a), _rank(b)} - {None}) < 2


def _rank(pointer: Value) -> int | None:
    base = pointer.base if isinstance(pointer, ops.Tile) else None
    return base.rank if isinstance(base, Argument) else None


def same_threads(
    a: ops.Access, b: ops.Access, known: AxisAnalysis, changed: Container[Value]
) -> bool:
    """`a` ran first, and the values `changed` may have been computed again since."""
    if not (_by_owners(a) and _by_owners(b)):
        return False
    if a.pointer.block.numel == b.pointer.block.numel == 1:
        return True  # thread 0 does both
    if a.layout != b.layout or not all(_is_contiguous(x.pointer, known) for x in (a, b)):
        return False
    start = _start(a.pointer, known, changed)
    return start is not None and start == _start(b.pointer, known, changed)


def stays_on_a_grid(store: ops.Access, known: AxisAnalysis) -> bool:
    """Whether any two tiles that `store` writes are the same or apart.

    Each element then has one place in them all, and so one writer.
    """
    tile = store.pointer
    if not (isinstance(tile, ops.Tile) and tile.of_parameter and isinstance(tile.base, Argument)):
        return False
    axes = zip(map(known.of, tile.starts), tile.sizes, strict=True)
    return all(not size or at.value is not None or at.divisor % size == 0 for at, size in axes)


def sweeps(pointer: Value, loop: ops.For, known: AxisAnalysis) -> bool:
    """Whether each iteration of `loop` has a block of addresses that its neighbours lack."""
    inside, step = {*loop.body.params, *loop.body.walk()}, known.of(loop.step).value
    if step is None or (pointer.shape and not _is_contiguous(pointer, known)):
        return False
    moved, pending = 0, [(pointer, 1)]
    for _ in range(_MOST_TERMS):
        if not pending:
            return pointer.block.numel <= abs(moved) <= _LONGEST_STEP
        value, times = pending.pop()
        match value:
            case _ if value not in inside:
                pass
            case _ if value is loop.body.params[0]:
                moved += times * step
            case _ if value.element.bits < 32:
                return False
            case ops.Splat(x) | ops.Broadcast(x) | ops.Reshape(x) | ops.Promise(x):
                pending.append((x, times))
            case ops.Cast(x) if x.element.is_integer:
                pending.append((x, times))
            case ops.Offset(x, y) | ops.Binary("add", x, y):
                pending += (x, times), (y, times)
            case ops.Binary("mul", x, y) if (factor := known.of(y).value) is not None:
                pending.append((x, times * factor))
            case _:
                return False
    return False


def _by_owners(access: ops.Access) -> bool:
    """Whether each element is touched by one thread. Every copy of a plain load reads."""
    if isinstance(access, ops.Store) or access.races:
        return True
    return isinstance(access, ops.Load) and bool(access.layout and all(access.layout.thread))


def _is_contiguous(pointer: Value, known: AxisAnalysis) -> bool:
    """It may be so only modulo 2**32, where an index of 32 bits wraps."""
    match pointer:
        case ops.Offset(ops.Splat(), ops.Cast(index)) if index.element in (I32, U32):
            pointer = index
    return max(axis.contiguous for axis in known.of(pointer).axes) >= pointer.block.numel


def _start(
    pointer: Value, known: AxisAnalysis, changed: Container[Value]
) -> Counter[Hashable] | None:
    """The terms that add up to the block's first address, leaving out multiples of its size.

    All parameters of one type count as one term, since they may be one array.
    """
    period = bits.volume(pointer.shape)
    terms, pending = Counter[Hashable](), [pointer]
    for _ in range(_MOST_TERMS):
        if not pending:
            return terms
        match value := pending.pop():
            case _ if value.element.is_integer and _first_divisor(value, known) >= period:
                pass
            case Argument(held=Pointer()):
                terms[value.element] += 1
            case ops.Splat(x) | ops.Broadcast(x) | ops.Reshape(x):
                pending.append(x)
            # Wrapping at 32 bits or more moves an index by a multiple of any block's size.
            case ops.Cast(x) if x.element.is_integer and min(x.element.bits, value.to.bits) >= 32:
                pending.append(x)
            case ops.Offset(x, y) | ops.Binary("add", x, y) if value.element.bits >= 32:
                pending += (x, y)
            case ops.Tile(base, _, strides, starts):
                pending.append(base)
                for axis, (start, stride) in enumerate(zip(starts, strides, strict=True)):
                    if known.of(start).divisor * known.of(stride).divisor >= period:
                        continue
                    if start in changed or stride in changed:
                        return None
                    terms[start, axis if _is_own_stride(base, axis, stride) else stride] += 1
            case _ if value in changed:
                return None
            case _:
                terms[value] += 1
    return None


def _first_divisor(value: Value, known: AxisAnalysis) -> int:
    info = known.of(value)
    return max([info.divisor, *(axis.divisibility for axis in info.axes)])


def _is_own_stride(base: Value, axis: int, stride: Value) -> bool:
    """Whether `stride` is simply that of the parameter at `base`."""
    if not (isinstance(base, Argument) and isinstance(stride, Argument)):
        return False
    return stride.name == f"{base.name.removesuffix('.ptr')}.strides[{axis}]"
