"""Which accesses TMA can make, and the tensor map that each needs.

The launcher encodes a map before the kernel starts. A tile of a tensor that is given by arguments
and constants has that tensor's own map. Any other window has a *roving* map, for which only its
strides need be known:

    axis      columns    rows      low      high
    extent    32         64        2^30     2^30
    stride    1          stride    16 B     2^34 B

The last two axes reach every aligned address, since addresses wrap at 64 bits. The others are as
long as the window, so a box that starts at row `64 - n` keeps `n` rows and the hardware clips the
rest. That start is taken off the address again.

For clipped elements the hardware asks for a map's base, which must therefore be mapped. So roving
maps start at the *anchor*: a pointer argument that the guard says is not null.

The other rules are the hardware's (CUDA driver API, `cuTensorMapEncodeTiled`).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.analysis.steps import Fits, Irregular, Multiple, Proviso, Stepping
from tkc.analysis.windows import Window, window_of
from tkc.artifact import manifest
from tkc.artifact.expressions import Expression, parse
from tkc.backends.nvidia.boxes import Box
from tkc.ir import ops
from tkc.ir.core import Argument, Kernel, Region, Value
from tkc.ir.remarks import Remark
from tkc.ir.types import BF16, F16, F32, I32, U32, U64, Pointer
from tkc.layout import bits
from tkc.support.records import record

ALIGNMENT = 16
ADDRESS_FIELDS = ((4, 30), (34, 30))  # the shift and the width of each that a roving map takes
_MAX_STRIDE = (1 << 40) // 8 - 1  # in elements, of any type
_MAX_RANK = 5
_SUMMED = (F16, BF16, F32, I32, U32, U64)


@record
class Tensor:
    """A tensor that the launcher can describe, and the `tile` of it that an access covers."""

    tile: ops.Tile
    extents: tuple[Multiple, ...]
    strides: tuple[Multiple, ...]
    provisos: tuple[Proviso, ...]


Source = Tensor | Window
Writing = ops.Store | ops.Atomic


def source_of(access: ops.Load | Writing) -> Source | Remark:
    """What a map for `access` would describe, if nothing but its form could stand in the way."""
    if rule := _sum_misfit(access) if isinstance(access, ops.Atomic) else _copy_misfit(access):
        return Remark(access.span, rule)
    is_whole_tile = isinstance(access.mask, ops.InBounds) and access.mask.tile is access.pointer
    if is_whole_tile and (tensor := _tensor_of(access.pointer)):
        return tensor
    window = window_of(access)
    if isinstance(window, Remark):
        return window
    long_axes = sum(extent > 1 for extent in access.pointer.shape)
    if len(window.steps) < long_axes:
        return Remark(access.span, "it touches the same addresses all along an axis")
    if long_axes + len(ADDRESS_FIELDS) > _MAX_RANK:
        return Remark(access.span, "it has over three axes, and is no tile of a tensor parameter")
    return window


def _copy_misfit(access: ops.Load | ops.Store) -> str | None:
    if access.races:
        return "it is volatile"
    if access.cache not in ("", ".cg", ".wb"):
        return f"TMA cannot honour the cache modifier `{access.cache}`"
    return "TMA does not move `bool`s" if access.accessed.element.is_bool else None


def _sum_misfit(add: ops.Atomic) -> str | None:
    """TMA adds each element as a relaxed atomic of the whole GPU would."""
    if add.sem != "relaxed":
        return f'with `sem="{add.sem}"` it orders other accesses, and TMA orders none'
    if add.scope == "sys":
        return "TMA is atomic only within one GPU"
    return None if add.element in _SUMMED else f"TMA does not add `{add.element}`s"


def _tensor_of(tile: Value) -> Tensor | None:
    assert isinstance(tile, ops.Tile)
    counts_in_i32 = all(value.element == I32 for value in tile.extents + tile.starts)
    if not (isinstance(tile.base, Argument) and counts_in_i32 and len(tile.sizes) <= _MAX_RANK):
        return None
    stepping = Stepping()
    try:
        extents, strides = (tuple(map(stepping.multiple, x)) for x in (tile.extents, tile.strides))
    except Irregular:
        return None
    return Tensor(tile, extents, strides, (*stepping.provisos, *map(Fits, tile.extents, extents)))


def steps_of(source: Source) -> dict[int, Multiple]:
    """The stride along each axis of the block that is longer than 1."""
    if isinstance(source, Window):
        return dict(sorted(source.steps.items()))
    kept = [(x, size) for x, size in zip(source.strides, source.tile.sizes, strict=True) if size]
    return {axis: stride for axis, (stride, size) in enumerate(kept) if size > 1}


def limits(sources: Iterable[Source]) -> dict[Value, int | None]:
    """The arguments that a guard must keep positive, with the most that each may be."""
    caps: list[tuple[Multiple, int]] = []
    for source in sources:
        strides = source.strides if isinstance(source, Tensor) else source.steps.values()
        caps += [(stride, _MAX_STRIDE) for stride in strides]
        fitting = (x for x in source.provisos if isinstance(x, Fits))
        caps += [(x.multiple, x.value.number.highest) for x in fitting]
    found: dict[Value, int | None] = {}
    for multiple, cap in caps:
        if multiple.argument and multiple.times > 0:
            highest = multiple.argument.number.highest
            most = min(cap // multiple.times, found.get(multiple.argument) or highest)
            found[multiple.argument] = most if most < highest else None
    return found


def contiguous_axis(access: ops.Access, source: Source, known: AxisAnalysis) -> int | Remark:
    """The axis of the block that is innermost in its map."""
    axes = [axis for axis, step in steps_of(source).items() if step.bounds(known) == (1, 1)]
    return axes[-1] if axes else Remark(access.span, "no axis is known to have a stride of 1")


def flaw(access: ops.Access, source: Source, axis: int, known: AxisAnalysis) -> Remark | None:
    """Which of a map's rules is not known to hold."""
    if isinstance(source, Window):
        return source.flaw(known) or _window_flaw(access, source, axis, known)
    start = source.tile.starts[tensor_axes(source.tile, axis)[0]]
    if known.of(start).divisor * access.accessed.element.size < ALIGNMENT:
        return _misaligned(access)
    return _tensor_flaw(access, source, axis, known)


