"""Which blocks can stay in tensor memory: the sums of dots, and what hands those on."""

from __future__ import annotations

from collections.abc import Container

from tkc.ir import ops
from tkc.ir.core import Op, Region, Value


def tensor_sums(body: Region, ending: Container[Op] = ()) -> set[Value]:
    """The dots that use it, and each value of a loop or a branch that a dot in there has made.

    Nothing hands on the results of the loops in `ending`.
    """
    found: set[Value] = set()

    def is_made_in(region: Region, value: Value) -> bool:
        has_ended = isinstance(value, ops.Result) and value.source in ending
        return value in found and value in region.ops and not has_ended

    def walk(region: Region) -> None:
        for op in region.ops:
            for inner in op.regions:
                walk(inner)
            match op:
                case ops.Dot(atom=atom) if atom.uses_tensor_memory:
                    found.add(op)
                case ops.For() | ops.Loop():
                    pairs = zip(op.carried, op.following, strict=True)
                    found.update([x for x, following in pairs if is_made_in(op.body, following)])
                case ops.Result(ops.For() | ops.Loop() as loop, index):
                    if loop.carried[index] in found:
                        found.add(op)
                case ops.Result(ops.If() as branch, index):
                    if any(is_made_in(arm, arm.results[index]) for arm in branch.regions):
                        found.add(op)

    walk(body)
    return found
