"""Dots by plain multiply-adds. A back end lowers those that use its matrix instructions.

K is the outer loop, and an operand in shared memory is read only as it is needed, so that few of
its elements are alive at once. Each thread holds a tile of the result, and widens what it reads
once for a whole row or column of that.

A target may keep the walk along K as a loop. Its trips then share out the operands as further warps
would: the high bits of K leave the registers, and are set by the count of trips.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from tkc.analysis.demands import demand
from tkc.ir import ops
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.lower import casts
from tkc.lower.llvm import Scalar, integer
from tkc.lower.shared_memory import Reader
from tkc.lower.thread import Registers, Thread

_Operand = Callable[[int], Scalar]  # the element at a position, in the type of the sums


def operand_position(op: ops.Dot, index: int, register: int, k: int) -> int:
    """In operand `index`, the element at depth `k` that an accumulator register needs."""
    rank = len(op.shape)
    where = [bits.coordinate(op.shape, axis, register) for axis in range(rank)]
    where[rank - 1 - index] = k
    return bits.position_of(op.operands[index].shape, where)


def fma(t: Thread, op: ops.Dot) -> Registers:
    b, layout, depth = t.b, t.layout(op), op.a.shape[-1]
    acc, most = t.registers(op.acc, layout), t.target.looped_depth
    if most is None or depth <= most:
        return _from_shared(t, op, acc, depth)
    step = min(most, bits.lowest_bit(depth))

    def trip(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        count, *sums = carried
        added = _from_shared(t, op, dict(zip(acc, sums, strict=True)), step, count)
        following = b.binary("add", count, 1)
        return b.compare("ult", following, depth // step), [following, *added.values()]

    return dict(zip(acc, b.loop([integer(0), *acc.values()], trip)[1:], strict=True))


def _from_shared(
    t: Thread, op: ops.Dot, acc: Registers, step: int, trip: Scalar | None = None
) -> Registers:
    """Add the products of one `trip`, which takes `step` elements along K."""

    def operand(index: int) -> _Operand:
        view, whole = op.operands[index], demand(op, index, t.layout(op))
        further = bits.bits_of(bits.padded(op.a.shape[-1]) - bits.padded(step))
        by_trip = tuple(operand_position(op, index, 0, k) for k in further)
        layout = Layout(whole.shape, whole.lane, whole.warp + by_trip)
        reader = Reader.of(t, view, layout, trip=trip)
        return cache(lambda position: casts.cast(t, [reader[position]], view.number, op.number)[0])

    return _multiply_and_add(t, op, operand(0), operand(1), acc, step)


def within_thread(t: Thread, op: ops.Dot) -> Registers:
    acc = t.registers(op.acc, t.layout(op))
    return _multiply_and_add(t, op, _widened(t, op, 0), _widened(t, op, 1), acc, op.a.shape[-1])


def _widened(t: Thread, op: ops.Dot, index: int) -> _Operand:
    """Operand `index` in the accumulator's type, which holds it exactly."""
    operand = op.operands[index]
    held = t.registers(operand, demand(op, index, t.layout(op)))
    values = casts.cast(t, list(held.values()), operand.number, op.number)
    return dict(zip(held, values, strict=True)).__getitem__


def _multiply_and_add(
    t: Thread, op: ops.Dot, left: _Operand, right: _Operand, acc: Registers, depth: int
) -> Registers:
    starts = {r: [operand_position(op, index, r, 0) for index in (0, 1)] for r in acc}
    for k in range(depth):
        across, down = (operand_position(op, index, 0, k) for index in (0, 1))
        for register, (a, b) in starts.items():
            x, y, total = left(a | across), right(b | down), acc[register]
            if op.element.is_float:
                acc[register] = t.b.intrinsic("fma", x, y, total)
            else:
                acc[register] = t.b.binary("add", total, t.b.binary("mul", x, y))
    return acc