def is_encodable(access: ops.Access, tensor: Tensor, axis: int) -> bool:
    """Whether a launcher can encode the map of `tensor`, by its arguments' own guarantees."""
    named = (tensor.tile.base, *(each.argument for each in tensor.extents + tensor.strides))
    arguments = tuple(each for each in named if isinstance(each, Argument))
    known = AxisAnalysis(Kernel("", arguments, Region((), ())))
    return _tensor_flaw(access, tensor, axis, known) is None


def _tensor_flaw(
    access: ops.Access, tensor: Tensor, axis: int, known: AxisAnalysis
) -> Remark | None:
    if known.of(tensor.tile.base).divisor < ALIGNMENT:
        return _misaligned(access)
    is_empty = any(extent.bounds(known)[0] < 1 for extent in tensor.extents)
    if is_empty or not all(proviso.holds(known) for proviso in tensor.provisos):
        return Remark(access.span, "an extent of its tensor may be 0, or may have wrapped")
    outer = tensor_axes(tensor.tile, axis)[1:]
    return _stride_flaw(access, (tensor.strides[each] for each in outer), known)


def _window_flaw(
    access: ops.Access, window: Window, axis: int, known: AxisAnalysis
) -> Remark | None:
    size, length = access.accessed.element.size, access.pointer.shape[axis]
    if known.of(access.pointer).axes[axis].divisibility < ALIGNMENT:
        return _misaligned(access)
    if min(known.of(access.mask).axes[axis].constant, bits.lowest_bit(length)) * size < ALIGNMENT:
        return Remark(access.span, f"its rows may end within {ALIGNMENT} aligned bytes")
    if anchor(known) is None:
        return Remark(access.span, "no pointer argument is known not to be null")
    return _stride_flaw(access, (x for each, x in window.steps.items() if each != axis), known)


def _misaligned(access: ops.Access) -> Remark:
    return Remark(access.span, f"its start is not known to be a multiple of {ALIGNMENT} bytes")


