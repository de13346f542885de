"""Where a block's registers are written, which matters for the left operand of a `wgmma`.

An op's place in the IR does not tell: it may only rename registers, and LLVM and `ptxas` may move
it as early as its operands allow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile

from tkc.analysis.demands import is_block
from tkc.ir import ops, transfers
from tkc.ir.core import Op, Param, Region, Value
from tkc.ir.rewrite import inputs


def is_written_after(value: Value, anchors: Iterable[Value], body: Region) -> bool:
    """Whether ops in `body` write each register of `value`, and cannot before one of `anchors`."""
    partly = set(later := set(anchors))
    for op in _innermost_first(body):
        if not partly.isdisjoint(inputs(op)):
            partly.add(op)
            # A reduction exchanges all its elements, by instructions that keep their place.
            if isinstance(op, ops.Reduce) or _wholly_depends(op, later):
                later.add(op)
    return _is_written_by(value, later)


def depends_on(value: Value, anchors: Iterable[Value], body: Region) -> bool:
    later = set(anchors)
    for op in _innermost_first(body):
        if not later.isdisjoint(inputs(op)):
            later.add(op)
    return value in later


def makes_operand_after(dot: ops.Dot, dots: Sequence[ops.Dot], body: Region) -> bool:
    """Whether a result of `dots` is awaited between `dot` and one with an operand in registers."""
    has_waited = False
    for op in dropwhile(lambda op: op is not dot, body.walk()):
        if not isinstance(op, ops.Dot):
            has_waited |= any(x in dots for x in op.operands)
        elif has_waited and is_block(op.a):
            return True
    return False


def may_be_carried(value: Value) -> bool:
    """Whether, once folded, some of `value` may lie in the registers that a loop carries."""
    queue, seen = [value], {value}
    for each in queue:
        match each:
            case Param() | ops.Result(ops.For() | ops.Loop()):
                return True
            case ops.Result(ops.If() as branch, index):
                earlier = tuple(arm.results[index] for arm in branch.regions)
            case ops.Result(source):
                earlier = source.operands
            case _:
                earlier = each.operands
        repacks = isinstance(each, ops.Unpack | ops.Pack)
        alike = [
            x for x in earlier if is_block(x) and (repacks or x.element.size == each.element.size)
        ]
        queue += (x for x in alike if x not in seen)
        seen.update(alike)
    return False


def _innermost_first(region: Region) -> Iterator[Op]:
    for op in region.ops:
        for inner in op.regions:
            yield from _innermost_first(inner)
        yield op


def _wholly_depends(op: Op, values: set[Value]) -> bool:
    """Whether each element of `op` depends on `values`. A choice may turn out to be fixed."""
    match op:
        case ops.Select(_, a, b) | ops.Join(a, b) | ops.Cat(a, b):
            return a in values and b in values
        case ops.Result(ops.If(_, then, otherwise), index):
            return then.results[index] in values and otherwise.results[index] in values
    return not values.isdisjoint(inputs(op))


def _is_written_by(value: Value, writers: set[Value]) -> bool:
    """Looks through whatever may only give registers new names."""
    match value:
        case ops.InlineAsm() | ops.Result(ops.InlineAsm() | ops.For() | ops.Loop()):
            return False
        case ops.Result(ops.If(_, then, otherwise), index):
            return all(_is_written_by(arm.results[index], writers) for arm in (then, otherwise))
        case ops.Join(a, b) | ops.Cat(a, b):
            return _is_written_by(a, writers) and _is_written_by(b, writers)
        case ops.Broadcast(x) | ops.Reshape(x) | ops.Permute(x) | ops.Split(x) | ops.Bitcast(x):
            return _is_written_by(x, writers)
        case ops.Promise(x) | transfers.Convert(x) | ops.Slice(x) | ops.Unpack(x) | ops.Pack(x):
            return _is_written_by(x, writers)
    return value in writers
