"""How a producer can follow the computing warps to a load.

It repeats the ops that say where the load reads, and whether. Some it cannot repeat: an atomic, a
reduction, a load of what may change. If such an op gives a scalar, the computing warps *relay*
that, and the producer waits for it there. So a load may also have to follow such an op, as it does
an acquire.

A producer that waited in every iteration would never get ahead. So nothing is relayed from an
innermost loop.
"""

from __future__ import annotations

from tkc.analysis.alias import may_be_one_array
from tkc.analysis.points_to import may_alias
from tkc.ir import ops, transfers
from tkc.ir.core import Op, Write, all_effects
from tkc.ir.remarks import Remark
from tkc.ir.types import Block, Number
from tkc.passes.schedule.graph import Graph
from tkc.support.records import record

_ORDERED = "it may not pass what the computing warps write or wait for"
_MAY_CHANGE = "its place is loaded from what may change"
_COMPUTED = "its place depends on the computing warps' work"


@record
class Route:
    repeated: frozenset[Op]
    relayed: frozenset[Op]


def route_to(graph: Graph, load: ops.Load) -> Route | Remark:
    """What the producer needs to make `load`, or why it cannot."""
    relayed: set[Op] = set()

    def is_repeated(op: Op) -> bool:
        if op is not load and _can_relay(graph, op):
            relayed.add(op)
        return op not in relayed

    repeated = graph.slice([load], is_repeated)
    # It must come to each relayed op too, and the way there may need more.
    while parents := {x for op in relayed if (x := graph.tasks[op].parent)} - repeated:
        repeated |= graph.slice(parents, is_repeated)

    for op in sorted(repeated, key=lambda op: graph.tasks[op].first):
        edges = graph.memory_edges(op) if isinstance(op, ops.Load) else ()
        if blocker := next((edge.source for edge in edges if edge.source not in relayed), None):
            return Remark(load.span, _ORDERED, blocker.span, "role")
        if op is not load and _is_unrepeatable(graph, op):
            rule = _MAY_CHANGE if isinstance(op, ops.Load) else _COMPUTED
            return Remark(load.span, rule, op.span, "role")
    return Route(frozenset(repeated - {load}), frozenset(relayed))


def soonest(graph: Graph, relayed: Op, ready: int) -> int:
    """The position at which to do a `relayed` op, whose operands can be had from `ready` on.

    A relaxed atomic goes before the epilogue, which then hides the loads that wait for it. It stays
    behind the last loop, or a program would claim work long before it could start.
    """
    task = graph.tasks[relayed]
    if not (isinstance(relayed, ops.Atomic) and relayed.sem == "relaxed"):
        return task.first
    start = task.first
    for op in reversed(task.region.ops[: task.region.ops.index(relayed)]):
        inner = graph.ops[graph.tasks[op].first : graph.tasks[op].last + 1]
        if graph.tasks[op].first < ready or any(_holds_back(graph, x, relayed) for x in inner):
            break
        start = graph.tasks[op].first
    return start


def _holds_back(graph: Graph, op: Op, atomic: ops.Atomic) -> bool:
    if isinstance(op, ops.Load | ops.Store | transfers.StoreAsync):
        roots = graph.points_to[op.pointer], graph.points_to[atomic.pointer]
        return op.races or may_alias(*roots) or may_be_one_array(op.pointer, atomic.pointer)
    return isinstance(op, ops.AnyLoop) or acts(op)


def _can_relay(graph: Graph, op: Op) -> bool:
    if not (isinstance(op.type, Block) and isinstance(op.element, Number)) or op.shape:
        return False
    if not _is_unrepeatable(graph, op.source if isinstance(op, ops.Result) else op):
        return False
    loop = graph.tasks[op].loop
    return loop is None or any(isinstance(inner, ops.AnyLoop) for inner in graph.inside(loop))


def _is_unrepeatable(graph: Graph, op: Op) -> bool:
    if not isinstance(op, ops.Load):
        return isinstance(op, ops.Dot | ops.Meeting | ops.Take) or acts(op)
    # The caller may pass one array twice, and the two roles read at different times.
    effects = (effect for each in graph.orderings.values() for effect in each)
    return op.races or any(
        op.pointer.element == effect.target.element
        or may_alias(graph.points_to[op.pointer], graph.points_to[effect.target])
        for effect in effects
        if isinstance(effect, Write)
    )


def acts(op: Op) -> bool:
    """A branch or a loop in a slice stands only for its condition."""
    return not isinstance(op, ops.If | ops.AnyLoop) and bool(all_effects(op))
