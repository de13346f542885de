"""Loads, stores and prefetches.

Registers are grouped into the widest vectors that the addresses allow. Where a mask may change
inside a vector, the whole ones still take one instruction each, and a branch that is rarely taken
deals with the ragged ones element by element. So an edge costs the interior nothing.

A target that prefers runs makes them with no mask at all, where a warp has nothing to leave out.
"""

from __future__ import annotations

from functools import partial

from tkc.analysis.vectorization import is_run, width
from tkc.ir import ops
from tkc.layout import bits
from tkc.layout.distributed import Layout
from tkc.lower import words
from tkc.lower.isa import Place
from tkc.lower.llvm import FALSE, TRUE, Scalar, type_of
from tkc.lower.thread import Registers, Thread
from tkc.support.records import record


@record
class Vector:
    registers: tuple[int, ...]
    whole: Place  # when this thread is to access each of these elements
    ragged: Scalar  # whether it is to access only some of them


def vectors(t: Thread, op: ops.Access, *, owners_only: bool) -> list[Vector]:
    b, layout = t.b, t.layout(op)
    if not layout.shape:
        allowed = t.is_owner(layout) if owners_only else TRUE
        whole = b.all(allowed, t.scalar(op.mask))
        return [Vector((0,), Place(t.scalar(op.pointer), whole), FALSE)]
    wide = width(op, t.known, t.target)
    axis, length = wide.axis, wide.vector(layout)
    alike, falling = wide.masked_alike, t.known.of(op.mask).axes[axis].falling
    groups = groups_along(layout, axis, length)
    as_run = t.target.prefers_runs and is_run(op, layout, t.known, t.target)
    addressed = layout.without_lanes() if as_run else layout
    addresses = t.fetch(op.pointer, addressed, [group[0] for group in groups])
    # The fewest elements of the mask that tell whether all of it holds, and whether any does.
    probes = [0] if alike >= length else [0, length - 1] if falling >= length else range(length)
    masks = zip(*(t.fetch(op.mask, layout, [g[i] for g in groups]) for i in probes), strict=True)
    result = []
    for group, address, mask in zip(groups, addresses, masks, strict=True):
        allowed = b.all(t.is_owner(layout) if owners_only else TRUE, t.is_element(layout, group[0]))
        every, some = (mask[-1], mask[0]) if falling >= length else (b.all(*mask), b.any(*mask))
        ragged = FALSE if every == some else b.all(allowed, some, b.negate(every))
        result.append(Vector(group, Place(address, b.all(allowed, every), as_run), ragged))
    return result


def _is_unmasked(t: Thread, op: ops.Access, parts: list[Vector], *, owners_only: bool) -> Scalar:
    """Whether this warp is to access all its runs whole. The last element of each tells."""
    layout, is_masked = t.layout(op), any(x.whole.when != TRUE for x in parts)
    if not (parts[0].whole.is_run and is_masked and op.mask.layout is None):
        return FALSE
    axis, length = width(op, t.known, t.target).axis, len(parts[0].registers)
    if t.known.of(op.mask).axes[axis].falling < length * t.target.warp_size:
        return FALSE
    lasts = [vector.registers[-1] | sum(layout.lane) for vector in parts]
    if not all(bits.is_inside(layout.shape, last) for last in lasts):
        return FALSE
    in_lane_0 = layout.without_lanes()
    inside = (t.is_element(in_lane_0, last) for last in lasts)
    allowed = t.is_owner(layout) if owners_only else TRUE
    return t.b.all(allowed, *inside, *t.fetch(op.mask, in_lane_0, lasts))


def _unmasked(parts: list[Vector]) -> list[Vector]:
    return [Vector(x.registers, x.whole._replace(when=TRUE), FALSE) for x in parts]


def groups_along(layout: Layout, axis: int, length: int) -> list[tuple[int, ...]]:
    step = bits.strides(layout.shape)[axis]
    firsts = (register for register in layout.registers if not register & (length - 1) * step)
    return [tuple(range(first, first + length * step, step)) for first in firsts]


def _edge(t: Thread, op: ops.Access, vector: Vector) -> list[Place]:
    """Each element of `vector`, under its own mask."""
    layout = t.layout(op)
    addresses, masks = (t.fetch(x, layout, vector.registers) for x in (op.pointer, op.mask))
    return [Place(*pair) for pair in zip(addresses, masks, strict=True)]


def load(t: Thread, op: ops.Load) -> Registers:
    b, layout, type = t.b, t.layout(op), type_of(op.element)
    read, parts = t.isa.loader(op), vectors(t, op, owners_only=op.races)
    length = len(parts[0].registers)
    others = t.registers(op.other, layout)

    def mend(vector: Vector, held: list[Scalar]) -> list[Scalar]:
        pairs = zip(_edge(t, op, vector), words.unpack(b, held, type, length), strict=True)
        singles = (words.unpack(b, read(place, [old]), type, 1) for place, old in pairs)
        return words.pack(b, [value for (value,) in singles])

    def read_all(some: list[Vector]) -> list[Scalar]:
        loaded = [read(v.whole, [others[r] for r in v.registers]) for v in some]
        # A branch for each vector, so that the rare path needs few registers of its own.
        final: list[Scalar] = []
        for vector, held in zip(some, loaded, strict=True):
            final += b.branch(vector.ragged, partial(mend, vector, held), held.copy, rare=True)
        return final

    is_unmasked = _is_unmasked(t, op, parts, owners_only=op.races)
    final = b.branch(is_unmasked, lambda: read_all(_unmasked(parts)), lambda: read_all(parts))
    values = words.unpack(b, final, type, length)
    return dict(zip((r for vector in parts for r in vector.registers), values, strict=True))


def store(t: Thread, op: ops.Store) -> None:
    write, parts = t.isa.storer(op), vectors(t, op, owners_only=True)
    values = t.registers(op.value, t.layout(op))

    def write_edge(vector: Vector) -> None:
        for place, register in zip(_edge(t, op, vector), vector.registers, strict=True):
            write(place, [values[register]])

    def write_all(some: list[Vector]) -> None:
        for vector in some:
            write(vector.whole, [values[register] for register in vector.registers])
        for vector in some:
            t.b.branch(vector.ragged, partial(write_edge, vector), rare=True)

    is_unmasked = _is_unmasked(t, op, parts, owners_only=True)
    t.b.branch(is_unmasked, lambda: write_all(_unmasked(parts)), lambda: write_all(parts))


def prefetch(t: Thread, op: ops.Prefetch) -> None:
    for vector in vectors(t, op, owners_only=True):
        t.isa.prefetch(vector.whole)
