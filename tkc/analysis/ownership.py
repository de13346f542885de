"""Whether two global accesses that meet at an address meet there in one thread.

A thread sees its own accesses in order, so such a pair needs no barrier. The usual case is an
elementwise kernel, which must also work when its input and its output are one array.
"""

from __future__ import annotations

from tkc.analysis.facts import KnownFacts
from tkc.ir import ops
from tkc.ir.core import Argument, Value
from tkc.ir.types import Pointer


def may_be_one_array(a: Value, b: Value) -> bool:
    """Whether the caller could pass one array for the parameters that `a` and `b` come from."""
    return a.element == b.element and len({_rank(a), _rank(b)} - {None}) < 2


def _rank(pointer: Value) -> int | None:
    base = pointer.base if isinstance(pointer, ops.Tile) else None
    return base.rank if isinstance(base, Argument) else None


def same_threads(a: ops.Access, b: ops.Access, known: KnownFacts, *, stale: bool) -> bool:
    """`stale` says that `a` ran in an earlier iteration, with other values."""
    if not (_by_owners(a) and _by_owners(b)):
        return False
    if a.pointer.block.numel == b.pointer.block.numel == 1:
        return True  # thread 0 does both
    if stale or a.layout != b.layout or not _same_places(a.pointer, b.pointer):
        return False
    distinct = max(axis.contiguous for axis in known.of(a.pointer).axes)
    return distinct >= a.pointer.block.numel


def _by_owners(access: ops.Access) -> bool:
    """Whether each element is touched by one thread. Every copy of a plain load reads."""
    if isinstance(access, ops.Store) or access.races:
        return True
    return isinstance(access, ops.Load) and bool(access.layout and all(access.layout.thread))


def _same_places(a: Value, b: Value) -> bool:
    """Whether the addresses are equal, supposing that their parameters are one array."""
    while a is not b:
        match a, b:
            case Argument(held=Pointer()), Argument(held=Pointer()):
                return a.element == b.element
            case ops.Offset(), ops.Offset() if a.index is b.index:
                a, b = a.pointer, b.pointer
            case ops.Splat(), ops.Splat():
                a, b = a.scalar, b.scalar
            case ops.Tile(), ops.Tile() if (a.starts, a.sizes) == (b.starts, b.sizes):
                if _strides(a) != _strides(b):
                    return False
                a, b = a.base, b.base
            case _:
                return False
    return True


def _strides(tile: ops.Tile) -> list[Value | None]:
    """The strides, with `None` for each that is simply the parameter's own."""
    tensor = tile.base.name.removesuffix(".ptr") if isinstance(tile.base, Argument) else None
    return [
        None if isinstance(x, Argument) and x.name == f"{tensor}.strides[{axis}]" else x
        for axis, x in enumerate(tile.strides)
    ]
