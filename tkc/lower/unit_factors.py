"""Skip rescaling an accumulator in the warps whose factors are all 1.

A factor that a `where` may make 1 is likely to be so. A warp holds few of them, so one vote saves
a multiplication for each of its many sums:

    decay = where(has_grown, exp2(top - best), 1.0)
    acc = dot(p, v, acc * decay[:, None])
"""

from __future__ import annotations

from tkc.ir import ops, transfers
from tkc.ir.core import Param, Value
from tkc.ir.types import F32
from tkc.lower import pointwise
from tkc.lower.llvm import Scalar, constant
from tkc.lower.thread import Registers, Thread

_LEAST_SUMS = 16  # for each factor, or the vote would cost as much as it saves


def rescale(t: Thread, op: ops.Binary) -> Registers | None:
    """`op`, a product whose second operand is broadcast, if it is worth a vote."""
    is_accumulator = all(isinstance(user, ops.Dot) and user.acc is op for user in t.users[op])
    if not (is_accumulator and _is_worth_a_vote(t, op)):
        return None
    layout = t.layout(op)
    sums = t.registers(op.a, layout)
    if (changes := any_differs(t, op)) is None:
        return None
    scaled = t.b.branch(
        changes,
        lambda: pointwise.evaluate(t, op, layout, layout.registers),
        lambda: list(sums.values()),
        rare=True,
    )
    return dict(zip(layout.registers, scaled, strict=True))


def any_differs(t: Thread, op: ops.Binary) -> Scalar | None:
    """Whether a factor in this warp is not 1, if it is worth a vote to know."""
    if not _is_worth_a_vote(t, op):
        return None
    b, layout = t.b, t.layout(op)
    factors = dict.fromkeys(t.registers(op.b, layout).values())
    if len(layout.registers) < _LEAST_SUMS * len(factors):
        return None
    one = b.bitcast(constant(1.0, F32), "i32")
    return t.isa.any_lane(b.any(*(b.compare("ne", b.bitcast(x, "i32"), one) for x in factors)))


def _is_worth_a_vote(t: Thread, op: ops.Binary) -> bool:
    return bool(op.layout) and op.element == F32 and _may_be_one(t, op.b)


def _may_be_one(t: Thread, factor: Value) -> bool:
    while isinstance(factor, ops.Broadcast | ops.Reshape | transfers.Convert):
        factor = factor.x
    if isinstance(factor, ops.Select):
        return any(_is_one(choice) for choice in (factor.a, factor.b))
    # A skewed loop makes each factor in the iteration before.
    for loop in t.kernel.body.walk() if isinstance(factor, Param) else ():
        if isinstance(loop, ops.AnyLoop) and factor in loop.carried:
            following = loop.following[loop.carried.index(factor)]
            return isinstance(following, ops.Select) and _may_be_one(t, following)
    return False


def _is_one(value: Value) -> bool:
    match value:
        case ops.Splat(ops.Const(number)):
            return number == 1
    return False
