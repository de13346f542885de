"""Which values may still be used after each op. A loop's next iteration counts as later."""

from __future__ import annotations

from collections.abc import Callable

from tkc.ir import ops
from tkc.ir.core import Op, Region, Value
from tkc.ir.rewrite import inputs


def live_after(body: Region, is_asked: Callable[[Op], bool]) -> dict[Op, frozenset[Value]]:
    """For the ops of `body`, at any depth, that `is_asked` picks."""
    table: dict[Op, frozenset[Value]] = {}

    def walk(region: Region, later: set[Value]) -> set[Value]:
        live = later.union(region.results)
        for op in reversed(region.ops):
            if is_asked(op):
                table[op] = frozenset(live)
            live.discard(op)
            if isinstance(op, ops.For | ops.Loop):
                walk(op.body, live.union(inputs(op)[len(op.operands) :]))
                live.update(inputs(op))
            elif op.region_fields:
                live = set(op.operands).union(*(walk(inner, live) for inner in op.regions))
            else:
                live.update(op.operands)
        return live.difference(region.params)

    walk(body, set())
    return table