def _stride_flaw(
    access: ops.Access, strides: Iterable[Multiple], known: AxisAnalysis
) -> Remark | None:
    for stride in strides:
        low, high = stride.bounds(known)
        is_aligned = stride.divisor(known) * access.accessed.element.size >= ALIGNMENT
        if not (is_aligned and 1 <= low <= high <= _MAX_STRIDE):
            rule = f"a stride is not known to be a positive multiple of {ALIGNMENT} bytes"
            return Remark(access.span, rule)
    return None


def store_flaw(store: Writing, source: Source, box: Box, known: AxisAnalysis) -> Remark | None:
    """The rules for stores alone, all of which a roving map keeps by itself."""
    if isinstance(source, Window):
        return None
    tile, lengths = source.tile, iter(box.shape)
    for start, size in zip(map(known.of, tile.starts), tile.sizes, strict=True):
        # A box may not start before the tensor, so each must lie on one side of that edge.
        if size and start.divisor < next(lengths) and start.low < 0:
            return Remark(store.span, "the tile may start just before its tensor")
    if source.extents[tensor_axes(tile, box.axis)[0]].divisor(known) * box.size < ALIGNMENT:
        rule = f"its tensor's rows may end within {ALIGNMENT} aligned bytes, which TMA writes whole"
        return Remark(store.span, rule)
    return None


def anchor(known: AxisAnalysis) -> Argument | None:
    pointers = (x for x in known.arguments if isinstance(x.held, Pointer))
    return next((x for x in pointers if known.of(x).low >= 1), None)


def anchor_address(known: AxisAnalysis) -> Expression:
    pointer = anchor(known)
    assert pointer
    return parse(f"{pointer.name} & -{ALIGNMENT}")


def tensor_axes(tile: ops.Tile, axis: int) -> list[int]:
    """The axes of the tile's tensor, innermost first, given that `axis` of its block is."""
    inner = [each for each, size in enumerate(tile.sizes) if size][axis]
    return [inner, *(each for each in reversed(range(len(tile.sizes))) if each != inner)]


def roving_axes(tile: ops.Tile, axis: int) -> list[int]:
    return [each for each in tensor_axes(tile, axis) if tile.sizes[each] > 1]


def own_map(tile: ops.Tile, box: Box) -> manifest.TensorMap:
    assert isinstance(tile.base, Argument)
    axes = tensor_axes(tile, box.axis)
    extents = [_at_launch(tile.extents[axis]) for axis in axes]
    return _map(tile, box, axes, parse(tile.base.name), extents, ())


def roving_map(tile: ops.Tile, box: Box, known: AxisAnalysis) -> manifest.TensorMap:
    axes = roving_axes(tile, box.axis)
    extents = [*(tile.sizes[axis] for axis in axes), *(1 << width for _, width in ADDRESS_FIELDS)]
    further = [parse(str(1 << shift)) for shift, _ in ADDRESS_FIELDS]
    return _map(tile, box, axes, anchor_address(known), [parse(str(n)) for n in extents], further)


def for_sums(spec: manifest.TensorMap) -> manifest.TensorMap:
    """An `atomic_add` of `f32`s flushes subnormals, which TMA does only if the map says so."""
    return replace(spec, element=manifest.FLUSHED_F32) if spec.element == "f32" else spec


def _map(
    tile: ops.Tile,
    box: Box,
    axes: Sequence[int],
    base: Expression,
    extents: Sequence[Expression],
    further_strides: Sequence[Expression],
) -> manifest.TensorMap:
    assert isinstance(tile.element, Pointer)
    lengths = iter(box.shape)
    by_axis = [next(lengths) if size else 1 for size in tile.sizes]
    return manifest.TensorMap(
        element=str(tile.element.pointee),
        base=base,
        dims=tuple(extents),
        strides=(*(_at_launch(tile.strides[x], box.size) for x in axes[1:]), *further_strides),
        box=(*(by_axis[axis] for axis in axes), *(1 for _ in further_strides)),
        swizzle=box.swizzle,
    )


def _at_launch(value: Value, unit: int = 1) -> Expression:
    multiple = Stepping().multiple(value)
    times = multiple.times * unit
    if multiple.argument is None:
        return parse(str(times))
    name = multiple.argument.name
    return parse(name if times == 1 else f"({name}) * {times}")
